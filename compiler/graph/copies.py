"""The cheapest way for an op to read a tensor that has another layout: at once, or by copies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ttc.compiler.codegen import transfers
from ttc.compiler.codegen.halos import halo_of
from ttc.compiler.graph import layouts, regroup
from ttc.compiler.graph.builder import identity
from ttc.compiler.graph.indexing import is_plain
from ttc.compiler.graph.regroup import Groups, size
from ttc.compiler.planning import cost_model
from ttc.dialects import elements, graph
from ttc.dialects.block import PAGE
from ttc.dialects.graph import Shape
from ttc.dialects.index import Access, Var, variables
from ttc.hardware.cards import Card
from ttc.hardware.formats import FACE, TILE
from ttc.runtime import layout
from ttc.runtime.model import Tensor

# The matrix unit transposes its right operand for nothing, and hides much of the left one's time.
_LEFT_SHARE = 0.5
_SMALL_WEIGHT = 1 << 20  # In bytes. It may grow to this, as padding.
_ROWS = regroup.to_groups(tuple(regroup.plain((TILE,) * 3)[dim] for dim in (1, 0, 2)), 3)
"""A view whose tiles take each row from another tile."""


@dataclass(frozen=True)
class OperandView:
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
    is_row_major: bool = False
    is_weight: bool = False
    """Whether a copy of it is made ahead of time."""
    is_scores: bool = False
    """Whether it stays in the program that makes it, if it keeps its tiles."""

    def source(self, stored: Groups) -> "Copy":
        return Copy(stored, self.shape[-1] if self.is_row_major else 0)


class Copy(NamedTuple):
    groups: Groups
    pitch: int = 0
    """If it is row-major whatever its shape, the length to which its last dimension is padded."""

    @property
    def shape(self) -> Shape:
        shape = tuple(size(group) for group in self.groups if group)
        return (*shape[:-1], self.pitch) if self.pitch else shape

    def tensor(self, dtype: str) -> Tensor:
        order = "row_major" if self.pitch else layout.default_layout(self.shape)
        return Tensor(dtype, self.shape, order)


@dataclass(frozen=True, order=True)
class Path:
    cycles: float
    stores: bool = False
    """The source is stored as it is."""
    copies: tuple[Copy, ...] = field(default=(), compare=False)
    """The layouts that it is then copied to, in turn."""
    gathers: bool = False
    """The operand is copied too."""


class _Load(NamedTuple):
    cycles: float
    tiles: int
    is_whole: bool
    transposes: bool
    is_plain: bool


@lru_cache(maxsize=16384)
def _load(access: Access, shape: Shape, dtype: str, stored: Copy, wanted: Groups) -> _Load:
    """What one core would spend on the requests for all of it."""
    point, tensor = regroup.to_groups(wanted, len(access.domain)), stored.tensor(dtype)
    index, guard = access.at(point.index)
    access = Access.over(regroup.point_at(tuple(filter(None, stored.groups)), index, shape), guard)
    outer = len(point.domain) - len(layouts.tile_dims(wanted))
    dims = tuple(str(dim.key) for dim in point.domain[outer:] if dim in access.domain)
    tile_size = PAGE if len(point.domain) == 1 and tensor.layout == "row_major" else TILE
    tiling = {str(d.key): (d.extent, tile_size if d.key in dims else 1) for d in access.domain}
    tiles, options = math.prod(-(-extent // step) for extent, step in tiling.values()), []
    for order in dict.fromkeys((dims, dims[::-1])):
        transfer = transfers.plan(access, tensor, order, tiling, "load", True)
        cycles = cost_model.issue_cycles(transfer)
        # A guard is tested row by row: in the tiles that it cuts, or in all if it is not linear.
        linear = all(isinstance(atom, Var) for bound in transfer.guard for atom in bound.terms)
        is_cut = transfer.is_cut and variables(transfer.guard).keys() & transfers.IN_TILE
        cycles += (1.5 if linear else 3) * cost_model.VECTOR_CYCLES if is_cut else 0
        if transfer.mode != "rows" and (halo := halo_of(access, tiling, ())):
            cycles *= (1 + halo.stride / tiling[halo.tap][0]) / 2
        is_whole, transposes = transfer.mode == "tile", order != dims
        options.append(_Load(tiles * cycles, tiles, is_whole, transposes, is_plain(access.index)))
        if transfer.mode != "elements":
            break
    return min(options)


def is_row_major(op: object) -> bool:
    """Whether it is a copy that is stored in rows, whatever its shape."""
    return isinstance(op, graph.CopyOp) and op.row_major is not None


def issue_cycles(view: graph.ViewOp) -> float:
    """What one core would spend on the requests for all of it, once layouts are chosen."""
    shape = graph.shape_of(view.source)
    stored = Copy(layouts.natural(shape), shape[-1] if is_row_major(view.source.owner) else 0)
    wanted = layouts.natural(graph.shape_of(view.result))
    return _load(view.access.data, shape, graph.dtype_of(view.source), stored, wanted).cycles


def _turning(load: _Load) -> float:
    return load.tiles * cost_model.VECTOR_CYCLES if load.transposes else 0


def _trip(stored: Copy, dtype: str, card: Card) -> float:
    """A launch, and the way through memory."""
    size_bytes = layout.size_bytes(stored.tensor(dtype))
    return cost_model.launch_cycles(card) + size_bytes / card.dram_bytes_per_cycle


def _copy(
    read: OperandView, access: Access, stored: Copy, wanted: Copy, is_fused: bool = False
) -> float:
    load = _load(access, read.shape, read.dtype, stored, wanted.groups)
    cycles = _turning(load) + (0 if is_fused else load.cycles)
    if wanted.pitch:
        # Writing rows takes what reading them would.
        whole = identity(shape := Copy(wanted.groups).shape)
        natural = layouts.natural(shape)
        cycles += _load(whole, shape, read.dtype, Copy(natural, wanted.pitch), natural).cycles
    trip = 0 if is_fused else _trip(wanted, read.dtype, read.card)
    return cycles / min(load.tiles, math.prod(read.card.grid)) + trip


def direct(read: OperandView, stored: Copy, wanted: Groups) -> float:
    """Only as many cores read an operand as it has rows of tiles, unless its sums are split."""
    load = _load(read.access, read.shape, read.dtype, stored, wanted)
    cores = math.prod(read.card.grid)
    counts = zip(wanted, layouts.tile_counts(wanted), strict=True)
    length = math.prod(n for group, n in counts if group and group[0].dim in read.summed)
    readers = max(1, load.tiles // (1 if load.is_whole else min(length, TILE)))
    share = 1 if not read.summed else _LEFT_SHARE if wanted[-3] else 0
    cycles = load.cycles + _turning(load) * share
    return cycles * max(1 / min(readers, cores), read.repeats / cores)


def _pulled(read: OperandView, wanted: Groups) -> Groups:
    return layouts.pulled(read.access, read.shape, layouts.tile_dims(wanted))


def _fits(read: OperandView, stored: Groups, wanted: Groups) -> bool:
    """Whether the operand's tile dims are the source's."""
    tiles = tuple(filter(None, _pulled(read, wanted)))
    return set(tiles) <= set(layouts.tile_dims(stored) if len(tiles) > 1 else stored)


def _in_rows(read: OperandView, stored: Groups) -> Iterator[Copy]:
    """Row-major copies that take whole tiles, or long rows, as they are or transposed."""
    own = layouts.tile_dims(stored)
    pairs = [own, own[::-1]]
    if read.source(stored).tensor(read.dtype).layout == "row_major":
        digits = sum(stored, ())
        pairs = [(digits[first:], digits[:first]) for first in range(1, len(digits))]
    for pair in (pair for pair in pairs if len(pair) == 2):
        yield from _row_major(layouts.completed(read.shape, pair), read.dtype)


def _row_major(groups: Groups, dtype: str) -> Iterator[Copy]:
    """Each row must start where a NoC request can."""
    width, element_bytes = size(groups[-1]), elements.BYTES[dtype]
    if width > FACE and element_bytes <= 4:
        if width * element_bytes % transfers.L1_ALIGNMENT == 0:
            yield Copy(groups, width)
        if width % TILE and len(groups[-1]) == 1:
            yield Copy(groups, width + -width % TILE)


def _detours(read: OperandView, stored: Groups, wanted: Groups) -> Iterator[tuple[Copy, ...]]:
    """A copy can change one tile dim by runs of rows, and then transpose, or go through rows."""
    own, tiles = tuple(filter(None, stored))[-2:], layouts.tile_dims(wanted)
    if len(tiles) == 1 and len(digits := tiles[0]) > 1:
        # Whole pages of a flat operand are rows of any matrix that has its order.
        for first in range(1, len(digits)):
            ways = _detours(read, stored, ((), digits[:first], digits[first:]))
            yield from (way for way in ways if way[-1].pitch == size(digits[first:]))
    ends = [layouts.pulled(read.access, read.shape, tiles, phased) for phased in (False, True)]
    mixed = [
        (a, b) for a in ends[0] for b in own if {d.dim for d in a}.isdisjoint(d.dim for d in b)
    ]
    firsts, lasts = (
        dict.fromkeys(
            Copy(layouts.completed(read.shape, pair[::order]))
            for pair in pairs
            for order in (1, -1)
            if len(pair) == 2 and all(pair)
        )
        for pairs in ([own, *mixed], ends)
    )
    firsts = dict.fromkeys(_in_rows(read, stored)) | firsts
    if len(ends[0]) == 2 and all(ends[0]):
        for pair in (ends[0], ends[0][::-1]):
            lasts |= dict.fromkeys(_row_major(layouts.completed(read.shape, pair), read.dtype))
    yield from ((copy,) for copy in firsts | lasts)
    yield from ((first, last) for last in lasts for first in firsts if first != last)


@lru_cache(maxsize=16384)
def cheapest(read: OperandView, stored: Groups, wanted: Groups) -> Path:
    whole, card, source = identity(read.shape), read.card, read.source(stored)
    load = _load(read.access, read.shape, read.dtype, source, wanted)
    if read.is_scores and not load.is_whole and _fits(read, stored, wanted):
        turns = layouts.tile_dims(stored) != tuple(filter(None, _pulled(read, wanted)))
        return Path(_turning(load._replace(transposes=turns)) / math.prod(card.grid))
    trip = _trip(source, read.dtype, card)
    # Else even its elements, one by one, would take the cores less than a launch.
    is_large = math.prod(read.shape) > cost_model.launch_cycles(card) * 4
    stores = read.is_fusable and is_large and not (load.is_whole or _fits(read, stored, wanted))
    # A reduction or a contraction is not fused through a reshape.
    parts = read.is_computed and is_plain(read.access.index) and not load.is_plain
    best = Path(direct(read, source, wanted) + (trip if stores or parts else 0), stores)
    storing = trip if read.is_fusable else 0.0
    operand = tuple(dim.extent for dim in read.access.domain)
    if read.is_weight and (tiles := tuple(filter(None, _pulled(read, wanted)))):
        suiting = Copy(layouts.completed(read.shape, tiles))
        if layout.size_bytes(suiting.tensor(read.dtype)) <= max(
            _SMALL_WEIGHT, layout.size_bytes(source.tensor(read.dtype))
        ):
            best = min(best, Path(direct(read, suiting, wanted) + 1, copies=(suiting,)))
    if load.is_whole or best.cycles < trip + storing:
        return best
    is_broadcast = len(variables(read.access.exprs)) < len(layout.squeezed(operand))
    gathered = OperandView(
        identity(operand), operand, read.dtype, card, repeats=read.repeats, summed=read.summed
    )
    own = set(_in_rows(read, stored))
    for copies in ((), *_detours(read, stored, wanted)):
        cycles, last = storing if copies or stores else 0.0, (source, *copies)[-1]
        ways = [(direct(read, last, wanted), False)]
        if read.summed and not is_broadcast:
            gathering = _copy(read, read.access, last, Copy(wanted))
            ways.append((gathering + direct(gathered, Copy(wanted), wanted), True))
        reading, gathers = min(ways)
        # What computes the source can write it in rows at once.
        fuses = read.is_computed and bool(copies) and copies[0] in own
        for before, after in zip((source, *copies), copies, strict=False):
            if cycles + reading < best.cycles:
                cycles += _copy(read, whole, before, after, fuses and before is source)
        is_stored = read.is_fusable and bool(copies or stores) and not fuses
        best = min(best, Path(cycles + reading, is_stored, copies, gathers))
    return best


def guess(read: OperandView, stored: Groups, wanted: Groups) -> float:
    """Most pairs of layouts do not fit. A copy for each tile dim that differs stands for those."""
    if read.is_row_major or read.is_weight or _fits(read, stored, wanted):
        return cheapest(read, stored, wanted).cycles
    tiles = _pulled(read, wanted)
    if len(tiles) < 2 or not all(tiles) or not layouts.tile_dims(stored):
        return cheapest(read, stored, wanted).cycles
    fitting = layouts.completed(read.shape, tiles)
    count = math.prod(layouts.tile_counts(fitting))
    cube = layouts.natural((TILE,) * 3)
    by_rows = _load(_ROWS, (TILE, TILE, TILE), read.dtype, Copy(cube), cube)
    cycles = by_rows.cycles / by_rows.tiles * -(-count // math.prod(read.card.grid))
    # Runs lie along the source's columns, so those must stay or else be transposed first.
    changes = len(set(tiles) - set(stored[-3:])) + (layouts.tile_dims(stored)[-1] not in tiles)
    copies = changes * (cycles + _trip(Copy(fitting), read.dtype, read.card))
    return copies + cheapest(read, fitting, wanted).cycles
