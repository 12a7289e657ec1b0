"""Scatters whose windows meet wholly or not at all.

Those that meet are combined first: by comparing every pair if they are few, and else by sorting
them. Writes then meet only if they are equal, so they run on tiles and on all cores. A sum of bf16
is a product with a one-hot matrix instead.
"""

import math
from collections.abc import Sequence

import numpy as np

from ttc.compiler.frontend import builder, values
from ttc.compiler.frontend.builder import Node, point, read
from ttc.compiler.frontend.casts import INFINITY, SIGN
from ttc.compiler.frontend.dtypes import F32, I32
from ttc.compiler.frontend.ops.bitonic import CORES
from ttc.compiler.frontend.ops.reduction import reduce
from ttc.compiler.frontend.ops.scanning import scan
from ttc.compiler.frontend.ops.sorting import sort
from ttc.compiler.frontend.regions import scatter
from ttc.compiler.frontend.values import Value, compute, where
from ttc.dialects import index
from ttc.dialects.block import PAGE
from ttc.dialects.graph import REDUCTIONS, Shape
from ttc.dialects.index import Expr
from ttc.hardware.formats import TILE

_MOST_PLACES = 16_384  # With more rows in a one-hot matrix, sorting is predicted to be quicker.
_MOST_PAIRS = 6500  # Of a row and a tile. With more, so is sorting.
_EXACT_PLACES = 1 << 24
_HUGE = 0x7F700000  # The greatest f32 of four significant bits.
_HALF_WORD = 0xFFFF
_FEW_ELEMENTS = CORES * PAGE
_ROWS_FOR_A_WINDOW = 8
"""With no more, gathering every row of the result is quicker than writing some."""


def evaluated(expr: Expr, shape: Shape) -> Value:
    """A sum of indices and of elements that are read or clamped, at each point of `shape`."""
    total = values.full(shape, 0, I32)
    for atom, factor in expr.terms.items():
        if isinstance(atom, index.Read) and isinstance(atom.key, Node):
            total += Value.of(atom.key).view(shape, atom.index) * factor
        elif isinstance(atom, index.Clamp) and index.reads([atom.value]):
            inner = compute("max", evaluated(atom.value, shape), atom.low)
            total += compute("min", inner, atom.high) * factor
        else:
            continue
        expr -= index.of(atom) * factor
    return total + Value.of(builder.iota(shape, expr))


