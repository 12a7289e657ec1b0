"""Predicts the cycles and the L1 that a dispatch takes under a plan, quickly enough to search with.

The figures of the hardware are the simulator's. Those here stand for the code that we generate,
and are fitted to the simulated times of many plans of some 150 programs.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from xdsl.ir import Operation, SSAValue

from ttc.compiler.codegen.schedule import Node, Schedule, Scope, Stage
from ttc.compiler.codegen.transfers import L1_ALIGNMENT, STAGING_SLOT, Transfer
from ttc.compiler.dispatch import sfpu
from ttc.compiler.planning import banks
from ttc.compiler.planning.placement import tensor_of
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block, noc
from ttc.dialects.block import Side, tiles_of
from ttc.hardware.cards import Card
from ttc.hardware.costs import unit_cost
from ttc.hardware.formats import FORMATS
from ttc.hardware.kernel_api import CALLS
from ttc.runtime import layout
from ttc.runtime.model import Tensor

VECTOR_CYCLES = 200
"""A simple SFPU function, for choices that do not need more."""
_REQUEST_CYCLES = 50
_ELEMENT_CYCLES = 25
_LATENCY_CYCLES = 500
_STAGE_CYCLES = 100
_TILE_CYCLES = 20
_SWITCH_CYCLES = 240  # The inits and format changes between two stages.
_CORE_CYCLES = 10
# Shares of the peak that interleaved traffic reaches, and that a sender gets of its column's link.
_DRAM_SHARE = 0.85
_LINK_SHARE = 0.8
# How many links' worth of data the DRAM banks get out on NoC 0 and on NoC 1.
_LINKS = (7, 3)
_L1_LINKS = 0.5  # What is left of that load when the tensor is spread over all cores.
_SCRATCH_BYTES = 2 * 4096  # Each kernel's is rounded up to a tile.
_CAMPING = 0.4
_CROWDING = 0.15
_NARROWNESS = 0.5
_SLACK = 0.01
_CALLS_WITHIN_TILE: dict[type, tuple[str, ...]] = {
    block.BroadcastOp: ("fill_tile_int", "sfpu_add_bcast_row"),
    block.ReduceWithinOp: ("sfpu_reduce",),
}


def launch_cycles(card: Card) -> float:
    """What a launch adds to its work: the gap before it, the firmware, and a read's round trip."""
    timing = card.timing
    return timing.dispatch_ns * card.clock_ghz + timing.kernel_start + _round_trip(card)


def _round_trip(card: Card) -> float:
    """Of a read from DRAM. The request and the data together go once round the torus."""
    timing = card.timing
    return timing.read_latency + timing.dram_read_latency + sum(card.floor_plan.size) * timing.hop


def issue_cycles(transfer: Transfer) -> float:
    """What a RISC-V core spends on one tile."""
    if transfer.mode == "elements":
        return math.prod(transfer.counts) * _ELEMENT_CYCLES + transfer.misses * _LATENCY_CYCLES
    # A band's ends must be worked out.
    return transfer.requests * _REQUEST_CYCLES * (1.5 if transfer.mode == "bands" else 1)


def dram_cycles(transfer: Transfer, value: SSAValue, card: Card) -> float:
    """What one tile takes of a bank."""
    tensor = tensor_of(value)
    whole = layout.page_bytes(tensor)
    whole = FORMATS[tensor.block_format].tile_bytes if tensor.block_format else whole
    requests = 0 if transfer.is_cached else transfer.requests
    size = transfer.requests * transfer.run_bytes or whole
    return max(size / card.timing.dram_bytes, requests * card.timing.dram_request)


def cache_bytes(tensor: Tensor) -> int:
    pages = min(noc.CACHE_PAGES, layout.page_count(tensor))
    return noc.STAGING_BYTES + pages * layout.page_bytes(tensor)


def staging_bytes(node: Node, card: Card) -> int:
    """For each tile of a load whose pieces may be out of line with their place in DRAM."""
    if not isinstance(node.op, block.LoadOp) or node.transfer is None:
        return 0
    alignment = L1_ALIGNMENT if tensor_of(node.op.tensor).l1_grid else card.dram_alignment
    if not node.transfer.is_staged(node.element_bytes, alignment):
        return 0
    if node.transfer.mode == "bands":
        return node.tile_bytes + 2 * STAGING_SLOT
    return node.transfer.requests * STAGING_SLOT


