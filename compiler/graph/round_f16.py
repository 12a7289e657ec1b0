"""Decides where f16 values, which f32 carries, are rounded.

Expects `@main` as the frontend leaves it: `round_f16` after arithmetic, and `to_f16` for an
explicit narrowing. Leaves neither. A rounding is dropped if the value goes only through smooth
arithmetic to other roundings, and an explicit one only on its way into the matrix unit. The rest
are spelled out.

    %1 = graph.map "round_f16"(%0)
    %2 = graph.map "exp"(%1)          =>   %2 = graph.map "exp"(%0)
    %3 = graph.map "round_f16"(%2)         %3 = ...
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.graph.builder import Builder
from ttc.dialects import graph

_ROUNDINGS = ("round_f16", "to_f16")
_SMOOTH = {"add", "sub", "mul", "div", "neg", "abs", "max", "min", "select"}
_SMOOTH |= {"exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh", "logistic", "erf", "erfc"}
_SUMS = (graph.ReduceOp, graph.ContractOp, graph.ScanOp)
_LINEAR = (graph.ViewOp, graph.CopyOp, *_SUMS)
_DROPPED_BITS = 13
_EXPONENT, _SIGN = 0xFF << 23, 1 << 31
_LEAST_NORMAL, _OVERFLOW = 127 - 14 << 23, 127 + 16 << 23
_HEADROOM = 2.0**112
"""Times this, what overflows f16 overflows f32."""


def _rounded_later(block: Block) -> set[SSAValue]:
    """The values that show only through a later rounding."""
    found = set[SSAValue]()

    def hides(op: Operation) -> bool:
        fn = op.fn.data if isinstance(op, graph.MapOp) else None
        is_smooth = fn in _SMOOTH or isinstance(op, _LINEAR)
        return fn in _ROUNDINGS or (is_smooth and op.results[0] in found)

    for op in reversed(block.ops):
        found.update(v for v in op.results if all(hides(use.operation) for use in v.uses))
    return found


def _is_operand(value: SSAValue) -> bool:
    """Whether only products take it, at once or through views."""
    users = [use.operation for use in value.uses]
    for op in users:
        if isinstance(op, graph.ViewOp):
            users += [use.operation for use in op.result.uses]
    return all(isinstance(op, graph.ViewOp | graph.ContractOp) for op in users)


def _is_sum(value: SSAValue) -> bool:
    while isinstance(op := value.owner, graph.ViewOp):
        value = op.source
    return isinstance(op, _SUMS)


class RoundF16:
    def __init__(self, block: Block, drops: bool) -> None:
        self.build = Builder(block)
        self.hidden = _rounded_later(block) if drops else set()

    def visit(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, graph.MapOp) or op.fn.data not in _ROUNDINGS:
            return None
        [x] = op.args
        # JAX widens what it sums, and narrows the total.
        is_explicit = op.fn.data == "to_f16" and not _is_sum(x)
        if op.result in self.hidden and (not is_explicit or _is_operand(op.result)):
            return x
        if isinstance(x.owner, graph.ContractOp):
            return self._ties_away(x)
        rounded = self._ties_even(x)
        if op.fn.data == "round_f16":
            return rounded
        sign = self.build.map("and", self._word(x), _SIGN)
        return self._float(self.build.map("or", self._word(rounded), sign))

    def _word(self, x: SSAValue) -> SSAValue:
        return self.build.map("bitcast", x, dtype="i32")

    def _float(self, word: SSAValue) -> SSAValue:
        return self.build.map("bitcast", word, dtype="f32")

    def _ties_even(self, x: SSAValue) -> SSAValue:
        """In a sum with 1.5 times a power of two, the adder rounds off the bits that must go."""
        build = self.build
        exponent = build.map("and", self._word(x), _EXPONENT)
        exponent = build.map("min", build.map("max", exponent, _LEAST_NORMAL), _OVERFLOW)
        big = self._float(build.map("add", exponent, _DROPPED_BITS << 23 | 1 << 22))
        return self._overflowed(build.map("sub", build.map("add", x, big), big))

    def _ties_away(self, x: SSAValue) -> SSAValue:
        """In one slot of DST. The carry could spoil a NaN, but the matrix unit gives none."""
        build = self.build
        word = build.map("add", self._word(x), 1 << _DROPPED_BITS - 1)
        x = self._float(build.map("and", word, -1 << _DROPPED_BITS))
        # The last bit of 0.75 is the least denormal of f16.
        return self._overflowed(build.map("sub", build.map("add", x, 0.75), 0.75))

    def _overflowed(self, x: SSAValue) -> SSAValue:
        return self.build.map("mul", self.build.map("mul", x, _HEADROOM), 1 / _HEADROOM)


@dataclass(frozen=True)
class RoundF16Pass(ModulePass):
    name = "round-f16"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        maps = (each for each in op.walk() if isinstance(each, graph.MapOp))
        for block in dict.fromkeys(each.parent for each in maps if each.fn.data in _ROUNDINGS):
            assert block is not None
            rewrite = RoundF16(block, drops=self.opt_level > 0)
            rewrite.build.rewrite(rewrite.visit)
