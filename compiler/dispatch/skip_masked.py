"""Leaves out of each reduction the tiles that a mask makes its identity.

Expects dispatches as use-matrix-unit leaves them. Leaves on such a reduction the conditions for a
tile to be `needed`, which then hold for whatever only it uses. An axis along which they vary is
`folded`, so that each core gets long and short rows alike.

Masked scores are those of minus infinity, or those of at most -1e30 if the others come straight
from a product. Their terms in a softmax are zero, if the mask leaves something of every row.
Where that depends on a length, the conditions all hold for a length that leaves nothing.

A store of what follows from a product gets such conditions too, and writes zeros where they fail.
The programs that load its tensor then know of those zeros.

    %1 = block.mask(%s, %place, %bound, %hidden)
    %2 = block.pool "max"(%1, %ones)               =>   block.pool "max"(...) {needed = (i - k)}
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.codegen import transfers
from ttc.compiler.codegen.skipping import linear_axes
from ttc.compiler.dispatch.builder import number_of, upstream
from ttc.compiler.graph.indexing import names
from ttc.compiler.graph.masks import HIDDEN, is_length, leaves_nothing
from ttc.dialects import block, elements, graph
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, IteratorType, Unit, variants
from ttc.dialects.index import Access, Expr, Var, of, reads, unproven, var, variables
from ttc.dialects.program import LaunchOp
from ttc.hardware.formats import TILE

Masks = tuple[block.MaskOp, ...]


def _function(op: object) -> str | None:
    return op.fn.data if isinstance(op, block.MapOp | block.EltwiseOp) else None


def _is_conversion(op: Operation) -> bool:
    is_float = tiles_of(op.results[0]).dtype in elements.FLOATS
    return is_float and (isinstance(op, block.PackOp) or _function(op) == "convert")


def _passes_on(op: Operation) -> bool:
    """Whether it only moves or adds up the elements of its operands."""
    if isinstance(op, block.ReduceAcrossOp | block.ReduceWithinOp):
        return op.fn.data == "add"
    moves = isinstance(op, block.BroadcastOp | block.TransposeOp | block.AccumulateOp)
    return moves or _is_conversion(op)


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
                if operand is scores or is_padded:
                    yield op
            else:
                yield from _maxima(operand, scores)


def _has_floor(value: SSAValue) -> bool:
    op = _unconverted(value).owner
    if isinstance(op, block.BroadcastOp | block.TransposeOp):
        return _has_floor(op.source)
    if not (isinstance(op, block.MapOp) and op.fn.data == "max"):
        return False
    numbers = (number_of(arg) for arg in op.args)
    is_carried = any(isinstance(arg.owner, block.CarryOp) for arg in op.args)
    return is_carried or any(n is not None and math.isfinite(n) for n in numbers)


def _gets_floor(value: SSAValue) -> bool:
    users = (use.operation for use in value.uses)
    return any(
        _gets_floor(op.result)
        if isinstance(op, block.TransposeOp | block.ReduceWithinOp)
        else isinstance(op, block.MapOp) and _has_floor(op.result)
        for op in users
    )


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


def _leaves_nothing(masks: Masks, axis: str, tiling: transfers.Tiling) -> Expr:
    """Zero if one element along `axis` passes them all, wherever the other axes are."""
    inside: dict[Hashable, Expr] = {name: var(name, n) for name, (n, _) in tiling.items()}
    conditions = [_passes(mask).substitute(inside) for mask in masks]
    return leaves_nothing(conditions, Var(axis, tiling[axis][0]))


class SkipMasked:
    def __init__(self, dispatch: DispatchOp, tensors: Mapping[int, tuple[Expr, ...]]) -> None:
        self.dispatch, self.tiling = dispatch, dispatch.tiling
        self.tensors = dict(tensors)
        """For each argument, conditions on the tiles along its dimensions, as in `zero`."""
        self.finite: set[SSAValue] = set()
        """What the matrix unit or the packer made, which have no NaN, and a softmax of that."""
        self.sums: set[SSAValue] = set()
        """The terms of such a softmax, their sums, and products and quotients of those."""
        self.along: set[str] = set()
        """The axes along which a reduction skips."""
        self.hidden: dict[SSAValue, Masks] = {}
        """For each value, the masks outside any of which it is so."""
        self.zero: dict[SSAValue, tuple[Expr, ...]] = {}
        """For each value, conditions on the steps. It is so wherever one is negative."""
        self.weighted: set[SSAValue] = set()
        """Those that are zero only if another factor is finite."""

    def visit(self, op: Operation) -> None:
        if isinstance(op, block.StoreOp):
            self._store(op)
        elif op.results:
            if op.operands:
                self._follow(op)
            self.finite.update(op.results if self._is_finite(op) else ())

    def _follow(self, op: Operation) -> None:
        [result], first = op.results, op.operands[0]
        if isinstance(op, block.LoadOp):
            self._load(op)
        elif isinstance(op, block.Reduction):
            self._reduction(op)
        elif isinstance(op, block.MaskOp) and (fill := number_of(op.fill)) is not None:
            if fill == -math.inf or (fill <= HIDDEN and _is_product(first)):
                self.hidden[result] = (*self.hidden.get(first, ()), op)
            elif fill == 0:
                earlier = () if first in self.weighted else self.zero.get(first, ())
                self.zero[result] = (*earlier, self._touches(op))
                return
        elif _is_conversion(op) or isinstance(op, block.TransposeOp):
            self.hidden[result] = self.hidden.get(first, ())
            self.zero[result] = self.zero.get(first, ())
        elif _function(op) == "mul":
            self.zero[result] = sum((self.zero.get(each, ()) for each in op.operands), ())
            others = (b for a, b in permutations(op.operands) if self.zero.get(a))
            if not self.finite.issuperset(others):
                self.weighted.add(result)
        elif _function(op) == "exp" and _function(shifted := first.owner) == "sub":
            assert isinstance(shifted, Operation)
            scores, shift = shifted.operands[:2]
            axes = (axis for each in _maxima(shift, scores) for axis in each.reduced)
            self.zero[result] = self._shown(scores, axes, _has_floor(shift))
            if self.zero[result] and _is_product(scores):
                self.sums.add(result)
        varying = [each for each in op.operands if number_of(_unconverted(each)) is None]
        keeps = _passes_on(op) or _function(op) in ("mul", "recip")
        # A constant factor could be zero.
        keeps &= _function(op) != "mul" or len(varying) == 2
        if (
            keeps
            and varying
            and self.sums.issuperset(varying)
            and self.finite.issuperset(op.operands)
        ):
            self.sums.add(result)
        if not isinstance(op, block.Reduction) and self.weighted.intersection(op.operands):
            self.weighted.add(result)

    def _is_finite(self, op: Operation) -> bool:
        """But for an overflow."""
        if isinstance(op, block.SplatOp):
            return math.isfinite(number_of(op.result) or 0)
        if isinstance(op, block.ContractOp | block.LoadOp):
            return isinstance(op, block.ContractOp) or bool(self.zero.get(op.result))
        if _function(op) == "exp":
            return op.results[0] in self.sums
        if _function(op) in ("recip", "div"):
            *dividend, divisor = op.operands
            return divisor in self.sums and self.finite.issuperset(dividend)
        is_plain = _function(op) in ("add", "sub", "mul", "neg") or _passes_on(op)
        return is_plain and self.finite.issuperset(op.operands)

    def _dimensions(self, op: block.LoadOp | block.StoreOp) -> dict[str, int]:
        """Those of its tensor that it goes along in whole tiles, by their axes."""
        atoms = enumerate(part.atom for part in op.access.data.index)
        found = {str(atom.key): dim for dim, atom in atoms if isinstance(atom, Var)}
        return {axis: dim for axis, dim in found.items() if self.tiling[axis][1] == TILE}

    def _step(self, axis: str) -> Expr:
        return var(axis, self.dispatch.axes[axis].tile_count)

    def _load(self, op: block.LoadOp) -> None:
        assert isinstance(op.tensor, BlockArgument)
        if op.fill is None or elements.to_number(op.fill.data, tiles_of(op.result).dtype) == 0:
            steps: dict[Hashable, Expr] = {
                d: self._step(a) for a, d in self._dimensions(op).items()
            }
            known = self.tensors.get(op.tensor.index, ())
            usable = (c for c in known if variables([c]).keys() <= steps.keys())
            self.zero[op.result] = tuple(condition.substitute(steps) for condition in usable)

    def _store(self, op: block.StoreOp) -> None:
        assert isinstance(op.tensor, BlockArgument)
        self.tensors.pop(op.tensor.index, None)
        sources = upstream([op.value], lambda each: each.operands)
        is_product = any(isinstance(value.owner, block.ContractOp) for value in sources)
        if op.value in self.weighted or not is_product:
            return
        found, dims = unproven(self.zero.get(op.value, ())), self._dimensions(op)
        axes = linear_axes(found)
        if not axes or len(axes) > 2 or not axes <= dims.keys():
            return
        axis = max(axes, key=lambda each: (each in self.along, dims[each]))
        if conditions := [c for c in found if self._is_band(c, [axis])]:
            op.set(needed=Access.over([self._step(axis)], conditions))
            self._fold(linear_axes(conditions) - {axis})
        shape = graph.shape_of(op.tensor)
        if op.packs_bf16 and not op.in_place and len(list(op.tensor.uses)) == 1:
            steps: dict[Hashable, Expr] = {a: var(d, -(-shape[d] // TILE)) for a, d in dims.items()}
            known = (c.substitute(steps) for c in conditions if not reads([c]))
            self.tensors[op.tensor.index] = tuple(known)

    def _fold(self, axes: set[str]) -> None:
        remarks.add(self.dispatch.sym_name.data, "tiles that are all masked are skipped")
        for axis in axes.intersection(self.dispatch.axes_of(IteratorType.PARALLEL)):
            self.dispatch.axes[axis].set(folded=True)

    def _shown(self, scores: SSAValue, axes: Iterable[str], floored: bool) -> tuple[Expr, ...]:
        """Conditions on the steps. Where one is negative, the scores are below their maximum.

        Minus infinity is below one that is `floored`, even if nothing else is left, unless a
        later mask puts a number in its place.
        """
        masks = self.hidden.get(scores, ())
        lowest = tuple(mask for mask in masks if number_of(mask.fill) == -math.inf)
        if floored and lowest and masks[-len(lowest) :] == lowest:
            return unproven(map(self._touches, lowest))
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
            found = self._shown(first, op.reduced, _gets_floor(op.result))
        elif isinstance(op, block.ReduceAcrossOp) and op.fn.data == "add":
            found = () if first in self.weighted else self.zero.get(first, ())
        else:
            return
        conditions = [c for c in unproven(found) if self._is_band(c, op.reduced)]
        axes = linear_axes(conditions).difference(op.reduced)
        if conditions and len(axes) <= 1 and len(linear_axes(conditions)) == len(axes) + 1:
            op.set(needed=Access.over((), conditions))
            self.along |= linear_axes(conditions) - axes
            self._fold(axes)

    def _touches(self, mask: block.MaskOp) -> Expr:
        """Not negative for the steps at which it keeps anything."""
        bound = mask.bound.owner
        assert isinstance(bound, block.IndexOp)
        return int(mask.greatest.data) - _of_arguments(
            transfers.of_op(bound, self.tiling).offset, bound
        )

    def _is_band(self, condition: Expr, along: Sequence[str]) -> bool:
        rest = [atom for atom in condition.terms if not isinstance(atom, Var)]
        is_linear = all(map(is_length, rest)) and set(along).isdisjoint(names(map(of, rest)))
        return is_linear and len(linear_axes([condition]).intersection(along)) == 1


def _common(launches: Sequence[Sequence[tuple[Expr, ...]]]) -> dict[int, tuple[Expr, ...]]:
    """What is known of each input in every launch."""
    inputs = enumerate(zip(*launches, strict=True))
    return {n: tuple(c for c in each[0] if all(c in rest for rest in each)) for n, each in inputs}


@dataclass(frozen=True)
class SkipMaskedPass(ModulePass):
    name = "skip-masked"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        launches: dict[str, list[LaunchOp]] = {}
        for launch in (each for each in op.walk() if isinstance(each, LaunchOp)):
            launches.setdefault(launch.program_name, []).append(launch)
        programs, known = variants(op), dict[SSAValue, tuple[Expr, ...]]()
        for name in dict.fromkeys([*launches, *programs]) if self.opt_level else ():
            own = launches.get(name, [])
            given = _common([[known.get(value, ()) for value in each.inputs] for each in own])
            for dispatch in (d for d in programs.get(name, ()) if d.unit.data is Unit.TILE):
                skip = SkipMasked(dispatch, given)
                for inner in dispatch.body.ops:
                    skip.visit(inner)
                for launch in own:
                    made = enumerate(launch.outputs[launch.overwritten :], len(launch.inputs))
                    known |= {value: skip.tensors[n] for n, value in made if skip.tensors.get(n)}
