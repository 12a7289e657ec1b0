"""The chip's limits on a program, and the form in which the engine runs one."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ttc.hardware import costs
from ttc.hardware.cards import Card
from ttc.hardware.code_sizes import EMPTY_BYTES
from ttc.hardware.formats import FIDELITIES, FORMATS
from ttc.runtime import _engine, binary, limits, lines
from ttc.runtime.errors import DeviceFaultError, InvalidInputError
from ttc.runtime.limits import ROLES
from ttc.runtime.measurements import Region
from ttc.runtime.program import (
    OPAQUE,
    CircularBuffer,
    Cores,
    Kernel,
    MeasuredKernel,
    PinnedBuffer,
    PlacedBuffer,
    PlacedKernel,
    Program,
    Semaphore,
)

# The stack has what static data leaves. The chip keeps half of this for it: our frames are larger.
_LEAST_STACK_BYTES = 512
_LARGEST_STACK_BYTES = 8192


class Prepared:
    def __init__(self, card: Card, program: Program) -> None:
        # A copy, so that a cache can hold this for as long as the program lives.
        self.card, self.program = card, replace(program)
        self.plan = _engine.Plan()
        self.recordings = _engine.Recordings()
        self._indices: dict[Cores, list[int]] = {}
        self._taken: set[tuple[str, int]] = set()
        self._code_bytes = Counter[int]()
        self._own_args: dict[object, int] = {}
        self.regions = self._place_buffers()
        for semaphore in program.semaphores:
            self._add_semaphore(semaphore)
        for placed in program.kernels:
            self._add_kernel(placed)
        self.cores = len(program.cores)
        self.code_bytes = max(self._code_bytes.values(), default=0)
        self.check_args(0)
        # A table of arguments goes to each reader and each writer.
        table_bytes = 8 * sum(len(each.words) for each in program.arguments)
        self._sent = [
            self._code_bytes[core] + table_bytes for core in self._groups(program.kernels)
        ]
        self._buffer_groups = len(self._groups(program.buffers))

    def _groups(self, parts: Iterable[PlacedKernel | PlacedBuffer]) -> list[int]:
        """One core for each set of `parts` that some cores have."""
        found = defaultdict[int, list[int]](list)
        for number, placed in enumerate(parts):
            for core in self._indices[placed.cores]:
                found[core].append(number)
        return list({tuple(numbers): core for core, numbers in found.items()}.values())

    def _limit(self, value: int, limit: int, what: str) -> None:
        if value > limit:
            raise DeviceFaultError(
                f"{self.program.name} is over the limits of {self.card.name}: "
                f"{what.format(f'{value:,}')}, but the most is {limit:,}"
            )

    def _require(self, holds: bool, problem: str) -> None:
        if not holds:
            raise InvalidInputError(f"{self.program.name}: {problem}")

    def check_args(self, common_args: int) -> None:
        """`common_args` are given to the reader and the writer at launch."""
        self._limit(common_args, self.card.runtime_args, "a kernel has {} runtime arguments")
        code = "a core's code, arguments and buffer settings would take {} bytes"
        self._limit(self.code_bytes + 8 * common_args, self.card.code_bytes, code)

    def _claim(self, cores: Cores, what: str) -> list[int]:
        """The engine's numbers for `cores`, each of which can have only one `what`."""
        if cores not in self._indices:
            columns, rows = self.card.grid
            for x, y in cores:
                if not (0 <= x < columns and 0 <= y < rows):
                    grid = f"{self.card.name} has {columns} x {rows}"
                    self._require(False, f"{what} is on core ({x}, {y}), but {grid}")
            self._indices[cores] = [y * columns + x for x, y in cores]
        indices = self._indices[cores]
        before = len(self._taken)
        self._taken.update((what, index) for index in indices)
        self._require(len(self._taken) == before + len(indices), f"a core has {what} twice")
        return indices

    def _place_buffers(self) -> tuple[Region, ...]:
        """Each has one address on all its cores: the lowest that is free on every one."""
        card, regions = self.card, []
        free: dict[tuple[int, int], int] = {}
        for placed in self.program.buffers:
            size = max(view.pages * view.page_bytes for view in placed.views)
            address = placed.address
            if address is None:
                address = max((free.get(core, card.l1_base) for core in placed.cores), default=0)
                address += -address % card.dram_alignment
                free.update(dict.fromkeys(placed.cores, address + size))
            for view in placed.views:
                name = f"circular buffer {view.index}" + (f" ({view.name})" if view.name else "")
                self._add_view(view, name, address, placed)
            regions.append(Region(placed.views[0].name or name, address, size))
        return tuple(regions)

    def _add_view(
        self, view: CircularBuffer, name: str, address: int, placed: PlacedBuffer
    ) -> None:
        card, pages, page_bytes = self.card, view.pages, view.page_bytes
        self._require(view.index >= 0 and pages > 0 and page_bytes > 0, f"{name} is empty")
        format = FORMATS.get("uint32" if view.format == OPAQUE else view.format)
        self._require(format is not None, f"{name} has the unknown format {view.format}")
        self._limit(view.index, card.circular_buffers - 1, "a circular buffer has the index {}")
        used = address + pages * page_bytes - card.l1_base
        room = card.l1_bytes - card.l1_base
        self._limit(used, room, "the circular buffers take {} bytes of L1")
        cores = self._claim(placed.cores, f"circular buffer {view.index}")
        assert format is not None
        backed = placed.address is not None and not isinstance(placed, PinnedBuffer)
        self.plan.add_buffer(
            view.index,
            view.name,
            format.code,
            address,
            page_bytes,
            pages,
            backed,
            cores,
            view.format == OPAQUE,
        )
        self._code_bytes.update(dict.fromkeys(cores, 16))

    def _add_semaphore(self, semaphore: Semaphore) -> None:
        self._require(semaphore.id >= 0, f"a semaphore has the id {semaphore.id}")
        self._limit(semaphore.id, self.card.semaphores - 1, "a semaphore has the id {}")
        cores = self._claim(semaphore.cores, f"semaphore {semaphore.id}")
        self.plan.add_semaphore(semaphore.id, semaphore.value, cores)

    def _fit(self, kernel: Kernel) -> int:
        """Check that `kernel` fits its processor, and return the size of its stack."""
        card, name = self.card, self.program.name
        if isinstance(kernel, MeasuredKernel):
            return _LARGEST_STACK_BYTES
        excess = limits.excess(card, kernel)
        if excess is None:
            return _LEAST_STACK_BYTES + limits.static_room(card, kernel)
        if not limits.is_generated(kernel):
            raise DeviceFaultError(f"{name} is over the limits of {card.name}: {excess}")
        # Earlier releases wrote such files, and those must still run.
        message = f"{name} would not fit a real {card.name}: {excess}. Compile the model again"
        warnings.warn(message, stacklevel=2)
        return _LARGEST_STACK_BYTES

    def _add_kernel(self, placed: PlacedKernel) -> None:
        card, role, config = self.card, placed.kernel.role, placed.config
        self._require(role in ROLES, f"a kernel has the unknown role {role}")
        self._require(config.fidelity in FIDELITIES, f"the fidelity {config.fidelity} is unknown")
        loaded = binary.load(card, placed.kernel.binary)
        loaded.image.times_calls = bool(lines.origins(placed.kernel.source))
        stack_bytes = self._fit(placed.kernel)
        args = max(map(len, placed.args), default=0) + len(placed.common_args)
        self._limit(args, card.runtime_args, f"the {role} kernel has {{}} runtime arguments")
        cores = self._claim(placed.cores, f"a {role} kernel")
        size = EMPTY_BYTES[role] + loaded.code_bytes
        if isinstance(placed.kernel, MeasuredKernel):
            size = placed.kernel.code_bytes
        self._code_bytes.update(dict.fromkeys(cores, size + 4 * args))
        for core, own in zip(cores, placed.args, strict=False):
            # A captured kernel that has no arguments shows another's, which are sent once.
            sent = (core, own if isinstance(placed.kernel, MeasuredKernel) else role)
            self._own_args |= {sent: len(own)} if own else {}
        self.plan.add_kernel(
            loaded.image,
            ROLES.index(role),
            stack_bytes,
            cores,
            placed.args,
            placed.common_args,
            FIDELITIES[config.fidelity],
            config.dst32,
            config.dst_full_sync,
            config.precise_pack,
            sum(1 << index for index in set(config.unpack_to_dest) if 0 <= index < 64),
        )

    def dispatch_ns(self, kernel_ns: float) -> float:
        timing, args = self.card.timing, self._own_args.values()
        own = len(args), sum(args)
        return costs.dispatch_ns(timing, kernel_ns, self._sent, *own, self._buffer_groups)
