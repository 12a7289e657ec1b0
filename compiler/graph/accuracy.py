"""Which values of the graph reach a result other than through bf16, and what products lose."""

from xdsl.ir import Block, SSAValue

from ttc.compiler.graph.regroup import Compute
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of
from ttc.hardware.formats import EXACT_PHASES, FIDELITIES


def has_lossy_products(precision: str, fidelity: str) -> bool:
    """Whether they may keep fewer bits than bf16 operands have."""
    return precision == "fast" or FIDELITIES[fidelity] < EXACT_PHASES


def precise(block: Block) -> set[SSAValue]:
    """Those that leave the block with all their bits, or decide an integer, and their sources."""
    found: set[SSAValue] = set()
    for op in reversed(list(block.ops)):
        passes_on = isinstance(op, Compute | graph.ViewOp | graph.CopyOp)
        if (
            not passes_on
            or op.results[0] in found
            or dtype_of(op.results[0]) not in ("bf16", "f32")
        ):
            operands = (value for inner in op.walk() for value in inner.operands)
            found.update(value for value in operands if dtype_of(value) != "bf16")
    return found
