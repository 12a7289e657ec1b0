"""Lays the parts of each dispatch on a rectangle of cores, and shares their common loads.

Expects dispatches as split-work leaves them. Leaves a `grid` on each, and `multicast` on each load
that a row, a column or the whole rectangle can get from one of its cores. Where each part reads
only a few banks of DRAM, `cores` puts it beside them.

    dispatch.func @matmul() {plan = ...}   =>   dispatch.func @matmul() {grid = [11, 8], ...}
      %a = block.load(%x) ... [i0, k0]          %a = block.load(%x) {multicast = inner}
"""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.codegen import transfers
from ttc.compiler.dispatch.builder import dispatches
from ttc.compiler.planning import banks
from ttc.compiler.planning.cost_model import launch_cycles
from ttc.compiler.planning.placement import cores_of, tensor_of
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.hardware.cards import CARDS, Card
from ttc.runtime import layout


def _local_strides(dispatch: DispatchOp, plan: Plan, card: Card) -> banks.Strides | None:
    """Those of the largest load from DRAM, if each core reads it from a few banks only."""
    loads = [op for op in dispatch.body.ops if isinstance(op, block.LoadOp) and not op.multicast]
    loads = [op for op in loads if not tensor_of(op.tensor).l1_grid]
    load = max(loads, key=lambda op: layout.size_bytes(tensor_of(op.tensor)), default=None)
    if load is None or dispatch.unit.data is not Unit.TILE:
        return None
    rate = card.dram_banks * card.timing.dram_bytes
    if layout.size_bytes(tensor_of(load.tensor)) / rate < launch_cycles(card):
        return None
    strides = banks.strides_of(
        transfers.of_op(load, dispatch.tiling), block.tiles_of(load.result).axes
    )
    return strides if banks.are_local(strides, plan, card.dram_banks) else None


def _beside_banks(
    strides: banks.Strides, plan: Plan, grid: tuple[int, int], card: Card
) -> list[int]:
    """The part for each core such that no exchange makes the routes from the banks shorter."""
    floor_plan, cores = card.floor_plan, grid[0] * grid[1]
    nodes = np.array(
        [(x, y) for y in floor_plan.worker_y[: grid[1]] for x in floor_plan.worker_x[: grid[0]]]
    )
    sources = np.array([on_noc_0 for on_noc_0, _ in floor_plan.banks])
    hops = ((nodes[None] - sources[:, None]) % floor_plan.size).sum(-1)
    lengths = np.zeros((cores, cores))
    for part in range(plan.work_grid[0]):
        lengths[:, part] = hops[banks.of_part(strides, plan, card.dram_banks, part)].mean(0)
    parts = np.arange(cores)
    while True:
        savings = lengths[:, parts].diagonal()[:, None] - lengths[:, parts]
        first, second = divmod(int((savings + savings.T).argmax()), cores)
        if savings[first, second] + savings[second, first] < 0.01:
            return [int(part) for part in parts]
        parts[[first, second]] = parts[[second, first]]


def lay_on_grid(dispatch: DispatchOp, card: Card) -> None:
    plan = Plan.of(dispatch)
    dispatch.set(grid=(grid := plan.grid(card.grid)))
    for load in (op for op in dispatch.body.ops if isinstance(op, block.LoadOp)):
        side = plan.shared_over(block.tiles_of(load.result).axes, grid)
        # A single row costs less to read on every core than to send as whole tiles.
        if side and len(block.tiles_of(load.result).dims) == 2:
            load.set(multicast=side)


@dataclass(frozen=True)
class AssignCoresPass(ModulePass):
    name = "assign-cores"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        cores = cores_of(op, CARDS[self.target])
        for dispatch in dispatches(op):
            card, plan = cores(dispatch.sym_name.data), Plan.of(dispatch)
            lay_on_grid(dispatch, card)
            if strides := _local_strides(dispatch, plan, card):
                dispatch.set(grid=card.grid, cores=_beside_banks(strides, plan, card.grid, card))
                remarks.add(
                    dispatch.sym_name.data, "each core is placed beside the banks that it reads"
                )
