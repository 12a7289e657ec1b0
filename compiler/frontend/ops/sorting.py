"""Stable sorting, and the selection of the largest elements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ttc.compiler.frontend import attributes, builder, casts, values
from ttc.compiler.frontend.builder import Node, point, read
from ttc.compiler.frontend.casts import INFINITY, QUIET_NAN, SIGN
from ttc.compiler.frontend.dtypes import NUMPY
from ttc.compiler.frontend.ops import selecting
from ttc.compiler.frontend.ops.selecting import Before
from ttc.compiler.frontend.regions import trace
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, where
from ttc.dialects import index
from ttc.hardware.formats import FACE
from ttc.runtime.errors import UnsupportedError

_NANS = index.INT_MAX - INFINITY
"""How many words are NaNs, of each sign."""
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


def _merged(x: Value) -> Value:
    """What JAX compares: both zeros are one, and so are all NaNs."""
    return where(x.ne(x), math.nan, where(x.eq(0), 0, x))


def _word(x: Value) -> Value:
    """The same bits in the type that a record has, where they fit it."""
    node = x.node
    return (
        x
        if x.dtype.bits == 64
        else Value.of(node.to("i32") if node.dtype == "i1" else node.bitcast("i32"))
    )


def _from_word(word: Value, like: Value) -> Value:
    dtype = like.node.dtype
    return Value(like.dtype, (word.node.ne(0) if dtype == "i1" else word.node.bitcast(dtype),))


@dataclass(frozen=True)
class Order:
    """How elements and their positions become the keys of records."""

    like: Value
    size: int
    descending: bool
    merges: bool
    """Whether floats compare as `_merged` does, and not in IEEE's total order."""
    bits: int
    """How many bits tell the elements apart."""

    @property
    def position_bits(self) -> int:
        """Those that the first key holds. They are never all set, as the padding's are."""
        return self.size.bit_length() if self.bits + self.size.bit_length() <= 32 else 0

    @property
    def keys(self) -> int:
        return 1 if self.position_bits else 2

    @property
    def room(self) -> int:
        return (1 << (self.position_bits or 31)) - 1

    @property
    def last(self) -> Value:
        dtype = self.like.dtype
        if dtype.kind != "float":
            least = -(1 << self.bits - 1) if dtype.kind == "int" else 0
            return values.full((), least + (0 if self.descending else (1 << self.bits) - 1), dtype)
        if self.merges:
            return values.full((), -math.inf if self.descending else math.nan, dtype)
        storage = NUMPY[dtype.storage_type]
        # The NaN with the greatest payload, which is negative if they descend.
        ones = (1 << 8 * storage.itemsize) - 1
        bits = ones if self.descending else ones >> 1
        return values.constant(np.array(bits, f"u{storage.itemsize}").view(storage), dtype)

    @property
    def _shift(self) -> int:
        """A narrow float already lies in the upper bits."""
        return 32 - self.bits if self.position_bits and self.like.dtype.kind != "float" else 0

    def _flipped(self, key: Node) -> Node:
        is_unsigned = self.like.dtype.kind in ("uint", "bool") and key.dtype == "i32"
        return key ^ ((SIGN if is_unsigned else 0) ^ (-1 if self.descending else 0))

    def key(self, x: Value) -> Value:
        if x.dtype.kind == "float":
            return Value.of(self._flipped(casts.ordered((_merged(x) if self.merges else x).node)))
        key = _word(x).node
        return Value.of(self._flipped(key << self._shift if self._shift else key))

    def encode(self, x: Value, positions: Value) -> list[Value]:
        if not self.position_bits:
            return [self.key(x), positions]
        return [self.key(x) & -(1 << self.position_bits) | positions]

    def positions(self, keys: Sequence[Value]) -> Value:
        return keys[0] & (1 << self.position_bits) - 1 if self.position_bits else keys[1]

    def element(self, key: Value) -> Value:
        """The inverse of `key`, unless it merges."""
        word = self._flipped(key.node)
        if self.like.dtype.kind == "float":
            word = casts.ordered(word.bitcast("f64") if self.bits == 64 else word)
            word &= -(1 << self.position_bits)
        elif self._shift:
            word = (word if self.like.dtype.kind == "int" else word.bitcast("ui32")) >> self._shift
        return _from_word(Value.of(word), self.like)


