"""Emits graph ops, once each, into the block being built.

Constants stay symbolic until an op needs them, so they fold and belong to no region. An empty
tensor is a constant too, which is why no op computes one. A number that depends only on the
partition folds likewise, for each partition, and ends as a weight with a shard for each.
"""

import hashlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, IntAttr, LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue

from ttc.compiler.frontend import folding
from ttc.compiler.frontend.dtypes import NUMPY, Array
from ttc.dialects import elements, graph, index
from ttc.dialects.graph import Shape
from ttc.dialects.index import Access, Expr, Read, Var
from ttc.dialects.syntax import Op, Property

_MOST_OPS_READ_THROUGH = 12
_MOST_ATOMS = 16


def _operator(fn: str, swapped: bool = False) -> Callable[["Node", "Node | float"], "Node"]:
    return lambda self, other: apply(fn, other, self) if swapped else apply(fn, self, other)


@dataclass(eq=False, slots=True)
class Node:
    """A tensor of the graph. Its operators broadcast numbers and tensors of rank 0."""

    shape: Shape
    dtype: str
    ssa: SSAValue | None = None
    data: Array | None = None
    """A constant's elements, with rank 0 if they are all the same."""
    fn: str = ""
    args: tuple["Node", ...] = ()
    """The operands of the pure op that made it. `fn` is a map's function, or the op's name."""
    by_partition: Array | None = None
    """If its elements are all the same, but that number differs between partitions, each one's."""

    @property
    def splat(self) -> Array | None:
        return self.data if self.data is not None and self.data.ndim == 0 else None

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__, __gt__, __ge__ = (_operator(fn) for fn in ("lt", "le", "gt", "ge"))
    eq, ne, max, min = (_operator(fn) for fn in ("eq", "ne", "max", "min"))

    def __neg__(self) -> "Node":
        return apply("neg", self) if self.dtype in elements.FLOATS else 0 - self

    def __abs__(self) -> "Node":
        return apply("abs", self) if self.dtype in elements.FLOATS else self.max(-self)

    def __invert__(self) -> "Node":
        return self ^ -1

    def to(self, dtype: str) -> "Node":
        if self.dtype in elements.INTEGERS and dtype.lstrip("u") == self.dtype.lstrip("u"):
            return self.bitcast(dtype)
        return self if dtype == self.dtype else mapped("convert", (self,), dtype)

    def bitcast(self, dtype: str) -> "Node":
        if self.fn == "bitcast" and self.dtype != "bf16":
            return self.args[0].bitcast(dtype)
        return self if dtype == self.dtype else mapped("bitcast", (self,), dtype)


@dataclass
class Builder:
    precision: str
    top: Block
    block: Block
    fidelity: str = "hifi4"
    """The least that a product may run at."""
    devices: tuple[int, int] = (1, 1)
    """The module's replicas and partitions."""
    target: str = "p150"
    chips: tuple[int, ...] = (0,)
    """That of each device."""
    sharded: set[str] = field(default_factory=set)
    """The weights whose data has a first dimension of partitions."""
    origins: dict[tuple[Node, ...], object] = field(default_factory=dict)
    """What a rule knows of a result, by all of its parts, for the rules of its users."""
    location: LocationAttr = field(default_factory=UnknownLoc)
    weights: dict[str, Array] = field(default_factory=dict)
    emitted: dict[Hashable, Node] = field(default_factory=dict)
    """The results of the pure ops in `block`."""
    loaded: dict[Hashable, SSAValue] = field(default_factory=dict)
    """The weights, which are all defined in `top`."""

    def append(self, op: Operation, block: Block | None = None) -> None:
        op.location = self.location
        (self.block if block is None else block).add_op(op)


_BUILDER: ContextVar[Builder] = ContextVar("builder")
current = _BUILDER.get


@contextmanager
def building(
    block: Block, precision: str, fidelity: str = "hifi4", **mesh: Any
) -> Iterator[Builder]:
    token = _BUILDER.set(Builder(precision, block, block, fidelity, **mesh))
    try:
        yield current()
    finally:
        _BUILDER.reset(token)


def _literal(data: Array, dtype: str) -> str:
    return elements.from_bits(int.from_bytes(data.tobytes(), "little"), dtype)


