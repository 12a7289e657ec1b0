"""Where a tensor is kept: from the layout in its type to the runtime's record of it, and back."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import TypeGuard

from xdsl.dialects.builtin import ArrayAttr, IntAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from ttc.dialects import graph
from ttc.dialects.block import PAGE
from ttc.dialects.layout import DataFormat, Layout, Narrow, Order
from ttc.dialects.program import Caller, KernelsOp, LaunchOp
from ttc.hardware.cards import Card
from ttc.hardware.systems import System
from ttc.runtime.layout import default_layout
from ttc.runtime.model import Tensor

L1_BYTES = "ttc.l1_tensor_bytes"
"""The attribute of a module that says how much of each core's L1 its tensors take."""
CHIPS = "ttc.chips"
"""The attribute of a module that has the chip of each partition."""
PREFETCH_BYTES = 1 << 14
"""The buffer through which each core passes its share of the next launch's weight."""


def tensor_of(value: SSAValue) -> Tensor:
    layout, shape = graph.layout_of(value), graph.shape_of(value)
    order, block_format = str(layout.order), layout.block_format and str(layout.block_format)
    tensor = Tensor(graph.dtype_of(value), shape, order, block_format, layout.l1_grid, layout.shard)
    if layout.narrow is Narrow.NONE and not layout.shard_width and not layout.paging:
        return tensor
    narrow = None if layout.narrow is Narrow.NONE else str(layout.narrow)
    return replace(tensor, narrow=narrow, l1_shard_width=layout.shard_width, paging=layout.paging)


def type_of(tensor: Tensor) -> Attribute:
    block_format = DataFormat(tensor.block_format) if tensor.block_format else None
    narrow = Narrow(tensor.narrow or Narrow.NONE)
    grid, shard, width = tensor.l1_grid, tensor.l1_shard, tensor.l1_shard_width
    layout = Layout(Order(tensor.layout), block_format, grid, shard, narrow, width, tensor.paging)
    return graph.tensor_type(tensor.shape, tensor.dtype, layout)


def in_dram(value: SSAValue) -> Tensor:
    shape, op = graph.shape_of(value), value.owner
    block_format = str(op.format.data) if isinstance(op, graph.WeightOp) and op.format else None
    order, narrow = default_layout(shape), None
    if graph.has_layout(value):
        order, block_format = tensor_of(value).layout, tensor_of(value).block_format or block_format
        narrow = tensor_of(value).narrow
    return Tensor(graph.dtype_of(value), shape, order, block_format, narrow=narrow)


def in_l1(value: SSAValue, card: Card) -> Tensor:
    return replace(in_dram(value), l1_grid=card.grid)


def l1_tensor_bytes(module: ModuleOp) -> int:
    size = module.attributes.get(L1_BYTES)
    return int(size.data) if isinstance(size, IntAttr) else 0


def chips_of(module: ModuleOp, system: System) -> tuple[int, ...]:
    chips = module.attributes.get(CHIPS)
    return tuple(n.data for n in chips) if isinstance(chips, ArrayAttr) else (*range(system.chips),)


def may_use_l1(module: ModuleOp) -> bool:
    """A user's kernels, and the programs that a host call may run, expect all of it."""
    return not any(isinstance(op, graph.HostOp | KernelsOp) for op in module.walk())


def l1_for_buffers(module: ModuleOp, card: Card) -> int:
    return card.l1_bytes - card.l1_base - l1_tensor_bytes(module) - Caller.of(module).l1_bytes


def cores_of(module: ModuleOp, card: Card) -> Callable[[str], Card]:
    """`card` with only the cores that the dispatch of a name may use."""
    card = Caller.of(module).cores(card)
    main = (op for function in module.ops if isinstance(function, FuncOp) for op in function.walk())
    beside = {
        op.program_name for op in main if isinstance(op, LaunchOp) and op.overlaps is not None
    }
    smaller = replace(card, grid=(card.grid[0], card.grid[1] - 1))
    return lambda name: smaller if name in beside else card


def overwritten(op: Operation) -> int:
    return op.overwritten if isinstance(op, LaunchOp) else 0


def is_out_of_place(op: object, position: int, programs: Container[str]) -> TypeGuard[LaunchOp]:
    """Whether `op` launches one of `programs`, and does not overwrite that operand or result."""
    return isinstance(op, LaunchOp) and op.program_name in programs and position >= op.overwritten


def tensors_of(launch: Operation) -> list[SSAValue]:
    """In the order of its dispatch's arguments."""
    return [*launch.operands, *launch.results[overwritten(launch) :]]


def is_short(tensor: SSAValue) -> bool:
    """Whether it is a vector of at most one page, which every kernel can keep."""
    sizes = [size for size in graph.shape_of(tensor) if size > 1]
    return len(sizes) <= 1 and sum(sizes) <= PAGE
