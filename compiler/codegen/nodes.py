"""The parts of a schedule: its values, the stages that compute them, and its loops."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from xdsl.ir import Operation, SSAValue

from ttc.compiler.codegen.halos import Halo
from ttc.compiler.codegen.skipping import Band
from ttc.compiler.codegen.transfers import Transfer
from ttc.compiler.dispatch import sfpu
from ttc.compiler.dispatch.builder import is_renaming
from ttc.compiler.planning.placement import tensor_of
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block, noc
from ttc.dialects.block import tiles_of
from ttc.hardware.formats import FORMATS

_LEAST_PIECE = 12
_LARGE_STORE = 48
_LARGE_HELD = 16
_FEW_LINES = 4
_CORES_FOR_A_LINE = 16  # Waiting for their pages takes as long as one more round trip.
_LONG_ROW = 8  # Enough pages to reach every bank of DRAM.


@dataclass(eq=False)
class Node:
    """An op, computed in one scope."""

    op: Operation
    scope: "Scope"
    axes: tuple[str, ...]
    """In the order of its tiles in a circular buffer."""
    transfer: Transfer | None = None
    args: list["Node"] = field(default_factory=list)
    users: list["Node"] = field(default_factory=list)
    stage: "Stage | None" = None
    buffered: bool = False
    """Whether it has a circular buffer."""
    free: bool = False
    """One number all over a tile, which is filled in wherever it is needed."""

    halo: Halo | None = None
    band: Band | None = None
    """Its users take no tile outside this."""
    blocks_weights: bool = False
    """Whether it waits for another step, ahead of a loop whose loads need not."""
    is_early: bool = False
    """Whether it is a load that a step of a pipeline makes while the steps before it run."""
    is_held: bool = False
    """Whether only the first of its steps makes it."""
    is_repeated: bool = False
    """Whether each of several steps does."""

    def sizes(self, plan: Plan) -> list[int]:
        """The tiles of its block along each axis. Overlapping windows share theirs."""
        sizes = [plan.blocks[axis] for axis in self.axes]
        if self.halo:
            position, tap = self.axes.index(self.halo.position), self.axes.index(self.halo.tap)
            sizes[tap] += (sizes[position] - 1) * self.halo.stride
            sizes[position] = 1
        return sizes

    def band_read(self, is_multicast: bool) -> Band | None:
        """That of the tiles which it reads. The cores of a multicast may each need others."""
        is_whole = self.transfer and self.transfer.mode == "tile" and not self.halo
        return self.band if is_whole and not is_multicast else None

    def tiles(self, plan: Plan) -> int:
        return math.prod(self.sizes(plan)) if self.halo else plan.tiles(self.axes)

    def width(self, plan: Plan) -> int:
        """How many tiles long the rows are that it moves or reorders."""
        return next(n.rows for n in (self, *self.args, *self.users) if n.rows).width(plan.blocks)

    @property
    def rows(self) -> Transfer | None:
        return self.transfer if self.transfer and self.transfer.mode == "rows" else None

    @property
    def format(self) -> str:
        op = self.op
        if isinstance(op, block.TilizeOp):
            op = underlying(op.source)
        if isinstance(op, block.LoadOp | block.StoreOp):
            value = op.result if isinstance(op, block.LoadOp) else op.value
            tensor = tensor_of(op.tensor)
            dtype = tensor.dtype
            if tensor.block_format:
                return tensor.block_format
            if tensor.narrow:
                return f"u{tensor.narrow.removeprefix('u')}"
            if dtype == "bf16":
                return "uint16" if tiles_of(value).dtype == "ui32" else "bfloat16"
        else:
            dtype = tiles_of(op.results[0]).dtype
        packed = isinstance(op, block.PackOp) and dtype == "bf16"
        packed |= isinstance(op, block.ValueOp) and op.in_bf16 is not None
        return "bfloat16" if packed else sfpu.format_of(dtype)

    @cached_property
    def tile_bytes(self) -> int:
        return FORMATS[self.format].tile_bytes

    @property
    def element_bytes(self) -> int:
        return self.tile_bytes // block.PAGE

    @property
    def is_row(self) -> bool:
        return len(tiles_of(self.op.results[0]).dims) == 1

    @property
    def is_cached_vector(self) -> bool:
        """Whether it is read once, in many small copies, which a writer has time for at first."""
        if self.scope.parent or not (self.transfer and self.transfer.is_cached):
            return False
        return isinstance(self.op, block.IndexOp) or self.is_row

    @property
    def feeds_matrix_unit(self) -> bool:
        return any(isinstance(user.op, block.MATRIX_OPS) for user in self.users)

    @property
    def cached_tensors(self) -> list[SSAValue]:
        """The tensors that it reaches an element at a time."""
        op = self.op
        assert isinstance(op, block.LoadOp | block.StoreOp | block.IndexOp) and self.transfer
        by_element = self.transfer.is_cached and not isinstance(op, block.IndexOp)
        return [op.operands[0], *op.indices] if by_element else list(op.indices)

    def short_lines(self, plan: Plan) -> int:
        """How many a core fetches of a cached tensor, if so few that whole pages would be a waste.

        Every core may ask for the same page, and its holder serves them one after another.
        """
        transfer, count, scope = self.transfer, self.tiles(plan), self.scope
        if not (isinstance(self.op, block.LoadOp) and transfer and transfer.is_cached):
            return 0
        if transfer.mode != "runs" and not transfer.repeats:
            return 0
        while scope.parent:
            count, scope = count * scope.trips(plan), scope.parent
        rows, runs, length = (1, 1, 1) if transfer.repeats else transfer.counts
        along = min(count, plan.tiles(tiles_of(self.op.result).dims[-1:]))
        lines = rows * -(-count // along) * -(-along * runs * length // noc.SHORT_LINE)
        most = min(_FEW_LINES, 1 + math.prod(plan.work_grid) // _CORES_FOR_A_LINE)
        whole = min(math.prod(tensor_of(self.op.tensor).shape), rows * block.PAGE)
        return lines if lines <= most and (lines == 1 or 4 * lines * noc.SHORT_LINE <= whole) else 0

    @property
    def is_passed_on(self) -> bool:
        """Whether this is a store of a load's own circular buffer, which compute never sees."""
        return isinstance(self.op, block.StoreOp) and self.stage is None

    @property
    def is_streamed(self) -> bool:
        """Whether this is a store that takes each tile as soon as compute has made it."""
        return isinstance(self.op, block.StoreOp) and self.stage is not None

    @cached_property
    def prefetched_in(self) -> "Scope | None":
        """The sum that runs before this load is needed, during which it can be read."""
        scope = self.scope
        if self.is_early or any(user.stage is None for user in self.users):
            return None
        first = min(scope.items.index(scope.item_of(user)) for user in self.users)
        loops = [item for item in scope.items[:first] if isinstance(item, Scope)]
        # A reduction that hides one of its axes would move it to another block.
        free = loops and loops[-1].role == "reduced" and set(self.axes).isdisjoint(loops[-1].axes)
        return loops[-1] if free else None

    def pieces(self, plan: Plan) -> int:
        """In how many pieces a load's block arrives, so that its first stage can start on one."""
        tiles, op = self.tiles(plan), self.op
        if not (isinstance(op, block.LoadOp) and self.transfer and self.transfer.mode == "tile"):
            return 1
        if op.multicast or op.fill or self.halo or self.prefetched_in or tiles < 2 * _LEAST_PIECE:
            return 1
        if self.is_early or self.scope.band or any(u.stage and u.stage.bands for u in self.users):
            return 1
        jumps = block.ExchangeOp | block.MaskOp
        if any(user.stage is None or isinstance(user.op, jumps) for user in self.users):
            return 1
        if any(user.stage and user.stage.multiplies for user in self.users):
            return 1
        if not all(isinstance(self.scope.item_of(user), Stage) for user in self.users):
            return 1
        return max(n for n in range(1, tiles // _LEAST_PIECE + 1) if tiles % n == 0)

    def is_held_last(self, plan: Plan) -> bool:
        """Whether it is the last of several large blocks that a core reads for itself, only once.

        The writer is idle until they have all come, and has a NoC of its own. In a step, it also
        takes the one such block, if the reader can then go on to the weights of a loop.
        """
        if self.scope.parent or not any(isinstance(item, Scope) for item in self.scope.items):
            return False
        loads = (node for node in self.scope.loads if not node.prefetched_in)
        large = [node for node in loads if node.tiles(plan) >= _LARGE_HELD]
        return large[-1:] == [self] and (len(large) > 1 or self.blocks_weights)

    def chunk(self, plan: Plan) -> int:
        """The tiles that leave a store's circular buffer together.

        A product's large block goes a row at a time, which leaves more of L1 for its sums.
        """
        tiles, row = self.tiles(plan), plan.tiles(self.axes[-1:])
        alone = self.is_streamed and len(self.scope.stores) == 1
        sums = any(isinstance(item, Scope) for item in self.scope.items)
        sums &= not (self.stage and (self.stage.reorders or self.stage.epilogue))
        return row if alone and sums and tiles > _LARGE_STORE and row >= _LONG_ROW else tiles

    def pages(self, plan: Plan) -> int:
        tiles = self.tiles(plan)
        if self.is_streamed and (chunk := self.chunk(plan)) < tiles:
            return 2 * chunk
        if self.is_early and self.scope.parent:
            return tiles * self.scope.trips(plan)
        return tiles * self.depth

    @property
    def is_carried(self) -> bool:
        """Whether each trip of a loop adds to it."""
        in_loop = self.stage is not None and self.stage.scope is not self.scope
        return in_loop or isinstance(self.op, block.CarryOp)

    @property
    def depth(self) -> int:
        """The blocks in its circular buffer."""
        if isinstance(self.op, block.DstReduction) and self.is_carried:
            return 2
        return 2 if self.is_repeated or (self.transfer and self.scope.parent) else 1


@dataclass(eq=False)
class Stage:
    """Computes `nodes` in DST for each tile of a block, and packs those that are held."""

    scope: "Scope"
    axes: tuple[str, ...]
    level: int
    """Within a scope, higher levels run first."""
    nodes: list[Node] = field(default_factory=list)
    reduction: Node | None = None
    """The last node, if it reduces over the tiles of the others."""
    reorders: bool = False
    """Whether it is for a tilize or an untilize alone, or for one and its store."""
    epilogue: list[Node] = field(default_factory=list)
    """What follows a product in DST. Only the last is packed."""
    addends: list[Node] = field(default_factory=list)
    """The other operands of the additions among those. A row comes last."""

    zeros_outside: Band | None = None
    """That of its stores, which must be the stage's own: their operands have no other tiles."""

    @property
    def needs_zeros(self) -> bool:
        """Whether its one addend is a row, which the matrix unit repeats only in an addition."""
        return [node.is_row for node in self.addends] == [True]

    @property
    def masks(self) -> bool:
        """Whether its subblocks must leave slots for a mask."""
        return any(isinstance(node.op, block.MaskOp) for node in self.epilogue)

    @property
    def multiplies(self) -> bool:
        """Whether it goes through its tiles in subblocks."""
        return self.reduction is not None and isinstance(self.reduction.op, block.PRODUCTS)

    @property
    def exchange(self) -> block.ExchangeOp | None:
        """Its only op, if that takes pairs of tiles."""
        op = self.nodes[0].op if self.nodes else None
        return op if isinstance(op, block.ExchangeOp) else None

    @cached_property
    def bands(self) -> list[Band]:
        """It computes only the tiles that lie in all of these."""
        made = Band.around([node.band for node in self.nodes + self.epilogue if node.buffered])
        own = Band.of(self.reduction.op) if self.reduction else None
        return [band for band in (made, own) if band and band.axis in self.axes]

    @property
    def over(self) -> tuple[str, ...]:
        kept = self.reduction.axes if self.reduction else self.axes
        return tuple(axis for axis in self.axes if axis not in kept)


@dataclass(eq=False)
class Scope:
    """A loop over the blocks of `axes`, or the whole kernel."""

    parent: "Scope | None"
    role: Literal["root", "outer", "inner", "reduced"]
    axes: tuple[str, ...] = ()
    level: int = 0
    loads: list[Node] = field(default_factory=list)
    items: list["Stage | Scope"] = field(default_factory=list)
    stores: list[Node] = field(default_factory=list)

    def walk(self) -> Iterator["Scope"]:
        yield self
        for item in self.items:
            if isinstance(item, Scope):
                yield from item.walk()

    @cached_property
    def band(self) -> Band | None:
        """A trip whose block lies outside it would leave each total in DST as it is."""
        stages = [item for item in self.items if isinstance(item, Stage)]
        totals = [stage.reduction for stage in stages if stage.reduction]
        if self.role != "reduced" or self.stores or len(stages) < len(self.items):
            return None
        if any(node.is_carried and not isinstance(node.op, block.DstReduction) for node in totals):
            return None
        ops = [op for node in totals if isinstance(op := node.op, block.Reduction)]
        ops = [op for op in ops if not isinstance(op, block.MergeOp | block.CarryOp)]
        band = Band.around([Band.of(op) for op in ops if set(self.axes) & set(op.reduced)])
        return band if band and self.axes == (band.axis,) else None

    def trips(self, plan: Plan) -> int:
        if self.role in ("outer", "inner"):
            return plan.trips[self.role == "inner"]
        return plan.count(self.axes)

    def item_of(self, node: Node) -> "Stage | Scope":
        """The item of this scope that computes `node`."""
        assert node.stage is not None
        item: Stage | Scope = node.stage
        while (parent := item.scope if isinstance(item, Stage) else item.parent) is not self:
            assert parent is not None
            item = parent
        return item


def underlying(value: SSAValue) -> Operation:
    op = value.owner
    assert isinstance(op, Operation)
    return underlying(op.operands[0]) if is_renaming(op) else op
