"""Turns each dispatch into circular buffers and reader, compute and writer kernels.

Expects dispatches as assign-cores leaves them. Leaves `program.kernels`, whose compute kernel has
no inits and no numbers for its DST slots. Every wait, push and pop comes from the one schedule.

    %0 = block.load(%x)             program.kernel reader():  noc_async_read, ...
    %1 = block.map "exp"(%0)   =>   program.kernel compute(): copy_tile, exp_tile, ...
    block.store(%y, %1)             program.kernel writer():  noc_async_write, ...
"""

from collections import Counter
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.compute import Compute
from ttc.compiler.codegen.loads import Loader
from ttc.compiler.codegen.loops import Loops
from ttc.compiler.codegen.memory import Memory
from ttc.compiler.codegen.multicast import SEMAPHORES
from ttc.compiler.codegen.scalar import Scalar
from ttc.compiler.codegen.schedule import Node, Schedule, Scope
from ttc.compiler.codegen.stores import Storer
from ttc.compiler.dispatch.builder import dispatches
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block, cb, elements, program
from ttc.dialects.dispatch import AxisOp, DispatchOp, Unit
from ttc.dialects.layout import DataFormat
from ttc.hardware.cards import CARDS, Card


def _only_moves(op: Operation) -> bool:
    """Copying 64-bit elements, or widening integers to them, is no arithmetic."""
    if isinstance(op, block.MapOp):
        dtypes = {block.tiles_of(value).dtype for value in (*op.args, op.result)}
        return op.fn.data in ("convert", "bitcast") and dtypes <= set(elements.INTEGERS)
    return isinstance(op, AxisOp | block.LoadOp) or (
        isinstance(op, block.StoreOp) and op.in_place is None
    )


class Lowering:
    def __init__(self, dispatch: DispatchOp, card: Card) -> None:
        self.dispatch, self.card, self.plan = dispatch, card, Plan.of(dispatch)
        self.body = Block(arg_types=dispatch.body.block.arg_types)
        self.tensors: dict[SSAValue, SSAValue] = {}
        written = {op.tensor for op in dispatch.body.ops if isinstance(op, block.StoreOp)}
        self.labels: Counter[str] = Counter()
        for old, new in zip(dispatch.body.block.args, self.body.args, strict=True):
            new.name_hint = self._label("out" if old in written else "in")
            self.tensors[old] = new
        self.kernels: list[program.KernelOp] = []
        self.semaphores = 0

    def _label(self, stem: str) -> str:
        self.labels[stem] += 1
        return f"{stem}{self.labels[stem] - 1}"

    def _loops(self) -> Loops:
        return Loops(Code(), self.dispatch)

    def _finish(self, code: Code, role: str, memory: Memory | None = None) -> None:
        kernel = code.finish(role)
        if memory and memory.buffer.result.uses:
            self.body.add_op(memory.buffer)
        if not kernel.body.block.is_empty:
            self.kernels.append(kernel)

    def lower(self) -> program.KernelsOp:
        scalar = self.dispatch.unit.data is Unit.SCALAR
        if scalar:
            loops = self._loops()
            # Soft float alone would fill most of a reader's instruction RAM.
            role = "writer" if self.card.reader_code_bytes else "reader"
            memory = Memory(loops.code, role, self.tensors)
            Scalar(self.dispatch, loops, memory).write()
            self._finish(loops.code, role, memory)
        else:
            self._lower_tiles(Schedule(self.dispatch, self.plan, self.card.dst_tiles))
        computes = scalar and not all(map(_only_moves, self.dispatch.body.ops))
        self.body.add_ops(self.kernels)
        kept = {key: self.dispatch.properties.get(key) for key in ("sym_name", "grid", "sources")}
        return program.KernelsOp.make(
            (), (), [Region(self.body)], scalar=computes, semaphores=self.semaphores, **kept
        )

    def _lower_tiles(self, schedule: Schedule) -> None:
        buffers = {node: self._buffer(node) for node in schedule.nodes if node.buffered}
        buffers |= {node: buffers[node.args[0]] for node in schedule.nodes if node.is_passed_on}
        self._lower_dataflow("reader", schedule.root, buffers)
        if any(node.stage for node in schedule.nodes):
            loops = self._loops()
            Compute(loops, buffers, self.card.dst_tiles).run(schedule.root)
            self._finish(loops.code, "compute")
        self._lower_dataflow("writer", schedule.root, buffers)

    def _lower_dataflow(self, role: str, root: Scope, buffers: dict[Node, SSAValue]) -> None:
        loops = self._loops()
        memory = Memory(loops.code, role, self.tensors)
        loader = Loader(loops, memory, buffers, root, role, self.card)
        storer = Storer(loops, memory, buffers, root) if role == "writer" else None

        def visit(scope: Scope) -> None:
            loader.load(scope)
            for item in scope.items:
                if isinstance(item, Scope):
                    with loops.blocks(item):
                        visit(item)
                    loader.after(item)
            if storer:
                storer.store(scope)

        if not (storer or loader.nodes):
            return
        visit(root)
        loader.finish()
        if storer:
            storer.finish()
        self._finish(loops.code, role, memory)
        self.semaphores = SEMAPHORES[role] if loader.multicast else self.semaphores

    def _buffer(self, node: Node) -> SSAValue:
        op = node.op
        if isinstance(op, block.LoadOp | block.StoreOp):
            stem = f"cb_{self.tensors[op.tensor].name_hint}"
            label = self._label(f"{stem}_again") if self.labels[stem] else stem
            self.labels[stem] += 1
        elif isinstance(op, block.MapOp | block.EltwiseOp | block.ReduceWithinOp):
            label = self._label(f"cb_{op.fn.data}")
        else:
            label = self._label(f"cb_{op.name.split('.')[1]}")
        exact = node.format == "float32" and node.users and not node.feeds_matrix_unit
        buffer = cb.BufferOp.make(
            types=[cb.BufferType()],
            label=label,
            format=DataFormat(node.format),
            pages=node.pages(self.plan),
            unpack_to_dest=bool(exact),
        )
        buffer.result.name_hint = label
        self.body.add_op(buffer)
        return buffer.result


@dataclass(frozen=True)
class LowerToKernelsPass(ModulePass):
    name = "lower-to-kernels"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op):
            Rewriter.replace_op(dispatch, Lowering(dispatch, CARDS[self.target]).lower())
