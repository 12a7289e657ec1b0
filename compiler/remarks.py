"""The reasons that passes give for their decisions, for `ttc compile --explain`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from xdsl.dialects.builtin import FileLineColLoc, NameLoc
from xdsl.ir import Operation

_remarks: ContextVar[list[str] | None] = ContextVar("remarks", default=None)


def describe(op: Operation) -> str:
    """The source op that `op` came from, and its place."""
    if not isinstance(op.location, NameLoc):
        return op.name
    name, place = op.location.desc.data, op.location.location
    if isinstance(place, FileLineColLoc):
        return f"{name} at {place.filename.data}" + f":{place.line.data}" * bool(place.line.data)
    return name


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
