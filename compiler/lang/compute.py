"""Writes the compute function of a Python kernel as `block.stage` ops."""

from xdsl.ir import SSAValue

from ttc.compiler.lang.blocks import Advance, Assign, Block
from ttc.compiler.lang.buffers import Push
from ttc.compiler.lang.kernels import Buffer, Buffers, KernelWriter
from ttc.compiler.lang.plan import Plan
from ttc.compiler.lang.statements import Loop, Shape, Statement
from ttc.compiler.lang.tile_math import DIMS, TileMath, cut, tiles
from ttc.dialects import cb
from ttc.dialects.block import ContractOp, FillOp, StageOp
from ttc.dialects.index import Expr
from ttc.hardware.formats import TILE

Point = tuple[Expr, Expr]


def _position(block: Block, point: Point) -> Expr:
    """A block that is one tile high or wide serves every row or column."""
    rows, columns = block.tiles
    return point[0] * (columns if rows > 1 else 0) + point[1] * (columns > 1)


class Compute(KernelWriter):
    def __init__(
        self, plan: Plan, buffers: Buffers, grid: tuple[int, int], shows_nan: bool
    ) -> None:
        super().__init__(plan, buffers, grid)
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
                self._matmul(statement, self.buffered[self.plan.sums[statement]], Expr(1))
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
            write = {"matmul": self._matmul, "reduce": self._reduce}.get(block.op, self.copy)
            with self.pushing(buffer):
                write(block, buffer)
            self.signal(buffer, "wait_front")
        self.buffered[block] = buffer

    def copy(self, block: Block, buffer: Buffer) -> None:
        self._map(block, block.tiles, buffer)

    def _map(self, block: Block, shape: Shape, buffer: Buffer) -> None:
        with self.code.loop(shape[0], "row") as row, self.code.loop(shape[1], "column") as column:
            math = TileMath()
            value = self._value(block, (row, column), math, {})
            if block not in self.buffered or self.buffered[block].storage != buffer.storage:
                # The packer would round ties away from zero.
                if buffer.storage == "bf16":
                    value = math.convert(value, "f32")
                value = math.convert(value, buffer.storage)
            value = math.guarded(value, self.shows_nan and buffer.storage != "bf16")
            self._pack(value, buffer, row * shape[1] + column, StageOp.over({}))

    def _pack(self, value: SSAValue, buffer: Buffer, position: Expr, last: StageOp) -> None:
        """Whenever DST is full, what it holds goes to L1 as integers, which keeps every bit."""
        spills: list[Buffer] = []
        places: dict[SSAValue, SSAValue] = {}
        for stage, results in cut(value, last, places):
            if stage is last:
                stage.body.block.add_op(cb.PackOp.make([buffer.buffer, position, results[value]]))
                self.code.add(stage)
                break
            new = [self.take_buffer("spill", 1, "i32", True) for _ in results]
            for spill, (old, copy) in zip(new, results.items(), strict=True):
                self.signal(spill, "reserve_back")
                stage.body.block.add_op(cb.PackOp.make([spill.buffer, 0, copy]))
                places[old] = spill.buffer
            self.code.add(stage)
            for spill in new:
                self.signal(spill, "push_back", "wait_front")
            spills += new
        for spill in spills:
            self.give_back(spill)

    def _unpack(self, block: Block, position: Expr, dims: tuple[str, ...] = DIMS) -> cb.UnpackOp:
        buffer = self.buffered.get(block) or self.buffered[block.args[0]]
        return cb.UnpackOp.make([buffer.buffer, position], [tiles(block.kind, dims)])

    def _value(
        self, block: Block, point: Point, math: TileMath, known: dict[Block, SSAValue]
    ) -> SSAValue:
        if block in known:
            return known[block]
        if block in self.buffered:
            value = math.leaf(self._unpack(block, _position(block, point)))
        elif block.op == "constant":
            value = math.splat(block.data, block.kind, DIMS)
        elif block.op in ("scalar", "origin"):
            word = self.index(block.data) if block.op == "scalar" else point[block.data] * TILE
            value = math.leaf(FillOp.make([word], [tiles(block.kind)]))
        elif block.op == "transpose":
            [source] = block.args
            unpack = self._unpack(source, _position(source, point[::-1]), DIMS[::-1])
            value = math.fit(math.leaf(unpack), DIMS)
        else:
            args = [self._value(arg, point, math, known) for arg in block.args]
            if block.op in ("copy", "operand"):
                value = args[0]
            elif block.op == "convert":
                value = math.convert(math.convert(args[0], block.data), block.kind)
            else:
                value = math.map(block.op, *args, dtype=block.kind)
        known[block] = value
        return value

    def _matmul(self, block: Block, buffer: Buffer, *resumes: Expr) -> None:
        (lhs, rhs), (rows, columns), inner = block.args, block.tiles, block.args[0].tiles[1]
        stage = StageOp.over({"i": rows, "j": columns, "k": inner}, *resumes)
        i, j, k = stage.point.values()
        right = (j * inner + k, ("j", "k")) if block.data else (k * columns + j, ("k", "j"))
        operands = [self._unpack(lhs, i * inner + k, ("i", "k")), self._unpack(rhs, *right)]
        product = ContractOp.make([op.results[0] for op in operands], [tiles("f32")], over=["k"])
        pack = cb.PackOp.make([buffer.buffer, i * columns + j, product.result])
        stage.body.block.add_ops([*operands, product, pack])
        self.code.add(stage)

    def _reduce(self, block: Block, buffer: Buffer) -> None:
        [source], (fn, axis), math = block.args, block.data, TileMath()
        stage = StageOp.over({"kept": block.size_tiles, "k": source.tiles[axis]})
        kept, k = stage.point.values()
        value = self._value(source, (kept, k) if axis else (k, kept), math, {})
        value = math.reduce(fn, value, "k", DIMS[axis])
        self._pack(math.guarded(value, self.shows_nan), buffer, kept, stage)
