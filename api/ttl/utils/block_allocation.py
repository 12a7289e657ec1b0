"""How TT-Lang's scripts share work among nodes. A range is its first and its last coordinates."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ttc import nn
from ttc.nn._calls import refusing, require
from ttc.nn._cores import ranges_of

Coordinates = tuple[int, ...]
Ranges = list[tuple[Coordinates, Coordinates]]
_L1_TILES = 400
"""TT-Lang's budget for two blocks of each operand and one of the result."""
_DST_TILES = 8


def get_number_of_nodes_from_ranges(ranges: Ranges) -> int:
    return sum(math.prod(b - a + 1 for a, b in zip(*ends, strict=True)) for ends in ranges)


def _ranges(grid: Sequence[int], first: int, count: int, row_wise: bool) -> Ranges:
    *outer, rows, columns = (1, *grid)
    require(min(grid) > 0 and math.prod(outer) == 1, f"{grid} is not the grid of one device")
    cores = nn.grid_to_cores(first + count, columns, rows, row_wise)[first:]
    require(len(cores) == count, f"a grid of {grid} has no {first + count} nodes")
    ends = ((each.start, each.end) for each in ranges_of(cores, row_wise).ranges())
    zeros = (0,) * len(grid)
    return [((*zeros, a.y, a.x)[-len(grid) :], (*zeros, b.y, b.x)[-len(grid) :]) for a, b in ends]


def num_nodes_to_grid_ranges(
    start_coord: Coordinates, target_num_nodes: int, grid_size: Coordinates, row_wise: bool = True
) -> Ranges:
    (*_, y, x), (*_, rows, columns) = (0, *start_coord), (1, *grid_size)
    first = y * columns + x if row_wise else x * rows + y
    return _ranges(grid_size, first, target_num_nodes, row_wise)


def split_work_to_nodes(
    grid_size: Coordinates, units_to_divide: int, row_wise: bool = True
) -> tuple[int, Ranges, Ranges, int, int]:
    """How many nodes work, those with more work and the rest, and each one's units."""
    if not (count := min(math.prod(grid_size), units_to_divide)):
        return 0, [], [], 0, 0
    each, more = divmod(units_to_divide, count)
    if not more:
        return count, _ranges(grid_size, 0, count, row_wise), [], each, 0
    rest = _ranges(grid_size, more, count - more, row_wise)
    return count, _ranges(grid_size, 0, more, row_wise), rest, each + 1, each


class MatmulParams(NamedTuple):
    block_h: int = 0
    block_w: int = 0
    subblock_h: int = 0
    subblock_w: int = 0


def _block_sizes(tiles: int, nodes: int) -> list[int]:
    """The divisors that hold each prime factor which is too large to be spread over the nodes."""
    least = tiles
    for factor in range(2, nodes + 1):
        while least % factor == 0:
            least //= factor
    return [size for size in range(least, tiles + 1, least) if tiles % size == 0]


def get_large_matmul_params(
    Mt: int, Nt: int, num_nodes_y: int, num_nodes_x: int, in0_block_w: int
) -> MatmulParams:
    """Each node's block of the result and its subblock, in tiles, or zeros if none fits."""

    def fits(height: int, width: int) -> bool:
        return 2 * in0_block_w * (height + width) + height * width <= _L1_TILES

    heights, widths = _block_sizes(Mt, num_nodes_y), _block_sizes(Nt, num_nodes_x)
    if heights[0] > 1:
        blocks = [(heights[0], w) for w in widths if fits(heights[0], w)][-1:]
    else:
        tallest = ([(h, w) for h in heights if fits(h, w)][-1:] for w in widths)
        blocks = list(itertools.chain(*tallest))[: 1 if widths[0] > 1 else None]
    for height, width in blocks:
        if Mt // height <= num_nodes_y and Nt // width <= num_nodes_x:
            pairs = itertools.product(range(1, _DST_TILES + 1), repeat=2)
            parts = ((h, w) for h, w in pairs if h * w <= _DST_TILES and not height % h + width % w)
            return MatmulParams(height, width, *max(parts, key=lambda p: (p[0] * p[1], min(p), p)))
    return MatmulParams()


__getattr__ = refusing("ttl.utils.block_allocation")
