"""The cards. The compiler and the simulator read the same records.

Sources, in tenstorrent/tt-metal at ttnn 0.81.1 unless another repository is named:

SOC   tt_metal/soc_descriptors/{wormhole_b0_80,blackhole_140}_arch.yaml
CORE  tt_metal/core_descriptors/
NOCP  noc_parameters.h
ISA   tenstorrent/tt-isa-documentation
SEEN  observed with ttnn 0.81.1 on ttsim, for Blackhole; Wormhole is taken to be the same
"""

from dataclasses import dataclass, replace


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
    l1_base: int = 111_744  # SEEN: the first byte that a circular buffer may use
    semaphores: int = 16  # SEEN
    code_bytes: int = 70_656  # SEEN: all binaries, arguments and buffer settings of one core
    dst_tiles: int = 8  # ISA: 32-bit tiles; twice as many of 16 bits, half when double-buffered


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
)

CARDS = {card.name: card for card in (_P150, replace(_P150, name="p100", dram_banks=7), _N150)}