def _weight(node: Node, data: Array) -> SSAValue:
    builder = current()
    if node not in builder.loaded:
        raw = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        content = (
            node.dtype,
            node.shape,
            node.by_partition is None,
            hashlib.sha256(raw.data).digest(),
        )
        if content not in builder.loaded:
            key = f"w{len(builder.weights)}"
            op = graph.WeightOp.make((), [graph.tensor_type(node.shape, node.dtype)], key=key)
            builder.append(op, builder.top)
            builder.weights[key], builder.loaded[content] = data, op.result
            if node.by_partition is not None:
                builder.sharded.add(key)
        builder.loaded[node] = builder.loaded[content]
    return builder.loaded[node]


def use(node: Node) -> SSAValue:
    """The value of `node` in the current block."""
    if node.by_partition is not None:
        if not node.shape:
            return _weight(node, node.by_partition)
        number, access = replace(node, shape=()), Access(_domain(node.shape), ())
        return use(_emit(graph.ViewOp, [number], node.shape, node.dtype, access=access, fill=None))
    if node.data is None:
        assert node.ssa is not None
        return node.ssa
    if 0 in node.shape:
        return _weight(node, np.zeros(node.shape, NUMPY[node.dtype]))
    if node.dtype == "i1" and node.data.ndim > 1 and (band := folding.diagonals(node.data)):
        # A causal mask from NumPy then takes the form of one that is made from iotas.
        *_, row, column = point(node.shape)
        inside = [column - row - band[0], row - column + band[1]]
        return use(view(full((), 1, "i1"), node.shape, (), inside, full((), 0, "i1")))
    if node.dtype == "i32" and node.data.ndim == 1 and len(node.data) > 2:
        # And positions that were counted by Python.
        first, step = int(node.data[0]), int(node.data[1]) - int(node.data[0])
        if step and (np.diff(node.data.astype(np.int64)) == step).all():
            return use(iota(node.shape, point(node.shape)[0] * step + first))
    if node.data.ndim:
        return _weight(node, node.data)
    value = _literal(node.data, node.dtype)
    return use(_emit(graph.ConstantOp, (), node.shape, node.dtype, value=value))


def _emit(
    kind: type[Op], operands: Sequence[Node], shape: Shape, dtype: str, /, **given: Property | None
) -> Node:
    builder = current()
    values = tuple(map(use, operands))
    key = kind, values, shape, dtype, *given.values()
    if (node := builder.emitted.get(key)) is None:
        op = kind.make(values, [graph.tensor_type(shape, dtype)], (), **given)
        builder.append(op)
        fn = str(given["fn"]) if kind is graph.MapOp else kind.name.removeprefix("graph.")
        node = builder.emitted[key] = Node(shape, dtype, op.results[0], None, fn, tuple(operands))
    return node


def node_of(value: SSAValue) -> Node:
    return Node(graph.shape_of(value), graph.dtype_of(value), value)


def argument(shape: Shape, dtype: str) -> Node:
    """A new argument of the current block."""
    block = current().block
    value = block.insert_arg(graph.tensor_type(shape, dtype), len(block.args))
    return full(shape, 0, dtype) if 0 in shape else node_of(value)


def full(shape: Shape, value: float | Array, dtype: str) -> Node:
    return Node(shape, dtype, data=folding.scalar(value, dtype))


def constant(data: Array, dtype: str) -> Node:
    if data.size <= 1:
        return full(data.shape, data.reshape(()) if data.size else 0, dtype)
    return Node(data.shape, dtype, data=np.ascontiguousarray(data, NUMPY[dtype]))


def by_partition(numbers: Array, dtype: str, shape: Shape = ()) -> Node:
    """On each partition, its own of `numbers` everywhere."""
    numbers = np.ascontiguousarray(numbers, NUMPY[dtype])
    if numbers.tobytes() == numbers[:1].tobytes() * len(numbers):
        return Node(shape, dtype, data=numbers[:1].reshape(()))
    return Node(shape, dtype, by_partition=numbers)


def sharded_window(source: Node, starts: Sequence[Sequence[int]], shape: Shape) -> Node:
    """On each partition, its own window of a constant. No chip then holds the rest."""
    assert source.data is not None
    windows = (tuple(slice(a, a + n) for a, n in zip(at, shape, strict=True)) for at in starts)
    data = np.stack([source.data[window] for window in windows])
    return Node(
        shape, source.dtype, ssa=_weight(Node(shape, source.dtype, by_partition=data), data)
    )


