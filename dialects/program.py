"""The `program` dialect: launches, and what each launch runs.

A program is first a `program.nest`: named axes, and values that are functions of those axes, with
no loops yet. It then becomes `program.kernels`: circular buffers, and code for each processor.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, IntAttr, ModuleOp, StringAttr, TensorType, i1, i32
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Data, Dialect, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator

from ttc.dialects import elements, graph
from ttc.dialects.calls import ExprOp
from ttc.dialects.syntax import AccessAttr, Op, require
from ttc.hardware.formats import TILE

PAGE = TILE * TILE


@dataclass(frozen=True)
class Field:
    """A tile for each step of `axes`, which leaves out those that have only one step.

    `lanes` names the axes along the tile's rows and columns. With one lane only the first row has
    a meaning, unless that axis is a page wide; with none, only the first element.
    """

    dtype: str
    axes: tuple[str, ...]
    lanes: tuple[str, ...]


@irdl_attr_definition
class FieldType(Data[Field], TypeAttribute):
    """`!program.field<f32 [b, i] (i, j)>`."""

    name = "program.field"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Field:
        with parser.in_angle_brackets():
            dtype = parser.parse_keyword_in(elements.TYPES)
            axes, lanes = (
                tuple(parser.parse_comma_separated_list(delimiter, parser.parse_identifier))
                for delimiter in (parser.Delimiter.SQUARE, parser.Delimiter.PAREN)
            )
        return Field(dtype, axes, lanes)

    def print_parameter(self, printer: Printer) -> None:
        field = self.data
        printer.print_string(
            f"<{field.dtype} [{', '.join(field.axes)}] ({', '.join(field.lanes)})>"
        )


def field_of(value: SSAValue) -> Field:
    assert isinstance(value.type, FieldType)
    return value.type.data


def main_block(module: ModuleOp) -> Block:
    found = [op for op in module.ops if isinstance(op, FuncOp) and op.sym_name.data == "main"]
    require(found, "the module has no function @main")
    return found[0].body.block


@irdl_op_definition
class LaunchOp(Op):
    """Runs a program. Its first `in_place` operands are overwritten, and are its first results."""

    name = "program.launch"
    HEAD: ClassVar = "callee"
    callee = prop_def(StringAttr)
    in_place = opt_prop_def(IntAttr)
    offsets = opt_prop_def(ArrayAttr[IntAttr])
    """Where each result that is in L1 starts, in the part of L1 that tensors share."""
    definition = opt_prop_def(StringAttr)
    """The callee as text, until read-kernels has put it in the module."""
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)

    @property
    def overwritten(self) -> int:
        return self.in_place.data if self.in_place is not None else 0

    def verify_(self) -> None:
        count = self.overwritten
        same = self.operand_types[:count] == self.result_types[:count]
        require(same, "a result written in place has its operand's type")


class Definition(Op):
    """A program. Its block's arguments are the launch's operands, then its new results."""

    HEAD: ClassVar = "sym_name"
    sym_name = prop_def(StringAttr)
    grid = opt_prop_def(ArrayAttr[IntAttr])
    """The columns and rows of cores that it runs on."""
    sources = opt_prop_def(ArrayAttr[StringAttr])
    """The source ops that were fused into it."""
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    @property
    def grid_size(self) -> tuple[int, int]:
        require(self.grid is not None, "the program has no grid: run assign-cores first")
        assert self.grid is not None
        columns, rows = self.grid
        return columns.data, rows.data


@irdl_op_definition
class NestOp(Definition):
    name = "program.nest"
    unit = prop_def(StringAttr)
    """"tile", or "scalar" for the RISC-V cores."""
    parts = opt_prop_def(ArrayAttr[IntAttr])
    """Into how many parts the outer and the inner axes are split. A core takes one of each."""

    cores = opt_prop_def(ArrayAttr[IntAttr])
    """The part that each core of the grid takes, in reading order, if it is not its own number."""

    @property
    def axes(self) -> dict[str, "AxisOp"]:
        return {op.axis.data: op for op in self.body.ops if isinstance(op, AxisOp)}

    @property
    def tiling(self) -> dict[str, tuple[int, int]]:
        """The extent and the width of each axis."""
        return {name: (axis.extent.data, axis.width.data) for name, axis in self.axes.items()}

    @property
    def part_counts(self) -> tuple[int, int]:
        require(self.parts is not None, "the work is not split: run split-work first")
        assert self.parts is not None
        outer, inner = self.parts
        return outer.data, inner.data

    def verify_(self) -> None:
        require(self.unit.data in ("tile", "scalar"), "the unit is tile or scalar")
        axes = self.axes
        for op in self.body.ops:
            for value in op.results:
                unknown = {*field_of(value).axes, *field_of(value).lanes} - axes.keys()
                require(not unknown, f"{', '.join(sorted(unknown))} is not an axis of the nest")


@irdl_op_definition
class AxisOp(Op):
    """An axis takes `width` elements a step, and `block` steps at a time.

    "outer" and "inner" axes index the results and are split over cores, "serial" ones index the
    updates of a scatter in order, and "reduced" ones only appear inside a reduction. A reduction
    may also run over an axis of another role, which it then hides.
    """

    name = "program.axis"
    HEAD: ClassVar = "axis"
    axis = prop_def(StringAttr)
    extent = prop_def(IntAttr)
    width = prop_def(IntAttr)
    role = prop_def(StringAttr)
    block = opt_prop_def(IntAttr)

    @property
    def steps(self) -> int:
        return int(-(-self.extent.data // self.width.data))

    @property
    def block_steps(self) -> int:
        return 1 if self.block is None else self.block.data

    def verify_(self) -> None:
        require(self.width.data in (1, TILE, PAGE), f"the width is 1, {TILE} or {PAGE}")
        require(self.role.data in ("outer", "inner", "serial", "reduced"), "unknown role")
        require(1 <= self.block_steps <= self.steps, "a block is from one step to the whole axis")


@irdl_op_definition
class SplatOp(Op):
    name = "program.splat"
    HEAD: ClassVar = "value"
    value = prop_def(StringAttr)
    result = result_def(FieldType)

    def verify_(self) -> None:
        elements.verify_literal(self.value.data, field_of(self.result).dtype)


@irdl_op_definition
class IndexOp(Op):
    """The one index of `access`."""

    name = "program.index"
    access = prop_def(AccessAttr)
    indices = var_operand_def(TensorType)
    result = result_def(FieldType)

    def verify_(self) -> None:
        graph.verify_access(self.access.data, 1, self.operands)


@irdl_op_definition
class LoadOp(Op):
    """As `graph.view`. A bf16 tensor may be loaded as ui32, which gives each element's bits."""

    name = "program.load"
    access = prop_def(AccessAttr)
    fill = opt_prop_def(StringAttr)
    multicast = opt_prop_def(StringAttr)
    """The parts, "outer" or "inner", that all need the same tiles, which one of them reads."""
    tensor = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    result = result_def(FieldType)

    def verify_(self) -> None:
        graph.verify_access(self.access.data, len(graph.shape_of(self.tensor)), self.operands)
        require(self.fill is not None or not self.access.data.guard, "a guard needs a fill")


