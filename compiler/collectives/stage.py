"""The stage of a pipeline that runs its collectives, on the last row of cores of each chip.

Its workers keep their links open from step to step. Within the chip it waits for counts and
publishes its own, as any stage does.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from ttc.compiler.codegen.signals import Counts
from ttc.compiler.codegen.tables import Table
from ttc.compiler.collectives import cost_model, kernels, routes
from ttc.compiler.collectives.cost_model import Plan
from ttc.compiler.collectives.workers import Workers, router_cores
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects.graph import AnyCollective, Collective
from ttc.dialects.pipeline import PipelineOp
from ttc.hardware.systems import System
from ttc.runtime import layout
from ttc.runtime.program import (
    Arguments,
    ChipProgram,
    Cores,
    MeshProgram,
    PlacedBuffer,
    PlacedKernel,
    Program,
    Role,
)

_MAINS: dict[Role, list[str]] = {
    "reader": ["fetch", "steps", "stage_reader"],
    "writer": ["send", "steps", "stage_writer"],
}


class Traffic(NamedTuple):
    """What sets a collective's kernels and tables apart. Groups are of chips."""

    kind: Collective
    groups: tuple[tuple[int, ...], ...]
    pages: int
    """Of a piece."""
    page_bytes: int

    @staticmethod
    def of(op: AnyCollective, chips: Sequence[int]) -> "Traffic":
        groups = tuple(tuple(chips[n] for n in group) for group in op.members)
        source = tensor_of(op.operands[0])
        pages = layout.page_count(source) // op.pieces
        return Traffic(op.kind.data, groups, pages, layout.page_bytes(source))

    @property
    def moves(self) -> tuple[routes.Move, ...]:
        return routes.moves(self.kind, self.groups)


@functools.lru_cache(maxsize=1024)
def plans(system: System, traffic: Traffic) -> list[Plan]:
    """Those that a step may have, the fastest first. They send nothing on in a second phase."""
    moves = traffic.moves
    ranked = cost_model.ranked(system, moves, traffic.pages, traffic.page_bytes, True)
    routings = {plan.routing for plan in ranked}
    direct = {r for r in routings if not any(s.phase for s in routes.sends(system, moves, r))}
    return [plan for plan in ranked if plan.routing in direct]


def _workers(system: System, distinct: Sequence[Traffic]) -> list[Workers]:
    """A link has the same core in all of them."""
    columns, rows = system.card.grid
    links = max(1, min(system.links, columns // 2))
    while True:
        chosen = [next(p for p in plans(system, each) if p.links <= links) for each in distinct]
        pairs = [(each.moves, plan) for each, plan in zip(distinct, chosen, strict=True)]
        sends = [s for moves, plan in pairs for s in routes.sends(system, moves, plan.routing)]
        links = max(plan.links for plan in chosen)
        if 2 * len({send.direction // 2 for send in sends}) * links <= columns:
            cores = router_cores(system, sends, links, [rows - 1])
            return [Workers(system, moves, plan, cores) for moves, plan in pairs]
        links -= 1


def _records(op: PipelineOp, counts: Counts, numbers: Sequence[int]) -> Iterator[int | SSAValue]:
    """As `steps.h` reads them."""
    for step, number in zip(op.collectives, numbers, strict=True):
        yield number
        yield from step.tensors
        for operand in range(2):
            waits = [counts.numbers[s] << 16 | count for n, s, count in step.waits if n == operand]
            yield from (len(waits), *waits)


def _indexed(tables: Iterable[Sequence[int]], first: int) -> list[int]:
    """Where each starts, and then all of them, for the arguments from `first` on."""
    listed = list(tables)
    starts = itertools.accumulate(map(len, listed[:-1]), initial=first + len(listed))
    return [*starts, *itertools.chain(*listed)]


def received(op: PipelineOp) -> list[int]:
    """The numbers of its tensors that other chips write."""
    outputs = (step.tensors[1] for step in op.collectives)
    return sorted({value.index for value in outputs if isinstance(value, BlockArgument)})


def stage_program(
    op: PipelineOp, system: System, chips: Sequence[int], l1_bytes: int
) -> MeshProgram:
    """It runs beside the program of the pipeline's other stages, which has the semaphores."""
    steps, stage = [Traffic.of(each, chips) for each in op.collectives], len(op.stages) - 1
    distinct, counts, table = list(dict.fromkeys(steps)), Counts(op, stage), Table(0)
    for word in _records(op, counts, list(map(distinct.index, steps))):
        table.add(word)
    constants = {"STEPS": len(steps), "AWAITED_STEPS": counts.last, "LISTENERS": len(table.words)}
    for (x, y, columns, rows), needed in counts.listeners.items():
        count = columns * rows - ((x, y, columns, rows) == op.stages[stage])
        table.words += [x, y, x + columns - 1, y + rows - 1, count, *needed]
    constants |= {"FINISHED": counts.numbers.get(stage, 0), "ARGS": len(table.words)}
    every, name = _workers(system, distinct), "links"
    chosen, cores = [each.plan for each in every], Cores((op.stages[stage],))
    buffer = kernels.buffer_for(chosen, name, l1_bytes)
    reader, writer = kernels.build(system.card, chosen, buffer, constants, _MAINS)
    arguments = (
        Arguments("noc_x", system.card.grid[0]),
        Arguments("noc_y", system.card.grid[1]),
        Arguments("table", words=tuple(table.words), relocations=tuple(table.relocations)),
    )

    def chip_program(chip: int) -> ChipProgram:
        links = {core: link for each in every for core, link in each.connections(chip).items()}
        reading, writing = [], []
        for core in cores:
            reading.append(tuple(_indexed((each.reads(chip, core) for each in every), 0)))
            tables = ([*each.writes(chip, core), each.senders(chip, core)] for each in every)
            writing.append(kernels.writer_args(_indexed(tables, 1), core in links))
        placed = PlacedKernel(reader, cores, (*reading,)), PlacedKernel(writer, cores, (*writing,))
        program = Program(name, placed, (PlacedBuffer((buffer,), cores),), (), arguments)
        peers = sorted({peer for each in every for peer in each.peers(chip)})
        return ChipProgram(chip, program, tuple(links.values()), tuple(peers))

    return MeshProgram(name, tuple(map(chip_program, sorted(chips))))
