"""Throttles the matmuls that could hang a card by their power draw.

Expects kernels. Leaves a `throttle` on each program that multiplies matrices on more cores than
the vendor found safe. The math thread then idles between the FPU's instructions, which costs time
only where the FPU is the limit, and that is where the power is drawn.

    program.kernels @f() {grid = [8, 8]} do { ... tile.matmul_block ... }   =>   {throttle = 1, ...}
"""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.dialects import program
from ttc.dialects.pipeline import pipelines
from ttc.hardware.cards import CARDS
from ttc.hardware.costs import throttle_level


@dataclass(frozen=True)
class ThrottleMatmulsPass(ModulePass):
    name = "throttle-matmuls"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        definitions = {each.sym_name: each for each in program.definitions(op)}
        cores = {name: math.prod(each.grid_size) for name, each in definitions.items()}
        for each in pipelines(op):
            stages = dict(zip(each.kernels or (), each.program_stages, strict=True))
            busy = (w * h for name, (_, _, w, h) in stages.items() if definitions[name].multiplies)
            cores |= dict.fromkeys(stages, sum(busy))
        for name, definition in definitions.items():
            level = throttle_level(CARDS[self.target], cores[name])
            if level and definition.multiplies:
                definition.set(throttle=level)