@irdl_op_definition
class StoreOp(Op):
    """Writes `value` where the guard holds. With `in_place`, all other elements must be kept.

    With `relu`, negative values are written as zero.
    """

    name = "program.store"
    access = prop_def(AccessAttr)
    in_place = opt_prop_def(IntAttr)
    relu = opt_prop_def(IntAttr)
    tensor = operand_def(TensorType)
    value = operand_def(FieldType)
    indices = var_operand_def(TensorType)

    @property
    def packs_bf16(self) -> bool:
        """Whether the packer makes bf16 of floats, losing NaN, rather than being given the bits."""
        return graph.dtype_of(self.tensor) == "bf16" and field_of(self.value).dtype != "ui32"

    def verify_(self) -> None:
        graph.verify_access(self.access.data, len(graph.shape_of(self.tensor)), self.operands)


@irdl_op_definition
class MapOp(Op):
    name = "program.map"
    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)
    accuracy = opt_prop_def(StringAttr)
    """"bf16" or "fast", where less than that of f32 will do."""
    masks_padding = opt_prop_def(IntAttr)
    """It is a select that keeps every element that has a meaning."""
    args = var_operand_def(FieldType)
    result = result_def(FieldType)

    def verify_(self) -> None:
        result, args = field_of(self.result), [field_of(arg) for arg in self.args]
        require(all(arg.lanes == result.lanes for arg in args), "the operands' lanes differ")
        elements.verify_function(self.fn.data, [arg.dtype for arg in args], result.dtype)


@irdl_op_definition
class MaskOp(Op):
    """`value` where `place >= bound`, else `fill`. It costs nothing in a tile that all passes."""

    name = "program.mask"
    value = operand_def(FieldType)
    place = operand_def(FieldType)
    bound = operand_def(FieldType)
    fill = operand_def(FieldType)
    result = result_def(FieldType)

    def verify_(self) -> None:
        indices = all(isinstance(value.owner, IndexOp) for value in (self.place, self.bound))
        require(indices, "the place and the bound are indices")


