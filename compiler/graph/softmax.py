"""One form for a softmax, and for the contractions on either side of it.

With `e = exp(s - max(s))`, and the maximum and the sum over the same `n` elements, no term exceeds
1 and the sum is at least 1. So these hold for all finite `s`:

    e * (1 / sum(e)),  exp(s - max(s) - log(sum(e)))   =>   e / sum(e)
    contract(e / sum(e), v)                            =>   contract(c * e, v) / sum(c * e)

The sum and the contraction then share one pass over the scores. The power of two `c <= 1/n` keeps
the contraction no greater than `v`, and is left out at fast precision.

A constant that scales the scores or the keys goes to the queries, which a core scales only once.
"""

import math

from xdsl.ir import Operation, SSAValue

from ttc.compiler import remarks
from ttc.compiler.graph import accuracy, regroup
from ttc.compiler.graph.algebra import repeated, unwidened
from ttc.compiler.graph.builder import Builder, access_of, identity, number_of, operands_of
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of, shape_of

# The queries keep their range under a scale that is not extreme.
_SCALES = (2.0**-16, 1.0)
_LONGEST_MASKING = 8


def _unconverted(value: SSAValue) -> SSAValue:
    while (source := operands_of(value, "convert")) and dtype_of(*source) in ("bf16", "f32"):
        [value] = source
    return value


def _unguarded(bound: SSAValue) -> SSAValue:
    """`m`, of the `select(abs(m) < inf, m, 0)` that `logsumexp` shifts by."""
    match operands_of(bound, "select"):
        case [test, chosen, _] if less := operands_of(test, "lt"):
            if number_of(less[1]) == math.inf and chosen in operands_of(less[0], "abs"):
                return chosen
    return bound


def _reduced_dims(fn: str, whole: SSAValue, along: SSAValue, terms: SSAValue) -> list[int]:
    """Where `whole` is the reduction `fn` of `terms`, and `along` repeats its like along them."""
    op, shape = _unconverted(whole).owner, shape_of(terms)
    if not isinstance(op, graph.ReduceOp) or op.fn.data != fn:
        return []
    # A rounded sum is near enough, but a maximum that is rounded down is no bound.
    exact = fn == "add" or unwidened(whole) is op.result or dtype_of(op.source) == "bf16"
    kept = tuple(part for dim, part in enumerate(identity(shape).index) if dim not in op.dims)
    same = unwidened(op.source) is unwidened(terms)
    return op.dims if exact and same and repeated(along)[1].index == kept else []


def _term_dims(terms: SSAValue) -> list[int]:
    """The dimensions along which `terms` is `exp(s - max(s))`."""
    match [x for power in operands_of(terms, "exp") for x in operands_of(power, "sub")]:
        case [scores, bound]:
            return _reduced_dims("max", repeated(bound)[0], bound, scores)
    return []


def _softmax_dims(terms: SSAValue, total: SSAValue, along: SSAValue) -> list[int]:
    dims = _term_dims(terms)
    return dims if dims == _reduced_dims("add", total, along, terms) else []


def _scale_of(value: SSAValue) -> tuple[SSAValue, float]:
    """The tensor and the moderate constant of which `value` is the product."""
    for fn, order in (("mul", 1), ("mul", -1), ("div", 1)):
        match operands_of(value, fn)[::order]:
            case [x, constant] if number := number_of(constant):
                number = number if fn == "mul" else 1 / number
                return (x, number) if _SCALES[0] <= number <= _SCALES[1] else (value, 1)
    return value, 1


def _of_reciprocal(build: Builder, op: graph.MapOp) -> SSAValue | None:
    for terms, factor in (op.args, op.args[::-1]):
        inverse, access = repeated(factor)
        match operands_of(inverse, "div"):
            case [one, total] if number_of(one) == 1 and _softmax_dims(terms, total, factor):
                return build.map("div", terms, build.view(total, access))
    return None


def _of_logarithm(build: Builder, op: graph.MapOp) -> SSAValue | None:
    """Of `(s - m) - log(sum)`, or of `s - (log(sum) + m)`."""
    if not (difference := operands_of(op.args[0], "sub")):
        return None
    scores, along = difference
    shift, access = repeated(along)
    sums = operands_of(shift, "add")
    logarithm, bound = sums[:: 1 if operands_of(sums[0], "log") else -1] if sums else (shift, None)
    total = next(iter(operands_of(logarithm, "log")), shift)
    [total] = operands_of(total, "abs") or [total]
    if total is shift or not isinstance(whole := _unconverted(total).owner, graph.ReduceOp):
        return None
    terms = unwidened(whole.source)
    if not (power := operands_of(terms, "exp")) or dtype_of(terms) != dtype_of(op.result):
        return None
    if bound is not None and [*operands_of(*power, "sub")] == [
        scores,
        build.view(bound, access),
    ]:
        # Where the maximum is not finite, the result is NaN either way, at least in part.
        dims = _reduced_dims("add", total, along, terms)
        terms = build.map("exp", build.map("sub", scores, build.view(_unguarded(bound), access)))
        if not dims or dims != _term_dims(terms):
            return None
        total = build.reduce("add", build.convert(terms, "f32"), dims)
        total = build.convert(total, dtype_of(terms))
    elif bound is not None or power[0] is not scores or not _softmax_dims(terms, total, along):
        return None
    return build.map("div", terms, build.view(total, access))


