"""The simulated card."""

import os
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ttc.hardware.cards import Card
from ttc.runtime import _engine, locks
from ttc.runtime.errors import InvalidInputError, OutOfMemoryError
from ttc.runtime.faults import fault_error, hazard_text
from ttc.runtime.measurements import ProgramReport
from ttc.runtime.prepared import Prepared
from ttc.runtime.printing import print_lines
from ttc.runtime.program import Buffer, Pages, Program

Progress = Callable[[float, list[int]], object]
"""Gets the cycles simulated so far, and the cores that still run, numbered row by row."""

_CYCLE_LIMIT = 2 * 10**10
# No buffer starts near 0, so an address that was never set is caught.
_FIRST_DRAM_ADDRESS = 2**20
_HOST_IS_FULL = "the host has too little memory to hold what the simulated card's DRAM does"


class MemoryStats(NamedTuple):
    """Of DRAM or of L1, over all banks."""

    bytes_in_use: int
    peak_bytes_in_use: int
    bytes_limit: int
    largest_free_block_bytes: int
    num_allocs: int


class Losses(NamedTuple):
    """How many tiles lost NaNs in each pattern that `engine/nans.h` tells apart."""

    in_products: dict[int, int]
    elsewhere: dict[int, int]


@dataclass(frozen=True, eq=False)
class L1Buffer:
    """The same addresses on every core of a grid that starts at (0, 0)."""

    grid: tuple[int, int]
    bytes_per_core: int
    _allocation: _engine.Allocation
    _offset: int = 0

    def buffer_address(self) -> int:
        return self._allocation.buffer_address() + self._offset

    def part(self, offset: int, size: int) -> "L1Buffer":
        return replace(self, bytes_per_core=size, _offset=self._offset + offset)

    def free(self) -> None:
        """For one that will be neither used nor collected."""
        self._allocation.free()


@contextmanager
def within_host_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise OutOfMemoryError(_HOST_IS_FULL) from None


def _whole_number(name: str) -> int | None:
    value = os.environ.get(name)
    if not value:
        return None
    if not re.fullmatch(r"-?[0-9]{1,30}", value):
        raise InvalidInputError(f"{name} must be a whole number, not {value!r}")
    return int(value) % 2**64


def _exact_numerics(default: bool) -> bool:
    mode = os.environ.get("TTC_NUMERICS") or ("exact" if default else "fast")
    if mode not in ("fast", "exact"):
        raise InvalidInputError(f"TTC_NUMERICS must be fast or exact, not {mode!r}")
    return mode == "exact"


def settings(exact: bool = False) -> tuple[bool, int | None, int]:
    """From the environment: exact numerics, the seed of a shuffle, and the most cycles."""
    limit = _whole_number("TTC_CYCLE_LIMIT") or _CYCLE_LIMIT
    return _exact_numerics(exact), _whole_number("TTC_SHUFFLE"), limit


