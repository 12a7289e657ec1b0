"""What a kernel does, as it is recorded from its Python source."""

import linecache
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ttc.dialects.index import Expr
from ttc.hardware.formats import TILE
from ttc.runtime.errors import Error, InvalidInputError

ROLES = ("reader", "compute", "writer")
Shape = tuple[int, int]
"""In elements: whole tiles, or 1 for a value that is repeated all along its tiles."""


def tiles_of(shape: Shape) -> Shape:
    return -(-shape[0] // TILE), -(-shape[1] // TILE)


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def error(self, message: str, kind: type[Error] = InvalidInputError) -> Error:
        error = kind(f"{self}: {message}\n    {linecache.getline(self.file, self.line).strip()}")
        error.__dict__["placed"] = True
        return error


class Named:
    """It takes the first name that it is assigned to."""

    name: str


class Statement:
    """It joins the open body as it is made."""

    place: Place
    signposts: tuple[str, ...]
    body: list["Statement"]

    def __post_init__(self) -> None:
        recording = current()
        self.place, self.signposts = recording.place, recording.signposts
        self.body = recording.bodies[-1]
        for block in self.operands:
            if not recording.is_open(block.body):
                raise InvalidInputError(
                    f"the block from line {block.place.line} belongs to a loop, "
                    "a branch or a function that has ended"
                )
        self.body.append(self)

    @property
    def operands(self) -> tuple[Any, ...]:
        """The blocks that it takes."""
        return (self.value,) if hasattr(self, "value") else ()

    @property
    def bodies(self) -> tuple[list["Statement"], ...]:
        return ()


def walk(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from walk(inner)


@dataclass(eq=False)
class LoopCounter:
    name: str


@dataclass(eq=False)
class Loop(Statement):
    counter: LoopCounter
    trips: Expr
    inner: list[Statement]

    @property
    def bodies(self) -> tuple[list[Statement], ...]:
        return (self.inner,)


@dataclass(eq=False)
class Branch(Statement):
    tests: tuple[Expr, ...]
    yes: list[Statement]
    no: list[Statement]

    @property
    def bodies(self) -> tuple[list[Statement], ...]:
        return self.yes, self.no


@dataclass(eq=False)
class Require(Statement):
    """None of `tests` may be negative on any core. `message` is formatted with `shown`."""

    tests: tuple[Expr, ...]
    message: str
    shown: tuple[Expr, ...] = ()


@dataclass(eq=False)
class Print(Statement):
    pattern: str
    shown: tuple[Expr, ...]


@dataclass
class Recording:
    grid: tuple[int, int]
    place: Place
    role: str | None = None
    bodies: list[list[Statement]] = field(default_factory=lambda: [[]])
    """Those that are open. The first is that of the kernel's own function, which never runs."""
    functions: dict[str, Any] = field(default_factory=dict)
    kernels: dict[str, list[Statement]] = field(default_factory=dict)
    decorators: Mapping[str, str] = field(default_factory=lambda: {role: role for role in ROLES})
    """What marks the function of each role."""
    signposts: tuple[str, ...] = ()
    cells: dict[Any, Any] = field(default_factory=dict)
    """The value of each `Cell`. Loops and branches carry these as they do names."""

    def is_open(self, body: list[Statement]) -> bool:
        return any(body is each for each in self.bodies)

    @contextmanager
    def inside(self, body: list[Statement], depth: int | None = None) -> Iterator[None]:
        outside = self.bodies
        self.bodies = [*outside[:depth], body]
        try:
            yield
        finally:
            self.bodies = outside

    def expect(self, what: str, *roles: str) -> str:
        if self.role is None or self.role not in roles:
            places = " or ".join(dict.fromkeys(f"@{self.decorators[role]}" for role in roles))
            raise InvalidInputError(f"{what} belongs in a {places} function")
        return self.role


RECORDING: ContextVar[Recording] = ContextVar("recording")


def current() -> Recording:
    if (recording := RECORDING.get(None)) is None:
        raise InvalidInputError("this is part of the kernel language: use it inside a kernel")
    return recording
