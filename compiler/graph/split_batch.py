"""Decides whether a stretch of the model runs on parts of its batch, to keep its tensors in L1.

Expects `@main` as hoist-constants leaves it. A batch is any dimension that all ops of the stretch
keep apart. Leaves those ops once for each part, and their results joined. Each part reads the
weights again and has launches of its own, which is weighed against the spills that it spares.

    %y = f(%x) : 64x56x56x256   =>   %a = f(%x[:32]), %b = f(%x[32:]), %y = [%a; %b]
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.graph import estimates, indexing
from ttc.compiler.graph.builder import Builder, access_of, identity
from ttc.compiler.graph.constants import Constants
from ttc.compiler.graph.fuse_ops import FuseOpsPass
from ttc.compiler.graph.groups import Fuser, FusionGroup
from ttc.compiler.graph.regroup import Compute, space_of
from ttc.dialects import elements, graph, program
from ttc.dialects.graph import Shape, dtype_of, shape_of
from ttc.dialects.index import Access, Expr, var, variables
from ttc.dialects.syntax import Op
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.formats import FACE, FORMATS, TILE

_PARTS = (2, 3, 4, 6, 8)
_L1_SHARE = 0.4  # Circular buffers take the rest.
_EXPOSED = 0.5  # Of DRAM's time. Compute hides the rest.
_LEAST_GAIN = 0.1  # Of the stretch's time in DRAM: the cost is certain, and the gain an estimate.


def _cut(shape: Shape, dim: int, parts: int) -> Shape:
    return (*shape[:dim], shape[dim] // parts, *shape[dim + 1 :])


def _divides(shape: Shape, dim: int, parts: int) -> bool:
    """Without leaving tiles part empty."""
    return dim < len(shape) and not shape[dim] % (parts * (TILE if dim >= len(shape) - 2 else 1))


@lru_cache(maxsize=4096)
def _through(access: Access, source: Shape, dim: int, parts: int) -> tuple[int, Access] | None:
    """The dimension of the source of which each part of a view reads its own part, and how."""
    own = identity(_cut(tuple(each.extent for each in access.domain), dim, parts))
    at, part = list(own.index), var("part", parts)
    at[dim] += part * own.domain[dim].extent
    index, guard = access.at(at)
    moving = [n for n, each in enumerate(index + guard) if "part" in variables([each])]
    if len(moving) != 1 or (found := moving[0]) >= len(index) or source[found] % parts:
        return None
    size = source[found] // parts
    rest = index[found] - part * size
    # A window's tiles have the batch along their rows, in faces.
    is_ragged = any(map(indexing.overlaps, index)) and size % FACE
    if "part" in variables([rest]) or rest.low < 0 or rest.high >= size or is_ragged:
        return None
    return found, Access(own.domain, (*index[:found], rest, *index[found + 1 :]), guard)


class Stretch(NamedTuple):
    gain: float
    start: int
    stop: int


class Launches:
    """Those that fusion would make of the whole batch, and the bytes that each touches."""

    def __init__(self, main: Block, card: Card, element_bytes: float) -> None:
        self.main, self.card, self.element_bytes = main, card, element_bytes
        fuser, constants = Fuser(card, 2, FuseOpsPass.budget), Constants()
        with remarks.collected():
            fuser.visit(main)
        self.groups = [group for group in reversed(fuser.groups) if group.root.parent is main]
        self.steps = fuser.steps
        self.makers = {value: n for n, group in enumerate(self.groups) for value in group.outputs}
        self.weights, self.traffic = [0.0] * len(self.groups), [0.0] * len(self.groups)
        ends = {v: len(self.groups) if v in fuser.needed else n for v, n in self.makers.items()}
        for n, group in enumerate(self.groups):
            members = set(group.members)
            read = {v for op in members for v in op.operands if v.owner not in members}
            self.weights[n] = sum(self.bytes(value) for value in read if value in constants)
            stored = [value for value in (*read, *group.outputs) if value in self.makers]
            self.traffic[n] = sum(map(self.bytes, stored))
            ends.update((value, max(n, ends[value])) for value in stored)
        self.live, self.leaving = [0.0] * len(self.groups), [0.0] * len(self.groups)
        for value, end in ends.items():
            for n in range(self.makers[value], min(end + 1, len(self.groups))):
                self.live[n] += self.bytes(value)
                self.leaving[n] += self.bytes(value) if n < end else 0

    def bytes(self, value: SSAValue) -> float:
        dtype = dtype_of(value)
        size = self.element_bytes if dtype == "bf16" else elements.BYTES[dtype]
        return math.prod(shape_of(value)) * size

    def spilled(self, n: int, parts: int) -> float:
        """Tensors spill whole, so a launch loses about half of its own when they first overflow."""
        fitting = _room(self.card) * parts / max(self.live[n], 1)
        return self.traffic[n] * (1 - fitting / 2) if fitting < 1 else 0


def _room(card: Card) -> float:
    return _L1_SHARE * math.prod(card.grid) * (card.l1_bytes - card.l1_base)


class Split:
    def __init__(self, launches: Launches, parts: int) -> None:
        self.launches, self.parts = launches, parts
        self.dims: dict[SSAValue, int] = {}
        """The dimension along which each value would be cut."""
        wanted = defaultdict[SSAValue, list[int]](list)
        for op in reversed(launches.main.ops):
            if not isinstance(op, Compute | graph.ViewOp | graph.CopyOp):
                continue
            dim = wanted[op.result][-1] if wanted[op.result] else 0
            if wanted[op.result] or _divides(shape_of(op.result), dim, parts):
                self.dims[op.result] = dim
                for value, found in zip(op.operands, self._operand_dims(op), strict=True):
                    wanted[value] += [] if found is None else [found]

    def _operand_dims(self, op: Operation) -> list[int | None]:
        """None for an operand that each part needs whole."""
        dim = self.dims[op.results[0]]
        if isinstance(op, Compute):
            space = space_of(op)
            own = space.result[dim]
            return [dims.index(own) if own in dims else None for dims in space.operands]
        if not isinstance(op, graph.ViewOp):
            return [dim]
        found = not op.indices and _through(op.access.data, shape_of(op.source), dim, self.parts)
        return [found[0] if found else None, *[None] * len(op.indices)]

    def _earliest(self, group: FusionGroup, number: int) -> int:
        """The first launch with which this one can be in a stretch."""
        makers, members = self.launches.makers, set(group.members)
        if not all(value in self.dims for value in group.outputs):
            return number + 1
        after, earliest = dict[SSAValue, int](), 0
        for op in reversed(group.members):
            needs = [after[v] if v.owner in members else makers.get(v, -1) + 1 for v in op.operands]
            after.update(dict.fromkeys(op.results, max(needs, default=0)))
            if op.results[0] in self.dims:
                pairs = zip(op.operands, self._operand_dims(op), needs, strict=True)
                whole = (need for v, dim, need in pairs if self.dims.get(v, -1) != dim)
                earliest = max([earliest, *whole])
        return earliest

    def best(self) -> Stretch:
        launches, parts, card = self.launches, self.parts, self.launches.card
        rate, launch = card.dram_bytes_per_cycle, estimates.launch_cycles(card)
        saved = [
            launches.spilled(n, 1) - launches.spilled(n, parts) for n in range(len(launches.live))
        ]
        gains = (
            (_EXPOSED * (spared - (parts - 1) * weights) - _LEAST_GAIN * spared) / rate
            - (parts - 1) * launch
            for spared, weights in zip(saved, launches.weights, strict=True)
        )
        totals, best = [0.0, *accumulate(gains)], Stretch(0, 0, 0)
        earliest = start = 0
        for n, group in enumerate(launches.groups):
            between = range(launches.groups[n - 1].position if n else 0, group.position)
            is_apart = not launches.steps.isdisjoint(between)
            earliest = max(earliest, self._earliest(group, n), n if is_apart else 0)
            if earliest > n:
                continue
            start = min(
                range(earliest, n + 1) if start < earliest else (start, n), key=totals.__getitem__
            )
            joining = launch + 2 * launches.leaving[n] / rate
            best = max(best, Stretch(totals[n + 1] - totals[start] - joining, start, n + 1))
        return best

    def apply(self, stretch: Stretch) -> None:
        groups, main = self.launches.groups[stretch.start : stretch.stop], self.launches.main
        members, last = {op for group in groups for op in group.members}, groups[-1].root
        outputs = [value for group in groups for value in group.outputs]
        ops = [op for op in main.ops if op in members and op.results[0] in self.dims]
        # What only later launches compute of its results must now follow the join.
        late, anchor = set(outputs), last.next_op
        assert anchor is not None
        moved = []
        for op in main.ops:
            if op is anchor:
                break
            if late.intersection((*op.operands, *op.results)):
                late.update(op.results)
                moved.append(op)
        build = Builder(main)
        made = [self._part(build, ops, anchor, number) for number in range(self.parts)]
        joined = [self._joined(build, [part[value] for part in made], value) for value in outputs]
        # What the parts read whole cannot wait for the join, and so keeps its own operands.
        early = _makers(joined)
        for op in (op for op in moved if op not in early):
            main.insert_op_before(main.detach_op(op), anchor)
        for value, whole in zip(outputs, joined, strict=True):
            value.replace_uses_with_if(whole, lambda use: use.operation not in early)
        build.rewrite(
            lambda op: build.view_like(op, op.source) if isinstance(op, graph.ViewOp) else None
        )
        remarks.add(
            last, f"it ends {len(groups)} launches that run on {self.parts} parts of their batch"
        )

    def _part(
        self, build: Builder, ops: list[Operation], anchor: Operation, number: int
    ) -> dict[SSAValue, SSAValue]:
        made: dict[SSAValue, SSAValue] = {}

        def sliced(value: SSAValue, dim: int) -> SSAValue:
            shape = _cut(shape_of(value), dim, self.parts)
            return build.view(
                value, access_of(shape, lambda at: _moved(at, dim, number * shape[dim]))
            )

        for op in ops:
            assert isinstance(op, Op)
            build.place(anchor, op.location)
            [result], dims = op.results, self._operand_dims(op)
            dim = self.dims[result]
            has_part = [
                v in made and self.dims[v] == d for v, d in zip(op.operands, dims, strict=True)
            ]
            if isinstance(op, graph.ViewOp):
                found = (
                    _through(op.access.data, shape_of(op.source), dim, self.parts)
                    if has_part[0]
                    else None
                )
                fill = op.fill.data if op.fill else None
                made[result] = (
                    build.view(made[op.source], found[1], fill) if found else sliced(result, dim)
                )
                continue
            operands = [
                made[value] if is_made else value if own is None else sliced(value, own)
                for value, own, is_made in zip(op.operands, dims, has_part, strict=True)
            ]
            shape = _cut(shape_of(result), dim, self.parts)
            made[result] = build.add(type(op), operands, shape, dtype_of(result), **op.properties)
        return made

    def _joined(self, build: Builder, pieces: list[SSAValue], like: SSAValue) -> SSAValue:
        shape, dim, zero = shape_of(like), self.dims[like], elements.literal(0, dtype_of(like))
        size, place = shape[dim] // self.parts, build.iota(access_of(shape, lambda at: [at[dim]]))

        def placed(number: int) -> SSAValue:
            def guard(at: list[Expr]) -> list[Expr]:
                return [at[dim] - number * size, (number + 1) * size - 1 - at[dim]]

            access = access_of(shape, lambda at: _moved(at, dim, -number * size), guard)
            return build.view(pieces[number], access, zero)

        whole = placed(0)
        for number in range(1, self.parts):
            is_here = build.map("ge", place, number * size, dtype="i1")
            whole = build.map("select", is_here, placed(number), whole)
        return whole


def _makers(values: list[SSAValue]) -> set[Operation]:
    found, todo = set[Operation](), list(values)
    for value in todo:
        if isinstance(op := value.owner, Operation) and op not in found:
            found.add(op)
            todo += op.operands
    return found


def _moved(at: list[Expr], dim: int, by: int) -> list[Expr]:
    return [*at[:dim], at[dim] + by, *at[dim + 1 :]]


@dataclass(frozen=True)
class SplitBatchPass(ModulePass):
    name = "split-batch"
    target: str = "p150"
    opt_level: int = 2
    activation_dtype: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main, card = program.main_block(op), CARDS[self.target]
        element_bytes = FORMATS["bfloat8_b"].tile_bytes / TILE**2 if self.activation_dtype else 2
        results = (each.result for each in main.ops if isinstance(each, indexing.HEAVY_OPS))
        sizes = sorted(math.prod(shape_of(value)) * element_bytes for value in results)
        if self.opt_level < 2 or len(sizes) < 2 or 3 * sizes[-1] < _room(card):
            return
        launches = Launches(main, card, element_bytes)
        if max(launches.live, default=0) > _room(card):
            splits = [Split(launches, parts) for parts in _PARTS]
            stretch, split = max(((s.best(), s) for s in splits), key=lambda pair: pair[0].gain)
            if stretch.gain > 0:
                split.apply(stretch)
