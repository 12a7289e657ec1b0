"""Tensors of any StableHLO type, with the array operations that decompositions are written in."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ttc.compiler.frontend import builder, casts, complex_math, dtypes, real_math
from ttc.compiler.frontend.builder import Node, point
from ttc.compiler.frontend.dtypes import BOOL, BY_STORAGE_TYPE, NUMPY, Array, DType
from ttc.compiler.frontend.regions import scatter
from ttc.dialects import index
from ttc.dialects.graph import Shape
from ttc.dialects.index import Expr
from ttc.runtime.errors import UnsupportedError

_MOST_PIECES = 8


def _operator(fn: str, swapped: bool = False) -> Callable[["Value", "Value | float"], "Value"]:
    return lambda self, other: compute(fn, other, self) if swapped else compute(fn, self, other)


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """Its operators broadcast as NumPy's do."""

    dtype: DType
    parts: tuple[Node, ...]
    """One tensor of the storage type; two if complex; none for a token."""

    @staticmethod
    def of(node: Node) -> "Value":
        return Value(BY_STORAGE_TYPE[node.dtype], (node,))

    @property
    def node(self) -> Node:
        [node] = self.parts
        return node

    @property
    def shape(self) -> Shape:
        return self.parts[0].shape if self.parts else ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_zero(self) -> bool:
        """Whether it is a constant that is zero everywhere."""
        return all(part.splat is not None and not part.splat for part in self.parts)

    @property
    def real(self) -> "Value":
        return Value(self.dtype.real, self.parts[:1])

    @property
    def imag(self) -> "Value":
        if self.dtype.kind != "complex":
            return full(self.shape, 0, self.dtype)
        return Value(self.dtype.real, self.parts[1:])

    def conj(self) -> "Value":
        return make_complex(self.real, -self.imag) if self.dtype.kind == "complex" else self

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __le__, __gt__, __ge__ = (_operator(fn) for fn in ("lt", "le", "gt", "ge"))
    eq, ne = _operator("eq"), _operator("ne")

    def __neg__(self) -> "Value":
        return compute("neg", self)

    def __abs__(self) -> "Value":
        return compute("abs", self)

    def __invert__(self) -> "Value":
        return compute("not", self)

    def each(self, fn: Callable[[Node], Node]) -> "Value":
        return Value(self.dtype, tuple(map(fn, self.parts)))

    def stored(self) -> "Value":
        return self.each(builder.copy)

    def to(self, dtype: DType) -> "Value":
        if dtype is self.dtype:
            return self
        if dtype.kind == "complex":
            return make_complex(self.real.to(dtype.real), self.imag.to(dtype.real))
        return Value(dtype, (casts.convert(self.parts[0], self.dtype.real, dtype),))

    def widened(self) -> "Value":
        return self.to(dtypes.widened(self.dtype))

    def view(
        self,
        shape: Sequence[int],
        at: Sequence[Expr],
        guard: Sequence[Expr] = (),
        fill: "Value | float" = 0,
    ) -> "Value":
        """The elements `at`, written in `point(shape)`; `fill` where a guard is negative."""
        fills = (fill if isinstance(fill, Value) else full((), fill, self.dtype)).parts
        pairs = zip(self.parts, fills, strict=True)
        return Value(
            self.dtype, tuple(builder.view(x, tuple(shape), at, guard, f) for x, f in pairs)
        )

    def reshape(self, shape: Sequence[int]) -> "Value":
        if self.size == 0:
            return full(tuple(shape), 0, self.dtype)
        if tuple(shape) == self.shape:
            return self
        return self.view(shape, index.delinearize(index.linearize(point(shape), shape), self.shape))

    def broadcast(self, shape: Sequence[int], dims: Sequence[int] | None = None) -> "Value":
        """Dimension `n` becomes `dims[n]`; by default, the last dimensions line up."""
        if dims is None:
            if tuple(shape) == self.shape:
                return self
            dims = range(len(shape) - self.rank, len(shape))
        at = point(shape)
        pairs = zip(dims, self.shape, strict=True)
        return self.view(shape, [Expr() if size == 1 else at[dim] for dim, size in pairs])

    def transpose(self, order: Sequence[int]) -> "Value":
        order = list(order)
        places = [order.index(dim) for dim in range(self.rank)]
        return self.broadcast([self.shape[dim] for dim in order], places)

    def move(self, dim: int, to: int) -> "Value":
        order = list(range(self.rank))
        order.insert(to % self.rank, order.pop(dim))
        return self.transpose(order)

    def along(self, dim: int, size: int, at: Callable[[Expr], Expr]) -> "Value":
        """The view whose element `i` along `dim` is this tensor's element `at(i)`."""
        shape = list(self.shape)
        shape[dim] = size
        where = point(shape)
        where[dim] = at(where[dim])
        return self.view(shape, where)

    def slice(self, dim: int, start: Expr | int, size: int) -> "Value":
        return self.along(dim, size, lambda i: i + start)

    def as_index(self) -> Node:
        """This integer tensor as i32, saturated."""
        node = self.node
        if node.data is not None and node.splat is None and node.dtype != "i32":
            clipped = node.data.astype(np.float64).clip(-index.INT_MAX, index.INT_MAX)
            return builder.constant(clipped.astype(np.int32), "i32")
        if node.fn == "convert" and node.args[0].dtype == "i32" and node.dtype == "i64":
            return node.args[0]
        if self.dtype.limits[1] > index.INT_MAX:
            node = node.min(index.INT_MAX)
        return (node.max(-index.INT_MAX) if node.dtype == "i64" else node).to("i32")


