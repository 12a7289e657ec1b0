"""Multiplies each row of a ragged product only by its own group's matrix.

Expects `@main` as the frontend leaves it, where such a product has a copy of the rows for each
group, zero outside that group's range. Leaves a batch of products, one for each pair of a block of
rows and a group that can meet: as many as there are blocks and groups together. That holds while no
range ends before it starts. For when one does, an `unlikely` scatter overwrites the result with the
masked product, except at fast precision.

    %1 = graph.map "select"(end[g - 1] <= m < end[g], %x[m, k], 0)
    %2 = graph.contract "gmk,gkn->mn"(%1, %w)
      =>   %1 = graph.contract "pmk,pkn->pmn"(%x[block[p], m, k], %w[group[p], k, n])
           %2 = graph.view(%1[pair[m], m, n])
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.graph import estimates, indexing
from ttc.compiler.graph.algebra import BOUNDS
from ttc.compiler.graph.builder import (
    Builder,
    access_of,
    blocks,
    function_of,
    number_of,
    operands_of,
)
from ttc.compiler.graph.indexing import Index
from ttc.dialects import elements, graph, program
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Access, Expr, Read, Var, of, reads, var, variables
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.formats import TILE

Point = dict[Hashable, Expr]
_DEPTH = 4
_LAUNCHES = 4  # For the tables, the scatter and the gather, less that for the masks.
# Cycles for a tile, fitted to predicted times on p150.
_PRODUCT_CYCLES = 48
_MASK_CYCLES = 700


def _through_views(value: SSAValue, at: Index) -> tuple[SSAValue, Index]:
    while isinstance(op := value.owner, graph.ViewOp) and not (op.indices or op.access.data.guard):
        value, at = op.source, indexing.follow(op, at)[0]
    return value, at


def _number(value: SSAValue, at: Index, depth: int = _DEPTH) -> Expr:
    """An element of an i32 tensor, through the selects and guards that its place decides."""
    value, at = _through_views(value, at)
    if isinstance(op := value.owner, graph.ViewOp) and op.fill and not op.indices and depth:
        index, guard = indexing.follow(op, at)
        if any(bound.high < 0 for bound in guard):
            return Expr(int(op.fill.data))
        if not guard:
            return _number(op.source, index, depth - 1)
    if depth and (args := operands_of(value, "select")):
        match _conditions(args[0], at, depth - 1):
            case [bound] if bound.is_i32 and (bound.low >= 0 or bound.high < 0):
                return _number(args[1 if bound.low >= 0 else 2], at, depth - 1)
    return indexing.element(value, at)


def _conditions(test: SSAValue, at: Index, depth: int) -> list[Expr] | None:
    """None of them is negative where `test` holds."""
    test, at = _through_views(test, at)
    fn = function_of(test) or ""
    args = operands_of(test, fn)
    if fn in BOUNDS and dtype_of(args[0]) == "i32":
        (sign, gap), (a, b) = BOUNDS[fn], (_number(arg, at, depth) for arg in args)
        return [(a - b) * sign - gap]
    if fn != "and" or not depth:
        return None
    first, second = (_conditions(arg, at, depth - 1) for arg in args)
    return first and second and first + second


@dataclass(frozen=True)
class Operand:
    """An element of a tensor, by the letters of a product."""

    source: SSAValue
    index: Index
    letters: str


@dataclass(frozen=True)
class GroupEnds:
    """Group `g` has the rows from the end of the one before it, or from 0, up to `end`."""

    group: str
    row: str
    end: Read


def _ranges(test: SSAValue, at: Index, sizes: dict[str, int]) -> GroupEnds | None:
    def conditions(point: Point) -> set[Expr]:
        return {*(_conditions(test, tuple(i.substitute(point) for i in at), _DEPTH) or ())}

    for bound in conditions({}):
        match [*bound.terms]:
            case [Read() as end, Var(str(row))] | [Var(str(row)), Read() as end]:
                position, used = var(row, sizes[row]), indexing.names([of(end)])
            case _:
                continue
        if len(used) != 1 or used == [row] or reads(end.index):
            continue
        [group] = used
        later = var(group, sizes[group] - 1) + 1
        cases = [(Expr(), Expr()), (later, of(end).substitute({group: later - 1}))]
        if all(
            conditions({group: g})
            == {position - start, of(end).substitute({group: g}) - position - 1}
            for g, start in cases
        ):
            return GroupEnds(group, row, end)
    return None


def _view(
    build: Builder,
    source: SSAValue,
    sizes: dict[str, int],
    index: Sequence[Expr],
    guard: Sequence[Expr] = (),
) -> SSAValue:
    """As `Builder.gather`, with a dimension for each of `sizes`."""
    access = Access(tuple(Var(c, n) for c, n in sizes.items()), tuple(index), tuple(guard))
    return build.gather(source, access)


class Ragged:
    """In the batch, a group's letter stands for the pair, and a row's for the row in its block."""

    def __init__(
        self, op: graph.ContractOp, operands: Sequence[Operand], ranges: GroupEnds
    ) -> None:
        self.op, self.operands, self.ranges = op, operands, ranges
        self.sizes = op.sizes
        self.groups, self.rows = self.sizes[ranges.group], self.sizes[ranges.row]
        self.sums_rows = ranges.row in op.summed

    def _pairs(self, block: int) -> int:
        """A single row has a single group."""
        return self.rows if block == 1 else -(-self.rows // block) + self.groups - 1

    def cycles(self, block: int, pairs: int, card: Card) -> float:
        group, row = self.ranges.group, self.ranges.row
        sizes = self.sizes | {group: pairs, row: max(block, TILE)}
        sides = [{group, *letters} for letters in self.op.letters]
        moved = sum(math.prod(sizes[c] for c in side) for side in sides)
        if self.sums_rows:
            moved += math.prod(shape_of(self.op.result)) * -(-self.rows // block) * 2
        memory = moved * elements.BYTES[dtype_of(self.op.lhs)] / card.dram_bytes_per_cycle
        products = math.prod(sizes.values()) / TILE**3 / math.prod(card.grid)
        return memory + products * _PRODUCT_CYCLES

    def _masked_cycles(self, card: Card) -> float:
        if self.sums_rows:
            return self.cycles(self.rows, self.groups, card)
        tiles = {c: n if c == self.ranges.group else -(-n // TILE) for c, n in self.sizes.items()}
        rows, matrices = sorted(self.operands, key=lambda each: self.ranges.row not in each.letters)
        cores, masks = math.prod(card.grid), math.prod(tiles[c] for c in rows.letters)
        own = (self.sizes[c] for c in matrices.letters if c not in rows.letters)
        # For a narrow product, each core makes the masks of a whole sum.
        is_narrow = math.prod(own) <= indexing.ONE_BLOCK
        each = max(masks / cores, math.prod(tiles[c] for c in self.op.summed) if is_narrow else 0)
        products = math.prod(tiles.values()) * _PRODUCT_CYCLES / cores
        return each * _MASK_CYCLES + max(products, estimates.memory_cycles(matrices.source, card))

    def best_block(self, card: Card) -> int | None:
        """The rows of a block, if blocks are quicker than masks."""
        choices = [] if self.sums_rows else [1]
        choices += [TILE << n for n in range(self.rows.bit_length())]
        times = {n: self.cycles(n, self._pairs(n), card) for n in choices if n < self.rows + TILE}
        best = min(times, key=times.__getitem__)
        gain = self._masked_cycles(card) - times[best]
        return best if gain > _LAUNCHES * estimates.launch_cycles(card) else None

    def _ends(self, build: Builder, sizes: dict[str, int], group: Expr) -> SSAValue:
        """Of those groups. Before the first it is 0."""
        end = self.ranges.end
        assert isinstance(end.key, SSAValue)
        index = [part.substitute({self.ranges.group: group}) for part in end.index]
        return _view(build, end.key, sizes, index, [group])

    def is_disordered(self, build: Builder) -> SSAValue:
        group, sizes = var("g", self.groups), {"g": self.groups}
        starts, ends = (self._ends(build, sizes, group - n) for n in (1, 0))
        starts = build.map("min", starts, self.rows)
        falls = build.convert(build.map("lt", ends, starts, dtype="i1"), "i32")
        return build.reduce("max", falls, [0])

    def _count(self, build: Builder, size: int, block: int = 0) -> SSAValue:
        """For each row, how many groups end before it. With a `block`, for each pair."""
        sizes, group = {"g": self.groups, "n": size}, var("g", self.groups)
        domain = tuple(Var(c, n) for c, n in sizes.items())
        ends, places = self._ends(build, sizes, group), var("n", size)
        if block:
            ends, places = build.map("shr", ends, block.bit_length() - 1), places - group - 1
        passed = build.map("le", ends, build.iota(Access(domain, (places,))), dtype="i1")
        return build.reduce("add", build.convert(passed, "i32"), [0])

    def _bounds(self, group: Expr) -> tuple[Expr, Expr]:
        """The first row of that group, and the one after its last."""
        before, end = (
            of(self.ranges.end).substitute({self.ranges.group: g.clamp(0, self.groups - 1)})
            for g in (group - 1, group)
        )
        first = before.clamp(0, self.rows) - (1 - group.clamp(0, 1)) * self.rows
        return first.clamp(0, self.rows), end.clamp(0, self.rows)

    def _operands(
        self, build: Builder, sizes: dict[str, int], group: Expr, row: Expr, guard: Sequence[Expr]
    ) -> list[SSAValue]:
        point: Point = {self.ranges.group: group, self.ranges.row: row}
        return [
            _view(
                build,
                each.source,
                {c: sizes[c] for c in each.letters},
                [part.substitute(point) for part in each.index],
                guard if self.ranges.row in each.letters else (),
            )
            for each in self.operands
        ]

    def masked(self, build: Builder) -> SSAValue:
        op, (group, row) = self.op, (var(c, self.sizes[c]) for c in self._letters)
        first, end = self._bounds(group)
        operands = self._operands(build, self.sizes, group, row, [row - first, end - 1 - row])
        return build.add(type(op), operands, shape_of(op.result), dtype_of(op.result), spec=op.spec)

    @property
    def _letters(self) -> tuple[str, str]:
        return self.ranges.group, self.ranges.row

    def in_blocks(self, build: Builder, block: int) -> SSAValue:
        (g, m), (left, right, out) = self._letters, self.op.letters
        pairs, last = self._pairs(block), self.groups - 1
        sizes, pair = self.sizes | {g: pairs, m: block}, var(g, pairs)
        group = of(Read(self._count(build, pairs, block if block > 1 else 0), (pair,))).clamp(
            0, last
        )
        number = (pair - group).clamp(0, (self.rows - 1) // block)
        row = pair if block == 1 else number * block + var(m, block)
        first, end = self._bounds(group)
        guard = [row - first, end - 1 - row] if self.sums_rows else [self.rows - 1 - row]
        own, dtype = g + out.replace(g, ""), dtype_of(self.op.result)
        products = build.add(
            graph.ContractOp,
            self._operands(build, sizes, group, row, guard),
            tuple(sizes[c] for c in own),
            "f32" if self.sums_rows else dtype,
            spec=f"{left},{right}->{own}",
        )
        whole = {c: self.sizes[c] for c in out}
        at = {c: var(c, n) for c, n in whole.items()}
        if self.sums_rows:
            whole, step = {m: -(-self.rows // block)} | whole, var(m, -(-self.rows // block))
            first, end = self._bounds(at[g])
            number = first // block + step
            at[g] = (number + at[g]).clamp(0, pairs - 1)
            guard = [end - 1 - first, end - 1 - number * block]
            terms = _view(build, products, whole, [at[c] for c in own], guard)
            return build.convert(build.reduce("add", terms, [0]), dtype)
        group = of(Read(self._count(build, self.rows), (at[m],))).clamp(0, self.groups)
        at[g] = at[m] if block == 1 else at[m] // block + group.clamp(0, last)
        at[m] %= block
        return _view(build, products, whole, [at[c] for c in own], [last - group])


def _ragged(op: graph.ContractOp) -> Ragged | None:
    sizes, operands, found = op.sizes, [], []
    for value, letters in zip(op.operands, op.letters, strict=False):
        value, at = _through_views(value, tuple(var(c, sizes[c]) for c in letters))
        args, ranges = operands_of(value, "select"), None
        if args and number_of(args[2]) == 0 and (ranges := _ranges(args[0], at, sizes)):
            value, at = _through_views(args[1], at)
        operands.append(Operand(value, at, letters))
        found.append(ranges)
    if len(distinct := set(found) - {None}) != 1 or (ranges := distinct.pop()) is None:
        return None
    for each, own in zip(operands, found, strict=True):
        if ranges.group not in each.letters or (ranges.row in each.letters) != (own is not None):
            return None
        if own and ranges.group in variables(each.index):
            return None
    sums_one = (ranges.group in op.summed) != (ranges.row in op.summed)
    return Ragged(op, operands, ranges) if sums_one else None


@dataclass(frozen=True)
class GroupRowsPass(ModulePass):
    name = "group-rows"
    target: str = "p150"
    precision: str = "default"
    opt_level: int = 2

    def _visit(self, build: Builder, op: Operation) -> SSAValue | None:
        ragged = _ragged(op) if isinstance(op, graph.ContractOp) else None
        if not ragged or not (block := ragged.best_block(CARDS[self.target])):
            return None
        remarks.add(op, f"each block of {block} rows is multiplied only for its own groups")
        in_blocks = ragged.in_blocks(build, block)
        if self.precision == "fast":
            return in_blocks
        is_disordered, shape = ragged.is_disordered(build), shape_of(in_blocks)
        access = access_of(shape, guard=lambda _: [of(Read(2, ())) - 1])
        operands = [in_blocks, ragged.masked(build), is_disordered]
        dtype = dtype_of(in_blocks)
        return build.add(graph.ScatterOp, operands, shape, dtype, access=access, unlikely=True)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in [*blocks(program.main_block(op))] if self.opt_level else ():
            if any(isinstance(each, graph.ContractOp) and _ragged(each) for each in block.ops):
                build = Builder(block)
                build.rewrite(partial(self._visit, build))
