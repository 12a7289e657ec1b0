"""The `cb` dialect: circular buffers in L1, and access to their blocks, tiles and bytes."""

import math
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import ClassVar

from xdsl.dialects.builtin import IntAttr, StringAttr, TensorType, UnitAttr, i32
from xdsl.ir import Dialect, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, opt_prop_def, prop_def, result_def

from ttc.dialects import graph
from ttc.dialects.block import TilesType
from ttc.dialects.calls import ExprOp, as_value, op_classes
from ttc.dialects.index import Expr
from ttc.dialects.layout import DataFormat, DataFormatAttr
from ttc.dialects.program import RoleAttr
from ttc.dialects.syntax import AccessAttr, EnumAttr, Op, RecordAttr, require
from ttc.hardware.formats import FORMATS

WORD_TYPES = ("uint8_t", "uint16_t", "uint32_t")


@irdl_attr_definition
class BufferType(ParametrizedAttribute, TypeAttribute):
    name = "cb.buffer"


@irdl_op_definition
class BufferOp(Op):
    """Room for `pages` tiles on every core of the program."""

    name = "cb.buffer"
    HEAD: ClassVar = "label"
    label = prop_def(StringAttr)
    format = prop_def(DataFormatAttr)
    pages = prop_def(IntAttr)
    unpack_to_dest = opt_prop_def(UnitAttr)
    """Its tiles reach DST with all 32 bits, and cannot go to the matrix unit."""
    index = opt_prop_def(IntAttr)
    result = result_def(BufferType)

    @staticmethod
    def named(label: str, format: str, pages: int, exact: bool = False) -> "BufferOp":
        op = BufferOp.make((), [BufferType()], label=label, format=DataFormat(format), pages=pages)
        op.set(unpack_to_dest=exact and format == "float32")
        op.result.name_hint = label
        return op

    @property
    def page_bytes(self) -> int:
        return FORMATS[self.format.data].tile_bytes

    @property
    def size_bytes(self) -> int:
        return int(self.pages.data) * self.page_bytes

    def verify_(self) -> None:
        require(self.pages.data > 0, "a circular buffer needs a page")


def buffer_of(value: SSAValue | None) -> BufferOp:
    assert value is not None and isinstance(value.owner, BufferOp)
    return value.owner


def buffers_of(definition: Operation) -> list[BufferOp]:
    return [op for op in definition.regions[0].ops if isinstance(op, BufferOp)]


@dataclass(frozen=True)
class Shape:
    """Of a block, whose tiles are in the row-major order of `axes`."""

    axes: tuple[str, ...] = ()
    tiles: tuple[int, ...] = ()
    tile_sizes: tuple[int, ...] = ()

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.tiles, strict=True))


@irdl_attr_definition
class ShapeAttr(RecordAttr[Shape]):
    """`#cb.shape<axes = [i, k], tiles = [2, 8], tile_sizes = [32, 32]>`."""

    name = "cb.shape"
    RECORD: ClassVar = Shape

    def verify(self) -> None:
        shape = self.data
        same = len(shape.axes) == len(shape.tiles) == len(shape.tile_sizes)
        require(same, "each axis has a number of tiles and a tile size")
        require(min(shape.tiles, default=1) > 0, "a block needs a tile")


class Multicast(StrEnum):
    """The cores that need the same block."""

    ROW = auto()
    COLUMN = auto()
    ALL = auto()


@irdl_attr_definition
class MulticastAttr(EnumAttr[Multicast]):
    name = "cb.multicast"
    ENUM: ClassVar = Multicast


class MoveOp(ExprOp):
    """Moves a block between a tensor and a buffer.

    It takes the tensors and the buffer, which `access` numbers from 0, and then the block's first
    step along each axis of `shape`.
    """

    access = prop_def(AccessAttr)
    tiles = prop_def(TilesType)
    shape = prop_def(ShapeAttr)
    rows = opt_prop_def(UnitAttr)
    """The buffer holds rows of elements, each as long as the last axes that lie together."""

    @property
    def subjects(self) -> list[SSAValue]:
        return [value for value in self.operands if isinstance(value.type, TensorType | BufferType)]

    @property
    def buffer(self) -> BufferOp:
        return buffer_of(next(v for v in self.operands if isinstance(v.type, BufferType)))

    @property
    def numbers(self) -> tuple[Expr, ...]:
        return self.args[len(self.subjects) :]

    @property
    def tile_count(self) -> int:
        return math.prod(self.shape.data.tiles)

    def verify_move(self, rank: int, more: int = 0) -> None:
        subjects, axes = self.subjects, self.shape.data.axes
        require(sum(isinstance(v.type, BufferType) for v in subjects) == 1, "it takes one buffer")
        require(list(map(as_value, self.args[: len(subjects)])) == subjects, "numbers come last")
        require(0 <= len(self.numbers) - len(axes) <= more, "each axis has a first step")
        used = {*self.tiles.data.dims, *(dim.key for dim in self.access.data.domain)}
        require(used <= set(axes), "the shape lacks an axis")
        graph.verify_access(self.access.data, rank, subjects)


