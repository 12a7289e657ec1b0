"""The comments by which a generated kernel names the Python that each part of it came from."""

import functools
import json
import linecache
import re
from pathlib import PurePath
from typing import NamedTuple

from ttc.runtime import binary
from ttc.runtime.program import Kernel

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf" *// line (\d+) of ({_STRING})((?: in {_STRING})*): ?(.*)")
_LONGEST_TEXT = 100


class Line(NamedTuple):
    file: str
    number: int
    text: str
    signposts: tuple[str, ...]
    """From the outermost."""


def comment(file: str, number: int, signposts: tuple[str, ...]) -> str:
    text = linecache.getline(file, number).strip()[:_LONGEST_TEXT]
    plain = re.sub(r"[^ -~]", "?", text).rstrip("\\ ?/")
    names = " in ".join(map(_quoted, (PurePath(file).name, *signposts)))
    return f"line {number} of {names}: {plain}"


def _quoted(name: str) -> str:
    return json.dumps(name).replace("\x7f", "\\u007f")


def line_at(kernel: Kernel, pc: int) -> Line | None:
    found = binary.source_line(kernel.binary, pc) if origins(kernel.source) else None
    return origins(kernel.source).get(found[1]) if found and found[0].endswith(".cpp") else None


@functools.lru_cache(maxsize=64)
def origins(source: str) -> dict[int, Line]:
    """By the number of each line of C++ that follows such a comment."""
    found, last = {}, None
    for number, text in enumerate(source.split("\n") if "// line " in source else (), 1):
        if match := _COMMENT.fullmatch(text):
            try:
                file, *signposts = map(json.loads, re.findall(_STRING, match[2] + match[3]))
                last = Line(file, int(match[1]), match[4], tuple(signposts))
            except ValueError:
                last = None
        if last:
            found[number] = last
    return found
