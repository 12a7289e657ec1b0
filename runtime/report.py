"""What a profiled run gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ttc.runtime.layout import Array

if TYPE_CHECKING:
    from ttc.runtime.simulator import ProgramReport


@dataclass
class Report:
    """The launches of a run, in order. Every time is a prediction of the simulator."""

    outputs: list[Array] = field(default_factory=list)
    programs: list[ProgramReport] = field(default_factory=list)

    @property
    def device_ns(self) -> float:
        """From arguments in DRAM to results in DRAM, with each launch's dispatch."""
        return sum(program.device_ns for program in self.programs)

    @property
    def dram_bytes(self) -> int:
        return sum(program.dram_bytes for program in self.programs)
