"""Chooses the dimensions that lie along the rows and columns of each op's tiles.

Expects `@main` as canonicalize leaves it. Leaves each op on tensors whose last two dimensions are
its tile dims, joined from several where that fills the tiles better, and a `graph.copy` wherever
moving a tensor to another layout is cheaper than reading it as it is. Arguments, results and what
control flow carries keep their shapes. Weights are stored as their users want them.

Candidates spread from each op to its neighbours, and the sum of all costs is then minimised.

    %0 = graph.contract "bsk,kn->bsn"(%x : 64x8x384, %w)
      =>   %1 = graph.view(%x) : 512x384
           %2 = graph.contract "mk,kn->mn"(%1, %w)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress

import numpy as np
import numpy.typing as npt
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.graph import copies, elimination, layouts, regroup, units, weights
from ttc.compiler.graph.algebra import repeated, unwidened
from ttc.compiler.graph.builder import Builder, access_of, blocks, identity
from ttc.compiler.graph.constants import Constants, is_ours
from ttc.compiler.graph.copies import Copy, OperandView, Path
from ttc.compiler.graph.indexing import ONE_BLOCK, unlikely_ops
from ttc.compiler.graph.regroup import Compute, Group, Groups, Space, projected, size, space_of
from ttc.compiler.planning import cost_model
from ttc.dialects import graph, program
from ttc.dialects.graph import Shape, dtype_of, shape_of
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.formats import FIDELITIES, TILE

_SHORT_SCORES = 2 * TILE


@dataclass(eq=False)
class Node:
    """A contraction, a reduction, maps that read each other, or a tensor whose layout is given."""

    space: Space
    ops: list[Compute] = field(default_factory=list)
    offers: dict[Groups, None] = field(default_factory=dict)
    layout: Groups = ()
    batch: frozenset[int] = frozenset()
    """Of scores between two products, which another layout would send through memory."""

    @property
    def candidates(self) -> tuple[Groups, ...]:
        if not self.ops:
            return (self.layout,)
        contracts = isinstance(self.ops[0], graph.ContractOp)
        first, *others = (layouts.of_contraction if contracts else layouts.of_elements)(
            self.space, tuple(self.offers)
        )
        dims = ({digit.dim for group in each[-3:] for digit in group} for each in others)
        return first, *compress(others, map(self.batch.isdisjoint, dims))

    def tensors(self, dims: tuple[int, ...]) -> tuple[Groups, ...]:
        return tuple(projected(layout, dims) for layout in self.candidates)


@dataclass(frozen=True)
class Edge:
    is_view: bool
    source: SSAValue
    producer: Node
    read: OperandView
    consumer: Node
    dims: tuple[int, ...]

    @property
    def layouts(self) -> tuple[Groups, Groups]:
        """The source's and the operand's, once they are chosen."""
        stored = projected(self.producer.layout, self.producer.space.result)
        return stored, projected(self.consumer.layout, self.dims)


def _given(value: SSAValue, layout: Callable[[Shape], Groups]) -> Node:
    dims = tuple(range(len(shape_of(value))))
    return Node(Space(shape_of(value), (dims,), dims), layout=layout(shape_of(value)))


def _is_own_weight(value: SSAValue) -> bool:
    """Whether it is a weight, perhaps widened, that may be stored as its one user wants."""
    weight = unwidened(value)
    is_alone = value.has_one_use() and weight.has_one_use()
    return is_alone and is_ours(weight.owner) and len(shape_of(value)) > 1


def _is_unlikely(op: Operation, position: int, unlikely: set[Operation]) -> bool:
    return op in unlikely and (not isinstance(op, graph.ScatterOp) or position > 0)


@lru_cache(maxsize=1024)
def _offers(
    read: OperandView, given: tuple[Groups, ...], dims: tuple[int, ...], forward: bool
) -> dict[Groups, None]:
    """The tile dims that suit those `given` at the other end of `read`, for an op with `dims`."""
    repeats = math.prod(read.shape) < math.prod(dim.extent for dim in read.access.domain)
    offers = [
        layouts.pushed(read.access, tiles)
        if forward
        else layouts.pulled(read.access, read.shape, tiles)
        for tiles in map(layouts.tile_dims, given)
        if len(tiles) > 1 or not repeats
    ]
    offers += layouts.across_windows(read.access) if forward else []

    def renumbered(group: Group) -> Group:
        return tuple(digit._replace(dim=dims[digit.dim]) for digit in group)

    return dict.fromkeys(tuple(map(renumbered, tiles)) for tiles in offers)


@lru_cache(maxsize=1024)
def _table(
    read: OperandView, stored: tuple[Groups, ...], wanted: tuple[Groups, ...]
) -> npt.NDArray[np.float64]:
    if len(stored) == 1 == len(wanted):
        return np.zeros((1, 1))
    if 1 in (len(stored), len(wanted)):
        return np.array([[copies.cheapest(read, s, w).cycles for w in wanted] for s in stored])
    return np.array([[copies.guess(read, s, w) for w in wanted] for s in stored])


class LayoutChoice:
    def __init__(self, block: Block, card: Card, phases: int, compresses: bool) -> None:
        self.build, self.card = Builder(block), card
        self.phases, self.compresses, self.constants = phases, compresses, Constants()
        self.nodes: dict[Operation | Block, Node] = {}
        # Only the number of their launches counts, so they keep their layouts and get no copies.
        unlikely = unlikely_ops(block)
        for op in (op for op in block.ops if op not in unlikely and isinstance(op, Compute)):
            is_empty = 0 in space_of(op).shape
            if not (units.is_scalar(op) or is_empty or _is_own_weight(op.result)):
                self._add(op)
        self.scores: set[SSAValue] = set()
        for op in (op for op in list(self.nodes) if isinstance(op, graph.ContractOp)):
            self._keep_scores(op)
        uses = ((op, position) for op in block.walk() for position in range(len(op.operands)))
        uses = ((op, n) for op, n in uses if not _is_unlikely(op, n, unlikely))
        self.edges = {use: edge for use in uses if (edge := self._edge(*use))}
        self.paths: dict[tuple[Operation, int], Path] = {}
        self.stored: set[Operation | Block] = set()

    def _add(self, op: Compute) -> None:
        node = Node(space_of(op))
        for owner in (value.owner for value in op.operands if isinstance(op, graph.MapOp)):
            other = self.nodes.get(owner) if isinstance(owner, graph.MapOp) else None
            if other and other is not node:
                other, node = sorted((node, other), key=lambda each: len(each.ops))
                node.ops += other.ops
                self.nodes.update(dict.fromkeys(other.ops, node))
        node.ops.append(op)
        self.nodes[op] = node

    def _keep_scores(self, op: graph.ContractOp) -> None:
        left, right, out = op.letters
        batch = frozenset(dim for dim, c in enumerate(out) if c in left and c in right)
        maps = [node for use in op.result.uses if (node := self.nodes.get(use.operation))]
        maps = [node for node in maps if isinstance(node.ops[0], graph.MapOp)]
        ops = [op, *(each for node in maps for each in node.ops)] if batch else []
        users = [use.operation for each in ops for use in each.result.uses]
        sums = [self.nodes[x] for x in users if isinstance(x, graph.ReduceOp) and x in self.nodes]
        is_long = max(shape_of(op.result), default=0) > _SHORT_SCORES
        if sums and is_long and any(isinstance(each, graph.ContractOp) for each in users):
            self.scores.update(each.result for each in ops)
            for node in maps + sums:
                node.batch = batch

    def _is_free(self, op: Operation, value: SSAValue) -> bool:
        """Whether it is a weight that can be stored just as this contraction wants it."""
        if not (isinstance(op, graph.ContractOp) and is_ours(value.owner)):
            return False
        return self.compresses or all(isinstance(u.operation, graph.ContractOp) for u in value.uses)

    def _edge(self, op: Operation, position: int) -> Edge | None:
        block, value = self.build.block, op.operands[position]
        view = value.owner if isinstance(value.owner, graph.ViewOp) else None
        view = view if view and view.parent is block else None
        source = view.source if view else value
        if isinstance(source.owner, graph.ConstantOp | graph.IotaOp) or self._is_free(op, value):
            return None
        producer = self.nodes.get(source.owner) or _given(source, layouts.natural)
        fixed = layouts.of_rows if copies.is_row_major(op) else layouts.of_result
        consumer = self.nodes.get(op) or _given(value, fixed)
        is_own = op.parent is block
        if not view and is_own and isinstance(op, graph.ViewOp):
            return None  # That view's users have the edges.
        has_choice = producer.ops or (is_own and (view or consumer.ops))
        if producer is consumer or not has_choice or 0 in shape_of(source) + shape_of(value):
            return None
        access = view.access.data if view else identity(shape_of(value))
        is_computed, space = bool(producer.ops), consumer.space
        is_fusable = is_computed and isinstance(source.owner, graph.MapOp)
        read = OperandView(
            access, shape_of(source), dtype_of(source), self.card, is_computed, is_fusable
        )
        read = replace(read, is_row_major=copies.is_row_major(source.owner))
        read = replace(read, is_scores=source in self.scores and not view)
        read = (
            replace(read, is_weight=not view.indices and _is_own_weight(source)) if view else read
        )
        dims = space.operands[position if consumer.ops and isinstance(op, graph.ContractOp) else 0]
        if consumer.ops and isinstance(op, graph.ContractOp):
            others = math.prod(space.shape[dim] for dim in space.result if dim not in dims)
            summed = frozenset(n for n, dim in enumerate(dims) if dim not in space.result)
            repeats = min(-(-others // ONE_BLOCK), max(self.card.grid))
            read = replace(read, repeats=repeats, summed=summed)
        return Edge(view is not None, source, producer, read, consumer, dims)

    def _spread(self) -> None:
        for _ in range(2):
            for edge in (edge for edge in self.edges.values() if edge.consumer.ops):
                stored = edge.producer.tensors(edge.producer.space.result)
                edge.consumer.offers |= _offers(edge.read, stored, edge.dims, forward=True)
            for edge in (edge for edge in reversed(self.edges.values()) if edge.producer.ops):
                wanted, dims = edge.consumer.tensors(edge.dims), edge.producer.space.result
                edge.producer.offers |= _offers(edge.read, wanted, dims, forward=False)

    def _cycles(self, node: Node, layout: Groups) -> float:
        tiles = math.prod(layouts.tile_counts(layout))
        cycles: float = tiles * len(node.ops) * cost_model.VECTOR_CYCLES
        if node.ops and isinstance(node.ops[0], graph.ContractOp):
            results = math.prod(layouts.tile_counts(projected(layout, node.space.result)))
            cycles = tiles * self.card.timing.matmul_phase * max(2, self.phases)
            # With the weight along the rows its bias is a column, which DST cannot start from.
            pairs = zip(node.ops[0].operands, node.space.operands, strict=True)
            weighted = [dims for value, dims in pairs if value in self.constants]
            is_turned = any(d.dim in dims for dims in weighted for d in layout[-3])
            cycles += results * cost_model.VECTOR_CYCLES * (2 if is_turned else 1)
        return cycles / math.prod(self.card.grid)

    def choose(self) -> None:
        self._spread()
        ends = (node for edge in self.edges.values() for node in (edge.producer, edge.consumer))
        numbers = {node: n for n, node in enumerate(dict.fromkeys((*self.nodes.values(), *ends)))}
        tables: list[elimination.Table] = []
        for node, number in numbers.items():
            # Of two that cost the same, the earlier is nearer to the order of the source.
            cycles = [self._cycles(node, each) + rank for rank, each in enumerate(node.candidates)]
            tables.append(((number,), np.array(cycles)))
        distinct = {(e.source, e.read, e.consumer, e.dims): e for e in self.edges.values()}
        for edge in distinct.values():
            stored = edge.producer.tensors(edge.producer.space.result)
            table = _table(edge.read, stored, edge.consumer.tensors(edge.dims))
            a, b = numbers[edge.producer], numbers[edge.consumer]
            tables.append(((a, b), table) if a < b else ((b, a), table.T))
        choices = elimination.minimise([len(node.candidates) for node in numbers], tables)
        for node, choice in zip(numbers, choices, strict=True):
            node.layout = node.candidates[choice]
        for use, edge in self.edges.items():
            path = self.paths[use] = copies.cheapest(edge.read, *edge.layouts)
            if path.stores:
                self.stored.add(edge.source.owner)
            if path.copies or path.gathers:
                given, wanted = edge.layouts
                times = (path.cycles, copies.direct(edge.read, edge.read.source(given), wanted))
                copied, at_once = (cycles / self.card.clock_ghz / 1e3 for cycles in times)
                reason = f"estimated at {copied:.2f} us; reading it as it is, at {at_once:.2f} us"
                remarks.add(use[0], f"an operand is first copied to another layout, {reason}")

    def visit(self, op: Operation) -> SSAValue | None:
        if (node := self.nodes.get(op)) is None:
            if not isinstance(op, graph.ViewOp):
                op.operands = [self._operand(op, n) for n in range(len(op.operands))]
            return None
        assert isinstance(op, Compute)
        build, operands, given = self.build, [], []
        for position, dims in enumerate(space_of(op).operands):
            value = self._operand(op, position)
            if self._is_free(op, value):
                value = self._copied(value, Copy(_matrix(node, dims)))
            groups = tuple(g for g in node.layout if g and g[0].dim in dims)
            value = regroup.regrouped(build, value, groups, dims)
            gathers = (path := self.paths.get((op, position))) and path.gathers
            operands.append(build.copy(value) if gathers else value)
            given.append(groups)
        result = regroup.recomputed(build, op, operands, given, node.layout)
        source, access = repeated(result)
        return build.view(build.copy(source), access) if op in self.stored else result

    def _operand(self, op: Operation, position: int) -> SSAValue:
        value, path = op.operands[position], self.paths.get((op, position))
        if path is None:
            return value
        view = value.owner if self.edges[op, position].is_view else None
        source = view.source if isinstance(view, graph.ViewOp) else value
        for layout in path.copies:
            source = self._copied(source, layout)
        return self.build.view_like(view, source) if isinstance(view, graph.ViewOp) else source

    def _copied(self, value: SSAValue, layout: Copy) -> SSAValue:
        build, shape, groups = self.build, shape_of(value), tuple(filter(None, layout.groups))
        access = access_of(layout.shape, lambda at: regroup.index_at(groups, at, len(shape)))
        source = unwidened(value) if _is_own_weight(value) else value
        copy = build.copy(build.view(source, access), row_major=layout.pitch > 0)
        copy = build.convert(copy, dtype_of(value))
        return build.view(copy, regroup.from_groups(groups, shape))


def _matrix(node: Node, dims: tuple[int, ...]) -> Groups:
    """A weight's layout. What form-loops will join is joined, so that its pages are in order."""
    space, outer, tiles = node.space, [*node.layout[:-3]], []

    def kind(dim: int) -> list[bool]:
        return [dim in tensor for tensor in (*space.operands, space.result)]

    for group in node.layout[-3:]:
        if group and group[0].dim in dims:
            alike = [g for g in outer if kind(g[0].dim) == kind(group[0].dim)]
            joined = [] if size(group) % TILE else alike
            outer = [g for g in outer if g not in joined]
            tiles.append(sum((*joined, group), ()))
    *batch, rows, columns = projected(((), *outer, *tiles), dims)
    # The matrix unit transposes for nothing.
    return (*batch, *sorted((rows, columns), key=lambda group: group[-1:]))


@dataclass(frozen=True)
class PropagateLayoutsPass(ModulePass):
    name = "propagate-layouts"
    target: str = "p150"
    opt_level: int = 2
    fidelity: str = "hifi4"
    weight_dtype: str = ""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = program.main_block(op)
        compresses = weights.are_compressed(main, self.weight_dtype)
        if self.opt_level:
            weights.fold(main, compresses)
            for block in blocks(main):
                chosen = LayoutChoice(
                    block, CARDS[self.target], FIDELITIES[self.fidelity], compresses
                )
                chosen.choose()
                chosen.build.rewrite(chosen.visit)
            weights.fold(main, compresses)
        weights.choose_formats(op, self.weight_dtype)
