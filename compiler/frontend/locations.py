"""Finds the line of the user's program that an op came from."""

import re
from collections.abc import Iterator
from typing import Any

from jaxlib.mlir import ir

Place = tuple[str, int, int]
"""A file, a line and a column."""


def _frames(location: Any) -> Iterator[Any]:
    pending, seen = [location], set()
    while pending:
        if (location := pending.pop()).attr in seen:
            continue
        seen.add(location.attr)
        match location:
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
        file = _quoted(frame)
        place = origin if file == "-" else file, frame.start_line, frame.start_col
        if "-packages" not in file:
            return place
        chosen = chosen or place
    return chosen


def name_of(location: Any) -> str | None:
    return _quoted(location) if isinstance(location, ir.NameLoc) else None


def _quoted(location: Any) -> str:
    """Its file or name, as printed. The bindings abort when asked for one that is not UTF-8."""
    text = str(location).split('"', 2)[1]
    if "\\" not in text:
        return text
    escaped = re.sub(r"\\(\w\w|\\)", lambda code: chr(int(code[1].replace("\\", "5C"), 16)), text)
    return escaped.encode("latin-1").decode(errors="replace")


def describe(place: Place | None, origin: str) -> str:
    """A place without a line is no file, but a part of the model, such as a node of ONNX."""
    if place is None or place[:2] == (origin, 0):
        return origin
    return f"{place[0]}:{place[1]}" if place[1] else f"{origin}: {place[0]}"
