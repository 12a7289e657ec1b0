"""Worker cores, and sets of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ttc.runtime.errors import InvalidInputError


class CoreCoord(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True, kw_only=True)
class CoreGrid:
    x: int
    y: int

    @property
    def num_cores(self) -> int:
        return self.x * self.y


@dataclass(frozen=True, order=True)
class CoreRange:
    """Both corners are included."""

    start: CoreCoord
    end: CoreCoord

    def __post_init__(self) -> None:
        try:
            (x0, y0), (x1, y1) = self.start, self.end
        except (TypeError, ValueError):
            raise InvalidInputError(f"a CoreRange takes two CoreCoords, not {self}") from None
        if not (0 <= x0 <= x1 < 256 and 0 <= y0 <= y1 < 256):
            raise InvalidInputError(f"there is no range of cores from ({x0}, {y0}) to ({x1}, {y1})")

    def grid_size(self) -> CoreCoord:
        return CoreCoord(self.end[0] - self.start[0] + 1, self.end[1] - self.start[1] + 1)

    def contains(self, core: CoreCoord) -> bool:
        return all(a <= b <= c for a, b, c in zip(self.start, core, self.end, strict=True))


class CoreRangeSet:
    def __init__(self, core_ranges: Iterable[CoreRange]) -> None:
        self._ranges = sorted(core_ranges) if isinstance(core_ranges, set) else list(core_ranges)
        if not all(isinstance(each, CoreRange) for each in self._ranges):
            raise InvalidInputError(f"a CoreRangeSet takes CoreRanges, not {self._ranges}")
        cores = corerange_to_cores(self)
        if len(set(cores)) < len(cores):
            raise InvalidInputError("the ranges of a CoreRangeSet must not overlap")

    def ranges(self) -> list[CoreRange]:
        return list(self._ranges)

    def num_cores(self) -> int:
        return len(corerange_to_cores(self))

    def size(self) -> int:
        return len(self._ranges)

    def merge(self, other: "CoreRangeSet") -> "CoreRangeSet":
        return _of_cores({*corerange_to_cores(self), *corerange_to_cores(other)})

    def subtract(self, other: "CoreRangeSet") -> "CoreRangeSet":
        return _of_cores({*corerange_to_cores(self)} - {*corerange_to_cores(other)})

    def empty(self) -> bool:
        return not self._ranges

    def contains(self, core: CoreCoord) -> bool:
        return any(cores.contains(core) for cores in self._ranges)

    def bounding_box(self) -> CoreRange:
        if self.empty():
            raise InvalidInputError("an empty CoreRangeSet has no bounding box")
        xs, ys = zip(*corerange_to_cores(self), strict=True)
        return CoreRange(CoreCoord(min(xs), min(ys)), CoreCoord(max(xs), max(ys)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoreRangeSet) and self._ranges == other._ranges

    def __hash__(self) -> int:
        return hash(tuple(self._ranges))

    def __repr__(self) -> str:
        return f"CoreRangeSet({self._ranges})"


def corerange_to_cores(
    core_range_set: CoreRangeSet, max_cores: int | None = None, row_wise: bool = False
) -> list[CoreCoord]:
    cores: list[CoreCoord] = []
    for part in core_range_set.ranges():
        xs, ys = (range(low, high + 1) for low, high in zip(part.start, part.end, strict=True))
        by_column = [CoreCoord(x, y) for x in xs for y in ys]
        cores += sorted(by_column, key=lambda core: core.y) if row_wise else by_column
    return cores[:max_cores]


def whole_grid(grid: CoreCoord | CoreGrid | CoreRangeSet) -> CoreRangeSet:
    if isinstance(grid, CoreRangeSet):
        return grid
    return CoreRangeSet([CoreRange(CoreCoord(0, 0), CoreCoord(grid.x - 1, grid.y - 1))])


def ranges_of(cores: list[CoreCoord], row_wise: bool) -> CoreRangeSet:
    """Runs along a row or a column, of which equal ones side by side are joined."""
    ranges = [CoreRange(core, core) for core in cores]
    for dx, dy in ((1, 0), (0, 1))[:: 1 if row_wise else -1]:
        joined: list[CoreRange] = []
        for each in ranges:
            if joined:
                (x0, y0), (x1, y1) = joined[-1].start, joined[-1].end
                start, end = ((x1 + 1, y0), y1) if dx else ((x0, y1 + 1), x1)
                if each.start == start and each.end[1 - dy] == end:
                    each = CoreRange(joined.pop().start, each.end)
            joined.append(each)
        ranges = joined
    return CoreRangeSet(ranges)


def _of_cores(cores: set[CoreCoord]) -> CoreRangeSet:
    return ranges_of(sorted(cores, key=lambda core: (core.y, core.x)), row_wise=True)


def num_cores_to_corerangeset(
    target_num_cores: int, grid_size: CoreCoord, row_wise: bool = False
) -> CoreRangeSet:
    cores = corerange_to_cores(whole_grid(grid_size), target_num_cores, row_wise)
    if len(cores) != target_num_cores:
        raise InvalidInputError(f"a grid of {tuple(grid_size)} has no {target_num_cores} cores")
    return ranges_of(cores, row_wise)


def grid_to_cores(*args: Any, row_wise: bool = False) -> list[CoreCoord]:
    """From `(count, columns, rows)`, or from `(first, last)`. `row_wise` may follow either."""
    if len(args) < (2 if args and isinstance(args[0], CoreCoord) else 3):
        raise InvalidInputError("it takes a count, columns and rows, or a first and a last core")
    if isinstance(args[0], CoreCoord):
        first, last, row_wise, *_ = (*args, row_wise)
        return corerange_to_cores(CoreRangeSet([CoreRange(first, last)]), None, row_wise)
    count, columns, rows, row_wise, *_ = (*args, row_wise)
    return corerange_to_cores(whole_grid(CoreCoord(columns, rows)), count, row_wise)


def split_work_to_cores(
    core_grid: CoreCoord | CoreRangeSet, units_to_divide: int, row_wise: bool = False
) -> tuple[int, CoreRangeSet, CoreRangeSet, CoreRangeSet, int, int]:
    """How many cores work, which ones, those with more work and the rest, and each one's units."""
    cores = corerange_to_cores(whole_grid(core_grid), units_to_divide, row_wise)
    if units_to_divide < 1 or not cores:
        raise InvalidInputError(f"cannot split {units_to_divide} units over {core_grid}")
    each, more = divmod(units_to_divide, len(cores))
    groups = (cores, cores[:more], cores[more:]) if more else (cores, cores, [])
    every, first, second = (ranges_of(group, row_wise) for group in groups)
    return len(cores), every, first, second, each + bool(more), each if more else 0
