"""Which arguments that are updated in place can stay in the block format that their caller has."""

from collections.abc import Mapping

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue, Use

from ttc.compiler.graph import units
from ttc.compiler.graph.weights import is_matrix
from ttc.dialects import graph
from ttc.dialects.index import Var, variables
from ttc.dialects.program import LaunchOp
from ttc.hardware.formats import TILE


def _replaces_rows(use: Use) -> bool:
    """Rows share no exponent, so each can be written alone."""
    op: Operation = use.operation
    if not isinstance(op, graph.ScatterOp) or use.index or op.regions or len(op.results) > 1:
        return False
    access = op.access.data
    *others, columns = access.index
    is_whole = (
        columns.atom == access.domain[-1] == Var(access.domain[-1].key, _width(op.results[0]))
    )
    return is_whole and access.domain[-1].key not in variables([*others, *access.guard])


def _width(value: SSAValue) -> int:
    return graph.shape_of(value)[-1]


def versions(argument: SSAValue, functions: Mapping[str, func.FuncOp]) -> list[SSAValue]:
    """It and each update of it, if programs only replace its rows and multiply its tiles."""
    shape, found = graph.shape_of(argument), [argument]
    if graph.dtype_of(argument) != "bf16" or len(shape) < 2 or any(n % TILE for n in shape[-2:]):
        return []
    for use in (use for value in found for use in value.uses):
        if isinstance(launch := use.operation, func.ReturnOp):
            continue
        if not isinstance(launch, LaunchOp) or launch.program_name not in functions:
            return []
        is_updated = use.index < launch.overwritten
        body = functions[launch.program_name].body.block
        inner = body.args[use.index]
        if any(map(units.is_scalar, body.ops)):
            return []
        if not all(map(_replaces_rows if is_updated else is_matrix, inner.uses)):
            return []
        found += [launch.outputs[use.index]] if is_updated else []
    return found if len(found) > 1 else []
