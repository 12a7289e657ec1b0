"""Running totals under any associative function."""

from collections.abc import Callable, Sequence

from ttc.compiler.frontend import values
from ttc.compiler.frontend.builder import point
from ttc.compiler.frontend.rules import Function
from ttc.compiler.frontend.values import Value, holds, where
from ttc.dialects.index import Expr
from ttc.hardware.formats import FACE, TILE

Guard = Callable[[Sequence[Expr], Expr], list[Expr]]
_FEW_ELEMENTS = 64 * TILE * TILE
"""No more than a tile for each core, so that only the number of launches counts."""
_SHORT_VECTOR = 256
"""Shifting so many one at a time takes about as long as a launch."""


def scan(combine: Function, xs: Sequence[Value], dim: int, backwards: bool = False) -> list[Value]:
    """Scan blocks, then their totals, and give each block the total of those before it."""
    shape, size, step = xs[0].shape, xs[0].shape[dim], 1 if backwards else -1

    def absorb(condition: Value, own: Sequence[Value], others: Sequence[Value]) -> list[Value]:
        joined = combine(*own, *others) if backwards else combine(*others, *own)
        return [where(condition, new, old) for new, old in zip(joined, own, strict=True)]

    def in_passes(xs: Sequence[Value], dim: int, order: list[int], exists: Guard) -> list[Value]:
        """Hillis and Steele's scan: each pass multiplies the run that an element has absorbed."""
        shape, size = xs[0].shape, xs[0].shape[dim]
        xs, run, radix = [_stored(x, order) for x in xs], 1, 4 if xs[0].size <= _FEW_ELEMENTS else 2
        while run < size:
            joined, at = xs, point(shape)
            for shift in range(run * step, min(run * radix, size) * step, run * step):
                other = at[dim] + shift
                inside = holds(shape, [other, size - 1 - other, *exists(at, other)])
                joined = absorb(inside, joined, [x.slice(dim, shift, size) for x in xs])
            xs, run = _restored(joined, xs, order), run * radix
        return xs

    if size <= 1 or not xs[0].size:
        return list(xs)
    others = values.without(range(len(shape)), dim)
    columns = [d for d in sorted(others, key=lambda d: min(shape[d], TILE)) if shape[d] > 1][-1:]
    is_wide = any(shape[d] >= FACE for d in columns)
    # A shift is quick only along the rows of a tile.
    if size <= TILE or xs[0].size <= (_FEW_ELEMENTS if is_wide else _SHORT_VECTOR):
        order = [*(d for d in others if d not in columns), dim, *columns]
        return in_passes(xs, dim, order, lambda at, other: [])
    blocks = -(-size // TILE)
    split = (*shape[:dim], blocks, TILE, *shape[dim + 1 :])
    at = point(split)
    xs = [x.view(split, [*at[:dim], at[dim] * TILE + at[dim + 1], *at[dim + 2 :]]) for x in xs]
    outer = values.without(range(len(split)), dim + 1)
    column = outer[columns[0]] if is_wide else dim
    order = [*(d for d in outer if d != column), dim + 1, column]
    xs = in_passes(xs, dim + 1, order, lambda at, i: [size - 1 - at[dim] * TILE - i] * backwards)
    totals = [x.slice(dim + 1, 0 if backwards else TILE - 1, 1) for x in xs]
    totals = scan(combine, [x.reshape([split[d] for d in outer]) for x in totals], dim, backwards)
    totals = [x.slice(dim, step, blocks).broadcast(split, outer) for x in totals]
    inside = holds(split, [at[dim] + step, blocks - 1 - at[dim] - step])
    xs, at = _restored(absorb(inside, xs, totals), xs, order), point(shape)
    # Rows can be laid end to end in runs, and columns only an element at a time.
    xs = xs if is_wide else [x.stored() for x in xs]
    return [x.view(shape, [*at[:dim], at[dim] // TILE, at[dim] % TILE, *at[dim + 1 :]]) for x in xs]


def _stored(x: Value, order: Sequence[int]) -> Value:
    return x.transpose(order).stored().broadcast(x.shape, order)


def _restored(xs: Sequence[Value], olds: Sequence[Value], order: Sequence[int]) -> list[Value]:
    """Each of `xs` stored, unless it is unchanged."""
    pairs = zip(xs, olds, strict=True)
    return [x if x.parts == old.parts else _stored(x, order) for x, old in pairs]
