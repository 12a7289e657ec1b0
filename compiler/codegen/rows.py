"""Lowers the moves of whole rows, and the stages that turn rows into tiles and back."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.dataflow import Move
from ttc.compiler.codegen.memory import FILL_BYTES, Memory
from ttc.compiler.codegen.stages import Stage, sources
from ttc.compiler.codegen.transfers import (
    ROW,
    STAGING_SLOT,
    Transfer,
    everywhere,
    somewhere,
    staging_bytes,
)
from ttc.compiler.dispatch import sfpu
from ttc.compiler.planning.compute_time import section_tiles
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import block, cb, elements
from ttc.dialects.block import PAGE
from ttc.dialects.index import Expr, delinearize, var, variables
from ttc.hardware.cards import Card
from ttc.hardware.formats import TILE
from ttc.runtime import layout


def _linear_rows(transfer: Transfer) -> int:
    """The most rows at a time in which the guard is linear, so that one test does for them all."""
    for count in (32, 16, 8, 4, 2):
        strip: dict[Hashable, Expr] = {ROW: var("strip", TILE // count) * count + var(ROW, count)}
        if Expr(-1) not in everywhere([each.substitute(strip) for each in transfer.guard], [ROW]):
            return count
    return 1


class Rows(Move):
    """A block is groups of 32 rows, each `width` tiles long."""

    def __init__(self, op: cb.MoveOp, memory: Memory, kind: str) -> None:
        super().__init__(op, memory, "load" if kind == "load" else "store")
        transfer = self.transfer
        self.along = transfer.along(self.sizes)
        self.width = math.prod(self.sizes[axis] for axis in self.along)
        self.length = self.width * TILE
        self.groups, self.is_dense = op.tile_count // self.width, transfer.pitch == self.length

    @contextmanager
    def group(self) -> Iterator[tuple[Transfer, Expr]]:
        """The transfer of its first tile, and its number."""
        outer = {axis: size for axis, size in self.sizes.items() if axis not in self.along}
        with self.code.tiles(outer) as point:
            number = Expr()
            for axis, step in point.items():
                number = number * outer[axis] + step
            yield self.tile_at(point | dict.fromkeys(self.along, Expr())), number

    def stretches(self, tile: Transfer) -> Iterator[tuple[Transfer, Expr, Expr]]:
        """Each row, or all at once if they are neighbours: its number and its elements."""
        code, last = self.code, self.along[-1]
        inner = self.length // self.sizes[last]
        count = self.transfer.lengths[len(self.along) - 1] - self.origins[last] * inner
        count = code.let(count.clamp(0, self.length), "elements")
        if self.is_dense:
            rows = tile.rows_left.clamp(0, tile.counts[0])
            # Rows that fail the guard are read with the others, and then filled.
            guard, inside = (tuple(somewhere(each, [ROW])) for each in (tile.guard, tile.inside))
            first = replace(tile, guard=guard, inside=inside).at({ROW: Expr()}, self.read)
            yield first, Expr(), code.let((rows - 1) * self.length + count, "elements")
            return
        with code.loop(tile.counts[0], ROW) as row:
            yield tile.at({ROW: row}, self.read), row, count

    def pieces(self, row: Transfer, count: Expr) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
        """Each page of the row. In bytes, its part's place there and in the row, and its size."""
        code, size = self.code, self.element_bytes
        page, offset = code.let(row.start // PAGE, "first"), code.let(row.start % PAGE, "offset")
        most = -(-((row.start % PAGE).high + count.high) // PAGE)
        pages = layout.page_count(tensor_of(self.tensor))
        with code.loop(most, "piece", unroll=most == 2) as piece:
            begin = (piece * PAGE - offset).clamp(0, count.high)
            end = count - (count + offset - (piece + 1) * PAGE).clamp(0, count.high)
            left = code.let(end - begin, "left")
            with code.when([left - 1, page + piece, pages - 1 - page - piece]):
                place = (offset - piece * PAGE).clamp(0, PAGE)
                yield page + piece, place * size, begin * size, left * size


class ReadRows(Rows):
    def __init__(self, op: cb.ReadOp, memory: Memory, card: Card) -> None:
        super().__init__(op, memory, "load")
        self.place, self.staging, self.fill = op.numbers[len(self.sizes) :], None, None
        if size := staging_bytes(self.transfer, tensor_of(self.tensor), self.tile_bytes, card):
            self.staging = memory.reserve(size * op.tile_count)
        if op.fill and op.access.data.guard:
            bits = elements.to_bits(op.fill.data, op.tiles.data.dtype)
            self.fill = memory.filled(bits * 0x10001 if self.element_bytes == 2 else bits)

    def start(self) -> None:
        self.place = self.place or (self.pointer("get_write_ptr"),)
        self.request()

    def request(self, from_staging: bool = False) -> None:
        code, row_bytes = self.code, self.length * self.element_bytes
        with self.group() as (tile, number):
            for row, index, count in self.stretches(tile):
                at, total = (number * TILE + index), row_bytes * (TILE if self.is_dense else 1)
                target = self.place[0] + at * row_bytes
                if not from_staging:
                    with code.when(row.guard, holds=False):
                        self._fill(target, total)
                with code.when(row.guard + row.inside):
                    if self.staging is not None:
                        # It lands at the first place in its slot that is in line with its source.
                        slot = at * (row_bytes + STAGING_SLOT)
                        staged = (row.start * self.element_bytes - slot) % STAGING_SLOT
                        staged += self.staging + slot
                        if from_staging:
                            source = code.ask("get_noc_addr", staged, hint="staged")
                            code.call("noc_async_read", source, target, total)
                            continue
                        target = staged
                    for page, byte, place, size in self.pieces(row, count):
                        code.call("noc_async_read", self.address(page, byte), target + place, size)

    def _fill(self, address: Expr, size: int) -> None:
        if self.fill is not None:
            code = self.code
            with code.loop(-(-size // FILL_BYTES), "part") as part:
                fill = code.ask("get_noc_addr", self.fill, hint="fill")
                length = (size - part * FILL_BYTES).clamp(0, FILL_BYTES)
                code.call("noc_async_read", fill, address + part * FILL_BYTES, length)

    def patch(self) -> None:
        """Fill the rows that were read only because they lie between others."""
        code, row_bytes = self.code, self.length * self.element_bytes
        if not (self.is_dense and ROW in variables(self.transfer.guard)):
            return
        count = _linear_rows(self.transfer)
        with (
            self.group() as (tile, number),
            code.when(somewhere(tile.guard, [ROW])),
            code.loop(-(-tile.counts[0] // count), "strip") as strip,
        ):
            rows = tile.at({ROW: strip * count + var(ROW, count)}, self.read)
            with (
                code.when(everywhere(rows.guard, [ROW]), holds=False),
                code.loop(count, ROW) as row,
            ):
                with code.when(rows.at({ROW: row}, self.read).guard, holds=False):
                    first = number * TILE + strip * count + row
                    self._fill(self.place[0] + first * row_bytes, row_bytes)
        code.call("noc_async_read_barrier")


class WriteRows(Rows):
    def __init__(self, op: cb.WriteOp, memory: Memory) -> None:
        super().__init__(op, memory, "store")

    def write(self) -> None:
        code, base = self.code, self.pointer("get_read_ptr")
        with self.group() as (tile, number):
            code.call("cb_wait_front", self.buffer, (number + 1) * self.width)
            for row, index, count in self.stretches(tile):
                source = base + (number * TILE + index) * self.length * self.element_bytes
                with code.when(row.inside):
                    for page, byte, place, size in self.pieces(row, count):
                        code.call("noc_async_write", source + place, self.address(page, byte), size)
        code.call("noc_async_writes_flushed")


class Reorder(Stage):
    """A stage of one `block.tilize` or `block.untilize`."""

    def __init__(self, code: Code, op: block.StageOp) -> None:
        super().__init__(code, op)
        self.reorder, pack = self.ops
        assert isinstance(self.reorder, block.ReorderOp) and isinstance(pack, cb.PackOp)
        [unpack] = sources(self.reorder)
        assert isinstance(unpack, cb.UnpackOp) and self.reorder.width is not None
        self.unpack, self.pack, self.width = unpack, pack, self.reorder.width.data
        self.groups = math.prod(self.kept.values()) // self.width
        # The packer takes 16-bit integers from the wrong half of a 32-bit word.
        self.is_narrow = unpack.buffer.format.data == "uint16"
        self.wide = "false" if self.is_narrow else ""

    def write(self, dst_tiles: int) -> None:
        call, source, target = self.code.call, self.unpack.buffer.result, self.pack.buffer.result
        if isinstance(self.reorder, block.TilizeOp):
            call("tilize_init", source, self.width, target, template=self.wide)
            with self._groups() as first:
                places = first, Expr() if self.pack.pushes else first
                call("tilize_block", source, self.width, target, *places, template=self.wide)
                self._signal("cb_push_back")
            call("tilize_uninit", source, target)
        else:
            self._untilize(section_tiles(self.width, dst_tiles))
        if self.is_narrow:
            call("enable_fp32_dest_acc")

    def _signal(self, call: str) -> None:
        if self.pack.pushes:
            self.code.call(call, self.pack.buffer.result, self.width)

    @contextmanager
    def _groups(self) -> Iterator[Expr]:
        if self.is_narrow:
            self.code.call("disable_fp32_dest_acc")
        with self.code.loop(self.groups, "group") as group:
            self._signal("cb_reserve_back")
            yield group * self.width

    def _untilize(self, tiles: int) -> None:
        code, call, wide = self.code, self.code.call, self.wide
        source, target = self.unpack.buffer.result, self.pack.buffer.result
        shape, narrows = f"{tiles}, {self.width}", self.pack.buffer.format.data == "uint16"
        options = ", false, 32, false, true, false" * self.is_narrow
        call("pack_untilize_dest_init", target, template=shape + options)
        if self.pack.relu:
            call("pack_relu_config", 1)
        with self._groups() as first:
            with code.loop(self.width // tiles, "section") as section:
                call("tile_regs_acquire")
                with code.loop(tiles, "slot") as slot:
                    steps = delinearize(first + section * tiles + slot, [*self.kept.values()])
                    position = self.position(self.unpack, dict(zip(self.kept, steps, strict=True)))
                    call("copy_tile", source, position, slot, template=wide)
                for number in range(tiles) if narrows and not self.is_narrow else ():
                    call("typecast_tile", number, template=sfpu.typecast("uint32", "uint16"))
                call("tile_regs_commit", template=wide)
                call("tile_regs_wait")
                call("pack_untilize_dest", target, 1, section, template=shape)
                call("tile_regs_release", template=wide)
            self._signal("cb_push_back")
        if self.pack.relu:
            call("pack_relu_config", 0)
        call("pack_untilize_uninit", target, template=wide)
