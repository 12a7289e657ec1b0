"""The launches that may be steps of a pipeline, and what each costs there and alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ttc.compiler import collectives
from ttc.compiler.collectives import stage
from ttc.compiler.dispatch.builder import dispatches
from ttc.compiler.graph.overlap_collectives import partner
from ttc.compiler.planning import placement
from ttc.compiler.planning.compute_time import ELEMENTWISE_FIDELITY
from ttc.compiler.planning.cost_model import Costs, Loading
from ttc.compiler.planning.locality import Shard
from ttc.compiler.planning.plan import Plan
from ttc.compiler.planning.search import Search, Shards, Space
from ttc.compiler.planning.set_layouts import drop_prefetch
from ttc.dialects import block, graph
from ttc.dialects.dispatch import DispatchOp, Dst, Unit
from ttc.dialects.program import Caller, LaunchOp, Reuse, ReuseAttr
from ttc.hardware.cards import Card
from ttc.hardware.formats import FIDELITIES
from ttc.hardware.systems import System
from ttc.runtime import layout

LONGEST_NS = 45_000
"""Of a longer launch, a pipeline could spare only a few percent."""
CHANNEL_BYTES = 1 << 16
"""Of each core's L1, for the further slots of the tensors that pass between steps."""
MANY_RUNS = 4
"""With so many, a program is worth a stage of its own."""
_SLOWER = 1.2  # With more compute than this many launches of its own, a step is not planned.
# A search takes a tenth of a second. It pays for a program that runs often, or that mostly waits.
_SEARCHED_RUNS = 4
_BRIEF_NS = 6000
_COLLECTIVE_BYTES = 8000  # Of code, in a reader and a writer that have the vendor's fabric inlined.


Joinable = LaunchOp | graph.CollectiveOp


@dataclass(frozen=True, eq=False)
class Cost:
    """What a step takes of its stage. Times are cycles."""

    latency: float
    """From when all that it waits for is there, to its last store."""
    traffic: float
    """What it takes meanwhile of the banks and links, which all stages share."""
    loading: Loading
    """Of what it reads ahead."""
    first_loading: Loading
    """The same, with what it then holds."""
    code_bytes: int


@dataclass(frozen=True, eq=False)
class Body(Cost):
    """A dispatch with a plan for the cores of a stage."""

    dispatch: DispatchOp
    plan: Plan
    card: Card
    l1_bytes: int
    buffers: int
    channels: frozenset[Hashable]
    """Its multicasts, each of which takes two semaphores."""

    @property
    def grid(self) -> tuple[int, int]:
        return self.plan.grid(self.card.grid)


