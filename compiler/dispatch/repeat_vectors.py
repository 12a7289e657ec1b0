"""Holds a statistic of each row in whole tiles, where the matrix unit can make it so.

Expects dispatches as narrow-buffers leaves them. A vector lies in a tile's first row, so a row's
maximum or sum takes a transpose to get there, and the SFPU and another transpose to get back. Where
nothing needs the vector itself, this leaves whole tiles whose columns are alike. A sum that scales
a product of the same terms is their product with ones, unless the bits that they lose would show.

    %2 = block.pool "max"(%s, %ones) (i)           %2 = block.pool "max"(%s, %ones) (i, k)
    %3 = block.broadcast(%2) (i, k)           =>   %3 = block.eltwise "add"(%zeros, %2) {column}
    %6 = block.reduce_within "add"(%5) (i)         %6 = block.contract(%terms, %ones) (i, j)
"""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.accuracy import AccuracyAnalysis, is_declared_bf16
from ttc.compiler.dispatch.builder import (
    Builder,
    TileDims,
    dispatches,
    number_of,
    precise,
    source_of,
    upstream,
)
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit

_ELEMENTWISE = block.MapOp | block.MergeOp | block.CarryOp


def _users(value: SSAValue) -> list[Operation]:
    return [use.operation for use in value.uses]


def _is_vector(value: SSAValue) -> bool:
    return len(tiles_of(value).dims) == 1


def _broadcasts(start: SSAValue) -> list[block.BroadcastOp]:
    """Those in which the vector ends, if only functions of it alone lie on the way."""
    found, ends = [start], []
    for op in (op for value in found for op in _users(value)):
        if isinstance(op, block.BroadcastOp):
            ends.append(op)
        elif not isinstance(op, _ELEMENTWISE):
            return []
        elif op.result not in found:
            found.append(op.result)
    owners = (value.owner for value in found[1:] if isinstance(value.owner, Operation))
    is_alone = all(x in found or number_of(x) is not None for op in owners for x in op.operands)
    return ends if is_alone else []


def _unpacked(value: SSAValue) -> SSAValue:
    return source_of(value) if isinstance(value.owner, block.PackOp) else value


def _merged(value: SSAValue) -> SSAValue:
    """The total of which `value` may be one block's share."""
    merges = (op for op in _users(value) if isinstance(op, block.MergeOp) and op.args[0] is value)
    return next((op.result for op in merges), value)


def _products(total: block.Reduction) -> Iterator[tuple[block.ContractOp, SSAValue]]:
    """Those of the terms that `total` adds up, over the same steps, each with that operand."""
    if isinstance(total, block.AccumulateOp):
        is_sum = number_of(_unpacked(total.rhs)) == 1
    else:
        is_sum = isinstance(total, block.ReduceAcrossOp) and total.fn.data == "add"
    terms = _unpacked(total.operands[0])
    packs = (op for op in _users(terms) if isinstance(op, block.PackOp) and op.relu is None)
    for pack in packs if is_sum else ():
        for op in _users(pack.result):
            alike = isinstance(op, block.ContractOp) and op.per_block == total.per_block
            if alike and isinstance(op, block.ContractOp) and {*op.reduced} == {*total.reduced}:
                yield op, pack.result


