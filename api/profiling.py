"""`with ttc.profile()`: a report of every launch, whoever makes it."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ttc.runtime.mesh_simulator import MeshSimulator
from ttc.runtime.model import Model
from ttc.runtime.program import Beside, Buffer, Device, MeshProgram, Program
from ttc.runtime.reports import Report
from ttc.runtime.simulator import Simulator
from ttc.terminal import Activity

_open: dict[int, Report] = {}


@contextmanager
def profile() -> Iterator[Report]:
    """Record the launches of all threads, from JAX code on the backend and from executables."""
    report = Report()
    _open[id(report)] = report
    try:
        yield report
    finally:
        del _open[id(report)]


@dataclass(frozen=True)
class Recorder:
    """Launches a program, and adds it to the reports."""

    reports: Sequence[Report]
    without_math: Container[int]
    traced: bool
    """Otherwise each launch waits for the host."""
    activity: Activity | None

    def __call__(
        self, device: Device, program: Program, buffers: Sequence[Buffer], args: Sequence[int]
    ) -> None:
        assert isinstance(device, Simulator)
        measured = device.launch(
            program,
            buffers,
            args,
            timing_only=id(program) in self.without_math,
            timeline=not all(report._has_seen(program) for report in self.reports),
            progress=self.activity.launching(device.card, program) if self.activity else None,
        )
        measured = measured if self.traced else measured.untraced()
        for report in self.reports:
            report._add(measured, program)
        if self.activity:
            self.activity.launched(measured.device_ns * (device.chip == 0))

    def mesh(
        self,
        mesh: MeshSimulator,
        program: MeshProgram,
        buffers: Mapping[int, Sequence[Buffer]],
        beside: Mapping[int, Beside] = {},
    ) -> None:
        """Each chip starts when its last launch has ended, by the clocks of the newest report."""
        programs: list[Program | MeshProgram] = [program]
        programs += [each.program for each in beside.values()][:1]
        measured = mesh.launch(
            program,
            buffers,
            beside,
            starts=self.reports[-1]._chips.clocks,
            timing_only=all(id(each) in self.without_math for each in programs),
            timeline=not all(report._has_seen(*programs) for report in self.reports),
        )
        measured = measured if self.traced else measured.untraced()
        for report in self.reports:
            report._add_collective(measured, *programs)
        if self.activity:
            self.activity.launched(measured.device_ns)


def recorder(
    *also: Report, without_math: Container[int] = (), model: Model | None = None
) -> Recorder | None:
    """For the open reports and for `also`, if there are any.

    `without_math` holds the `id` of each program that is only timed. `model` is about to run.
    """
    reports = [*_open.values(), *also]
    if not reports:
        return None
    for report in reports:
        report._begin(model)
    return Recorder(reports, without_math, model is None or model.is_traceable, Activity.shown)
