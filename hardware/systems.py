"""The systems: how many chips each target has, and the Ethernet links between them.

Shapes and links are those of tt_metal/fabric/mesh_graph_descriptors/ in ttnn 0.81.1. Chips are
numbered row by row.
"""

from dataclasses import dataclass, replace
from enum import IntEnum

from ttc.hardware.cards import CARDS, Card, Node
from ttc.hardware.timing import BLACKHOLE_FABRIC, WORMHOLE_FABRIC, FabricTiming

PAYLOAD_BYTES = 4352
"""The most that a packet carries, unless FabricRouterConfig says otherwise."""
MOST_HOPS = 15
"""What the header of a packet of the 1D fabric can count."""


class Direction(IntEnum):
    EAST = 0
    WEST = 1
    NORTH = 2
    SOUTH = 3

    @property
    def opposite(self) -> "Direction":
        return Direction(self ^ 1)


_STEPS = ((0, 1), (0, -1), (-1, 0), (1, 0))


@dataclass(frozen=True)
class System:
    card: Card
    """Each of its chips."""
    shape: tuple[int, int] = (1, 1)
    """Rows and columns of chips."""
    links: int = 0
    """Those between two neighbours that kernels may use."""
    fabric: FabricTiming = BLACKHOLE_FABRIC
    is_torus: bool = False
    """Whether links also join the two ends of each row and column."""

    @property
    def name(self) -> str:
        return self.card.name

    @property
    def chips(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def has_rings(self) -> bool:
        """Whether a packet that goes straight on comes back, by a torus or along the rim."""
        return min(self.shape) > 1

    def neighbours(self, chip: int, wrapping: bool = True) -> dict[Direction, int]:
        (rows, columns), found = self.shape, {}
        for direction, (down, across) in zip(Direction, _STEPS, strict=True):
            row, column = chip // columns + down, chip % columns + across
            if (self.is_torus and wrapping) or (0 <= row < rows and 0 <= column < columns):
                found[direction] = row % rows * columns + column % columns
        return found

    def onward(self, chip: int, heading: Direction) -> Direction | None:
        """Where the 1D fabric forwards a packet: straight on, or round a corner of the mesh."""
        ways = self.neighbours(chip)
        if heading in ways:
            return heading
        turns = [way for way in ways if way != heading.opposite]
        return turns[0] if len(turns) == 1 else None

    def line(self, chip: int, heading: Direction, ring: bool = True) -> list[tuple[int, Direction]]:
        """The chips that a packet can reach in turn, each with the heading that it arrives in.

        Unless `ring`, it stops at the edge of the mesh.
        """
        reached: list[tuple[int, Direction]] = []
        at, way = chip, heading if heading in self.neighbours(chip) else None
        while way is not None and len(reached) < MOST_HOPS:
            if not ring and (way != heading or way not in self.neighbours(at, wrapping=False)):
                break
            if (at := self.neighbours(at)[way]) == chip:
                break
            reached.append((at, way))
            way = self.onward(at, way)
        return reached

    def routers(self, chip: int) -> dict[tuple[Direction, int], Node]:
        """The Ethernet core of each direction and link. A real system's depend on its cables."""
        links = [(way, link) for way in self.neighbours(chip) for link in range(self.links)]
        return dict(zip(links, self.card.floor_plan.ethernet, strict=False))


# Published measurements of a p300 show fewer packets a second than those of four p150.
_P300_FABRIC = replace(BLACKHOLE_FABRIC, send_ns=174, receive_ns=174)

_SEVERAL = (
    # Of the two links, dispatch takes one to reach the chip that has no PCIe.
    System(CARDS["n300"], (1, 2), 1, WORMHOLE_FABRIC),
    System(CARDS["t3k"], (2, 4), 1, WORMHOLE_FABRIC),
    System(CARDS["galaxy"], (8, 4), 4, WORMHOLE_FABRIC, is_torus=True),
    System(CARDS["p300"], (1, 2), 2, _P300_FABRIC),
    System(CARDS["quietbox2"], (2, 2), 2, _P300_FABRIC),
    System(CARDS["quietbox"], (2, 2), 4, BLACKHOLE_FABRIC),
)

SYSTEMS = {name: System(card) for name, card in CARDS.items()} | {s.name: s for s in _SEVERAL}
"""By target. A card is a system of one chip."""
SINGLE_CHIPS = tuple(system.card for system in SYSTEMS.values() if system.chips == 1)
