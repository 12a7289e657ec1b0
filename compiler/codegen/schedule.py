"""Where and when each value of a dispatch is computed. All three kernels follow from this.

A value is computed in the outermost loop that fixes its axes, a block at a time. An axis that is
one block long needs no loop, so a row that fits L1 is read once and held, and one that does not is
read again by each reduction. Values stay in DST within a stage, and pass between stages in circular
buffers.
"""

from collections.abc import Collection, Hashable

from xdsl.ir import BlockArgument, Operation

from ttc.compiler.codegen import epilogues, transfers
from ttc.compiler.codegen.halos import halo_of
from ttc.compiler.codegen.nodes import Node, Scope, Stage, underlying
from ttc.compiler.codegen.skipping import Band, Shares
from ttc.compiler.codegen.slots import fitted, fitting
from ttc.compiler.graph.indexing import read_tensors
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Dst
from ttc.dialects.index import reads, variables
from ttc.dialects.program import Reuse


def loops_of(plan: Plan) -> tuple[tuple[str, ...], tuple[str, ...], frozenset[str]]:
    """All that a schedule takes from a plan: which axes have loops."""
    outer, inner = plan.trips
    several = frozenset(axis for axis, count in plan.counts.items() if count > 1)
    return plan.outer if outer > 1 else (), plan.inner if inner > 1 else (), several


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


def _numbers(load: Node) -> set[int]:
    """Of the tensors that it reads."""
    return {value.index for value in load.op.operands if isinstance(value, BlockArgument)}


class Schedule:
    def __init__(self, dispatch: DispatchOp, plan: Plan, dst_tiles: int) -> None:
        self.tiling, self.dst_tiles = dispatch.tiling, dst_tiles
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
            scope.items = sorted(scope.items, key=lambda item: item.level)[::-1]
            epilogues.fuse(scope)
            # What is computed once is no reason to take all of DST.
            is_once = scope is self.root and any(isinstance(item, Scope) for item in scope.items)
            room = dst_tiles // 2 if is_once else slots
            scope.items = [piece for item in scope.items for piece in fitted(item, room)]
        self.nodes.reverse()
        stages = {node.stage for node in self.nodes if node.stage}
        self.needs_whole_dst = any(
            fitting(s, s.nodes, dst_tiles // 2) < len(s.nodes) for s in stages
        )
        self.recomputes = any(
            isinstance(op, block.ContractOp) and len(nodes) > 1 for op, nodes in self._nodes.items()
        )
        """Whether a product is computed in more than one loop."""
        self.in_rows = [node for node in self.nodes if node.rows]
        self.lengths = {tensor for node in self.nodes if node.free for tensor in node.op.operands}
        """The vectors of which the reader and the writer may each keep a copy."""
        self.lengths.update(read_tensors(dispatch.conditions))
        self.needs_zeros = any(stage.needs_zeros for stage in stages)
        self.buffers = sum(node.buffered for node in self.nodes) + 2 * len(self.lengths)
        self.buffers += self.needs_zeros
        reuse = dispatch.reuse.data if dispatch.reuse else None
        self.is_step = reuse is not None
        # The SFPU would be shared with the math thread of the next program.
        is_alone = not (reuse and reuse.neighbours)
        self.from_pack = epilogues.issued_from_pack(stages) if is_alone else None
        if reuse:
            self._find_early(reuse)

    def _find_early(self, reuse: Reuse) -> None:
        """A step's buffers have room for all that it loads once, or in a sum of the root."""
        loops = (item for item in self.root.items if isinstance(item, Scope))
        sums = (loop for loop in loops if loop.role == "reduced" and not loop.band)
        for node in (node for scope in (self.root, *sums) for node in scope.loads):
            numbers = _numbers(node)
            node.is_early = numbers.issubset(reuse.early)
            node.is_held = node.is_early and reuse.runs > 1 and numbers.issubset(reuse.held)
            node.is_repeated = node.is_early and reuse.runs > 1 and not node.is_held
            lengths = reads(node.band.conditions) if node.is_held and node.band else ()
            if any(length.key not in reuse.held for length in lengths):
                node.band = None  # A later step may need other tiles than the first.
        inner = (node for scope in self.root.walk() if scope.parent for node in scope.loads)
        streams_weights = any(_numbers(n).issubset(reuse.early) and not n.is_early for n in inner)
        for node in self.root.loads:
            node.blocks_weights = streams_weights and not node.is_early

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
            op = underlying(op.value)
        op = underlying(op.source) if isinstance(op, block.TilizeOp) else op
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
        if isinstance(op, block.StoreOp):
            node.band = Band.stored(op)
        elif not isinstance(op, block.ReorderOp | block.ExchangeOp):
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
                node.halo = halo_of(op.access.data, self.tiling, self._several)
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
        own_buffer |= isinstance(op, block.PackOp) and node.format == "bfloat16"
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
        node.args = [self._node(underlying(value), stage.scope) for value in operands]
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
            band = node.band if isinstance(node.op, block.StoreOp) else None
            for item in maps:
                if (item.axes, item.level, item.zeros_outside) == (axes, level, band) and not (
                    item.exchange or item.reorders
                ):
                    return item
            stage = Stage(scope, axes, level, zeros_outside=band)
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
