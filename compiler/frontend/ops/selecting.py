"""The least records of each row of a matrix, in order.

A record is a few integers, its words. The first one or two are its keys, which no two records
share unless they are equal in all. Padding is greatest in every word.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import Protocol

from ttc.compiler.frontend import builder, values
from ttc.compiler.frontend.builder import point, read
from ttc.compiler.frontend.dtypes import I32, U32
from ttc.compiler.frontend.ops import bitonic
from ttc.compiler.frontend.ops.bitonic import CORES, LAUNCH_CYCLES
from ttc.compiler.frontend.ops.control import repeat
from ttc.compiler.frontend.ops.reduction import reduce
from ttc.compiler.frontend.regions import scatter
from ttc.compiler.frontend.rules import MAX_ELEMENTS
from ttc.compiler.frontend.values import Value, where
from ttc.dialects import index
from ttc.hardware.formats import TILE

Before = Callable[[Sequence[Value], Sequence[Value]], Value]
Way = Callable[[Sequence[Value], int, int], list[Value]]
_GROUP_SIZES = (3, 4, 5, 6, 8, 12, 16, 32)
_MOST_LEVELS = 5
_MOST_SOUGHT = 384  # Rather than search for more places, each record is written to its own.
_MOST_UNROLLED_PICKS = 8
# Cycles, fitted to predicted times on p150. The first three are for a tile of each key.
_COMPARE_CYCLES = 1000
_MINIMUM_CYCLES = 800
_SPREAD_CYCLES = 2500
_GATHER_CYCLES = 110  # For an element.


class Encoding(Protocol):
    """Of elements and their positions as keys."""

    @property
    def keys(self) -> int: ...

    @property
    def room(self) -> int:
        """The first position that a key cannot hold."""

    @property
    def last(self) -> Value:
        """An element that no other comes after."""

    def encode(self, x: Value, positions: Value) -> list[Value]: ...

    def positions(self, keys: Sequence[Value]) -> Value: ...


def _exchanges(size: int) -> Iterator[int]:
    """The steps of a bitonic network, each as the bits in which the positions of a pair differ."""
    for stage in range((size - 1).bit_length()):
        yield (2 << stage) - 1
        yield from (1 << bit for bit in reversed(range(stage)))


def compared(xs: Sequence[Value], fills: Sequence[int], before: Before) -> list[Value]:
    """Sort the rows of matrices, padded with `fills`. Of two that differ, one must be `before`.

    Pairs that lie in different tiles are much the quickest to bring together. So a tile holds as
    many rows as it can, and of the positions only the highest bits, which the fewest steps flip.
    """
    batch, size = xs[0].shape
    padded = 1 << (size - 1).bit_length()
    # As many rows of the batch as pad it by at most a quarter.
    per_tile = max(n for n in (1 << bit for bit in range(11)) if -batch % n * 4 <= batch)
    across = min(per_tile, TILE)
    down = per_tile // across
    rows = min(padded, TILE // down)
    columns = min(padded // rows, TILE // across)
    digits = padded // rows // columns, rows, columns
    shape = -(-batch // per_tile), digits[0], rows * down, columns * across
    at = point(shape)
    # The digits of a position, lowest first, are a tile's number, its row and its column.
    own, strides = (at[1], at[2] // down, at[3] // across), (1, down, across)
    row = index.linearize([at[0], at[2] % down, at[3] % across], [shape[0], down, across])
    position = index.linearize(own[::-1], digits[::-1])
    guard, pairs = [size - 1 - position], zip(xs, fills, strict=True)
    state = [x.stored().view(shape, [row, position], guard, fill) for x, fill in pairs]
    for bits in _exchanges(size):
        other = list(at)
        for n, i in enumerate(own):
            if mask := bits // math.prod(digits[:n]) % digits[n]:
                low, high = mask & -mask, 1 << mask.bit_length()
                other[1 + n] += (mask - i % high // low * 2 * low) * strides[n]
                is_second = i % high // (high // 2)
        state = [x.stored() for x in state]
        partners = [x.view(shape, other) for x in state]
        takes = before(partners, state).to(I32).ne(Value.of(builder.iota(shape, is_second)))
        state = [where(takes, *pair) for pair in zip(partners, state, strict=True)]
    row, position = point((batch, size))
    far, near, tile = index.delinearize(position, digits[::-1])
    at = [row // per_tile, tile, near * down + row // across % down, far * across + row % across]
    return [x.stored().view((batch, size), at) for x in state]


def _greatest(x: Value) -> int:
    return x.dtype.limits[1]


def _is_before(left: Sequence[Value], right: Sequence[Value]) -> Value:
    if len(left) == 1:
        return left[0] < right[0]
    differ = left[0].ne(right[0])
    a, b = (where(differ, major, minor.to(major.dtype)) for major, minor in (left, right))
    return a < b


def _minimum(keys: Sequence[Value], dim: int) -> list[Value]:
    """Those of the least record. The dimension stays."""
    best = reduce("min", keys[0], [dim], keep=True)
    ties = [where(keys[0].eq(best), x, _greatest(x)) for x in keys[1:]]
    return [best, *(reduce("min", x, [dim], keep=True) for x in ties)]


def _by_rank(given: Sequence[Value], keys: int, count: int) -> list[Value]:
    """A record's place is the number of those that come before it."""
    batch, size = given[0].shape
    tiles = -(-size // TILE)
    row, tile, _, at = point(shape := (batch, tiles, TILE, TILE))
    at += tile * TILE
    # Each element all down a column of a tile, which is too slow to do for every pair.
    words = [x.view(shape, [row, at], [size - 1 - at], _greatest(x)).stored() for x in given]
    row, own_tile, tile, own, other = point(pairs := (batch, tiles, tiles, TILE, TILE))
    others = [x.view(pairs, [row, tile, own, other]) for x in words[:keys]]
    owns = [x.view(pairs, [row, own_tile, other, own]) for x in words[:keys]]
    rank = reduce("add", _is_before(others, owns).to(I32), [2, 4])
    if count > _MOST_SOUGHT:
        row, at = point((batch, size))
        place = read(rank.stored().node, [row, at // TILE, at % TILE])
        target, inside = [row, place.clamp(0, count - 1)], [count - 1 - place]
        blanks = (builder.full((batch, count), 0, x.node.dtype) for x in given)
        return [
            Value(x.dtype, (*scatter([blank], [x.node], target, inside, unique=True),))
            for blank, x in zip(blanks, given, strict=True)
        ]
    # Few bits are the quicker to repeat.
    rank = (rank & (1 << size.bit_length()) - 1).broadcast(shape, (0, 1, 3)).stored()
    row, place_tile, tile, place, own = point(places := (batch, -(-count // TILE), *pairs[2:]))
    rank, *words = (x.view(places, [row, tile, place, own]) for x in (rank, *words))
    found = rank.eq(Value.of(builder.iota(places, place_tile * TILE + place)))
    words = [reduce("add", where(found, x, 0), [2, 4]) for x in words]
    return [x.reshape((batch, places[1] * TILE)).slice(1, 0, count) for x in words]


def _by_picking(words: Sequence[Value], keys: int, count: int) -> list[Value]:
    def pick(step: Value, *state: Value) -> list[Value]:
        left, picks = state[:keys], state[keys:]
        best = _minimum(left, 1)
        found = left[-1].eq(best[-1])
        best += [reduce("add", where(found, x, 0), [1], keep=True) for x in words[keys:]]
        is_next = values.iota(picks[0].shape, 1).eq(step)
        picks = tuple(where(is_next, *pair) for pair in zip(best, picks, strict=True))
        return [*(where(found, _greatest(x), x) for x in left), *picks]

    state = [*words[:keys], *(values.full((x.shape[0], count), 0, x.dtype) for x in words)]
    if count > _MOST_UNROLLED_PICKS:
        return repeat(count, pick, *state)[keys:]
    for step in range(count):
        state = pick(values.full((), step, I32), *state)
    return state[keys:]


def _by_successors(words: Sequence[Value], keys: int, count: int) -> list[Value]:
    """Of distinct words. Less the last pick and one, all picks wrap round to the greatest."""
    x, picks = words[0].stored(), [reduce("min", words[0].stored(), [1], keep=True)]
    while len(picks) < count:
        start = picks[-1] + 1
        picks.append(start + reduce("min", (x - start).to(U32), [1], keep=True).to(I32))
    return [values.concatenate(picks, 1)]


def by_network(words: Sequence[Value], keys: int, count: int) -> list[Value]:
    """The only way that lets records be equal."""
    if all(x.dtype is I32 for x in words):
        rows = bitonic.sort(words, keys)
    else:
        rows = compared(
            words, [*map(_greatest, words)], lambda a, b: _is_before(a[:keys], b[:keys])
        )
    return [x.slice(1, 0, count) for x in rows]


def _shared(tiles: int, cycles: float) -> float:
    return LAUNCH_CYCLES + -(-tiles // CORES) * cycles


@cache
def cheapest(batch: int, size: int, count: int, keys: int, words: int) -> tuple[float, Way]:
    """The cycles of the quickest way, and that way."""
    tiles = -(-size // TILE)
    is_short, held = count <= _MOST_UNROLLED_PICKS, -(-batch // TILE) * tiles
    ways: list[tuple[float, Way]] = [(bitonic.plan(batch, size, words)[0], by_network)]
    if words == 1 and is_short:
        ways.append((count * (LAUNCH_CYCLES + _shared(held, _MINIMUM_CYCLES)), _by_successors))
    picking = _shared(held, 2 * words**2 * _MINIMUM_CYCLES) + (3 * words - 1) * LAUNCH_CYCLES
    picking += 0 if is_short else 3 * LAUNCH_CYCLES
    ways.append((count * picking, _by_picking))
    if batch * (tiles * TILE) ** 2 <= MAX_ELEMENTS:
        cycles = _shared(batch * tiles, words * _SPREAD_CYCLES) + LAUNCH_CYCLES
        cycles += _shared(batch * tiles, tiles * keys * _COMPARE_CYCLES + _SPREAD_CYCLES)
        if count > _MOST_SOUGHT:
            cycles += words * (LAUNCH_CYCLES + _shared(batch * tiles, TILE * _GATHER_CYCLES))
        else:
            cycles += _shared(batch * -(-count // TILE), (tiles + 1) * _COMPARE_CYCLES * keys)
        ways.append((cycles, _by_rank))
    return min(ways, key=lambda way: way[0])


def _sizes(size: int, members: Sequence[int]) -> list[int]:
    """How many groups each level has. Each divides the one before, and is whole tiles."""
    top = -(-size // (math.prod(members) * TILE)) * TILE
    return [top * math.prod(members[level + 1 :]) for level in range(len(members))]


@cache
def route(batch: int, size: int, count: int, keys: int, room: int) -> tuple[float, tuple[int, ...]]:
    """The cycles of `least`, and the members of a group at each of its levels."""

    def cycles(members: tuple[int, ...]) -> float:
        sizes = _sizes(size, members)
        total = cheapest(batch, [size, *sizes][-1], count, keys, keys)[0]
        for each, groups in zip(members, sizes, strict=True):
            total += _shared(-(-batch // TILE) * groups // TILE, each * keys * _MINIMUM_CYCLES)
            total += _shared(batch * -(-each * count // TILE), TILE * keys * _GATHER_CYCLES)
            total += cheapest(batch, each * count, count, keys, keys)[0]
        return total

    routes = (
        members[::-1]
        for levels in range(_MOST_LEVELS + 1)
        for members in combinations_with_replacement(_GROUP_SIZES, levels)
        if not members
        or (
            max(2 * count, TILE) * math.prod(members) <= size
            and _sizes(size, members)[0] * members[0] <= room
        )
    )
    return min((cycles(members), members) for members in routes)


def least(x: Value, order: Encoding, count: int) -> list[Value]:
    """The keys of the `count` least elements in each row of `x`.

    They lie in the `count` groups that have the least minima, so a long row is narrowed to those.
    A group's members are whole tiles apart, which makes its minimum elementwise.
    """
    (batch, size), keys = x.shape, order.keys
    members = route(batch, size, count, keys, order.room)[1]
    sizes, x = _sizes(size, members), x.stored() if members else x

    def selected(words: Sequence[Value]) -> list[Value]:
        return cheapest(*words[0].shape, count, keys, keys)[1](words, keys, count)

    levels: list[list[Value]] = []
    for each, groups in zip(members, sizes, strict=True):
        member, row, group = point(shape := (each, batch, groups))
        at = member * groups + group
        if levels:
            words = _minimum([y.view(shape, [row, at]) for y in levels[-1]], 0)
        else:
            padded = x.view(shape, [row, at], [size - 1 - at], order.last)
            words = _minimum(order.encode(padded, Value.of(builder.iota(shape, at - group))), 0)
            words[-1] += values.iota(words[-1].shape, 2)
        levels.append([y.reshape(shape[1:]).stored() for y in words])
    words = selected(levels.pop() if levels else order.encode(x, values.iota(x.shape, 1)))
    for each, groups in zip(members[::-1], sizes[::-1], strict=True):
        row, at = point(kept := (batch, count * each))
        best, first, step = order.positions(words), [row, at // each], at % each * groups
        if levels:
            at = read(best.node, first) % groups + step
            words = selected([y.view(kept, [row, at]) for y in levels.pop()])
        else:
            best = Value.of(builder.apply("rem", best.node, groups))
            positions = best.view(kept, first) + Value.of(builder.iota(kept, step))
            found = x.view(kept, [row, (read(best.node, first) + step).clamp(0, size - 1)])
            words = selected(order.encode(where(positions < size, found, order.last), positions))
    return words
