"""TT-NN's `tracer` namespace. It draws the calls of ttnn, and not those of torch."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ttc.nn import graph
from ttc.nn._calls import placed, refusing, require

__all__ = ["trace", "visualize"]
__getattr__ = refusing("ttnn.tracer")

_last: list[graph.Node] = []


@contextmanager
def trace() -> Iterator[None]:
    graph.begin_graph_capture()
    try:
        yield
    finally:
        _last[:] = graph.end_graph_capture()


def visualize(*tensors: Any, file_name: str | Path | None = None) -> Any:
    """All of the last trace, whichever of its tensors are given."""
    with placed("tracer.visualize"):
        require(_last, "nothing has been traced: see ttnn.tracer.trace")
    if shutil.which("dot") is None:
        warnings.warn("Graphviz is not installed, so nothing is drawn", RuntimeWarning, 2)
        return None
    return graph.visualize(_last, file_name=file_name)
