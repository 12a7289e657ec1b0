"""Decides where bf16 values are rounded.

Expects dispatches with bf16 arithmetic. Leaves all arithmetic in f32, which is what the registers
hold, and a conversion to bf16 only where the extra bits could show: before a comparison, a change
of type, a rounding function, and a store that may meet a tie, since the packer rounds ties away.
At fast precision a store never rounds first, nor does a narrowing on the way to more bf16.
A maximum or a minimum is rounded as its elements are, so that it still equals one of them.
What was bf16 and reaches the results only as bf16 keeps that as its `accuracy`, except at highest
precision: the shorter routines that it allows can lose a NaN.

    %1 = block.map "mul"(%a, %b) : bf16         %1 = block.map "mul"(%a32, %b32) : f32
    %2 = block.map "add"(%1, %c) : bf16    =>   %2 = block.map "add"(%1, %c32) : f32
                                                %3 = block.map "convert"(%2) : bf16
"""

from dataclasses import dataclass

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
    upstream,
)
from ttc.compiler.dispatch.softmax import unpadded
from ttc.dialects import block, elements, graph
from ttc.dialects.block import TilesType, tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit

_SEES_ROUNDING = (*elements.COMPARISONS, "floor", "ceil", "trunc", "rint", "sin", "cos", "tan")
_KEEPS_ROUNDING = ("select", "neg", "abs", "max", "min", "floor", "ceil", "trunc", "rint")
_MEETS_TIES = ("add", "sub", "mul", *_KEEPS_ROUNDING)
_BYTE = 256
_GATES = ("exp", "logistic", "tanh", "erf", "erfc")
_SUMS = (block.ContractOp, block.ReduceWithinOp)


def _is_bf16(value: SSAValue) -> bool:
    return isinstance(value.type, TilesType) and tiles_of(value).dtype == "bf16"


def _is_f32_load(value: SSAValue) -> bool:
    return isinstance(value.owner, block.LoadOp) and tiles_of(value).dtype == "f32"


def _unmoved(value: SSAValue) -> SSAValue:
    """The same elements, before any transpose or mask of their padding."""
    value = unpadded(value)
    return _unmoved(source_of(value)) if isinstance(value.owner, block.TransposeOp) else value


def _chosen_from(value: SSAValue) -> SSAValue | None:
    """The elements of which it is the greatest or the least."""
    op = _unmoved(value).owner
    if not isinstance(op, block.ReduceAcrossOp | block.ReduceWithinOp) or op.fn.data == "add":
        return None
    return _chosen_from(op.source) or _unmoved(op.source)


def exponent_of(value: SSAValue) -> int | None:
    """That of a constant f32 which is a power of two."""
    if not isinstance(op := value.owner, block.SplatOp) or tiles_of(value).dtype != "f32":
        return None
    exponent, fraction = divmod(elements.to_bits(op.value.data, "f32"), 1 << 23)
    return exponent - 127 if 0 < exponent < 255 and not fraction else None


def _is_byte(value: SSAValue) -> bool:
    """Whether it is a whole number of 8 bits, perhaps times a power of two. bf16 holds those."""
    op, fn = value.owner, function_of(value)
    if isinstance(op, block.LoadOp):
        narrow = graph.layout_of(op.tensor).narrow
        return narrow.values <= _BYTE and (op.fill is None or abs(int(op.fill.data)) <= _BYTE)
    if not isinstance(op, block.MapOp):
        return False
    number = number_of(op.args[-1])
    if fn == "and" and number is not None:
        return 0 <= number < _BYTE or (-_BYTE <= number < 0 and _is_byte(op.args[0]))
    if fn == "mul" and tiles_of(value).dtype == "f32":
        return exponent_of(op.args[1]) is not None and _is_byte(op.args[0])
    return fn == "convert" and tiles_of(value).dtype in elements.FLOATS and _is_byte(op.args[0])


