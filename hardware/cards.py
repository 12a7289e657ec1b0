"""The cards. The compiler and the simulator read the same records.

Sources, in tenstorrent/tt-metal at ttnn 0.81.1 unless another repository is named:

SOC   tt_metal/soc_descriptors/{wormhole_b0_80,blackhole_140}_arch.yaml
CORE  tt_metal/core_descriptors/
NOCP  noc_parameters.h
MAP   dev_mem_map.h of each architecture
ISA   tenstorrent/tt-isa-documentation
SEEN  observed with ttnn 0.81.1 on ttsim, for Blackhole; a Wormhole figure that is not
      given is taken to be the same
"""

from dataclasses import dataclass, replace

from ttc.hardware.timing import BLACKHOLE, WORMHOLE, Timing

Node = tuple[int, int]


@dataclass(frozen=True)
class FloorPlan:
    """The nodes of the NoC, in physical coordinates.

    Which Tensix are disabled varies by card. Here they are the last columns or rows.
    """

    size: tuple[int, int]
    tensix_x: tuple[int, ...]
    tensix_y: tuple[int, ...]
    """Every Tensix of the die is in one of these columns and rows."""
    worker_x: tuple[int, ...]
    worker_y: tuple[int, ...]
    """Where each logical column and row of workers is."""
    translated_x: tuple[int, ...]
    translated_y: tuple[int, ...]
    """What kernels call them in a NoC address."""
    banks: tuple[tuple[Node, Node], ...]
    """Where each DRAM bank is reached on NoC 0 and on NoC 1. A card may use only the first few."""
    dram: tuple[Node, ...]
    ethernet: tuple[Node, ...]
    pcie: tuple[Node, ...]
    arc: Node


@dataclass(frozen=True)
class Card:
    name: str
    arch: str
    grid: tuple[int, int]
    """Columns and rows of worker cores."""
    clock_ghz: float
    l1_bytes: int
    dram_banks: int
    dram_bank_bytes: int
    dram_bank_bytes_per_cycle: float
    noc_bytes_per_cycle: int
    circular_buffers: int
    dram_alignment: int
    """The addresses of a DRAM read are congruent modulo this. All others are modulo 16."""
    packet_bytes: int
    static_bytes: tuple[int, int, int]
    """Of a reader, a writer and compute: local memory, less the firmware's and the least stack."""
    reader_code_bytes: int | None
    """The reader's instruction RAM. With none it runs from L1, as the other processors do."""
    floor_plan: FloorPlan
    timing: Timing
    l1_base: int = 111_744  # SEEN: the first byte that a circular buffer may use
    semaphores: int = 16  # SEEN
    code_bytes: int = 70_656  # SEEN: all binaries, arguments and buffer settings of one core
    dst_tiles: int = 8  # ISA: 32-bit tiles; twice as many of 16 bits, half when double-buffered
    runtime_args: int = 4094  # SEEN: words for each kernel and core, common ones included

    most_unthrottled_cores: int | None = None
    """A matmul on more can hang the card by its power draw, and so is throttled."""

    has_one_nan: bool = False
    """Whether every NaN that the SFPU's multiply and add gives is 0x7FC00000."""
    divides_least_integer: bool = False
    """Whether the SFPU's integer division is right where an operand is -2^31."""

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def dram_capacity_bytes(self) -> int:
        return self.dram_banks * self.dram_bank_bytes

    @property
    def dram_bytes_per_cycle(self) -> float:
        return self.dram_banks * self.dram_bank_bytes_per_cycle


