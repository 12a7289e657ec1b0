"""The cycles of each line and signpost of a kernel that was written in Python."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from ttc.runtime.limits import ROLES
from ttc.runtime.lines import line_at
from ttc.runtime.measurements import PROCESSORS, ProgramReport
from ttc.runtime.program import Program

Figures = list[dict[str, Any]]


def _busiest(calls: Any) -> dict[str, int]:
    """Those of the processor, on any core, that spends the longest in these calls."""
    processors = calls["core"] * len(PROCESSORS) + calls["processor"]
    busy, waiting = (np.bincount(processors, calls[name]) for name in ("busy", "waiting"))
    worst = np.argmax(busy + waiting)
    return {"cycles": round(busy[worst] + waiting[worst]), "waiting_cycles": round(waiting[worst])}


def _groups(calls: Any, sites: dict[Any, list[Any]]) -> Iterator[tuple[Any, dict[str, int]]]:
    numbers = calls["kernel"].astype(np.int64) << 32 | calls["pc"]
    for key in sorted(sites):
        yield key, _busiest(calls[np.isin(numbers, [k << 32 | pc for k, pc in sites[key]])])


def lines_and_signposts(launch: ProgramReport, program: Program | None) -> tuple[Figures, Figures]:
    calls = launch.calls()
    lines, signposts = (
        defaultdict[Hashable, list[Any]](list),
        defaultdict[Hashable, list[Any]](list),
    )
    for site in np.unique(calls[["kernel", "pc"]]).tolist() if program else ():
        assert program
        kernel = program.kernels[site[0]].kernel
        if line := line_at(kernel, site[1]):
            role = ROLES.index(kernel.role)
            lines[line.file, line.number, role, line.text].append(site)
            for depth in range(len(line.signposts)):
                signposts[role, line.signposts[: depth + 1]].append(site)
    return [
        {"file": file, "line": number, "kernel": ROLES[role], "text": text, **figures}
        for (file, number, role, text), figures in _groups(calls, lines)
    ], [
        {"name": " / ".join(names), "kernel": ROLES[role], **figures}
        for (role, names), figures in _groups(calls, signposts)
    ]
