"""Writes the reader or the writer kernel of a schedule."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import SSAValue

from ttc.compiler.analysis import costs
from ttc.compiler.analysis.schedule import Node, Schedule, Scope
from ttc.compiler.analysis.transfers import (
    AT,
    LANES,
    ROW,
    RUN,
    STAGING_SLOT,
    Transfer,
    everywhere,
    somewhere,
    tensor_of,
)
from ttc.compiler.kernels.loops import Loops
from ttc.compiler.kernels.memory import Memory
from ttc.compiler.kernels.multicast import Multicast
from ttc.dialects import cb, elements, noc, program
from ttc.dialects.calls import Arg
from ttc.dialects.index import Expr, linearize, var
from ttc.hardware.cards import Card
from ttc.hardware.formats import FACE, FORMATS
from ttc.runtime import layout


def _element_bytes(node: Node) -> int:
    return FORMATS[node.format].tile_bytes // program.PAGE


def _sharing(node: Node) -> str | None:
    op = node.op
    return op.multicast.data if isinstance(op, program.LoadOp) and op.multicast else None


class Dataflow:
    def __init__(
        self,
        role: str,
        schedule: Schedule,
        loops: Loops,
        memory: Memory,
        buffers: Mapping[Node, SSAValue],
        card: Card,
    ) -> None:
        self.loops, self.code, self.split = loops, loops.code, loops.split
        self.memory, self.buffers = memory, buffers
        scopes = list(schedule.root.walk())
        loads = [node for scope in scopes for node in scope.loads]
        self.loads = [node for node in loads if self.split.sender(_sharing(node)) == role]
        self.stores = [node for scope in scopes for node in scope.stores if role == "writer"]
        memory.open(tensor for node in self.loads + self.stores for tensor in node.cached_tensors)
        self.staging = {
            node: memory.reserve(size * self.split.tiles(node.axes))
            for node in self.loads
            if (size := costs.staging_bytes(node, card))
        }
        side = next(filter(None, map(_sharing, self.loads)), None)
        self.multicast = Multicast(loops, role, side, len(memory.tensors)) if side else None

    def write(self, root: Scope) -> None:
        self._run(root)
        by_element = [n for n in self.stores if n.transfer and n.transfer.mode == "elements"]
        self.memory.flush(node.op.operands[0] for node in by_element)
        if self.stores or self.multicast:
            self.code.call("noc_async_write_barrier")
        if self.multicast:
            self.code.call("noc_async_atomic_barrier")

    def _run(self, scope: Scope) -> None:
        loads = [node for node in scope.loads if node in self.loads]
        self._load([node for node in loads if not _sharing(node)])
        self._load([node for node in loads if _sharing(node)], self.multicast)
        for item in scope.items:
            if isinstance(item, Scope):
                with self.loops.blocks(item):
                    self._run(item)
        for node in scope.stores:
            if node in self.stores:
                self._store(node)

    def _signal(self, call: str, node: Node) -> None:
        self.code.call(call, self.buffers[node], self.split.tiles(node.axes))

    def _load(self, nodes: list[Node], multicast: Multicast | None = None) -> None:
        """One barrier serves all the reads of a scope."""
        if not nodes:
            return
        bases = {}
        for node in nodes:
            self._signal("cb_reserve_back", node)
            hint = f"{self.buffers[node].name_hint}_l1"
            bases[node] = self.code.ask("get_write_ptr", self.buffers[node], hint=hint)
        sizes = [self.split.tiles(n.axes) * FORMATS[n.format].tile_bytes for n in nodes]
        with ExitStack() as stack:
            if multicast:
                stack.enter_context(multicast.share(list(zip(bases.values(), sizes, strict=True))))
            for node in nodes:
                self._request(node, bases[node])
            self.code.call("noc_async_read_barrier")
            if staged := [node for node in nodes if node in self.staging]:
                for node in staged:
                    self._request(node, bases[node], from_staging=True)
                self.code.call("noc_async_read_barrier")
            for node in nodes:
                self._patch(node, bases[node])
        for node in nodes:
            self._signal("cb_push_back", node)

    @contextmanager
    def _tiles(self, node: Node, base: Expr) -> Iterator[tuple[Transfer, Expr, Expr]]:
        """Each tile's transfer, its number in the block and its address."""
        assert node.transfer is not None
        with self.loops.tiles(node.axes) as point:
            number = self.loops.position(node, point)
            transfer = node.transfer.at(
                self.loops.steps(point), self.memory.reader(node.op.operands)
            )
            yield transfer, number, base + number * FORMATS[node.format].tile_bytes

    @contextmanager
    def _lanes(
        self, node: Node, transfer: Transfer, keys: Sequence[str]
    ) -> Iterator[tuple[Transfer, list[Expr]]]:
        with ExitStack() as stack:
            steps = []
            for key in keys:
                steps.append(
                    stack.enter_context(self.code.loop(transfer.counts[LANES.index(key)], key))
                )
                transfer = transfer.at({key: steps[-1]}, self.memory.reader(node.op.operands))
            yield transfer, steps

    def _address(self, tensor: SSAValue, page: Expr, byte: Arg) -> SSAValue:
        return self.code.pure(noc.AddressOp, [self.memory.tensors[tensor], page, byte], i64, "at")

    def _request(self, node: Node, base: Expr, from_staging: bool = False) -> None:
        code, size, op = self.code, _element_bytes(node), node.op
        with self._tiles(node, base) as (tile, number, address):
            if isinstance(op, program.IndexOp):
                with self._lanes(node, tile, LANES) as (element, _):
                    self._put(address + element.position * size, element.offset, size)
                return
            assert isinstance(op, program.LoadOp)
            pages = layout.page_count(tensor_of(op.tensor))
            wanted = somewhere(tile.guard + tile.inside, LANES)
            if tile.mode == "tile":
                with code.when([*wanted, *_page_bounds(op, tile, pages)]):
                    source = self._address(op.tensor, tile.page, 0)
                    code.call("noc_async_read", source, address, size * program.PAGE)
                return
            with code.when(wanted), self._lanes(node, tile, (ROW, RUN)) as (run, steps):
                rest = somewhere(run.guard + run.inside, [AT])
                if tile.mode == "elements":
                    with code.when(rest), self._lanes(node, run, [AT]) as (element, _):
                        value = self.memory.load(op.tensor, element.page, element.offset)
                        self._put(address + element.position * size, value, size)
                    return
                with code.when([*rest, *_page_bounds(op, run, pages)]):
                    run = run.at({AT: Expr()})
                    byte, target = run.offset * size, address + run.position * size
                    source = self._address(op.tensor, run.page, byte)
                    if node in self.staging:
                        slot = number * tile.requests + linearize(steps, tile.counts[:2])
                        staging = self.staging[node] + slot * STAGING_SLOT + byte % STAGING_SLOT
                        if from_staging:
                            here = code.ask("get_noc_addr", staging, hint="staged")
                            code.call("noc_async_read", here, target, run.run_bytes)
                            return
                        target = staging
                    code.call("noc_async_read", source, target, run.run_bytes)

    def _patch(self, node: Node, base: Expr) -> None:
        """Write the load's fill wherever its guard fails."""
        op, code, size = node.op, self.code, _element_bytes(node)
        if not isinstance(op, program.LoadOp) or op.fill is None or not op.access.data.guard:
            return
        bits = elements.to_bits(op.fill.data, program.field_of(op.result).dtype)
        with (
            self._tiles(node, base) as (tile, _, address),
            code.when(everywhere(tile.guard, LANES), holds=False),
            self._lanes(node, tile, (ROW, RUN)) as (run, _),
            code.when(everywhere(run.guard, [AT]), holds=False),
        ):
            partly = somewhere(run.guard, [AT])
            with code.when(partly, holds=False), code.loop(FACE * size // 4, "word") as word:
                start = address + run.position.substitute({AT: Expr()}) * size
                self._put(start + word * 4, bits * 0x10001 if size == 2 else bits, 4)
            with (
                code.when(partly),
                self._lanes(node, run, [AT]) as (element, _),
                code.when(element.guard, holds=False),
            ):
                self._put(address + element.position * size, bits, size)

    def _put(self, address: Expr, value: Arg, size: int) -> None:
        self.code.add(cb.StoreOp.make([address, value], template=f"uint{8 * size}_t"))

    def _store(self, node: Node) -> None:
        op, code, size = node.op, self.code, _element_bytes(node)
        assert isinstance(op, program.StoreOp) and node.transfer is not None
        self._signal("cb_wait_front", node)
        base = code.ask(
            "get_read_ptr", self.buffers[node], hint=f"{self.buffers[node].name_hint}_l1"
        )
        with self._tiles(node, base) as (tile, _, address):
            wanted = somewhere(tile.guard + tile.inside, LANES)
            with code.when(wanted):
                if tile.mode == "tile":
                    target = self._address(op.tensor, tile.page, 0)
                    code.call("noc_async_write", address, target, size * program.PAGE)
                else:
                    self._store_pieces(node, tile, address)
        if node.transfer.mode != "elements":
            code.call("noc_async_writes_flushed")
        self._signal("cb_pop_front", node)

    def _store_pieces(self, node: Node, tile: Transfer, address: Expr) -> None:
        code, size, tensor = self.code, _element_bytes(node), node.op.operands[0]
        with self._lanes(node, tile, LANES if tile.mode == "elements" else (ROW, RUN)) as (
            piece,
            _,
        ):
            start = piece.at({AT: Expr()})
            with code.when(start.guard + start.inside):
                source = address + start.position * size
                if tile.mode == "elements":
                    value = code.pure(cb.LoadOp, [source], i32, "value", f"uint{8 * size}_t")
                    self.memory.store(tensor, start.page, start.offset, value)
                    return
                count, at = Expr(tile.counts[2]), var(AT, tile.counts[2]).atom
                for bound, first in zip(piece.inside, start.inside, strict=True):
                    if at in bound.terms and not (first + 1).is_multiple_of(tile.counts[2]):
                        count = (first + 1).clamp(1, tile.counts[2])
                target = self._address(tensor, start.page, start.offset * size)
                code.call("noc_async_write", source, target, count * size)


def _page_bounds(op: program.LoadOp, transfer: Transfer, pages: int) -> list[Expr]:
    """Only an access that can leave its tensor, or a piece of a tile, may name a missing page."""
    shape = tensor_of(op.tensor).shape
    stays = all(0 <= e.low <= e.high < n for e, n in zip(op.access.data.index, shape, strict=True))
    return [] if stays else [transfer.page, pages - 1 - transfer.page]
