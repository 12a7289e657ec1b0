"""Reads MLIR's dense constants without expanding splats."""

import math
import re
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from ttc.compiler.frontend import mlir, values
from ttc.compiler.frontend.dtypes import Array, DType
from ttc.compiler.frontend.values import Value
from ttc.dialects.graph import Shape
from ttc.runtime.errors import InvalidInputError, UnsupportedError

_BUFFERED = re.compile(r"float(16|32|64)|u?int(8|16|32|64)")
_RESOURCE_HEADER_BYTES = 4
_LARGE_BYTES = 4096
_ATTRIBUTES, _RESOURCES, _ALIGNED = 2, 5, 0x80


def read(op: Any, shape: Shape, dtype: DType) -> Value:
    """The value of a `stablehlo.constant`."""
    if 0 in shape:
        return values.full(shape, 0, dtype)
    data = None if dtype.kind == "complex" else _from_memory(op, shape, dtype)
    if data is None:
        data = _from_text(op, dtype)
    if data.size == 1:
        return values.constant(data.reshape(()), dtype).broadcast(shape)
    if data.size != np.prod(shape):
        raise InvalidInputError(f"the constant has {data.size} elements, not {list(shape)}")
    return values.constant(data.reshape(shape), dtype)


def _from_memory(op: Any, shape: Shape, dtype: DType) -> Array | None:
    """The bindings give a buffer only for NumPy's own types. Bytecode holds the bytes of any."""
    attribute, size = op.attributes["value"], math.prod(shape) * dtype.numpy.itemsize
    is_dense = hasattr(attribute, "is_splat")
    if is_dense and _BUFFERED.fullmatch(dtype.name):
        data = np.asarray(memoryview(attribute))
        return np.array(data[(0,) * data.ndim] if attribute.is_splat else data)
    if size < _LARGE_BYTES or dtype.bits < 8 or (is_dense and attribute.is_splat):
        return None
    sections = _sections(mlir.bytecode(op.clone(ip=False)))
    # In both sections, the data follows its size.
    section = sections.get(_ATTRIBUTES if is_dense else _RESOURCES, np.zeros(0, np.uint8))
    head = section[: max(0, len(section) - size)].tobytes()
    for start in range(len(head)):
        found, end = _number(head, start)
        if found == size and not is_dense:
            return section[-size:].view(dtype.numpy)
        if found == size and end <= len(head):
            data = section[end : end + size]
            # Equal attributes are one object, so this check is exact and allocates nothing.
            if ir.DenseElementsAttr.get(data, type=attribute.type) == attribute:
                return data.view(dtype.numpy)
    return None


def _sections(bytecode: bytes) -> dict[int, Array]:
    """By their ids, as MLIR's "Bytecode Format" describes them."""
    sections, at = {}, bytecode.index(0, len(mlir.BYTECODE) + 1) + 1
    while at < len(bytecode):
        kind = bytecode[at]
        size, at = _number(bytecode, at + 1)
        if kind & _ALIGNED:
            alignment, at = _number(bytecode, at)
            at += -at % alignment
        sections[kind & ~_ALIGNED] = np.frombuffer(bytecode, np.uint8, size, at)
        at += size
    return sections


def _number(data: bytes, at: int) -> tuple[int, int]:
    """A variable-width integer and its end. Its lowest set bit gives its width in bytes."""
    width = (data[at] & -data[at]).bit_length()
    return int.from_bytes(data[at : at + width], "little") >> width, at + width


def _from_text(op: Any, dtype: DType) -> Array:
    """What MLIR prints: slow, but it serves every type."""
    # Printing an op where it stands would number every value of its function.
    text = op.clone(ip=False).get_asm(assume_verified=True)
    if "dense_resource<" in text:
        if (start := text.find('"0x')) < 0:
            raise InvalidInputError("the constant's data was left out when the module was printed")
        return _from_hex(text, start + 3 + 2 * _RESOURCE_HEADER_BYTES, dtype)
    if (start := text.find("dense<")) < 0:
        raise UnsupportedError("only dense constants are supported")
    start += len("dense<")
    if text.startswith('"0x', start):
        return _from_hex(text, start + 3, dtype)
    words = re.findall(r"[^][(),\s]+", text[start : text.index(">", start)])
    return np.array([_element(word, dtype.real) for word in words]).view(dtype.numpy)


def _from_hex(text: str, start: int, dtype: DType) -> Array:
    raw = np.frombuffer(bytes.fromhex(text[start : text.index('"', start)]), np.uint8)
    if dtype.kind == "bool":
        return np.asarray(raw != 0)
    return (raw & (1 << dtype.bits) - 1 if dtype.bits < 8 else raw).view(dtype.numpy)


def _element(word: str, dtype: DType) -> Array:
    if word.startswith("0x"):
        return np.array(int(word, 16), f"u{dtype.numpy.itemsize}").view(dtype.numpy)
    if dtype.kind == "bool":
        return np.array(word == "true")
    return np.array(int(word) if dtype.is_integer else float(word)).astype(dtype.numpy)
