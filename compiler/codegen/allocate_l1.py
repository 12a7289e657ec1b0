"""Gives each circular buffer its index.

Expects kernels. Leaves an `index` on every buffer. Metalium lays buffers in L1 in that order, from
the first free byte, and each is a whole number of tiles, so the indices fix the addresses.

    %cb = cb.buffer "in0"() {format = float32, pages = 4}   =>   ... {index = 0, ...}
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.dialects import cb, program


@dataclass(frozen=True)
class AllocateL1Pass(ModulePass):
    name = "allocate-l1"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for definition in program.definitions(op):
            for index, buffer in enumerate(cb.buffers_of(definition)):
                buffer.set(index=index)
