"""The `cb` dialect: circular buffers in L1, Metalium's calls on them, and access to their bytes."""

from typing import ClassVar

from xdsl.dialects.builtin import IntAttr, StringAttr, UnitAttr, i32
from xdsl.ir import Dialect, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, opt_prop_def, prop_def, result_def

from ttc.dialects.calls import ExprOp, op_classes
from ttc.dialects.layout import DataFormatAttr
from ttc.dialects.syntax import Op, require
from ttc.hardware.formats import FORMATS

WORD_TYPES = ("uint16_t", "uint32_t")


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


@irdl_op_definition
class StoreOp(ExprOp):
    """`cb.store<"uint16_t">(address, value)` writes one element of L1."""

    name = "cb.store"

    def verify_(self) -> None:
        require(self.template_text in WORD_TYPES, f"the type is {' or '.join(WORD_TYPES)}")
        require(len(self.args) == 2 and not self.results, "a store takes an address and a value")


@irdl_op_definition
class LoadOp(ExprOp):
    """`cb.load<"uint16_t">(address)` reads one element of L1."""

    name = "cb.load"

    def verify_(self) -> None:
        require(self.template_text in WORD_TYPES, f"the type is {' or '.join(WORD_TYPES)}")
        require(len(self.args) == 1 and self.result_types == (i32,), "a load gives one i32")


def dialect() -> Dialect:
    return Dialect("cb", [BufferOp, LoadOp, StoreOp, *op_classes("cb")], [BufferType])
