"""Confines a mask to the tiles that it cuts, which for padding is only the last of a row.

Expects nests as relax-accuracy leaves them. Leaves `program.mask` for each select of a constant
whose condition compares the place in a tile with a number that is the same all over the tile.

    %2 = program.map "ge"(%place, %bound)
    %3 = program.map "select"(%2, %x, %zero)   =>   %3 = program.mask(%x, %place, %bound, %zero)
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.codegen import transfers
from ttc.compiler.dispatch.builder import Fields, function_of, nests
from ttc.dialects import program
from ttc.dialects.program import field_of


class Confiner:
    def __init__(self, nest: program.NestOp) -> None:
        self.fields = Fields(nest)

    def visit(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, program.MapOp) or op.fn.data != "select":
            return None
        condition, value, fill = op.args
        if function_of(condition) != "ge" or not isinstance(fill.owner, program.SplatOp):
            return None
        assert isinstance(condition.owner, Operation)
        place, bound = (operand.owner for operand in condition.owner.operands)
        if not (isinstance(place, program.IndexOp) and isinstance(bound, program.IndexOp)):
            return None
        if field_of(place.result).axes or place.indices:
            return None
        if not transfers.of_op(bound, self.fields.tiling).is_uniform:
            return None
        field, operands = field_of(op.result), [value, place.result, bound.result, fill]
        return self.fields.add(program.MaskOp, operands, field.dtype, field.axes, field.lanes)


@dataclass(frozen=True)
class MaskEdgesPass(ModulePass):
    name = "mask-edges"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for nest in nests(op, "tile"):
            confiner = Confiner(nest)
            confiner.fields.rewrite(confiner.visit)
