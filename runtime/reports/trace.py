"""A run as events of the Trace Event Format, which Perfetto reads. Its times are microseconds."""

from collections.abc import Iterator, Sequence
from typing import Any

from ttc.runtime.measurements import PROCESSORS, ProgramReport
from ttc.runtime.reports.analysis import Group

Event = dict[str, Any]

STATES = {
    "busy": "busy",
    "input": "waits for input",
    "output": "waits for space",
    "noc_read": "waits for reads",
    "noc_write": "waits for writes",
    "semaphore": "waits on a semaphore",
    "handover": "waits for another compute thread",
}


def events(
    launches: Sequence[ProgramReport], groups: Sequence[Group], starts: Sequence[float]
) -> Iterator[Event]:
    """Process 0 holds the launches, and each core is a process with a thread for each processor.

    Only a program's first launch shows its stalls. In later ones a processor has one slice.
    """
    yield _name("process", 0, 0, "launches (predicted)")
    chips = sorted({launch.chip for launch in launches})
    if len(chips) > 1:
        yield from (_name("thread", 0, chip, f"chip {chip}") for chip in chips)
    processes: dict[tuple[int, tuple[int, int]], int] = {}
    detailed: set[Group] = set()
    for launch, group, now in zip(launches, groups, starts, strict=True):
        chip = launch.chip
        for core in launch.core_coordinates:
            if (chip, core) not in processes:
                process = processes[chip, core] = len(processes) + 1
                where = f"chip {chip}, " * (len(chips) > 1)
                yield _name("process", process, 0, f"{where}core {core}")
                for name in PROCESSORS:
                    yield _name("thread", process, _thread(process, name), name)
        start = now + launch.dispatch_ns
        yield _slice(0, chip, "dispatch", now, start)
        sources = {"sources": list(group.program.sources) if group.program else []}
        yield _slice(0, chip, launch.name, start, now + launch.device_ns) | {"args": sources}
        if group in detailed or launch is not group.first:
            ends = (launch.cycles.sum(axis=2) / launch.card.clock_ghz).tolist()
            spans = [
                (core, name, launch.name, 0.0, end)
                for core, row in zip(launch.core_coordinates, ends, strict=True)
                for name, end in zip(PROCESSORS, row, strict=True)
                if end
            ]
        else:
            spans = [(*span[:2], STATES[span.cause], *span[3:]) for span in launch.timeline()]
            detailed.add(group)
        for core, name, state, begin, end in spans:
            process = processes[chip, core]
            yield _slice(process, _thread(process, name), state, start + begin, start + end)


def _thread(process: int, processor: str) -> int:
    return 1000 * process + PROCESSORS.index(processor)


def _name(kind: str, process: int, thread: int, name: str) -> Event:
    return {
        "ph": "M",
        "name": f"{kind}_name",
        "pid": process,
        "tid": thread,
        "args": {"name": name},
    }


def _slice(process: int, thread: int, name: str, begin_ns: float, end_ns: float) -> Event:
    # Perfetto counts whole nanoseconds, and drops a slice that overlaps its neighbour.
    begin, end = round(begin_ns), round(end_ns)
    times = {"ts": begin / 1e3, "dur": (end - begin) / 1e3}
    return {"ph": "X", "name": name, "pid": process, "tid": thread, **times}
