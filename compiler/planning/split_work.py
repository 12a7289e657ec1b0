"""Chooses the size of each axis's blocks, and into how many parts the results are split.

Expects nests whose values are final. Leaves a `block` on each axis, the result's axes divided into
"outer" and "inner", and `parts` on the nest: the fastest by the cost model that fits L1. A
nest that is already split stays so.

    program.axis "i0"() {extent = 1024, role = "outer", width = 32}
      =>   program.axis "i0"() {block = 4, extent = 1024, role = "outer", width = 32}
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.compiler.codegen.schedule import Schedule, loops_of
from ttc.compiler.dispatch.builder import nests
from ttc.compiler.planning.caller import Caller
from ttc.compiler.planning.cost_model import Costs
from ttc.compiler.planning.placement import l1_for_buffers, tensor_of
from ttc.compiler.planning.plan import Split
from ttc.dialects import program
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.formats import FIDELITIES

_SCALAR_OPS_PER_CORE = 256
_ROUNDS = 4
_SHORT_BLOCK = 8

Limits = tuple[int, int | None]
"""The most outer and inner parts. `None` takes the cores that the outer parts leave."""
Score = tuple[int, float]
"""The bytes by which a split overflows L1, and its cycles."""


class Search:
    def __init__(self, nest: program.NestOp, card: Card, phases: int, l1_bytes: int) -> None:
        self.nest, self.card, self.phases, self.l1_bytes = nest, card, phases, l1_bytes
        self.has_blocks = any(tensor_of(tensor).block_format for tensor in nest.body.block.args)
        self.cores = card.grid[0] * card.grid[1]
        self.steps = {name: axis.steps for name, axis in nest.axes.items()}
        roles = {name: axis.role.data for name, axis in nest.axes.items() if axis.steps > 1}
        self.outputs = [name for name, role in roles.items() if role != "reduced"]
        reductions = [op for op in nest.body.ops if isinstance(op, program.Reduction)]
        self.reduced = {axis for op in reductions for axis in op.reduced}
        self.streamed = {
            max(op.reduced, key=self.steps.__getitem__)
            for op in reductions
            if op.per_block is not None
        }
        self.sizes = {name: self._sizes(nest.axes[name]) for name in roles}
        self.tried: dict[Hashable, tuple[Score, Split]] = {}
        self.costs: dict[Hashable, Costs] = {}

    def _sizes(self, axis: program.AxisOp) -> list[int]:
        steps = axis.steps
        parts = (1, *self.card.grid, self.cores) if axis.role.data != "reduced" else (1, 5, 16)
        sizes = {-(-steps // (count * trips)) for count in parts for trips in (1, 2, 3, 4, 6, 8)}
        sizes |= {size for size in (1, 2, 4, 8, 12, 16) if size < steps}
        masked = axis.extent.data % axis.width.data and not self.has_blocks
        if axis.axis.data in self.reduced and not masked:
            # Nothing masks this axis, so no block may reach past its end.
            sizes = {size for size in {*sizes, *range(1, 17)} if steps % size == 0}
        if axis.axis.data in self.streamed:
            sizes.discard(steps)
        return sorted(sizes)

    def ranked(self) -> list[Split]:
        """The splits that the search met, fastest first. Only the first may not fit."""
        for boundary, limits in self._layouts():
            for start in self._starts():
                self._descend(start, boundary, limits)
        best, *others = sorted(self.tried.values(), key=lambda pair: pair[0])
        return [best[1], *(split for (excess, _), split in others if not excess)]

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
            blocks = dict.fromkeys(self.steps, 1)
            for axis, sizes in self.sizes.items():
                is_short = longest > _SHORT_BLOCK and self.steps[axis] <= _SHORT_BLOCK // 2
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
        counts = {axis: -(-steps // blocks[axis]) for axis, steps in self.steps.items()}
        outer, inner = (
            tuple([axis for axis in side if counts[axis] > 1])
            for side in (self.outputs[:boundary], self.outputs[boundary:])
        )
        first = _parts(math.prod([counts[axis] for axis in outer]), limits[0])
        second = _parts(
            math.prod([counts[axis] for axis in inner]), limits[1] or self.cores // first
        )
        split = Split(blocks, counts, outer, inner, (first, second))
        plan = (*blocks.values(), outer, first, second)
        if plan in self.tried:
            return self.tried[plan][0]
        outer_loop, inner_loop, several = loops_of(split)
        key = (outer_loop, inner_loop, several & self.reduced)
        if key not in self.costs:
            schedule = Schedule(self.nest, split, self.card.dst_tiles)
            self.costs[key] = Costs(schedule, self.card, self.phases)
        estimate = self.costs[key].estimate(split)
        excess = max(0, estimate.l1_bytes - self.l1_bytes)
        self.tried[plan] = (excess, estimate.cycles), split
        return excess, estimate.cycles


def _parts(count: int, most: int) -> int:
    """The fewest parts that leave none longer than `most` parts would."""
    return -(-count // -(-count // most))


def _split_scalar(nest: program.NestOp, card: Card) -> None:
    axes = nest.axes.values()
    work = math.prod(axis.steps for axis in axes) * len(nest.body.block.ops)
    most = min(card.grid[0] * card.grid[1], -(-work // _SCALAR_OPS_PER_CORE))
    nest.set(parts=[_parts(math.prod(a.steps for a in axes if a.role.data == "outer"), most), 1])


@dataclass(frozen=True)
class SplitWorkPass(ModulePass):
    name = "split-work"
    target: str = "p150"
    fidelity: str = "hifi4"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        card = Caller.of(op).cores(CARDS[self.target])
        for nest in nests(op, "scalar"):
            _split_scalar(nest, card)
        for nest in nests(op, "tile"):
            if nest.parts is None:
                search = Search(nest, card, FIDELITIES[self.fidelity], l1_for_buffers(op, card))
                search.ranked()[0].write(nest)
