"""Chooses together which tensors live in L1, their shards, and the plans of the dispatches.

Expects launches of dispatches whose values are final. Leaves at opt level 2 an `l1_grid` in the
layout of each chosen tensor, and a planned dispatch for each way in which one is launched. A tensor
that must be in DRAM may pass through L1 by a copy, so that DRAM sees each tile once, and whole.

    %1 = program.launch @pool(%arg)   =>   %0 = program.launch @copy1(%arg) : ... l1_grid = [11, 10]
                                           %1 = program.launch @pool(%0)

A weight may be copied to L1 by the launch before the one that needs it.

The tensors share one part of L1 for the whole run, and circular buffers get the rest. So each size
of that part is filled with the tensors that save the most, and costed with the plans that then fit.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.dispatch.form_loops import FormLoopsPass
from ttc.compiler.graph.insert_copies import Copies
from ttc.compiler.planning import cost_model, placement, prefetch, split_work
from ttc.compiler.planning.locality import IN_DRAM, INTERLEAVED, Shard
from ttc.compiler.planning.place_tensors import Lifetimes, addresses, offsets_in
from ttc.compiler.planning.placement import tensors_of
from ttc.compiler.planning.search import Search, Shards
from ttc.compiler.planning.set_layouts import lay_out
from ttc.dialects import graph, program
from ttc.dialects.dispatch import variants
from ttc.dialects.program import Caller, LaunchOp
from ttc.hardware.cards import CARDS, Card
from ttc.runtime import layout

_SIZES = 8
_UNKNOWN_TRIPS = 4
_MANY_READS = 3
# A copy is certain to cost, and the gain is an estimate.
_LEAST_GAIN = 1.2
_LEAST_SHARED_GAIN = 1.6
_IN_PLACE = 0.97  # Sparing a tensor's room in L1 is worth a few percent of its launches' time.


@dataclass(eq=False)
class Candidate:
    """A tensor that may be in L1, or a copy of one that may not."""

    value: SSAValue
    life: range
    launches: list[LaunchOp]
    copy_cycles: float = 0
    shard: Shard = INTERLEAVED
    gain: float = 0
    is_shared: bool = False
    """Whether it is a copy that all readers of the tensor take."""
    replaces: "Candidate | None" = None
    """The operand whose place it takes, if both are in L1 with the same shards."""
    fetcher: LaunchOp | None = None
    """The launch before, if it is a weight that that one copies while it computes."""

    def size_bytes(self, card: Card) -> int:
        return layout.l1_bytes(self.shard.on(placement.in_dram(self.value), card.grid))


@dataclass(order=True)
class Choice:
    excess: float
    cycles: float
    l1_bytes: int
    chosen: list[Candidate] = field(compare=False)


def _runs(op: Operation) -> int:
    if (parent := op.parent_op()) is None:
        return 1
    if not isinstance(parent, graph.WhileOp):
        return _runs(parent)
    return _runs(parent) * (_UNKNOWN_TRIPS if parent.trips is None else parent.trips.data)


def _beside(op: Operation, value: SSAValue) -> Operation:
    """`op`, or the op around it, in the block that defines `value`."""
    block = value.owner if isinstance(value.owner, Block) else value.owner.parent
    assert block is not None
    return block.find_ancestor_op_in_block(op) or op


class AssignLayouts:
    def __init__(self, module: ModuleOp, card: Card, fidelity: str) -> None:
        self.main, caller = program.main_block(module), Caller.of(module)
        self.card, self.l1_bytes = card, placement.l1_for_buffers(module, card)
        cores = placement.cores_of(module, card)
        self.searches = {
            name: Search(dispatches, cores(name), fidelity)
            for name, dispatches in variants(module).items()
        }
        self.lifetimes = Lifetimes(self.main)
        unlikely = {name for name, [first, *_] in variants(module).items() if first.needed}
        self.runs = {
            op: 0 if op.program_name in unlikely else _runs(op)
            for op in self.lifetimes.launches
            if op.program_name in self.searches
        }
        self.given = set(self._given(self.main, caller))
        self.candidates: dict[tuple[LaunchOp, SSAValue], Candidate] = {}

    def _is_ours(self, op: object, position: int) -> bool:
        return placement.is_out_of_place(op, position, self.searches)

    def _given(self, main: Block, caller: Caller) -> Iterator[SSAValue]:
        """The arguments and results that the caller has in L1, and that only dispatches touch."""
        for value, place in zip((*main.args, *graph.yielded(main)), caller.places, strict=False):
            made = value.owner is main or self._is_ours(value.owner, getattr(value, "index", 0))
            uses = (use for use in value.uses if use.operation is not main.last_op)
            used = all(self._is_ours(use.operation, use.index) for use in uses)
            if place is program.Place.L1 and made and used:
                yield value

    def _shards(self, launch: LaunchOp, chosen: Mapping[Candidate, Shard]) -> Shards:
        found = ((value, self.candidates.get((launch, value))) for value in tensors_of(launch))
        return tuple(
            INTERLEAVED if v in self.given else chosen.get(c, IN_DRAM) if c else IN_DRAM
            for v, c in found
        )

    def _time(
        self, launches: Iterable[LaunchOp], chosen: Mapping[Candidate, Shard], taken: int = 0
    ) -> tuple[float, float]:
        """The overflow and the cycles, if `chosen` have those shards and take that much of L1."""
        excess = cycles = 0.0
        for op in launches:
            search, shards = self.searches[op.program_name], self._shards(op, chosen)
            score = search.best(shards, self.l1_bytes - taken).score
            excess += score.excess + score.recomputes
            cycles += score.cycles * self.runs[op]
        return excess, cycles

    def _add(self, candidate: Candidate) -> None:
        if (size := candidate.size_bytes(self.card)) < self.l1_bytes:
            self.candidates |= {(op, candidate.value): candidate for op in candidate.launches}
        elif not candidate.copy_cycles:
            _remark(candidate.value, f"in DRAM, because it needs {size:,} bytes of a core's L1")

    def _find_results(self) -> None:
        for launch in self.runs:
            for value in launch.outputs[launch.overwritten :]:
                if all(self._is_ours(use.operation, use.index) for use in value.uses):
                    users = (op for use in value.uses if isinstance(op := use.operation, LaunchOp))
                    launches = list(dict.fromkeys([launch, *users]))
                    alike = (v for v in self.lifetimes.replaced(launch) if v.type == value.type)
                    old = next(
                        filter(None, (self.candidates.get((launch, v)) for v in alike)), None
                    )
                    self._add(Candidate(value, self.lifetimes.of(value), launches, replaces=old))
                elif value not in self.given:
                    reason = "it is a result, is updated in place, or a loop or a branch takes it"
                    _remark(value, f"in DRAM, because {reason}")

    def _find_shared_copies(self) -> None:
        """One copy may serve several launches, or all trips of a loop."""
        for value in dict.fromkeys(value for launch in self.runs for value in launch.inputs):
            tensor, uses = placement.tensor_of(value), list(value.uses)
            launches = sorted(
                {
                    op
                    for use in uses
                    if isinstance(op := use.operation, LaunchOp) and op in self.runs
                },
                key=self.lifetimes.positions.__getitem__,
            )
            if (
                (launches[0], value) in self.candidates
                or value in self.given
                or tensor.block_format
            ):
                continue
            first = _beside(launches[0], value)
            reads = sum(self.runs[op] for op in launches) / _runs(first)
            is_kept = all(
                self._is_ours(u.operation, u.index) for u in uses if u.operation in launches
            )
            if reads >= _MANY_READS and is_kept and tensor.layout == "tiled":
                cycles = _runs(first) * cost_model.copy_cycles(tensor, self.card)
                life = self.lifetimes.spanning(first, _beside(launches[-1], value))
                self._add(Candidate(value, life, launches, cycles, is_shared=True))

    def _find_prefetches(self, likely: Mapping[Candidate, Shard]) -> None:
        """Of each launch's largest weight."""
        for before, launch in pairwise(self.lifetimes.launches):
            if not (
                self.runs.get(before) and self.runs.get(launch) and prefetch.may(before, launch)
            ):
                continue
            option = self.searches[before.program_name].best(
                self._shards(before, likely), self.l1_bytes
            )
            weight = prefetch.weight_of(launch)
            if weight and (launch, weight) not in self.candidates:
                others = [v for v in tensors_of(before) if (before, v) not in self.candidates]
                cycles = self.runs[launch] * prefetch.delay(option, weight, others, self.card)
                life = self.lifetimes.spanning(before, launch)
                self._add(Candidate(weight, life, [launch], cycles, fetcher=before))

    def _find_copies(self) -> None:
        for launch, runs in self.runs.items():
            if not runs:
                continue  # A copy that costs nothing would be taken for the tensor itself.
            position, search = self.lifetimes.positions[launch], self.searches[launch.program_name]
            overwritten = launch.inputs[: launch.overwritten]
            for number, value in enumerate(tensors_of(launch)):
                fixed = (launch, value) not in self.candidates and value not in self.given
                if fixed and value not in overwritten and search.may_pass_through_l1(number):
                    cycles = runs * cost_model.copy_cycles(placement.tensor_of(value), self.card)
                    self._add(Candidate(value, range(position, position + 1), [launch], cycles))

    def _weigh(self, candidate: Candidate, likely: dict[Candidate, Shard]) -> None:
        """A launch waits for its slowest tensor, so the gain is taken as the first and the last."""
        launches = candidate.launches
        others = {
            c: likely[c]
            for op in launches
            for value in tensors_of(op)
            if (c := self.candidates.get((op, value))) in likely and c and c is not candidate
        }

        def cycles(rest: dict[Candidate, Shard], shard: Shard) -> float:
            return self._time(launches, rest | {candidate: shard})[1]

        wanted = {INTERLEAVED}
        for op in launches:
            search, number = self.searches[op.program_name], tensors_of(op).index(candidate.value)
            wanted |= search.wanted_shards(number, self._shards(op, likely), self.l1_bytes)
        kept = candidate.replaces.shard if candidate.replaces else None
        candidate.shard = min(
            sorted({*wanted, kept or INTERLEAVED}),
            key=lambda shard: cycles(others, shard) * (_IN_PLACE if shard == kept else 1),
        )
        gains = [cycles(rest, IN_DRAM) - cycles(rest, candidate.shard) for rest in (others, {})]
        if candidate.copy_cycles:
            least = _LEAST_SHARED_GAIN if candidate.is_shared else _LEAST_GAIN
            candidate.gain = gains[0] - least * candidate.copy_cycles
        else:
            # It spares DRAM traffic in any case, so it may have L1 that nothing else wants.
            candidate.gain = max(sum(gains) / 2, 1)

    def _fill(self, ranked: list[Candidate], capacity: int) -> Choice:
        load, placed = np.zeros(len(self.lifetimes.positions), int), dict[Candidate, None]()
        replaces = {c: old for c in ranked if (old := c.replaces) and old.shard == c.shard}
        replaced_by = {old: c for c, old in replaces.items()}
        for c in ranked:
            start, stop = c.life.start + (replaces.get(c) in placed), c.life.stop
            during = load[start : stop - (replaced_by.get(c) in placed)]
            if during.max(initial=0) + (size := c.size_bytes(self.card)) <= capacity:
                during += size
                placed[c] = None
        chosen = sorted(placed, key=lambda candidate: candidate.life.start)
        numbers = {candidate: number for number, candidate in enumerate(chosen)}
        pairs = {
            numbers[c]: numbers[old] for c, old in replaces.items() if {c, old} <= placed.keys()
        }
        _, taken = addresses([(c.size_bytes(self.card), c.life) for c in chosen], pairs)
        excess, cycles = self._time(self.runs, {c: c.shard for c in chosen}, taken)
        return Choice(excess, cycles + sum(c.copy_cycles for c in chosen), taken, chosen)

    def choose(self, prefetches: bool) -> list[Candidate]:
        self._find_results()
        likely = dict.fromkeys(self.candidates.values(), INTERLEAVED)
        self._find_shared_copies()
        self._find_copies()
        if not self.candidates:
            return []
        # The first search of each dispatch is the thorough one.
        self._time(self.runs, likely)
        if prefetches:
            self._find_prefetches(likely)
        candidates = list(dict.fromkeys(self.candidates.values()))
        for candidate in candidates:
            self._weigh(candidate, likely)
        ranked = [candidate for candidate in candidates if candidate.gain > 0]
        ranked.sort(key=lambda c: -c.gain / (c.size_bytes(self.card) * len(c.life)))
        choices = []
        for step in range(_SIZES):
            choices.append(self._fill(ranked, self.l1_bytes * step // _SIZES))
            if len(choices[-1].chosen) == len(ranked):
                break
        best, *others = sorted(choices)
        self._explain(best, [other for other in others if other.l1_bytes != best.l1_bytes], likely)
        return best.chosen

    def _explain(self, best: Choice, others: list[Choice], results: Iterable[Candidate]) -> None:
        chosen, card = set(best.chosen), self.card
        for c in results:
            where = f"in L1, {c.size_bytes(card):,} bytes on each core"
            _remark(c.value, where if c in chosen else "in DRAM, because L1 has better uses")
        for c in (c for c in best.chosen if c.copy_cycles):
            text = "a tensor that DRAM would serve slowly passes through L1"
            text = "the launch before it fetches its weight to L1" if c.fetcher else text
            remarks.add(c.launches[0].program_name, text)
        texts = [
            f"{choice.l1_bytes:,} bytes, with {choice.cycles / card.clock_ghz / 1e3:.1f} us in all"
            for choice in [best, *(other for other in others if other.excess <= best.excess)]
        ]
        remarks.add("tensors in each core's L1", "; the runner-up is ".join(texts[:2]))


def _remark(value: SSAValue, text: str) -> None:
    assert isinstance(value.owner, LaunchOp)
    remarks.add(f"result {value.owner.outputs.index(value)} of {value.owner.program_name}", text)


def _copied(candidate: Candidate, copies: Copies) -> SSAValue:
    """Put a copy between the launch and the tensor, and return the launch's side of it."""
    (launch, *_), value = candidate.launches, candidate.value
    if candidate.fetcher:
        return prefetch.add(candidate.fetcher, launch, value)
    if value.owner is launch:
        uses, copy = list(value.uses), copies.of(value, launch, after=True)
        for use in uses:
            use.operation.operands[use.index] = copy
        return value
    copy = copies.of(value, _beside(launch, value) if candidate.is_shared else launch)
    for each in candidate.launches:
        each.operands = [copy if operand is value else operand for operand in each.operands]
    return copy


@dataclass(frozen=True)
class AssignLayoutsPass(ModulePass):
    name = "assign-layouts"
    target: str = "p150"
    opt_level: int = 2
    fidelity: str = "hifi4"
    autotune: bool = False
    """Leaves the plans to be chosen by timing them."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        card = CARDS[self.target]
        assignment = AssignLayouts(op, card, self.fidelity)
        tensors = {value: placement.in_l1(value, card) for value in assignment.given}
        chooses = self.opt_level >= 2 and placement.may_use_l1(op)
        chosen = assignment.choose(prefetches=not self.autotune) if chooses else []
        copies = Copies(op)
        # From last to first, so that a later copy into L1 reads what an earlier one sent to DRAM.
        for candidate in sorted(chosen, key=lambda c: (c.fetcher is not None, -c.life.start)):
            value = _copied(candidate, copies) if candidate.copy_cycles else candidate.value
            tensors[value] = candidate.shard.on(placement.in_dram(value), card.grid)
        if any(candidate.copy_cycles for candidate in chosen):
            FormLoopsPass(self.target).apply(ctx, op)
        searches = {launch: assignment.searches[launch.program_name] for launch in assignment.runs}
        if tensors:
            lay_out(op, tensors)
        if not self.autotune:
            known = {launch.program_name: search for launch, search in searches.items()}
            l1_bytes = assignment.l1_bytes - offsets_in(assignment.main)[1]
            for ranking in split_work.rankings(op, self.target, self.fidelity, l1_bytes, known):
                split_work.take(*ranking)
