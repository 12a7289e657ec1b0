"""Decides which values reach memory, and so which ops share a program.

Expects `@main` in the graph dialect. Leaves in it only launches, weights, host calls and control
flow. Each distinct program is a function, whose arguments are its scatter's targets if it has one,
then the tensors that it reads.

    %0 = graph.contract "ik,kj->ij"(%x, %w)          %1 = program.launch "dot_tanh"(%x, %w)
    %1 = graph.map "tanh"(%0)                   =>   func.func @dot_tanh(%x, %w) { ... }

Ops are visited from last to first. Each joins the program of its users if they all share one, and
if computing it in their loops is cheaper than a trip through memory.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import FileLineColLoc, ModuleOp, NameLoc
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.analysis import indexing, roofline
from ttc.compiler.analysis.indexing import Axes, Index
from ttc.dialects import graph, program
from ttc.dialects.syntax import attribute
from ttc.hardware.cards import CARDS, Card

_FREE = (graph.ConstantOp, graph.IotaOp, graph.ViewOp)
_HEAVY = (graph.ReduceOp, graph.ContractOp)
_FUSABLE = (*_FREE, *_HEAVY, graph.MapOp, graph.ScatterOp)
# A contraction's operand is computed again for each block of the other operand's free dimensions.
_ONE_BLOCK = 256
# The share of a program's code and circular buffers that an op takes, in 256ths.
_SIZES = {"sin": 64, "cos": 64, "tan": 64, "pow": 40, "div": 6, "rem": 6, "atan2": 6}
_HEAVY_SIZE = 24
_LOAD_SIZE = 12


@dataclass(eq=False)
class Group:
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


@dataclass(frozen=True)
class Demand:
    group: Group
    index: Index
    repeated: bool = False


def describe(op: Operation) -> str:
    """The source op that `op` came from, and its place."""
    location = op.location
    if not isinstance(location, NameLoc):
        return op.name
    text, place = location.desc.data, location.location
    if isinstance(place, FileLineColLoc):
        return f"{text} at {place.filename.data}:{place.line.data}"
    return text


class Fuser:
    def __init__(self, card: Card, opt_level: int, budget: int) -> None:
        self.card, self.opt_level, self.budget = card, opt_level, budget
        self.demands: dict[SSAValue, dict[Demand, None]] = defaultdict(dict)
        self.needed: dict[SSAValue, int] = {}
        """Values that must be in memory, each with the position of its first such use."""
        self.pinned: set[SSAValue] = set()
        """Index tensors, which no program computes for itself."""
        self.groups: list[Group] = []
        self.position = 0

    def visit(self, block: Block) -> None:
        for op in reversed(block.ops):
            self.position -= 1
            if isinstance(op, _FUSABLE):
                self._place(op)
            elif not op.results or any(map(self._is_live, op.results)) or _has_effect(op):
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
        if isinstance(op, graph.ScatterOp):
            self._start(op)
            return
        [value] = op.results
        demands = list(self.demands[value])
        local = [d for d in demands if d.group.root.parent is op.parent]
        if value in self.pinned or len(local) < len(demands):
            self._start(op)
        elif isinstance(op, _FREE) or _widens(op):
            for demand in demands:
                self._inline(op, demand)
            if value in self.needed:
                self._start(op)
        elif not (demands and self._join(op, demands)):
            self._start(op)

    def _join(self, op: Operation, demands: list[Demand]) -> bool:
        """Put `op` in the first program that uses it, which also stores it if others do."""
        [value] = op.results
        group = min((demand.group for demand in demands), key=lambda group: group.position)
        own = [demand for demand in demands if demand.group is group]
        stored = len(own) < len(demands) or value in self.needed
        if stored and not self._can_store(value, own):
            return False
        if not self._pays(op, own):
            return False
        for demand in own:
            self._inline(op, demand)
        if stored:
            group.outputs.append(value)
            group.size += _LOAD_SIZE
        return True

    def _can_store(self, value: SSAValue, demands: list[Demand]) -> bool:
        group = demands[0].group
        if isinstance(group.root, graph.ScatterOp) or self.needed.get(value, 0) < group.position:
            return False
        same = [[p for p in index if p.terms] for index in (demands[0].index, group.index)]
        whole = indexing.points(group.index) == math.prod(graph.shape_of(value))
        return len(demands) == 1 and same[0] == same[1] and whole

    def _pays(self, op: Operation, demands: list[Demand]) -> bool:
        group = demands[0].group
        if self.opt_level == 0 and op.location != group.root.location:
            return False
        if indexing.is_scalar(op) != group.scalar or any(d.repeated for d in demands):
            return False
        if group.size + _size(op) * len(demands) > self.budget:
            return False
        if isinstance(op, graph.MapOp):
            computed = sum(indexing.points(demand.index) for demand in demands)
            gathered = any(indexing.read_tensors(demand.index) for demand in demands)
            return not gathered and computed <= 2 * math.prod(graph.shape_of(op.result))
        if len(demands) > 1 or not indexing.is_plain(demands[0].index):
            return False
        parallel = group.parallel & set(indexing.names(demands[0].index))
        return roofline.fusion_pays(op, group.index, parallel, self.card)

    def _start(self, op: Operation) -> None:
        group = Group(op, self.position, indexing.is_scalar(op), outputs=list(op.results))
        self.groups.append(group)
        domain = op.updates[0] if isinstance(op, graph.ScatterOp) else op.results[0]
        group.index = group.axes.index(graph.shape_of(domain))
        group.parallel = set(group.axes.outputs)
        self._inline(op, Demand(group, group.index))

    def _inline(self, op: Operation, demand: Demand) -> None:
        group = demand.group
        if not group.members or group.members[-1] is not op:
            group.members.append(op)
        group.size += _size(op) - (0 if op is group.root else _load_size(op.results[0]))
        for operand, wanted in self._operands(op, demand):
            if wanted not in self.demands[operand]:
                self.demands[operand][wanted] = None
                group.size += _load_size(operand)

    def _operands(self, op: Operation, demand: Demand) -> Iterator[tuple[SSAValue, Demand]]:
        group = demand.group
        if isinstance(op, graph.MapOp):
            yield from ((operand, demand) for operand in op.operands)
        elif isinstance(op, _HEAVY):
            indices, _ = indexing.reduction(op, demand.index, group.axes)
            group.parallel &= set(indexing.names(demand.index))
            for operand, index in zip(op.operands, indices, strict=True):
                used = indexing.names(index)
                others = [key for key in indexing.names(demand.index) if key not in used]
                repeats = math.prod(group.axes.extents[key] for key in others)
                yield operand, Demand(group, index, repeats > _ONE_BLOCK)
        elif isinstance(op, graph.ViewOp | graph.ScatterOp):
            for tensor in _index_tensors(op):
                self._pin(tensor, group)
            if isinstance(op, graph.ViewOp):
                index, _ = indexing.follow(op, demand.index)
                yield op.source, Demand(group, index, demand.repeated)
                return
            for target, update in zip(op.targets, op.updates, strict=True):
                self._need(target, group)
                yield update, demand

    def _pin(self, tensor: SSAValue, group: Group) -> None:
        if isinstance(op := tensor.owner, Operation) and indexing.is_read_through(op):
            for operand in op.operands:
                self._pin(operand, group)
        else:
            self.pinned.add(tensor)
            self._need(tensor, group)

    def _need(self, value: SSAValue, group: Group) -> None:
        self.needed[value] = min(self.needed.get(value, 0), group.position)


def _index_tensors(op: Operation) -> Sequence[SSAValue]:
    if isinstance(op, graph.ScatterOp):
        return op.args[2 * len(op.outputs) :]
    return op.indices if isinstance(op, graph.ViewOp) else ()


def _has_effect(op: Operation) -> bool:
    return any(isinstance(inner, graph.HostOp) for inner in op.walk())


def _widens(op: Operation) -> bool:
    """A bf16 tensor is cheaper to read again than its f32 copy."""
    if not isinstance(op, graph.MapOp) or op.fn.data != "convert":
        return False
    return (graph.dtype_of(op.args[0]), graph.dtype_of(op.result)) == ("bf16", "f32")


def _size(op: Operation) -> int:
    if isinstance(op, graph.MapOp):
        return _SIZES.get(op.fn.data, 1)
    return _HEAVY_SIZE if isinstance(op, _HEAVY) else 0


def _load_size(value: SSAValue) -> int:
    return 0 if isinstance(value.owner, graph.ConstantOp) else _LOAD_SIZE


class Outliner:
    """Moves each group into a function. Groups that do the same share one."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.functions: dict[Hashable, str] = {}
        self.names: Counter[str] = Counter()

    def outline(self, group: Group) -> program.LaunchOp:
        ops, inputs = self._contents(group)
        root = group.root
        targets = list(root.targets) if isinstance(root, graph.ScatterOp) else []
        numbers = {value: n for n, value in enumerate(inputs)}
        signature: list[Hashable] = [value.type for value in (*targets, *inputs)]
        for op in ops:
            signature.append(_signature(op, numbers))
        key = (*signature, *(numbers[value] for value in group.outputs))
        if key not in self.functions:
            self.functions[key] = self._define(group, ops, targets, inputs)
        types = [value.type for value in group.outputs]
        callee, in_place = self.functions[key], len(targets) or None
        launch = program.LaunchOp.make([*targets, *inputs], types, callee=callee, in_place=in_place)
        launch.location = root.location
        return launch

    def _contents(self, group: Group) -> tuple[list[Operation], list[SSAValue]]:
        """The group's ops in order, with the views of its index tensors, and what they read."""
        ops: dict[Operation, None] = {}
        inputs: dict[SSAValue, None] = {}

        def add(op: Operation, indices: Sequence[SSAValue]) -> None:
            for tensor in indices:
                owner = tensor.owner
                if isinstance(owner, Operation) and indexing.is_read_through(owner):
                    add(owner, owner.operands)
            skipped = len(op.outputs) if isinstance(op, graph.ScatterOp) else 0
            inputs.update({v: None for v in op.operands[skipped:] if v.owner not in ops})
            ops[op] = None

        for op in reversed(group.members):
            add(op, _index_tensors(op))
        return list(ops), list(inputs)

    def _define(
        self, group: Group, ops: list[Operation], targets: list[SSAValue], inputs: list[SSAValue]
    ) -> str:
        body = Block(arg_types=[value.type for value in (*targets, *inputs)])
        values: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args[len(targets) :], strict=True))
        for op in ops:
            clone = op.clone(values)
            body.add_op(clone)
        for position in range(len(targets)):
            clone.operands[position] = body.args[position]
        body.add_op(func.ReturnOp(*(values[value] for value in group.outputs)))
        working = [op for op in ops if not isinstance(op, _FREE)] or ops
        sources = list(dict.fromkeys(describe(op) for op in working))
        name = self._name(working)
        types = (body.arg_types, [value.type for value in group.outputs])
        function = func.FuncOp(name, types, Region(body), visibility="private")
        function.attributes["sources"] = attribute(sources)
        self.module.body.block.add_op(function)
        return name

    def _name(self, ops: Sequence[Operation]) -> str:
        """The heavy ops, then the last op."""
        chosen = [*[op for op in ops if isinstance(op, _HEAVY)][:2], ops[-1]]
        words = dict.fromkeys(describe(op).split(" ")[0].split(".")[-1] for op in chosen)
        name = re.sub(r"[^A-Za-z0-9_]", "_", "_".join(words))[:48]
        self.names[name] += 1
        return f"{name}_{self.names[name]}"


