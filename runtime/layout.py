"""How a tensor's elements lie in pages. Every page holds 1,024 of them.

Dimensions of size 1 play no part. "tiled" pads the last two dimensions to whole tiles and puts one
tile in a page, in row-major order. "row_major" is the flat array, padded to whole pages.
"""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from ttc.runtime.model import Tensor
from ttc.runtime.program import Pages

Array = npt.NDArray[Any]

TILE = 32
FACE = 16
PAGE = TILE * TILE
ELEMENT_BYTES = {"i1": 4, "i32": 4, "ui32": 4, "i64": 8, "ui64": 8, "bf16": 2, "f32": 4, "f64": 8}
NARROW_BYTES = {"uint8": 1, "int8": 1, "uint16": 2, "int16": 2}
BLOCK_BYTES = {"bfloat8_b": 1088, "bfloat4_b": 576}
# NumPy has no bf16, so the host holds its bits.
HOST_TYPES = {
    "i1": "int32",
    "i32": "int32",
    "ui32": "uint32",
    "i64": "int64",
    "ui64": "uint64",
    "bf16": "uint16",
    "f32": "float32",
    "f64": "float64",
}
# Tiles are the fast way, so they are kept until they would take this many times the memory.
_MAX_INFLATION = 8


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def default_layout(shape: tuple[int, ...]) -> str:
    if len(squeezed(shape)) < 2 or 0 in shape:
        return "row_major"
    tiled, flat = (page_count(Tensor("f32", shape, layout)) for layout in ("tiled", "row_major"))
    return "tiled" if tiled < _MAX_INFLATION * flat else "row_major"


