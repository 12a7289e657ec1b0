"""Copies to L1 a tensor from DRAM whose windows overlap, so that DRAM is read once.

Expects launches, as insert-copies leaves them. Leaves a copy, which place-tensors will keep in L1,
before each convolution or pooling of an argument. Every core then takes its rows and their halo
from there, at any alignment, and no window is ever stored.

    %1 = program.launch "convolution"(%arg, %w)   =>   %0 = program.launch "copy1"(%arg)
                                                       %1 = program.launch "convolution"(%0, %w)
"""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.analysis import indexing, placement, roofline
from ttc.compiler.passes.insert_copies import Copies
from ttc.dialects import graph, program
from ttc.hardware.cards import CARDS, Card
from ttc.runtime import layout


def _rereads(tensor: SSAValue) -> float:
    """How many more times than once its windows read each element."""
    views = [op for use in tensor.uses if isinstance(op := use.operation, graph.ViewOp)]
    windows = [v for v in views if any(len(indexing.names([e])) > 1 for e in v.access.data.index)]
    read = sum(indexing.points(view.access.data.index) for view in windows)
    return read / max(1, math.prod(graph.shape_of(tensor))) - 1


def _pays(value: SSAValue, argument: SSAValue, card: Card) -> bool:
    if placement.in_dram(value).layout != "tiled":
        return False  # It would be copied an element at a time.
    fits = layout.l1_bytes(placement.in_l1(value, card)) <= placement.l1_limit(card)
    saved = _rereads(argument) * roofline.memory_cycles(value, card)
    return fits and saved > roofline.LAUNCH_CYCLES


@dataclass(frozen=True)
class StageWindowsPass(ModulePass):
    name = "stage-windows"
    target: str = "p150"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.opt_level < 2:
            return
        functions = {f.sym_name.data: f for f in op.ops if isinstance(f, func.FuncOp)}
        copies = Copies(op)
        for launch in list(program.main_block(op).walk()):
            if not isinstance(launch, program.LaunchOp) or launch.callee.data not in functions:
                continue
            for argument in functions[launch.callee.data].body.block.args[launch.overwritten :]:
                value = launch.operands[argument.index]
                made = isinstance(value.owner, program.LaunchOp)
                if not made and _pays(value, argument, CARDS[self.target]):
                    copies.insert(launch, argument.index)
                    remarks.add(launch.callee.data, "reads overlapping windows from a copy in L1")
