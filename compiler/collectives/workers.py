"""The workers of a collective: one for each link and direction, and some that only copy.

A worker's reader fetches packets from DRAM, and its writer hands them to the router. Both follow
tables in their arguments. Before its first packet a writer waits until each receiver has started,
since the output's memory may still hold another tensor there. After its last it tells them so.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ttc.compiler.collectives import cost_model, routes
from ttc.compiler.collectives.cost_model import Plan
from ttc.compiler.collectives.routes import Move, Piece, Tensor
from ttc.hardware.systems import System
from ttc.runtime.program import Connection

Core = tuple[int, int]


@dataclass
class _Phase:
    reads: list[list[int]] = field(default_factory=list)
    writes: list[list[int]] = field(default_factory=list)
    receivers: set[int] = field(default_factory=set)
    senders: set[int] = field(default_factory=set)


@dataclass
class _Worker:
    phases: tuple[_Phase, _Phase] = field(default_factory=lambda: (_Phase(), _Phase()))
    direction: int | None = None
    """With none, it copies within its chip."""
    link: int = 0
    greets: set[int] = field(default_factory=set)
    """The chips that send to this one the opposite way, and wait to hear that it has started."""

    @property
    def receivers(self) -> set[int]:
        return {chip for phase in self.phases for chip in phase.receivers}

    @property
    def is_connected(self) -> bool:
        return bool(self.greets or self.receivers)


def router_cores(
    system: System, sends: Iterable[routes.Send], links: int, rows: Iterable[int]
) -> tuple[dict[tuple[int, int], Core], list[Core]]:
    """The core of each direction and link, and those of the `rows` that are left.

    Each is the nearest to its router, so that no two share a link of the NoC.
    """
    floor, cores = system.card.floor_plan, {}
    free = [(x, y) for y in rows for x in range(system.card.grid[0])]
    directions = sorted({send.direction ^ back for send in sends for back in (0, 1)})
    for link, direction in itertools.product(range(links), directions):
        x, y = system.router(system.channel(direction, link))
        away = {
            c: (abs(floor.worker_x[c[0]] - x), (floor.worker_y[c[1]] - y) % floor.size[1])
            for c in free
        }
        cores[direction, link] = min(free, key=away.__getitem__)
        free.remove(cores[direction, link])
    return cores, free


def _table(rows: Iterable[Sequence[int]]) -> list[int]:
    listed = list(rows)
    return [len(listed), *(word for row in listed for word in row)]


class Workers:
    def __init__(
        self,
        system: System,
        moves: tuple[Move, ...],
        plan: Plan,
        cores: tuple[dict[tuple[int, int], Core], list[Core]] | None = None,
    ) -> None:
        """`cores` are the `router_cores`, if other collectives share them."""
        self.system, self.plan = system, plan
        sends, rows = routes.sends(system, moves, plan.routing), system.card.grid[1]
        self.phases = 1 + max((send.phase for send in sends), default=0)
        held = (send.target.number + 1 for send in sends if send.target.tensor is Tensor.SCRATCH)
        self.scratch_pages = max(held, default=0) * plan.pages
        self.workers: dict[int, dict[Core, _Worker]] = defaultdict(dict)
        own_rows = [rows - 1] if plan.overlaps else range(rows)
        self._cores, free = cores or router_cores(system, sends, plan.links, own_rows)
        # With too few cores left, those of the links copy too, when they have sent all.
        copiers = free[::-1] if len(free) >= plan.links else [*free, *self._cores.values()]
        self._copiers = copiers[: min(2 * plan.links, cost_model.packets(system, plan))]
        for send in sends:
            self._add_send(send)
        for move in moves:
            if move.chip in move.targets:
                self._add_copy(move)

    def _worker(self, chip: int, direction: int, link: int) -> _Worker:
        fresh = _Worker(direction=direction, link=link)
        return self.workers[chip].setdefault(self._cores[direction, link], fresh)

    def _add(
        self, phase: _Phase, source: Piece, target: Piece, first: int, step: int, hops: range
    ) -> None:
        share, route = first | step << 16, hops.start | len(hops) << 8
        phase.reads.append([int(source.tensor), source.number * self.plan.pages, share, route])
        phase.writes.append([int(target.tensor), target.number * self.plan.pages, share, route])

    def _add_send(self, send: routes.Send) -> None:
        links, receivers = self.plan.links, send.receivers(self.system)
        step = links * (1 if send.part is None else self.plan.routing.parts)
        for link in range(links):
            phase = self._worker(send.chip, send.direction, link).phases[send.phase]
            first = (send.part or 0) * links + link
            self._add(phase, send.source, send.target, first, step, send.hops)
            for chip in set(receivers) - phase.receivers:
                phase.receivers.add(chip)
                self._worker(chip, send.direction, link).phases[send.phase].senders.add(send.chip)
                self._worker(chip, send.direction ^ 1, link).greets.add(send.chip)

    def _add_copy(self, move: Move) -> None:
        for first, core in enumerate(self._copiers):
            phase = self.workers[move.chip].setdefault(core, _Worker()).phases[0]
            self._add(phase, move.source, move.output, first, len(self._copiers), range(0))

    def _at(self, chip: int, core: Core) -> _Worker:
        return self.workers[chip].get(core) or _Worker()

    def reads(self, chip: int, core: Core, phase: int = 0) -> list[int]:
        return _table(self._at(chip, core).phases[phase].reads)

    def senders(self, chip: int, core: Core, phase: int = 0) -> int:
        return len(self._at(chip, core).phases[phase].senders)

    def handover(self, chip: int, core: Core) -> list[int]:
        """The second phase sends on what came by the same link, from any direction."""
        worker = self._at(chip, core)
        beside = {
            at: other
            for at, other in self.workers[chip].items()
            if other.direction is not None and other.link == worker.link
        }
        first, second = worker.phases
        awaited = sum(bool(other.phases[0].senders) for other in beside.values())
        told = [at for at, other in beside.items() if other.phases[1].reads and first.senders]
        return [*_table(told), awaited if second.reads else 0]

    def writes(self, chip: int, core: Core) -> list[int]:
        """The greeting, and then each phase."""
        worker = self._at(chip, core)

        def routes_to(chips: set[int]) -> list[int]:
            along = enumerate(self.system.along(chip, worker.direction or 0), 1)
            found = routes.runs({hops: None for hops, other in along if other in chips})
            return _table([run.start | len(run) << 8] for run, _ in found)

        opposite = (
            core if worker.direction is None else self._cores[worker.direction ^ 1, worker.link]
        )
        words = [chip, *opposite, *routes_to(worker.greets)]
        words += _table([other] for other in sorted(worker.receivers))
        for phase in worker.phases[: self.phases]:
            words += [*_table(phase.writes), *routes_to(phase.receivers)]
        return words

    def connections(self, chip: int) -> dict[Core, Connection]:
        """Those of the writer, which is the second kernel."""
        neighbours = self.system.neighbours(chip)
        return {
            core: Connection(1, core, neighbours[worker.direction], worker.link)
            for core, worker in self.workers[chip].items()
            if worker.direction is not None and worker.is_connected
        }

    def peers(self, chip: int) -> set[int]:
        return {
            peer for each in self.workers[chip].values() for peer in each.greets | each.receivers
        }
