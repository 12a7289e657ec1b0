"""Forms the groups of ops that are to share a program.

Ops are visited from last to first. Each joins the program of its users if they all share one, and
if computing it in their loops is cheaper than a trip through memory. One that would need a launch
of its own is computed again by each, if it is cheap.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from ttc.compiler import remarks
from ttc.compiler.graph import estimates, indexing, units
from ttc.compiler.graph.algebra import repeated, unwidened
from ttc.compiler.graph.builder import number_of, operands_of
from ttc.compiler.graph.indexing import FREE_OPS, HEAVY_OPS, TILE_OPS, Axes, Index, gathers_few
from ttc.dialects import elements, graph
from ttc.dialects.index import atom_count, reads, variables
from ttc.hardware.cards import Card
from ttc.runtime.layout import default_layout

_FUSABLE = (*FREE_OPS, *HEAVY_OPS, graph.MapOp, graph.CopyOp, graph.ScatterOp, *TILE_OPS)
# The share of a program's code and circular buffers that an op takes, in 256ths.
_SIZES = {"sin": 64, "cos": 64, "tan": 64, "pow": 40, "erfc": 32, "div": 6, "rem": 6, "atan2": 6}
_SIZES |= dict.fromkeys(("tanh", "erf", "logistic", "log", "log1p", "expm1", "cbrt"), 2)
_REDUCTION_SIZE = 24
_PRODUCT_SIZE = 16
_LOAD_SIZE = 12
_GUARD_SIZE = 12  # A load fills where its first guard fails, and the others may each need a select.
_LONGEST_EPILOGUE = 48
_MOST_COPIES = 4
_SMALL_CONSTANT = 1 << 16
_CHEAP_DEPTH = 3


@dataclass(eq=False)
class FusionGroup:
    root: Operation
    position: int
    scalar: bool
    axes: Axes = field(default_factory=Axes)
    index: Index = ()
    members: list[Operation] = field(default_factory=list)
    """From last to first."""
    outputs: list[SSAValue] = field(default_factory=list)
    parallel: set[str] = field(default_factory=set)
    """The axes that can be split over cores without repeating a reduction."""
    size: int = 0
    reductions: list[graph.ReduceOp] = field(default_factory=list)
    tile_axes: frozenset[str] = frozenset()
    """The tile dims, if one of its ops fixes them."""


@dataclass(frozen=True)
class Demand:
    group: FusionGroup
    index: Index
    repeated: bool = False
    guard_atoms: int = field(default=0, compare=False)
    """The size of the guards of the views that it has passed."""


class Fuser:
    def __init__(self, card: Card, opt_level: int, budget: int) -> None:
        self.card, self.opt_level, self.budget = card, opt_level, budget
        self.demands: dict[SSAValue, dict[Demand, None]] = defaultdict(dict)
        self.needed: dict[SSAValue, int] = {}
        """Values that must be in memory, each with the position of its first such use."""
        self.pinned: set[SSAValue] = set()
        """Index tensors, which no program computes for itself."""
        self.groups: list[FusionGroup] = []
        self.position = 0
        self.positions: dict[Operation, int] = {}
        self.steps: set[int] = set()
        """The positions of the steps that are not fused."""
        self.after_products: set[object] = set()
        """The contractions, and the maps that only other maps part from one."""
        self.after_reductions: set[object] = set()

    def visit(self, block: Block) -> None:
        for op in block.ops:
            for kind, found in zip(
                HEAVY_OPS, (self.after_reductions, self.after_products), strict=True
            ):
                follows = any(value.owner in found for value in op.operands)
                if isinstance(op, kind) or (follows and isinstance(op, graph.MapOp)):
                    found.add(op)
        for op in reversed(block.ops):
            self.position -= 1
            self.positions[op] = self.position
            if isinstance(op, _FUSABLE):
                self._place(op)
            elif not op.results or any(map(self._is_live, op.results)) or graph.calls_host(op):
                if not isinstance(op, graph.WeightOp):
                    self.steps.add(self.position)
                for region in op.regions:
                    self.visit(region.block)
                self.position -= 1
                self.needed.update(dict.fromkeys(op.operands, self.position))
                self.needed.update(dict.fromkeys(op.results, self.position))

    def _is_live(self, value: SSAValue) -> bool:
        return value in self.needed or bool(self.demands[value])

    def _place(self, op: Operation) -> None:
        if not any(map(self._is_live, op.results)):
            return
        if self._joins_next_copy(op):
            group = self.groups[-1]
            group.outputs.insert(0, op.results[0])
            self._inline(op, Demand(group, group.index))
            return
        if isinstance(op, graph.ScatterOp | graph.CopyOp):
            self._start(op)
            return
        [value] = op.results
        demands = list(self.demands[value])
        local = [d for d in demands if d.group.root.parent is op.parent]
        if value in self.pinned or len(local) < len(demands):
            self._start(op)
        elif isinstance(op, graph.ViewOp | graph.IotaOp) and self._outgrows(op, demands):
            remarks.add(op, "stored, because reading through it would take too long an index")
            self._start(op)
        elif isinstance(op, graph.ViewOp) and any(self._picks_alone(op, d) for d in demands):
            remarks.add(op, "stored, because its users have too few cores to gather it")
            self._start(op)
        elif isinstance(op, FREE_OPS) or _widens(op):
            for demand in demands:
                self._inline(op, demand)
            if value in self.needed and not (self.opt_level and _is_initial(op)):
                self._start(op)
        elif not demands:
            self._start(op)
        elif (rest := self._recompute(op, demands)) and (reason := self._join(op, rest)):
            remarks.add(op, f"not fused into its users, because {reason}")
            self._start(op)

    def _joins_next_copy(self, op: Operation) -> bool:
        """Independent copies of one shape that follow each other share what they compute."""
        group = self.groups[-1] if self.groups else None
        if not (isinstance(op, graph.CopyOp) and group and self.opt_level):
            return False
        others = group.members
        if not all(
            isinstance(other, graph.CopyOp) and other.parent is op.parent for other in others
        ):
            return False
        if self.steps.intersection(range(self.position, group.position)):
            return False
        early = self.needed.get(op.result, 0) <= group.position
        if early or any(demand.group is group for demand in self.demands[op.result]):
            return False
        alike = graph.shape_of(op.result) == graph.shape_of(group.outputs[0])
        return alike and units.is_scalar(op) == group.scalar and 2 * group.size < self.budget

    def _outgrows(self, op: graph.ViewOp | graph.IotaOp, demands: list[Demand]) -> bool:
        """Whether composing the access of `op` with those of its users gives one too large."""
        for demand in demands:
            if not demand.guard_atoms and indexing.is_plain(demand.index):
                continue
            index, guard = indexing.follow(op, demand.index)
            if guard and demand.guard_atoms and demand.group.size + _GUARD_SIZE > self.budget:
                return True
            shrinks = atom_count(index) <= atom_count(demand.index) and not guard
            harmless = shrinks and all(part.fits for part in index)
            if not (harmless or indexing.is_manageable(index + guard, demand.guard_atoms)):
                return True
        return False

    def _picks_alone(self, op: graph.ViewOp, demand: Demand) -> bool:
        """Whether it gathers single elements for a program that would leave that to few cores."""
        group = demand.group
        if group.scalar or not op.indices or not indexing.is_plain(demand.index):
            return False
        index, _ = indexing.follow(op, demand.index)
        inner, last = ([part for part in at if part.terms][-1:] for at in (demand.index, index))
        if not any(variables(inner).keys() & variables(read.index) for read in reads(last)):
            return False
        results = math.prod(group.axes.extents[key] for key in group.parallel)
        return not estimates.picking_pays(indexing.points(demand.index), results, self.card)

    def _recompute(self, op: Operation, demands: list[Demand]) -> list[Demand]:
        """Put `op` in each program that is better off computing it. Return the other demands."""
        [value] = op.results
        if value in self.needed or not self.opt_level or len(demands) > _MOST_COPIES:
            return demands
        size = math.prod(graph.shape_of(value))
        few = [d for d in demands if isinstance(op, graph.MapOp) and gathers_few(d.index, size)]
        rest = [demand for demand in demands if demand not in few]
        first = min((demand.group for demand in rest), key=lambda g: g.position, default=None)
        own = [demand for demand in rest if demand.group is first]
        if len(own) < len(rest) and not self._can_store(value, own):
            is_cheap = (len(rest) == 2 and _is_cheap(value)) or self._is_quick(value, rest)
            if not (is_cheap or self._ends_reduction(value)):
                return demands
            own, rest = rest, []
        elif not few or (own and (len(own) < len(rest) or self._objection(op, own))):
            return demands
        copies = few if rest else few + own
        if any(self._objection(op, [demand], demand in few) for demand in copies):
            return demands
        for demand in copies:
            self._inline(op, demand)
        remarks.add(op, "computed again by its users, because that is quicker than storing it")
        return rest

    def _is_quick(self, value: SSAValue, demands: list[Demand]) -> bool:
        """Whether a few maps make it of tensors that are there anyway, in less than a launch."""
        if any(isinstance(op, graph.ContractOp) for d in demands for op in d.group.members):
            return False
        todo, maps = [value.owner], list[graph.MapOp]()
        for op in todo:
            if not isinstance(op, graph.MapOp) or len(todo) > 2 * _CHEAP_DEPTH:
                return False
            maps += [] if _widens(op) else [op]
            owners = (x.owner for x in op.args if len({use.operation for use in x.uses}) == 1)
            todo += [
                each for each in owners if isinstance(each, (graph.MapOp, *HEAVY_OPS, *TILE_OPS))
            ]
        return estimates.is_quick(maps, len(demands), self.card)

    def _ends_reduction(self, value: SSAValue, depth: int = 2 * _CHEAP_DEPTH) -> bool:
        """Whether it is the total of a few partial results, or a function of just that."""
        op = value.owner
        if isinstance(op, graph.ReduceOp):
            return estimates.is_brief(op, self.card) and isinstance(op.source.owner, HEAVY_OPS)
        if not isinstance(op, graph.MapOp) or not depth:
            return False
        args = {arg for arg in op.args if number_of(arg) is None}
        return len(args) == 1 and self._ends_reduction(args.pop(), depth - 1)

    def _join(self, op: Operation, demands: list[Demand]) -> str | None:
        """Put `op` in the first program that uses it, or say why not."""
        [value] = op.results
        group = min((demand.group for demand in demands), key=lambda group: group.position)
        own = [demand for demand in demands if demand.group is group]
        stored = len(own) < len(demands) or value in self.needed
        if stored and not self._can_store(value, own):
            return "other steps need it too, and the first program that does cannot store it"
        product = _product_of(op) if op in self.after_products else None
        if product and self._objection(product, own):
            return "it is better off in the epilogue of a product that cannot be"
        if reason := self._objection(op, own):
            return reason
        for demand in own:
            self._inline(op, demand)
        if stored:
            group.outputs.append(value)
            group.size += _LOAD_SIZE
        if op.location != group.root.location:
            why = "its tiles are at hand there"
            why += ", and it is stored for its other users" if stored else ""
            remarks.add(op, f"fused into {remarks.describe(group.root)}, because {why}")
        return None

    def _can_store(self, value: SSAValue, demands: list[Demand]) -> bool:
        group = demands[0].group
        if isinstance(group.root, graph.ScatterOp) or self.needed.get(value, 0) < group.position:
            return False
        # A padded slice can have as many elements, and yet leave some out.
        spans = zip(demands[0].index, graph.shape_of(value), strict=True)
        if any((part.low, part.high) != (0, size - 1) for part, size in spans):
            return False
        same = [[p for p in index if p.terms] for index in (demands[0].index, group.index)]
        whole = indexing.points(group.index) == math.prod(graph.shape_of(value))
        is_stored_whole = same[0] == same[1] and whole
        return len(demands) == 1 and (is_stored_whole or self._is_statistic(value, demands[0]))

    def _is_statistic(self, value: SSAValue, demand: Demand) -> bool:
        """Whether it comes of a reduction, and has an element for each row of its program."""
        group, axes = demand.group, set(indexing.names(demand.index))
        if group.scalar or group.tile_axes or value.owner not in self.after_reductions:
            return False
        is_plain = indexing.is_plain(demand.index) and indexing.is_plain(group.index)
        is_whole = indexing.points(demand.index) == math.prod(graph.shape_of(value))
        is_smaller = bool(axes) and axes <= group.parallel and axes < set(group.axes.outputs)
        return self.opt_level > 0 and is_plain and is_whole and is_smaller

    def _objection(self, op: Operation, demands: list[Demand], few: bool = False) -> str | None:
        group = demands[0].group
        if self.opt_level == 0 and op.location != group.root.location:
            return "opt level 0 fuses nothing"
        if units.is_scalar(op) != group.scalar:
            return "only one of them is scalar code"
        if any(demand.repeated for demand in demands):
            return "a wide matrix product would compute it again for each block"
        if group.size + _size(op) * len(demands) > self.budget:
            return "their program would outgrow a core's code or circular buffers"
        if isinstance(op, graph.ExchangeOp):
            user = op.result.get_user_of_unique_use()
            return None if isinstance(user, graph.ExchangeOp) else "it needs blocks of its own"
        if isinstance(op, graph.ScanOp):
            return None if _keeps_tiles(op, demands) else "they have other tiles"
        if isinstance(op, HEAVY_OPS) and group.tile_axes:
            return "their tiles are already chosen"
        if isinstance(op, graph.MapOp):
            computed = sum(indexing.points(demand.index) for demand in demands)
            if not few and any(indexing.read_tensors(demand.index) for demand in demands):
                return "they gather from it"
            repeats = computed > 2 * math.prod(graph.shape_of(op.result))
            return "they would compute each element several times" if repeats else None
        assert isinstance(op, HEAVY_OPS)
        if len(demands) > 1 or not indexing.is_plain(demands[0].index):
            return "they read it through a reshape, a slice or several views"
        parallel = group.parallel & set(indexing.names(demands[0].index))
        # Between products, a reduction that is left out sends the scores through memory.
        multiplies = any(isinstance(each, graph.ContractOp) for each in group.members)
        if estimates.is_brief(op, self.card) and (
            multiplies or estimates.spares_launch(op, demands[0].index, parallel, self.card)
        ):
            return None
        if isinstance(op, graph.ContractOp):
            left, right, out = op.letters
            batch = (
                at for c, at in zip(out, demands[0].index, strict=True) if c in left and c in right
            )
            if not parallel.issuperset(indexing.names(batch)):
                return "one core would then take its whole batch of matrices"
        others = group.reductions if parallel < group.parallel and not multiplies else []
        pays = estimates.fusion_pays(op, demands[0].index, group.index, parallel, self.card, others)
        return None if pays else "that would leave too few cores with work"

    def _start(self, op: Operation) -> None:
        group = FusionGroup(op, self.position, units.is_scalar(op), outputs=list(op.results))
        self.groups.append(group)
        domain = op.updates[0] if isinstance(op, graph.ScatterOp) else op.results[0]
        group.index = group.axes.index(graph.shape_of(domain), op.results[0])
        group.parallel = set(group.axes.outputs)
        self._inline(op, Demand(group, group.index))

    def _inline(self, op: Operation, demand: Demand) -> None:
        group = demand.group
        if not group.members or group.members[-1] is not op:
            group.members.append(op)
        group.size += _size(op) - (0 if op is group.root else _load_size(op.results[0]))
        if isinstance(op, graph.ReduceOp):
            group.reductions.append(op)
        if isinstance(op, TILE_OPS):
            group.tile_axes = frozenset(indexing.names(demand.index[-2:]))
        for operand, wanted in self._operands(op, demand):
            if wanted not in self.demands[operand]:
                self.demands[operand][wanted] = None
                group.size += _load_size(operand)

    def _operands(self, op: Operation, demand: Demand) -> Iterator[tuple[SSAValue, Demand]]:
        group = demand.group
        if isinstance(op, (graph.MapOp, graph.CopyOp, *TILE_OPS)):
            yield from ((operand, demand) for operand in op.operands)
        elif isinstance(op, HEAVY_OPS):
            indices, _ = indexing.reduction(op, demand.index, group.axes)
            group.parallel &= set(indexing.names(demand.index))
            for operand, index in zip(op.operands, indices, strict=True):
                used = indexing.names(index)
                others = [key for key in indexing.names(demand.index) if key not in used]
                if _scales(repeated(operand)[0]):
                    others = [key for key in others if key in group.parallel]
                repeats = math.prod(group.axes.extents[key] for key in others)
                yield operand, Demand(group, index, repeats > indexing.ONE_BLOCK)
        elif isinstance(op, graph.ViewOp | graph.ScatterOp):
            for tensor in indexing.index_tensors(op):
                self._pin(tensor, group)
            if isinstance(op, graph.ViewOp):
                index, guard = indexing.follow(op, demand.index)
                group.size += _GUARD_SIZE if guard and demand.guard_atoms else 0
                atoms = demand.guard_atoms + atom_count(guard)
                yield op.source, Demand(group, index, demand.repeated, atoms)
                return
            for target, update in zip(op.targets, op.updates, strict=True):
                self._need(target, group)
                yield update, demand

    def _pin(self, tensor: SSAValue, group: FusionGroup) -> None:
        if isinstance(op := tensor.owner, Operation) and indexing.is_read_through(op):
            for operand in op.operands:
                self._pin(operand, group)
        else:
            self.pinned.add(tensor)
            self._need(tensor, group)

    def _need(self, value: SSAValue, group: FusionGroup) -> None:
        self.needed[value] = min(self.needed.get(value, 0), group.position)


def _keeps_tiles(op: graph.ScanOp, demands: list[Demand]) -> bool:
    """Whether its users' program can go through it once, by its own tiles."""
    group, index = demands[0].group, demands[0].index
    if len(demands) > 1 or isinstance(group.root, graph.ScatterOp) or not indexing.is_plain(index):
        return False
    # A program goes through a row-major result in order.
    if default_layout(graph.shape_of(group.root.results[0])) == "row_major":
        return False
    extents = list(variables(index[-2:]).values())
    whole = extents == [*graph.shape_of(op.result)[-2:]]
    alike = group.tile_axes in (frozenset(), frozenset(indexing.names(index[-2:])))
    return whole and alike and not any(isinstance(other, HEAVY_OPS) for other in group.members)


