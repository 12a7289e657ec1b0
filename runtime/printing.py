"""Prints what kernels gave to DPRINT."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable

from ttc.runtime.binary import printable
from ttc.runtime.program import Program

Printed = tuple[int, int, int, str, list[object]]
"""A core's x and y, the index of a kernel, a pattern, and the values for its fields."""

_FIELD = re.compile(r"\{\{|\}\}|\{(\d*)(?::(\D{0,4}\d{0,3}(?:\.\d\d?)?[a-zA-Z]?))?\}")
_MOST_LETTERS = 2**22


def print_lines(program: Program, printed: Iterable[Printed]) -> None:
    texts, room = defaultdict[tuple[int, int, int], list[str]](list), _MOST_LETTERS
    for x, y, kernel, pattern, values in printed:
        text = _formatted(pattern, values)
        texts[x, y, kernel].append(text)
        room -= len(text)
        if room < 0:
            break
    for (x, y, kernel), parts in texts.items():
        prefix = f"({x}, {y}) {program.kernels[kernel].kernel.role}: "
        lines = "".join(parts).splitlines()
        sys.stdout.writelines(f"{prefix}{printable(line)}\n" for line in lines)


def _formatted(pattern: str, values: list[object]) -> str:
    """Only plain fields are filled in: a kernel's text must not reach Python's attributes."""
    pending = iter(values)

    def fill(field: re.Match[str]) -> str:
        if field[0] in ("{{", "}}"):
            return field[0][0]
        try:
            value = values[int(field[1])] if field[1] else next(pending)
            plain_float = isinstance(value, float) and not field[2]
            return format(value, "g" if plain_float else field[2] or "")
        except (ValueError, IndexError, StopIteration, OverflowError):
            return field[0]

    return _FIELD.sub(fill, pattern)
