"""Chooses the axes that run along the rows and columns of tiles."""

import itertools
import math
from collections.abc import Container, Iterable, Iterator
from typing import Literal

from xdsl.ir import SSAValue

from ttc.compiler.codegen import transfers
from ttc.compiler.codegen.transfers import Tiling, Transfer
from ttc.compiler.dispatch.builder import TileDims
from ttc.compiler.dispatch.formula import Formula, Term
from ttc.compiler.graph.indexing import BRIEF_ELEMENTS, names, points
from ttc.compiler.planning import cost_model
from ttc.compiler.planning.placement import tensor_of
from ttc.dialects.block import PAGE
from ttc.dialects.index import Access, Var, linearize
from ttc.hardware.cards import Card
from ttc.hardware.formats import FACE, TILE

_MOST_CANDIDATES = 7
_TILED = ("scan", "exchange")
_MOST_VARIANTS = 3
_NEAR = 2.5
_BRIEF_CYCLES = 1500  # Too small a part of a launch to be worth planning twice.
_CYCLES_PER_CORE = 30
_LINK_CYCLES = 5  # What a tile takes of the busiest link, when all cores read.
_WHOLE_TILE_SHARE = 0.15


def wide(axes: Iterable[str], tiling: Tiling) -> TileDims:
    chosen = set(axes)
    return tuple(
        axis for axis, (_, tile_size) in tiling.items() if tile_size > 1 and axis in chosen
    )


def product_dims(term: Term, tiling: Tiling) -> tuple[TileDims, str, TileDims] | None:
    """The left, summed and right tile dims of a contraction, if the matrix unit can do it."""
    summed = wide(term.over, tiling)
    left, right = (wide(arg.axes.difference(term.over), tiling) for arg in term.args)
    if len(summed) != 1 or len(left) > 1 or len(right) > 1 or left == right:
        return None
    if any(tiling[axis][1] != TILE for axis in (*left, *summed, *right)):
        return None
    return left, summed[0], right


def best_transfer(term: Term, tiling: Tiling) -> tuple[TileDims, Transfer]:
    """The order of a load's or a store's tile dims that moves it fastest."""
    assert term.tensor is not None
    tensor, access = tensor_of(term.tensor), Access.over(term.index, term.guard)
    kind: Literal["load", "store", "update"] = "load"
    if term.kind == "store" or term.kind == "update":
        kind = term.kind
    columns = names([part for part in term.index if part.terms][-1:])
    dims = tuple(sorted(wide(term.axes, tiling), key=lambda axis: axis in columns))
    options = []
    for order in dict.fromkeys((dims, dims[::-1])):
        options.append((order, transfers.plan(access, tensor, order, tiling, kind, True)))
        if options[-1][1].mode != "elements":
            break
    return min(options, key=lambda option: cost_model.issue_cycles(option[1]))


def choose(
    formula: Formula, card: Card, in_dram: Container[SSAValue]
) -> list[dict[str, tuple[int, int]]]:
    """The likeliest tiling, and those so near it that only a plan can tell.

    The tensors `in_dram` cannot move to L1, except by a copy.
    """
    terms = formula.terms()
    tilings = [tiling for tiling in _candidates(formula, terms) if _is_possible(terms, tiling)]
    # Cores that divide another axis would each repeat a reduction.
    long = (term for term in terms if term.over and not _is_brief(term, formula))
    parallel = set(formula.axes.outputs).intersection(*(term.axes for term in long))
    multiplies = any(term.kind == "contract" for term in terms)
    narrow = all(tensor_of(t.tensor).dtype == "bf16" for t in terms if t.tensor is not None)
    normalises = narrow and any(term.over for term in terms)
    # A core with one result of a product uses each tile that it reads only once.
    is_small = any(tiles(parallel, tiling) <= math.prod(card.grid) for tiling in tilings[:1])
    # The widest come first, and seldom lose, so the rest are soon given up.
    found, limit = list[tuple[float, int]](), math.inf
    for number, tiling in enumerate(tilings):
        cores = min(card.grid[0] * card.grid[1], tiles(parallel, tiling))
        cycles = float(cores * _CYCLES_PER_CORE * multiplies)
        for term in terms:
            share = 1 / cores if multiplies else _share(term, tiling, parallel, cores, normalises)
            cycles += _cycles(term, tiling) * share
            if term.kind == "contract" and is_small:
                cycles += tiles(term.axes.union(term.over), tiling) * _LINK_CYCLES
            if term.tensor is not None and term.tensor in in_dram:
                cycles += _dram_cycles(term, term.tensor, tiling, card)
            if cycles >= limit:
                break
        else:
            found.append((cycles, number))
            limit = min(limit, cycles * (1 if multiplies else _NEAR))
    found = [each for each in sorted(found) if each[0] <= limit] or [(limit, 0)]
    is_brief = found[0][0] < _BRIEF_CYCLES
    return [tilings[n] for _, n in found[: 1 if multiplies or is_brief else _MOST_VARIANTS]]


def _is_brief(term: Term, formula: Formula) -> bool:
    size = math.prod(formula.axes.extents[axis] for axis in term.axes.union(term.over))
    return term.kind == "reduce" and size <= BRIEF_ELEMENTS


