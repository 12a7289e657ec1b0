"""Moves sums, products and maxima of whole tiles from the SFPU to the matrix unit, which is faster.

Expects nests as mask-edges leaves them. The matrix unit keeps 11 bits and treats infinity as a
large number, so it gets only what goes from bf16 to bf16, and only beside a matrix product or in a
softmax or norm. It also takes its operands from circular buffers, so they should be there anyway.
Except at fast precision, it gets nothing whose lost bits a difference or an `exp` would magnify.

    %2 = program.broadcast(%gain)
    %3 = program.map "mul"(%x, %2)            =>   %3 = program.eltwise "mul"(%x, %gain)
    %4 = program.fold "add"(%square)          =>   %4 = program.accumulate(%x, %x)
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.accuracy import Accuracy
from ttc.compiler.dispatch.builder import (
    Fields,
    function_of,
    is_renaming,
    nests,
    number_of,
    precise,
    source_of,
    upstream,
)
from ttc.dialects import program
from ttc.dialects.program import field_of
from ttc.hardware.formats import FIDELITIES

# Each takes a circular buffer.
_MOST_OPS = 8
# With fewer phases the right operand loses bits, and with one the left does too.
_PHASES_FOR_PRODUCTS = 3
_PHASES_FOR_SUMS = 2


class Mover:
    def __init__(self, nest: program.NestOp, phases: int, fast: bool) -> None:
        self.fields, self.left = Fields(nest), _MOST_OPS
        ops = list(nest.body.ops)
        self.multiplies = any(isinstance(op, program.ContractOp) for op in ops)
        self.phases = phases if self.multiplies else max(FIDELITIES.values())
        repeated = [op.source for op in ops if isinstance(op, program.BroadcastOp)]
        sources = upstream(repeated, lambda op: op.operands)
        self.normalises = any(isinstance(value.owner, program.FoldOp) for value in sources)
        self.barred = precise(nest)
        """Values that need all their bits, or that were loaded with more than the unit keeps."""
        wide: set[SSAValue] = set()
        for op in ops:
            if isinstance(op, program.LoadOp) and field_of(op.result).dtype == "f32":
                wide.add(op.result)
            elif not isinstance(op, program.ContractOp) and wide.intersection(op.operands):
                wide.update(op.results)
        self.barred |= wide
        accuracy = Accuracy(nest)
        self.short = accuracy.short
        self.movable = {op for op in ops if op.results and (fast or _is_harmless(op, accuracy))}

    def visit(self, op: Operation) -> SSAValue | None:
        if isinstance(op, program.BroadcastOp):
            return self._narrow(op)
        if op not in self.movable:
            return None
        if isinstance(op, program.CollapseOp) and op.result not in self.barred:
            return self._pool(op)
        if not (isinstance(op, program.MapOp | program.FoldOp) and self.left):
            return None
        field = field_of(op.result)
        if field.dtype != "f32" or len(field.lanes) != 2 or self.barred & {op.result, *op.operands}:
            return None
        new = self._eltwise(op) if isinstance(op, program.MapOp) else self._accumulate(op)
        self.left -= new is not None
        return new

    def _narrow(self, op: program.BroadcastOp) -> SSAValue | None:
        """A maximum of bf16 is kept as bf16, so that the unpacker need not change its format."""
        if op.result not in self.short or not isinstance(op.source.owner, program.PoolOp):
            return None
        if _repeats_row(op.result):
            return None
        field, repeated = field_of(op.result), self.fields.like(op, op.operands, "f32")
        packed = self.fields.add(program.PackOp, [repeated], "bf16", field.axes, field.lanes)
        return self.fields.convert(packed, "f32")

    def _eltwise(self, op: program.MapOp) -> SSAValue | None:
        fn, field = op.fn.data, field_of(op.result)
        if fn not in ("add", "sub", "mul") or any(number_of(arg) is not None for arg in op.args):
            return None
        if fn == "mul" and self.phases < _PHASES_FOR_PRODUCTS:
            return None
        lhs, rhs = op.args if fn == "sub" else sorted(op.args, key=_repeats_row)
        repeats = isinstance(rhs.owner, program.BroadcastOp) and not self.multiplies
        # A second stage on the matrix unit costs less than one that changes units for each tile.
        chained = self.multiplies and isinstance(lhs.owner, program.EltwiseOp)
        if fn != "sub" and self.multiplies and isinstance(rhs.owner, program.EltwiseOp):
            lhs, rhs, chained = rhs, lhs, True
        if not (_is_held(rhs) and (_is_held(lhs) or repeats or chained)):
            return None
        rhs = source_of(rhs) if _repeats_row(rhs) else rhs
        return self.fields.add(program.EltwiseOp, [lhs, rhs], "f32", field.axes, field.lanes, fn=fn)

    def _accumulate(self, op: program.FoldOp) -> SSAValue | None:
        source, field = op.source, field_of(op.result)
        if op.fn.data != "add" or self.phases < _PHASES_FOR_SUMS:
            return None
        product = source.owner
        is_product = isinstance(product, program.EltwiseOp) and product.fn.data == "mul"
        if (
            isinstance(product, program.EltwiseOp)
            and is_product
            and source.has_one_use()
            and not product.repeats_row
        ):
            operands = list(product.operands)
        elif _is_held(source):
            # What a product also takes is summed as the product sees it, and so is held once.
            packs = [
                use.operation for use in source.uses if isinstance(use.operation, program.PackOp)
            ]
            terms = (
                self.fields.like(packs[0], [source], field_of(packs[0].results[0]).dtype)
                if packs
                else source
            )
            operands = [terms, self._ones(field.lanes)]
        else:
            return None
        return self.fields.add(
            program.AccumulateOp,
            operands,
            "f32",
            field.axes,
            field.lanes,
            over=op.over,
            per_block=op.per_block,
        )

    def _pool(self, op: program.CollapseOp) -> SSAValue | None:
        transposed = isinstance(op.source.owner, program.TransposeOp)
        fold, field = (source_of(op.source) if transposed else op.source).owner, field_of(op.result)
        if not isinstance(fold, program.FoldOp) or (fold.fn.data, field.dtype) != ("max", "f32"):
            return None
        if len(field.lanes) != 1 or field.lanes[0] in fold.reduced or not _is_held(fold.source):
            return None
        if fold.source in self.barred:
            return None
        operands = [fold.source, self._ones(field_of(fold.source).lanes)]
        return self.fields.add(
            program.PoolOp, operands, "f32", field.axes, field.lanes, **fold.properties
        )

    def _ones(self, lanes: tuple[str, ...]) -> SSAValue:
        return self.fields.add(
            program.PackOp, [self.fields.splat(1, "f32", lanes)], "bf16", (), lanes
        )


def _is_harmless(op: Operation, accuracy: Accuracy) -> bool:
    """Whether the bits that the matrix unit would lose in `op` cannot be missed."""
    if isinstance(op, program.CollapseOp):
        # A maximum that is cut short is less than its greatest operand.
        return op.result in accuracy.short
    # A sum over tiles is f32 in the end, but an add or a multiply of two keeps only 11 bits.
    exact = isinstance(op, program.FoldOp)
    return accuracy.may_narrow(op) and (exact or op.results[0] in accuracy.tolerant)


def _repeats_row(value: SSAValue) -> bool:
    op = value.owner
    return (
        isinstance(op, program.BroadcastOp)
        and field_of(op.source).lanes == field_of(value).lanes[1:]
    )


def _is_held(value: SSAValue) -> bool:
    op = value.owner
    if isinstance(op, Operation) and is_renaming(op):
        return function_of(value) == "convert" and _is_held(source_of(value))
    in_buffer = isinstance(op, program.LoadOp | program.Reduction | program.BroadcastOp)
    in_buffer |= isinstance(op, program.MaskOp | program.PackOp)
    return in_buffer or len({use.operation for use in value.uses}) > 1


@dataclass(frozen=True)
class UseMatrixUnitPass(ModulePass):
    name = "use-matrix-unit"
    precision: str = "default"
    fidelity: str = "hifi4"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for nest in nests(op, "tile") if self.precision != "highest" else ():
            mover = Mover(nest, FIDELITIES[self.fidelity], self.precision == "fast")
            if mover.multiplies or mover.normalises:
                mover.fields.rewrite(mover.visit)
