"""At fast precision, holds in bf16 the tiles that pass between the stages of a dispatch.

Expects dispatches as use-packer leaves them. Leaves `in_bf16` on products, and on the other whole
tiles that go to the matrix unit, unless they reach a result with all their bits. They then pack and
unpack in half the time. Sums of rows keep 32 bits, and so does a maximum of wider values, which
would no longer bound them.

    %1 = block.contract(%a, %b)   =>   %1 = block.contract(%a, %b) {in_bf16}
"""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import dispatches, is_renaming, precise, source_of
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import DispatchOp, Unit

_LONGEST_SUM = 1 << 14  # Each of its blocks rounds the total again.


def _is_narrow(value: SSAValue) -> bool:
    op = value.owner
    if isinstance(op, block.TilizeOp) or (isinstance(op, Operation) and is_renaming(op)):
        return _is_narrow(source_of(value))
    return tiles_of(value).dtype == "bf16" or (isinstance(op, block.ValueOp) and bool(op.in_bf16))


def _is_product(op: Operation, dispatch: DispatchOp) -> bool:
    """Of matrices or of windows, and not the sum of rows that is finished within its tiles."""
    if not isinstance(op, block.PRODUCTS):
        return False
    length = math.prod(dispatch.tiling[axis][0] for axis in op.reduced)
    return length <= _LONGEST_SUM and set(op.reduced).isdisjoint(tiles_of(op.result).dims)


def _narrow(dispatch: DispatchOp) -> None:
    wide, maxima = precise(dispatch), set[SSAValue]()
    for op in dispatch.body.ops:
        if not isinstance(op, block.ValueOp) or tiles_of(value := op.results[0]).dtype != "f32":
            continue
        users = [use.operation for use in value.uses]
        is_vector = len(tiles_of(value).dims) < 2
        passes_on = isinstance(op, block.BroadcastOp | block.TransposeOp)
        if isinstance(op, block.DstReduction) and op.fn.data == "max" and op.operands:
            if not (isinstance(op, block.PoolOp) and _is_narrow(op.source)):
                maxima.add(value)
        elif (is_vector or passes_on) and maxima.intersection(op.operands):
            maxima.add(value)
        if is_vector or value in wide or value in maxima:
            continue
        # The matrix unit cuts a maximum to the format of its ones.
        if any(
            isinstance(u, block.PoolOp) and u.ones is value and not _is_narrow(u.source)
            for u in users
        ):
            continue
        is_multiplied = any(isinstance(user, block.MATRIX_OPS) for user in users)
        if _is_product(op, dispatch) if isinstance(op, block.Reduction) else is_multiplied:
            op.set(in_bf16=not is_renaming(op))


@dataclass(frozen=True)
class NarrowBuffersPass(ModulePass):
    name = "narrow-buffers"
    precision: str = "default"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE) if self.precision == "fast" else ():
            _narrow(dispatch)
