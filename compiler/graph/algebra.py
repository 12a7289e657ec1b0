"""One form for masks, powers, quotients and dot products. Each holds to within rounding."""

import math
from itertools import permutations

import numpy as np
from xdsl.ir import Operation, SSAValue

from ttc.compiler.frontend import folding
from ttc.compiler.graph import indexing, regroup
from ttc.compiler.graph.builder import Builder, access_of, identity, number_of, operands_of
from ttc.dialects import elements, graph
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Access, Expr, unproven

BOUNDS = {"ge": (1, 0), "gt": (1, 1), "le": (-1, 0), "lt": (-1, 1)}
"""A comparison holds where `(a - b) * sign - gap` is not negative."""
_KEEPS_SIGN = ("add", "mul", "div", "convert")
_DEPTH = 8


def _index_of(value: SSAValue) -> Expr | None:
    if isinstance(op := value.owner, graph.IotaOp):
        return op.access.data.at(identity(shape_of(value)).index)[0][0]
    number = number_of(value) if dtype_of(value) == "i32" else None
    return None if number is None else Expr(int(number))


def guard_of(value: SSAValue) -> tuple[Expr, ...]:
    """The conditions on its place under which `value` is true, if it is such a mask."""
    op = value.owner
    if not isinstance(op, graph.ViewOp) or op.indices or dtype_of(value) != "i1":
        return ()
    is_mask = number_of(op.source) == 1 and op.fill and op.fill.data == "0"
    return op.access.data.at(identity(shape_of(value)).index)[1] if is_mask else ()


def _mask(build: Builder, like: SSAValue, *guard: Expr) -> SSAValue:
    access = Access(identity(shape_of(like)).domain, (), unproven(guard))
    return build.view(build.constant(1, (), "i1"), access, "0")


def _of_indices(build: Builder, op: graph.MapOp) -> SSAValue | None:
    """Arithmetic on places is an index expression, which a kernel works out once for a tile."""
    fn, (a, b) = op.fn.data, map(_index_of, op.args)
    if a is None or b is None:
        guards = list(map(guard_of, op.args))
        return _mask(build, op.result, *sum(guards, ())) if fn == "and" and all(guards) else None
    if fn in BOUNDS:
        sign, gap = BOUNDS[fn]
        bound = (a - b) * sign - gap
        return _mask(build, op.result, bound) if bound.is_i32 else None
    product = None if a.terms and b.terms else a * b.constant if a.terms else b * a.constant
    index = {"add": a + b, "sub": a - b, "mul": product}.get(fn)
    domain = identity(shape_of(op.result)).domain
    return build.iota(Access(domain, (index,))) if index is not None and index.is_i32 else None


def _is_below(build: Builder, x: SSAValue, end: int) -> SSAValue:
    return build.map("lt", build.map("bitcast", x, dtype="ui32"), end, dtype="i1")


def _in_range(build: Builder, op: graph.MapOp) -> SSAValue | None:
    """`0 <= x < n` is one unsigned comparison, even where a negative `x` counts from the end."""
    for low, high in permutations(op.args if op.fn.data == "and" else (), 2):
        first, last = operands_of(low, "ge"), operands_of(high, "le") or operands_of(high, "lt")
        if not (first and last and first[0] is last[0] and dtype_of(x := first[0]) == "i32"):
            continue
        end = (number_of(last[1]) or 0) + bool(operands_of(high, "le"))
        if number_of(first[1]) != 0 or number_of(last[1]) is None or not 0 < end < 1 << 30:
            continue
        match operands_of(x, "select"):
            case [test, moved, kept] if (sides := operands_of(test, "lt")) and (
                terms := operands_of(moved, "add")
            ):
                numbers = number_of(sides[1]), number_of(terms[1])
                if sides[0] is terms[0] is kept and numbers == (0, end):
                    x, end = moved, 2 * end
        return _is_below(build, x, int(end))
    return None


