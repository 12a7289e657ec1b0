"""Writes the reader or the writer of a Python kernel as moves of blocks, and channels."""

import math
from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import i1, i32
from xdsl.ir import SSAValue

from ttc.compiler.lang.blocks import Block
from ttc.compiler.lang.buffers import CircularBuffer, Push, Receive, Region, Send, Tensor, Write
from ttc.compiler.lang.kernels import BlockBuffer, Buffers, KernelWriter, element_number
from ttc.compiler.lang.plan import Plan
from ttc.compiler.lang.scalars import Compare, Keep, Load, Put, Recall, Scalar
from ttc.compiler.lang.statements import Statement, tiles_of, walk
from ttc.compiler.lang.tile_math import DIMS, tiles
from ttc.dialects import calls, cb, noc
from ttc.dialects.calls import Arg
from ttc.dialects.index import INT_MAX, Access, Expr, delinearize, var
from ttc.hardware.formats import TILE

_INFINITY = 0x7F800000


def _shape(**sizes: int) -> cb.ShapeAttr:
    tile_sizes = (*[1] * len(sizes), TILE, TILE)
    return cb.ShapeAttr(cb.Shape((*sizes, *DIMS), (*sizes.values(), 1, 1), tile_sizes))


class Dataflow(KernelWriter):
    def __init__(
        self,
        plan: Plan,
        buffers: Buffers,
        grid: tuple[int, int],
        tensors: Mapping[Tensor, SSAValue],
        sends: Sequence[Send],
    ) -> None:
        """`sends` are those of all kernels."""
        super().__init__(plan, buffers, grid)
        self.tensors, self.sent = tensors, list(dict.fromkeys(send.buffer for send in sends))
        self.addressed = {send.buffer for send in sends if not send.includes_sender}
        blocks = (s for s in walk(plan.body) if isinstance(s, Block))
        self._read = {block.data.tensor for block in blocks if block.op == "tiles"}
        self._kept: dict[Scalar, tuple[BlockBuffer, int]] = {}

    def statement(self, statement: Statement) -> None:
        match statement:
            case Push():
                with self.pushing(buffer := self.buffers.of(statement.buffer)):
                    self.copy(statement.value, buffer)
            case Block() if statement in self.plan.stored:
                self.buffered[statement] = self._fetched(statement.args[0])
            case Write(region=region):
                self._move(cb.WriteOp, region, self.buffered[statement.value])
                if region.tensor in self._read:
                    self.code.call("noc_async_write_barrier")
            case Send() if statement.includes_sender is not None:
                self._send(statement)
            case Receive() if statement.buffer in self.sent:
                with self.pushing(buffer := self.buffers.of(statement.buffer)):
                    channel = self._channel(statement.buffer, statement.source, (1, 1))
                    self.code.add(noc.ReceiveOp.make([channel, self._pointer(buffer, "write")]))
                    self.code.add(noc.WaitOp.make([channel]))
            case Load(value=block):
                number = self.index(element_number(block, statement.point))
                self._values[statement] = self.element(block, number)
            case Put(value=block):
                number = self.index(element_number(block, statement.point))
                self._store(*self._element_at(block, number), statement.bits)
            case Recall():
                self._values[statement] = self._load(self._word_of(statement.scalar), 4)
            case Keep():
                self._store(self._word_of(statement.scalar), 4, statement.bits)
            case Compare():
                self._values[statement] = var(self._compare(statement), 2)

    def _compare(self, compare: Compare) -> SSAValue:
        """As integers, since these cores' float routines take 90 cycles."""
        keys, sizes = [], []
        for bits in map(self.index, compare.sides):
            sizes.append(size := self.scalar("and", i32, bits, Expr(INT_MAX)))
            is_negative = self.scalar("lt", i1, bits, Expr())
            keys.append(self.scalar("select", i32, is_negative, -calls.signed(size), size))
        holds = self.scalar("convert", i32, self.scalar(compare.fn, i1, *keys))
        has_nan = self.scalar("gt", i1, self.scalar("max", i32, *sizes), Expr(_INFINITY))
        return self.scalar("select", i32, has_nan, Expr(int(compare.fn == "ne")), holds)

    def _address(self, block: Block) -> Expr:
        return self._pointer(self.buffered[block], "write" if block.op == "reserve" else "read")

    def _element_at(self, block: Block, number: Expr) -> tuple[Expr, int]:
        """Its address and its size."""
        size = 2 if self.buffered[block].storage == "bf16" else 4
        return self._address(block) + number * size, size

    def element(self, block: Block, number: Expr) -> Expr:
        return self._load(*self._element_at(block, number))

    def _load(self, address: Expr, size: int) -> Expr:
        self.code.add(op := cb.LoadOp.make([address], [i32], f"uint{8 * size}_t"))
        word = op.results[0]
        return calls.signed(self.scalar("shl", i32, word, Expr(16)) if size == 2 else word)

    def _store(self, address: Expr, size: int, bits: Expr) -> None:
        word = (
            self.scalar("shr", i32, self.index(bits), Expr(16)) if size == 2 else self.index(bits)
        )
        self.code.add(cb.StoreOp.make([address, word], template=f"uint{8 * size}_t"))

    def _word_of(self, variable: Scalar) -> Expr:
        if variable not in self._kept:
            if number := len(self._kept) % TILE**2:
                page, _ = next(reversed(self._kept.values()))
            else:
                page = self.buffers.new("scalars", 1, "i32", False, 1)
            self._kept[variable] = page, number
        page, number = self._kept[variable]
        return self._pointer(page, "write") + number * 4

    def _pointer(self, buffer: BlockBuffer, end: str) -> Expr:
        return self.code.ask(f"get_{end}_ptr", buffer.buffer, hint="l1")

    def _move(
        self, kind: type[cb.MoveOp], region: Region, buffer: BlockBuffer, *address: Expr
    ) -> None:
        """The axis `across` runs on through all tiles, since a region may wrap around a row."""
        tensor, (rows, columns) = region.tensor, tiles_of(region.shape)
        outer = {f"batch{n}": pair for n, pair in enumerate(region.batch)}
        outer["down"] = rows, region.stride
        down = sum((var(axis, count) * step for axis, (count, step) in outer.items()), Expr())
        number = down + var("across", math.prod(tensor.tiles) - down.high)
        *batch, i, j = delinearize(number, tensor.tiles)
        access = Access.over([*batch, i * TILE + var("i", TILE), j * TILE + var("j", TILE)])
        firsts = [*[Expr()] * len(outer), self.index(region.first), Expr(), Expr()]
        args: list[Arg] = [self.tensors[tensor], buffer.buffer, *firsts, *address]
        shape = _shape(**{axis: count for axis, (count, _) in outer.items()}, across=columns)
        self.code.add(kind.make(args, access=access, tiles=tiles(buffer.storage), shape=shape))

    def copy(self, block: Block, buffer: BlockBuffer) -> None:
        code = self.code
        if block.op == "lanes":
            code.add(read := cb.ReadOp.make([buffer.buffer, 0, 0], index=True, shape=_shape()))
            read.set(access=Access.over([var("j", TILE)]), tiles=tiles("i32"))
        elif block.op == "tiles":
            self._move(cb.ReadOp, block.data, buffer)
        else:
            own = code.ask("get_noc_addr", self._pointer(self.buffered[block], "read"), hint="own")
            code.call("noc_async_read", own, self._pointer(buffer, "write"), buffer.block_bytes)
        code.call("noc_async_read_barrier")

    def _fetched(self, block: Block) -> BlockBuffer:
        buffer = self.take_buffer(block.name, block.size_tiles, block.data.tensor.storage, False)
        with self.pushing(buffer):
            self.copy(block, buffer)
        self.signal(buffer, "wait_front")
        return buffer

    def _channel(
        self, buffer: CircularBuffer, first: Sequence[Expr], size: Sequence[int], own: bool = False
    ) -> SSAValue:
        channel = noc.ChannelOp.make(
            list(map(self.index, first)),
            [noc.ChannelType()],
            number=self.sent.index(buffer),
            size=size,
            includes_self=own,
            addressed=buffer in self.addressed,
        )
        self.code.add(channel)
        return channel.results[0]

    def _send(self, step: Send) -> None:
        buffer, block, own = self.buffers.of(step.buffer), step.value, bool(step.includes_sender)

        def deliver(source: BlockBuffer, end: str) -> None:
            if math.prod(step.size) > 1 or not own:
                channel = self._channel(step.buffer, step.first, step.size, own)
                address = self._pointer(source, end)
                self.code.add(noc.SendOp.make([channel, address, buffer.block_bytes]))

        if own:
            with self.pushing(buffer):
                self.copy(block, buffer)
                deliver(buffer, "write")
        elif block.op == "tiles":
            deliver(fetched := self._fetched(block), "read")
            self.give_back(fetched)
        else:
            deliver(self.buffered[block], "read")
