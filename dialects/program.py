"""The `program` dialect: launches, and the circular buffers and kernels that a launch runs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import ClassVar

from xdsl.dialects.builtin import (
    ArrayAttr,
    IntAttr,
    ModuleOp,
    NoneAttr,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    UnitAttr,
    i1,
    i32,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Dialect
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsolatedFromAbove, NoTerminator, Pure, SymbolOpInterface, SymbolTable

from ttc.dialects import elements
from ttc.dialects.calls import ExprOp
from ttc.dialects.graph import FidelityAttr
from ttc.dialects.syntax import EnumAttr, Op, PureOp, RecordAttr, require
from ttc.hardware.cards import Card
from ttc.hardware.paging import Paging

UNROLL = "program.unroll"
"""The flag of an `scf.for` that the C++ compiler is to unroll."""
EVERY_KERNEL = "program.every_kernel"
"""The flag of an `scf.if` that all kernels of a core take alike."""


class Role(StrEnum):
    READER = auto()
    COMPUTE = auto()
    WRITER = auto()


@irdl_attr_definition
class RoleAttr(EnumAttr[Role]):
    name = "program.role"
    ENUM: ClassVar = Role


class Place(StrEnum):
    DRAM = auto()
    L1 = auto()
    BFLOAT8_B = auto()
    BFLOAT4_B = auto()


@dataclass(frozen=True)
class Caller:
    """What a caller that keeps its tensors on the card, as `ttc.nn` does, asks of a model."""

    places: tuple[Place, ...] = ()
    """Where each argument, then each result, already is.

    Where programs cannot use that, the model's tensor stays in DRAM and the caller converts.
    """
    l1_bytes: int = 0
    """What the caller holds of each core's L1, the tensors of `places` included."""
    grid: tuple[int, int] | None = None
    """The most columns and rows that a program may run on."""
    pinned: tuple[int, ...] = ()
    """The positions of the external parameters that it shares between models."""
    pagings: tuple[Paging, ...] = ()
    """For each of `places`, its pages, if they may not be as the model would have them."""

    def mark(self, module: ModuleOp) -> None:
        module.attributes[CallerAttr.name] = CallerAttr(self)

    @staticmethod
    def of(module: ModuleOp) -> "Caller":
        found = module.attributes.get(CallerAttr.name)
        return found.data if isinstance(found, CallerAttr) else Caller()

    def cores(self, card: Card) -> Card:
        """`card` with only the cores that programs may use."""
        return replace(card, grid=self.grid) if self.grid else card


@irdl_attr_definition
class CallerAttr(RecordAttr[Caller]):
    name = "program.caller"
    RECORD: ClassVar = Caller


@dataclass(frozen=True)
class Reuse:
    """How the program of a step of a pipeline may treat its tensors, which it names by number."""

    early: tuple[int, ...] = ()
    """Those that are there long before it, and that it may so read ahead."""
    held: tuple[int, ...] = ()
    """Those of them that are the same in all its steps, and may stay in L1."""
    runs: int = 1
    neighbours: int = 0
    """1 if its cores run other programs too."""


@irdl_attr_definition
class ReuseAttr(RecordAttr[Reuse]):
    name = "program.reuse"
    RECORD: ClassVar = Reuse


def main_block(module: ModuleOp) -> Block:
    found = [op for op in module.ops if isinstance(op, FuncOp) and op.sym_name.data == "main"]
    require(found, "the module has no function @main")
    return found[0].body.block


@irdl_op_definition
class LaunchOp(Op):
    """Runs a program. Its first `in_place` operands are overwritten, and are its first results."""

    name = "program.launch"
    HEAD: ClassVar = "callee"
    callee = prop_def(SymbolRefAttr)
    in_place = opt_prop_def(IntAttr)
    offsets = opt_prop_def(ArrayAttr[IntAttr])
    """Where each result that is in L1 starts, in the part of L1 that tensors share."""
    prefetches = opt_prop_def(UnitAttr)
    """Its last result is a copy of its last operand."""
    overlaps = opt_prop_def(UnitAttr)
    """It runs beside the last collective before it, which takes the last row of cores."""
    definition = opt_prop_def(StringAttr)
    """The callee as text, until read-kernels has put it in the module."""
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    traits = traits_def(Pure())

    @property
    def program_name(self) -> str:
        return self.callee.root_reference.data

    @property
    def overwritten(self) -> int:
        return self.in_place.data if self.in_place is not None else 0

    def verify_(self) -> None:
        count = self.overwritten
        same = self.operand_types[:count] == self.result_types[:count]
        require(same, "a result written in place has its operand's type")
        if self.definition is not None:
            return
        callee, name = SymbolTable.lookup_symbol(self, self.callee), self.callee
        if isinstance(callee, FuncOp):
            given, taken = (
                self.outputs,
                [*callee.function_type.inputs, *callee.function_type.outputs],
            )
        else:
            require(isinstance(callee, Definition), f"there is no program {name} to launch")
            assert isinstance(callee, Definition)
            given, taken = self.outputs[count:], list(callee.body.block.arg_types)
        types = [value.type for value in (*self.inputs, *given)]
        require(len(types) == len(taken), f"{name} takes {len(taken)} tensors, not {len(types)}")
        for ours, theirs in zip(types, taken, strict=True):
            require(_agree(ours, theirs), f"{name} takes {theirs}, not {ours}")


