"""The `dispatch` dialect: fused ops on tiles over named axes, and the plan that will run them."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, IntAttr, ModuleOp, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Dialect
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
)
from xdsl.traits import SymbolTable

from ttc.dialects.block import PAGE, CarryOp, ExchangeOp, Side, tiles_of
from ttc.dialects.index import Expr
from ttc.dialects.program import Definition
from ttc.dialects.syntax import AccessAttr, EnumAttr, Op, RecordAttr, require
from ttc.hardware.formats import TILE


class Unit(StrEnum):
    TILE = auto()
    """The matrix and vector units."""
    SCALAR = auto()
    """The RISC-V cores."""


@irdl_attr_definition
class UnitOfWorkAttr(EnumAttr[Unit]):
    name = "dispatch.unit"
    ENUM: ClassVar = Unit


class IteratorType(StrEnum):
    PARALLEL = auto()
    """It indexes the results. A reduction may run over it too, and then hides it."""
    SERIAL = auto()
    """It indexes the updates of a scatter, in order."""
    REDUCTION = auto()


@irdl_attr_definition
class IteratorTypeAttr(EnumAttr[IteratorType]):
    name = "dispatch.iterator_type"
    ENUM: ClassVar = IteratorType


class Dst(StrEnum):
    """How much of DST the values of one tile may take."""

    HALF = auto()
    """Math works in one half while the other is packed."""
    WHOLE = auto()
    """Fewer values spill to circular buffers, but math and packing take turns."""


@dataclass(frozen=True)
class Blocking:
    blocks: tuple[int, ...]
    """The tiles in a block, along each axis."""
    work_grid: tuple[int, int]
    """Into how many parts the outer and the inner axes are divided. A core takes one of each."""
    inner: tuple[str, ...] = ()
    """The other parallel axes are the outer ones."""
    dst: Dst = Dst.HALF
    rotating: tuple[Side, ...] = ()
    """Along these sides, cores take turns to send the blocks of a loop that they all need."""


@irdl_attr_definition
class PlanAttr(RecordAttr[Blocking]):
    """`#dispatch.plan<blocks = [2, 2, 8], work_grid = [8, 8], inner = [i1]>`."""

    name = "dispatch.plan"
    RECORD: ClassVar = Blocking

    def verify(self) -> None:
        require(min(self.data.work_grid) > 0, "a work grid needs a part")


@irdl_op_definition
class AxisOp(Op):
    name = "dispatch.axis"
    HEAD: ClassVar = "axis"
    axis = prop_def(StringAttr)
    extent = prop_def(IntAttr)
    tile_size = prop_def(IntAttr)
    iterator_type = prop_def(IteratorTypeAttr)
    folded = opt_prop_def(UnitAttr)
    """Cores take its blocks from both ends in turn."""

    @property
    def tile_count(self) -> int:
        return int(-(-self.extent.data // self.tile_size.data))

    def verify_(self) -> None:
        require(self.tile_size.data in (1, TILE, PAGE), f"the tile size is 1, {TILE} or {PAGE}")


@irdl_op_definition
class DispatchOp(Definition):
    name = "dispatch.func"
    unit = prop_def(UnitOfWorkAttr)
    plan = opt_prop_def(PlanAttr)
    variant_of = opt_prop_def(SymbolRefAttr)
    """The dispatch in whose place it may run. Planning keeps one of the two."""
    cores = opt_prop_def(ArrayAttr[IntAttr])
    """The part that each core of the grid takes, in reading order, if it is not its own number."""
    needed = opt_prop_def(AccessAttr)
    """It may end at once if this guard fails, as is likely. It reads its tensors by number."""

    @property
    def conditions(self) -> list[Expr]:
        guard = self.needed.data.guard if self.needed else ()
        return [condition.reading(self.body.block.args) for condition in guard]

    @property
    def axes(self) -> dict[str, AxisOp]:
        return {op.axis.data: op for op in self.body.ops if isinstance(op, AxisOp)}

    @property
    def tiling(self) -> dict[str, tuple[int, int]]:
        """The extent and the tile size of each axis."""
        return {name: (axis.extent.data, axis.tile_size.data) for name, axis in self.axes.items()}

    def axes_of(self, kind: IteratorType) -> list[str]:
        return [name for name, axis in self.axes.items() if axis.iterator_type.data is kind]

    @property
    def is_online(self) -> bool:
        """Whether it has a softmax that need not hold whole rows."""
        return any(isinstance(op, CarryOp) for op in self.body.ops)

    @property
    def whole_axes(self) -> set[str]:
        """Those that no plan may divide into blocks."""
        return {a for op in self.body.ops if isinstance(op, ExchangeOp) for a in op.whole_axes}

    def verify_(self) -> None:
        axes = self.axes
        for op in self.body.ops:
            for value in op.results:
                unknown = {*tiles_of(value).axes, *tiles_of(value).dims} - axes.keys()
                require(not unknown, f"{', '.join(sorted(unknown))} is not an axis of the dispatch")
        if self.variant_of is not None:
            other = SymbolTable.lookup_symbol(self, self.variant_of)
            same = (
                isinstance(other, DispatchOp)
                and other.body.block.arg_types == self.body.block.arg_types
            )
            require(same, f"there is no dispatch {self.variant_of} with the same tensors")
        if self.plan is None:
            return
        plan = self.plan.data
        require(len(plan.blocks) == len(axes), "a plan has a block for each axis")
        for size, axis in zip(plan.blocks, axes.values(), strict=True):
            require(1 <= size <= axis.tile_count, "a block is from one tile to the whole axis")
            is_divided = size < axis.tile_count and axis.axis.data in self.whole_axes
            require(not is_divided, "a block holds all the tiles that are exchanged")
        parallel = self.axes_of(IteratorType.PARALLEL)
        require(set(plan.inner) <= set(parallel), "only parallel axes are divided among cores")


def variants(module: ModuleOp) -> dict[str, list[DispatchOp]]:
    """By the name that launches use: that dispatch, then its variants."""
    ops = [op for op in module.ops if isinstance(op, DispatchOp)]
    found = {op.sym_name.data: [op] for op in ops if op.variant_of is None}
    for op in ops:
        if op.variant_of is not None:
            found[op.variant_of.root_reference.data].append(op)
    return found


Dispatch = Dialect("dispatch", [DispatchOp, AxisOp], [UnitOfWorkAttr, IteratorTypeAttr, PlanAttr])
