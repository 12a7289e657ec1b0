"""The layouts that an op may take, and how one carries over a view.

A layout is `Groups` whose last three are the tile dims: a contraction's rows, summed dimensions and
columns, or for other ops an empty group, the rows and the columns.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from ttc.compiler.graph.regroup import Digit, Group, Groups, Space, plain, size
from ttc.dialects.block import PAGE
from ttc.dialects.graph import Shape
from ttc.dialects.index import Access, Var, variables
from ttc.hardware.formats import TILE
from ttc.runtime.layout import default_layout

_MOST_CANDIDATES = 12
_MOST_PADDING = 3


@lru_cache(maxsize=4096)
def completed(shape: Shape, tiles: Groups) -> Groups:
    """The layout with these tile dims. What they leave of each dimension comes before them."""
    strides = {digit.dim: digit.stride for group in tiles for digit in group}
    rest = plain(tuple(strides.get(dim, extent) for dim, extent in enumerate(shape)))
    return (*rest, *[()] * (3 - len(tiles)), *tiles)


def natural(shape: Shape) -> Groups:
    return completed(shape, plain(shape)[-2:])


def of_result(shape: Shape) -> Groups:
    """A program goes through a row-major result in order."""
    is_flat = default_layout(shape) == "row_major"
    return completed(shape, (sum(plain(shape), ()),)) if is_flat else natural(shape)


def of_rows(shape: Shape) -> Groups:
    """A row-major copy takes its tiles' rows from whichever dimension fills them best."""
    *others, last = plain(shape)
    return completed(shape, (max(others, key=size), last))


def tile_dims(layout: Groups) -> Groups:
    return tuple(filter(None, layout[-3:]))


