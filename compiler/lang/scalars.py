"""Single floats, which a reader or a writer takes from a block, compares and puts in a block."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.indices import Datum, Index
from ttc.compiler.lang.statements import Statement
from ttc.dialects.index import Expr, Read, of, var
from ttc.runtime.errors import InvalidInputError, UnsupportedError

Point = tuple[Expr, Expr]


@dataclass(eq=False)
class Load(Statement, Datum):
    """The float32 bits of the element at a row and a column of a block."""

    value: Block
    point: Point


@dataclass(eq=False)
class Put(Statement):
    """bfloat16 takes the upper half of the bits, as in TT-Lang."""

    value: Block
    point: Point
    bits: Expr


@dataclass(eq=False)
class Compare(Statement, Datum):
    fn: str
    sides: tuple[Expr, Expr]


@dataclass(eq=False)
class Keep(Statement):
    """A loop or a branch carries a scalar in a word of L1."""

    scalar: "Scalar"
    bits: Expr


@dataclass(eq=False)
class Recall(Statement, Datum):
    scalar: "Scalar"


def _comparison(fn: str) -> Callable[["Scalar", Any], Any]:
    return lambda self, other: Index(var(Compare(fn, (self.expr, bits_of(other))), 2))


class Scalar:
    """One without a `load` is a variable."""

    def __init__(self, load: Load | None = None) -> None:
        self._load = load

    @property
    def expr(self) -> Expr:
        """Its bits, at this point of the kernel."""
        return of(Read(self._load or Recall(self), ()))

    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_comparison, ("eq", "ne"))
    __hash__ = object.__hash__

    def _refuse(self, *_: Any) -> NoReturn:
        raise UnsupportedError("an element can be compared, printed and written, and no more")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = _refuse
    __truediv__ = __rtruediv__ = __bool__ = __float__ = __format__ = _refuse


def is_scalar(value: Any) -> bool:
    return isinstance(value, Scalar | numbers.Real)


def bits_of(value: Any) -> Expr:
    if not is_scalar(value):
        raise InvalidInputError(f"expected an element of a block or a constant, not {value!r}")
    if isinstance(value, Scalar):
        return value.expr
    with np.errstate(over="ignore"):
        return Expr(int(np.float32(value).view(np.uint32)))