class RepeatVectors:
    def __init__(self, dispatch: DispatchOp, fast: bool) -> None:
        self.build, self.precise = Builder(dispatch), precise(dispatch)
        self.accuracy, self.fast = AccuracyAnalysis(dispatch), fast
        self.whole: dict[SSAValue, SSAValue] = {}
        """For a vector, the tiles that repeat it."""

    def visit(self, op: Operation) -> SSAValue | None:
        known = [self.whole[value] for value in op.operands if value in self.whole]
        if known and isinstance(op, block.BroadcastOp):
            if op.in_bf16 and isinstance(op.source.owner, block.PoolOp):
                assert isinstance(known[0].owner, block.ValueOp)
                known[0].owner.set(in_bf16=True)
            return self._named(known[0], tiles_of(op.result).dims)
        if known and isinstance(op, _ELEMENTWISE):
            dims = tiles_of(known[0]).dims
            operands = [self.whole.get(x) or self.build.fit(x, dims) for x in op.operands]
            self.whole[op.result] = self._again(op, operands, dims)
        elif isinstance(op, block.PoolOp):
            self._maximum(op)
        elif isinstance(op, block.ReduceWithinOp) and op.fn.data == "add":
            self._sum(op)
        return None

    def _again(
        self, op: block.MapOp | block.Reduction, operands: list[SSAValue], dims: TileDims
    ) -> SSAValue:
        tiles = tiles_of(op.result)
        return self.build.add(type(op), operands, tiles.dtype, tiles.axes, dims, **op.properties)

    def _named(self, value: SSAValue, dims: TileDims) -> SSAValue:
        tiles = tiles_of(value)
        if tiles.dims == dims:
            return value
        return self.build.add(block.RenameOp, [value], tiles.dtype, tiles.axes, dims)

    def _constant(self, number: int, dims: TileDims) -> SSAValue:
        return self.build.add(
            block.PackOp, [self.build.splat(number, "f32", dims)], "bf16", (), dims
        )

    def _maximum(self, op: block.PoolOp) -> None:
        """It has no more bits than the matrix unit keeps."""
        tiles, dims, ends = tiles_of(op.result), tiles_of(op.source).dims, _broadcasts(op.result)
        firsts = {dims[:1], *(tiles_of(end.result).dims[:1] for end in ends)}
        if ends and firsts == {tiles.dims}:
            operands = [self._constant(0, dims), self._again(op, list(op.operands), dims)]
            self.whole[op.result] = self.build.add(
                block.EltwiseOp, operands, "f32", tiles.axes, dims, fn="add", column=True
            )

    def _may_lose_bits(self, terms: SSAValue, ends: list[block.BroadcastOp]) -> bool:
        if self.fast or terms in self.accuracy.short or is_declared_bf16(terms):
            return True
        sources = (end.source for end in ends)
        after = upstream(sources, lambda op: op.operands if isinstance(op, block.MapOp) else ())
        maps = (value.owner for value in after if isinstance(value.owner, block.MapOp))
        is_kept = all(map(self.accuracy.keeps_relative_error, maps))
        return is_kept and terms in self.accuracy.never_negative

    def _sum(self, op: block.ReduceWithinOp) -> None:
        turned = isinstance(op.source.owner, block.TransposeOp)
        last = (source_of(op.source) if turned else op.source).owner
        merge = last if isinstance(last, block.MergeOp) and len(last.args) == 2 else None
        total = merge.args[0].owner if merge else last
        if not (isinstance(total, block.Reduction) and _is_vector(op.result)):
            return
        if op.result in self.precise or not (ends := _broadcasts(op.result)):
            return
        if isinstance(total, block.ReduceAcrossOp) and not self._may_lose_bits(total.source, ends):
            return
        for product, terms in _products(total):
            scaled, dims = _merged(product.result), tiles_of(product.result).dims
            users = (user for end in ends for user in _users(end.result))
            if len(dims) != 2 or not all(_scales(user, scaled) for user in users):
                continue
            operands = [
                value if value is terms else self._constant(1, tiles_of(value).dims)
                for value in product.operands
            ]
            properties = total.properties | {"fn": None, "in_bf16": None}
            axes = tiles_of(op.result).axes
            whole = self.build.add(block.ContractOp, operands, "f32", axes, dims, **properties)
            if merge:
                assert isinstance(scaled.owner, block.MergeOp)
                whole = self._again(merge, [whole, scaled.owner.args[1]], dims)
            self.whole[op.result] = whole
            return


def _scales(op: Operation, value: SSAValue) -> bool:
    fn = op.fn.data if isinstance(op, block.MapOp | block.EltwiseOp) else None
    return fn in ("mul", "div") and value in op.operands


@dataclass(frozen=True)
class RepeatVectorsPass(ModulePass):
    name = "repeat-vectors"
    precision: str = "default"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE) if self.precision != "highest" else ():
            rewrite = RepeatVectors(dispatch, self.precision == "fast")
            rewrite.build.rewrite(rewrite.visit)
