"""Finds the activations that JAX spells out, and uses the SFPU's own.

Expects dispatches as keep-bits leaves them. Leaves logistic wherever it was spelled, and relu, silu
and both gelus where only bf16 sees them: the SFPU's treat NaN and the far tails differently.

A spelling is multiplied out into a polynomial in its argument and in one function of a polynomial,
so the order and grouping of its terms do not matter.

    x * (0.5 * (1 + tanh(0.7979 * (x + 0.044715 * x * x * x))))   =>   gelu_tanh(x)
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import (
    Builder,
    dispatches,
    function_of,
    number_of,
    precise,
    source_of,
)
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit

Polynomial = dict[tuple[int, int], float]
"""The coefficient of each pair of powers: of the argument, and of the inner function."""

_HALF_X = {(1, 0): 0.5, (1, 1): 0.5}
_ROOT = math.sqrt(2 / math.pi)
_FORMS: list[tuple[str, Polynomial, str, Polynomial]] = [
    ("gelu_tanh", _HALF_X, "tanh", {(1, 0): _ROOT, (3, 0): _ROOT * 0.044715}),
    ("gelu", _HALF_X, "erf", {(1, 0): math.sqrt(0.5)}),
    ("gelu", {(1, 1): 0.5}, "erfc", {(1, 0): -math.sqrt(0.5)}),
    ("silu", {(1, 1): 1.0}, "logistic", {(1, 0): 1.0}),
]
_INNER = {fn for _, _, fn, _ in _FORMS}
_TOLERANCE = 2**-14  # The constants may have been typed to four places.
_BF16_TOLERANCE = 2**-7
_DEPTH = 10


class Expansion:
    """Raises LookupError for what is not of that form."""

    def __init__(self, argument: SSAValue) -> None:
        self.argument = argument
        self.inner: tuple[str, Polynomial] | None = None
        self.tolerance = 0.0

    def of(self, value: SSAValue, depth: int = _DEPTH) -> Polynomial:
        if value is self.argument:
            return {(1, 0): 1.0}
        if (number := number_of(value)) is not None:
            return {(0, 0): number}
        op = value.owner
        if not isinstance(op, block.MapOp) or not depth:
            raise LookupError
        fn, (first, *rest) = op.fn.data, (self.of(arg, depth - 1) for arg in op.args)
        if fn in _INNER and self.inner in (None, (fn, first)):
            self.inner = (fn, first)
            self.tolerance = _BF16_TOLERANCE if op.accuracy else _TOLERANCE
            return {(0, 1): 1.0}
        if fn == "neg":
            return {powers: -factor for powers, factor in first.items()}
        if fn == "div" and rest[0].keys() == {(0, 0)} and rest[0][0, 0]:
            return {powers: factor / rest[0][0, 0] for powers, factor in first.items()}
        result: Polynomial = defaultdict(float)
        if fn == "add":
            for powers, factor in (*first.items(), *rest[0].items()):
                result[powers] += factor
        elif fn == "mul":
            for (i, j), a in first.items():
                for (k, m), b in rest[0].items():
                    result[i + k, j + m] += a * b
        else:
            raise LookupError
        return dict(result)


def _close(found: Polynomial, wanted: Polynomial, tolerance: float) -> bool:
    return found.keys() == wanted.keys() and all(
        math.isclose(found[powers], factor, rel_tol=tolerance) for powers, factor in wanted.items()
    )


def _factors(value: SSAValue, depth: int = 3) -> list[SSAValue]:
    op = value.owner
    if depth and isinstance(op, block.MapOp) and op.fn.data in ("mul", "div"):
        return [value, *(factor for arg in op.args for factor in _factors(arg, depth - 1))]
    return [value] if number_of(value) is None else []


class RecogniseFunctions:
    def __init__(self, dispatch: DispatchOp) -> None:
        self.build, self.precise = Builder(dispatch), precise(dispatch)

    def visit(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, block.MapOp) or tiles_of(op.result).dtype != "f32":
            return None
        fn, coarse = op.fn.data, op.result not in self.precise
        instead = partial(self.build.map, accuracy=op.accuracy)
        if fn == "div" and (x := _logistic_argument(op.args[1])):
            if number_of(op.args[0]) == 1:
                return instead("logistic", x)
            return instead("silu", x) if coarse and op.args[0] is x else None
        if fn == "max" and coarse and (x := _beside(op, 0)):
            return instead("relu", x)
        found = self._activation(op.result) if fn in ("mul", "div") and coarse else None
        return instead(*found) if found else None

    def _activation(self, product: SSAValue) -> tuple[str, SSAValue] | None:
        for x in _factors(product)[1:]:
            expansion = Expansion(x)
            try:
                outer = expansion.of(product)
            except LookupError:
                continue
            for name, wanted, fn, argument in _FORMS:
                inner = expansion.inner
                same = inner and inner[0] == fn and _close(inner[1], argument, expansion.tolerance)
                if same and _close(outer, wanted, 0):
                    return name, x
        return None


def _beside(op: block.MapOp, number: float) -> SSAValue | None:
    """The other operand, if one is `number`."""
    a, b = op.args
    return a if number_of(b) == number else b if number_of(a) == number else None


def _logistic_argument(divisor: SSAValue) -> SSAValue | None:
    """The x of `1 + exp(-x)`."""
    op = divisor.owner
    power = _beside(op, 1) if isinstance(op, block.MapOp) and op.fn.data == "add" else None
    if power and function_of(power) == "exp" and function_of(source_of(power)) == "neg":
        return source_of(source_of(power))
    return None


@dataclass(frozen=True)
class RecogniseFunctionsPass(ModulePass):
    name = "recognise-functions"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE) if self.opt_level else ():
            rewrite = RecogniseFunctions(dispatch)
            rewrite.build.rewrite(rewrite.visit)
