"""Reductions, over dimensions and over windows."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ttc.compiler.frontend import attributes, builder, values
from ttc.compiler.frontend.builder import point
from ttc.compiler.frontend.casts import INFINITY
from ttc.compiler.frontend.dtypes import I32
from ttc.compiler.frontend.ops.bitonic import CORES
from ttc.compiler.frontend.ops.elementwise import FUNCTIONS
from ttc.compiler.frontend.ops.scanning import cumulative_sum, running_extreme, scan
from ttc.compiler.frontend.rules import Function, Source, read_types, rule
from ttc.compiler.frontend.values import Value, compute, where
from ttc.dialects import index
from ttc.dialects.graph import REDUCTIONS
from ttc.dialects.index import Expr
from ttc.hardware.formats import TILE

COMMUTATIVE = ("add", "mul", "max", "min", "and", "or", "xor")
_ON_BOOLEANS = {"add": "max", "or": "max", "mul": "min", "and": "min"}
_REAL = ("int", "uint", "float")
_LONGEST_PATTERN = 12
_LONG_ROW = 4096
_MOST_KEYS = 1 << 20  # Making more takes longer than the launches of a search by runs.
_MOST_RUNS = CORES  # One for each core. One core searches their extremes.
_PLAIN_ORDERS = {"int": "SIGNED", "uint": "UNSIGNED", "bool": "UNSIGNED"}


def _is_plain_comparison(op: Any) -> bool:
    """Whether `compare_type` is absent, or the one that goes with the operands' type."""
    order = re.findall(r"\w+", str(op.attributes.get("compare_type", "NOTYPE")))[-1]
    kind = read_types(op.operands[0].type)[0][1].kind
    return order in ("NOTYPE", _PLAIN_ORDERS.get(kind, "FLOAT"))


def _formulas(block: Any) -> tuple[str, ...]:
    """What a small block returns, as text such as `add(0,1)`, where numbers are its arguments."""
    if len(block.operations) > _LONGEST_PATTERN:
        return ()
    texts = {arg: str(position) for position, arg in enumerate(block.arguments)}
    *body, last = (op.operation for op in block.operations)
    for op in body:
        fn = FUNCTIONS.get(op.name, op.name.removeprefix("stablehlo."))
        known = ("comparison_direction", "compare_type") if fn == "compare" else ()
        if any(attributes.unknown(op, known)):
            return ()  # Its rule must see it.
        if fn == "compare" and _is_plain_comparison(op):
            fn = str(op.attributes["comparison_direction"])[-3:-1].lower()
        args = [texts.get(operand, "?") for operand in op.operands]
        args = sorted(args) if fn in (*COMMUTATIVE, "eq", "ne") else args
        texts.update(dict.fromkeys(op.results, f"{fn}({','.join(args)})"))
    if any(attributes.unknown(last, ())):
        return ()
    return tuple(texts.get(operand, "?") for operand in last.operands)


def _arg_extreme(better: str) -> tuple[str, str]:
    wins = f"or({better}(0,2),ne(0,0))"
    return f"select({wins},0,2)", f"select(or(and(eq(0,2),lt(1,3)),{wins}),1,3)"


_PATTERNS: dict[tuple[str, ...], str] = {
    **{(f"{fn}(0,1)",): fn for fn in COMMUTATIVE},
    ("1",): "second",
    _arg_extreme("gt"): "argmax",
    _arg_extreme("lt"): "argmin",
}


def known_function(op: Source, position: int = 0) -> str | None:
    """The name of the function that a region computes, if it is a usual one."""
    return _PATTERNS.get(_formulas(op.mlir.regions[position].blocks[0]))


def _primitive(fn: str | None, x: Value) -> str | None:
    """The graph's reduction that computes `fn` on each part of `x`."""
    if x.dtype.kind == "bool" and fn:
        fn = _ON_BOOLEANS.get(fn, fn)
    return fn if fn in REDUCTIONS and (fn == "add" or x.dtype.kind != "complex") else None


def reduce(fn: str, x: Value, dims: Sequence[int], keep: bool = False) -> Value:
    """Reduce by add, max or min. With `keep`, the dimensions stay, with size 1."""
    dims = [dim % x.rank for dim in dims]
    primitive = _primitive(fn, x)
    assert primitive
    carried = x.widened() if x.dtype.narrow and primitive == "add" else x
    result = carried.each(lambda node: builder.reduce(primitive, node, dims)).to(x.dtype)
    return (
        result.reshape([1 if d in dims else n for d, n in enumerate(x.shape)]) if keep else result
    )


