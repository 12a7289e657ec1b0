"""A fused function as a formula: each stored element in terms of loaded ones, with views gone."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from xdsl.dialects import func
from xdsl.ir import BlockArgument, Operation, SSAValue

from ttc.compiler.graph import indexing, units
from ttc.compiler.graph.indexing import Axes, Index, names
from ttc.dialects import graph
from ttc.dialects.index import Expr, delinearize, unproven, var
from ttc.dialects.syntax import require
from ttc.runtime.layout import default_layout, squeezed

Kind = Literal[
    "splat",
    "index",
    "holds",
    "load",
    "map",
    "reduce",
    "contract",
    "scan",
    "exchange",
    "store",
    "update",
]


@dataclass(frozen=True, eq=False)
class Term:
    kind: Kind
    dtype: str
    args: tuple["Term", ...] = ()
    text: str = ""
    """The function, the literal, or a load's fill."""
    tensor: SSAValue | None = None
    index: Index = ()
    guard: Index = ()
    over: tuple[str, ...] = ()
    op: Operation | None = None
    """The graph's, where its properties carry over."""
    axes: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        axes = frozenset(names(self.index + self.guard)).union(*(arg.axes for arg in self.args))
        object.__setattr__(self, "axes", axes.difference(self.over))


class Formula:
    def __init__(self, function: func.FuncOp, outputs: list[SSAValue]) -> None:
        """`outputs` are the tensors to store the function's results in."""
        self.axes = Axes()
        self.serial: set[str] = set()
        self._terms: dict[tuple[SSAValue, Index], Term] = {}
        self._loads: dict[Hashable, Term] = {}
        """Several views can come to one load, whose users must all be known."""
        self._ops = list(function.body.ops)
        self._reductions: dict[tuple[Operation, Index], tuple[list[Index], list[str]]] = {}
        results = graph.yielded(function.body)
        if isinstance(scatter := results[0].owner, graph.ScatterOp):
            self.stores = self._scatter(scatter, results[len(scatter.outputs) :], outputs)
            return
        shape = squeezed(graph.shape_of(outputs[0]))
        heavy = any(isinstance(op, graph.ReduceOp | graph.ContractOp) for op in function.body.ops)
        whole_results = [x for x in results if squeezed(graph.shape_of(x)) == shape]
        heavy |= len(whole_results) < len(results)
        by_tiles = heavy or any(isinstance(op, indexing.TILE_OPS) for op in self._ops)
        by_tiles |= isinstance(copy := results[0].owner, graph.CopyOp) and bool(copy.row_major)
        if default_layout(shape) == "row_major" and shape and not by_tiles:
            index = tuple(delinearize(self.axes.index([math.prod(shape)])[0], shape))
        else:
            whole = self.axes.index(graph.shape_of(results[0]), results[0])
            index = tuple(part for part in whole if part.terms)
        indices = {result: _spread(index, graph.shape_of(result)) for result in whole_results}
        demands = self._name_reductions(indices.items()) if heavy else {}
        for result in (result for result in results if result not in indices):
            own = [at for at in demands[result] if set(names(at)) <= set(self.axes.outputs)]
            require(bool(own), "a smaller result must be on the way to the first")
            indices[result] = own[0]
        self.stores = self._stores(results, [indices[result] for result in results], outputs)

    def _name_reductions(
        self, wanted: Iterable[tuple[SSAValue, Index]]
    ) -> dict[SSAValue, dict[Index, None]]:
        """Go from last to first as fuse-ops did, so that the same reductions share their axes.

        Return the places at which each value is needed.
        """
        demands: dict[SSAValue, dict[Index, None]] = defaultdict(dict)
        for value, index in wanted:
            demands[value][index] = None
        for op in reversed(self._ops):
            for index in demands[op.results[0]] if op.results else ():
                indices = [index] * len(op.operands)
                if isinstance(op, indexing.HEAVY_OPS):
                    indices = self._reduction(op, index)[0]
                elif isinstance(op, graph.ViewOp):
                    indices = [indexing.follow(op, index)[0]]
                for operand, at in zip(op.operands, indices, strict=False):
                    demands[operand][at] = None
        return demands

    def _reduction(
        self, op: graph.ReduceOp | graph.ContractOp, index: Index
    ) -> tuple[list[Index], list[str]]:
        if (op, index) not in self._reductions:
            self._reductions[op, index] = indexing.reduction(op, index, self.axes)
        return self._reductions[op, index]

    def terms(self) -> list[Term]:
        """Every term that a store needs, operands first."""
        found: dict[Term, None] = {}

        def visit(term: Term) -> None:
            if term not in found:
                for arg in term.args:
                    visit(arg)
                found[term] = None

        for store in self.stores:
            visit(store)
        return list(found)

    def join(self, outer: str, inner: str) -> None:
        """Make `inner` run over both axes."""
        extent = self.axes.extents[inner]
        self.axes.extents[inner] *= self.axes.extents.pop(outer)
        self.axes.outputs = [axis for axis in self.axes.outputs if axis != outer]
        both = var(inner, self.axes.extents[inner])
        values: dict[Hashable, Expr] = {outer: both // extent, inner: both % extent}
        new: dict[Term, Term] = {}
        for term in self.terms():
            new[term] = replace(
                term,
                args=tuple(new[arg] for arg in term.args),
                index=tuple(part.substitute(values) for part in term.index),
                guard=tuple(part.substitute(values) for part in term.guard),
                over=tuple(axis for axis in term.over if axis != outer),
            )
        self.stores = [new[store] for store in self.stores]

    def _scatter(
        self, op: graph.ScatterOp, results: Sequence[SSAValue], outputs: list[SSAValue]
    ) -> list[Term]:
        """Its program may have other `results`, with the shape of its updates."""
        point = self.axes.index(graph.shape_of(op.updates[0]))
        indices = [_spread(point, graph.shape_of(result)) for result in results]
        if results:
            self._name_reductions([(op.updates[0], point), *zip(results, indices, strict=True)])
        index, guard = indexing.follow(op, point)
        self.serial = set(names(point[dim] for dim in units.ordered_dims(op)))
        values = [self.term(update, point) for update in op.updates]
        for region in op.combine:
            old = [self.term(target, index) for target in op.targets]
            for arg, term in zip(region.block.args, old + values, strict=True):
                self._terms[arg, ()] = term
            values = [self.term(value, ()) for value in graph.yielded(region)]
        return [
            Term("update", value.dtype, (value,), tensor=target, index=index, guard=guard)
            for target, value in zip(op.targets, values, strict=True)
        ] + self._stores(results, indices, outputs)

    def _stores(
        self, results: Sequence[SSAValue], indices: Sequence[Index], outputs: list[SSAValue]
    ) -> list[Term]:
        terms = map(self.term, results, indices)
        return [
            Term("store", term.dtype, (term,), tensor=tensor, index=at)
            for term, at, tensor in zip(terms, indices, outputs, strict=True)
        ]

    def term(self, value: SSAValue, index: Index) -> Term:
        if (value, index) not in self._terms:
            term = self._build(value, index)
            if term.kind == "load":
                key = term.tensor, term.index, term.guard, term.text
                term = self._loads.setdefault(key, term)
            self._terms[value, index] = term
        return self._terms[value, index]

    def _build(self, value: SSAValue, index: Index) -> Term:
        dtype = graph.dtype_of(value)
        match op := value.owner:
            case graph.ConstantOp():
                return Term("splat", dtype, text=op.value.data)
            case graph.IotaOp():
                return Term("index", dtype, index=indexing.follow(op, index)[0])
            case graph.MapOp():
                args = tuple([self.term(arg, index) for arg in op.args])
                return Term("map", dtype, args, op.fn.data)
            case graph.CopyOp():
                return self.term(op.source, index)
            case graph.ViewOp():
                index, guard = indexing.follow(op, index)
                # No budget bounds a chain of views, so it must not be followed by recursion.
                while not guard and isinstance(inner := op.source.owner, graph.ViewOp):
                    op, (index, guard) = inner, indexing.follow(inner, index)
                source = self.term(op.source, index)
                return _guarded(source, guard, op.fill.data) if guard and op.fill else source
            case graph.ReduceOp():
                [index], over = self._reduction(op, index)
                source = self.term(op.source, index)
                return Term("reduce", dtype, (source,), op.fn.data, over=tuple(over))
            case graph.ContractOp():
                indices, over = self._reduction(op, index)
                args = tuple(map(self.term, op.operands, indices))
                return Term("contract", dtype, args, over=tuple(over))
            case graph.ScanOp():
                return Term("scan", dtype, (self.term(op.source, index),), index=index, op=op)
            case graph.ExchangeOp():
                descends = Term("index", "i32", index=indexing.follow(op, index)[0])
                args = self.term(op.source, index), descends
                return Term("exchange", dtype, args, index=index, op=op)
        require(isinstance(value, BlockArgument), "a program holds an op that cannot be fused")
        # An index beyond a size of 1 may give anything, and must not move the one element.
        pairs = zip(index, graph.shape_of(value), strict=True)
        index = tuple(part if size > 1 else Expr() for part, size in pairs)
        return Term("load", dtype, tensor=value, index=index)


def _spread(index: Index, shape: graph.Shape) -> Index:
    """The same index into a tensor that has other dimensions of size 1."""
    parts = (part for part in index if part.terms)
    return tuple(Expr() if size == 1 else next(parts) for size in shape)


def _guarded(term: Term, guard: Index, fill: str) -> Term:
    if (term.kind, term.dtype, term.text, fill) == ("splat", "i1", "1", "0"):
        return Term("holds", "i1", guard=guard)
    if term.kind == "load" and (not term.guard or term.text == fill):
        return replace(term, guard=unproven(term.guard + guard), text=fill)
    args = (Term("holds", "i1", guard=guard), term, Term("splat", term.dtype, text=fill))
    return Term("map", term.dtype, args, "select")
