"""How a tensor's elements lie in pages. Every page holds 1,024 of them.

Dimensions of size 1 play no part. "tiled" pads the last two dimensions to whole tiles and puts one
tile in a page, in row-major order. "row_major" is the flat array, padded to whole pages.
"""

import math

from ttc.runtime.model import Tensor

TILE = 32
PAGE = TILE * TILE
ELEMENT_BYTES = {"i1": 4, "i32": 4, "ui32": 4, "i64": 8, "ui64": 8, "bf16": 2, "f32": 4, "f64": 8}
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


def page_bytes(tensor: Tensor) -> int:
    return PAGE * ELEMENT_BYTES[tensor.dtype]