def _narrowed(labels: Value) -> Value:
    """The positions that 64-bit labels were made from, which keeps their work on the tile units."""
    small = labels.to(I32) if labels.dtype.bits == 64 else labels
    counts = any(small.node is values.iota(labels.shape, dim).node for dim in range(labels.rank))
    return small if counts else labels


def _never_wins(fn: str, initial: Sequence[Value], labels: Value, dims: Sequence[int]) -> bool:
    """The worst value ties only if every element does, and then the first position has won."""
    value, label = (part.node.splat for part in initial)
    if value is None or label is None or len(dims) != 1 or label < 0:
        return False
    dtype = initial[0].dtype
    limits = (-math.inf, math.inf) if dtype.kind == "float" else dtype.limits
    is_position = _narrowed(labels).node is values.iota(labels.shape, dims[0]).node
    return is_position and bool(value == limits[fn == "min"])


def arg_extreme(fn: str, x: Value, labels: Value, dims: Sequence[int]) -> list[Value]:
    """The max or min, and the least label among the elements that equal it. NaN wins."""
    small, size = _narrowed(labels), x.shape[dims[0]] if dims else 0
    is_position = len(dims) == 1 and small.node is values.iota(x.shape, dims[0]).node
    shares_word = is_position and 1 < size <= 1 << _spare_bits(x)
    if is_position and size >= _LONG_ROW and not (shares_word and x.size <= _MOST_KEYS):
        best, label = _arg_extreme_by_runs(fn, x, dims[0] % x.rank)
    elif shares_word:
        best, label = reduce(fn, x, dims), _least_position(_keys(fn, x, dims[0]), x, dims[0])
    else:
        best, found = reduce(fn, x, dims), values.full((), small.dtype.limits[1], small.dtype)
        if x.dtype.kind == "float":
            found = where(compute("isnan", x), small, found)
        label = reduce("min", where(x.eq(reduce(fn, x, dims, keep=True)), small, found), dims)
    return [best, label.to(labels.dtype)]


def _spare_bits(x: Value) -> int:
    """Those of a word that its elements leave free. No narrow float has more bits than f16."""
    if x.dtype.kind == "float" and x.dtype.narrow:
        return 13
    return max(0, min(30, 32 - x.dtype.bits))


def _least_position(keys: Value, x: Value, dim: int) -> Value:
    return reduce("min", keys, [dim]) & (1 << _spare_bits(x)) - 1


def _keys(fn: str, x: Value, dim: int) -> Value:
    """Words that put the best element first, with its position in their low bits."""
    room = 1 << _spare_bits(x)
    if x.dtype.kind == "float":
        # All NaNs get the least key, and both zeros the same.
        word = x.node.bitcast("i32")
        size = (word & index.INT_MAX).min(INFINITY + room)
        rises = ((word if fn == "max" else ~word) & (size - (INFINITY + 1))) >> 31
        key = rises - (size ^ rises)
    else:
        word = x.node.to("i32") - (x.dtype.limits[0] + (1 << x.dtype.bits - 1))
        key = (~word if fn == "max" else word) << _spare_bits(x)
    return Value.of(key) | values.iota(x.shape, dim)


