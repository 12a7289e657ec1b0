"""A run as events of the Trace Event Format, which Perfetto reads. Its times are microseconds."""

from collections.abc import Iterator, Sequence
from typing import Any

from ttc.runtime.measurements import PROCESSORS, ProgramReport
from ttc.runtime.reports.analysis import Group

Event = dict[str, Any]
_Span = tuple[tuple[int, int], str, str, float, float]
"""A core, a processor, a name, and when it begins and ends."""

STATES = {
    "busy": "busy",
    "input": "waits for input",
    "output": "waits for space",
    "noc_read": "waits for reads",
    "noc_write": "waits for writes",
    "semaphore": "waits on a semaphore",
    "handover": "waits for another compute thread",
}
# Perfetto holds a trace in the browser's memory.
_MOST_CORE_SLICES = 200_000


def events(
    launches: Sequence[ProgramReport], groups: Sequence[Group], starts: Sequence[float]
) -> Iterator[Event]:
    """Process 0 holds the launches, and each core is a process with a thread for each processor.

    Only a program's first launch shows its stalls and sources. In later ones a processor has
    one slice, until there are too many.
    """
    yield _name("process", 0, 0, "launches (predicted)")
    chips = sorted({launch.chip for launch in launches})
    if len(chips) > 1:
        yield from (_name("thread", 0, chip, f"chip {chip}") for chip in chips)
    processes: dict[tuple[int, tuple[int, int]], int] = {}
    detailed, room = set[Group](), _MOST_CORE_SLICES
    for launch, group, now in zip(launches, groups, starts, strict=True):
        chip, start = launch.chip, now + launch.dispatch_ns
        yield _slice(0, chip, "dispatch", now, start)
        spans, args = list[_Span](), {}
        if launch is group.first and group not in detailed:
            spans = [(*span[:2], STATES[span.cause], *span[3:]) for span in launch.timeline()]
            args = {"args": {"sources": list(group.program.sources) if group.program else []}}
            detailed.add(group)
        elif room > 0:
            spans = _whole_spans(launch)
            room -= len(spans)
        yield _slice(0, chip, launch.name, start, now + launch.device_ns) | args
        for core, name, state, begin, end in spans:
            if (process := processes.get((chip, core))) is None:
                process = processes[chip, core] = len(processes) + 1
                where = f"chip {chip}, " if len(chips) > 1 else ""
                yield _name("process", process, 0, f"{where}core {core}")
                yield from (_name("thread", process, _thread(process, n), n) for n in PROCESSORS)
            yield _slice(process, _thread(process, name), state, start + begin, start + end)


def _whole_spans(launch: ProgramReport) -> list[_Span]:
    ends = (launch.cycles.sum(axis=2) / launch.card.clock_ghz).tolist()
    return [
        (core, name, launch.name, 0.0, end)
        for core, row in zip(launch.core_coordinates, ends, strict=True)
        for name, end in zip(PROCESSORS, row, strict=True)
        if end
    ]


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
