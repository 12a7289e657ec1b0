"""Gives each DST slot its number.

Expects compute kernels with `tile.slot`, of which the schedule has kept few enough alive at once by
spilling to circular buffers. Leaves numbers in their place. A kernel that needs more than half of
DST gets all of it, `dst_full_sync`, and then packing no longer overlaps with math.

    %a = tile.slot() : i32
    tile.copy_tile(%cb, 0, %a)   =>   tile.copy_tile(%cb, 0, 0)
"""

import itertools
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.dialects import program, tile
from ttc.dialects.calls import ExprOp, as_value
from ttc.hardware.cards import CARDS


def _assign(kernel: program.KernelOp) -> int:
    """Return how many slots it takes."""
    ops = list(kernel.walk())
    positions = {op: position for position, op in enumerate(ops)}
    busy_until: dict[int, int] = {}
    numbers: dict[SSAValue | None, int] = {}
    for position, op in enumerate(ops):
        if isinstance(op, tile.SlotOp):
            [slot] = op.results
            number = next(n for n in itertools.count() if busy_until.get(n, -1) < position)
            ends = (positions[_last_op(use.operation, op)] for use in slot.uses)
            busy_until[number], numbers[slot] = max(ends, default=position), number
        elif isinstance(op, ExprOp) and any(operand in numbers for operand in op.operands):
            op.args = [numbers.get(as_value(arg), arg) for arg in op.args]
    for op in ops:
        if isinstance(op, tile.SlotOp):
            Rewriter.erase_op(op)
    return len(busy_until)


def _last_op(user: Operation, definition: Operation) -> Operation:
    """A slot that a loop uses is needed until the loop's end."""
    assert definition.parent is not None
    return list((definition.parent.find_ancestor_op_in_block(user) or user).walk())[-1]


@dataclass(frozen=True)
class AssignDstPass(ModulePass):
    name = "assign-dst"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for definition, kernel in program.compute_kernels(op):
            if _assign(kernel) > definition.dst_tiles(CARDS[self.target]) // 2:
                definition.set(dst_full_sync=True)
