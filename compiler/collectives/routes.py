"""The sends that take each piece of a collective to its chips.

A packet keeps to one line of the fabric. To reach a chip off its lines, a piece is stored at the
corner, and a worker there sends it on in a second phase.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeVar

from ttc.dialects.graph import Collective
from ttc.hardware.systems import System

T = TypeVar("T")


class Tensor(IntEnum):
    SOURCE = 0
    OUTPUT = 1
    SCRATCH = 2


class Piece(NamedTuple):
    tensor: Tensor
    number: int


class Move(NamedTuple):
    chip: int
    source: Piece
    targets: tuple[int, ...]
    output: Piece


class Routing(NamedTuple):
    """Each choice of a first axis and of a way round takes an equal part of every piece."""

    ring: bool
    first_axes: tuple[int, ...]
    """That of the first phase, where there are two."""
    both_ways: bool
    """Whether the chip opposite in a ring gets half from each side."""

    @property
    def parts(self) -> int:
        return len(self.first_axes) * (1 + self.both_ways)


class Send(NamedTuple):
    phase: int
    chip: int
    direction: int
    hops: range
    """It is written on the chips that are this far away."""
    source: Piece
    target: Piece
    part: int | None = None
    """Of the piece, or all of it."""

    def receivers(self, system: System) -> tuple[int, ...]:
        return system.along(self.chip, self.direction)[self.hops.start - 1 : self.hops.stop - 1]


def moves(kind: Collective, groups: Sequence[Sequence[int]]) -> tuple[Move, ...]:
    def move(chip: int, piece: int, targets: Iterable[int], place: int) -> Move:
        return Move(chip, Piece(Tensor.SOURCE, piece), tuple(targets), Piece(Tensor.OUTPUT, place))

    def of_group(group: Sequence[int]) -> Iterator[Move]:
        if kind is Collective.ALL_GATHER:
            yield from (move(chip, 0, group, n) for n, chip in enumerate(group))
        elif kind is Collective.ALL_TO_ALL:
            for (i, chip), (j, target) in itertools.product(enumerate(group), repeat=2):
                yield move(chip, j, [target], i)
        else:
            yield move(group[0], 0, group[1:] if kind is Collective.PERMUTE else group, 0)

    return tuple(each for group in groups for each in of_group(group))


def members(moves: Iterable[Move]) -> set[int]:
    return {chip for move in moves for chip in (move.chip, *move.targets)}


def runs(by_hop: Mapping[int, T]) -> Iterator[tuple[range, T]]:
    """A multicast covers consecutive hops that get the same."""
    steps = enumerate(sorted(by_hop))
    for (_, value), run in itertools.groupby(steps, lambda at: (at[1] - at[0], by_hop[at[1]])):
        hops = [hop for _, hop in run]
        yield range(hops[0], hops[-1] + 1), value


def routings(system: System) -> Iterator[Routing]:
    """The plainest come first."""
    axes = [(0,), (1,), (0, 1)] if system.is_torus else [(0,)]
    ways = [(False, False), (True, False), (True, True)] if system.has_rings else [(False, False)]
    return (Routing(ring, first, both) for ring, both in ways for first in axes)


@functools.lru_cache(maxsize=256)
def sends(system: System, moves: tuple[Move, ...], routing: Routing) -> tuple[Send, ...]:
    """A chip's own piece is not among them. The farthest come first, since they take longest."""
    scratch: dict[int, dict[Move, Piece]] = defaultdict(dict)
    parts: dict[Send, list[int]] = defaultdict(list)
    choices = itertools.product(routing.first_axes, (0, 1) if routing.both_ways else (None,))
    for part, (axis, way) in enumerate(choices):
        router = _Router(system, routing.ring, axis, way, scratch)
        for move in moves:
            for send in router.route(move):
                parts[send].append(part)
    found = (
        send._replace(part=part)
        for send, own in parts.items()
        for part in ([None] if len(own) == routing.parts else own)
    )
    return tuple(sorted(found, key=lambda send: -send.hops.stop))


@functools.cache
def _distances(system: System, chip: int, direction: int, ring: bool) -> dict[int, int]:
    return {other: hops for hops, other in enumerate(system.along(chip, direction, ring), 1)}


class _Router(NamedTuple):
    system: System
    ring: bool
    first_axis: int
    way_round: int | None
    """To the chip opposite. With none, neighbours take different ways."""
    scratch: dict[int, dict[Move, Piece]]

    def route(self, move: Move) -> Iterator[Send]:
        chip, wanted = move.chip, {t: move.output for t in move.targets if t != move.chip}
        reach = {
            axis: max((self._step(chip, axis, target)[0] for target in wanted), default=0)
            for axis in range(len(self.system.directions) // 2)
            if wanted.keys() <= self._line(chip, axis)
        }
        if reach:
            yield from self._leg(0, chip, min(reach, key=reach.__getitem__), move.source, wanted)
            return
        first, second, corners = self.first_axis, 1 - self.first_axis, {}
        for corner in sorted(self._line(chip, first)):
            beyond = dict.fromkeys(
                wanted.keys() & self._line(corner, second) - {corner}, move.output
            )
            if corner == chip:
                yield from self._leg(0, chip, second, move.source, beyond)
            elif beyond or corner in wanted:
                corners[corner] = wanted.get(corner) or self._scratch(corner, move)
                yield from self._leg(1, corner, second, corners[corner], beyond)
        yield from self._leg(0, chip, first, move.source, corners)

    def _scratch(self, chip: int, move: Move) -> Piece:
        held = self.scratch[chip]
        return held.setdefault(move, Piece(Tensor.SCRATCH, len(held)))

    def _line(self, chip: int, axis: int) -> set[int]:
        return {chip}.union(*(_distances(self.system, chip, 2 * axis + n, False) for n in (0, 1)))

    def _step(self, chip: int, axis: int, target: int) -> tuple[int, int]:
        """The hops and the direction of the shorter way."""
        way = self.way_round
        if way is None:
            way = len(_distances(self.system, chip, 2 * axis, False)) % 2
        options = (
            (hops, direction)
            for direction in (2 * axis + way, 2 * axis + 1 - way)
            if (hops := _distances(self.system, chip, direction, self.ring).get(target))
        )
        return min(options, key=lambda option: option[0])

    def _leg(
        self, phase: int, chip: int, axis: int, source: Piece, targets: Mapping[int, Piece]
    ) -> Iterator[Send]:
        by_direction: dict[int, dict[int, Piece]] = defaultdict(dict)
        for target, piece in targets.items():
            hops, direction = self._step(chip, axis, target)
            by_direction[direction][hops] = piece
        for direction, by_hop in sorted(by_direction.items()):
            yield from (Send(phase, chip, direction, run, source, to) for run, to in runs(by_hop))
