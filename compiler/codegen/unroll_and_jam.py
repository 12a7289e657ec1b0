"""Takes several tiles through DST together, so that they share each init and change of format.

Expects compute kernels as assign-dst leaves them. Where inits would take a fair share of a loop
over tiles, leaves that loop with fewer trips, and in it a short loop for each run of calls that
need no init between them. It takes all of DST where that gains more than packing in turns loses.

    scf.for %i = 0 to 8 {              scf.for %i = 0 to 4 {
      tile.exp_tile(0)                   scf.for %n = 0 to 2 { tile.exp_tile(%n) }
      tile.abs_tile(0)          =>       scf.for %n = 0 to 2 { tile.abs_tile(%n) }
    }                                  }
"""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler.codegen.code import Code, trip_count
from ttc.compiler.codegen.insert_inits import Need, usual_needs
from ttc.compiler.planning.compute_time import MOST_JAMMED_CALLS, jam_factor
from ttc.dialects import program
from ttc.dialects.calls import CallOp, ExprOp
from ttc.dialects.index import Expr
from ttc.dialects.syntax import erase_unused
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.costs import init_cycles
from ttc.hardware.formats import FORMATS

_SECTION = ("tile_regs_acquire", "tile_regs_commit", "tile_regs_wait", "tile_regs_release")
_OF_ONE_TILE = re.compile(
    r"tile_regs_\w+|cb_(reserve_back|push_back|wait_front)|(copy|transpose|pack)_tile|"
    r"transpose_dest|pack_relu_config|(add|sub|mul)_tiles\w*"
)
_LEAST_GAIN = 40  # Cycles a tile, which the short loops may cost.


def _calls(op: Operation) -> Iterator[CallOp]:
    return (inner for inner in op.walk() if isinstance(inner, CallOp))


def _name(op: Operation) -> str:
    return op.CALL.name if isinstance(op, CallOp) else ""


def _slots(op: Operation) -> set[int]:
    pairs = (pair for call in _calls(op) for pair in zip(call.args, call.CALL.params, strict=False))
    return {arg.constant for arg, kind in pairs if kind == "dst"}


def _runs(op: Operation) -> int:
    parent = op.parent_op()
    if parent is None or isinstance(parent, program.KernelOp):
        return 1
    return _runs(parent) * (trip_count(parent) if isinstance(parent, scf.ForOp) else 1)


