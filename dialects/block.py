"""The `block` dialect: the values of a dispatch, which have a tile for each step of their axes."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, IntAttr, StringAttr, TensorType, UnitAttr, i32
from xdsl.ir import Block, Data, Dialect, Region, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator

from ttc.dialects import elements, graph
from ttc.dialects.calls import ExprOp
from ttc.dialects.index import Expr, var
from ttc.dialects.syntax import AccessAttr, EnumAttr, Op, PureOp, require
from ttc.hardware.formats import TILE

PAGE = TILE * TILE


@dataclass(frozen=True)
class Tiles:
    """A tile for each step of `axes`, which leaves out those that have only one step.

    `dims` names the axes along the tile's rows and columns. With one, only the first row has a
    meaning, unless that axis is a page wide; with none, only the first element.
    """

    dtype: str
    axes: tuple[str, ...]
    dims: tuple[str, ...]


@irdl_attr_definition
class TilesType(Data[Tiles], TypeAttribute):
    """`!block.tiles<f32 [b, i] (i, j)>`."""

    name = "block.tiles"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Tiles:
        with parser.in_angle_brackets():
            dtype = parser.parse_keyword_in(elements.TYPES)
            axes, dims = (
                tuple(parser.parse_comma_separated_list(delimiter, parser.parse_identifier))
                for delimiter in (parser.Delimiter.SQUARE, parser.Delimiter.PAREN)
            )
        return Tiles(dtype, axes, dims)

    def print_parameter(self, printer: Printer) -> None:
        tiles = self.data
        printer.print_string(f"<{tiles.dtype} [{', '.join(tiles.axes)}] ({', '.join(tiles.dims)})>")


def tiles_of(value: SSAValue) -> Tiles:
    assert isinstance(value.type, TilesType)
    return value.type.data


class Accuracy(StrEnum):
    """What will do for a value, where that is less than the accuracy of f32."""

    BF16 = auto()
    FAST = auto()


@irdl_attr_definition
class AccuracyAttr(EnumAttr[Accuracy]):
    name = "block.accuracy"
    ENUM: ClassVar = Accuracy


class Side(StrEnum):
    """Of a work grid."""

    OUTER = auto()
    INNER = auto()


@irdl_attr_definition
class SideAttr(EnumAttr[Side]):
    name = "block.side"
    ENUM: ClassVar = Side


class ValueOp(PureOp):
    """Makes its tiles in DST."""

    in_bf16 = opt_prop_def(UnitAttr)
    """If they pass through a circular buffer, that is of bf16."""


@irdl_op_definition
class SplatOp(PureOp):
    name = "block.splat"
    HEAD: ClassVar = "value"
    value = prop_def(StringAttr)
    result = result_def(TilesType)

    def verify_(self) -> None:
        elements.verify_literal(self.value.data, tiles_of(self.result).dtype)


@irdl_op_definition
class IndexOp(PureOp):
    """The one index of `access`."""

    name = "block.index"
    access = prop_def(AccessAttr)
    indices = var_operand_def(TensorType)
    result = result_def(TilesType)

    def verify_(self) -> None:
        graph.verify_access(self.access.data, 1, self.operands)


@irdl_op_definition
class LoadOp(PureOp):
    """As `graph.view`. A bf16 tensor may be loaded as ui32, which gives each element's bits."""

    name = "block.load"
    access = prop_def(AccessAttr)
    fill = opt_prop_def(StringAttr)
    multicast = opt_prop_def(SideAttr)
    """The parts along this side all need the same tiles, which one of them reads."""
    rows = opt_prop_def(UnitAttr)
    """It gives rows of elements, for a `block.tilize`."""
    tensor = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    result = result_def(TilesType)

    def verify_(self) -> None:
        graph.verify_access(self.access.data, len(graph.shape_of(self.tensor)), self.operands)
        require(self.fill is not None or not self.access.data.guard, "a guard needs a fill")
        tilized = (isinstance(use.operation, TilizeOp) for use in self.result.uses)
        require(all(is_tilized == bool(self.rows) for is_tilized in tilized), "rows are tilized")


