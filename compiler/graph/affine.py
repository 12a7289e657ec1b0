"""Moves constant scales and shifts into the weights of a product, as for a batch norm.

    (contract(x, w) - m) * s + b     =>   contract(x, w * s) + (b - m * s)
    contract(norm(x) * g + b, w)     =>   contract(norm(x), g * w) + contract(b, w)

Each holds to within the rounding of the new weights, while those are finite. So that this adds no
more error than the source has, they must be f32, or else the source must round the product, or its
other operand, to bf16. A number that could take them out of range stays where it is. A shift leaves
a sum only if its terms are normalised and centred, since it may otherwise be what centres them.
"""

from xdsl.ir import Operation, SSAValue

from ttc.compiler import remarks
from ttc.compiler.graph import regroup
from ttc.compiler.graph.algebra import has_windows, repeated, unwidened
from ttc.compiler.graph.builder import Builder, access_of, function_of, number_of, operands_of
from ttc.compiler.graph.constants import Constants, sources
from ttc.compiler.graph.indexing import is_plain
from ttc.compiler.graph.softmax import unconverted
from ttc.dialects import graph
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Expr, variables

_FLOATS = ("bf16", "f32")
_DEPTH = 8
_LARGEST_FACTOR = 2.0**64


def _varying(value: SSAValue) -> set[int]:
    """The dimensions along which a constant may differ."""
    todo, seen, dims = [value], {value}, set[int]()
    for each in todo:
        if isinstance(op := each.owner, graph.MapOp):
            todo += set(op.args) - seen
            seen.update(op.args)
        elif number_of(each) is None:
            access = repeated(each)[1]
            dims |= {n for n, dim in enumerate(access.domain) if dim.key in variables(access.index)}
    return dims