@irdl_op_definition
class ReadOp(MoveOp):
    """`cb.read(tensor, indices, buffer, steps)`, as `block.load`, or with `index` `block.index`.

    The block is complete after the next `noc_async_read_barrier`. Two more arguments may follow:
    the block's address, and the first of `count` tiles if only those are read.
    """

    name = "cb.read"
    index = opt_prop_def(UnitAttr)
    fill = opt_prop_def(StringAttr)
    short_lines = opt_prop_def(UnitAttr)
    """What goes through a `noc.cache` asks it for those."""
    halo = opt_prop_def(StringAttr)
    """The axis of a window's taps, which runs on to cover those of the windows after it."""
    needed = opt_prop_def(AccessAttr)
    """Along its one index, it reads the block's first step and those that pass its guard."""
    count = opt_prop_def(IntAttr)
    """How many tiles are read at a time."""
    kernel = opt_prop_def(RoleAttr)
    shared = opt_prop_def(IntAttr)
    """How many of the last tiles the writer reads, and hands over in a buffer of its own."""
    multicast = opt_prop_def(MulticastAttr)
    senders = opt_prop_def(IntAttr)
    """So many of those cores take turns to send. They read their blocks at the same time."""
    prefetch = opt_prop_def(IntAttr)
    """Which of the loops that follow, counting from 0, reads `count` of its tiles in each trip."""
    early = opt_prop_def(UnitAttr)
    """In a step of a pipeline, it comes before the reads that may have to wait."""
    held = opt_prop_def(UnitAttr)
    """Its block is still in the buffer, if the stage has run this program before."""

    def verify_(self) -> None:
        has_tensor = self.subjects and isinstance(self.subjects[0].type, TensorType)
        require(self.index or has_tensor, "it takes a tensor first")
        self.verify_move(1 if self.index else len(graph.shape_of(self.subjects[0])), 2)
        require(self.fill or not self.access.data.guard, "a guard needs a fill")
        if self.shared is not None:
            require(0 < self.shared.data <= self.tile_count, "the writer reads some of the block")
            require(not (self.count or self.multicast), "a shared read is whole, and for one core")
        require(self.multicast or self.senders is None, "only a multicast has senders")
        require(self.count or self.prefetch is None, "a prefetch needs a count")


@irdl_op_definition
class WriteOp(MoveOp):
    """`cb.write(tensor, buffer, indices, steps)`, as `block.store`. The block may then go.

    One more argument may give the block's address, if it is not at the buffer's front.
    """

    name = "cb.write"
    in_place = opt_prop_def(UnitAttr)
    waits = opt_prop_def(UnitAttr)
    """For each tile by itself."""

    def verify_(self) -> None:
        has_tensor = self.subjects and isinstance(self.subjects[0].type, TensorType)
        require(has_tensor, "it takes a tensor first")
        self.verify_move(len(graph.shape_of(self.subjects[0])), 1)


class TileOp(ExprOp):
    """It takes a buffer, and the position of a tile in the current block of that."""

    @property
    def buffer(self) -> BufferOp:
        return buffer_of(self.operands[0])

    def verify_tile(self, count: int, tiles: SSAValue | None) -> None:
        first = as_value(self.args[0]) if len(self.args) == count else None
        require(first and isinstance(first.owner, BufferOp), "it takes a buffer and a position")
        require(tiles and isinstance(tiles.type, TilesType), "it moves tiles")


@irdl_op_definition
class UnpackOp(TileOp):
    """`cb.unpack(buffer, position)` is that tile, in a `block.stage`."""

    name = "cb.unpack"
    waits = opt_prop_def(UnitAttr)
    """For the tile, since its block arrives in pieces."""

    def verify_(self) -> None:
        self.verify_tile(2, next(iter(self.results), None))


@irdl_op_definition
class PackOp(TileOp):
    """`cb.pack(buffer, position, tiles)` sets that tile, in a `block.stage`."""

    name = "cb.pack"
    relu = opt_prop_def(UnitAttr)
    ceiling = opt_prop_def(IntAttr)
    """These two are as in `block.store`."""
    pushes = opt_prop_def(UnitAttr)
    """It reserves and pushes its tiles as it makes them."""

    def verify_(self) -> None:
        self.verify_tile(3, as_value(self.args[-1]) if self.args else None)


@irdl_op_definition
class StoreOp(ExprOp):
    """`cb.store<"uint16_t">(address, value)` writes one element of L1."""

    name = "cb.store"

    def verify_(self) -> None:
        require(self.template_text in WORD_TYPES, f"the type is {' or '.join(WORD_TYPES)}")
        require(len(self.args) == 2 and not self.results, "a store takes an address and a value")


@irdl_op_definition
class ValueOp(ExprOp):
    """`cb.value(buffer, word)` gives compute's threads one word of the tile at the front."""

    name = "cb.value"

    def verify_(self) -> None:
        first = as_value(self.args[0]) if len(self.args) == 2 else None
        require(first and isinstance(first.owner, BufferOp), "it takes a buffer and a position")
        require(self.result_types == (i32,), "it gives one i32")


@irdl_op_definition
class LoadOp(ExprOp):
    """`cb.load<"uint16_t">(address)` reads one element of L1."""

    name = "cb.load"

    def verify_(self) -> None:
        require(self.template_text in WORD_TYPES, f"the type is {' or '.join(WORD_TYPES)}")
        require(len(self.args) == 1 and self.result_types == (i32,), "a load gives one i32")


def dialect() -> Dialect:
    ops: list[type[Operation]] = [BufferOp, ReadOp, WriteOp, UnpackOp, PackOp, LoadOp, StoreOp]
    return Dialect("cb", [*ops, ValueOp, *op_classes("cb")], [BufferType, ShapeAttr, MulticastAttr])
