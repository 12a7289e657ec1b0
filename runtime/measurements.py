"""What the simulator measured in one launch. The arrays are made when they are first asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from ttc.hardware.cards import Card, Node
from ttc.hardware.systems import SYSTEMS
from ttc.runtime import _engine
from ttc.runtime.locks import cached_property
from ttc.runtime.program import Program

Floats = npt.NDArray[np.float64]

PROCESSORS = ("reader", "writer", "unpack", "math", "pack")
CAUSES = ("busy", "input", "output", "noc_read", "noc_write", "semaphore", "handover")
"""What a processor's time goes to. It works, or waits: in `cb_wait_front`, in `cb_reserve_back`,
for reads, for writes, on a semaphore, or for another compute thread."""
COUNTERS = (
    "fpu_cycles",
    "sfpu_cycles",
    "estimated_cycles",
    "flops",
    "sfpu_tiles",
    "bytes_read",
    "bytes_written",
)
"""`flops` are the FPU's. The bytes are those of the NoC transfers that the core issued."""
DIRECTIONS = ("x", "y", "inject", "eject")

_STALL = np.dtype(
    [("core", "i4"), ("processor", "u2"), ("cause", "u2"), ("begin", "f8"), ("end", "f8")]
)
_CALL = np.dtype(
    [
        *((name, "i4") for name in ("core", "kernel", "pc", "processor")),
        *((name, "f8") for name in ("busy", "waiting")),
    ]
)


class Link(NamedTuple):
    """ "x" and "y" leave `node` for its next one: upward on NoC 0, downward on NoC 1, wrapping.

    "inject" and "eject" join the node's own core or DRAM to its router.
    """

    noc: int
    node: Node
    direction: str
    bytes: int


class Span(NamedTuple):
    core: tuple[int, int]
    processor: str
    cause: str
    begin_ns: float
    end_ns: float


class Region(NamedTuple):
    name: str
    address: int
    bytes: int


