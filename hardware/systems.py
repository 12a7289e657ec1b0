"""The systems: how many chips each target has, and the Ethernet links between them.

Shapes and links are those of tt_metal/fabric/mesh_graph_descriptors/ in ttnn 0.81.1. Chips are
numbered row by row.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from ttc.hardware.cards import CARDS, Card, Node
from ttc.hardware.timing import (
    BLACKHOLE_FABRIC,
    GALAXY_FABRIC,
    P300_FABRIC,
    WORMHOLE_FABRIC,
    FabricTiming,
)

PAYLOAD_BYTES = 4352
"""The most that a packet carries, unless FabricRouterConfig says otherwise."""
SCATTER_CHUNKS = 4
"""The most places that one packet writes to."""
HEADER_BYTES = 48
"""Of a packet of the 1D fabric, up to 16 hops."""


class Line(NamedTuple):
    """Chips along which the 1D fabric forwards a packet. No chip is in two lines of one axis."""

    axis: int
    chips: tuple[int, ...]
    is_ring: bool


@dataclass(frozen=True)
class System:
    """A direction is twice an axis, plus one to go backward along it."""

    card: Card
    """Each of its chips."""
    shape: tuple[int, int] = (1, 1)
    """Rows and columns of chips. Only a torus has more than two rows."""
    links: int = 0
    """Those between two neighbours that kernels may use."""
    fabric: FabricTiming = BLACKHOLE_FABRIC
    is_torus: bool = False
    """Whether links also join the two ends of each row and column."""
    is_measured: bool = True
    """Whether times of its links are published. If not, it takes those of a system like it."""

    @property
    def name(self) -> str:
        return self.card.name

    @property
    def chips(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def has_rings(self) -> bool:
        return any(line.is_ring for line in self.lines)

    @functools.cached_property
    def lines(self) -> tuple[Line, ...]:
        """A torus has rows and columns. Otherwise the fabric follows the rim round its corners."""
        width = self.shape[1]
        rows = [tuple(range(first, first + width)) for first in range(0, self.chips, width)]
        columns = list(zip(*rows, strict=True))
        if self.is_torus:
            return (*(Line(0, row, True) for row in rows), *(Line(1, c, True) for c in columns))
        if len(rows) == 1:
            return (Line(0, rows[0], False),)
        top, bottom = rows
        return (Line(0, top + bottom[::-1], True), *(Line(1, c, False) for c in columns[1:-1]))

    @property
    def directions(self) -> range:
        return range(2 * self.lines[-1].axis + 2)

    def along(self, chip: int, direction: int, ring: bool = True) -> tuple[int, ...]:
        """The chips that a packet reaches, hop by hop. Unless `ring`, it stops at a line's end."""
        for line in self.lines:
            if line.axis == direction // 2 and chip in line.chips:
                chips = line.chips[:: -1 if direction % 2 else 1]
                at = chips.index(chip)
                return chips[at + 1 :] + (chips[:at] if ring and line.is_ring else ())
        return ()

    def neighbours(self, chip: int) -> dict[int, int]:
        """By direction."""
        return {way: chips[0] for way in self.directions if (chips := self.along(chip, way))}

    def channel(self, direction: int, link: int) -> int:
        """The number of a link's router. A real system's depend on how it is cabled."""
        return link * len(self.directions) + direction

    def router(self, channel: int) -> Node:
        return self.card.floor_plan.ethernet[channel]


_SEVERAL = (
    # Of the two links, dispatch takes one to reach the chip that has no PCIe.
    System(CARDS["n300"], (1, 2), 1, WORMHOLE_FABRIC, is_measured=False),
    System(CARDS["t3k"], (2, 4), 1, WORMHOLE_FABRIC),
    System(CARDS["galaxy"], (8, 4), 4, GALAXY_FABRIC, is_torus=True),
    System(CARDS["p300"], (1, 2), 2, P300_FABRIC),
    System(CARDS["quietbox2"], (2, 2), 2, P300_FABRIC, is_measured=False),
    System(CARDS["quietbox"], (2, 2), 4, BLACKHOLE_FABRIC),
)

SYSTEMS = {name: System(card) for name, card in CARDS.items()} | {s.name: s for s in _SEVERAL}
"""By target. A card is a system of one chip."""
SINGLE_CHIPS = tuple(system.card for system in SYSTEMS.values() if system.chips == 1)
