"""Splits a long reduction or contraction that has too few results to keep the cores busy.

Expects `@main` in the graph dialect. Leaves such an op as two: one that gives a partial result for
each part of its longest dimensions, and a reduction of those. Partial sums are f32. A softmax's
maximum and sum are split together.

    %1 = graph.reduce "add"(%x : 65536) {over = [0]}
      =>   %0 = graph.view(%x) : 64x1024
           %p = graph.reduce "add"(%0) {over = [1]}
           %1 = graph.reduce "add"(%p) {over = [0]}
"""

import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.graph import accuracy, estimates, units
from ttc.compiler.graph.algebra import repeated, unwidened
from ttc.compiler.graph.builder import Builder, access_of, blocks, operands_of
from ttc.compiler.graph.regroup import Digit, to_groups
from ttc.compiler.graph.softmax import LEAST_FINITE, along
from ttc.dialects import elements, graph, program
from ttc.dialects.graph import Shape
from ttc.dialects.index import Expr, delinearize
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.formats import TILE

Heavy = graph.ReduceOp | graph.ContractOp
Dim = tuple[int, int]
"""An extent and a tile size."""
_MASK_COST = 1.1
_REPEAT_COST = 2
# The ops around a reduction can no longer share its program, so the gain must pay for theirs too.
_LEAST_LAUNCHES = 3
_TOTAL_LAUNCHES = 2.2  # The total of a reduction often joins the program of its user.
# A norm that is split reads its rows again in each launch, and leaves the matrix unit idle.
_SPLIT_NORM_COST = 3
_SPLIT_SOFTMAX_COST = 2  # It computes each term twice.
_FEW_ROW_TILES = 4  # Their parts are so short that only the launches count.
_FEW_TERMS = 16  # With more tiles for a core, f32 terms are quicker to store than to repeat.
_FEW_CORES = 4  # With results for more than one core in so many, parts gain little.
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


def _prologue(op: Heavy) -> list[SSAValue]:
    """Its first operand, and what maps make that of."""
    found = [op.operands[0]]
    for value in found:
        if isinstance(value.owner, graph.MapOp) and len(found) < _LONGEST_EPILOGUE:
            found += value.owner.args
    return found


def _is_of_scores(op: Heavy) -> bool:
    """Whether it reduces what maps take from one product to another, in the program of both."""
    before, after = _prologue(op), [op.operands[0]]
    for value in after:
        users = (use.operation for use in value.uses if len(after) < _LONGEST_EPILOGUE)
        after += [user.result for user in users if isinstance(user, graph.MapOp)]
    ends = [use.operation for value in after + before[1:2] for use in value.uses]
    sides = [value.owner for value in before], ends
    is_between = all(any(isinstance(each, graph.ContractOp) for each in side) for side in sides)
    return isinstance(op, graph.ReduceOp) and is_between


