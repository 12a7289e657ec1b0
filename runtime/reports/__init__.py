"""What a profiled run gives back, and its forms: text, JSON, a trace and a page."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from ttc.runtime import files, launcher
from ttc.runtime.layout import Array
from ttc.runtime.measurements import MeshReport, ProgramReport
from ttc.runtime.model import Model, Origin
from ttc.runtime.program import MeshProgram, Program
from ttc.runtime.reports import analysis, page, text, trace
from ttc.runtime.reports.analysis import Advice, Group
from ttc.runtime.reports.chips import Chips
from ttc.runtime.reports.origins import Spent, by_line, by_module

_NOT_TTNN = (
    "The time of each ttnn op is that of ttc's kernel for it, not of TT-NN's own. "
    "To time TT-NN's, use ttc capture and ttc replay."
)


def _key(programs: Iterable[object]) -> tuple[int, ...]:
    return tuple(map(id, programs))


class Report:
    """The launches of a run. Every time is a prediction of the simulator."""

    def __init__(self, name: str = "profile") -> None:
        self.name = name
        self.outputs: list[Array] = []
        self.programs: list[ProgramReport] = []
        """One for each launch and chip, in order."""
        self._groups: dict[object, Group] = {}
        self._order: list[Group] = []
        self._starts: list[float] = []
        self._chips = Chips()
        self._advice: list[Advice] = []
        """What `ttc.advise` has found."""
        self._dynamic: Any = None
        """With which it can try another batch, if the report is of one model that has any."""
        self._spent = defaultdict[Origin, Spent](Spent)
        self._runs: list[tuple[Model | None, float]] = []
        """Each model that has followed another, and when."""

    @property
    def device_ns(self) -> float:
        """From arguments in DRAM to results in DRAM, with each launch's dispatch.

        On several chips, until the last one ends.
        """
        return max(self._chips.clocks.values(), default=0)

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
        has_ops = any(source.startswith("ttnn.") for row in rows for source in row.sources)
        return {
            "name": self.name,
            "target": ", ".join(sorted({g.first.card.name for g in self._groups.values()})),
            "device_ns": total,
            "dram_bytes": self.dram_bytes,
            "launches": len(self.programs),
            "untraced_launches": sum(not program.traced for program in self.programs),
            "estimated_share": estimated / total if total else 0.0,
            "programs": list(map(asdict, rows)),
            "modules": by_module(self._spent),
            "source_lines": by_line(self._spent),
            "advice": list(map(asdict, self._advice)),
            **({"note": _NOT_TTNN} if has_ops else {}),
        } | self._chips.summary()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """For ui.perfetto.dev, with a track for each processor."""
        with files.replacing(Path(path)) as file:
            file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
            events = trace.events(self.programs, self._order, self._starts)
            for number, event in enumerate(events):
                file.write(((",\n" if number else "") + json.dumps(event)).encode())
            file.write(b"]}\n")

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """One file that works offline."""
        html = page.render(
            self.summary(), list(self._groups.values()), self.programs, self._order, self._starts
        )
        with files.replacing(Path(path)) as file:
            file.write(html.encode())

    def _begin(self, model: Model | None) -> None:
        if not self._runs or self._runs[-1][0] is not model:
            self._runs.append((model, self.device_ns))

    def _models(self) -> list[tuple[Model, float]]:
        """Each that has run, with its time."""
        models, times = dict[int, Model](), defaultdict[int, float](float)
        for (model, start), (_, end) in pairwise([*self._runs, (None, self.device_ns)]):
            if model is not None:
                models[id(model)] = model
                times[id(model)] += end - start
        return [(model, times[key]) for key, model in models.items()]

    def _has_seen(self, *programs: Program | MeshProgram) -> bool:
        return _key(programs) in self._groups

    def _add(self, launch: ProgramReport, program: Program | None = None) -> None:
        """The first launch of a program should have a timeline."""
        self._append(
            launch, self._groups.setdefault(_key([program or launch]), Group(launch, program))
        )

    def _add_collective(self, launch: MeshReport, *programs: Program | MeshProgram) -> None:
        """`programs` are the collective, and any that ran beside it."""
        if not launch.chips:
            return
        chip, first = next(iter(launch.chips.items()))
        fresh = Group(first, launch.programs[chip], launch, programs)
        group = self._groups.setdefault(_key(programs), fresh)
        self._chips.add_collective(launch)
        for own in launch.chips.values():
            self._append(own, group)

    def _append(self, launch: ProgramReport, group: Group) -> None:
        # A long loop then costs no more memory than its first trip.
        first = group.chips.setdefault(launch.chip, launch)
        if (launch.device_ns, launch.dram_bytes) == (first.device_ns, first.dram_bytes):
            launch = first
        if launch.chip == group.first.chip:
            group.launches += 1
            group.device_ns += launch.device_ns
            group.dram_bytes += launch.dram_bytes
            sources = group.program.sources if group.program else ()
            fallback = Origin(sources[0] if sources else launch.name)
            every = launcher.origins.get() or ((fallback, 1),)
            total = max(sum(weight for _, weight in every), 1)
            for origin, weight in every:
                own_ns = launch.device_ns * weight / total
                self._spent[origin].add(own_ns, own_ns * group.estimated_share)
        self.programs.append(launch)
        self._order.append(group)
        self._starts.append(self._chips.add(launch))