@irdl_op_definition
class EltwiseOp(Op):
    """An add, sub or mul on the matrix unit, which keeps 11 bits. `rhs` may be a row to repeat."""

    name = "program.eltwise"
    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)
    lhs = operand_def(FieldType)
    rhs = operand_def(FieldType)
    result = result_def(FieldType)

    @property
    def repeats_row(self) -> bool:
        return len(field_of(self.rhs).lanes) == 1

    def verify_(self) -> None:
        require(self.fn.data in ("add", "sub", "mul"), "the matrix unit has add, sub and mul")
        lhs, rhs, result = (field_of(value).lanes for value in (self.lhs, self.rhs, self.result))
        require(len(lhs) == 2 and lhs == result and rhs in (lhs, lhs[1:]), "the lanes differ")


@irdl_op_definition
class BroadcastOp(Op):
    """Repeats a row or an element along new lanes. It is arithmetic: denormals become zero."""

    name = "program.broadcast"
    source = operand_def(FieldType)
    result = result_def(FieldType)

    def verify_(self) -> None:
        adds = set(field_of(self.source).lanes) < set(field_of(self.result).lanes)
        require(adds, "a broadcast adds lanes")


@irdl_op_definition
class TransposeOp(Op):
    name = "program.transpose"
    source = operand_def(FieldType)
    result = result_def(FieldType)

    def verify_(self) -> None:
        lanes = field_of(self.source).lanes
        swaps = len(lanes) == 2 and field_of(self.result).lanes == lanes[::-1]
        require(swaps, "a transpose swaps two lanes")


@irdl_op_definition
class PackOp(Op):
    """Hands a value to the matrix unit, in the format of the result's type."""

    name = "program.pack"
    source = operand_def(FieldType)
    result = result_def(FieldType)


class Reduction(Op):
    over = prop_def(ArrayAttr[StringAttr])
    per_block = opt_prop_def(IntAttr)
    """It covers only the current block of those axes, and so has a new value for each."""
    accuracy = opt_prop_def(StringAttr)
    """As that of a map."""
    result = result_def(FieldType)

    @property
    def reduced(self) -> tuple[str, ...]:
        return tuple(axis.data for axis in self.over)


class Folding(Reduction):
    """A reduction whose total passes from one block to the next in DST."""

    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)


@irdl_op_definition
class FoldOp(Folding):
    """Combines the tiles of all steps of the axes `over`, lane by lane."""

    name = "program.fold"
    source = operand_def(FieldType)

    def verify_(self) -> None:
        require(self.fn.data in graph.REDUCTIONS, "unknown reduction")
        require(not set(self.reduced) & set(field_of(self.result).axes), "a folded axis remains")


@irdl_op_definition
class MergeOp(Folding):
    """Combines a value's blocks. Before each, a second operand multiplies the total."""

    name = "program.merge"
    args = var_operand_def(FieldType)

    def verify_(self) -> None:
        require(len(self.args) in (1, 2), "a merge takes a value, and may take a decay")


@irdl_op_definition
class CarryOp(Folding):
    """The maximum of a value over the blocks before this one: at first, the least finite number."""

    name = "program.carry"
    source = operand_def(FieldType)

    def verify_(self) -> None:
        require(self.fn.data == "max", "only a maximum is carried")


@irdl_op_definition
class CollapseOp(Op):
    """Combines the elements along the first lane of each tile."""

    name = "program.collapse"
    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)
    source = operand_def(FieldType)
    result = result_def(FieldType)

    def verify_(self) -> None:
        require(self.fn.data in graph.REDUCTIONS, "unknown reduction")
        drops = field_of(self.source).lanes[1:] == field_of(self.result).lanes
        require(drops, "a collapse drops the first lane")


@irdl_op_definition
class ContractOp(Reduction):
    """Sums tile products over the axes `over`. The lanes of `rhs` may be in either order."""

    name = "program.contract"
    lhs = operand_def(FieldType)
    rhs = operand_def(FieldType)

    @property
    def transposed(self) -> bool:
        return field_of(self.rhs).lanes[-1] in self.reduced

    def verify_(self) -> None:
        lhs, rhs, result = (field_of(value).lanes for value in (self.lhs, self.rhs, self.result))
        require(lhs and lhs[-1] in self.reduced, "the columns of lhs must be summed over")
        require(result and {*rhs} == {lhs[-1], result[-1]}, "rhs must pair them with the result's")


@irdl_op_definition
class AccumulateOp(Reduction):
    """Sums products over the steps of the axes `over`, lane by lane, on the matrix unit."""

    name = "program.accumulate"
    lhs = operand_def(FieldType)
    rhs = operand_def(FieldType)

    def verify_(self) -> None:
        lanes = {field_of(value).lanes for value in (self.lhs, self.rhs, self.result)}
        require(len(lanes) == 1, "the lanes differ")


