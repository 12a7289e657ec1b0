"""Where and when each value of a nest is computed. All three kernels follow from this.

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
from ttc.compiler.codegen.transfers import Transfer
from ttc.compiler.dispatch import sfpu
from ttc.compiler.dispatch.builder import is_renaming
from ttc.compiler.planning.placement import tensor_of
from ttc.compiler.planning.plan import Split
from ttc.dialects import program
from ttc.dialects.index import variables
from ttc.dialects.program import field_of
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
    held: bool = False
    """Whether it has a circular buffer."""
    free: bool = False
    """One number all over a tile, which is filled in wherever it is needed."""

    window: transfers.Window | None = None

    def sizes(self, split: Split) -> list[int]:
        """The tiles of its block along each axis. Overlapping windows share theirs."""
        sizes = [split.blocks[axis] for axis in self.axes]
        if self.window:
            position, tap = self.axes.index(self.window.position), self.axes.index(self.window.tap)
            sizes[tap] += (sizes[position] - 1) * self.window.stride
            sizes[position] = 1
        return sizes

    def tiles(self, split: Split) -> int:
        return math.prod(self.sizes(split)) if self.window else split.tiles(self.axes)

    @property
    def format(self) -> str:
        op = self.op
        if isinstance(op, program.LoadOp | program.StoreOp):
            value = op.result if isinstance(op, program.LoadOp) else op.value
            tensor = tensor_of(op.tensor)
            dtype = tensor.dtype
            if tensor.block_format:
                return tensor.block_format
            if dtype == "bf16":
                return "uint16" if field_of(value).dtype == "ui32" else "bfloat16"
        else:
            dtype = field_of(op.results[0]).dtype
        packed = isinstance(op, program.PackOp) and dtype == "bf16"
        return "bfloat16" if packed else sfpu.format_of(dtype)

    @cached_property
    def tile_bytes(self) -> int:
        return FORMATS[self.format].tile_bytes

    @property
    def element_bytes(self) -> int:
        return self.tile_bytes // program.PAGE

    @property
    def feeds_matrix_unit(self) -> bool:
        return any(isinstance(user.op, program.MATRIX_OPS) for user in self.users)

    @property
    def cached_tensors(self) -> list[SSAValue]:
        """The tensors that it reaches an element at a time."""
        op = self.op
        assert isinstance(op, program.LoadOp | program.StoreOp | program.IndexOp) and self.transfer
        by_element = self.transfer.is_cached and not isinstance(op, program.IndexOp)
        return [op.operands[0], *op.indices] if by_element else list(op.indices)

    @property
    def is_passed_on(self) -> bool:
        """Whether this is a store of a load's own circular buffer, which compute never sees."""
        return isinstance(self.op, program.StoreOp) and self.stage is None

    @property
    def is_streamed(self) -> bool:
        """Whether this is a store that takes each tile as soon as compute has made it."""
        return isinstance(self.op, program.StoreOp) and self.stage is not None

    @cached_property
    def meanwhile(self) -> "Scope | None":
        """The sum that runs before this load is needed, during which it can be read."""
        scope = self.scope
        if any(user.stage is None for user in self.users):
            return None
        first = min(scope.items.index(scope.item_of(user)) for user in self.users)
        loops = [item for item in scope.items[:first] if isinstance(item, Scope)]
        # A reduction that hides one of its axes would move it to another block.
        free = loops and loops[-1].role == "reduced" and set(self.axes).isdisjoint(loops[-1].axes)
        return loops[-1] if free else None

    def pieces(self, split: Split) -> int:
        """In how many pieces a load's block arrives, so that its first stage can start on one."""
        tiles, op = self.tiles(split), self.op
        if not (isinstance(op, program.LoadOp) and self.transfer and self.transfer.mode == "tile"):
            return 1
        if op.multicast or op.fill or self.window or self.meanwhile or tiles < 2 * _LEAST_PIECE:
            return 1
        if any(
            user.stage is None or isinstance(user.op, program.ContractOp) for user in self.users
        ):
            return 1
        if not all(isinstance(self.scope.item_of(user), Stage) for user in self.users):
            return 1
        return max(n for n in range(1, tiles // _LEAST_PIECE + 1) if tiles % n == 0)

    def chunk(self, split: Split) -> int:
        """The tiles that leave a store's circular buffer together.

        A product's large block goes a row at a time, which leaves more of L1 for its sums.
        """
        tiles, row = self.tiles(split), split.tiles(self.axes[-1:])
        alone = self.is_streamed and len(self.scope.stores) == 1
        sums = any(isinstance(item, Scope) for item in self.scope.items)
        return row if alone and sums and tiles > _LARGE_STORE and row >= _LONG_ROW else tiles

    def pages(self, split: Split) -> int:
        tiles = self.tiles(split)
        if self.is_streamed and (chunk := self.chunk(split)) < tiles:
            return 2 * chunk
        return tiles * self.depth

    @property
    def is_carried(self) -> bool:
        """Whether each trip of a loop adds to it."""
        in_loop = self.stage is not None and self.stage.scope is not self.scope
        return in_loop or isinstance(self.op, program.CarryOp)

    @property
    def depth(self) -> int:
        """The blocks in its circular buffer."""
        if isinstance(self.op, program.Folding) and self.is_carried:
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

    def trips(self, split: Split) -> int:
        if self.role in ("outer", "inner"):
            return split.trips[self.role == "inner"]
        return split.count(self.axes)

    def item_of(self, node: Node) -> "Stage | Scope":
        """The item of this scope that computes `node`."""
        assert node.stage is not None
        item: Stage | Scope = node.stage
        while (parent := item.scope if isinstance(item, Stage) else item.parent) is not self:
            assert parent is not None
            item = parent
        return item


def loops_of(split: Split) -> tuple[tuple[str, ...], tuple[str, ...], frozenset[str]]:
    """All that a schedule takes from a split: which axes have loops."""
    outer, inner = split.trips
    several = frozenset(axis for axis, count in split.counts.items() if count > 1)
    return split.outer if outer > 1 else (), split.inner if inner > 1 else (), several


def _underlying(value: SSAValue) -> Operation:
    op = value.owner
    assert isinstance(op, Operation)
    return _underlying(op.operands[0]) if is_renaming(op) else op


def _running_axes(nest: program.NestOp) -> dict[Operation, frozenset[str]]:
    """The axes with whose blocks each value changes, though it has no tile for their steps."""
    running: dict[Operation, frozenset[str]] = {}
    for op in nest.body.ops:
        owners = [owner for value in op.operands if isinstance(owner := value.owner, Operation)]
        axes = frozenset[str]().union(*(running[owner] for owner in owners))
        if isinstance(op, program.Reduction):
            starts = op.per_block is not None or isinstance(op, program.CarryOp)
            axes = axes.union(op.reduced) if starts else axes.difference(op.reduced)
        running[op] = axes
    return running


class Schedule:
    def __init__(self, nest: program.NestOp, split: Split, dst_tiles: int) -> None:
        self.tiling = nest.tiling
        outer, inner, self._several = loops_of(split)
        self.root = scope = Scope(None, "root")
        if outer:
            scope = self._nested(scope, Scope(scope, "outer", outer))
        if inner:
            scope = self._nested(scope, Scope(scope, "inner", inner))
        self._running = _running_axes(nest)
        self._nodes: dict[Operation, dict[Scope, Node]] = {}
        self.nodes: list[Node] = []
        for op in reversed(nest.body.block.ops):
            if isinstance(op, program.StoreOp):
                self._node(op, scope)
            for node in self._nodes.get(op, {}).values():
                self._place(node)
        for scope in self.root.walk():
            scope.loads.reverse()
            scope.stores.reverse()
            items = sorted(scope.items, key=lambda item: item.level)[::-1]
            scope.items = [piece for item in items for piece in _fitted(item, dst_tiles)]
        self.nodes.reverse()

    @staticmethod
    def _nested(parent: Scope, scope: Scope) -> Scope:
        parent.items.append(scope)
        return scope

    def _node(self, op: Operation, scope: Scope) -> Node:
        if isinstance(op, program.StoreOp):
            axes = self._stepping(variables(op.access.data.exprs))
        else:
            axes = field_of(op.results[0]).axes
        bound = self._running[op].union(axes)
        while scope.parent is not None and bound.isdisjoint(scope.axes):
            scope = scope.parent
        found = self._nodes.setdefault(op, {})
        if scope not in found:
            found[scope] = Node(op, scope, axes)
            if isinstance(op, program.LoadOp | program.StoreOp | program.IndexOp):
                found[scope].transfer = transfers.of_op(op, self.tiling)
        return found[scope]

    def _stepping(self, axes: Collection[Hashable]) -> tuple[str, ...]:
        return tuple(
            a for a, (extent, width) in self.tiling.items() if a in axes and extent > width
        )

    def _place(self, node: Node) -> None:
        """Give `node` its stage. Those of its users are known."""
        op = node.op
        self.nodes.append(node)
        uniform = isinstance(op, program.IndexOp) and node.transfer and node.transfer.is_uniform
        if isinstance(op, program.SplatOp) or uniform:
            node.free = True
            return
        if isinstance(op, program.LoadOp | program.IndexOp):
            node.held = True
            node.scope.loads.append(node)
            if isinstance(op, program.LoadOp) and not any(u.is_streamed for u in node.users):
                node.window = transfers.window_of(op.access.data, self.tiling, self._several)
            if _can_pass_on(node):
                [store] = node.users
                assert store.stage is not None
                store.stage.nodes.remove(store)
                store.stage, store.held = None, False
            return
        stages = {user.stage for user in node.users}
        stage = stages.pop() if len(stages) == 1 else None
        own_buffer = isinstance(op, program.Reduction) or node.feeds_matrix_unit
        # A product is added to its slot, and only one that has just been acquired is zero.
        own_buffer |= isinstance(op, program.EltwiseOp) and bool(stage and stage.reduction)
        if own_buffer or not stage or (stage.scope, stage.axes) != (node.scope, node.axes):
            node.held = True
            stage = self._stage(node)
        node.stage = stage
        stage.nodes.append(node)
        operands = [op.value] if isinstance(op, program.StoreOp) else op.operands
        node.args = [self._node(_underlying(value), stage.scope) for value in operands]
        for arg in node.args:
            arg.users.append(node)
        if isinstance(op, program.StoreOp):
            node.scope.stores.append(node)
        if isinstance(op, program.ContractOp):
            # The matrix unit takes the right operand's tiles for adjacent columns in a row.
            rhs, columns = node.args[1], field_of(op.result).lanes[-1]
            rhs.axes = tuple(sorted(rhs.axes, key=lambda axis: axis == columns))

    def _stage(self, node: Node) -> Stage:
        scope, axes = node.scope, self._stepping(node.axes)
        level = max((scope.item_of(user).level + 1 for user in node.users), default=0)
        if not isinstance(node.op, program.Reduction):
            maps = (item for item in scope.items if isinstance(item, Stage) and not item.reduction)
            for item in maps:
                if (item.axes, item.level) == (axes, level):
                    return item
            stage = Stage(scope, axes, level)
        elif isinstance(node.op, program.CarryOp):
            # Its users must have the old value before it is brought up to date.
            stage = Stage(scope, axes, -1, reduction=node)
        else:
            looping = tuple(axis for axis in node.op.reduced if axis in self._several)
            if looping and node.op.per_block is None:
                scope, level = self._loop(scope, looping, level), 0
            over = () if isinstance(node.op, program.MergeOp) else node.op.reduced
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


def _can_pass_on(load: Node) -> bool:
    store = load.users[0]
    if len(load.users) > 1 or not isinstance(store.op, program.StoreOp):
        return False
    same = load.format == store.format or load.element_bytes == store.element_bytes == 4
    return same and load.axes == store.axes and store.op.relu is None


def _fitted(item: Stage | Scope, dst_tiles: int) -> Iterator[Stage | Scope]:
    """Order a stage's nodes, and cut it wherever DST would overflow."""
    if isinstance(item, Scope):
        yield item
        return
    nodes = _ordered(item)
    while (count := _fitting(nodes, dst_tiles - (item.reduction is not None))) < len(nodes):
        first = Stage(item.scope, item.axes, item.level, nodes[:count])
        nodes = nodes[count:]
        for node in first.nodes:
            node.stage = first
        for node in first.nodes:
            node.held |= any(user.stage is not first for user in node.users)
        yield first
    item.nodes = nodes
    if nodes:
        yield item


def _ordered(stage: Stage) -> list[Node]:
    """Depth first, the deeper operand before the other, which keeps few values alive."""
    heights: dict[Node, int] = {}
    for node in reversed(stage.nodes):
        heights[node] = 1 + max((heights.get(arg, 0) for arg in node.args), default=0)
    order = {node: None for node in stage.nodes if isinstance(node.op, program.EltwiseOp)}
    todo = [node for node in stage.nodes if node.held]
    while todo:
        waiting = [arg for arg in todo[-1].args if arg in heights and arg not in order]
        if waiting:
            todo.append(max(waiting, key=heights.__getitem__))
        else:
            order[todo.pop()] = None
    return list(order)


def _fitting(nodes: list[Node], slots: int) -> int:
    """How many of `nodes` can be computed before DST is full."""
    live: dict[Node, int] = {}
    for count, node in enumerate(nodes):
        # Each operand from elsewhere is copied in, and one more slot takes the result.
        copied = sum(arg not in live for arg in node.args) - isinstance(node.op, program.MaskOp)
        if count and len(live) + copied + 1 > slots:
            return count
        for arg in node.args:
            if arg in live:
                live[arg] -= 1
                if not live[arg] and not arg.held:
                    del live[arg]
        live[node] = len(node.users)
    return len(nodes)
