"""Joins neighbouring launches into pipelines, where the cost model finds that faster.

Expects launches of planned dispatches, as assign-cores leaves them. Leaves one launch of a
`pipeline.func` for each run of them that it joins, whose steps have dispatches of their own,
planned for the cores of their stage. A chain, independent branches and an unrolled loop are all
such runs, and may have collectives among them. The tensors in L1 get new addresses, so that a step
can run ahead of its consumers.

    %0 = program.launch @f(%x)         %0, %1 = program.launch @pipeline1(%x)
    %1 = program.launch @g(%0)   =>    pipeline.func @pipeline1() {floor = ...} do {
                                         pipeline.step "f_step1"(%x, %0) {stage = 0}
                                         pipeline.step "g_step2"(%0, %1) {stage = 1, waits ...}
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler import remarks
from ttc.compiler.dispatch.builder import dispatches
from ttc.compiler.graph.builder import blocks
from ttc.compiler.planning import assign_cores, place_tensors, placement, prefetch
from ttc.compiler.planning.set_layouts import lay_out
from ttc.compiler.spatial.channels import Channels
from ttc.compiler.spatial.partition import Choice, Limits, Placed, partition
from ttc.compiler.spatial.steps import CHANNEL_BYTES, Body, Joinable, Steps
from ttc.compiler.spatial.tensors import Tensors, offset_of
from ttc.dialects import elements, graph, pipeline, program
from ttc.dialects.dispatch import DispatchOp
from ttc.dialects.pipeline import (
    CollectiveStepOp,
    Floor,
    FloorAttr,
    Operands,
    OperandsAttr,
    PipelineOp,
    Step,
    StepOp,
)
from ttc.dialects.program import LaunchOp, ReuseAttr
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.systems import SYSTEMS
from ttc.runtime import layout

_SLACKS = ((12, 4), (6, 2), (6, 0), (3, 0), (1, 0))
"""By how many ops a tensor outlives its last use, and the slots that each result of a loop's
program takes in turn, if L1 has room. So far a stage may run ahead."""


def _rings(choices: Sequence[Choice], slots: int) -> Iterator[tuple[SSAValue, SSAValue]]:
    """A program that writes only over its own results waits for no stage but their readers."""
    results = defaultdict[Hashable, list[SSAValue]](list)
    for number, choice in enumerate(choices):
        for step, *_ in choice.placed:
            for value in step.launch.results[placement.overwritten(step.launch) :]:
                results[number, step.kind, value.index].append(value)
    for values in results.values():
        if slots and len(values) > 2 * slots:
            yield from zip(values, values[slots:], strict=False)


def _make_room(module: ModuleOp, choices: Sequence[Choice], spare_bytes: int) -> None:
    main, most = program.main_block(module), placement.l1_tensor_bytes(module) + spare_bytes
    joined = (each.step.launch for choice in choices for each in choice.placed)
    launches = {op for op in joined if isinstance(op, LaunchOp)}
    for slack, slots in _SLACKS:
        slacks = dict.fromkeys(launches, slack)
        offsets, size = place_tensors.offsets_in(main, slacks, _rings(choices, slots))
        if size <= most:
            place_tensors.write(module, offsets, size)
            return


def _constants(tensors: Sequence[SSAValue]) -> Iterator[tuple[int, int]]:
    for number, value in enumerate(tensors):
        is_integer = not graph.shape_of(value) and graph.dtype_of(value) == "i32"
        if is_integer and isinstance(op := value.owner, graph.ConstantOp):
            yield number, elements.to_word(op.value.data, "i32")


class Outliner:
    def __init__(self, module: ModuleOp, columns: int) -> None:
        self.module, self.main, self.columns = module, program.main_block(module), columns
        self._bodies: dict[Hashable, DispatchOp] = {}
        self._pipelines: dict[Hashable, PipelineOp] = {}

    def _body(self, placed: Placed, tensors: Sequence[SSAValue], shares: bool) -> DispatchOp:
        body, types = placed.body, [value.type for value in tensors]
        assert isinstance(body, Body)
        if (key := (body, placed.step.kind, shares, *types)) not in self._bodies:
            copy = self._bodies[key] = body.dispatch.clone()
            for argument, type in zip(copy.body.block.args, types, strict=True):
                if argument.type != type:
                    Rewriter.replace_value_with_new_type(argument, type)
            copy.sym_name = StringAttr(f"{copy.sym_name.data}_step{len(self._bodies)}")
            copy.reuse = ReuseAttr(replace(placed.step.kind.reuse, neighbours=int(shares)))
            body.plan.write(copy)
            assign_cores.lay_on_grid(copy, body.card)
            self.module.body.block.add_op(copy)
        return self._bodies[key]

    def outline(self, choice: Choice) -> PipelineOp:
        launches = [each.step.launch for each in choice.placed]
        tensors = Tensors(launches, set(graph.yielded(self.main)))
        used = sorted({each.stage for each in choice.placed})
        stages = [used.index(each.stage) for each in choice.placed]
        kinds = Counter(stage for stage, _ in {(p.stage, p.step.kind) for p in choice.placed})
        body, channels = Block(arg_types=[value.type for value in tensors.buffers]), Channels()
        sources: dict[StringAttr, None] = {}
        for each, launch, stage in zip(choice.placed, launches, stages, strict=True):
            values = placement.tensors_of(launch)
            waits = channels.add(
                stage, tensors.effects(launch), in_turn=not isinstance(launch, LaunchOp)
            )
            known = OperandsAttr(Operands(waits, tuple(_constants(values))))
            operands = [body.args[tensors.number(value)] for value in values]
            if isinstance(launch, graph.CollectiveOp):
                sources[StringAttr(remarks.describe(launch))] = None
                step: Step = CollectiveStepOp.make(operands, kind=launch.kind, groups=launch.groups)
            else:
                dispatch = self._body(each, values, shares=kinds[each.stage] > 1)
                sources |= dict.fromkeys(dispatch.sources or ())
                step = StepOp.make(operands, callee=dispatch.sym_name)
            step.set(stage=stage, known=known)
            body.add_op(step)
        floor = Floor(
            _ranges(choice, used, self.columns), _streams(dict(zip(launches, stages, strict=True)))
        )
        made = PipelineOp.make(
            regions=[Region(body)],
            sym_name=f"pipeline{len(self._pipelines) + 1}",
            floor=FloorAttr(floor),
            sources=[source.data for source in sources],
        )
        positions: dict[SSAValue, int] = {arg: arg.index for arg in body.args}
        steps = (
            (*op.properties.values(), *(positions[v] for v in op.tensors)) for op in made.steps
        )
        found = self._pipelines.setdefault((floor, body.arg_types, *steps), made)
        if found is made:
            self.module.body.block.add_op(made)
        launch = self._replace(launches, tensors, found)
        launch.location = remarks.weighed([(p.step.launch, p.body.latency) for p in choice.placed])
        return found

    def _replace(self, launches: list[Joinable], tensors: Tensors, callee: PipelineOp) -> LaunchOp:
        results = [*tensors.overwritten, *tensors.made]
        offsets = [0] * len(tensors.overwritten) + list(map(offset_of, tensors.made))
        launch = LaunchOp.make(
            [*tensors.overwritten, *tensors.read],
            [value.type for value in results],
            callee=SymbolRefAttr(callee.sym_name),
            in_place=len(tensors.overwritten) or None,
            offsets=offsets if any(offsets) else None,
        )
        Rewriter.insert_op(launch, InsertPoint.after(launches[-1]))
        outputs = dict(zip(map(tensors.number, results), launch.outputs, strict=True))
        for op in reversed(launches):
            Rewriter.replace_op(op, [], [outputs[tensors.number(value)] for value in op.results])
        return launch


def _ranges(choice: Choice, used: Sequence[int], width: int) -> tuple[pipeline.Range, ...]:
    """Each stage has rows of its own, so that its multicasts cross no other's.

    Reads come down the columns, so a narrow stage takes those that the others use the least.
    """
    ranges, loads = [], [0] * width
    for stage in used:
        own = (each.body for each in choice.placed if each.stage == stage)
        grids = [body.grid if isinstance(body, Body) else (width, 1) for body in own]
        columns, rows = map(max, zip(*grids, strict=True))
        sums = [sum(loads[x : x + columns]) for x in range(len(loads) - columns + 1)]
        x = sums.index(min(sums))
        loads[x : x + columns] = [load + rows for load in loads[x : x + columns]]
        ranges.append((x, sum(choice.share.rows[:stage]), columns, rows))
    return tuple(ranges)


def _streams(stages: Mapping[Joinable, int]) -> tuple[tuple[int, int, int], ...]:
    sizes = Counter[tuple[int, int]]()
    read = {
        (v, stage) for op, stage in stages.items() for v in op.operands[placement.overwritten(op) :]
    }
    for value, stage in read:
        if isinstance(value.owner, Joinable) and (maker := stages.get(value.owner, stage)) != stage:
            sizes[maker, stage] += layout.size_bytes(placement.tensor_of(value))
    return tuple((*ends, size) for ends, size in sorted(sizes.items()))


def _costs(choice: Choice, card: Card) -> str:
    joined, alone = (cycles / card.clock_ghz / 1e3 for cycles in (choice.cycles, choice.alone))
    return f"estimated at {joined:.2f} us as a pipeline, and at {alone:.2f} us one by one"


def _span(choice: Choice) -> str:
    first, last = (choice.placed[at].step.kind.name for at in (0, -1))
    return f"{len(choice.placed)} launches from {first} to {last}"


@dataclass(frozen=True)
class FormPipelinesPass(ModulePass):
    name = "form-pipelines"
    target: str = "p150"
    opt_level: int = 2
    fidelity: str = "hifi4"
    spatial: bool = True
    share: int = 100
    """The percentage of a core's code space and circular buffers that a stage may plan to use."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main, card = program.main_block(op), CARDS[self.target]
        if not self.spatial or self.opt_level < 2:
            return
        if sum(isinstance(each, Joinable) for each in main.walk()) < 2:
            return
        steps, room = (
            Steps(op, SYSTEMS[self.target], self.fidelity),
            placement.l1_for_buffers(op, card),
        )
        limits = Limits(steps.card, room - CHANNEL_BYTES, self.share / 100)
        choices: list[Choice] = []
        for stretch in [each for body in blocks(main) for each in steps.stretches(body)]:
            chosen, nearest = partition(stretch, limits)
            choices += chosen
            if nearest and not chosen:
                remarks.add(_span(nearest), f"not joined: {_costs(nearest, card)}")
        if not choices:
            return
        for launch in (each.step.launch for choice in choices for each in choice.placed):
            if isinstance(launch, LaunchOp) and launch.prefetches:
                prefetch.drop(launch)
        lay_out(op, {})
        if placement.may_use_l1(op):
            spare = min([CHANNEL_BYTES, *(room - kind.l1_bytes for kind in steps.kinds)])
            _make_room(op, choices, max(0, spare))
        outliner = Outliner(op, steps.card.grid[0])
        for choice in choices:
            made = outliner.outline(choice)
            sizes = ", ".join(f"{columns} x {rows}" for _, _, columns, rows in made.stages)
            text = f"joins {_span(choice)} on stages of {sizes} cores, {_costs(choice, card)}"
            remarks.add(made.sym_name.data, text)
        launched = {each.program_name for each in main.walk() if isinstance(each, LaunchOp)}
        for dispatch in dispatches(op):
            if dispatch.reuse is None and dispatch.sym_name.data not in launched:
                Rewriter.erase_op(dispatch)
