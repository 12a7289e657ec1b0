"""Leaves out of each reduction the tiles that a mask makes its identity.

Expects dispatches as use-matrix-unit leaves them. Leaves on such a reduction the conditions for a
tile to be `needed`, which then hold for whatever only it uses. An axis along which they vary is
`folded`, so that each core gets long and short rows alike.

Masked scores are those of minus infinity, or those of at most -1e30 if the others come straight
from a product. Their terms in a softmax are zero, if the mask leaves something of every row.
Where that depends on a length, the conditions all hold for a length that leaves nothing.

    %1 = block.mask(%s, %place, %bound, %hidden)
    %2 = block.pool "max"(%1, %ones)               =>   block.pool "max"(...) {needed = (i - k)}
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.codegen import transfers
from ttc.compiler.codegen.skipping import linear_axes
from ttc.compiler.dispatch.builder import dispatches, number_of, upstream
from ttc.compiler.graph.indexing import names
from ttc.dialects import block, elements
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, IteratorType, Unit
from ttc.dialects.index import Access, Atom, Expr, Read, Var, of, reads, unproven, var, variables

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


def _of_arguments(index: Expr, op: block.IndexOp) -> Expr:
    """`op`'s index, with its reads numbered as the dispatch's arguments."""
    numbers = [tensor.index for tensor in op.indices if isinstance(tensor, BlockArgument)]
    return index.reading(numbers)


def _passes(mask: block.MaskOp) -> Expr:
    """Not negative for the elements that it keeps."""
    place, bound = mask.place.owner, mask.bound.owner
    assert isinstance(bound, block.IndexOp)
    place = place.args[0].owner if isinstance(place, block.MapOp) else place
    first = place.access.data.index[0] if isinstance(place, block.IndexOp) else mask.least.data
    return (first - _of_arguments(bound.access.data.index[0], bound)).recombined()


def _empties(conditions: Iterable[Expr]) -> Expr:
    """Positive if one may be negative somewhere, given the lengths."""
    total = Expr()
    for condition in unproven(conditions):
        lengths = Expr(0, {a: n for a, n in condition.terms.items() if _is_length(a)})
        total -= (lengths + (condition - lengths).low).clamp(-1, 0)
    return total


def _is_length(atom: Atom) -> bool:
    """Whether it depends on the axes only through what it reads."""
    unread = of(atom).substitute({}, lambda key, _: of(Read(key, ())))
    return bool(reads([unread])) and not variables([unread])


def _leaves_nothing(masks: Masks, axis: str, tiling: transfers.Tiling) -> Expr:
    """Zero if one element along `axis` passes them all, wherever the other axes are."""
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
    found = [_empties(c.substitute(point) for c in conditions) for point in points]
    return min(found, key=lambda empty: (empty.high > 0, empty.low > 0, len(empty.terms)))


class SkipMasked:
    def __init__(self, dispatch: DispatchOp) -> None:
        self.dispatch, self.tiling = dispatch, dispatch.tiling
        self.hidden: dict[SSAValue, Masks] = {}
        """For each value, the masks outside any of which it is so."""
        self.zero: dict[SSAValue, tuple[Expr, ...]] = {}
        """For each value, conditions on the steps. It is so wherever one is negative."""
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
                self.zero[result] = (*self.zero.get(first, ()), self._touches(op))
        elif _is_conversion(op) or isinstance(op, block.TransposeOp):
            self.hidden[result] = self.hidden.get(first, ())
            self.zero[result] = self.zero.get(first, ())
        elif _function(op) == "mul":
            self.zero[result] = sum((self.zero.get(each, ()) for each in op.operands), ())
            if not any(math.isfinite(number_of(each) or math.inf) for each in op.operands):
                self.weighted.add(result)
        elif _function(op) == "exp" and _function(shifted := first.owner) == "sub":
            assert isinstance(shifted, Operation)
            scores, shift = shifted.operands[:2]
            axes = (axis for each in _maxima(shift, scores) for axis in each.reduced)
            self.zero[result] = self._shown(scores, axes)
        if not isinstance(op, block.Reduction) and self.weighted.intersection(op.operands):
            self.weighted.add(result)

    def _shown(self, scores: SSAValue, axes: Iterable[str]) -> tuple[Expr, ...]:
        """Conditions on the steps. Where one is negative, the scores are below their maximum."""
        masks = self.hidden.get(scores, ())
        for axis in axes if masks else ():
            if (empty := _leaves_nothing(masks, axis, self.tiling)).low == 0:
                return tuple(c + empty * -c.low for c in unproven(map(self._touches, masks)))
        return ()

    def _reduction(self, op: block.Reduction) -> None:
        first = op.operands[0]
        if isinstance(op, block.ContractOp | block.AccumulateOp):
            # The matrix unit has no NaN.
            found = self.zero.get(first, ()) + self.zero.get(op.rhs, ())
        elif isinstance(op, block.PoolOp | block.ReduceAcrossOp) and op.fn.data == "max":
            found = self._shown(first, op.reduced)
        elif isinstance(op, block.ReduceAcrossOp) and op.fn.data == "add":
            found = () if first in self.weighted else self.zero.get(first, ())
        else:
            return
        conditions = [c for c in unproven(found) if self._is_band(c, op)]
        axes = linear_axes(conditions).difference(op.reduced)
        if conditions and len(axes) <= 1 and len(linear_axes(conditions)) == len(axes) + 1:
            op.set(needed=Access.over((), conditions))
            remarks.add(self.dispatch.sym_name.data, "tiles that are all masked are skipped")
            for axis in axes.intersection(self.dispatch.axes_of(IteratorType.PARALLEL)):
                self.dispatch.axes[axis].set(folded=True)

    def _touches(self, mask: block.MaskOp) -> Expr:
        """Not negative for the steps at which it keeps anything."""
        bound = mask.bound.owner
        assert isinstance(bound, block.IndexOp)
        return int(mask.greatest.data) - _of_arguments(
            transfers.of_op(bound, self.tiling).offset, bound
        )

    def _is_band(self, condition: Expr, op: block.Reduction) -> bool:
        rest = [atom for atom in condition.terms if not isinstance(atom, Var)]
        is_linear = all(map(_is_length, rest)) and set(op.reduced).isdisjoint(names(map(of, rest)))
        return is_linear and len(linear_axes([condition]).intersection(op.reduced)) == 1


@dataclass(frozen=True)
class SkipMaskedPass(ModulePass):
    name = "skip-masked"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE) if self.opt_level else ():
            skip = SkipMasked(dispatch)
            for inner in dispatch.body.ops:
                skip.visit(inner)