def _one_hot(places: Value, count: int) -> Value:
    """The matrix unit counts the bits in which two places differ, and takes that from 1.

    Each bit has a column, and so has its negation. The last two columns add up to that 1.
    """
    columns, (row, column) = np.arange(TILE)[:, None], point(shape := (places.size, TILE))
    # Reading a whole tile is quicker than making one of indices.
    shifts, flips = (
        builder.view(builder.constant(np.tile(x.T, (TILE, 1)), "i32"), shape, [row % TILE, column])
        for x in np.divmod(columns, 2)
    )
    bits = (((places & _HALF_WORD).broadcast(shape, [0]).node >> shifts) ^ flips) & 1
    weights = ((np.arange(count) >> columns // 2) ^ columns) % 2 - 1
    weights[-2:] = 1
    sides = builder.constant(weights.T, "bf16"), builder.copy(bits.to("f32").to("bf16"))
    return Value.of(builder.contract("vb,kb->vk", *sides, (count, places.size), "bf16").max(0))


def _by_product(places: Value, update: Value, count: int) -> Value:
    """The sum for each place, as f32."""
    size, ones = places.size, _one_hot(places, count)
    rows = update.reshape((size, update.size // size))
    # Infinity times a zero would spoil every row. Halves leave room for a finite stand-in, which
    # overflows when its sum is doubled. NaN has one of each sign.
    word, half = rows.node.bitcast("ui32"), rows.node.to("f32") * 0.5
    is_finite = word & index.INT_MAX < INFINITY
    # Every fidelity keeps four bits of each operand.
    first = half.bitcast("ui32") & 0xFFF00000
    pieces = first, (half - first.bitcast("f32")).bitcast("ui32")
    stand_ins = (
        builder.select(word.eq(INFINITY | sign ^ SIGN), builder.full((), 0, "ui32"), _HUGE | sign)
        for sign in (0, SIGN)
    )
    high, low = (
        Value.of(builder.select(is_finite, *pair).bitcast("bf16"))
        for pair in zip(pieces, stand_ins, strict=True)
    )
    high, low = (
        Value.of(
            builder.contract("vk,kd->vd", ones.node, x.stored().node, (count, x.shape[1]), "f32")
        )
        for x in (high, low)
    )
    return (high * 2 + low * 2).reshape((count, *update.shape[1:]))


def _by_pairs(fn: str, places: Value, rows: Value) -> Value:
    """Each row combined with all that have its place."""
    other, row, *rest = point(pairs := (places.size, *rows.shape))
    # Floats are the quicker to repeat across a tile.
    meets = places.view(pairs, [other]).eq(places.view(pairs, [row]))
    offered = rows.view(pairs, [other, *rest]).widened()
    return reduce(
        fn, where(meets, offered, Value.of(builder.identity(fn, offered.node.dtype))), [0]
    )


def scatter_windows(
    fn: str,
    target: Value,
    update: Value,
    window_dims: Sequence[int],
    at: Sequence[Expr],
    guard: Sequence[Expr],
) -> Value:
    batch_dims = [dim for dim in range(update.rank) if dim not in window_dims]
    counts, own = [update.shape[dim] for dim in batch_dims], point(update.shape)
    shape = (math.prod(counts), *(update.shape[dim] for dim in window_dims))
    row, *window = point(shape)

    def moved(exprs: Sequence[Expr], number: Expr) -> list[Expr]:
        new = zip(
            [*batch_dims, *window_dims], index.delinearize(number, counts) + window, strict=True
        )
        renamed = {key: i for dim, i in new for key in index.variables([own[dim]])}
        return [expr.substitute(renamed) for expr in exprs]

    picked = [dim for dim, i in enumerate(at) if i not in [own[n] for n in window_dims]]
    sizes, at = [target.shape[dim] for dim in picked], moved(at, row)
    count = math.prod(sizes)
    places = evaluated(index.linearize([at[dim] for dim in picked], sizes), shape[:1])
    for bound in moved(guard, row):
        places = where(evaluated(bound, shape[:1]) >= 0, places, -1)
    rows = update.view(shape, moved(own, row))
    # Then the result is a function of one row for each place.
    spans = [dim for dim in range(target.rank) if dim not in picked and target.shape[dim] > 1]
    covers = [(at[d], target.shape[d]) for d in spans] == [
        (i, i.high + 1) for i in window if i.terms
    ]
    whole = point(target.shape)
    source = [index.linearize([whole[dim] for dim in picked], sizes)]
    source += [whole[at.index(i)] if i.terms else i for i in window] if covers else []

    def written(rows: Value, place: Expr, guard: Sequence[Expr]) -> Value:
        inside = list(at)
        for dim, i in zip(
            picked, index.delinearize(place.clamp(0, count - 1), sizes), strict=False
        ):
            inside[dim] = i
        if fn != "second" and not (fn == "add" and target.is_zero):
            rows = compute(fn, target.view(shape, inside).widened(), rows)
        parts = zip(target.parts, rows.to(target.dtype).parts, strict=True)
        new = (scatter([x], [y], inside, guard, unique=True)[0] for x, y in parts)
        return Value(target.dtype, tuple(new))

    size, width = shape[0], rows.size // shape[0]
    is_sum = (fn, update.dtype.name) == ("add", "bfloat16") and count <= _MOST_PLACES
    if covers and is_sum and builder.current().precision != "highest":
        totals = _by_product(places, rows, count).view(target.shape, source)
        return (totals if target.is_zero else target.widened() + totals).to(target.dtype)
    pairs = size * math.prod(-(-n // TILE) for n in (size, width))
    is_real = fn in REDUCTIONS and update.dtype.kind in ("int", "uint", "float")
    is_real &= len(shape) == 2 and bool(index.reads([read(places.node, [row])]))
    if is_real and pairs <= _MOST_PAIRS and count <= _EXACT_PLACES:
        floats, place = places.to(F32).stored(), read(places.stored().node, [row])
        return written(_by_pairs(fn, floats, rows).stored(), place, [place])

    places = places.stored()
    both = sort(places, [values.iota(shape[:1], 0), places], 0, bits=count.bit_length() + 1)
    order, places = (x.stored() for x in both)
    rows = update.view(shape, moved(own, read(order.node, [row]).clamp(0, size - 1)))

    def join(i: Value, x: Value, j: Value, y: Value) -> list[Value]:
        return [j, where(i.eq(j), compute(fn, x, y), y)]

    if fn != "second":
        rows = scan(join, [places.broadcast(shape, [0]), rows.widened()], 0)[1].stored()
    following = places.view(shape[:1], [row + 1], [size - 2 - row], -1)
    place = read(where(places.ne(following), places, -1).stored().node, [row])
    is_dense = target.parts[0].splat is not None or count <= _ROWS_FOR_A_WINDOW * size
    if covers and is_dense and target.size > _FEW_ELEMENTS and width >= TILE:
        # A place without a window names some other row, since they would all wait for one.
        missing = Value.of(builder.iota((count,), point((count,))[0] % size - size)).node
        numbers = [values.iota(shape[:1], 0).node]
        [found] = scatter([missing], numbers, [place.clamp(0, count - 1)], [place], unique=True)
        number = read(found, source[:1])
        number = (number - number.clamp(-1, 0) * size).clamp(0, size - 1)
        new = rows.stored().view(target.shape, [number, *source[1:]])
        new = new if fn == "second" else compute(fn, target.widened(), new).to(target.dtype)
        return where((Value.of(found) >= 0).view(target.shape, source[:1]), new, target)
    return written(rows, place, [place])
