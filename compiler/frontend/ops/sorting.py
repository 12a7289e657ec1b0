"""Stable sorting, and the selection of the largest elements."""

from collections.abc import Callable, Sequence

from ttc.compiler.frontend import attributes, builder, casts, values
from ttc.compiler.frontend.builder import point, read
from ttc.compiler.frontend.dtypes import I32
from ttc.compiler.frontend.ops.control import repeat
from ttc.compiler.frontend.ops.reduction import reduce
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, where
from ttc.runtime.errors import UnsupportedError

Before = Callable[[Sequence[Value], Sequence[Value]], Value]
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


def _steps(size: int) -> int:
    stages = (size - 1).bit_length()
    return stages * (stages + 1) // 2


def sort(keys: Sequence[Value], dim: int, before: Before) -> tuple[list[Value], Value]:
    """The sorted keys and where each came from, by a bitonic network. Ties keep their order."""
    size = keys[0].shape[dim]
    if size <= 1:
        return list(keys), values.iota(keys[0].shape, dim)
    padded = 1 << (size - 1).bit_length()
    keys = [key.slice(dim, 0, padded) for key in keys]
    shape = keys[0].shape

    def exchange(_: Value, run: Value, gap: Value, *state: Value) -> list[Value]:
        """Order the pairs that are `gap` apart. Runs of length `run` rise and fall in turn."""
        position, shift = values.iota(shape, dim), read(gap.node, ()).clamp(0, padded // 2)
        is_first = (position & gap).eq(0)
        first = [where(is_first, x, x.slice(dim, -shift, padded)) for x in state]
        second = [where(is_first, x.slice(dim, shift, padded), x) for x in state]
        (i, *xs), (j, *ys) = first, second
        disordered = before(ys, xs) | (~before(xs, ys) & (j < i))
        if padded > size:
            disordered = where((i < size) & (j < size), disordered, j < i)
        takes_first = disordered ^ (position & run).ne(0) ^ is_first
        state = tuple(where(takes_first, x, y) for x, y in zip(first, second, strict=True))
        more = gap > 1
        return [where(more, run, run * 2), where(more, Value.of(gap.node >> 1), run), *state]

    start = values.full((), 2, I32), values.full((), 1, I32), values.iota(shape, dim), *keys
    order, *keys = (x.slice(dim, 0, size) for x in repeat(_steps(size), exchange, *start)[2:])
    return list(keys), order


@rule("sort", harmless="is_stable")
def _sort(op: Source, *xs: Value) -> list[Value]:
    dim, arguments = op.number("dimension", -1), op.mlir.regions[0].blocks[0].arguments
    used = [n for n in range(len(xs)) if any([*arguments[2 * n].uses, *arguments[2 * n + 1].uses])]
    if not used:
        return list(xs)

    def before(left: Sequence[Value], right: Sequence[Value]) -> Value:
        pairs = dict(zip(used, zip(left, right, strict=True), strict=True))
        args = [pairs.get(n) or [values.full((), 0, x.dtype)] * 2 for n, x in enumerate(xs)]
        return op.elementwise()(*(side for pair in args for side in pair))[0]

    keys, order = sort([xs[n] for n in used], dim, before)
    return [keys[used.index(n)] if n in used else take(x, order, dim) for n, x in enumerate(xs)]


def _largest(x: Value, count: int, dim: int, reverse: bool = False) -> Value:
    """The positions of the `count` largest elements, or with `reverse` the smallest, best first."""
    if x.dtype.kind == "complex":
        raise UnsupportedError("complex numbers have no order")
    key = Value.of(casts.ordered(x.node)) if x.dtype.kind == "float" else x
    key, size = ~key if reverse else key, x.shape[dim]
    if not 0 < count * 2 <= _steps(size):
        return sort([key], dim, lambda left, right: left[0] > right[0])[1].slice(dim, 0, count)
    position, least = values.iota(x.shape, dim), key.dtype.limits[0]

    def pick(step: Value, free: Value, picks: Value) -> list[Value]:
        best = reduce("max", where(free, key, least), [dim], keep=True)
        first = reduce("min", where(free & key.eq(best), position, size), [dim], keep=True)
        return [
            free & position.ne(first),
            where(values.iota(picks.shape, dim).eq(step), first, picks),
        ]

    free = Value.of(builder.full(x.shape, 1, "i1"))
    return repeat(count, pick, free, values.full(x.shape, 0, I32).slice(dim, 0, count))[1]


@rule("chlo.top_k", "mhlo.topk", harmless="k is_stable")
@rule(
    "@mhlo.topk", "@stablehlo.dynamic_top_k", harmless="backend_config.k backend_config.is_stable"
)
# XLA keeps the comparator of the sort that it replaced, and always takes the largest.
@rule("@TopK", harmless="called_computations backend_config.is_stable")
def _top_k(op: Source, x: Value, *_: Value) -> list[Value]:
    largest = op.setting("largest", True) if op.name[0] == "@" else op.number("largest", 1)
    positions = _largest(x, op.shape[-1], -1, reverse=not largest)
    return [take(x, positions, -1), positions]


@rule("@ApproxTopK", harmless=" ".join(map(attributes.setting, _APPROXIMATION)))
def _approx_top_k(op: Source, x: Value, labels: Value, *_: Value) -> list[Value]:
    """The exact answer meets every recall target."""
    dim = op.setting("reduction_dim")
    probes = (values.full((), number, like.dtype) for like in (x, labels) for number in (0, 1))
    [smallest] = op.interpreter.call(op["called_computations"][0].value, list(probes))
    if smallest.node.splat is None:
        raise UnsupportedError("its comparator must be a plain comparison")
    positions = _largest(x, op.shape[dim], dim, reverse=bool(smallest.node.splat))
    return [take(x, positions, dim), take(labels, positions, dim)]
