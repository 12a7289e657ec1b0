"""Which graph ops the matrix and vector units cannot do."""

from xdsl.ir import Operation

from ttc.dialects import elements, graph


def ordered_dims(op: graph.ScatterOp) -> list[int]:
    """The dimensions along which two updates may meet, and so must be made in order."""
    if op.unique is not None:
        return []
    access = op.access.data
    apart = graph.distinct(access.index)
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
