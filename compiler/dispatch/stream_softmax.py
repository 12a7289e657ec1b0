"""Offers an online variant of each dispatch that has a softmax, for rows that L1 cannot hold.

Expects dispatches as keep-bits leaves them. Leaves them as they were, each beside a `variant_of` it
in which each sum of `exp(s - max(s))`, alone or in a product, is taken a block at a time against
the maximum so far. When that maximum grows, the total decays. The maximum must be that of `s`
itself, so that no term on the way exceeds 1. Planning chooses between the two.

    m = max(s)                  top = max(carry(max(block)), max(block))
    total = sum(exp(s - m))     total = merge(sum(exp(block - top)), exp(carry - top))
"""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler.dispatch import softmax
from ttc.compiler.dispatch.builder import Builder, number_of, source_of
from ttc.compiler.graph.softmax import LEAST_FINITE
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit, variants


def _users(value: SSAValue, fn: str) -> Iterator[block.MapOp]:
    for use in value.uses:
        if isinstance(op := use.operation, block.MapOp) and op.fn.data == fn:
            yield op


def _maximum(value: SSAValue) -> block.ReduceAcrossOp | None:
    """The fold that `value` completes, if it is a maximum."""
    while isinstance(value.owner, block.ReduceWithinOp | block.TransposeOp):
        value = source_of(value)
    op = value.owner
    return op if isinstance(op, block.ReduceAcrossOp) and op.fn.data == "max" else None


def _linear_operand(op: Operation | object) -> int | None:
    """The operand that, scaled, scales the result of `op` alike."""
    if isinstance(op, block.PackOp | block.TransposeOp):
        return 0
    if isinstance(op, block.MapOp) and op.fn.data == "select":
        return 1 if number_of(op.args[2]) == 0 else None
    if isinstance(op, block.MapOp) and op.fn.data == "mul":
        return 0 if number_of(op.args[1]) is not None else None
    if isinstance(op, block.MapOp) and op.fn.data == "convert":
        return 0 if tiles_of(op.result).dtype in ("f32", "bf16") else None
    return None


class StreamSoftmax:
    def __init__(self, dispatch: DispatchOp) -> None:
        self.build = Builder(dispatch)
        self.terms: dict[SSAValue, tuple[SSAValue, SSAValue, block.ReduceAcrossOp]] = {}
        """For each exponential: that against the maximum so far, the decay, and the old maximum."""

    def visit(self, op: Operation) -> SSAValue | None:
        if isinstance(op, block.ContractOp) or (
            isinstance(op, block.ReduceAcrossOp) and op.fn.data == "add"
        ):
            return self._merge(op)
        reduction = _maximum(op.results[0]) if op.results else None
        if reduction is None or set(tiles_of(op.results[0]).dims) & set(reduction.reduced):
            return None
        axes = self.build.dispatch.axes
        is_long = any(axes[axis].tile_count > 1 for axis in reduction.reduced)
        return self._start(op.results[0], reduction) if is_long else None

    def _start(self, maximum: SSAValue, reduction: block.ReduceAcrossOp) -> SSAValue | None:
        build, tiles = self.build, tiles_of(maximum)
        # The maximum so far starts from the least finite number, so it has that floor anyway.
        floored = (
            op.result for op in _users(maximum, "max") if number_of(op.args[1]) == LEAST_FINITE
        )
        bounds = [maximum, *floored]
        repeats = [
            u.operation.results[0]
            for bound in bounds
            for u in bound.uses
            if isinstance(u.operation, block.BroadcastOp)
        ]
        powers = {
            power.result: shifted.args[0]
            for value in (*bounds, *repeats)
            for shifted in _users(value, "sub")
            if shifted.args[1] is value
            for power in _users(shifted.result, "exp")
            if softmax.is_term(power.result)
        }
        if not powers:
            return None
        local = self._again(
            maximum, reduction.result, self._of_block(reduction, [reduction.source])
        )
        shape = ("f32", tiles.axes, tiles.dims)
        before = build.add(block.CarryOp, [local], *shape, fn="max", over=reduction.over)
        top = build.map("max", before, local)
        decay = build.map("exp", build.map("sub", before, top))
        for power, scores in powers.items():
            shifted = build.map("sub", scores, build.fit(top, tiles_of(scores).dims))
            self.terms[power] = build.map("exp", shifted), decay, reduction
        return build.add(block.MergeOp, [local], *shape, fn="max", over=reduction.over)

    def _of_block(self, op: block.Reduction, operands: list[SSAValue]) -> SSAValue:
        tiles = tiles_of(op.result)
        return self.build.add(
            type(op), operands, "f32", tiles.axes, tiles.dims, per_block=True, **op.properties
        )

    def _again(self, value: SSAValue, old: SSAValue, new: SSAValue) -> SSAValue:
        """`value`, which follows from `old` by one chain of ops, as it would from `new`."""
        if value is old:
            return new
        op = value.owner
        assert isinstance(op, Operation)
        operands, position = list(op.operands), _linear_operand(op) or 0
        operands[position] = self._again(operands[position], old, new)
        return self.build.like(op, operands, tiles_of(value).dtype)

    def _merge(self, op: block.ContractOp | block.ReduceAcrossOp) -> SSAValue | None:
        tiles = tiles_of(op.result)
        for position, power in enumerate(op.operands):
            while (
                isinstance(power.owner, Operation)
                and (n := _linear_operand(power.owner)) is not None
            ):
                power = power.owner.operands[n]
            if power not in self.terms:
                continue
            term, decay, reduction = self.terms[power]
            if set(op.reduced) != set(reduction.reduced) or not set(tiles_of(decay).dims) <= set(
                tiles.dims
            ):
                continue
            operands = list(op.operands)
            operands[position] = self._again(operands[position], power, term)
            parts = [self._of_block(op, operands), self.build.fit(decay, tiles.dims)]
            return self.build.add(
                block.MergeOp, parts, "f32", tiles.axes, tiles.dims, fn="add", over=reduction.over
            )
        return None


@dataclass(frozen=True)
class StreamSoftmaxPass(ModulePass):
    name = "stream-softmax"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        every = ((name, each, all_) for name, all_ in variants(op).items() for each in all_)
        for name, dispatch, others in every if self.opt_level else ():
            has_softmax = any(
                softmax.is_term(v) for inner in dispatch.body.ops for v in inner.results
            )
            if (
                any(each.is_online for each in others)
                or dispatch.unit.data is not Unit.TILE
                or not has_softmax
            ):
                continue
            rewrite = StreamSoftmax(online := dispatch.clone())
            rewrite.build.rewrite(rewrite.visit)
            if online.is_online:
                own = dispatch.sym_name.data
                online.set(sym_name=f"{own}_online", variant_of=SymbolRefAttr(name))
                Rewriter.insert_op(online, InsertPoint.after(dispatch))