def joined(formula: Formula, tiling: Tiling) -> dict[str, tuple[int, int]]:
    """Join to each tile dim of a contraction the axes that always go with it.

    No tile changes, but blocks and cores may then divide the two anywhere.
    """
    extents = formula.axes.extents
    if any(term.kind == "contract" for term in formula.terms()):
        for inner, outer in itertools.product(wide(tiling, tiling), reversed(list(tiling))):
            whole = tiling[inner][1] == TILE and tiling[inner][0] % TILE == 0
            if whole and tiling[outer][1] == 1 and _go_together(formula, outer, inner):
                formula.join(outer, inner)
    return {axis: (extent, tiling[axis][1]) for axis, extent in extents.items()}


def _go_together(formula: Formula, outer: str, inner: str) -> bool:
    """Whether every term has both or neither, and they are no window's or mask's."""
    if (outer in formula.axes.outputs) != (inner in formula.axes.outputs):
        return False
    extents = formula.axes.extents
    for term in formula.terms():
        if any((outer in axes) != (inner in axes) for axes in (term.axes, term.over)):
            return False
        if term.tensor is not None and tensor_of(term.tensor).layout == "row_major":
            flat = linearize(term.index, tensor_of(term.tensor).shape)
            first, second = (flat.terms.get(Var(a, extents.get(a, 1)), 0) for a in (outer, inner))
            if first != second * extents[inner]:
                return False
        for part in (p for p in term.index + term.guard if {outer, inner} & {*names([p])}):
            linear = all(isinstance(atom, Var) for atom in part.terms)
            overlaps = part.high - part.low + 1 < points((part,))
            if term.tensor is None or part in term.guard or overlaps or not linear:
                return False
    return outer in formula.axes.extents


def _share(term: Term, tiling: Tiling, parallel: set[str], cores: int, normalises: bool) -> float:
    """What the busiest core does of a term. Every core repeats one that lacks its axes.

    In a bf16 softmax or norm with two tile dims, the matrix unit does most of the arithmetic while
    the next tiles are read, and split-work can divide the rows as well.
    """
    rows = tiles(parallel & term.axes, tiling)
    quick = normalises and len(wide(tiling, tiling)) == 2 and cores > 1
    return -(-rows // cores) / rows * (_WHOLE_TILE_SHARE if quick else 1)


def _candidates(formula: Formula, terms: list[Term]) -> Iterator[dict[str, tuple[int, int]]]:
    extents = formula.axes.extents
    useful = {axis for term in terms for axis in names([p for p in term.index if p.terms][-2:])}
    useful.update(max(term.over, key=extents.__getitem__) for term in terms if term.over)
    fixed = {axis for term in terms if term.kind in _TILED for axis in names(term.index[-2:])}
    useful = fixed or useful
    for left, right in (term.args for term in terms if term.kind == "contract"):
        free = (left.axes - right.axes, right.axes - left.axes)
        useful.update(max(sorted(axes), key=extents.__getitem__) for axes in free if axes)
    axes = sorted(sorted(useful), key=lambda axis: -min(extents[axis], TILE))[:_MOST_CANDIDATES]
    for count in reversed(range(len(axes) + 1)):
        for chosen in itertools.combinations(axes, count):
            # Partial results have an axis of their own, which no term shares with the other.
            apart = count == 2 and not any({*chosen} <= {*t.axes, *t.over} for t in terms)
            for tile_size in (PAGE, TILE) if count == 1 or apart else (TILE,):
                yield {a: (n, tile_size if a in chosen else 1) for a, n in extents.items()}


def _is_possible(terms: list[Term], tiling: Tiling) -> bool:
    def fits(term: Term) -> bool:
        if term.kind in _TILED:
            return set(wide(tiling, tiling)) == set(names(term.index[-2:]))
        on_matrix_unit = term.kind == "contract" and product_dims(term, tiling)
        return bool(on_matrix_unit) or len(wide(term.axes.union(term.over), tiling)) <= 2

    return all(map(fits, terms))


def tiles(axes: Iterable[str], tiling: Tiling) -> int:
    return math.prod(-(-tiling[axis][0] // tiling[axis][1]) for axis in axes)


def _dram_cycles(term: Term, tensor: SSAValue, tiling: Tiling, card: Card) -> float:
    """What small pieces add to the time of DRAM, or else a copy through L1 takes."""
    transfer = best_transfer(term, tiling)[1]
    if transfer.mode == "tile" or transfer.is_cached:
        return 0
    requests = tiles(term.axes, tiling) * transfer.requests
    waiting = requests * card.timing.dram_request / card.dram_banks
    return min(waiting, cost_model.copy_cycles(tensor_of(tensor), card))


def _cycles(term: Term, tiling: Tiling) -> float:
    count = tiles(term.axes.union(term.over), tiling)
    dims = len(wide(term.axes.union(term.over), tiling))
    if term.tensor is not None:
        transfer = best_transfer(term, tiling)[1]
        in_rows = term.kind == "update" and transfer.mode == "runs" and transfer.counts[2] == FACE
        if tensor_of(term.tensor).block_format and not (transfer.mode == "tile" or in_rows):
            return math.inf
        return count * (cost_model.issue_cycles(transfer) + cost_model.VECTOR_CYCLES)
    if term.kind == "contract" and product_dims(term, tiling):
        return count * cost_model.VECTOR_CYCLES / 2
    repeated = [a for a in term.args if a.kind != "splat" and len(wide(a.axes, tiling)) < dims]
    broadcasts = sum(tiles(arg.axes, tiling) for arg in repeated)
    collapses = tiles(term.axes, tiling) * len(wide(term.over, tiling))
    return (count * len(term.args) + 4 * (broadcasts + collapses)) * cost_model.VECTOR_CYCLES
