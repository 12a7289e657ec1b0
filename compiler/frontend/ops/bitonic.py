"""Batcher's bitonic network, as launches that each make several steps between whole tiles.

The bits of an element's row and position are dealt out to a tile's columns, its rows and its
number. A step needs its bit in the number, so the view between two launches deals them again. That
is free within the number, takes runs of rows for a bit of the rows, and takes a transpose for one
of the columns.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby, pairwise, product, takewhile
from typing import NamedTuple

from ttc.compiler.frontend import builder, values
from ttc.compiler.frontend.builder import point
from ttc.compiler.frontend.dtypes import I32
from ttc.compiler.frontend.values import Value
from ttc.dialects import index
from ttc.dialects.index import Expr
from ttc.hardware.cards import CARDS
from ttc.hardware.formats import TILE

Bits = tuple[int, ...]
"""Lowest first. Those of a position count up from 0, and those of a row down from -1."""
_SIDE = TILE.bit_length() - 1
_MOST_GROUP_BITS = 4
_MOST_HELD_TILES = 200  # Each step of a launch has a circular buffer for its block.
CORES = math.prod(CARDS["p150"].grid)
"""The frontend chooses its algorithms for this card, whatever the target."""
# Cycles, fitted to predicted times on p150.
LAUNCH_CYCLES = 4500
_PAIR_CYCLES = 650
_WORD_CYCLES = 1000
_TILE_CYCLES = 160
_REQUEST_CYCLES = 55


class Step(NamedTuple):
    bit: int
    direction: int
    """Pairs descend where this bit of their position is set. The last merge has no such bit."""


@dataclass(frozen=True)
class Launch:
    """Its tensor has the dimensions words, `group`, batches, `others`, `rows` and `columns`."""

    group: Bits
    others: Bits
    rows: Bits
    columns: Bits
    steps: tuple[Step, ...] = ()

    @property
    def digits(self) -> tuple[Bits, ...]:
        return self.group, self.others, self.rows, self.columns

    def requests(self, before: "Launch") -> int:
        """For each of its tiles."""
        rows = self.rows if self.columns == before.columns else self.columns
        pairs = enumerate(zip(rows, before.rows, strict=False))
        kept = next((n for n, (new, old) in pairs if new != old), len(rows))
        return 1 if kept == len(rows) else 2 ** (len(rows) - kept + (kept < _SIDE - 1))


def _launches(bits: int, row_bits: int, group_bits: int, most_steps: int) -> Iterator[Launch]:
    """The first only transposes, since a row's elements start in the columns of its tiles."""
    steps = [Step(bit, stage) for stage in range(1, bits + 1) for bit in reversed(range(stage))]
    everything = [*range(-1, -1 - row_bits, -1), *reversed(range(bits))]
    columns = tuple(everything[:_SIDE])
    rest = everything[_SIDE:]
    rows = tuple([bit for bit in rest if bit >= 0][:_SIDE][::-1])

    def launch(group: Bits, taken: Sequence[Step]) -> Launch:
        others = sorted(set(everything).difference(group, rows, columns))
        return Launch(group, tuple(others), rows, columns, tuple(taken))

    def latest(choices: set[int], count: int) -> Bits:
        """Those that are needed again last, as in Belady's rule for caches."""
        uses = {bit: n for n, step in reversed([*enumerate(steps)]) for bit in step}
        return tuple(
            sorted(choices, key=lambda b: (b >= 0, -uses.get(b, math.inf), abs(b)))[:count]
        )

    def fits(count: int) -> bool:
        needed = {bit for step in steps[:count] for bit in step if bit < bits}
        moving = {step.bit for step in steps[:count]}
        return len(moving) <= group_bits and len(needed) <= len(everything) - len(rows + columns)

    yield launch((), ())
    while steps:
        count = len([*takewhile(fits, range(1, min(most_steps, len(steps)) + 1))])
        needed = {bit for step in steps[:count] for bit in step}
        spare = set(everything) - needed
        if needed.intersection(columns):
            # They become rows, from where the next launch can take them.
            rows, columns = columns, latest(set(everything).difference(columns), len(rows))
            yield launch((), ())
        # A bit of the row is never needed, so any that is left over takes a position's place.
        has_better = min(spare.difference(rows, columns), default=0) < 0
        if late := [n for n, bit in enumerate(rows) if bit in needed or (has_better and bit >= 0)]:
            kept = rows[: late[0]]
            rows = kept + latest(spare.difference(kept, columns), len(rows) - len(kept))
        taken, steps = steps[:count], steps[count:]
        yield launch(tuple(sorted({step.bit for step in taken})), taken)
    if columns != (first := tuple(range(len(rows)))):
        if set(columns).intersection(first):
            rows, columns = columns, latest(set(everything).difference(columns, first), len(rows))
            yield launch((), ())
        rows, columns = columns, first
        yield launch((), ())


