"""Builds graph ops in the place of one that a pass rewrites."""

from collections.abc import Callable, Sequence

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.dialects import graph
from ttc.dialects.graph import Shape
from ttc.dialects.index import Access, Expr, Var, of, unproven
from ttc.dialects.syntax import Op, Property


class Replacement:
    def __init__(self, old: Operation) -> None:
        self.old = old

    def add(
        self,
        kind: type[Op],
        operands: Sequence[SSAValue],
        shape: Shape,
        dtype: str,
        **properties: Property | None,
    ) -> SSAValue:
        op = kind.make(operands, [graph.tensor_type(shape, dtype)], (), **properties)
        op.location = self.old.location
        Rewriter.insert_op(op, InsertPoint.before(self.old))
        return op.results[0]

    def convert(self, value: SSAValue, dtype: str) -> SSAValue:
        if graph.dtype_of(value) == dtype:
            return value
        return self.add(graph.MapOp, [value], graph.shape_of(value), dtype, fn="convert")

    def copy(self, value: SSAValue) -> SSAValue:
        return self.add(graph.CopyOp, [value], graph.shape_of(value), graph.dtype_of(value))

    def view(
        self,
        source: SSAValue,
        shape: Shape,
        index: Callable[[list[Expr]], Sequence[Expr]],
        fill: str | None = None,
    ) -> SSAValue:
        """With `fill`, an index past the end of `source` gives that."""
        domain = tuple(Var(f"d{dim}", size) for dim, size in enumerate(shape))
        at = tuple(index([of(dim) for dim in domain]))
        pairs = zip(at, graph.shape_of(source), strict=True)
        guard = unproven(size - 1 - part for part, size in pairs) if fill else ()
        access, dtype = Access(domain, at, guard), graph.dtype_of(source)
        return self.add(
            graph.ViewOp, [source], shape, dtype, access=access, fill=fill if guard else None
        )

    def finish(self, value: SSAValue) -> None:
        Rewriter.replace_op(
            self.old, [], [self.convert(value, graph.dtype_of(self.old.results[0]))]
        )
