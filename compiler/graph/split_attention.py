"""Splits the keys of attention that has too few queries to keep the cores busy.

Expects `@main` as canonicalize leaves it. Leaves a softmax of its own for each part of the keys,
and then their results weighted by `l * exp(m - max(m))`, where `m` is a part's maximum and `l` its
sum. One program then makes every part, and its scores never reach memory.

A mask that hides a whole part would make that part the mean of its values, whose weight is zero.
So what is hidden becomes minus infinity and is skipped, unless the mask leaves nothing of a row.

    %m = graph.reduce "max"(%s : 8x4x8192)   =>   %0 = graph.reduce "max"(%s : 8x8x4x1024)
                                                  %m = graph.reduce "max"(%0) {over = [0]}
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.graph import accuracy, estimates, masks
from ttc.compiler.graph.algebra import repeated, unwidened
from ttc.compiler.graph.builder import Builder, access_of, blocks, identity, number_of, operands_of
from ttc.compiler.graph.softmax import LEAST_FINITE, along, unconverted
from ttc.dialects import graph, program
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Access, Expr, unproven
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.formats import TILE

_SCORE_CYCLES = 1300  # For a tile of scores, with its products.
_PART_CYCLES = 500  # To weigh one part of a result.
_JOIN_LAUNCHES = 4  # About what the rest of that takes.
_LONGEST_CHAIN = 12


def _users(value: SSAValue) -> list[Operation]:
    return [use.operation for use in value.uses]


def _scaled(value: SSAValue) -> tuple[SSAValue, float]:
    """What it is a conversion or a constant multiple of, and the factor."""
    match operands_of(value := unconverted(value), "mul"):
        case [source, factor] if number := number_of(factor):
            return unconverted(source), number
    return value, 1


def _chain(value: SSAValue) -> Iterator[graph.ContractOp | graph.MapOp]:
    """The maps that only it uses, and the products that they start from."""
    todo = [value]
    for each in todo:
        if isinstance(op := each.owner, graph.ContractOp | graph.MapOp):
            yield op
        if isinstance(op, graph.MapOp) and len(todo) < _LONGEST_CHAIN:
            todo += [arg for arg in dict.fromkeys(op.args) if set(_users(arg)) == {op}]


class Parts:
    """Tensors with a first dimension for the parts of another."""

    def __init__(self, build: Builder, length: int, size: int, own: set[Operation]) -> None:
        self.build, self.length, self.size, self.own = build, length, size, own
        self.count = -(-length // size)

    def access(self, shape: graph.Shape, dim: int) -> Access:
        def index(point: list[Expr]) -> list[Expr]:
            return [at + point[0] * self.size * (d == dim) for d, at in enumerate(point[1:])]

        parts = (self.count, *shape[:dim], self.size, *shape[dim + 1 :])
        return access_of(parts, index, lambda at: [self.length - 1 - index(at)[dim]])

    def of(self, value: SSAValue, dim: int) -> SSAValue:
        build, op, access = self.build, value.owner, self.access(shape_of(value), dim)
        if op not in self.own:
            fill = op.value.data if isinstance(op, graph.ConstantOp) else "0"
            return build.view(value, access, fill)
        if isinstance(op, graph.MapOp):
            return build.map(op.fn.data, *(self.of(x, dim) for x in op.args), dtype=dtype_of(value))
        assert isinstance(op, graph.ContractOp)
        *sides, result = op.letters
        operands = [
            self.of(x, side.index(result[dim])) if result[dim] in side else x
            for x, side in zip(op.operands, sides, strict=True)
        ]
        shape = tuple(each.extent for each in access.domain)
        return self.product(op, operands, result[dim], shape)

    def product(
        self, op: graph.ContractOp, operands: list[SSAValue], letter: str, shape: graph.Shape
    ) -> SSAValue:
        part = op.spare_letter
        left, right = (part + side if letter in side else side for side in op.letters[:2])
        spec = f"{left},{right}->{part}{op.letters[2]}"
        return self.build.add(graph.ContractOp, operands, shape, dtype_of(op.result), spec=spec)

    def hidden(self, old: SSAValue, scores: SSAValue, dim: int) -> SSAValue:
        """The `scores`, with minus infinity past the end and wherever a mask lets it be."""
        build, access = self.build, self.access(shape_of(old), dim)
        test, *sides = operands_of(unconverted(old), "select") or [old]
        mask, guard, indices = test.owner, list(access.guard), list[SSAValue]()
        if isinstance(mask, graph.ViewOp) and number_of(mask.source) == 1 and mask.fill:
            is_product = isinstance(_scaled(sides[0])[0].owner, graph.ContractOp)
            if is_product and mask.fill.data == "0" and (number_of(sides[1]) or 0) <= masks.HIDDEN:
                whole = identity(shape_of(old))
                conditions = mask.access.data.at(whole.index)[1]
                empty = masks.leaves_nothing(conditions, whole.domain[dim])
                shown = tuple(c + empty * -c.low for c in unproven(conditions))
                guard += Access(whole.domain, (), shown).at(access.index)[1]
                indices = list(mask.indices)
        if not unproven(guard):
            return scores
        true = build.constant(1, (), "i1")
        test = build.view(true, Access(access.domain, (), unproven(guard)), "0", indices)
        least = build.constant(-math.inf, shape_of(scores), dtype_of(scores))
        return build.map("select", test, scores, least)


def _size(scores: graph.ContractOp, dim: int, card: Card) -> int | None:
    """The keys in a part, if parts are worth their launches."""
    *sides, result = scores.letters
    [keys] = [side for side in sides if result[dim] in side]
    sizes = dict(zip(result, shape_of(scores.result), strict=True))
    length, cores = sizes.pop(result[dim]), math.prod(card.grid)
    rows = math.prod(n for c, n in sizes.items() if c not in keys)
    tasks, steps = math.prod(sizes.values()) // rows * -(-rows // TILE), -(-length // TILE)
    reads = (x for x, side in zip(scores.operands, sides, strict=True) if side is keys)
    memory = 2 * estimates.memory_cycles(next(reads), card)
    join = _JOIN_LAUNCHES * estimates.launch_cycles(card)

    def cycles(size: int) -> float:
        parts = -(-steps // size)
        work = -(-tasks * parts // cores) * (size + (parts * size * TILE != length)) * _SCORE_CYCLES
        # A core's first keys, and any that a length leaves it alone with, hide behind nothing.
        return max(work, memory) + work / 2 + (join + parts * _PART_CYCLES if parts > 1 else 0)

    # With so much work on so few cores, fuse-ops would send the scores through memory.
    is_due = 2 * tasks <= cores and steps * _SCORE_CYCLES > 3 * join
    counts = range(2 if is_due else 1, cores // tasks + 2)
    best = min(sorted({-(-steps // parts) for parts in counts}), key=cycles)
    return best * TILE if best < steps else None


class Quotient(NamedTuple):
    """`contract(c * e, v) / sum(c * e)`, as `attention.py` leaves it."""

    scores: SSAValue
    dim: int
    scale: float
    product: graph.ContractOp
    side: int
    """Of the terms in the product."""
    rows: Access
    """The sum that goes with each element of the product."""
    has_floors: bool

    def spread(self, results: SSAValue) -> Access:
        """The same, for the products of all parts."""
        return access_of(shape_of(results), lambda at: [at[0], *self.rows.at(at[1:])[0]])


def _attention(value: SSAValue) -> Quotient | None:
    if not (args := operands_of(value, "div")):
        return None
    product, (total, rows) = args[0].owner, repeated(args[1])
    floored = operands_of(total, "max")
    summed = (floored[0] if floored else total).owner
    if not (isinstance(product, graph.ContractOp) and isinstance(summed, graph.ReduceOp)):
        return None
    terms, scale = _scaled(summed.source)
    sides = [n for n, x in enumerate(product.operands) if _scaled(x) == (terms, scale)]
    shifted = [x for power in operands_of(terms, "exp") for x in operands_of(power, "sub")]
    if len(sides) != 1 or not shifted or len(summed.dims) != 1 or summed.fn.data != "add":
        return None
    (scores, bound), [side], [dim] = shifted, sides, summed.dims
    top, back = repeated(bound)
    if floored:
        top, *floor = operands_of(top, "max") or [top]
        if [*map(number_of, (*floor, floored[1]))] != [LEAST_FINITE, scale]:
            return None
    greatest = unconverted(top).owner
    if not isinstance(greatest, graph.ReduceOp) or back != along(shape_of(scores), [dim]):
        return None
    is_own = unwidened(greatest.source) is unwidened(scores) and greatest.dims == [dim]
    is_summed = [*product.summed] == [product.letters[side][dim]] and product.result.has_one_use()
    if not (is_own and is_summed and greatest.fn.data == "max" and scale > 0):
        return None
    # The parts have shifts of their own, which cancel only in a row's quotient by its own sum.
    at = dict(zip(product.letters[2], identity(shape_of(value)).index, strict=True))
    if rows.index != tuple(at[c] for c in product.letters[side] if c in at):
        return None
    return Quotient(scores, dim, scale, product, side, rows, bool(floored))


def _in_parts(parts: Parts, found: Quotient, exact: bool) -> list[SSAValue]:
    """Each part's maximum, sum and result. The last two need no more bits than its terms have."""
    build, (scores, dim, scale, product, side, *_) = parts.build, found
    scores = build.convert(parts.hidden(scores, parts.of(scores, dim), dim), "f32")
    tops = build.reduce("max", scores, [dim + 1])
    shift = build.view(build.map("max", tops, LEAST_FINITE), along(shape_of(scores), [dim + 1]))
    terms = build.map("exp", build.map("sub", scores, shift))
    terms = terms if scale == 1 else build.map("mul", terms, scale)
    terms = build.convert(terms, dtype_of(product.operands[side]))
    dtype, letter = "f32" if exact else dtype_of(terms), product.letters[side][dim]
    sums = build.reduce("add", build.convert(terms, dtype), [dim + 1])
    values = parts.of(product.operands[1 - side], product.letters[1 - side].index(letter))
    operands, shape = (
        [values, terms] if side else [terms, values],
        (parts.count, *shape_of(product.result)),
    )
    results = build.convert(parts.product(product, operands, letter, shape), "f32")
    divisor = build.view(build.convert(build.map("max", sums, scale), "f32"), found.spread(results))
    return [tops, sums, build.copy(build.convert(build.map("div", results, divisor), dtype))]


