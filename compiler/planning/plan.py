"""A division of a nest's work into blocks, and of the blocks among cores."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal

from ttc.dialects import program

Side = Literal["outer", "inner"]


@dataclass(frozen=True)
class Split:
    """Every core runs the same trips. Blocks past the end of an axis are not read or written."""

    blocks: Mapping[str, int]
    """The steps in a block, for each axis."""
    counts: Mapping[str, int]
    """The blocks along each axis."""
    outer: tuple[str, ...]
    inner: tuple[str, ...]
    """These two hold only axes of more than one block."""
    parts: tuple[int, int]

    @staticmethod
    def of(nest: program.NestOp) -> "Split":
        axes = nest.axes
        blocks = {name: axis.block_steps for name, axis in axes.items()}
        counts = {name: -(-axis.steps // axis.block_steps) for name, axis in axes.items()}
        outer, inner = (
            tuple(
                name for name, axis in axes.items() if axis.role.data == role and counts[name] > 1
            )
            for role in ("outer", "inner")
        )
        return Split(blocks, counts, outer, inner, nest.part_counts)

    def write(self, nest: program.NestOp) -> None:
        nest.set(parts=self.parts)
        for name, axis in nest.axes.items():
            axis.set(block=self.blocks[name])
            if name in self.inner:
                axis.set(role="inner")

    def count(self, axes: Collection[str]) -> int:
        return math.prod([self.counts[axis] for axis in axes])

    def tiles(self, axes: Collection[str]) -> int:
        """In one block of a value over `axes`."""
        return math.prod([self.blocks[axis] for axis in axes])

    @property
    def trips(self) -> tuple[int, int]:
        return -(-self.count(self.outer) // self.parts[0]), -(
            -self.count(self.inner) // self.parts[1]
        )

    def grid(self, limit: tuple[int, int]) -> tuple[int, int]:
        """A rectangle of cores with the outer parts along one side and the inner along the other.

        Failing that, the fewest whole rows that hold them all in reading order.
        """
        return _grid(self.parts, limit)

    def shared_over(self, axes: Collection[str], grid: tuple[int, int]) -> Side | None:
        """The parts that need the same tiles of a value over `axes`, if they form a rectangle."""
        if 1 not in self.parts and sorted(grid) != sorted(self.parts):
            return None
        if self.parts[1] > 1 and not any(axis in axes for axis in self.inner):
            return "inner"
        if self.parts[0] > 1 and not any(axis in axes for axis in self.outer):
            return "outer"
        return None

    def along_rows(self, side: str | None, grid: tuple[int, int]) -> bool:
        """Whether the parts of that side lie along each row of cores."""
        return 1 not in self.parts and side == ("inner" if grid == self.parts[::-1] else "outer")

    def writer_sends(self, side: str | None, grid: tuple[int, int]) -> bool:
        """Whether the writer, and not the reader, loads what is shared over that side.

        Multicasts that cross need a NoC each, and data from DRAM comes down the columns on NoC 0
        and along the rows on NoC 1. The writer also takes one to all cores, unless it has a store
        to make first.
        """
        to_all = side is not None and 1 in self.parts and self.trips == (1, 1)
        return to_all or self.along_rows(side, grid)


@cache
def _grid(parts: tuple[int, int], limit: tuple[int, int]) -> tuple[int, int]:
    for columns, rows in (parts[::-1], parts):
        if 1 not in parts and columns <= limit[0] and rows <= limit[1]:
            return columns, rows
    cores = math.prod(parts)
    # Reads from DRAM come down the columns, so every column should take some.
    return min(cores, limit[0]), -(-cores // limit[0])
