"""TT-Lang 1.1.6 on the simulated card: `import ttc.ttl as ttl`. docs/script.md is the manual."""

from typing import Any as _Any

from ttc.compiler.lang.ttl.buffers import DataflowBuffer
from ttc.compiler.lang.ttl.buffers import Held as Block
from ttc.compiler.lang.ttl.copies import GroupTransfer, Transfer, copy
from ttc.compiler.lang.ttl.elements import raw_element_read, raw_element_write
from ttc.compiler.lang.ttl.lower import compute, datamovement, signpost
from ttc.compiler.lang.ttl.nodes import grid_size, node
from ttc.compiler.lang.ttl.pipes import End as _End
from ttc.compiler.lang.ttl.pipes import Pipe, PipeNet
from ttc.hardware.formats import TILE as _TILE
from ttc.nn import ROW_MAJOR_LAYOUT, TILE_LAYOUT
from ttc.nn._calls import refusing as _refusing
from ttc.ttl import block, math, utils
from ttc.ttl._operation import operation

__version__ = "1.1.6"
TILE_SHAPE = (_TILE, _TILE)
make_dataflow_buffer_like = CircularBuffer = DataflowBuffer

# These serve only in annotations.
SrcPipeIdentity = DstPipeIdentity = _End
TensorBlock, CopyTransferHandler = Block, Transfer
Size = Index = int
Shape = NodeCoord = NodeRange = DstT = _Any

__all__ = [
    "ROW_MAJOR_LAYOUT",
    "TILE_LAYOUT",
    "TILE_SHAPE",
    "Block",
    "DataflowBuffer",
    "GroupTransfer",
    "Pipe",
    "PipeNet",
    "Transfer",
    "block",
    "compute",
    "copy",
    "datamovement",
    "grid_size",
    "make_dataflow_buffer_like",
    "math",
    "node",
    "operation",
    "raw_element_read",
    "raw_element_write",
    "signpost",
    "utils",
]


def __getattr__(name: str) -> _Any:
    """The functions of `math` are here too."""
    return getattr(math, name) if name in math.__all__ else _refusing("ttl")(name)
