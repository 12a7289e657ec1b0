"""Tells whether the Python values that a kernel was compiled with have changed since."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_MOST_ELEMENTS = 4096
"""A larger array is data, which no kernel spells out."""


def _names(code: CodeType) -> Iterator[str]:
    """The globals and the attributes that it mentions."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It has no value yet.
            yield cell.cell_contents


def fingerprint(value: Any, kernel: Any) -> Hashable:
    """`value`, and all that the kernel and the functions of its file can reach from it."""
    seen: set[tuple[int, frozenset[str]]] = set()

    def visit(value: Any, names: frozenset[str]) -> Hashable:
        if isinstance(value, int | float | str | np.generic):
            return repr(value)
        if isinstance(value, np.ndarray):
            return value.tobytes() if value.size <= _MOST_ELEMENTS else id(value)
        if (id(value), names) in seen:
            return id(value)
        seen.add((id(value), names))
        if isinstance(value, dict):
            return tuple((key, visit(item, names)) for key, item in value.items())
        if isinstance(value, list | tuple | set):
            return type(value), *(visit(item, names) for item in value)
        if isinstance(value, FunctionType):
            if value.__code__.co_filename != kernel.__code__.co_filename:
                return value
            own = sorted(set(_names(value.__code__)))
            parts = [*map(value.__globals__.get, own), *_closure(value), value.__defaults__]
            return value.__code__, *(visit(part, names.union(own)) for part in parts)
        members = getattr(value, "__dict__", {})
        attributes = (visit(members[name], names) for name in sorted(names) if name in members)
        return value if isinstance(value, Hashable) else id(value), *attributes

    return visit(value, frozenset(_names(kernel.__code__)))
