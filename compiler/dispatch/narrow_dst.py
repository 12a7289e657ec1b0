"""At fast precision, gives a 16-bit DST to dispatches that only multiply matrices and finish them.

Expects dispatches as tilize-rows leaves them. Leaves `dst_in_bf16` on those whose products are all
`in_bf16`, and `in_bf16` on their other values. DST then holds twice the tiles, so each operand is
unpacked less often. Statistics, integers and anything that needs a tile's exact bits keep 32.

    dispatch.func @linear()   =>   dispatch.func @linear() {dst_in_bf16}
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.dispatch import sfpu
from ttc.compiler.dispatch.builder import dispatches, is_renaming
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import AxisOp, Unit
from ttc.dialects.graph import dtype_of
from ttc.hardware.kernel_api import FROM_PACK

_FUNCTIONS = {*FROM_PACK, "mul_unary_tile", "add_unary_tile", "relu_tile"} - {"exp_tile"}


def _allows(op: Operation) -> bool:
    if isinstance(op, block.LoadOp):
        is_added = all(isinstance(use.operation, block.EltwiseOp) for use in op.result.uses)
        return tiles_of(op.result).dtype in (("bf16", "f32") if is_added else ("bf16",))
    if isinstance(op, block.StoreOp):
        return dtype_of(op.operands[0]) == "bf16"
    if isinstance(op, block.ContractOp):
        return op.in_bf16 is not None
    if isinstance(op, block.MapOp) and not is_renaming(op):
        return all(step.call in _FUNCTIONS for step in sfpu.instructions(op))
    if isinstance(op, block.SplatOp):
        return all(isinstance(use.operation, block.MapOp) for use in op.result.uses)
    return isinstance(op, AxisOp | block.EltwiseOp | block.PackOp | block.MapOp)


@dataclass(frozen=True)
class NarrowDstPass(ModulePass):
    name = "narrow-dst"
    precision: str = "default"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE) if self.precision == "fast" else ():
            ops = list(dispatch.body.ops)
            if any(isinstance(each, block.ContractOp) for each in ops) and all(map(_allows, ops)):
                dispatch.set(dst_in_bf16=True)
                for each in ops:
                    if isinstance(each, block.EltwiseOp | block.MapOp) and not is_renaming(each):
                        each.set(in_bf16=True)
                remarks.add(dispatch.sym_name.data, "its products add up in a 16-bit DST")
