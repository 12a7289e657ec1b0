"""What a model will cost, worked out without its arguments."""

from dataclasses import dataclass
from typing import Any

from ttc.runtime import layout
from ttc.runtime.launcher import Launcher, find_lifetimes
from ttc.runtime.measurements import MeshReport
from ttc.runtime.mesh_launcher import MeshLauncher
from ttc.runtime.model import Block, Case, Collective, Launch, Model, Step, While, blocks_of
from ttc.runtime.program import Program


@dataclass(frozen=True, order=True)
class Cost:
    device_ns: float = 0
    dram_bytes: int = 0
    launches: int = 0
    estimated_ns: float = 0
    """The part that rests on costs for which no measurement is published."""

    def plus(self, other: "Cost", times: int = 1) -> "Cost":
        return Cost(
            self.device_ns + times * other.device_ns,
            self.dram_bytes + times * other.dram_bytes,
            self.launches + times * other.launches,
            self.estimated_ns + times * other.estimated_ns,
        )


def float_programs(model: Model) -> set[int]:
    """The `id` of each program that can be timed without its math.

    Integers become addresses and counts, so the programs that make them must compute.
    """
    collectives = model.mesh.programs if model.mesh else ()
    needed = {
        id((model.programs if isinstance(step, Launch) else collectives)[step.program])
        for step in model.main.walk()
        if isinstance(step, Launch | Collective)
        and any("i" in model.tensors[n].dtype for n in step.outputs)
    }
    return set(map(id, (*model.programs, *collectives))) - needed


def cost(launcher: Launcher | MeshLauncher) -> Cost:
    """Each program is launched once, on zeros, and no host step runs.

    A loop whose length depends on data counts once, and a case counts its dearest branch. On a
    mesh, the figures are one chip's.
    """
    by_program: dict[int, Cost] = {}
    first = launcher.parts[0] if isinstance(launcher, MeshLauncher) else launcher
    measured: list[Cost] = []
    without_math, traced = float_programs(launcher.model), launcher.model.is_traceable

    def measure(device: Any, program: Program, *arguments: object) -> None:
        report = device.launch(program, *arguments, timing_only=id(program) in without_math)
        report = report if traced else report.untraced()
        estimated_ns = report.estimated_share * report.device_ns
        measured.append(Cost(report.device_ns, report.dram_bytes, 1, estimated_ns))

    def of_collective(step: Collective, beside: Step | None = None) -> Cost:
        assert isinstance(launcher, MeshLauncher)
        assert beside is None or isinstance(beside, Launch)
        return of_mesh(launcher.exchange_alone(step, beside))

    def of_mesh(report: MeshReport) -> Cost:
        report = report if traced else report.untraced()
        size = report.dram_bytes // launcher.model.chips
        return Cost(report.device_ns, size, 1, report.estimated_share * report.device_ns)

    def of_launch(step: Launch) -> Cost:
        if step.mesh_program is None:
            first.launch_alone(step, measure)
            return measured.pop()
        assert isinstance(launcher, MeshLauncher)
        program = launcher.model.programs[step.program]
        return of_mesh(launcher.launch_alone(step, timing_only=id(program) in without_math))

    def of_block(block: Block) -> Cost:
        total, steps = Cost(), iter(block.steps)
        for step in steps:
            if isinstance(step, Collective) and step.overlaps:
                total = total.plus(of_collective(step, next(steps)))
            else:
                total = total.plus(of_step(step))
        return total

    def of_step(step: Step) -> Cost:
        if isinstance(step, Launch):
            if step.program not in by_program:
                by_program[step.program] = of_launch(step)
            return by_program[step.program]
        if isinstance(step, Collective):
            return of_collective(step)
        if isinstance(step, While):
            if step.condition is None:
                return Cost().plus(of_block(step.body), step.trips)
            return of_block(step.condition).plus(of_block(step.body))
        return max(map(of_block, step.branches)) if isinstance(step, Case) else Cost()

    return of_block(launcher.model.main)


@dataclass(frozen=True)
class Footprint:
    """Bytes of one chip's DRAM, padding included."""

    code_bytes: int
    constant_bytes: int
    argument_bytes: int
    result_bytes: int
    temporary_bytes: int

    @property
    def peak_bytes(self) -> int:
        return self.constant_bytes + self.argument_bytes + self.result_bytes + self.temporary_bytes


def footprint(model: Model) -> Footprint:
    sizes = [0 if tensor.l1_grid else layout.size_bytes(tensor) for tensor in model.tensors]
    lifetimes = find_lifetimes(model.main)

    def size(names: Any) -> int:
        return sum(sizes[name] for name in names)

    def peak(block: Block, freed_never: set[int]) -> int:
        """The most that the block adds to what is in use as it starts."""
        times = lifetimes[id(block)]
        now = most = 0
        for step, at_start, at_end in zip(block.steps, times.at_start, times.at_end, strict=True):
            reused = size(step.outputs[: step.in_place]) if isinstance(step, Launch) else 0
            inner = max((peak(part, set()) for part in blocks_of(step)), default=0)
            carried = size(step.outputs) if isinstance(step, While) else 0
            most = max(most, now + max(size(step.outputs) - reused, carried + inner))
            now += size(step.outputs) - size({*at_start, *at_end} - freed_never)
        return most

    main = model.main
    results = size(set(main.results))
    kernels = {placed.kernel for program in model.programs for placed in program.kernels}
    return Footprint(
        code_bytes=sum(len(kernel.binary) for kernel in kernels),
        constant_bytes=size(model.constant_names),
        argument_bytes=size(main.arguments),
        result_bytes=results,
        temporary_bytes=max(0, peak(main, set(main.arguments)) - results),
    )
