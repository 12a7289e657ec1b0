"""Tells whether the Python values that a kernel was compiled with have changed since."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np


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


def _attributes(value: Any, name: str) -> Iterator[Any]:
    """What `value` and its classes have under a name. No code of theirs runs."""
    for owner in (value, *(value if isinstance(value, type) else type(value)).__mro__):
        member = getattr(owner, "__dict__", {}).get(name)
        if isinstance(member, MemberDescriptorType) and not isinstance(value, type):
            member = getattr(value, name, None)
        if isinstance(member, property):
            member = member.fget
        if member is not None:
            yield member.__func__ if isinstance(member, staticmethod | classmethod) else member


def fingerprint(value: Any, kernel: Any) -> Hashable:
    """`value`, and all that the kernel and the functions of its file can reach from it."""
    seen: set[tuple[int, frozenset[str]]] = set()

    def is_own(value: Any) -> bool:
        file = kernel.__code__.co_filename
        return isinstance(value, FunctionType) and value.__code__.co_filename == file

    def visit(value: Any, names: frozenset[str]) -> Hashable:
        if isinstance(value, int | float | str | np.generic):
            return repr(value)
        if isinstance(value, np.ndarray):
            return value.shape, value.dtype, hash(value.tobytes())
        if (id(value), names) in seen:
            return id(value)
        seen.add((id(value), names))
        if isinstance(value, dict):
            return tuple((key, visit(item, names)) for key, item in value.items())
        if isinstance(value, list | tuple | set):
            return type(value), *(visit(item, names) for item in value)
        if isinstance(value, partial):
            return tuple(visit(part, names) for part in (value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return visit(value.__func__, names), visit(value.__self__, names | {value.__name__})
        if is_own(value):
            own = sorted(set(_names(value.__code__)))
            defaults = value.__defaults__, value.__kwdefaults__
            parts = [*map(value.__globals__.get, own), *_closure(value), *defaults]
            return value.__code__, *(visit(part, names.union(own)) for part in parts)
        if isinstance(value, FunctionType):
            return value
        members = [
            each for name in sorted({*names, "__call__"}) for each in _attributes(value, name)
        ]
        # A method reads attributes that its caller does not mention.
        more = names.union(*(_names(each.__code__) for each in members if is_own(each)))
        if more != names:
            return visit(value, more)
        attributes = (visit(member, names) for member in members)
        return value if isinstance(value, Hashable) else id(value), *attributes

    return visit(value, frozenset(_names(kernel.__code__)))