def page_count(tensor: Tensor) -> int:
    """An empty tensor has one page too, so that every buffer has an address."""
    if tensor.layout == "row_major":
        return max(1, -(-math.prod(tensor.shape) // PAGE))
    *batch, rows, columns = squeezed(tensor.shape)
    return math.prod(batch) * -(-rows // TILE) * -(-columns // TILE)


def joins_by_pages(shape: tuple[int, ...], dim: int, count: int) -> bool:
    """Whether `count` such tensors, joined along `dim`, keep their default pages, and in order."""
    joined = (*shape[:dim], count * shape[dim], *shape[dim + 1 :])
    order, before = default_layout(shape), squeezed(shape[:dim])
    if order != default_layout(joined):
        return False
    if order == "row_major":
        return not before and math.prod(shape) % PAGE == 0
    after = len(squeezed(shape[dim + 1 :]))
    is_outermost = not before or (not after and len(before) == 1 and before[0] <= TILE)
    return is_outermost and (after > 1 or shape[dim] % TILE == 0)


def element_bytes(tensor: Tensor) -> int:
    return NARROW_BYTES[tensor.narrow] if tensor.narrow else ELEMENT_BYTES[tensor.dtype]


def page_bytes(tensor: Tensor) -> int:
    return BLOCK_BYTES.get(tensor.block_format or "") or PAGE * element_bytes(tensor)


def l1_bytes(tensor: Tensor) -> int:
    """What a tensor in L1 takes on each core."""
    rounds = -(-page_count(tensor) // (tensor.l1_shard * math.prod(tensor.l1_grid or ())))
    return rounds * tensor.l1_shard * page_bytes(tensor)


def tile_columns(tensor: Tensor) -> int:
    return -(-squeezed(tensor.shape)[-1] // TILE)


def places(tensor: Tensor, pages: Array) -> tuple[Array, Array]:
    """The core that holds each page of a tensor in L1, in reading order, and its place there."""
    (columns, rows), size, width = tensor.l1_grid or (1, 1), tensor.l1_shard, tensor.l1_shard_width
    if not width:
        rounds, cores = np.divmod(pages // size, columns * rows)
        return cores, rounds * size + pages % size
    row, column = np.divmod(pages, tile_columns(tensor))
    (y, down), (x, across) = np.divmod(row, size // width), np.divmod(column, width)
    return y * columns + x, down * width + across


def shards_fit(tensor: Tensor) -> bool:
    """Whether its blocks of tiles, if it has such, are rectangles that the grid has cores for."""
    (columns, rows), size, width = tensor.l1_grid or (0, 0), tensor.l1_shard, tensor.l1_shard_width
    if not width or tensor.layout != "tiled" or size % width:
        return not width
    across = tile_columns(tensor)
    return across <= columns * width and page_count(tensor) // across <= rows * (size // width)


def size_bytes(tensor: Tensor) -> int:
    return page_count(tensor) * page_bytes(tensor)


def to_pages(tensor: Tensor, array: Array) -> Pages:
    """Lay out `array`, which has the tensor's shape and host type. Padding is zero."""
    pages = page_count(tensor)
    array = array.astype(tensor.narrow) if tensor.narrow else array
    if tensor.layout == "row_major":
        flat = np.zeros(pages * PAGE, array.dtype)
        flat[: array.size].reshape(array.shape)[...] = array
        return flat.view(np.uint32).reshape(pages, -1)
    rows, columns, padded_rows, padded_columns = _matrix(tensor)
    matrices = array.reshape(-1, rows, columns)
    if (rows, columns) != (padded_rows, padded_columns):
        padded = np.zeros((len(matrices), padded_rows, padded_columns), array.dtype)
        padded[:, :rows, :columns] = matrices
        matrices = padded
    runs = _face_rows(matrices).reshape(-1, 2, FACE, padded_columns // TILE, 2)
    return runs.transpose(0, 3, 1, 4, 2).copy().view(np.uint32).reshape(pages, -1)


def from_pages(tensor: Tensor, pages: Pages) -> Array:
    """The inverse of `to_pages`."""
    stored = tensor.narrow or HOST_TYPES[tensor.dtype]
    flat = pages.reshape(-1).view(stored)[: page_count(tensor) * PAGE]
    if tensor.layout == "row_major":
        return flat[: math.prod(tensor.shape)].reshape(tensor.shape).copy()
    rows, columns, padded_rows, padded_columns = _matrix(tensor)
    runs = _face_rows(flat).reshape(-1, padded_columns // TILE, 2, 2, FACE)
    padded = runs.transpose(0, 2, 4, 1, 3).copy().view(flat.dtype)
    matrices = padded.reshape(-1, padded_rows, padded_columns)[:, :rows, :columns]
    return np.ascontiguousarray(matrices, HOST_TYPES[tensor.dtype]).reshape(tensor.shape)


def from_cores(tensor: Tensor, cores: Pages) -> Pages:
    """The pages of a tensor in L1, from a row of words for each core."""
    held = cores[:, : l1_bytes(tensor) // 4].reshape(len(cores), -1, page_bytes(tensor) // 4)
    return held[places(tensor, np.arange(page_count(tensor)))]


def from_buffer(tensor: Tensor, held: Pages) -> Pages:
    """The pages of a tensor, from the words of its buffer as a device gives them."""
    if (paging := tensor.paging) is None:
        return from_cores(tensor, held) if tensor.l1_grid else held
    data, size = held.view(np.uint8), paging.page_bytes
    if paging.l1_grid:
        cores, slots = paging.places(np.arange(paging.pages))
        data = data[cores[:, None], slots[:, None] * size + np.arange(size)]
    flat = data[:, :size].reshape(-1)
    flat = np.pad(flat, (0, size_bytes(tensor) - flat.size))
    return flat.view(np.uint32).reshape(page_count(tensor), -1)


def _matrix(tensor: Tensor) -> tuple[int, int, int, int]:
    """Rows and columns, then the same padded to tiles."""
    rows, columns = squeezed(tensor.shape)[-2:]
    return rows, columns, rows + -rows % TILE, columns + -columns % TILE


def _face_rows(array: Array) -> Array:
    """Each run of 16 as one element, which NumPy moves several times faster."""
    return np.ascontiguousarray(array).reshape(-1).view(f"V{FACE * array.itemsize}")
