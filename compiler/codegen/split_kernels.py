"""Deals a schedule out to the reader, compute and writer kernels, and keeps those in step.

Expects a `program.schedule`. Leaves a kernel for each role that has work, each in its own copy of
the loops. A block is reserved and pushed where it is made, waited for before its first use and
popped after its last. One that several cores need is read by one, and sent through a channel.
Where senders take turns, all of them read ahead at once, each the block of its own turn.

    cb.read(%x, %a, 0)                reader:  cb_reserve_back(%a), cb.read, cb_push_back(%a)
    block.stage() do { ... }     =>   compute: cb_wait_front(%a), block.stage, cb_pop_front(%a)
    cb.write(%y, %b, 0)               writer:  cb.write, cb_pop_front(%b)
"""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp, i32
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler.codegen.code import Code, trip_count
from ttc.compiler.codegen.multicasts import Multicast
from ttc.dialects import block, cb, noc, program
from ttc.dialects.calls import Arg
from ttc.dialects.index import Expr, var
from ttc.dialects.pipeline import RepeatedOp
from ttc.dialects.program import Role
from ttc.dialects.syntax import require

T = TypeVar("T")
LARGE_BLOCK = 16
"""The tiles from which a block is pushed by itself, and not with those that are read after it."""


def _among(ops: Iterable[Operation], kind: type[T]) -> list[T]:
    return [op for op in ops if isinstance(op, kind)]


def _role(op: Operation) -> Role | None:
    if isinstance(op, cb.ReadOp):
        return op.kernel.data if op.kernel else Role.READER
    if isinstance(op, block.StageOp):
        return Role.COMPUTE
    return Role.WRITER if isinstance(op, cb.WriteOp) else None


def _channel(read: cb.ReadOp) -> Hashable:
    return read.multicast, read.senders


class Kernel:
    def __init__(self, role: Role, schedule: program.ScheduleOp, grid: tuple[int, int]) -> None:
        self.role, self.grid, self.code = role, grid, Code()
        self.x, self.y = self.code.core(grid)
        asked = (op.results[0] for op in self.code.top.ops)
        self.values = dict[SSAValue, SSAValue](zip(schedule.body.block.args, asked, strict=True))
        self.copy_indices(schedule.body.block)

    def copy_indices(self, body: Block) -> None:
        for op in body.ops:
            if isinstance(op, program.LetOp | program.LookupOp | program.LeaveOp):
                self.code.add(op.clone(self.values))

    def copy_loop(self, loop: scf.ForOp) -> None:
        with self.inside(loop) as trip:
            self.deal(loop.body.block, trip)

    @contextmanager
    def inside(self, loop: scf.ForOp) -> Iterator[Expr]:
        [counter] = loop.body.block.args
        with self.code.loop(trip_count(loop), counter.name_hint or "trip") as trip:
            self.values[counter] = self.code.block.args[0] if trip.terms else self.code.constant(0)
            self.copy_indices(loop.body.block)
            yield trip

    def needed(self, body: Block) -> list[Expr]:
        """The conditions for this trip to have any work."""
        tests = [op.clone(self.values) for op in _among(body.ops, block.NeededOp)]
        conditions = [condition for test in tests for condition in test.args]
        for test in tests:
            test.drop_all_references()
        return conditions

    def deal(self, body: Block, trip: Expr) -> None:
        raise NotImplementedError


