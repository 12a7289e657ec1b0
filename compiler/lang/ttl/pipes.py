"""Pipes and their nets.

A net's function is recorded once, in a loop over the pipes of a node. What differs from pipe to
pipe is looked up by the node's coordinates and that loop's counter.
"""

import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ttc.compiler.lang.buffers import MOVERS
from ttc.compiler.lang.check import Core
from ttc.compiler.lang.indices import Index, is_among, lookup, number
from ttc.compiler.lang.interpreter import call
from ttc.compiler.lang.statements import Branch, Loop, LoopCounter, Require, Statement, current
from ttc.dialects.index import Expr, var
from ttc.runtime.errors import InvalidInputError

Grid = tuple[int, int]
Key = tuple[int, ...]
"""A node's x and y, and which of its pipes this is."""


def _parts(place: Any) -> tuple[Any, ...]:
    return tuple(place) if isinstance(place, tuple | list) else (place,)


def _range(part: Any, what: str) -> range:
    try:
        if not isinstance(part, slice):
            return range(operator.index(part), part + 1)
        if part.step in (None, 1) and part.start < part.stop:
            return range(part.start, part.stop)
    except TypeError:
        pass
    raise InvalidInputError(
        f"a pipe's {what} has integers, or slices with a start, a later stop and no step: "
        f"not {part!r}"
    )