def _agree(a: Attribute, b: Attribute) -> bool:
    """Until set-layouts has run, either may lack its layout."""
    if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        return False
    layouts = {a.encoding, b.encoding} - {NoneAttr()}
    return (a.shape, a.element_type) == (b.shape, b.element_type) and len(layouts) < 2


class Definition(Op):
    """A program. Its block's arguments are the launch's operands, then its new results."""

    HEAD: ClassVar = "sym_name"
    sym_name = prop_def(StringAttr)
    grid = opt_prop_def(ArrayAttr[IntAttr])
    """The columns and rows of cores that it runs on."""
    sources = opt_prop_def(ArrayAttr[StringAttr])
    """The source ops that were fused into it."""
    fidelity = opt_prop_def(FidelityAttr)
    """That of its products, if it is not the model's."""
    dst_in_bf16 = opt_prop_def(UnitAttr)
    prefetch = opt_prop_def(IntAttr)
    """The number of a tensor that it only copies to its last one, for the next launch."""
    reuse = opt_prop_def(ReuseAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator(), SymbolOpInterface())

    def fidelity_or(self, default: str) -> str:
        return str(self.fidelity.data) if self.fidelity else default

    def dst_tiles(self, card: Card) -> int:
        return card.dst_tiles * (2 if self.dst_in_bf16 else 1)

    @property
    def grid_size(self) -> tuple[int, int]:
        require(self.grid is not None, "the program has no grid: run assign-cores first")
        assert self.grid is not None
        columns, rows = self.grid
        return columns.data, rows.data


@irdl_op_definition
class KernelsOp(Definition):
    name = "program.kernels"
    scalar = opt_prop_def(UnitAttr)
    """Whether tensor arithmetic runs on the RISC-V cores."""
    semaphores = prop_def(IntAttr)
    cores = opt_prop_def(ArrayAttr[IntAttr])
    """If it is a stage of a pipeline: the first x and y of its part of the grid, and its size."""
    dst_full_sync = opt_prop_def(UnitAttr)
    throttle = opt_prop_def(IntAttr)
    """The level of the vendor's MM_THROTTLE, which slows its matmuls."""
    checked = opt_prop_def(UnitAttr)
    """Its cores differ in what they push and pop, and that has been checked core by core."""

    @property
    def kernels(self) -> dict[str, "KernelOp"]:
        return {op.role.data: op for op in self.body.ops if isinstance(op, KernelOp)}

    @property
    def multiplies(self) -> bool:
        return any(op.name.startswith("tile.matmul") for op in self.walk())


@irdl_op_definition
class ScheduleOp(Op):
    """All the work of one core, in order, before it is dealt out to kernels.

    Its block's arguments are the core's column and row.
    """

    name = "program.schedule"
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        require(self.body.block.arg_types == (i32, i32), "a schedule takes a column and a row")


@irdl_op_definition
class KernelOp(Op):
    name = "program.kernel"
    HEAD: ClassVar = "role"
    role = prop_def(RoleAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        role = self.role.data
        foreign = "noc" if role is Role.COMPUTE else "tile"
        for op in self.body.walk():
            allowed = op.dialect_name() != foreign or "get_absolute_logical" in op.name
            require(allowed, f"{op.name} cannot be in the {role} kernel")


def definitions(module: ModuleOp) -> list[KernelsOp]:
    return [op for op in module.ops if isinstance(op, KernelsOp)]


def compute_kernels(module: ModuleOp) -> Iterator[tuple[KernelsOp, KernelOp]]:
    for op in definitions(module):
        if "compute" in op.kernels:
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
class CommentOp(ExprOp):
    """`program.comment<"add.py:12: ...">()` says where the ops after it were written."""

    name = "program.comment"

    def verify_(self) -> None:
        text = self.template_text
        require(text.isprintable() and not text.rstrip().endswith("\\"), "a comment is one line")


@irdl_op_definition
class PrintOp(ExprOp):
    """`program.print<"i is {}">(i)` prints a line on the host."""

    name = "program.print"
    continues = opt_prop_def(UnitAttr)
    """The next one goes on in the same line."""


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
class ScalarOp(PureOp):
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
        KernelsOp,
        ScheduleOp,
        KernelOp,
        LetOp,
        LookupOp,
        CommentOp,
        PrintOp,
        LeaveOp,
        HoldsOp,
        ScalarOp,
    ],
    [RoleAttr, CallerAttr, ReuseAttr],
)
