"""Block expressions. Their shapes count tiles, have any rank, and never broadcast by themselves."""

import math
import numbers
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NoReturn

from ttc.compiler.lang import blocks, buffers
from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.held import Use
from ttc.compiler.lang.indices import Index, is_integer
from ttc.compiler.lang.merging import Wrapped
from ttc.compiler.lang.statements import Shape, current, tiles_of
from ttc.dialects.index import Expr, delinearize, linearize, var
from ttc.hardware.formats import TILE
from ttc.runtime.errors import InvalidInputError, UnsupportedError

Sizes = tuple[int, ...]


def checked_sizes(shape: Any) -> Sizes:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not sizes or not all(is_integer(n) and not isinstance(n, Index) and n > 0 for n in sizes):
        raise InvalidInputError(f"a shape has sizes of 1 or more that are constants, not {shape}")
    return tuple(map(int, sizes))


def matrix_of(shape: Sizes, tiled: bool = True) -> Shape:
    """The `Block` that holds such a shape has all its leading dimensions as rows."""
    matrix = math.prod(shape[:-1]), shape[-1]
    rows, columns = matrix if tiled else tiles_of(matrix)
    return rows * TILE, columns * TILE


def elements_of(shape: Sizes, tiled: bool) -> Shape:
    """The rows and columns of that matrix which are no padding."""
    return matrix_of(shape) if tiled else (math.prod(shape[:-1]), shape[-1])


def _operators(function: Callable[[Any, Any], Block]) -> tuple[Any, Any]:
    return (lambda a, b: mapped(function, a, b)), (lambda a, b: mapped(function, b, a))


def _sum(a: Any, b: Any) -> Any:
    """A product that has just been made can start from a block that is in a buffer."""
    last = next(
        (each for each in reversed(current().bodies[-1]) if not isinstance(each, Use)), None
    )
    other = b if a is last else a if b is last else None
    if isinstance(other, Block) and isinstance(last, Block):
        is_plain = last.op == "matmul" and len(last.args) == 2
        if is_plain and other.op == "pop" and other.kind == "f32":
            return Block("matmul", (*last.args, other), last.shape, "f32", last.data)
    return a + b


def _floored(a: Any, b: Any) -> Block:
    if blocks.common_kind(a, b) != "f32":
        raise UnsupportedError("// and % take blocks of floats")
    return blocks.floor(a / b)


class Operand:
    """What has a value in a block expression."""

    shape: Sizes

    @property
    def value(self) -> "Expression":
        raise NotImplementedError

    __add__, __radd__ = _operators(_sum)
    __sub__, __rsub__ = _operators(lambda a, b: a - b)
    __mul__, __rmul__ = _operators(lambda a, b: a * b)
    __truediv__, __rtruediv__ = _operators(lambda a, b: a / b)
    __floordiv__, __rfloordiv__ = _operators(_floored)
    __mod__, __rmod__ = _operators(lambda a, b: a - _floored(a, b) * b)
    __pow__, __rpow__ = _operators(lambda a, b: a**b)
    __and__, __rand__ = _operators(lambda a, b: a & b)
    __or__, __ror__ = _operators(lambda a, b: a | b)
    __xor__, __rxor__ = _operators(lambda a, b: a ^ b)
    __array_ufunc__ = None

    def __neg__(self) -> "Expression":
        return mapped(lambda a: -a, self)

    def __abs__(self) -> "Expression":
        return mapped(abs, self)

    def __matmul__(self, other: Any) -> "Expression":
        return matmul(self, other)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __eq__(self, other: object) -> bool:
        # Python would compare identities, and a kernel would compute with False.
        if isinstance(other, Operand | Index | numbers.Real):
            raise UnsupportedError("blocks are compared by ttl.math.eq, ne, lt and gt")
        return NotImplemented

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise UnsupportedError("a block has no single truth value: choose with ttl.block.where")

    def __getitem__(self, key: Any) -> NoReturn:
        raise InvalidInputError("a block is used whole, and cannot be indexed")

    def __repr__(self) -> str:
        return f"a block of shape {self.shape}"