@irdl_op_definition
class StoreOp(Op):
    """Writes `value` where the guard holds. With `in_place`, all other elements must be kept.

    With `relu`, negative values are written as zero, and those over a `ceiling` as that.
    """

    name = "block.store"
    access = prop_def(AccessAttr)
    in_place = opt_prop_def(UnitAttr)
    relu = opt_prop_def(UnitAttr)
    ceiling = opt_prop_def(IntAttr)
    """The bits of a bf16."""
    ends_in_bf16 = opt_prop_def(UnitAttr)
    """Later programs take its elements to the results only through arithmetic in bf16."""
    rows = opt_prop_def(UnitAttr)
    """It takes rows of elements, from a `block.untilize`."""
    needed = opt_prop_def(AccessAttr)
    """As a reduction's, but its index is the axis to skip along. The other tiles are all zeros."""
    tensor = operand_def(TensorType)
    value = operand_def(TilesType)
    indices = var_operand_def(TensorType)

    @property
    def packs_bf16(self) -> bool:
        """Whether the packer makes bf16 of floats, losing NaN, rather than being given the bits."""
        return graph.dtype_of(self.tensor) == "bf16" and tiles_of(self.value).dtype != "ui32"

    def verify_(self) -> None:
        graph.verify_access(self.access.data, len(graph.shape_of(self.tensor)), self.operands)
        require(self.relu or self.ceiling is None, "only a relu has a ceiling")
        require(isinstance(self.value.owner, UntilizeOp) == bool(self.rows), "rows are untilized")


class ReorderOp(PureOp):
    """Changes the order of a block's elements in L1, and none of their bits."""

    width = opt_prop_def(IntAttr)
    """In a stage, how many tiles long the rows are."""
    source = operand_def(TilesType)
    result = result_def(TilesType)

    def verify_(self) -> None:
        require(self.source.type == self.result.type, "the type stays as it is")
        require(len(tiles_of(self.source).dims) == 2, "rows make tiles of two dims")


@irdl_op_definition
class TilizeOp(ReorderOp):
    name = "block.tilize"


@irdl_op_definition
class UntilizeOp(ReorderOp):
    name = "block.untilize"


@irdl_op_definition
class MapOp(ValueOp):
    name = "block.map"
    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)
    accuracy = opt_prop_def(AccuracyAttr)
    masks_padding = opt_prop_def(UnitAttr)
    """It is a select that keeps every element that has a meaning."""
    only_selects = opt_prop_def(UnitAttr)
    """It is a condition that only selects take, here or in other stages."""
    from_pack = opt_prop_def(UnitAttr)
    """In a stage, the pack thread issues it, while the matrix unit fills the other half of DST."""
    args = var_operand_def(TilesType)
    result = result_def(TilesType)

    def verify_(self) -> None:
        result, args = tiles_of(self.result), [tiles_of(arg) for arg in self.args]
        require(all(arg.dims == result.dims for arg in args), "the operands' tile dims differ")
        elements.verify_function(self.fn.data, [arg.dtype for arg in args], result.dtype)


@irdl_op_definition
class MaskOp(ValueOp):
    """`value` where `place >= bound`, else `fill`. It costs nothing in a tile that all passes.

    If that cuts every tile alike, `place` may be the comparison's result in such a tile.
    """

    name = "block.mask"
    least = prop_def(IntAttr)
    greatest = prop_def(IntAttr)
    """These two are of `place`."""
    value = operand_def(TilesType)
    place = operand_def(TilesType)
    bound = operand_def(TilesType)
    fill = operand_def(TilesType)
    result = result_def(TilesType)

    def verify_(self) -> None:
        require(isinstance(self.bound.owner, IndexOp | FillOp), "the bound is an index")


