"""The functions of `ttl.math` and `ttl.block` that change a block's shape."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from ttc.compiler.lang import blocks
from ttc.compiler.lang.blocks import Block, Reduction
from ttc.compiler.lang.indices import Index
from ttc.compiler.lang.statements import current
from ttc.compiler.lang.tile_math import DIMS
from ttc.compiler.lang.ttl.values import Expression, Operand, Sizes, checked_sizes, tiled_value_of
from ttc.dialects.index import Expr, delinearize
from ttc.hardware.formats import TILE
from ttc.runtime.errors import InvalidInputError, UnsupportedError


def _checked_dims(dims: Any, rank: int) -> list[int]:
    given = list(dims) if isinstance(dims, Sequence) else []
    if not given or not all(isinstance(dim, int) and -rank <= dim < rank for dim in given):
        raise InvalidInputError(
            f"dims is a list of dimensions from {-rank} to {rank - 1}, not {dims}"
        )
    return sorted({dim % rank for dim in given})


def _in_tile(dims: Sequence[int], rank: int) -> tuple[int, ...]:
    """The axes of a tile that are among `dims`."""
    return tuple(dim - rank + 2 for dim in dims if dim >= rank - 2)


def _collapsed(shape: Sizes, dims: Sequence[int]) -> Sizes:
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape))


def _refusing_older(function: Callable[..., Expression]) -> Callable[..., Expression]:
    """Earlier releases gave it one more block: the destination, or a scaler."""
    parameters = list(inspect.signature(function).parameters)
    operands = parameters.count("expr")

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Expression:
        if any(isinstance(arg, Operand) for arg in args[operands:]):
            names = ", ".join(parameters[: operands + 2])
            raise InvalidInputError(
                f"this call is for an earlier TT-Lang. In 1.1.6 it is {function.__name__}({names})"
            )
        return function(*args, **kwargs)

    return checked


@_refusing_older
def fill(
    value: Any, shape: Any, layout: Any = None, dtype: Any = None, tile: Any = (TILE, TILE)
) -> Expression:
    current().expect("ttl.block.fill", "compute")
    if not isinstance(value, numbers.Real | Index):
        raise InvalidInputError(f"ttl.block.fill takes a number and a shape, not {value!r}")
    if tuple(tile) != (TILE, TILE):
        raise UnsupportedError(f"a tile is {TILE} x {TILE}, not {tile}")
    kind = "f32" if dtype is None else blocks.computed_as(blocks.dtype_named(dtype))
    tiled = getattr(layout, "name", "TILE") == "TILE"
    return Expression(blocks.converted(value, kind), checked_sizes(shape), tiled)


def _first(source: Expression, axes: tuple[int, ...]) -> Block:
    """The first row or column of each tile, all over it."""
    block = source.block if set(source.reduced) <= set(axes) else source.read()
    is_repeated = block is source.block and source.reduced
    axes = tuple(a for a in axes if block.shape[a] > 1 and not (is_repeated and a in is_repeated))
    if not axes:
        return block
    rows, columns = (1 if a in axes and n == TILE else n for a, n in enumerate(block.shape))
    dims = tuple(name for axis, name in enumerate(DIMS) if axis not in axes)
    return Block("repeat", (block.T if axes == (1,) else block,), (rows, columns), block.kind, dims)


@_refusing_older
def broadcast(expr: Any, dims: Any, shape: Any) -> Expression:
    source, shape = tiled_value_of(expr, "ttl.block.broadcast"), checked_sizes(shape)
    dims = _checked_dims(dims, len(source.shape))
    if source.shape != _collapsed(shape, dims):
        raise InvalidInputError(
            f"the shape {source.shape} does not broadcast to {shape} along the dimensions {dims}"
        )
    return Expression(_first(source, _in_tile(dims, len(shape))), source.shape).stretched(shape)


def _reduce_one(fn: str, source: Expression, dim: int) -> Expression:
    """The result is repeated along `dim` in each tile. Its tiles are first put in one line each."""
    shape, count = _collapsed(source.shape, [dim]), source.shape[dim]
    in_tile, kept = _in_tile([dim], len(shape)), math.prod(shape)
    axis = in_tile[0] if in_tile else 1

    def index(at: list[Expr]) -> list[Expr]:
        parts = delinearize(at[1 - axis], shape)
        return [*parts[:dim], at[axis], *parts[dim + 1 :]]

    lines = source.viewed((kept, count) if axis else (count, kept), index).whole()
    size = 1 if in_tile else TILE
    matrix = (kept * TILE, size) if axis else (size, kept * TILE)
    total = Block("reduce", (lines,), matrix, lines.kind, Reduction(fn, axis, bool(in_tile)))
    return Expression(total, (kept, 1) if axis else (1, kept)).reshaped(shape)


def _reduce(fn: str, name: str, expr: Any, dims: Any, shape: Any) -> Expression:
    result = tiled_value_of(expr, name)
    dims = _checked_dims(dims, rank := len(result.shape))
    if shape is not None and checked_sizes(shape) != _collapsed(result.shape, dims):
        raise InvalidInputError(
            f"the shape {result.shape} reduces to {_collapsed(result.shape, dims)} along the "
            f"dimensions {dims}, not to {tuple(shape)}"
        )
    # The longest first, which leaves the fewest tiles in L1.
    for dim in sorted(dims, key=result.shape.__getitem__, reverse=True):
        result = _reduce_one(fn, result, dim)
    return Expression(result.block, result.shape, reduced=_in_tile(dims, rank))


@_refusing_older
def reduce_sum(expr: Any, dims: Any, shape: Any = None) -> Expression:
    return _reduce("add", "ttl.math.reduce_sum", expr, dims, shape)


@_refusing_older
def reduce_max(expr: Any, dims: Any, shape: Any = None) -> Expression:
    return _reduce("max", "ttl.math.reduce_max", expr, dims, shape)


def squeeze(expr: Any, dims: Any) -> Expression:
    source = tiled_value_of(expr, "ttl.block.squeeze")
    dims = _checked_dims(dims, len(source.shape))
    if source.shape != _collapsed(source.shape, dims):
        raise InvalidInputError(f"the dimensions {dims} of the shape {source.shape} are not all 1")
    return source.reshaped(tuple(n for d, n in enumerate(source.shape) if d not in dims) or (1,))


def unsqueeze(expr: Any, dims: Any) -> Expression:
    source = tiled_value_of(expr, "ttl.block.unsqueeze")
    shape = list(source.shape)
    for dim in _checked_dims(dims, len(shape) + len(dims)):
        shape.insert(dim, 1)
    return source.reshaped(tuple(shape))
