"""Keeps the padding of tiles out of reductions.

Expects nests, in which the lanes past an axis's extent hold anything. Leaves each operand of a fold
or a contraction holding the reduction's identity there. A load fills its own padding where it can;
other values are masked by a select, never by a product, since padding may be NaN.

    %0 = program.load(%x) {access = <(k: 40) -> (k)>}
      =>   %0 = program.load(%x) {access = <(k: 64) -> (k) if (39 - k)>, fill = "-inf"}
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import Fields, is_renaming, nests
from ttc.compiler.graph.indexing import names
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import elements, program
from ttc.dialects.index import Access, Expr, var
from ttc.dialects.program import field_of


class Masker:
    def __init__(self, nest: program.NestOp) -> None:
        self.fields = Fields(nest)

    def visit(self, op: Operation) -> None:
        if not isinstance(op, program.Reduction):
            return
        padded = {
            axis: var(axis, extent + -extent % width)
            for axis, (extent, width) in self.fields.tiling.items()
            if axis in op.reduced and extent % width
        }
        if padded:
            fn = op.fn.data if isinstance(op, program.FoldOp) else "add"
            op.operands = [self._mask(operand, padded, fn) for operand in op.operands]

    def _mask(self, value: SSAValue, padded: dict[str, Expr], fn: str) -> SSAValue:
        if self._fill(value, padded, fn):
            return value
        field = field_of(value)
        if isinstance(value.owner, program.PackOp):
            source = self._mask(value.owner.source, padded, fn)
        else:
            valid = self.fields.holds(self._guard(padded), field.lanes)
            fill = elements.identity(fn, field.dtype)
            source = self.fields.map("select", valid, value, fill, masks_padding=1)
        if not any(isinstance(use.operation, program.ContractOp) for use in value.uses):
            return source
        axes = field_of(source).axes
        return self.fields.add(program.PackOp, [source], field.dtype, axes, field.lanes)

    def _guard(self, padded: dict[str, Expr]) -> list[Expr]:
        return [self.fields.tiling[axis][0] - 1 - index for axis, index in padded.items()]

    def _fill(self, value: SSAValue, padded: dict[str, Expr], fn: str) -> bool:
        """Have the load beneath `value` fill the padding, to which its other users are blind."""
        op, dtype = value.owner, field_of(value).dtype
        assert isinstance(op, Operation)
        widens = isinstance(op, program.MapOp) and op.fn.data == "convert" and dtype == "f32"
        if isinstance(op, program.TransposeOp | program.PackOp) or (widens and is_renaming(op)):
            return self._fill(op.operands[0], padded, fn)
        if isinstance(op, program.LoadOp) and tensor_of(op.tensor).block_format:
            # A weight of a product, which the compiler itself pads with zeros.
            return True
        fill = elements.identity(fn, dtype)
        if not isinstance(op, program.LoadOp) or (op.fill is not None and op.fill.data != fill):
            return False
        access = op.access.data
        if not padded.keys() <= set(names(access.exprs)):
            return False
        index = [expr.substitute(dict(padded.items())) for expr in access.index]
        guard = [expr.substitute(dict(padded.items())) for expr in access.guard]
        op.set(access=Access.over(index, guard + self._guard(padded)), fill=fill)
        return True


@dataclass(frozen=True)
class MaskPaddingPass(ModulePass):
    name = "mask-padding"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for nest in nests(op, "tile"):
            masker = Masker(nest)
            masker.fields.rewrite(masker.visit)
