"""Writes the compute kernel of a schedule."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ttc.compiler.codegen.loops import Loops, Point
from ttc.compiler.codegen.schedule import Node, Scope, Stage
from ttc.compiler.dispatch import sfpu
from ttc.compiler.planning import cost_model
from ttc.dialects import block, elements, tile
from ttc.dialects.block import tiles_of
from ttc.dialects.calls import Arg
from ttc.dialects.index import Expr

_NEGATIVE_ZERO = 0x80000000
_LEAST_FINITE = 0xFF7FFFFF
_POOLS = {"add": "PoolType::SUM", "max": "PoolType::MAX", "min": "PoolType::MIN"}


class Compute:
    def __init__(self, loops: Loops, buffers: Mapping[Node, SSAValue], dst_tiles: int) -> None:
        self.loops, self.code, self.plan = loops, loops.code, loops.plan
        self.buffers, self.dst_tiles = buffers, dst_tiles
        self.arriving: set[Node] = set()
        """Loads of which the current stage waits for each tile by itself."""

    def tile_of(self, node: Node, point: Point) -> Expr:
        position = self.loops.position(node, point)
        if node in self.arriving:
            self.code.call("cb_wait_front", self.buffers[node], position + 1)
        return position

    def run(self, scope: Scope) -> None:
        readers: dict[Node, list[int]] = {}
        for node in self.buffers:
            users = [user for user in node.users if user.stage not in (None, node.stage)]
            if node.scope is scope and users:
                readers[node] = [scope.items.index(scope.item_of(user)) for user in users]
        for position, item in enumerate(scope.items):
            for node in (node for node, at in readers.items() if min(at) == position):
                if node.pieces(self.plan) > 1:
                    self.arriving.add(node)
                else:
                    self._signal("cb_wait_front", node)
            if isinstance(item, Scope):
                self._loop(item)
            elif item.reduction is None:
                self._map(item)
            elif isinstance(item.reduction.op, block.DstReduction):
                self._reduce_across(item, item.reduction)
            else:
                self._contract(item, item.reduction)
            self.arriving.clear()
            for node in (node for node, at in readers.items() if max(at) == position):
                if not isinstance(node.op, block.CarryOp):
                    self._signal("cb_pop_front", node)

    def _signal(self, call: str, node: Node) -> None:
        self.code.call(call, self.buffers[node], node.tiles(self.plan))

    def _loop(self, scope: Scope) -> None:
        stages = [item for item in scope.items if isinstance(item, Stage)]
        carried = [s.reduction for s in stages if s.reduction and s.reduction.is_carried]
        for node in carried:
            self._signal("cb_reserve_back", node)
            if isinstance(node.op, block.DstReduction):
                with self.loops.tiles(node.axes) as point, self._registers(point) as registers:
                    registers.pack(node, registers.fill(_identity(node.op)))
                self._signal("cb_push_back", node)
        with self.loops.blocks(scope):
            self.run(scope)
        for node in carried:
            if not isinstance(node.op, block.DstReduction):
                self._signal("cb_push_back", node)
            elif isinstance(node.op, block.CarryOp):
                self._signal("cb_wait_front", node)
                self._signal("cb_pop_front", node)

    @contextmanager
    def _registers(self, point: Point) -> Iterator["Registers"]:
        registers = Registers(self, point, is_clean=True)
        self.code.call("tile_regs_acquire")
        yield registers
        self.code.call("tile_regs_commit")
        self.code.call("tile_regs_wait")
        for slot, node, position in registers.packs:
            if node.is_streamed:
                self.code.call("cb_reserve_back", self.buffers[node], 1)
                clamps = isinstance(node.op, block.StoreOp) and node.op.relu is not None
                if clamps:
                    self.code.call("pack_relu_config", 1)
                self.code.call("pack_tile", slot, self.buffers[node])
                if clamps:
                    self.code.call("pack_relu_config", 0)
                self.code.call("cb_push_back", self.buffers[node], 1)
            else:
                self.code.call("pack_tile", slot, self.buffers[node], position, template="true")
        self.code.call("tile_regs_release")

    def _map(self, stage: Stage) -> None:
        buffered = [node for node in stage.nodes if node.buffered and not node.is_streamed]
        for node in buffered:
            self._signal("cb_reserve_back", node)
        with self.loops.tiles(stage.axes) as point, self._registers(point) as registers:
            registers.compute(stage.nodes, stage)
        for node in buffered:
            self._signal("cb_push_back", node)

    def _reduce_across(self, stage: Stage, node: Node) -> None:
        assert isinstance(node.op, block.DstReduction)
        carried = node.is_carried
        call, template = sfpu.binary(node.op.fn.data, tiles_of(node.op.result).dtype)
        if carried:
            self._signal("cb_wait_front", node)
        self._signal("cb_reserve_back", node)
        with self.loops.tiles(node.axes) as point, self._registers(point) as outer:
            if isinstance(node.op, block.PoolOp):
                total = outer.pool(node, stage)
                if carried:
                    self.code.call(call, total, outer.load(node), total, template=template)
            else:
                total = outer.load(node) if carried else outer.fill(_identity(node.op))
                with self.loops.tiles(stage.over) as within:
                    inner = Registers(self, {**point, **within})
                    inner.compute(stage.nodes[:-1], stage)
                    for decay in node.args[1:]:
                        self.code.call("mul_binary_tile", total, inner.read(decay), total)
                    self.code.call(call, total, inner.read(node.args[0]), total, template=template)
            outer.pack(node, total)
        self._signal("cb_push_back", node)
        if carried:
            self._signal("cb_pop_front", node)

    def _contract(self, stage: Stage, node: Node) -> None:
        """Partial sums add up in L1, in f32, when the summed axes take more than one block."""
        code, loops, (lhs, rhs) = self.code, self.loops, node.args
        carried = node.is_carried
        down, across = cost_model.product_axes(node)
        sizes = [self.plan.blocks[axis] if axis else 1 for axis in (down, across)]
        rows, columns = cost_model.subblock(sizes[0], sizes[1], self.dst_tiles // 2)
        # An operand that is the same for every row of the result has its one tile read again.
        stride = loops.position(lhs, {down or "": Expr(1)}).constant
        if carried:
            code.call("pack_reconfig_l1_acc", loops.trip.clamp(0, 1))
        else:
            self._signal("cb_reserve_back", node)
        strides = {down or "": rows, across or "": columns}
        with loops.tiles(node.axes, strides) as point, self._registers(point) as registers:
            with loops.tiles(stage.over) as within:
                at = {**point, **within}
                tiles = [self.tile_of(operand, at) for operand in (lhs, rhs)]
                operands: list[Arg] = [self.buffers[lhs], self.buffers[rhs], *tiles, 0]
                if isinstance(node.op, block.ContractOp):
                    shape = (int(node.op.transposed), columns, rows, stride if rows > 1 else 1)
                    code.call("matmul_block", *operands, *shape)
                else:
                    code.call("mul_tiles", *operands)
            for slot in range(rows * columns):
                moves = {down: slot // columns, across: slot % columns}
                at = {axis: step + moves.get(axis, 0) for axis, step in point.items()}
                registers.packs.append((slot, node, loops.position(node, at)))
        if carried:
            code.call("pack_reconfig_l1_acc", 0)
        else:
            self._signal("cb_push_back", node)


def _identity(op: block.DstReduction) -> int:
    if isinstance(op, block.CarryOp):
        return _LEAST_FINITE
    dtype = tiles_of(op.result).dtype
    return elements.to_word(elements.identity(op.fn.data, dtype), dtype)


class Registers:
    """What DST holds for one tile of a stage."""

    def __init__(self, compute: Compute, point: Point, is_clean: bool = False) -> None:
        self.is_clean = is_clean
        """Whether DST is as it was acquired: all zeros."""
        self.code, self.loops, self.buffers = compute.code, compute.loops, compute.buffers
        self.point, self.tile_of = point, compute.tile_of
        self.slots: dict[Node, SSAValue] = {}
        self.uses: Counter[Node] = Counter()
        self.packs: list[tuple[Arg, Node, Arg]] = []

    def compute(self, nodes: list[Node], stage: Stage) -> None:
        for node in nodes:
            self.uses[node] = node.buffered + sum(user.stage is stage for user in node.users)
            self.slots[node] = self._compute(node)
            if node.buffered:
                self.pack(node, self.slots[node])

    def pack(self, node: Node, slot: SSAValue) -> None:
        self.packs.append((slot, node, self.loops.position(node, self.point)))

    def _slot(self) -> SSAValue:
        self.is_clean = False
        op = tile.SlotOp.make(types=[i32])
        self.code.add(op)
        return op.results[0]

    def fill(self, word: Arg) -> SSAValue:
        slot = self._slot()
        self.code.call("fill_tile_int", slot, word, template="DataFormat::Int32")
        return slot

    def load(self, node: Node, call: str = "copy_tile") -> SSAValue:
        if isinstance(node.op, block.SplatOp):
            return self.fill(elements.to_word(node.op.value.data, tiles_of(node.op.result).dtype))
        if node.free and node.transfer is not None:
            return self.fill(node.transfer.offset.substitute(self.loops.steps(self.point)))
        is_clean, slot = self.is_clean, self._slot()
        self.code.call(call, self.buffers[node], self.tile_of(node, self.point), slot)
        shifted = all(
            isinstance(user.op, block.MapOp) and user.op.fn.data == "shl" for user in node.users
        )
        if node.format == "uint16" and not (is_clean or shifted):
            # The unpacker writes the low half of each word, and leaves the other as it was.
            self.code.call("bitwise_and_tile", slot, 0xFFFF, template="DataFormat::UInt32")
        return slot

    def read(self, node: Node) -> SSAValue:
        if node not in self.slots:
            return self.load(node)
        self.uses[node] -= 1
        return self.slots[node]

    def take(self, node: Node) -> SSAValue:
        """A slot with the node's value that may be overwritten."""
        slot = self.read(node)
        if not self.uses[node]:
            return slot
        copy = self._slot()
        self.code.call("copy_dest_values", slot, copy, template="DataFormat::Int32")
        return copy

    def _compute(self, node: Node) -> SSAValue:
        op, source = node.op, node.args[0]
        if isinstance(op, block.MapOp):
            return self._map(node, op)
        if isinstance(op, block.MaskOp):
            return self._mask(*node.args)
        if isinstance(op, block.EltwiseOp):
            slot, call = self._slot(), f"{op.fn.data}_tiles{'_bcast_rows' * op.repeats_row}"
            tiles = [self.tile_of(arg, self.point) for arg in node.args]
            self.code.call(call, *(self.buffers[arg] for arg in node.args), *tiles, slot)
            return slot
        if isinstance(op, block.BroadcastOp):
            return self._broadcast(source, tiles_of(op.source).dims, tiles_of(op.result).dims)
        if isinstance(op, block.TransposeOp):
            if source.buffered and source not in self.slots:
                return self.load(source, "transpose_tile")
            return self._transposed(self.take(source))
        if isinstance(op, block.ReduceWithinOp):
            return self._reduce_within(op, self.take(source))
        if node.format != "uint16":
            # Packing leaves the slot as it is, so nothing may overwrite it from here on.
            self.uses[source] += source in self.slots
            return self.read(source)
        slot = self.take(source)
        self.code.call("typecast_tile", slot, template=sfpu.typecast("uint32", "uint16"))
        return slot

    def _map(self, node: Node, op: block.MapOp) -> SSAValue:
        first, *others = sfpu.instructions(op)
        nodes = dict(zip(op.args, node.args, strict=True))
        operands = [nodes[value] for value in first.operands]
        if len(operands) == 1:
            result = self.take(operands[0])
            others.insert(0, first)
        else:
            loaded: dict[Node, SSAValue] = {}
            for operand in operands:
                if operand in self.slots or operand not in loaded:
                    loaded[operand] = self.read(operand)
            dead = [slot for operand, slot in loaded.items() if not self.uses[operand]]
            result = dead[0] if dead else self._slot()
            slots = [loaded[operand] for operand in operands]
            self.code.call(first.call, *slots, result, template=first.template)
        for step in others:
            constant = () if step.constant is None else (step.constant,)
            self.code.call(step.call, result, *constant, template=step.template)
        return result

    def _mask(self, value: Node, place: Node, bound: Node, fill: Node) -> SSAValue:
        assert place.transfer is not None and bound.transfer is not None
        slot = self.take(value)
        limit = bound.transfer.offset.substitute(self.loops.steps(self.point))
        with self.code.when([place.transfer.offset.low - limit], holds=False):
            passes, int32 = self.load(place), "DataFormat::Int32"
            self.code.call("ge_int_tile", passes, self.load(bound), passes, template=int32)
            self.code.call("where_tile", passes, slot, self.load(fill), slot, template=int32)
        return slot

    def pool(self, node: Node, stage: Stage) -> SSAValue:
        """The maximum of one block, in the first row."""
        slot, (source, ones) = self._slot(), node.args
        along_rows = tiles_of(node.op.operands[0]).dims[1:] != tiles_of(node.op.results[0]).dims
        template = f"PoolType::MAX, ReduceDim::REDUCE_{'ROW' if along_rows else 'COL'}"
        with self.loops.tiles(stage.over) as within:
            position = self.tile_of(source, {**self.point, **within})
            buffers = self.buffers[source], self.buffers[ones]
            self.code.call("reduce_tile", *buffers, position, 0, slot, template=template)
        self.code.call("reduce_uninit")
        return self._transposed(slot) if along_rows else slot

    def _transposed(self, slot: SSAValue) -> SSAValue:
        self.code.call("transpose_dest", slot, template="true")
        return slot

    def _repeat_row(self, slot: SSAValue) -> SSAValue:
        # Only the row form keeps a NaN from spreading to other rows. Adding -0 changes nothing.
        result = self.fill(_NEGATIVE_ZERO)
        self.code.call("sfpu_add_bcast_row", result, slot)
        return result

    def _broadcast(self, source: Node, given: tuple[str, ...], dims: tuple[str, ...]) -> SSAValue:
        slot = self._repeat_row(self.read(source))
        if given == dims[1:] and given:
            return slot
        slot = self._transposed(slot)
        fills_tile = len(dims) == 2 or self._is_page(dims)
        return self._repeat_row(slot) if fills_tile and not given else slot

    def _reduce_within(self, op: block.ReduceWithinOp, slot: SSAValue) -> SSAValue:
        tiles = tiles_of(op.source)
        template = f"{_POOLS[op.fn.data]}, {sfpu.format_argument(tiles.dtype)}"
        if len(tiles.dims) == 2 or self._is_page(tiles.dims):
            self.code.call("sfpu_reduce", slot, template=template)
        if len(tiles.dims) == 1:
            self.code.call("sfpu_reduce", self._transposed(slot), template=template)
        return slot

    def _is_page(self, dims: tuple[str, ...]) -> bool:
        return self.loops.tiling[dims[0]][1] == block.PAGE
