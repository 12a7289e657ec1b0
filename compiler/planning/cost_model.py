"""Predicts the cycles and the L1 that a dispatch takes under a plan, quickly enough to search with.

The figures of the hardware are the simulator's. `benchmarks/cost_model.py` compares the two.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from ttc.compiler.codegen import transfers
from ttc.compiler.codegen.nodes import Node, Scope, Stage
from ttc.compiler.codegen.transfers import Transfer
from ttc.compiler.planning.compute_time import ComputeTime
from ttc.compiler.planning.placement import tensor_of
from ttc.compiler.planning.plan import Plan
from ttc.compiler.planning.timeline import Timeline, Work
from ttc.compiler.planning.transfer_time import MoveTime, round_trip
from ttc.dialects import block, elements, noc
from ttc.dialects.block import Side, tiles_of
from ttc.dialects.dispatch import DispatchOp, IteratorType
from ttc.dialects.index import atom_count, reads
from ttc.hardware.cards import Card
from ttc.hardware.costs import LIBRARY_CYCLES, dispatch_ns
from ttc.hardware.formats import FORMATS
from ttc.runtime import layout
from ttc.runtime.model import Tensor

VECTOR_CYCLES = 200
"""A simple SFPU function, for choices that come before there is a dispatch to cost."""
_REQUEST_CYCLES = 50
_ELEMENT_CYCLES = 25
_MISS_CYCLES = 500
SCRATCH_BYTES = 2 * 4096  # Each kernel's is rounded up to a tile.
_COORDINATE_CYCLES = 12
_SCALAR_ACCESS_CYCLES = 15
_SCALAR_OP_CYCLES = 2
_SLACK = 0.008
_DRAM_PENALTY = 0.3
_DRAM_BUSY = 1.15  # The banks are seldom all at work.
# The shares of a step's early loads that count against its plan, though other steps may hide them.
_EXPOSED = 0.25
_EXPOSED_ONCE = 0.05
_RIVALS = 3  # About so many stages wait for what one of them takes of DRAM.


def launch_cycles(card: Card) -> float:
    """What a launch adds to its work: the gap before it, the firmware, and a read's round trip."""
    timing = card.timing
    return timing.dispatch_ns * card.clock_ghz + timing.kernel_start + round_trip(card)


def copy_cycles(tensor: Tensor, card: Card) -> float:
    rate = card.dram_banks * card.timing.dram_bytes
    return layout.size_bytes(tensor) / rate + launch_cycles(card)


def issue_cycles(transfer: Transfer) -> float:
    """About what a RISC-V core spends on one tile, wherever the tensor is."""
    if transfer.is_picked:
        return transfer.requests * (_REQUEST_CYCLES + 2 * _ELEMENT_CYCLES)
    if transfer.mode == "elements":
        return math.prod(transfer.counts) * _ELEMENT_CYCLES + transfer.misses * _MISS_CYCLES
    if transfer.mode == "rows":
        return transfer.requests * _REQUEST_CYCLES * 1.5 + VECTOR_CYCLES / 2
    # A band's ends must be worked out.
    return transfer.requests * _REQUEST_CYCLES * (1.5 if transfer.mode == "bands" else 1)


def cache_bytes(tensor: Tensor) -> int:
    pages = min(noc.CACHE_PAGES, layout.page_count(tensor))
    return noc.STAGING_BYTES + pages * layout.page_bytes(tensor)


def staging_bytes(node: Node, card: Card, tensor: Tensor | None = None) -> int:
    if not isinstance(node.op, block.LoadOp) or node.transfer is None:
        return 0
    tensor = tensor or tensor_of(node.op.tensor)
    return transfers.staging_bytes(node.transfer, tensor, node.tile_bytes, card)


def is_direct(node: Node, card: Card, tensor: Tensor | None = None) -> bool:
    """Whether a load is complete once its reads have landed."""
    op, transfer = node.op, node.transfer
    if not isinstance(op, block.LoadOp) or transfer is None or transfer.is_cached or node.rows:
        return False
    return not (transfer.guard and transfer.is_cut) and not staging_bytes(node, card, tensor)


class Estimate(NamedTuple):
    cycles: float
    """With the launch."""
    penalty: float = 0
    """What counts against the plan, but is no part of its time."""
    slow_senders: tuple[Side, ...] = ()
    """The sides on which senders might do better to take turns."""


