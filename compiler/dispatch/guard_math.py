"""Makes up for what the SFPU's functions get wrong or lack.

Expects dispatches as keep-bits leaves them, whose functions mean what they do in StableHLO. Leaves
only functions that the SFPU has, used only where it is right. NaN is guarded only where it can
show.

    %1 = block.map "logistic"(%0)   =>   %1 = block.map "logistic"(%0)
                                         %2 = block.map "isnan"(%0)
                                         %3 = block.map "select"(%2, %0, %1)
"""

import math
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch import softmax
from ttc.compiler.dispatch.builder import (
    Builder,
    dispatches,
    function_of,
    number_of,
    source_of,
    stepped,
    watched,
)
from ttc.dialects import block, elements
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.hardware.cards import CARDS, Card

_NAN = {"max": "0x7fc00000", "min": "0xffc00000"}
"""The SFPU orders by sign and magnitude, so only a NaN of the right sign wins."""
_SIGN = 0x80000000
_LEAST = -(2**31)
_LARGE = 2.0**100
_LARGE_ANGLE = 2.0**13
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E410
"""The first 192 bits of 1 / (2 pi)."""
_ERFC = (
    -1.2567366,
    -0.30399472,
    0.17022087,
    0.14675327,
    0.1770182,
    -0.19743961,
    -0.08175986,
    0.0807466,
)
"""From the first power up: a least-squares fit for |x| up to 10, where erfc leaves f32."""


def _is_moderate(value: SSAValue) -> bool:
    """Whether `value` is at most 2^100, or infinite: a root, or a sum of a softmax's terms."""
    value = softmax.unpadded(value)
    if function_of(value) in ("sqrt", "cbrt") or softmax.is_term(value):
        return True
    if function_of(value) in ("add", "mul", "max") and isinstance(op := value.owner, block.MapOp):
        others = [arg for arg in op.args if not abs(number_of(arg) or math.inf) <= 1]
        return len(others) == 1 and _is_moderate(others[0])
    sums = isinstance(value.owner, block.DstReduction | block.ReduceWithinOp | block.TransposeOp)
    return (sums or function_of(value) == "convert") and _is_moderate(source_of(value))


def _is_arithmetic(value: SSAValue) -> bool:
    """Whether any NaN in it comes from the SFPU's multiply and add."""
    op = value.owner
    return isinstance(op, block.MapOp) and op.fn.data in ("add", "sub", "mul")


