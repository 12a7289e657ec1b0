"""Finds the line of the user's program in a stack trace that PyTorch recorded."""

import re
from pathlib import Path

_FRAME = re.compile(r'File "(.*)", line (\d+)')


def place_in(trace: str | None) -> tuple[str, int] | None:
    """The innermost line outside installed libraries, or else the innermost of all."""
    frames = _FRAME.findall(trace or "")
    frames = [frame for frame in frames if Path(frame[0]).parent != Path(__file__).parent]
    frames = [frame for frame in frames if "-packages" not in frame[0]] or frames
    return (frames[-1][0], int(frames[-1][1])) if frames else None


def located(trace: str | None, text: str) -> str:
    place = place_in(trace)
    return f"{place[0]}:{place[1]}: {text}" if place else text
