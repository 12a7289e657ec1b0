"""Turns each fused function into a dispatch, and decides which axes lie along tiles.

Expects functions of graph ops whose arguments and results have layouts. Leaves a `dispatch.func`
for each, in which views have become the accesses of loads. Where other tile dims may be as quick,
they make a `variant_of` it, and planning keeps one.

    %0 = graph.reduce "add"(%x) {over = [1]}   =>   %0 = block.load(%x) ... (i0, k0)
                                                    %1 = block.reduce_across "add"(%0)
                                                    %2 = block.transpose(%1)
                                                    %3 = block.reduce_within "add"(%2) ... (i0)
"""

from collections import Counter
from dataclasses import dataclass
from itertools import compress

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler.codegen.transfers import Tiling
from ttc.compiler.dispatch import tile_dims
from ttc.compiler.dispatch.builder import Builder, TileDims, numbered
from ttc.compiler.dispatch.formula import Formula, Term
from ttc.compiler.graph import units
from ttc.compiler.graph.indexing import names
from ttc.dialects import block, graph
from ttc.dialects.block import tiles_of
from ttc.dialects.dispatch import AxisOp, DispatchOp, IteratorType, Unit
from ttc.dialects.program import LaunchOp
from ttc.dialects.syntax import erase_unused
from ttc.hardware.cards import CARDS, Card


class FormDispatch:
    def __init__(self, dispatch: DispatchOp, terms: list[Term]) -> None:
        self.build = Builder(dispatch)
        self.tiling = self.build.tiling
        self.parallel = set(dispatch.axes_of(IteratorType.PARALLEL))
        self.values: dict[Term, SSAValue] = {}
        self.uses = Counter(arg for term in terms for arg in term.args)
        self.orders: dict[frozenset[str], TileDims] = {}
        """For each pair of tile dims, the order that spares a transpose."""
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
                self.values[term] = self.build.map(term.text, *args, dtype=term.dtype)
            case "reduce":
                source = self._get(term.args[0], self._order(term))
                self.values[term] = self._reduce(term.text, source, term.over)
            case "contract":
                self.values[term] = self.build.convert(self._contract(term), term.dtype)
            case "scan":
                self.values[term] = self._scan(term)
            case "exchange":
                self.values[term] = self._exchange(term)
            case "store" | "update":
                self._store(term)

    def _order(self, term: Term) -> TileDims:
        own = tile_dims.wide(term.axes.union(term.over), self.tiling)
        spared = Counter[TileDims]()
        for tiles in (tiles_of(self.values[arg]) for arg in term.args if arg in self.values):
            if len(tiles.dims) == len(own):
                # Cores divide the parallel axes, and each takes all of the others.
                count = tile_dims.tiles(set(tiles.axes) - self.parallel, self.tiling)
                spared[tiles.dims] = max(spared[tiles.dims], count)
        most = [order for order, count in spared.items() if count == max(spared.values())]
        return most[0] if len(most) == 1 else self.orders.get(frozenset(own), own)

    def _get(self, term: Term, order: TileDims) -> SSAValue:
        match term.kind:
            case "splat":
                return self.build.splat(term.text, term.dtype, order)
            case "index":
                return self.build.index(term.index[0], order)
            case "holds":
                return self.build.holds(term.guard, order)
        return self.build.fit(self.values[term], order)

    def _load(self, term: Term) -> SSAValue:
        assert term.tensor is not None
        order, transfer = tile_dims.best_transfer(term, self.tiling)
        if len(order) == 2 and transfer.repeats_row:
            order = order[1:]
        access, indices = numbered(term.index, term.guard, 1)
        operands, fill = [term.tensor, *indices], term.text or None
        return self.build.add(
            block.LoadOp, operands, term.dtype, term.axes, order, access=access, fill=fill
        )

    def _store(self, term: Term) -> None:
        assert term.tensor is not None
        value = self._get(term.args[0], tile_dims.best_transfer(term, self.tiling)[0])
        access, indices = numbered(term.index, term.guard, 2)
        in_place = term.kind == "update"
        operands = [term.tensor, value, *indices]
        self.build.insert(block.StoreOp.make(operands, access=access, in_place=in_place))

    def _scan(self, term: Term) -> SSAValue:
        assert isinstance(term.op, graph.ScanOp)
        along = names([term.index[term.op.dim.data]])
        order = tuple(sorted(names(term.index[-2:]), key=lambda axis: axis not in along))
        source = self._get(term.args[0], order)
        return self.build.add(block.ScanOp, [source], term.dtype, tiles_of(source).axes, order)

    def _exchange(self, term: Term) -> SSAValue:
        assert isinstance(term.op, graph.ExchangeOp)
        (source, descends), order = term.args, self._order(term)
        operands = [self._get(source, order), self.build.uniform(descends.index[0], order)]
        *words, along = names(term.index[:2])
        return self.build.add(
            block.ExchangeOp,
            operands,
            term.dtype,
            term.axes,
            order,
            along=along,
            words=words[0] if words else None,
            distance=term.op.distance,
            keys=term.op.keys,
        )

    def _reduce(self, fn: str, value: SSAValue, over: tuple[str, ...]) -> SSAValue:
        if not over:
            return value
        tiles = tiles_of(value)
        kept = set(tiles.axes).difference(over)
        value = self.build.add(
            block.ReduceAcrossOp, [value], tiles.dtype, kept, tiles.dims, fn=fn, over=over
        )
        value = self.build.fit(value, tuple(sorted(tiles.dims, key=lambda a: a not in over)))
        for _ in set(tiles.dims).intersection(over):
            value = self.build.reduce_within(fn, value)
        return value

    def _contract(self, term: Term) -> SSAValue:
        found = tile_dims.product_dims(term, self.tiling)
        if found is None:
            order = self._order(term)
            args = [self.build.convert(self._get(arg, order), "f32") for arg in term.args]
            return self._reduce("add", self.build.map("mul", *args), term.over)
        (rows, summed, columns), (lhs, rhs) = found, term.args
        kept = self._turned(term, lhs, (*rows, summed), rows + columns)
        swapped = self._turned(term, rhs, (*columns, summed), columns + rows)
        if not columns or (rows and swapped < kept):
            rows, columns, lhs, rhs = columns, rows, rhs, lhs
        order = (summed, *columns)
        if rhs in self.values and tiles_of(self.values[rhs]).dims == order[::-1]:
            order = order[::-1]
        operands = [self._operand(lhs, (*rows, summed)), self._operand(rhs, order)]
        return self.build.add(
            block.ContractOp, operands, "f32", term.axes, rows + columns, over=term.over
        )

    def _turned(self, term: Term, lhs: Term, order: TileDims, result: TileDims) -> int:
        """The tiles that a product transposes, if `lhs` has `order`. The right operand is free."""
        given = tiles_of(self.values[lhs]).dims if lhs in self.values else order
        wanted = self.orders.get(frozenset(result), result)
        turned = [
            each for each, same in ((lhs, given == order), (term, wanted == result)) if not same
        ]
        return sum(tile_dims.tiles(each.axes, self.tiling) for each in turned)

    def _operand(self, term: Term, order: TileDims) -> SSAValue:
        value = self._get(term, order)
        # A circular buffer of f32 feeds either the matrix unit or DST, not both.
        shared = term.dtype == "f32" and self.uses[term] > 1
        if isinstance(value.owner, block.LoadOp) and not shared:
            return value
        return self.build.add(block.PackOp, [value], term.dtype, tiles_of(value).axes, order)