def _chunks(op: Heavy, dims: Sequence[Dim], card: Card, is_softmax: bool = False) -> Shape | None:
    """The length of a part along each of `dims`, if parts are worth it."""
    own = estimates.parallel_tiles(op)
    if _FEW_SCORES * own >= math.prod(card.grid) and _is_of_scores(op):
        return None
    cycles = estimates.timer(op, card)
    whole, partial = cycles(own), 3 * estimates.memory_cycles(op.result, card)
    whole = min(whole, estimates.by_rows(op, card))
    cost, launches = (_SPLIT_NORM_COST, 2) if own > _FEW_ROW_TILES and _normalises(op) else (1, 1)
    if is_softmax:
        cost, launches = min(cost, _SPLIT_SOFTMAX_COST), 1
    is_total = isinstance(op, graph.ReduceOp) and (is_softmax or not _normalises(op))
    is_total &= _FEW_CORES * own <= math.prod(card.grid)
    is_total &= not any(isinstance(value.owner, graph.ContractOp) for value in _prologue(op))
    least_gain = _TOTAL_LAUNCHES if is_total else launches * _LEAST_LAUNCHES
    if whole < (least_gain := least_gain * estimates.launch_cycles(card)):
        return None
    sources = (repeated(value)[0].owner for value in op.operands)
    compressed = any(isinstance(source, graph.WeightOp) and source.format for source in sources)
    times, extents, cores = {}, [extent for extent, _ in dims], math.prod(card.grid)
    cuts_both_tile_dims = [step for _, step in dims] == [TILE, TILE]
    choices = (
        sorted({min(extent, -(-extent // (n * step)) * step) for n in range(1, cores + 1)})
        for extent, step in dims
    )
    for sizes in itertools.product(*choices):
        counts = [-(-extent // size) for extent, size in zip(extents, sizes, strict=True)]
        waste = (parts := math.prod(counts)) * math.prod(sizes) / math.prod(extents)
        if 1 < parts <= cores and (waste == 1 or not compressed):
            masks = sum(extent % size > 0 for extent, size in zip(extents, sizes, strict=True))
            # Each part repeats the statistics of its rows across a tile again.
            again = _REPEAT_COST * TILE / sizes[-1] if cuts_both_tile_dims else 0
            times[sizes] = cycles(own * parts) * waste * _MASK_COST**masks * (cost + again)
            times[sizes] += parts * partial
    best = min(times, key=times.__getitem__, default=None)
    return best if best and times[best] < min(whole - least_gain, 0.8 * whole) else None


def _in_parts(new: Builder, value: SSAValue, sizes: Mapping[int, int], fn: str) -> SSAValue:
    """`value` with a first dimension for the parts, which have `sizes` along some dimensions."""
    whole = graph.shape_of(value)
    shape = [sizes.get(dim, extent) for dim, extent in enumerate(whole)]
    counts = [-(-extent // size) for extent, size in zip(whole, shape, strict=True)]

    def index(point: list[Expr]) -> list[Expr]:
        places = zip(delinearize(point[0], counts), shape, point[1:], strict=True)
        return [part * size + at for part, size, at in places]

    def guard(point: list[Expr]) -> list[Expr]:
        return [whole[dim] - 1 - index(point)[dim] for dim in sizes]

    access = access_of((math.prod(counts), *shape), index, guard)
    return new.view(value, access, elements.identity(fn, graph.dtype_of(value)))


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


def _sum_of_terms(top: graph.ReduceOp) -> graph.ReduceOp | None:
    """The `sum(exp(x - top))`, if `top` is `max(x)`."""
    todo = [top.result] if top.fn.data == "max" and len(top.dims) == 1 else []
    for value in todo:
        for user in (use.operation for use in value.uses if len(todo) < _LONGEST_EPILOGUE):
            if isinstance(user, graph.MapOp | graph.ViewOp):
                todo.append(user.result)
            elif (
                isinstance(user, graph.ReduceOp) and user.fn.data == "add" and user.dims == top.dims
            ):
                for power in operands_of(unwidened(user.source), "exp"):
                    match operands_of(power, "sub"):
                        case [x, shift] if unwidened(x) is unwidened(top.source):
                            bound, access = repeated(shift)
                            is_along = access == along(graph.shape_of(x), top.dims)
                            if is_along and unwidened(bound) is top.result:
                                return user
    return None


def _split_softmax(new: Builder, card: Card, op: graph.ReduceOp) -> SSAValue | None:
    """Each part is shifted by its own maximum, so that one launch finds both that and its sum."""
    total = _sum_of_terms(op)
    if total is None or total.parent is not op.parent or units.is_scalar(total):
        return None
    shape, [dim] = graph.shape_of(op.source), op.dims
    is_large = math.prod(estimates.tile_counts(shape)) > _FEW_TERMS * math.prod(card.grid)
    if is_large and not total.source.has_one_use() and total.source in accuracy.precise(new.block):
        return None
    sizes = _chunks(total, [(shape[dim], estimates.tile_sizes(shape)[dim])], card, is_softmax=True)
    if sizes is None:
        return None
    x = new.convert(_in_parts(new, unwidened(op.source), {dim: sizes[0]}, "max"), "f32")
    tops = new.reduce("max", x, [dim + 1])
    # A part may be all -inf.
    shifts = new.view(new.map("max", tops, LEAST_FINITE), along(graph.shape_of(x), [dim + 1]))
    sums = new.reduce("add", new.map("exp", new.map("sub", x, shifts)), [dim + 1])
    top = new.reduce("max", tops, [0])
    gaps = new.map("sub", tops, new.view(top, along(graph.shape_of(tops), [0])))
    whole = new.reduce("add", new.map("mul", sums, new.map("exp", gaps)), [0])
    total.result.replace_all_uses_with(new.convert(whole, graph.dtype_of(total.result)))
    remarks.add(total, f"split into {graph.shape_of(x)[0]} parts, each with a maximum of its own")
    return new.convert(top, graph.dtype_of(op.result))


def _split(new: Builder, card: Card, op: Operation) -> SSAValue | None:
    if not isinstance(op, Heavy):
        return None
    if isinstance(op, graph.ReduceOp) and (top := _split_softmax(new, card, op)):
        return top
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
    dims.sort(key=lambda places: -estimates.tile_counts(shape)[places[0]])
    is_short = estimates.tile_counts(shape)[dims[0][0]] < 2 * math.prod(card.grid)
    chosen = sorted(dims[: 2 if is_short and isinstance(op, graph.ReduceOp) else 1])
    steps = [estimates.tile_sizes(graph.shape_of(value)) for value in sources]
    spans = [(shape[at[0]], max(map(operator.getitem, steps, at))) for at in chosen]
    if (sizes := _chunks(op, spans, card)) is None:
        return None
    operands = [
        _in_parts(new, value, {at[n]: size for at, size in zip(chosen, sizes, strict=True)}, fn)
        for n, value in enumerate(sources)
    ]
    result = graph.shape_of(op.result)
    parts = (graph.shape_of(operands[0])[0], *result)
    dtype = "f32" if dtype == "bf16" else dtype
    if isinstance(op, graph.ReduceOp):
        partial = new.reduce(fn, new.convert(operands[0], dtype), [dim + 1 for dim in over])
    else:
        spec = "{},{}->{}".format(*(op.spare_letter + side for side in op.letters))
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
