"""Moves sums, products and maxima of whole tiles from the SFPU to the matrix unit, which is faster.

Expects dispatches as mask-edges leaves them. The matrix unit keeps 11 bits and treats infinity as a
large number, so it gets only what goes from bf16 to bf16, and only beside a matrix product or in a
softmax, a norm or a depthwise convolution. It also takes its operands from circular buffers, so
they should be there anyway. Except at fast precision, it gets nothing whose lost bits a difference
or an `exp` would magnify.

    %2 = block.broadcast(%gain)
    %3 = block.map "mul"(%x, %2)              =>   %3 = block.eltwise "mul"(%x, %gain)
    %4 = block.reduce_across "add"(%square)   =>   %4 = block.accumulate(%x, %x)
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.accuracy import AccuracyAnalysis
from ttc.compiler.dispatch.builder import (
    Builder,
    dispatches,
    function_of,
    is_renaming,
    number_of,
    precise,
    source_of,
    upstream,
)
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.dialects.index import variables
from ttc.hardware.formats import EXACT_PHASES, FIDELITIES

# Each takes a circular buffer.
_MOST_OPS = 8
# With one phase the left operand loses bits too.
_PHASES_FOR_SUMS = 2
# In 11 bits, as in an f16, the logarithm of a greater one is off by at most 2^-8.
_LEAST_SCALE = math.exp(-16)


class UseMatrixUnit:
    def __init__(self, dispatch: DispatchOp, phases: int, fast: bool) -> None:
        self.build, self.left = Builder(dispatch), _MOST_OPS
        ops = list(dispatch.body.ops)
        self.multiplies = any(isinstance(op, block.ContractOp) for op in ops)
        self.multiplies_windows = False
        self.phases = phases if self.multiplies else max(FIDELITIES.values())
        repeated = [op.source for op in ops if isinstance(op, block.BroadcastOp)]
        sources = upstream(repeated, lambda op: op.operands)
        self.normalises = any(isinstance(value.owner, block.ReduceAcrossOp) for value in sources)
        self.barred = precise(dispatch)
        """Values that need all their bits, or that were loaded with more than the unit keeps."""
        wide: set[SSAValue] = set()
        for op in ops:
            if isinstance(op, block.LoadOp) and tiles_of(op.result).dtype == "f32":
                wide.add(op.result)
            elif not isinstance(op, block.ContractOp | block.BroadcastOp) and wide.intersection(
                op.operands
            ):
                wide.update(op.results)
        self.barred |= set() if fast else wide
        accuracy = AccuracyAnalysis(dispatch, phases < EXACT_PHASES)
        self.short, self.tolerant, self.fast = accuracy.short, accuracy.tolerant, fast
        self.movable = {op for op in ops if op.results and (fast or _is_harmless(op, accuracy))}
        exact, loose = precise(dispatch), accuracy.short | accuracy.coarse | accuracy.tolerant
        self.magnifying = {
            (op, position)
            for op in ops
            if not isinstance(op, (block.PackOp, *block.MATRIX_OPS))
            for position, value in enumerate(op.operands)
            if value not in loose and not accuracy.tolerates(op, position)
            if value in exact or not fast
        }
        """The uses that need more bits than the unit keeps."""

    def visit_operands(self, op: Operation) -> None:
        """A buffer that feeds the unit gives every reader 11 bits, so some may not share it."""
        operands = op.operands if isinstance(op, block.EltwiseOp | block.AccumulateOp) else ()
        for position, value in enumerate(operands):
            if any((use.operation, use.index) in self.magnifying for use in value.uses):
                tiles = tiles_of(value)
                own = self.build.add(block.PackOp, [value], tiles.dtype, tiles.axes, tiles.dims)
                op.operands[position] = own

    def visit_maxima(self, op: Operation) -> SSAValue | None:
        if isinstance(op, block.BroadcastOp):
            return self._narrow(op)
        movable = op in self.movable and op.results[0] not in self.barred
        return self._pool(op) if movable and isinstance(op, block.ReduceWithinOp) else None

    def visit_scales(self, op: Operation) -> SSAValue | None:
        """`exp(a - b) * c` is `exp(a - b + log(c))`, where the logarithm may lose bits."""
        if not (isinstance(op, block.MapOp) and op.fn.data == "mul"):
            return None
        power, scale = op.args[0].owner, number_of(op.args[1]) or 0
        if function_of(op.args[0]) != "exp" or not op.args[0].has_one_use():
            return None
        assert isinstance(power, block.MapOp)
        shifted, is_tolerant = power.args[0].owner, self.fast or op.result in self.tolerant
        if not (isinstance(shifted, block.EltwiseOp) and is_tolerant and _LEAST_SCALE < scale < 1):
            return None
        is_plain = shifted.fn.data == "sub" and not (shifted.repeats_row or shifted.second)
        if not (is_plain and shifted.result.has_one_use()):
            return None
        dims = tiles_of(op.result).dims
        numbers = (
            self.build.splat(n, "f32", dims) for n in (0, -float(np.float16(math.log(scale))))
        )
        second = [self.build.add(block.PackOp, [number], "f32", (), dims) for number in numbers]
        lower = self.build.like(shifted, [*shifted.operands, *second], "f32")
        return self.build.like(power, [lower], tiles_of(op.result).dtype)

    def visit_convolution(self, op: Operation) -> SSAValue | None:
        """A depthwise one may use the matrix unit, as any other does."""
        if not (isinstance(op, block.ReduceAcrossOp) and op.fn.data == "add"):
            return None
        product, tiles = op.source.owner, tiles_of(op.result)
        if function_of(op.source) != "mul" or len(tiles.dims) != 2 or op.result in self.barred:
            return None
        assert isinstance(product, block.MapOp)
        factors = [_unconverted(arg) for arg in product.args]
        is_window = any(_is_window(factor.owner, op.reduced) for factor in factors)
        if not (is_window and self.short.issuperset(factors) and all(map(_is_buffered, factors))):
            return None
        lhs, rhs = sorted(factors, key=_repeats_row)
        operands = [lhs, source_of(rhs) if _repeats_row(rhs) else rhs]
        self.multiplies_windows = True
        return self.build.add(
            block.AccumulateOp, operands, "f32", tiles.axes, tiles.dims, over=op.over
        )

    def visit(self, op: Operation) -> SSAValue | None:
        if op not in self.movable:
            return None
        if not (isinstance(op, block.MapOp | block.ReduceAcrossOp) and self.left):
            return None
        tiles = tiles_of(op.result)
        if tiles.dtype != "f32" or len(tiles.dims) != 2 or self.barred & {op.result, *op.operands}:
            return None
        new = self._eltwise(op) if isinstance(op, block.MapOp) else self._accumulate(op)
        self.left -= new is not None
        return new

    def _narrow(self, op: block.BroadcastOp) -> SSAValue | None:
        """A maximum of bf16 is kept as bf16, so that the unpacker need not change its format."""
        if op.result not in self.short or not isinstance(op.source.owner, block.PoolOp):
            return None
        if _repeats_row(op.result):
            return None
        tiles, repeated = tiles_of(op.result), self.build.like(op, op.operands, "f32")
        packed = self.build.add(block.PackOp, [repeated], "bf16", tiles.axes, tiles.dims)
        return self.build.convert(packed, "f32")

    def _eltwise(self, op: block.MapOp) -> SSAValue | None:
        fn, tiles = op.fn.data, tiles_of(op.result)
        if fn == "mul" and (factor := number_of(op.args[1])) is not None:
            return self._scaled(op, factor)
        if fn not in ("add", "sub", "mul") or any(number_of(arg) is not None for arg in op.args):
            return None
        if fn == "mul" and self.phases < EXACT_PHASES:
            return None
        lhs, rhs = op.args if fn == "sub" else sorted(op.args, key=_repeats_row)
        repeats = isinstance(rhs.owner, block.BroadcastOp) and not self.multiplies
        # A second stage on the matrix unit costs less than one that changes units for each tile.
        chains = self.multiplies or self.multiplies_windows
        chained = chains and isinstance(lhs.owner, block.EltwiseOp)
        if fn != "sub" and chains and isinstance(rhs.owner, block.EltwiseOp):
            lhs, rhs, chained = rhs, lhs, True
        is_ready = _is_buffered(rhs) or (chained and isinstance(rhs.owner, block.EltwiseOp))
        if not (is_ready and (_is_buffered(lhs) or repeats or chained)):
            return None
        rhs = source_of(rhs) if _repeats_row(rhs) else rhs
        return self.build.add(block.EltwiseOp, [lhs, rhs], "f32", tiles.axes, tiles.dims, fn=fn)

    def _scaled(self, op: block.MapOp, factor: float) -> SSAValue | None:
        """A power of two leaves the bits of a product's operand as they are."""
        source, tiles = op.args[0], tiles_of(op.result)
        users = (use.operation for use in op.result.uses)
        packs = [user.result for user in users if isinstance(user, block.PackOp)]
        if not (op.result.has_one_use() and packs and self.phases >= _PHASES_FOR_SUMS):
            return None
        if not all(isinstance(use.operation, block.ContractOp) for use in packs[0].uses):
            return None
        is_loaded = isinstance(_unconverted(source).owner, block.LoadOp) and source in self.short
        if not (is_loaded and math.frexp(factor)[0] == 0.5 and _LEAST_SCALE < factor < 1):
            return None
        number = self.build.splat(factor, "f32", tiles.dims)
        operands = [source, self.build.add(block.PackOp, [number], "bf16", (), tiles.dims)]
        return self.build.add(block.EltwiseOp, operands, "f32", tiles.axes, tiles.dims, fn="mul")

    def _accumulate(self, op: block.ReduceAcrossOp) -> SSAValue | None:
        source, tiles = op.source, tiles_of(op.result)
        if op.fn.data != "add" or self.phases < _PHASES_FOR_SUMS:
            return None
        product = source.owner
        is_product = isinstance(product, block.EltwiseOp) and product.fn.data == "mul"
        if (
            isinstance(product, block.EltwiseOp)
            and is_product
            and source.has_one_use()
            and not product.repeats_row
        ):
            operands = list(product.operands)
        elif _is_buffered(source):
            # What a product also takes is summed as the product sees it, and so is held once.
            packs = [
                use.operation for use in source.uses if isinstance(use.operation, block.PackOp)
            ]
            terms = (
                self.build.like(packs[0], [source], tiles_of(packs[0].results[0]).dtype)
                if packs
                else source
            )
            operands = [terms, self._ones(tiles.dims)]
        else:
            return None
        return self.build.add(
            block.AccumulateOp,
            operands,
            "f32",
            tiles.axes,
            tiles.dims,
            over=op.over,
            per_block=op.per_block,
        )

    def _pool(self, op: block.ReduceWithinOp) -> SSAValue | None:
        transposed = isinstance(op.source.owner, block.TransposeOp)
        reduction, tiles = (
            (source_of(op.source) if transposed else op.source).owner,
            tiles_of(op.result),
        )
        if not isinstance(reduction, block.ReduceAcrossOp) or (reduction.fn.data, tiles.dtype) != (
            "max",
            "f32",
        ):
            return None
        if (
            len(tiles.dims) != 1
            or tiles.dims[0] in reduction.reduced
            or not _is_buffered(reduction.source)
        ):
            return None
        if reduction.source in self.barred:
            return None
        # A maximum that is cut short still bounds its operands, for those who see them so too.
        others = [use.operation for use in reduction.source.uses if use.operation is not reduction]
        alike = all(isinstance(other, block.MATRIX_OPS) for other in others)
        if not (self.fast or alike or op.result in self.short):
            return None
        # The maximum of a row is cut to the format of the ones.
        dtype = "bf16" if op.result in self.short else "f32"
        operands = [reduction.source, self._ones(tiles_of(reduction.source).dims, dtype)]
        return self.build.add(
            block.PoolOp, operands, "f32", tiles.axes, tiles.dims, **reduction.properties
        )

    def _ones(self, dims: tuple[str, ...], dtype: str = "bf16") -> SSAValue:
        return self.build.add(block.PackOp, [self.build.splat(1, "f32", dims)], dtype, (), dims)


