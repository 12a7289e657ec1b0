"""Lowers a `block.stage` that sums products on the matrix unit, a subblock at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.ir import Operation

from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.stages import LowerStage, Point, Registers, sources
from ttc.compiler.dispatch import sfpu
from ttc.compiler.planning.compute_time import MASK_SLOTS, subblock
from ttc.dialects import block, cb
from ttc.dialects.block import tiles_of
from ttc.dialects.index import Expr, linearize
from ttc.dialects.syntax import require


class Product(LowerStage):
    """Partial sums add up in L1 when the summed axes take more than one block."""

    def __init__(self, code: Code, op: block.StageOp) -> None:
        super().__init__(code, op)
        assert isinstance(self.reduction, block.PRODUCTS)
        self.product = self.reduction
        self.lhs, self.rhs, *self.initial = sources(self.product)
        *after, pack = self.ops[self.ops.index(self.product) + 1 :] or [self.product]
        self.maps = [each for each in after if isinstance(each, block.MapOp | block.MaskOp)]
        chained = all(len(self.users.get(each, ())) == 1 for each in (self.product, *after))
        is_plain = chained and self.maps == after and isinstance(pack, cb.PackOp)
        require(is_plain, f"this {self.product.name} must go to one buffer, through maps alone")
        assert isinstance(pack, cb.PackOp)
        self.pack = pack
        self.down = self.across = ""
        self.rows = self.columns = 1

    def write(self, dst_tiles: int) -> None:
        masks = any(isinstance(op, block.MaskOp) for op in self.maps)
        self._choose_subblock(dst_tiles // 2 - MASK_SLOTS * masks)
        code, strides = self.code, {self.down: self.rows, self.across: self.columns}
        # A store takes the fewest whole subblocks that lie together in its buffer.
        axes = [*self.kept]
        split = next((n + 1 for n, axis in enumerate(axes) if strides.get(axis, 1) > 1), len(axes))
        outer, inner = ({a: self.kept[a] for a in part} for part in (axes[:split], axes[split:]))
        strip = {axis: strides.get(axis, 1) for axis in outer} | inner
        for resumes in self.op.args:
            code.call("pack_reconfig_l1_acc", resumes)
        with self.tiles(outer, strides) as first:
            self._signal("cb_reserve_back", strip)
            with self.tiles(inner, strides) as rest:
                self._subblock({**first, **rest}, first, strip)
            self._signal("cb_push_back", strip)
        if self.op.args:
            code.call("pack_reconfig_l1_acc", 0)

    def _signal(self, call: str, strip: dict[str, int]) -> None:
        if self.pack.pushes:
            self.code.call(call, self.pack.buffer.result, math.prod(strip.values()))

    def _stride(self, op: Operation, axis: str) -> int:
        assert isinstance(op, cb.TileOp)
        return (self.at(op.args[1], {axis: Expr(1)}) - self.at(op.args[1], {})).constant

    def _choose_subblock(self, slots: int) -> None:
        long = {axis: size for axis, size in self.kept.items() if size > 1}
        downs = long
        if isinstance(self.product, block.ContractOp):
            strides = {a: (self._stride(self.lhs, a), self._stride(self.rhs, a)) for a in long}
            downs = {a: size for a, size in long.items() if strides[a][0] > 0 == strides[a][1]}
            # One call takes adjacent tiles of the right operand for adjacent columns.
            self.across = next((axis for axis in long if strides[axis] == (0, 1)), "")
        number, self.rows, self.columns = subblock(
            tuple(downs.values()), long.get(self.across, 1), slots
        )
        self.down = [*downs, ""][number]

    def _at(self, point: Point, row: Expr | int, column: Expr | int = 0) -> Point:
        moves = {self.down: row, self.across: column}
        return {axis: step + moves.get(axis, 0) for axis, step in point.items()}

    @contextmanager
    def _slots(self, point: Point) -> Iterator[tuple[Expr, Point]]:
        with self.code.loop(self.rows, "row") as row, self.code.loop(self.columns, "column") as at:
            yield row * self.columns + at, self._at(point, row, at)

    def _subblock(self, point: Point, first: Point, strip: dict[str, int]) -> None:
        code, pack = self.code, self.pack
        code.call("tile_regs_acquire")
        for initial in self.initial:
            with self._slots(point) as (slot, place):
                self.into(slot, initial, place)
        with self.tiles(self.over) as within:
            self._multiply({**point, **within})
        late = [op for op in self.maps if isinstance(op, block.MapOp) and op.from_pack is not None]
        for op in (op for op in self.maps if op not in late):
            self._mask(op, point) if isinstance(op, block.MaskOp) else self._apply([op])
        code.call("tile_regs_commit")
        code.call("tile_regs_wait", from_pack=bool(late))
        self._apply(late)
        with self.clamped(pack):
            for number in range(self.rows * self.columns):
                place = self._at(point, *divmod(number, self.columns))
                position = self.position(pack, place)
                if pack.pushes:
                    steps = [place[axis] - first.get(axis, 0) for axis in strip]
                    position = linearize(steps, [*strip.values()])
                code.call("pack_tile", number, pack.buffer.result, position, template="true")
        code.call("tile_regs_release")

    def _multiply(self, point: Point) -> None:
        code, op, operands = self.code, self.product, (self.lhs, self.rhs)
        if isinstance(op, block.ContractOp):
            stride = self._stride(self.lhs, self.down) if self.rows > 1 else 1
            shape = int(op.transposed), self.columns, self.rows, stride
            code.call("matmul_block", *self.tiles_of(operands, point), 0, *shape)
            return
        call = (
            "mul_tiles"
            if tiles_of(op.rhs).dims == tiles_of(op.lhs).dims
            else "mul_tiles_bcast_rows"
        )
        with self._slots(point) as (slot, place):
            code.call(call, *self.tiles_of(operands, place), slot)

    def _mask(self, op: block.MaskOp, point: Point) -> None:
        with self._slots(point) as (slot, place):
            Registers(self, place).mask(op, slot, lambda n: self.rows * self.columns + n)

    def _apply(self, maps: list[block.MapOp]) -> None:
        steps = [(each, step) for each in maps for step in sfpu.instructions(each)]
        for op, step in steps:
            require(len(step.operands) < 2, f"{op.fn.data} cannot follow a product in DST")
            constant, late = () if step.constant is None else (step.constant,), bool(op.from_pack)
            with self.code.loop(self.rows * self.columns, "slot") as slot:
                self.code.call(step.call, slot, *constant, template=step.template, from_pack=late)