def _select(build: Builder, test: SSAValue, yes: SSAValue, no: SSAValue) -> SSAValue | None:
    if (known := number_of(test)) is not None:
        return yes if known else no
    if dtype_of(yes) == "i1" and (number_of(yes), number_of(no)) == (1, 0):
        return test
    hides = number_of(yes) is not None and (
        number_of(no) is None or number_of(yes) == -math.inf != number_of(no)
    )
    if len(guard := guard_of(test)) == 1 and hides:
        return build.map("select", _mask(build, test, -1 - guard[0]), no, yes)
    return None


def repeated(value: SSAValue) -> tuple[SSAValue, Access]:
    """The tensor that `value` is a view of, and how."""
    op = value.owner
    if isinstance(op, graph.ViewOp) and not (op.indices or op.access.data.guard):
        return op.source, op.access.data
    return value, identity(shape_of(value))


def _quotient(build: Builder, a: SSAValue, b: SSAValue) -> SSAValue | None:
    divisor, access = repeated(b)
    if root := operands_of(divisor, "sqrt"):
        inverse = build.view(build.map("rsqrt", *root), access)
        return inverse if number_of(a) == 1 else build.map("mul", a, inverse)
    number = number_of(b) or math.nan
    is_exact = abs(math.frexp(number)[0]) == 0.5 and 2.0**-100 < abs(number) < 2.0**100
    return build.map("mul", a, 1 / number) if is_exact else None


def _is_unsigned(value: SSAValue, depth: int) -> bool:
    """Whether it is made of squares and positive numbers, as a variance is."""
    if dtype_of(value) not in elements.FLOATS:
        return False
    if (number := number_of(value)) is not None:
        return number > 0
    if len(set(operands_of(value, "mul"))) == 1:
        return True
    if not isinstance(op := value.owner, graph.MapOp | graph.ReduceOp) or not depth:
        return False
    return op.fn.data in _KEEPS_SIGN and all(_is_unsigned(x, depth - 1) for x in op.operands)


def has_windows(value: SSAValue) -> bool:
    parts = view.access.data.index if isinstance(view := value.owner, graph.ViewOp) else ()
    return any(indexing.overlaps(part) for part in parts)


def _contraction(build: Builder, op: graph.ContractOp) -> SSAValue | None:
    space, dtype = regroup.space_of(op), dtype_of(op.result)
    own, other = space.operands
    is_depthwise = has_windows(op.lhs) and not set(other).isdisjoint(space.result)
    if len(own) == len(space.shape) and (len(other) == len(own) or is_depthwise):
        # With no columns of its own, and no rows but taps, it is no work for the matrix unit.
        left = tuple((regroup.Digit(dim, 1, space.shape[dim]),) for dim in own)
        spread = access_of(shape_of(op.lhs), lambda at: [at[own.index(dim)] for dim in other])
        sides = op.lhs, build.view(op.rhs, spread)
        terms = build.map("mul", *(build.convert(side, "f32") for side in sides))
        summed = [n for n, dim in enumerate(own) if dim not in space.result]
        total = build.convert(build.reduce("add", terms, summed), dtype)
        kept = regroup.projected(left, space.result)
        return build.view(total, regroup.from_groups(kept, shape_of(op.result)))
    operands = [unwidened(value) for value in op.operands]
    return build.add(type(op), operands, shape_of(op.result), dtype, spec=op.spec)


def _of_choices(build: Builder, op: graph.MapOp) -> SSAValue | None:
    """Exact arithmetic on a choice between two numbers is a choice between two others."""
    chosen = [arg for arg in op.args if number_of(arg) is None]
    if len(chosen) != 1 or op.fn.data not in ("add", "sub", "mul", "neg"):
        return None
    test, *sides = operands_of(chosen[0], "select") or operands_of(chosen[0], "convert") or chosen
    choices = [number_of(side) for side in sides] or [1, 0]
    if dtype_of(test) != "i1" or None in choices or dtype_of(op.result) != "f32":
        return None
    results = []
    for choice in choices:
        numbers = (np.float32(choice if arg is chosen[0] else number_of(arg)) for arg in op.args)
        with np.errstate(all="ignore"):
            results.append(float(folding.EXACT[op.fn.data](*numbers)))
    if not all(map(math.isfinite, results)):
        return None
    return build.map("select", test, *(build.constant(x, shape_of(test), "f32") for x in results))