def tile_counts(layout: Groups) -> list[int]:
    tile_size = PAGE if sum(map(bool, layout)) == 1 else TILE
    return [*map(size, layout[:-3]), *(-(-size(group) // tile_size) for group in layout[-3:])]


def _trimmed(digits: Sequence[Digit]) -> Group:
    """Joining more digits to whole tiles would change no tile. form-loops does that."""
    count = next((n for n in range(1, len(digits)) if size(tuple(digits[-n:])) % TILE == 0), 0)
    return tuple(digits[-count:])


def _mapped(tiles: Groups, images: Sequence[Sequence[Digit]]) -> Groups:
    seen: set[Digit] = set()
    groups = []
    for group in tiles:
        digits = dict.fromkeys(i for digit in group for i in images[digit.dim] if i not in seen)
        groups.append(_trimmed([*digits]))
        seen.update(digits)
    return tuple(groups)


def _steps(access: Access, among: Iterable[int]) -> list[Var | None]:
    """For each index, the longest of the view's dimensions `among` that moves it."""
    dims = {access.domain[dim] for dim in among}
    moving = ([Var(*each) for each in variables([part]).items()] for part in access.index)
    longest = (
        max((v for v in vs if v in dims), key=lambda v: v.extent, default=None) for vs in moving
    )
    return list(longest)


def pushed(access: Access, tiles: Groups) -> Groups:
    """The tile dims of a view that go with those of its source."""
    steps = _steps(access, range(len(access.domain)))
    return _mapped(
        tiles, [[Digit(access.domain.index(v), 1, v.extent)] if v else [] for v in steps]
    )


def across_windows(access: Access) -> list[Groups]:
    """If windows slide along the source's columns, tile dims whose columns they leave alone."""
    steps = _steps(access, range(len(access.domain)))
    still: list[Digit] = []
    sliding: list[Digit] = []
    for part, step in zip(access.index, steps, strict=True):
        digits = sliding if len(variables([part])) > 1 else still
        digits += [Digit(access.domain.index(step), 1, step.extent)] if step else []
    if not still or not sliding or len(variables(access.index[-1:])) < 2:
        return []
    *batch, channels = sorted(dict.fromkeys(still), key=lambda digit: digit.extent)
    rows = (sliding[-1:], sliding, [*batch, *sliding], batch[-1:])
    return [(_trimmed(each), (channels,)) for each in rows if each and _apart(*each, channels)]


def _apart(*digits: Digit) -> bool:
    return len(set(digits)) == len(digits)


@lru_cache(maxsize=8192)
def pulled(access: Access, shape: Shape, tiles: Groups, phased: bool = False) -> Groups:
    """The reverse. If `phased`, a strided dimension leaves its phases out of the tiles."""
    images: list[list[Digit]] = [[] for _ in access.domain]
    for dim, step in enumerate(_steps(access, (d.dim for group in tiles for d in group))):
        if step:
            stride = max(1, access.index[dim].terms.get(step, 1)) if phased else 1
            images[access.domain.index(step)].append(Digit(dim, stride, -(-shape[dim] // stride)))
    return _mapped(tiles, images)


def _joinings(digits: Group, any_order: bool) -> Iterator[Group]:
    yield _trimmed(digits)
    yield from ((digit,) for digit in digits if digit is digits[-1] or digit.extent >= TILE)
    if any_order and len(digits) > 1:
        # With the batch innermost, a window moves by whole rows of all images.
        yield from (_trimmed((*digits[first:], digits[0])) for first in (-1, 1))


def _best(shape: Shape, first: Groups, others: Iterable[Groups]) -> tuple[Groups, ...]:
    layouts = [completed(shape, tiles) for tiles in dict.fromkeys((first, *others))]
    tiles = {layout: math.prod(tile_counts(layout)) for layout in layouts}
    few = [layout for layout in layouts[1:] if tiles[layout] <= _MOST_PADDING * min(tiles.values())]
    return layouts[0], *sorted(few, key=tiles.__getitem__)[: _MOST_CANDIDATES - 1]


@lru_cache(maxsize=4096)
def of_contraction(space: Space, offers: tuple[Groups, ...]) -> tuple[Groups, ...]:
    left, right = space.operands
    options: list[dict[Group, None]] = []
    for dims in (
        [dim for dim in left if dim not in right],
        [dim for dim in left if dim not in space.result],
        [dim for dim in right if dim not in left],
    ):
        digits = tuple(Digit(dim, 1, space.shape[dim]) for dim in dims)
        given = [group for tiles in offers for group in tiles if group and {*group} <= {*digits}]
        own = _joinings(digits, any_order=len(options) != 1)
        options.append(dict.fromkeys([digits[-1:], *given, *own]))
    first, *others = itertools.product(*options)
    layouts = _best(space.shape, first, others)
    return *layouts, *((*layout[:-3], *layout[:-4:-1]) for layout in layouts)


@lru_cache(maxsize=4096)
def of_elements(space: Space, offers: tuple[Groups, ...]) -> tuple[Groups, ...]:
    """Those of a map or a reduction."""
    first, digits = plain(space.shape)[-2:], sum(plain(space.shape), ())
    others: list[Groups] = [tiles for tiles in offers if len(tiles) == 2 and all(tiles)]
    is_map = len(space.result) == len(space.shape)
    others.append(first[::-1])
    if is_map and default_layout(space.shape) == "row_major":
        others.append((digits,))
    for count in range(1, min(3, len(digits))):
        others.append((_trimmed(digits[:-count]), _trimmed(digits[-count:])))

    def reduces_whole_group(tiles: Groups) -> bool:
        groups = filter(None, completed(space.shape, tiles))
        return any(all(digit.dim not in space.result for digit in group) for group in groups)

    layouts = _best(space.shape, first, (t for t in others if is_map or reduces_whole_group(t)))
    # What follows from a reduction may stay a vector, as it is within that reduction's program.
    vectors = [
        completed(space.shape, tiles) for tiles in offers if len(tiles) == 1 and tiles[0] and is_map
    ]
    return tuple(dict.fromkeys((*layouts, *vectors)))
