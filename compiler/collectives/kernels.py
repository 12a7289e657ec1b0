"""The programs of a collective: a worker for each link and direction, and some that only copy.

A worker's reader fetches packets from DRAM, and its writer hands them to the router. Both follow
tables in their arguments. Before its first packet a writer waits until each receiver has started,
since the output's memory may still hold another tensor there. After its last it tells them so.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import resources

from ttc.compiler.collectives import cost_model, routes
from ttc.compiler.collectives.cost_model import Plan
from ttc.compiler.collectives.routes import Move, Piece, Tensor
from ttc.hardware.systems import System
from ttc.runtime import limits, toolchain
from ttc.runtime.errors import OutOfMemoryError
from ttc.runtime.program import (
    Arguments,
    ChipProgram,
    CircularBuffer,
    Connection,
    Cores,
    Kernel,
    MeshProgram,
    PlacedBuffer,
    PlacedKernel,
    Program,
    Role,
    Semaphore,
)

Core = tuple[int, int]

_ROLES: tuple[Role, ...] = ("reader", "writer")
_BATCH = 8  # the packet headers that a Wormhole's writer has
_BATCHES = 3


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


def mesh_program(
    system: System,
    moves: tuple[Move, ...],
    plan: Plan,
    name: str,
    sources: tuple[str, ...] = (),
    l1_bytes: int | None = None,
) -> MeshProgram:
    sends = routes.sends(system, moves, plan.routing)
    writer = _Writer(system, plan, sends)
    for send in sends:
        writer.add_send(send)
    for move in moves:
        if move.chip in move.targets:
            writer.add_copy(move)
    buffer = _buffer(plan, name, l1_bytes)
    texts = [(role, writer.source(role, buffer)) for role in _ROLES]
    binaries = toolchain.build_generated(system.card, texts)
    kernels = [Kernel(*text, binary) for text, binary in zip(texts, binaries, strict=True)]
    members = routes.members(moves)
    chips = tuple(
        writer.chip_program(chip, Program(name, (), sources=sources), kernels, buffer, members)
        for chip in sorted(writer.workers)
    )
    held = [send.target.number + 1 for send in sends if send.target.tensor is Tensor.SCRATCH]
    return MeshProgram(name, chips, (max(held) * plan.pages, plan.page_bytes) if held else None)


def _buffer(plan: Plan, name: str, l1_bytes: int | None) -> CircularBuffer:
    """A page is a batch of packets. As floats, a launch that is only timed need not move them."""
    room = _BATCH * _BATCHES if l1_bytes is None else l1_bytes // plan.packet_bytes
    if not room:
        raise OutOfMemoryError(
            f"{name} needs {plan.packet_bytes:,} bytes of each core's L1, but {l1_bytes:,} are left"
        )
    batches = min(_BATCHES, room)
    size = min(_BATCH, room // batches) * plan.packet_bytes
    return CircularBuffer(0, "packets", "bfloat16", size, batches)


def _table(rows: Iterable[Sequence[int]]) -> list[int]:
    listed = list(rows)
    return [len(listed), *(word for row in listed for word in row)]


class _Writer:
    def __init__(self, system: System, plan: Plan, sends: Sequence[routes.Send]) -> None:
        self.system, self.plan = system, plan
        self.phases = 1 + max((send.phase for send in sends), default=0)
        self.workers: dict[int, dict[Core, _Worker]] = defaultdict(dict)
        floor, (columns, rows) = system.card.floor_plan, system.card.grid
        free = [(x, y) for y in range((rows - 1) * plan.overlaps, rows) for x in range(columns)]
        directions = sorted({send.direction ^ back for send in sends for back in (0, 1)})
        # Each is the nearest to its router, so that no two share a link of the NoC.
        self._cores: dict[tuple[int, int], Core] = {}
        for link, direction in itertools.product(range(plan.links), directions):
            x, y = system.router(system.channel(direction, link))
            away = {
                c: (abs(floor.worker_x[c[0]] - x), (floor.worker_y[c[1]] - y) % floor.size[1])
                for c in free
            }
            self._cores[direction, link] = min(free, key=away.__getitem__)
            free.remove(self._cores[direction, link])
        # With too few cores left, those of the links copy too, when they have sent all.
        copiers = free[::-1] if len(free) >= plan.links else [*free, *self._cores.values()]
        self._copiers = copiers[: min(2 * plan.links, cost_model.packets(system, plan))]

    def _worker(self, chip: int, direction: int, link: int) -> _Worker:
        fresh = _Worker(direction=direction, link=link)
        return self.workers[chip].setdefault(self._cores[direction, link], fresh)

    def _add(
        self, phase: _Phase, source: Piece, target: Piece, first: int, step: int, hops: range
    ) -> None:
        share, route = first | step << 16, hops.start | len(hops) << 8
        phase.reads.append([int(source.tensor), source.number * self.plan.pages, share, route])
        phase.writes.append([int(target.tensor), target.number * self.plan.pages, share, route])

    def add_send(self, send: routes.Send) -> None:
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

    def add_copy(self, move: Move) -> None:
        for first, core in enumerate(self._copiers):
            phase = self.workers[move.chip].setdefault(core, _Worker()).phases[0]
            self._add(phase, move.source, move.output, first, len(self._copiers), range(0))

    def source(self, role: Role, buffer: CircularBuffer) -> str:
        plan, (columns, rows) = self.plan, self.system.card.grid
        constants = {
            "PIECE_PAGES": plan.pages,
            "PAGE_BYTES": plan.page_bytes,
            "PACKET_BYTES": plan.packet_bytes,
            "SCATTERS": int(plan.scatters),
            "BATCH": buffer.page_bytes // plan.packet_bytes,
            "PHASES": self.phases,
            "GRID_COLUMNS": columns,
            "GRID_ROWS": rows,
        }
        lines = [f"constexpr uint32_t {name} = {value};" for name, value in constants.items()]
        folder = resources.files(__package__)
        texts = [folder.joinpath(f"{part}.h").read_text() for part in ("packets", role)]
        includes = ["api/dataflow/dataflow_api.h"]
        if role == "writer":
            includes += [
                f"tt_metal/fabric/hw/inc/linear/{each}.h" for each in ("addrgen_api", "api")
            ]
        head = [limits.heading(role), *(f'#include "{header}"' for header in includes)]
        return "\n".join([*head, "", *lines, "", *texts])

    def _reader_args(self, chip: int, worker: _Worker) -> tuple[int, ...]:
        """The second phase sends on what came by the same link, from any direction."""
        beside = {
            core: other
            for core, other in self.workers[chip].items()
            if other.direction is not None and other.link == worker.link
        }
        first, second = worker.phases
        awaited = sum(bool(other.phases[0].senders) for other in beside.values())
        told = [core for core, other in beside.items() if other.phases[1].reads and first.senders]
        words = [*_table(first.reads), len(first.senders)]
        if self.phases > 1:
            words += [*_table(told), awaited * bool(second.reads)]
            words += [*_table(second.reads), len(second.senders)]
        return tuple(words)

    def _writer_args(self, chip: int, core: Core, worker: _Worker) -> tuple[int, ...]:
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
        return (worker.is_connected * (1 + len(words)), *words)

    def chip_program(
        self,
        chip: int,
        named: Program,
        kernels: Sequence[Kernel],
        buffer: CircularBuffer,
        members: set[int],
    ) -> ChipProgram:
        workers = dict(sorted(self.workers[chip].items(), key=lambda each: each[0][::-1]))
        cores, (columns, rows) = Cores.of(workers), self.system.card.grid
        reading = tuple(self._reader_args(chip, worker) for worker in workers.values())
        writing = tuple(self._writer_args(chip, *each) for each in workers.items())
        program = Program(
            named.name,
            (PlacedKernel(kernels[0], cores, reading), PlacedKernel(kernels[1], cores, writing)),
            (PlacedBuffer((buffer,), cores),),
            (Semaphore(0, cores),) * (self.phases > 1),
            (Arguments("addresses"), Arguments("noc_x", columns), Arguments("noc_y", rows)),
            sources=named.sources,
        )
        neighbours = self.system.neighbours(chip)
        connections = tuple(
            Connection(1, core, neighbours[worker.direction], worker.link)
            for core, worker in workers.items()
            if worker.direction is not None and worker.is_connected
        )
        peers = {peer for worker in workers.values() for peer in worker.greets | worker.receivers}
        return ChipProgram(chip, program, connections, tuple(sorted(peers)), chip not in members)
