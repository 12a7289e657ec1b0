"""Integers and conditions that only a running kernel knows: core coordinates and loop counters."""

import itertools
import math
import operator
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ttc.dialects.index import INT_MAX, Clamp, Div, Expr, Mod, Read, Var, linearize, of, var
from ttc.runtime.errors import InvalidInputError, UnsupportedError


@dataclass(frozen=True)
class Product:
    """The key of a variable that stands for what index expressions cannot say."""

    factors: tuple[Expr, Expr]


@dataclass(frozen=True)
class Lookup:
    """The key of a variable that is one entry of a table."""

    table: bytes
    position: Expr


class Datum:
    """The key of a variable that a tensor's data decides."""


class DependsOnData(Exception):
    pass


def evaluate(expr: Expr, values: Mapping[Hashable, int]) -> int:
    total = expr.constant
    for atom, factor in expr.terms.items():
        if isinstance(atom, Var | Read):
            key = atom.key
            if isinstance(key, Product):
                value = evaluate(key.factors[0], values) * evaluate(key.factors[1], values)
            elif isinstance(key, Lookup):
                value = key.table[evaluate(key.position, values)]
            elif isinstance(key, Datum):
                raise DependsOnData
            else:
                value = values[key]
        else:
            value = evaluate(atom.value, values)
            if isinstance(atom, Div):
                value //= atom.by
            elif isinstance(atom, Mod):
                value %= atom.by
            elif isinstance(atom, Clamp):
                value = min(max(value, atom.low), atom.high)
        total += factor * value
    return total


def is_integer(value: object) -> bool:
    return isinstance(value, Index) or (
        hasattr(value, "__index__") and not getattr(value, "ndim", 0)
    )


def expr_of(value: Any, what: str = "this") -> Expr:
    if isinstance(value, Index):
        return value.expr
    if not is_integer(value):
        raise InvalidInputError(f"{what} must be an integer, not {type(value).__name__}")
    return Expr(operator.index(value))


def number(expr: Expr) -> "Index | int":
    return Index(expr) if expr.terms else expr.constant


def _times(a: Expr, b: Expr) -> Expr:
    if not a.terms or not b.terms:
        return b * a.constant if not a.terms else a * b.constant
    bounded = min(a.low, b.low) >= 0 and a.high * b.high < INT_MAX
    key = Product((a, b))
    return var(key, a.high * b.high + 1) if bounded else of(Read(key, ()))


def lookup(entries: Mapping[tuple[int, ...], int], point: Sequence[Expr]) -> Expr:
    """The entry at `point`, if there is one. It takes a table only if no linear function fits."""
    keys, values = np.array([*entries]), np.array([*entries.values()], np.int64)
    tabled = None
    for count in range(len(point) + 1):
        for axes in map(list, itertools.combinations(range(len(point)), count)):
            if len({(*key[axes], value) for key, value in zip(keys, values, strict=True)}) > len(
                {(*key[axes],) for key in keys}
            ):
                continue
            steps = keys[:, axes] - keys[0, axes]
            slopes = np.linalg.lstsq(steps, values - values[0])[0].round().astype(np.int64)
            if (steps @ slopes == values - values[0]).all():
                pairs = zip(axes, slopes.tolist(), strict=True)
                return sum(
                    ((point[a] - int(keys[0, a])) * n for a, n in pairs), Expr(int(values[0]))
                )
            tabled = tabled or axes
    assert tabled
    table = np.zeros(keys[:, tabled].max(axis=0) + 1, np.int64)
    table[tuple(keys[:, tabled].T)] = values - values.min()
    position = linearize([point[axis] for axis in tabled], table.shape).clamp(0, table.size - 1)
    total = Expr(int(values.min()))
    for shift in range(0, int(table.max()).bit_length(), 8):
        digits = (table >> shift).astype(np.uint8)
        total += var(Lookup(digits.tobytes(), position), int(digits.max()) + 1) * (1 << shift)
    return total


def _divisor(by: Expr) -> int:
    if by.terms or by.constant < 1:
        raise UnsupportedError("a divisor must be positive, and known when the kernel is compiled")
    return by.constant


def condition(*tests: Expr) -> "Index | bool":
    """Whether none of `tests` is negative."""
    if any(test.high < 0 for test in tests):
        return False
    open_tests = tuple(test for test in tests if test.low < 0)
    if not open_tests:
        return True
    flags = sum(((test + 1).clamp(0, 1) for test in open_tests), Expr())
    return Index((flags - len(open_tests) + 1).clamp(0, 1), open_tests)