def _is_harmless(op: Operation, accuracy: AccuracyAnalysis) -> bool:
    """Whether the bits that the matrix unit would lose in `op` cannot be missed."""
    if isinstance(op, block.ReduceWithinOp):
        return op.result in accuracy.short or op.result in accuracy.coarse
    if isinstance(op, block.MapOp) and accuracy.coarse.issuperset(op.args):
        return True
    # A sum over tiles is f32 in the end, but an add or a multiply of two keeps only 11 bits.
    exact = isinstance(op, block.ReduceAcrossOp)
    return accuracy.may_narrow(op) and (exact or op.results[0] in accuracy.tolerant)


def _unconverted(value: SSAValue) -> SSAValue:
    is_widened = isinstance(op := value.owner, block.MapOp) and is_renaming(op)
    return source_of(value) if is_widened and function_of(value) == "convert" else value


def _is_window(op: object, taps: Collection[str]) -> bool:
    parts = op.access.data.index if isinstance(op, block.LoadOp) else ()
    return any(len(axes := variables([part])) > 1 and axes.keys() & taps for part in parts)


def _repeats_row(value: SSAValue) -> bool:
    op = value.owner
    return (
        isinstance(op, block.BroadcastOp) and tiles_of(op.source).dims == tiles_of(value).dims[1:]
    )


def _is_buffered(value: SSAValue) -> bool:
    op = value.owner
    if isinstance(op, Operation) and is_renaming(op):
        return function_of(value) == "convert" and _is_buffered(source_of(value))
    in_buffer = isinstance(op, block.LoadOp | block.Reduction | block.BroadcastOp)
    in_buffer |= isinstance(op, block.MaskOp | block.PackOp)
    return in_buffer or len({use.operation for use in value.uses}) > 1


@dataclass(frozen=True)
class UseMatrixUnitPass(ModulePass):
    name = "use-matrix-unit"
    precision: str = "default"
    fidelity: str = "hifi4"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE) if self.precision != "highest" else ():
            phases = FIDELITIES[dispatch.fidelity_or(self.fidelity)]
            rewrite = UseMatrixUnit(dispatch, phases, self.precision == "fast")
            rewrite.build.rewrite(rewrite.visit_convolution)
            if rewrite.multiplies or rewrite.multiplies_windows or rewrite.normalises:
                rewrite.build.rewrite(rewrite.visit)
                rewrite.build.rewrite(rewrite.visit_maxima)
                rewrite.build.rewrite(rewrite.visit_scales)
                rewrite.build.rewrite(rewrite.visit_operands)
