"""Worker cores, and sets of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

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
        (x0, y0), (x1, y1) = self.start, self.end
        if not (0 <= x0 <= x1 < 256 and 0 <= y0 <= y1 < 256):
            raise InvalidInputError(f"there is no range of cores from ({x0}, {y0}) to ({x1}, {y1})")

    def grid_size(self) -> CoreCoord:
        return CoreCoord(self.end[0] - self.start[0] + 1, self.end[1] - self.start[1] + 1)

    def contains(self, core: CoreCoord) -> bool:
        return all(a <= b <= c for a, b, c in zip(self.start, core, self.end, strict=True))


class CoreRangeSet:
    def __init__(self, core_ranges: Iterable[CoreRange]) -> None:
        self._ranges = sorted(core_ranges) if isinstance(core_ranges, set) else list(core_ranges)
        cores = corerange_to_cores(self)
        if len(set(cores)) < len(cores):
            raise InvalidInputError("the ranges of a CoreRangeSet must not overlap")

    def ranges(self) -> list[CoreRange]:
        return list(self._ranges)

    def num_cores(self) -> int:
        return len(corerange_to_cores(self))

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
