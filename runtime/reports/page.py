"""The HTML report: page.html, with the figures as JSON and page.js to draw them."""

import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ttc.hardware.cards import Card
from ttc.hardware.formats import FIDELITIES
from ttc.runtime.measurements import CAUSES, PROCESSORS, ProgramReport, Region
from ttc.runtime.program import Program
from ttc.runtime.reports import analysis, floor, text
from ttc.runtime.reports.analysis import Group
from ttc.runtime.reports.trace import STATES

_SAMPLES = 400
# The longest programs have a timeline for every core, and the others for their slowest.
_PROGRAMS_IN_FULL = 8
_MAX_LAUNCHES = 4000


def render(
    summary: Mapping[str, Any],
    groups: Sequence[Group],
    launches: Sequence[ProgramReport],
    order: Sequence[Group],
    starts: Sequence[float],
) -> str:
    numbers = {group: number for number, group in enumerate(groups)}
    longest = sorted(groups, key=lambda group: -group.device_ns)[:_PROGRAMS_IN_FULL]
    data = {
        **summary,
        "processors": PROCESSORS,
        "samples": _SAMPLES,
        "states": [STATES[cause] for cause in CAUSES],
        "kinds": floor.KINDS,
        "cards": {group.first.card.name: _card(group.first.card) for group in groups},
        "python": [list(text.python_tables(row)) for row in summary["programs"]],
        "details": [
            _details(group, group in longest) | {"stages": row["stages"]}
            for group, row in zip(groups, summary["programs"], strict=True)
        ],
        "order": [
            (numbers[group], launch.dispatch_ns, launch.device_ns, launch.chip, start)
            for launch, group, start in zip(launches[:_MAX_LAUNCHES], order, starts, strict=False)
        ],
    }
    return filled(data)


def filled(data: Mapping[str, Any]) -> str:
    # With no "<" in it, no name can end the script element.
    escaped = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    template, script = (
        Path(__file__).with_name(name).read_text(encoding="utf-8")
        for name in ("page.html", "page.js")
    )
    return template.replace("/*SCRIPT*/", script).replace("/*DATA*/", escaped)


def _card(card: Card) -> dict[str, Any]:
    return {
        "nodes": floor.nodes(card),
        "worker_x": card.floor_plan.worker_x,
        "worker_y": card.floor_plan.worker_y,
        "link_rate": card.noc_bytes_per_cycle * card.clock_ghz,
        "dram_rate": analysis.peak_dram_rate(card),
        "flop_rates": {name: analysis.peak_flop_rate(card, name) for name in FIDELITIES},
        "l1_base": card.l1_base,
        "l1_bytes": card.l1_bytes,
    }


def _details(group: Group, in_full: bool) -> dict[str, Any]:
    launch = group.first
    cycles = max(launch.kernel_cycles, 1)
    slowest = int(launch.cycles.sum(axis=2).max(axis=1).argmax()) if launch.cores else 0
    shown = launch.core_coordinates if in_full else launch.core_coordinates[slowest : slowest + 1]
    timelines = _timelines(launch, set(shown))
    return {
        "card": launch.card.name,
        "collective": group.collective is not None,
        "kernel_ns": launch.kernel_ns,
        "slowest": slowest,
        "cores": [
            {
                "at": core,
                "matrix": round(launch.counters["fpu_cycles"][number] / cycles, 3),
                "vector": round(launch.counters["sfpu_cycles"][number] / cycles, 3),
                "busy": np.round(launch.cycles[number, :, 0] / cycles, 3).tolist(),
                "timeline": timelines.get(core),
            }
            for number, core in enumerate(launch.core_coordinates)
        ],
        "links": [(link.noc, *link.node, link.direction, link.bytes) for link in launch.links],
        "banks": launch.bank_bytes.tolist(),
        "regions": _regions(group, slowest),
        "l1_tensor_bytes": launch.l1_tensor_bytes,
        "kernels": _kernels(group.program) if group.program else {},
    }


def _kernels(program: Program) -> dict[str, str]:
    stages = {stage.cores: f" of stage {n}" for n, stage in enumerate(program.stages)}
    return {p.kernel.role + stages.get(p.cores, ""): p.kernel.source for p in program.kernels}


def _regions(group: Group, core: int) -> Sequence[Region]:
    """Of a pipeline, only those of that core's stage."""
    launch, program = group.first, group.program
    if not (program and program.stages):
        return launch.l1_regions
    pairs = zip(launch.l1_regions, program.buffers, strict=True)
    return [region for region, placed in pairs if launch.core_coordinates[core] in placed.cores]


def _timelines(launch: ProgramReport, cores: set[tuple[int, int]]) -> dict[Any, list[str]]:
    """For each core and processor, a digit of CAUSES at evenly spaced moments."""
    moments = (np.arange(_SAMPLES) + 0.5) * launch.kernel_ns / _SAMPLES
    timelines = {core: [""] * len(PROCESSORS) for core in cores}
    for (core, processor), track in groupby(launch.timeline(), key=lambda span: span[:2]):
        if core in cores:
            spans = list(track)
            found = np.searchsorted([span.end_ns for span in spans], moments).tolist()
            causes = (CAUSES.index(spans[index].cause) for index in found if index < len(spans))
            timelines[core][PROCESSORS.index(processor)] = "".join(map(str, causes))
    return timelines