class Affine:
    def __init__(self, build: Builder) -> None:
        self.build, self.constants = build, Constants()

    def fold(self) -> bool:
        """Return whether anything changed."""
        made: list[SSAValue | None] = []

        def visit(op: Operation) -> SSAValue | None:
            made.append(self._visit(op))
            return made[-1]

        self.build.rewrite(visit, erases=True)
        return any(made)

    def _visit(self, op: Operation) -> SSAValue | None:
        if isinstance(op, graph.ContractOp):
            return self._of_operand(op)
        if not isinstance(op, graph.MapOp) or not (found := self._beside_constant(op.result)):
            return None
        fn, x, constant = found
        if fn in ("add", "sub"):
            return self._shifted(x, self._signed(fn, constant), _DEPTH)
        if _is_extreme(constant):
            return None
        factor = self._wide(constant)
        factor = self.build.map("div", self._like(1, factor), factor) if fn == "div" else factor
        return self._scaled(x, factor) if self._takes(x, _varying(factor), _DEPTH) else None

    def _beside_constant(self, value: SSAValue) -> tuple[str, SSAValue, SSAValue] | None:
        """The function, the `x` and the `c` of `x + c`, `x - c`, `x * c` or `x / c`."""
        fn = function_of(value)
        if fn not in ("add", "sub", "mul", "div") or dtype_of(value) not in _FLOATS:
            return None
        a, b = operands_of(value, fn)
        a, b = (b, a) if fn in ("add", "mul") and a in self.constants else (a, b)
        return (fn, a, b) if b in self.constants and a not in self.constants else None

    def _wide(self, constant: SSAValue) -> SSAValue:
        if (number := number_of(constant)) is not None:
            return self._like(number, constant)
        return self.build.convert(unconverted(constant), "f32")

    def _like(self, number: float, value: SSAValue) -> SSAValue:
        return self.build.constant(number, shape_of(value), "f32")

    def _signed(self, fn: str, constant: SSAValue) -> SSAValue:
        return self.build.map("neg", self._wide(constant)) if fn == "sub" else self._wide(constant)

    def _added(self, x: SSAValue, constant: SSAValue) -> SSAValue:
        return self.build.map("add", x, self.build.convert(constant, dtype_of(x)))

    def _weight(self, op: object) -> int | None:
        """The operand of a product that is a weight which nothing else uses."""
        if not isinstance(op, graph.ContractOp) or op.result in self.constants:
            return None
        for side, value in enumerate(op.operands):
            if value in self.constants and value.has_one_use():
                source = repeated(unconverted(value))[0]
                made = (each for each in sources(value) if isinstance(each, graph.WeightOp))
                if source.has_one_use() and any(made):
                    return side
        return None

    def _taps(self, op: graph.ReduceOp) -> tuple[SSAValue, SSAValue] | None:
        """The windows and the kernel of a depthwise convolution of bf16."""
        found = self._beside_constant(op.source) if op.source.has_one_use() else None
        if op.fn.data != "add" or not found or found[0] != "mul":
            return None
        windows, kernel = (unwidened(x) for x in (found[1], repeated(found[2])[0]))
        is_bf16 = dtype_of(windows) == dtype_of(kernel) == "bf16"
        return found[1:] if is_bf16 and has_windows(windows) else None

    def _shifted(self, x: SSAValue, shift: SSAValue, depth: int) -> SSAValue | None:
        """`x + shift`, if `x` is a product that has a bias already."""
        if not (x.has_one_use() and depth):
            return None
        if (source := operands_of(x, "convert")) and dtype_of(*source) in _FLOATS:
            inner = self._shifted(source[0], shift, depth - 1)
            return inner and self.build.convert(inner, dtype_of(x))
        match self._beside_constant(x):
            case ("add" | "sub" as fn, product, bias):
                op = unconverted(product).owner
                if isinstance(op, graph.ContractOp) or (
                    isinstance(op, graph.ReduceOp) and self._taps(op)
                ):
                    total = self.build.map("add", self._signed(fn, bias), shift)
                    return self._added(product, total)
        return None

    def _takes(self, x: SSAValue, dims: set[int], depth: int) -> bool:
        """Whether weights can take a factor of `x` that varies along `dims`."""
        op = x.owner
        if not (x.has_one_use() and depth) or dtype_of(x) not in _FLOATS:
            return False
        if isinstance(op, graph.ContractOp) and (side := self._weight(op)) is not None:
            space, rounds = regroup.space_of(op), dtype_of(x) == "bf16"
            own = {space.result[dim] for dim in dims} <= set(space.operands[side])
            return own and (rounds or dtype_of(op.operands[side]) == "f32")
        if isinstance(op, graph.ReduceOp) and (taps := self._taps(op)):
            kept = regroup.space_of(op).result
            return {kept[dim] for dim in dims} <= _varying(taps[1])
        if isinstance(op, graph.ViewOp):
            return not dims and repeated(x)[0] is not x and self._takes(op.source, dims, depth - 1)
        found = self._beside_constant(x)
        sides = found[1:2] if found and found[0] in ("add", "sub") else operands_of(x, "convert")
        return any(self._takes(side, dims, depth - 1) for side in sides)

    def _scaled(self, x: SSAValue, factor: SSAValue) -> SSAValue:
        build, op = self.build, x.owner
        if isinstance(op, graph.ContractOp):
            side = self._weight(op)
            assert side is not None
            remarks.add(op, "a constant factor is folded into its weights")
            result = regroup.space_of(op).result
            return self._product(
                op, side, op.operands[1 - side], self._times(op, side, factor, result)
            )
        if isinstance(op, graph.ReduceOp) and (taps := self._taps(op)):
            kept = regroup.space_of(op).result
            spread = access_of(shape_of(op.source), lambda at: [at[dim] for dim in kept])
            kernel = build.map("mul", self._wide(taps[1]), build.view_through_maps(factor, spread))
            kernel = build.convert(build.convert(kernel, "bf16"), dtype_of(x))
            return build.reduce("add", build.map("mul", taps[0], kernel), op.dims)
        if isinstance(op, graph.ViewOp):
            spread = access_of(shape_of(op.source), lambda _: [Expr()] * len(shape_of(x)))
            return build.view_like(op, self._scaled(op.source, build.view(factor, spread)))
        if found := self._beside_constant(x):
            fn, product, bias = found
            shift = build.map("mul", self._signed(fn, bias), factor)
            return self._added(self._scaled(product, factor), shift)
        (source,) = operands_of(x, "convert")
        return build.convert(self._scaled(source, factor), dtype_of(x))

    def _times(
        self, op: graph.ContractOp, side: int, factor: SSAValue, dims: tuple[int, ...]
    ) -> SSAValue:
        """That operand, times a factor which has `dims` and varies only along the operand's."""
        weight, own = op.operands[side], regroup.space_of(op).operands[side]
        spread = access_of(
            shape_of(weight), lambda at: [at[own.index(d)] if d in own else Expr() for d in dims]
        )
        # Through its maps, so that none is ever as large as the product.
        scaled = self.build.map(
            "mul", self._wide(weight), self.build.view_through_maps(factor, spread)
        )
        return self.build.convert(scaled, dtype_of(weight))

    def _product(self, op: graph.ContractOp, side: int, x: SSAValue, weight: SSAValue) -> SSAValue:
        operands, result = [x, weight] if side else [weight, x], op.result
        new = self.build.add(type(op), operands, shape_of(result), dtype_of(result), spec=op.spec)
        assert isinstance(new.owner, Operation)
        new.owner.location = op.location
        return new

    def _of_operand(self, op: graph.ContractOp) -> SSAValue | None:
        if (side := self._weight(op)) is None:
            return None
        build, space = self.build, regroup.space_of(op)
        value, access = repeated(op.operands[1 - side])
        dtype, own, shift = dtype_of(value), space.operands[1 - side], None
        if not is_plain(access.index) or not self._only_multiplied(value):
            return None
        value = next((x for x in operands_of(value, "convert") if x.has_one_use()), value)
        found = self._beside_constant(value)
        if found and found[0] == "add" and found[1].has_one_use():
            shift, found = found[2], self._beside_constant(found[1])
        if not found or found[0] != "mul" or not _is_normalised(found[1]):
            return None
        _, x, factor = found
        if _is_extreme(factor) or (shift and not self._is_centred(x)):
            return None
        constants = [
            build.view_through_maps(self._wide(each), access) for each in (factor, shift) if each
        ]
        summed = {n for n, dim in enumerate(own) if dim not in space.result}
        is_rounded = dtype == "bf16" or dtype_of(op.operands[side]) == "f32"
        if not (is_rounded and all(_varying(each) <= summed for each in constants)):
            return None
        remarks.add(op, "the scale and the shift of a norm are folded into its weights")
        x = build.view(build.convert(x, dtype), access)
        product = self._product(op, side, x, self._times(op, side, constants[0], own))
        if shift is None:
            return product
        weights = space.operands[side]
        terms = self._times(op, side, constants[1], own)
        over = [n for n, dim in enumerate(weights) if dim not in space.result]
        kept = [space.result.index(dim) for dim in weights if dim in space.result]
        spread = access_of(shape_of(product), lambda at: [at[n] for n in kept])
        return self._added(
            product, build.view(build.reduce("add", self._wide(terms), over), spread)
        )

    def _is_centred(self, normalised: SSAValue) -> bool:
        """By a difference, or else by being scaled with statistics of its own."""
        factors = _factors(normalised)
        has_own = not any(factor in self.constants for factor in factors)
        return has_own or any(function_of(factor) == "sub" for factor in factors)

    def _only_multiplied(self, value: SSAValue) -> bool:
        return all(
            self._weight(op) is not None
            or (isinstance(op, graph.ViewOp) and self._only_multiplied(op.result))
            for op in (use.operation for use in value.uses)
        )


def _is_extreme(factor: SSAValue) -> bool:
    """Whether it is a number far from 1, as zero, infinity and NaN are."""
    number = number_of(factor)
    return number is not None and not 1 / _LARGEST_FACTOR < abs(number) < _LARGEST_FACTOR


def _factors(value: SSAValue) -> list[SSAValue]:
    return [unconverted(repeated(x)[0]) for x in operands_of(unconverted(value), "mul")]


def _is_normalised(value: SSAValue) -> bool:
    return any(function_of(factor) == "rsqrt" for factor in _factors(value))
