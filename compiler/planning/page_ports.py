"""Lets programs read and write a caller's sharded and row-major tensors where they are.

Expects tensors with their final layouts. Leaves the caller's `paging` in the layout of each
argument and result in DRAM that only programs touch, and that none overwrites. Such a tensor is
planned as before, and only its addresses differ.

    program.caller = <pagings = [<pages = 64, page_bytes = 128>]>
    func.func @main(%x: tensor<4096xbf16, #layout.tensor<order = row_major>>)
    =>  #layout.tensor<order = row_major, paging = <pages = 64, page_bytes = 128>>
"""

import math
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, OpResult, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.planning.placement import tensor_of
from ttc.compiler.planning.set_layouts import lay_out
from ttc.dialects import graph, program
from ttc.dialects.program import Caller, LaunchOp
from ttc.hardware.paging import Paging
from ttc.runtime import layout
from ttc.runtime.model import Tensor


def _is_free(value: SSAValue, main: Block) -> bool:
    """Whether no other value, and nothing but programs, has to know where it is."""
    is_result = isinstance(value, OpResult)
    ends = [(use.operation, use.index) for use in value.uses if use.operation is not main.last_op]
    if isinstance(value, OpResult):
        ends.append((value.op, value.index))
    return graph.yielded(main).count(value) == is_result and all(
        isinstance(op, LaunchOp) and index >= op.overwritten for op, index in ends
    )


def _fits(tensor: Tensor, paging: Paging) -> bool:
    if tensor.layout == "tiled":
        own = layout.page_count(tensor), layout.page_bytes(tensor)
        return own == (paging.pages, paging.page_bytes)
    size = math.prod(tensor.shape) * layout.element_bytes(tensor)
    return size == paging.pages * paging.page_bytes


@dataclass(frozen=True)
class PagePortsPass(ModulePass):
    name = "page-ports"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main, paged = program.main_block(op), {}
        ports = (*main.args, *graph.yielded(main))
        for value, paging in zip(ports, Caller.of(op).pagings, strict=False):
            tensor = tensor_of(value)
            if not tensor.l1_grid and _fits(tensor, paging) and _is_free(value, main):
                paged[value] = replace(tensor, paging=paging)
        if paged:
            lay_out(op, paged, kernels=True)
