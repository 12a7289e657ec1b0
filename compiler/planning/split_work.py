"""Chooses the size of each axis's blocks, and into how many parts the results are split.

Expects dispatches whose values are final. Leaves a `plan` on each that has none: the fastest by the
cost model that fits L1.

    dispatch.func @f()   =>   dispatch.func @f() {plan = <blocks = [4, 8], work_grid = [8, 1]>}
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.codegen.schedule import Schedule, loops_of
from ttc.compiler.dispatch.builder import dispatches
from ttc.compiler.planning.cost_model import Costs
from ttc.compiler.planning.placement import l1_for_buffers, tensor_of
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block
from ttc.dialects.dispatch import AxisOp, Blocking, DispatchOp, IteratorType, PlanAttr, Unit
from ttc.dialects.program import Caller
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.formats import FIDELITIES

_SCALAR_OPS_PER_CORE = 256
_ROUNDS = 4
_SHORT_BLOCK = 8

Limits = tuple[int, int | None]
"""The most outer and inner parts. `None` takes the cores that the outer parts leave."""
Score = tuple[int, float]
"""The bytes by which a plan overflows L1, and its cycles."""


class Search:
    def __init__(self, dispatch: DispatchOp, card: Card, phases: int, l1_bytes: int) -> None:
        self.dispatch, self.card, self.phases, self.l1_bytes = dispatch, card, phases, l1_bytes
        self.has_blocks = any(tensor_of(tensor).block_format for tensor in dispatch.body.block.args)
        self.cores = card.grid[0] * card.grid[1]
        self.tile_counts = {name: axis.tile_count for name, axis in dispatch.axes.items()}
        long = [name for name, count in self.tile_counts.items() if count > 1]
        self.outputs = [name for name in dispatch.axes_of(IteratorType.PARALLEL) if name in long]
        reductions = [op for op in dispatch.body.ops if isinstance(op, block.Reduction)]
        self.reduced = {axis for op in reductions for axis in op.reduced}
        self.streamed = {
            max(op.reduced, key=self.tile_counts.__getitem__)
            for op in reductions
            if op.per_block is not None
        }
        self.sizes = {name: self._sizes(dispatch.axes[name]) for name in long}
        self.tried: dict[Hashable, tuple[Score, Plan]] = {}
        self.costs: dict[Hashable, Costs] = {}

    def _sizes(self, axis: AxisOp) -> list[int]:
        tiles = axis.tile_count
        parts = (1, *self.card.grid, self.cores) if axis.axis.data in self.outputs else (1, 5, 16)
        sizes = {-(-tiles // (count * trips)) for count in parts for trips in (1, 2, 3, 4, 6, 8)}
        sizes |= {size for size in (1, 2, 4, 8, 12, 16) if size < tiles}
        masked = axis.extent.data % axis.tile_size.data and not self.has_blocks
        if axis.axis.data in self.reduced and not masked:
            # Nothing masks this axis, so no block may reach past its end.
            sizes = {size for size in {*sizes, *range(1, 17)} if tiles % size == 0}
        if axis.axis.data in self.streamed:
            sizes.discard(tiles)
        return sorted(sizes)

    def ranked(self) -> list[Plan]:
        """The plans that the search met, fastest first. Only the first may not fit."""
        for boundary, limits in self._layouts():
            for start in self._starts():
                self._descend(start, boundary, limits)
        best, *others = sorted(self.tried.values(), key=lambda pair: pair[0])
        return [best[1], *(plan for (excess, _), plan in others if not excess)]

    def describe(self, plan: Plan) -> str:
        cycles = next(score[1] for score, tried in self.tried.values() if tried is plan)
        sizes = " x ".join(str(plan.blocks[axis]) for axis in self.sizes) or "1"
        cores, us = math.prod(plan.work_grid), cycles / self.card.clock_ghz / 1e3
        return f"blocks of {sizes} tiles on {cores} of the cores, estimated at {us:.1f} us"

    def _layouts(self) -> Iterator[tuple[int, Limits]]:
        columns, rows = self.card.grid
        yield len(self.outputs), (self.cores, 1)
        for boundary in range(1, len(self.outputs)):
            for limits in dict.fromkeys([(rows, columns), (columns, rows), (self.cores, None)]):
                yield boundary, limits
            yield boundary, (1, self.cores)

    def _starts(self) -> Iterator[dict[str, int]]:
        """Reductions in short blocks, which suits a product, and whole, which suits a softmax."""
        for longest in (_SHORT_BLOCK, math.inf) if self.reduced else (_SHORT_BLOCK,):
            blocks = dict.fromkeys(self.tile_counts, 1)
            for axis, sizes in self.sizes.items():
                is_short = longest > _SHORT_BLOCK and self.tile_counts[axis] <= _SHORT_BLOCK // 2
                if (
                    axis in self.reduced
                    or is_short
                    or (not self.reduced and axis == self.outputs[-1])
                ):
                    blocks[axis] = max(size for size in sizes if size <= longest)
            yield blocks

    def _descend(self, blocks: dict[str, int], boundary: int, limits: Limits) -> None:
        """Improve one axis at a time."""
        best = self._try(blocks, boundary, limits)
        for _ in range(_ROUNDS):
            before = blocks
            for axis, sizes in self.sizes.items():
                for size in sizes:
                    if size == blocks[axis]:
                        continue
                    trial = blocks | {axis: size}
                    if (found := self._try(trial, boundary, limits)) < best:
                        best, blocks = found, trial
            if blocks is before:
                break

    def _try(self, blocks: dict[str, int], boundary: int, limits: Limits) -> Score:
        counts = {axis: -(-tiles // blocks[axis]) for axis, tiles in self.tile_counts.items()}
        outer, inner = (
            tuple([axis for axis in side if counts[axis] > 1])
            for side in (self.outputs[:boundary], self.outputs[boundary:])
        )
        first = _parts(math.prod([counts[axis] for axis in outer]), limits[0])
        second = _parts(
            math.prod([counts[axis] for axis in inner]), limits[1] or self.cores // first
        )
        plan = Plan(blocks, counts, outer, inner, (first, second))
        key = (*blocks.values(), outer, first, second)
        if key in self.tried:
            return self.tried[key][0]
        outer_loop, inner_loop, several = loops_of(plan)
        loops = (outer_loop, inner_loop, several & self.reduced)
        if loops not in self.costs:
            schedule = Schedule(self.dispatch, plan, self.card.dst_tiles)
            self.costs[loops] = Costs(schedule, self.card, self.phases)
        estimate = self.costs[loops].estimate(plan)
        excess = max(0, estimate.l1_bytes - self.l1_bytes)
        self.tried[key] = (excess, estimate.cycles), plan
        return excess, estimate.cycles


def _parts(count: int, most: int) -> int:
    """The fewest parts that leave none longer than `most` parts would."""
    return -(-count // -(-count // most))


def _plan_scalar(dispatch: DispatchOp, card: Card) -> None:
    axes = dispatch.axes.values()
    work = math.prod(axis.tile_count for axis in axes) * len(dispatch.body.block.ops)
    most = min(card.grid[0] * card.grid[1], -(-work // _SCALAR_OPS_PER_CORE))
    parallel = (dispatch.axes[name].tile_count for name in dispatch.axes_of(IteratorType.PARALLEL))
    dispatch.plan = PlanAttr(Blocking((1,) * len(axes), (_parts(math.prod(parallel), most), 1)))


@dataclass(frozen=True)
class SplitWorkPass(ModulePass):
    name = "split-work"
    target: str = "p150"
    fidelity: str = "hifi4"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        card = Caller.of(op).cores(CARDS[self.target])
        for dispatch in dispatches(op, Unit.SCALAR):
            _plan_scalar(dispatch, card)
        for dispatch in dispatches(op, Unit.TILE):
            if dispatch.plan is None:
                search = Search(dispatch, card, FIDELITIES[self.fidelity], l1_for_buffers(op, card))
                best, *others = search.ranked()
                best.write(dispatch)
                reason = f"runs as {search.describe(best)}"
                if others:
                    reason += f"; the runner-up is {search.describe(others[0])}"
                remarks.add(dispatch.sym_name.data, reason)
