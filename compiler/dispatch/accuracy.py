"""Which values of a dispatch may lose bits on their way to a bf16 result.

A loss is harmless while it stays a small share of each value that follows. Products, quotients and
sums of one sign keep it so. A difference can cancel down to it, and `exp` turns it from a share of
its argument into a share of its result. A power multiplies it by the exponent. A product at a low
fidelity has no such bits to lose.
"""

from collections.abc import Mapping

from xdsl.ir import Operation, SSAValue

from ttc.compiler.dispatch.builder import function_of, number_of, precise
from ttc.dialects import block, elements
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp

_PASSES_ON = (block.BroadcastOp, block.TransposeOp, block.PackOp, block.MaskOp)
_CHOOSES = ("select", "max", "min", "relu", "neg", "abs")
_KEEPS_RELATIVE_ERROR = (
    *_CHOOSES,
    "convert",
    "mul",
    "div",
    "recip",
    "sqrt",
    "rsqrt",
    "tanh",
    "erf",
)
_NEVER_NEGATIVE = ("exp", "abs", "sqrt", "rsqrt", "logistic", "erfc", "relu")
_KEEPS_SIGN = ("select", "max", "min", "convert", "add", "mul", "div", "recip", "tanh", "erf")
_HIGHEST_POWER = 3


def _function(op: Operation) -> str | None:
    return (
        op.fn.data
        if isinstance(op, block.MapOp | block.DstReduction | block.ReduceWithinOp)
        else None
    )


def _floats(op: Operation) -> list[SSAValue]:
    build = (value for value in op.operands if isinstance(value.type, block.TilesType))
    return [value for value in build if tiles_of(value).dtype in elements.FLOATS]


def is_declared_bf16(value: SSAValue) -> bool:
    """Whether the source asks no more than bf16 of a value that a register holds in f32."""
    return isinstance(op := value.owner, block.MapOp | block.Reduction) and bool(op.accuracy)


def _power(value: SSAValue, powers: Mapping[SSAValue, float]) -> float:
    """A bound on the power of `value` in what is stored or packed, given those of its users."""
    as_factor, otherwise = 0.0, 0.0
    for op in (use.operation for use in value.uses):
        power = 1 if isinstance(op, block.StoreOp | block.PackOp) else powers[op.results[0]]
        if _function(op) in ("mul", "div"):
            as_factor += power
        else:
            otherwise = max(otherwise, power / 2 if _function(op) in ("sqrt", "rsqrt") else power)
    return max(as_factor, otherwise)


class AccuracyAnalysis:
    def __init__(self, dispatch: DispatchOp, lossy_products: bool = False) -> None:
        self.never_negative: set[SSAValue] = set()
        self.short: set[SSAValue] = set()
        """The values that have no more bits than a bf16, and so none to lose."""
        self.coarse: set[SSAValue] = set()
        """The `lossy_products` and their maxima, whose errors exceed what the matrix unit drops."""
        self.tolerant: set[SSAValue] = set()
        """The values that may be off by a unit in the last place of a bf16."""
        ops = [op for op in dispatch.body.ops if op.results]
        for op in ops:
            self.never_negative.update(op.results if self._is_never_negative(op) else ())
            self.short.update(op.results if self._is_short(op) else ())
            self.coarse.update(op.results if lossy_products and self._is_coarse(op) else ())
        exact = precise(dispatch)
        powers: dict[SSAValue, float] = {}
        for value in (op.results[0] for op in reversed(ops)):
            powers[value] = 1 if is_declared_bf16(value) else _power(value, powers)
            harmless = all(self.tolerates(use.operation, use.index) for use in value.uses)
            harmless &= powers[value] <= _HIGHEST_POWER
            if value not in exact and (harmless or is_declared_bf16(value)):
                self.tolerant.add(value)

    def _is_never_negative(self, op: Operation) -> bool:
        fn, args = _function(op), _floats(op)
        if (number := number_of(op.results[0])) is not None:
            return number >= 0
        if fn in _NEVER_NEGATIVE or (function_of(op.results[0]) == "mul" and len(set(args)) == 1):
            return True
        keeps = fn in _KEEPS_SIGN or isinstance(op, _PASSES_ON)
        return keeps and bool(args) and self.never_negative.issuperset(args)

    def _is_short(self, op: Operation) -> bool:
        [value], args = op.results, _floats(op)
        if tiles_of(value).dtype == "bf16":
            return True
        if isinstance(op, block.SplatOp):
            return not elements.to_word(op.value.data, tiles_of(value).dtype) & 0xFFFF
        keeps = _function(op) in (*_CHOOSES, "convert") or isinstance(op, _PASSES_ON)
        return keeps and bool(args) and self.short.issuperset(args)

    def _is_coarse(self, op: Operation) -> bool:
        if isinstance(op, block.ContractOp):
            return True
        args = [value for value in _floats(op) if number_of(value) is None]
        keeps = _function(op) in ("max", "select") or isinstance(op, _PASSES_ON)
        return keeps and bool(args) and self.coarse.issuperset(args)

    def tolerates(self, op: Operation, position: int = 0) -> bool:
        """Whether that operand of `op` may be off by a unit in the last place of a bf16."""
        if isinstance(op, block.StoreOp):
            return op.packs_bf16
        if isinstance(op, block.PackOp) and tiles_of(op.result).dtype == "bf16":
            return True
        if isinstance(op, block.MergeOp) and position:
            # The error of a decay compounds from block to block.
            return False
        return self.keeps_relative_error(op) and op.results[0] in self.tolerant

    def keeps_relative_error(self, op: Operation) -> bool:
        fn = _function(op)
        keeps = fn in _KEEPS_RELATIVE_ERROR or isinstance(op, _PASSES_ON)
        return keeps or (fn == "add" and self.never_negative.issuperset(op.operands))

    def may_narrow(self, op: Operation) -> bool:
        """Whether `op` may see fewer bits of its operands than they have.

        What the source has in bf16 may be rounded at last, but not for only some of its users:
        `x - max(x)` must not come out positive.
        """
        return self.tolerates(op) or all(map(self._has_no_bits_to_keep, op.operands))

    def _has_no_bits_to_keep(self, value: SSAValue) -> bool:
        alone = len({use.operation for use in value.uses}) == 1
        if alone and isinstance(op := value.owner, block.BroadcastOp | block.TransposeOp):
            return self._has_no_bits_to_keep(op.source)
        return value in self.short or value in self.coarse or (alone and is_declared_bf16(value))
