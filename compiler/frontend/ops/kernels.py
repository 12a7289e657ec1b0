"""Calls of kernels that are written in `ttc.lang`."""

from ttc.compiler.frontend import builder, values
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, nodes_of, regrouped
from ttc.dialects import program


@rule("@ttc.kernel")
def _kernel(op: Source, *xs: Value) -> list[Value]:
    """The call carries the kernel as IR. The operands that it updates come first."""
    like = [values.full(shape, 0, dtype) for shape, dtype in op.types]
    updated = len(op["output_operand_aliases"]) if "output_operand_aliases" in op else 0
    results = builder.emit_with_regions(
        program.LaunchOp,
        nodes_of(xs),
        nodes_of(like),
        (),
        callee="",
        in_place=updated or None,
        definition=getattr(op["backend_config"], "value", "") if "backend_config" in op else "",
    )
    return regrouped(results, like)