def as_quotient(build: Builder, op: Operation) -> SSAValue | None:
    if not isinstance(op, graph.MapOp) or dtype_of(op.result) not in ("bf16", "f32"):
        return None
    if op.fn.data == "exp":
        return _of_logarithm(build, op)
    return _of_reciprocal(build, op) if op.fn.data == "mul" else None


class Attention:
    def __init__(self, build: Builder, fast: bool, lossy: bool) -> None:
        """Products are `lossy` at a fidelity that keeps fewer bits than bf16 operands have."""
        self.build, self.fast, self.lossy = build, fast, lossy
        self.precise = accuracy.precise(build.block)

    def visit(self, op: Operation) -> SSAValue | None:
        if isinstance(op, graph.ContractOp):
            return self._deferred(op, 0) or self._deferred(op, 1) or self._scaled(op, op.result, 1)
        if not isinstance(op, graph.MapOp):
            return None
        source, scale = _scale_of(op.result)
        product = unwidened(source)
        if scale == 1 or not isinstance(product.owner, graph.ContractOp):
            return None
        alone = source.has_one_use() and product.has_one_use()
        return self._scaled(product.owner, op.result, scale) if alone else None

    def _deferred(self, op: graph.ContractOp, side: int) -> SSAValue | None:
        build, operand, space = self.build, op.operands[side], regroup.space_of(op)
        if not (quotient := operands_of(start := _unconverted(operand), "div")):
            return None
        (terms, along), shape, own = quotient, shape_of(op.result), space.operands[side]
        dims = _softmax_dims(terms, repeated(along)[0], along)
        kept = [dim for position, dim in enumerate(own) if position not in dims]
        if not (dims and start.has_one_use() and operand.has_one_use()):
            return None
        if not set(kept) <= set(space.result) or math.prod(shape) > math.prod(shape_of(operand)):
            return None
        if any(own[position] in space.result for position in dims):
            return None
        if not self.fast:
            count = math.prod(shape_of(terms)[dim] for dim in dims)
            terms = build.map("mul", terms, 2.0 ** -(count - 1).bit_length())
        total = build.reduce("add", build.convert(terms, "f32"), dims)
        narrow = "bf16" if dtype_of(start) == "bf16" else dtype_of(operand)
        operands = list(op.operands)
        operands[side] = build.convert(terms, narrow)
        product = build.add(graph.ContractOp, operands, shape, "f32", spec=op.spec)
        remarks.add(op, "the softmax is divided after this product")
        divisor = build.view(total, access_of(shape, lambda at: [at[dim] for dim in kept]))
        return build.convert(build.map("div", product, divisor), dtype_of(op.result))

    def _scaled(self, op: graph.ContractOp, result: SSAValue, scale: float) -> SSAValue | None:
        """`result`, which is `op` times `scale`, with every scale on the queries.

        A power of two changes no bit, unless it makes an element denormal. Any other scale leaves
        more bits than the matrix unit keeps, so it moves only where those are lost anyway.
        """
        side = _queries(op, result)
        if side is None or result in self.precise:
            return None
        build, operands = self.build, list(op.operands)
        keys, of_keys = _scale_of(operands[1 - side])
        is_exact = math.frexp(scale)[0] == 0.5
        if scale * of_keys == 1 or not (is_exact or self.lossy or dtype_of(op.result) == "bf16"):
            return None
        queries, of_queries = _scale_of(operands[side])
        scale *= of_keys * of_queries
        queries = unwidened(queries)
        # Two roots of a power of two miss it by less than the matrix unit can see.
        if math.isclose(scale, power := 2.0 ** round(math.log2(scale)), rel_tol=2**-20):
            operands[side] = build.map("mul", queries, power)
        else:
            operands[side] = build.map("mul", build.convert(queries, "f32"), scale)
        operands[1 - side] = unwidened(keys)
        scores = build.add(type(op), operands, shape_of(result), dtype_of(op.result), spec=op.spec)
        return build.convert(scores, dtype_of(result))


def _queries(op: graph.ContractOp, scores: SSAValue) -> int | None:
    """The operand, much smaller than the scores, of which a later reduction takes no dimension."""
    space, todo = regroup.space_of(op), [scores]
    for value in todo:
        for user in (use.operation for use in value.uses):
            if isinstance(user, graph.ReduceOp):
                reduced = {space.result[dim] for dim in user.dims}
                sides = (n for n, dims in enumerate(space.operands) if reduced.isdisjoint(dims))
                most = math.prod(shape_of(scores)) / 2
                return next((n for n in sides if math.prod(shape_of(op.operands[n])) <= most), None)
            if isinstance(user, graph.MapOp) and len(todo) < _LONGEST_MASKING:
                todo.append(user.result)
    return None