_BLACKHOLE_X = (*range(1, 8), *range(10, 17))
_BLACKHOLE = FloorPlan(  # SOC
    size=(17, 12),
    tensix_x=_BLACKHOLE_X,
    tensix_y=tuple(range(2, 12)),
    worker_x=_BLACKHOLE_X[:11],
    worker_y=tuple(range(2, 12)),
    translated_x=_BLACKHOLE_X[:11],  # SEEN
    translated_y=tuple(range(2, 12)),
    banks=tuple(
        ((x, y0), (x, y1))
        for x, rows in ((0, (11, 2, 9, 5)), (9, (11, 3, 8, 6)))
        for y0, y1 in zip(rows, (1, 10, 4, 7), strict=True)
    ),
    dram=tuple((x, y) for x in (0, 9) for y in range(12)),
    ethernet=tuple((x, 1) for x in _BLACKHOLE_X),
    pcie=((2, 0), (11, 0)),
    arc=(8, 0),
)
_WORMHOLE_X = (1, 2, 3, 4, 6, 7, 8, 9)
_WORMHOLE_Y = (1, 2, 3, 4, 5, 7, 8, 9, 10, 11)
_WORMHOLE = FloorPlan(  # SOC
    size=(10, 12),
    tensix_x=_WORMHOLE_X,
    tensix_y=_WORMHOLE_Y,
    worker_x=_WORMHOLE_X,
    worker_y=_WORMHOLE_Y[:8],
    translated_x=tuple(range(18, 26)),  # ISA
    translated_y=tuple(range(18, 26)),
    banks=tuple(
        ((x, y), (x, y))
        for x, rows in ((0, (11, 1, 5, 7)), (5, (1, 11, 2, 9, 8, 3, 5, 7)))
        for y in rows
    ),
    dram=(*((0, y) for y in (0, 1, 5, 6, 7, 11)), *((5, y) for y in range(12))),
    ethernet=tuple((x, y) for y in (0, 6) for x in _WORMHOLE_X),
    pcie=((0, 3),),
    arc=(0, 10),
)

_P150 = Card(
    name="p150",
    arch="blackhole",
    grid=(11, 10),  # CORE
    clock_ghz=1.35,  # ISA
    l1_bytes=1_572_864,  # SOC
    dram_banks=8,  # SOC
    dram_bank_bytes=4_278_190_080,  # SOC
    dram_bank_bytes_per_cycle=47.4,  # ISA
    noc_bytes_per_cycle=64,  # ISA
    circular_buffers=64,  # circular_buffer_constants.h
    dram_alignment=64,  # NOCP
    packet_bytes=16_384,  # NOCP
    static_bytes=(4672, 4640, 1824),  # SEEN
    reader_code_bytes=None,  # MAP
    floor_plan=_BLACKHOLE,
    timing=BLACKHOLE,
    has_one_nan=True,  # fma.cpp of ttsim
    divides_least_integer=True,  # observed on ttsim
)
_N150 = Card(
    name="n150",
    arch="wormhole",
    grid=(8, 8),  # CORE
    clock_ghz=1.0,  # ISA
    l1_bytes=1_499_136,  # SOC
    dram_banks=12,  # SOC
    dram_bank_bytes=2**30,  # SOC
    dram_bank_bytes_per_cycle=24,  # ISA
    noc_bytes_per_cycle=32,  # ISA
    circular_buffers=32,  # circular_buffer_constants.h
    dram_alignment=32,  # NOCP
    packet_bytes=8192,  # NOCP
    # MAP: MEM_*_LOCAL_SIZE and MEM_*_STACK_MIN_SIZE. SEEN on Wormhole: the firmware's data.
    static_bytes=(4096 - 256 - 1808, 4096 - 256 - 1824, 2048 - 256 - 1056),
    reader_code_bytes=16_384,  # MAP: MEM_NCRISC_IRAM_SIZE
    floor_plan=_WORMHOLE,
    timing=WORMHOLE,
    most_unthrottled_cores=48,  # compute_throttle_utils.cpp, and tt-metal issue 9857
)

GLOBAL_SEMAPHORE_BYTES = 576
"""What each core of a system of several chips keeps of its L1, for the collectives' semaphores."""


def _in_system(card: Card, name: str, rows: int | None = None) -> Card:
    card = replace(card, name=name, l1_base=card.l1_base + GLOBAL_SEMAPHORE_BYTES)
    if rows is None:
        return card
    plan, first = card.floor_plan, card.floor_plan.translated_y[0]
    translated = tuple(range(first, first + rows))
    plan = replace(plan, worker_y=plan.tensix_y[:rows], translated_y=translated)
    return replace(card, grid=(card.grid[0], rows), floor_plan=plan)


CARDS = {
    card.name: card
    for card in (
        _P150,
        replace(_P150, name="p100", dram_banks=7),
        _N150,
        # CORE, with dispatch on Tensix. Dispatch on Ethernet frees a row of an n300's chips.
        _in_system(_N150, "n300", rows=7),
        _in_system(_N150, "t3k", rows=7),
        _in_system(_N150, "galaxy", rows=9),
        _in_system(_P150, "p300"),
        _in_system(_P150, "quietbox2"),
        _in_system(_P150, "quietbox"),
    )
}
"""One chip of each target. `systems.py` says how many there are, and how they are joined."""