def _cycles(launches: Sequence[Launch], batches: int, words: int) -> float:
    total, pair = 0.0, _PAIR_CYCLES if words == 1 else _WORD_CYCLES * words
    for before, launch in pairwise((launches[0], *launches)):
        tiles, groups = 2 ** len(launch.group), batches * 2 ** len(launch.others)
        moving = tiles * words * (_TILE_CYCLES + launch.requests(before) * _REQUEST_CYCLES)
        work, trips = len(launch.steps) * tiles / 2 * pair, -(-groups // CORES)
        total += LAUNCH_CYCLES + trips * max(work, moving) + min(work, moving)
    return total


@cache
def _plan(batch: int, least_bits: int, words: int) -> tuple[float, int, tuple[Launch, ...]]:
    # A step and its direction need two bits outside the tiles.
    fewest, most = 2 * _SIDE + 2 - least_bits, (batch - 1).bit_length()
    choices = {
        min(max(n, fewest, 0), 2 * _SIDE) for n in (min(most, _SIDE), *range(most - 2, most + 1))
    }
    options = []
    for row_bits, group_bits in product(sorted(choices), range(1, _MOST_GROUP_BITS + 1)):
        most_steps = max(1, _MOST_HELD_TILES // (words << group_bits) - 4)
        launches = tuple(_launches(least_bits, row_bits, group_bits, most_steps))
        options.append((_cycles(launches, -(-batch >> row_bits), words), row_bits, launches))
    return min(options, key=lambda option: option[0])


def plan(batch: int, size: int, words: int) -> tuple[float, int, tuple[Launch, ...]]:
    """The cycles of the quickest network, the bits of a row that tiles take, and its launches."""
    return _plan(batch, max(2, (size - 1).bit_length()), words)


def _gathered(bits: Bits, digits: Sequence[Bits], at: Sequence[Expr]) -> Expr:
    """The number with those bits, at a point whose dimensions have `digits`."""
    places = {bit: (dim, n) for dim, own in enumerate(digits) for n, bit in enumerate(own)}
    total = Expr()
    runs = groupby(enumerate(bits), lambda each: (places[each[1]][0], places[each[1]][1] - each[0]))
    for (dim, shift), run in runs:
        first, *rest = (n for n, _ in run)
        total += at[dim] // 2 ** (first + shift) % 2 ** (1 + len(rest)) * 2**first
    return total


def sort(words: Sequence[Value], keys: int) -> list[Value]:
    """Sort the rows of matrices of i32 by the first `keys` of them, which must decide the rest."""
    batch, size = words[0].shape
    _, row_bits, launches = plan(batch, size, len(words))
    batches, row = -(-batch >> row_bits), tuple(range(-1, -1 - row_bits, -1))
    position = tuple(range(sum(map(len, launches[0].digits)) - row_bits))

    def space(launch: Launch) -> tuple[tuple[int, ...], Expr, Expr, list[Expr]]:
        group, *rest = (2 ** len(bits) for bits in launch.digits)
        word, group_at, batch_at, *at = point(shape := (len(words), group, batches, *rest))
        return shape, word, batch_at, [group_at, *at]

    # The order of the input is of no account, so its tiles are taken as they come.
    first = launches[0]
    shape, word, batch_at, at = space(first)
    given = first.rows + tuple(bit for bit in first.columns + first.others if bit >= 0)
    place = [batch_at * 2**row_bits + _gathered(row, first.digits, at)]
    place.append(_gathered(given, first.digits, at))
    state = values.full(shape, 0, I32)
    for number, x in enumerate(words):
        x = x.view(shape, place, [size - 1 - place[1]], index.INT_MAX)
        state = values.where(values.iota(shape, 0).eq(number), x, state) if number else x
    state = state.stored()
    for before, launch in pairwise(launches):
        shape, word, batch_at, at = space(launch)
        group, *rest = (_gathered(bits, launch.digits, at) for bits in before.digits)
        node = state.view(shape, [word, group, batch_at, *rest]).node
        for bit, direction in launch.steps:
            descends = _gathered((direction,) if direction in position else (), launch.digits, at)
            node = builder.exchange(node, 2 ** launch.group.index(bit), keys, descends)
        state = Value.of(node).stored()
    at = point((batch, size))
    group, *rest = (_gathered(bits, (row, position), at) for bits in launches[-1].digits)
    return [
        state.view((batch, size), [Expr(n), group, at[0] // 2**row_bits, *rest])
        for n in range(len(words))
    ]
