"""Turns each fused function into a nest, and decides which axes lie along tiles.

Expects functions of graph ops whose arguments and results have layouts. Leaves a `program.nest`
for each, in which views have become the accesses of loads.

    %0 = graph.reduce "add"(%x) {over = [1]}   =>   %0 = program.load(%x) ... [i0, k0] (i0, k0)
                                                    %1 = program.fold "add"(%0) {over = ["k0"]}
                                                    %2 = program.transpose(%1)
                                                    %3 = program.collapse "add"(%2) ... [i0] (i0)
"""

from collections import Counter
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler.dispatch import tile_dims
from ttc.compiler.dispatch.builder import Fields, Lanes, numbered
from ttc.compiler.dispatch.formula import Formula, Term
from ttc.compiler.graph import indexing
from ttc.dialects import graph, program
from ttc.dialects.program import field_of
from ttc.hardware.cards import CARDS, Card


class Former:
    def __init__(self, nest: program.NestOp, terms: list[Term]) -> None:
        self.fields = Fields(nest)
        self.tiling = self.fields.tiling
        self.values: dict[Term, SSAValue] = {}
        self.uses = Counter(arg for term in terms for arg in term.args)
        self.orders: dict[frozenset[str], Lanes] = {}
        """For each pair of lanes, the order that spares a transpose."""
        for term in reversed(terms):
            if term.kind in ("store", "update"):
                order, _ = tile_dims.best_transfer(term, self.tiling)
                self.orders.setdefault(frozenset(order), order)

    def form(self, term: Term) -> None:
        match term.kind:
            case "load":
                self.values[term] = self._load(term)
            case "map":
                order = self._order(term)
                args = [self._get(arg, order) for arg in term.args]
                self.values[term] = self.fields.map(term.text, *args, dtype=term.dtype)
            case "reduce":
                source = self._get(term.args[0], self._order(term))
                self.values[term] = self._reduce(term.text, source, term.over)
            case "contract":
                self.values[term] = self.fields.convert(self._contract(term), term.dtype)
            case "store" | "update":
                self._store(term)

    def _order(self, term: Term) -> Lanes:
        own = tile_dims.wide(term.axes.union(term.over), self.tiling)
        given = [field_of(self.values[arg]).lanes for arg in term.args if arg in self.values]
        full = list(dict.fromkeys(order for order in given if len(order) == len(own)))
        return full[0] if len(full) == 1 else self.orders.get(frozenset(own), own)

    def _get(self, term: Term, order: Lanes) -> SSAValue:
        match term.kind:
            case "splat":
                return self.fields.splat(term.text, term.dtype, order)
            case "index":
                return self.fields.index(term.index[0], order)
            case "holds":
                return self.fields.holds(term.guard, order)
        return self.fields.fit(self.values[term], order)

    def _load(self, term: Term) -> SSAValue:
        assert term.tensor is not None
        order, _ = tile_dims.best_transfer(term, self.tiling)
        access, indices = numbered(term.index, term.guard, 1)
        operands, fill = [term.tensor, *indices], term.text or None
        return self.fields.add(
            program.LoadOp, operands, term.dtype, term.axes, order, access=access, fill=fill
        )

    def _store(self, term: Term) -> None:
        assert term.tensor is not None
        value = self._get(term.args[0], tile_dims.best_transfer(term, self.tiling)[0])
        access, indices = numbered(term.index, term.guard, 2)
        in_place = 1 if term.kind == "update" else None
        operands = [term.tensor, value, *indices]
        self.fields.insert(program.StoreOp.make(operands, access=access, in_place=in_place))

    def _reduce(self, fn: str, value: SSAValue, over: tuple[str, ...]) -> SSAValue:
        if not over:
            return value
        field = field_of(value)
        kept = set(field.axes).difference(over)
        value = self.fields.add(
            program.FoldOp, [value], field.dtype, kept, field.lanes, fn=fn, over=over
        )
        value = self.fields.fit(value, tuple(sorted(field.lanes, key=lambda a: a not in over)))
        for _ in set(field.lanes).intersection(over):
            value = self.fields.collapse(fn, value)
        return value

    def _contract(self, term: Term) -> SSAValue:
        found = tile_dims.product_lanes(term, self.tiling)
        if found is None:
            order = self._order(term)
            args = [self.fields.convert(self._get(arg, order), "f32") for arg in term.args]
            return self._reduce("add", self.fields.map("mul", *args), term.over)
        (rows, summed, columns), (lhs, rhs) = found, term.args
        if not columns or (self.orders.get(frozenset(rows + columns)) == columns + rows and rows):
            rows, columns, lhs, rhs = columns, rows, rhs, lhs
        order = (summed, *columns)
        if rhs in self.values and field_of(self.values[rhs]).lanes == order[::-1]:
            order = order[::-1]
        operands = [self._operand(lhs, (*rows, summed)), self._operand(rhs, order)]
        return self.fields.add(
            program.ContractOp, operands, "f32", term.axes, rows + columns, over=term.over
        )

    def _operand(self, term: Term, order: Lanes) -> SSAValue:
        value = self._get(term, order)
        # A circular buffer of f32 feeds either the matrix unit or DST, not both.
        shared = term.dtype == "f32" and self.uses[term] > 1
        if isinstance(value.owner, program.LoadOp) and not shared:
            return value
        return self.fields.add(program.PackOp, [value], term.dtype, field_of(value).axes, order)


def form_nest(function: func.FuncOp, card: Card) -> program.NestOp:
    results = graph.yielded(function.body)
    inputs = function.body.block.args
    in_place = isinstance(results[0].owner, graph.ScatterOp)
    body = Block(arg_types=[value.type for value in (*inputs, *(() if in_place else results))])
    formula = Formula(function, list(body.args[len(inputs) :]))
    terms = formula.terms()
    scalar = any(indexing.is_scalar(op) for op in function.body.ops)
    extents = formula.axes.extents
    tiling = {a: (n, 1) for a, n in extents.items()} if scalar else tile_dims.choose(formula, card)
    # A reduction is hoisted out of the loops that come after all of its own axes.
    reductions = Counter(axis for term in terms if term.over for axis in term.axes)
    outputs = sorted(formula.axes.outputs, key=lambda axis: -reductions[axis])
    for axis in dict.fromkeys([*outputs, *tiling]):
        role = "serial" if axis in formula.serial else "outer" if axis in outputs else "reduced"
        extent, width = tiling[axis]
        body.add_op(program.AxisOp.make(axis=axis, extent=extent, width=width, role=role))
    nest = program.NestOp.make(
        regions=[Region(body)],
        sym_name=function.sym_name,
        unit="scalar" if scalar else "tile",
        sources=function.attributes.get("sources"),
    )
    former = Former(nest, terms)
    for term in sorted(terms, key=lambda term: term.kind in ("store", "update")):
        former.form(term)
    former.fields.prune()
    for old, new in zip(inputs, body.args, strict=False):
        old.replace_all_uses_with(new)
    return nest


@dataclass(frozen=True)
class FormLoopsPass(ModulePass):
    name = "form-loops"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in list(op.ops):
            if isinstance(function, func.FuncOp) and function.sym_name.data != "main":
                Rewriter.replace_op(function, form_nest(function, CARDS[self.target]))
