"""Data types and layouts, and the host's conversion between arrays and their bytes."""

import warnings
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ttc.hardware.formats import FACE, FORMATS, TILE
from ttc.nn import _strict
from ttc.runtime import blocks
from ttc.runtime.errors import InvalidInputError

HostArray = npt.NDArray[Any]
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
    UINT8 = "uint8"

    @property
    def is_float(self) -> bool:
        return "float" in self.value


class Layout(Enum):
    ROW_MAJOR = "row_major"
    TILE = "tile"


BLOCK_FLOATS = (DataType.BFLOAT8_B, DataType.BFLOAT4_B)


def tile_size(dtype: DataType) -> int:
    if not isinstance(dtype, DataType):
        raise InvalidInputError(f"dtype must be a DataType, such as ttnn.bfloat16, not {dtype!r}")
    return FORMATS[dtype.value].tile_bytes


def element_size(dtype: DataType) -> int:
    return max(tile_size(dtype) // TILE**2, 1)


def default_layout(dtype: DataType | None) -> Layout:
    return Layout.TILE if dtype in BLOCK_FLOATS else Layout.ROW_MAJOR


def as_array(values: Any) -> HostArray:
    """From a torch tensor, or whatever NumPy takes."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if str(values.dtype) == "torch.bfloat16":
            return np.asarray(values.float()).astype(ml_dtypes.bfloat16)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InvalidInputError(f"this is not an array: {error}") from None
    if array.dtype.kind in "cOSU":
        raise InvalidInputError(f"a tensor holds real numbers, not {array.dtype.name}")
    return array


def _element(dtype: DataType) -> np.dtype[Any]:
    if dtype is DataType.BFLOAT16:
        narrow: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return narrow
    return np.dtype("float32" if dtype in BLOCK_FLOATS else dtype.value)


def units_shape(shape: tuple[int, ...], dtype: DataType, layout: Layout) -> tuple[int, int, int]:
    *batch, rows, columns = (1, 1, *shape)
    if layout is Layout.TILE:
        height = int(np.prod(batch)) * -(-rows // TILE)
        return height, -(-columns // TILE), FORMATS[dtype.value].tile_bytes
    if dtype in BLOCK_FLOATS:
        raise InvalidInputError(f"{dtype.value} needs TILE_LAYOUT")
    return int(np.prod(batch)) * rows, columns, _element(dtype).itemsize


def _in_range(array: HostArray, element: np.dtype[Any]) -> HostArray:
    """Integers of the same width keep their bits, since torch scripts hold uint32 as int32.

    TT-NN refuses no value, so a script's may wrap round.
    """
    if array.dtype.kind in "iu" and array.itemsize == element.itemsize:
        return array
    limits, extremes = np.iinfo(element), (float(array.min()), float(array.max()))
    for extreme in extremes:
        if not limits.min - 1 < extreme < limits.max + 1:
            problem = f"{extreme:.17g} does not fit {element.name}"
            if not (_strict.is_script() and all(abs(each) < 2**63 for each in extremes)):
                raise InvalidInputError(f"{problem}: give another dtype")
            warnings.warn(f"{problem}, and wraps round", RuntimeWarning, 2)
            return array.astype(np.int64).astype(element)
    return array


def encode(array: HostArray, dtype: DataType, layout: Layout, pad_value: float = 0) -> Units:
    """Rounds once, ties to even."""
    shape = units_shape(array.shape, dtype, layout)
    if not dtype.is_float:
        array = _in_range(array, _element(dtype))
    values = np.array(array, _element(dtype), order="C", ndmin=2)
    if layout is Layout.TILE:
        values = values.reshape(-1, *values.shape[-2:])
        widths = [(0, 0), *((0, -size % TILE) for size in values.shape[1:])]
        padded = np.pad(values, widths, constant_values=pad_value)
        faces = padded.reshape(shape[0], 2, FACE, shape[1], 2, FACE).transpose(0, 3, 1, 4, 2, 5)
        values = np.ascontiguousarray(faces)
        if dtype in BLOCK_FLOATS:
            values = blocks.encode(values, dtype.value)
    return values.view(np.uint8).reshape(shape)


def decode(units: Units, shape: tuple[int, ...], dtype: DataType, layout: Layout) -> HostArray:
    """The narrow float types come back as f32."""
    height, width, size = units.shape
    values: HostArray = np.array(units, order="C")
    if dtype in BLOCK_FLOATS:
        values = blocks.decode(values.reshape(-1, size), dtype.value)
    values = values.view(_element(dtype))
    if layout is Layout.TILE:
        *_, rows, columns = (1, 1, *shape)
        faces = values.reshape(height, width, 2, 2, FACE, FACE).transpose(0, 2, 4, 1, 3, 5)
        values = faces.reshape(-1, rows + -rows % TILE, width * TILE)[:, :rows, :columns]
    return values.reshape(shape).astype(np.float32 if dtype is DataType.BFLOAT16 else values.dtype)
