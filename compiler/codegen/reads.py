"""Lowers `cb.read`."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from xdsl.ir import BlockArgument

from ttc.compiler.codegen.bounds import everywhere, somewhere
from ttc.compiler.codegen.dataflow import Move
from ttc.compiler.codegen.memory import FILL_BYTES, Memory
from ttc.compiler.codegen.skipping import or_first
from ttc.compiler.codegen.transfers import (
    AT,
    IN_TILE,
    REPEATED,
    ROW,
    RUN,
    STAGING_SLOT,
    Transfer,
    cuts_rows,
    in_page_order,
    joined_gap,
    staging_bytes,
    tile_position,
)
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import cb
from ttc.dialects.calls import Arg
from ttc.dialects.index import Expr, Var, delinearize, linearize, unproven, var, variables
from ttc.hardware.cards import Card
from ttc.hardware.formats import FACE, TILE
from ttc.runtime import layout


class ReadTiles(Move):
    def __init__(self, op: cb.ReadOp, memory: Memory, card: Card) -> None:
        super().__init__(op, memory, "index" if op.index else "load")
        self.op, self.place = op, op.numbers[len(self.sizes) :]
        if op.halo:
            # Its taps run on into the halo.
            inside = (c for c in self.transfer.inside if variables([c]).keys() != {op.halo.data})
            self.transfer = replace(self.transfer, inside=tuple(inside))
        self.staging = self.word = self.fill = None
        self.gap = 0
        if op.index:
            return
        if size := staging_bytes(self.transfer, tensor_of(self.tensor), self.tile_bytes, card):
            self.staging = memory.reserve(size * op.tile_count)
            self.gap = joined_gap(self.transfer, self.element_bytes, card)
        self.word = self.fill_word(op)
        if self.word is not None and self._lacks_tiles():
            self.fill = memory.filled(self.word)

    def _lacks_tiles(self) -> bool:
        """Whether the guard may fail all over a tile or a stack of runs."""
        if self.transfer.span != (1, 1) or self.op.halo:
            return True
        conditions = somewhere(self.transfer.guard, IN_TILE)
        overrun = any(n % self.sizes[str(axis)] for axis, n in variables(conditions).items())
        return overrun or bool(unproven(conditions))

    def start(self) -> None:
        self.place = self.place or (self.pointer("get_write_ptr"),)
        self.request()

    @contextmanager
    def _tiles(self) -> Iterator[tuple[Transfer, Expr, Expr]]:
        """Each tile's transfer, its number in the block and its address."""
        code, sizes, (base, *first) = self.code, [*self.sizes.values()], self.place
        with ExitStack() as stack:
            if first and self.op.count:
                number = first[0] + stack.enter_context(code.loop(self.op.count.data, "step"))
                stack.enter_context(code.when([self.op.tile_count - 1 - number]))
                number = code.let(number, "number")
                point = dict(zip(self.sizes, delinearize(number, sizes), strict=True))
            else:
                order = in_page_order(self.transfer, self.sizes)
                point = stack.enter_context(code.tiles({a: self.sizes[a] for a in order}))
                number = linearize([point[axis] for axis in self.sizes], sizes)
            if needed := self.op.needed:
                steps: dict[Hashable, Expr] = {a: self.origins[a] + point[a] for a in point}
                [axis] = variables(needed.data.index)
                assert isinstance(self.tensor, BlockArgument)
                tensors = self.tensor.block.args
                conditions = [c.substitute(steps).reading(tensors) for c in needed.data.guard]
                stack.enter_context(code.when(or_first(conditions, point[str(axis)])))
            yield self.tile_at(point), number, base + number * self.tile_bytes

    def request(self, from_staging: bool = False) -> None:
        code = self.code
        with self._tiles() as (tile, number, address):
            if tile.span != (1, 1):
                self._stacks(tile, address)
                return
            if not from_staging:
                self._fill(somewhere(tile.guard, IN_TILE), address, self.tile_bytes)
            with code.when(somewhere(tile.guard + tile.inside, IN_TILE)):
                if tile.mode == "tile":
                    self._whole(tile, address)
                elif tile.mode == "bands":
                    # The middle taps of a window find their rows in one whole tile.
                    first = tile.at(dict.fromkeys(IN_TILE, Expr()))
                    aligned = [-first.offset]
                    with code.when(aligned):
                        if not from_staging:
                            self._whole(first, address)
                    with code.when(aligned, holds=False):
                        self._bands(tile, number, address, from_staging)
                elif tile.repeats and not self.op.index:
                    self._repeated(tile, address)
                elif self.op.index and tile.is_copied_down:
                    self._repeated_rows(tile, address)
                elif tile.is_picked:
                    self._picked(tile, number, address, from_staging)
                elif tile.mode == "elements":
                    self._elements(tile, address)
                else:
                    self._runs(tile, number, address, from_staging)

    def _fill(self, unless: list[Expr], address: Expr, size: int) -> None:
        if self.fill is not None:
            code, length = self.code, min(size, FILL_BYTES)
            with code.when(unless, holds=False), code.loop(size // length, "face") as face:
                fill = code.ask("get_noc_addr", self.fill, hint="fill")
                code.call("noc_async_read", fill, address + face * length, length)

    def _stacks(self, tile: Transfer, address: Expr) -> None:
        """Runs that lie together are read together, or filled together."""
        code, (rows, runs), read = self.code, tile.span, self.read
        with (
            code.loop(tile.counts[0] // rows, "stack") as stack,
            code.loop(tile.counts[1] // runs, "run") as run,
        ):
            piece = tile.at({ROW: stack * rows + var(ROW, rows), RUN: run + var(RUN, runs)}, read)
            first = piece.at(dict.fromkeys(IN_TILE, Expr()), read)
            guard = somewhere(piece.guard, IN_TILE) if tile.is_cut else list(first.guard)
            self._fill(guard, address + first.position * self.element_bytes, tile.run_bytes)
            with code.when(guard + somewhere(piece.inside, IN_TILE)):
                self._read(first, Expr(tile.run_bytes), address, Expr(), from_staging=False)

    def _whole(self, tile: Transfer, address: Expr) -> None:
        with self.code.when(self._page_bounds(tile)):
            size = tile.run_bytes or self.tile_bytes
            self.code.call("noc_async_read", self.address(tile.page), address, size)

    def _elements(self, tile: Transfer, address: Expr) -> None:
        code, size, (key, length) = self.code, self.element_bytes, tile.strip
        with ExitStack() as stack:
            for each, count in zip(IN_TILE, tile.counts, strict=True):
                span = length if each == key else 1
                step = stack.enter_context(code.loop(count // span, each))
                tile = tile.at({each: step * span + var(each, span)}, self.read)
                if each == RUN:
                    stack.enter_context(code.when(somewhere(tile.guard + tile.inside, IN_TILE)))
            line = None if self.op.index else self.memory.line(self.tensor, tile.page)
            with code.loop(length, "element", unroll=True) as step:
                element = tile.at({key: step})
                value: Arg = element.offset
                if line is not None:
                    value = self.memory.get(line + element.offset * size, size)
                self.memory.put(address + element.position * size, value, size)

    def _repeated(self, tile: Transfer, address: Expr) -> None:
        code, size = self.code, self.element_bytes
        value = self.memory.get(self.memory.line(self.tensor, tile.page, tile.offset), size)
        with code.loop(REPEATED // FACE, "run") as run, code.loop(FACE, "at", unroll=True) as at:
            self.memory.put(address + (run * FACE + at) * size, value, size)
        self.memory.settle(address + (REPEATED - 1) * size, size)
        source, length = code.ask("get_noc_addr", address, hint="first"), REPEATED * size
        with code.loop(self.tile_bytes // length - 1, "copy") as copy:
            code.call("noc_async_read", source, address + (copy + 1) * length, length)

    def _repeated_rows(self, tile: Transfer, address: Expr) -> None:
        """The first rows are written, and the NoC copies those down the tile."""
        code, size, rows = self.code, self.element_bytes, REPEATED // TILE
        first_rows = tile.at({ROW: var(ROW, rows)})
        self._elements(replace(first_rows, counts=(rows, *tile.counts[1:])), address)
        last = Expr((tile.counts[1] - 1) * FACE + tile.counts[2] - 1)
        self.memory.settle(address + tile_position(Expr(rows - 1), last) * size, size)
        with code.loop(tile.counts[1], "run") as run, code.loop(TILE // rows - 1, "copy") as copy:
            first, later = (
                tile_position(row, run * FACE) * size for row in (Expr(), (copy + 1) * rows)
            )
            source = code.ask("get_noc_addr", address + first, hint="first")
            code.call("noc_async_read", source, address + later, rows * FACE * size)

    def _picked(self, tile: Transfer, number: Expr, address: Expr, from_staging: bool) -> None:
        """All of a block's elements are in flight together, each to a slot of its own.

        Until an element arrives, its place in the tile holds where in the slot it lands.
        """
        code, size, memory = self.code, self.element_bytes, self.memory
        assert self.staging is not None
        with self.in_tile(tile, IN_TILE) as (element, steps):
            slot = number * tile.requests + linearize(steps, tile.counts)
            slot, place = self.staging + slot * STAGING_SLOT, address + element.position * size
            if from_staging:
                landed = var(memory.get(place, size)) // size % (STAGING_SLOT // size) * size
                memory.put(place, memory.get(slot + landed, size), size)
                return
            with code.when(element.guard + element.inside), code.when(self._page_bounds(element)):
                byte = code.let(element.offset * size, "byte")
                memory.put(place, byte % STAGING_SLOT, size)
                source = self.address(element.page, byte)
                code.call("noc_async_read", source, slot + byte % STAGING_SLOT, size)

    def _runs(self, tile: Transfer, number: Expr, address: Expr, from_staging: bool) -> None:
        size, rows, runs = tile.run_bytes, *tile.counts[:2]
        if self.gap and not from_staging:
            size, tile = size + self.gap, replace(tile, counts=(rows, 1, tile.counts[2]))
        with (
            self.in_tile(tile, (ROW, RUN)) as (run, (row, step)),
            self.code.when(somewhere(run.guard + run.inside, [AT])),
        ):
            run = run.at({AT: Expr()})
            row += number * rows
            if self.gap:
                slot = row * (self.gap + STAGING_SLOT) + step * self.gap
            else:
                slot = (row * runs + step) * STAGING_SLOT
            self._read(run, Expr(size), address, slot, from_staging)

    def _bands(self, tile: Transfer, number: Expr, address: Expr, from_staging: bool) -> None:
        """The rows of each face come from the end of one face and the start of the next."""
        code, size, rows = self.code, self.element_bytes, tile.counts[0]
        shift = code.let(tile.shift, "shift")
        with code.loop(-(-rows // FACE), "face") as face:
            for first, count in ((Expr(), FACE - shift), (FACE - shift, shift)):
                row = face * FACE + first
                with code.when([count - 1, rows - 1 - row]):
                    band = tile.at({ROW: code.let(row, "row"), AT: Expr()})
                    bounds = []
                    if RUN not in variables([band.page]):
                        band = replace(band, page=code.let(band.page, "number"))
                        bounds = self._page_bounds(band)
                    with code.when(bounds), self.in_tile(band, [RUN]) as (run, _):
                        place = run.position * size
                        slot = number * (self.tile_bytes + 2 * STAGING_SLOT) + place
                        self._read(run, count * FACE * size, address, slot, from_staging)

    def _read(
        self, piece: Transfer, size: Expr, tile: Expr, slot: Expr, from_staging: bool
    ) -> None:
        """A staged piece lands at the first place from `slot` that is in line with its source."""
        code, byte = self.code, piece.offset * self.element_bytes
        with code.when(self._page_bounds(piece)):
            if piece.is_cached:
                line = self.memory.line(self.tensor, piece.page, piece.offset)
                source = code.ask("get_noc_addr", line, hint="cached")
            else:
                source = self.address(piece.page, byte)
            target = tile + piece.position * self.element_bytes
            if self.staging is not None:
                staged = self.staging + slot + (byte - slot) % STAGING_SLOT
                if from_staging:
                    source = code.ask("get_noc_addr", staged, hint="staged")
                else:
                    target = staged
            code.call("noc_async_read", source, target, size)

    def patch(self) -> None:
        """Write the load's fill wherever its guard fails in a tile that is not all fill."""
        word, code, size = self.word, self.code, self.element_bytes
        if word is None or not self.transfer.is_cut:
            return
        if cuts_rows(self.transfer):
            self._patch_rows(word)
            return
        # A guard that is the same for every row is tested once for each column.
        rows_last = ROW not in variables(self.transfer.guard)
        before, after = ((), [ROW]) if rows_last else ([ROW], ())
        with (
            self._tiles() as (tile, _, address),
            code.when(somewhere(tile.guard, IN_TILE) if self.fill else ()),
            code.when(everywhere(tile.guard, IN_TILE), holds=False),
            self.in_tile(tile, before) as (row, _),
            code.when(everywhere(row.guard, (RUN, AT)), holds=False),
            self.in_tile(row, [RUN]) as (run, _),
            code.when(everywhere(run.guard, [AT]), holds=False),
        ):
            partly = somewhere(run.guard, [AT])
            with code.when(partly, holds=False), self.in_tile(run, after) as (piece, _):
                self._put_run(address + piece.position.substitute({AT: Expr()}) * size, word)
            if list(run.guard) == partly:
                return
            with (
                code.when(partly),
                self.in_tile(run, [AT]) as (column, _),
                code.when(column.guard, holds=False),
                self.in_tile(column, after) as (element, _),
            ):
                self.memory.put(address + element.position * size, word >> 32 - 8 * size, size)

    def _patch_rows(self, word: int) -> None:
        """Each bound cuts off some first or last rows, so the others need no test."""
        code, (rows, runs, _) = self.code, self.transfer.counts
        with (
            self._tiles() as (tile, _, address),
            code.when(somewhere(tile.guard, IN_TILE) if self.fill else ()),
        ):
            for bound in tile.guard:
                slope = bound.terms.get(Var(ROW, rows), 0)
                least = bound.substitute({ROW: Expr((rows - 1) * (slope < 0))})
                count = (-least).clamp(0, rows) if slope else (-least).clamp(0, 1) * rows
                with code.when([-1 - least]), code.loop(count, ROW) as step:
                    row = rows - 1 - step if slope < 0 else step
                    with code.loop(runs, RUN, unroll=True) as run:
                        place = tile.position.substitute({ROW: row, RUN: run, AT: Expr()})
                        self._put_run(address + place * self.element_bytes, word)

    def _put_run(self, start: Expr, word: int) -> None:
        with self.code.loop(FACE * self.element_bytes // 4, "word", unroll=True) as step:
            self.memory.put(start + step * 4, word, 4)

    def _page_bounds(self, transfer: Transfer) -> list[Expr]:
        """Only a band, a halo or an access that can leave its tensor may name a missing page."""
        tensor = tensor_of(self.tensor)
        pairs = zip(self.op.access.data.index, tensor.shape, strict=True)
        stays = all(part.low >= 0 and part.high < size for part, size in pairs)
        stays &= transfer.mode != "bands" and self.op.halo is None
        return [] if stays else [transfer.page, layout.page_count(tensor) - 1 - transfer.page]
