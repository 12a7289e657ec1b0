"""Where a tensor is kept, as its type says it: a layout, then a block format or a place in L1.

`"tiled l1 11 10 24"` deals its pages out to 11 x 10 cores, 24 at a time.
"""

from dataclasses import replace

from xdsl.dialects.builtin import IntAttr, ModuleOp, StringAttr, TensorType
from xdsl.ir import Attribute, SSAValue

from ttc.compiler.planning.caller import Caller
from ttc.dialects import graph
from ttc.hardware.cards import Card
from ttc.runtime.layout import default_layout
from ttc.runtime.model import Tensor

L1_BYTES = "ttc.l1_tensor_bytes"
"""The attribute of a module that says how much of each core's L1 its tensors take."""
# The rest is for circular buffers, of which a matrix product wants a good half.
_L1_SHARE = 0.4


def tensor_of(value: SSAValue) -> Tensor:
    order, *rest = graph.layout_of(value).split()
    tensor = Tensor(graph.dtype_of(value), graph.shape_of(value), order)
    match rest:
        case ["l1", columns, rows, shard]:
            return replace(tensor, l1_grid=(int(columns), int(rows)), l1_shard=int(shard))
        case [block_format]:
            return replace(tensor, block_format=block_format)
    return tensor


def type_of(tensor: Tensor) -> Attribute:
    place = tensor.block_format or ""
    if tensor.l1_grid:
        place = "l1 {} {} {}".format(*tensor.l1_grid, tensor.l1_shard)
    return graph.tensor_type(tensor.shape, tensor.dtype, f"{tensor.layout} {place}".strip())


def in_dram(value: SSAValue) -> Tensor:
    shape, op = graph.shape_of(value), value.owner
    block_format = op.format.data if isinstance(op, graph.WeightOp) and op.format else None
    if isinstance(value.type, TensorType) and isinstance(value.type.encoding, StringAttr):
        block_format = tensor_of(value).block_format or block_format
    return Tensor(graph.dtype_of(value), shape, default_layout(shape), block_format)


def in_l1(value: SSAValue, card: Card, shard: int = 1) -> Tensor:
    return replace(in_dram(value), l1_grid=card.grid, l1_shard=shard)


def l1_limit(card: Card) -> int:
    return int((card.l1_bytes - card.l1_base) * _L1_SHARE)


def l1_tensor_bytes(module: ModuleOp) -> int:
    size = module.attributes.get(L1_BYTES)
    return int(size.data) if isinstance(size, IntAttr) else 0


def l1_for_buffers(module: ModuleOp, card: Card) -> int:
    return card.l1_bytes - card.l1_base - l1_tensor_bytes(module) - Caller.of(module).l1_bytes