def _signature(op: Operation, numbers: dict[SSAValue, int]) -> Hashable:
    inner: list[Hashable] = []
    for region in op.regions:
        numbers.update({arg: len(numbers) + n for n, arg in enumerate(region.block.args)})
        inner += [_signature(nested, numbers) for nested in region.ops]
    skipped = len(op.outputs) if isinstance(op, graph.ScatterOp) else 0
    operands = tuple(numbers[operand] for operand in op.operands[skipped:])
    numbers.update({result: len(numbers) + n for n, result in enumerate(op.results)})
    return op.name, tuple(sorted(op.properties.items())), operands, op.result_types, tuple(inner)


@dataclass(frozen=True)
class FuseOpsPass(ModulePass):
    name = "fuse-ops"
    target: str = "p150"
    opt_level: int = 2
    budget: int = 256
    """Bounds a program's code and circular buffers."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = program.main_block(op)
        fuser = Fuser(CARDS[self.target], self.opt_level, self.budget)
        fuser.visit(main)
        outliner = Outliner(op)
        launches = [(group, outliner.outline(group)) for group in reversed(fuser.groups)]
        for group, launch in launches:
            assert group.root.parent is not None
            group.root.parent.insert_op_after(launch, group.root)
        for group, launch in launches:
            for value, result in zip(group.outputs, launch.outputs, strict=True):
                value.replace_all_uses_with(result)
        _erase_unused(main)


def _erase_unused(block: Block) -> None:
    for op in reversed(block.ops):
        used = any(result.uses for result in op.results)
        if isinstance(op, _FUSABLE) or (op.results and not used and not _has_effect(op)):
            block.erase_op(op, safe_erase=False)
        else:
            for region in op.regions:
                _erase_unused(region.block)