@irdl_op_definition
class PoolOp(Folding):
    """The maximum over the axes `over`, one of which is a lane, on the matrix unit."""

    name = "program.pool"
    source = operand_def(FieldType)
    ones = operand_def(FieldType)

    def verify_(self) -> None:
        kept = tuple(lane for lane in field_of(self.source).lanes if lane not in self.reduced)
        require(self.fn.data == "max", "the matrix unit pools only by maximum")
        require(len(kept) == 1 and kept == field_of(self.result).lanes, "a pool keeps one lane")


MATRIX_OPS = (ContractOp, AccumulateOp, PoolOp, EltwiseOp)
"""These take their operands from circular buffers, and not from DST."""


@irdl_op_definition
class KernelsOp(Definition):
    name = "program.kernels"
    scalar = prop_def(IntAttr)
    """Whether tensor arithmetic runs on the RISC-V cores."""
    semaphores = prop_def(IntAttr)
    dst_full_sync = opt_prop_def(IntAttr)
    checked = opt_prop_def(IntAttr)
    """Its cores differ in what they push and pop, and that has been checked core by core."""

    @property
    def kernels(self) -> dict[str, "KernelOp"]:
        return {op.role.data: op for op in self.body.ops if isinstance(op, KernelOp)}


@irdl_op_definition
class KernelOp(Op):
    name = "program.kernel"
    HEAD: ClassVar = "role"
    role = prop_def(StringAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        role = self.role.data
        require(role in ("reader", "compute", "writer"), "a kernel is a reader, compute or writer")
        foreign = "noc" if role == "compute" else "tile"
        for op in self.body.walk():
            allowed = op.dialect_name() != foreign or "get_absolute_logical" in op.name
            require(allowed, f"{op.name} cannot be in the {role} kernel")


def compute_kernels(module: ModuleOp) -> Iterator[tuple[KernelsOp, KernelOp]]:
    for op in module.ops:
        if isinstance(op, KernelsOp) and "compute" in op.kernels:
            yield op, op.kernels["compute"]


@irdl_op_definition
class LetOp(ExprOp):
    """Names the value of an index expression."""

    name = "program.let"

    def verify_(self) -> None:
        require(len(self.args) == 1 and self.result_types == (i32,), "let gives one i32")


@irdl_op_definition
class LookupOp(ExprOp):
    """`program.lookup<"3, 0, 1">(index)` is that entry of a table of bytes."""

    name = "program.lookup"

    def verify_(self) -> None:
        require(re.fullmatch(r"\d+(, \d+)*", self.template_text), "the table is a list of numbers")
        require(len(self.args) == 1 and self.result_types == (i32,), "a lookup gives one i32")


@irdl_op_definition
class LeaveOp(ExprOp):
    """`program.leave(a, b)` ends the kernel if `a >= b`. All kernels of a core must agree."""

    name = "program.leave"

    def verify_(self) -> None:
        require(len(self.args) == 2 and not self.results, "leave compares two expressions")


@irdl_op_definition
class HoldsOp(ExprOp):
    """Whether none of the expressions is negative."""

    name = "program.holds"

    def verify_(self) -> None:
        require(self.args and self.result_types == (i1,), "holds tests expressions and gives i1")


@irdl_op_definition
class ScalarOp(Op):
    """One of `elements.FUNCTIONS` on the RISC-V, or with no operands the literal `fn`."""

    name = "program.scalar"
    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)
    args = var_operand_def()
    result = result_def()

    def verify_(self) -> None:
        types = [*self.operand_types, self.result.type]
        require(all(type in elements.NAMES for type in types), "not an element type")
        *operands, result = (elements.NAMES[type] for type in types)
        if operands:
            elements.verify_function(self.fn.data, operands, result)
        else:
            elements.verify_literal(self.fn.data, result)


Program = Dialect(
    "program",
    [
        LaunchOp,
        NestOp,
        AxisOp,
        SplatOp,
        IndexOp,
        LoadOp,
        StoreOp,
        MapOp,
        MaskOp,
        BroadcastOp,
        TransposeOp,
        PackOp,
        FoldOp,
        MergeOp,
        CarryOp,
        CollapseOp,
        ContractOp,
        EltwiseOp,
        AccumulateOp,
        PoolOp,
        KernelsOp,
        KernelOp,
        LetOp,
        LookupOp,
        LeaveOp,
        HoldsOp,
        ScalarOp,
    ],
    [FieldType],
)
