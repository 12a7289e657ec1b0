"""Stable sorting, and the selection of the largest elements."""

import math
from collections.abc import Callable, Iterator, Sequence

from ttc.compiler.frontend import attributes, builder, casts, values
from ttc.compiler.frontend.builder import Node, point, read
from ttc.compiler.frontend.dtypes import I32
from ttc.compiler.frontend.ops.control import repeat
from ttc.compiler.frontend.ops.reduction import reduce
from ttc.compiler.frontend.rules import MAX_ELEMENTS, Source, rule
from ttc.compiler.frontend.values import Value, where
from ttc.dialects import index
from ttc.hardware.formats import FACE, TILE
from ttc.runtime.errors import UnsupportedError

Before = Callable[[Sequence[Value], Sequence[Value]], Value]
_LAUNCH = 2**20
"""Roughly how many elements all the vector units put through one op in the time of a launch."""
# How roughly `ApproxTopK` may answer, and with how many elements, which its type also says.
_APPROXIMATION = (
    "recall_target",
    "reduction_input_size_override",
    "is_fallback",
    "aggregate_to_topk",
    "top_k",
)


def take(x: Value, positions: Value, dim: int) -> Value:
    """As `numpy.take_along_axis`."""
    at = point(positions.shape)
    at[dim] = read(positions.node, at).clamp(0, x.shape[dim] - 1)
    return x.view(positions.shape, at)


def _exchanges(size: int) -> Iterator[int]:
    """The steps of a bitonic network, each as the bits in which the positions of a pair differ."""
    for stage in range((size - 1).bit_length()):
        yield (2 << stage) - 1
        yield from (1 << bit for bit in reversed(range(stage)))