class TileLoop:
    """An innermost loop that is a section of DST, or that adds to a total within one."""

    def __init__(self, op: scf.ForOp, card: Card) -> None:
        self.op, self.trips = op, trip_count(op)
        self.steps = [
            each for each in op.body.ops if not (each.results or each is op.body.block.last_op)
        ]
        self.is_section = _name(self.steps[0]) == _SECTION[0]
        self.shared: set[int] = set()
        before = op.prev_op
        while not self.is_section and before and _name(before) != _SECTION[0]:
            self.shared |= _slots(before)
            before = before.prev_op
        self.is_in_section = before is not None
        self.own = sorted(_slots(op) - self.shared)
        self.base = max(self.shared, default=-1) + 1
        self.groups = self._grouped()
        needs = [set(usual_needs(step)) for step in self.steps]
        self.init_cycles, state = 0.0, set[Need]()
        for lap, need in ((lap, need) for lap in (0, 1) for each in needs for need in each):
            if need not in state and need.init and need.unit != "pack":
                self.init_cycles += lap * init_cycles(card, need.init)
            state = {other for other in state if not other.clashes(need)} | {need}

    def _grouped(self) -> list[list[Operation]]:
        """The packs stay together, so that each tile's leave in the order that they had."""
        groups, held = list[list[Operation]](), list[Need]()
        for step in self.steps:
            needs, last = list(usual_needs(step)), groups[-1][-1] if groups else None
            packs = any(_name(group[0]) == _SECTION[2] for group in groups)
            clashes = not packs and any(a.clashes(b) for a in needs for b in held)
            if last is None or clashes or {_name(step), _name(last)}.intersection(_SECTION):
                groups.append([])
                held = []
            groups[-1].append(step)
            held += needs
        return groups

    @property
    def is_independent(self) -> bool:
        """Whether no trip needs what an earlier one made, but for a total that one call takes."""
        calls = list(_calls(self.op))
        marks = tuple(call.CALL.name for call in calls if call.CALL.name in _SECTION)
        if self.is_section:
            is_whole = marks == _SECTION and _name(self.steps[-1]) == _SECTION[-1]
        else:
            is_whole = self.is_in_section and not marks
        made = {call.operands[0] for call in calls if call.CALL.name == "pack_tile"}
        reads = (call for call in calls if "unpack" in call.CALL.threads)
        return (
            is_whole
            and bool(self.own)
            and len(calls) <= MOST_JAMMED_CALLS
            and all(call.CALL.sfpu or _OF_ONE_TILE.fullmatch(call.CALL.name) for call in calls)
            and not any(
                arg.terms
                for c in calls
                for arg, kind in zip(c.args, c.CALL.params, strict=False)
                if kind == "dst"
            )
            and all(made.isdisjoint(call.operands) for call in reads)
            and sum(not self.shared.isdisjoint(_slots(call)) for call in calls) <= 1
        )

    def factor(self, slots: int) -> int:
        factor = jam_factor(self.trips, (slots - self.base) // len(self.own), self.is_section)
        return factor if self.init_cycles * (1 - 1 / factor) >= _LEAST_GAIN else 1

    def gain(self, slots: int) -> float:
        return self.init_cycles * (1 - 1 / self.factor(slots)) * self.trips * _runs(self.op)

    def jam(self, code: Code, factor: int) -> None:
        [counter] = self.op.body.block.args
        indices = [op for op in self.op.body.ops if op.results]
        with code.loop(-(-self.trips // factor), counter.name_hint or "tile") as trip:
            for group in self.groups:
                if _name(group[0]) in _SECTION:
                    code.add(group[0].clone())
                    continue
                with (
                    code.loop(factor, "nth") as nth,
                    code.when([self.trips - 1 - trip * factor - nth]),
                ):
                    values: dict[SSAValue, SSAValue] = {}
                    for op in (*indices, *group):
                        code.add(copy := op.clone(values))
                        for inner in copy.walk():
                            if isinstance(inner, ExprOp):
                                self._move(inner, {counter: trip * factor + nth}, nth, factor)
        Rewriter.erase_op(self.op)

    def _move(self, op: ExprOp, step: dict[Hashable, Expr], nth: Expr, factor: int) -> None:
        kinds: Sequence[str] = op.CALL.params if isinstance(op, CallOp) else ["int"] * len(op.args)
        op.args = [
            nth + self.base + self.own.index(arg.constant) * factor
            if kind == "dst" and arg.constant in self.own
            else arg.substitute(step)
            for arg, kind in zip(op.args, kinds, strict=False)
        ]


def _is_innermost(op: scf.ForOp) -> bool:
    """With a constant count, and a call."""
    loops = [inner for inner in op.walk() if isinstance(inner, scf.ForOp)]
    return (
        loops == [op] and not isinstance(op.ub.owner, ExprOp) and not op.results and any(_calls(op))
    )


def _jam(definition: program.KernelsOp, kernel: program.KernelOp, card: Card) -> None:
    every = [op for op in kernel.walk() if isinstance(op, scf.ForOp)]
    if any(isinstance(op.ub.owner, ExprOp) for op in every):
        return
    loops = [TileLoop(op, card) for op in every if _is_innermost(op)]
    loops = [loop for loop in loops if loop.is_independent]
    slots, timing = definition.dst_tiles(card), card.timing
    half = slots // 2
    if definition.dst_full_sync is None:
        packing = FORMATS["float32"].tile_bytes / timing.pack_bytes + timing.pack_overhead
        packs = sum(_runs(call) for call in _calls(kernel) if call.CALL.name == "pack_tile")
        gain = math.fsum(loop.gain(slots) - loop.gain(half) for loop in loops)
        overlaps = any(re.search("matmul|tilize", call.CALL.name) for call in _calls(kernel))
        slots = half if overlaps or gain <= packs * packing else slots
        definition.set(dst_full_sync=slots > half)
    for loop in loops:
        if (factor := loop.factor(slots)) > 1:
            code = Code(kernel.body.block)
            assert loop.op.parent is not None
            with code.inside(loop.op.parent):
                code.before = loop.op
                loop.jam(code, factor)
    erase_unused(kernel.body.block)


@dataclass(frozen=True)
class UnrollAndJamPass(ModulePass):
    name = "unroll-and-jam"
    target: str = "p150"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for definition, kernel in program.compute_kernels(op) if self.opt_level else ():
            if definition.checked is None:
                _jam(definition, kernel, CARDS[self.target])
