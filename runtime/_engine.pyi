from collections.abc import Callable, Mapping, Sequence

import numpy as np
import numpy.typing as npt

from ttc.hardware.cards import Card
from ttc.hardware.timing import FabricTiming, Timing
from ttc.runtime.binary import Routine

TRAP_BASE: int
CODE_BASE: int
DATA_BASE: int
DRAM_COLUMN: int
APPROXIMATE: int
PRECISE_INPUT: int
WORMHOLE: int
NARROW: int
FACES: int
IRREGULAR: int

def routine_names() -> list[str]:
    """Those that the engine has, apart from the SFPU's."""

def use_avx2(wanted: bool, /) -> bool:
    """For tests: chooses between the builds of the tile routines. True if AVX2 is now in use."""

class Fault(Exception):
    """Its arguments are a title and a list of `faults.Site`."""

class Image:
    matmul_phase: float
    stagger_period: int
    stagger_cycles: int
    times_calls: bool
    def __init__(
        self, code: bytes, data: bytes, entry: int, routines: Mapping[int, Routine], /
    ) -> None: ...
    @property
    def call_sites(self) -> list[int]: ...

class Plan:
    second_program: int
    def add_kernel(
        self,
        image: Image,
        role: int,
        stack_bytes: int,
        cores: Sequence[int],
        args: Sequence[Sequence[int]],
        common_args: Sequence[int],
        phases: int,
        dst32: bool,
        full_sync: bool,
        precise_pack: bool,
        unpack_to_dest: int,
        /,
    ) -> None: ...
    def add_buffer(
        self,
        index: int,
        name: str,
        format: int,
        address: int,
        page_bytes: int,
        pages: int,
        backed: bool,
        cores: Sequence[int],
        opaque: bool,
        /,
    ) -> None: ...
    def add_semaphore(self, id: int, value: int, cores: Sequence[int], /) -> None: ...

class Recordings:
    """Of the launches of one plan on one machine, to be played when an equal one comes."""

    @property
    def playbacks(self) -> int: ...

class Allocation:
    def buffer_address(self) -> int: ...
    def free(self) -> None: ...

class DramBuffer(Allocation):
    @property
    def pages(self) -> int: ...
    @property
    def page_bytes(self) -> int: ...
    def write(self, data: npt.NDArray[np.generic], /) -> None: ...
    def read(self, data: npt.NDArray[np.generic], /) -> None: ...

class Result:
    @property
    def cycles(self) -> float: ...
    @property
    def dram_bytes(self) -> float: ...
    @property
    def cores(self) -> list[int]: ...
    def spent(self) -> bytes: ...
    def counters(self) -> bytes: ...
    def links(self) -> bytes: ...
    def banks(self) -> bytes: ...
    def calls(self) -> bytes: ...
    def stalls(self) -> bytes: ...

class Machine:
    def __init__(
        self, card: Card, timing: Timing, first_dram_address: int, chip: int, /
    ) -> None: ...
    def allocate(self, pages: int, page_bytes: int, /) -> DramBuffer | None: ...
    def allocate_l1(self, columns: int, rows: int, size: int, /) -> Allocation | None: ...
    def place(self, address: int, pages: int, page_bytes: int, /) -> DramBuffer | None: ...
    def place_l1(self, address: int, size: int, /) -> Allocation | None: ...
    def dram_stats(self) -> dict[str, int]: ...
    def l1_stats(self) -> dict[str, int]: ...
    def l1_tensor_bytes(self) -> int: ...
    def read_l1(self, core: int, address: int, size: int, /) -> bytes: ...
    def write_l1(self, core: int, address: int, data: bytes, /) -> None: ...
    def launch(
        self,
        plan: Plan,
        buffers: Sequence[DramBuffer],
        common_args: Sequence[int] | None,
        exact: bool,
        seed: int | None,
        timing_only: bool,
        timeline: bool,
        keep_nans: bool,
        cycle_limit: float,
        tolerant: bool,
        progress: Callable[[float, list[int]], object] | None,
        recordings: Recordings | None,
        /,
    ) -> Result: ...
    def losses(self) -> tuple[dict[int, int], dict[int, int]]: ...
    def reset_journal(self, open: bool, /) -> None: ...
    def undo_journal(self) -> None: ...
    def hazards(self) -> list[list[tuple[int, int, int, int, str, int]]]: ...
    def take_printed(self) -> list[tuple[int, int, int, str, list[object]]]: ...

def allocate_together(
    machines: Sequence[Machine], pages: int, page_bytes: int, /
) -> list[DramBuffer]:
    """One on each, at the same address, or none."""

class Fabric:
    def __init__(
        self,
        machines: Sequence[Machine],
        routers: Sequence[Sequence[tuple[tuple[int, int], int]]],
        timing: FabricTiming,
        clock_ghz: float,
        payload_bytes: int,
        semaphore_bytes: int,
        /,
    ) -> None:
        """`routers` has the node and the neighbour, or -1, of each chip and channel."""
    @property
    def first_semaphore(self) -> int: ...
    def launch(
        self,
        parts: Sequence[tuple[int, Plan, Sequence[DramBuffer], Sequence[Sequence[int]], float]],
        exact: bool,
        seed: int | None,
        timing_only: bool,
        timeline: bool,
        keep_nans: bool,
        cycle_limit: float,
        /,
    ) -> list[Result]:
        """A part is a chip, its plan, buffers, two lists of arguments, and its first cycle."""
    def traffic(self) -> list[tuple[int, int, float, float, float]]:
        """The chip, channel, bytes, packets and busy cycles of each router that last sent any."""