class Simulator:
    """Any thread may use it. Buffers are freed when they are collected, and may outlive it."""

    def __init__(
        self,
        card: Card,
        first_dram_address: int = _FIRST_DRAM_ADDRESS,
        tolerant: bool = False,
        exact: bool = False,
        chip: int = 0,
    ) -> None:
        """If `tolerant`, a launch goes on after a hazard that the chip may survive.

        `exact` makes that the default of TTC_NUMERICS. `chip` is its number in its system.
        """
        self.card, self._tolerant, self._exact = card, tolerant, exact
        self.chip = chip
        self.observers: list[Callable[[ProgramReport], object]] = []
        """Each is given the report of every launch."""
        self._machine = _engine.Machine(card, card.timing, first_dram_address, chip)
        self._lock = locks.Lock(partial(self._machine.reset_journal, False))
        self._skipped_math = False
        self._prepared = weakref.WeakKeyDictionary[Program, Prepared]()
        self._known: dict[int, tuple[weakref.ref[Program], Prepared]] = {}
        """The same by `id`, since hashing a program can take as long as launching it."""

    def allocate(self, pages: int, page_bytes: int) -> Buffer:
        if pages < 1 or page_bytes < 1:
            raise InvalidInputError(f"a buffer cannot have {pages} pages of {page_bytes} bytes")
        conceivable = pages * page_bytes <= self.card.dram_capacity_bytes
        buffer = self._machine.allocate(pages, page_bytes) if conceivable else None
        if buffer is None:
            stats = self.memory_stats()
            raise OutOfMemoryError(
                f"{self.card.name} is out of DRAM: a buffer needs {pages * page_bytes:,} bytes, "
                f"but {stats.bytes_in_use:,} of {stats.bytes_limit:,} are in use and the largest "
                f"free block has {stats.largest_free_block_bytes:,}"
            )
        return buffer

    def allocate_l1(self, grid: tuple[int, int], bytes_per_core: int) -> L1Buffer:
        """Placed from the top of L1 down. Its contents last from one launch to the next."""
        if not all(0 < size <= most for size, most in zip(grid, self.card.grid, strict=True)):
            raise InvalidInputError(f"{self.card.name} has no grid of {grid[0]} x {grid[1]} cores")
        if bytes_per_core < 1:
            raise InvalidInputError(f"a buffer cannot have {bytes_per_core} bytes")
        with self._lock:
            allocation = self._machine.allocate_l1(*grid, min(bytes_per_core, 2**32))
        if allocation is None:
            raise OutOfMemoryError(
                f"{self.card.name} is out of L1: a buffer needs {bytes_per_core:,} bytes on each "
                f"core, but the largest free block has {self._machine.l1_stats()['largest']:,}"
            )
        return L1Buffer(grid, bytes_per_core, allocation)

    def place(self, address: int, pages: int, page_bytes: int) -> Buffer:
        """A buffer in DRAM at an address that something else has chosen."""
        buffer = self._machine.place(address, pages, page_bytes)
        if buffer is None:
            raise InvalidInputError(f"the DRAM at {address:#x} is not free for a buffer")
        return buffer

    def place_l1(self, address: int, bytes_per_core: int) -> L1Buffer:
        """Likewise in L1, on all cores."""
        with self._lock:
            allocation = self._machine.place_l1(address, bytes_per_core)
        if allocation is None:
            raise InvalidInputError(f"the L1 at {address:#x} is not free for a buffer")
        return L1Buffer(self.card.grid, bytes_per_core, allocation)

    def upload(self, data: Pages) -> Buffer:
        buffer = self.allocate(len(data), data[:1].nbytes)
        self.write(buffer, data)
        return buffer

    def write(self, buffer: Buffer, data: Pages) -> None:
        """Replace all of a buffer. One in L1 has a row for each core, in reading order."""
        with self._lock, within_host_memory():
            if isinstance(buffer, L1Buffer):
                for core, row in zip(self._cores_of(buffer), data, strict=True):
                    content = row.tobytes()[: buffer.bytes_per_core]
                    self._machine.write_l1(core, buffer.buffer_address(), content)
            else:
                assert isinstance(buffer, _engine.DramBuffer)
                buffer.write(np.ascontiguousarray(data))

    def download(self, buffer: Buffer) -> Pages:
        with self._lock, within_host_memory():
            if isinstance(buffer, L1Buffer):
                address, size = buffer.buffer_address(), -(-buffer.bytes_per_core // 4) * 4
                rows = [
                    self._machine.read_l1(core, address, size) for core in self._cores_of(buffer)
                ]
                return np.stack([np.frombuffer(row, np.uint32) for row in rows])
            assert isinstance(buffer, _engine.DramBuffer)
            data = np.empty((buffer.pages, buffer.page_bytes // 4), np.uint32)
            buffer.read(data)
            return data

    def _cores_of(self, buffer: L1Buffer) -> list[int]:
        columns, rows = buffer.grid
        return [y * self.card.grid[0] + x for y in range(rows) for x in range(columns)]

    def memory_stats(self, of_l1: bool = False) -> MemoryStats:
        bank = self._machine.l1_stats() if of_l1 else self._machine.dram_stats()
        banks = self.card.grid[0] * self.card.grid[1] if of_l1 else self.card.dram_banks
        used, peak, limit, largest = (
            banks * bank[name] for name in ("used", "peak", "capacity", "largest")
        )
        return MemoryStats(used, peak, limit, largest, bank["count"])

    def noc_coordinates(self, x: int, y: int) -> tuple[int, int]:
        columns, rows = self.card.grid
        if not (0 <= x < columns and 0 <= y < rows):
            raise InvalidInputError(f"{self.card.name} has {columns} x {rows} cores: no ({x}, {y})")
        return self.card.floor_plan.translated_x[x], self.card.floor_plan.translated_y[y]

    def launch(
        self,
        program: Program,
        buffers: Sequence[Buffer],
        args: Sequence[int] | None = None,
        *,
        timing_only: bool = False,
        timeline: bool = False,
        progress: Progress | None = None,
    ) -> ProgramReport:
        """Run `program` to its end. Its kernels may touch no DRAM but that of `buffers`.

        `args` replace the common arguments of the reader and the writer. `timing_only` skips the
        tile math, and `timeline` records each stall.
        """
        with self._lock:
            prepared = self._prepare(program)
            self._skipped_math = timing_only
            try:
                result = self._run(prepared, buffers, args, timing_only, timeline, progress)
            finally:
                print_lines(prepared.program, self._machine.take_printed())
            report = self.report(prepared, result)
        for observer in self.observers:
            observer(report)
        return report

    def report(self, prepared: Prepared, result: _engine.Result) -> ProgramReport:
        kernel_ns = result.cycles / self.card.clock_ghz
        dispatch_ns = prepared.dispatch_ns(kernel_ns)
        return ProgramReport(
            prepared.program.name,
            prepared.cores,
            dispatch_ns + kernel_ns,
            prepared.program.scalar,
            int(result.dram_bytes),
            dispatch_ns,
            prepared.regions,
            self._machine.l1_tensor_bytes(),
            self.card,
            result,
            chip=self.chip,
        )

    @contextmanager
    def reserved(self, undoable: bool) -> Iterator[None]:
        """Keep other threads off the card. If `undoable`, the buffers written must stay alive."""
        with self._lock:
            try:
                self._machine.reset_journal(undoable)
                yield
            finally:
                self._machine.reset_journal(False)

    def undo(self) -> None:
        """Take back what kernels have written to tensors since an undoable `reserved`."""
        self._machine.undo_journal()

    def hazards(self, program: Program) -> list[str]:
        """Those of the last launch, which was of `program`."""
        return [hazard_text(program, sites) for sites in self._machine.hazards()]

    def losses(self) -> Losses | None:
        """The NaNs that the last launch lost, padding included, if it did its math."""
        return None if self._skipped_math else Losses(*self._machine.losses())

    def launch_keeping_nans(
        self, program: Program, buffers: Sequence[Buffer], args: Sequence[int]
    ) -> None:
        """As if no unit lost a NaN. Nothing is reported or printed."""
        with self._lock:
            try:
                self._run(self._prepare(program), buffers, args, keep_nans=True)
            finally:
                self._machine.take_printed()

    def _run(
        self,
        prepared: Prepared,
        buffers: Sequence[Buffer],
        args: Sequence[int] | None,
        timing_only: bool = False,
        timeline: bool = False,
        progress: Progress | None = None,
        keep_nans: bool = False,
    ) -> _engine.Result:
        exact, seed, limit = settings(self._exact)
        in_dram = [buffer for buffer in buffers if isinstance(buffer, _engine.DramBuffer)]
        if args:
            prepared.check_args(len(args))
            args = [arg & 0xFFFFFFFF for arg in args]
        try:
            return self._machine.launch(
                prepared.plan,
                in_dram,
                args,
                exact,
                seed,
                timing_only,
                timeline,
                keep_nans,
                limit,
                self._tolerant,
                progress,
                None if _whole_number("TTC_REUSE") == 0 else prepared.recordings,
            )
        except _engine.Fault as fault:
            raise fault_error(prepared.program, *fault.args) from None
        except MemoryError:
            raise OutOfMemoryError(_HOST_IS_FULL) from None

    def _prepare(self, program: Program) -> Prepared:
        key, known = id(program), self._known
        if key in known:
            return known[key][1]
        prepared = self._prepared.get(program)
        if prepared is None:
            prepared = self._prepared[program] = Prepared(self.card, program)
        known[key] = weakref.ref(program, lambda _: known.pop(key)), prepared
        return prepared


_devices: dict[Card, Simulator] = {}
_devices_lock = locks.Lock()


def device_for(card: Card) -> Simulator:
    """The one device of this kind that the process shares."""
    with _devices_lock:
        if card not in _devices:
            _devices[card] = Simulator(card)
        return _devices[card]