def _is_cheap(value: SSAValue, depth: int = _CHEAP_DEPTH) -> bool:
    """Whether a few simple maps make it of at most one large tensor, which is there anyway."""
    op = value.owner
    if not (isinstance(op, graph.MapOp) and op.fn.data in estimates.CHEAP_FUNCTIONS and depth):
        return False
    size = math.prod(graph.shape_of(value))
    sources = (repeated(arg)[0] for arg in op.args)
    large = {x for x in sources if math.prod(graph.shape_of(x)) >= size}
    large = {x for x in large if not isinstance(x.owner, graph.ConstantOp | graph.IotaOp)}
    return len(large) <= 1 and all(
        not isinstance(x.owner, (graph.MapOp, *HEAVY_OPS, *TILE_OPS))
        or len({use.operation for use in x.uses}) > 1
        or _is_cheap(x, depth - 1)
        for x in large
    )


def _is_initial(op: Operation) -> bool:
    """Whether it is a small constant that only starts loops, and so is kept as weights are."""
    if (
        not isinstance(op, graph.ConstantOp)
        or math.prod(graph.shape_of(op.result)) > _SMALL_CONSTANT
    ):
        return False
    return all(
        isinstance(use.operation, (graph.WhileOp, graph.MapOp, *FREE_OPS)) for use in op.result.uses
    )