def _of_one_hot(build: Builder, op: graph.ReduceOp) -> SSAValue | None:
    """A sum of a number at a label's position, and of zeros, is that number if there is one."""
    test, *sides = operands_of(op.source, "select") or [op.source]
    if op.fn.data != "add" or len(op.dims) != 1 or not sides or number_of(sides[1]) != 0:
        return None
    whole, [dim] = identity(shape_of(op.source)), op.dims
    kept = whole.index[:dim] + whole.index[dim + 1 :]
    for labels, positions in permutations(operands_of(test, "eq"), 2):
        labels, access = repeated(labels)
        is_one_hot = _index_of(positions) == whole.index[dim] and access.index == kept
        if (
            is_one_hot
            and shape_of(labels) == shape_of(op.result)
            and (number := number_of(sides[0])) is not None
        ):
            size, shape, dtype = whole.domain[dim].extent, shape_of(labels), dtype_of(op.result)
            numbers = (build.constant(n, shape, dtype) for n in (number, 0))
            return build.map("select", _is_below(build, labels, size), *numbers)
    return None


def _reduction(build: Builder, op: graph.ReduceOp) -> SSAValue | None:
    inner, narrow = op.source.owner, unwidened(op.source)
    if op.fn.data != "add" and narrow is not op.source and has_windows(narrow):
        return build.convert(build.reduce(op.fn.data, narrow, op.dims), "f32")
    if op.fn.data == "add" and (negated := operands_of(op.source, "neg")):
        # Subtracting from zero gives a sum of zeros the sign that it had.
        total = build.reduce("add", negated[0], op.dims)
        return build.map("sub", build.constant(0, shape_of(total), dtype_of(total)), total)
    if not (isinstance(inner, graph.ReduceOp) and inner.fn == op.fn and op.source.has_one_use()):
        return None
    kept = regroup.space_of(inner).result
    return build.reduce(
        op.fn.data, inner.source, sorted([*inner.dims, *(kept[d] for d in op.dims)])
    )


def _padded(build: Builder, op: graph.ViewOp) -> SSAValue | None:
    """bf16 is padded before it is widened, so that a load can write the fill."""
    narrow = unwidened(op.source)
    if narrow is op.source or op.fill is None or elements.to_bits(op.fill.data, "f32") & 0xFFFF:
        return None
    fill = elements.from_bits(elements.to_bits(op.fill.data, "f32") >> 16, "bf16")
    return build.convert(build.view(narrow, op.access.data, fill, op.indices), "f32")


def unwidened(value: SSAValue) -> SSAValue:
    source = operands_of(value, "convert")
    return (
        source[0] if source and (dtype_of(*source), dtype_of(value)) == ("bf16", "f32") else value
    )


def simplified(build: Builder, op: Operation) -> SSAValue | None:
    if isinstance(op, graph.ContractOp) and 1 not in shape_of(op.lhs):
        return _contraction(build, op)
    if isinstance(op, graph.ReduceOp):
        return _reduction(build, op) or _of_one_hot(build, op)
    if not isinstance(op, graph.MapOp):
        return _padded(build, op) if isinstance(op, graph.ViewOp) else None
    fn, x = op.fn.data, op.args[0]
    if fn == "convert" and dtype_of(op.result) == "bf16" and unwidened(x) is not x:
        return unwidened(x)
    if fn == "select":
        return _select(build, *op.args)
    if dtype_of(x) not in elements.FLOATS:
        return _of_indices(build, op) or _in_range(build, op) if len(op.args) == 2 else None
    if fn == "pow" and number_of(op.args[1]) == 2:
        return build.map("mul", x, x)
    # The two differ at -0 and -inf.
    if fn == "pow" and number_of(op.args[1]) == -0.5 and _is_unsigned(x, _DEPTH):
        return build.map("rsqrt", x)
    return _quotient(build, *op.args) if fn == "div" else _of_choices(build, op)
