"""Leaves a final relu to the packer, which clamps for nothing as it writes.

Expects dispatches as skip-masked leaves them. Leaves `relu` on each store that makes bf16 of
one.

    %1 = block.map "relu"(%0)
    block.store(%y, %1)         =>   block.store(%y, %0) {relu}
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import dispatches, function_of, source_of
from ttc.dialects import block
from ttc.dialects.dispatch import Unit
from ttc.dialects.syntax import erase_unused


@dataclass(frozen=True)
class UsePackerPass(ModulePass):
    name = "use-packer"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE):
            for store in (inner for inner in dispatch.body.ops if isinstance(inner, block.StoreOp)):
                if store.packs_bf16 and function_of(store.value) == "relu":
                    store.operands[1] = source_of(store.value)
                    store.set(relu=True)
            erase_unused(dispatch.body.block)