def _in_dram(launch: LaunchOp | None) -> list[bool]:
    """For each of its tensors, whether something other than a launch makes it or takes it."""
    made = [not isinstance(value.owner, LaunchOp) for value in launch.inputs] if launch else []
    results = launch.outputs[launch.overwritten :] if launch else ()
    return made + [any(not isinstance(u.operation, LaunchOp) for u in v.uses) for v in results]


def form_dispatches(
    function: func.FuncOp, card: Card, launch: LaunchOp | None, most: int | None
) -> list[DispatchOp]:
    results = graph.yielded(function.body)
    inputs = function.body.block.args
    new = (value for value in results if not isinstance(value.owner, graph.ScatterOp))
    body = Block(arg_types=[value.type for value in (*inputs, *new)])
    formula = Formula(function, list(body.args[len(inputs) :]))
    scalar = any(units.is_scalar(op) for op in function.body.ops)
    in_dram = set(compress((*inputs, *body.args[len(inputs) :]), _in_dram(launch)))
    tiling = {axis: (extent, 1) for axis, extent in formula.axes.extents.items()}
    tilings = [tiling] if scalar else tile_dims.choose(formula, card, in_dram)[:most]
    dispatches = [_form(function, formula, each, scalar, body) for each in tilings]
    for number, variant in enumerate(dispatches[1:], 1):
        name = function.sym_name.data
        variant.set(sym_name=f"{name}_tiling{number}", variant_of=SymbolRefAttr(name))
    return dispatches


def _form(
    function: func.FuncOp,
    formula: Formula,
    tiling: Tiling,
    scalar: bool,
    signature: Block,
) -> DispatchOp:
    """The formula's terms name the function's arguments, and `signature`'s for its results."""
    body = Block(arg_types=signature.arg_types)
    tiling, terms = tile_dims.joined(formula, tiling), formula.terms()
    # A reduction is hoisted out of the loops that come after all of its own axes.
    reductions = Counter(axis for term in terms if term.over for axis in term.axes)
    # Work may vary along the axes of a mask, so each core should go through several of their steps.
    masked = {axis for term in terms if term.kind == "holds" and reductions for axis in term.axes}
    outputs = sorted(formula.axes.outputs, key=lambda axis: (-reductions[axis], axis in masked))
    for axis in dict.fromkeys([*outputs, *tiling]):
        kind = IteratorType.PARALLEL if axis in outputs else IteratorType.REDUCTION
        kind = IteratorType.SERIAL if axis in formula.serial else kind
        extent, size = tiling[axis]
        body.add_op(AxisOp.make(axis=axis, extent=extent, tile_size=size, iterator_type=kind))
    dispatch = DispatchOp.make(
        regions=[Region(body)],
        sym_name=function.sym_name,
        unit=Unit.SCALAR if scalar else Unit.TILE,
        sources=function.attributes.get("sources"),
        fidelity=function.attributes.get("fidelity"),
        needed=function.attributes.get("needed"),
    )
    rewrite = FormDispatch(dispatch, terms)
    for term in sorted(terms, key=lambda term: term.kind in ("store", "update")):
        rewrite.form(term)
    erase_unused(body)
    for old in (*function.body.block.args, *signature.args):
        old.replace_uses_with_if(body.args[old.index], lambda use: use.operation.parent is body)
    return dispatch


@dataclass(frozen=True)
class FormLoopsPass(ModulePass):
    name = "form-loops"
    target: str = "p150"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        card = CARDS[self.target]
        launches = {each.program_name: each for each in op.walk() if isinstance(each, LaunchOp)}
        for function in list(op.ops):
            if isinstance(function, func.FuncOp) and function.sym_name.data != "main":
                launch = launches.get(function.sym_name.data)
                most = None if self.opt_level >= 2 else 1
                Rewriter.replace_op(function, form_dispatches(function, card, launch, most))
