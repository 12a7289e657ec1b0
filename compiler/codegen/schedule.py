"""Where and when each value of a dispatch is computed. All three kernels follow from this.

A value is computed in the outermost loop that fixes its axes, a block at a time. An axis that is
one block long needs no loop, so a row that fits L1 is read once and held, and one that does not is
read again by each reduction. Values stay in DST within a stage, and pass between stages in circular
buffers.
"""

import math
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from xdsl.ir import Operation, SSAValue

from ttc.compiler.codegen import transfers
from ttc.compiler.codegen.skipping import Band, Shares
from ttc.compiler.codegen.transfers import Transfer
from ttc.compiler.dispatch import sfpu
from ttc.compiler.dispatch.builder import is_renaming
from ttc.compiler.planning.placement import tensor_of
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Dst
from ttc.dialects.index import variables
from ttc.hardware.formats import FORMATS

_LEAST_PIECE = 12
_LARGE_STORE = 48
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

    halo: transfers.Halo | None = None
    band: Band | None = None
    """Its users take no tile outside this."""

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
            op = _underlying(op.source)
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
        return "bfloat16" if packed else sfpu.format_of(dtype)

    @cached_property
    def tile_bytes(self) -> int:
        return FORMATS[self.format].tile_bytes

    @property
    def element_bytes(self) -> int:
        return self.tile_bytes // block.PAGE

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
        if any(user.stage is None for user in self.users):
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
        if self.scope.band or any(user.stage and user.stage.bands for user in self.users):
            return 1
        jumps = block.ContractOp | block.ExchangeOp | block.MaskOp
        if any(user.stage is None or isinstance(user.op, jumps) for user in self.users):
            return 1
        if any(isinstance(user.op, block.MaskOp) and self in user.args[1:] for user in self.users):
            return 1
        if not all(isinstance(self.scope.item_of(user), Stage) for user in self.users):
            return 1
        return max(n for n in range(1, tiles // _LEAST_PIECE + 1) if tiles % n == 0)

    def chunk(self, plan: Plan) -> int:
        """The tiles that leave a store's circular buffer together.

        A product's large block goes a row at a time, which leaves more of L1 for its sums.
        """
        tiles, row = self.tiles(plan), plan.tiles(self.axes[-1:])
        alone = self.is_streamed and len(self.scope.stores) == 1
        sums = any(isinstance(item, Scope) for item in self.scope.items)
        sums &= not (self.stage and self.stage.reorders)
        return row if alone and sums and tiles > _LARGE_STORE and row >= _LONG_ROW else tiles

    def pages(self, plan: Plan) -> int:
        tiles = self.tiles(plan)
        if self.is_streamed and (chunk := self.chunk(plan)) < tiles:
            return 2 * chunk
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
        return 2 if self.transfer and self.scope.parent else 1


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

    @property
    def exchange(self) -> block.ExchangeOp | None:
        """Its only op, if that takes pairs of tiles."""
        op = self.nodes[0].op if self.nodes else None
        return op if isinstance(op, block.ExchangeOp) else None

    @cached_property
    def bands(self) -> list[Band]:
        """It computes only the tiles that lie in all of these."""
        made = Band.around([node.band for node in self.nodes if node.buffered])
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


def loops_of(plan: Plan) -> tuple[tuple[str, ...], tuple[str, ...], frozenset[str]]:
    """All that a schedule takes from a plan: which axes have loops."""
    outer, inner = plan.trips
    several = frozenset(axis for axis, count in plan.counts.items() if count > 1)
    return plan.outer if outer > 1 else (), plan.inner if inner > 1 else (), several


def _underlying(value: SSAValue) -> Operation:
    op = value.owner
    assert isinstance(op, Operation)
    return _underlying(op.operands[0]) if is_renaming(op) else op


def _running_axes(dispatch: DispatchOp) -> dict[Operation, frozenset[str]]:
    """The axes with whose blocks each value changes, though it has no tile for their steps."""
    running: dict[Operation, frozenset[str]] = {}
    for op in dispatch.body.ops:
        owners = [owner for value in op.operands if isinstance(owner := value.owner, Operation)]
        axes = frozenset[str]().union(*(running[owner] for owner in owners))
        if isinstance(op, block.Reduction):
            starts = op.per_block is not None or isinstance(op, block.CarryOp)
            axes = axes.union(op.reduced) if starts else axes.difference(op.reduced)
        running[op] = axes
    return running


class Schedule:
    def __init__(self, dispatch: DispatchOp, plan: Plan, dst_tiles: int) -> None:
        self.tiling = dispatch.tiling
        self.folded = {name for name, axis in dispatch.axes.items() if axis.folded}
        self._shares: dict[Hashable, Shares] = {}
        outer, inner, self._several = loops_of(plan)
        self.root = scope = Scope(None, "root")
        if outer:
            scope = self._nested(scope, Scope(scope, "outer", outer))
        if inner:
            scope = self._nested(scope, Scope(scope, "inner", inner))
        self._running = _running_axes(dispatch)
        self._nodes: dict[Operation, dict[Scope, Node]] = {}
        self.nodes: list[Node] = []
        for op in reversed(dispatch.body.block.ops):
            if isinstance(op, block.StoreOp):
                self._node(op, scope)
            for node in self._nodes.get(op, {}).values():
                self._place(node)
        # Too few slots for the whole would be an error, so one is kept in hand.
        slots = dst_tiles - 1 if plan.dst is Dst.WHOLE else dst_tiles // 2
        for scope in self.root.walk():
            scope.loads.reverse()
            scope.stores.reverse()
            items = sorted(scope.items, key=lambda item: item.level)[::-1]
            scope.items = [piece for item in items for piece in _fitted(item, slots)]
        self.nodes.reverse()
        stages = {node.stage for node in self.nodes if node.stage}
        self.needs_whole_dst = any(
            _fitting(s, s.nodes, dst_tiles // 2) < len(s.nodes) for s in stages
        )
        self.recomputes = any(
            isinstance(op, block.ContractOp) and len(nodes) > 1 for op, nodes in self._nodes.items()
        )
        """Whether a product is computed in more than one loop."""
        self.in_rows = [node for node in self.nodes if node.rows]
        self.lengths = {tensor for node in self.nodes if node.free for tensor in node.op.operands}
        """The vectors of which the reader and the writer may each keep a copy."""
        self.buffers = sum(node.buffered for node in self.nodes) + 2 * len(self.lengths)

    def shares(self, band: Band, plan: Plan) -> Shares:
        if (key := (band, plan.key)) not in self._shares:
            self._shares[key] = band.shares(plan, band.across in self.folded)
        return self._shares[key]

    @staticmethod
    def _nested(parent: Scope, scope: Scope) -> Scope:
        parent.items.append(scope)
        return scope

    def _node(self, op: Operation, scope: Scope) -> Node:
        if isinstance(op, block.StoreOp):
            axes = self._stepping(variables(op.access.data.exprs))
        else:
            axes = tiles_of(op.results[0]).axes
        bound = self._running[op].union(axes)
        while scope.parent is not None and bound.isdisjoint(scope.axes):
            scope = scope.parent
        found = self._nodes.setdefault(op, {})
        if scope not in found:
            found[scope] = Node(op, scope, axes)
            if isinstance(op, block.LoadOp | block.StoreOp | block.IndexOp):
                found[scope].transfer = transfers.of_op(op, self.tiling)
            found[scope].axes = self._in_order(op, axes)
        return found[scope]

    def _in_order(self, op: Operation, axes: tuple[str, ...]) -> tuple[str, ...]:
        """The axes that lie along rows of elements come last."""
        if isinstance(op, block.StoreOp) and op.rows is None and self._reorder_of(op):
            op = _underlying(op.value)
        op = _underlying(op.source) if isinstance(op, block.TilizeOp) else op
        if not (isinstance(op, block.LoadOp | block.StoreOp) and op.rows):
            return axes
        chain = [axis for axis, _ in reversed(transfers.of_op(op, self.tiling).chain)]
        return (*(a for a in axes if a not in chain), *(a for a in chain if a in axes))

    def _reorder_of(self, store: block.StoreOp) -> bool:
        """Whether a tilize or an untilize can write straight into the store's buffer."""
        op = store.value.owner
        if not isinstance(op, block.TilizeOp):
            return isinstance(op, block.UntilizeOp)
        formats = {Node(each, self.root, ()).format for each in (op, store)}
        axes = self._stepping(variables(store.access.data.exprs))
        alike = len(formats) == 1 and axes == tiles_of(op.result).axes
        return alike and op.result.has_one_use() and store.relu is None

    def _stepping(self, axes: Collection[Hashable]) -> tuple[str, ...]:
        return tuple(
            a for a, (extent, tile_size) in self.tiling.items() if a in axes and extent > tile_size
        )

    def _place(self, node: Node) -> None:
        """Give `node` its stage. Those of its users are known."""
        op = node.op
        self.nodes.append(node)
        if not isinstance(op, block.ReorderOp | block.ExchangeOp):
            node.band = Band.around([_band_for(node, user) for user in node.users])
        if isinstance(op, block.SplatOp) or transfers.is_uniform(op, self.tiling):
            node.free = True
            return
        if isinstance(op, block.LoadOp | block.IndexOp):
            node.buffered = True
            node.scope.loads.append(node)
            if isinstance(op, block.LoadOp) and not (
                op.rows or any(u.is_streamed for u in node.users)
            ):
                node.halo = transfers.halo_of(op.access.data, self.tiling, self._several)
            if _can_pass_on(node):
                [store] = node.users
                assert store.stage is not None
                store.stage.nodes.remove(store)
                store.stage, store.buffered = None, False
            return
        stages = {user.stage for user in node.users}
        stage = stages.pop() if len(stages) == 1 else None
        own_buffer = isinstance(op, block.Reduction) or node.feeds_matrix_unit
        # A product is added to its slot, and only one that has just been acquired is zero.
        own_buffer |= isinstance(op, block.EltwiseOp) and bool(stage and stage.reduction)
        own_buffer |= any(isinstance(each.op, block.ExchangeOp) for each in (node, *node.users))
        own_buffer |= isinstance(op, block.ReorderOp) or bool(stage and stage.reorders)
        if isinstance(op, block.ReorderOp) and stage and _is_for_store(stage):
            node.axes = stage.axes
        elif own_buffer or not stage or (stage.scope, stage.axes) != (node.scope, node.axes):
            node.buffered = True
            stage = self._stage(node)
        assert stage is not None
        node.stage = stage
        stage.nodes.append(node)
        operands = [op.value] if isinstance(op, block.StoreOp) else op.operands
        node.args = [self._node(_underlying(value), stage.scope) for value in operands]
        for arg in node.args:
            arg.users.append(node)
        if isinstance(op, block.StoreOp):
            node.scope.stores.append(node)
        if isinstance(op, block.ContractOp):
            # The matrix unit takes the right operand's tiles for adjacent columns in a row.
            rhs, columns = node.args[1], tiles_of(op.result).dims[-1]
            if not isinstance(rhs.op, block.TilizeOp):
                rhs.axes = tuple(sorted(rhs.axes, key=lambda axis: axis == columns))

    def _stage(self, node: Node) -> Stage:
        scope, axes = node.scope, self._stepping(node.axes)
        level = max((scope.item_of(user).level + 1 for user in node.users), default=0)
        is_store = isinstance(node.op, block.StoreOp) and self._reorder_of(node.op)
        if is_store or isinstance(node.op, block.ReorderOp):
            stage = Stage(scope, node.axes, level, reorders=True)
        elif isinstance(node.op, block.ExchangeOp):
            stage = Stage(scope, axes, level)
        elif not isinstance(node.op, block.Reduction):
            maps = (item for item in scope.items if isinstance(item, Stage) and not item.reduction)
            for item in maps:
                if (item.axes, item.level) == (axes, level) and not (
                    item.exchange or item.reorders
                ):
                    return item
            stage = Stage(scope, axes, level)
        elif isinstance(node.op, block.CarryOp):
            # Its users must have the old value before it is brought up to date.
            stage = Stage(scope, axes, -1, reduction=node)
        else:
            looping = tuple(axis for axis in node.op.reduced if axis in self._several)
            if looping and node.op.per_block is None:
                scope, level = self._loop(scope, looping, level), 0
            over = () if isinstance(node.op, block.MergeOp) else node.op.reduced
            stage = Stage(scope, self._stepping(axes + over), level, reduction=node)
        scope.items.append(stage)
        return stage

    def _loop(self, scope: Scope, axes: tuple[str, ...], level: int) -> Scope:
        """Reductions that do not need each other share a loop, and so their operands."""
        loops = [item for item in scope.items if isinstance(item, Scope) and item.role == "reduced"]
        early = [loop for loop in loops if loop.axes == axes and loop.level >= level]
        if early:
            return min(early, key=lambda loop: loop.level)
        return self._nested(scope, Scope(scope, "reduced", axes, level))


def _band_for(node: Node, user: Node) -> Band | None:
    """That of the tiles which `user` takes, if it is the same whenever it takes them."""
    assert user.stage is not None
    for band in filter(None, (Band.of(user.op), user.band)):
        scope, moves = user.stage.scope, False
        while scope is not node.scope and scope.parent:
            scope, moves = (
                scope.parent,
                moves or not band.axes.isdisjoint(scope.axes),
            )
        if band.axis in node.axes and not moves:
            return band
    return None


def _is_for_store(stage: Stage) -> bool:
    return stage.reorders and [type(node.op) for node in stage.nodes] == [block.StoreOp]


def _can_pass_on(load: Node) -> bool:
    store = load.users[0]
    if len(load.users) > 1 or not isinstance(store.op, block.StoreOp):
        return False
    same = load.format == store.format or load.element_bytes == store.element_bytes == 4
    return same and load.axes == store.axes and store.op.relu is None


def _fitted(item: Stage | Scope, slots: int) -> Iterator[Stage | Scope]:
    """Order a stage's nodes, and cut it wherever DST would overflow."""
    if isinstance(item, Scope):
        yield item
        return
    nodes = _ordered(item)
    while (count := _fitting(item, nodes, slots)) < len(nodes):
        first = Stage(item.scope, item.axes, item.level, nodes[:count])
        nodes = nodes[count:]
        for node in first.nodes:
            node.stage = first
        for node in first.nodes:
            node.buffered |= any(user.stage is not first for user in node.users)
        yield first
    item.nodes = nodes
    if nodes:
        yield item


def _ordered(stage: Stage) -> list[Node]:
    """Depth first, the deeper operand before the other, which keeps few values alive."""
    heights: dict[Node, int] = {}
    for node in reversed(stage.nodes):
        heights[node] = 1 + max((heights.get(arg, 0) for arg in node.args), default=0)
    order = {node: None for node in stage.nodes if isinstance(node.op, block.EltwiseOp)}
    todo = [node for node in stage.nodes if node.buffered]
    while todo:
        waiting = [arg for arg in todo[-1].args if arg in heights and arg not in order]
        if waiting:
            todo.append(max(waiting, key=heights.__getitem__))
        else:
            order.update(dict.fromkeys([*_last_readers(todo[-1], order), todo.pop()]))
    return list(order)


def _overwrites(node: Node) -> bool:
    return isinstance(node.op, block.MapOp) and len(sfpu.instructions(node.op)[0].operands) == 1


def _last_readers(node: Node, done: Collection[Node]) -> Iterator[Node]:
    """The maps that can read the operand of `node` first, which spares a copy and costs no slot."""
    shared = (arg for arg in node.args if arg in done and node not in done and _overwrites(node))
    for arg, user in ((each, user) for each in shared for user in each.users):
        if user.stage is node.stage and isinstance(user.op, block.MapOp) and not _overwrites(user):
            others = [other for other in user.args if other is not arg]
            ready = all(other in done and not other.buffered for other in others)
            if ready and any(all(u is user or u in done for u in o.users) for o in others):
                yield user


def _fitting(stage: Stage, nodes: list[Node], slots: int) -> int:
    """How many of `nodes` can be computed before DST is full."""
    live: dict[Node, int] = {}
    slots -= stage.reduction is not None
    for count, node in enumerate(nodes):
        op, read = node.op, node.args
        if isinstance(op, block.MapOp):
            operands = sfpu.instructions(op)[0].operands
            read = [arg for value, arg in zip(op.args, read, strict=True) if value in operands]
        elif isinstance(op, block.MATRIX_OPS):
            read = []
        # Each operand from elsewhere is copied in, and the result takes the slot of one that dies.
        copied = len({arg for arg in read if arg not in live}) - isinstance(op, block.MaskOp)
        taken = len(live) + copied
        for arg in node.args:
            if arg in live:
                live[arg] -= 1
                if not live[arg] and not arg.buffered:
                    del live[arg]
        reuses = taken > len(live) and not isinstance(op, block.BroadcastOp)
        reuses |= isinstance(op, block.StoreOp | block.PackOp | block.Reduction)
        if count and taken + (not reuses) > slots:
            return count
        live[node] = sum(user.stage is stage for user in node.users)
    return len(nodes)


def slots_for_a_tile(stage: Stage, most: int) -> int:
    """Apart from that of a reduction's total."""
    total = stage.reduction is not None
    fits = (
        n for n in range(1, most) if _fitting(stage, stage.nodes, n + total) == len(stage.nodes)
    )
    return next(fits, most)
