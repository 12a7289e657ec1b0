"""PJRT's C API: the table of functions, their argument structs, handles and errors.

Slot numbers and layouts are those of version 0.114 of XLA's `pjrt_c_api.h`. Every function takes
one struct, which starts with its size and an extension pointer, and returns an error or null.
"""

import ctypes
import itertools
import os
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ttc.failures import as_errors
from ttc.plugin import _trampoline
from ttc.runtime.errors import (
    DeviceFaultError,
    Error,
    InvalidInputError,
    OutOfMemoryError,
    UnsupportedError,
)

_VERSION = (0, 114)
_SLOTS = 138
_TYPES = {"": ctypes.c_size_t, "int": ctypes.c_int, "bool": ctypes.c_bool}


class CallbackError(Error):
    """The user's own Python raised."""


class _CancelledError(Error):
    pass


# PJRT_Error_Code.
_UNIMPLEMENTED, _INTERNAL = 12, 13
_CODES: dict[type[Exception], int] = {
    _CancelledError: 1,
    CallbackError: 2,
    Warning: 2,
    InvalidInputError: 3,
    OutOfMemoryError: 8,
    DeviceFaultError: 10,
    UnsupportedError: _UNIMPLEMENTED,
}

Args = Any
Function = Callable[[Args], None]


def _connect() -> tuple[int, int, int]:
    return _trampoline.connect(lambda *call: _dispatch(*call), threading.main_thread().ident or 0)


_succeed, _event_is_ready, _event_on_ready = _connect()
# In a child, the thread that forked is the main one, and gets Ctrl-C.
os.register_at_fork(after_in_child=_connect)
# Plugin_Initialize, Event_{Destroy,IsReady,Error,Await,OnReady}, Client_Destroy and
# Error_ForEachPayload need no Python.
_NATIVE = dict.fromkeys((3, 5, 7, 8, 11, 132), _succeed) | {6: _event_is_ready, 9: _event_on_ready}

READY_EVENT = 8
NO_DELETER = _succeed
"""For memory that its owner frees."""

objects: dict[int, Any] = {}
"""What each handle stands for, until jaxlib destroys it."""
_handles = itertools.count(1 << 12, 8)


def new_handle(value: object) -> int:
    handle = next(_handles)
    objects[handle] = value
    return handle


def new_open_handle(value: object, memory: "Memory") -> int:
    """For an error or a memory: jaxlib looks behind these for a table of methods, or a null."""
    handle, _ = memory.array([0, next(_handles)])
    objects[handle] = value
    return handle


def layout(fields: str) -> type[ctypes.Structure]:
    """A struct from "name name:int name:bool". A bare name is a pointer, a size or an int64."""
    parts = (field.partition(":") for field in f"struct_size extension {fields}".split())
    members = [(name, _TYPES[kind]) for name, _, kind in parts]
    return type("Args", (ctypes.Structure,), {"_fields_": members})


@dataclass(frozen=True)
class _Entry:
    view: Callable[[int], Args]
    run: Function
    can_fail: bool
    if_interrupted: Function | None


_entries: dict[int, _Entry] = {}


def function(
    *slots: int, fields: str, can_fail: bool = False, if_interrupted: Function | None = None
) -> Callable[[Function], Function]:
    """Put a function in the table.

    It is called again if Ctrl-C interrupts it, or `if_interrupted` in its place. Only one that
    `can_fail` may raise, since jaxlib aborts on an error from the others.
    """

    def register(run: Function) -> Function:
        entry = _Entry(layout(fields).from_address, run, can_fail, if_interrupted)
        _entries.update(dict.fromkeys(slots, entry))
        return run

    return register


def cancel(_: Args) -> None:
    raise _CancelledError("interrupted")


def _dispatch(slot: int, address: int, interrupted: int) -> int:
    entry = _entries.get(slot)
    if entry is None:
        return _error(_UNIMPLEMENTED, f"ttc does not offer this (PJRT function {slot})")
    run = entry.if_interrupted if interrupted and entry.if_interrupted else entry.run
    if not entry.can_fail:
        run(entry.view(address))
        return 0
    try:
        with as_errors():
            run(entry.view(address))
    except (Error, Warning) as error:
        code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), _INTERNAL)
        return _error(code, str(error))
    return 0


def table() -> object:
    """The capsule that JAX takes."""
    functions = [
        _NATIVE.get(slot)
        or _trampoline.entry_address(slot, slot in _entries and _entries[slot].run is _destroy)
        for slot in range(_SLOTS)
    ]
    form = f"4N2i{_SLOTS}P"
    return _trampoline.capsule(
        struct.pack(form, struct.calcsize(form), 0, 24, 0, *_VERSION, *functions)
    )


class Memory:
    """C data for jaxlib to read, valid as long as this object. Equal data is kept once."""

    def __init__(self) -> None:
        self._kept: dict[bytes, ctypes.Array[ctypes.c_char]] = {}

    def data(self, data: bytes) -> tuple[int, int]:
        """An address and a length, as are the results of all these methods."""
        if (kept := self._kept.get(data)) is None:
            kept = self._kept.setdefault(data, ctypes.create_string_buffer(data))
        return ctypes.addressof(kept), len(data)

    def text(self, text: str) -> tuple[int, int]:
        return self.data(text.encode(errors="replace"))

    def array(self, values: Sequence[int], code: str = "q") -> tuple[int, int]:
        return self.data(struct.pack(f"{len(values)}{code}", *values))[0], len(values)

    def named_values(self, values: Mapping[str, str | float | list[int]]) -> tuple[int, int]:
        packed = b""
        for name, value in values.items():
            head = (56, 0, *self.text(name))
            if isinstance(value, str):
                packed += struct.pack("4Ni2N", *head, 0, *self.text(value))
            elif isinstance(value, list):
                packed += struct.pack("4Ni2N", *head, 2, *self.array(value))
            elif isinstance(value, int):
                packed += struct.pack("4NiqN", *head, 1, value, 1)
            else:
                packed += struct.pack("4Ni4xfN", *head, 3, value, 1)
        return self.data(packed)[0], len(values)


forever = Memory()


def words(address: int, count: int) -> Any:
    """An array of pointers or int64s in jaxlib's memory."""
    return (ctypes.c_int64 * count).from_address(address) if count else []


def read_bytes(address: int, size: int) -> bytes:
    return bytes((ctypes.c_char * size).from_address(address)) if size else b""


def _error(code: int, message: str) -> int:
    memory = Memory()
    return new_open_handle((code, memory.text(message), memory), memory)


# Errors, executables, loaded executables and buffers.
@function(0, 40, 50, 58, fields="handle")
def _destroy(args: Args) -> None:
    objects.pop(args.handle, None)


@function(1, fields="error text size")
def _error_message(args: Args) -> None:
    args.text, args.size = objects[args.error][1]


@function(2, fields="error code:int")
def _error_get_code(args: Args) -> None:
    args.code = objects[args.error][0]
