"""What only a terminal shows: the progress of a long compilation or run."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from ttc.hardware.cards import Card
from ttc.runtime.program import Program
from ttc.runtime.reports.units import count_text, time_text

_QUIET_SECONDS = 0.5


class Activity:
    """The run writes to it, and rich draws it from another thread."""

    shown: ClassVar["Activity | None"] = None

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._doing = "compiling"
        self._grid = (0, 0)
        self._running: set[int] = set()
        self._launches = 0
        self._done_ns = self._current_ns = 0.0

    def compiling(self, stage: str, done: float) -> None:
        self._doing = f"compiling [{'#' * round(20 * done):20}] {stage}"

    def launching(self, card: Card, program: Program) -> Callable[[float, list[int]], None]:
        self._doing, self._grid = f"running {program.name}", card.grid
        self._running = {y * card.grid[0] + x for x, y in program.cores}

        def update(cycles: float, running: list[int]) -> None:
            self._current_ns, self._running = cycles / card.clock_ghz, set(running)

        return update

    def launched(self, device_ns: float) -> None:
        self._launches += 1
        self._done_ns, self._current_ns = self._done_ns + device_ns, 0.0

    def __rich__(self) -> Any:
        from rich.text import Text

        seconds = time.monotonic() - self._start
        (columns, rows), running = self._grid, self._running
        text = Text(f"{seconds:.0f} s: {ascii(self._doing)[1:-1]}", no_wrap=True)
        if rows:
            launches = count_text(self._launches, "launch", "es")
            text.append(
                f"\n{launches} done, {time_text(self._done_ns + self._current_ns)} predicted"
            )
        for core in range(columns * rows):
            if core % columns == 0:
                text.append("\n")
            text.append(*(("# ", "bold green") if core in running else (". ", "dim")))
        return text


@contextmanager
def showing_progress() -> Iterator[Activity | None]:
    if Activity.shown or not (sys.stderr and sys.stderr.isatty()):
        yield Activity.shown
        return
    from rich.console import Console
    from rich.live import Live

    Activity.shown = activity = Activity()
    console = Console(stderr=True)
    live = Live(activity, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    # A JAX script compiles many small programs, which should not make the cursor flicker.
    later = threading.Timer(_QUIET_SECONDS, live.start, [True])
    try:
        later.start()
        yield activity
    finally:
        Activity.shown = None
        later.cancel()
        later.join()
        live.stop()
