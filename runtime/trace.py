"""Runs a model by replaying a trace of its launches, which spares the host's time for each."""

import threading
import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from ttc.runtime import layout
from ttc.runtime.errors import Error
from ttc.runtime.launcher import Launcher, LaunchFunction
from ttc.runtime.layout import Array
from ttc.runtime.model import Model
from ttc.runtime.program import Buffer, Device, Pages


class TracingDevice(Device, Protocol):
    def write(self, buffer: Buffer, data: Pages) -> None: ...

    def allocations(self) -> Hashable:
        """Equal for as long as the same parts of DRAM and L1 are in use."""

    def capture(self) -> AbstractContextManager[object]:
        """Gives a trace, which records the launches in place of running them."""

    def replay(self, trace: object) -> None: ...

    def release(self, trace: object) -> None: ...


class _Captured(NamedTuple):
    trace: object
    arguments: list[Buffer]
    results: list[Buffer]
    allocations: Hashable


class TracedLauncher(Launcher):
    """The first run warms the program cache, and ends by capturing a trace for the later ones.

    A trace writes to the addresses that its temporaries had, though those are free again. So it
    holds only until memory changes hands, and the run after that counts as a first one.
    """

    device: TracingDevice

    def __init__(self, model: Model, device: TracingDevice) -> None:
        super().__init__(model, device)
        self._captured: _Captured | None = None
        self._can_trace = True
        self._lock = threading.Lock()

    def _run_stored(self, parts: Iterable[Array], launch: LaunchFunction | None) -> Iterator[Array]:
        with self._lock:
            if self._captured and self._captured.allocations != self.device.allocations():
                self.device.release(self._captured.trace)
                self._captured = None
            if self._captured and launch is None:
                return iter(self._replay(self._captured, parts))
            results = list(super()._run_stored(parts, launch))
            if self._can_trace and not self._captured:
                self._capture()
            return iter(results)

    def _capture(self) -> None:
        try:
            given = [self._allocate(name) for name in self.model.main.arguments]
            with self.device.capture() as trace:
                results = self.execute([*given])
        except Error as error:
            self._can_trace = False
            warnings.warn(f"{self.model.name} runs without a trace: {error}", stacklevel=4)
        else:
            self._captured = _Captured(trace, given, results, self.device.allocations())

    def _replay(self, captured: _Captured, parts: Iterable[Array]) -> list[Array]:
        self._write_arguments(captured.arguments, parts)
        self.device.replay(captured.trace)
        return self._read_results(captured.results)

    def _write_arguments(self, buffers: list[Buffer], parts: Iterable[Array]) -> None:
        for name, buffer, part in zip(self.model.main.arguments, buffers, parts, strict=True):
            self.device.write(buffer, layout.to_pages(self.model.tensors[name], part))

    def _read_results(self, buffers: list[Buffer]) -> list[Array]:
        return [self.download(*pair) for pair in zip(self.model.main.results, buffers, strict=True)]
