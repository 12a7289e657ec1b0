"""One form for the gradient of a softmax `p = e / l`, given the gradient `g` of `p`.

    e * (g / l - sum(g * l**-2 * e))   =>   p * (g - sum(p * g))
    p * g - p * sum(p * g)             =>   p * (g - sum(p * g))

It then needs only `p`, which attention's other gradients read too. Where it reaches the results
through bf16, it reads `p` as bf16. The sum is then divided by that of the rounded `p`, so that
whatever all of `g` has in common still cancels.
"""

from collections.abc import Iterator

from xdsl.ir import Operation, SSAValue

from ttc.compiler import remarks
from ttc.compiler.graph import accuracy
from ttc.compiler.graph.algebra import repeated, unwidened
from ttc.compiler.graph.builder import Builder, number_of, operands_of
from ttc.compiler.graph.softmax import Softmax, along, of_terms, softmax_of, unconverted
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of, shape_of


def _pairs(value: SSAValue, fn: str) -> Iterator[tuple[SSAValue, SSAValue]]:
    if args := operands_of(value, fn):
        yield from ((args[0], args[1]), (args[1], args[0]))


def _other(value: SSAValue, factor: SSAValue) -> SSAValue | None:
    return next((a for a, b in _pairs(value, "mul") if b is factor), None)


def _signed(value: SSAValue, sign: int) -> tuple[SSAValue, int]:
    negated = operands_of(value := unconverted(value), "neg")
    if (sides := operands_of(value, "sub")) and number_of(sides[0]) == 0:
        negated = sides[1:]
    return _signed(negated[0], -sign) if negated else (value, sign)


def _differences(value: SSAValue) -> Iterator[tuple[SSAValue, SSAValue, int]]:
    """The two terms of a sum, and the sign of the second."""
    yield from ((a, b, 1) for a, b in _pairs(value, "add"))
    if args := operands_of(value, "sub"):
        yield args[0], args[1], -1


def _subtracted(value: SSAValue, sign: int, dims: list[int]) -> SSAValue | None:
    """The `x` for which `value * sign` repeats `-sum(x)` along `dims`."""
    value, sign = _signed(value, sign)
    total, access = repeated(value)
    total, sign = _signed(total, sign)
    if not isinstance(op := total.owner, graph.ReduceOp) or (op.fn.data, op.dims) != ("add", dims):
        return None
    terms, sign = _signed(op.source, sign)
    is_along = shape_of(terms) == shape_of(value) and access == along(shape_of(value), dims)
    return terms if is_along and sign < 0 else None


def _is_inverse_square(value: SSAValue, of: SSAValue) -> bool:
    (inverse, access), (total, given) = repeated(value), repeated(of)
    match operands_of(inverse, "div"):
        case [one, square] if number_of(one) == 1 and access == given:
            return _other(square, total) is total
    return False


class Gradients:
    def __init__(self, build: Builder, exact: bool, lossy: bool) -> None:
        self.build, self.exact, self.lossy = build, exact, lossy
        self.precise = accuracy.precise(build.block)
        self.narrow: set[SSAValue] = set()
        """The gradients that read bf16."""

    def visit(self, op: Operation) -> SSAValue | None:
        if isinstance(op, graph.ContractOp) and self.lossy and op.result not in self.precise:
            # The product loses more than that.
            rounded = (
                self.build.convert(x, "bf16") if self._is_narrow(x) else x for x in op.operands
            )
            op.operands = list(rounded)
        if not isinstance(op, graph.MapOp) or dtype_of(op.result) not in ("bf16", "f32"):
            return None
        return self._of_quotient(op.result) or self._of_products(op.result)

    def _is_narrow(self, value: SSAValue) -> bool:
        """Whether it is such a gradient, but for a mask or a scale."""
        while value not in self.narrow:
            args = operands_of(value, "select")[1:] or operands_of(value, "mul")
            if len(varying := [arg for arg in args if number_of(arg) is None]) != 1:
                return False
            [value] = varying
        return True

    def _of_quotient(self, value: SSAValue) -> SSAValue | None:
        for terms, factor in _pairs(value, "mul"):
            for quotient, rest, sign in _differences(factor):
                if not (args := operands_of(quotient, "div")):
                    continue
                given, total = args
                found = of_terms(terms, repeated(total)[0], total)
                summed = found and _subtracted(rest, sign, found.dims)
                scaled = summed and _other(summed, terms)
                weight = scaled and _other(scaled, given)
                if found and weight and _is_inverse_square(weight, total):
                    return self._built(value, self.build.map("div", terms, total), given, found)
        return None

    def _of_products(self, value: SSAValue) -> SSAValue | None:
        for first, second, sign in _differences(value):
            for shares, given in _pairs(first, "mul"):
                found, rest = softmax_of(shares), _other(second, shares)
                if found and rest and _subtracted(rest, sign, found.dims) is first:
                    return self._built(value, shares, given, found)
        for shares, factor in _pairs(value, "mul"):
            found = softmax_of(shares)
            for given, rest, sign in _differences(factor) if found else ():
                summed = found and _subtracted(rest, sign, found.dims)
                if found and summed and _other(summed, shares) is given:
                    return self._built(value, shares, given, found)
        return None

    def _built(self, old: SSAValue, shares: SSAValue, given: SSAValue, found: Softmax) -> SSAValue:
        build, dims = self.build, found.dims
        is_attention = isinstance(unwidened(given).owner, graph.ContractOp)
        narrows = is_attention and not (self.exact or old in self.precise)
        shares = build.convert(shares, "bf16") if narrows else shares
        is_rounded = dtype_of(shares) == "bf16"
        shares, given = build.convert(shares, "f32"), build.convert(given, "f32")
        mean = build.reduce("add", build.map("mul", shares, given), dims)
        if is_rounded:
            # The sum is near 1, or else 0.
            total = build.reduce("add", shares, dims)
            total = build.map("max", total, 0.5) if found.has_floors else total
            one = build.constant(1, shape_of(total), "f32")
            mean = build.map("mul", mean, build.map("div", one, total))
        rest = build.map("sub", given, build.view(mean, along(shape_of(old), dims)))
        new = build.convert(build.map("mul", shares, rest), dtype_of(old))
        if narrows:
            self.narrow.add(new)
        assert isinstance(old.owner, Operation)
        remarks.add(old.owner, "the gradient of a softmax reads only its result")
        return new
