"""How much of what a core moves lies in its own L1, and the shards that would put it there.

A window's halo is then all that crosses the NoC, and a sender multicasts what it holds itself.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ttc.compiler.codegen.nodes import Node
from ttc.compiler.codegen.transfers import IN_TILE, Tiling
from ttc.compiler.planning.plan import Plan
from ttc.compiler.planning.samples import Numbers, values
from ttc.dialects.block import PAGE, Side
from ttc.runtime import layout
from ttc.runtime.model import Tensor

_POINTS = np.random.default_rng(0).random((64, 96))
"""Where each of 96 samples lies along each of the things that vary."""
_LEAST_SHARE = 0.4


class Shard(NamedTuple):
    """As in `#layout.tensor`. A tensor in DRAM has no pages here."""

    pages: int
    width: int = 0

    @staticmethod
    def of(tensor: Tensor) -> "Shard":
        return Shard(tensor.l1_shard, tensor.l1_shard_width) if tensor.l1_grid else IN_DRAM

    def on(self, tensor: Tensor, grid: tuple[int, int]) -> Tensor:
        place = grid if self.pages else None
        return replace(tensor, l1_grid=place, l1_shard=self.pages or 1, l1_shard_width=self.width)


IN_DRAM, INTERLEAVED = Shard(0), Shard(1)


def home_share(
    node: Node, tensor: Tensor, plan: Plan, tiling: Tiling, grid: tuple[int, int], side: Side | None
) -> float:
    """Of the elements that `node` moves, on the later half of the cores.

    `side` is that of its multicast.
    """
    assert node.transfer and tensor.l1_grid
    senders, draws = plan.senders(side, node.scope.trips(plan)), iter(_POINTS)
    is_dealt = tensor.l1_shard == 1 and layout.page_count(tensor) > math.prod(tensor.l1_grid)
    if is_dealt or (side and senders == 1):
        return 0

    def below(count: int) -> Numbers:
        return np.array(next(draws) * count, np.int64)

    parts, trips = [below(n) for n in plan.work_grid], [below(n) for n in plan.trips]
    # Shards that are not quite the size of the parts drift off them, so the later cores end last.
    parts[0] = (parts[0] + plan.work_grid[0]) // 2
    blocks = {axis: below(count) for axis, count in plan.counts.items()}
    for number, axes in enumerate((plan.outer, plan.inner)):
        position = parts[number] * plan.trips[number] + trips[number]
        for axis in reversed(axes):
            position, blocks[axis] = np.divmod(position, plan.counts[axis])
    if side:
        turn = trips[node.scope.role == "inner"] * (node.scope.role != "reduced")
        for axis in node.scope.axes if node.scope.role == "reduced" else ():
            turn = turn * plan.counts[axis] + blocks[axis]
        parts[side is Side.INNER] = turn % senders
    point: dict[Hashable, Numbers] = dict(
        zip(IN_TILE, map(below, node.transfer.counts), strict=True)
    )
    for axis, size in plan.blocks.items():
        point[axis] = (blocks[axis] * size + below(size)) % -(-tiling[axis][0] // tiling[axis][1])
    y, x = np.divmod(parts[0] * plan.work_grid[1] + parts[1], grid[0])
    x, y = parts if grid == plan.work_grid and plan.along_rows(Side.OUTER, grid) else (x, y)
    holders, _ = layout.places(tensor, values(node.transfer.page, point))
    return float(np.mean(holders == y * tensor.l1_grid[0] + x))


def _part(axes: Sequence[str], trips: int, plan: Plan, tiling: Tiling, is_flat: bool) -> float:
    """The share of those axes that one core takes. The first may end within a block."""
    if not axes:
        return 1
    extent, tile_size = tiling[axes[0]]
    tiles = extent / tile_size if is_flat else -(-extent // tile_size)
    return trips * plan.blocks[axes[0]] / tiles / plan.count(axes[1:])


def suiting(
    node: Node, tensor: Tensor, plan: Plan, tiling: Tiling, card_grid: tuple[int, int]
) -> Iterator[Shard]:
    """The shards of `tensor` that follow the parts of `plan`."""
    is_flat, grid = tensor.layout == "row_major", plan.grid(card_grid)
    pages = math.prod(tensor.shape) / PAGE if is_flat else layout.page_count(tensor)
    outer, inner = (
        _part(axes, trips, plan, tiling, is_flat)
        for axes, trips in zip((plan.outer, plan.inner), plan.trips, strict=True)
    )
    side = plan.shared_over(node.axes, grid)
    found = [] if side else [Shard(max(1, round(pages * outer * inner)))]
    if not is_flat and 1 not in plan.work_grid and side is not Side.OUTER:
        columns = layout.tile_columns(tensor)
        height = max(1, round(pages / columns * outer))
        width = -(-columns // plan.work_grid[1]) if side else max(1, round(columns * inner))
        found.append(Shard(height * width, width))
    for shard in found:
        sharded = shard.on(tensor, card_grid)
        if not layout.shards_fit(sharded):
            continue
        if side or home_share(node, sharded, plan, tiling, grid, None) > _LEAST_SHARE:
            yield shard