def on_each_partition(exprs: Sequence[Expr]) -> list[tuple[int, ...]] | None:
    """The values of indices that depend on the partition, and on nothing else."""
    nodes = [cast(Node, each.key) for each in index.reads(exprs)]
    known = {node: node.by_partition for node in nodes if node.by_partition is not None}
    if not nodes or len(known) < len(set(nodes)) or index.variables(exprs):
        return None

    def on(partition: int) -> tuple[int, ...]:
        def number(node: Hashable, _: Sequence[Expr]) -> Expr:
            return Expr(int(known[cast(Node, node)][partition]))

        return tuple(expr.substitute({}, number).constant for expr in exprs)

    return [on(partition) for partition in range(math.prod(current().devices))]


def _map_by_partition(fn: str, args: Sequence[Node], dtype: str) -> Node | None:
    if all(arg.by_partition is None for arg in args):
        return None
    results = []
    for partition in range(math.prod(current().devices)):
        own = [x.splat if x.by_partition is None else x.by_partition[partition, ...] for x in args]
        if fn == "select" and own[0] is not None:
            results.append(own[1 if own[0] else 2])
        else:
            results.append(folding.evaluate(fn, own, dtype))
    known = [result for result in results if result is not None]
    return (
        by_partition(np.stack(known), dtype, args[0].shape) if len(known) == len(results) else None
    )


def mapped(fn: str, args: tuple[Node, ...], dtype: str) -> Node:
    shape = args[0].shape
    if 0 in shape:
        return full(shape, 0, dtype)
    splats = [arg.splat for arg in args]
    arrays = [arg.data for arg in args] if fn in elements.COMPARISONS else splats
    if (folded := folding.evaluate(fn, arrays, dtype)) is not None:
        return Node(shape, dtype, data=folded)
    if (kept := folding.passed_through(fn, splats, dtype)) is not None:
        return args[kept]
    if known_node := _map_by_partition(fn, args, dtype):
        return known_node
    if fn == "select" and args[1] is args[2]:
        return args[1]
    if fn == "convert" and args[0].fn == "convert":
        [origin] = args[0].args
        if (origin.dtype, args[0].dtype) in folding.LOSSLESS:
            return origin.to(dtype)
    if fn == "convert" and args[0].dtype in ("i64", "ui64") and dtype in ("i32", "ui32"):
        # JAX counts random numbers in 64 bits, which only scalar code can do.
        known = _element(args[0], point(shape), _MOST_OPS_READ_THROUGH)
        if known is not None and not index.reads([known]):
            return iota(shape, known).to(dtype)
    return _emit(graph.MapOp, args, shape, dtype, fn=fn)


def _alike(args: Sequence[Node | float], shape: Shape = ()) -> tuple[Node, ...]:
    nodes = [arg for arg in args if isinstance(arg, Node)]
    shape = next((node.shape for node in nodes if node.shape), shape)
    return tuple(
        spread(arg, shape) if isinstance(arg, Node) else full(shape, arg, nodes[0].dtype)
        for arg in args
    )


def apply(fn: str, *args: Node | float) -> Node:
    """One of `elements.FUNCTIONS`."""
    nodes = _alike(args)
    dtype = elements.result_type(fn, nodes[0].dtype)
    if nodes[0].dtype == "bf16" and current().precision == "highest":
        return apply(fn, *(node.to("f32") for node in nodes)).to(dtype)
    return mapped(fn, nodes, dtype)


def select(condition: Node, chosen: Node | float, other: Node | float) -> Node:
    nodes = _alike((chosen, other), condition.shape)
    return mapped("select", (spread(condition, nodes[0].shape), *nodes), nodes[0].dtype)


@cache
def _domain(shape: Shape) -> tuple[Var, ...]:
    return tuple(Var(f"d{dim}", size) for dim, size in enumerate(shape))


def point(shape: Sequence[int]) -> list[Expr]:
    """The variables that the indices of a view or a scatter over `shape` are written in."""
    return [index.of(dim) if dim.extent else Expr() for dim in _domain(tuple(shape))]


def read(indices: Node, at: Sequence[Expr]) -> Expr:
    """An element of an i32 tensor, as an index."""
    found = _element(indices, at, _MOST_OPS_READ_THROUGH)
    assert found is not None
    return found


