"""One form for a softmax: `e / sum(e)`, where `e = exp(s - max(s))`.

With the maximum and the sum over the same elements, no term exceeds 1 and the sum is at least 1. So
for all finite `s` it equals `e * (1 / sum(e))`, and the exponential of a log-softmax. PyTorch's
gives zeros where all scores are -inf, as it does if the maximum and the sum have floors.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ttc.compiler.graph.algebra import repeated, unwidened
from ttc.compiler.graph.builder import Builder, identity, number_of, operands_of
from ttc.dialects import elements, graph
from ttc.dialects.graph import Shape, dtype_of, shape_of
from ttc.dialects.index import Access

LEAST_FINITE = float(elements.from_bits(0xFF7FFFFF, "f32"))


class Softmax(NamedTuple):
    scores: SSAValue
    terms: SSAValue
    dims: list[int]
    has_floors: bool


def unconverted(value: SSAValue) -> SSAValue:
    while (source := operands_of(value, "convert")) and dtype_of(*source) in ("bf16", "f32"):
        [value] = source
    return value


def along(shape: Shape, dims: list[int]) -> Access:
    """Repeats a reduction over `dims` of that shape."""
    whole = identity(shape)
    return replace(whole, index=tuple(at for dim, at in enumerate(whole.index) if dim not in dims))


def _beside(value: SSAValue, fn: str, number: float) -> SSAValue | None:
    """The `x` of `fn(x, number)`."""
    args = operands_of(value, fn)
    return args[0] if args and number_of(args[1]) == number else None


def _reduced_dims(fn: str, whole: SSAValue, spread: SSAValue, terms: SSAValue) -> list[int]:
    """Where `whole` is the reduction `fn` of `terms`, and `spread` repeats its like along them."""
    op, shape = unconverted(whole).owner, shape_of(terms)
    if not isinstance(op, graph.ReduceOp) or op.fn.data != fn:
        return []
    # A rounded sum is near enough, but a maximum that is rounded down is no bound.
    exact = fn == "add" or unwidened(whole) is op.result or dtype_of(op.source) == "bf16"
    kept = along(shape, op.dims).index
    same = unwidened(op.source) is unwidened(terms)
    return op.dims if exact and same and repeated(spread)[1].index == kept else []


def of_terms(terms: SSAValue, total: SSAValue, spread: SSAValue) -> Softmax | None:
    match [x for power in operands_of(terms, "exp") for x in operands_of(power, "sub")]:
        case [scores, bound]:
            top = repeated(bound)[0]
            floored = _beside(top, "max", LEAST_FINITE), _beside(total, "max", 1)
            has_floors = None not in floored
            top, total = (floored[0] or top, floored[1] or total) if has_floors else (top, total)
            dims = _reduced_dims("max", top, bound, scores)
            if dims and dims == _reduced_dims("add", total, spread, terms):
                return Softmax(scores, terms, dims, has_floors)
    return None


def softmax_of(value: SSAValue) -> Softmax | None:
    quotient = operands_of(value, "div")
    return of_terms(quotient[0], repeated(quotient[1])[0], quotient[1]) if quotient else None


def _built(build: Builder, scores: SSAValue, dims: list[int], has_floors: bool = False) -> SSAValue:
    spread = along(shape_of(scores), dims)
    top = build.reduce("max", scores, dims)
    top = build.map("max", top, LEAST_FINITE) if has_floors else top
    terms = build.map("exp", build.map("sub", scores, build.view(top, spread)))
    total = build.convert(build.reduce("add", build.convert(terms, "f32"), dims), dtype_of(terms))
    return build.map(
        "div", terms, build.view(build.map("max", total, 1) if has_floors else total, spread)
    )


def _of_reciprocal(build: Builder, op: graph.MapOp) -> SSAValue | None:
    for terms, factor in (op.args, op.args[::-1]):
        inverse, access = repeated(factor)
        match operands_of(inverse, "div"):
            case [one, total] if number_of(one) == 1 and of_terms(terms, total, factor):
                return build.map("div", terms, build.view(total, access))
    return None


def _of_logarithm(build: Builder, op: graph.MapOp) -> SSAValue | None:
    """Of `(s - m) - log(sum(exp(s - m)))`, or of `s - (log(sum(exp(s - m))) + m)`."""
    if not (difference := operands_of(op.args[0], "sub")):
        return None
    (first, spread), shift = difference, repeated(difference[1])[0]
    logarithm, *added = sorted(
        operands_of(shift, "add") or [shift], key=lambda x: not operands_of(x, "log")
    )
    for total in (
        x for each in operands_of(logarithm, "log") for x in operands_of(each, "abs") or [each]
    ):
        whole = unconverted(total).owner
        terms = unwidened(whole.source) if isinstance(whole, graph.ReduceOp) else total
        match [(power, *operands_of(power, "sub")) for power in operands_of(terms, "exp")]:
            case [(shifted, scores, bound)] if first is (scores if added else shifted):
                top = repeated(bound)[0]
                dims = _reduced_dims("max", _unguarded(top), bound, scores)
                if (
                    dims
                    and dims == _reduced_dims("add", total, spread, terms)
                    and added in ([], [top])
                ):
                    return _built(build, scores, dims)
    return None


def _unguarded(top: SSAValue) -> SSAValue:
    """`m`, of the `select(abs(m) < inf, m, 0)` that `logsumexp` shifts by."""
    match operands_of(top, "select"):
        case [test, chosen, _] if size := _beside(test, "lt", math.inf):
            return chosen if chosen in operands_of(size, "abs") else top
    return top


def _of_empty_rows(build: Builder, op: graph.MapOp) -> SSAValue | None:
    """Of `select(not any(not s == -inf), 0, softmax(s))`."""
    test, zero, quotient = op.args
    found, some = softmax_of(quotient), _beside(repeated(test)[0], "xor", 1)
    if not (found and some and number_of(zero) == 0 and isinstance(some.owner, graph.ReduceOp)):
        return None
    hidden = _beside(visible := some.owner.source, "xor", 1)
    if hidden and _beside(hidden, "eq", -math.inf) is found.scores and dtype_of(zero) == "f32":
        same = _reduced_dims("max", some, test, visible) == found.dims
        return _built(build, found.scores, found.dims, has_floors=True) if same else None
    return None


def as_quotient(build: Builder, op: Operation) -> SSAValue | None:
    if not isinstance(op, graph.MapOp) or dtype_of(op.result) not in ("bf16", "f32"):
        return None
    form = {"exp": _of_logarithm, "mul": _of_reciprocal, "select": _of_empty_rows}.get(op.fn.data)
    return form(build, op) if form else None
