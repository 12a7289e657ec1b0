"""Converts between integers of 32 bits and the narrow ones that a tensor stores.

Expects dispatches as keep-bits leaves them. The unpacker and the packer take narrow integers as
unsigned. Leaves the sign extended after each load of signed ones, and dropped before each store,
unless the store only passes a load on. No load's fill is then outside its tensor's range.

    %0 = block.load(%x)   =>   %0 = block.load(%x)
                               %1 = block.map "xor"(%0, 128)
                               %2 = block.map "sub"(%1, 128)
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import Builder, dispatches, number_of
from ttc.compiler.dispatch.keep_bits import EXPONENT
from ttc.compiler.dispatch.round_bf16 import exponent_of
from ttc.dialects import block, graph
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.dialects.layout import Narrow

_MOST_SCALE_BITS = 96  # With these, all stays within the normal numbers of f32.


class WidenIntegers:
    def __init__(self, dispatch: DispatchOp) -> None:
        self.build = Builder(dispatch)
        self.loaded: dict[tuple[SSAValue, Narrow], SSAValue] = {}
        """The stored bits of each value that was widened."""
        self.floats: dict[SSAValue, tuple[SSAValue, Narrow]] = {}
        """Those of each that was converted too."""

    def visit(self, op: Operation) -> SSAValue | None:
        if isinstance(op, block.MapOp) and op.fn.data == "convert":
            return self._to_float(op) if tiles_of(op.result).dtype == "f32" else None
        if isinstance(op, block.MapOp) and op.fn.data == "and":
            return self._masked(op)
        if isinstance(op, block.MapOp) and op.fn.data == "mul":
            return self._scaled(op)
        if not isinstance(op, block.LoadOp | block.StoreOp):
            return None
        narrow = graph.layout_of(op.tensor).narrow
        if narrow is Narrow.NONE:
            return None
        if isinstance(op, block.LoadOp):
            return self._load(op, narrow)
        if narrow.least:
            masked = self.build.map("and", op.value, narrow.values - 1)
            op.operands[1] = self.loaded.get((op.value, narrow), masked)
        return None

    def _stored(self, value: SSAValue) -> tuple[SSAValue, Narrow] | None:
        return next(((bits, n) for (own, n), bits in self.loaded.items() if own is value), None)

    def _masked(self, op: block.MapOp) -> SSAValue | None:
        """A mask that clears the sign needs none, and one that keeps it can come before it."""
        found, mask = self._stored(op.args[0]), number_of(op.args[1])
        if found is None or mask is None or not found[1].least <= mask < found[1].values:
            return None
        bits, narrow = self.build.map("and", found[0], mask % found[1].values), found[1]
        if mask >= 0:
            return bits
        self.loaded[value := self._signed(bits, narrow), narrow] = bits
        return value

    def _signed(self, bits: SSAValue, narrow: Narrow) -> SSAValue:
        return self.build.map("sub", self.build.map("xor", bits, -narrow.least), -narrow.least)

    def _to_float(self, op: block.MapOp) -> SSAValue | None:
        if (found := self._stored(op.args[0])) is None:
            return None
        self.floats[value := self._times_power(*found, 0)] = found
        return value

    def _scaled(self, op: block.MapOp) -> SSAValue | None:
        """A power of two is only another exponent."""
        exponent = exponent_of(op.args[1])
        if op.args[0] not in self.floats or exponent is None or abs(exponent) > _MOST_SCALE_BITS:
            return None
        return self._times_power(*self.floats[op.args[0]], exponent)

    def _times_power(self, bits: SSAValue, narrow: Narrow, exponent: int) -> SSAValue:
        """The sign's bit is flipped and the exponent set at once, which spares the typecast."""
        word = self.build.map("xor", bits, EXPONENT + (exponent << 23) - narrow.least)
        start = (2**23 - narrow.least) * 2.0**exponent
        return self.build.map("sub", self.build.bitcast(word, "f32"), start)

    def _load(self, op: block.LoadOp, narrow: Narrow) -> SSAValue | None:
        build, tiles, fill = self.build, tiles_of(op.result), int(op.fill.data) if op.fill else 0
        fits = narrow.least <= fill < narrow.least + narrow.values or not op.access.data.guard
        if fits and not narrow.least:
            return None
        op.set(fill=op.fill and str(fill % narrow.values))
        value = bits = build.like(op, op.operands, tiles.dtype)
        if narrow.least:
            value = self._signed(bits, narrow)
        if fits:
            self.loaded[value, narrow] = bits
            return value
        guard = [bound.reading(op.operands) for bound in op.access.data.guard]
        return build.map("select", build.holds(guard, tiles.dims), value, fill)


@dataclass(frozen=True)
class WidenIntegersPass(ModulePass):
    name = "widen-integers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE):
            if any(graph.layout_of(t).narrow is not Narrow.NONE for t in dispatch.body.block.args):
                rewrite = WidenIntegers(dispatch)
                rewrite.build.rewrite(rewrite.visit)