@dataclass(eq=False, repr=False)
class Expression(Operand, Wrapped):
    block: Block
    """It may be smaller than `shape`, where it is the same all along an axis."""
    shape: Sizes
    tiled: bool = True
    reduced: tuple[int, ...] = ()
    """Along these axes of a tile, only the first row or column has `block`. The rest has `rest`."""
    rest: Any = 0

    @property
    def value(self) -> "Expression":
        return self

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.block.kind

    @property
    def matrix(self) -> Shape:
        return matrix_of(self.shape, self.tiled)

    def read(self) -> Block:
        if not self.reduced:
            return self.block
        rows = self.matrix[0]
        lanes = (buffers.iota((1, TILE) if axis else (rows, 1), axis) for axis in self.reduced)
        is_first = reduce(operator.or_, lanes) & (TILE - 1) == 0
        return blocks.where(is_first, self.block, self.rest)

    def whole(self) -> Block:
        return blocks.broadcast(self.read(), self.matrix)

    def shown(self) -> tuple[Block, Shape]:
        return self.whole(), elements_of(self.shape, self.tiled)

    def variable(self, name: str, other: Any) -> "Expression | None":
        if not isinstance(other, Expression) or other.shape != self.shape:
            return None
        kind = blocks.common_kind(self.block, other.block)
        return Expression(
            Block("variable", (), self.matrix, kind, name=name), self.shape, self.tiled
        )

    def viewed(self, shape: Sizes, source: Callable[[list[Expr]], list[Expr]]) -> "Expression":
        """Whole tiles in another arrangement. `source` maps a new tile's index to an old one's."""
        tile = var("tile", math.prod(shape))
        position = linearize(source(delinearize(tile, shape)), self.shape)
        if position == tile and matrix_of(shape) == self.matrix:
            return replace(self, shape=shape)
        view = Block("view", (self.whole(),), matrix_of(shape), self.kind, position)
        return Expression(view, shape)

    def reshaped(self, shape: Sizes) -> "Expression":
        return self.viewed(shape, lambda index: delinearize(linearize(index, shape), self.shape))

    def stretched(self, shape: Sizes) -> "Expression":
        """Its tiles, repeated along its dimensions of size 1."""
        if self.shape[:-1] == shape[:-1] or math.prod(self.shape[:-1]) == 1:
            return Expression(_stretched(self.read(), self.matrix, matrix_of(shape)), shape)
        return self.viewed(
            shape, lambda at: [i if n > 1 else Expr() for i, n in zip(at, self.shape, strict=True)]
        )


def _stretched(block: Block, given: Shape, wanted: Shape) -> Block:
    shape = [
        new if size == old else size
        for size, old, new in zip(block.shape, given, wanted, strict=True)
    ]
    if block.shape == tuple(shape):
        return block
    return Block("copy", (block,), (shape[0], shape[1]), block.kind)


def value_of(operand: Any, what: str = "block math") -> Expression:
    current().expect(what, "compute")
    if not isinstance(operand, Operand):
        raise InvalidInputError(f"{what} takes a block, not {type(operand).__name__}")
    return operand.value


def tiled_value_of(operand: Any, what: str) -> Expression:
    if not (value := value_of(operand, what)).tiled:
        raise UnsupportedError(f"{what} takes blocks of tiles, and this one is row-major")
    return value


def mapped(function: Callable[..., Any], *operands: Any) -> Expression:
    """An elementwise function of `Block`s and numbers, on blocks of one shape and numbers."""
    is_number = [isinstance(each, numbers.Real | Index) for each in operands]
    values = [value_of(x) for x, plain in zip(operands, is_number, strict=True) if not plain]
    first = values[0] if values else value_of(operands[0])
    for value in values:
        if value.tiled != first.tiled and "constant" not in (value.block.op, first.block.op):
            raise InvalidInputError("a row-major block does not combine with a block of tiles")
        if value.shape != first.shape:
            raise InvalidInputError(
                f"the shapes {first.shape} and {value.shape} differ: use ttl.block.broadcast"
            )

    def on(parts: list[Any]) -> Block:
        given = iter(parts)
        pairs = zip(operands, is_number, strict=True)
        result = function(*(x if plain else next(given) for x, plain in pairs))
        return blocks.converted(result, first.kind if result.kind == "i1" else result.kind)

    tiled = all(value.tiled for value in values)
    forms = {value.reduced for value in values if value.reduced or value.block.op != "constant"}
    if len(forms) != 1 or not (reduced := forms.pop()):
        return Expression(on([value.read() for value in values]), first.shape, tiled)
    rests = [blocks.converted(v.rest, v.kind) if v.reduced else v.block for v in values]
    return Expression(on([v.block for v in values]), first.shape, True, reduced, on(rests))


def transpose(expr: Any) -> Expression:
    source = tiled_value_of(expr, "a transpose")
    if len(source.shape) != 2:
        raise InvalidInputError(f"a transpose takes two dimensions, not the shape {source.shape}")
    return Expression(source.read().T, source.shape[::-1])


def matmul(a: Any, b: Any, *, transpose_rhs: bool = False) -> Expression:
    a, b = tiled_value_of(a, "@"), transpose(b) if transpose_rhs else tiled_value_of(b, "@")
    rank = max(len(a.shape), len(b.shape))
    lhs, rhs = ((1,) * (rank - len(x.shape)) + x.shape for x in (a, b))
    batch = tuple(map(max, lhs[:-2], rhs[:-2]))
    fits = all(n in (1, size) for x in (lhs, rhs) for n, size in zip(x, batch, strict=False))
    if min(len(a.shape), len(b.shape)) < 2 or lhs[-1] != rhs[-2] or not fits:
        raise InvalidInputError(f"cannot multiply the shapes {a.shape} and {b.shape}")
    count = math.prod(batch) if math.prod(rhs[:-2]) > 1 else 1
    left = a.reshaped(lhs).stretched((*batch, *lhs[-2:]))
    right = b.reshaped(rhs).stretched((*batch, *rhs[-2:])) if count > 1 else b
    return Expression(blocks.matmul(left.whole(), right.whole(), count), (*batch, lhs[-2], rhs[-1]))
