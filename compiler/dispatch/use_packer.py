"""Leaves a final relu to the packer, which clamps for nothing as it writes.

Expects nests as use-matrix-unit leaves them. Leaves `relu` on each store that makes bf16 of one.

    %1 = program.map "relu"(%0)
    program.store(%y, %1)         =>   program.store(%y, %0) {relu = 1}
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import Fields, function_of, nests, source_of
from ttc.dialects import program


@dataclass(frozen=True)
class UsePackerPass(ModulePass):
    name = "use-packer"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for nest in nests(op, "tile"):
            for store in (inner for inner in nest.body.ops if isinstance(inner, program.StoreOp)):
                if store.packs_bf16 and function_of(store.value) == "relu":
                    store.operands[1] = source_of(store.value)
                    store.set(relu=1)
            Fields(nest).prune()
