"""A simulated system: its chips, and the launches in which they write to each other."""

import random
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from ttc.hardware.cards import GLOBAL_SEMAPHORE_BYTES
from ttc.hardware.systems import PAYLOAD_BYTES, SYSTEMS, System
from ttc.runtime import _engine, locks, simulator
from ttc.runtime.errors import InvalidInputError, OutOfMemoryError
from ttc.runtime.faults import mesh_fault_error
from ttc.runtime.measurements import EthernetLink, MeshReport, ProgramReport
from ttc.runtime.prepared import Prepared
from ttc.runtime.printing import print_lines
from ttc.runtime.program import Beside, Buffer, ChipProgram, Cores, MeshProgram, Program, Semaphore
from ttc.runtime.simulator import Simulator, device_for

_MOST_SHUFFLED_START_NS = 50_000


class MeshSimulator:
    """Any thread may use it, or one of its chips."""

    def __init__(self, system: System, first: Simulator | None = None) -> None:
        self.system, card = system, system.card
        others = (Simulator(card, chip=chip) for chip in range(1, system.chips))
        self.chips = [first or Simulator(card), *others]
        self._prepared = weakref.WeakKeyDictionary[MeshProgram, dict[object, Prepared]]()
        self._channels = [(way, link) for link in range(system.links) for way in system.directions]
        routers = [
            [
                (system.router(n), neighbours.get(way, -1))
                for n, (way, _) in enumerate(self._channels)
            ]
            for neighbours in map(system.neighbours, range(system.chips))
        ]
        machines = [chip._machine for chip in self.chips]
        self._fabric = _engine.Fabric(
            machines, routers, system.fabric, card.clock_ghz, PAYLOAD_BYTES, GLOBAL_SEMAPHORE_BYTES
        )

    def allocate(self, chips: Sequence[int], pages: int, page_bytes: int) -> dict[int, Buffer]:
        """At one address on all of `chips`."""
        if pages < 1 or page_bytes < 1:
            raise InvalidInputError(f"a buffer cannot have {pages} pages of {page_bytes} bytes")
        card, machines = self.system.card, [self._chip(chip)._machine for chip in chips]
        conceivable = pages * page_bytes <= card.dram_capacity_bytes
        buffers = _engine.allocate_together(machines, pages, page_bytes) if conceivable else []
        if not buffers:
            fullest = max(chips, key=lambda chip: self.chips[chip].memory_stats().bytes_in_use)
            stats = self.chips[fullest].memory_stats()
            raise OutOfMemoryError(
                f"{card.name} is out of DRAM: a buffer needs {pages * page_bytes:,} bytes at one "
                f"address on {len(chips)} chips, and chip {fullest} has {stats.bytes_in_use:,} of "
                f"{stats.bytes_limit:,} in use"
            )
        return dict(zip(chips, buffers, strict=True))

    def _chip(self, chip: int) -> Simulator:
        if not 0 <= chip < len(self.chips):
            raise InvalidInputError(
                f"{self.system.name} has {len(self.chips)} chips: no chip {chip}"
            )
        return self.chips[chip]

    def launch(
        self,
        program: MeshProgram,
        buffers: Mapping[int, Sequence[Buffer]],
        beside: Mapping[int, Beside] = {},
        *,
        starts: Mapping[int, float] = {},
        timing_only: bool = False,
        timeline: bool = False,
        keep_nans: bool = False,
    ) -> MeshReport:
        """Run it on the chips that have `buffers`, and on the relays between them.

        `starts` says when each chip is free to begin, in nanoseconds. Without it, all are at once.
        With `keep_nans` no unit loses a NaN, and nothing is printed.
        """
        running = program.among(buffers, beside)
        chips = [each.chip for each in running]
        exact, seed, limit = simulator.settings()
        begin = _delays(chips, starts, seed)
        with ExitStack() as stack:
            for device in self.chips:
                stack.enter_context(device._lock)
            prepared = {p.chip: self._prepare(program, p, beside.get(p.chip)) for p in running}
            scratch = self.allocate(chips, *program.scratch) if program.scratch and chips else {}
            parts = []
            for chip in chips:
                device, held = self.chips[chip], [scratch[chip]] if scratch else []
                # A relay writes to the others' buffers, so it is given their addresses.
                named = buffers.get(chip) or buffers[chips[0]]
                args = prepared[chip].program.launch_args(named, device.noc_coordinates)
                args += [self._fabric.first_semaphore, held[0].buffer_address() if held else 0]
                _, others, other_args = beside.get(chip, (None, (), ()))
                prepared[chip].check_args(max(len(args), len(other_args)))
                given = (*buffers.get(chip, ()), *held, *others)
                in_dram = [each for each in given if isinstance(each, _engine.DramBuffer)]
                start = begin[chip] * device.card.clock_ghz
                parts.append((chip, prepared[chip].plan, in_dram, (other_args, args), start))
                device._skipped_math = timing_only
            programs = {chip: each.program for chip, each in prepared.items()}
            try:
                with simulator.within_host_memory():
                    results = self._fabric.launch(
                        parts, exact, seed, timing_only, timeline, keep_nans, limit
                    )
            except _engine.Fault as fault:
                raise mesh_fault_error(program.name, programs, *fault.args) from None
            finally:
                for chip in chips:
                    printed = self.chips[chip]._machine.take_printed()
                    print_lines(programs[chip], [] if keep_nans else printed)
            reports = {
                chip: self.chips[chip].report(prepared[chip], result)
                for chip, result in zip(chips, results, strict=True)
            }
            links = tuple(self._link(*each) for each in self._fabric.traffic())
        hidden = {chip: _time_of(each.program, reports[chip]) for chip, each in beside.items()}
        return MeshReport(program.name, reports, links, begin, programs, hidden)

    def _link(
        self, chip: int, channel: int, size: float, packets: float, busy: float
    ) -> EthernetLink:
        direction, link = self._channels[channel]
        neighbour, busy_ns = (
            self.system.neighbours(chip)[direction],
            busy / self.system.card.clock_ghz,
        )
        return EthernetLink(chip, neighbour, link, int(size), int(packets), busy_ns)

    def _prepare(self, whole: MeshProgram, part: ChipProgram, other: Beside | None) -> Prepared:
        prepared = self._prepared.setdefault(whole, {})
        key = part.chip, other.program if other else None
        if key not in prepared:
            prepared[key] = self._connected(part.after(other.program) if other else part)
            prepared[key].plan.second_program = len(other.program.kernels) if other else 0
        return prepared[key]

    def _connected(self, part: ChipProgram) -> Prepared:
        """As `setup_fabric_connection` does: three more arguments, and two more semaphores."""
        system, program, card = self.system, part.program, self._chip(part.chip).card
        directions = {chip: way for way, chip in system.neighbours(part.chip).items()}
        kernels, semaphores = list(program.kernels), list(program.semaphores)
        for each in part.connections:
            if each.neighbour not in directions or not 0 <= each.link < system.links:
                raise InvalidInputError(
                    f"{program.name}: {system.name} has no link {each.link} "
                    f"from chip {part.chip} to chip {each.neighbour}"
                )
            cores = list(kernels[each.kernel].cores) if 0 <= each.kernel < len(kernels) else []
            if each.core not in cores:
                raise InvalidInputError(
                    f"{program.name}: a connection names kernel {each.kernel} on core {each.core}, "
                    "which is not there"
                )
            first = 1 + max((s.id for s in semaphores if each.core in s.cores), default=-1)
            semaphores += [Semaphore(first + n, Cores.of([each.core])) for n in range(2)]
            args = list(kernels[each.kernel].args or [()] * len(cores))
            channel = system.channel(directions[each.neighbour], each.link)
            args[cores.index(each.core)] += (channel, first, first + 1)
            kernels[each.kernel] = replace(kernels[each.kernel], args=tuple(args))
        return Prepared(
            card, replace(program, kernels=tuple(kernels), semaphores=tuple(semaphores))
        )


def _delays(
    chips: Sequence[int], starts: Mapping[int, float], seed: int | None
) -> dict[int, float]:
    """How long after the first each chip begins. A shuffle adds to that."""
    delay = random.Random(seed).randrange if seed is not None else lambda _: 0
    begin = {chip: starts.get(chip, 0) + delay(_MOST_SHUFFLED_START_NS) for chip in chips}
    return {chip: at - min(begin.values()) for chip, at in begin.items()}


def _time_of(program: Program, joined: ProgramReport) -> float:
    cores = program.cores
    own = [core in cores for core in joined.core_coordinates]
    cycles = float(joined.cycles[own].sum(axis=2).max(initial=0))
    return joined.dispatch_ns + cycles / joined.card.clock_ghz


_meshes: dict[System, MeshSimulator] = {}
_meshes_lock = locks.Lock()


def mesh_for(system: System) -> MeshSimulator:
    """The one that the process shares. A target's first chip is its `device_for`."""
    with _meshes_lock:
        if system not in _meshes:
            is_target = SYSTEMS.get(system.name) == system
            _meshes[system] = MeshSimulator(system, device_for(system.card) if is_target else None)
        return _meshes[system]
