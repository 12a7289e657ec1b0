"""Cuts a stretch of launches into pipelines, and deals each one's steps out to stages."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from ttc.compiler.planning.compute_time import KERNELS_BYTES
from ttc.compiler.planning.placement import overwritten
from ttc.compiler.spatial.steps import MANY_RUNS, Body, CollectiveKind, Cost, Kind, Step
from ttc.dialects.pipeline import MOST_STEPS
from ttc.hardware.cards import Card
from ttc.hardware.costs import dispatch_ns

MOST_STAGES = 5
"""But for those of a loop. Each takes a semaphore on all cores, and a microsecond to dispatch."""
_MOST_WORDS = 3000
_MOST_DRAM_BYTES = 1 << 27
_STEP_BYTES = 1200  # Of code, as the verifier counts it: a step's arguments, waits and signal.
_CODE_SHARE = 0.87  # The estimate of each program counts functions that they have in common.
_STEP_CYCLES = 150
_SIGNAL_CYCLES = 450  # To a stage's first core, and from there by a multicast.
_NEW_BODY_CYCLES = 1500  # What a second copy of a program must gain, for the code that it takes.
_GUEST = 10  # So many times that, for what takes code and cores from a stage's own program.
_LEAST_GAIN = 0.04
"""Of the time alone. Both are estimates, and only those of single launches are fitted."""
_MOST_COLLECTIVES = 6  # Different ones in a pipeline, each of which has its own code.
_STARTS = 2
_LONG = 12


class Share(NamedTuple):
    """A way to share out the cores. If it leaves the last row, that runs the collectives."""

    rows: tuple[int, ...]
    """How many each stage may take."""
    homes: tuple[Kind, ...] = ()
    """The first stages may each be for one program that runs often, and runs nowhere else."""


@dataclass(frozen=True)
class Limits:
    card: Card
    l1_bytes: int
    share: float = 1
    """Of the code and of the circular buffers that a core has room for."""


def _code_bytes(bodies: Iterable[Cost]) -> int:
    own = sum(body.code_bytes - KERNELS_BYTES + _STEP_BYTES for body in bodies)
    return KERNELS_BYTES + round(_CODE_SHARE * own)


@dataclass
class Stage:
    rows: int
    costs: dict[Kind | CollectiveKind, Cost] = field(default_factory=dict)
    code_bytes: int = 0
    steps: int = 0
    started: float = 0
    """When its last step did. Its reader is free from then on."""
    free: float = 0

    def cost_of(self, kind: Kind | CollectiveKind, limits: Limits, semaphores: int) -> Cost | None:
        """If it can take such a step. The pipeline itself needs so many `semaphores`."""
        raise NotImplementedError


class LinkStage(Stage):
    def cost_of(self, kind: Kind | CollectiveKind, limits: Limits, semaphores: int) -> Cost | None:
        has_room = kind in self.costs or len(self.costs) < _MOST_COLLECTIVES
        return kind.cost if isinstance(kind, CollectiveKind) and has_room else None


@dataclass
class ProgramStage(Stage):
    refused: set[Kind] = field(default_factory=set)

    def cost_of(self, kind: Kind | CollectiveKind, limits: Limits, semaphores: int) -> Cost | None:
        if kind in self.costs or kind in self.refused or not isinstance(kind, Kind):
            return self.costs.get(kind)
        body = kind.body(self.rows, limits.l1_bytes)
        bodies = cast(dict[Kind, Body], self.costs)
        if body and self._admits(bodies | {kind: body}, limits, semaphores):
            return body
        self.refused.add(kind)
        return None

    @staticmethod
    def _admits(bodies: Mapping[Kind, Body], limits: Limits, semaphores: int) -> bool:
        card = limits.card
        settings: set[Hashable] = {each.settings(own) for each, own in bodies.items()}
        phases = {each.exact_phases for each in bodies} - {None}
        least = max(each.least_phases for each in bodies)
        if len(settings) > 1 or len(phases) > 1 or any(n and n < least for n in phases):
            return False
        channels = frozenset().union(*(each.channels for each in bodies.values()))
        return (
            _code_bytes(bodies.values()) <= limits.share * card.code_bytes
            and sum(each.buffers for each in bodies.values())
            <= limits.share * card.circular_buffers
            and sum(each.l1_bytes for each in bodies.values()) <= limits.share * limits.l1_bytes
            and semaphores + 2 * len(channels) <= card.semaphores
        )


class Placed(NamedTuple):
    step: Step
    stage: int
    body: Cost


class Timetable:
    """Gives each step in turn to the stage that would finish it first."""

    def __init__(self, share: Share, limits: Limits) -> None:
        self.share, self.limits, rows = share, limits, share.rows
        self._homes: dict[object, int] = {kind: n for n, kind in enumerate(share.homes)}
        self.stages: list[Stage] = [ProgramStage(count) for count in rows]
        has_links = sum(rows) < limits.card.grid[1]
        self.stages += [LinkStage(1)] if has_links else []
        # A connection to the fabric takes two, after the pipeline's own.
        self._semaphores = 2 + len(self.stages) + 2 * has_links
        self.placed: list[Placed] = []
        self.cycles: list[float] = []
        """Of a launch that has only the steps up to each."""
        self._ends: dict[object, float] = {}
        self._dram_free = self._end = 0.0
        self._words = self._new_bytes = 0
        card = limits.card
        self._dram_rate = card.dram_banks * card.timing.dram_bytes

    def _offers(self, step: Step) -> Iterator[tuple[float, float, int, float, float, Cost]]:
        kind, limits = step.kind, self.limits
        ends = (self._ends[op] for op in step.producers if op in self._ends)
        ready = max(ends, default=-_SIGNAL_CYCLES) + _SIGNAL_CYCLES
        is_placed = any(kind in stage.costs for stage in self.stages)
        for number, stage in enumerate(self.stages):
            if self._homes.get(kind, number) != number:
                continue
            body, known = stage.cost_of(kind, limits, self._semaphores), kind in stage.costs
            if body and stage.steps < MOST_STEPS:
                loading = body.loading if known else body.first_loading
                loaded = max(stage.started + loading.core, self._dram_at(stage, loading.dram))
                start = max(ready, stage.free, loaded)
                end = start + body.latency + _STEP_CYCLES
                is_guest = number < len(self._homes) and kind not in self._homes
                cost = end + _NEW_BODY_CYCLES * ((is_placed and not known) + _GUEST * is_guest)
                yield cost, stage.free, number, start, end, body

    def _dram_at(self, stage: Stage, cycles: float) -> float:
        return max(self._dram_free, stage.started) + cycles if cycles else 0

    def add(self, step: Step) -> bool:
        """Whether it still fits."""
        # Its addresses, and for each result the irregular counts of those who read its place.
        results = len(step.launch.results) - overwritten(step.launch)
        self._words += (
            len(step.tensors) - len(step.kind.reuse.held) + results * (1 + len(self.stages) // 2)
        )
        self._new_bytes += step.new_bytes
        if self._words > _MOST_WORDS * self.limits.share or self._new_bytes > _MOST_DRAM_BYTES:
            return False
        if (offer := min(self._offers(step), default=None, key=lambda each: each[:3])) is None:
            return False
        _, _, number, start, end, body = offer
        stage = self.stages[number]
        loading = body.loading if step.kind in stage.costs else body.first_loading
        self._dram_free = max(self._dram_free, self._dram_at(stage, loading.dram)) + body.traffic
        stage.costs[step.kind], stage.started, stage.free = body, start, end
        stage.code_bytes, card = _code_bytes(stage.costs.values()), self.limits.card
        if max(each.code_bytes for each in self.stages) + 8 * self._words > card.code_bytes:
            return False
        stage.steps += 1
        self._ends[step.launch], self._end = end, max(self._end, end, self._dram_free)
        self.placed.append(Placed(step, number, body))
        used = [each for each in self.stages if each.steps]
        cycles = self._end + card.timing.kernel_start
        # The verifier's count of the code is a bound, and about twice what is sent.
        sent = [each.code_bytes // 2 + 8 * self._words for each in used]
        gap = dispatch_ns(card.timing, cycles / card.clock_ghz, sent, buffer_groups=len(used))
        # The launch after it no longer finds its weight in L1.
        self.cycles.append(cycles + gap * card.clock_ghz + step.fetched_bytes / self._dram_rate)
        return True


class Choice(NamedTuple):
    placed: list[Placed]
    share: Share
    cycles: float

    @property
    def alone(self) -> float:
        return sum(each.step.kind.alone for each in self.placed)


def _timetable(steps: Sequence[Step], share: Share, limits: Limits) -> Timetable:
    timetable = Timetable(share, limits)
    for step in steps:
        if not timetable.add(step):
            break
    return timetable


def _even_shares(rows: int) -> list[Share]:
    counts = range(1, max(1, min(MOST_STAGES, rows // 2)) + 1)
    return [Share(tuple((rows + n) // count for n in reversed(range(count)))) for count in counts]


def _by_programs(steps: Sequence[Step], rows: int, limits: Limits) -> Iterator[Share]:
    """A stage for each program of a loop, if there are rows enough. The most work gets the most."""
    runs = Counter(step.kind for step in steps)
    homes = tuple(kind for kind, n in runs.items() if isinstance(kind, Kind) and n >= MANY_RUNS)
    if not 1 < len(homes) <= rows:
        return
    bodies = {kind: kind.body(rows - len(homes) + 1, limits.l1_bytes) for kind in homes}
    wanted = {kind: body.grid[1] for kind, body in bodies.items() if body}
    if len(wanted) < len(homes):
        return
    given, left = dict.fromkeys(homes, 1), rows - len(homes)
    while left and (short := [kind for kind in homes if given[kind] < wanted[kind]]):
        given[max(short, key=lambda kind: runs[kind] * kind.work / given[kind])] += 1
        left -= 1
    yield Share((*given.values(), left) if left else (*given.values(),), homes)


def _shares(rows: int, most: int, stages: int) -> Iterator[tuple[int, ...]]:
    """Each way to share out all `rows` among at most so many stages, from the largest down."""
    if not rows:
        yield ()
    for first in range(min(rows, most) if stages else 0, 1, -1):
        yield from ((first, *rest) for rest in _shares(rows - first, first, stages - 1))


def _balanced(choice: Choice, limits: Limits) -> Choice:
    """A long pipeline is worth trying with uneven stages, which give its slow steps more cores."""
    steps, total = [each.step for each in choice.placed], sum(choice.share.rows)
    for rows in _shares(total, total, MOST_STAGES) if len(steps) >= _LONG else ():
        found = _timetable(steps, Share(rows), limits)
        if len(found.placed) == len(steps) and found.cycles[-1] < choice.cycles:
            choice = _first(found, len(steps))
    return choice


def partition(steps: Sequence[Step], limits: Limits) -> tuple[list[Choice], Choice | None]:
    """The pipelines with which the stretch takes the least time, and the best that was weighed.

    It is a shortest path. A pipeline starts only at the first few launches of each program, where
    another gains the most by ending, and where no other reaches.
    """
    least = [0.0] + [math.inf] * len(steps)
    last: dict[int, tuple[int, Timetable]] = {}
    starts, ends, reach = Counter[Kind | CollectiveKind](), set[int](), 0
    nearest, ratio, shares = None, math.inf, list[Share]()
    has_links = any(isinstance(step.kind, CollectiveKind) for step in steps)
    for rows in range(limits.card.grid[1] - has_links, limits.card.grid[1] + 1):
        shares += [*_even_shares(rows), *_by_programs(steps, rows, limits)]
    for at, step in enumerate(steps):
        if least[at] + step.kind.alone <= least[at + 1]:
            least[at + 1] = least[at] + step.kind.alone
            last.pop(at + 1, None)
        if starts[step.kind] >= _STARTS and at not in ends and at < reach:
            continue
        starts[step.kind] += 1
        gains = [(0.0, at)]
        for share in shares:
            timetable, alone = _timetable(steps[at:], share, limits), 0.0
            for end, cycles in enumerate(timetable.cycles, at + 1):
                alone += steps[end - 1].kind.alone
                if end > at + 1 and cycles / alone < ratio:
                    nearest, ratio = (timetable, end - at), cycles / alone
                if end > at + 1 and cycles < (1 - _LEAST_GAIN) * alone:
                    gains.append((alone - cycles, end))
                    if least[at] + cycles < least[end]:
                        least[end], last[end] = least[at] + cycles, (at, timetable)
        ends.add(end := max(gains)[1])
        reach = max(reach, end)
    chosen, end = [], len(steps)
    while end:
        at, found = last.get(end, (end - 1, None))
        if found:
            chosen.append(_balanced(_first(found, end - at), limits))
        end = at
    return chosen[::-1], _first(*nearest) if nearest else None


def _first(timetable: Timetable, count: int) -> Choice:
    return Choice(timetable.placed[:count], timetable.share, timetable.cycles[count - 1])
