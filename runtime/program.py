"""A program, compiled or written by hand, and what a device must offer to launch one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from ttc.runtime.errors import InvalidInputError

Pages = npt.NDArray[np.uint32]
"""The bytes of a buffer, one row a page."""

Role = Literal["reader", "compute", "writer"]

OPAQUE = "opaque"
"""In place of a circular buffer's format: its bytes can be moved, but not unpacked or packed."""


@dataclass(frozen=True)
class Kernel:
    """The reader runs on NCRISC and NoC 0, the writer on BRISC and NoC 1."""

    role: Role
    source: str
    binary: bytes


@dataclass(frozen=True)
class MeasuredKernel(Kernel):
    """One that the vendor's compiler has built too, and that is so known to fit."""

    code_bytes: int


@dataclass(frozen=True)
class CircularBuffer:
    index: int
    name: str
    format: str
    page_bytes: int
    pages: int


@dataclass(frozen=True)
class Cores:
    """Workers, range by range and row by row."""

    ranges: tuple[tuple[int, int, int, int], ...]
    """The first x and y of each rectangle, then its columns and rows."""

    @staticmethod
    def of(cores: Iterable[tuple[int, int]]) -> "Cores":
        """In the same order."""
        ranges: list[tuple[int, int, int, int]] = []
        for x, y in cores:
            if ranges and (ranges[-1][0] + ranges[-1][2], ranges[-1][1]) == (x, y):
                ranges[-1] = (ranges[-1][0], y, ranges[-1][2] + 1, 1)
            else:
                ranges.append((x, y, 1, 1))
        return Cores(tuple(ranges))

    def __iter__(self) -> Iterator[tuple[int, int]]:
        for x, y, columns, rows in self.ranges:
            yield from ((x + i, y + j) for j in range(rows) for i in range(columns))


@dataclass(frozen=True)
class ComputeConfig:
    """The SFPU's approximate mode is a matter of the kernel's text."""

    fidelity: str = "hifi4"
    dst32: bool = True
    dst_full_sync: bool = False
    precise_pack: bool = False
    unpack_to_dest: tuple[int, ...] = ()
    """The circular buffers whose tiles reach DST with all 32 bits."""


@dataclass(frozen=True)
class PlacedKernel:
    kernel: Kernel
    cores: Cores
    args: tuple[tuple[int, ...], ...] = ()
    """Those of each core, or none at all."""
    common_args: tuple[int, ...] = ()
    config: ComputeConfig = ComputeConfig()


@dataclass(frozen=True)
class PlacedBuffer:
    views: tuple[CircularBuffer, ...]
    """Circular buffers that share their memory."""
    cores: Cores
    address: int | None = None
    """That of a tensor in L1, if they lie over one."""


class PinnedBuffer(PlacedBuffer):
    """At an address that is no tensor's."""


@dataclass(frozen=True)
class Semaphore:
    id: int
    cores: Cores
    value: int = 0


@dataclass(frozen=True)
class Arguments:
    """A run of the common runtime arguments that a launch gives the readers and the writers."""

    name: Literal["addresses", "noc_x", "noc_y", "table"]
    """Of the launch's buffers, or of the card's first `count` columns or rows of workers."""
    count: int = 0
    words: tuple[int, ...] = ()
    """Those of a table."""
    relocations: tuple[int, ...] = ()
    """The positions of the words that number a buffer of the launch, and stand for its address."""

    def of_launch(
        self, buffers: Sequence["Buffer"], place: Callable[[int, int], tuple[int, int]]
    ) -> list[int]:
        """On a device that gives each core's NoC coordinates by `place`."""
        if self.name == "noc_x":
            return [place(n, 0)[0] for n in range(self.count)]
        if self.name == "noc_y":
            return [place(0, n)[1] for n in range(self.count)]
        addresses, words = [buffer.buffer_address() for buffer in buffers], list(self.words)
        for position in self.relocations:
            words[position] = addresses[words[position]]
        return words if self.name == "table" else addresses


@dataclass(frozen=True)
class Stage:
    """Cores of a pipeline that have kernels of their own. It only describes them, for reports."""

    cores: Cores
    steps: tuple[tuple[str, int], ...]
    """Each program that they run, and how often."""
    streams: tuple[tuple[int, int], ...] = ()
    """Each stage whose results they read, and how many bytes those have."""