class GuardMath:
    def __init__(self, dispatch: DispatchOp, fast: bool, card: Card) -> None:
        self.build, self.fast, self.card = Builder(dispatch), fast, card
        self.map = self.build.map
        self.watched, self.stepped = watched(dispatch), stepped(dispatch)

    def visit(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, block.MapOp | block.DstReduction):
            return None
        fn, args, dtype = op.fn.data, op.operands, tiles_of(op.result).dtype
        x, shows = args[0], op.result in self.watched
        if fn == "convert" and dtype == "i1":
            return self.map("ne", x, 0)
        if fn in ("div", "rem") and dtype == "i32" and not self.card.divides_least_integer:
            return self._divide_integers(fn, *args)
        if dtype not in elements.FLOATS:
            return None
        if fn == "div" and isinstance(op, block.MapOp):
            return self._divide(op, shows)
        if fn == "atan2":
            return self._angle(*args)
        if fn == "erfc":
            return self._erfc(x)
        if fn == "pow":
            return self._power(*args)
        if fn in ("sin", "cos", "tan"):
            return self.map(fn, self._small_angle(x))
        if not shows:
            return None
        if isinstance(op, block.DstReduction):
            return None if fn == "add" else self.build.like(op, [self._winning(x, fn)], dtype)
        if fn in _NAN:
            return self.map(fn, *(self._winning(arg, fn) for arg in args))
        if fn in ("logistic", "erf"):
            return self.map("select", self.map("isnan", x), x, self.map(fn, x))
        if fn == "convert" and dtype == "bf16":
            # Rounding adds to the bits, and the carry out of a NaN's would change its sign.
            return self.build.convert(self._winning(x, "max"), dtype)
        return None

    def _winning(self, x: SSAValue, fn: str) -> SSAValue:
        number = number_of(x)
        if number is not None and not math.isnan(number):
            return x
        if self.card.has_one_nan and fn == "max":
            return x if _is_arithmetic(x) else self.map("add", x, -0.0)
        if self.card.has_one_nan:
            return self.map("neg", self.map("sub", -0.0, x))
        return self.map("select", self.map("isnan", x), _NAN[fn], x)

    def _divide(self, op: block.MapOp, shows: bool) -> SSAValue | None:
        """A product is several times cheaper, where it is exact or its last bit cannot show."""
        (a, b), times = op.args, partial(self.map, "mul", accuracy=op.accuracy)
        number, dims = number_of(b), tiles_of(b).dims
        shows = shows or op.result in self.stepped
        if number is not None and 1 / _LARGE < abs(number) < _LARGE:
            exact = abs(math.frexp(number)[0]) == 0.5
            return times(a, 1 / number) if exact or not shows else None
        if shows:
            return None
        if not isinstance(b.owner, block.BroadcastOp):
            return self.map("recip", b) if number_of(a) == 1 else None
        b = source_of(b)
        if self.fast or _is_moderate(b):
            return times(a, self.build.fit(self.map("recip", b), dims))
        # The reciprocal of the very largest numbers is flushed to zero.
        large = self.map("gt", self.map("abs", b), _LARGE)
        scale = self.map("select", large, 2.0**-32, self.build.splat(1, "f32", tiles_of(b).dims))
        inverse = self.build.fit(self.map("recip", self.map("mul", b, scale)), dims)
        return times(self.map("mul", a, inverse), self.build.fit(scale, dims))

    def _divide_integers(self, fn: str, a: SSAValue, b: SSAValue) -> SSAValue:
        """Neither operand may be -2^31. Such a dividend is moved toward zero by one divisor."""
        m, number = self.map, number_of(b)
        is_least, is_usual = m("eq", a, _LEAST), number not in (None, _LEAST)
        divisor = b if is_usual else m("select", by_least := m("eq", b, _LEAST), 1, b)
        step = m("select", is_least, m("or", m("shr", divisor, 31), 1), 0)
        result = m(fn, m("add", a, m("mul", step, divisor)), divisor)
        if fn == "div":
            result = m("sub", result, step)
        if is_usual:
            return result
        own = self.build.convert(is_least, "i32") if fn == "div" else m("select", is_least, 0, a)
        return m("select", by_least, own, result)

    def _angle(self, y: SSAValue, x: SSAValue) -> SSAValue:
        """The SFPU's is wrong for the largest operands, and does not see the sign of a zero `y`."""
        build, m = self.build, self.map
        large = m("gt", m("max", m("abs", y), m("abs", x)), _LARGE)
        angle = m("atan2", *(m("select", large, m("mul", side, 2.0**-32), side) for side in (y, x)))
        size = m("and", build.bitcast(angle, "ui32"), _SIGN - 1)
        return build.bitcast(m("or", size, m("and", build.bitcast(y, "ui32"), _SIGN)), "f32")

    def _erfc(self, x: SSAValue) -> SSAValue:
        """`t * exp(p(1 - t) - x * x)` for `t = 2 / (2 + |x|)`, which holds far into the tail."""
        m = self.map
        t = m("recip", m("add", m("mul", m("abs", x), 0.5), 1))
        rest = m("sub", 1, t)
        power = m("mul", rest, _ERFC[-1])
        for coefficient in reversed(_ERFC[:-1]):
            power = m("mul", m("add", power, coefficient), rest)
        tail = m("mul", t, m("exp", m("sub", power, m("mul", x, x))))
        return m("select", m("lt", x, 0), m("sub", 2, tail), tail)

    def _power(self, x: SSAValue, y: SSAValue) -> SSAValue:
        """The SFPU's is right for a positive base and a result well inside the range of f32."""
        m = self.map
        if (number := number_of(y)) in (2, 3, 4):
            square = m("mul", x, x)
            return square if number == 2 else m("mul", square, x if number == 3 else square)
        size = m("abs", x)
        exponent = m("mul", y, m("log", size))
        result = m("select", m("lt", m("abs", exponent), 80), m("pow", size, y), m("exp", exponent))
        result = m("select", m("and", m("eq", size, 1), m("eq", y, y)), 1, result)
        whole, half = m("eq", m("trunc", y), y), m("mul", y, 0.5)
        odd = m("and", whole, m("ne", m("trunc", half), half))
        negative = m("lt", self.build.bitcast(x, "i32"), 0)
        result = m("select", m("and", negative, odd), m("neg", result), result)
        real = m("or", whole, m("or", m("ge", x, 0), m("eq", size, math.inf)))
        result = m("select", real, result, _NAN["max"])
        return m("select", m("or", m("eq", y, 0), m("eq", x, 1)), 1, result)

    def _small_angle(self, x: SSAValue) -> SSAValue:
        """The same angle, within what the SFPU can reduce.

        For `x = significand * 2**e`, the fraction of a turn is the significand times the bits of
        1 / (2 pi) from the e-th on, in 32-bit integers whose overflow drops the whole turns.
        """
        build, m = self.build, self.map
        bits = build.bitcast(x, "ui32")
        significand = m("or", m("and", bits, 0x7FFFFF), 0x800000)
        # With a word of zeros before the constant, e = -32 is its bit 0.
        start = m("sub", m("and", m("shr", bits, 23), 0xFF), 150 - 32)
        words = [0, *(_TURNS_PER_RADIAN >> shift & 0xFFFFFFFF for shift in range(160, -1, -32))]

        def word(first: int) -> SSAValue:
            chosen = build.splat(words[first], "ui32", tiles_of(x).dims)
            for skipped in range(1, 5):
                chosen = m("select", m("ge", start, 32 * skipped), words[first + skipped], chosen)
            return chosen

        shift = m("and", start, 31)
        upper, lower = (
            m(
                "or",
                m("shl", word(n), shift),
                m("shr", m("shr", word(n + 1), 1), m("xor", shift, 31)),
            )
            for n in (0, 1)
        )
        top, high = m("shr", significand, 8), m("shr", lower, 16)
        turns = m("add", m("mul", significand, upper), m("shr", m("mul", top, high), 8))
        turns = m("add", turns, m("shr", m("mul", m("and", significand, 0xFF), high), 16))
        turns = m("add", turns, m("shr", m("mul", top, m("and", lower, 0xFFFF)), 24))
        angle = m("mul", build.convert(build.bitcast(turns, "i32"), "f32"), math.tau / 2**32)
        angle = m("add", m("select", m("lt", x, 0), m("neg", angle), angle), m("sub", x, x))
        return m("select", m("lt", m("abs", x), _LARGE_ANGLE), x, angle)


@dataclass(frozen=True)
class GuardMathPass(ModulePass):
    name = "guard-math"
    precision: str = "default"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE):
            guard = GuardMath(dispatch, self.precision == "fast", CARDS[self.target])
            guard.build.rewrite(guard.visit)