class Kind:
    """The launches of one dispatch in one block, or those of them that share their weights."""

    def __init__(
        self,
        dispatch: DispatchOp,
        launches: Sequence[LaunchOp],
        card: Card,
        fidelity: str,
        twins: Sequence["Kind"] = (),
    ) -> None:
        """`twins` differ from it in their weights, and may have done its searches."""
        self.source, self.card, self.fidelity = dispatch, card, fidelity
        self.name, self.runs = dispatch.sym_name.data, len(launches)
        self.plan, self.phases = Plan.of(dispatch), FIDELITIES[dispatch.fidelity_or(fidelity)]
        space = Space(dispatch, card, self.phases)
        shards = tuple(Shard.of(placement.tensor_of(arg)) for arg in dispatch.body.block.args)
        if dispatch.unit.data is Unit.TILE:
            costs = space.costs_of(self.plan, shards)
            self.alone, self.l1_bytes = costs.estimate(self.plan).cycles, costs.l1_bytes(self.plan)
            self.l1_bytes += placement.PREFETCH_BYTES * (dispatch.prefetch is not None)
            self.work = costs.compute.total(self.plan) * math.prod(self.plan.work_grid)
        else:
            self.alone, self.l1_bytes = math.inf, placement.PREFETCH_BYTES * 16
        ops = list(dispatch.body.ops)
        multiplies = any(isinstance(op, block.ContractOp) for op in ops)
        self.exact_phases = self.phases if multiplies else None
        """The fidelity that its stage must have."""
        is_elementwise = not multiplies and any(map(_has_phases, ops))
        self.least_phases = FIDELITIES[ELEMENTWISE_FIDELITY] if is_elementwise else 0
        self.reuse = _reuse(launches)
        self._shards: Shards = tuple(
            Shard.of(placement.tensor_of(v)) for v in operands(launches[0])
        )
        self._is_worth_a_search = (
            self.runs >= _SEARCHED_RUNS or self.alone < _BRIEF_NS * card.clock_ghz
        )
        alike = (twin._bodies for twin in twins if twin.reuse == self.reuse)
        self._bodies: dict[tuple[int, int], Body | None] = next(alike, {})

    @property
    def may_be_step(self) -> bool:
        # A copy of bytes depends on a setting of the unpacker that other steps would change.
        tensors = map(placement.tensor_of, self.source.body.block.args)
        has_bytes = any(layout.element_bytes(tensor) == 1 for tensor in tensors)
        is_short = self.alone < LONGEST_NS * self.card.clock_ghz
        return is_short and not has_bytes and self.source.needed is None

    def body(self, rows: int, l1_bytes: int) -> Body | None:
        """For a stage of so many rows of cores, if it has a plan that is worth weighing."""
        if (key := (rows, l1_bytes)) not in self._bodies:
            card = replace(self.card, grid=(self.card.grid[0], rows))
            wider = (b for (r, _), b in self._bodies.items() if b and r > rows)
            found = next((b for b in wider if b.grid[1] <= rows and b.l1_bytes <= l1_bytes), None)
            if found is None and self.work / math.prod(card.grid) < _SLOWER * self.alone:
                found = self._search(card, l1_bytes)
            self._bodies[key] = found
        return self._bodies[key]

    def _search(self, card: Card, l1_bytes: int) -> Body | None:
        dispatch = _as_step(self.source, self.reuse)
        search = Search([dispatch], card, self.fidelity)
        option = search.near(self.plan, self._shards, l1_bytes, self._is_worth_a_search)
        if not option.score.is_sound:
            return None
        plan, costs = option.plan, option.space.costs_of(option.plan, self._shards)
        return Body(
            dispatch=dispatch,
            plan=plan,
            card=card,
            latency=option.estimate.cycles - costs.least,
            traffic=costs.traffic(plan),
            loading=costs.loading(plan, with_held=False),
            first_loading=costs.loading(plan, with_held=True),
            l1_bytes=costs.l1_bytes(plan),
            # The reader and the writer may each have scratch space.
            buffers=costs.schedule.buffers + len(costs.read_ahead(plan)) + 2,
            code_bytes=costs.code_bytes,
            channels=frozenset(_multicasts(costs, plan, plan.grid(card.grid))),
        )

    def settings(self, body: Body) -> Hashable:
        """Those of DST, which all programs of a stage share."""
        return self.source.dst_in_bf16, body.plan.dst is Dst.WHOLE


class CollectiveKind:
    """The collectives that move the same pages between the same chips."""

    reuse = Reuse()

    def __init__(self, system: System, traffic: stage.Traffic) -> None:
        self.name, ghz = str(traffic.kind), system.card.clock_ghz
        alone_ns = collectives.estimate_ns(system, *traffic) + system.card.timing.dispatch_ns
        self.alone, self.cost = alone_ns * ghz, None
        if alone_ns < LONGEST_NS and (plans := stage.plans(system, traffic)):
            sending, greeting = plans[0].sending_ns * ghz, plans[0].greeting_ns * ghz
            # The greeting can start as soon as the step before has ended.
            later, first = sending + greeting, system.fabric.connect_ns * ghz + greeting
            self.cost = Cost(sending, 0, Loading(later, 0), Loading(first, 0), _COLLECTIVE_BYTES)


def _has_phases(op: object) -> bool:
    is_product = isinstance(op, block.EltwiseOp) and op.fn.data == "mul"
    return is_product or isinstance(op, block.AccumulateOp | block.PoolOp)


def _multicasts(costs: Costs, plan: Plan, grid: tuple[int, int]) -> Iterator[Hashable]:
    for node in (node for node, move in costs.work.moves.items() if move.is_sharable):
        if side := plan.shared_over(node.axes, grid):
            yield grid, 1 in plan.work_grid, plan.writer_sends(side, grid, node.axes)


def prefetched(value: SSAValue) -> SSAValue:
    """The weight, if `value` is the copy of one that the launch before has made."""
    op = value.owner
    is_copy = isinstance(op, LaunchOp) and op.prefetches is not None and value is op.outputs[-1]
    return op.operands[-1] if is_copy and isinstance(op, LaunchOp) else value


def fetches(op: Operation) -> bool:
    return isinstance(op, LaunchOp) and op.prefetches is not None


def operands(launch: Operation) -> list[SSAValue]:
    """As a step takes them. It reads ahead by itself, and copies nothing for the next."""
    tensors = placement.tensors_of(launch)
    if fetches(launch):
        del tensors[-1], tensors[len(launch.operands) - 1]
    return list(map(prefetched, tensors))


