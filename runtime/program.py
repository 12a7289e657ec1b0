"""A compiled program, and what a device must offer to launch one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
import numpy.typing as npt

Pages = npt.NDArray[np.uint32]
"""The bytes of a buffer, one row a page."""

Role = Literal["reader", "compute", "writer"]


@dataclass(frozen=True)
class Kernel:
    """The reader runs on NCRISC and NoC 0, the writer on BRISC and NoC 1."""

    role: Role
    source: str
    binary: bytes


@dataclass(frozen=True)
class CircularBuffer:
    index: int
    name: str
    format: str
    page_bytes: int
    pages: int
    unpack_to_dest: bool = False


@dataclass(frozen=True)
class Program:
    """Kernels that run together on the `grid` of columns and rows that starts at core (0, 0).

    DST holds 32-bit values, the SFPU is not in its approximate mode, and semaphores start at zero.
    """

    name: str
    grid: tuple[int, int]
    kernels: tuple[Kernel, ...]
    circular_buffers: tuple[CircularBuffer, ...]
    semaphores: int = 0
    fidelity: str = "hifi4"
    dst_full_sync: bool = False
    scalar: bool = False
    sources: tuple[str, ...] = ()
    """The source ops that were fused into it, each with its place."""

    @property
    def cores(self) -> int:
        return self.grid[0] * self.grid[1]


class Buffer(Protocol):
    """Pages interleaved over the DRAM banks, freed when the last reference goes."""

    def buffer_address(self) -> int: ...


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
