"""The reasons that passes give for their decisions, for `ttc compile --explain`."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from xdsl.dialects.builtin import ArrayAttr, FileLineColLoc, FusedLoc, IntAttr, NameLoc
from xdsl.ir import Attribute, Operation

from ttc.runtime.model import Origin

_WHOLE = 10_000
_remarks: ContextVar[list[str] | None] = ContextVar("remarks", default=None)


def describe(op: Operation) -> str:
    """The source op that `op` came from, and its place."""
    return _origin(_parts(op.location)[-1][0]).source or op.name


def weighed(parts: Sequence[tuple[Operation, float]]) -> FusedLoc:
    """The location of an op that stands for those, each with its work."""
    total, shares = sum(work for _, work in parts) or 1, Counter[Attribute]()
    for op, work in parts:
        for location, share in _parts(op.location):
            shares[location] += math.ceil(share * work / total)
    return FusedLoc(ArrayAttr(shares), ArrayAttr(map(IntAttr, shares.values())))


def _parts(location: Any) -> list[tuple[Attribute, int]]:
    if isinstance(location, FusedLoc) and isinstance(shares := location.metadata, ArrayAttr):
        return [(own, n.data) for own, n in zip(cast(Any, location.locations), shares, strict=True)]
    return [(location, _WHOLE)]


def origins_of(location: Attribute) -> tuple[tuple[Origin, int], ...]:
    found = ((_origin(own), share) for own, share in _parts(location))
    return tuple((origin, share) for origin, share in found if origin.source)


def _origin(location: Attribute) -> Origin:
    """The frontend gives an op its source's name, around any modules, around its line."""
    if not isinstance(location, NameLoc):
        return Origin("")
    name, place, scope = location.desc.data, location.location, ""
    if isinstance(place, NameLoc):
        scope, place = place.desc.data, place.location
    if isinstance(place, FileLineColLoc):
        file, line = place.filename.data, place.line.data
        name += f" at {file}:{line}" if line else f" at {file}"
    return Origin(name, scope)


def add(subject: Operation | str, text: str) -> None:
    if (remarks := _remarks.get()) is not None:
        remarks.append(f"{subject if isinstance(subject, str) else describe(subject)}: {text}")


def extend(collected: list[str]) -> None:
    if (remarks := _remarks.get()) is not None:
        remarks += collected


@contextmanager
def collected() -> Iterator[list[str]]:
    remarks: list[str] = []
    token = _remarks.set(remarks)
    try:
        yield remarks
    finally:
        _remarks.reset(token)
