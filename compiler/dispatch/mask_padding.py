"""Keeps the padding of tiles out of reductions.

Expects dispatches, in which the elements past an axis's extent hold anything. Leaves each operand
of a reduction or a contraction holding the reduction's identity there. A load fills its own padding
where it can; other values are masked by a select, never by a product, since padding may be NaN.

    %0 = block.load(%x) {access = <(k: 40) -> (k)>}
      =>   %0 = block.load(%x) {access = <(k: 64) -> (k) if (39 - k)>, fill = "-inf"}
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch import softmax, tile_dims
from ttc.compiler.dispatch.builder import Builder, dispatches, is_renaming, number_of, source_of
from ttc.compiler.graph.indexing import names
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects import block, elements
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.dialects.index import Access, Expr, var

_MANY_TILES = 4


def _keeps_zero(op: object) -> bool:
    if isinstance(op, block.MapOp) and op.fn.data == "mul":
        return 0 < (number_of(op.args[1]) or 0) <= 1
    is_converted = isinstance(op, block.MapOp) and op.fn.data == "convert"
    return is_converted or isinstance(op, block.PackOp | block.TransposeOp)


class MaskPadding:
    def __init__(self, dispatch: DispatchOp) -> None:
        self.build = Builder(dispatch)
        self.masked: dict[tuple[SSAValue, str, frozenset[str]], SSAValue] = {}

    def visit(self, op: Operation) -> None:
        if not isinstance(op, block.Reduction):
            return
        padded = {
            axis: var(axis, extent + -extent % tile_size)
            for axis, (extent, tile_size) in self.build.tiling.items()
            if axis in op.reduced and extent % tile_size
        }
        fn = op.fn.data if isinstance(op, block.ReduceAcrossOp) else "add"
        steps = tile_dims.tiles(op.reduced, self.build.tiling)
        is_alike = tile_dims.tiles(padded, self.build.tiling) == 1 and steps >= _MANY_TILES
        if padded and is_alike and isinstance(op, block.ReduceAcrossOp):
            # Every tile has the same padding, which stays apart until a tile is reduced within.
            uses, total = (
                list(op.result.uses),
                self.build.like(op, op.operands, tiles_of(op.result).dtype),
            )
            masked = self._mask(total, padded, fn)
            for use in uses:
                use.operation.operands[use.index] = masked
        elif padded:
            op.operands = [self._mask(operand, padded, fn) for operand in op.operands]

    def _mask(self, value: SSAValue, padded: dict[str, Expr], fn: str) -> SSAValue:
        if self._fill(value, padded, fn) or (fn == "add" and self._hide(value, padded)):
            return value
        tiles = tiles_of(value)
        if isinstance(value.owner, block.PackOp):
            source = self._mask(value.owner.source, padded, fn)
        else:
            valid = self.build.holds(self._guard(padded), tiles.dims)
            fill = elements.identity(fn, tiles.dtype)
            source = self.build.map("select", valid, value, fill, masks_padding=True)
            self.masked[value, fn, frozenset(padded)] = source
        if not any(isinstance(use.operation, block.ContractOp) for use in value.uses):
            return source
        axes = tiles_of(source).axes
        return self.build.add(block.PackOp, [source], tiles.dtype, axes, tiles.dims)

    def _hide(self, value: SSAValue, padded: dict[str, Expr]) -> bool:
        """Take the terms of a softmax from the masked scores that their maximum has.

        Only a product's will do: the matrix unit cannot tell the least f32 from minus infinity.
        """
        if _keeps_zero(value.owner):
            return self._hide(source_of(value), padded)
        if not softmax.is_term(value):
            return False
        shift = source_of(value).owner
        assert isinstance(shift, block.MapOp)
        product = scores = softmax.unpadded(shift.args[0])
        while _keeps_zero(product.owner):
            product = source_of(product)
        hidden = self.masked.get((scores, "max", frozenset(padded)))
        if hidden is None or not isinstance(product.owner, block.ContractOp):
            return False
        if not softmax.is_at_least(shift.args[1], hidden):
            return False
        shift.operands[0] = hidden
        return True

    def _guard(self, padded: dict[str, Expr]) -> list[Expr]:
        return [self.build.tiling[axis][0] - 1 - index for axis, index in padded.items()]

    def _fill(self, value: SSAValue, padded: dict[str, Expr], fn: str) -> bool:
        """Have the load beneath `value` fill the padding, to which its other users are blind."""
        op, dtype = value.owner, tiles_of(value).dtype
        assert isinstance(op, Operation)
        widens = isinstance(op, block.MapOp) and op.fn.data == "convert" and dtype == "f32"
        if isinstance(op, block.TransposeOp | block.PackOp) or (widens and is_renaming(op)):
            return self._fill(op.operands[0], padded, fn)
        if isinstance(op, block.LoadOp) and tensor_of(op.tensor).block_format:
            # A weight of a product, which the compiler itself pads with zeros.
            return True
        fill = elements.identity(fn, dtype)
        if not isinstance(op, block.LoadOp) or (op.fill is not None and op.fill.data != fill):
            return False
        access = op.access.data
        if not padded.keys() <= set(names(access.exprs)):
            return False
        index = [expr.substitute(dict(padded.items())) for expr in access.index]
        guard = [expr.substitute(dict(padded.items())) for expr in access.guard]
        op.set(access=Access.over(index, guard + self._guard(padded)), fill=fill)
        return True


@dataclass(frozen=True)
class MaskPaddingPass(ModulePass):
    name = "mask-padding"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE):
            rewrite = MaskPadding(dispatch)
            rewrite.build.rewrite(rewrite.visit)