def _element(node: Node, at: Sequence[Expr], depth: int) -> Expr | None:
    """An element as an index: worked out from what made it, or else read if it is an i32."""
    if node.dtype in elements.FLOATS:
        return None
    if (known := _known(node, at)) is not None:
        return Expr(int(known))
    if node.by_partition is not None and node.dtype == "i32":
        return _partition_index(node.by_partition.tolist())
    if (size := _wrapped(node)) and (found := _element(node.args[2], at, depth)):
        # It appears twice, so it must be short, and stay so when views are composed.
        is_final = all(cast(Node, each.key).fn != "view" for each in index.reads([found]))
        if is_final and index.atom_count([found]) <= _MOST_ATOMS // 2:
            return found - found.clamp(-1, 0) * size
    found = _computed(node, at, depth - 1) if depth else None
    least, greatest = elements.limits(node.dtype)
    if found is not None and node.fn == "view" and node.dtype == "i32":
        return found
    if found is not None and found.is_i32 and least <= found.low and found.high <= greatest:
        return found
    return index.of(Read(node, tuple(at))) if node.dtype == "i32" else None


def _partition_index(numbers: list[int]) -> Expr:
    """It shows their range and their step, so that a shard is seen to start at a tile."""
    least = min(numbers)
    step, span = math.gcd(*(n - least for n in numbers)), max(numbers) - least
    if span > index.INT_MAX:
        return index.of(Read(by_partition(np.array(numbers), "i32"), ()))
    steps = by_partition((np.array(numbers) - least) // step, "i32")
    return index.of(Read(steps, ())).clamp(0, span // step) * step + least


def _wrapped(node: Node) -> int:
    """The `size` of `select(i < 0, i + size, i)`, by which a negative index counts from the end."""
    if node.dtype != "i32" or [each.fn for each in (node, *node.args[:2])] != [
        "select",
        "lt",
        "add",
    ]:
        return 0
    (first, zero), (second, size), last = node.args[0].args, node.args[1].args, node.args[2]
    matches = first is second is last and zero.splat == 0 and size.splat is not None
    return max(0, int(size.splat or 0)) if matches and last.fn != "select" else 0


def _known(node: Node, at: Sequence[Expr]) -> Array | None:
    if node.data is None or node.splat is not None:
        return node.data
    if any(part.terms for part in at) or index.within(at, node.shape):
        return None
    return np.asarray(node.data[tuple(part.constant for part in at)])


def _computed(node: Node, at: Sequence[Expr], depth: int) -> Expr | None:
    if isinstance(op := node.ssa and node.ssa.owner, graph.IotaOp | graph.ViewOp):
        inner, guard = op.access.data.at(at)
        is_simple = index.atom_count(inner) <= _MOST_ATOMS and all(part.fits for part in inner)
        if isinstance(op, graph.ViewOp) and op.fill and any(bound.high < 0 for bound in guard):
            return Expr(int(folding.literal(op.fill.data, node.dtype)))
        if guard or len(node.args) > 1 or not is_simple:
            return None
        return _element(node.args[0], inner, depth) if node.args else inner[0]
    if node.fn not in folding.ON_INDICES or (x := _element(node.args[0], at, depth)) is None:
        return None
    if node.fn == "select":
        return None if x.terms else _element(node.args[1 if x.constant else 2], at, depth)
    if node.fn in ("max", "min"):
        y = _element(node.args[1], at, depth)
        return None if y is None else folding.clamped(node.fn, x, y)
    y = None if index.reads([x]) else _element(node.args[1], at, depth) if node.args[1:] else x
    return None if y is None or index.reads([y]) else folding.on_indices(node.fn, x, y)


def access_of(
    shape: Shape, at: Sequence[Expr], guard: Sequence[Expr], first: int
) -> tuple[Access, list[Node]]:
    """The access, and the tensors that it reads as the operands from `first` on."""
    keys = dict.fromkeys(atom.key for atom in index.reads([*at, *guard]))
    positions: dict[Hashable, Hashable] = {key: first + n for n, key in enumerate(keys)}
    if positions:
        at, guard = ([e.rekeyed(lambda k: positions.get(k, k)) for e in es] for es in (at, guard))
    tensors = [key for key in keys if isinstance(key, Node)]
    return Access(_domain(shape), tuple(at), tuple(guard)), tensors


def iota(shape: Shape, at: Expr) -> Node:
    if 0 in shape or not at.terms:
        return full(shape, at.constant, "i32")
    return _emit(graph.IotaOp, (), shape, "i32", access=Access(_domain(shape), (at,)))


def spread(node: Node, shape: Shape) -> Node:
    """`node` if it has `shape`; else its one element, everywhere."""
    if node.shape == shape:
        return node
    assert math.prod(node.shape) == 1, f"cannot spread {node.shape} over {shape}"
    return view(node, shape, [Expr()] * len(node.shape))


def view(
    source: Node,
    shape: Shape,
    at: Sequence[Expr],
    guard: Sequence[Expr] = (),
    fill: Node | None = None,
) -> Node:
    """`source[at]` where no guard is negative, and elsewhere `fill`, which has rank 0."""
    guard = index.unproven(guard)
    if 0 in shape or 0 in source.shape or any(bound.high < 0 for bound in guard):
        return full(shape, 0, source.dtype) if fill is None else spread(fill, shape)
    literal = None
    if guard:
        assert fill is not None
        if fill.splat is None:
            inside = view(full((), 1, "i1"), shape, (), guard, full((), 0, "i1"))
            return select(inside, view(source, shape, at), fill)
        literal = _literal(fill.splat, source.dtype)
    if source.splat is not None and literal in (None, _literal(source.splat, source.dtype)):
        return Node(shape, source.dtype, data=source.splat)
    if not guard and (known := _known(source, at)) is not None:
        return Node(shape, source.dtype, data=known)
    if not guard and source.by_partition is not None:
        return by_partition(source.by_partition, source.dtype, shape)
    if not guard and source.data is not None and (places := on_each_partition(at)):
        picked = [_known(source, [Expr(n) for n in place]) for place in places]
        if all(number is not None for number in picked):
            return by_partition(np.array(picked), source.dtype, shape)
    if not guard and shape == source.shape and list(at) == point(shape):
        return source
    access, tensors = access_of(shape, at, guard, 1)
    return _emit(graph.ViewOp, [source, *tensors], shape, source.dtype, access=access, fill=literal)


def copy(source: Node) -> Node:
    """`source` as a tensor of its own, so that its users neither compute nor gather it again."""
    if source.fn in ("", "copy", "exchange", "collective"):
        return source
    return _emit(graph.CopyOp, [source], source.shape, source.dtype)


def identity(fn: str, dtype: str) -> Node:
    """What the reduction `fn` ignores."""
    return full((), elements.to_number(elements.identity(fn, dtype), dtype), dtype)


def reduce(fn: str, source: Node, dims: Sequence[int]) -> Node:
    shape = tuple(size for dim, size in enumerate(source.shape) if dim not in dims)
    if 0 in source.shape:
        return spread(identity(fn, source.dtype), shape)
    if math.prod(shape) == math.prod(source.shape):
        kept = iter(point(shape))
        at = [Expr() if dim in dims else next(kept) for dim in range(len(source.shape))]
        return view(source, shape, at)
    if source.dtype == "bf16" and current().precision == "highest":
        return reduce(fn, source.to("f32"), dims).to("bf16")
    return _emit(graph.ReduceOp, [source], shape, source.dtype, fn=fn, over=tuple(sorted(dims)))


def contract(spec: str, lhs: Node, rhs: Node, shape: Shape, dtype: str) -> Node:
    if 0 in lhs.shape + rhs.shape:
        return full(shape, 0, dtype)
    return _emit(graph.ContractOp, [lhs, rhs], shape, dtype, spec=spec)


def scan(source: Node, dim: int) -> Node:
    return _emit(graph.ScanOp, [source], source.shape, "f32", dim=dim)


def exchange(source: Node, distance: int, keys: int, descends: Expr) -> Node:
    shape, access = source.shape, Access(_domain(source.shape), (descends,))
    return _emit(
        graph.ExchangeOp, [source], shape, "i32", distance=distance, keys=keys, access=access
    )


def collective(
    kind: graph.Collective, source: Node, groups: tuple[tuple[int, ...], ...], shape: Shape
) -> Node:
    table = ArrayAttr(ArrayAttr(map(IntAttr, group)) for group in groups)
    return _emit(graph.CollectiveOp, [source], shape, source.dtype, kind=kind, groups=table)
