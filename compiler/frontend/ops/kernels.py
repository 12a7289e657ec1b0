"""Calls of kernels that are written in `ttc.lang`."""

from xdsl.dialects.builtin import SymbolRefAttr

from ttc.compiler.frontend import mlir, values
from ttc.compiler.frontend.regions import emit_with_regions
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, nodes_of, regrouped
from ttc.dialects import program
from ttc.runtime.errors import UnsupportedError


@rule("@ttc.kernel")
def _kernel(op: Source, *xs: Value) -> list[Value]:
    """The call carries the kernel as IR. The operands that it updates come first."""
    like = [values.full(shape, 0, dtype) for shape, dtype in op.types]
    aliases = op.get("output_operand_aliases", ())
    for position, alias in enumerate(map(mlir.stablehlo.OutputOperandAlias, aliases)):
        if alias.operand_index != position or alias.output_tuple_indices not in ([], [position]):
            raise UnsupportedError("output_operand_aliases must pair operands and results in order")
    results = emit_with_regions(
        program.LaunchOp,
        nodes_of(xs),
        nodes_of(like),
        (),
        callee=SymbolRefAttr("kernel"),
        in_place=len(aliases) or None,
        definition=getattr(op["backend_config"], "value", "") if "backend_config" in op else "",
    )
    return regrouped(results, like)