def _network(xs: Sequence[Value], fills: Sequence[int], before: Before) -> list[Value]:
    """Sort the rows of matrices, padded with `fills`. Of two that differ, one must be `before`.

    Pairs that lie in different tiles are much the quickest to bring together. So a tile holds as
    many rows as it can, and of the positions only the highest bits, which the fewest steps flip.
    """
    batch, size = xs[0].shape
    padded = 1 << (size - 1).bit_length()
    # As many rows of the batch as pad it by at most a quarter.
    lanes = max(n for n in (1 << bit for bit in range(11)) if -batch % n * 4 <= batch)
    across = min(lanes, TILE)
    down = lanes // across
    rows = min(padded, TILE // down)
    columns = min(padded // rows, TILE // across)
    digits = padded // rows // columns, rows, columns
    shape = -(-batch // lanes), digits[0], rows * down, columns * across
    at = point(shape)
    # The digits of a position, lowest first, are a tile's number, its row and its column.
    own, strides = (at[1], at[2] // down, at[3] // across), (1, down, across)
    row = index.linearize([at[0], at[2] % down, at[3] % across], [shape[0], down, across])
    position = index.linearize(own[::-1], digits[::-1])
    guard, pairs = [size - 1 - position], zip(xs, fills, strict=True)
    state = [x.stored().view(shape, [row, position], guard, fill) for x, fill in pairs]
    for bits in _exchanges(size):
        other = list(at)
        for n, i in enumerate(own):
            if mask := bits // math.prod(digits[:n]) % digits[n]:
                low, high = mask & -mask, 1 << mask.bit_length()
                other[1 + n] += (mask - i % high // low * 2 * low) * strides[n]
                is_second = i % high // (high // 2)
        state = [x.stored() for x in state]
        partners = [x.view(shape, other) for x in state]
        takes = before(partners, state).to(I32).ne(Value.of(builder.iota(shape, is_second)))
        state = [where(takes, *pair) for pair in zip(partners, state, strict=True)]
    row, position = point((batch, size))
    far, near, tile = index.delinearize(position, digits[::-1])
    at = [row // lanes, tile, near * down + row // across % down, far * across + row % across]
    return [x.stored().view((batch, size), at) for x in state]


def _by_key_then_label(left: Sequence[Value], right: Sequence[Value]) -> Value:
    return where(left[0].eq(right[0]), left[1] < right[1], left[0] < right[0])


def _by_rank(key: Value, labels: Value, count: int) -> Value:
    """An element's place is the number of those that come before it."""
    batch, size = key.shape
    tiles = -(-size // TILE)

    def spread(x: Value, fill: int) -> Value:
        """Each element all down a column of a tile, which is too slow to do for every pair."""
        row, tile, _, at = point(shape := (batch, tiles, TILE, TILE))
        at += tile * TILE
        return x.view(shape, [row, at], [size - 1 - at], fill).stored()

    both = spread(key, key.dtype.limits[1]), spread(labels, index.INT_MAX)
    row, own_tile, tile, own, other = point(pairs := (batch, tiles, tiles, TILE, TILE))
    others = [x.view(pairs, [row, tile, own, other]) for x in both]
    owns = [x.view(pairs, [row, own_tile, other, own]) for x in both]
    rank = reduce("add", _by_key_then_label(others, owns).to(I32), [2, 4])
    rank = rank.broadcast(both[0].shape, (0, 1, 3)).stored()
    row, place_tile, tile, place, own = point(places := (batch, -(-count // TILE), *pairs[2:]))
    rank, labels = (x.view(places, [row, tile, place, own]) for x in (rank, both[1]))
    found = rank.eq(Value.of(builder.iota(places, place_tile * TILE + place)))
    labels = reduce("add", where(found, labels, 0), [2, 4])
    return labels.reshape((batch, places[1] * TILE)).slice(1, 0, count)


def _by_picking(key: Value, labels: Value, count: int) -> Value:
    def pick(step: Value, free: Value, picks: Value) -> list[Value]:
        best = reduce("min", where(free, key, key.dtype.limits[1]), [1], keep=True)
        first = reduce("min", where(free & key.eq(best), labels, index.INT_MAX), [1], keep=True)
        return [free & labels.ne(first), where(values.iota(picks.shape, 1).eq(step), first, picks)]

    picks = values.full((key.shape[0], count), 0, I32)
    return repeat(count, pick, values.holds(key.shape, ()), picks)[1]


def _by_network(key: Value, labels: Value, count: int) -> Value:
    return _with_network(key, labels)[0].slice(1, 0, count)


def _with_network(key: Value, labels: Value, *xs: Value) -> list[Value]:
    fills = key.dtype.limits[1], index.INT_MAX, *(0 for _ in xs)
    return _network([key, labels, *xs], fills, _by_key_then_label)[1:]


def _cheapest(batch: int, size: int, count: int) -> tuple[int, Callable[..., Value]]:
    """A cost, and the quickest way to the labels of each row's `count` least keys.

    Costs count ops on elements, with factors that are fitted to predicted times.
    """
    width = -(-size // TILE) * TILE
    ways = [
        (len([*_exchanges(size)]) * (6 * batch * size + _LAUNCH), _by_network),
        (count * (12 * batch * width + 6 * _LAUNCH), _by_picking),
    ]
    if batch * width * width <= MAX_ELEMENTS:
        ways.append((batch * width * (6 * width + 4 * count) + 5 * _LAUNCH, _by_rank))
    return min(ways, key=lambda way: way[0])


def _least(key: Value, count: int) -> Value:
    """The positions of the `count` least integers in each row of a matrix. Ties keep their order.

    They lie in the `count` runs of neighbours that have the least minima, so a long row is first
    narrowed to those.
    """
    (batch, size), labels = key.shape, values.iota(key.shape, 1)
    runs, kept = -(-size // FACE), count * FACE
    cost, way = _cheapest(batch, size, count)
    narrowing = batch * (24 * size + 200 * kept) + 4 * _LAUNCH
    if kept < size and narrowing + sum(_cheapest(batch, n, count)[0] for n in (runs, kept)) < cost:
        row, run, at = point((batch, runs, FACE))
        at, greatest = run * FACE + at, key.dtype.limits[1]
        key = key.view((batch, runs, FACE), [row, at], [size - 1 - at], greatest).stored()
        best = _least(reduce("min", key, [2]), count).stored()
        row, at = point((batch, kept))
        run = read(best.node, [row, at // FACE]).clamp(0, runs - 1)
        key = key.view((batch, kept), [row, run, at % FACE]).stored()
        labels = best.along(1, kept, lambda i: i // FACE) * FACE
        labels += Value.of(builder.iota(key.shape, at % FACE))
        way = _cheapest(batch, kept, count)[1]
    return way(key, labels, count)


def _in_rows(x: Value, dim: int) -> Value:
    return x.move(dim, -1).reshape((x.size // x.shape[dim], x.shape[dim]))


def _from_rows(x: Value, shape: Sequence[int], dim: int) -> Value:
    return x.reshape((*values.without(shape, dim % len(shape)), x.shape[1])).move(-1, dim)


def sort(
    key: Value, xs: Sequence[Value], dim: int, descending: bool = False, count: int | None = None
) -> list[Value]:
    """The first `count` positions in a stable sort of `key`, then the elements of `xs` there.

    Floats are in IEEE's total order.
    """
    if key.dtype.kind == "complex":
        raise UnsupportedError("complex numbers have no order")
    shape, count = key.shape, key.shape[dim] if count is None else count
    if shape[dim] == 1 or not key.size * count:
        return [x.slice(dim, 0, count) for x in (values.iota(shape, dim), *xs)]
    key = Value.of(casts.ordered(key.node)) if key.dtype.kind == "float" else key
    key = key.to(I32) if key.dtype.kind == "bool" else key
    key = _in_rows(~key if descending else key, dim)
    if count * FACE >= shape[dim] and _cheapest(key.shape[0], shape[dim], count)[1] is _by_network:
        # Gathering so many afterwards would take longer than the sort.
        rows = _with_network(key, values.iota(key.shape, 1), *(_in_rows(x, dim) for x in xs))
        return [_from_rows(x.slice(1, 0, count), shape, dim) for x in rows]
    order = _from_rows(_least(key, count), shape, dim).stored()
    return [order, *(take(x, order, dim) for x in xs)]


def _key(before: Before, xs: Sequence[Value]) -> tuple[Value, bool] | None:
    """The integers that a comparator compares, if that is all it does, and whether they descend.

    Equal ops are emitted once, so it shows in their operands that both sides get one function.
    """
    nodes, tests = values.nodes_of(xs), list[Node]()

    def probe(arguments: list[Node]) -> list[Node]:
        a, b = (values.regrouped(arguments[start:], xs) for start in (0, len(nodes)))
        tests.extend(before(*pair).node for pair in ((a, b), (a, a), (b, b)))
        return []

    builder.trace(probe, nodes * 2).region.drop_all_references()
    mixed, left, right = tests
    if mixed.fn not in ("lt", "gt") or not Value.of(mixed.args[0]).dtype.is_integer:
        return None
    if (left.args, right.args) != (mixed.args[:1] * 2, mixed.args[1:] * 2):
        return None
    test = before(xs, xs).node
    return (Value.of(test.args[0]), test.fn == "gt") if test.fn == mixed.fn else None


@rule("sort", harmless="is_stable")
def _sort(op: Source, *xs: Value) -> list[Value]:
    dim, arguments = op.number("dimension", -1), op.mlir.regions[0].blocks[0].arguments
    used = [n for n in range(len(xs)) if any([*arguments[2 * n].uses, *arguments[2 * n + 1].uses])]
    if not used or not xs[0].size or (size := xs[0].shape[dim]) == 1:
        return list(xs)

    def before(left: Sequence[Value], right: Sequence[Value]) -> Value:
        pairs = dict(zip(used, zip(left, right, strict=True), strict=True))
        args = [pairs.get(n) or [values.full((), 0, x.dtype)] * 2 for n, x in enumerate(xs)]
        return op.elementwise()(*(side for pair in args for side in pair))[0]

    def strictly(left: Sequence[Value], right: Sequence[Value]) -> Value:
        """Positions decide where the comparator does not, and keep the padding last."""
        (i, *a), (j, *b) = ([side[0], *(side[1 + n] for n in used)] for side in (left, right))
        forth, is_real = before(a, b), (i < size) & (j < size)
        return where(is_real & (forth ^ before(b, a)), forth, i < j)

    if found := _key(before, [xs[n] for n in used]):
        return sort(found[0], xs, dim, descending=found[1])[1:]
    rows = [_in_rows(x, dim) for x in xs]
    rows = _network([values.iota(rows[0].shape, 1), *rows], [size] + [0] * len(xs), strictly)
    return [_from_rows(x, xs[0].shape, dim) for x in rows[1:]]


@rule("chlo.top_k", "mhlo.topk", harmless="k is_stable")
@rule(
    "@mhlo.topk", "@stablehlo.dynamic_top_k", harmless="backend_config.k backend_config.is_stable"
)
# XLA keeps the comparator of the sort that it replaced, and always takes the largest.
@rule("@TopK", harmless="called_computations backend_config.is_stable")
def _top_k(op: Source, x: Value, *_: Value) -> list[Value]:
    largest = op.setting("largest", True) if op.name[0] == "@" else op.number("largest", 1)
    return sort(x, [x], -1, bool(largest), op.shape[-1])[::-1]


@rule("@ApproxTopK", harmless=" ".join(map(attributes.setting, _APPROXIMATION)))
def _approx_top_k(op: Source, x: Value, labels: Value, *_: Value) -> list[Value]:
    """The exact answer meets every recall target."""
    dim = op.setting("reduction_dim")
    probes = (values.full((), number, like.dtype) for like in (x, labels) for number in (0, 1))
    [smallest] = op.interpreter.call(op["called_computations"][0].value, list(probes))
    if smallest.node.splat is None:
        raise UnsupportedError("its comparator must be a plain comparison")
    return sort(x, [x, labels], dim, not smallest.node.splat, op.shape[dim])[1:]
