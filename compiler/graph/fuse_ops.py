"""Decides which values reach memory, and so which ops share a program.

Expects `@main` in the graph dialect. Leaves in it only launches, weights, the constants that start
loops, host calls and control flow. Each distinct program is a function, whose arguments are its
scatter's targets if it has one, then the tensors that it reads.

    %0 = graph.contract "ik,kj->ij"(%x, %w)          %1 = program.launch @dot_tanh(%x, %w)
    %1 = graph.map "tanh"(%0)                   =>   func.func @dot_tanh(%x, %w) { ... }
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.compiler.graph.groups import Fuser
from ttc.compiler.graph.outline import Outliner
from ttc.compiler.graph.siblings import with_copies, with_siblings
from ttc.dialects import program
from ttc.dialects.syntax import erase_unused
from ttc.hardware.cards import CARDS


@dataclass(frozen=True)
class FuseOpsPass(ModulePass):
    name = "fuse-ops"
    target: str = "p150"
    opt_level: int = 2
    budget: int = 256
    """Bounds a program's code and circular buffers."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = program.main_block(op)
        fuser = Fuser(CARDS[self.target], self.opt_level, self.budget)
        fuser.visit(main)
        outliner = Outliner(op)
        groups = fuser.groups[::-1]
        groups = with_copies(with_siblings(groups, fuser), fuser) if self.opt_level else groups
        launches = [(g, outliner.outline(g.members[::-1], g.outputs)) for g in groups]
        for group, launch in launches:
            assert group.root.parent is not None
            group.root.parent.insert_op_after(launch, group.root)
        for group, launch in launches:
            for value, result in zip(group.outputs, launch.outputs, strict=True):
                value.replace_all_uses_with(result)
        erase_unused(main)
