"""Decides which int64 values fit 32 bits, and which indices are within their tensor.

64-bit arithmetic is scalar code on the card. Unlike the compiler's narrow-integers, this knows the
least and the greatest element of each argument in the call at hand.
"""

import math
import operator
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

Range = tuple[float, float]
_ANY = -math.inf, math.inf

_SELECTING_NAMES = """
    _efficientzerotensor _lazy_clone _reshape_alias _to_copy _unsafe_index _unsafe_view alias amax
    amin as_strided as_strided_scatter broadcast_in_dim cat clone collapse collapse_view
    constant_pad_nd convert_element_type copy copy_ copy_strided cummax cummin detach device_put
    diagonal diagonal_scatter embedding empty empty_like empty_permuted empty_strided expand fill
    flip full full_like gather index index_copy index_select kthvalue lift_fresh lift_fresh_copy
    masked_fill masked_scatter max median min mode new_empty new_empty_strided new_zeros permute
    repeat reshape rev scalar_tensor select select_scatter slice slice_scatter sort split_dim
    split_with_sizes squeeze t take topk transpose unfold unsqueeze view view_of where zero zeros
    zeros_like ceil floor round trunc index_put _unsafe_index_put put scatter index_fill nanmedian
"""
"""Each element of the result is, once rounded, zero or one of the operands'."""
_FINDING_NAMES = """
    argmax argmin max min sort topk kthvalue median nanmedian mode cummax cummin multinomial
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    _embedding_bag _embedding_bag_forward_only
"""
"""Their results after the first, or their only one, are places in the first operand."""
_SELECTING, _FINDING = set(_SELECTING_NAMES.split()), set(_FINDING_NAMES.split())
_REPLACING = re.compile(r"new_.*|.*_like|zero|fill|copy_?")
_NOT_VALUES = ("index", "indices", "mask", "condition", "pred")
_INDEXED = re.compile(r"embedding|gather|index_(select|add|copy|fill|reduce)")


def name_of(node: Node) -> str:
    is_op = isinstance(node.target, torch._ops.OpOverload)
    return node.target.overloadpacket.__name__ if is_op else ""


def arguments(node: Node) -> dict[str, Any]:
    """Every argument of the op's schema, in order."""
    schema = node.target._schema.arguments
    defaults = {each.name: node.kwargs.get(each.name, each.default_value) for each in schema}
    return defaults | dict(zip(defaults, node.args, strict=False))


def values_of(node: Node) -> list[Any]:
    """The operands that are tensors or scalars, and not sizes or settings."""
    given = zip(node.target._schema.arguments, arguments(node).values(), strict=True)
    own = (x for kind, x in given if kind.name not in _NOT_VALUES and _is_value(str(kind.type)))
    return [x for x in tree_leaves(list(own)) if x is not None]


def _is_value(kind: str) -> bool:
    return "Tensor" in kind or "number" in kind


def indices_of(node: Node) -> Iterator[tuple[Node, int, int]]:
    """Each tensor of indices, with the least and the greatest that it may hold."""
    name = name_of(node)
    if name in ("index", "index_put"):
        shape = node.args[0].meta["val"].shape
        for index, size in zip(node.args[1], shape, strict=False):
            if index is not None and index.meta["val"].dtype in (torch.int32, torch.int64):
                yield index, -size, size - 1
    elif name in ("take", "put"):
        size = node.args[0].meta["val"].numel()
        yield node.args[1], -size, size - 1
    elif _INDEXED.fullmatch(name) or name.startswith(("scatter", "_embedding_bag")):
        given, shape = arguments(node), node.args[0].meta["val"].shape or (1,)
        if "backward" not in name:
            size = shape[given.get("dim", 0)]
            least = -size if name == "index_fill" else 0
            yield given.get("index") or given["indices"], least, size - 1


def _hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _product(a: Range, b: Range) -> Range:
    return _hull(*((x * y, x * y) if x and y else (0, 0) for x, y in product(a, b)))


def _size(a: Range) -> float:
    return max(-a[0], a[1])