@irdl_op_definition
class EltwiseOp(ValueOp):
    """An add, sub or mul on the matrix unit, which keeps 11 bits. `rhs` may be a row to repeat.

    With a second pair of operands, their result is added to the first pair's, in f32.
    """

    name = "block.eltwise"
    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)
    column = opt_prop_def(UnitAttr)
    """The first column of `rhs` stands for all of them."""
    lhs = operand_def(TilesType)
    rhs = operand_def(TilesType)
    second = var_operand_def(TilesType)
    result = result_def(TilesType)

    @property
    def repeats_row(self) -> bool:
        return len(tiles_of(self.rhs).dims) == 1

    @property
    def suffix(self) -> str:
        """Of its call and its init."""
        return "_bcast_cols" if self.column else "_bcast_rows" if self.repeats_row else ""

    def verify_(self) -> None:
        require(self.fn.data in ("add", "sub", "mul"), "the matrix unit has add, sub and mul")
        lhs, rhs, result = (tiles_of(value).dims for value in (self.lhs, self.rhs, self.result))
        require(len(lhs) == 2 and lhs == result and rhs in (lhs, lhs[1:]), "the tile dims differ")
        second = [tiles_of(value).dims for value in self.second]
        require(not second or second == [lhs, rhs] == [lhs, lhs], "a second pair is whole tiles")
        require(not self.column or (rhs == lhs and not second), "a column is of one whole tile")


@irdl_op_definition
class BroadcastOp(ValueOp):
    """Repeats a row or an element along new tile dims. It is arithmetic: denormals become zero."""

    name = "block.broadcast"
    source = operand_def(TilesType)
    result = result_def(TilesType)

    def verify_(self) -> None:
        adds = set(tiles_of(self.source).dims) < set(tiles_of(self.result).dims)
        require(adds, "a broadcast adds tile dims")


@irdl_op_definition
class RenameOp(PureOp):
    """Gives another name to a tile dim along which all the elements are equal."""

    name = "block.rename"
    source = operand_def(TilesType)
    result = result_def(TilesType)

    def verify_(self) -> None:
        source, result = tiles_of(self.source), tiles_of(self.result)
        alike = (source.dtype, source.axes) == (result.dtype, result.axes)
        kept = len(source.dims) == 2 and sum(map(operator.eq, source.dims, result.dims)) == 1
        require(alike and kept, "only one of two tile dims changes")


@irdl_op_definition
class TransposeOp(ValueOp):
    name = "block.transpose"
    source = operand_def(TilesType)
    result = result_def(TilesType)

    def verify_(self) -> None:
        dims = tiles_of(self.source).dims
        swaps = len(dims) == 2 and tiles_of(self.result).dims == dims[::-1]
        require(swaps, "a transpose swaps two tile dims")


@irdl_op_definition
class PackOp(ValueOp):
    """Hands a value to the matrix unit, in the format of the result's type.

    With `relu`, negative values are written as zero.
    """

    name = "block.pack"
    relu = opt_prop_def(UnitAttr)
    source = operand_def(TilesType)
    result = result_def(TilesType)


class Reduction(ValueOp):
    over = prop_def(ArrayAttr[StringAttr])
    per_block = opt_prop_def(UnitAttr)
    """It covers only the current block of those axes, and so has a new value for each."""
    needed = opt_prop_def(AccessAttr)
    """The steps, counted in tiles, at which its guard fails would change nothing.

    Its reads name the arguments of the dispatch.
    """
    accuracy = opt_prop_def(AccuracyAttr)
    result = result_def(TilesType)

    @property
    def reduced(self) -> tuple[str, ...]:
        return tuple(axis.data for axis in self.over)


class DstReduction(Reduction):
    """A reduction whose total passes from one block to the next in DST."""

    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)


@irdl_op_definition
class ReduceAcrossOp(DstReduction):
    """Combines the tiles of all steps of the axes `over`, element by element."""

    name = "block.reduce_across"
    source = operand_def(TilesType)

    def verify_(self) -> None:
        require(self.fn.data in graph.REDUCTIONS, "unknown reduction")
        require(not set(self.reduced) & set(tiles_of(self.result).axes), "a reduced axis remains")


@irdl_op_definition
class MergeOp(DstReduction):
    """Combines a value's blocks. Before each, a second operand multiplies the total."""

    name = "block.merge"
    args = var_operand_def(TilesType)

    def verify_(self) -> None:
        require(len(self.args) in (1, 2), "a merge takes a value, and may take a decay")


@irdl_op_definition
class CarryOp(DstReduction):
    """The maximum of a value over the blocks before this one: at first, the least finite number."""

    name = "block.carry"
    source = operand_def(TilesType)

    def verify_(self) -> None:
        require(self.fn.data == "max", "only a maximum is carried")


