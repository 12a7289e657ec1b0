"""Makes the softmax of a row that L1 cannot hold an online one, which saves a pass over the row.

Expects nests as keep-bits leaves them. Leaves each sum of `exp(s - max(s))`, alone or in a product,
taken a block at a time against the maximum so far. When that maximum grows, the total decays.
The maximum must be that of `s` itself, so that no term on the way exceeds 1.

    m = max(s)                  top = max(carry(max(block)), max(block))
    total = sum(exp(s - m))     total = merge(sum(exp(block - top)), exp(carry - top))
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.dispatch import softmax
from ttc.compiler.dispatch.builder import Fields, nests, number_of, source_of
from ttc.compiler.planning.placement import l1_for_buffers
from ttc.dialects import program
from ttc.dialects.program import field_of
from ttc.hardware.cards import CARDS
from ttc.hardware.formats import FORMATS


def _users(value: SSAValue, fn: str) -> Iterator[program.MapOp]:
    for use in value.uses:
        if isinstance(op := use.operation, program.MapOp) and op.fn.data == fn:
            yield op


def _maximum(value: SSAValue) -> program.FoldOp | None:
    """The fold that `value` completes, if it is a maximum."""
    while isinstance(value.owner, program.CollapseOp | program.TransposeOp):
        value = source_of(value)
    op = value.owner
    return op if isinstance(op, program.FoldOp) and op.fn.data == "max" else None


def _linear_operand(op: Operation | object) -> int | None:
    """The operand that, scaled, scales the result of `op` alike."""
    if isinstance(op, program.PackOp | program.TransposeOp):
        return 0
    if isinstance(op, program.MapOp) and op.fn.data == "select":
        return 1 if number_of(op.args[2]) == 0 else None
    if isinstance(op, program.MapOp) and op.fn.data == "mul":
        return 0 if number_of(op.args[1]) is not None else None
    if isinstance(op, program.MapOp) and op.fn.data == "convert":
        return 0 if field_of(op.result).dtype in ("f32", "bf16") else None
    return None


class Streamer:
    def __init__(self, nest: program.NestOp, l1_bytes: int) -> None:
        self.nest, self.fields, self.l1_bytes = nest, Fields(nest), l1_bytes
        self.terms: dict[SSAValue, tuple[SSAValue, SSAValue, program.FoldOp]] = {}
        """For each exponential: that against the maximum so far, the decay, and the old maximum."""

    def visit(self, op: Operation) -> SSAValue | None:
        if isinstance(op, program.ContractOp) or (
            isinstance(op, program.FoldOp) and op.fn.data == "add"
        ):
            return self._merge(op)
        fold = _maximum(op.results[0]) if op.results else None
        if fold is None or set(field_of(op.results[0]).lanes) & set(fold.reduced):
            return None
        return self._start(op.results[0], fold) if self._is_long(fold) else None

    def _is_long(self, fold: program.FoldOp) -> bool:
        """Whether a row of tiles overflows L1: its scores, its terms and what is loaded for it."""
        steps = {axis: -(-extent // width) for axis, (extent, width) in self.fields.tiling.items()}
        own, tiles = set(field_of(fold.source).axes), 2
        for op in self.nest.body.ops:
            if isinstance(op, program.LoadOp) and set(fold.reduced) & set(field_of(op.result).axes):
                tiles += math.prod(steps[a] for a in field_of(op.result).axes if a not in own)
        row = math.prod(steps[axis] for axis in fold.reduced)
        return row > 1 and row * tiles * FORMATS["float32"].tile_bytes > self.l1_bytes

    def _start(self, maximum: SSAValue, fold: program.FoldOp) -> SSAValue | None:
        fields, field = self.fields, field_of(maximum)
        repeats = [
            u.operation.results[0]
            for u in maximum.uses
            if isinstance(u.operation, program.BroadcastOp)
        ]
        powers = {
            power.result: shifted.args[0]
            for value in (maximum, *repeats)
            for shifted in _users(value, "sub")
            if shifted.args[1] is value
            for power in _users(shifted.result, "exp")
            if softmax.is_term(power.result)
        }
        if not powers:
            return None
        block = self._again(maximum, fold.result, self._of_block(fold, [fold.source]))
        shape = ("f32", field.axes, field.lanes)
        before = fields.add(program.CarryOp, [block], *shape, fn="max", over=fold.over)
        top = fields.map("max", before, block)
        decay = fields.map("exp", fields.map("sub", before, top))
        for power, scores in powers.items():
            shifted = fields.map("sub", scores, fields.fit(top, field_of(scores).lanes))
            self.terms[power] = fields.map("exp", shifted), decay, fold
        remarks.add(self.nest.sym_name.data, "its softmax is online, because a row overflows L1")
        return fields.add(program.MergeOp, [block], *shape, fn="max", over=fold.over)

    def _of_block(self, op: program.Reduction, operands: list[SSAValue]) -> SSAValue:
        field = field_of(op.result)
        return self.fields.add(
            type(op), operands, "f32", field.axes, field.lanes, per_block=1, **op.properties
        )

    def _again(self, value: SSAValue, old: SSAValue, new: SSAValue) -> SSAValue:
        """`value`, which follows from `old` by one chain of ops, as it would from `new`."""
        if value is old:
            return new
        op = value.owner
        assert isinstance(op, Operation)
        operands, position = list(op.operands), _linear_operand(op) or 0
        operands[position] = self._again(operands[position], old, new)
        return self.fields.like(op, operands, field_of(value).dtype)

    def _merge(self, op: program.ContractOp | program.FoldOp) -> SSAValue | None:
        field = field_of(op.result)
        for position, power in enumerate(op.operands):
            while (
                isinstance(power.owner, Operation)
                and (n := _linear_operand(power.owner)) is not None
            ):
                power = power.owner.operands[n]
            if power not in self.terms:
                continue
            term, decay, fold = self.terms[power]
            if set(op.reduced) != set(fold.reduced) or not set(field_of(decay).lanes) <= set(
                field.lanes
            ):
                continue
            operands = list(op.operands)
            operands[position] = self._again(operands[position], power, term)
            parts = [self._of_block(op, operands), self.fields.fit(decay, field.lanes)]
            return self.fields.add(
                program.MergeOp, parts, "f32", field.axes, field.lanes, fn="add", over=fold.over
            )
        return None


@dataclass(frozen=True)
class StreamSoftmaxPass(ModulePass):
    name = "stream-softmax"
    target: str = "p150"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for nest in nests(op, "tile") if self.opt_level else ():
            streamer = Streamer(nest, l1_for_buffers(op, CARDS[self.target]))
            streamer.fields.rewrite(streamer.visit)
