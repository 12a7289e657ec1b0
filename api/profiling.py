"""`with ttc.profile()`: a report of every launch, whoever makes it."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager

from ttc.runtime.launcher import LaunchFunction
from ttc.runtime.program import Buffer, Device, Program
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


def recorder(
    *also: Report, without_math: Container[int] = (), traced: bool = True
) -> LaunchFunction | None:
    """What launches a program and adds it to the open reports and to `also`, if there are any.

    `without_math` holds the `id` of each program that is only timed. Unless `traced`, each launch
    waits for the host.
    """
    reports = [*_open.values(), *also]
    activity = Activity.shown

    def launch(
        device: Device, program: Program, buffers: Sequence[Buffer], args: Sequence[int]
    ) -> None:
        assert isinstance(device, Simulator)
        measured = device.launch(
            program,
            buffers,
            args,
            timing_only=id(program) in without_math,
            timeline=not all(report._has_seen(program) for report in reports),
            progress=activity.launching(device.card, program) if activity else None,
        )
        measured = measured if traced else measured.untraced()
        for report in reports:
            report._add(measured, program)
        if activity:
            activity.launched(measured.device_ns)

    return launch if reports else None
