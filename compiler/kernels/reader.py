"""Writes the reader kernel of a schedule."""

from collections.abc import Mapping

from ttc.compiler.analysis import costs
from ttc.compiler.analysis.placement import tensor_of
from ttc.compiler.analysis.schedule import Node, Scope
from ttc.compiler.analysis.transfers import (
    AT,
    LANES,
    ROW,
    RUN,
    STAGING_SLOT,
    Transfer,
    everywhere,
    somewhere,
)
from ttc.compiler.kernels.dataflow import Dataflow
from ttc.compiler.kernels.multicast import Multicast
from ttc.dialects import cb, elements, program
from ttc.dialects.calls import Arg
from ttc.dialects.index import Expr, linearize
from ttc.hardware.cards import Card
from ttc.hardware.formats import FACE
from ttc.runtime import layout


def _sharing(node: Node) -> str | None:
    op = node.op
    return op.multicast.data if isinstance(op, program.LoadOp) and op.multicast else None


class Reader(Dataflow):
    def write(self, root: Scope, card: Card) -> int:
        """Return how many semaphores it takes."""
        loads = [node for scope in root.walk() for node in scope.loads]
        self.memory.open(tensor for node in loads for tensor in node.cached_tensors)
        self.staging = {
            node: self.memory.reserve(size * self.split.tiles(node.axes))
            for node in loads
            if (size := costs.staging_bytes(node, card))
        }
        sides = sorted({side for node in loads if (side := _sharing(node))})
        self.multicasts = {
            side: Multicast(self.loops, side, 2 * number, len(self.memory.tensors))
            for number, side in enumerate(sides)
        }
        for scope in self.walk(root):
            self._load(scope.loads)
        if sides:
            self.code.call("noc_async_write_barrier")
            self.code.call("noc_async_atomic_barrier")
        return 2 * len(sides)

    def _load(self, nodes: list[Node]) -> None:
        """Each stream has its own sender, so they all load at once."""
        streams: dict[str | None, dict[Node, Expr]] = {}
        for node in nodes:
            self.signal("cb_reserve_back", node)
            streams.setdefault(_sharing(node), {})[node] = self.pointer("get_write_ptr", node)
        shared = [(self.multicasts[side], bases) for side, bases in streams.items() if side]
        for multicast, _ in shared:
            multicast.ask()
        for multicast, bases in shared:
            sizes = [self.split.tiles(node.axes) * node.tile_bytes for node in bases]
            with multicast.send(list(zip(bases.values(), sizes, strict=True))):
                self._fetch(bases)
        if None in streams:
            self._fetch(streams[None])
        for node in streams.get(None, ()):
            self.signal("cb_push_back", node)
        for multicast, bases in shared:
            multicast.wait()
            for node in bases:
                self.signal("cb_push_back", node)

    def _fetch(self, bases: Mapping[Node, Expr]) -> None:
        for node, base in bases.items():
            self._request(node, base)
        self.code.call("noc_async_read_barrier")
        if staged := [node for node in bases if node in self.staging]:
            for node in staged:
                self._request(node, bases[node], from_staging=True)
            self.code.call("noc_async_read_barrier")
        for node, base in bases.items():
            self._patch(node, base)

    def _request(self, node: Node, base: Expr, from_staging: bool = False) -> None:
        code = self.code
        with self.tiles(node, base) as (tile, number, address):
            if isinstance(node.op, program.IndexOp):
                with self.lanes(node, tile, LANES) as (element, _):
                    self._put(address + element.position * 4, element.offset, 4)
                return
            with code.when(somewhere(tile.guard + tile.inside, LANES)):
                if tile.mode == "tile":
                    with code.when(_page_bounds(node, tile)):
                        source = self.address(node, tile.page, 0)
                        code.call("noc_async_read", source, address, node.tile_bytes)
                elif tile.mode == "bands":
                    self._bands(node, tile, number, address, from_staging)
                else:
                    self._runs(node, tile, number, address, from_staging)

    def _runs(
        self, node: Node, tile: Transfer, number: Expr, address: Expr, from_staging: bool
    ) -> None:
        code, size = self.code, node.element_bytes
        with (
            self.lanes(node, tile, (ROW, RUN)) as (run, steps),
            code.when(somewhere(run.guard + run.inside, [AT])),
        ):
            if tile.mode == "elements":
                with self.lanes(node, run, [AT]) as (element, _):
                    value = self.memory.load(node.op.operands[0], element.page, element.offset)
                    self._put(address + element.position * size, value, size)
                return
            run = run.at({AT: Expr()})
            slot = (number * tile.requests + linearize(steps, tile.counts[:2])) * STAGING_SLOT
            self._read(node, run, Expr(run.run_bytes), address, slot, from_staging)

    def _bands(
        self, node: Node, tile: Transfer, number: Expr, address: Expr, from_staging: bool
    ) -> None:
        """The rows of each face come from the end of one face and the start of the next."""
        code, size, rows = self.code, node.element_bytes, tile.counts[0]
        shift = code.let(tile.shift, "shift")
        with code.loop(-(-rows // FACE), "face") as face:
            for first, count in ((Expr(), FACE - shift), (FACE - shift, shift)):
                row = face * FACE + first
                with code.when([count - 1, rows - 1 - row]):
                    band = tile.at({ROW: code.let(row, "row"), AT: Expr()})
                    with self.lanes(node, band, [RUN]) as (run, _):
                        place = run.position * size
                        slot = number * (node.tile_bytes + 2 * STAGING_SLOT) + place
                        self._read(node, run, count * FACE * size, address, slot, from_staging)

    def _read(
        self, node: Node, piece: Transfer, size: Expr, tile: Expr, slot: Expr, from_staging: bool
    ) -> None:
        """A staged piece lands at the first place from `slot` that is in line with its source."""
        code, byte = self.code, piece.offset * node.element_bytes
        with code.when(_page_bounds(node, piece)):
            source: Arg = self.address(node, piece.page, byte)
            target = tile + piece.position * node.element_bytes
            if node in self.staging:
                staged = self.staging[node] + slot + (byte - slot) % STAGING_SLOT
                if from_staging:
                    source = code.ask("get_noc_addr", staged, hint="staged")
                else:
                    target = staged
            code.call("noc_async_read", source, target, size)

    def _patch(self, node: Node, base: Expr) -> None:
        """Write the load's fill wherever its guard fails."""
        op, code, size = node.op, self.code, node.element_bytes
        if not isinstance(op, program.LoadOp) or op.fill is None or not op.access.data.guard:
            return
        bits = elements.to_bits(op.fill.data, program.field_of(op.result).dtype)
        with (
            self.tiles(node, base) as (tile, _, address),
            code.when(everywhere(tile.guard, LANES), holds=False),
            self.lanes(node, tile, [ROW]) as (row, _),
            code.when(everywhere(row.guard, (RUN, AT)), holds=False),
            self.lanes(node, row, [RUN]) as (run, _),
            code.when(everywhere(run.guard, [AT]), holds=False),
        ):
            partly = somewhere(run.guard, [AT])
            with code.when(partly, holds=False), code.loop(FACE * size // 4, "word") as word:
                start = address + run.position.substitute({AT: Expr()}) * size
                self._put(start + word * 4, bits * 0x10001 if size == 2 else bits, 4)
            if list(run.guard) == partly:
                return
            with (
                code.when(partly),
                self.lanes(node, run, [AT]) as (element, _),
                code.when(element.guard, holds=False),
            ):
                self._put(address + element.position * size, bits, size)

    def _put(self, address: Expr, value: Arg, size: int) -> None:
        self.code.add(cb.StoreOp.make([address, value], template=f"uint{8 * size}_t"))


def _page_bounds(node: Node, transfer: Transfer) -> list[Expr]:
    """Only a band, or an access that can leave its tensor, may name a page that is not there."""
    assert isinstance(node.op, program.LoadOp)
    tensor = tensor_of(node.op.tensor)
    pairs = zip(node.op.access.data.index, tensor.shape, strict=True)
    stays = all(part.low >= 0 and part.high < size for part, size in pairs)
    stays &= transfer.mode != "bands"
    return [] if stays else [transfer.page, layout.page_count(tensor) - 1 - transfer.page]
