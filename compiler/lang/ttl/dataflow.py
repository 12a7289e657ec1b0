"""Also writes the copies of held blocks, to and from tensors and pipes."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

from xdsl.ir import SSAValue

from ttc.compiler.lang import dataflow
from ttc.compiler.lang.buffers import Region, Tensor
from ttc.compiler.lang.check import Core
from ttc.compiler.lang.held import Await, Copy, Elements
from ttc.compiler.lang.indices import Index, is_among
from ttc.compiler.lang.kernels import BlockBuffer, Buffers
from ttc.compiler.lang.plan import Plan
from ttc.compiler.lang.statements import Statement, walk
from ttc.compiler.lang.tile_math import DIMS, tiles
from ttc.compiler.lang.ttl.check import awaited
from ttc.compiler.lang.ttl.pipes import End, Key, Leg, Routes
from ttc.dialects import cb, noc
from ttc.dialects.calls import Arg
from ttc.dialects.index import Access, Expr, delinearize, var
from ttc.hardware.cards import Card
from ttc.hardware.formats import FORMATS, TILE

_TAKEN = 3
"""The semaphores that lower-channels gives to channel 0."""
_SEMAPHORE_BYTES = 16


class Pipes:
    """The semaphores and the buffers of an operation's nets, which its kernels share."""

    def __init__(self, copies: Sequence[Copy], buffered: bool) -> None:
        self.buffered, self.count = buffered, 0
        self.firsts: dict[Routes, int] = {}
        self.tiles: dict[Routes, int] = {}
        """The room that a net's largest block takes, in tiles of bfloat16."""
        for copy in copies:
            if (routes := copy.other.routes) not in self.firsts:
                self.firsts[routes] = self.count
                self.count += routes.readies + routes.valids
            size = copy.value.size_tiles * (1 if copy.value.data.storage == "bf16" else 2)
            self.tiles[routes] = max(self.tiles.get(routes, 0), size)
        self.are_words = _TAKEN + self.count > Card.semaphores
        """Whether they are too many for the card's semaphores, and lie in a buffer instead."""
        self.scratch: dict[Routes | None, BlockBuffer] = {}

    @property
    def semaphores(self) -> int:
        return _TAKEN + self.count if self.count and not self.are_words else 0