class Loading(NamedTuple):
    """The cycles that a step's early loads take."""

    core: float
    dram: float


class Costs:
    """The figures of one schedule that no block size changes, with its tensors in given places."""

    def __init__(
        self,
        compute: ComputeTime,
        card: Card,
        tensors: Sequence[Tensor],
        widths: Mapping[Node, int],
    ) -> None:
        """`widths` are of what moves in rows."""
        self.schedule = schedule = compute.schedule
        self.card, self.compute = card, compute
        moved = [node for node in schedule.nodes if node.transfer and not node.free]
        own = {
            n: _tensor(n.op.operands[0], tensors)
            for n in moved
            if not isinstance(n.op, block.IndexOp)
        }
        moves = {node: MoveTime(node, own.get(node), card, widths.get(node, 1)) for node in moved}
        loads: dict[Scope, list[MoveTime]] = defaultdict(list)
        needs: dict[Stage | Scope, list[MoveTime]] = defaultdict(list)
        for node in (node for scope in schedule.root.walk() for node in scope.loads):
            if node.is_early:
                continue
            later = is_direct(node, card, own.get(node)) and node.prefetched_in
            loads[later or node.scope].append(moves[node])
            if users := [node.scope.item_of(user) for user in node.users if user.stage]:
                needs[min(users, key=node.scope.items.index)].append(moves[node])
        stores_are_slow = any(m.transfer.is_slow and not m.is_load for m in moves.values())
        self._early = [move for node, move in moves.items() if node.is_early]
        slow = (move for node, move in moves.items() if move.transfer.is_slow and node in own)
        halved = (move for move in slow if move.transfer.is_picked or not move.staging)
        self.work = Work(compute, moves, loads, needs, set() if stores_are_slow else set(halved))
        self.code_bytes = compute.code_bytes + sum(move.code_bytes for move in moves.values())

        gathers = sum(bool(reads([move.transfer.page])) for move in moves.values())
        self.start = card.timing.kernel_start + gathers * round_trip(card)
        if any(move.shard for move in moves.values()):
            self.start += _COORDINATE_CYCLES * sum(card.grid)
        self.least = self.start + card.timing.dispatch_ns * card.clock_ghz
        # Small reads from DRAM vary the most, so a tie goes to L1, or to fewer reads.
        self._in_dram = sum(not t.l1_grid for t in own.values()) * card.timing.dram_read_latency

        cached = {tensor for node in moved for tensor in node.cached_tensors}
        self._scratch = SCRATCH_BYTES + 2 * sum(cache_bytes(tensor_of(t)) for t in cached)
        self._scratch += 2 * sum(layout.page_bytes(tensor_of(t)) for t in schedule.lengths)
        self._scratch += schedule.needs_zeros * FORMATS["bfloat16"].tile_bytes
        self._plain: dict[tuple[str, ...], int] = defaultdict(int)
        """By their axes, the bytes for each tile of the buffers that hold whole blocks."""
        self._other: list[tuple[Node, int]] = []
        for node in (node for node in schedule.nodes if node.buffered):
            staging = moves[node].staging if node in moves else 0
            if node.halo or node.is_streamed or node.is_early:
                self._other.append((node, staging))
            else:
                self._plain[node.axes] += node.depth * node.tile_bytes + staging

    def l1_bytes(self, plan: Plan) -> int:
        total = self._scratch + sum([plan.tiles(axes) * size for axes, size in self._plain.items()])
        for node, staging in self._other:
            total += node.pages(plan) * node.tile_bytes + staging * node.tiles(plan)
        return total + sum(node.tiles(plan) * node.tile_bytes for node in self.read_ahead(plan))

    def read_ahead(self, plan: Plan) -> list[Node]:
        """The loads whose senders take turns, and so have a buffer for their own block."""
        if not plan.rotating:
            return []
        grid, nodes = (
            plan.grid(self.card.grid),
            [n for n, m in self.work.moves.items() if m.is_sharable and not n.is_early],
        )
        return [
            n
            for n in nodes
            if plan.senders(plan.shared_over(n.axes, grid), n.scope.trips(plan)) > 1
        ]

    def _dram_cycles(self, move: MoveTime, plan: Plan) -> float:
        if move.tensor is None or move.shard:
            return 0
        node, grid, scope = move.node, plan.grid(self.card.grid), move.node.scope
        side = plan.shared_over(node.axes, grid) if move.is_sharable else None
        tiles = node.tiles(plan) * (
            plan.work_grid[side is Side.OUTER] if side else math.prod(plan.work_grid)
        )
        while scope.parent:
            tiles, scope = tiles * scope.trips(plan), scope.parent
        return (move.fetches(tiles) if move.misses else tiles) * move.bank * _DRAM_BUSY

    def traffic(self, plan: Plan) -> float:
        """What all but the early loads take of the banks, or of the busiest link."""
        return Timeline(self.work, plan, self.card).total(self.compute.total(plan))[1].shared

    def loading(self, plan: Plan, with_held: bool) -> Loading:
        moves = [move for move in self._early if with_held or not move.node.is_held]
        trip, grid = round_trip(self.card), plan.grid(self.card.grid)
        core = trip * bool(moves)
        for move in moves:
            node = move.node
            is_sent = bool(move.is_sharable and plan.shared_over(node.axes, grid))
            each = max(move.issue, move.own_link) + move.own_link * is_sent
            waits = is_sent + bool(node.scope.parent)
            core += node.scope.trips(plan) * (node.tiles(plan) * each + waits * trip)
        return Loading(core, sum(self._dram_cycles(move, plan) for move in moves))

    def estimate(self, plan: Plan) -> Estimate:
        compute, ghz = self.compute.total(plan), self.card.clock_ghz
        timeline = Timeline(self.work, plan, self.card)
        cycles, use = timeline.total(compute)
        cycles += self.start
        # The verifier's count of the code is a bound, and about twice what is sent.
        cycles += dispatch_ns(self.card.timing, cycles / ghz, [self.code_bytes // 2]) * ghz
        # Of two plans with the same bottleneck, the one that loads the rest less is held up less.
        cycles += _SLACK * (compute + use.reader + use.writer + use.shared + use.banks)
        penalty = self._in_dram + _DRAM_PENALTY * use.banks
        if self.schedule.is_step:
            each, once = (self.loading(plan, with_held) for with_held in (False, True))
            penalty += _EXPOSED * each.core + _EXPOSED_ONCE * sum(once)
            penalty += _RIVALS * (each.dram + use.banks)
        slow = tuple(sorted(timeline.slow_senders))
        return Estimate(cycles + math.prod(plan.work_grid) / 2, penalty, slow)


def _tensor(value: SSAValue, tensors: Sequence[Tensor]) -> Tensor:
    assert isinstance(value, BlockArgument)
    return tensors[value.index]


def _scalar_cycles(fn: str, dtype: str) -> float:
    """Floats go through the library."""
    kind, suffix = ("df", "") if dtype == "f64" else ("sf", "f")
    names = (f"__{fn}{kind}3", f"__{fn}{kind}2", fn + suffix) if dtype in elements.FLOATS else ()
    return max((LIBRARY_CYCLES.get(name, 0) for name in names), default=0) + _SCALAR_OP_CYCLES


def scalar_estimate(
    dispatch: DispatchOp, plan: Plan, card: Card, tensors: Sequence[Tensor]
) -> Estimate:
    """One RISC-V core takes each element of its part through every op."""
    points = plan.trips[0] * plan.count(dispatch.axes_of(IteratorType.SERIAL))
    reduced, cycles = set(dispatch.axes_of(IteratorType.REDUCTION)), launch_cycles(card)
    for op in dispatch.body.ops:
        values = [v for v in (*op.operands, *op.results) if isinstance(v.type, block.TilesType)]
        runs = points * plan.count(
            reduced.intersection(a for v in values for a in tiles_of(v).axes)
        )
        if isinstance(op, block.MapOp | block.ReduceAcrossOp):
            cycles += runs * _scalar_cycles(op.fn.data, tiles_of(op.operands[-1]).dtype)
        elif isinstance(op, block.LoadOp | block.StoreOp):
            cycles += runs * _SCALAR_OP_CYCLES * atom_count(op.access.data.exprs)
            for tensor in (_tensor(value, tensors) for value in (op.tensor, *op.indices)):
                pages = min(runs, -(-layout.page_count(tensor) // plan.work_grid[0]))
                miss = (
                    round_trip(card, bool(tensor.l1_grid))
                    + layout.page_bytes(tensor) / card.timing.link_bytes
                )
                cycles += runs * _SCALAR_ACCESS_CYCLES + pages * miss
    return Estimate(cycles)
