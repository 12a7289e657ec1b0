"""Searches for the best plans of a dispatch, wherever its tensors are and whatever L1 is left."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ttc.compiler.codegen import transfers
from ttc.compiler.codegen.schedule import Schedule, loops_of
from ttc.compiler.dispatch.builder import upstream
from ttc.compiler.planning.compute_time import ComputeTime
from ttc.compiler.planning.cost_model import Costs, Estimate, scalar_estimate
from ttc.compiler.planning.locality import Shard, suiting
from ttc.compiler.planning.placement import tensor_of
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block
from ttc.dialects.dispatch import AxisOp, DispatchOp, Dst, IteratorType, Unit
from ttc.dialects.index import variables
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.formats import FIDELITIES
from ttc.runtime import layout
from ttc.runtime.model import Tensor

_SCALAR_OPS_PER_CORE = 256
_ROUNDS = 4
_SHORT_BLOCK = 8
_NEARBY = 3
_FAR_BEHIND = 1.2
_SHORTLIST = 6
_REREADS = 1.5  # With fewer reads of each tile, a copy spares DRAM too little.
_SUITED_PLANS = 3
_MARGIN = 1.0
"""A plan is not costed if its compute alone takes this many times the best so far."""
_CODE_SHARE = 1.15  # The estimate of the code counts each use of a call as its first.
_SPLIT_SHARE = 0.5
"""About what is added by splitting a dispatch that has too much code or too many buffers."""

Shards = tuple[Shard, ...]
"""For each tensor of a dispatch."""
Division = tuple[int, int, int | None]
"""How many parallel axes are outer ones, and the most outer and inner parts.

