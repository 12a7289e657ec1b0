"""Predicts the cycles and the L1 that a nest takes under a split, quickly enough to search with."""

import math
from dataclasses import dataclass
from functools import cache

from ttc.compiler.analysis import functions
from ttc.compiler.analysis.schedule import Node, Schedule, Scope, Stage
from ttc.compiler.analysis.split import Split
from ttc.compiler.analysis.transfers import STAGING_SLOT, Transfer, tensor_of
from ttc.dialects import noc, program
from ttc.dialects.program import field_of
from ttc.hardware.cards import Card
from ttc.hardware.formats import FORMATS
from ttc.runtime import layout
from ttc.runtime.model import Tensor

VECTOR_CYCLES = 150
_SLOW_CALLS = {"exp_tile": 700, "div_binary_tile": 900, "tanh_tile": 800, "sigmoid_tile": 1200}
_COPY_CYCLES = 70
_STAGE_CYCLES = 100
_REQUEST_CYCLES = 50
_ELEMENT_CYCLES = 25
_LATENCY_CYCLES = 700
_CORE_CYCLES = 10


def issue_cycles(transfer: Transfer) -> float:
    """What a RISC-V core spends on one tile."""
    if transfer.mode == "elements":
        return math.prod(transfer.counts) * _ELEMENT_CYCLES + _LATENCY_CYCLES
    return transfer.requests * _REQUEST_CYCLES


def cache_bytes(tensor: Tensor) -> int:
    pages = min(noc.CACHE_PAGES, layout.page_count(tensor))
    return noc.STAGING_BYTES + pages * layout.page_bytes(tensor)


def staging_bytes(node: Node, card: Card) -> int:
    """For each tile of a load whose runs may be out of line with their place in DRAM."""
    assert node.transfer is not None
    size = FORMATS[node.format].tile_bytes // program.PAGE
    staged = isinstance(node.op, program.LoadOp) and node.transfer.is_staged(size, STAGING_SLOT)
    return node.transfer.requests * STAGING_SLOT if staged else 0


