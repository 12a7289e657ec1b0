"""The cheapest way to move a tile between a tensor and L1.

A transfer's expressions are over the step of each axis, named as the axis is, and over the place
in the tile: `ROW`, then `RUN` and `AT` along the row.
"""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Literal

from xdsl.ir import Operation

from ttc.compiler.codegen.bounds import extreme
from ttc.compiler.planning.placement import is_short, tensor_of
from ttc.dialects import block, noc
from ttc.dialects.index import (
    Access,
    Div,
    Expr,
    Reader,
    Var,
    linearize,
    of,
    reads,
    unproven,
    var,
    variables,
)
from ttc.hardware.cards import Card
from ttc.hardware.formats import FACE, TILE
from ttc.runtime import layout
from ttc.runtime.model import Tensor

ROW, RUN, AT = "row", "run", "at"
IN_TILE = (ROW, RUN, AT)
L1_ALIGNMENT = 16  # noc_parameters.h
STAGING_SLOT = 64  # noc_parameters.h: the largest alignment of a DRAM read on any card
_FEW_ROWS = 4
REPEATED = 128
"""The elements of a tile that are written, when the NoC copies those to the rest of it."""
_MANY_REQUESTS = 16
_MANY_ROWS = 4
_USUAL_ROW = 8  # The tiles that a plan is likely to take of a long one.
_FEW_PAGES = 3  # Waiting for more takes longer than asking DRAM for each run.

_ELEMENTS_FOR_A_MISS = 6  # Asking for so many one by one takes as long as waiting for a page.

Tiling = Mapping[str, tuple[int, int]]
"""The extent and the tile size of each axis."""