def _both_bits(a: Expr, b: Expr) -> Expr:
    if not b.terms and b.constant >= 0:
        bits = (1 << n for n in range(b.constant.bit_length()) if b.constant >> n & 1)
        return sum((a // bit % 2 * bit for bit in bits), Expr()).recombined()
    if min(a.low, b.low) < 0 or max(a.high, b.high) > 1:
        raise UnsupportedError("&, | and ^ take two conditions, or a constant that is not negative")
    return _times(a, b)


def _operator(compute: Any, swapped: bool = False) -> Any:
    def method(self: "Index", other: object) -> object:
        if isinstance(other, float):
            raise UnsupportedError(
                "a number that changes as the kernel runs is an integer: "
                "combine it with a block first, as in `block * i * 0.5`"
            )
        if not is_integer(other):
            return NotImplemented
        pair = (expr_of(other), self.expr) if swapped else (self.expr, expr_of(other))
        result = compute(*pair)
        return number(result) if isinstance(result, Expr) else result

    return method


def _operators(compute: Any) -> tuple[Any, Any]:
    return _operator(compute), _operator(compute, swapped=True)


class Index:
    def __init__(self, expr: Expr, tests: tuple[Expr, ...] = ()) -> None:
        self.expr, self._tests = expr, tests

    @property
    def tests(self) -> tuple[Expr, ...]:
        """It is true if none of these is negative."""
        size = self.expr if self.expr.low >= 0 else expr_of(abs(self))
        return self._tests or (size - 1,)

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(_times)
    __floordiv__, __rfloordiv__ = _operators(lambda a, b: a // _divisor(b))
    __mod__, __rmod__ = _operators(lambda a, b: a % _divisor(b))
    __divmod__ = _operator(lambda a, b: (number(a // _divisor(b)), number(a % _divisor(b))))
    __lshift__ = _operator(lambda a, b: a * (1 << _divisor(b + 1) - 1))
    __rshift__ = _operator(lambda a, b: a // (1 << _divisor(b + 1) - 1))
    __and__ = __rand__ = _operator(_both_bits)
    __or__ = __ror__ = _operator(lambda a, b: a + b - _both_bits(a, b))
    __xor__ = __rxor__ = _operator(lambda a, b: a + b - _both_bits(a, b) * 2)
    __lt__ = _operator(lambda a, b: condition(b - a - 1))
    __le__ = _operator(lambda a, b: condition(b - a))
    __gt__ = _operator(lambda a, b: condition(a - b - 1))
    __ge__ = _operator(lambda a, b: condition(a - b))
    __eq__ = _operator(lambda a, b: condition(a - b, b - a))
    __ne__ = _operator(lambda a, b: negation(condition(a - b, b - a)))

    def __neg__(self) -> "Index":
        return Index(-self.expr)

    def __abs__(self) -> "Index | int":
        return greater(self, -self)

    def __bool__(self) -> NoReturn:
        raise UnsupportedError(
            "this value is known only as the kernel runs, and Python needs it to compile the "
            "kernel. A loop over a list or a tuple is unrolled, and gives plain values"
        )

    __index__ = __float__ = __hash__ = __bool__

    def __repr__(self) -> str:
        return "a number that changes as the kernel runs"


def negation(value: Any) -> Index | bool:
    if not isinstance(value, Index):
        return not value
    if len(value.tests) == 1:
        return condition(-1 - value.tests[0])
    return condition(-value.expr)


def greater(a: Any, b: Any) -> Index | int:
    difference = expr_of(a) - expr_of(b)
    return number(expr_of(b) + difference.clamp(0, min(max(difference.high, 0), INT_MAX)))


def chosen(test: Index, yes: Any, no: Any) -> Index | int:
    flag = expr_of(condition(*test.tests))
    return number(expr_of(no) + _times(flag, expr_of(yes) - expr_of(no)))


def is_among(cores: Collection[tuple[int, ...]], grid: tuple[int, int]) -> Index | bool:
    point = var("x", grid[0]), var("y", grid[1])
    sides = [range(min(side), max(side) + 1) for side in zip(*cores, strict=True)]
    if len(cores) == math.prod(map(len, sides)):
        pairs = zip(point, sides, strict=True)
        return condition(*(t for at, side in pairs for t in (at - side[0], side[-1] - at)))
    flags = {core: int(core in cores) for core in itertools.product(*map(range, grid))}
    return condition(lookup(flags, point) - 1)