`None` takes the cores that the outer parts leave.
"""


class Score(NamedTuple):
    excess: int
    """The bytes by which a plan overflows L1."""
    recomputes: bool
    cycles: float

    @property
    def is_sound(self) -> bool:
        return not (self.excess or self.recomputes)


@dataclass(frozen=True)
class Option:
    score: Score
    estimate: Estimate
    space: "Space"
    plan: Plan
    division: Division

    @property
    def dispatch(self) -> DispatchOp:
        return self.space.dispatch


def _score(option: Option) -> Score:
    return option.score


def _parts(count: int, most: int) -> int:
    """The fewest parts that leave none longer than `most` parts would."""
    return -(-count // -(-count // most))


class Space:
    """The plans of one variant of a dispatch."""

    def __init__(self, dispatch: DispatchOp, card: Card, phases: int) -> None:
        self.dispatch, self.card, self.phases = dispatch, card, phases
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
        folds = (op for op in reductions if isinstance(op, block.DstReduction))
        maxima = (op.result for op in folds if op.fn.data == "max")
        sources = upstream(maxima, lambda op: op.operands)
        scores = [block.tiles_of(v) for v in sources if isinstance(v.owner, block.ContractOp)]
        self.queries = {axis for tiles in scores for axis in tiles.dims}
        """A block of these shares its keys."""
        self.repeating = {
            axis
            for tiles in scores
            for axis in self.outputs
            if axis not in tiles.axes or axis in self.reduced
        }
        """The axes for each of whose blocks the scores of a softmax would be computed again."""
        self._rate = 0.0
        """The fewest cycles of compute so far, for each tile of the results that a core has."""
        self.sizes = {name: self._sizes(dispatch.axes[name]) for name in long}
        self._schedules: dict[Hashable, ComputeTime] = {}
        self._costs: dict[Hashable, Costs] = {}
        self._estimates: dict[Hashable, tuple[Estimate, int, bool]] = {}

    def _sizes(self, axis: AxisOp) -> list[int]:
        tiles = axis.tile_count
        if axis.axis.data in self.dispatch.whole_axes:
            return [tiles]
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

    def explore(
        self, shards: Shards, l1_bytes: int, divisions: Sequence[Division]
    ) -> Iterator[Option]:
        if self.dispatch.unit.data is Unit.SCALAR:
            work = math.prod(self.tile_counts.values()) * len(self.dispatch.body.block.ops)
            alone = len(self.outputs), min(self.cores, -(-work // _SCALAR_OPS_PER_CORE)), 1
            plan = self._plan(dict.fromkeys(self.tile_counts, 1), alone)
            yield self.option(plan, alone, shards, l1_bytes)
            return
        rival = math.inf
        for division in divisions or self._divisions():
            seen: set[Hashable] = set()
            for start in self._starts():
                for option in self.descend(start, division, shards, l1_bytes, seen, rival):
                    rival = min(rival, option.score.cycles) if option.score.is_sound else rival
                    yield option

    def _divisions(self) -> Iterator[Division]:
        columns, rows = self.card.grid
        yield len(self.outputs), self.cores, 1
        for boundary in range(1, len(self.outputs)):
            for limits in dict.fromkeys([(rows, columns), (columns, rows), (self.cores, None)]):
                yield boundary, *limits
            yield boundary, 1, self.cores

    def divisions_near(self, plan: Plan) -> list[Division]:
        inner = [self.outputs.index(axis) for axis in plan.inner]
        boundary = min(inner, default=len(self.outputs) - 1)
        return [d for d in self._divisions() if d[0] in (boundary, len(self.outputs))]

    def variations(
        self, plan: Plan, divisions: Sequence[Division], shards: Shards, l1_bytes: int
    ) -> Iterator[Option]:
        """Of a plan for more cores: its blocks, with whole reductions too, in the best division."""
        blocks = dict(plan.blocks)
        whole = blocks | {a: sizes[-1] for a, sizes in self.sizes.items() if a in self.reduced}

        def fit(division: Division) -> tuple[int, bool]:
            found = self._plan(blocks, division)
            return math.prod(found.trips), found.work_grid != plan.work_grid

        division = min(divisions, key=fit)
        for each in [blocks] if blocks == whole else [blocks, whole]:
            yield self.option(self._plan(each, division), division, shards, l1_bytes)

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
                    blocks[axis] = max((size for size in sizes if size <= longest), default=1)
                elif longest > _SHORT_BLOCK and axis in self.queries:
                    blocks[axis] = max(size for size in sizes if size <= _SHORT_BLOCK // 2)
                if axis in self.repeating or len(sizes) == 1:
                    blocks[axis] = sizes[-1]
            yield blocks

    def descend(
        self,
        blocks: dict[str, int],
        division: Division,
        shards: Shards,
        l1_bytes: int,
        seen: set[Hashable],
        rival: float = math.inf,
    ) -> Iterator[Option]:
        """Improve one axis at a time, yielding each plan on the way, unless far behind `rival`."""
        yield (best := self.option(self._plan(blocks, division), division, shards, l1_bytes))
        for step, (axis, sizes) in enumerate(list(self.sizes.items()) * _ROUNDS):
            if step >= len(self.sizes) and best.score.cycles > _FAR_BEHIND * _MARGIN * rival:
                return
            # The line through a plan along an axis need be walked only once.
            if (line := tuple((blocks | {axis: 0}).values())) in seen:
                continue
            seen.add(line)
            # Once every axis has been tried at every size, only nearby sizes are.
            near, at = step >= len(self.sizes) and best.score.is_sound, sizes.index(blocks[axis])
            for size in sizes[max(0, at - _NEARBY) : at + _NEARBY + 1] if near else sizes:
                plan = self._plan(blocks | {axis: size}, division)
                if not self._may_beat(plan, best.score, shards, l1_bytes):
                    continue
                yield (found := self.option(plan, division, shards, l1_bytes))
                if found.score < best.score:
                    best, blocks = found, dict(plan.blocks)

    def _may_beat(self, plan: Plan, score: Score, shards: Shards, l1_bytes: int) -> bool:
        """The quickest tests come first: most plans need no schedule."""
        is_sound, limit = score.is_sound, _MARGIN * score.cycles
        tiles = plan.tiles(self.outputs) * math.prod(plan.trips)
        if is_sound and (self._repeats(plan) or 0.9 * self._rate * tiles > limit):
            return False
        costs = self.costs_of(plan, shards)
        compute = costs.compute.total(plan)
        self._rate = min(self._rate or math.inf, compute / tiles)
        if is_sound and (costs.schedule.recomputes or costs.least + compute > limit):
            return False
        return costs.l1_bytes(plan) - l1_bytes <= score.excess

    def _repeats(self, plan: Plan) -> bool:
        return not self.repeating.isdisjoint(plan.outer + plan.inner)

    def _plan(self, blocks: dict[str, int], division: Division) -> Plan:
        boundary, most_outer, most_inner = division
        counts = {axis: -(-tiles // blocks[axis]) for axis, tiles in self.tile_counts.items()}
        outer = tuple([axis for axis in self.outputs[:boundary] if counts[axis] > 1])
        inner = tuple([axis for axis in self.outputs[boundary:] if counts[axis] > 1])
        first = _parts(math.prod([counts[axis] for axis in outer]), most_outer)
        second = _parts(
            math.prod([counts[axis] for axis in inner]), most_inner or self.cores // first
        )
        return Plan(blocks, counts, outer, inner, (first, second), Dst.WHOLE)

    def option(self, plan: Plan, division: Division, shards: Shards, l1_bytes: int) -> Option:
        """With single senders, or with any that are slow taking turns."""
        plan = replace(plan, rotating=()) if plan.rotating else plan
        best = self._option(plan, division, shards, l1_bytes)
        slow = best.estimate.slow_senders if best.score.is_sound else ()
        for sides in dict.fromkeys([*zip(slow), slow]) if slow else ():
            rotated = self._option(replace(plan, rotating=sides), division, shards, l1_bytes)
            best = min(best, rotated, key=_score)
        return best

    def _option(self, plan: Plan, division: Division, shards: Shards, l1_bytes: int) -> Option:
        if (key := (plan.key, shards)) not in self._estimates:
            self._estimates[key] = self._estimate(plan, shards)
        estimate, needed, recomputes = self._estimates[key]
        score = Score(max(0, needed - l1_bytes), recomputes, estimate.cycles + estimate.penalty)
        return Option(score, estimate, self, plan, division)

    def _loops(self, plan: Plan) -> Hashable:
        outer, inner, several = loops_of(plan)
        return outer, inner, several & self.reduced, plan.dst

    def compute_time(self, plan: Plan) -> ComputeTime:
        if (loops := self._loops(plan)) not in self._schedules:
            schedule = Schedule(self.dispatch, plan, self.dispatch.dst_tiles(self.card))
            self._schedules[loops] = ComputeTime(schedule, self.card, self.phases)
        return self._schedules[loops]

    def costs_of(self, plan: Plan, shards: Shards) -> Costs:
        compute = self.compute_time(plan)
        widths = {node: node.width(plan) for node in compute.schedule.in_rows}
        if (key := (compute, shards, *widths.values())) not in self._costs:
            self._costs[key] = Costs(compute, self.card, self._tensors(shards), widths)
        return self._costs[key]

    def _tensors(self, shards: Shards) -> list[Tensor]:
        grid = CARDS[self.card.name].grid
        return [
            shard.on(tensor_of(value), grid)
            for value, shard in zip(self.dispatch.body.block.args, shards, strict=True)
        ]

    def _estimate(self, plan: Plan, shards: Shards) -> tuple[Estimate, int, bool]:
        if self.dispatch.unit.data is Unit.SCALAR:
            return scalar_estimate(self.dispatch, plan, self.card, self._tensors(shards)), 0, False
        costs = self.costs_of(plan, shards)
        cycles, penalty, slow = costs.estimate(plan)
        buffers = costs.schedule.buffers + len(costs.read_ahead(plan))
        too_long = costs.code_bytes > _CODE_SHARE * self.card.code_bytes
        if too_long or buffers + 2 > self.card.circular_buffers:
            penalty += _SPLIT_SHARE * cycles
        recomputes = self._repeats(plan) or costs.schedule.recomputes
        return Estimate(cycles, penalty, slow), costs.l1_bytes(plan), recomputes


class Search:
    """Over all variants of a dispatch. It remembers what it has costed."""

    def __init__(self, dispatches: Sequence[DispatchOp], card: Card, fidelity: str) -> None:
        self.dispatches, self.card = dispatches, card
        phases = FIDELITIES[dispatches[0].fidelity_or(fidelity)]
        self.spaces = [Space(dispatch, card, phases) for dispatch in dispatches]
        self.tensors = [tensor_of(value) for value in dispatches[0].body.block.args]
        self._shortlist: list[Option] = []
        self._best: dict[tuple[Shards, int], Option] = {}

    def _explore(self, shards: Shards, l1_bytes: int) -> list[Option]:
        """The first search is from scratch. The others keep to the divisions that did best."""
        found = self._from_shortlist(shards, l1_bytes)
        for old in found[:2]:
            found += old.space.descend(dict(old.plan.blocks), old.division, shards, l1_bytes, set())
        for space in self.spaces:
            sound = (o.division for o in sorted(found, key=_score) if o.score.is_sound)
            found += space.explore(shards, l1_bytes, list(dict.fromkeys(sound))[:2])
        found = sorted({(o.space, o.plan.key): o for o in found}.values(), key=_score)
        if not self._shortlist and self.dispatches[0].unit.data is Unit.TILE:
            by_grid = {(o.space, o.plan.work_grid): o for o in reversed(found)}
            by_space = {o.space: o for o in reversed(found)}
            self._shortlist = sorted(by_grid.values(), key=_score)[:_SHORTLIST]
            self._shortlist += by_space.values()
        return found

    def _from_shortlist(self, shards: Shards, l1_bytes: int) -> list[Option]:
        options = (o.space.option(o.plan, o.division, shards, l1_bytes) for o in self._shortlist)
        return sorted(options, key=lambda option: option.score[1:])

    def ranked(self, shards: Shards, l1_bytes: int) -> list[Option]:
        """The best plans that the search met, fastest first. Only the first may not fit."""
        return self._with_dst(self._explore(shards, l1_bytes), shards, l1_bytes)

    def near(self, plan: Plan, shards: Shards, l1_bytes: int, widely: bool) -> Option:
        """The best plan of its one dispatch that divides the axes as `plan` does, or all as one.

        Unless it searches `widely`, `plan` keeps its blocks but for those of its reductions.
        """
        [space] = self.spaces
        divisions = space.divisions_near(plan)
        found = list(space.explore(shards, l1_bytes, divisions) if widely else ())
        found += space.variations(plan, divisions, shards, l1_bytes)
        return self._with_dst([min(found, key=_score)], shards, l1_bytes)[0]

    def _with_dst(self, found: list[Option], shards: Shards, l1_bytes: int) -> list[Option]:
        options = []
        for rank, option in enumerate(found):
            space, halved = option.space, replace(option.plan, dst=Dst.HALF)
            is_tiled = option.dispatch.unit.data is Unit.TILE
            if is_tiled and space.compute_time(option.plan).schedule.needs_whole_dst:
                options.append(option)
                if rank < _SHORTLIST:
                    options.append(space.option(halved, option.division, shards, l1_bytes))
            else:
                options.append(replace(option, plan=halved))
        best, *others = sorted(options, key=_score)
        return [best, *(o for o in others if o.score[:2] == (0, best.score.recomputes))]

    def best(self, shards: Shards, l1_bytes: int) -> Option:
        """After the first call, it is sought only among the best plans of that, and near them."""
        if (key := (shards, l1_bytes)) not in self._best:
            options = self._from_shortlist(*key) or self._explore(*key)
            if (wanted := options[0].score).excess and self._shortlist:
                for old in {option.space: option for option in reversed(options)}.values():
                    options += old.space.descend(dict(old.plan.blocks), old.division, *key, set())
            best = min(options, key=_score)
            # Less L1 is never a gain: a faster plan would have fitted before too.
            score = best.score._replace(cycles=max(best.score.cycles, wanted.cycles))
            self._best[key] = replace(best, score=score)
        return self._best[key]

    def _transfers(self, dispatch: DispatchOp, number: int) -> Iterator[transfers.Transfer]:
        for use in dispatch.body.block.args[number].uses:
            if isinstance(op := use.operation, block.LoadOp | block.StoreOp) and not use.index:
                yield transfers.of_op(op, dispatch.tiling)

    def may_pass_through_l1(self, number: int) -> bool:
        """Whether that tensor can be copied a tile at a time, and the dispatch does otherwise."""
        tensor, dispatch = self.tensors[number], self.dispatches[0]
        if tensor.layout != "tiled" or tensor.block_format or dispatch.unit.data is Unit.SCALAR:
            return False
        counts = self.spaces[0].tile_counts
        return any(
            transfer.mode != "tile"
            or math.prod(counts.get(str(axis), 1) for axis in variables([transfer.page]))
            >= _REREADS * layout.page_count(tensor)
            for transfer in self._transfers(dispatch, number)
        )

    def wanted_shards(self, number: int, shards: Shards, l1_bytes: int) -> set[Shard]:
        """Those of that tensor that would put on each core the pages that its part touches."""
        found, grid = set[Shard](), CARDS[self.card.name].grid
        best = self.best(shards, l1_bytes)
        for option in (best, *self._from_shortlist(shards, l1_bytes)[:_SUITED_PLANS]):
            if option.dispatch.unit.data is Unit.TILE:
                schedule = option.space.compute_time(option.plan).schedule
                tensor, plan = option.dispatch.body.block.args[number], option.plan
                for node in schedule.nodes:
                    if (
                        node.transfer
                        and not node.transfer.is_cached
                        and node.op.operands[0] is tensor
                    ):
                        found.update(
                            suiting(node, self.tensors[number], plan, schedule.tiling, grid)
                        )
        return found

    def describe(self, option: Option) -> str:
        plan, us = option.plan, option.estimate.cycles / self.card.clock_ghz / 1e3
        parts = " x ".join(str(n) for n in plan.work_grid if n > 1) or "1"
        where = f"on {parts} of the cores, estimated at {us:.2f} us"
        if option.dispatch.unit.data is Unit.SCALAR:
            return f"scalar code {where}"
        sizes = " x ".join(str(plan.blocks[axis]) for axis in option.space.sizes) or "1"
        online = " with an online softmax" if option.dispatch.is_online else ""
        whole = " in the whole of DST" if plan.dst is Dst.WHOLE else ""
        turns = " with rotating senders" if plan.rotating else ""
        return f"blocks of {sizes} tiles{online}{whole}{turns} {where}"