class Pipe:
    def __init__(self, src: Any, dst: Any) -> None:
        self.src, self.dst = src, dst
        self._sides = [[_range(p, w) for p in _parts(x)] for x, w in ((src, "src"), (dst, "dst"))]
        if any(isinstance(part, slice) for part in _parts(src)):
            raise InvalidInputError(f"a pipe comes from one node, not from {src}")
        self._net: PipeNet | None = None
        self.is_collective = self.is_multicast = any(isinstance(p, slice) for p in _parts(dst))
        self.is_point_to_point = self.is_unicast = not self.is_collective

    def __class_getitem__(cls, _: object) -> type["Pipe"]:
        return cls

    def __repr__(self) -> str:
        return f"Pipe(src={self.src}, dst={self.dst})"

    def _end(self, sends: bool) -> "End":
        """For a kernel that names the pipe itself, and tests its node's coordinates."""
        end = End((self._net or PipeNet([self]))._here(), sends, self)
        end.body, test = current().bodies[-1], is_among({k[:2] for k in end.legs}, current().grid)
        if isinstance(test, Index):
            Require(test.tests, f"{self} does not {'start' if sends else 'end'} here")
        return end

    def _rectangles(self, ranges: list[range], grid: Grid) -> list[tuple[range, range]]:
        limits = [grid[0] * grid[1]] if len(ranges) == 1 else [*grid, *[1] * (len(ranges) - 2)]
        if any(side.start < 0 or side.stop > n for side, n in zip(ranges, limits, strict=True)):
            raise InvalidInputError(f"{self} leaves the grid of {grid[0]} x {grid[1]} nodes")
        if len(ranges) > 1:
            return [(ranges[0], ranges[1])]
        columns: dict[range, list[int]] = defaultdict(list)
        for x, numbers in itertools.groupby(ranges[0], lambda n: n // grid[1]):
            rows = [n % grid[1] for n in numbers]
            columns[range(rows[0], rows[-1] + 1)].append(x)
        return [(range(xs[0], xs[-1] + 1), rows) for rows, xs in columns.items()]


@dataclass(eq=False)
class Leg:
    """The part of a pipe that goes to one rectangle of nodes."""

    pipe: Pipe
    source: Core
    sides: tuple[range, range]
    ready: int
    """Which of its net's semaphores the receivers count up on the sender."""
    valid: int
    """Which the sender sets on the receivers, each of which has it for this leg alone."""

    @property
    def cores(self) -> list[Core]:
        return list(itertools.product(*self.sides))

    @property
    def size(self) -> Grid:
        return len(self.sides[0]), len(self.sides[1])


class Routes:
    """A net on one grid."""

    def __init__(self, pipes: Iterable[Pipe], grid: Grid) -> None:
        self.grid = grid
        self.outgoing: dict[Key, list[Leg]] = {}
        self.incoming: dict[Key, list[Leg]] = {}
        counts, taken = Counter[tuple[Core, str]](), defaultdict[Core, set[int]](set)

        def next_of(core: Core, what: str) -> int:
            counts[core, what] += 1
            return counts[core, what] - 1

        for pipe in pipes:
            [(xs, ys)], rectangles = (pipe._rectangles(side, grid) for side in pipe._sides)
            source = xs[0], ys[0]
            legs = self.outgoing[*source, next_of(source, "pipes out")] = []
            for sides in rectangles:
                cores = list(itertools.product(*sides))
                valid = next(n for n in itertools.count() if all(n not in taken[c] for c in cores))
                legs.append(leg := Leg(pipe, source, sides, next_of(source, "legs out"), valid))
                for core in cores:
                    taken[core].add(valid)
                    self.incoming[*core, next_of(core, "legs in")] = [leg]
        every = [leg for legs in self.outgoing.values() for leg in legs]
        self.readies = 1 + max(leg.ready for leg in every)
        self.valids = 1 + max(leg.valid for leg in every)

    def cores(self, *sending: bool) -> set[Core]:
        tables = (self.outgoing if sends else self.incoming for sends in sending)
        return {(x, y) for table in tables for x, y, _ in table}


class End:
    """A pipe, as the function of `if_src` or `if_dst` gets it."""

    def __init__(self, routes: Routes, sends: bool, only: Pipe | None = None) -> None:
        self.routes, self.sends = routes, sends
        self.legs = routes.outgoing if sends else routes.incoming
        if only:
            self.legs = {(*k[:2], 0): legs for k, legs in self.legs.items() if legs[0].pipe is only}
        self.counter, self.body = LoopCounter("pipe"), list[Statement]()
        counts = Counter(key[:2] for key in self.legs)
        self.point = var("x", routes.grid[0]), var("y", routes.grid[1])
        self.trip = var(self.counter, max(counts.values()))
        self.trips = lookup(counts, self.point)
        """On a node that has any."""

    def each(self, values: Mapping[Key, int]) -> Expr:
        return lookup(values, [*self.point, self.trip])

    def _shown(self, places: Mapping[Key, Any]) -> Any:
        first = next(iter(places.values()))
        if isinstance(first, tuple | list):
            parts = ({key: place[n] for key, place in places.items()} for n in range(len(first)))
            return tuple(map(self._shown, parts))
        if not any(isinstance(place, slice) for place in places.values()):
            return number(self.each(places))
        ranges = {key: _range(place, "dst") for key, place in places.items()}
        ends = ({key: getattr(r, end) for key, r in ranges.items()} for end in ("start", "stop"))
        return slice(*map(self._shown, ends))

    @property
    def src(self) -> Any:
        return self._shown({key: legs[0].pipe.src for key, legs in self.legs.items()})

    @property
    def dst(self) -> Any:
        return self._shown({key: legs[0].pipe.dst for key, legs in self.legs.items()})

    def kinds(self) -> Iterator[tuple[Expr, dict[Key, Leg]]]:
        """The legs that one send can serve, each set with what is not negative at its keys."""
        groups: dict[object, dict[Key, Leg]] = defaultdict(dict)
        for key, legs in self.legs.items():
            for n, leg in enumerate(legs):
                groups[n, leg.size, leg.source in leg.cores][key] = leg
        for group in groups.values():
            yield self.each({key: int(key in group) for key in self.legs}) - 1, group


class PipeNet:
    def __init__(self, pipes: Iterable[Pipe]) -> None:
        self.pipes = tuple(pipes)
        if not self.pipes or not all(isinstance(pipe, Pipe) for pipe in self.pipes):
            raise InvalidInputError("a PipeNet takes a list of one or more pipes")
        if len({len(side) for pipe in self.pipes for side in pipe._sides}) > 1:
            raise InvalidInputError("the nodes of a PipeNet must have equally many coordinates")
        self._routes: dict[Grid, Routes] = {}
        for pipe in self.pipes:
            pipe._net = self

    def __class_getitem__(cls, _: object) -> type["PipeNet"]:
        return cls

    def _here(self) -> Routes:
        if (grid := current().grid) not in self._routes:
            self._routes[grid] = Routes(self.pipes, grid)
        return self._routes[grid]

    def _is(self, *sending: bool) -> Index | bool:
        return is_among(self._here().cores(*sending), current().grid)

    def is_src(self) -> Index | bool:
        return self._is(True)

    def is_dst(self) -> Index | bool:
        return self._is(False)

    def is_active(self) -> Index | bool:
        return self._is(True, False)

    def _for_each(self, sends: bool, function: Callable[[End], None]) -> None:
        recording = current()
        recording.expect("if_src" if sends else "if_dst", *MOVERS)
        end, test, outer = End(self._here(), sends), self._is(sends), list[Statement]()
        with recording.inside(outer):
            with recording.inside(end.body):
                call(function, end)
            Loop(end.counter, end.trips, end.body)
        Branch(test.tests if isinstance(test, Index) else (), outer, [])

    def if_src(self, cond_fun: Callable[[End], None]) -> None:
        """Call it for each pipe that starts at this node."""
        self._for_each(True, cond_fun)

    def if_dst(self, cond_fun: Callable[[End], None]) -> None:
        """Call it for each pipe that reaches this node."""
        self._for_each(False, cond_fun)
