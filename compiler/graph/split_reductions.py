"""Splits a long reduction or contraction that has too few results to keep the cores busy.

Expects `@main` in the graph dialect. Leaves such an op as two: one that gives a partial result for
each part of its longest dimension, and a reduction of those. Partial sums are f32.

    %1 = graph.reduce "add"(%x : 65536) {over = [0]}
      =>   %0 = graph.view(%x) : 64x1024
           %p = graph.reduce "add"(%0) {over = [1]}
           %1 = graph.reduce "add"(%p) {over = [0]}
"""

import functools
import math
import string
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.graph import estimates
from ttc.compiler.graph.algebra import repeated
from ttc.compiler.graph.builder import Builder, access_of, blocks
from ttc.compiler.graph.regroup import Digit, to_groups
from ttc.dialects import elements, graph, program
from ttc.dialects.index import Expr
from ttc.hardware.cards import CARDS, Card

Heavy = graph.ReduceOp | graph.ContractOp
_MASK_COST = 1.1
# The ops around a reduction can no longer share its program, so the gain must pay for theirs too.
_LEAST_LAUNCHES = 3
# A norm that is split reads its rows again in each launch, and leaves the matrix unit idle.
_SPLIT_NORM_COST = 3
_FEW_ROW_TILES = 4  # Their parts are so short that only the launches count.
_LONGEST_EPILOGUE = 12
_FEW_SCORES = 4  # With rows for one core in so many, scores are better off out of memory.


def _normalises(op: Heavy) -> bool:
    """Whether it reduces rows, and maps take its result back to each element of them."""
    shape, todo = graph.shape_of(op.operands[0]), [op.result]
    if not isinstance(op, graph.ReduceOp) or op.dims != [len(shape) - 1]:
        return False
    for value in todo:
        users = (use.operation for use in value.uses if len(todo) < _LONGEST_EPILOGUE)
        todo += [user.result for user in users if isinstance(user, graph.MapOp | graph.ViewOp)]
    return any(graph.shape_of(value) == shape for value in todo)


def _is_of_scores(op: Heavy) -> bool:
    """Whether it reduces what maps take from one product to another, in the program of both."""
    before, after = [op.operands[0]], [op.operands[0]]
    for value in before:
        if isinstance(value.owner, graph.MapOp) and len(before) < _LONGEST_EPILOGUE:
            before += value.owner.args
    for value in after:
        users = (use.operation for use in value.uses if len(after) < _LONGEST_EPILOGUE)
        after += [user.result for user in users if isinstance(user, graph.MapOp)]
    ends = [use.operation for value in after + before[1:2] for use in value.uses]
    sides = [value.owner for value in before], ends
    is_between = all(any(isinstance(each, graph.ContractOp) for each in side) for side in sides)
    return isinstance(op, graph.ReduceOp) and is_between


def _chunk(op: Heavy, extent: int, tile_size: int, card: Card) -> int | None:
    """The length of a part, if parts are worth it."""
    own, steps = estimates.parallel_tiles(op), -(-extent // tile_size)
    if _FEW_SCORES * own >= math.prod(card.grid) and _is_of_scores(op):
        return None
    cycles = estimates.timer(op, card)
    whole, partial = cycles(own), 3 * estimates.memory_cycles(op.result, card)
    whole = min(whole, estimates.by_rows(op, card))
    cost, launches = (_SPLIT_NORM_COST, 2) if own > _FEW_ROW_TILES and _normalises(op) else (1, 1)
    if whole < (least_gain := launches * _LEAST_LAUNCHES * estimates.launch_cycles(card)):
        return None
    sources = (repeated(value)[0].owner for value in op.operands)
    compressed = any(isinstance(source, graph.WeightOp) and source.format for source in sources)
    times = {}
    for size in {-(-steps // parts) * tile_size for parts in range(2, math.prod(card.grid) + 1)}:
        parts = -(-extent // size)
        waste = 1 if parts * size == extent else _MASK_COST * parts * size / extent
        if waste == 1 or not compressed:
            times[size] = cycles(own * parts) * waste * cost + parts * partial
    best = min(times, key=times.__getitem__, default=None)
    return best if best and times[best] < min(whole - least_gain, 0.8 * whole) else None


def _in_parts(new: Builder, value: SSAValue, dim: int, size: int, fn: str) -> SSAValue:
    """`value` with a first dimension for the parts."""
    shape = list(graph.shape_of(value))
    parts, shape[dim] = -(-shape[dim] // size), size

    def index(point: list[Expr]) -> list[Expr]:
        return [at + point[0] * size if d == dim else at for d, at in enumerate(point[1:])]

    length, fill = graph.shape_of(value)[dim], elements.identity(fn, graph.dtype_of(value))
    access = access_of((parts, *shape), index, lambda at: [length - 1 - index(at)[dim]])
    return new.view(value, access, fill)


def _joined(new: Builder, op: graph.ReduceOp) -> tuple[SSAValue, list[int]]:
    """Its operand with the reduced dimensions outside the tiles as one, and those to reduce."""
    shape = graph.shape_of(op.source)
    outer = [dim for dim in op.dims if estimates.tile_sizes(shape)[dim] == 1]
    if len(outer) < 2:
        return op.source, op.dims
    rest = [dim for dim in range(len(shape)) if dim not in outer]
    groups = [tuple(Digit(d, 1, shape[d]) for d in dims) for dims in (outer, *zip(rest))]
    over = [0, *(1 + n for n, dim in enumerate(rest) if dim in op.dims)]
    return new.view(op.source, to_groups(tuple(groups), len(shape))), over


def _split(new: Builder, card: Card, op: Operation) -> SSAValue | None:
    if not isinstance(op, Heavy):
        return None
    sources, dtype = list(op.operands), graph.dtype_of(op.result)
    if isinstance(op, graph.ReduceOp):
        sources[0], over = _joined(new, op)
        fn, dims = op.fn.data, [[dim] for dim in over]
    else:
        fn, dims = "add", [[side.index(c) for side in op.letters[:2]] for c in op.summed]
    if not dims:
        return None
    shape = graph.shape_of(sources[0])
    dims = [places for places in dims if not any(map(estimates.cuts_rows, sources, places))] or dims
    chosen = max(dims, key=lambda places: estimates.tile_counts(shape)[places[0]])
    pairs = list(zip(sources, chosen, strict=True))
    tile_size = max(estimates.tile_sizes(graph.shape_of(value))[dim] for value, dim in pairs)
    size = _chunk(op, shape[chosen[0]], tile_size, card)
    if size is None:
        return None
    operands = [_in_parts(new, value, dim, size, fn) for value, dim in pairs]
    result = graph.shape_of(op.result)
    parts = (graph.shape_of(operands[0])[0], *result)
    dtype = "f32" if dtype == "bf16" else dtype
    if isinstance(op, graph.ReduceOp):
        partial = new.reduce(fn, new.convert(operands[0], dtype), [dim + 1 for dim in over])
    else:
        letter = next(c for c in string.ascii_letters if c not in op.spec.data)
        spec = "{},{}->{}".format(*(letter + side for side in op.letters))
        partial = new.add(graph.ContractOp, operands, parts, dtype, spec=spec)
    remarks.add(op, f"split into {parts[0]} parts, because it has few results for its length")
    return new.convert(new.reduce(fn, partial, [0]), graph.dtype_of(op.result))


@dataclass(frozen=True)
class SplitReductionsPass(ModulePass):
    name = "split-reductions"
    target: str = "p150"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks(program.main_block(op)) if self.opt_level else ():
            build = Builder(block)
            build.rewrite(functools.partial(_split, build, CARDS[self.target]))