def full(shape: Shape, number: float, dtype: DType) -> Value:
    parts = [builder.full(shape, part, dtype.storage_type) for part in (number, 0)]
    return Value(dtype, tuple(parts[: dtype.parts]))


def constant(data: Array, dtype: DType) -> Value:
    parts = (data.real, data.imag) if dtype.kind == "complex" else (data,)
    wide = (part.astype(NUMPY[dtype.storage_type], copy=False) for part in parts)
    return Value(dtype, tuple(builder.constant(part, dtype.storage_type) for part in wide))


def iota(shape: Sequence[int], dim: int) -> Value:
    return Value.of(builder.iota(tuple(shape), point(shape)[dim]))


def holds(shape: Sequence[int], guard: Sequence[Expr]) -> Value:
    """Where none of `guard`, which is written in `point(shape)`, is negative."""
    return full((), 1, BOOL).view(shape, (), guard)


def without(items: Sequence[int], position: int) -> Shape:
    return (*items[:position], *items[position + 1 :])


def make_complex(real: Value, imaginary: Value) -> Value:
    real, imaginary = _alike((real, imaginary))
    return Value(dtypes.complex_of(real.dtype), (real.node, imaginary.node))


def _common_shape(shapes: Iterable[Shape]) -> Shape:
    distinct = set(shapes)
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


def _alike(args: Sequence[Value | float], *others: Shape) -> list[Value]:
    values = [arg for arg in args if isinstance(arg, Value)]
    shape = _common_shape([*others, *(value.shape for value in values)])
    return [
        arg.broadcast(shape) if isinstance(arg, Value) else full(shape, arg, values[0].dtype)
        for arg in args
    ]


def compute(fn: str, *args: Value | float) -> Value:
    values = _alike(args)
    dtype = values[0].dtype
    if dtype.kind != "complex":
        parts: tuple[Node, ...] = (real_math.compute(fn, dtype, *(x.node for x in values)),)
    elif fn in complex_math.FUNCTIONS:
        parts = complex_math.FUNCTIONS[fn](*(x.parts for x in values))
    else:
        raise UnsupportedError(f"{fn} is not defined on complex numbers")
    result = BOOL if parts[0].dtype == "i1" else dtype if len(parts) == 2 else dtype.real
    return Value(result, tuple(builder.spread(part, values[0].shape) for part in parts))


def where(condition: Value, chosen: Value | float, other: Value | float) -> Value:
    x, y = _alike((chosen, other), condition.shape)
    mask = condition.broadcast(x.shape).node
    pairs = zip(x.parts, y.parts, strict=True)
    return Value(x.dtype, tuple(builder.select(mask, *pair) for pair in pairs))


def concatenate(pieces: Sequence[Value], dim: int) -> Value:
    shape = list(pieces[0].shape)
    shape[dim] = sum(piece.shape[dim] for piece in pieces)
    pieces = [piece for piece in pieces if piece.size] or pieces[:1]
    known = [part.data for piece in pieces for part in piece.parts if part.data is not None]
    if len(shape) == 1 and len(known) == len(pieces) == shape[0] and pieces[0].dtype.is_integer:
        # JAX writes constant indices and shapes this way.
        return constant(np.stack(known), pieces[0].dtype)

    if len(pieces) > _MOST_PIECES:
        return _assembled(pieces, dim, tuple(shape))

    def join(pieces: Sequence[Value], start: int) -> Value:
        if len(pieces) == 1:
            return pieces[0].slice(dim, -start, shape[dim])
        first, second = pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]
        middle = start + sum(piece.shape[dim] for piece in first)
        return where(iota(shape, dim) < middle, join(first, start), join(second, middle))

    return join(pieces, 0)


def _assembled(pieces: Sequence[Value], dim: int, shape: Shape) -> Value:
    """Selecting costs the whole result for each piece, so many pieces are written in groups."""
    whole, start = full(shape, 0, pieces[0].dtype), 0
    for first in range(0, len(pieces), _MOST_PIECES):
        group = concatenate(pieces[first : first + _MOST_PIECES], dim)
        at = point(group.shape)
        at[dim] += start
        pairs = zip(whole.parts, group.parts, strict=True)
        [whole] = regrouped([scatter([x], [new], at)[0] for x, new in pairs], [whole])
        start += group.shape[dim]
    return whole


def stack(pieces: Sequence[Value], dim: int) -> Value:
    shape = list(pieces[0].shape)
    shape.insert(dim % (len(shape) + 1), 1)
    return concatenate([piece.reshape(shape) for piece in pieces], dim)


def nodes_of(values: Iterable[Value]) -> list[Node]:
    return [part for value in values for part in value.parts]


def regrouped(nodes: Iterable[Node], like: Iterable[Value]) -> list[Value]:
    """The inverse of `nodes_of`."""
    rest = iter(nodes)
    return [value.each(lambda _: next(rest)) for value in like]
