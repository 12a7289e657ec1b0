"""`with ttc.profile()`: a report of every launch, whoever makes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ttc.runtime.launcher import Observer
from ttc.runtime.program import Program
from ttc.runtime.report import Report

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


def observer(*also: Report) -> Observer | None:
    """What adds a launch to the open reports, and to `also`."""
    reports = [*_open.values(), *also]

    def observe(program: Program, launch: Any) -> None:
        for report in reports:
            report.programs.append(launch)

    return observe if reports else None