class Dataflow(dataflow.Dataflow):
    def __init__(
        self,
        plan: Plan,
        buffers: Buffers,
        grid: tuple[int, int],
        tensors: Mapping[Tensor, SSAValue],
        pipes: Pipes,
    ) -> None:
        super().__init__(plan, buffers, grid, tensors, ())
        self.pipes, self._awaited = pipes, awaited(plan)

    def write(self, role: str, cores: Collection[Core]) -> None:
        if self.pipes.are_words:
            self._clear_words(role)
        copies = (each for each in walk(self.plan.body) if isinstance(each, Copy) and each.fills)
        nets = dict.fromkeys(each.other.routes for each in copies if isinstance(each.other, End))
        for end in (End(routes, sends=False) for routes in nets if self.pipes.buffered):
            test = is_among(end.routes.cores(False), self.grid)
            with self.code.when(map(self.index, test.tests if isinstance(test, Index) else ())):
                trips = self.index(end.trips)
                with self.code.loop(trips if trips.terms else trips.constant, "pipe") as trip:
                    self._values[end.counter] = trip
                    self._ask(end, self._landing(end))
        super().write(role, cores)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Copy():
                self._start(statement)
                if statement not in self._awaited:
                    self._wait([statement])
            case Await():
                self._wait([each for each in statement.copies if each in self._awaited])
            case _:
                super().statement(statement)

    def _start(self, copy: Copy) -> None:
        other, buffer = copy.other, self.buffered[copy.value]
        kind: type[cb.MoveOp] = cb.ReadOp if copy.fills else cb.WriteOp
        if isinstance(other, Region):
            self._move(kind, other, buffer, self._address(copy.value))
        elif isinstance(other, Elements):
            self._move_elements(kind, copy)
        elif not copy.fills:
            self._send_all(other, copy)
        elif not self.pipes.buffered:
            self._ask(other, self._address(copy.value))

    def _wait(self, copies: Sequence[Copy]) -> None:
        for fills in dict.fromkeys(
            each.fills for each in copies if not isinstance(each.other, End)
        ):
            self.code.call(f"noc_async_{'read' if fills else 'write'}_barrier")
        for copy in (each for each in copies if each.fills and isinstance(each.other, End)):
            self.code.add(noc.WaitOp.make([self._incoming(copy.other)]))
            if self.pipes.buffered:
                landing, size = self._landing(copy.other), self.buffered[copy.value].block_bytes
                own = self.code.ask("get_noc_addr", landing, hint="own")
                self.code.call("noc_async_read", own, self._address(copy.value), size)
                self.code.call("noc_async_read_barrier")
                self._ask(copy.other, landing)

    def _move_elements(self, kind: type[cb.MoveOp], copy: Copy) -> None:
        """The slice's dimensions of more than one element are the block's, in order."""
        part, buffer, (*batch, width) = copy.other, self.buffered[copy.value], copy.shape
        inner = [*delinearize(var("i", math.prod(batch)), batch), var("j", width)]
        long = (index for index, size in zip(inner, copy.shape, strict=True) if size > 1)
        limits = (1, 1, *part.tensor.shape)[-len(part.sizes) :]
        names = [f"start{dim}" for dim in range(len(limits))]
        index = [
            var(name, limit - size + 1) + (next(long) if size > 1 else 0)
            for name, limit, size in zip(names, limits, part.sizes, strict=True)
        ]
        # The plan of a transfer must know what the starts are multiples of.
        steps = [math.gcd(start.constant, *start.terms.values()) or 1 for start in part.starts]
        scaled: dict[Hashable, Expr] = {
            name: var(name, (limit - size) // step + 1) * step
            for name, limit, size, step in zip(names, limits, part.sizes, steps, strict=True)
        }
        firsts = [self.index(start // n) for start, n in zip(part.starts, steps, strict=True)]
        ones = [1] * len(names)
        shape = cb.Shape((*names, *DIMS), (*ones, *copy.value.tiles), (*ones, TILE, TILE))
        args: list[Arg] = [self.tensors[part.tensor], buffer.buffer, *firsts, 0, 0]
        op = kind.make([*args, self._address(copy.value)], shape=cb.ShapeAttr(shape))
        op.set(
            access=Access.over([i.substitute(scaled) for i in index]), tiles=tiles(buffer.storage)
        )
        self.code.add(op)
        if copy.fills:
            # What is left of such a read is done at the next barrier, which must be in its scope.
            self.code.call("noc_async_read_barrier")
        else:
            op.set(in_place=True)

    def _scratch(self, key: Routes | None, name: str, tiles: int) -> Expr:
        if key not in self.pipes.scratch:
            self.pipes.scratch[key] = self.buffers.new(name, tiles, "bf16", False, 1)
        return self._pointer(self.pipes.scratch[key], "write")

    def _landing(self, end: End) -> Expr:
        size = self.pipes.tiles[end.routes]
        slot = self.index(end.each({key: leg.valid for key, [leg] in end.legs.items()}))
        first = self._scratch(end.routes, "pipes", size * end.routes.valids)
        return first + slot * (size * FORMATS["bfloat16"].tile_bytes)

    def _semaphore(self, number: Expr) -> Expr:
        if not self.pipes.are_words:
            return self.code.ask("get_semaphore", number + _TAKEN, hint="semaphore")
        pages = -(-(self.pipes.count + 1) * _SEMAPHORE_BYTES // FORMATS["bfloat16"].tile_bytes)
        return self._scratch(None, "semaphores", pages) + (number + 1) * _SEMAPHORE_BYTES

    def _clear_words(self, role: str) -> None:
        """No node signals another until all have cleared theirs, which the first one announces."""
        code, x, y = self.code, self._values["x"], self._values["y"]
        spare = self._semaphore(Expr(-1))
        if role == "reader":
            with code.loop(self.pipes.count, "word") as word:
                code.call("noc_semaphore_set", self._semaphore(word), 0)
            with code.when([-x - y]):
                if math.prod(self.grid) > 1:
                    channel = self._open([0, 0], self.grid, includes_self=True)
                    code.add(noc.SendOp.make([channel, spare, _SEMAPHORE_BYTES]))
                code.call("noc_semaphore_set", code.ask("get_semaphore", 1, hint="valid"), 1)
            with code.when([-x - y], holds=False):
                code.add(noc.ReceiveOp.make([self._open([0, 0], (1, 1)), spare]))
        code.add(noc.WaitOp.make([self._open([0, 0], (1, 1))]))

    def _open(self, args: Sequence[Arg], size: Sequence[int], **flags: bool) -> SSAValue:
        channel = noc.ChannelOp.make(args, [noc.ChannelType()], number=0, size=size)
        channel.set(**flags)
        self.code.add(channel)
        return channel.results[0]

    def _ends(self, end: End, legs: Mapping[Key, Leg], corner: Callable[[Leg], Core]) -> list[Expr]:
        def each(field: Callable[[Leg], int]) -> Expr:
            return self.index(end.each({key: field(leg) for key, leg in legs.items()}))

        first = self.pipes.firsts[end.routes]
        return [
            each(lambda leg: corner(leg)[0]),
            each(lambda leg: corner(leg)[1]),
            self._semaphore(each(lambda leg: first + leg.ready)),
            self._semaphore(each(lambda leg: first + end.routes.readies + leg.valid)),
        ]

    def _incoming(self, end: End) -> SSAValue:
        legs = {key: leg for key, [leg] in end.legs.items()}
        return self._open(self._ends(end, legs, lambda leg: leg.source), (1, 1), addressed=True)

    def _ask(self, end: End, address: Expr) -> None:
        self.code.add(noc.ReceiveOp.make([self._incoming(end), address]))

    def _send_all(self, end: End, copy: Copy) -> None:
        for test, legs in end.kinds():
            some = next(iter(legs.values()))
            loopback = some.source in some.cores and len(some.cores) > 1
            with self.code.when([self.index(test)]):
                args = self._ends(end, legs, lambda leg: leg.cores[0])
                channel = self._open(args, some.size, addressed=True, loopback=loopback)
                block: list[Arg] = [
                    self._address(copy.value),
                    self.buffered[copy.value].block_bytes,
                ]
                self.code.add(noc.SendOp.make([channel, *block, *([0] if loopback else [])]))