def _arg_extreme_by_runs(fn: str, x: Value, dim: int) -> list[Value]:
    """Find the best run of neighbours, and search only that. The rest is then read just once."""
    size, kept = x.shape[dim], values.without(x.shape, dim)
    length = -(-max(math.isqrt(size), size // _MOST_RUNS) // TILE) * TILE
    runs, worst = -(-size // length), Value(x.dtype, (builder.identity(fn, x.node.dtype),))
    if x.dtype.is_integer:
        worst = values.full((), x.dtype.limits[fn == "min"], x.dtype)

    def search(x: Value, dim: int) -> list[Value]:
        return arg_extreme(fn, x, values.iota(x.shape, dim), [dim])

    def elements(shape: Sequence[int], at: list[Expr], run: Expr) -> Value:
        at[dim] += run * length
        return x.view(shape, at, [size - 1 - at[dim]], worst)

    shape = [*kept[:dim], length, *kept[dim:]]
    run, *at = point([runs, *shape])
    extremes = reduce(fn, elements([runs, *shape], at, run), [dim + 1])
    if _spare_bits(x) and math.prod(kept) <= TILE:
        # Each core that finds extremes has one tile of them, of which it soon makes keys.
        chosen = _least_position(_keys(fn, extremes, 0).stored(), x, 0).stored()
        best = reduce(fn, extremes, [0])
    else:
        best, chosen = (y.stored() for y in search(extremes.stored(), 0))
    at = point(shape)
    run = builder.read(chosen.node, at[:dim] + at[dim + 1 :]).clamp(0, runs - 1)
    return [best, chosen * length + search(elements(shape, at, run), dim)[1]]


def _tree(
    combine: Function, xs: Sequence[Value], dims: Sequence[int], ordered: bool
) -> list[Value]:
    """Reduce in a logarithmic number of steps. If `ordered`, only neighbours are combined."""
    kept = [dim for dim in range(xs[0].rank) if dim not in dims]
    shape = [xs[0].shape[dim] for dim in kept]
    count = math.prod(xs[0].shape[dim] for dim in dims)
    xs = [x.transpose([*sorted(dims), *kept]).reshape([count, *shape]) for x in xs]
    while count > 1:
        half = (count + 1) // 2
        if ordered:
            left = [x.along(0, half, lambda i: i * 2) for x in xs]
            right = [x.along(0, half, lambda i: i * 2 + 1) for x in xs]
        else:
            left, right = ([x.slice(0, start, half) for x in xs] for start in (0, half))
        xs = combine(*left, *right)
        if count % 2:
            paired = values.iota(xs[0].shape, 0) < half - 1
            xs = [where(paired, x, alone) for x, alone in zip(xs, left, strict=True)]
        count = half
    return [x.reshape(shape) for x in xs]


def _with_initial(op: Source, initial: Sequence[Value], results: Sequence[Value]) -> list[Value]:
    if known_function(op) == "add" and initial[0].is_zero:
        return list(results)
    return op.elementwise()(*initial, *results)


def _is_arg_extreme(fn: str | None, xs: Sequence[Value]) -> bool:
    return fn in ("argmax", "argmin") and xs[0].dtype.kind != "complex" and xs[1].dtype.is_integer


def combined(op: Source, xs: list[Value], dims: list[int]) -> list[Value]:
    """Reduce by the region of `op`, with no initial value."""
    fn = known_function(op)
    if primitive := _primitive(fn, xs[0]):
        return [reduce(primitive, xs[0], dims)]
    if fn and _is_arg_extreme(fn, xs):
        return arg_extreme(fn[3:], xs[0], xs[1], dims)
    if fn in COMMUTATIVE:
        [wide] = _tree(lambda x, y: [compute(fn, x, y)], [xs[0].widened()], dims, ordered=False)
        return [wide.to(xs[0].dtype)]
    return _tree(op.elementwise(), xs, dims, ordered=True)


def _reduce(op: Source, xs: list[Value], initial: list[Value], dims: list[int]) -> list[Value]:
    if not xs[0].size:
        return [x.broadcast(op.shape) for x in initial]
    fn, results = known_function(op), combined(op, xs, dims)
    if fn and _is_arg_extreme(fn, xs) and _never_wins(fn[3:], initial, xs[1], dims):
        return results
    return _with_initial(op, initial, results)


def _promoted(op: Source, args: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """The inputs and the initial values, in the types that the reducer works in."""
    both = [x.to(dtype) for x, (_, dtype) in zip(args, op.types * 2, strict=True)]
    return both[: len(op.types)], both[len(op.types) :]


@rule("reduce")
def _reduce_dims(op: Source, *args: Value) -> list[Value]:
    return _reduce(op, *_promoted(op, args), op.numbers("dimensions"))


@dataclass(frozen=True)
class WindowDims:
    """How a window moves over a tensor, in each dimension."""

    sizes: list[int]
    strides: list[int]
    padding: list[tuple[int, int]]
    base_dilations: list[int]
    dilations: list[int]

    @staticmethod
    def of(op: Source, rank: int) -> "WindowDims":
        names = "window_dimensions", "window_strides", "base_dilations", "window_dilations"
        sizes, strides, base, dilations = (op.numbers(name, [1] * rank) for name in names)
        return WindowDims(sizes, strides, op.padding(rank), base, dilations)

    def source(
        self, places: Sequence[Expr], taps: Sequence[Expr], shape: Sequence[int]
    ) -> tuple[list[Expr], tuple[Expr, ...]]:
        """The element under `taps` of the window at `places`, and the guard for there being one."""
        dims = zip(places, self.strides, taps, self.dilations, self.padding, strict=True)
        spread = [place * stride + tap * gap - low for place, stride, tap, gap, (low, _) in dims]
        return index.undilated(spread, shape, self.base_dilations)

    @property
    def taps(self) -> list[int]:
        """The sizes above 1."""
        return [size for size in self.sizes if size > 1]

    def gather(self, x: Value, places: Sequence[int], fill: Value | float) -> Value:
        """Every window's elements, with the dimensions of `taps` in front."""
        shape = [*self.taps, *places]
        at = iter(point(shape))
        taps = [next(at) if size > 1 else Expr() for size in self.sizes]
        return x.view(shape, *self.source(list(at), taps, x.shape), fill)

    def running(self, shape: Sequence[int]) -> tuple[int, bool] | None:
        """The dimension of a cumulative op, and whether it runs backwards."""
        if len(self.taps) != 1 or {*self.strides, *self.base_dilations, *self.dilations} != {1}:
            return None
        dim = self.sizes.index(self.taps[0])
        reach, others = self.sizes[dim] - 1, self.padding[:dim] + self.padding[dim + 1 :]
        if reach < shape[dim] - 1 or any(map(any, others)):
            return None
        return {(reach, 0): (dim, False), (0, reach): (dim, True)}.get(self.padding[dim])


@rule("reduce_window")
def _reduce_window(op: Source, *args: Value) -> list[Value]:
    xs, initial = _promoted(op, args)
    window, fn = WindowDims.of(op, xs[0].rank), known_function(op)
    if running := window.running(xs[0].shape):
        if fn == "add" and op.dtype.kind in _REAL and op.dtype.bits <= 32:
            wide = cumulative_sum(xs[0].widened(), *running)
            return _with_initial(op, initial, [wide.to(op.dtype)])
        if fn in ("max", "min") and op.dtype.kind in _REAL and op.dtype.bits <= 32:
            extremes = running_extreme(fn, xs[0], *running)
            worst = initial[0].node.splat == builder.identity(fn, xs[0].node.dtype).splat
            return [extremes] if worst else _with_initial(op, initial, [extremes])
        if fn in ("add", "mul"):
            [wide] = scan(lambda x, y: [compute(fn, x, y)], [xs[0].widened()], *running)
            return _with_initial(op, initial, [wide.to(op.dtype)])
        return _with_initial(op, initial, scan(op.elementwise(), xs, *running))
    fills = initial
    if fn in ("add", "mul") and op.dtype.kind != "bool":
        # XLA counts the initial value once, however much padding a window covers.
        fills = [values.full((), fn == "mul", op.dtype)]
    windows = [window.gather(x, op.shape, fill) for x, fill in zip(xs, fills, strict=True)]
    return _reduce(op, windows, initial, list(range(len(window.taps))))


def _selected(op: Source, x: Value, window: WindowDims, places: Sequence[int]) -> Value:
    """The position in `x`, flattened, of the element that each window selects, or -1."""
    positions = Value.of(builder.iota(x.shape, index.linearize(point(x.shape), x.shape)))
    labels = window.gather(positions, places, -1)
    elements = window.gather(x, places, 0)
    count = math.prod(window.taps)
    labels, elements = (part.reshape([count, *places]) for part in (labels, elements))

    def choose(x: Value, i: Value, y: Value, j: Value) -> list[Value]:
        keep = (j < 0) | ((i >= 0) & op.elementwise(0)(x, y)[0])
        return [where(keep, x, y), where(keep, i, j)]

    return _tree(choose, [elements, labels], [0], ordered=True)[1]


@rule("select_and_scatter")
def _select_and_scatter(op: Source, x: Value, source: Value, initial: Value) -> Value:
    """Each element collects from the windows that cover it and selected it."""
    source, initial = source.to(op.dtype), initial.to(op.dtype)
    ones = [1] * x.rank
    sizes, strides = op.numbers("window_dimensions", ones), op.numbers("window_strides", ones)
    window = WindowDims(sizes, strides, op.padding(x.rank), ones, ones)
    if not (x.size and source.size):
        return initial.broadcast(x.shape)
    covers = [-(-size // stride) for size, stride in zip(window.sizes, window.strides, strict=True)]
    shape = (*covers, *x.shape)
    backs, at = point(shape)[: x.rank], point(shape)[x.rank :]
    dims = zip(at, window.padding, window.strides, covers, backs, strict=True)
    places = [(i + low) // stride - (n - 1) + back for i, (low, _), stride, n, back in dims]
    guard = index.within(places, source.shape)
    selected = _selected(op, x, window, source.shape)
    mine = selected.view(shape, places, guard, -1).eq(
        Value.of(builder.iota(shape, index.linearize(at, x.shape)))
    )
    offered, over = source.view(shape, places), range(x.rank)
    if known_function(op, 1) == "add":
        total = reduce("add", where(mine, offered, 0), over)
        return total if initial.is_zero else total + initial

    def collect(x: Value, has_x: Value, y: Value, has_y: Value) -> list[Value]:
        return [where(has_x & has_y, op.elementwise(1)(x, y)[0], where(has_x, x, y)), has_x | has_y]

    total, any_mine = _tree(collect, [offered, mine], over, ordered=True)
    return where(any_mine, op.elementwise(1)(initial, total)[0], initial)
