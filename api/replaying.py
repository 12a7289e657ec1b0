"""`ttc.replay`: runs the launches that `ttc capture` recorded, on the simulated card."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ttc import executable, profiling
from ttc.failures import as_errors
from ttc.runtime.errors import Error, InvalidInputError
from ttc.runtime.program import Kernel, Program
from ttc.runtime.replay import capture, comparing, programs, tensors
from ttc.runtime.reports import Report
from ttc.runtime.simulator import Simulator
from ttc.terminal import Activity


@dataclass(frozen=True)
class TensorCheck:
    """Of one tensor after one launch."""

    launch: int
    program: str
    tensor: str
    wrong: int
    text: str


class Replay(Report):
    """Its `outputs` are the tensors that the captured launches changed, in their order."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.hazards: list[str] = []
        self.comparisons: list[TensorCheck] = []


def replay(
    path: str | os.PathLike[str],
    *,
    ttnn: str | os.PathLike[str] | None = None,
    check: bool = False,
    timing_only: bool = False,
    strict: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
) -> Replay:
    """Run a capture, with the kernels of the ttnn package in the folder `ttnn`.

    `check` compares each launch's tensors with the captured ones, from which the next then starts.
    `strict` makes a fault of each hazard that the chip may survive.
    """
    with as_errors():
        folder = Path(path).parent if Path(path).name == capture.MANIFEST else Path(path)
        found = capture.load(folder)
        if check and timing_only:
            raise InvalidInputError("a replay for timing only has no results to check")
        if check and not found.with_data:
            raise InvalidInputError(f"{folder}: captured for timing only, so it has no results")
        root = programs.find_ttnn(found, None if ttnn is None else Path(ttnn))
        # Sums in a 16-bit DST match only if they are rounded in the chip's order.
        simulator = Simulator(found.card, first_dram_address=0, tolerant=not strict, exact=check)
        player = _Player(folder, found, root, timing_only or not found.with_data, simulator)
        for number, launch in enumerate(found.launches):
            try:
                player.launch(launch)
                if check:
                    player.report.comparisons += player.compare(number, launch, rtol, atol)
            except Error as error:
                place = f"\n  from {launch.place}" if launch.place else ""
                name = programs.name_of(found, launch)
                error.args = (f"{error}\n  in launch {number}, {name}{place}",)
                raise
    for hazard in player.report.hazards:
        warnings.warn(hazard, stacklevel=2)
    return player.report


class _Player:
    def __init__(
        self,
        folder: Path,
        found: capture.Capture,
        root: Path,
        timing_only: bool,
        simulator: Simulator,
    ) -> None:
        self.report = Replay(folder.absolute().name)
        self._folder, self._capture, self._root = folder, found, root
        self._timing_only = timing_only
        self._simulator = simulator
        self._memory = tensors.Memory(found, self._simulator)
        self._kernels: dict[int, Kernel] = {}
        self._programs: dict[tuple[int, str], Program] = {}
        self._captured: dict[capture.Tensor, str] = {}

    def _program(self, launch: capture.Launch) -> Program:
        key = (launch.program, launch.place)
        if key not in self._programs:
            missing = set(programs.kernels_of(self._capture, launch)) - self._kernels.keys()
            # A child forked meanwhile would hold the cross-compiler's pipes open.
            with executable._compiling:
                self._kernels |= programs.build(self._capture, self._root, sorted(missing))
            self._programs[key] = programs.make(self._capture, launch, self._kernels)
        return self._programs[key]

    def _data(self, tensor: capture.Tensor, name: str) -> bytes:
        return capture.read(self._folder, name, tensor.bank_bytes * self._capture.banks(tensor))

    def _fresh(self, tensor: capture.Tensor, use: capture.Use) -> bytearray | None:
        """What to put in a tensor before a launch. What the replay has computed goes on."""
        name = use.before or (None if tensor in self._memory else self._captured.get(tensor))
        if name is None:
            return None
        data = bytearray(self._data(tensor, name))
        # A view, or a moved tensor, has the memory of another. The host may have written it since.
        for old in self._memory.overlapping(tensor):
            if old in self._captured and not self._timing_only:
                shared = partial(tensors.shared_bytes, self._capture, old, tensor)
                part = tensors.shared_bytes(self._capture, tensor, old, data)
                if np.array_equal(part, shared(self._data(old, self._captured[old]))):
                    part[...] = shared(self._memory.read(old))
        return data

    def launch(self, launch: capture.Launch) -> None:
        found, memory, report = self._capture, self._memory, self.report
        program = self._program(launch)
        uses = {found.tensors[use.tensor]: use for use in launch.tensors}
        fresh = {tensor: self._fresh(tensor, use) for tensor, use in uses.items()}
        buffers = memory.hold(list(uses))
        for tensor, use in uses.items():
            if data := fresh.pop(tensor):
                memory.write(tensor, data)
            if latest := use.after or use.before:
                self._captured[tensor] = latest
        reports, activity = [report, *profiling._open.values()], Activity.shown
        measured = self._simulator.launch(
            program,
            buffers,
            timing_only=self._timing_only,
            timeline=not all(each._has_seen(program) for each in reports),
            progress=activity.launching(found.card, program) if activity else None,
        )
        for each in reports:
            each._add(measured, program)
        if activity:
            activity.launched(measured.device_ns)
        report.hazards += [x for x in self._simulator.hazards(program) if x not in report.hazards]
        for tensor in (tensor for tensor, use in uses.items() if use.after):
            if self._timing_only:
                # What a later launch looks up must be right, though no math has made it.
                memory.write(tensor, self._data(tensor, self._captured[tensor]))
            else:
                report.outputs.append(tensors.to_array(found, tensor, memory.read(tensor)))

    def compare(
        self, number: int, launch: capture.Launch, rtol: float | None, atol: float | None
    ) -> Iterator[TensorCheck]:
        """A tensor that the captured launch left as it was is listed only if it now differs."""
        found = self._capture
        for use in launch.tensors:
            tensor = found.tensors[use.tensor]
            if tensor not in self._captured:
                raise InvalidInputError(f"{self._folder}: damaged: tensor {use.tensor} has no data")
            data = (self._memory.read(tensor), self._data(tensor, self._captured[tensor]))
            got, want = (tensors.to_array(found, tensor, each) for each in data)
            dtype = tensor.spec.dtype if tensor.spec else "uint8"
            difference = comparing.compare(got, want, dtype, rtol, atol)
            self._memory.write(tensor, data[1])
            if use.after or difference.wrong:
                name = f"{dtype}{list(want.shape)} in {tensor.memory.upper()}"
                program = programs.name_of(found, launch)
                yield TensorCheck(number, program, name, difference.wrong, difference.text)
