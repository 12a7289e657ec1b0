"""Reads MLIR's dense constants without expanding splats."""

import re
from typing import Any

import numpy as np

from ttc.compiler.frontend import values
from ttc.compiler.frontend.dtypes import Array, DType
from ttc.compiler.frontend.values import Value
from ttc.dialects.graph import Shape
from ttc.runtime.errors import InvalidInputError, UnsupportedError

_BUFFERED = re.compile(r"float(16|32|64)|u?int(8|16|32|64)")
_RESOURCE_HEADER_BYTES = 4


def read(op: Any, shape: Shape, dtype: DType) -> Value:
    """The value of a `stablehlo.constant`."""
    if 0 in shape:
        return values.full(shape, 0, dtype)
    data = _from_buffer(op) if _BUFFERED.fullmatch(dtype.name) else None
    if data is None:
        data = _from_text(op, dtype)
    if data.size == 1:
        return values.constant(data.reshape(()), dtype).broadcast(shape)
    if data.size != np.prod(shape):
        raise InvalidInputError(f"the constant has {data.size} elements, not {list(shape)}")
    return values.constant(data.reshape(shape), dtype)


def _from_buffer(op: Any) -> Array | None:
    attribute = op.attributes["value"]
    if not hasattr(attribute, "is_splat"):
        return None
    data = np.asarray(memoryview(attribute))
    return np.array(data[(0,) * data.ndim] if attribute.is_splat else data)


def _from_text(op: Any, dtype: DType) -> Array:
    """The bindings give no buffer for other types, so read what MLIR prints."""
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