def is_direct(node: Node, card: Card) -> bool:
    """Whether a load is complete once its reads have landed."""
    op, transfer = node.op, node.transfer
    if not isinstance(op, block.LoadOp) or transfer is None or transfer.is_cached:
        return False
    return not (transfer.guard and transfer.is_cut) and not staging_bytes(node, card)


@cache
def subblock(rows: int, columns: int, slots: int) -> tuple[int, int]:
    """The tiles of a product that DST holds at once, chosen to unpack the fewest operands."""
    sizes = [(r, c) for r in range(1, slots + 1) for c in range(1, slots // r + 1)]
    even = [(r, c) for r, c in sizes if rows % r == 0 and columns % c == 0]
    return min(even, key=lambda size: (1 / size[0] + 1 / size[1], size[0]))


def is_worth_sharing(op: Operation) -> bool:
    """A single row costs less to read on every core than to send as whole tiles."""
    return isinstance(op, block.LoadOp) and len(tiles_of(op.result).dims) == 2


def product_axes(node: Node) -> tuple[str | None, str | None]:
    """The axes along which one call of the matrix unit can cover several tiles of the result."""
    if not isinstance(node.op, block.ContractOp):
        return None, None
    *rows, columns = tiles_of(node.op.result).dims
    adjacent = node.args[1].axes[-1:] == (columns,)
    return rows[0] if rows else None, columns if adjacent else None


def _sfpu_calls(node: Node) -> list[tuple[str, bool]]:
    """Each with whether it takes its shorter routine."""
    op = node.op
    if isinstance(op, block.MapOp):
        return [(step.call, sfpu.is_short(op)) for step in sfpu.instructions(op)]
    if isinstance(op, block.DstReduction):
        call, _ = sfpu.binary(op.fn.data, tiles_of(op.result).dtype)
        return [(call, False)] * len(op.operands)
    if isinstance(op, block.StoreOp) and node.format == "uint16":
        return [("typecast_tile", False)]
    return [(call, False) for call in _CALLS_WITHIN_TILE.get(type(op), ())]


@dataclass(frozen=True)
class Estimate:
    cycles: float
    l1_bytes: int


@dataclass(frozen=True)
class Move:
    """What one tile of a load or a store takes of its core, and of the memory that all share."""

    core_cycles: float
    memory_cycles: float
    link_cycles: float = 0
    """What it takes of the links that all readers share."""
    strides: banks.Strides = ()
    in_l1: bool = False


class Costs:
    """The figures of one schedule that no block size changes."""

    def __init__(self, schedule: Schedule, card: Card, phases: int) -> None:
        self.schedule, self.card, self.timing, self.phases = schedule, card, card.timing, phases
        self.buffered = [
            (node, staging_bytes(node, card)) for node in schedule.nodes if node.buffered
        ]
        moved = [node for node in schedule.nodes if node.transfer and not node.free]
        cached = {tensor for node in moved for tensor in node.cached_tensors}
        self.fixed_l1 = _SCRATCH_BYTES + 2 * sum(
            cache_bytes(tensor_of(tensor)) for tensor in cached
        )
        self.moves = {node: self._move(node) for node in moved}
        self.loads: dict[Scope, list[Node]] = defaultdict(list)
        for node in (node for scope in schedule.root.walk() for node in scope.loads):
            self.loads[(is_direct(node, card) and node.prefetched_in) or node.scope].append(node)
        stages = {node.stage for node in schedule.nodes if node.stage}
        self.per_tile = {stage: self._tile_cycles(stage) for stage in stages}
        self.products = {
            stage: product_axes(stage.reduction) for stage in stages if stage.reduction
        }

    def _move(self, node: Node) -> Move:
        assert node.transfer is not None
        transfer, card, timing = node.transfer, self.card, self.timing
        if isinstance(node.op, block.IndexOp):
            return Move(math.prod(transfer.counts) * 4, 0)
        size = transfer.requests * transfer.run_bytes or node.tile_bytes
        issue = issue_cycles(transfer) * (2 if staging_bytes(node, card) else 1)
        tensor = tensor_of(node.op.operands[0])
        if tensor.l1_grid:
            memory = size / (timing.link_bytes * min(sum(card.grid), layout.page_count(tensor)))
        else:
            bank = dram_cycles(transfer, node.op.operands[0], card)
            memory = bank / (_DRAM_SHARE * min(card.dram_banks, layout.page_count(tensor)))
        strides = banks.strides_of(transfer, node.axes)
        link, in_l1 = size / timing.link_bytes, tensor.l1_grid is not None
        core = max(issue, link / _LINK_SHARE)
        return Move(core, memory, link * (_L1_LINKS if in_l1 else 1), strides, in_l1)

    def _unpack_cycles(self, node: Node) -> float:
        return node.tile_bytes / self.timing.unpack_bytes + self.timing.unpack_overhead

    def _pack_cycles(self, node: Node) -> float:
        return node.tile_bytes / self.timing.pack_bytes + self.timing.pack_overhead

    def _tile_cycles(self, stage: Stage) -> float:
        """Unpack, math and pack overlap. Settings cost only if they change within the stage."""
        timing, unpack, math_, pack = self.timing, 0.0, 0.0, 0.0
        modes: set[str] = set()
        inits: list[str | None] = []
        for node in stage.nodes:
            op = node.op
            # A mask needs its other operands only in the last tile.
            args = node.args[:1] if isinstance(op, block.MaskOp) else node.args
            given = [arg for arg in args if arg.buffered and arg.stage is not stage]
            pack += self._pack_cycles(node) if node.buffered and node is not stage.reduction else 0
            if isinstance(op, block.EltwiseOp):
                unpack += sum(arg.tile_bytes for arg in given) / timing.unpack_joint_bytes
                math_ += timing.elementwise_phase * (self.phases if op.fn.data == "mul" else 1)
                modes.add(op.fn.data)
                continue
            for arg in given:
                # An exact copy goes straight to DST, while the math thread waits.
                exact = arg.element_bytes == 4
                unpack += self._unpack_cycles(arg)
                math_ += self._unpack_cycles(arg) if exact else timing.elementwise_phase
                modes.add(arg.format)
            if isinstance(op, block.BroadcastOp | block.TransposeOp):
                math_ += timing.transpose_dest
            for call, short in _sfpu_calls(node):
                math_ += unit_cost(self.card, call, not short).cycles
                inits.append(CALLS[call].init)
        if len(modes) > 1:
            math_ += len(modes) * self._setting("copy_init", "reconfig_data_format_srca")
        if len(set(inits)) > 1:
            math_ += self._setting(*inits)
        return max(unpack, math_, pack)

    def _setting(self, *calls: str | None) -> float:
        return sum(unit_cost(self.card, call).cycles for call in calls if call)

    def estimate(self, plan: Plan) -> Estimate:
        grid, cores = plan.grid(self.card.grid), plan.work_grid[0] * plan.work_grid[1]
        reading = writing = memory = compute = fill = drain = last = after = 0.0
        blocks, writer_loads = 1, False
        todo = [(self.schedule.root, 1)]
        for scope, runs in todo:
            if self.loads[scope]:
                own, shared, by_writer = self._load_cycles(scope, plan, grid)
                reading, memory = reading + runs * own, memory + runs * shared
                fill += own
                writer_loads |= by_writer and scope.parent is not None
            for item in scope.items:
                if isinstance(item, Scope):
                    todo.append((item, runs * item.trips(plan)))
                else:
                    cycles = self._stage_cycles(item, plan) + _SWITCH_CYCLES
                    compute, after = compute + runs * cycles, after + cycles
                    last = cycles if scope.stores else last
            for node in scope.stores:
                move, tiles, blocks = self.moves[node], node.tiles(plan), runs
                writing += runs * tiles * (move.core_cycles + _STAGE_CYCLES / 2)
                shared = tiles * move.memory_cycles * cores * self._crowding(move, plan)
                memory, drain = (
                    memory + runs * shared,
                    drain + max(tiles * move.core_cycles, shared),
                )
        # The banks on one side of the chip reach a narrow grid only the long way round.
        narrowness = 1 + _NARROWNESS * (1 - grid[0] / self.card.grid[0])
        memory, drain = memory * narrowness, drain * narrowness
        # Tiles leave as the last stage makes them.
        tail = max(0.0, drain - last)
        # A writer that also loads cannot start on the next block until it has stored this one.
        stalls = blocks if writer_loads else 1
        cycles = max(compute + stalls * (fill + tail), reading + stalls * (after + tail))
        cycles = max(cycles, writing + fill, memory + after - last)
        # Of two plans with the same bottleneck, the one that loads the rest less has more slack.
        cycles += _SLACK * (compute + reading + writing + 2.4 * memory + 12 * fill)
        l1_bytes = self.fixed_l1 + sum(
            node.pages(plan) * node.tile_bytes + (staging and staging * node.tiles(plan))
            for node, staging in self.buffered
        )
        return Estimate(cycles + _CORE_CYCLES * grid[0] * grid[1], l1_bytes)

    def _crowding(self, move: Move, plan: Plan) -> float:
        """Cores run in step, so when their blocks lie in few banks they all wait for those."""
        if not move.strides:
            return 1
        count = math.prod(self.card.grid) if move.in_l1 else self.card.dram_banks
        idle = count / len(banks.at_once(move.strides, plan, count))
        if move.in_l1:
            return math.sqrt(idle)
        used = banks.of_block(move.strides, plan, count)
        return (1 + _CAMPING * (1 - len(used) / count)) * math.pow(idle, _CROWDING)

    def _load_cycles(
        self, scope: Scope, plan: Plan, grid: tuple[int, int]
    ) -> tuple[float, float, bool]:
        """The time of a trip's loads, their time in memory, and whether the writer has any."""
        link, kernels, memory = self.timing.link_bytes, [0.0, 0.0], 0.0
        streams: dict[Side | None, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
        for node in self.loads[scope]:
            move = self.moves[node]
            tiles = node.tiles(plan) / (1 if node.scope is scope else scope.trips(plan))
            side = plan.shared_over(node.axes, grid) if is_worth_sharing(node.op) else None
            readers = (
                plan.work_grid[side is Side.OUTER]
                if side
                else plan.work_grid[0] * plan.work_grid[1]
            )
            apart = side or move.in_l1
            local = not apart and banks.are_local(move.strides, plan, self.card.dram_banks)
            crowding = 1 if local else self._crowding(move, plan)
            memory += tiles * move.memory_cycles * readers * crowding
            stream = streams[side]
            stream[0] += tiles * move.core_cycles
            stream[1] += tiles * node.tile_bytes / link
            stream[2] += tiles * move.link_cycles * readers
        for side, (issuing, sending, on_links) in streams.items():
            links = _LINKS[plan.along_rows(side, grid)] if side else min(grid[0], _LINKS[0])
            by_writer = plan.writer_sends(side, grid)
            kernels[by_writer] += max(issuing, on_links / links) + _LATENCY_CYCLES
            if side:
                # Each receiver reports that it is ready, and the path to them all is reserved.
                hops = sum(grid) if 1 in plan.work_grid else grid[not by_writer]
                handshake = _LATENCY_CYCLES / 2 + hops * self.timing.multicast_hop
                kernels[by_writer] += sending * self.timing.multicast_slowdown + handshake
        return max(memory + _LATENCY_CYCLES, *kernels), memory, kernels[1] > 0

    def _stage_cycles(self, stage: Stage, plan: Plan) -> float:
        node, tiles, timing = stage.reduction, plan.tiles(stage.axes), self.timing
        if node is None:
            return tiles * (self.per_tile[stage] + _TILE_CYCLES)
        results = node.tiles(plan)
        if isinstance(node.op, block.PoolOp):
            return tiles * self._unpack_cycles(node.args[0]) + results * 3 * VECTOR_CYCLES
        if isinstance(node.op, block.DstReduction):
            return tiles * self.per_tile[stage] + results * _STAGE_CYCLES
        sizes = [plan.blocks[axis] if axis else 1 for axis in self.products[stage]]
        rows, columns = subblock(sizes[0], sizes[1], self.card.dst_tiles // 2)
        lhs, rhs = node.args
        unpack = (lhs.tile_bytes / columns + rhs.tile_bytes / rows) / timing.unpack_joint_bytes
        phase = (
            timing.matmul_phase
            if isinstance(node.op, block.ContractOp)
            else timing.elementwise_phase
        )
        multiply = tiles * max(
            phase * self.phases + timing.math_overhead / (rows * columns), unpack
        )
        pack = results * self._pack_cycles(node) * timing.pack_accumulate
        return max(multiply, pack) + results * _STAGE_CYCLES / (2 * rows * columns)
