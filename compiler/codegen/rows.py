"""Lowers the moves of whole rows, and the stages that turn rows into tiles and back."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from ttc.compiler.codegen.bounds import extreme, somewhere
from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.dataflow import Move
from ttc.compiler.codegen.memory import FILL_BYTES, Memory
from ttc.compiler.codegen.stages import LowerStage, sources
from ttc.compiler.codegen.transfers import (
    ROW,
    STAGING_SLOT,
    Transfer,
    staging_bytes,
)
from ttc.compiler.dispatch import sfpu
from ttc.compiler.planning.compute_time import section_tiles
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import block, cb
from ttc.dialects.block import PAGE
from ttc.dialects.index import Expr, Var, delinearize, linearize, var, variables, within
from ttc.hardware.cards import Card
from ttc.hardware.formats import TILE
from ttc.runtime import layout


def _is_linear(condition: Expr, rows: int, count: int) -> bool:
    """Whether it is so within each strip of `count` rows."""
    strip: dict[Hashable, Expr] = {ROW: var("strip", rows // count or 1) * count + var(ROW, count)}
    return (
        rows % count == 0 and extreme(condition.substitute(strip), [ROW], greatest=True) is not None
    )


class Rows(Move):
    """A block is groups of 32 rows, each `width` tiles long."""

    def __init__(self, op: cb.MoveOp, memory: Memory) -> None:
        super().__init__(op, memory, "load" if isinstance(op, cb.ReadOp) else "store")
        transfer = self.transfer
        self.along = transfer.along(self.sizes)
        self.width = math.prod(self.sizes[axis] for axis in self.along)
        self.length = self.width * TILE
        self.groups, self.is_dense = op.tile_count // self.width, transfer.pitch == self.length

        self.part: tuple[Expr, int] | None = None
        """The first tile and the number of tiles, if it moves only those."""
        tensor = tensor_of(self.tensor)
        self.pages = layout.page_count(tensor)
        self.may_leave = bool(within(op.access.data.index, tensor.shape))

    @contextmanager
    def group(self) -> Iterator[tuple[dict[str, Expr], Expr]]:
        """The steps of its first tile, and its number."""
        code, inner = self.code, dict.fromkeys(self.along, Expr())
        outer = {axis: size for axis, size in self.sizes.items() if axis not in inner}
        if self.part is None:
            with code.tiles(outer) as point:
                yield point | inner, linearize([*point.values()], [*outer.values()])
            return
        with code.loop(self.part[1] // self.width, "group") as group:
            number = self.part[0] // self.width + group
            steps = (code.let(step, "step") for step in delinearize(number, [*outer.values()]))
            yield dict(zip(outer, steps, strict=True)) | inner, number

    def guard_at(self, point: dict[str, Expr]) -> tuple[Expr, ...]:
        """For a row to have any element. The others are read with those, and then filled."""
        spans = {axis: var(axis, self.sizes[axis]) for axis in self.along}
        return tuple(somewhere(self.tile_at(point | spans).guard, self.along))

    def stretches(self, point: dict[str, Expr]) -> Iterator[tuple[Transfer, Expr, Expr]]:
        """Each row, or all at once if they are neighbours: its number and its elements."""
        code, last = self.code, self.along[-1]
        tile = replace(self.tile_at(point), guard=() if self.is_dense else self.guard_at(point))
        inner = self.length // self.sizes[last]
        count = self.transfer.lengths[len(self.along) - 1] - self.origins[last] * inner
        count = code.let(count.clamp(0, self.length), "elements")
        rows = tile.rows_left.clamp(0, tile.counts[0])
        with code.when([count - 1, *(c for c in tile.inside if ROW not in variables([c]))]):
            if self.is_dense:
                first = tile.at({ROW: Expr()})
                with code.when([rows - 1]):
                    yield first, Expr(), code.let((rows - 1) * self.length + count, "elements")
                return
            with code.loop(rows if rows.terms else rows.constant, ROW) as row:
                yield tile.at({ROW: row}, self.read), row, count

    def pieces(self, row: Transfer, count: Expr) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
        """Each page of the row. In bytes, its part's place there and in the row, and its size."""
        code, size = self.code, self.element_bytes
        page, offset = code.let(row.start // PAGE, "first"), code.let(row.start % PAGE, "offset")
        beyond = Expr()
        if (row.start % PAGE).high + count.high > PAGE:
            beyond = code.let((offset + count - PAGE).clamp(0, count.high), "beyond")
        with code.when(self._bounds(page)):
            yield page, offset * size, Expr(), (count - beyond) * size
        if beyond.high:
            more = code.when([beyond - 1]) if beyond.high <= PAGE else nullcontext()
            trips = 1 if beyond.high <= PAGE else (beyond + PAGE - 1) // PAGE
            with (
                more,
                code.loop(trips, "piece") as piece,
                code.when(self._bounds(page + piece + 1)),
            ):
                left = (beyond - piece * PAGE).clamp(0, PAGE)
                yield page + piece + 1, Expr(), ((piece + 1) * PAGE - offset) * size, left * size

    def _bounds(self, page: Expr) -> list[Expr]:
        return [page, self.pages - 1 - page] if self.may_leave else []


class ReadRows(Rows):
    def __init__(self, op: cb.ReadOp, memory: Memory, card: Card) -> None:
        super().__init__(op, memory)
        self.place, self.staging, self.fill = op.numbers[len(self.sizes) :], None, None
        if op.count:
            self.part = self.place[1], op.count.data
        if size := staging_bytes(self.transfer, tensor_of(self.tensor), self.tile_bytes, card):
            self.staging = memory.reserve(size * op.tile_count)
        if (word := self.fill_word(op)) is not None:
            self.fill = memory.filled(word)

    def start(self) -> None:
        self.place = self.place or (self.pointer("get_write_ptr"),)
        self.request()

    def request(self, from_staging: bool = False) -> None:
        code, row_bytes = self.code, self.length * self.element_bytes
        with self.group() as (point, number):
            # A mask relies on the fill past the end of an axis too.
            wanted = somewhere(self.guard_at(point), [ROW])
            with code.when(wanted, holds=False):
                if not from_staging:
                    self._fill(self.place[0] + number * TILE * row_bytes, TILE * row_bytes)
            with code.when(wanted):
                for row, index, count in self.stretches(point):
                    self._stretch(row, number * TILE + index, count, from_staging)

    def _stretch(self, row: Transfer, number: Expr, count: Expr, from_staging: bool) -> None:
        code, row_bytes = self.code, self.length * self.element_bytes
        target = self.place[0] + number * row_bytes
        with code.when(row.guard, holds=False):
            if not from_staging:
                self._fill(target, row_bytes)
        with code.when(row.guard):
            if self.staging is not None:
                # It lands at the first place in its slot that is in line with its source.
                slot = number * (row_bytes + STAGING_SLOT)
                staged = (
                    self.staging + slot + (row.start * self.element_bytes - slot) % STAGING_SLOT
                )
                if from_staging:
                    source = code.ask("get_noc_addr", staged, hint="staged")
                    code.call("noc_async_read", source, target, count * self.element_bytes)
                    return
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
        """Fill what was read only because it lies between other elements."""
        code, taps = self.code, {axis: self.sizes[axis] for axis in reversed(self.along[1:])}
        within = {*taps, ROW} if self.is_dense else {*taps}
        cutting = [c for c in self.transfer.guard if within & variables([c]).keys()]
        if not cutting:
            return
        size = self.length * self.element_bytes // math.prod(taps.values())
        with self.group() as (first, number), code.tiles(taps) as tap:
            tile = self.tile_at(first | tap)
            for given, condition in zip(self.transfer.guard, tile.guard, strict=True):
                for row in self._failing(condition) if given in cutting else ():
                    place = linearize([number * TILE + row, *tap.values()], [1, *taps.values()])
                    self._fill(self.place[0] + place * size, size)
        code.call("noc_async_read_barrier")

    def _failing(self, condition: Expr) -> Iterator[Expr]:
        """Loops over the rows in which it is negative. Where it is linear, those are at one end."""
        code, rows = self.code, self.transfer.counts[0]
        count = next(n for n in (rows, 16, 8, 4, 2, 1) if _is_linear(condition, rows, n))
        with code.loop(rows // count, "strip") as strip:
            condition = condition.substitute({ROW: strip * count + var(ROW, count)}, self.read)
            slope = condition.terms.get(Var(ROW, count), 0)
            least = condition.substitute({ROW: Expr((count - 1) * (slope < 0))})
            failing = (
                (abs(slope) - 1 - least) // abs(slope) if slope else -least.clamp(-1, 0) * count
            )
            with code.loop(failing.clamp(0, count), ROW) as row:
                yield strip * count + (count - 1 - row if slope < 0 else row)


class WriteRows(Rows):
    def write(self) -> None:
        code, base = self.code, self.pointer("get_read_ptr")
        with self.group() as (point, number):
            code.call("cb_wait_front", self.buffer, (number + 1) * self.width)
            for row, index, count in self.stretches(point):
                source = base + (number * TILE + index) * self.length * self.element_bytes
                for page, byte, place, size in self.pieces(row, count):
                    code.call("noc_async_write", source + place, self.address(page, byte), size)
        code.call("noc_async_writes_flushed")


class Reorder(LowerStage):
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
        options = ", false, 32, false, true, false" if self.is_narrow else ""
        call("pack_untilize_dest_init", target, template=shape + options)
        with self.clamped(self.pack), self._groups() as first:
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
        call("pack_untilize_uninit", target, template=wide)
