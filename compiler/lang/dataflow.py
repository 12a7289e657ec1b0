"""Writes the reader or the writer of a Python kernel."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import SSAValue

from ttc.compiler.codegen.transfers import tile_position
from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.buffers import CircularBuffer, Region, Tensor
from ttc.compiler.lang.kernels import Buffer, Buffers, KernelWriter
from ttc.compiler.lang.plan import Plan
from ttc.compiler.lang.statements import Push, Receive, Send, Statement, Write, tiles_of, walk
from ttc.dialects import cb, noc
from ttc.dialects.index import Expr, var
from ttc.hardware.formats import TILE

# A receiver adds one count and its block's address, in units of the alignment, to the sender's
# semaphore. So the sender learns where to write without following the receivers' buffers.
_COUNT = 1 << 24
_ALIGNMENT = 32


def semaphores(piped: Sequence[CircularBuffer]) -> int:
    """Each buffer has a `ready` and a `valid`, and the last one is a 1 to multicast."""
    return 2 * len(piped) + bool(piped)


class Dataflow(KernelWriter):
    def __init__(
        self,
        role: str,
        plan: Plan,
        buffers: Buffers,
        grid: tuple[int, int],
        tensors: Mapping[Tensor, SSAValue],
        piped: Sequence[CircularBuffer],
    ) -> None:
        super().__init__(role, plan, buffers, grid)
        self.tensors, self.piped = tensors, piped
        blocks = (s for s in walk(plan.body) if isinstance(s, Block))
        self._read = {block.data.tensor for block in blocks if block.op == "tiles"}

    def write(self) -> None:
        self.run(self.plan.body)
        kinds = set(map(type, walk(self.plan.body)))
        if kinds & {Write, Send}:
            self.code.call("noc_async_write_barrier")
        if kinds & {Send, Receive}:
            self.code.call("noc_async_atomic_barrier")

    def statement(self, statement: Statement) -> None:
        match statement:
            case Push():
                with self.pushing(buffer := self.buffers.of(statement.buffer)):
                    self.copy(statement.value, buffer)
            case Block() if statement in self.plan.stored:
                self.buffered[statement] = self._fetched(statement.args[0])
            case Write(region=region):
                buffer = self.buffered[statement.value]
                with self._tiles(region, buffer, "read") as (there, here):
                    self.code.call("noc_async_write", here, there, buffer.tile_bytes)
                reads_back = region.tensor in self._read
                self.code.call(
                    "noc_async_write_barrier" if reads_back else "noc_async_writes_flushed"
                )
            case Send() if statement.includes_sender is not None:
                self._send(statement)
            case Receive():
                self._receive(statement)

    def _pointer(self, buffer: Buffer, end: str) -> Expr:
        return self.code.ask(f"get_{end}_ptr", buffer.buffer, hint="l1")

    @contextmanager
    def _tiles(self, region: Region, buffer: Buffer, end: str) -> Iterator[tuple[SSAValue, Expr]]:
        """Each tile's address on the NoC and in L1."""
        code, (rows, columns) = self.code, tiles_of(region.shape)
        first, base = code.let(self.index(region.first), "first"), self._pointer(buffer, end)
        with code.loop(rows, "row") as row, code.loop(columns, "column") as column:
            page = first + row * region.stride + column
            there = code.pure(noc.AddressOp, [self.tensors[region.tensor], page, 0], i64, "at")
            yield there, base + (row * columns + column) * buffer.tile_bytes

    def copy(self, block: Block, buffer: Buffer) -> None:
        code = self.code
        if block.op == "lanes":
            base = self._pointer(buffer, "write")
            with code.loop(TILE, "row") as row, code.loop(TILE, "column") as column:
                address = base + tile_position(row, column) * 4
                code.add(cb.StoreOp.make([address, column], template="uint32_t"))
            return
        if block.op == "tiles":
            with self._tiles(block.data, buffer, "write") as (there, here):
                code.call("noc_async_read", there, here, buffer.tile_bytes)
        else:
            source = code.ask(
                "get_noc_addr", self._pointer(self.buffered[block], "read"), hint="own"
            )
            size = buffer.tiles * buffer.tile_bytes
            code.call("noc_async_read", source, self._pointer(buffer, "write"), size)
        code.call("noc_async_read_barrier")

    def _fetched(self, block: Block) -> Buffer:
        buffer = self.take_buffer(block.name, block.size_tiles, block.data.tensor.storage, False)
        with self.pushing(buffer):
            self.copy(block, buffer)
        self.signal(buffer, "wait_front")
        return buffer

    def _semaphores(self, buffer: CircularBuffer) -> tuple[Expr, Expr]:
        first = 2 * self.piped.index(buffer)
        ready = self.code.ask("get_semaphore", first, hint="ready")
        return ready, self.code.ask("get_semaphore", first + 1, hint="valid")

    def _on_noc(self, x: Expr, y: Expr) -> list[Expr]:
        """After the tensors' addresses, the arguments are each column's x, then each row's y."""
        first = len(self.tensors)
        return [
            self.code.ask("get_common_arg_val", self.index(x) + first, hint="noc_x"),
            self.code.ask("get_common_arg_val", self.index(y) + first + self.grid[0], hint="noc_y"),
        ]

    def _receive(self, step: Receive) -> None:
        code, (ready, valid) = self.code, self._semaphores(step.buffer)
        if step.buffer.shape is None:
            return
        with self.pushing(buffer := self.buffers.of(step.buffer)):
            code.call("noc_semaphore_set", valid, 0)
            sender = code.ask("get_noc_addr", *self._on_noc(*step.source), ready, hint="sender")
            code.call(
                "noc_semaphore_inc", sender, self._pointer(buffer, "write") // _ALIGNMENT + _COUNT
            )
            code.call("noc_semaphore_wait", valid, 1)

    def _send(self, step: Send) -> None:
        buffer, block = self.buffers.of(step.buffer), step.value
        if step.includes_sender:
            with self.pushing(buffer):
                self.copy(block, buffer)
                self._deliver(step, self._pointer(buffer, "write"))
        elif block.op == "tiles":
            self._deliver(step, self._pointer(own := self._fetched(block), "read"))
            self.give_back(own)
        else:
            self._deliver(step, self._pointer(self.buffered[block], "read"))

    def _deliver(self, step: Send, source: Expr) -> None:
        code, buffer = self.code, self.buffers.of(step.buffer)
        (x, y), (columns, rows) = step.first, step.size
        others, size = columns * rows - bool(step.includes_sender), buffer.tiles * buffer.tile_bytes
        if not others:
            return
        ready, valid = self._semaphores(step.buffer)
        code.call("noc_semaphore_wait_min", ready, others * _COUNT)
        total = var(code.pure(cb.LoadOp, [ready], i32, "addresses", "uint32_t"))
        target = total % _COUNT // others * _ALIGNMENT
        code.call("noc_semaphore_set", ready, 0)
        near = self._on_noc(x, y)
        if columns * rows == 1:
            code.call(
                "noc_async_write", source, code.ask("get_noc_addr", *near, target, hint="to"), size
            )
            code.call("noc_async_write_barrier")
            code.call("noc_semaphore_inc", code.ask("get_noc_addr", *near, valid, hint="flag"), 1)
            return
        far = self._on_noc(x + columns - 1, y + rows - 1)
        # NoC 1 runs the other way, and takes the far corner first.
        corners = near + far if self.role == "reader" else far + near
        to = code.ask("get_noc_multicast_addr", *corners, target, hint="to")
        code.call("noc_async_write_multicast", source, to, size, others)
        code.call("noc_async_writes_flushed")
        one = code.ask("get_semaphore", 2 * len(self.piped), hint="one")
        code.call("noc_semaphore_set", one, 1)
        flags = code.ask("get_noc_multicast_addr", *corners, valid, hint="flags")
        code.call("noc_semaphore_set_multicast", one, flags, others)
