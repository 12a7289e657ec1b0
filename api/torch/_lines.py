"""Finds the line and the module of the user's program that an op came from."""

import re
from pathlib import Path
from typing import Any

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


def modules_of(node: Any) -> str:
    """`layers/0/mlp`, of the `L['self'].layers.0.mlp` that Dynamo records."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = [*stack.values()][-1][0] if stack else ""
    return "/".join(re.findall(r"\w+", re.sub(r"^[LG]\['\w+'\]|\._modules|getattr", "", path)))
