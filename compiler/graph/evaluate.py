"""Evaluates the graph dialect with NumPy, to find where the card's results depart from it.

No result ever comes from here, though weights are prepared by it. Each op is computed in f32 or
better, and rounded to its type. What the dialect leaves open takes the value `unspecified`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy
from xdsl.ir import Operation, Region, SSAValue

from ttc.compiler.frontend import folding
from ttc.compiler.frontend.dtypes import NUMPY, Array
from ttc.dialects import elements, graph, index
from ttc.dialects.index import Access, Expr

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **folding.EXACT,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: scipy.special.expit(x),
    "erf": lambda x: scipy.special.erf(x),
    "erfc": lambda x: scipy.special.erfc(x),
    "pow": np.power,
    "atan2": np.arctan2,
    "div": np.divide,
    "rem": np.fmod,
    "select": np.where,
    **dict.fromkeys(("round_f16", "to_f16"), lambda x: x.astype(np.float16)),
}
"""The others have NumPy's names. SciPy loads a module when it is first used."""


def index_values(
    expr: Expr, point: Mapping[Any, Array], tensors: Sequence[Array], unspecified: int = 0
) -> Array:
    def values(inner: Expr) -> Array:
        return index_values(inner, point, tensors, unspecified)

    total = np.asarray(expr.constant)
    for atom, factor in expr.terms.items():
        match atom:
            case index.Var():
                term = point[atom.key]
            case index.Div():
                term = values(atom.value) // atom.by
            case index.Mod():
                term = values(atom.value) % atom.by
            case index.Clamp():
                term = values(atom.value).clip(atom.low, atom.high)
            case index.Read(key=int(key)):
                at = list(map(values, atom.index))
                term = _take(tensors[key], at, unspecified).astype(np.int64)
        total = total + term * factor
    return total


def _unless(is_open: Any, unspecified: int, values: Any) -> Array:
    array = np.asarray(values)
    if not np.any(is_open):
        return array
    return np.where(is_open, np.array(unspecified).astype(array.dtype), array)


def _take(source: Array, at: Sequence[Array], unspecified: int) -> Array:
    inside = [np.clip(i, 0, size - 1) for i, size in zip(at, source.shape, strict=True)]
    taken = np.asarray(source[tuple(inside)])
    for given, used in zip(at, inside, strict=True):
        taken = _unless(given != used, unspecified, taken)
    return taken


def _accessed(
    access: Access, tensors: Sequence[Array], unspecified: int = 0
) -> tuple[list[Array], Array]:
    """The indices at each point, and whether the guard holds there."""
    shape = [dim.extent for dim in access.domain]
    point = dict(zip((d.key for d in access.domain), np.indices(shape, sparse=True), strict=True))
    passes = np.broadcast_to(True, shape)
    for bound in access.guard:
        passes = passes & (index_values(bound, point, tensors, unspecified) >= 0)
    return [index_values(part, point, tensors, unspecified) for part in access.index], passes


