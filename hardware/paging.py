"""How TT-NN cuts a tensor into pages, and which core of a grid holds each."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import numpy.typing as npt

N = TypeVar("N", int, npt.NDArray[np.int64])


@dataclass(frozen=True)
class Paging:
    """A page is a tile, or a row of the tensor or of a shard. Without pages, it says nothing."""

    pages: int = 0
    page_bytes: int = 0
    l1_grid: tuple[int, int] | None = None
    """The card's cores, if the pages are in L1. Without a `shard`, they are dealt out in turn."""
    shard: tuple[int, int] | None = None
    """The pages down and across each core's part."""
    across: int = 1
    """The pages across the tensor."""
    first: tuple[int, int] = (0, 0)
    """The core of the first shard. The others follow in reading order, `line` in a line."""
    line: int = 1
    step: tuple[int, int] = (1, 0)
    """From one core of a line to the next: along a row, or down a column."""

    def places(self, page: N) -> tuple[N, N]:
        """The core that holds a page in L1, numbered row by row, and the page's slot there."""
        columns, rows = self.l1_grid or (1, 1)
        if self.shard is None:
            return page % (columns * rows), page // (columns * rows)
        (high, wide), (dx, dy) = self.shard, self.step
        row, column = page // self.across, page % self.across
        number = row // high * -(-self.across // wide) + column // wide
        line, along = number // self.line, number % self.line
        x, y = self.first[0] + along * dx + line * dy, self.first[1] + along * dy + line * dx
        return y * columns + x, row % high * wide + column % wide