def _sort_floats(x: Value, descending: bool) -> Value:
    """Sort rows as `_merged` orders them, by one word that gives the element back.

    Only zeros and NaNs tie and yet differ. The words that NaNs leave free hold the position and
    the sign of each, though not a NaN's payload.
    """
    size, word = x.shape[1], _word(x).node
    positions = values.iota(x.shape, 1).node
    code = (size - 1 - positions if descending else positions) << 1
    code |= (word.bitcast("ui32") >> 31).bitcast("i32")
    magnitude = word & index.INT_MAX
    key = builder.select(word < 0, -_NANS - magnitude, magnitude)
    key = builder.select(magnitude > INFINITY, code + (INFINITY + 1), key)
    key = builder.select(magnitude.eq(0), code - _NANS, key)
    flip = -1 if descending else 0
    key = selecting.by_network([Value.of(key ^ flip)], 1, size)[0].node ^ flip
    sign = key + 1 << 31
    word = builder.select(key > INFINITY, sign | QUIET_NAN, builder.select(key > 0, key, sign))
    return _from_word(Value.of(builder.select(key < -_NANS, -_NANS - key | SIGN, word)), x)


def _in_rows(x: Value, dim: int) -> Value:
    return x.move(dim, -1).reshape((x.size // x.shape[dim], x.shape[dim]))


def _from_rows(x: Value, shape: Sequence[int], dim: int) -> Value:
    return x.reshape((*values.without(shape, dim % len(shape)), x.shape[1])).move(-1, dim)


def sort(
    key: Value,
    xs: Sequence[Value],
    dim: int,
    descending: bool = False,
    count: int | None = None,
    merges: bool = False,
    bits: int | None = None,
) -> list[Value]:
    """The elements of `xs` at the first `count` positions in a stable sort of `key`.

    Floats are in IEEE's total order, unless it `merges` them. Integers fit `bits` bits.
    """
    if key.dtype.kind == "complex":
        raise UnsupportedError("complex numbers have no order")
    shape, size = key.shape, key.shape[dim]
    count = size if count is None else count
    moving = [x for x in xs if any(part.splat is None for part in x.parts)]
    if size == 1 or not key.size * count or not moving:
        return [x.slice(dim, 0, count) for x in xs]
    if key.dtype.kind == "float" and key.dtype.narrow:
        bits = 32 - 13  # No such type has a longer significand than f16, nor exponent than f32.
    order, rows = Order(key, size, descending, merges, bits or key.dtype.bits), _in_rows(key, dim)
    batch, counter = rows.shape[0], values.iota(shape, dim).parts
    others = [x for x in moving if x.parts != counter and (merges or x.parts != key.parts)]
    selected, found = selecting.route(batch, size, count, order.keys, order.room)[0], {}

    def is_quicker(words: int) -> bool:
        """Whether a network of so many words is. Gathering many afterwards takes longer still."""
        cycles, way = selecting.cheapest(batch, size, count, order.keys, words)
        return way is selecting.by_network and (cycles <= selected or count * FACE >= size)

    is_alone = all(x.parts == key.parts for x in moving) and key.dtype.bits <= 32
    if merges:
        is_alone &= 2 * size < _NANS and builder.current().precision != "highest"
    if is_alone and is_quicker(1):
        if merges:
            result = _sort_floats(rows, descending).slice(1, 0, count)
        else:
            result = order.element(selecting.by_network([order.key(rows)], 1, count)[0])
        found[key.parts] = _from_rows(result, shape, dim)
    else:
        carried = [_word(_in_rows(Value.of(part), dim)) for part in values.nodes_of(others)]
        if is_quicker(order.keys + len(carried)):
            words = [*order.encode(rows, values.iota(rows.shape, 1)), *carried]
            words = selecting.by_network(words, order.keys, count)
            rest = (_from_rows(word, shape, dim).node for word in words[order.keys :])
            for x in others:
                found[x.parts] = x.each(
                    lambda p: _from_word(Value.of(next(rest)), Value.of(p)).node
                )
            positions = _from_rows(order.positions(words), shape, dim)
        else:
            words = selecting.least(rows, order, count)
            positions = _from_rows(order.positions(words), shape, dim)
            found = {x.parts: take(x, positions.stored(), dim) for x in others}
        found[counter] = positions
        if not merges:
            found[key.parts] = _from_rows(order.element(words[0]), shape, dim)
    return [
        Value(x.dtype, found[x.parts].parts) if x in moving else x.slice(dim, 0, count) for x in xs
    ]


def _used(op: Source, xs: Sequence[Value]) -> list[Value]:
    """Zeros stand for those of `xs` whose results nothing takes."""
    if len(op.mlir.results) != len(xs):
        return list(xs)
    pairs = zip(xs, op.mlir.results, strict=True)
    return [x if any(result.uses) else values.full(x.shape, 0, x.dtype) for x, result in pairs]


def _key(before: Before, xs: Sequence[Value]) -> tuple[Value, bool] | None:
    """The integers that a comparator compares, if that is all it does, and whether they descend.

    Equal ops are emitted once, so it shows in their operands that both sides get one function.
    """
    nodes, tests = values.nodes_of(xs), list[Node]()

    def probe(arguments: list[Node]) -> list[Node]:
        a, b = (values.regrouped(arguments[start:], xs) for start in (0, len(nodes)))
        tests.extend(before(*pair).node for pair in ((a, b), (a, a), (b, b)))
        return []

    trace(probe, nodes * 2).region.drop_all_references()
    mixed, left, right = tests
    if mixed.fn not in ("lt", "gt") or Value.of(mixed.args[0]).dtype.kind == "float":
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
        (key, descending), x = found, xs[used[0]]
        for merges in (False, True) if x.dtype.kind == "float" else ():
            if key.node is casts.ordered((_merged(x) if merges else x).node):
                return sort(x, _used(op, xs), dim, descending, merges=merges)
        return sort(x if x.parts == key.parts else key, _used(op, xs), dim, descending)
    rows = [_in_rows(x, dim) for x in xs]
    fills = [size] + [0] * len(xs)
    rows = selecting.compared([values.iota(rows[0].shape, 1), *rows], fills, strictly)
    return [_from_rows(x, xs[0].shape, dim) for x in rows[1:]]


@rule("chlo.top_k", "mhlo.topk", harmless="k is_stable")
@rule(
    "@mhlo.topk", "@stablehlo.dynamic_top_k", harmless="backend_config.k backend_config.is_stable"
)
# XLA keeps the comparator of the sort that it replaced, and always takes the largest.
@rule("@TopK", harmless="called_computations backend_config.is_stable")
def _top_k(op: Source, x: Value, *_: Value) -> list[Value]:
    largest = op.setting("largest", True) if op.name[0] == "@" else op.number("largest", 1)
    return sort(
        x, _used(op, [x, values.iota(x.shape, x.rank - 1)]), -1, bool(largest), op.shape[-1]
    )


@rule("@ApproxTopK", harmless=" ".join(map(attributes.setting, _APPROXIMATION)))
def _approx_top_k(op: Source, x: Value, labels: Value, *_: Value) -> list[Value]:
    """The exact answer meets every recall target."""
    dim = op.setting("reduction_dim")
    probes = (values.full((), number, like.dtype) for like in (x, labels) for number in (0, 1))
    [smallest] = op.interpreter.call(op["called_computations"][0].value, list(probes))
    if smallest.node.splat is None:
        raise UnsupportedError("its comparator must be a plain comparison")
    return sort(x, [x, labels], dim, not smallest.node.splat, op.shape[dim])