def _widens(op: Operation) -> bool:
    """A bf16 tensor is cheaper to read again than its f32 copy."""
    return isinstance(op, graph.MapOp) and unwidened(op.result) is not op.result


def _scales(value: SSAValue) -> bool:
    """Whether it is so cheap that a core may compute it, if it does so only once."""
    return any(number_of(arg) is not None for arg in operands_of(value, "mul"))


def _product_of(op: Operation) -> graph.ContractOp | None:
    """The contraction that only `op` uses, with only elementwise ops between, unless it widens."""
    if not isinstance(op, graph.MapOp):
        return None
    todo, between = list(op.args), {op}
    for value in todo:
        # An activation uses its argument several times, so this holds only on the last visit.
        if value.owner in between or any(use.operation not in between for use in value.uses):
            continue
        if isinstance(value.owner, graph.ContractOp):
            sizes = [elements.BYTES[graph.dtype_of(v)] for v in (value, op.result)]
            return value.owner if sizes[0] >= sizes[1] else None
        if isinstance(value.owner, graph.MapOp) and len(between) < _LONGEST_EPILOGUE:
            between.add(value.owner)
            todo += value.owner.args
    return None


def _size(op: Operation) -> int:
    if isinstance(op, graph.MapOp):
        return _SIZES.get(op.fn.data, 1)
    if isinstance(op, graph.ExchangeOp):
        return _LOAD_SIZE
    if isinstance(op, graph.ContractOp):
        return _PRODUCT_SIZE
    return _REDUCTION_SIZE if isinstance(op, graph.ReduceOp) else 0


def _load_size(value: SSAValue) -> int:
    return 0 if isinstance(value.owner, graph.ConstantOp) else _LOAD_SIZE
