"""Evaluates the graph dialect with NumPy, to find where the card's results depart from it.

No result ever comes from here. Each op is computed in f32 or better, and rounded to its type.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.special
from xdsl.ir import Operation, Region, SSAValue

from ttc.compiler.frontend.dtypes import NUMPY, Array
from ttc.dialects import elements, graph, index
from ttc.dialects.index import Access, Expr

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": scipy.special.expit,
    "erf": scipy.special.erf,
    "neg": np.negative,
    "pow": np.power,
    "atan2": np.arctan2,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "select": np.where,
}


def _index(expr: Expr, point: Mapping[Any, Array], tensors: Sequence[Array]) -> Array:
    total = np.asarray(expr.constant)
    for atom, factor in expr.terms.items():
        match atom:
            case index.Var():
                term = point[atom.key]
            case index.Div():
                term = _index(atom.value, point, tensors) // atom.by
            case index.Mod():
                term = _index(atom.value, point, tensors) % atom.by
            case index.Clamp():
                term = _index(atom.value, point, tensors).clip(atom.low, atom.high)
            case index.Read(key=int(key)):
                at = [_index(part, point, tensors) for part in atom.index]
                term = _take(tensors[key], at).astype(np.int64)
        total = total + term * factor
    return total


def _take(source: Array, at: Sequence[Array]) -> Array:
    inside = (np.clip(i, 0, size - 1) for i, size in zip(at, source.shape, strict=True))
    return np.asarray(source[tuple(inside)])


def _accessed(access: Access, tensors: Sequence[Array]) -> tuple[list[Array], Array]:
    """The indices at each point, and whether the guard holds there."""
    shape = [dim.extent for dim in access.domain]
    point = dict(zip((d.key for d in access.domain), np.indices(shape, sparse=True), strict=True))
    passes = np.ones(shape, bool)
    for bound in access.guard:
        passes &= _index(bound, point, tensors) >= 0
    return [_index(part, point, tensors) for part in access.index], passes


def _literal(text: str, dtype: str) -> Array:
    bits = np.array(elements.to_bits(text, dtype), f"u{elements.BYTES[dtype]}")
    return np.asarray(bits != 0) if dtype == "i1" else bits.view(NUMPY[dtype])


def _wide(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == NUMPY["bf16"] else x


def _apply(fn: str, args: Sequence[Array], dtype: str) -> Any:
    x, *rest = map(_wide, args)
    if fn == "convert":
        if x.dtype.kind != "f" or dtype not in elements.INTEGERS:
            return x
        least, greatest = (NUMPY[dtype].type(limit) for limit in elements.limits(dtype))
        return np.select([x <= least, x >= greatest], [least, greatest], x.astype(NUMPY[dtype]))
    if fn == "bitcast":
        # The bits of a bf16 are the upper half of the word.
        if dtype == "bf16":
            return np.asarray(x.view(np.uint32) >> 16).astype(np.uint16).view(NUMPY[dtype])
        return x.view(NUMPY[dtype])
    if fn == "div" and dtype in elements.INTEGERS:
        return (x - np.fmod(x, *rest)) // rest[0]
    return (_FUNCTIONS.get(fn) or getattr(np, fn))(x, *rest)


def _scatter(op: graph.ScatterOp, args: Sequence[Array]) -> list[Array]:
    count = len(op.outputs)
    at, passes = _accessed(op.access.data, args)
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
        if op.regions:
            new = evaluate(op.regions[0], [target.flat[to] for target in targets] + new)
        for target, values in zip(targets, new, strict=True):
            target.reshape(-1)[to] = values
        waiting = np.delete(waiting, first)
    return targets


def _execute(op: Operation, args: Sequence[Array], unspecified: int) -> Sequence[Any]:
    shape, dtype = graph.shape_of(op.results[0]), graph.dtype_of(op.results[0])
    match op:
        case graph.ConstantOp():
            return [np.broadcast_to(_literal(op.value.data, dtype), shape)]
        case graph.IotaOp():
            return [np.broadcast_to(_accessed(op.access.data, args)[0][0], shape)]
        case graph.MapOp():
            return [_apply(op.fn.data, args, dtype)]
        case graph.ViewOp():
            at, passes = _accessed(op.access.data, args)
            fill = _literal(op.fill.data if op.fill else "0", dtype)
            taken = _take(args[0], at)
            for part, size in zip(at, args[0].shape, strict=True):
                if (outside := (part < 0) | (part >= size)).any():
                    taken = np.where(outside, np.array(unspecified).astype(taken.dtype), taken)
            return [np.where(passes, taken, fill)]
        case graph.ReduceOp():
            x = args[0].astype(np.float64) if dtype in elements.FLOATS else args[0]
            combine: Any = _FUNCTIONS.get(op.fn.data, np.add)
            return [combine.reduce(x, tuple(op.dims))]
        case graph.ContractOp():
            return [np.einsum(op.spec.data, *map(_wide, args), optimize=True)]
    assert isinstance(op, graph.ScatterOp), op.name
    return _scatter(op, args)


def evaluate(region: Region, args: Sequence[Array], unspecified: int = 0) -> list[Array]:
    """The results of a program's body, or of a scatter's region on many elements at once.

    A view gives `unspecified` where it looks outside its source.
    """
    known: dict[SSAValue, Array] = dict(zip(region.block.args, args, strict=True))
    *body, last = region.block.ops
    with np.errstate(all="ignore"):
        for op in body:
            results = _execute(op, [known[operand] for operand in op.operands], unspecified)
            for name, result in zip(op.results, results, strict=True):
                known[name] = np.asarray(result).astype(NUMPY[graph.dtype_of(name)], copy=False)
    return [known[operand] for operand in last.operands]


def weight(op: graph.WeightOp, data: Array) -> Array:
    """A weight's elements, before any block format takes bits from them."""
    if op.access is not None:
        data = _take(data, _accessed(op.access.data, ())[0])
    data = np.broadcast_to(data, graph.shape_of(op.result))
    return data.astype(NUMPY[graph.dtype_of(op.result)], copy=False)
