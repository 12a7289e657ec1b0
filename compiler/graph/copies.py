"""The cheapest way for an op to read a tensor that has another layout: at once, or by copies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ttc.compiler.codegen import transfers
from ttc.compiler.graph import layouts, regroup
from ttc.compiler.graph.builder import identity
from ttc.compiler.graph.indexing import is_plain
from ttc.compiler.graph.regroup import Groups, size
from ttc.compiler.planning import cost_model
from ttc.dialects.block import PAGE
from ttc.dialects.graph import Shape
from ttc.dialects.index import Access, Var, variables
from ttc.hardware.cards import Card
from ttc.hardware.formats import TILE
from ttc.runtime import layout
from ttc.runtime.model import Tensor

# The matrix unit transposes its right operand for nothing, and hides much of the left one's time.
_LEFT_SHARE = 0.5
_ROWS = regroup.to_groups(tuple(regroup.plain((TILE,) * 3)[dim] for dim in (1, 0, 2)), 3)
"""A view whose tiles take each row from another tile."""


@dataclass(frozen=True)
class Read:
    """An operand, as a view of the tensor that it comes from."""

    access: Access
    shape: Shape
    dtype: str
    card: Card
    is_computed: bool = False
    is_fusable: bool = False
    """Whether it comes from a map, which has to be stored if it is to keep its own layout."""
    repeats: int = 1
    """How often a contraction reads it."""
    summed: frozenset[int] = frozenset()


@dataclass(frozen=True, order=True)
class Path:
    cycles: float
    stores: bool = False
    """The source is stored as it is."""
    copies: tuple[Groups, ...] = field(default=(), compare=False)
    """The layouts that it is then copied to, in turn."""
    gathers: bool = False
    """The operand is copied too."""


class _Load(NamedTuple):
    cycles: float
    tiles: int
    is_whole: bool
    transposes: bool
    is_plain: bool


def _tensor(stored: Groups, dtype: str) -> Tensor:
    shape = tuple(size(group) for group in stored if group)
    return Tensor(dtype, shape, layout.default_layout(shape))


@lru_cache(maxsize=16384)
def _load(access: Access, shape: Shape, dtype: str, stored: Groups, wanted: Groups) -> _Load:
    """What one core would spend on the requests for all of it."""
    point, tensor = regroup.to_groups(wanted, len(access.domain)), _tensor(stored, dtype)
    index, guard = access.at(point.index)
    access = Access.over(regroup.point_at(tuple(filter(None, stored)), index, shape), guard)
    outer = len(point.domain) - len(layouts.tile_dims(wanted))
    dims = tuple(str(dim.key) for dim in point.domain[outer:] if dim in access.domain)
    tile_size = PAGE if len(point.domain) == 1 and tensor.layout == "row_major" else TILE
    tiling = {str(d.key): (d.extent, tile_size if d.key in dims else 1) for d in access.domain}
    tiles, options = math.prod(-(-extent // step) for extent, step in tiling.values()), []
    for order in dict.fromkeys((dims, dims[::-1])):
        transfer = transfers.plan(access, tensor, order, tiling)
        cycles = cost_model.issue_cycles(transfer)
        # A guard that is not linear is tested row by row.
        linear = all(isinstance(atom, Var) for bound in transfer.guard for atom in bound.terms)
        cycles += 0 if linear or not transfer.is_cut else 3 * cost_model.VECTOR_CYCLES
        if halo := transfers.halo_of(access, tiling, ()):
            cycles *= (1 + halo.stride / tiling[halo.tap][0]) / 2
        is_whole, transposes = transfer.mode == "tile", order != dims
        options.append(_Load(tiles * cycles, tiles, is_whole, transposes, is_plain(access.index)))
        if transfer.mode != "elements":
            break
    return min(options)


def _turning(load: _Load) -> float:
    return load.transposes * load.tiles * cost_model.VECTOR_CYCLES


def _trip(stored: Groups, dtype: str, card: Card) -> float:
    """A launch, and the way through memory."""
    rate = card.dram_banks * card.dram_bank_bytes_per_cycle
    return cost_model.launch_cycles(card) + layout.size_bytes(_tensor(stored, dtype)) / rate


def _copy(read: Read, access: Access, stored: Groups, wanted: Groups) -> float:
    load = _load(access, read.shape, read.dtype, stored, wanted)
    cores = min(load.tiles, math.prod(read.card.grid))
    return (load.cycles + _turning(load)) / cores + _trip(wanted, read.dtype, read.card)


def direct(read: Read, stored: Groups, wanted: Groups) -> float:
    """Only as many cores read an operand as it has rows of tiles, unless its sums are split."""
    load = _load(read.access, read.shape, read.dtype, stored, wanted)
    cores = math.prod(read.card.grid)
    counts = zip(wanted, layouts.tile_counts(wanted), strict=True)
    length = math.prod(n for group, n in counts if group and group[0].dim in read.summed)
    readers = max(1, load.tiles // (1 if load.is_whole else min(length, TILE)))
    share = 1 if not read.summed else _LEFT_SHARE if wanted[-3] else 0
    cycles = load.cycles + _turning(load) * share / read.repeats
    return cycles * max(1 / min(readers, cores), read.repeats / cores)


def _fits(read: Read, stored: Groups, wanted: Groups) -> bool:
    """Whether the operand's tile dims are the source's."""
    tiles = tuple(filter(None, layouts.pulled(read.access, read.shape, layouts.tile_dims(wanted))))
    return set(tiles) <= set(layouts.tile_dims(stored) if len(tiles) > 1 else stored)


def _detours(read: Read, stored: Groups, wanted: Groups) -> Iterator[tuple[Groups, ...]]:
    """A copy can change one tile dim by runs of rows, and then transpose."""
    own, tiles = tuple(filter(None, stored))[-2:], layouts.tile_dims(wanted)
    ends = [layouts.pulled(read.access, read.shape, tiles, phased) for phased in (False, True)]
    mixed = [
        (a, b) for a in ends[0] for b in own if {d.dim for d in a}.isdisjoint(d.dim for d in b)
    ]
    firsts, lasts = (
        dict.fromkeys(
            layouts.completed(read.shape, pair[::order])
            for pair in pairs
            for order in (1, -1)
            if len(pair) == 2 and all(pair)
        )
        for pairs in ([own, *mixed], ends)
    )
    yield from ((copy,) for copy in firsts | lasts)
    yield from ((first, last) for last in lasts for first in firsts if first != last)


@lru_cache(maxsize=16384)
def cheapest(read: Read, stored: Groups, wanted: Groups) -> Path:
    whole, card = identity(read.shape), read.card
    load = _load(read.access, read.shape, read.dtype, stored, wanted)
    trip = _trip(stored, read.dtype, card)
    # Else even its elements, one by one, would take the cores less than a launch.
    is_large = math.prod(read.shape) > cost_model.launch_cycles(card) * 4
    stores = read.is_fusable and is_large and not (load.is_whole or _fits(read, stored, wanted))
    # A reduction or a contraction is not fused through a reshape.
    parts = read.is_computed and is_plain(read.access.index) and not load.is_plain
    best = Path(direct(read, stored, wanted) + trip * (stores or parts), stores)
    storing, operand = trip * read.is_fusable, tuple(dim.extent for dim in read.access.domain)
    if load.is_whole or best.cycles < 2 * (trip + storing):
        return best
    is_broadcast = len(variables(read.access.exprs)) < len(layout.squeezed(operand))
    gathered = Read(
        identity(operand), operand, read.dtype, card, repeats=read.repeats, summed=read.summed
    )
    for copies in ((), *_detours(read, stored, wanted)):
        cycles, last = storing * bool(copies or stores), (stored, *copies)[-1]
        ways = [(direct(read, last, wanted), False)]
        if read.summed and not is_broadcast:
            gathering = _copy(read, read.access, last, wanted)
            ways.append((gathering + direct(gathered, wanted, wanted), True))
        reading, gathers = min(ways)
        for before, after in zip((stored, *copies), copies, strict=False):
            if cycles + reading < best.cycles:
                cycles += _copy(read, whole, before, after)
        is_stored = read.is_fusable and bool(copies or stores)
        best = min(best, Path(cycles + reading, is_stored, copies, gathers))
    return best


def guess(read: Read, stored: Groups, wanted: Groups) -> float:
    """Most pairs of layouts do not fit. A copy for each tile dim that differs stands for those."""
    if _fits(read, stored, wanted):
        return cheapest(read, stored, wanted).cycles
    tiles = layouts.pulled(read.access, read.shape, layouts.tile_dims(wanted))
    if len(tiles) < 2 or not all(tiles) or not layouts.tile_dims(stored):
        return cheapest(read, stored, wanted).cycles
    fitting = layouts.completed(read.shape, tiles)
    count = math.prod(layouts.tile_counts(fitting))
    by_rows = _load(_ROWS, (TILE, TILE, TILE), read.dtype, *[layouts.natural((TILE,) * 3)] * 2)
    cycles = by_rows.cycles / by_rows.tiles * -(-count // math.prod(read.card.grid))
    # Runs lie along the source's columns, so those must stay or else be transposed first.
    changes = len(set(tiles) - set(stored[-3:])) + (layouts.tile_dims(stored)[-1] not in tiles)
    copies = changes * (cycles + _trip(fitting, read.dtype, read.card))
    return copies + cheapest(read, fitting, wanted).cycles
