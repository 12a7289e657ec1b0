"""Lets a large collective run beside a matmul that neither needs it nor is needed by it.

Expects launches, as fuse-ops leaves them. Leaves each such pair side by side, and `overlaps` on the
launch, whose program then keeps off the last row of cores. The collective's workers take that row.

    %1 = program.launch @dot(%x, %w0)             %2 = graph.collective all_gather(%w1)
    %2 = graph.collective all_gather(%w1)    =>   %1 = program.launch @dot(%x, %w0) {overlaps}
    %3 = program.launch @dot(%1, %2)              %3 = program.launch @dot(%1, %2)
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.traits import SymbolTable

from ttc.compiler import collectives, remarks
from ttc.compiler.planning.placement import in_dram
from ttc.dialects import graph, program
from ttc.dialects.program import Caller, LaunchOp
from ttc.hardware.formats import FIDELITIES, TILE
from ttc.hardware.systems import SYSTEMS, System
from ttc.runtime import layout

Unit = tuple[Operation, ...]
"""An op, or a pair that stays together."""

# What moves past more ops than this stays in memory too long.
_REACH = 32
_LEAST_GAIN_NS = 10_000


def _matmul_ns(function: FuncOp, system: System, fidelity: str) -> float:
    """On all cores."""
    card, products = system.card, 0.0
    for op in function.walk():
        if isinstance(op, graph.ContractOp):
            products += math.prod((*graph.shape_of(op.result), *op.summed.values())) / TILE**3
    cycles = products * card.timing.matmul_phase * FIDELITIES[fidelity]
    return cycles / math.prod(card.grid) / card.clock_ghz


def _needs(user: Unit, others: Iterable[Unit]) -> bool:
    owners = {value.owner for op in user for value in op.operands}
    return any(op in owners for unit in others for op in unit)


def _joined(order: list[Unit], collective: int, launch: int) -> list[Unit] | None:
    """What the later of the two needs goes before the pair, unless that needs the earlier."""
    first, last = sorted((collective, launch))
    needed = [order[last]]
    for unit in reversed(order[first:last]):
        if any(_needs(user, [unit]) for user in needed):
            needed.append(unit)
    if order[first] in needed:
        return None
    between = order[first + 1 : last]
    before, after = ([u for u in between if (u in needed) == side] for side in (True, False))
    return [*order[:first], *before, order[collective] + order[launch], *after, *order[last + 1 :]]


class _Scheduler:
    def __init__(self, system: System, times: Mapping[str, float]) -> None:
        self.system, self.times = system, times

    def _is_long(self, op: object) -> bool:
        return isinstance(op, LaunchOp) and self.times.get(op.program_name, 0) > _LEAST_GAIN_NS

    def _gain(self, collective: graph.CollectiveOp, unit: Unit) -> float:
        [op, *paired] = unit
        if paired or not isinstance(op, LaunchOp) or op.overwritten or not self._is_long(op):
            return 0
        alone, rows = self.times[op.program_name], self.system.card.grid[1]
        source = in_dram(collective.source)
        sizes = layout.page_count(source) // collective.pieces, layout.page_bytes(source)
        apart, beside = (
            collectives.estimate_ns(
                self.system, collective.kind.data, collective.members, *sizes, b
            )
            for b in (False, True)
        )
        return alone + apart - max(alone * rows / (rows - 1), beside)

    def schedule(self, ops: list[Operation]) -> list[Operation]:
        order: list[Unit] = [(op,) for op in ops]
        # The matmuls on the longest way to each op. A collective that can start early goes first,
        # and takes the first matmul after that, so that it blocks no others.
        depths: dict[object, int] = {}
        for op in ops:
            before = (depths.get(v.owner, 0) + self._is_long(v.owner) for v in op.operands)
            depths[op] = max(before, default=0)
        found = (op for op in ops if isinstance(op, graph.CollectiveOp))
        for op in sorted(found, key=depths.__getitem__):
            at = order.index((op,))
            near = range(max(0, at - _REACH), min(len(order), at + _REACH))
            ranks = {n: (depths[order[n][0]] if depths[op] else 0, abs(n - at)) for n in near}
            for other in sorted(near, key=ranks.__getitem__):
                if self._gain(op, order[other]) < _LEAST_GAIN_NS:
                    continue
                if joined := _joined(order, at, other):
                    [launch], order = order[other], joined
                    assert isinstance(launch, LaunchOp)
                    launch.set(overlaps=True)
                    remarks.add(launch.program_name, f"its last row of cores runs {op.kind.data}")
                    break
        return [op for unit in order for op in unit]


def partner(op: Operation, rows: int) -> LaunchOp | None:
    """The launch beside which a collective runs, if the passes since have left that possible."""
    later = op.next_op if isinstance(op, graph.CollectiveOp) else None
    while isinstance(later, LaunchOp):
        if later.overwritten or op.results[0] in later.operands:
            return None
        if later.overlaps is not None:
            callee = SymbolTable.lookup_symbol(later, later.callee)
            is_clear = isinstance(callee, program.Definition) and callee.grid_size[1] < rows
            return later if is_clear else None
        later = later.next_op
    return None


def _may_move(op: Operation) -> bool:
    return isinstance(op, LaunchOp | graph.CollectiveOp | graph.WeightOp | graph.ConstantOp)


@dataclass(frozen=True)
class OverlapCollectivesPass(ModulePass):
    name = "overlap-collectives"
    target: str = "p150"
    opt_level: int = 2
    fidelity: str = "hifi4"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        system = SYSTEMS[self.target]
        if self.opt_level < 2 or system.chips == 1 or Caller.of(op).grid:
            return
        found = program.main_block(op).walk()
        blocks = dict.fromkeys(
            each.parent for each in found if isinstance(each, graph.CollectiveOp)
        )
        functions = (each for each in op.ops if isinstance(each, FuncOp) and blocks)
        times = {f.sym_name.data: _matmul_ns(f, system, self.fidelity) for f in functions}
        for block in filter(None, blocks):
            for movable, run in itertools.groupby(list(block.ops), _may_move):
                if movable:
                    ops = list(run)
                    end = ops[-1].next_op
                    assert end is not None
                    for each in _Scheduler(system, times).schedule(ops):
                        block.insert_op_before(block.detach_op(each), end)
