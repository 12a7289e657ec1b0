"""Moves work off the scores of attention, which are its largest tensor.

    contract(e / sum(e), v)     =>   contract(c * e, v) / sum(c * e)
    contract(q, k) * scale      =>   contract(q * scale, k)
    s + select(mask, 0, -inf)   =>   select(mask, s, -inf)     for a mask of places
    select(mask, s, -1e30)      =>   s + select(mask, 0, -1e30)    for any other, at fast precision

The first holds for a softmax, whose sum and contraction then share one pass over the scores. The
power of two `c <= 1/n` keeps the contraction no greater than `v`, and is left out at fast
precision. The others apply only to what reaches the results through bf16.
"""

import math

from xdsl.ir import Operation, SSAValue

from ttc.compiler import remarks
from ttc.compiler.graph import accuracy, regroup
from ttc.compiler.graph.algebra import guard_of, repeated, unwidened
from ttc.compiler.graph.builder import Builder, access_of, number_of, operands_of
from ttc.compiler.graph.softmax import softmax_of, unconverted
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of, shape_of

# The queries keep their range under a scale that is not extreme.
_SCALES = (2.0**-16, 1.0)
_LONGEST_MASKING = 8
_ABSORBING = -(2.0**96)  # Adding a score under 2^70 leaves it as it is.
_LEAST_BF16 = -(2 - 2.0**-7) * 2.0**127


def _scale_of(value: SSAValue) -> tuple[SSAValue, float]:
    """The tensor and the moderate constant of which `value` is the product."""
    for fn, order in (("mul", 1), ("mul", -1), ("div", 1)):
        match operands_of(value, fn)[::order]:
            case [x, constant] if number := number_of(constant):
                number = number if fn == "mul" else 1 / number
                return (x, number) if _SCALES[0] <= number <= _SCALES[1] else (value, 1)
    return value, 1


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
        if op.fn.data == "add" and op.result not in self.precise:
            return self._masked(*op.args) or self._masked(*op.args[::-1])
        source, scale = _scale_of(op.result)
        product = unwidened(source)
        if scale == 1 or not isinstance(product.owner, graph.ContractOp):
            return None
        alone = source.has_one_use() and product.has_one_use()
        return self._scaled(product.owner, op.result, scale) if alone else None

    def _masked(self, scores: SSAValue, bias: SSAValue) -> SSAValue | None:
        """A mask that depends only on the place costs nothing in the tiles that it does not cut."""
        source, access = repeated(bias)
        match operands_of(unconverted(source), "select"):
            case [test, yes, no] if guard_of(test) and isinstance(
                unconverted(scores).owner, graph.ContractOp
            ):
                if (number_of(yes), number_of(no)) == (0, -math.inf):
                    hidden = self.build.constant(-math.inf, shape_of(scores), dtype_of(scores))
                    return self.build.map("select", self.build.view(test, access), scores, hidden)
        return None

    def biased(self, op: Operation) -> SSAValue | None:
        """The matrix unit adds a row to the scores, where a select takes the vector unit."""
        if not (self.fast and isinstance(op, graph.MapOp) and op.fn.data == "select"):
            return None
        build, (test, *sides) = self.build, op.args
        (mask, access), fills = repeated(test), [number_of(side) for side in sides]
        if guard_of(test) or op.result in self.precise or fills.count(None) != 1:
            return None
        scores, fill = sides[fills.index(None)], fills[1 - fills.index(None)] or 0
        is_smaller = math.prod(shape_of(mask)) < math.prod(shape_of(scores))
        is_product = isinstance(unconverted(scores).owner, graph.ContractOp)
        if not (fill <= _ABSORBING and is_smaller and is_product):
            return None
        fill = fill if math.isinf(fill) else max(fill, _LEAST_BF16)
        numbers = (build.constant(0 if n is None else fill, shape_of(mask), "bf16") for n in fills)
        bias = build.convert(build.map("select", mask, *numbers), dtype_of(scores))
        return build.map("add", scores, build.view(bias, access))

    def _deferred(self, op: graph.ContractOp, side: int) -> SSAValue | None:
        build, operand, space = self.build, op.operands[side], regroup.space_of(op)
        found = softmax_of(start := unconverted(operand))
        if not (found and start.has_one_use() and operand.has_one_use()):
            return None
        terms, dims, shape, own = found.terms, found.dims, shape_of(op.result), space.operands[side]
        kept = [dim for position, dim in enumerate(own) if position not in dims]
        if not set(kept) <= set(space.result) or math.prod(shape) > math.prod(shape_of(operand)):
            return None
        if any(own[position] in space.result for position in dims):
            return None
        count = math.prod(shape_of(terms)[dim] for dim in dims)
        scale = 1 if self.fast else 2.0 ** -(count - 1).bit_length()
        terms = terms if self.fast else build.map("mul", terms, scale)
        total = build.reduce("add", build.convert(terms, "f32"), dims)
        total = build.map("max", total, scale) if found.has_floors else total
        loses_bits = self.lossy and not side and op.result not in self.precise
        narrow = "bf16" if dtype_of(start) == "bf16" or loses_bits else dtype_of(operand)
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