@irdl_op_definition
class ReduceWithinOp(ValueOp):
    """Combines the elements along the first tile dim of each tile."""

    name = "block.reduce_within"
    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)
    source = operand_def(TilesType)
    result = result_def(TilesType)

    def verify_(self) -> None:
        require(self.fn.data in graph.REDUCTIONS, "unknown reduction")
        drops = tiles_of(self.source).dims[1:] == tiles_of(self.result).dims
        require(drops, "the first tile dim is the one to reduce")


@irdl_op_definition
class ScanOp(PureOp):
    """Running sums along the first of each tile's two dims."""

    name = "block.scan"
    source = operand_def(TilesType)
    result = result_def(TilesType)

    def verify_(self) -> None:
        source, result = tiles_of(self.source), tiles_of(self.result)
        require(source == result and len(result.dims) == 2, "a scan keeps two tile dims")
        require(result.dtype == "f32", "the sums are f32")


@irdl_op_definition
class ContractOp(Reduction):
    """Sums tile products over the axes `over`. The tile dims of `rhs` may be in either order."""

    name = "block.contract"
    lhs = operand_def(TilesType)
    rhs = operand_def(TilesType)
    initial = opt_operand_def(TilesType)
    """In a stage, what the sum starts from."""

    @property
    def transposed(self) -> bool:
        return tiles_of(self.rhs).dims[-1] in self.reduced

    def verify_(self) -> None:
        lhs, rhs, result = (tiles_of(value).dims for value in (self.lhs, self.rhs, self.result))
        require(lhs and lhs[-1] in self.reduced, "the columns of lhs must be summed over")
        require(result and {*rhs} == {lhs[-1], result[-1]}, "rhs must pair them with the result's")


@irdl_op_definition
class AccumulateOp(Reduction):
    """Sums products over the steps of the axes `over`, element by element, on the matrix unit.

    `rhs` may be a row to repeat.
    """

    name = "block.accumulate"
    lhs = operand_def(TilesType)
    rhs = operand_def(TilesType)
    initial = opt_operand_def(TilesType)
    """In a stage, what the sum starts from."""

    def verify_(self) -> None:
        lhs, rhs, result = (tiles_of(value).dims for value in (self.lhs, self.rhs, self.result))
        require(lhs == result and rhs in (lhs, lhs[1:]), "the tile dims differ")


@irdl_op_definition
class PoolOp(DstReduction):
    """The maximum over the axes `over`, one of which is a tile dim, on the matrix unit.

    With the tile dims of `source`, it has the maximum of each row in the first column.
    """

    name = "block.pool"
    source = operand_def(TilesType)
    ones = operand_def(TilesType)

    @property
    def along_rows(self) -> bool:
        return tiles_of(self.source).dims[-1] in self.reduced

    @property
    def turns(self) -> bool:
        """Whether the matrix unit's column of maxima must become a row."""
        return self.along_rows and len(tiles_of(self.result).dims) == 1

    def verify_(self) -> None:
        kept = tuple(dim for dim in tiles_of(self.source).dims if dim not in self.reduced)
        require(self.fn.data == "max", "the matrix unit pools only by maximum")
        source, result = tiles_of(self.source).dims, tiles_of(self.result).dims
        is_kept = result == kept or (result == source and kept == source[:1])
        require(len(kept) == 1 and is_kept, "a pool keeps one tile dim")


@irdl_op_definition
class ExchangeOp(PureOp):
    """As `graph.exchange`, between the tiles of the axis `along`. A record runs along `words`."""

    name = "block.exchange"
    along = prop_def(StringAttr)
    words = opt_prop_def(StringAttr)
    distance = prop_def(IntAttr)
    keys = prop_def(IntAttr)
    source = operand_def(TilesType)
    descends = operand_def(TilesType)
    result = result_def(TilesType)

    @property
    def whole_axes(self) -> tuple[str, ...]:
        """Those that a block must hold from end to end."""
        return tuple(axis.data for axis in (self.along, self.words) if axis is not None)

    def verify_(self) -> None:
        result = tiles_of(self.result)
        across = set(self.whole_axes) <= set(result.axes).difference(result.dims)
        require(across, "an exchange is between whole tiles")
        is_uniform = isinstance(self.descends.owner, IndexOp | FillOp | SplatOp)
        require(is_uniform, "the direction is an index")


