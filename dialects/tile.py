"""The `tile` dialect: Metalium's compute calls, which work on tiles in the DST registers."""

from xdsl.dialects.builtin import i32
from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition

from ttc.dialects.calls import ExprOp, op_classes
from ttc.dialects.syntax import require


@irdl_op_definition
class SlotOp(ExprOp):
    """A slot of DST that has no number yet. It lasts until its last use."""

    name = "tile.slot"

    def verify_(self) -> None:
        require(not self.args and self.result_types == (i32,), "a slot is one i32")


def dialect() -> Dialect:
    return Dialect("tile", [SlotOp, *op_classes("tile")])