class RoundBf16:
    def __init__(self, dispatch: DispatchOp, precision: str) -> None:
        self.build, self.highest, self.fast = (
            Builder(dispatch),
            precision == "highest",
            precision == "fast",
        )
        self.wide: dict[SSAValue, SSAValue] = {}
        """The f32 value that stands for each bf16 one."""
        self.precise = precise(dispatch)
        self.packed: dict[SSAValue, SSAValue] = {}
        self.unrounded: set[SSAValue] = set()
        stores = (op for op in dispatch.body.ops if isinstance(op, block.StoreOp))
        self.stored = {_unmoved(op.value): op.value for op in stores}

    def visit(self, op: Operation) -> SSAValue | None:
        if isinstance(op, block.StoreOp) and _is_bf16(op.value):
            op.operands[1] = self.packed.get(op.value) or self._stored(op.value)
        elif isinstance(op, block.PackOp):
            op.operands = [self._widened(op.source)]
        elif isinstance(op, block.LoadOp | block.ContractOp) or not op.results:
            pass
        elif _is_bf16(op.results[0]):
            self.wide[op.results[0]] = self._compute(op)
        elif isinstance(op, block.MapOp) and any(map(_is_bf16, op.args)):
            dtype = tiles_of(op.result).dtype
            if dtype == "f32" and self._may_keep_bits(op):
                return self._widened(op.args[0])
            if dtype == "f32" and self._may_pack(op):
                wide, tiles = self._widened(op.args[0]), tiles_of(op.result)
                packed = self.build.add(block.PackOp, [wide], "bf16", tiles.axes, tiles.dims)
                self.packed[op.args[0]] = self.build.convert(packed, "f32")
                return self.packed[op.args[0]]
            args = [self._rounded(arg) for arg in op.args]
            return self.build.map(op.fn.data, *args, dtype=dtype)
        return None

    def _may_keep_bits(self, op: block.MapOp) -> bool:
        """Arithmetic on its way to more bf16 need not round, but an explicit narrowing must."""
        value = op.args[0]
        computed = function_of(value) in ("add", "sub", "mul", "div", "exp")
        if function_of(value) == "convert" and source_of(value).has_one_use():
            computed = self.fast or isinstance(source_of(value).owner, block.ContractOp)
        return computed and op.fn.data == "convert" and op.result not in self.precise

    def _may_pack(self, op: block.MapOp) -> bool:
        """The packer rounds for a tenth of the SFPU's time, and a quotient seldom meets a tie."""
        is_quotient = function_of(self._widened(op.args[0])) == "div"
        is_loose = op.result not in self.precise and not self.highest
        return op.fn.data == "convert" and op.args[0] in self.unrounded and is_quotient and is_loose

    def _compute(self, op: Operation) -> SSAValue:
        [result] = op.results
        fn = (
            op.fn.data
            if isinstance(op, block.MapOp | block.ReduceAcrossOp | block.ReduceWithinOp)
            else ""
        )
        if isinstance(op, block.SplatOp):
            word = elements.to_word(op.value.data, "bf16")
            return self.build.splat(elements.from_bits(word, "f32"), "f32", tiles_of(result).dims)
        if fn == "bitcast":
            return self.build.bitcast(op.operands[0], "f32")
        if fn == "convert":
            self.unrounded.update([] if _is_byte(op.operands[0]) else [result])
            if op.operands[0].has_one_use() and result not in self.precise:
                self._declare(op.operands[0])
            return self.build.convert(op.operands[0], "f32")
        # Rounding after a select would disturb the NaNs of an operand that is only being moved.
        moves = fn == "select" and any(
            arg not in self.unrounded and number_of(arg) is None for arg in op.operands[1:]
        )
        rounds = fn in _SEES_ROUNDING or moves
        args = [self._rounded(arg) if rounds else self._widened(arg) for arg in op.operands]
        inherits = not rounds and any(arg in self.unrounded for arg in op.operands)
        if inherits or (fn and fn not in _KEEPS_ROUNDING):
            self.unrounded.add(result)
        if result not in self.precise:
            self._declare(result)
        return self.build.like(op, args, "f32")

    def _declare(self, value: SSAValue) -> None:
        if not self.highest and isinstance(op := value.owner, block.MapOp | block.Reduction):
            op.set(accuracy=block.Accuracy.BF16)

    def _widened(self, value: SSAValue) -> SSAValue:
        if value in self.wide:
            return self.wide[value]
        return self.build.convert(value, "f32") if _is_bf16(value) else value

    def _rounded(self, value: SSAValue) -> SSAValue:
        if value not in self.unrounded:
            return self._widened(value)
        return self.build.convert(self.build.convert(self.wide[value], "bf16"), "f32")

    def _stored(self, value: SSAValue) -> SSAValue:
        return self._widened(value) if self._packer_rounds(value) else self._rounded(value)

    def _packer_rounds(self, value: SSAValue) -> bool:
        if value not in self.unrounded:
            return False
        if source := _chosen_from(value):
            # A program that computes them again, to compare them, rounds their ties to even.
            return source in self.stored and self._packer_rounds(self.stored[source])
        wide = self._widened(value)
        op, fn = wide.owner, function_of(wide)
        computed = isinstance(op, _SUMS) or fn not in (None, "select", "convert", "bitcast")
        if self.fast or not computed:
            return self.fast
        # The low bits of a long sum, an f32 tensor or a function's value are as good as random.
        sources = upstream([wide], lambda op: op.operands)
        is_long = any(isinstance(v.owner, _SUMS) or _is_f32_load(v) for v in sources)
        is_long |= fn == "mul" and any(function_of(v) in _GATES for v in sources)
        return is_long or fn not in _MEETS_TIES


@dataclass(frozen=True)
class RoundBf16Pass(ModulePass):
    name = "round-bf16"
    precision: str = "default"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE):
            rewrite = RoundBf16(dispatch, self.precision)
            rewrite.build.rewrite(rewrite.visit)
