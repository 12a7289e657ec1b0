"""Confines a mask to the tiles that it cuts, which for padding is only the last of a row.

Expects dispatches as relax-accuracy leaves them. Leaves `block.mask` for each select of a constant
or a load, whose condition compares the place in a tile with a number that is the same all over the
tile. Where it cuts every tile alike, the comparison is made once. It comes before planning, since a
mask takes fewer DST slots and cycles than a select.

    %2 = block.map "ge"(%place, %bound)
    %3 = block.map "select"(%2, %x, %zero)   =>   %3 = block.mask(%x, %place, %bound, %zero)
"""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.codegen import transfers
from ttc.compiler.dispatch.builder import (
    Builder,
    dispatches,
    function_of,
    is_renaming,
    number_of,
    upstream,
)
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.dialects.index import Expr


def _cuts(places: Expr, bounds: Expr) -> range:
    """The bounds that may part the places of a tile."""
    step = math.gcd(*bounds.terms.values()) or 1
    first, last = max(places.low + 1, bounds.low), min(places.high, bounds.high)
    return range(first + (bounds.constant - first) % step, last + 1, step)


class MaskEdges:
    def __init__(self, dispatch: DispatchOp) -> None:
        self.build = Builder(dispatch)

    def visit(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, block.MapOp) or op.fn.data != "select":
            return None
        condition, value, fill = op.args
        renamed = upstream([fill], lambda each: each.operands if is_renaming(each) else ())
        is_at_hand = any(isinstance(each.owner, block.LoadOp) for each in renamed)
        is_at_hand |= isinstance(fill.owner, block.SplatOp)
        return self._mask(condition, value, fill) if is_at_hand else None

    def _mask(self, condition: SSAValue, value: SSAValue, fill: SSAValue) -> SSAValue | None:
        if function_of(condition) not in ("ge", "and"):
            return None
        assert isinstance(condition.owner, Operation)
        if function_of(condition) == "and":
            first, second = condition.owner.operands
            inner = self._mask(first, value, fill)
            return inner and self._mask(second, inner, fill)
        (place, bound), tiling = condition.owner.operands, self.build.tiling
        if not (isinstance(bound.owner, Operation) and transfers.is_uniform(bound.owner, tiling)):
            return None
        if (number := number_of(place)) is not None:
            places = Expr(int(number))
        elif isinstance(index := place.owner, block.IndexOp):
            if tiles_of(place).axes or index.indices:
                return None
            places = transfers.of_op(index, tiling).offset
        else:
            return None
        assert isinstance(bound.owner, block.IndexOp)
        tiles, bounds = tiles_of(value), transfers.of_op(bound.owner, tiling).offset
        if tiles.axes and len(cuts := _cuts(places, bounds)) == 1:
            place = self.build.map("ge", place, cuts[0])
        operands = [value, place, bound, fill]
        axes = {*tiles.axes, *tiles_of(bound).axes, *tiles_of(fill).axes}
        return self.build.add(
            block.MaskOp,
            operands,
            tiles.dtype,
            axes,
            tiles.dims,
            least=places.low,
            greatest=places.high,
        )


@dataclass(frozen=True)
class MaskEdgesPass(ModulePass):
    name = "mask-edges"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE):
            rewrite = MaskEdges(dispatch)
            rewrite.build.rewrite(rewrite.visit)
