"""Finds the line of the user's program that an op came from."""

import re
from collections.abc import Iterator
from typing import Any

from jaxlib.mlir import ir

Place = tuple[str, int, int]
"""A file, a line and a column."""

_CALL = re.compile(r"\b(p?jit|shard_map|pmap)\([^()]*\)")
_TRANSFORM = re.compile(r"\b(?:jvp|transpose|vmap)\(([^()]*)\)")
_OF_JAX = re.compile(
    r"while|body|cond|branch_\d+_fun|closed_call|checkpoint|rematted_computation|shard_map|.*->.*"
)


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


def scope_of(location: Any) -> tuple[str, ...]:
    """The user's modules in JAX's name stack, which ends with the name of the primitive."""
    names = [_quoted(each) for each in _nested(location)]
    stack = _CALL.sub("", max(names, key=lambda name: name.count("/"), default=""))
    while _TRANSFORM.search(stack):
        stack = _TRANSFORM.sub(r"\1", stack)
    parts = stack.split("/")[:-1]
    return tuple(part for part in parts if part and not _OF_JAX.fullmatch(part))


def _nested(location: Any) -> Iterator[Any]:
    while isinstance(location, ir.NameLoc):
        yield location
        location = location.child_loc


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
