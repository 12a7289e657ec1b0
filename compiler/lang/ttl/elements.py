"""`raw_element_read` and `raw_element_write`."""

from collections.abc import Sequence
from typing import Any

from ttc.compiler.lang.blocks import NAMES
from ttc.compiler.lang.buffers import MOVERS, span
from ttc.compiler.lang.indices import expr_of, number
from ttc.compiler.lang.scalars import Load, Point, Put, Scalar, bits_of
from ttc.compiler.lang.statements import current
from ttc.compiler.lang.ttl.buffers import Held
from ttc.dialects.index import linearize
from ttc.hardware.formats import TILE
from ttc.runtime.errors import InvalidInputError, UnsupportedError


def _point(name: str, block: Any, coords: Sequence[Any]) -> Point:
    current().expect(name, *MOVERS)
    if not isinstance(block, Held):
        raise InvalidInputError(f"{name} takes a block from wait() or reserve()")
    if block.block.kind != "f32":
        raise UnsupportedError(f"{name} takes float32 or bfloat16, not {NAMES[block.block.kind]}")
    if len(coords) != len(block.shape):
        raise InvalidInputError(f"{block} takes {len(block.shape)} coordinates, not {len(coords)}")
    sizes = [n * TILE if block.dfb.tiled else n for n in block.shape[-2:]]
    sizes[:0] = block.shape[:-2]
    *rows, column = (
        span(number(expr_of(at, "a coordinate")), size, f"coordinate {dim}")[0]
        for dim, (at, size) in enumerate(zip(coords, sizes, strict=True))
    )
    return linearize(rows, sizes[:-1]), column


def raw_element_read(block: Any, *coords: Any) -> Scalar:
    """Coordinates count elements."""
    point = _point("ttl.raw_element_read", block, coords)
    return Scalar(Load(block.block, point))


def raw_element_write(block: Any, *args: Any) -> None:
    """The coordinates, and then a constant or an element."""
    point = _point("ttl.raw_element_write", block, args[:-1])
    Put(block.block, point, bits_of(args[-1]))
