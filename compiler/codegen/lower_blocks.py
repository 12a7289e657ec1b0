"""Turns the ops on whole blocks into loops over tiles and calls of the kernel API.

Expects kernels, from split-kernels or `ttc.lang`. Leaves no `cb.read`, `cb.write` or `block.stage`.
Each tile moves by the cheapest transfer that fits its view. Compute has no inits yet, and no
numbers for its DST slots.

    cb.read(%x, %a, 0)              scf.for %i_tile = ... { noc_async_read, ... }
    block.stage() do { ... }   =>   scf.for %i_tile = ... { tile_regs_acquire, copy_tile, ... }
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler.codegen import lengths
from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.memory import Memory
from ttc.compiler.codegen.products import Product
from ttc.compiler.codegen.reads import ReadTiles
from ttc.compiler.codegen.rows import ReadRows, Reorder, WriteRows
from ttc.compiler.codegen.stages import LowerStage
from ttc.compiler.codegen.writes import WriteTiles
from ttc.dialects import block, calls, cb, program
from ttc.dialects.syntax import erase_unused
from ttc.hardware.cards import CARDS, Card


def _lower_compute(kernel: program.KernelOp, dst_tiles: int) -> None:
    code = Code(kernel.body.block)
    for op in code.visit(code.top):
        if isinstance(op, block.StageOp):
            reorders = any(isinstance(inner, block.ReorderOp) for inner in op.body.ops)
            kind = Product if isinstance(op.reduction, block.PRODUCTS) else LowerStage
            (Reorder if reorders else kind)(code, op).write(dst_tiles)
            Rewriter.erase_op(op)
    erase_unused(code.top)


def _lower_dataflow(kernel: program.KernelOp, card: Card) -> None:
    ops = [op for op in kernel.walk() if isinstance(op, cb.MoveOp)]
    if not ops:
        return
    code = Code(kernel.body.block)
    # The scratch space is set up once the core knows that it has work.
    code.before = next(o for o in code.top.ops if not (o.results or isinstance(o, program.LeaveOp)))
    memory = Memory(code, kernel.role.data)
    reads: dict[cb.MoveOp, ReadTiles | ReadRows] = {}
    writes: dict[cb.MoveOp, WriteTiles | WriteRows] = {}
    for move in ops:
        if isinstance(move, cb.ReadOp):
            reads[move] = (ReadRows if move.rows else ReadTiles)(move, memory, card)
        elif isinstance(move, cb.WriteOp):
            writes[move] = (WriteRows if move.rows else WriteTiles)(move, memory)
    barrier, started = calls.op_class("noc_async_read_barrier"), list[ReadTiles | ReadRows]()
    for op in code.visit(code.top):
        if isinstance(op, cb.ReadOp):
            reads[op].start()
            started.append(reads[op])
        elif isinstance(op, cb.WriteOp):
            writes[op].write()
        elif isinstance(op, barrier):
            if staged := [read for read in started if read.staging]:
                code.call("noc_async_read_barrier")
                for read in staged:
                    read.request(from_staging=True)
            code.before = op.next_op
            for read in started:
                read.patch()
            started.clear()
    for op in ops:
        Rewriter.erase_op(op)
    code.before = None
    if writes:
        memory.flush(each.tensor for each in writes.values() if each.transfer.mode == "elements")
        code.call("noc_async_write_barrier")
    erase_unused(code.top)
    memory.declare(kernel)


@dataclass(frozen=True)
class LowerBlocksPass(ModulePass):
    name = "lower-blocks"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        card = CARDS[self.target]
        for definition in program.definitions(op):
            for role, kernel in definition.kernels.items():
                if role == "compute":
                    _lower_compute(kernel, definition.dst_tiles(card))
                else:
                    _lower_dataflow(kernel, card)
            lengths.lower(definition)
