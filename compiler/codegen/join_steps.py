"""Makes one reader, compute and writer kernel of the steps of each stage of a pipeline.

Expects kernels as lower-blocks leaves them. Leaves a `program.kernels` for each stage, which loops
over its steps and takes their addresses from the pipeline's `table`. A kernel waits for a channel
just before it first touches the tensor in question, so that it reads all else ahead. After a step,
each core tells the stage's first, which multicasts the new count to the stages that wait for it.

    pipeline.step "f"(%x, %a) {stage = 0}         scf.for %step = %c0 to %c2 ... {
    pipeline.step "f"(%a, %b) {stage = 0, ...}      %in0 = pipeline.tensor(...)
                                             =>     noc_semaphore_wait_min(%finished0, %step)
                                                    noc_async_read(...)
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr, i32
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler.codegen.code import Code
from ttc.compiler.codegen.signals import Signals
from ttc.compiler.codegen.tables import Columns, Table
from ttc.dialects import cb, noc, program
from ttc.dialects.calls import CallOp
from ttc.dialects.index import Expr, var
from ttc.dialects.pipeline import PipelineOp, RepeatedOp, StepOp, TensorOp, pipelines
from ttc.dialects.program import KernelsOp, Role
from ttc.hardware.cards import CARDS, Card

_PLACES = ("get_absolute_logical_x", "get_absolute_logical_y")
_BLOCK_CALLS = ("cb_reserve_back", "cb_push_back", "cb_pop_front")


def _users(tensor: SSAValue) -> Iterator[Operation]:
    for op in (use.operation for use in tensor.uses):
        if isinstance(op, noc.CacheOp):
            yield from (use.operation for use in op.results[0].uses)
        else:
            yield op


def _transfer_around(op: Operation, top: Block) -> Operation:
    """The outermost loop or branch around `op` that moves no more than one block."""
    while op.parent is not top and (outer := op.parent_op()) is not None:
        for inner in outer.walk():
            is_call = isinstance(inner, CallOp) and inner.CALL.name in _BLOCK_CALLS
            if is_call or isinstance(inner, noc.SendOp):
                return op
        op = outer
    return op


def _before_wait(op: Operation) -> Operation:
    """A writer is idle until compute is done, so it had better wait for its channels first."""
    before = op.prev_op
    while before and not isinstance(before, CallOp) and not before.regions:
        before = before.prev_op
    return before if isinstance(before, CallOp) and before.CALL.name == "cb_wait_front" else op


def _first_transfers(tensor: SSAValue, top: Block) -> list[Operation]:
    """Every path to a use of `tensor` passes one of these first."""
    ops, found = {_transfer_around(op, top) for op in _users(tensor)}, list[Operation]()
    for op in top.walk() if ops else ():
        if op in ops and not any(each.parent and each.parent.is_ancestor(op) for each in found):
            found.append(op)
    return found


class JoinSteps:
    def __init__(
        self, op: PipelineOp, number: int, bodies: Mapping[str, KernelsOp], table: Table, card: Card
    ) -> None:
        self.steps, self.range, self.card = op.steps_of(number), op.stages[number], card
        self.runs: dict[KernelsOp, dict[int, StepOp]] = defaultdict(dict)
        """The steps of each program, by their position in the stage."""
        for position, step in enumerate(self.steps):
            self.runs[bodies[step.callee.data]][position] = step
        self.columns = Columns(table)
        self.signals = Signals(op, number, card, {body.grid_size for body in self.runs})
        self._buffers: dict[KernelsOp, dict[SSAValue, SSAValue]] = {
            body: {buffer.result: buffer.clone().results[0] for buffer in cb.buffers_of(body)}
            for body in self.runs
        }
        self._channels: dict[Hashable, int] = {}

    def kernels(self, name: str) -> KernelsOp:
        ops = [value.owner for own in self._buffers.values() for value in own.values()]
        roles = (role for role in Role if any(role in body.kernels for body in self.runs))
        body = Block([*(op for op in ops if isinstance(op, Operation)), *map(self._kernel, roles)])
        leading = next((each for each in self.runs if each.multiplies), next(iter(self.runs)))
        return KernelsOp.make(
            regions=[Region(body)],
            sym_name=name,
            grid=self.card.grid,
            cores=self.range,
            semaphores=self.signals.semaphores,
            fidelity=leading.fidelity,
            dst_in_bf16=leading.dst_in_bf16,
        )

    def _kernel(self, role: Role) -> program.KernelOp:
        code, (*origin, columns, rows) = Code(), self.range
        place = [
            var(code.named(at - first, hint), size)
            for at, first, size, hint in zip(
                code.core(self.card.grid), origin, (columns, rows), ("column", "row"), strict=True
            )
        ]
        numbers = {position: n for n, runs in enumerate(self.runs.values()) for position in runs}
        with code.loop(len(self.steps), "step") as step:
            which = Expr()
            if len(self.runs) > 1:
                text = ", ".join(str(numbers[position]) for position in range(len(self.steps)))
                which = var(code.pure(program.LookupOp, [step], i32, "which", text), len(self.runs))
            for number, body in enumerate(self.runs):
                if role not in body.kernels:
                    continue
                inside = (size - 1 - at for size, at in zip(body.grid_size, place, strict=True))
                outer = code.block
                with code.when([which - number, number - which, *inside]):
                    if code.block is not outer and (branch := code.block.parent_op()):
                        branch.attributes[program.EVERY_KERNEL] = UnitAttr()
                    self._run(code, body, role, step, place)
                    if role is Role.WRITER:
                        self.signals.finish(code, step, place, body.grid_size)
        if role is Role.WRITER:
            code.call("noc_async_write_barrier")
            code.call("noc_async_atomic_barrier")
        return code.finish(role)

    def _run(
        self, code: Code, body: KernelsOp, role: Role, step: Expr, place: Sequence[Expr]
    ) -> None:
        """A copy of one of its kernels."""
        runs, source = self.runs[body], body.kernels[role].body.block
        values: dict[SSAValue, SSAValue] = {**self._buffers[body]}
        used = {value for op in source.walk() for value in op.operands}
        tensors = {arg.index: arg for arg in body.body.block.args if arg in used}
        for number, arg in tensors.items():
            addresses = {at: each.tensors[number] for at, each in runs.items()}
            address = self.columns.address(code, step, addresses)
            code.add(tensor := TensorOp.make([address], [arg.type]))
            values[arg] = tensor.results[0]
            values[arg].name_hint = arg.name_hint
        at = [code.named(each, hint) for each, hint in zip(place, "xy", strict=True)]
        repeated = code.named((step - min(runs)).clamp(0, 1), "repeated")
        constants = {number: self._constant(code, step, runs, number) for number in tensors}
        waits = {number: list(self._waits(code, step, runs, number)) for number in tensors}
        copies = [op.clone(values) for op in source.ops]
        for op in copies:
            code.add(op)
        for op in [inner for outer in copies for inner in outer.walk()]:
            if isinstance(op, CallOp) and op.CALL.name in _PLACES:
                Rewriter.replace_op(op, [], [at[_PLACES.index(op.CALL.name)]])
            elif isinstance(op, RepeatedOp):
                Rewriter.replace_op(op, [], [repeated])
            elif isinstance(op, noc.ChannelOp):
                # Only steps with the same senders and receivers can share semaphores.
                key = body.grid_size, op.number.data
                op.set(number=self._channels.setdefault(key, len(self._channels)))
                op.args = [x + first for x, first in zip(op.args, self.range, strict=False)]
        for number, arg in tensors.items():
            if (constant := constants[number]) is not None:
                _fold(values[arg], constant)
            for op in _first_transfers(values[arg], code.block) if waits[number] else ():
                assert op.parent is not None
                inner = Code(op.parent)
                inner.before = _before_wait(op)
                for stage, count in waits[number]:
                    self.signals.wait(inner, stage, count)

    def _constant(
        self, code: Code, step: Expr, runs: Mapping[int, StepOp], number: int
    ) -> SSAValue | None:
        known = {at: dict(each.known.data.constants) for at, each in runs.items()}
        if not all(number in each for each in known.values()):
            return None
        words = {at: each[number] for at, each in known.items()}
        return code.named(self.columns.number(code, step, words), "index")

    def _waits(
        self, code: Code, step: Expr, runs: Mapping[int, StepOp], number: int
    ) -> Iterator[tuple[int, Expr]]:
        counts = defaultdict[int, dict[int, int]](lambda: dict.fromkeys(runs, 0))
        for at, each in runs.items():
            for operand, stage, count in each.waits:
                if operand == number:
                    counts[stage][at] = count
        for stage, own in counts.items():
            yield stage, self.columns.number(code, step, own)


def _fold(tensor: SSAValue, value: SSAValue) -> None:
    """An index that is known need not be read from DRAM."""
    for op in list(_users(tensor)):
        if isinstance(op, noc.LoadOp) and op.result_types == (i32,):
            Rewriter.replace_op(op, [], [value])


@dataclass(frozen=True)
class JoinStepsPass(ModulePass):
    name = "join-steps"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        card, joined = CARDS[self.target], set[str]()
        bodies = {each.sym_name.data: each for each in program.definitions(op)}
        for each in (each for each in pipelines(op) if each.kernels is None):
            table = Table(sum(card.grid))
            names = [f"{each.sym_name.data}_stage{n}" for n in range(len(each.program_stages))]
            for number, name in enumerate(names):
                kernels = JoinSteps(each, number, bodies, table, card).kernels(name)
                op.body.block.insert_op_before(kernels, each)
            each.set(kernels=names, table=table.words, relocations=table.relocations)
            joined.update(step.callee.data for step in each.steps if isinstance(step, StepOp))
        for name in joined:
            Rewriter.erase_op(bodies[name])