def _joined(build: Builder, found: Quotient, made: list[SSAValue]) -> SSAValue:
    tops, sums, results = made
    every = along(shape_of(tops), [0])
    top = build.reduce("max", tops, [0])
    top = build.map("max", top, LEAST_FINITE) if found.has_floors else top
    decays = build.map("exp", build.map("sub", tops, build.view(top, every)))
    weights = build.convert(build.map("mul", build.convert(decays, dtype_of(sums)), sums), "f32")
    total = build.reduce("add", weights, [0])
    total = build.map("max", total, found.scale) if found.has_floors else total
    shares = build.view(build.map("div", weights, build.view(total, every)), found.spread(results))
    return build.reduce("add", build.map("mul", build.convert(results, "f32"), shares), [0])


def _split(build: Builder, card: Card, precise: set[SSAValue], op: Operation) -> SSAValue | None:
    if not isinstance(op, graph.MapOp) or not (found := _attention(op.result)):
        return None
    chain = list(_chain(found.scores))
    first = next((each for each in chain if isinstance(each, graph.ContractOp)), None)
    if first is None or sum(first.letters[2][found.dim] in side for side in first.letters[:2]) != 1:
        return None
    if not (size := _size(first, found.dim, card)):
        return None
    parts = Parts(build, shape_of(found.scores)[found.dim], size, set(chain))
    remarks.add(found.product, f"split into {parts.count} parts, because it has few queries")
    joined = _joined(build, found, _in_parts(parts, found, op.result in precise))
    return build.convert(joined, dtype_of(op.result))


@dataclass(frozen=True)
class SplitAttentionPass(ModulePass):
    name = "split-attention"
    target: str = "p150"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks(program.main_block(op)) if self.opt_level else ():
            if any(isinstance(each, graph.ContractOp) for each in block.ops):
                build = Builder(block)
                build.rewrite(partial(_split, build, CARDS[self.target], accuracy.precise(block)))
