"""Writes the compute function of a Python kernel as `block.stage` ops."""

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from ttc.compiler.dispatch.builder import number_of
from ttc.compiler.lang.blocks import Advance, Assign, Block
from ttc.compiler.lang.buffers import Push
from ttc.compiler.lang.held import Store
from ttc.compiler.lang.kernels import BlockBuffer, Buffers, KernelWriter
from ttc.compiler.lang.plan import Plan
from ttc.compiler.lang.scalars import Point
from ttc.compiler.lang.statements import Loop, Shape, Statement
from ttc.compiler.lang.tile_math import DIMS, TileMath, cut, tiles
from ttc.dialects import calls, cb
from ttc.dialects.block import ContractOp, EltwiseOp, FillOp, StageOp
from ttc.dialects.index import Expr
from ttc.hardware.formats import TILE


def _position(block: Block, point: Point) -> Expr:
    """A block that is one tile high or wide serves every row or column."""
    rows, columns = block.tiles
    return point[0] * (columns if rows > 1 else 0) + (point[1] if columns > 1 else 0)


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
            case Store(value=value) if value.op == "matmul" and value not in self.buffered:
                self._matmul(value, self.buffered[statement.target])
            case Store(target=target):
                buffer = self.buffered[target]
                self._map(statement.value, target.tiles, buffer, buffer.storage == "bf16")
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

    def copy(self, block: Block, buffer: BlockBuffer) -> None:
        self._map(block, block.tiles, buffer)

    def element(self, block: Block, number: Expr) -> Expr:
        buffer = self.buffered[block]
        is_short = buffer.storage == "bf16"
        self.code.add(
            op := cb.ValueOp.make([buffer.buffer, number // 2 if is_short else number], [i32])
        )
        word: SSAValue = op.results[0]
        if is_short:
            word = self.scalar("shl", i32, self.scalar("shr", i32, word, number % 2 * 16), Expr(16))
        return calls.signed(word)

    def _map(self, block: Block, shape: Shape, buffer: BlockBuffer, in_bf16: bool = False) -> None:
        with self.code.loop(shape[0], "row") as row, self.code.loop(shape[1], "column") as column:
            math = TileMath(in_bf16)
            value = self._value(block, (row, column), math, {})
            if block not in self.buffered or self.buffered[block].storage != buffer.storage:
                # The packer would round ties away from zero.
                if buffer.storage == "bf16":
                    value = math.convert(value, "f32")
                if buffer.storage == "bf16" and (number := number_of(value)) is not None:
                    value = math.splat(number, "bf16", DIMS)
                value = math.convert(value, buffer.storage)
            value = math.guarded(value, self.shows_nan and buffer.storage != "bf16")
            self._pack(value, buffer, row * shape[1] + column, StageOp.over({}))

    def _pack(self, value: SSAValue, buffer: BlockBuffer, position: Expr, last: StageOp) -> None:
        """Whenever DST is full, what it holds goes to L1 as integers, which keeps every bit."""
        spills: list[BlockBuffer] = []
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
        elif block.op == "view":
            position = block.data.substitute({"tile": _position(block, point)})
            value = math.leaf(self._unpack(block.args[0], position))
        elif block.op == "repeat":
            # A column is repeated from the first row of its transpose.
            is_column = block.data == DIMS[:1]
            at = _position(source := block.args[0], point[::-1] if is_column else point)
            value = math.repeated(math.leaf(self._unpack(source, at, block.data)))
        elif math.in_bf16 and block.op in ("add", "sub", "mul") and self._are_bf16(block.args):
            operands = [self._value(arg, point, math, known) for arg in block.args]
            value = math.add(EltwiseOp, operands, "f32", (), DIMS, fn=block.op)
        else:
            args = [self._value(arg, point, math, known) for arg in block.args]
            if block.op in ("copy", "operand"):
                value = args[0]
            elif block.op == "convert":
                value = math.convert(math.convert(args[0], block.data), block.kind)
            elif (
                math.in_bf16
                and (block.op, block.kind) == ("max", "f32")
                and number_of(args[1]) == 0
            ):
                value = math.map("relu", args[0])
            else:
                value = math.map(block.op, *args, dtype=block.kind)
        known[block] = value
        return value

    def _are_bf16(self, blocks: tuple[Block, ...]) -> bool:
        return all(
            each in self.buffered and self.buffered[each].storage == "bf16" for each in blocks
        )

    def _matmul(self, block: Block, buffer: BlockBuffer, *resumes: Expr) -> None:
        (lhs, rhs, *initial), (transposed, batch) = block.args, block.data
        rows, columns, inner = block.tiles[0] // batch, block.tiles[1], lhs.tiles[1]
        sizes = {"b": batch} if batch > 1 else {}
        stage = StageOp.over(sizes | {"i": rows, "j": columns, "k": inner}, *resumes)
        *_, b, i, j, k = Expr(), *stage.point.values()
        row, step = b * rows + i, b * inner + k
        right = (j * inner + k, ("j", "k")) if transposed else (step * columns + j, ("k", "j"))
        operands = [self._unpack(lhs, row * inner + k, ("i", "k")), self._unpack(rhs, *right)]
        operands += [self._unpack(each, row * columns + j) for each in initial]
        product = ContractOp.make([op.results[0] for op in operands], [tiles("f32")], over=["k"])
        pack = cb.PackOp.make([buffer.buffer, row * columns + j, product.result])
        stage.body.block.add_ops([*operands, product, pack])
        self.code.add(stage)

    def _reduce(self, block: Block, buffer: BlockBuffer) -> None:
        [source], (fn, axis, within), math = block.args, block.data, TileMath()
        stage = StageOp.over({"kept": block.size_tiles, "k": source.tiles[axis]})
        kept, k = stage.point.values()
        value = self._value(source, (kept, k) if axis else (k, kept), math, {})
        value = math.reduce(fn, value, "k", DIMS[axis] if within else None)
        self._pack(math.guarded(value, self.shows_nan), buffer, kept, stage)
