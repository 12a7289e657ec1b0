"""Lays the parts of each nest on a rectangle of cores, and shares the loads that they have in common.

Expects nests as split-work leaves them. Leaves a `grid` on each, and `multicast` on each load that a
row, a column or the whole rectangle can get from one of its cores.

    program.nest "matmul"() {parts = [8, 11]}   =>   program.nest "matmul"() {grid = [11, 8], ...}
      %a = program.load(%x) ... [i0, k0]               %a = program.load(%x) {multicast = "inner"}
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.compiler.analysis.caller import Caller
from ttc.compiler.analysis.costs import is_worth_sharing
from ttc.compiler.analysis.split import Split
from ttc.compiler.fields import nests
from ttc.dialects import program
from ttc.hardware.cards import CARDS


@dataclass(frozen=True)
class AssignCoresPass(ModulePass):
    name = "assign-cores"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for nest in nests(op):
            split = Split.of(nest)
            grid = split.grid(Caller.of(op).cores(CARDS[self.target]).grid)
            nest.set(grid=grid)
            for load in nest.body.ops:
                if isinstance(load, program.LoadOp) and is_worth_sharing(load):
                    if side := split.shared_over(program.field_of(load.result).axes, grid):
                        load.set(multicast=side)