def _wide(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == NUMPY["bf16"] else x


def _apply(fn: str, args: Sequence[Array], dtype: str, unspecified: int) -> Any:
    x, *rest = map(_wide, args)
    if fn == "convert":
        if x.dtype.kind != "f" or dtype not in elements.INTEGERS:
            return x
        least, greatest = (NUMPY[dtype].type(limit) for limit in elements.limits(dtype))
        whole = np.select([x <= least, x >= greatest], [least, greatest], x.astype(NUMPY[dtype]))
        return _unless(np.isnan(x), unspecified, whole)
    if fn == "bitcast":
        # The bits of a bf16 are the upper half of the word.
        if dtype == "bf16":
            return np.asarray(x.view(np.uint32) >> 16).astype(np.uint16).view(NUMPY[dtype])
        return x.view(NUMPY[dtype])
    if fn in ("div", "rem") and dtype in elements.INTEGERS:
        y, remainder = rest[0], np.fmod(x, *rest)
        is_open = (y == 0) | ((x == elements.limits(dtype)[0]) & (y == -1))
        return _unless(is_open, unspecified, remainder if fn == "rem" else (x - remainder) // y)
    result = (_FUNCTIONS.get(fn) or getattr(np, fn))(x, *rest)
    if fn in ("shl", "shr"):
        return _unless((rest[0] < 0) | (rest[0] >= 8 * x.itemsize), unspecified, result)
    return result


def _scatter(op: graph.ScatterOp, args: Sequence[Array], unspecified: int) -> list[Array]:
    count = len(op.outputs)
    at, passes = _accessed(op.access.data, args, unspecified)
    places = [np.broadcast_to(part, passes.shape)[passes] for part in at]
    targets = [target.copy() for target in args[:count]]
    updates = [update[passes] for update in args[count : 2 * count]]
    flat = np.broadcast_to(
        np.ravel_multi_index(places, targets[0].shape) if at else 0, passes.sum()
    )
    # Each round takes the earliest update that still waits for each element.
    waiting = np.arange(len(flat))
    while waiting.size:
        to, first = np.unique(flat[waiting], return_index=True)
        new = [update[waiting[first]] for update in updates]
        if op.unique is not None and len(waiting) < len(flat):
            written = [target.reshape(-1)[to].tobytes() for target in targets]
            assert written == [x.tobytes() for x in new], "a unique scatter's updates clash"
        if op.regions:
            olds = [target.reshape(-1)[to] for target in targets]
            new = evaluate(op.regions[0], olds + new, unspecified)
        for target, values in zip(targets, new, strict=True):
            target.reshape(-1)[to] = values
        waiting = np.delete(waiting, first)
    return targets


def _exchange(op: graph.ExchangeOp, x: Array) -> Array:
    distance, [descends] = op.distance.data, _accessed(op.access.data, ())[0]
    first = np.flatnonzero(np.arange(x.shape[1]) // distance % 2 == 0)
    a, b = x[:, first], x[:, first + distance]
    swaps = np.where(a[0] == b[0], b[op.keys.data - 1] < a[op.keys.data - 1], b[0] < a[0])
    swaps = swaps != np.broadcast_to(descends, x.shape)[0, first]
    result = np.empty_like(x)
    result[:, first], result[:, first + distance] = np.where(swaps, b, a), np.where(swaps, a, b)
    return result


def _results(op: Operation, args: Sequence[Array], unspecified: int) -> Sequence[Any]:
    shape, dtype = graph.shape_of(op.results[0]), graph.dtype_of(op.results[0])
    match op:
        case graph.ConstantOp():
            return [np.broadcast_to(folding.literal(op.value.data, dtype), shape)]
        case graph.IotaOp():
            return [np.broadcast_to(_accessed(op.access.data, args)[0][0], shape)]
        case graph.MapOp():
            return [_apply(op.fn.data, args, dtype, unspecified)]
        case graph.CopyOp():
            return args
        case graph.ViewOp():
            at, passes = _accessed(op.access.data, args, unspecified)
            fill = folding.literal(op.fill.data if op.fill else "0", dtype)
            return [np.where(passes, _take(args[0], at, unspecified), fill)]
        case graph.ReduceOp():
            x = args[0].astype(np.float64) if dtype in elements.FLOATS else args[0]
            combine: Any = _FUNCTIONS[op.fn.data]
            return [combine.reduce(x, tuple(op.dims))]
        case graph.ContractOp():
            return [np.einsum(op.spec.data, *map(_wide, args), optimize=True)]
        case graph.ScanOp():
            return [args[0].cumsum(op.dim.data, np.float64)]
        case graph.ExchangeOp():
            return [_exchange(op, args[0])]
    assert isinstance(op, graph.ScatterOp), op.name
    return _scatter(op, args, unspecified)


def execute(op: Operation, args: Sequence[Array], unspecified: int = 0) -> list[Array]:
    """The results of one op that is neither a weight nor control flow."""
    with np.errstate(all="ignore"):
        pairs = zip(_results(op, args, unspecified), op.results, strict=True)
        return [np.asarray(x).astype(NUMPY[graph.dtype_of(name)], copy=False) for x, name in pairs]


def evaluate(region: Region, args: Sequence[Array], unspecified: int = 0) -> list[Array]:
    """The results of a program's body, or of a scatter's region on many elements at once."""
    known: dict[SSAValue, Array] = dict(zip(region.block.args, args, strict=True))
    *body, last = region.block.ops
    for op in body:
        results = execute(op, [known[operand] for operand in op.operands], unspecified)
        known.update(zip(op.results, results, strict=True))
    return [known[operand] for operand in last.operands]


def arranged(op: graph.WeightOp, data: Array) -> Array:
    """A weight's elements in the order and shape of its result, and in the type of `data`."""
    if op.access is not None:
        index, passes = _accessed(op.access.data, ())
        data = _take(data, index, 0)
        data = np.where(passes, data, data.dtype.type(0)) if op.access.data.guard else data
    return np.broadcast_to(data, graph.shape_of(op.result))
