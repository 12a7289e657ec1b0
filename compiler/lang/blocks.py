"""Blocks of tiles, and the math on them."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ttc.compiler.lang.indices import Index
from ttc.compiler.lang.statements import Named, Shape, Statement, current, tiles_of
from ttc.dialects import elements
from ttc.hardware.formats import TILE
from ttc.runtime.errors import InvalidInputError, UnsupportedError

DTYPES = {"bfloat16": "bf16", "float32": "f32", "int32": "i32", "uint32": "ui32"}
NAMES = {**{short: name for name, short in DTYPES.items()}, "i1": "bool"}
_BITWISE = ("and", "or", "xor", "shl", "shr")


def dtype_named(dtype: Any) -> str:
    """From a name, or a type of NumPy, JAX, torch or `ttc.nn`."""
    name = getattr(dtype, "value", dtype)
    try:
        is_named = isinstance(name, str) or str(name).startswith("torch.")
        return DTYPES[str(name).removeprefix("torch.") if is_named else np.dtype(name).name]
    except (KeyError, TypeError):
        raise UnsupportedError(f"a kernel works on {', '.join(DTYPES)}, not {name}") from None


def computed_as(dtype: str) -> str:
    return "f32" if dtype == "bf16" else dtype


def checked_shape(shape: Any) -> Shape:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else ()
    whole = all(isinstance(n, int) and (n == 1 or (n > 0 and n % TILE == 0)) for n in sizes)
    if len(sizes) != 2 or not whole:
        raise InvalidInputError(
            f"a block has rows and columns, each 1 or a multiple of {TILE}, not the shape {shape}"
        )
    return sizes[0], sizes[1]


def _operator(fn: str, swapped: bool = False) -> Callable[["Block", Any], "Block"]:
    return lambda self, other: apply(fn, other, self) if swapped else apply(fn, self, other)


@dataclass(eq=False, repr=False)
class Block(Statement, Named):
    """A matrix of whole tiles. Its operators broadcast as NumPy's do."""

    op: str
    """A function of `elements`, or one of: constant, scalar, origin, tiles, pop, reserve, variable,
    copy, operand, transpose, view, repeat, matmul, reduce."""
    args: tuple["Block", ...]
    shape: Shape
    kind: str
    """What registers hold: f32, i32, ui32 or i1."""
    data: Any = None
    name: str = ""
    as_operand: "Block | None" = None

    __array_ufunc__ = None
    __hash__ = object.__hash__

    @property
    def operands(self) -> tuple["Block", ...]:
        return self.args

    @property
    def tiles(self) -> Shape:
        return tiles_of(self.shape)

    @property
    def size_tiles(self) -> int:
        return math.prod(self.tiles)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__, __gt__, __ge__ = (_operator(fn) for fn in ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __rpow__ = _operator("pow", True)

    def __pow__(self, exponent: Any) -> "Block":
        # The vector unit's own power would round integers.
        is_whole = isinstance(exponent, numbers.Integral)
        if not is_whole or exponent < 1 or (self.kind == "f32" and exponent > 4):
            return apply("pow", self, exponent)
        if exponent == 1:
            return self
        square = (self * self) ** (int(exponent) // 2)
        return square * self if exponent % 2 else square

    def __neg__(self) -> "Block":
        return apply("neg", self) if self.kind == "f32" else 0 - self

    def __abs__(self) -> "Block":
        if self.kind == "i32":
            return maximum(self, -self)
        return apply("abs", self) if self.kind == "f32" else self

    def __invert__(self) -> "Block":
        return self ^ (True if self.kind == "i1" else -1)

    def __bool__(self) -> NoReturn:
        raise UnsupportedError("a block has no single truth value: choose with where()")

    def __repr__(self) -> str:
        return f"a block of {self.shape[0]} x {self.shape[1]}"

    def astype(self, dtype: Any) -> "Block":
        wanted = dtype_named(dtype)
        if wanted == "bf16":
            return _math("convert", (converted(self, "f32"),), self.shape, "f32", "bf16")
        return converted(self, wanted)

    @property
    def T(self) -> "Block":
        if self.op == "transpose":
            return self.args[0]
        return _math("transpose", (self,), (self.shape[1], self.shape[0]), self.kind)

    def __matmul__(self, other: "Block") -> "Block":
        if not isinstance(other, Block):
            return NotImplemented
        if self.shape[1] != other.shape[0] or self.shape[1] == 1:
            raise InvalidInputError(f"cannot multiply {self} by {other}")
        return matmul(self, other)

    def _operand(self) -> "Block":
        """This block as the matrix unit reads it, made once and outside loops that leave it be."""
        recording = current()
        if self.as_operand is not None:
            return self.as_operand
        operand = _math("operand", (self,), self.shape, self.kind)
        if self.op != "variable" and self.body is not recording.bodies[0]:
            operand.body.pop()
            after = next(n for n, statement in enumerate(self.body) if statement is self) + 1
            self.body.insert(after, operand)
            operand.body, self.as_operand = self.body, operand
        return operand

    def _reduce(self, fn: str, axis: int | None, keepdims: bool = True) -> "Block":
        if not keepdims:
            raise UnsupportedError("a block has two axes, so a reduction keeps its own")
        if axis is None:
            return self._reduce(fn, 0)._reduce(fn, 1)
        if not isinstance(axis, int) or not -2 <= axis < 2:
            raise InvalidInputError(f"a block has the axes 0 and 1, not {axis}")
        source = converted(self, "i32") if self.kind == "i1" else self
        if self.shape[axis] == 1:
            return source
        shape = (self.shape[0], 1) if axis % 2 else (1, self.shape[1])
        return _math("reduce", (source,), shape, source.kind, Reduction(fn, axis % 2))

    def sum(self, axis: int | None = None, keepdims: bool = True) -> "Block":
        return self._reduce("add", axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = True) -> "Block":
        return self._reduce("max", axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = True) -> "Block":
        return self._reduce("min", axis, keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = True) -> "Block":
        total = self.sum(axis, keepdims)
        return total / (math.prod(self.shape) // math.prod(total.shape))


@dataclass(eq=False)
class Assign(Statement):
    """Gives a variable its first value, or the one that it has after the next `Advance`."""

    variable: Block
    value: Block


@dataclass(eq=False)
class Advance(Statement):
    variable: Block


class Contraction(NamedTuple):
    """Of a matmul. A third operand is what its sums start from."""

    transposed: bool
    batch: int
    """Each operand holds so many matrices, one below another."""


class Reduction(NamedTuple):
    fn: str
    axis: int
    within: bool = True
    """Whether it also combines the elements of each tile, and not only whole tiles."""


def matmul(a: Block, b: Block, batch: int = 1) -> Block:
    if (a.kind, b.kind) != ("f32", "f32"):
        raise UnsupportedError("the matrix unit multiplies floats: convert integers first")
    transposed = b.op == "transpose" and batch == 1
    args = (a._operand(), (b.T if transposed else b)._operand())
    return _math("matmul", args, (a.shape[0], b.shape[1]), "f32", Contraction(transposed, batch))


def _math(op: str, args: tuple[Block, ...], shape: Shape, kind: str, data: Any = None) -> Block:
    current().expect("math on blocks", "compute")
    return Block(op, args, shape, kind, data)


def kind_of(value: Any) -> str:
    if isinstance(value, Block):
        return value.kind
    if isinstance(value, bool | np.bool_):
        return "i1"
    if isinstance(value, Index | numbers.Integral):
        return "i32"
    if isinstance(value, numbers.Real):
        return "f32"
    raise InvalidInputError(f"expected a block or a number, not {type(value).__name__}")


def common_kind(*values: Any) -> str:
    kinds = set(map(kind_of, values))
    if {"i32", "ui32"} <= {v.kind for v in values if isinstance(v, Block)} and "f32" not in kinds:
        raise InvalidInputError("int32 and uint32 do not mix: convert one with astype()")
    return next(kind for kind in ("f32", "ui32", "i32", "i1") if kind in kinds)


def common_shape(*values: Any) -> Shape:
    blocks = [value for value in values if isinstance(value, Block)]
    rows, columns = ({1, *(block.shape[axis] for block in blocks)} for axis in (0, 1))
    if len(rows) > 2 or len(columns) > 2:
        raise InvalidInputError(f"the shapes differ: {' and '.join(map(repr, blocks))}")
    return max(rows), max(columns)


def converted(value: Any, kind: str) -> Block:
    """A block, or any number, as a block of `kind`."""
    if isinstance(value, Index):
        value = Block("scalar", (), (1, 1), "i32", value.expr)
    if not isinstance(value, Block):
        kind_of(value)
        if kind in elements.INTEGERS and not -(2**31) <= value < 2**32:
            raise InvalidInputError(f"{value} does not fit in {NAMES[kind]}")
        value = value.item() if isinstance(value, np.generic) else value
        literal = elements.literal(bool(value) if kind == "i1" else value, kind)
        return Block("constant", (), (1, 1), kind, literal)
    return value if value.kind == kind else _math("convert", (value,), value.shape, kind, kind)


def _check_numbers(fn: str, kind: str, values: tuple[Any, ...]) -> None:
    """Arithmetic and masks may wrap a number, but an order or a shift would come out wrong."""
    least, greatest = elements.limits(kind)
    if fn in ("shl", "shr"):
        values, least, greatest = values[1:], 0, 31
    elif fn not in (*elements.COMPARISONS, "max", "min"):
        return
    for value in values:
        if isinstance(value, numbers.Integral) and not least <= int(value) <= greatest:
            raise InvalidInputError(f"this number must be from {least} to {greatest}, not {value}")


def apply(fn: str, *values: Any) -> Block:
    kind, shape = common_kind(*values), common_shape(*values)
    if fn in _BITWISE and kind == "f32":
        raise InvalidInputError("bitwise operators take integers or conditions, not floats")
    if fn == "div" or "i32" not in elements.FUNCTIONS[fn][1]:
        kind = "f32"
    elif kind not in elements.FUNCTIONS[fn][1]:
        kind = "i32"
    if kind in elements.INTEGERS:
        _check_numbers(fn, kind, values)
    args = tuple(converted(value, kind) for value in values)
    return _math(fn, args, shape, elements.result_type(fn, kind))


def _function(fn: str) -> Callable[[Any], Block]:
    return lambda x: apply(fn, x)


exp, expm1, log, log1p = map(_function, ("exp", "expm1", "log", "log1p"))
sqrt, rsqrt, tanh, sigmoid = map(_function, ("sqrt", "rsqrt", "tanh", "logistic"))
erf, sin, cos, tan = map(_function, ("erf", "sin", "cos", "tan"))
isnan = _function("isnan")


def _rounding(fn: str) -> Callable[[Any], Block]:
    return lambda x: apply(fn, x) if kind_of(x) == "f32" else converted(x, kind_of(x))


floor, ceil, trunc, rint = map(_rounding, ("floor", "ceil", "trunc", "rint"))


def maximum(a: Any, b: Any) -> Block:
    return apply("max", a, b)


def minimum(a: Any, b: Any) -> Block:
    return apply("min", a, b)


def relu(x: Any) -> Block:
    return maximum(x, 0)


def silu(x: Any) -> Block:
    return apply("mul", sigmoid(x), x)


def gelu(x: Any) -> Block:
    return apply("mul", (erf(x * math.sqrt(0.5)) + 1) * 0.5, x)


def where(condition: Any, yes: Any, no: Any) -> Block:
    kind, shape = common_kind(yes, no), common_shape(condition, yes, no)
    args = (converted(condition, "i1"), converted(yes, kind), converted(no, kind))
    return _math("select", args, shape, kind)


def broadcast(x: Any, shape: Any) -> Block:
    """`x`, a block or a number, repeated to fill `shape`."""
    shape, block = checked_shape(shape), converted(x, kind_of(x))
    if any(size not in (1, wanted) for size, wanted in zip(block.shape, shape, strict=True)):
        raise InvalidInputError(f"{block} does not broadcast to {shape[0]} x {shape[1]}")
    if block.op in ("constant", "scalar"):
        return Block(block.op, (), shape, block.kind, block.data)
    return block if block.shape == shape else _math("copy", (block,), shape, block.kind)


def full(shape: Any, value: Any, dtype: Any = "float32") -> Block:
    return broadcast(converted(value, computed_as(dtype_named(dtype))), shape)


def zeros(shape: Any, dtype: Any = "float32") -> Block:
    return full(shape, 0, dtype)
