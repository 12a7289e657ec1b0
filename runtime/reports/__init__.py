"""What a profiled run gives back, and its forms: text, JSON, a trace and a page."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ttc.runtime import files
from ttc.runtime.layout import Array
from ttc.runtime.measurements import ProgramReport
from ttc.runtime.program import Program
from ttc.runtime.reports import analysis, page, text, trace
from ttc.runtime.reports.analysis import Group


class Report:
    """The launches of a run. Every time is a prediction of the simulator."""

    def __init__(self, name: str = "profile") -> None:
        self.name = name
        self.outputs: list[Array] = []
        self.programs: list[ProgramReport] = []
        """One for each launch, in order."""
        self._groups: dict[object, Group] = {}
        self._order: list[Group] = []

    @property
    def device_ns(self) -> float:
        """From arguments in DRAM to results in DRAM, with each launch's dispatch."""
        return sum(program.device_ns for program in self.programs)

    @property
    def dram_bytes(self) -> int:
        return sum(program.dram_bytes for program in self.programs)

    def __str__(self) -> str:
        return "\n".join(text.lines(self.summary()))

    def __repr__(self) -> str:
        return f"<ttc.Report: {text.headline(self.summary())}>"

    def summary(self) -> dict[str, Any]:
        """The totals, and the figures of each program, as `--json` prints them."""
        rows = [analysis.analyse(group) for group in self._groups.values()]
        total = self.device_ns
        estimated = sum(row.estimated_share * row.device_ns for row in rows)
        return {
            "name": self.name,
            "target": ", ".join(sorted({g.first.card.name for g in self._groups.values()})),
            "device_ns": total,
            "dram_bytes": self.dram_bytes,
            "launches": len(self.programs),
            "untraced_launches": sum(not program.traced for program in self.programs),
            "estimated_share": estimated / total if total else 0.0,
            "programs": list(map(asdict, rows)),
        }

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """For ui.perfetto.dev, with a track for each processor."""
        with files.replacing(Path(path)) as file:
            file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
            for number, event in enumerate(trace.events(self.programs, self._order)):
                file.write((",\n" * (number > 0) + json.dumps(event)).encode())
            file.write(b"]}\n")

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """One file that works offline."""
        html = page.render(self.summary(), list(self._groups.values()), self.programs, self._order)
        with files.replacing(Path(path)) as file:
            file.write(html.encode())

    def _has_seen(self, program: Program) -> bool:
        return id(program) in self._groups

    def _add(self, launch: ProgramReport, program: Program | None = None) -> None:
        """The first launch of a program should have a timeline."""
        group = self._groups.setdefault(id(program or launch), Group(launch, program))
        first = group.first
        # A long loop then costs no more memory than its first trip.
        if (launch.device_ns, launch.dram_bytes) == (first.device_ns, first.dram_bytes):
            launch = first
        group.launches += 1
        group.device_ns += launch.device_ns
        group.dram_bytes += launch.dram_bytes
        self.programs.append(launch)
        self._order.append(group)
