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
from ttc.hardware.cards import CARDS
from ttc.hardware.costs import throttle_level


@dataclass(frozen=True)
class ThrottleMatmulsPass(ModulePass):
    name = "throttle-matmuls"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for definition in program.definitions(op):
            level = throttle_level(CARDS[self.target], math.prod(definition.grid_size))
            if level and definition.multiplies:
                definition.set(throttle=level)
