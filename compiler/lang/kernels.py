"""What the three kernels have in common: loops, branches, and blocks that wait in L1."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Attribute, SSAValue
from xdsl.ir import Block as Body
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler.codegen.code import Code
from ttc.compiler.dispatch import sfpu
from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.buffers import CircularBuffer
from ttc.compiler.lang.held import Release
from ttc.compiler.lang.indices import Datum, Index, Lookup, Product, is_among
from ttc.compiler.lang.plan import HELD, Plan
from ttc.compiler.lang.printing import Show
from ttc.compiler.lang.statements import Branch, Loop, Print, Statement, tiles_of
from ttc.dialects import calls, cb, elements, program
from ttc.dialects.index import Expr, Read, Var, var
from ttc.hardware.formats import FACE, TILE
from ttc.runtime import lines


def identifier(name: str) -> str:
    """Without what C++ or the IR would refuse, or take for a number of their own."""
    return re.sub(r"[^A-Za-z0-9_]|_(?=\d+$)", "", name).strip("_")


def element_number(block: Block, point: tuple[Expr, Expr]) -> Expr:
    """Tiles lie in reading order, and so do a tile's faces and a face's elements."""
    (row, column), faces = point, TILE // FACE
    tile = row // TILE * block.tiles[1] + column // TILE
    face = row // FACE % faces * faces + column // FACE % faces
    return tile * TILE**2 + face * FACE**2 + row % FACE * FACE + column % FACE


@dataclass(frozen=True)
class BlockBuffer:
    """A circular buffer, and the blocks that it takes."""

    buffer: SSAValue
    tiles: int
    storage: str
    exact: bool
    depth: int

    @property
    def block_bytes(self) -> int:
        return self.tiles * cb.buffer_of(self.buffer).page_bytes


class Buffers:
    def __init__(self, body: Body, plans: Mapping[str, Plan]) -> None:
        self.body = body
        self.exact = {buffer for plan in plans.values() for buffer in plan.exact}
        self._named: dict[CircularBuffer, BlockBuffer] = {}

    def new(self, name: str, tiles: int, storage: str, exact: bool, depth: int) -> BlockBuffer:
        label = identifier(name).lstrip("0123456789") or "block"
        format = "bfloat16" if storage == "bf16" else sfpu.format_of(storage)
        op = cb.BufferOp.named(label, format, tiles * depth, exact)
        op.result.name_hint = f"{label}_cb"
        self.body.add_op(op)
        return BlockBuffer(op.result, tiles, storage, exact, depth)

    def of(self, buffer: CircularBuffer) -> BlockBuffer:
        if buffer not in self._named:
            assert buffer.shape and buffer.storage
            rows, columns = tiles_of(buffer.shape)
            settings = (rows * columns, buffer.storage, buffer in self.exact, buffer.depth)
            self._named[buffer] = self.new(buffer.name, *settings)
        return self._named[buffer]


class KernelWriter:
    def __init__(self, plan: Plan, buffers: Buffers, grid: tuple[int, int]) -> None:
        self.plan, self.buffers, self.grid = plan, buffers, grid
        self.code = Code()
        self.buffered: dict[Block, BlockBuffer] = {}
        self._spare: dict[Hashable, list[BlockBuffer]] = defaultdict(list)
        self._values = dict[Hashable, Expr](zip("xy", self.code.core(grid), strict=True))

    def index(self, expr: Expr) -> Expr:
        """`expr` in the values of this kernel."""
        values = dict(self._values)
        for atom in expr.atoms():
            if isinstance(atom, Var) and isinstance(key := atom.key, Lookup):
                position, table = self.index(key.position), ", ".join(map(str, key.table))
                entry = self.code.pure(program.LookupOp, [position], i32, "entry", table)
                values[key] = var(entry, atom.extent)
            elif isinstance(atom, Var | Read) and isinstance(atom.key, Product):
                factors = [self.code.named(self.index(f), "factor") for f in atom.key.factors]
                product = self.scalar("mul", i32, *factors)
                values[atom.key] = (
                    var(product, atom.extent) if isinstance(atom, Var) else calls.signed(product)
                )
        return expr.substitute(values, lambda key, _: values[key])

    def signal(self, buffer: BlockBuffer, *names: str) -> None:
        for name in names:
            self.code.call(f"cb_{name}", buffer.buffer, buffer.tiles)

    @contextmanager
    def pushing(self, buffer: BlockBuffer) -> Iterator[None]:
        self.signal(buffer, "reserve_back")
        yield
        self.signal(buffer, "push_back")

    def take_buffer(
        self, name: str, tiles: int, storage: str, exact: bool, depth: int = 1
    ) -> BlockBuffer:
        """A buffer for this kernel alone. Values whose lives do not meet share one."""
        spare = self._spare[tiles, storage, exact, depth]
        return spare.pop() if spare else self.buffers.new(name, tiles, storage, exact, depth)

    def give_back(self, buffer: BlockBuffer) -> None:
        self.signal(buffer, "pop_front")
        self._spare[buffer.tiles, buffer.storage, buffer.exact, buffer.depth].append(buffer)

    def write(self, role: str, cores: Collection[tuple[int, int]]) -> None:
        """The whole kernel, which only `cores` run."""
        test = is_among(cores, self.grid)
        with self.code.when(map(self.index, test.tests) if isinstance(test, Index) else ()):
            self.run(self.plan.body)

    def run(self, body: list[Statement]) -> None:
        said = None
        for statement in body:
            before = self.code.block.last_op
            self._write(statement)
            for block in self.plan.released.get(statement, ()):
                self._let_go(block)
            if self.code.block.last_op is before:
                continue
            if said != (statement.place, statement.signposts):
                text = lines.comment(*statement.place, statement.signposts)
                point = (
                    InsertPoint.after(before) if before else InsertPoint.at_start(self.code.block)
                )
                Rewriter.insert_op(program.CommentOp.make(template=text), point)
            said = None if statement.bodies else (statement.place, statement.signposts)

    def _write(self, statement: Statement) -> None:
        match statement:
            case Loop():
                self.loop(statement)
            case Branch():
                tests = [self.index(test) for test in statement.tests]
                for holds, inner in zip((True, False), statement.bodies, strict=True):
                    with self.code.when(tests, holds):
                        self.run(inner)
            case Block(op="pop"):
                self._pop(statement)
            case Block(op="reserve"):
                buffer = self.buffers.of(statement.data)
                if statement in self.plan.copied:
                    exact = buffer.storage != "bf16"
                    buffer = self.take_buffer(statement.name, buffer.tiles, buffer.storage, exact)
                self.buffered[statement] = buffer
                self.signal(buffer, "reserve_back")
            case Release() if statement.value not in self.plan.copied:
                self._release(statement.value)
            case Print():
                values = list(map(self._printed, statement.shown))
                self.code.add(program.PrintOp.make(values, template=statement.pattern))
            case Show():
                self._show(statement)
            case _:
                self.statement(statement)

    def scalar(self, fn: str, type: Attribute, *args: Expr | SSAValue) -> SSAValue:
        values = [self.code.named(a, "word") if isinstance(a, Expr) else a for a in args]
        self.code.add(op := program.ScalarOp.make(values, [type], fn=fn))
        return op.result

    def _printed(self, shown: Expr) -> Expr | SSAValue:
        is_float = isinstance(atom := shown.atom, Read) and isinstance(atom.key, Datum)
        return self.scalar("bitcast", f32, self.index(shown)) if is_float else self.index(shown)

    def _show(self, show: Show) -> None:
        code, block = self.code, show.value
        with code.loop(show.size[0], "row") as row:
            with code.loop(show.size[1], "column") as column:
                bits = self.element(block, element_number(block, (row, column)))
                value = self.scalar("bitcast", f32, bits) if block.kind == "f32" else bits
                if block.kind == "ui32":
                    value = self.scalar("bitcast", elements.TYPES["ui32"], bits)
                code.add(program.PrintOp.make([value], template="{} ", continues=True))
            code.add(program.PrintOp.make())

    def _let_go(self, block: Block) -> None:
        if block.op in HELD and block not in self.plan.copied:
            self._release(block)
            return
        if block.op == "reserve":
            self.signal(self.buffered[block], "push_back", "wait_front")
            with self.pushing(buffer := self.buffers.of(block.data)):
                self.copy(block, buffer)
        self.give_back(self.buffered.pop(block))

    def _release(self, block: Block) -> None:
        self.signal(self.buffered[block], "pop_front" if block.op == "pop" else "push_back")

    def loop(self, loop: Loop) -> None:
        trips, hint = self.index(loop.trips), f"{identifier(loop.counter.name)}_trip".lstrip("_")
        with self.code.loop(trips if trips.terms else trips.constant, hint) as trip:
            self._values[loop.counter] = trip
            self.run(loop.inner)

    def _pop(self, block: Block) -> None:
        buffer = self.buffered[block] = self.buffers.of(block.data)
        self.signal(buffer, "wait_front")
        if block in self.plan.copied:
            kept = self.take_buffer(block.name, buffer.tiles, buffer.storage, buffer.exact)
            with self.pushing(kept):
                self.copy(block, kept)
            self.signal(buffer, "pop_front")
            self.signal(kept, "wait_front")
            self.buffered[block] = kept

    def copy(self, block: Block, buffer: BlockBuffer) -> None:
        """Put `block` in the place that `buffer` has reserved."""
        raise NotImplementedError

    def element(self, block: Block, number: Expr) -> Expr:
        """The 32 bits of an element of a block in L1."""
        raise NotImplementedError

    def statement(self, statement: Statement) -> None:
        raise NotImplementedError
