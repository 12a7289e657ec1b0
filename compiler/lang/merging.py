"""Gives each name one value after a branch, and in every trip of a loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from ttc.compiler.lang import blocks, indices
from ttc.compiler.lang.blocks import Advance, Assign, Block
from ttc.compiler.lang.indices import Index, expr_of, is_integer, number
from ttc.compiler.lang.scalars import Keep, Scalar, bits_of, is_scalar
from ttc.compiler.lang.statements import ROLES, Branch, Loop, LoopCounter, Statement, current
from ttc.dialects.index import INT_MAX, Expr, var
from ttc.runtime.errors import InvalidInputError

Names = dict[Any, Any]
"""By name, and by `Cell`."""


@dataclass(frozen=True)
class Unknown:
    """Stands for a name that has no one value."""

    reason: str


class Wrapped:
    """A block, as a language with other shapes and operators shows it."""

    shape: tuple[int, ...]
    kind: str

    def read(self) -> Block:
        raise NotImplementedError

    def shown(self) -> tuple[Block, tuple[int, int]]:
        """What `print` shows: a block, and how many of its rows and columns."""
        raise NotImplementedError

    def variable(self, name: str, other: Any) -> Self | None:
        """One that can hold both this and `other`, if there is one."""
        raise NotImplementedError


class Cell:
    """Has a value that changes in place, in `Recording.cells`, until it `has_ended`."""

    has_ended = False

    def add(self, other: Any) -> Any:
        """What `+=` does and gives."""
        raise NotImplementedError

    def shown(self) -> tuple[Block, tuple[int, int]]:
        raise NotImplementedError


class Handle:
    """Stands for what a statement has started."""

    def either(self, other: Self) -> Self:
        raise NotImplementedError


def _is_value(value: Any) -> bool:
    return isinstance(value, Block | float) or is_integer(value)


def _same(a: Any, b: Any) -> bool:
    if is_integer(a) and is_integer(b):
        return expr_of(a) == expr_of(b)
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return a is b or (isinstance(a, float | str) and type(a) is type(b) and a == b)


def _content(value: Any, names: Names) -> Any:
    return names.get(value, value) if isinstance(value, Cell) and not value.has_ended else value


def _variable(name: Any, a: Any, b: Any) -> Block | Wrapped | Scalar | None:
    """A block or a scalar that can hold both values, if there is one."""
    if current().role != "compute" and is_scalar(a) and is_scalar(b):
        return Scalar()
    name = name if isinstance(name, str) else "stored"
    if isinstance(a, Wrapped) or isinstance(b, Wrapped):
        return a.variable(name, b) if isinstance(a, Wrapped) else b.variable(name, a)
    if not (_is_value(a) and _is_value(b)) or (is_integer(a) and is_integer(b)):
        return None
    try:
        shape, kind = blocks.common_shape(a, b), blocks.common_kind(a, b)
    except InvalidInputError:
        return None
    return Block("variable", (), shape, kind, name=name)


def _form(variable: Block | Wrapped | Scalar) -> object:
    return None if isinstance(variable, Scalar) else (variable.shape, variable.kind)


def _block(value: Any) -> Any:
    return value.read() if isinstance(value, Wrapped) else value


def _assign(*pairs: tuple[Block | Wrapped | Scalar, Any]) -> None:
    """All at once, since one variable may get what another had."""
    for scalar, bits in [(v, bits_of(value)) for v, value in pairs if isinstance(v, Scalar)]:
        Keep(scalar, bits)
    # What cannot be converted here is in a reader or a writer, which refuses to use a variable.
    for variable, value in pairs:
        if current().role == "compute" and not isinstance(variable, Scalar):
            Assign(_block(variable), blocks.converted(_block(value), variable.kind))


def _joined(test: Index, a: Any, b: Any, unknown: Unknown) -> Any:
    """What needs no block to stand for both."""
    if _same(a, b):
        return a
    if is_integer(a) and is_integer(b):
        return indices.chosen(test, a, b)
    if isinstance(a, Handle) and isinstance(b, Handle):
        return a.either(b)
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        parts = tuple(_joined(test, x, y, unknown) for x, y in zip(a, b, strict=True))
        return unknown if any(part is unknown for part in parts) else parts
    return unknown


def _recorded(body: list[Statement], cells: Names, way: Callable[[], Names]) -> Names:
    recording = current()
    recording.cells = dict(cells)
    with recording.inside(body):
        return way() | recording.cells


def _without_cells(names: Names) -> Names:
    """The recording gets them."""
    current().cells = {key: value for key, value in names.items() if isinstance(key, Cell)}
    return {key: value for key, value in names.items() if not isinstance(key, Cell)}


def branch(test: Index, yes: Callable[[], Names], no: Callable[[], Names]) -> Names:
    """Record both ways, and merge the names that they leave."""
    recording = current()
    place, cells = recording.place, recording.cells
    recording.expect("a condition on a core or a loop", *ROLES)
    bodies: tuple[list[Statement], ...] = ([], [])
    ends = [_recorded(body, cells, way) for body, way in zip(bodies, (yes, no), strict=True)]
    recording.place, merged = place, {}
    unknown = Unknown(f"has no one type or shape after the condition of line {place.line}")
    for name in {**ends[0], **ends[1]}:
        a, b = (end.get(name, unknown) for end in ends)
        merged[name] = _joined(test, a, b, unknown)
        a, b = _content(a, ends[0]), _content(b, ends[1])
        if merged[name] is unknown and (variable := _variable(name, a, b)) is not None:
            merged[name] = variable
            for body, value in zip(bodies, (a, b), strict=True):
                with recording.inside(body):
                    _assign((variable, value))
    Branch(test.tests, *bodies)
    return _without_cells(merged)


def loop(
    counter: LoopCounter, trips: Expr, before: Names, run: Callable[[Names, Expr], Names]
) -> Names:
    """Record a body until what it makes of each name agrees with what it got.

    `run` takes the names and the number of the trip. The result has the names after the loop.
    """
    recording = current()
    place, trip = recording.place, var(counter, min(trips.high, INT_MAX))
    unknown = Unknown(
        f"changes in the loop of line {place.line}, which can carry only a block of one "
        "shape, or an integer that grows by a fixed step"
    )
    before = before | recording.cells
    names, strides = dict(before), dict[Any, int]()
    initial = {name: _content(value, before) for name, value in before.items()}
    settled = False
    while not settled:
        body: list[Statement] = []
        given = _without_cells(names)
        after = _recorded(body, recording.cells, lambda: run(given, trip))  # noqa: B023
        recording.place, settled = place, True
        for name in (name for name in before if name != counter.name):
            start, end = names[name], after[name]
            if start is unknown or (_same(start, end) and name not in strides):
                continue
            if is_integer(start) and is_integer(end):
                stride = expr_of(end) - expr_of(start)
                if name in strides and stride == Expr(strides[name]):
                    continue
                if name in strides or stride.terms:
                    names[name] = unknown
                    strides.pop(name, None)
                else:
                    strides[name] = stride.constant
                    names[name] = number(expr_of(start) + trip * stride.constant)
            else:
                is_first = start is before[name]
                start, end = initial[name] if is_first else start, _content(end, after)
                wider = _variable(name, start, end) if name not in strides else None
                if wider is not None and not is_first and _form(wider) == _form(start):
                    continue
                names[name] = unknown if wider is None else wider
                strides.pop(name, None)
            settled = False
    changed = (name for name in before if names[name] is not before[name])
    carried = [name for name in changed if isinstance(names[name], Block | Wrapped | Scalar)]
    _assign(*((names[name], initial[name]) for name in carried))
    with recording.inside(body):
        _assign(*((names[name], _content(after[name], after)) for name in carried))
        for name in (name for name in carried if not isinstance(names[name], Scalar)):
            Advance(_block(names[name]))
    Loop(counter, trips, body)
    inner = Unknown(f"is set in the loop of line {place.line}, and has no value after it")
    grown = {name: number(expr_of(before[name]) + trips * n) for name, n in strides.items()}
    return _without_cells(dict.fromkeys(after, inner) | names | {counter.name: inner} | grown)
