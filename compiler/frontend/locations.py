"""Finds the line of the user's program that an op came from."""

from collections.abc import Iterator
from typing import Any

from jaxlib.mlir import ir

Place = tuple[str, int, int]
"""A file, a line and a column."""


def _frames(location: Any) -> Iterator[Any]:
    pending = [location]
    while pending:
        match location := pending.pop():
            case ir.FileLineColLoc():
                yield location
            case ir.NameLoc():
                pending.append(location.child_loc)
            case ir.CallSiteLoc():
                pending += [location.caller, location.callee]
            case ir.FusedLoc():
                pending += reversed(location.locations)


def find(location: Any, origin: str) -> Place | None:
    """The innermost frame outside installed libraries, or else the innermost of all.

    `origin` names the text that the module was parsed from.
    """
    chosen = None
    for frame in _frames(location):
        if "-packages" not in frame.filename:
            chosen = frame
            break
        chosen = chosen or frame
    if chosen is None:
        return None
    return (
        origin if chosen.filename == "-" else chosen.filename,
        chosen.start_line,
        chosen.start_col,
    )


def describe(place: Place | None, origin: str) -> str:
    return f"{place[0]}:{place[1]}" if place and place[1] else origin