@dataclass(frozen=True)
class ProgramReport:
    name: str
    cores: int
    device_ns: float
    """Predicted, with dispatch."""
    scalar: bool
    dram_bytes: int
    dispatch_ns: float
    l1_regions: tuple[Region, ...] = field(repr=False)
    """The circular buffers."""
    l1_tensor_bytes: int = field(repr=False)
    """What tensors held of each core's L1, from the top down."""
    card: Card = field(repr=False)
    _result: _engine.Result = field(repr=False, compare=False)
    traced: bool = True
    chip: int = 0

    def untraced(self) -> "ProgramReport":
        """The same launch from the host, which prepares the next while this one runs."""
        wait = max(0, self.card.timing.untraced_launch_ns - self.device_ns)
        total, dispatch = self.device_ns + wait, self.dispatch_ns + wait
        return replace(self, device_ns=total, dispatch_ns=dispatch, traced=False)

    @property
    def kernel_cycles(self) -> float:
        return self._result.cycles

    @property
    def kernel_ns(self) -> float:
        return self.kernel_cycles / self.card.clock_ghz

    @cached_property
    def core_coordinates(self) -> list[tuple[int, int]]:
        """The logical x and y of the cores, in the order of the arrays' first axis."""
        return [self._coordinates(index) for index in self._result.cores]

    def _coordinates(self, index: int) -> tuple[int, int]:
        return index % self.card.grid[0], index // self.card.grid[0]

    @cached_property
    def cycles(self) -> Floats:
        """By core, PROCESSORS and CAUSES. A processor's row adds up to when it ended."""
        return np.frombuffer(self._result.spent()).reshape(-1, len(PROCESSORS), len(CAUSES))

    @cached_property
    def counters(self) -> dict[str, Floats]:
        """Each of COUNTERS, by core."""
        columns = np.frombuffer(self._result.counters()).reshape(-1, len(COUNTERS)).T
        return dict(zip(COUNTERS, columns, strict=True))

    @property
    def flops(self) -> int:
        return int(self.counters["flops"].sum())

    @property
    def estimated_share(self) -> float:
        """The most that a core spends on costs that are estimates, as a share of `device_ns`."""
        cycles = min(self.counters["estimated_cycles"].max(initial=0), self.kernel_cycles)
        return float(cycles / self.card.clock_ghz / self.device_ns)

    @cached_property
    def bank_bytes(self) -> Floats:
        """Read and written, for each DRAM bank."""
        return np.frombuffer(self._result.banks()).reshape(-1, 2)

    @cached_property
    def links(self) -> list[Link]:
        """Those that carried anything."""
        width, height = self.card.floor_plan.size
        index, carried = np.frombuffer(self._result.links()).astype(int).reshape(-1, 2).T
        places = np.unravel_index(index, (2, height, width, len(DIRECTIONS)))
        return [
            Link(noc, (x, y), DIRECTIONS[direction], size)
            for noc, y, x, direction, size in np.column_stack([*places, carried]).tolist()
        ]

    def calls(self) -> npt.NDArray[np.void]:
        """The cycles of each call of a kernel in Python, if the launch had `timeline=True`."""
        return np.frombuffer(self._result.calls(), _CALL)

    def timeline(self, only: int | None = None) -> list[Span]:
        """Each processor's work and stalls, in order. The launch must have had `timeline=True`.

        `only` is the position of one core.
        """
        cores = list(zip(self._result.cores, self.cycles.sum(axis=2).tolist(), strict=True))
        every = np.frombuffer(self._result.stalls(), _STALL)
        if only is not None:
            cores, every = [cores[only]], every[every["core"] == cores[only][0]]
        stalls: dict[tuple[int, int], list[tuple[int, float, float]]] = {}
        for core, processor, *stall in every.tolist():
            stalls.setdefault((core, processor), []).append(tuple(stall))
        spans, rate = [], self.card.clock_ghz
        for core, ends in cores:
            place = self._coordinates(core)
            for processor, (name, last) in enumerate(zip(PROCESSORS, ends, strict=True)):
                now = 0.0
                for cause, begin, end in [*stalls.get((core, processor), ()), (0, last, last)]:
                    if begin > now + 1e-3:
                        spans.append(Span(place, name, "busy", now / rate, begin / rate))
                    if end > begin:
                        spans.append(Span(place, name, CAUSES[cause], begin / rate, end / rate))
                    now = end
        return spans


class EthernetLink(NamedTuple):
    """What went one way between two chips."""

    chip: int
    neighbour: int
    link: int
    bytes: int
    packets: int
    busy_ns: float
    """Of the wire or of the router that sends, whichever a packet takes longer."""


@dataclass(frozen=True)
class MeshReport:
    """A launch on several chips. Each chip's time includes its wait for those that start later."""

    name: str
    chips: Mapping[int, ProgramReport]
    links: tuple[EthernetLink, ...] = field(repr=False)
    starts: Mapping[int, float] = field(repr=False)
    """When each chip began, after the first."""
    programs: Mapping[int, Program] = field(repr=False)
    hidden_ns: Mapping[int, float] = field(repr=False)
    """How long the launch that ran beside it took, on each chip that had one."""

    @property
    def device_ns(self) -> float:
        """Predicted, from the first start to the last end."""
        return max((self.starts[c] + each.device_ns for c, each in self.chips.items()), default=0)

    @property
    def dram_bytes(self) -> int:
        return sum(each.dram_bytes for each in self.chips.values())

    @property
    def estimated_share(self) -> float:
        """Of its first chip. Where the links were never measured, all the time spent on them.

        Any step of a pipeline may have waited for them.
        """
        chip, own = next(iter(self.chips.items()))
        hidden = {} if self.programs[chip].stages else self.hidden_ns
        on_links = own.device_ns - hidden.get(chip, own.dispatch_ns)
        unmeasured = 0 if SYSTEMS[own.card.name].is_measured else on_links / own.device_ns
        return max(own.estimated_share, unmeasured)

    def untraced(self) -> "MeshReport":
        return replace(self, chips={chip: each.untraced() for chip, each in self.chips.items()})
