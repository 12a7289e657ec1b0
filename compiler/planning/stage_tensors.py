"""Passes through L1 an argument or a result that DRAM would serve slowly.

Expects launches, as insert-copies leaves them. Leaves a copy, which place-tensors will keep in L1,
where windows would read a tensor several times over, or where it moves in pieces so small that DRAM
spends its time on their requests. DRAM then sees each tile once, and whole.

    %1 = program.launch @convolution(%arg, %w)   =>   %0 = program.launch @copy1(%arg)
                                                      %1 = program.launch @convolution(%0, %w)
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler import remarks
from ttc.compiler.dispatch import tile_dims
from ttc.compiler.dispatch.formula import Formula
from ttc.compiler.graph import units
from ttc.compiler.graph.insert_copies import Copies
from ttc.compiler.planning import cost_model, placement
from ttc.dialects import graph, program
from ttc.hardware.cards import CARDS, Card
from ttc.runtime import layout

# The pieces still take time in L1.
_LEAST_GAIN = 1.5


def _copy_cycles(value: SSAValue, card: Card) -> float:
    """Infinite for what cannot be copied to L1 a tile at a time."""
    tensor = placement.in_l1(value, card)
    fits = layout.l1_bytes(tensor) <= placement.l1_limit(card)
    if tensor.layout != "tiled" or tensor.block_format or not fits:
        return math.inf
    rate = card.dram_banks * card.dram_bank_bytes_per_cycle
    return layout.size_bytes(tensor) / rate + cost_model.launch_cycles(card)


def _in_dram(value: SSAValue) -> Attribute:
    return placement.type_of(placement.in_dram(value))


def _dram_cycles(function: func.FuncOp, card: Card) -> list[float]:
    """What the program takes of DRAM for each of its arguments, then for each of its results."""
    function = function.clone()
    for argument in function.body.block.args:
        Rewriter.replace_value_with_new_type(argument, _in_dram(argument))
    results = Block(arg_types=map(_in_dram, graph.yielded(function.body))).args
    formula, cycles = Formula(function, list(results)), defaultdict[SSAValue, float](float)
    tiling = tile_dims.choose(formula, card)
    for term in formula.terms():
        if term.tensor is not None:
            each = cost_model.dram_cycles(
                tile_dims.best_transfer(term, tiling)[1], term.tensor, card
            )
            cycles[term.tensor] += tile_dims.tiles(term.axes, tiling) * each / card.dram_banks
    return [cycles[value] for value in (*function.body.block.args, *results)]


def _rearranges(function: func.FuncOp) -> bool:
    """Else all its tiles move whole, and planning it here would only cost time."""
    ops = list(function.body.ops)
    batched = (isinstance(op, graph.ContractOp) and len(op.letters[2]) > 2 for op in ops)
    views = (op for op in ops if isinstance(op, graph.ViewOp))
    moves = any(batched) or any(len(layout.squeezed(graph.shape_of(v.source))) > 1 for v in views)
    return moves and not any(isinstance(op, graph.ScatterOp) or units.is_scalar(op) for op in ops)


@dataclass(frozen=True)
class StageTensorsPass(ModulePass):
    name = "stage-tensors"
    target: str = "p150"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.opt_level < 2:
            return
        card, main, copies = CARDS[self.target], program.main_block(op), Copies(op)
        functions = {f.sym_name.data: f for f in op.ops if isinstance(f, func.FuncOp)}
        known: dict[str, list[float]] = {}
        for launch in [inner for inner in main.walk() if isinstance(inner, program.LaunchOp)]:
            name = launch.program_name
            if name not in functions or not _rearranges(functions[name]):
                continue
            for position, value in enumerate((*launch.inputs, *launch.outputs)):
                if position >= len(launch.inputs):
                    uses = [(u.operation, u.index) for u in value.uses]
                    uses = uses if all(user is main.last_op for user, _ in uses) else []
                else:
                    uses = [(launch, position)] * (not isinstance(value.owner, program.LaunchOp))
                if len(uses) != 1 or (cost := _copy_cycles(value, card)) == math.inf:
                    continue
                if name not in known:
                    known[name] = _dram_cycles(functions[name], card)
                if known[name][position] > _LEAST_GAIN * cost:
                    copies.insert(*uses[0])
                    remarks.add(name, "a tensor that DRAM would serve slowly passes through L1")
