"""A launch may copy the next one's weight to L1 while it computes."""

import math
from collections.abc import Collection, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult, SSAValue, SSAValues

from ttc.compiler.planning import cost_model, placement
from ttc.compiler.planning.search import Option
from ttc.compiler.planning.set_layouts import lay_out
from ttc.compiler.planning.transfer_time import round_trip
from ttc.dialects import block, graph, program
from ttc.dialects.dispatch import Unit
from ttc.dialects.program import LaunchOp
from ttc.hardware.cards import Card
from ttc.runtime import layout

_DRAM_SHARE = 0.55  # Each core reads a round of pages, and only then writes them.
_CONTENTION = 0.5  # The copy slows the reads of cores that are behind.


def _size(value: SSAValue) -> int:
    return layout.size_bytes(placement.tensor_of(value))


def may(before: LaunchOp, launch: LaunchOp) -> bool:
    return before.next_op is launch and not launch.overwritten


def weight_of(launch: LaunchOp) -> SSAValue | None:
    weights = (value for value in launch.inputs if isinstance(value.owner, graph.WeightOp))
    tiled = (value for value in weights if placement.tensor_of(value).layout == "tiled")
    return max(tiled, key=_size, default=None)


def delay(option: Option, weight: SSAValue, in_dram: Sequence[SSAValue], card: Card) -> float:
    """The cycles that the copy adds to a launch, whose reader makes it after its last block."""
    plan, dispatch = option.plan, option.dispatch
    loads = [op for op in dispatch.body.ops if isinstance(op, block.LoadOp)]
    if dispatch.unit.data is not Unit.TILE or not loads:
        return math.inf
    grid, trip = plan.grid(card.grid), round_trip(card)
    rate = card.dram_banks * card.timing.dram_bytes
    rounds = -(-_size(weight) // (placement.PREFETCH_BYTES * math.prod(grid)))
    copy = max(_size(weight) / (rate * _DRAM_SHARE) + trip, 3 * rounds * trip)
    work = option.estimate.cycles - cost_model.launch_cycles(card)
    blocks = math.prod(plan.trips) * plan.count(option.space.reduced)
    computing = option.space.compute_time(plan).total(plan) / blocks
    idle = min(computing, work - sum(map(_size, in_dram)) / rate)
    return max(_CONTENTION * copy, copy - max(0, idle)) + trip


def add(before: LaunchOp, launch: LaunchOp, weight: SSAValue) -> SSAValue:
    """Return the copy. The programs are made to match when it gets its layout."""
    copy = OpResult(weight.type, before, len(before.results))
    before.operands = [*before.operands, weight]
    before.results = SSAValues((*before.results, copy))
    before.set(prefetches=True)
    # What `launch` itself fetches stays the weight: `drop` hands that on to a later launch.
    own = len(launch.operands) - (launch.prefetches is not None)
    launch.operands = [
        copy if value is weight and number < own else value
        for number, value in enumerate(launch.operands)
    ]
    return copy


def drop(op: LaunchOp) -> None:
    """Undo `add`. The programs are made to match by `lay_out`."""
    op.outputs[-1].replace_all_uses_with(op.inputs[-1])
    op.operands, op.results = op.operands[:-1], op.results[:-1]
    op.prefetches = None
    op.set(offsets=[each.data for each in op.offsets or ()][:-1])


def remove(module: ModuleOp, names: Collection[str]) -> None:
    """The launches of these programs leave the next weight in DRAM."""
    for op in program.main_block(module).walk():
        if isinstance(op, LaunchOp) and op.program_name in names:
            drop(op)
    lay_out(module, {})