@irdl_op_definition
class FillOp(ExprOp):
    """`block.fill(word)` has those 32 bits all over a tile."""

    name = "block.fill"

    def verify_(self) -> None:
        require(len(self.args) == len(self.results) == 1, "a fill makes one tile of one word")


@irdl_op_definition
class NeededOp(ExprOp):
    """Its stage skips each step of `axis`, but the first, at which an argument is negative.

    In a loop it has no axis, and all the stages of a trip are skipped. A buffer that takes a push
    for each tile gets zeros for those.
    """

    name = "block.needed"
    axis = opt_prop_def(StringAttr)

    def verify_(self) -> None:
        stage = self.parent_op()
        axes = [*stage.sizes] if isinstance(stage, StageOp) else [None]
        axis = self.axis.data if self.axis else None
        require(axis in axes and not self.results, "it is about an axis of its stage, or a trip")


@irdl_op_definition
class StageOp(ExprOp):
    """Runs its body in DST for `tiles` steps along each of `axes`, which are its arguments.

    The ops after a reduction run once for each of its results. In `block.stage(resumes)`, where
    that is 1, the reduction goes on from what is in the buffer that it is packed to.
    """

    name = "block.stage"
    axes = prop_def(ArrayAttr[StringAttr])
    tiles = prop_def(ArrayAttr[IntAttr])
    pages = opt_prop_def(ArrayAttr[StringAttr])
    """The tile dims that are a page wide."""
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    @staticmethod
    def over(sizes: Mapping[str, int], *resumes: Expr, pages: Sequence[str] = ()) -> "StageOp":
        """One with an empty body."""
        body = Block(arg_types=[i32] * len(sizes))
        for arg, axis in zip(body.args, sizes, strict=True):
            arg.name_hint = axis
        axes, tiles, regions = [*sizes], [*sizes.values()], [Region(body)]
        return StageOp.make(resumes, (), "", regions, axes=axes, tiles=tiles, pages=pages or None)

    @property
    def sizes(self) -> dict[str, int]:
        return {axis.data: size.data for axis, size in zip(self.axes, self.tiles, strict=True)}

    @property
    def kept(self) -> dict[str, int]:
        """The sizes of the blocks that it packs."""
        reduced = reduction.reduced if (reduction := self.reduction) else ()
        return {axis: size for axis, size in self.sizes.items() if axis not in reduced}

    @property
    def point(self) -> dict[str, Expr]:
        steps = zip(self.sizes.items(), self.body.block.args, strict=True)
        return {axis: var(step, size) for (axis, size), step in steps}

    @property
    def reduction(self) -> Reduction | None:
        return next((op for op in self.body.ops if isinstance(op, Reduction)), None)

    def verify_(self) -> None:
        same = len(self.axes) == len(self.tiles) == len(self.body.block.args)
        require(same, "each axis has a number of tiles and a step")
        reductions = sum(isinstance(op, Reduction) for op in self.body.ops)
        require(reductions <= 1, "a stage has at most one reduction")
        require(len(self.args) <= reductions, "only a reduction resumes")


PRODUCTS = (ContractOp, AccumulateOp)
MATRIX_OPS = (*PRODUCTS, PoolOp, EltwiseOp)
"""These take their operands from circular buffers, and not from DST."""


Blocks = Dialect(
    "block",
    [
        SplatOp,
        IndexOp,
        LoadOp,
        StoreOp,
        TilizeOp,
        UntilizeOp,
        MapOp,
        MaskOp,
        BroadcastOp,
        RenameOp,
        TransposeOp,
        PackOp,
        ReduceAcrossOp,
        MergeOp,
        CarryOp,
        ReduceWithinOp,
        ContractOp,
        EltwiseOp,
        AccumulateOp,
        PoolOp,
        ScanOp,
        ExchangeOp,
        FillOp,
        NeededOp,
        StageOp,
    ],
    [TilesType, AccuracyAttr, SideAttr],
)
