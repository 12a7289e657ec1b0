"""A division of a dispatch's work into blocks, and of the blocks among cores."""

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from ttc.dialects.block import Side
from ttc.dialects.dispatch import Blocking, DispatchOp, Dst, IteratorType, PlanAttr
from ttc.dialects.syntax import require


@dataclass
class Plan:
    """Every core runs the same trips. Blocks past the end of an axis are not read or written."""

    blocks: Mapping[str, int]
    """The tiles in a block, for each axis."""
    counts: Mapping[str, int]
    """The blocks along each axis."""
    outer: tuple[str, ...]
    inner: tuple[str, ...]
    """These two hold only axes of more than one block."""
    work_grid: tuple[int, int]
    dst: Dst = Dst.HALF
    rotating: tuple[Side, ...] = ()

    def __post_init__(self) -> None:
        outer, inner = self.work_grid
        self.trips = -(-self.count(self.outer) // outer), -(-self.count(self.inner) // inner)
        choices = self.outer, self.work_grid, self.dst, self.rotating
        self.key: Hashable = (*self.blocks.values(), *choices)

    @staticmethod
    def of(dispatch: DispatchOp) -> "Plan":
        require(dispatch.plan is not None, "the dispatch has no plan: run split-work first")
        assert dispatch.plan is not None
        axes, written = dispatch.axes, dispatch.plan.data
        blocks = dict(zip(axes, written.blocks, strict=True))
        counts = {name: -(-axis.tile_count // blocks[name]) for name, axis in axes.items()}
        divided = [name for name in dispatch.axes_of(IteratorType.PARALLEL) if counts[name] > 1]
        outer = tuple(name for name in divided if name not in written.inner)
        inner = tuple(name for name in divided if name in written.inner)
        return Plan(blocks, counts, outer, inner, written.work_grid, written.dst, written.rotating)

    def write(self, dispatch: DispatchOp) -> None:
        blocks = tuple(self.blocks[name] for name in dispatch.axes)
        blocking = Blocking(blocks, self.work_grid, self.inner, self.dst, self.rotating)
        dispatch.plan = PlanAttr(blocking)

    def count(self, axes: Collection[str]) -> int:
        return math.prod([self.counts[axis] for axis in axes])

    def tiles(self, axes: Collection[str]) -> int:
        """In one block of a value over `axes`."""
        return math.prod([self.blocks[axis] for axis in axes])

    @cached_property
    def spread(self) -> dict[str, tuple[int, int]]:
        """How many blocks of each divided axis the cores are at together, and how far apart."""
        found = {}
        for side, apart in zip((self.outer, self.inner), self.trips, strict=True):
            for axis in reversed(side):
                step = math.gcd(count := self.counts[axis], apart)
                found[axis] = count // step, step
                apart = apart // step if step in (count, apart) else 1
        return found

    def grid(self, limit: tuple[int, int]) -> tuple[int, int]:
        """A rectangle of cores with the outer parts along one side and the inner along the other.

        Failing that, the fewest whole rows that hold them all in reading order.
        """
        return _grid(self.work_grid, limit)

    def shared_over(self, axes: Collection[str], grid: tuple[int, int]) -> Side | None:
        """The parts that need the same tiles of a value over `axes`, if they form a rectangle."""
        if 1 not in self.work_grid and sorted(grid) != sorted(self.work_grid):
            return None
        if self.work_grid[1] > 1 and not any(axis in axes for axis in self.inner):
            return Side.INNER
        if self.work_grid[0] > 1 and not any(axis in axes for axis in self.outer):
            return Side.OUTER
        return None

    def senders(self, side: Side | None, trips: int) -> int:
        """How many cores take turns to multicast along that side, in a loop of so many trips."""
        return min(trips, self.work_grid[side is Side.INNER]) if side in self.rotating else 1

    def along_rows(self, side: Side | None, grid: tuple[int, int]) -> bool:
        """Whether the parts of that side lie along each row of cores."""
        along = Side.INNER if grid == self.work_grid[::-1] else Side.OUTER
        return 1 not in self.work_grid and side is along

    def writer_sends(self, side: Side | None, grid: tuple[int, int], axes: Collection[str]) -> bool:
        """Whether the writer, and not the reader, loads a value of `axes` that the side shares.

        Multicasts that cross need a NoC each, and data from DRAM comes down the columns on NoC 0
        and along the rows on NoC 1. The writer also takes one to all cores, unless it has a store
        to make first.
        """
        is_first = self.trips == (1, 1) or all(self.counts[axis] == 1 for axis in axes)
        to_all = side is not None and 1 in self.work_grid and is_first
        return to_all or self.along_rows(side, grid)


@cache
def _grid(parts: tuple[int, int], limit: tuple[int, int]) -> tuple[int, int]:
    for columns, rows in (parts[::-1], parts):
        if 1 not in parts and columns <= limit[0] and rows <= limit[1]:
            return columns, rows
    cores = math.prod(parts)
    # Reads from DRAM come down the columns, so every column should take some.
    return min(cores, limit[0]), -(-cores // limit[0])
