"""What a transfer does on average, found by evaluating its indices for a few of its tiles."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from ttc.compiler.codegen.transfers import IN_TILE, ROW, Transfer
from ttc.dialects import noc
from ttc.dialects.index import Clamp, Expr, Mod, Read, Var, reads, variables

Numbers = npt.NDArray[np.int64]
_TILES = 64
_FEW_TILES = 4


def values(expr: Expr, point: Mapping[Hashable, Numbers]) -> Numbers:
    """An index that depends on data is taken to be scattered."""
    total = np.array(expr.constant)
    for atom, factor in expr.terms.items():
        if isinstance(atom, Var):
            value = point[atom.key]
        elif isinstance(atom, Read):
            value = sum((values(part, point) for part in atom.index), np.array(1)) * 40503 % 65521
        elif isinstance(atom, Clamp) and reads([atom.value]):
            value = atom.low + values(atom.value, point) % (atom.high - atom.low + 1)
        elif isinstance(atom, Clamp):
            value = values(atom.value, point).clip(atom.low, atom.high)
        else:
            value = np.divmod(values(atom.value, point), atom.by)[isinstance(atom, Mod)]
        total = total + value * factor
    return total


def _at(exprs: Sequence[Expr], tiles: int, in_tile: Sequence[range]) -> list[Numbers]:
    """Their values by tile, row, run and place in the run. The tiles are spread along each axis."""
    extents, (steps, *within) = variables(exprs), np.ix_(range(tiles), *in_tile)
    point = {
        key: (steps * (1 + 26 * number) % tiles * 2 + 1) * extents[key] // (2 * tiles)
        for number, key in enumerate(sorted(extents, key=str))
    }
    point |= dict(zip(IN_TILE, within, strict=True))
    shape = (tiles, *map(len, in_tile))
    return [np.broadcast_to(values(expr, point), shape) for expr in exprs]


class Guarded(NamedTuple):
    """Shares of a transfer's tiles, or of its runs."""

    tiles: float = 1
    runs: float = 1
    """Those of which any element passes the guard."""
    cut: float = 0
    cut_runs: float = 0
    """Those of which only some do."""
    aligned: float = 0
    """The tiles that start where one of the tensor does."""


@lru_cache(maxsize=4096)
def guarded(transfer: Transfer) -> Guarded:
    if not transfer.guard and transfer.mode != "bands":
        return Guarded()
    (rows, runs, length), known = transfer.counts, [c for c in transfer.guard if not reads([c])]
    ends = range(0, length, max(1, length - 1))
    offset, *tests = _at(
        [transfer.offset, Expr(), *known], _TILES, [range(rows), range(runs), ends]
    )
    passes = np.minimum.reduce(tests) >= 0
    some, every, any_of_run = passes.any((1, 2, 3)), passes.all((1, 2, 3)), passes.any(3)
    shares = some, any_of_run, some & ~every, any_of_run & ~passes.all(3), offset[:, 0, 0, 0] == 0
    return Guarded(*(float(share.mean()) for share in shares))


@lru_cache(maxsize=4096)
def requests(transfer: Transfer, pages: int, is_load: bool) -> float:
    """For a tile of elements: the pages that the cache must fetch, or the writes that it makes."""
    in_tile = list(map(range, transfer.counts))
    if transfer.strip[0] == ROW:
        in_tile[0] = in_tile[0][:: transfer.strip[1]]
    found = _at([transfer.page, transfer.offset], _FEW_TILES, in_tile)
    page, offset = (values.reshape(_FEW_TILES, -1) for values in found)
    if not is_load:
        return 1 + float(((np.diff(page) != 0) | (np.diff(offset) != 1)).sum() / _FEW_TILES)
    page = page % pages if reads([transfer.page]) else page.clip(0, pages - 1)
    by_line = np.take_along_axis(page, np.argsort(page % noc.CACHE_PAGES, kind="stable"), 1)
    return 1 + float((np.diff(by_line) != 0).sum() / _FEW_TILES)


@lru_cache(maxsize=4096)
def pages_in_tile(transfer: Transfer) -> tuple[int, int]:
    """How many, and how far apart."""
    if not variables([transfer.page]).keys() & IN_TILE:
        return 1, 0
    pages = np.unique(_at([transfer.page], 1, list(map(range, transfer.counts))))
    return len(pages), int(np.gcd.reduce(pages - pages[0]))
