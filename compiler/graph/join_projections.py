"""Decides which products of one operand with several weights become one product.

Expects `@main` in the graph dialect. Where the operand has few rows, a narrow weight leaves most
cores idle, so it leaves weights of unequal widths side by side, for hoist-constants to join.
Products of equal widths share a launch anyway, and keep their own epilogues.

    %q = graph.contract(%x, %wq)        %y = graph.contract(%x, [%wq | %wk])
    %k = graph.contract(%x, %wk)   =>   %q = graph.view(%y), %k = graph.view(%y)
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import reduce
from string import ascii_letters

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.graph.builder import Builder, access_of, blocks
from ttc.compiler.graph.constants import Constants, sources
from ttc.dialects import elements, graph, program
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Expr, delinearize, linearize
from ttc.hardware.formats import TILE

_FEW_ROWS = 2 * TILE


class Projection:
    """A product of `x` with a constant, with no batch dimension."""

    def __init__(self, op: graph.ContractOp, side: int) -> None:
        self.op, self.side = op, side
        self.given, self.own, self.out = op.letters[1 - side], op.letters[side], op.letters[2]
        self.sizes = op.sizes
        self.rows = [c for c in self.given if c not in self.own]
        self.summed = [c for c in self.given if c in self.own]
        self.columns = [c for c in self.own if c not in self.given]
        self.width = math.prod(self.shape(self.columns))
        user = op.result.get_user_of_unique_use()
        is_rounded = isinstance(user, graph.MapOp) and user.fn.data == "convert"
        self.last = user if user and is_rounded and user.parent is op.parent else op

    @property
    def x(self) -> SSAValue:
        """As it is now: it may be a product that has been joined meanwhile."""
        return self.op.operands[1 - self.side]

    @property
    def weight(self) -> SSAValue:
        return self.op.operands[self.side]

    def shape(self, letters: list[str]) -> tuple[int, ...]:
        return tuple(self.sizes[c] for c in letters)

    def kind(self) -> Hashable:
        """Equal for those that may be joined, and None if it is better off alone."""
        dtype, rows = dtype_of(self.weight), math.prod(self.shape(self.rows))
        weights = [op for op in sources(self.weight) if isinstance(op, graph.WeightOp)]
        if rows > _FEW_ROWS or self.width % TILE or set(self.summed).intersection(self.out):
            return None
        if dtype not in ("bf16", "f32") or {dtype_of(op.result) for op in weights} != {dtype}:
            return None
        asked = frozenset((op.wanted, op.fidelity) for op in weights if op.wanted or op.fidelity)
        types = dtype_of(self.op.result), dtype_of(self.last.results[0])
        return self.x, tuple(map(self.given.index, self.summed)), types, asked

    def placed(self, build: Builder, first: int, total: int) -> SSAValue:
        """The weight among zeros, from column `first` on."""

        def index(at: list[Expr]) -> list[Expr]:
            digits = delinearize(at[-1] - first, self.shape(self.columns))
            named = dict(zip(self.summed + self.columns, [*at[:-1], *digits], strict=True))
            return [named[c] for c in self.own]

        def guard(at: list[Expr]) -> list[Expr]:
            return [at[-1] - first, -at[-1] + first + self.width - 1]

        access = access_of((*self.shape(self.summed), total), index, guard)
        return build.view(self.weight, access, elements.literal(0, dtype_of(self.weight)))

    def part(self, build: Builder, joined: SSAValue, first: int) -> SSAValue:
        def index(at: list[Expr]) -> list[Expr]:
            named = dict(zip(self.out, at, strict=True))
            column = linearize([named[c] for c in self.columns], self.shape(self.columns))
            return [*(named[c] for c in self.rows), column + first]

        return build.view(joined, access_of(shape_of(self.op.result), index))


def _joined(build: Builder, group: list[Projection], firsts: list[int]) -> SSAValue:
    placed = (each.placed(build, at, firsts[-1]) for each, at in zip(group, firsts, strict=False))
    weight, lead = reduce(lambda a, b: build.map("add", a, b), placed), group[0]
    column = next(c for c in ascii_letters if c not in lead.given)
    spec = f"{lead.given},{''.join(lead.summed)}{column}->{''.join(lead.rows)}{column}"
    shape, dtype = (*lead.shape(lead.rows), firsts[-1]), dtype_of(lead.op.result)
    product = build.add(graph.ContractOp, [lead.x, weight], shape, dtype, spec=spec)
    return build.convert(product, dtype_of(lead.last.results[0]))


def _join(block: Block) -> None:
    build, constants = Builder(block), Constants()
    groups = defaultdict[Hashable, list[Projection]](list)
    # Each product may have its own twin of one view.
    build.rewrite(lambda _: None)
    for op in (op for op in block.ops if isinstance(op, graph.ContractOp)):
        if sum(known := [value in constants for value in op.operands]) == 1:
            found = Projection(op, known.index(True))
            groups[found.kind()].append(found)
    members: dict[Operation, list[Projection]] = {}
    for kind, group in groups.items():
        if kind and len({each.width for each in group}) > 1:
            members[group[0].op] = group
            # The first product now needs all the weights.
            early = [op for each in group[1:] for op in sources(each.weight) if op.parent is block]
            for late in (op for op in early if group[0].op.is_before_in_block(op)):
                block.insert_op_before(block.detach_op(late), group[0].op)
    parts: dict[Operation, SSAValue] = {}

    def visit(op: Operation) -> SSAValue | None:
        if (group := members.get(op)) is not None:
            firsts = [sum(each.width for each in group[:n]) for n in range(len(group) + 1)]
            joined = _joined(build, group, firsts)
            for each, first in zip(group, firsts, strict=False):
                parts[each.last] = each.part(build, joined, first)
                remarks.add(each.op, "joined with the other products of its operand")
        return parts.get(op)

    if members:
        build.rewrite(visit)


@dataclass(frozen=True)
class JoinProjectionsPass(ModulePass):
    name = "join-projections"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks(program.main_block(op)) if self.opt_level else ():
            if sum(isinstance(each, graph.ContractOp) for each in block.ops) > 1:
                _join(block)
