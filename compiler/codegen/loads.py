"""Writes the loads of a schedule: all of the reader kernel, and sometimes part of the writer."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import groupby

from xdsl.ir import SSAValue

from ttc.compiler.codegen.dataflow import Dataflow
from ttc.compiler.codegen.loops import Loops
from ttc.compiler.codegen.memory import Memory
from ttc.compiler.codegen.multicast import Multicast, role_of
from ttc.compiler.codegen.schedule import Node, Scope
from ttc.compiler.codegen.transfers import (
    AT,
    IN_TILE,
    ROW,
    RUN,
    STAGING_SLOT,
    Transfer,
    everywhere,
    somewhere,
)
from ttc.compiler.planning import cost_model
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import block, cb, elements
from ttc.dialects.calls import Arg
from ttc.dialects.index import Expr, delinearize, linearize, unproven, var, variables
from ttc.hardware.cards import Card
from ttc.hardware.formats import FACE
from ttc.runtime import layout

_FILL_BYTES = 512
_LARGE_BLOCK = 16

Piece = tuple[Expr, int]
"""The first of some tiles of a block, and their count."""


def _sharing(node: Node) -> block.Side | None:
    op = node.op
    return op.multicast.data if isinstance(op, block.LoadOp) and op.multicast else None


def _loader(node: Node, loops: Loops) -> str:
    """A vector takes many small copies, which the writer has time for before its first store."""
    is_vector = len(block.tiles_of(node.op.results[0]).dims) == 1
    early = is_vector and node.scope.parent is None and node.transfer and node.transfer.is_cached
    if early and 1 in loops.plan.work_grid:
        return "writer"
    return role_of(loops, _sharing(node))


class Loader(Dataflow):
    def __init__(
        self,
        loops: Loops,
        memory: Memory,
        buffers: Mapping[Node, SSAValue],
        root: Scope,
        role: str,
        card: Card,
    ) -> None:
        super().__init__(loops, memory, buffers)
        self.card = card
        self.later: dict[Node, Expr] = {}
        """Where each load goes that is read bit by bit during a loop."""
        loads = [node for scope in root.walk() for node in scope.loads]
        self.nodes = [node for node in loads if _loader(node, loops) == role]
        memory.open(tensor for node in self.nodes for tensor in node.cached_tensors)
        self.staging = {
            node: memory.reserve(size * node.tiles(self.plan))
            for node in self.nodes
            if (size := cost_model.staging_bytes(node, card))
        }
        self.fills: dict[int, Expr] = {}
        """A face full of each word that a load may need whole tiles of."""
        for node in self.nodes:
            if (
                (word := _fill_word(node)) is not None
                and word not in self.fills
                and self._lacks_tiles(node)
            ):
                self.fills[word] = memory.reserve(_FILL_BYTES)
                with self.code.loop(_FILL_BYTES // 4, "word") as step:
                    self._put(self.fills[word] + step * 4, word, 4)
        side = next(filter(None, map(_sharing, self.nodes)), None)
        self.multicast = Multicast(loops, side, len(memory.tensors)) if side else None

    def _lacks_tiles(self, node: Node) -> bool:
        """Whether the guard may fail all over a tile or a stack of runs."""
        assert node.transfer is not None
        if node.transfer.span != (1, 1):
            return True
        conditions, plan = somewhere(node.transfer.guard, IN_TILE), self.plan
        steps = {str(axis): extent for axis, extent in variables(conditions).items()}
        overrun = any(plan.counts[axis] * plan.blocks[axis] > n for axis, n in steps.items())
        return overrun or bool(unproven(conditions))

    def load(self, scope: Scope) -> None:
        shared: dict[Node, Expr] = {}
        own: dict[Node, Expr] = {}
        for node in scope.loads:
            if node in self.nodes:
                self.signal("cb_reserve_back", node)
                base = self.pointer("get_write_ptr", node)
                if (
                    node.prefetched_in
                    and not _sharing(node)
                    and cost_model.is_direct(node, self.card)
                ):
                    self.later[node] = base
                else:
                    (shared if _sharing(node) else own)[node] = base
        if self.multicast and shared:
            sizes = [node.tiles(self.plan) * node.tile_bytes for node in shared]
            with self.multicast.send(list(zip(shared.values(), sizes, strict=True))):
                self._fetch(shared)
        # Compute can start on a large block while the next is on its way.
        batches = groupby(own, lambda node: node.tiles(self.plan) >= _LARGE_BLOCK and node)
        for batch in (list(nodes) for _, nodes in batches):
            if (pieces := batch[0].pieces(self.plan)) > 1:
                self._stream(batch[0], own[batch[0]], pieces)
                continue
            self._fetch({node: own[node] for node in batch})
            for node in batch:
                self.signal("cb_push_back", node)
        if self.multicast and shared:
            self.multicast.wait()
        for node in shared:
            self.signal("cb_push_back", node)
        for node, base in self.later.items():
            if node.prefetched_in is scope:
                count = -(-node.tiles(self.plan) // scope.trips(self.plan))
                self._request(node, base, (self.loops.trip * count, count))

    def after(self, scope: Scope) -> None:
        """Hand over what was read during the loop of `scope`."""
        if arrived := [node for node in self.later if node.prefetched_in is scope]:
            self.code.call("noc_async_read_barrier")
        for node in arrived:
            self.signal("cb_push_back", node)

    def _stream(self, node: Node, base: Expr, pieces: int) -> None:
        code, count = self.code, node.tiles(self.plan) // pieces
        with code.loop(pieces, "piece") as piece:
            self._request(node, base, (piece * count, count))
            code.call("noc_async_read_barrier")
            code.call("cb_push_back", self.buffers[node], count)

    def finish(self) -> None:
        if self.multicast:
            self.code.call("noc_async_write_barrier")
            self.code.call("noc_async_atomic_barrier")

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

    @contextmanager
    def tiles(
        self, node: Node, base: Expr, piece: Piece | None = None
    ) -> Iterator[tuple[Transfer, Expr, Expr]]:
        """Each tile's transfer, its number in the block and its address."""
        assert node.transfer is not None
        transfer = node.transfer
        if node.halo:
            # Its taps run on into the halo.
            inside = (c for c in transfer.inside if variables([c]).keys() != {node.halo.tap})
            transfer = replace(transfer, inside=tuple(inside))
        with ExitStack() as stack:
            code, sizes = self.code, dict(zip(node.axes, node.sizes(self.plan), strict=True))
            if piece is None:
                loops = (code.loop(size, f"{axis}_tile") for axis, size in sizes.items())
                point = dict(zip(sizes, map(stack.enter_context, loops), strict=True))
                number = self.loops.position(node, point)
            else:
                number = piece[0] + stack.enter_context(code.loop(piece[1], "step"))
                stack.enter_context(code.when([node.tiles(self.plan) - 1 - number]))
                number = code.let(number, "number")
                point = dict(zip(sizes, delinearize(number, [*sizes.values()]), strict=True))
            read = self.memory.reader(node.op.operands)
            yield (
                transfer.at(self.loops.steps(point), read),
                number,
                base + number * node.tile_bytes,
            )

    def _request(
        self, node: Node, base: Expr, piece: Piece | None = None, from_staging: bool = False
    ) -> None:
        code = self.code
        with self.tiles(node, base, piece) as (tile, number, address):
            if isinstance(node.op, block.IndexOp):
                with self.in_tile(node, tile, IN_TILE) as (element, _):
                    self._put(address + element.position * 4, element.offset, 4)
                return
            if tile.span != (1, 1):
                self._stacks(node, tile, address)
                return
            if not from_staging:
                self._fill(node, somewhere(tile.guard, IN_TILE), address, node.tile_bytes)
            with code.when(somewhere(tile.guard + tile.inside, IN_TILE)):
                if tile.mode == "tile":
                    self._whole(node, tile, address)
                elif tile.mode == "bands":
                    # The middle taps of a window find their rows in one whole tile.
                    first = tile.at(dict.fromkeys(IN_TILE, Expr()))
                    aligned = [-first.offset]
                    with code.when(aligned):
                        if not from_staging:
                            self._whole(node, first, address)
                    with code.when(aligned, holds=False):
                        self._bands(node, tile, number, address, from_staging)
                else:
                    self._runs(node, tile, number, address, from_staging)

    def _fill(self, node: Node, unless: list[Expr], address: Expr, size: int) -> None:
        if (word := _fill_word(node)) in self.fills:
            code, length = self.code, min(size, _FILL_BYTES)
            with code.when(unless, holds=False), code.loop(size // length, "face") as face:
                fill = code.ask("get_noc_addr", self.fills[word], hint="fill")
                code.call("noc_async_read", fill, address + face * length, length)

    def _stacks(self, node: Node, tile: Transfer, address: Expr) -> None:
        """Runs that lie together are read together, or filled together."""
        code, (rows, runs), read = self.code, tile.span, self.memory.reader(node.op.operands)
        with (
            code.loop(tile.counts[0] // rows, "stack") as stack,
            code.loop(tile.counts[1] // runs, "run") as run,
        ):
            piece = tile.at({ROW: stack * rows + var(ROW, rows), RUN: run + var(RUN, runs)}, read)
            first = piece.at(dict.fromkeys(IN_TILE, Expr()), read)
            guard = somewhere(piece.guard, IN_TILE) if tile.is_cut else list(first.guard)
            self._fill(node, guard, address + first.position * node.element_bytes, tile.run_bytes)
            with code.when(guard + somewhere(piece.inside, IN_TILE)):
                self._read(node, first, Expr(tile.run_bytes), address, Expr(), from_staging=False)

    def _whole(self, node: Node, tile: Transfer, address: Expr) -> None:
        with self.code.when(_page_bounds(node, tile)):
            self.code.call(
                "noc_async_read", self.address(node, tile.page), address, node.tile_bytes
            )

    def _runs(
        self, node: Node, tile: Transfer, number: Expr, address: Expr, from_staging: bool
    ) -> None:
        code, size = self.code, node.element_bytes
        with (
            self.in_tile(node, tile, (ROW, RUN)) as (run, steps),
            code.when(somewhere(run.guard + run.inside, [AT])),
        ):
            if tile.mode == "elements":
                with self.in_tile(node, run, [AT]) as (element, _):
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
                    bounds = []
                    if RUN not in variables([band.page]):
                        band = replace(band, page=code.let(band.page, "number"))
                        bounds = _page_bounds(node, band)
                        self.address(node, band.page)
                    with code.when(bounds), self.in_tile(node, band, [RUN]) as (run, _):
                        place = run.position * size
                        slot = number * (node.tile_bytes + 2 * STAGING_SLOT) + place
                        self._read(node, run, count * FACE * size, address, slot, from_staging)

    def _read(
        self, node: Node, piece: Transfer, size: Expr, tile: Expr, slot: Expr, from_staging: bool
    ) -> None:
        """A staged piece lands at the first place from `slot` that is in line with its source."""
        code, byte = self.code, piece.offset * node.element_bytes
        with code.when(_page_bounds(node, piece)):
            if piece.is_cached:
                line = self.memory.line(node.op.operands[0], piece.page)
                source = code.ask("get_noc_addr", line + byte, hint="cached")
            else:
                source = self.address(node, piece.page) + byte
            target = tile + piece.position * node.element_bytes
            if node in self.staging:
                staged = self.staging[node] + slot + (byte - slot) % STAGING_SLOT
                if from_staging:
                    source = code.ask("get_noc_addr", staged, hint="staged")
                else:
                    target = staged
            code.call("noc_async_read", source, target, size)

    def _patch(self, node: Node, base: Expr) -> None:
        """Write the load's fill wherever its guard fails in a tile that is not all fill."""
        word, code, size = _fill_word(node), self.code, node.element_bytes
        if word is None or node.transfer is None or not node.transfer.is_cut:
            return
        # A guard that is the same for every row is tested once for each column.
        rows_last = ROW not in variables(node.transfer.guard)
        before, after = ((), [ROW]) if rows_last else ([ROW], ())
        with (
            self.tiles(node, base) as (tile, _, address),
            code.when(somewhere(tile.guard, IN_TILE) if word in self.fills else ()),
            code.when(everywhere(tile.guard, IN_TILE), holds=False),
            self.in_tile(node, tile, before) as (row, _),
            code.when(everywhere(row.guard, (RUN, AT)), holds=False),
            self.in_tile(node, row, [RUN]) as (run, _),
            code.when(everywhere(run.guard, [AT]), holds=False),
        ):
            partly = somewhere(run.guard, [AT])
            with code.when(partly, holds=False), self.in_tile(node, run, after) as (piece, _):
                start = address + piece.position.substitute({AT: Expr()}) * size
                with code.loop(FACE * size // 4, "word") as step:
                    self._put(start + step * 4, word, 4)
            if list(run.guard) == partly:
                return
            with (
                code.when(partly),
                self.in_tile(node, run, [AT]) as (column, _),
                code.when(column.guard, holds=False),
                self.in_tile(node, column, after) as (element, _),
            ):
                self._put(address + element.position * size, word >> 32 - 8 * size, size)

    def _put(self, address: Expr, value: Arg, size: int) -> None:
        self.code.add(cb.StoreOp.make([address, value], template=f"uint{8 * size}_t"))


def _fill_word(node: Node) -> int | None:
    """32 bits of a guarded load's fill."""
    op = node.op
    if not isinstance(op, block.LoadOp) or op.fill is None or not op.access.data.guard:
        return None
    bits = elements.to_bits(op.fill.data, block.tiles_of(op.result).dtype)
    return bits * 0x10001 if node.element_bytes == 2 else bits


def _page_bounds(node: Node, transfer: Transfer) -> list[Expr]:
    """Only a band, a halo or an access that can leave its tensor may name a missing page."""
    assert isinstance(node.op, block.LoadOp)
    tensor = tensor_of(node.op.tensor)
    pairs = zip(node.op.access.data.index, tensor.shape, strict=True)
    stays = all(part.low >= 0 and part.high < size for part, size in pairs)
    stays &= transfer.mode != "bands" and node.halo is None
    return [] if stays else [transfer.page, layout.page_count(tensor) - 1 - transfer.page]