@dataclass(frozen=True)
class Transfer:
    mode: Literal["tile", "bands", "runs", "rows", "elements"]
    """One NoC request for the tile, for each band of rows in a face, for each run in a row or for
    each row of several tiles, or a copy of each element."""
    counts: tuple[int, int, int]
    """How many values `ROW`, `RUN` and `AT` take."""
    position: Expr
    """Of the element in the tile."""
    page: Expr
    offset: Expr
    """Of the element in the tensor's page. For `block.index`, the value."""
    guard: tuple[Expr, ...]
    inside: tuple[Expr, ...]
    """None is negative for an element that has a meaning."""
    run_bytes: int = 0
    is_cached: bool = True
    """Whether its pieces come from whole pages in L1, rather than straight from the tensor."""
    shift: Expr = field(default_factory=Expr)
    """For bands, the row of its face at which the tile starts."""
    span: tuple[int, int] = (1, 1)
    """For runs, how many rows, and runs of each row, lie together and so go in one request."""
    misses: int = 1
    """For elements, about how many pages the cache must fetch for a tile."""
    strip: tuple[str, int] = (AT, 1)
    """For elements, how many steps of `ROW` or `AT` at a time lie evenly spaced in one page."""
    is_cut: bool = True
    """Whether the guard can fail on only a part of a request."""
    start: Expr = field(default_factory=Expr)
    """For rows, the place in the tensor of the tile's row."""
    chain: tuple[tuple[str, int], ...] = ()
    """The axes that carry that row on, from the tile's columns outwards, with their tiles."""
    lengths: tuple[int, ...] = ()
    """The elements of a row that has the whole of each, and of those before it."""
    pitch: int = 0
    """The elements from one row to the next, if they are evenly spaced."""
    rows_left: Expr = field(default_factory=Expr)
    """From the tile's first to the end of their axis."""

    def at(self, values: Mapping[Hashable, Expr], read: Reader | None = None) -> "Transfer":
        return replace(
            self,
            position=self.position.substitute(values),
            page=self.page.substitute(values, read),
            offset=self.offset.substitute(values, read),
            shift=self.shift.substitute(values, read),
            start=self.start.substitute(values, read),
            rows_left=self.rows_left.substitute(values),
            guard=tuple(expr.substitute(values, read) for expr in self.guard),
            inside=tuple(expr.substitute(values, read) for expr in self.inside),
        )

    def along(self, blocks: Mapping[str, int]) -> list[str]:
        """The axes of the chain that make one row of such a block. All but the last are whole."""
        cut = (n + 1 for n, (axis, tiles) in enumerate(self.chain) if blocks.get(axis, 1) < tiles)
        return [axis for axis, _ in self.chain[: next(cut, None)]]

    def width(self, blocks: Mapping[str, int]) -> int:
        return math.prod(blocks.get(axis, 1) for axis in self.along(blocks))

    def row_requests(self, width: int) -> float:
        """For each tile, if rows are `width` tiles long. They are cut at the ends of pages."""
        rows, length = self.counts[0], width * TILE
        stretches, length = (1, rows * length) if self.pitch == length else (rows, length)
        step = math.gcd(block.PAGE, self.pitch * TILE if stretches == 1 else self.pitch or 1)
        is_aligned = block.PAGE % length == 0 and self.start.is_multiple_of(min(length, TILE))
        return stretches * (1 + max(0, length - step) / block.PAGE * (not is_aligned)) / width

    @property
    def requests(self) -> int:
        rows, runs, _ = self.counts
        if self.mode == "rows":
            tiles = math.prod(tiles for _, tiles in self.chain)
            return math.ceil(self.row_requests(tiles if tiles <= 2 * _USUAL_ROW else _USUAL_ROW))
        if self.mode == "bands":
            return -(-rows // FACE) * 2 * runs
        if self.is_picked:
            return math.prod(self.counts)
        return 1 if self.mode == "tile" else rows * runs // math.prod(self.span)

    @property
    def is_picked(self) -> bool:
        """Whether each element is a request of its own."""
        return self.mode == "elements" and not self.is_cached

    @property
    def is_slow(self) -> bool:
        """Whether the RISC-V core takes far longer over a tile than the NoC does."""
        asks_often = self.requests >= (_MANY_ROWS if self.mode == "rows" else _MANY_REQUESTS)
        return (self.mode == "elements" and not self.repeats) or asks_often

    @property
    def repeats_row(self) -> bool:
        """Whether all rows of a tile are the same."""
        return ROW not in variables([self.page, self.offset, *self.guard])

    @property
    def is_copied_down(self) -> bool:
        """For `block.index`, whether only the first rows are written."""
        return self.repeats_row and self.counts[0] == TILE and self.strip[0] == AT

    @property
    def repeats(self) -> bool:
        """Whether it fills a whole tile with one element."""
        exprs = self.page, self.offset, *self.guard
        return math.prod(self.counts) == block.PAGE and not variables(exprs).keys() & IN_TILE

    def is_staged(self, element_bytes: int, alignment: int) -> bool:
        """Whether a read may land out of line with its source, and so must go by another place."""
        if self.mode == "tile" or self.span != (1, 1) or self.is_cached:
            return False
        gap = self.start if self.mode == "rows" else self.offset - self.position
        return self.is_picked or not (gap * element_bytes).is_multiple_of(alignment)


def staging_bytes(transfer: Transfer, tensor: Tensor, tile_bytes: int, card: Card) -> int:
    """For each tile of a load whose pieces may be out of line with their place in DRAM."""
    alignment = L1_ALIGNMENT if tensor.l1_grid else card.dram_alignment
    if not transfer.is_staged(tile_bytes // block.PAGE, alignment):
        return 0
    if transfer.mode == "rows":
        return tile_bytes + TILE * STAGING_SLOT
    if transfer.mode == "bands":
        return tile_bytes + 2 * STAGING_SLOT
    if gap := joined_gap(transfer, tile_bytes // block.PAGE, card):
        return transfer.counts[0] * (gap + STAGING_SLOT)
    return transfer.requests * STAGING_SLOT


def joined_gap(transfer: Transfer, element_bytes: int, card: Card) -> int:
    """The bytes from a row's first staged run to its second, if one request for both is quicker."""
    fixed = variables([transfer.page, *transfer.guard])
    if transfer.mode != "runs" or transfer.counts[1] != 2 or RUN in fixed:
        return 0
    first, second = (transfer.offset.substitute({RUN: Expr(run)}) for run in (0, 1))
    gap, timing = (second - first) * element_bytes, card.timing
    fits = 0 < gap.constant < 2 * timing.dram_request * timing.dram_bytes - transfer.run_bytes
    return gap.constant if fits and not gap.terms and gap.is_multiple_of(STAGING_SLOT) else 0


def tile_position(row: Expr, column: Expr) -> Expr:
    face = row % TILE // FACE * 2 + column % TILE // FACE
    return face * FACE**2 + row % FACE * FACE + column % FACE


def locate(index: Sequence[Expr], tensor: Tensor) -> tuple[Expr, Expr]:
    """The page of an element, and its place in the page."""
    if tensor.layout == "row_major":
        position = linearize(index, tensor.shape)
        return position // block.PAGE, position % block.PAGE
    *batch, row, column = (p for p, size in zip(index, tensor.shape, strict=True) if size != 1)
    *sizes, rows, columns = layout.squeezed(tensor.shape)
    tiles = (*sizes, -(-rows // TILE), -(-columns // TILE))
    return linearize((*batch, row // TILE, column // TILE), tiles), tile_position(row, column)


def plan(
    access: Access,
    tensor: Tensor | None,
    dims: tuple[str, ...],
    tiling: Tiling,
    kind: Literal["load", "store", "update"] = "load",
    may_tilize: bool = False,
) -> Transfer:
    """An update must leave the tensor's other elements alone. An index has no `tensor`."""
    axes = {axis: (tiling[axis][1], tiling[axis][1]) for axis in dims}
    axes |= {str(dim.key): (dim.extent, tiling[str(dim.key)][1]) for dim in access.domain}
    return _plan(access, tensor, dims, tuple(axes.items()), kind, may_tilize)


@lru_cache(maxsize=4096)
def _plan(
    access: Access,
    tensor: Tensor | None,
    dims: tuple[str, ...],
    tiling: tuple[tuple[str, tuple[int, int]], ...],
    kind: str,
    may_tilize: bool,
) -> Transfer:
    axes = dict(tiling)
    rows, columns = ([1, 1] + [min(axes[dim]) for dim in dims])[-2:]
    counts = (rows, -(-columns // FACE), min(columns, FACE))
    row, column = var(ROW, rows), var(RUN, counts[1]) * FACE + var(AT, counts[2])
    is_page = bool(dims) and axes[dims[0]][1] == block.PAGE
    position = column if is_page else tile_position(row, column)
    within_tile = dict(zip(reversed(dims), (column, row), strict=False))
    point: dict[Hashable, Expr] = {
        axis: var(axis, -(-extent // tile_size)) * tile_size + within_tile.get(axis, 0)
        for axis, (extent, tile_size) in axes.items()
    }
    index = [expr.substitute(point) for expr in access.index]
    guard = tuple(expr.substitute(point) for expr in access.guard)
    inside = [extent - 1 - point[axis] for axis, (extent, _) in axes.items()]
    if tensor is None:
        return _in_strips(Transfer("elements", counts, position, Expr(), index[0], (), ()))
    page, offset = locate(index, tensor)
    if tensor.layout == "row_major":
        # The parts of a flat index join up again only before the tile dims are put in.
        flat = linearize(access.index, tensor.shape).substitute(point)
        page, offset = flat // block.PAGE, flat % block.PAGE
    if kind == "load":
        for whole, part, size in zip(access.index, index, tensor.shape, strict=True):
            inside += [part] if whole.low < 0 else []
            inside += [size - 1 - part] if whole.high >= size else []
    transfer = Transfer("elements", counts, position, page, offset, guard, tuple(inside))

    size = layout.element_bytes(tensor)
    fixed = [page, *(guard if kind != "load" else ())]
    is_whole = is_page if tensor.layout == "row_major" else len(dims) == 2
    if is_whole and offset == position and not variables(fixed).keys() & IN_TILE:
        ragged = [Var(dim, axes[dim][0]) for dim in dims if axes[dim][0] % axes[dim][1]]
        if kind != "update" or all(_ends_in_padding(dim, access, tensor) for dim in ragged):
            # A short tile ends in padding.
            is_short = len(dims) == 2 and rows <= FACE and not tensor.block_format
            used = ((counts[1] - 1) * FACE + rows) * FACE * size if is_short else 0
            return replace(transfer, mode="tile", is_cached=False, run_bytes=used)
    if may_tilize and tensor.layout == "row_major" and len(dims) == 2 and rows > _FEW_ROWS:
        is_plain = kind == "load" or (kind == "store" and not guard)
        if is_plain and (by_rows := _in_rows(transfer, access, tensor, dims, axes, point)):
            return by_rows
    stacked = None
    if kind == "load" and tensor.layout == "tiled":
        stacked = _stacked(transfer, size, guard)
    elif kind != "load" and len(dims) == 2 and counts[2] == FACE:
        # What is written cannot be put right afterwards.
        stacked = _stacked(transfer, size, guard + unproven(inside), may_cut=False)
    if stacked and stacked.span[0] > _FEW_ROWS:
        return stacked
    if kind == "load" and tensor.layout == "tiled" and rows > _FEW_ROWS:
        *batch, y, x = (p for p, size in zip(index, tensor.shape, strict=True) if size != 1)
        starts = [*batch, y - row, x - column]
        if not variables(starts).keys() & IN_TILE and starts[-1].is_multiple_of(FACE):
            return replace(transfer, mode="bands", shift=starts[-2] % FACE, is_cached=False)
    if stacked:
        return stacked
    run_bytes = max(L1_ALIGNMENT, size << (counts[2] - 1).bit_length())
    start = offset - var(AT, counts[2])
    if dims and AT not in variables([start, *fixed]) and (start * size).is_multiple_of(run_bytes):
        # The runs of a vector lie side by side, and one page serves many tiles.
        dense = tensor.layout == "row_major" and kind == "load" and not reads([page])
        dense = dense and _pages(transfer, ROW, rows) <= _FEW_PAGES
        return replace(transfer, mode="runs", run_bytes=run_bytes, is_cached=dense)
    if kind != "load":
        return transfer
    transfer = _in_strips(transfer)
    if layout.page_count(tensor) <= noc.CACHE_PAGES:
        return transfer
    along, down = _pages(transfer, AT, counts[2]) * counts[1], _pages(transfer, ROW, rows)
    passes = rows // transfer.strip[1] if transfer.strip[0] == ROW else rows
    misses = passes * along if along > noc.CACHE_PAGES else down
    if reads([page]):
        # Data may name any page, but for those dimensions that it does not index.
        reach = _reach(page, layout.page_count(tensor))
        misses = min(math.prod(counts) // transfer.strip[1], max(misses, reach))
        misses = min(misses, reach) if reach <= noc.CACHE_PAGES else misses
    if misses * _ELEMENTS_FOR_A_MISS > math.prod(counts):
        return replace(transfer, is_cached=False, strip=(AT, 1), misses=0)
    return replace(transfer, misses=misses)


def _reach(page: Expr, pages: int) -> int:
    """Among how many pages those of one tile lie."""
    inner = (of(atom) for atom in page.terms)
    spans = (e.high - e.low + 1 for e in inner if variables([e]).keys() & IN_TILE)
    return min(pages, math.prod(spans))


def _in_rows(
    transfer: Transfer,
    access: Access,
    tensor: Tensor,
    dims: tuple[str, ...],
    axes: Tiling,
    point: Mapping[Hashable, Expr],
) -> Transfer | None:
    flat = linearize(access.index, tensor.shape)
    strides = {atom.key: factor for atom, factor in flat.terms.items() if isinstance(atom, Var)}
    # What fails the guard is filled, but not for only some of the columns.
    uneven = [of(atom) for atom in flat.terms if not isinstance(atom, Var)]
    below = [part for part in access.index if part.low < 0 and part not in access.guard]
    barred = variables([*uneven, *below]).keys() | {dims[0]}
    barred |= {dims[1]} & variables(access.guard).keys()
    pitch = 0 if dims[0] in variables(uneven) else strides.get(dims[0], 0)
    chain: list[tuple[str, int]] = []
    lengths, axis, stride = [], dims[1], 1
    while (
        axis
        and axis not in barred
        and strides.get(axis) == stride
        and (stride != pitch or not chain)
    ):
        extent, tile_size = axes[axis]
        chain.append((axis, tiles := -(-extent // tile_size)))
        lengths.append(extent * stride)
        stride *= tiles * tile_size
        axis = next((a for a, (_, n) in axes.items() if n == 1 and strides.get(a) == stride), "")
    first: dict[Hashable, Expr] = {RUN: Expr(), AT: Expr()}
    start = flat.substitute(point).substitute(first)
    size = layout.element_bytes(tensor)
    if not chain or axes[dims[1]][0] <= FACE or not (start * size).is_multiple_of(L1_ALIGNMENT):
        return None
    # Rows outside the tensor may still need their fill, so only the axes' own ends count.
    inside = tuple(c.substitute(first) for c in transfer.inside[: len(axes)])
    rows_left = axes[dims[0]][0] - point[dims[0]].substitute({ROW: Expr()})
    guard = tuple(_undivided(bound).substitute(point) for bound in access.guard)
    transfer = replace(transfer, guard=guard)
    rows = replace(transfer, mode="rows", is_cached=False, is_cut=False, start=start, inside=inside)
    rows = replace(rows, chain=tuple(chain), lengths=tuple(lengths), rows_left=rows_left)
    return replace(rows, pitch=pitch)


def _undivided(condition: Expr) -> Expr:
    """The same condition, with a quotient multiplied out so that it may be linear."""
    for atom, sign in condition.terms.items():
        if isinstance(atom, Div) and abs(sign) == 1:
            rest = (condition - of(atom) * sign) * atom.by
            whole = rest + (atom.value if sign > 0 else atom.by - 1 - atom.value)
            return whole if whole.is_i32 else condition
    return condition


def _in_strips(transfer: Transfer) -> Transfer:
    """The longest strips, whose elements need no index arithmetic and no look in the cache."""
    for length, key in product(range(FACE, 1, -1), (AT, ROW)):
        count = transfer.counts[IN_TILE.index(key)]
        if count % length == 0:
            step: dict[Hashable, Expr] = {
                key: var("first", count // length) * length + var(key, length)
            }
            if key in variables([transfer.page.substitute(step)]):
                continue
            if extreme(transfer.offset.substitute(step), [key], greatest=True) is not None:
                return replace(transfer, strip=(key, length))
    return transfer


def _stacked(
    transfer: Transfer, element_bytes: int, guard: Sequence[Expr], may_cut: bool = True
) -> Transfer | None:
    """Runs that go several at a time: some rows of a face, or two whole faces side by side."""
    rows, runs, _ = transfer.counts

    def over(span: tuple[int, int]) -> Transfer | None:
        if rows % span[0] or runs % span[1]:
            return None
        rest, length = IN_TILE if span[1] > 1 else (ROW, AT), math.prod(span) * FACE
        row: dict[Hashable, Expr] = {
            ROW: var("first", rows // span[0]) * span[0] + var(ROW, span[0])
        }
        if variables([transfer.page.substitute(row)]).keys() & rest:
            return None
        gap = transfer.offset.substitute(row) - transfer.position.substitute(row)
        if variables([gap]).keys() & rest or not gap.is_multiple_of(length):
            return None
        # Stacks are never staged, and two rows of bytes are less than DRAM's alignment.
        if not (gap * element_bytes).is_multiple_of(STAGING_SLOT):
            return None
        # Dividing keeps a condition's sign, and drops what cannot change it.
        is_cut = bool(variables(c.substitute(row) // span[0] for c in guard).keys() & rest)
        if is_cut and not may_cut:
            return None
        runs_of = replace(transfer, mode="runs", is_cached=False, is_cut=is_cut)
        return replace(runs_of, span=span, run_bytes=length * element_bytes)

    # Most views have no stacks, which the least one shows.
    least = over((2, 1))
    return least and next(filter(None, map(over, ((FACE, 2), (FACE, 1), (8, 1), (4, 1)))), least)


def _pages(transfer: Transfer, dim: str, count: int) -> int:
    """In how many pages the first tile's first `count` steps along `dim` lie."""
    page = transfer.page.substitute(
        dict.fromkeys(variables([transfer.page]).keys() - {dim}, Expr())
    )
    return len({page.substitute({dim: Expr(step)}) for step in range(count)})


def _ends_in_padding(dim: Var, access: Access, tensor: Tensor) -> bool:
    if tensor.layout == "row_major":
        return dim.extent == math.prod(tensor.shape)
    return (of(dim), dim.extent) in zip(access.index, tensor.shape, strict=True)


def of_op(
    op: block.LoadOp | block.StoreOp | block.IndexOp, tiling: Tiling, may_tilize: bool = False
) -> Transfer:
    may_tilize |= "rows" in op.properties
    if isinstance(op, block.StoreOp):
        dims = block.tiles_of(op.value).dims
        kind: Literal["store", "update"] = "store" if op.in_place is None else "update"
        return plan(op.access.data, tensor_of(op.tensor), dims, tiling, kind, may_tilize)
    tensor = tensor_of(op.tensor) if isinstance(op, block.LoadOp) else None
    return plan(op.access.data, tensor, block.tiles_of(op.result).dims, tiling, "load", may_tilize)


def in_page_order(transfer: Transfer, axes: Collection[str]) -> list[str]:
    """A load of whole tiles takes neighbouring pages in turn, which lie in different banks."""
    strides = {atom.key: abs(n) for atom, n in transfer.page.terms.items() if isinstance(atom, Var)}
    if transfer.mode != "tile" or len(strides) < len(variables([transfer.page])):
        return list(axes)
    return sorted(axes, key=lambda axis: -strides.get(axis, 0))


def is_uniform(op: Operation, tiling: Tiling) -> bool:
    """Whether it is an index with one number all over a tile, which compute can work out."""
    if not isinstance(op, block.IndexOp) or not all(map(is_short, op.indices)):
        return False
    return not variables([of_op(op, tiling).offset]).keys() & IN_TILE


def cuts_rows(transfer: Transfer) -> bool:
    """Whether each bound of its guard fails only for some first or last rows of a tile."""
    row = Var(ROW, transfer.counts[0])
    slopes = [bound.terms.get(row, 0) for bound in transfer.guard]
    rests = [bound - of(row) * n for bound, n in zip(transfer.guard, slopes, strict=True)]
    return {1} == {*map(abs, slopes)} - {0} and variables(rests).keys().isdisjoint(IN_TILE)
