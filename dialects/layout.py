"""The `layout` dialect: how and where a tensor is stored, as the encoding of its type."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp, NoneAttr, TensorType, bf16, f32
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import irdl_attr_definition

from ttc.dialects.syntax import EnumAttr, RecordAttr, require
from ttc.hardware.paging import Paging


class Order(StrEnum):
    TILED = auto()
    ROW_MAJOR = auto()


class DataFormat(StrEnum):
    """Those of `hardware.formats`."""

    FLOAT32 = auto()
    BFLOAT16 = auto()
    BFLOAT8_B = auto()
    BFLOAT4_B = auto()
    INT32 = auto()
    UINT8 = auto()
    UINT16 = auto()
    UINT32 = auto()

    @staticmethod
    def of_option(value: str) -> "DataFormat":
        """Of `bfp8_b` or `bfp4_b`. For `none` it is one that has no blocks."""
        return DataFormat("bfloat16" if value == "none" else value.replace("bfp", "bfloat"))


BLOCK_FORMATS = (DataFormat.BFLOAT8_B, DataFormat.BFLOAT4_B)


@irdl_attr_definition
class DataFormatAttr(EnumAttr[DataFormat]):
    name = "layout.format"
    ENUM: ClassVar = DataFormat


class Narrow(StrEnum):
    """The integers that stand for a tensor's 32-bit ones in memory."""

    NONE = auto()
    UINT8 = auto()
    INT8 = auto()
    UINT16 = auto()
    INT16 = auto()

    @property
    def values(self) -> int:
        """How many it has."""
        return 1 << int(self.rpartition("int")[2] if self is not Narrow.NONE else 32)

    @property
    def least(self) -> int:
        return -self.values // 2 if self.startswith("int") else 0


@irdl_attr_definition
class NarrowAttr(EnumAttr[Narrow]):
    name = "layout.narrow"
    ENUM: ClassVar = Narrow


@dataclass(frozen=True)
class Ports:
    """How narrow each argument, then each result, may be stored."""

    types: tuple[Narrow, ...] = ()

    def mark(self, module: ModuleOp) -> None:
        module.attributes[PortsAttr.name] = PortsAttr(self)

    @staticmethod
    def of(module: ModuleOp) -> "Ports":
        found = module.attributes.get(PortsAttr.name)
        return found.data if isinstance(found, PortsAttr) else Ports()


@irdl_attr_definition
class PortsAttr(RecordAttr[Ports]):
    name = "layout.ports"
    RECORD: ClassVar = Ports


@dataclass(frozen=True)
class Layout:
    order: Order
    block_format: DataFormat | None = None
    l1_grid: tuple[int, int] | None = None
    """The columns and rows of the cores that hold its pages, if it is not in DRAM."""
    shard: int = 1
    """How many pages in a row go to one core."""
    narrow: Narrow = Narrow.NONE
    shard_width: int = 0
    """If a shard is a block of tiles instead, its columns."""
    paging: Paging | None = None
    """Where its bytes really are, if it is a caller's that programs take for one in DRAM."""


TILED = Layout(Order.TILED)


@irdl_attr_definition
class LayoutAttr(RecordAttr[Layout]):
    """`#layout.tensor<order = tiled, l1_grid = [11, 10], shard = 24>`."""

    name = "layout.tensor"
    RECORD: ClassVar = Layout

    def verify(self) -> None:
        layout = self.data
        require(min(layout.l1_grid or (1,)) > 0, "a grid needs a core")
        require(layout.shard > 0, "a shard needs a page")
        require(layout.l1_grid or layout.shard == 1, "only a tensor in L1 has shards")
        if layout.shard_width:
            is_block = layout.l1_grid and layout.order is Order.TILED and layout.shard_width > 0
            require(
                is_block and not layout.shard % layout.shard_width,
                "a block has whole rows of tiles",
            )
        if layout.block_format:
            require(layout.block_format in BLOCK_FORMATS, f"{layout.block_format} has no blocks")
            require(layout.order is Order.TILED, "a block format is for tiles")


def _verify_type(type: Attribute) -> None:
    if not isinstance(type, TensorType) or isinstance(encoding := type.encoding, NoneAttr):
        return
    require(isinstance(encoding, LayoutAttr), f"{encoding} is not a #layout.tensor")
    assert isinstance(encoding, LayoutAttr)
    is_matrix = sum(size != 1 for size in type.get_shape()) > 1
    require(is_matrix or encoding.data.order is not Order.TILED, f"{type} has no tiles")
    is_float = type.element_type in (bf16, f32)
    require(is_float or not encoding.data.block_format, f"{type} cannot be in a block format")
    is_narrow = encoding.data.narrow is not Narrow.NONE
    require(not is_narrow or not is_float, f"{type} cannot be stored as integers")
    require(not is_narrow or encoding.data.order is Order.TILED, "narrow integers are for tiles")


def verify_tensors(module: Operation) -> None:
    """The builtin tensor type takes any encoding, so the verifiers of ops do not cover this."""
    for op in module.walk():
        arguments = (arg for region in op.regions for block in region.blocks for arg in block.args)
        for value in (*op.results, *arguments):
            _verify_type(value.type)


Layouts = Dialect("layout", [], [LayoutAttr, DataFormatAttr, NarrowAttr, PortsAttr])