@dataclass(frozen=True)
class Program:
    """Kernels that run together."""

    name: str
    kernels: tuple[PlacedKernel, ...]
    buffers: tuple[PlacedBuffer, ...] = ()
    semaphores: tuple[Semaphore, ...] = ()
    arguments: tuple[Arguments, ...] = ()
    scalar: bool = False
    """Whether tensor arithmetic runs on the RISC-V cores."""
    sources: tuple[str, ...] = ()
    """The source ops that were fused into it, each with its place."""
    stages: tuple[Stage, ...] = ()
    """If it is a pipeline."""

    @staticmethod
    def on_grid(
        name: str,
        grid: tuple[int, int],
        kernels: Iterable[Kernel],
        circular_buffers: Iterable[CircularBuffer] = (),
        semaphores: int = 0,
        config: ComputeConfig | None = None,
        l1_grid: tuple[int, int] | None = None,
        scalar: bool = False,
        sources: tuple[str, ...] = (),
    ) -> "Program":
        """The same on all cores of a `grid` of columns and rows that starts at core (0, 0).

        After the addresses, it takes the NoC coordinates of that grid, then those of `l1_grid`.
        """
        cores, arguments = Cores(((0, 0, *grid),)), [Arguments("addresses")]
        for columns, rows in filter(None, (grid, l1_grid)):
            arguments += [Arguments("noc_x", columns), Arguments("noc_y", rows)]
        return Program(
            name,
            tuple(PlacedKernel(each, cores, config=config or ComputeConfig()) for each in kernels),
            tuple(PlacedBuffer((view,), cores) for view in circular_buffers),
            tuple(Semaphore(id, cores) for id in range(semaphores)),
            tuple(arguments),
            scalar,
            sources,
        )

    def launch_args(
        self, buffers: Sequence["Buffer"], place: Callable[[int, int], tuple[int, int]]
    ) -> list[int]:
        """Its `arguments`, on a device that gives each core's NoC coordinates by `place`."""
        return [word for each in self.arguments for word in each.of_launch(buffers, place)]

    @property
    def cores(self) -> set[tuple[int, int]]:
        return {core for placed in self.kernels for core in placed.cores}

    @property
    def grid(self) -> tuple[int, int]:
        """The columns and rows, from core (0, 0), within which its kernels run."""
        ranges = [each for placed in self.kernels for each in placed.cores.ranges]
        columns = max((x + columns for x, _, columns, _ in ranges), default=0)
        return columns, max((y + rows for _, y, _, rows in ranges), default=0)

    @property
    def fidelity(self) -> str:
        """That of its first compute kernel."""
        configs = (placed.config for placed in self.kernels if placed.kernel.role == "compute")
        return next(configs, ComputeConfig()).fidelity


@dataclass(frozen=True)
class Connection:
    """A kernel's hold on one link to a neighbouring chip.

    The launch appends its three words to that core's own arguments, for `build_from_args`, and
    adds two semaphores to the core.
    """

    kernel: int
    """Its position among the program's."""
    core: tuple[int, int]
    neighbour: int
    link: int = 0


@dataclass(frozen=True)
class ChipProgram:
    chip: int
    program: Program
    connections: tuple[Connection, ...] = ()
    peers: tuple[int, ...] = ()
    """The chips that it sends to or waits for, which must be launched with it."""
    is_relay: bool = False
    """It only passes on what others send, so it needs no buffers and joins a launch unasked."""

    def after(self, other: Program) -> "ChipProgram":
        """One program with the kernels of `other`, and then its own."""
        own, shift = self.program, len(other.kernels)
        joined = Program(
            f"{other.name}+{own.name}",
            other.kernels + own.kernels,
            other.buffers + own.buffers,
            other.semaphores + own.semaphores,
            own.arguments,
            other.scalar,
            tuple(dict.fromkeys(other.sources + own.sources)),
            other.stages,
        )
        moved = tuple(replace(each, kernel=each.kernel + shift) for each in self.connections)
        return replace(self, program=joined, connections=moved)


@dataclass(frozen=True)
class MeshProgram:
    """Programs that run together on several chips, and write to each other through the fabric.

    After the launch's arguments, readers and writers get two more: the address of the global
    semaphores, which they must leave at zero, and that of the scratch buffer.
    """

    name: str
    chips: tuple[ChipProgram, ...]
    scratch: tuple[int, int] | None = None
    """The pages and page bytes of a buffer in DRAM that each chip has during the launch."""

    def __hash__(self) -> int:
        return hash(self.name)

    def among(self, chips: Iterable[int], beside: Iterable[int] = ()) -> list[ChipProgram]:
        """What runs when `chips` launch it: their own programs, and those of their relays.

        Those that have a launch `beside` it get an empty program, if they have none.
        """
        idle = {chip: ChipProgram(chip, Program(self.name, ())) for chip in beside}
        by_chip, given = idle | {each.chip: each for each in self.chips}, set(chips)
        running = [by_chip[chip] for chip in sorted(given & by_chip.keys())]
        for each in running:
            for peer in sorted(set(each.peers) - given):
                if peer not in by_chip or not by_chip[peer].is_relay:
                    raise InvalidInputError(
                        f"{self.name}: chip {each.chip} would wait forever for chip {peer}, "
                        "which does not take part"
                    )
                given.add(peer)
                running.append(by_chip[peer])
        return running


class Buffer(Protocol):
    """Pages interleaved over the DRAM banks, freed when the last reference goes."""

    def buffer_address(self) -> int: ...


class Beside(NamedTuple):
    """A chip's launch that joins a mesh program, on other cores."""

    program: Program
    buffers: Sequence[Buffer]
    args: Sequence[int]


class Device(Protocol):
    """The simulator, or a card behind TT-NN."""

    def allocate(self, pages: int, page_bytes: int) -> Buffer: ...

    def allocate_l1(self, grid: tuple[int, int], bytes_per_core: int) -> Buffer:
        """At one address on all cores of `grid`, as high as there is room."""

    def upload(self, data: Pages) -> Buffer: ...

    def download(self, buffer: Buffer) -> Pages: ...

    def noc_coordinates(self, x: int, y: int) -> tuple[int, int]: ...

    def launch(self, program: Program, buffers: Sequence[Buffer], args: Sequence[int]) -> object:
        """Run `program` to its end. The reader and the writer get `args` as common arguments."""
