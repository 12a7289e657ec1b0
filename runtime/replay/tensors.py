"""A captured tensor's bytes: on the simulated card, and as an array."""

import math

import ml_dtypes
import numpy as np

from ttc.hardware.formats import FACE, FORMATS, TILE
from ttc.runtime import blocks
from ttc.runtime.layout import Array
from ttc.runtime.program import Buffer
from ttc.runtime.replay.capture import Capture, Spec, Tensor
from ttc.runtime.simulator import Simulator

_TYPES = {"bfloat16": ml_dtypes.bfloat16, "fp8_e4m3": ml_dtypes.float8_e4m3fn}
_PLAIN = ("float32", "uint32", "int32", "uint16", "uint8", "int8")


class Memory:
    """The tensors that are on a card, each at the address that it had."""

    def __init__(self, capture: Capture, simulator: Simulator) -> None:
        self._capture, self._simulator = capture, simulator
        self._held: dict[Tensor, Buffer] = {}

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor in self._held

    def overlapping(self, tensor: Tensor) -> list[Tensor]:
        return [each for each in self._held if _overlap(each, tensor)]

    def hold(self, tensors: list[Tensor]) -> list[Buffer]:
        """Those of a launch. Others in DRAM stay until their addresses are wanted."""
        for old in [each for each in self._held if each not in tensors]:
            if old.memory == "l1" or any(_overlap(old, new) for new in tensors):
                del self._held[old]
        for tensor in tensors:
            if tensor not in self._held:
                self._held[tensor] = self._place(tensor)
        return [self._held[tensor] for tensor in tensors]

    def _place(self, tensor: Tensor) -> Buffer:
        if tensor.memory == "l1":
            return self._simulator.place_l1(tensor.address, tensor.bank_bytes)
        stride = _stride(self._capture, tensor)
        pages = tensor.bank_bytes // stride * self._capture.banks(tensor)
        return self._simulator.place(tensor.address, pages, stride)

    def write(self, tensor: Tensor, data: bytes | bytearray) -> None:
        banks = np.frombuffer(data, np.uint8).reshape(self._capture.banks(tensor), -1)
        if tensor.memory == "dram":
            banks = _by_page(banks, _stride(self._capture, tensor))
        self._simulator.write(self._held[tensor], banks)  # type: ignore[arg-type]

    def read(self, tensor: Tensor) -> bytes:
        rows = self._simulator.download(self._held[tensor]).view(np.uint8)
        if tensor.memory == "l1":
            return rows[:, : tensor.bank_bytes].tobytes()
        return rows.reshape(-1, self._capture.banks(tensor), rows.shape[1]).swapaxes(0, 1).tobytes()


def _overlap(a: Tensor, b: Tensor) -> bool:
    meet = a.address < b.address + b.bank_bytes and b.address < a.address + a.bank_bytes
    return a.memory == b.memory and meet


def shared_bytes(capture: Capture, tensor: Tensor, other: Tensor, data: bytes | bytearray) -> Array:
    """Those of `tensor`'s `data` that `other` has too, by bank."""
    banks = np.frombuffer(data, np.uint8).reshape(capture.banks(tensor), -1)
    first = other.address - tensor.address
    return banks[:, max(first, 0) : first + other.bank_bytes]


def _stride(capture: Capture, tensor: Tensor) -> int:
    """From a page in DRAM to the next of its bank. Without known pages, the bank is one."""
    size = tensor.spec.page_bytes if tensor.spec else 0
    size += -size % capture.card.dram_alignment
    return size if size and tensor.bank_bytes % size == 0 else tensor.bank_bytes


def _by_page(banks: Array, stride: int) -> Array:
    return banks.reshape(len(banks), -1, stride).swapaxes(0, 1).reshape(-1, stride)


def to_array(capture: Capture, tensor: Tensor, data: bytes) -> Array:
    """Without padding, and in the tensor's shape. Where its layout is unknown, flat and whole."""
    banks = np.frombuffer(data, np.uint8).reshape(capture.banks(tensor), -1)
    spec = tensor.spec
    if spec is None or not 0 < spec.page_bytes <= tensor.bank_bytes:
        return banks.reshape(-1)
    try:
        if tensor.memory == "dram":
            pages = _by_page(banks, _stride(capture, tensor))[:, : spec.page_bytes]
        else:
            pages = np.stack([banks[core, at : at + spec.page_bytes] for core, at in tensor.pages])
        values = _values(spec, np.ascontiguousarray(pages))
    except (ValueError, IndexError):
        return banks.reshape(-1)
    try:
        is_known = tensor.memory == "l1" or not spec.sharded
        return _shaped(spec, values) if is_known else values.reshape(-1)
    except ValueError:
        return values.reshape(-1)


def _values(spec: Spec, pages: Array) -> Array:
    if spec.dtype in blocks.MAGNITUDE_BITS and spec.page_bytes == FORMATS[spec.dtype].tile_bytes:
        return blocks.decode(pages, spec.dtype).reshape(len(pages), -1)
    return pages.view(spec.dtype if spec.dtype in _PLAIN else _TYPES.get(spec.dtype, np.uint8))


def _shaped(spec: Spec, pages: Array) -> Array:
    padded = (1, 1, *spec.padded_shape)
    rows, width = math.prod(padded[:-1]), pages.shape[1]
    if spec.tiled:
        if width != TILE * TILE:
            raise ValueError("the tiles are not whole")
        across, down = -(-padded[-1] // TILE), -(-rows // TILE)
        faces = pages[: across * down].reshape(down, across, 2, 2, FACE, FACE)
        matrix = faces.transpose(0, 2, 4, 1, 3, 5).reshape(down * TILE, across * TILE)
    else:
        matrix = pages[: rows * -(-padded[-1] // width)].reshape(rows, -1)
    whole = matrix[:rows, : padded[-1]].reshape(padded)
    shape = (1,) * (len(padded) - len(spec.shape)) + spec.shape
    return whole[tuple(map(slice, shape))].reshape(spec.shape)
