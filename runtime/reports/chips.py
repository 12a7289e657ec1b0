"""What a run on several chips adds to a report: each chip's clock, and the traffic of each link."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from ttc.runtime.measurements import MeshReport, ProgramReport


@dataclass
class Chip:
    device_ns: float = 0
    """When its last launch ends."""
    launches: int = 0
    dram_bytes: int = 0
    collective_ns: float = 0
    """In which it does nothing else."""
    waiting_ns: float = 0
    """The part of that before the last of the launch's chips has started."""
    joined_launches: int = 0
    """Pipelines that have collectives among their steps, whose time is not told apart."""


class Chips:
    def __init__(self) -> None:
        self.by_number: dict[int, Chip] = defaultdict(Chip)
        self._links: dict[tuple[int, int, int], Counter[str]] = defaultdict(Counter)

    @property
    def clocks(self) -> dict[int, float]:
        return {number: chip.device_ns for number, chip in self.by_number.items()}

    def add(self, launch: ProgramReport) -> float:
        """Return when it starts."""
        chip = self.by_number[launch.chip]
        start = chip.device_ns
        chip.device_ns += launch.device_ns
        chip.launches += 1
        chip.dram_bytes += launch.dram_bytes
        return start

    def add_collective(self, launch: MeshReport) -> None:
        """Its chips' own launches are added apart."""
        last = max(launch.starts.values(), default=0)
        for number, own in launch.chips.items():
            chip = self.by_number[number]
            exposed = max(0, own.device_ns - launch.hidden_ns.get(number, 0))
            chip.joined_launches += bool(launch.programs[number].stages)
            chip.collective_ns += exposed
            chip.waiting_ns += min(last - launch.starts[number], exposed)
        for link in launch.links:
            self._links[link[:3]].update(
                bytes=link.bytes, packets=link.packets, busy_ns=round(link.busy_ns)
            )

    def summary(self) -> dict[str, Any]:
        """Nothing, for one chip."""
        if len(self.by_number) < 2:
            return {}
        last = max(self.by_number.values(), key=lambda chip: chip.device_ns)
        return {
            "collective_ns": last.collective_ns,
            "chips": [{"chip": n, **vars(chip)} for n, chip in sorted(self.by_number.items())],
            "links": [
                dict(zip(("chip", "neighbour", "link"), ends, strict=True))
                | {**sums, "use": sums["busy_ns"] / last.device_ns}
                for ends, sums in sorted(self._links.items())
            ],
        }
