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

from ttc.compiler.dispatch.builder import Builder, dispatches
from ttc.compiler.dispatch.keep_bits import EXPONENT
from ttc.dialects import block, graph
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.dialects.layout import Narrow


class WidenIntegers:
    def __init__(self, dispatch: DispatchOp) -> None:
        self.build = Builder(dispatch)
        self.loaded: dict[tuple[SSAValue, Narrow], SSAValue] = {}
        """The stored bits of each value that was widened."""

    def visit(self, op: Operation) -> SSAValue | None:
        if isinstance(op, block.MapOp) and op.fn.data == "convert":
            return self._to_float(op) if tiles_of(op.result).dtype == "f32" else None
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

    def _to_float(self, op: block.MapOp) -> SSAValue | None:
        """The sign's bit is flipped and the exponent set at once, which spares the typecast."""
        for (value, narrow), bits in self.loaded.items():
            if value is op.args[0]:
                word = self.build.map("xor", bits, EXPONENT - narrow.least)
                return self.build.map("sub", self.build.bitcast(word, "f32"), 2**23 - narrow.least)
        return None

    def _load(self, op: block.LoadOp, narrow: Narrow) -> SSAValue | None:
        build, tiles, fill = self.build, tiles_of(op.result), int(op.fill.data) if op.fill else 0
        fits = narrow.least <= fill < narrow.least + narrow.values or not op.access.data.guard
        if fits and not narrow.least:
            return None
        op.set(fill=op.fill and str(fill % narrow.values))
        value = bits = build.like(op, op.operands, tiles.dtype)
        if narrow.least:
            value = build.map("sub", build.map("xor", bits, -narrow.least), -narrow.least)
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
