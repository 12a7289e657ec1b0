"""Writes the schedule of each dispatch as IR: circular buffers, and loops over blocks.

Expects dispatches as assign-cores leaves them. Leaves `program.kernels` with a `program.schedule`,
which holds every decision of the plan. No later pass needs the dispatch or its axes.

    %0 = block.load(%x)             scf.for %i_block = ... {
    %1 = block.map "exp"(%0)   =>     cb.read(%x, %cb_in0, %i_block * 4)
    block.store(%y, %1)               block.stage() do { cb.unpack, block.map "exp", cb.pack }
                                      cb.write(%y, %cb_out0, %i_block * 4)
                                    }
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, i32
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.codegen.bounds import somewhere
from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.loops import Loops, name_tensors, replace_dispatch
from ttc.compiler.codegen.memory import FILL_BYTES
from ttc.compiler.codegen.nodes import Node, Scope, Stage
from ttc.compiler.codegen.schedule import Schedule
from ttc.compiler.codegen.skipping import Band
from ttc.compiler.dispatch import sfpu
from ttc.compiler.dispatch.builder import dispatches, is_renaming
from ttc.compiler.planning import cost_model
from ttc.compiler.planning.placement import PREFETCH_BYTES, l1_for_buffers, tensor_of
from ttc.dialects import block, cb, elements, program
from ttc.dialects.block import tiles_of
from ttc.dialects.calls import Arg
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.dialects.index import Access, Expr, linearize, var
from ttc.dialects.program import Role, RoleAttr
from ttc.dialects.syntax import erase_unused
from ttc.hardware.cards import CARDS, Card

M = TypeVar("M", bound=cb.MoveOp)
_LEAST_FINITE = 0xFF7FFFFF


def _identity(op: block.DstReduction) -> int:
    if isinstance(op, block.CarryOp):
        return _LEAST_FINITE
    dtype = tiles_of(op.result).dtype
    return elements.to_word(elements.identity(op.fn.data, dtype), dtype)


class TileLoops:
    def __init__(self, dispatch: DispatchOp, card: Card) -> None:
        self.card, self.grid, self.tiling = card, dispatch.grid_size, dispatch.tiling
        self.tensors = dispatch.body.block.args
        self.code = Code(Block(arg_types=[i32, i32]))
        x, y = self.code.top.args
        x.name_hint, y.name_hint = "xy"
        self.loops = Loops(self.code, dispatch, [var(x, self.grid[0]), var(y, self.grid[1])])
        for condition in dispatch.conditions:
            self.code.add(program.LeaveOp.make([-condition.clamp(-1, 0), 1]))
        self.plan = self.loops.plan
        self.schedule = Schedule(dispatch, self.plan, dispatch.dst_tiles(card))
        self.reads: dict[Node, cb.ReadOp] = {}
        self.labels: Counter[str] = Counter()
        self.buffers = {node: self._buffer(node) for node in self.schedule.nodes if node.buffered}
        self.zeros = (
            [cb.BufferOp.named("cb_zeros", "bfloat16", 1)] if self.schedule.needs_zeros else []
        )

    def write(self, l1_bytes: int) -> list[Operation]:
        for buffer in self.zeros:
            body, type = StageBuilder(self, ()), block.TilesType(block.Tiles("f32", (), ()))
            body.block.add_op(zero := block.FillOp.make([0], [type]))
            body.block.add_op(cb.PackOp.make([buffer.result, 0, *zero.results]))
        self._scope(self.schedule.root)
        self._share(l1_bytes - sum(buffer.size_bytes for buffer in self.zeros))
        erase_unused(self.code.top)
        buffers = [*self.buffers.values(), *self.zeros]
        return [*buffers, program.ScheduleOp.make(regions=[Region(self.code.top)])]

    def _label(self, stem: str) -> str:
        self.labels[stem] += 1
        return f"{stem}{self.labels[stem] - 1}"

    def _buffer(self, node: Node) -> cb.BufferOp:
        op = node.op
        if isinstance(op, block.LoadOp | block.StoreOp):
            stem = f"cb_{op.tensor.name_hint}"
            label = self._label(f"{stem}_again") if self.labels[stem] else stem
            self.labels[stem] += 1
        elif isinstance(op, block.MapOp | block.EltwiseOp | block.ReduceWithinOp):
            label = self._label(f"cb_{op.fn.data}")
        else:
            label = self._label(f"cb_{op.name.split('.')[1]}")
        exact = bool(node.users) and not node.feeds_matrix_unit
        return cb.BufferOp.named(label, node.format, node.pages(self.plan), exact)

    def _scope(self, scope: Scope) -> None:
        for node in scope.loads:
            self._read(node)
        if band := scope.band:
            steps = self.needed(band, var("step", self.plan.blocks[band.axis]))
            self.code.add(block.NeededOp.make(somewhere(steps, ["step"])))
        for item in scope.items:
            if isinstance(item, Stage):
                self._stage(item)
                continue
            for stage in item.items:
                total = stage.reduction if isinstance(stage, Stage) else None
                if total and total.is_carried and isinstance(total.op, block.DstReduction):
                    start = StageBuilder(self, total.axes)
                    start.pack(total, start.add(block.FillOp, [_identity(total.op)], total))
            with self.loops.blocks(item):
                self._scope(item)
        for node in scope.stores:
            self._write(node)

    def needed(self, band: Band, step: Expr) -> list[Expr]:
        conditions = band.at(self.loops.origins, step, self.plan)
        return [condition.reading(self.tensors) for condition in conditions]

    def _move(
        self,
        kind: type[M],
        node: Node,
        subjects: Sequence[SSAValue],
        sizes: Mapping[str, int],
        point: Mapping[str, Expr],
    ) -> M:
        op = node.op
        assert isinstance(op, block.LoadOp | block.IndexOp | block.StoreOp)
        tiles = op.value if isinstance(op, block.StoreOp) else op.result
        used = (*tiles_of(tiles).dims, *(str(dim.key) for dim in op.access.data.domain))
        sizes = {axis: 1 for axis in used if axis not in sizes} | dict(sizes)
        tile_sizes = tuple(self.tiling[axis][1] for axis in sizes)
        shape = cb.ShapeAttr(cb.Shape(tuple(sizes), tuple(sizes.values()), tile_sizes))
        steps = [self.loops.origins[axis] + point.get(axis, 0) for axis in sizes]
        move = kind.make([*subjects, *steps], access=op.access, tiles=tiles.type, shape=shape)
        move.set(rows=op.properties.get("rows"))
        self.code.add(move)
        return move

    def _read(self, node: Node) -> None:
        op, plan, tiles = node.op, self.plan, node.tiles(self.plan)
        sizes = dict(zip(node.axes, node.sizes(plan), strict=True))
        if band := node.band_read("multicast" in op.properties):
            sizes = dict.fromkeys(sorted(band.axes.difference(sizes)), 1) | sizes
        read = self._move(cb.ReadOp, node, [*op.operands, self.buffers[node].result], sizes, {})
        self.reads[node] = read
        if band and sizes.get(band.across or "", 1) == 1:
            steps = {axis: var(axis, 2 * plan.counts[axis] * n) for axis, n in plan.blocks.items()}
            read.set(needed=Access.over([steps[band.axis]], band.at(steps, Expr(), plan)))
        side = op.multicast.data if isinstance(op, block.LoadOp) and op.multicast else None
        by_writer = node.is_cached_vector and 1 in plan.work_grid
        by_writer |= plan.writer_sends(side, self.grid, node.axes)
        by_writer |= not side and self._is_in_l1(node) and node.is_held_last(plan)
        read.set(kernel=Role.WRITER if by_writer else Role.READER)
        read.set(early=node.is_early, held=node.is_held)
        read.set(index=isinstance(op, block.IndexOp), fill=op.properties.get("fill"))
        read.set(halo=node.halo.tap if node.halo else None, short_lines=node.short_lines(plan) > 0)
        if side:
            line = cb.Multicast.ROW if by_writer else cb.Multicast.COLUMN
            read.set(multicast=cb.Multicast.ALL if 1 in plan.work_grid else line)
            if (senders := plan.senders(side, node.scope.trips(plan))) > 1 and not node.is_early:
                read.set(senders=senders)
        elif (loop := node.prefetched_in) and cost_model.is_direct(node, self.card):
            loops = [item for item in node.scope.items if isinstance(item, Scope)]
            read.set(prefetch=loops.index(loop), count=-(-tiles // loop.trips(plan)))
        elif (pieces := node.pieces(plan)) > 1:
            read.set(count=tiles // pieces)

    @staticmethod
    def _is_in_l1(node: Node) -> bool:
        return isinstance(node.op, block.LoadOp) and bool(tensor_of(node.op.tensor).l1_grid)

    def _share(self, l1_bytes: int) -> None:
        """A writer with little to do reads half of the slow tiles, as far as L1 has room."""
        card, reads = self.card, self.reads
        moved = [node for node in self.schedule.nodes if node.transfer and not node.free]
        slow = [node for node in moved if node.transfer and node.transfer.is_slow]
        own = {node for node, op in reads.items() if op.kernel == RoleAttr(Role.WRITER)}
        if any(node not in reads for node in slow) or any(reads[node].multicast for node in own):
            return
        staging = {node: cost_model.staging_bytes(node, card) for node in reads}
        cached = {tensor for node in moved for tensor in node.cached_tensors}
        l1_bytes -= sum(buffer.size_bytes for buffer in self.buffers.values())
        l1_bytes -= sum(
            staging[node] * op.tile_count + 2 * FILL_BYTES for node, op in reads.items()
        )
        l1_bytes -= 2 * sum(cost_model.cache_bytes(tensor_of(t)) for t in cached)
        l1_bytes -= cost_model.SCRATCH_BYTES * (1 + len(self.schedule.lengths))
        sent = [op.tile_count * op.buffer.page_bytes for op in reads.values() if op.senders]
        l1_bytes -= sum(sent)
        buffers = card.circular_buffers - self.schedule.buffers - len(sent) - 2
        tiles = Counter[Scope]()
        for node in slow:
            read = reads[node]
            if node in own or read.index or read.multicast or read.count or read.early:
                continue
            if any(other.scope is node.scope and other.is_held_last(self.plan) for other in own):
                continue
            if staging[node] and not (node.transfer and node.transfer.is_picked):
                continue
            count = (tiles[node.scope] + read.tile_count) // 2 - tiles[node.scope] // 2
            count -= count % node.width(self.plan) if node.rows else 0
            tiles[node.scope] += read.tile_count
            # The writer reads in two places, each with staging of its own.
            size = count * node.tile_bytes + 2 * staging[node] * read.tile_count
            if buffers > 0 and count > 0 and size <= l1_bytes:
                read.set(shared=count)
                buffers, l1_bytes = buffers - 1, l1_bytes - size

    def _write(self, node: Node) -> None:
        op, sizes = node.op, {axis: self.plan.blocks[axis] for axis in node.axes}
        assert isinstance(op, block.StoreOp)
        buffer = self.buffers[node.args[0] if node.is_passed_on else node].result
        by_rows = node.chunk(self.plan) < node.tiles(self.plan)
        with self.code.tiles({axis: sizes.pop(axis) for axis in node.axes[:-1] if by_rows}) as row:
            write = self._move(cb.WriteOp, node, [op.tensor, buffer, *op.indices], sizes, row)
            write.set(in_place=op.in_place)

    def _stage(self, stage: Stage) -> None:
        last, resumes = stage.reduction, []
        if last and last.is_carried:
            is_started = isinstance(last.op, block.DstReduction)
            resumes = [Expr(1) if is_started else self.loops.trip.clamp(0, 1)]
        packed = stage.epilogue[-1] if stage.epilogue else last
        body = StageBuilder(self, packed.axes + stage.over if packed else stage.axes, *resumes)
        for band in stage.bands:
            conditions = self.needed(band, body.point[band.axis])
            body.block.add_op(block.NeededOp.make(conditions, axis=band.axis))
        if stage.epilogue:
            body.multiply(stage)
            return
        for node in stage.nodes:
            body.compute(node)


class StageBuilder:
    """Fills a new `block.stage`."""

    def __init__(self, outer: TileLoops, axes: Sequence[str], *resumes: Expr) -> None:
        pages = [axis for axis, (_, size) in outer.tiling.items() if size == block.PAGE]
        stage = block.StageOp.over({a: outer.plan.blocks[a] for a in axes}, *resumes, pages=pages)
        outer.code.add(stage)
        self.outer, self.plan = outer, outer.plan
        self.block, self.point = stage.body.block, stage.point
        self.values: dict[Node, SSAValue] = {}

    def add(
        self, kind: type[block.FillOp | cb.UnpackOp], args: Sequence[Arg], node: Node
    ) -> SSAValue:
        self.block.add_op(op := kind.make(args, node.op.result_types))
        return op.results[0]

    def _copy(self, op: Operation, operands: Sequence[SSAValue]) -> SSAValue:
        properties = {key: value for key, value in op.properties.items() if key != "needed"}
        copy = op.create(operands=operands, result_types=op.result_types, properties=properties)
        if isinstance(op, block.MapOp) and isinstance(copy, block.MapOp):
            copy.set(only_selects=sfpu.only_selects(op))
        self.block.add_op(copy)
        return copy.results[0]

    def _place(self, node: Node) -> list[Arg]:
        """The node's buffer, and which tile of its block is at this step."""
        steps = {axis: self.point.get(axis, Expr()) for axis in node.axes}
        if halo := node.halo:
            steps[halo.tap] += steps[halo.position] * halo.stride
            steps[halo.position] = Expr()
        position = linearize(list(steps.values()), node.sizes(self.plan))
        return [self.outer.buffers[node].result, position]

    def _operand(self, value: SSAValue, node: Node) -> SSAValue:
        """`value` is that of `node`, perhaps under another type."""
        if isinstance(op := value.owner, Operation) and is_renaming(op):
            return self._copy(op, [self._operand(op.operands[0], node)])
        if node in self.values:
            return self.values[node]
        if not node.free:
            found = self.add(cb.UnpackOp, self._place(node), node)
        elif node.transfer is None:
            found = self._copy(node.op, ())
        else:
            origins = self.outer.loops.origins.items()
            word = node.transfer.offset.substitute(
                {a: n + self.point.get(a, 0) for a, n in origins}
            )
            found = self.add(block.FillOp, [word.reading(node.op.operands)], node)
        self.values[node] = found
        return found

    def multiply(self, stage: Stage) -> None:
        """The product starts from what its epilogue adds."""
        [before] = stage.nodes
        types = before.op.result_types
        initial = [self.add(cb.UnpackOp, self._place(node), node) for node in stage.addends]
        if stage.needs_zeros:
            self.block.add_op(zeros := cb.UnpackOp.make([self.outer.zeros[0].result, 0], types))
            initial.insert(0, zeros.results[0])
        if len(initial) == 2:
            self.block.add_op(total := block.EltwiseOp.make(initial, types, fn="add"))
            initial = [total.result]
        self.compute(before, *initial)
        for node in stage.epilogue:
            if isinstance(node.op, block.EltwiseOp):
                self.values[node] = self.values[before]
                if node.buffered:
                    self.pack(node, self.values[node])
            else:
                self.compute(node)
            before = node

    def compute(self, node: Node, *more: SSAValue) -> None:
        op = node.op
        if isinstance(op, block.StoreOp):
            pack = self.pack(node, self._operand(op.value, node.args[0]))
            pack.set(relu=op.relu, ceiling=op.ceiling)
            return
        operands = [*map(self._operand, op.operands, node.args), *more]
        self.values[node] = value = self._copy(op, operands)
        if isinstance(value.owner, block.MapOp):
            value.owner.set(from_pack=node is self.outer.schedule.from_pack)
        if isinstance(value.owner, block.ReorderOp):
            value.owner.set(width=node.width(self.plan))
        if node.buffered:
            self.pack(node, self.values[node]).set(relu=op.properties.get("relu"))

    def pack(self, node: Node, value: SSAValue) -> cb.PackOp:
        self.block.add_op(op := cb.PackOp.make([*self._place(node), value]))
        return op


@dataclass(frozen=True)
class TileLoopsPass(ModulePass):
    name = "tile-loops"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        card = CARDS[self.target]
        for dispatch in dispatches(op, Unit.TILE):
            name_tensors(dispatch)
            room = l1_for_buffers(op, card) - PREFETCH_BYTES * (dispatch.prefetch is not None)
            replace_dispatch(dispatch, TileLoops(dispatch, card).write(room))
