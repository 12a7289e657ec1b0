"""Running totals under any associative function."""

from collections.abc import Callable, Sequence

from ttc.compiler.frontend import builder, casts, values
from ttc.compiler.frontend.builder import point
from ttc.compiler.frontend.dtypes import F32
from ttc.compiler.frontend.ops.bitonic import CORES
from ttc.compiler.frontend.rules import Function
from ttc.compiler.frontend.values import Value, compute, holds, where
from ttc.dialects.index import Expr
from ttc.hardware.formats import FACE, TILE

Guard = Callable[[Sequence[Expr]], list[Expr]]
_FEW_ELEMENTS = 4 * CORES * TILE * TILE
"""No more than a few tiles for each core, so that the number of launches counts most."""
_FEW_TERMS = 64 * TILE * TILE
_SHORT_VECTOR = 256
"""Shifting so many one at a time takes about as long as a launch."""


def scan(
    combine: Function,
    xs: Sequence[Value],
    dim: int,
    backwards: bool = False,
    neutral: float | None = None,
) -> list[Value]:
    """Scan blocks, then their totals, and give each block the total of those before it.

    A `neutral` number, which `combine` ignores, stands for what is missing. That spares a select.
    """
    shape, size, step = xs[0].shape, xs[0].shape[dim], 1 if backwards else -1

    def absorb(
        own: Sequence[Value], others: Sequence[Value], at: Sequence[Expr], guard: Sequence[Expr]
    ) -> list[Value]:
        shape = own[0].shape
        others = [x.view(shape, at, () if neutral is None else guard, neutral or 0) for x in others]
        joined = combine(*own, *others) if backwards else combine(*others, *own)
        if neutral is not None:
            return joined
        return [where(holds(shape, guard), new, old) for new, old in zip(joined, own, strict=True)]

    def in_passes(xs: Sequence[Value], dim: int, order: list[int], exists: Guard) -> list[Value]:
        """Hillis and Steele's scan: each pass multiplies the run that an element has absorbed."""
        shape, size, run = xs[0].shape, xs[0].shape[dim], 1
        radix = 4 if neutral is not None or xs[0].size <= _FEW_ELEMENTS else 2
        xs = joined = [_stored(x, order) for x in xs]
        while run < size:
            xs = joined = _restored(joined, xs, order)
            for shift in range(run * step, min(run * radix, size) * step, run * step):
                at = point(shape)
                at[dim] += shift
                joined = absorb(joined, xs, at, [at[dim], size - 1 - at[dim], *exists(at)])
            run *= radix
        return joined

    if size <= 1 or not xs[0].size:
        return list(xs)
    others, (columns, is_wide) = values.without(range(len(shape)), dim), _columns(shape, dim)
    if all(d != dim and shape[d] >= FACE for d in _tile_dims(shape)) and size <= TILE:
        return in_passes(xs, dim, [*range(len(shape))], lambda at: [])
    # A shift is quick only along the rows of a tile.
    if size <= TILE or xs[0].size <= (_FEW_ELEMENTS if is_wide else _SHORT_VECTOR):
        order = [*(d for d in others if d not in columns), dim, *columns]
        return in_passes(xs, dim, order, lambda at: [])
    blocks = -(-size // TILE)
    split = (*shape[:dim], blocks, TILE, *shape[dim + 1 :])
    at = point(split)
    xs = [x.view(split, [*at[:dim], at[dim] * TILE + at[dim + 1], *at[dim + 2 :]]) for x in xs]
    outer = values.without(range(len(split)), dim + 1)
    column = outer[columns[0]] if is_wide else dim
    order = [*(d for d in outer if d != column), dim + 1, column]

    def exists(at: Sequence[Expr]) -> list[Expr]:
        return [size - 1 - at[dim] * TILE - at[dim + 1]] if backwards else []

    xs = [_stored(x, order) for x in in_passes(xs, dim + 1, order, exists)]
    totals = [x.slice(dim + 1, 0 if backwards else TILE - 1, 1) for x in xs]
    totals = [x.reshape([split[d] for d in outer]) for x in totals]
    totals = [x.stored() for x in scan(combine, totals, dim, backwards, neutral)]
    at[dim] += step
    joined = absorb(xs, totals, [at[d] for d in outer], [at[dim], blocks - 1 - at[dim]])
    xs, at = _restored(joined, xs, order), point(shape)
    # Rows can be laid end to end in runs, and columns only an element at a time.
    xs = xs if is_wide else [x.stored() for x in xs]
    return [x.view(shape, [*at[:dim], at[dim] // TILE, at[dim] % TILE, *at[dim + 1 :]]) for x in xs]


def running_extreme(fn: str, x: Value, dim: int, backwards: bool) -> Value:
    """By max or min. Floats go as integers, so that NaN is seen to once and not in every pass."""
    is_float, key = x.dtype.kind == "float", x
    if is_float:
        word = x.node.bitcast("i32")
        nan = casts.QUIET_NAN if fn == "max" else ~casts.QUIET_NAN
        key = where(compute("isnan", x), nan, Value.of(casts.ordered(word)))
    neutral = key.dtype.limits[fn == "min"]
    [key] = scan(lambda a, b: [compute(fn, a, b)], [key], dim, backwards, neutral)
    return Value(x.dtype, (casts.ordered(key.node).bitcast(x.node.dtype),)) if is_float else key


def _sums_in_tiles(x: Value, dim: int) -> Value:
    if x.dtype is F32:
        return Value.of(builder.scan(x.node, dim))
    # The sums of so few halves of words are exact in f32.
    word = x.node.bitcast("ui32")
    halves = (half.bitcast("i32").to("f32") for half in (word & 0xFFFF, word >> 16))
    low, high = (builder.scan(half, dim).to("i32") for half in halves)
    return Value.of((low + (high << 16)).bitcast(x.node.dtype))


def running_sum(x: Value, dim: int) -> Value:
    """Of 32-bit numbers. The vector unit sums within a tile, which then gets those before it."""
    shape, size = x.shape, x.shape[dim]
    others = [d for d in values.without(range(x.rank), dim) if shape[d] > 1]
    if size <= 1 or not x.size:
        return x
    if x.dtype is not F32 and x.size * size <= _FEW_TERMS:
        # One launch adds up each element's own terms, where halves of words would take several.
        term, *at = point(pairs := (size, *shape))
        terms = x.view(pairs, [*at[:dim], term, *at[dim + 1 :]])
        terms = where(holds(pairs, [at[dim] - term]), terms, 0)
        return Value.of(builder.reduce("add", terms.node, [0]))
    if size <= TILE and not others:
        # A tile needs a second dimension.
        return running_sum(x.reshape((size,)).broadcast((2, size)), 1).slice(0, 0, 1).reshape(shape)
    blocks, width = -(-size // TILE), min(size, TILE)
    partner = max(others[::-1], key=lambda d: min(shape[d], FACE), default=None)
    if partner is not None and shape[partner] < min(blocks, FACE):
        partner = None
    # The blocks are dimension `x.rank`.
    last = [x.rank, dim] if partner is None else sorted((partner, dim))
    order = [*(d for d in range(x.rank + 1) if d not in last), *last]
    sizes = (*shape[:dim], width, *shape[dim + 1 :], blocks)
    split, inner = tuple(sizes[d] for d in order), order.index(dim)
    *at, block = (point(split)[order.index(d)] for d in range(x.rank + 1))
    at[dim] += block * width
    x = x.view(split, at)
    sums = _sums_in_tiles(x, inner)
    if blocks > 1:
        # Only the last block's total takes in the padding, and no block needs that.
        outer = values.without(range(len(split)), inner)
        along = outer.index(order.index(len(shape)))
        totals = running_sum(Value.of(builder.reduce("add", x.node, [inner])), along).stored()
        at = [point(split)[d] for d in outer]
        at[along] -= 1
        sums += totals.view(split, at, [at[along]])
    at = point(shape)
    at = [*at[:dim], at[dim] % width, *at[dim + 1 :], at[dim] // width]
    return sums.view(shape, [at[d] for d in order])


def cumulative_sum(x: Value, dim: int, backwards: bool) -> Value:
    """Of 32-bit numbers. Sums within tiles are of f32 and run forwards, which suits few of them."""
    size, is_along_tile = x.shape[dim], dim in _tile_dims(x.shape)
    if x.size <= _FEW_ELEMENTS and x.size * size > _FEW_TERMS and _columns(x.shape, dim)[1]:
        is_short, turns = TILE < size <= 2 * TILE, backwards and is_along_tile
        is_short |= x.dtype is not F32 and size <= _SHORT_VECTOR and dim < x.rank - 1
        if is_short or turns:
            return scan(lambda a, b: [a + b], [x], dim, backwards, 0)[0]

    def turned(y: Value) -> Value:
        return y.along(dim, size, lambda i: size - 1 - i) if backwards else y

    return turned(running_sum(turned(x), dim))


def _tile_dims(shape: Sequence[int]) -> list[int]:
    return [dim for dim, size in enumerate(shape) if size > 1][-2:]


def _columns(shape: Sequence[int], dim: int) -> tuple[list[int], bool]:
    """The other dimension that best fills a tile's columns, if any, and whether it fills a face."""
    others = [d for d, size in enumerate(shape) if d != dim and size > 1]
    columns = sorted(others, key=lambda d: min(shape[d], TILE))[-1:]
    return columns, any(shape[d] >= FACE for d in columns)


def _stored(x: Value, order: Sequence[int]) -> Value:
    return x.transpose(order).stored().broadcast(x.shape, order)


def _restored(xs: Sequence[Value], olds: Sequence[Value], order: Sequence[int]) -> list[Value]:
    """Each of `xs` stored, unless it is unchanged."""
    pairs = zip(xs, olds, strict=True)
    return [x if x.parts == old.parts else _stored(x, order) for x, old in pairs]
