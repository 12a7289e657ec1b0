"""Moves the tiles of row-major tensors as whole rows, which compute turns into tiles and back.

Expects dispatches as use-packer leaves them. Leaves `rows` on each load and store whose tiles'
columns lie side by side in its tensor, with a `block.tilize` after it or a `block.untilize` before.
A request then takes a row of several tiles, where it would have taken 16 elements.

    %0 = block.load(%x)   =>   %r = block.load(%x) {rows}
                               %0 = block.tilize(%r)
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.codegen import transfers
from ttc.compiler.dispatch.builder import Builder, dispatches, is_renaming, upstream
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit


class TilizeRows:
    def __init__(self, dispatch: DispatchOp) -> None:
        self.build = Builder(dispatch)

    def visit(self, op: Operation) -> SSAValue | None:
        if not isinstance(op, block.LoadOp | block.StoreOp) or op.rows is not None:
            return None
        if transfers.of_op(op, self.build.tiling, may_tilize=True).mode != "rows":
            return None
        if isinstance(op, block.StoreOp):
            op.operands[1] = self._add(block.UntilizeOp, self._buffered(op.value))
            op.set(rows=True)
            return None
        tiles = tiles_of(op.result)
        op.set(rows=True)
        rows = self.build.like(op, op.operands, tiles.dtype)
        return self._add(block.TilizeOp, rows)

    def _buffered(self, value: SSAValue) -> SSAValue:
        """A number that is the same all over a tile would never be in a circular buffer."""
        renamed = upstream([value], lambda op: op.operands if is_renaming(op) else ())
        if not any(isinstance(v.owner, block.SplatOp | block.IndexOp) for v in renamed):
            return value
        tiles = tiles_of(value)
        return self.build.add(block.PackOp, [value], tiles.dtype, tiles.axes, tiles.dims)

    def _add(self, kind: type[block.ReorderOp], source: SSAValue) -> SSAValue:
        """Two stores of one value may differ in the length of their rows, so each has its own."""
        self.build.insert(op := kind.make([source], [source.type]))
        return op.result


@dataclass(frozen=True)
class TilizeRowsPass(ModulePass):
    name = "tilize-rows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE):
            rewrite = TilizeRows(dispatch)
            rewrite.build.rewrite(rewrite.visit)
