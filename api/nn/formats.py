"""Data types and layouts, and the host's conversion between arrays and their bytes."""

from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ttc.hardware.formats import FACE, FORMATS, TILE
from ttc.runtime.errors import InvalidInputError

Array = npt.NDArray[Any]
Units = npt.NDArray[np.uint8]
"""A matrix of elements or of tiles, with the bytes of each along the last axis."""


class DataType(Enum):
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    BFLOAT8_B = "bfloat8_b"
    BFLOAT4_B = "bfloat4_b"
    INT32 = "int32"
    UINT32 = "uint32"
    UINT16 = "uint16"


class Layout(Enum):
    ROW_MAJOR = "row_major"
    TILE = "tile"


_MAGNITUDE_BITS = {DataType.BFLOAT8_B: 7, DataType.BFLOAT4_B: 3}
_EXPONENTS = TILE * TILE // FACE


def _element(dtype: DataType) -> np.dtype[Any]:
    if dtype is DataType.BFLOAT16:
        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype("float32" if dtype in _MAGNITUDE_BITS else dtype.value)


def units_shape(shape: tuple[int, ...], dtype: DataType, layout: Layout) -> tuple[int, int, int]:
    *batch, rows, columns = (1, 1, *shape)
    if layout is Layout.TILE:
        height = int(np.prod(batch)) * -(-rows // TILE)
        return height, -(-columns // TILE), FORMATS[dtype.value].tile_bytes
    if dtype in _MAGNITUDE_BITS:
        raise InvalidInputError(f"{dtype.value} needs TILE_LAYOUT")
    return int(np.prod(batch)) * rows, columns, _element(dtype).itemsize


def encode(array: Array, dtype: DataType, layout: Layout) -> Units:
    """Rounds once, ties to even. Tiles are padded with zeros."""
    shape = units_shape(array.shape, dtype, layout)
    values = np.array(array, _element(dtype), order="C", ndmin=2)
    if layout is Layout.TILE:
        values = values.reshape(-1, *values.shape[-2:])
        padded = np.pad(values, [(0, 0), *((0, -size % TILE) for size in values.shape[1:])])
        faces = padded.reshape(shape[0], 2, FACE, shape[1], 2, FACE).transpose(0, 3, 1, 4, 2, 5)
        values = np.ascontiguousarray(faces)
        if dtype in _MAGNITUDE_BITS:
            values = _encode_blocks(values.reshape(-1, _EXPONENTS, FACE), _MAGNITUDE_BITS[dtype])
    return values.view(np.uint8).reshape(shape)


def decode(units: Units, shape: tuple[int, ...], dtype: DataType, layout: Layout) -> Array:
    """The narrow float types come back as f32."""
    height, width, size = units.shape
    values: Array = np.array(units, order="C")
    if dtype in _MAGNITUDE_BITS:
        values = _decode_blocks(values.reshape(-1, size), _MAGNITUDE_BITS[dtype])
    values = values.view(_element(dtype))
    if layout is Layout.TILE:
        *_, rows, columns = (1, 1, *shape)
        faces = values.reshape(height, width, 2, 2, FACE, FACE).transpose(0, 2, 4, 1, 3, 5)
        values = faces.reshape(-1, rows + -rows % TILE, width * TILE)[:, :rows, :columns]
    return values.reshape(shape).astype(np.float32 if dtype is DataType.BFLOAT16 else values.dtype)


def _encode_blocks(values: Array, bits: int) -> Array:
    exponents = (values.view(np.uint32) >> 23 & 255).astype(np.int32)
    shared = exponents.max(axis=2, keepdims=True)
    significands = np.where(exponents > 0, values.view(np.uint32) & 0x7FFFFF | 0x800000, 0)
    # Bits that the alignment shifts out play no part in the rounding.
    aligned = significands >> np.minimum(shared - exponents, 31)
    magnitudes = np.minimum(np.rint(aligned / 2 ** (24 - bits)), 2**bits - 1).astype(np.uint8)
    codes = magnitudes | (np.signbit(values) & (magnitudes > 0)).astype(np.uint8) << bits
    codes = codes.reshape(len(values), -1)
    if bits == 3:
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    return np.concatenate([shared[..., 0].astype(np.uint8), codes], axis=1)


def _decode_blocks(tiles: Array, bits: int) -> Array:
    shared, codes = tiles[:, :_EXPONENTS, None].astype(np.int32), tiles[:, _EXPONENTS:]
    if bits == 3:
        codes = np.stack([codes & 15, codes >> 4], axis=-1)
    codes = codes.reshape(-1, _EXPONENTS, FACE)
    with np.errstate(over="ignore"):
        values = np.ldexp((codes & 2**bits - 1).astype(np.float32), shared - 126 - bits)
    return np.where(codes >> bits, -values, values)
