"""Gives each tensor in L1 its address.

Expects launches, as assign-layouts leaves them. Leaves `offsets` on each that has a result in L1,
and on the module the size of the part of L1 that they share. Tensors that are never alive together
may have the same address, and so may a result and the operand that it replaces tile for tile.

    %1 = program.launch @f(%0)   =>   %1 = program.launch @f(%0) {offsets = [4096]}
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import IntAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.planning import placement
from ttc.compiler.planning.in_place import replaceable
from ttc.dialects import graph, program
from ttc.dialects.dispatch import variants
from ttc.runtime import layout


class Lifetimes:
    def __init__(self, main: Block) -> None:
        ops = list(main.walk())
        self.launches = [op for op in ops if isinstance(op, program.LaunchOp)]
        self.positions = {op: position for position, op in enumerate(ops)}
        self._last = {op: self.positions[list(op.walk())[-1]] for op in ops if op.regions}
        module = main.get_toplevel_object()
        self._variants = variants(module) if isinstance(module, ModuleOp) else {}
        self._replaceable: dict[str, set[int]] = {}

    def replaced(self, launch: program.LaunchOp) -> list[SSAValue]:
        """The operands that end with it, and whose place its one result may take."""
        name, last = launch.program_name, self.positions[launch]
        if name not in self._replaceable:
            self._replaceable[name] = (
                replaceable(self._variants[name]) if name in self._variants else set()
            )
        return [
            value
            for value in map(launch.inputs.__getitem__, sorted(self._replaceable[name]))
            if isinstance(value.owner, program.LaunchOp)
            and value.owner.parent is launch.parent
            and list(launch.inputs).count(value) == 1
            and self.of(value)[-1] == last
        ]

    def spanning(self, first: Operation, last: Operation) -> range:
        return range(self.positions[first], self._last.get(last, self.positions[last]) + 1)

    def of(self, value: SSAValue) -> range:
        """When a launch's result is needed. One that a loop reads must last to the loop's end."""
        assert isinstance(value.owner, Operation) and value.owner.parent is not None
        start = end = self.positions[value.owner]
        for use in value.uses:
            user = value.owner.parent.find_ancestor_op_in_block(use.operation) or use.operation
            end = max(end, self._last.get(user, self.positions[user]))
        return range(start, end + 1)


def first_gap(spans: Iterable[tuple[int, int]], size: int) -> int:
    offset = 0
    for start, end in sorted(spans):
        if start - offset >= size:
            break
        offset = max(offset, end)
    return offset


def addresses(
    tensors: Sequence[tuple[int, range]], replaced: Mapping[int, int]
) -> tuple[list[int], int]:
    """The offset for each size and lifetime, and the bytes that all take. The largest go first.

    `replaced` has, for some of them, the earlier one whose place it takes.
    """
    firsts, spans = list(range(len(tensors))), dict(enumerate(tensors))
    for later, earlier in sorted(replaced.items()):
        first = firsts[later] = firsts[earlier]
        size, life = spans.pop(later)
        before = spans[first][1]
        spans[first] = size, range(before.start, max(before.stop, life.stop))
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
    offsets, total = [0] * len(tensors), 0
    for number, (size, life) in sorted(spans.items(), key=lambda pair: -pair[1][0]):
        offset = first_gap({span for time in life for span in taken[time]}, size)
        for time in life:
            taken[time].append((offset, offset + size))
        offsets[number], total = offset, max(total, offset + size)
    return [offsets[first] for first in firsts], total


def offsets_in(
    main: Block,
    slacks: Mapping[program.LaunchOp, int] = {},
    successors: Iterable[tuple[SSAValue, SSAValue]] = (),
) -> tuple[dict[SSAValue, int], int]:
    """What a launch of `slacks` reads keeps its place for so many more ops.

    The second of each of the `successors` takes the place of the first, if that is free by then.
    """
    # A result of the model outlives the run, so it has a buffer of its own.
    lifetimes, results = Lifetimes(main), set(graph.yielded(main))
    values = [v for launch in lifetimes.launches for v in launch.outputs if v not in results]
    values = [v for v in values if graph.has_layout(v) and graph.layout_of(v).l1_grid]
    numbers: dict[SSAValue, int] = {value: number for number, value in enumerate(values)}
    replaced = {
        numbers[result]: numbers[operand]
        for launch in lifetimes.launches
        for result in launch.outputs[:1]
        if result in numbers
        for operand in lifetimes.replaced(launch)
        if operand in numbers and operand.type == result.type
    }
    lives: dict[SSAValue, range] = {value: lifetimes.of(value) for value in values}
    in_place = {*replaced, *replaced.values()}
    for first, second in successors:
        is_free = {first, second} <= lives.keys() and lives[first].stop <= lives[second].start
        if is_free and in_place.isdisjoint((numbers[first], numbers[second])):
            replaced[numbers[second]] = numbers[first]
    for launch, slack in slacks.items():
        for value in filter(lives.__contains__, launch.inputs):
            end = max(lives[value].stop, lifetimes.positions[launch] + 1 + slack)
            lives[value] = range(lives[value].start, end)
    sizes = [(layout.l1_bytes(placement.tensor_of(v)), life) for v, life in lives.items()]
    found, size = addresses(sizes, replaced)
    return dict(zip(values, found, strict=True)), size


def write(module: ModuleOp, offsets: Mapping[SSAValue, int], size: int) -> None:
    for launch in {value.owner for value in offsets}:
        assert isinstance(launch, program.LaunchOp)
        launch.set(offsets=[offsets.get(value, 0) for value in launch.outputs])
    if size:
        module.attributes[placement.L1_BYTES] = IntAttr(size)


@dataclass(frozen=True)
class PlaceTensorsPass(ModulePass):
    name = "place-tensors"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        write(op, *offsets_in(program.main_block(op)))