@cache
def subblock(rows: int, columns: int, slots: int) -> tuple[int, int]:
    """The tiles of a product that DST holds at once, chosen to unpack the fewest operands."""
    sizes = [(r, c) for r in range(1, slots + 1) for c in range(1, slots // r + 1)]
    even = [(r, c) for r, c in sizes if rows % r == 0 and columns % c == 0]
    return min(even, key=lambda size: (1 / size[0] + 1 / size[1], size[0]))


def product_axes(node: Node) -> tuple[str | None, str | None]:
    """The axes along which one call of the matrix unit can cover several tiles of the result."""
    *rows, columns = field_of(node.op.results[0]).lanes
    adjacent = node.args[1].axes[-1:] == (columns,)
    return rows[0] if rows else None, columns if adjacent else None


@dataclass(frozen=True)
class Estimate:
    cycles: float
    l1_bytes: int


class Costs:
    """The figures of one schedule that no block size changes."""

    def __init__(self, schedule: Schedule, card: Card, phases: int) -> None:
        self.schedule, self.card, self.phases = schedule, card, phases
        self.bytes = {n: FORMATS[n.format].tile_bytes for n in schedule.nodes if n.held}
        moved = [node for node in schedule.nodes if node.transfer and not node.free]
        self.staging = {node: staging_bytes(node, card) for node in moved}
        self.l1 = [
            (n.axes, size * n.depth + self.staging.get(n, 0)) for n, size in self.bytes.items()
        ]
        cached = {t for node in moved for t in node.cached_tensors}
        self.fixed_l1 = 2 * sum(cache_bytes(tensor_of(tensor)) for tensor in cached)
        self.moves = {node: self._move(node) for node in moved}
        stages = {node.stage for node in schedule.nodes if node.stage}
        self.per_tile = {stage: sum(map(_node_cycles, stage.nodes)) for stage in stages}

    def _move(self, node: Node) -> tuple[float, float, bool]:
        """The cycles and DRAM bytes of a tile, and whether it is worth a multicast."""
        assert node.transfer is not None
        transfer, size = node.transfer, FORMATS[node.format].tile_bytes
        issue = issue_cycles(transfer) * (2 if self.staging[node] else 1)
        if isinstance(node.op, program.IndexOp):
            return math.prod(transfer.counts) * 4, 0, False
        if transfer.mode == "runs":
            size = transfer.requests * _LATENCY_CYCLES // 4
        shareable = isinstance(node.op, program.LoadOp) and is_worth_sharing(node.op)
        return max(issue, size / self.card.noc_bytes_per_cycle), size, shareable

    def estimate(self, split: Split) -> Estimate:
        card, grid = self.card, split.grid(self.card.grid)
        cores = split.parts[0] * split.parts[1]
        rate = 0.8 * card.dram_banks * card.dram_bank_bytes_per_cycle
        busy = {"reader": 0.0, "writer": 0.0, "dram": 0.0}
        compute = fill = drain = 0.0
        most_runs = 1
        todo = [(self.schedule.root, 1)]
        for scope, runs in todo:
            once = {"reader": 0.0, "writer": 0.0, "dram": 0.0}
            for node in scope.loads:
                cycles, size, shareable = self.moves[node]
                tiles = split.tiles(node.axes)
                shared = split.shared_over(node.axes, grid) if shareable else None
                kernel = split.sender(shared)
                once[kernel] += tiles * cycles + (0 if once[kernel] else _LATENCY_CYCLES)
                readers = split.parts[shared == "outer"] if shared else cores
                once["dram"] += tiles * size * readers / rate
                if shared:
                    once[kernel] += tiles * self.bytes[node] / card.noc_bytes_per_cycle
                    once[kernel] += _LATENCY_CYCLES
            fill += max(once.values())
            most_runs = max(most_runs, runs if scope.loads else 1)
            for node in scope.stores:
                cycles, size, _ = self.moves[node]
                tiles = split.tiles(node.axes)
                once["writer"] += tiles * cycles + _LATENCY_CYCLES / 4
                once["dram"] += tiles * size * cores / rate
                drain += tiles * max(cycles, size * cores / rate)
            for key, cycles in once.items():
                busy[key] += runs * cycles
            for item in scope.items:
                if isinstance(item, Scope):
                    todo.append((item, runs * item.trips(split)))
                else:
                    compute += runs * (self._stage_cycles(item, split) + _STAGE_CYCLES)
        cycles = max(fill + compute + drain, max(busy.values()) + compute / most_runs)
        # Of two plans with the same bottleneck, the one that loads the rest less has more slack.
        cycles += 0.05 * (compute + sum(busy.values())) + _CORE_CYCLES * grid[0] * grid[1]
        l1_bytes = self.fixed_l1 + sum(split.tiles(axes) * size for axes, size in self.l1)
        return Estimate(cycles, l1_bytes)

    def _stage_cycles(self, stage: Stage, split: Split) -> float:
        node, tiles = stage.reduction, split.tiles(stage.axes)
        if node is None:
            return tiles * self.per_tile[stage]
        results = split.tiles(node.axes)
        if isinstance(node.op, program.FoldOp):
            return tiles * self.per_tile[stage] + results * 2 * _COPY_CYCLES
        sizes = [split.blocks[axis] if axis else 1 for axis in product_axes(node)]
        rows, columns = subblock(sizes[0], sizes[1], self.card.dst_tiles // 2)
        unpack = (self.bytes[node.args[0]] / columns + self.bytes[node.args[1]] / rows) / 80
        multiply = tiles * max(16 * self.phases, unpack)
        return max(multiply, results * _COPY_CYCLES) + results * _STAGE_CYCLES / (rows * columns)


def is_worth_sharing(load: program.LoadOp) -> bool:
    """A single row costs less to read on every core than to agree on who reads it."""
    return len(field_of(load.result).lanes) == 2


def _node_cycles(node: Node) -> float:
    cycles = _COPY_CYCLES * (node.held + sum(arg.stage is not node.stage for arg in node.args))
    if isinstance(node.op, program.MapOp):
        calls = [instruction.call for instruction in functions.instructions(node.op)]
        return cycles + sum(_SLOW_CALLS.get(call, VECTOR_CYCLES) for call in calls)
    return cycles + (0 if isinstance(node.op, program.StoreOp | program.PackOp) else VECTOR_CYCLES)