def _reuse(launches: Sequence[LaunchOp]) -> Reuse:
    first, early, held = launches[0], list[int](), list[int]()
    count = len(first.inputs) - fetches(first)
    for number, values in enumerate(zip(*map(operands, launches), strict=True)):
        if not first.overwritten <= number < count:
            continue
        if len(set(values)) == 1 < len(values):
            held.append(number)
        if number in held or not any(
            isinstance(v.owner, Joinable) and v.owner.parent is first.parent for v in values
        ):
            early.append(number)
    return Reuse(tuple(early), tuple(held), len(launches))


def _by_weights(launches: Sequence[LaunchOp]) -> list[list[LaunchOp]]:
    """Equal layers have one program, but its buffers can hold the weights of only one."""
    read = {op: [v for v in operands(op) if not placement.is_short(v)] for op in launches}
    counts, groups = Counter(v for own in read.values() for v in own), defaultdict(list)
    for op, own in read.items():
        groups[tuple(value for value in own if counts[value] >= MANY_RUNS)].append(op)
    is_regular = all(len(group) >= MANY_RUNS for group in groups.values())
    return list(groups.values()) if is_regular else [list(launches)]


def _as_step(source: DispatchOp, reuse: Reuse) -> DispatchOp:
    """A copy without what planning has added."""
    copy = source.clone()
    copy.plan = copy.grid = copy.cores = None
    copy.reuse = ReuseAttr(replace(reuse, neighbours=1))
    drop_prefetch(copy)
    for op in copy.body.ops:
        if isinstance(op, block.LoadOp):
            op.multicast = None
    return copy


class Step:
    def __init__(self, launch: Joinable, kind: Kind | CollectiveKind) -> None:
        self.launch, self.kind, self.tensors = launch, kind, operands(launch)
        self.producers = {v.owner for v in map(prefetched, launch.operands)}
        sizes = [
            0 if tensor.l1_grid else layout.size_bytes(tensor)
            for tensor in map(placement.tensor_of, self.tensors)
        ]
        made = len(launch.results) - placement.overwritten(launch) - fetches(launch)
        self.new_bytes = sum(sizes[len(sizes) - made :])
        """Of DRAM, which its pipeline holds from its start."""
        fetched = placement.tensor_of(launch.operands[-1]) if fetches(launch) else None
        self.fetched_bytes = layout.size_bytes(fetched) if fetched else 0
        """Those that it copies for the next launch, if it runs alone."""


def _is_reached_by_all(body: Block) -> bool:
    """Whether no chip can branch past it."""
    op = body.parent_op()
    if isinstance(op, graph.WhileOp):
        return op.trips is not None and op.parent is not None and _is_reached_by_all(op.parent)
    return not isinstance(op, graph.CaseOp)


class Steps:
    """Finds the stretches of launches that could be one pipeline."""

    def __init__(self, module: ModuleOp, system: System, fidelity: str) -> None:
        self.card, self.fidelity = Caller.of(module).cores(system.card), fidelity
        self.system, self.chips = system, placement.chips_of(module, system)
        self.dispatches = {op.sym_name.data: op for op in dispatches(module)}
        self.kinds: list[Kind] = []

    def _collectives(self, body: Block) -> dict[object, CollectiveKind]:
        """Those that may be steps. One that has a matmul to run beside keeps that."""
        if self.card.grid != self.system.card.grid or not _is_reached_by_all(body):
            return {}
        found = (op for op in body.ops if isinstance(op, graph.CollectiveOp))
        alone = (op for op in found if not partner(op, self.card.grid[1]))
        moved = {op: stage.Traffic.of(op, self.chips) for op in alone}
        kinds = {each: CollectiveKind(self.system, each) for each in set(moved.values())}
        return {op: kinds[each] for op, each in moved.items() if kinds[each].cost}

    def stretches(self, body: Block) -> Iterator[list[Step]]:
        launches = defaultdict[Hashable, list[LaunchOp]](list)
        for op in body.ops:
            if isinstance(op, LaunchOp) and op.program_name in self.dispatches:
                launches[op.program_name, *(value.type for value in operands(op))].append(op)
        kinds: dict[object, Kind | CollectiveKind] = {**self._collectives(body)}
        for ops in launches.values():
            dispatch, twins = self.dispatches[ops[0].program_name], list[Kind]()
            for own in _by_weights(ops):
                twins.append(kind := Kind(dispatch, own, self.card, self.fidelity, twins))
                kinds |= {op: kind for op in own if kind.may_be_step and op.overlaps is None}
            self.kinds += twins
        found: list[Step] = []
        for op in body.ops:
            if isinstance(op, Joinable) and op in kinds:
                found.append(Step(op, kinds[op]))
            elif not isinstance(op, graph.ConstantOp | graph.WeightOp):
                if len(found) > 1:
                    yield found
                found = []
