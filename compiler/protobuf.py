"""Reads the few fields of XLA's messages that jaxlib has no accessor for."""

from collections.abc import Iterator

_VARINT, _BYTES = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = shift = 0
    while True:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
        if data[at - 1] < 0x80:
            return value, at


def fields(message: bytes, number: int) -> list[bytes]:
    """The bytes of each field of a message that has this number."""
    found, at = [], 0
    while at < len(message):
        tag, start = _varint(message, at)
        if tag & 7 == _VARINT:
            at = _varint(message, start)[1]
        elif tag & 7 == _BYTES:
            size, start = _varint(message, start)
            at = start + size
        else:
            at = start + _FIXED_BYTES[tag & 7]
        if tag >> 3 == number:
            found.append(message[start:at])
    return found


def numbers(packed: bytes) -> Iterator[int]:
    at = 0
    while at < len(packed):
        value, at = _varint(packed, at)
        yield value
