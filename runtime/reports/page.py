"""The HTML report: page.html, with the figures as JSON and page.js to draw them."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import groupby, islice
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
_MAX_LAUNCHES = 6000


def render(
    summary: Mapping[str, Any],
    groups: Sequence[Group],
    launches: Sequence[ProgramReport],
    order: Sequence[Group],
    starts: Sequence[float],
) -> str:
    numbers = {group: number for number, group in enumerate(groups)}
    longest = sorted(groups, key=lambda group: -group.device_ns)[:_PROGRAMS_IN_FULL]
    chips = _drawn_chips(launches)
    bars = (
        (numbers[group], round(launch.dispatch_ns), round(launch.device_ns), launch.chip, round(at))
        for launch, group, at in zip(launches, order, starts, strict=True)
        if launch.chip in chips
    )
    data = {
        **summary,
        "processors": PROCESSORS,
        "samples": _SAMPLES,
        "states": [STATES[cause] for cause in CAUSES],
        "kinds": floor.KINDS,
        "cards": {group.first.card.name: _card(group.first.card) for group in groups},
        "places": [text.by_place(row["sources"]) for row in summary["programs"]],
        "python": [list(text.python_tables(row)) for row in summary["programs"]],
        "details": [
            _details(group, group in longest) | {"stages": row["stages"]}
            for group, row in zip(groups, summary["programs"], strict=True)
        ],
        "order": list(islice(bars, _MAX_LAUNCHES)),
    }
    return filled(data)


def _drawn_chips(launches: Sequence[ProgramReport]) -> set[int]:
    """As many as can have all their launches drawn, evenly spaced, and at least one."""
    chips = sorted({launch.chip for launch in launches})
    count = max(1, _MAX_LAUNCHES * len(chips) // max(len(launches), 1))
    return set(chips[:: max(1, math.ceil(len(chips) / count))])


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
    timelines = _timelines(launch, None if in_full or not launch.cores else slowest)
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


def _timelines(launch: ProgramReport, only: int | None) -> dict[Any, list[str]]:
    """For each core and processor, a digit of CAUSES at evenly spaced moments."""
    moments = (np.arange(_SAMPLES) + 0.5) * launch.kernel_ns / _SAMPLES
    cores = launch.core_coordinates if only is None else [launch.core_coordinates[only]]
    timelines = {core: [""] * len(PROCESSORS) for core in cores}
    for (core, processor), track in groupby(launch.timeline(only), key=lambda span: span[:2]):
        spans = list(track)
        found = np.searchsorted([span.end_ns for span in spans], moments).tolist()
        causes = (CAUSES.index(spans[index].cause) for index in found if index < len(spans))
        timelines[core][PROCESSORS.index(processor)] = "".join(map(str, causes))
    return timelines
