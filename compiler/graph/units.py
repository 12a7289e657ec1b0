"""Which graph ops the matrix and vector units cannot do."""

from xdsl.ir import Operation

from ttc.compiler.graph.indexing import Index, names
from ttc.dialects import elements, graph
from ttc.dialects.index import Var, of


def _distinct(index: Index) -> set[str]:
    """The variables whose values can be told from the value of `index`."""
    known: set[str] = set()
    for _ in index:
        for part in index:
            unknown = [atom for atom in part.terms if not set(names([of(atom)])) <= known]
            if len(unknown) == 1 and isinstance(unknown[0], Var):
                known.add(str(unknown[0].key))
    return known


def ordered_dims(op: graph.ScatterOp) -> list[int]:
    """The dimensions along which two updates may meet, and so must be made in order."""
    access = op.access.data
    apart = _distinct(access.index)
    return [n for n, dim in enumerate(access.domain) if dim.extent > 1 and dim.key not in apart]


def is_scalar(op: Operation) -> bool:
    """Whether only the RISC-V cores can do this op."""
    dtypes = [graph.dtype_of(value) for value in (*op.operands, *op.results)]
    if any(elements.BYTES[dtype] == 8 for dtype in dtypes):
        return True
    if isinstance(op, graph.MapOp):
        # The SFPU's remainder subtracts a rounded product, and so fails for large quotients.
        return op.fn.data == "rem" and dtypes[0] in elements.FLOATS
    if isinstance(op, graph.ScatterOp):
        inner = (inner for region in op.combine for inner in region.ops)
        return bool(ordered_dims(op)) or any(map(is_scalar, inner))
    return False
