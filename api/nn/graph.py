"""TT-NN's `graph` namespace: a record of the functions that a script calls, and of its tensors.

It has none of the buffers and inner calls that TT-NN records, since those of ttc are others.
"""

import weakref
from contextlib import ExitStack
from enum import Enum
from pathlib import Path
from typing import Any

import jax

from ttc.nn._calls import AFTER, BEFORE, checked, observing, placed, refusing, require
from ttc.nn._tensor import Tensor
from ttc.nn._traces import DISPATCHES
from ttc.runtime.errors import UnsupportedError

__all__ = [
    "RunMode",
    "begin_graph_capture",
    "end_graph_capture",
    "extract_calltrace",
    "is_graph_capture_active",
    "pretty_format",
    "pretty_print",
    "visualize",
]
__getattr__ = refusing("ttnn.graph")

RunMode = Enum("RunMode", "NORMAL NO_DISPATCH")
Node = dict[str, Any]


class _Capture:
    def __init__(self, run_mode: RunMode) -> None:
        self.nodes: list[Node] = []
        self._call = self.add("capture_start", [])
        self._tensors: dict[int, tuple[weakref.ref[Tensor], Node]] = {}
        self.stack = ExitStack()
        self.stack.enter_context(observing(BEFORE, self._start))
        self.stack.enter_context(observing(AFTER, self._end))
        self.stack.callback(DISPATCHES.reset, DISPATCHES.set(run_mode is RunMode.NORMAL))

    def add(self, kind: str, sources: list[Node], **params: Any) -> Node:
        node = {"counter": len(self.nodes), "node_type": kind, "params": params, "connections": []}
        for source in sources:
            source["connections"].append(node["counter"])
        self.nodes.append(node)
        return node

    def _nodes_of(self, tree: Any) -> list[Node]:
        # A tensor that is being made has no fields yet.
        tensors = [x for x in jax.tree.leaves(tree) if isinstance(x, Tensor) and vars(x)]
        for tensor in tensors:
            if id(tensor) not in self._tensors or self._tensors[id(tensor)][0]() is not tensor:
                node = self.add("tensor", [], tensor_id=len(self.nodes), shape=repr(tensor.shape))
                self._tensors[id(tensor)] = weakref.ref(tensor), node
        return [self._tensors[id(tensor)][1] for tensor in tensors]

    def _start(self, name: str, args: Any, kwargs: Any) -> None:
        inputs = self._nodes_of((args, kwargs))
        self._call = self.add("function_start", inputs, name=f"ttnn.{name}", inputs=len(inputs))

    def _end(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        made = [node["counter"] for node in self._nodes_of(result)]
        self.add("function_end", [self._call], name=f"ttnn.{name}")["connections"] = made


_captures: list[_Capture] = []


def begin_graph_capture(run_mode: RunMode = RunMode.NORMAL) -> None:
    """With NO_DISPATCH, ops give tensors and compute nothing."""
    with placed("graph.begin_graph_capture"):
        require(isinstance(run_mode, RunMode), f"expected a RunMode, not {run_mode!r}")
    _captures.append(_Capture(run_mode))


def end_graph_capture() -> list[Node]:
    with placed("graph.end_graph_capture"):
        require(_captures, "no graph is being captured")
    capture = _captures.pop()
    capture.stack.close()
    capture.add("capture_end", [])
    return capture.nodes


def is_graph_capture_active() -> bool:
    return bool(_captures)


def extract_calltrace(captured_graph: list[Node]) -> list[str]:
    return [n["params"]["name"] for n in captured_graph if n["node_type"] == "function_start"]


def _label(node: Node) -> str:
    words = node["node_type"].replace("_", " ").title()
    detail = node["params"].get("name") or node["params"].get("shape")
    return f"{words}: {detail}" if detail else str(words)


def pretty_format(captured_graph: list[Node]) -> str:
    return "".join(f"{_label(node)}\n" for node in captured_graph)


def pretty_print(captured_graph: list[Node]) -> None:
    print(pretty_format(captured_graph))


@checked(name="graph.visualize")
def visualize(captured_graph: list[Node], *, file_name: str | Path | None = None) -> Any:
    """A `graphviz.Digraph`, which is drawn to `file_name` in the format of its suffix."""
    try:
        import graphviz
    except ImportError:
        raise UnsupportedError("the graphviz package is not installed") from None
    drawing = graphviz.Digraph()
    for node in captured_graph:
        drawing.node(str(node["counter"]), graphviz.escape(_label(node)), shape="box")
        drawing.edges((str(node["counter"]), str(other)) for other in node["connections"])
    try:
        if file_name is not None:
            drawing.render(outfile=file_name, cleanup=True)
    except graphviz.ExecutableNotFound:
        raise UnsupportedError("Graphviz's dot program is not installed") from None
    return drawing
