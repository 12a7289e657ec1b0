"""Leaves out of each reduction the tiles that a mask makes its identity.

Expects dispatches as use-matrix-unit leaves them. Leaves on such a reduction the conditions for a
tile to be `needed`, which then hold for whatever only it uses. An axis along which they vary is
`folded`, so that each core gets long and short rows alike.

Masked scores are those of minus infinity, or those of at most -1e30 if the others come straight
from a product. Their terms in a softmax are zero, if the mask leaves something of every row.

    %1 = block.mask(%s, %place, %bound, %hidden)
    %2 = block.pool "max"(%1, %ones)               =>   block.pool "max"(...) {needed = (i - k)}
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.codegen import transfers
from ttc.compiler.dispatch.builder import dispatches, number_of, upstream
from ttc.dialects import block, elements
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, IteratorType, Unit
from ttc.dialects.index import Access, Expr, Var, of, unproven, var, variables

_HIDDEN = -1e30
Masks = tuple[block.MaskOp, ...]


def _function(op: object) -> str | None:
    return op.fn.data if isinstance(op, block.MapOp | block.EltwiseOp) else None


def _is_conversion(op: Operation) -> bool:
    is_float = tiles_of(op.results[0]).dtype in elements.FLOATS
    return is_float and (isinstance(op, block.PackOp) or _function(op) == "convert")


def _unconverted(value: SSAValue) -> SSAValue:
    op = value.owner
    return (
        _unconverted(op.operands[0]) if isinstance(op, Operation) and _is_conversion(op) else value
    )


def _maxima(value: SSAValue, scores: SSAValue) -> Iterator[block.Reduction]:
    """The maxima of `scores` that `value` is at least."""
    op = _unconverted(value).owner
    if isinstance(op, block.BroadcastOp | block.TransposeOp):
        yield from _maxima(op.source, scores)
    elif isinstance(op, block.DstReduction | block.ReduceWithinOp | block.MapOp):
        for operand in op.operands if op.fn.data == "max" else ():
            if isinstance(op, block.PoolOp | block.ReduceAcrossOp):
                source = operand.owner
                is_padded = isinstance(source, block.MaskOp) and source.value is scores
                yield from [op] * (operand is scores or is_padded)
            else:
                yield from _maxima(operand, scores)


def _is_product(value: SSAValue) -> bool:
    """Whether no tensor or select can have hidden any of it."""

    def operands(op: Operation) -> Sequence[SSAValue]:
        if isinstance(op, block.MaskOp):
            return [op.value, op.fill]
        return () if isinstance(op, block.ContractOp) else op.operands

    ops = (each.owner for each in upstream([value], operands))
    return not any(isinstance(op, block.LoadOp) or _function(op) == "select" for op in ops)


def _passes(mask: block.MaskOp) -> Expr:
    """Not negative for the elements that it keeps."""
    place, bound = mask.place.owner, mask.bound.owner
    assert isinstance(place, block.IndexOp) and isinstance(bound, block.IndexOp)
    return (place.access.data.index[0] - bound.access.data.index[0]).recombined()


def _leaves_something(masks: Masks, axis: str, tiling: transfers.Tiling) -> bool:
    """Whether one element along `axis` passes them all, wherever the other axes are."""
    inside: dict[Hashable, Expr] = {name: var(name, n) for name, (n, _) in tiling.items()}
    conditions, extent = [_passes(mask).substitute(inside) for mask in masks], tiling[axis][0]
    step = Var(axis, extent)
    edges = [
        (of(step) * c.terms[step] - c) * c.terms[step]
        for c in conditions
        if abs(c.terms.get(step, 0)) == 1
    ]
    points: list[dict[Hashable, Expr]] = [
        {axis: at.clamp(0, extent - 1)} for at in (Expr(), Expr(extent - 1), *edges)
    ]
    return any(not unproven(c.substitute(point) for c in conditions) for point in points)


class SkipMasked:
    def __init__(self, dispatch: DispatchOp) -> None:
        self.dispatch, self.tiling = dispatch, dispatch.tiling
        self.hidden: dict[SSAValue, Masks] = {}
        self.zero: dict[SSAValue, Masks] = {}
        """For each value, the masks outside any of which it is so."""
        self.weighted: set[SSAValue] = set()
        """Those that are zero only if another factor is finite."""

    def visit(self, op: Operation) -> None:
        if not op.results or not op.operands:
            return
        [result], first = op.results, op.operands[0]
        if isinstance(op, block.Reduction):
            self._reduction(op)
        elif isinstance(op, block.MaskOp) and (fill := number_of(op.fill)) is not None:
            if fill == -math.inf or (fill <= _HIDDEN and _is_product(first)):
                self.hidden[result] = (*self.hidden.get(first, ()), op)
            elif fill == 0:
                self.zero[result] = (*self.zero.get(first, ()), op)
        elif _is_conversion(op) or isinstance(op, block.TransposeOp):
            for known in (self.hidden, self.zero):
                known[result] = known.get(first, ())
        elif _function(op) == "mul":
            self.zero[result] = sum((self.zero.get(each, ()) for each in op.operands), ())
            if not any(math.isfinite(number_of(each) or math.inf) for each in op.operands):
                self.weighted.add(result)
        elif _function(op) == "exp" and _function(shifted := first.owner) == "sub":
            assert isinstance(shifted, Operation)
            scores, shift = shifted.operands[:2]
            masks = self.hidden.get(scores, ())
            axes = (axis for each in _maxima(shift, scores) for axis in each.reduced)
            if masks and any(_leaves_something(masks, a, self.tiling) for a in axes):
                self.zero[result] = masks
        if not isinstance(op, block.Reduction) and self.weighted.intersection(op.operands):
            self.weighted.add(result)

    def _reduction(self, op: block.Reduction) -> None:
        first = op.operands[0]
        if isinstance(op, block.ContractOp | block.AccumulateOp):
            # The matrix unit has no NaN.
            masks = self.zero.get(first, ()) + self.zero.get(op.rhs, ())
        elif isinstance(op, block.PoolOp | block.ReduceAcrossOp) and op.fn.data == "max":
            masks = self.hidden.get(first, ())
            has_rows = any(_leaves_something(masks, a, self.tiling) for a in op.reduced)
            masks = masks if masks and has_rows else ()
        elif isinstance(op, block.ReduceAcrossOp) and op.fn.data == "add":
            masks = () if first in self.weighted else self.zero.get(first, ())
        else:
            return
        conditions = [c for c in unproven(map(self._touches, masks)) if self._is_band(c, op)]
        axes = set(variables(conditions)).difference(op.reduced)
        if conditions and len(axes) <= 1 and len(variables(conditions)) == len(axes) + 1:
            op.set(needed=Access.over((), conditions))
            remarks.add(self.dispatch.sym_name.data, "tiles that are all masked are skipped")
            for axis in axes.intersection(self.dispatch.axes_of(IteratorType.PARALLEL)):
                self.dispatch.axes[str(axis)].set(folded=True)

    def _touches(self, mask: block.MaskOp) -> Expr:
        """Not negative for the steps at which it keeps anything."""
        bound = mask.bound.owner
        assert isinstance(bound, block.IndexOp)
        return int(mask.greatest.data) - transfers.of_op(bound, self.tiling).offset

    def _is_band(self, condition: Expr, op: block.Reduction) -> bool:
        is_linear = all(isinstance(atom, Var) for atom in condition.terms)
        return is_linear and len(variables([condition]).keys() & set(op.reduced)) == 1


@dataclass(frozen=True)
class SkipMaskedPass(ModulePass):
    name = "skip-masked"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE) if self.opt_level else ():
            skip = SkipMasked(dispatch)
            for inner in dispatch.body.ops:
                skip.visit(inner)