class Dataflow(Kernel):
    def __init__(
        self,
        role: Role,
        schedule: program.ScheduleOp,
        grid: tuple[int, int],
        extras: Mapping[cb.ReadOp, cb.BufferOp],
    ) -> None:
        """`extras` hold the writer's share of a block, or the block that a sender reads ahead."""
        super().__init__(role, schedule, grid)
        self.extras = extras
        self.shares = {read: buffer for read, buffer in extras.items() if read.shared}
        self.channels: dict[Hashable, Multicast] = {}
        self.ahead: dict[Block, dict[cb.ReadOp, Expr]] = {}
        """The reads that go on during each loop, with their addresses."""
        for read in _among(schedule.walk(), cb.ReadOp):
            if read.multicast and _role(read) is role and _channel(read) not in self.channels:
                place = self.x, self.y
                self.channels[_channel(read)] = Multicast(self.code, read, role, place, grid)

    def deal(self, body: Block, trip: Expr) -> None:
        code, loops = self.code, _among(body.ops, scf.ForOp)
        addresses: dict[cb.ReadOp, Expr] = {}
        reads = [op for op in _among(body.ops, cb.ReadOp) if _role(op) is self.role]
        for key in dict.fromkeys(_channel(read) for read in reads if read.senders):
            self._read_ahead(body, trip, [read for read in reads if _channel(read) == key])
        if isinstance(body.parent_op(), program.ScheduleOp):
            self._read_early(body, trip)
        for read in (read for read in reads if not read.early):
            code.call("cb_reserve_back", read.buffer.result, read.tile_count)
            address = self._pointer(read.buffer)
            if read.prefetch is None:
                addresses[read] = address
            else:
                self.ahead.setdefault(loops[read.prefetch.data].body.block, {})[read] = address
        self._fill(addresses, trip)
        for read, address in self.ahead.get(body, {}).items():
            assert read.count is not None
            self._request(read, address, trip * read.count.data, read.count.data)
        if (write := self._overtaken(body)) is None:
            self._read_share(body)
        for op in body.ops:
            if op is write:
                self._read_share(body, trip + 1)
            if isinstance(op, scf.ForOp):
                inner = op.body.block
                if self._overtaken(inner):
                    self._read_share(inner, Expr())
                self.copy_loop(op)
                if arrived := self.ahead.get(inner):
                    code.call("noc_async_read_barrier")
                    self._push(arrived)
                if self._overtaken(inner) and self.role is Role.READER:
                    # The last trip has pushed an empty share for the one after it.
                    self._signal("cb_wait_front", inner.ops)
                    self._signal("cb_pop_front", inner.ops)
            elif isinstance(op, cb.WriteOp) and self.role is Role.WRITER:
                code.add(copy := op.clone(self.values))
                copy.set(waits=True)
                code.call("cb_pop_front", op.buffer.result, op.tile_count)

    def _early(self, ops: Iterable[Operation]) -> list[cb.ReadOp]:
        return [op for op in _among(ops, cb.ReadOp) if op.early and _role(op) is self.role]

    def _read_early(self, body: Block, trip: Expr) -> None:
        """Those of a loop come in a copy of it, ahead of all that may have to wait."""
        code, reads = self.code, self._early(body.ops)
        for read in reads:
            code.call("cb_reserve_back", read.buffer.result, read.tile_count)
        addresses = {read: self._pointer(read.buffer) for read in reads}
        if held := {read: addresses.pop(read) for read in reads if read.held}:
            with code.when([-var(code.pure(RepeatedOp, [], i32, "repeated"), 2)]):
                self._fill(held, trip, pushes=False)
            self._push(held)
        self._fill(addresses, trip)
        for loop in (op for op in _among(body.ops, scf.ForOp) if self._early(op.body.ops)):
            with self.inside(loop) as inner:
                self._read_early(loop.body.block, inner)

    def _pointer(self, buffer: cb.BufferOp) -> Expr:
        return self.code.ask("get_write_ptr", buffer.result, hint=f"{buffer.label.data}_l1")

    @contextmanager
    def _in_trip(self, body: Block, trip: Expr | None) -> Iterator[None]:
        """Reads of `body` are meanwhile those of that trip, and go to their extra buffers."""
        outside = self.values
        reads = (op for op in _among(body.ops, cb.ReadOp) if op in self.extras)
        self.values = outside | {op.buffer.result: self.extras[op].result for op in reads}
        if trip is not None:
            self.values[body.args[0]] = self.code.named(trip, "trip")
            self.copy_indices(body)
        yield
        self.values = outside

    def _overtaken(self, body: Block) -> Operation | None:
        """The write in a loop before which the writer reads its share of the next trip.

        After it, those reads would have to wait for compute.
        """
        if not isinstance(body.parent_op(), scf.ForOp) or self.shares.keys().isdisjoint(body.ops):
            return None
        moves = ((op, [type(o) for o in op.walk() if _role(o)]) for op in body.ops)
        return next((op for op, kinds in moves if kinds == [cb.WriteOp]), None)

    def _read_share(self, body: Block, trip: Expr | None = None) -> None:
        """The writer's tiles of the blocks of `body`, in this trip or in `trip`."""
        code, loop = self.code, body.parent_op()
        reads = [op for op in _among(body.ops, cb.ReadOp) if op in self.shares]
        if self.role is not Role.WRITER or not reads:
            return
        self._signal("cb_reserve_back", reads)
        left = [trip_count(loop) - 1 - trip] if trip and isinstance(loop, scf.ForOp) else []
        with code.when(left), self._in_trip(body, trip):
            for read in reads:
                share = self.shares[read]
                first, count = read.tile_count - share.pages.data, share.pages.data
                address = self._pointer(share) - first * share.page_bytes
                self._request(read, address, Expr(first), count)
            code.call("noc_async_read_barrier")
        self._signal("cb_push_back", reads)

    def _signal(self, call: str, reads: Iterable[Operation]) -> None:
        for share in (self.shares[op] for op in _among(reads, cb.ReadOp) if op in self.shares):
            self.code.call(call, share.result, share.pages.data)

    def _read_ahead(self, body: Block, trip: Expr, reads: Sequence[cb.ReadOp]) -> None:
        """In the first trip of a round, each sender reads the blocks of its turn."""
        code, channel, loop = self.code, self.channels[_channel(reads[0])], body.parent_op()
        require(isinstance(loop, scf.ForOp), "senders take turns only in a loop")
        assert isinstance(loop, scf.ForOp)
        own, last = trip + channel.position, channel.senders - 1
        starts = [-(trip % channel.senders), last - channel.position, trip_count(loop) - 1 - own]
        with code.when(starts), self._in_trip(body, own):
            for read in reads:
                self._request(read, self._pointer(self.extras[read]))
            code.call("noc_async_read_barrier")

    def _send(self, sent: Mapping[cb.ReadOp, Expr], trip: Expr) -> SSAValue:
        """Return the end at which the blocks will arrive."""
        code, channel = self.code, self.channels[_channel(next(iter(sent)))]
        receiving, rotates = channel.receiving(trip), channel.senders > 1
        with code.when([Expr(-1)] if rotates else channel.is_sender(trip), holds=False):
            code.add(noc.ReceiveOp.make([receiving, next(iter(sent.values()))]))
        with code.when(channel.is_sender(trip)):
            if not rotates:
                self._fetch(sent, sent)
            args: list[Arg] = [channel.sending]
            for read, address in sent.items():
                size = read.tile_count * read.buffer.page_bytes
                args += (
                    [self._pointer(self.extras[read]), size, address]
                    if rotates
                    else [address, size]
                )
            code.add(noc.SendOp.make(args))
        return receiving

    def _fill(self, addresses: Mapping[cb.ReadOp, Expr], trip: Expr, pushes: bool = True) -> None:
        """What this core reads for itself is on its way while it waits for a sender."""
        code, groups = self.code, dict[Hashable, dict[cb.ReadOp, Expr]]()
        for read, address in addresses.items():
            if read.multicast:
                groups.setdefault(_channel(read), {})[read] = address
        own = (read for read in addresses if not read.multicast)
        ends = {key: self._send(sent, trip) for key, sent in groups.items()}
        # Compute can start on a large block while the next is on its way.
        for _, reads in groupby(own, lambda r: (r.count or r.tile_count >= LARGE_BLOCK) and r):
            first, *_ = batch = list(reads)
            if first.count is None:
                self._fetch(batch, addresses)
                self._push(batch if pushes else ())
                continue
            with code.loop(first.tile_count // first.count.data, "piece") as piece:
                self._request(first, addresses[first], piece * first.count.data, first.count.data)
                code.call("noc_async_read_barrier")
                code.call("cb_push_back", first.buffer.result, first.count.data)
        for key, sent in groups.items():
            channel = self.channels[key]
            has_them = channel.is_sender(trip) if channel.senders == 1 else [Expr(-1)]
            with code.when(has_them, holds=False):
                code.add(noc.WaitOp.make([ends[key]]))
            self._push(sent if pushes else ())

    def _request(
        self, read: cb.ReadOp, address: Expr, first: Expr | None = None, count: int | None = None
    ) -> None:
        assert read.parent is not None
        is_own = read.multicast is None and read.prefetch is None
        with self.code.when(self.needed(read.parent) if is_own else ()):
            self.code.add(copy := read.clone(self.values))
        copy.args = [*copy.args, address, *([first] if first else [])]
        copy.kernel = copy.multicast = copy.senders = copy.prefetch = copy.shared = None
        copy.set(count=count)

    def _fetch(self, reads: Collection[cb.ReadOp], addresses: Mapping[cb.ReadOp, Expr]) -> None:
        code = self.code
        for read in reads:
            if read.shared is None:
                self._request(read, addresses[read])
            elif count := read.tile_count - read.shared.data:
                self._request(read, addresses[read], Expr(), count)
        self._signal("cb_wait_front", reads)
        for read, share in ((read, self.shares[read]) for read in reads if read.shared):
            source = code.ask("get_read_ptr", share.result, hint=f"{share.label.data}_l1")
            end = addresses[read] + read.tile_count * share.page_bytes
            source = code.ask("get_noc_addr", source, hint="share")
            code.call("noc_async_read", source, end - share.size_bytes, share.size_bytes)
        code.call("noc_async_read_barrier")
        self._signal("cb_pop_front", reads)

    def _push(self, reads: Iterable[cb.ReadOp]) -> None:
        for read in reads:
            self.code.call("cb_push_back", read.buffer.result, read.tile_count)


class Compute(Kernel):
    def __init__(self, schedule: program.ScheduleOp, grid: tuple[int, int]) -> None:
        super().__init__(Role.COMPUTE, schedule, grid)
        self.written = {op.buffer for op in _among(schedule.walk(), cb.WriteOp)}
        self.tiles = {op.buffer: op.tile_count for op in _among(schedule.walk(), cb.ReadOp)}
        """In a block of each buffer."""
        for stage in _among(schedule.walk(), block.StageOp):
            self.tiles |= dict.fromkeys(self._packed(stage), math.prod(stage.kept.values()))

    def _packed(self, stage: block.StageOp) -> list[cb.BufferOp]:
        """The buffers that it fills for other stages."""
        return [
            op.buffer for op in _among(stage.body.ops, cb.PackOp) if op.buffer not in self.written
        ]

    def _resumed(self, body: Block, in_dst: bool) -> list[cb.BufferOp]:
        """Each trip makes a new block of a total in DST. The packer adds to one in L1."""
        stages = [stage for stage in _among(body.ops, block.StageOp) if stage.args]
        stages = [s for s in stages if isinstance(s.reduction, block.DstReduction) == in_dst]
        return [buffer for stage in stages for buffer in self._packed(stage)]

    def _signal(self, call: str, buffers: Iterable[cb.BufferOp]) -> None:
        for buffer in buffers:
            self.code.call(call, buffer.result, self.tiles[buffer])

    def deal(self, body: Block, trip: Expr) -> None:
        reads, needed = _among(body.ops, cb.ReadOp), self.needed(body)
        if not needed:
            self._items(body, reads)
            return
        # The blocks come whether or not they are needed.
        self._signal("cb_wait_front", (read.buffer for read in reads))
        with self.code.when(needed):
            self._items(body, [])
        self._signal("cb_pop_front", (read.buffer for read in reads))

    def _items(self, body: Block, reads: Sequence[cb.ReadOp]) -> None:
        items = [op for op in body.ops if isinstance(op, block.StageOp | scf.ForOp)]
        carried = self._resumed(body, True)
        in_pieces = {read.buffer for read in reads if read.count and read.prefetch is None}
        made = {read.buffer for read in reads}
        users: dict[cb.BufferOp, list[Operation]] = {}
        for item in items:
            if isinstance(item, scf.ForOp):
                made.update(self._resumed(item.body.block, False))
            elif not item.args:
                made.update(self._packed(item))
            for unpack in _among(item.walk(), cb.UnpackOp):
                users.setdefault(unpack.buffer, []).append(item)
        live = [b for b in self.tiles if b in users and (b in made or b in carried)]
        for item in items:
            first = [buffer for buffer in live if users[buffer][0] is item]
            last = [buffer for buffer in live if users[buffer][-1] is item and buffer in made]
            self._signal("cb_wait_front", (buffer for buffer in first if buffer not in in_pieces))
            if isinstance(item, scf.ForOp):
                self._signal("cb_reserve_back", sums := self._resumed(item.body.block, False))
                self.copy_loop(item)
                self._signal("cb_push_back", sums)
                renewed = self._resumed(item.body.block, True)
                self._signal("cb_wait_front", (buffer for buffer in last if buffer in renewed))
            else:
                self._stage(item, in_pieces.intersection(first), carried)
            self._signal("cb_pop_front", last)

    def _stage(
        self, stage: block.StageOp, arriving: set[cb.BufferOp], carried: Sequence[cb.BufferOp]
    ) -> None:
        renewed = [buffer for buffer in self._packed(stage) if buffer in carried]
        pushed = renewed if stage.args else self._packed(stage)
        self._signal("cb_wait_front", renewed)
        self._signal("cb_reserve_back", pushed)
        self.code.add(copy := stage.clone(self.values))
        for op in _among(copy.body.ops, cb.TileOp):
            if isinstance(op, cb.PackOp):
                op.set(pushes=op.buffer in self.written)
            else:
                op.set(waits=op.buffer in arriving)
        self._signal("cb_push_back", pushed)
        self._signal("cb_pop_front", renewed)


def _split(schedule: program.ScheduleOp, grid: tuple[int, int]) -> list[Operation]:
    roles, extras = set(map(_role, schedule.walk())), {}
    for read in _among(schedule.walk(), cb.ReadOp):
        label, format = read.buffer.label.data, read.buffer.format.data
        if read.shared is not None:
            # Only one kernel may fill a buffer.
            extras[read] = cb.BufferOp.named(f"{label}_share", format, read.shared.data)
            roles.add(Role.WRITER)
        elif read.senders is not None:
            extras[read] = cb.BufferOp.named(f"{label}_ahead", format, read.tile_count)
    ops = list[Operation](extras.values())
    for role in (role for role in Role if role in roles):
        is_compute = role is Role.COMPUTE
        kernel = Compute(schedule, grid) if is_compute else Dataflow(role, schedule, grid, extras)
        kernel.deal(schedule.body.block, Expr())
        ops.append(kernel.code.finish(role))
    return ops


@dataclass(frozen=True)
class SplitKernelsPass(ModulePass):
    name = "split-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for definition in program.definitions(op):
            for schedule in _among(definition.body.ops, program.ScheduleOp):
                Rewriter.replace_op(schedule, _split(schedule, definition.grid_size))
