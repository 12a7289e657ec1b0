"""Which operand of a launch its result may take the place of, as in a residual addition."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ttc.compiler.codegen import transfers
from ttc.dialects import block
from ttc.dialects.dispatch import DispatchOp, IteratorType, Unit
from ttc.dialects.index import variables

_TILE_FOR_TILE = block.MapOp | block.EltwiseOp | block.PackOp | block.StoreOp


def _is_elementwise(op: Operation) -> bool:
    """Whether each tile of `op` goes only to the same tile of a store."""
    todo = [op]
    for each in todo:
        todo += [
            u.operation for value in each.results for u in value.uses if u.operation not in todo
        ]
    return all(isinstance(each, _TILE_FOR_TILE) for each in todo[1:])


def _replaced(dispatch: DispatchOp) -> set[int]:
    stores = [op for op in dispatch.body.ops if isinstance(op, block.StoreOp)]
    if dispatch.unit.data is not Unit.TILE or len(stores) != 1 or dispatch.needed:
        return set()
    [store], parallel = stores, dispatch.axes_of(IteratorType.PARALLEL)
    axes = {name for name, (extent, _) in dispatch.tiling.items() if extent > 1}
    # No other core, and no later trip, may need what the store overwrites.
    is_own = set(variables(store.access.data.index)) == axes.intersection(parallel)
    if not is_own or store.in_place or store.rows or store.indices or store.access.data.guard:
        return set()
    if transfers.of_op(store, dispatch.tiling).mode != "tile":
        return set()

    def is_replaced(tensor: SSAValue) -> bool:
        load = tensor.get_user_of_unique_use()
        if not isinstance(load, block.LoadOp) or load.rows or load.access != store.access:
            return False
        return _is_elementwise(load)

    return {arg.index for arg in dispatch.body.block.args if is_replaced(arg)}


def replaceable(variants: Sequence[DispatchOp]) -> set[int]:
    """The operands of which each tile is read once, before that tile of the result is written."""
    return set.intersection(*map(_replaced, variants))
