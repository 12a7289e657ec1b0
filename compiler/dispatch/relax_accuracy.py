"""Decides which functions may take the SFPU's shorter routines.

Expects dispatches as guard-math leaves them. Leaves an `accuracy` on each function whose value
reaches the results only through bf16, and on the way only meets what does not magnify its error:
products, quotients and sums of one sign. `exp(x) - 1` keeps the accurate routine.

    %1 = block.map "exp"(%0)   =>   %1 = block.map "exp"(%0) {accuracy = bf16}
    block.store(%bf16, %1)
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.accuracy import AccuracyAnalysis
from ttc.compiler.dispatch.builder import dispatches, precise
from ttc.compiler.dispatch.sfpu import TEMPLATES
from ttc.dialects import block
from ttc.dialects.dispatch import DispatchOp, Unit


def _relax(dispatch: DispatchOp, fast: bool) -> None:
    exact, tolerant = precise(dispatch), AccuracyAnalysis(dispatch).tolerant
    for op in (op for op in dispatch.body.ops if isinstance(op, block.MapOp)):
        offered = TEMPLATES.get(op.fn.data, {})
        if fast and "fast" in offered:
            op.set(accuracy=block.Accuracy.FAST)
        elif "bf16" in offered and (op.result in tolerant or (fast and op.result not in exact)):
            op.set(accuracy=block.Accuracy.BF16)


@dataclass(frozen=True)
class RelaxAccuracyPass(ModulePass):
    name = "relax-accuracy"
    precision: str = "default"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dispatch in dispatches(op, Unit.TILE) if self.precision != "highest" else ():
            _relax(dispatch, self.precision == "fast")
