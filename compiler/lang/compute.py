"""Writes the compute kernel of a Python kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from xdsl.ir import SSAValue

from ttc.compiler.dispatch import sfpu
from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.kernels import Buffer, Buffers, KernelWriter
from ttc.compiler.lang.plan import Plan
from ttc.compiler.lang.registers import Registers, filled, new_slot
from ttc.compiler.lang.statements import Advance, Assign, Loop, Push, Shape, Statement
from ttc.dialects import elements
from ttc.dialects.calls import Arg
from ttc.dialects.index import Expr
from ttc.hardware.cards import Card
from ttc.hardware.formats import TILE

Point = tuple[Expr, Expr]
Packs = list[tuple[Arg, Buffer, Arg]]
_POOLS = {"add": "PoolType::SUM", "max": "PoolType::MAX", "min": "PoolType::MIN"}
_NEGATIVE_ZERO = 0x80000000
_ONE = 0x3F800000


def _position(block: Block, point: Point) -> Expr:
    """A block that is one tile high or wide serves every row or column."""
    rows, columns = block.tiles
    return point[0] * (columns if rows > 1 else 0) + point[1] * (columns > 1)


def _divisor(size: int, most: int) -> int:
    return max(n for n in range(1, most + 1) if size % n == 0)


class Compute(KernelWriter):
    def __init__(
        self, plan: Plan, buffers: Buffers, grid: tuple[int, int], shows_nan: bool
    ) -> None:
        super().__init__("compute", plan, buffers, grid)
        self.shows_nan = shows_nan
        self._sums = set(plan.sums.values())

    def statement(self, statement: Statement) -> None:
        match statement:
            case Push():
                with self.pushing(buffer := self.buffers.of(statement.buffer)):
                    self.copy(statement.value, buffer)
            case Assign(variable=variable):
                self.signal(buffer := self.buffered[variable], "reserve_back")
                self._map(statement.value, variable.tiles, buffer)
                if variable not in self._sums:
                    self.signal(buffer, "push_back", "wait_front")
            case Advance():
                self.signal(self.buffered[statement.variable], "pop_front", "wait_front")
            case Block() if statement in self.plan.sums:
                self.code.call("pack_reconfig_l1_acc", 1)
                self._matmul(statement, self.buffered[self.plan.sums[statement]])
                self.code.call("pack_reconfig_l1_acc", 0)
            case Block() if statement in self.plan.stored:
                self._store(statement)

    def loop(self, loop: Loop) -> None:
        super().loop(loop)
        for total in self.plan.summed_in(loop):
            self.signal(self.buffered[total], "push_back", "wait_front")

    def _store(self, block: Block) -> None:
        # A variable's next value is written while its last one is read.
        depth = 2 if block.op == "variable" and block not in self._sums else 1
        name = block.name or block.op
        buffer = self.take_buffer(name, block.size_tiles, block.kind, block.op != "operand", depth)
        if block.op != "variable":
            with self.pushing(buffer):
                {"matmul": self._matmul, "reduce": self._reduce}.get(block.op, self.copy)(
                    block, buffer
                )
            self.signal(buffer, "wait_front")
        self.buffered[block] = buffer

    @contextmanager
    def _registers(self) -> Iterator[Packs]:
        packs: Packs = []
        self.code.call("tile_regs_acquire")
        yield packs
        self.code.call("tile_regs_commit")
        self.code.call("tile_regs_wait")
        for slot, buffer, position in packs:
            self.code.call("pack_tile", slot, buffer.buffer, position, template="true")
        self.code.call("tile_regs_release")

    def _load(self, buffer: Buffer, position: Arg, transposed: bool = False) -> SSAValue:
        slot = new_slot(self.code)
        self.code.call("copy_tile", buffer.buffer, position, slot)
        return self._transposed(slot) if transposed else slot

    def _transposed(self, slot: SSAValue) -> SSAValue:
        self.code.call("transpose_dest", slot, template="true")
        return slot

    def copy(self, block: Block, buffer: Buffer) -> None:
        self._map(block, block.tiles, buffer)

    def _map(self, block: Block, tiles: Shape, buffer: Buffer) -> None:
        with self.code.loop(tiles[0], "row") as row, self.code.loop(tiles[1], "column") as column:
            registers = Registers(self.code)
            value = self._value(block, (row, column), registers, {})
            if block not in self.buffered or self.buffered[block].storage != buffer.storage:
                # The packer would round ties away from zero.
                if buffer.storage == "bf16":
                    value = registers.build.convert(value, "f32")
                value = registers.build.convert(value, buffer.storage)
            result = registers.finish(value, self.shows_nan and buffer.storage != "bf16")
            spills: list[Buffer] = []
            while True:
                with self._registers() as packs:
                    registers.compute(Card.dst_tiles)
                    if not registers.todo:
                        packs.append((registers.read(result), buffer, row * tiles[1] + column))
                        break
                    spilled = self._spill(registers, packs)
                for spill in spilled:
                    self.signal(spill, "push_back", "wait_front")
                spills += spilled
            for spill in spills:
                self.give_back(spill)

    def _spill(self, registers: Registers, packs: Packs) -> list[Buffer]:
        """Move all that DST holds to L1, as integers, which keeps every bit."""
        buffers = []
        while registers.slots:
            value, slot = registers.slots.popitem()
            buffers.append(buffer := self.take_buffer("spill", 1, "i32", True))
            self.signal(buffer, "reserve_back")
            packs.append((slot, buffer, 0))
            registers.loads[value] = partial(self._load, buffer, 0)
        return buffers

    def _value(
        self, block: Block, point: Point, registers: Registers, known: dict[Block, SSAValue]
    ) -> SSAValue:
        if block in known:
            return known[block]
        fields, leaf = registers.build, partial(registers.leaf, block.kind)
        if block in self.buffered:
            value = leaf(partial(self._load, self.buffered[block], _position(block, point)))
        elif block.op == "constant":
            value = registers.constant(block.data, block.kind)
        elif block.op in ("scalar", "origin"):
            word = self.index(block.data) if block.op == "scalar" else point[block.data] * TILE
            value = leaf(partial(filled, self.code, word))
        elif block.op == "transpose":
            [source] = block.args
            position = _position(source, (point[1], point[0]))
            value = leaf(partial(self._load, self.buffered[source], position, True))
        else:
            args = [self._value(arg, point, registers, known) for arg in block.args]
            if block.op in ("copy", "operand"):
                value = args[0]
            elif block.op == "convert":
                value = fields.convert(fields.convert(args[0], block.data), block.kind)
            else:
                value = fields.map(block.op, *args, dtype=block.kind)
        known[block] = value
        return value

    def _matmul(self, block: Block, buffer: Buffer) -> None:
        code, transposed = self.code, bool(block.data)
        lhs, rhs = (self.buffered.get(arg) or self.buffered[arg.args[0]] for arg in block.args)
        (rows, columns), inner = block.tiles, block.args[0].tiles[1]
        # One call takes adjacent tiles of the right operand for adjacent columns.
        wide = 1 if transposed else _divisor(columns, Card.dst_tiles // 2)
        high = _divisor(rows, Card.dst_tiles // 2 // wide)
        with (
            code.loop(rows // high, "row") as row,
            code.loop(columns // wide, "column") as column,
            self._registers() as packs,
        ):
            row, column = row * high, column * wide
            with code.loop(inner, "k") as k:
                tiles = row * inner + k, column * inner + k if transposed else k * columns + column
                shape = (int(transposed), wide, high, inner)
                code.call("matmul_block", lhs.buffer, rhs.buffer, *tiles, 0, *shape)
            for slot in range(high * wide):
                packs.append((slot, buffer, (row + slot // wide) * columns + column + slot % wide))

    def _reduce(self, block: Block, buffer: Buffer) -> None:
        code, [source], (fn, axis) = self.code, block.args, block.data
        call, template = sfpu.binary(fn, block.kind)
        with code.loop(block.size_tiles, "kept") as kept, self._registers() as packs:
            total = filled(code, elements.to_word(elements.identity(fn, block.kind), block.kind))
            with code.loop(source.tiles[axis], "reduced") as step:
                registers = Registers(code)
                value = self._value(source, (kept, step) if axis else (step, kept), registers, {})
                if fn != "add" and block.kind == "f32" and self.shows_nan:
                    # Its guard gives a NaN the sign with which it wins.
                    value = registers.build.map(fn, value, value)
                value = registers.finish(value, self.shows_nan)
                registers.compute(Card.dst_tiles - 1)
                code.call(call, total, registers.read(value), total, template=template)
            # The SFPU reduces down columns, into the first row.
            pool = f"{_POOLS[fn]}, {sfpu.format_argument(block.kind)}"
            code.call("sfpu_reduce", self._transposed(total) if axis else total, template=pool)
            repeated = self._repeat_row(total, block.kind)
            packs.append((self._transposed(repeated) if axis else repeated, buffer, kept))

    def _repeat_row(self, slot: SSAValue, kind: str) -> SSAValue:
        """It takes a float addition, so an integer goes in halves, each as a float's low bits."""
        call, words = self.code.call, "DataFormat::UInt32"
        if kind == "f32":
            result = filled(self.code, _NEGATIVE_ZERO)
            call("sfpu_add_bcast_row", result, slot)
            return result
        call("copy_dest_values", slot, high := new_slot(self.code), template="DataFormat::Int32")
        call("right_shift_tile", high, 16, template=words)
        halves = []
        for half in (slot, high):
            call("bitwise_and_tile", half, 0xFFFF, template=words)
            call("bitwise_or_tile", half, _ONE, template=words)
            halves.append(self._repeat_row(half, "f32"))
        call("bitwise_and_tile", halves[0], 0xFFFF, template=words)
        call("left_shift_tile", halves[1], 16, template=words)
        call("bitwise_or_binary_tile", *halves, halves[0], template=words)
        return halves[0]
