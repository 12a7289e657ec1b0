"""Cuts a graph where it reads a number from a tensor, since sizes may depend on that.

An op whose shape depends on data first becomes a count, which is read, and an op of that size.
"""

import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.fx import Node, Proxy
from torch.fx.node import map_arg
from torch.fx.passes.split_module import split_module


def _like(proxy: Any) -> Any:
    return proxy.node.meta.get("example_value") if isinstance(proxy, Proxy) else None


def _places(x: Any) -> Any:
    return torch.nonzero_static(x, size=(x != 0).sum().item())


def _nonzero(input: Any, as_tuple: bool = False) -> Any:
    return _places(torch.atleast_1d(input)).unbind(1) if as_tuple else _places(input)


def _masked_select(input: Any, mask: Any) -> Any:
    both = torch.broadcast_tensors(input, mask)
    return both[0].flatten()[_places(both[1].flatten())[:, 0]]


def _is_mask(x: Any) -> bool:
    return bool(getattr(_like(x), "dtype", None) == torch.bool and _like(x).ndim)


def _subscripted(x: Any, subscript: Any) -> Any:
    given, parts = subscript if isinstance(subscript, tuple) else (subscript,), []
    for part in given:
        places = _places(part) if _is_mask(part) else None
        parts += [part] if places is None else [places[:, n] for n in range(_like(part).ndim)]
    return x[tuple(parts)] if any(map(_is_mask, given)) else None


def _repeat_interleave(
    input: Any, repeats: Any = None, dim: Any = None, output_size: Any = None
) -> Any:
    if output_size is not None or not (repeats is None or torch.is_tensor(_like(repeats))):
        return None
    if repeats is None:
        return torch.repeat_interleave(input, output_size=input.sum().item())
    total = repeats.expand(input.numel() if dim is None else input.size(dim)).sum()
    return torch.repeat_interleave(input, repeats, dim, output_size=total.item())


def _runs(x: Any, order: Any, whole: Any, wanted: tuple[bool, bool]) -> Any:
    """The runs of equal elements in a row that is `order` of the `whole`."""
    is_first = (x != x.roll(1)) | (torch.arange(x.numel()) == 0)
    starts, inverse = _places(is_first)[:, 0], is_first.cumsum(0) - 1
    inverse = inverse if order is None else inverse.scatter(0, order, inverse)
    counts = torch.diff(starts, append=starts.new_full((1,), x.numel()))
    more = [
        each for each, is_so in zip((inverse.view_as(whole), counts), wanted, strict=True) if is_so
    ]
    return (x[starts], *more) if more else x[starts]


def _unique(
    input: Any,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: Any = None,
) -> Any:
    if dim is not None:
        return None
    both = input.flatten().sort()
    return _runs(both[0], both[1], input, (return_inverse, return_counts))


def _unique_consecutive(
    input: Any, return_inverse: bool = False, return_counts: bool = False, dim: Any = None
) -> Any:
    wanted = return_inverse, return_counts
    return None if dim is not None else _runs(input.flatten(), None, input, wanted)


_COUNTED: dict[str, Callable[..., Any]] = {
    "nonzero": _nonzero,
    "argwhere": _nonzero,
    "where": lambda *x, **named: None if x[1:] or named else _nonzero(x[0], as_tuple=True),
    "masked_select": _masked_select,
    "getitem": _subscripted,
    "repeat_interleave": _repeat_interleave,
    "unique": _unique,
    "_return_output": _unique,
    "unique_consecutive": _unique_consecutive,
}
"""By the name of the function or method, with its parameters' names. None leaves it as it is."""


def _count(node: Node) -> None:
    graph, name = node.graph, getattr(node.target, "__name__", node.target)
    # An op of the user's may have any name.
    is_own = (
        node.op == "call_function"
        and not hasattr(node.target, "namespace")
        and not hasattr(node.target, "overloads")
    )
    if name not in _COUNTED or not (is_own or node.op == "call_method"):
        return
    tracer, before = torch.fx.proxy.GraphAppendingTracer(graph), node.prev
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: Proxy(each, tracer))
    with graph.inserting_before(node):
        made = _COUNTED[name](*args, **kwargs)
        if made is None:
            return
        same = graph.call_function(operator.getitem, (tracer.create_arg([made]), 0))
    while (before := before.next) is not node:
        before.meta["stack_trace"] = node.meta.get("stack_trace")
    same.meta["example_value"] = node.meta.get("example_value")
    node.replace_all_uses_with(same)
    graph.erase_node(node)


def cut(module: Any, numbers: Collection[Node], compile: Callable[[Any], Any]) -> Any | None:
    """A module that calls each piece as compiled, or None if the graph is one piece.

    `numbers` are the arguments that only stand for Python's numbers.
    """

    def is_read(node: Node) -> bool:
        return node.op == "call_method" and node.target == "item" and node.args[0] not in numbers

    for node in list(module.graph.nodes):
        _count(node)
    if not any(map(is_read, module.graph.nodes)):
        return None
    # Reads are in the odd pieces.
    piece, pieces = 0, {}
    for node in module.graph.nodes:
        reads = node.op == "call_method" and node.target == "item"
        pieces[node] = piece = piece + (reads != piece % 2)
    whole = split_module(module, module, pieces.__getitem__, keep_original_order=True)
    for number in set(pieces.values()):
        if number % 2 == 0 and (own := getattr(whole, f"submod_{number}", None)):
            own.forward = compile(own)
    return whole
