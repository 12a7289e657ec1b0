"""Decides which functions may take the SFPU's shorter routines.

Expects nests as guard-math leaves them. Leaves an `accuracy` on each function whose value reaches
the results only through bf16, and on the way only meets what does not magnify its error: products,
quotients and sums of one sign. `exp(x) - 1` keeps the accurate routine.

    %1 = program.map "exp"(%0)   =>   %1 = program.map "exp"(%0) {accuracy = "bf16"}
    program.store(%bf16, %1)
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.accuracy import Accuracy
from ttc.compiler.dispatch.builder import nests, precise
from ttc.compiler.dispatch.sfpu import TEMPLATES
from ttc.dialects import program


def _relax(nest: program.NestOp, fast: bool) -> None:
    exact, tolerant = precise(nest), Accuracy(nest).tolerant
    for op in (op for op in nest.body.ops if isinstance(op, program.MapOp)):
        offered = TEMPLATES.get(op.fn.data, {})
        if fast and "fast" in offered:
            op.set(accuracy="fast")
        elif "bf16" in offered and (op.result in tolerant or (fast and op.result not in exact)):
            op.set(accuracy="bf16")


@dataclass(frozen=True)
class RelaxAccuracyPass(ModulePass):
    name = "relax-accuracy"
    precision: str = "default"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for nest in nests(op, "tile") if self.precision != "highest" else ():
            _relax(nest, self.precision == "fast")