def _limits(dtype: Any) -> Range:
    if dtype.is_floating_point or dtype.is_complex:
        return _ANY
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _fits(found: Range) -> bool:
    # The least int32 has no negative.
    return _size(found) < 1 << 31


def _bounded(name: str, given: Mapping[str, Any], x: list[Range]) -> Range | None:
    """Holds for floats too."""
    if name in _SELECTING and not given.get("accumulate") and "reduce" not in given:
        return _hull(*x, (0, 0))
    if name in ("maximum", "clamp_min", "minimum", "clamp_max"):
        pick = max if name in ("maximum", "clamp_min") else min
        return pick(x[0][0], x[1][0]), pick(x[0][1], x[1][1])
    if name in ("clamp", "hardtanh"):
        _, low, high = given.values()
        above = x[0] if low is None else _bounded("maximum", given, x[:2]) or _ANY
        return above if high is None else _bounded("minimum", given, [above, x[-1]])
    return None


def _computed(node: Node, given: Mapping[str, Any], x: list[Range]) -> Range | None:
    """On unbounded integers."""
    name, like = name_of(node), tree_leaves(node.meta["val"])[0]
    shapes = [each.meta["val"].shape for each in node.all_input_nodes]
    match name:
        case "add" | "sub":
            term = _product(
                _product(x[1], x[2]) if x[2:] else x[1], [(1, 1), (-1, -1)][name == "sub"]
            )
            return x[0][0] + term[0], x[0][1] + term[1]
        case "mul":
            return _product(*x)
        case "neg" | "bitwise_not":
            return -x[0][1] - (name != "neg"), -x[0][0] - (name != "neg")
        case "abs" | "relu" | "gcd":
            return 0, _size(_hull(*x))
        case "sign":
            return -1, 1
        case "div" | "floor_divide":
            if x[0][0] >= 0 and x[1][0] > 0:
                return 0, x[0][1] // x[1][0]
            return -_size(x[0]), _size(x[0])
        case "remainder" | "fmod":
            is_positive = x[name == "remainder"][0] >= 0
            return 0 if is_positive else 1 - _size(x[1]), _size(x[1]) - 1
        case "bitwise_and" if max(x[0][0], x[1][0]) >= 0:
            return 0, min(high for low, high in x if low >= 0)
        case "bitwise_and" | "bitwise_or" | "bitwise_xor":
            top: float = 1 << int(_size(_hull(*x))).bit_length()
            return -top if _hull(*x)[0] < 0 else 0, top - 1
        case "pow" | "bitwise_left_shift" | "__lshift__" if 0 <= x[1][0] <= x[1][1] < 32:
            top = max(_size(x[0]), 1) ** x[1][1] if name == "pow" else _size(x[0]) * 2 ** x[1][1]
            return -top if x[0][0] < 0 else 0, top
        case "bitwise_right_shift" | "__rshift__" if 0 <= x[1][0] <= x[1][1] < 32:
            return _hull(x[0], (0, 0))
        case "sum":
            return _product(x[0], (0, math.prod(shapes[0]) // max(like.numel(), 1)))
        case "cumsum":
            return _product(x[0], (0, (shapes[0] or (1,))[given["dim"]]))
        case "prod" | "cumprod" if _size(x[0]) <= 1:
            return -1 if x[0][0] < 0 else 0, 1
        case "mm" | "bmm" | "mv" | "dot":
            return _product(_product(*x), (0, shapes[0][-1]))
        case "scatter_add" | "index_add" | "index_put" | "put":
            term = _product(x[1], x[2]) if x[2:] else x[1]
            # No element gets more terms than there are indices.
            indices = tree_leaves(given.get("index") or given["indices"])
            count = math.prod(each.meta["val"].numel() for each in indices if each is not None)
            total = _product(term, (0, count))
            return x[0][0] + total[0], x[0][1] + total[1]
        case "iota" | "arange":
            start, step = given.get("start", 0), given.get("step", 1)
            last = start + step * max(like.numel() - 1, 0)
            return min(start, last), max(start, last)
        case "randint" | "randint_like" | "randperm":
            return given.get("low", 0), given.get("high", like.numel()) - 1
        case "searchsorted" | "bucketize":
            return 0, max(map(math.prod, shapes))
        case "repeat_interleave" | "nonzero_static":
            return _hull((0, max(shapes[0], default=1) - 1), (given.get("fill_value", 0),) * 2)
    return None


@dataclass(frozen=True)
class Widths:
    wide: frozenset[Node]
    """Those with an int64 result that may not fit 32 bits."""
    unproven: frozenset[Node]
    """Those with an index that may be out of bounds."""


class Ranges:
    def __init__(self, graph: Any, constants: Mapping[Node, Any]) -> None:
        self._constants = {node: _of_tensor(tensor) for node, tensor in constants.items()}
        self._indices = [(node, *each) for node in graph.nodes for each in indices_of(node)]
        self._int64 = [node for node in graph.nodes if torch.int64 in _types(node)]
        needed = {*self._int64, *(index for _, index, *_ in self._indices)}
        for node in reversed(graph.nodes):
            is_float = any(dtype.is_floating_point for dtype in _types(node))
            if node in needed and (
                not is_float or node.target is operator.getitem or _bounds(node)
            ):
                needed.update(node.all_input_nodes)
        self._order = [node for node in graph.nodes if node in needed and _types(node)]

    def widths(self, given: Mapping[Node, Any]) -> Widths:
        """An argument that is not among the `given` tensors may hold anything."""
        known = {node: [found] for node, found in self._constants.items()}
        for node in self._order:
            if node not in known:
                known[node] = [_of_tensor(given[node])] if node in given else _derived(node, known)
        wide = (
            node
            for node in self._int64
            for dtype, found in zip(_types(node), known[node], strict=True)
            if dtype == torch.int64 and not _fits(found)
        )
        unproven = (
            node
            for node, index, least, greatest in self._indices
            if not least <= known[index][0][0] <= known[index][0][1] <= greatest
        )
        return Widths(frozenset(wide), frozenset(unproven))


def _of_tensor(tensor: Any) -> Range:
    if not tensor.numel():
        return 0, 0
    is_exact = tensor.dtype in (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
    return (int(tensor.min()), int(tensor.max())) if is_exact else _limits(tensor.dtype)


def _types(node: Node) -> list[Any]:
    results = tree_leaves(node.meta.get("val")) if node.op != "output" else []
    return [
        each.dtype if torch.is_tensor(each) else torch.bool for each in results if results != [None]
    ]


def _bounds(node: Node) -> bool:
    return name_of(node) in _SELECTING or name_of(node).startswith(
        ("clamp", "maxi", "mini", "hardt")
    )


def _derived(node: Node, known: Mapping[Node, list[Range]]) -> list[Range]:
    """One for each result."""
    limits, name = [_limits(dtype) for dtype in _types(node)], name_of(node)
    if node.target is operator.getitem:
        return [known[node.args[0]][node.args[1]]]
    is_float = limits[0] == _ANY
    if not name or node.target._overloadname == "dtype" or all(x == (0, 1) for x in limits):
        return limits
    given, first = arguments(node), None
    if name not in ("argmax", "argmin", "multinomial") and (not is_float or _bounds(node)):
        # Some take only its shape from their first operand.
        operands = values_of(node)[bool(_REPLACING.fullmatch(name)) :]
        x = [known[v][0] if isinstance(v, Node) else (v.real, v.real) for v in operands]
        first = _bounded(name, given, x) or (None if is_float else _computed(node, given, x))
    found = [first or _ANY] * len(limits)
    if name in _FINDING and (len(limits) > 1 or name not in _SELECTING):
        shape, dim = node.args[0].meta["val"].shape or (1,), given.get("dim")
        count = (
            shape[-1] if name == "multinomial" else math.prod(shape) if dim is None else shape[dim]
        )
        found[len(limits) > 1 :] = [(0, count - 1)] * max(len(limits) - 1, 1)
    if is_float:
        # Rounding may carry a float a little past its bounds.
        found[0] = found[0][0] - abs(found[0][0]) / 64 - 1, found[0][1] + abs(found[0][1]) / 64 + 1
    pairs = zip(found, limits, strict=True)
    return [own if most[0] <= own[0] <= own[1] <= most[1] else most for own, most in pairs]
