"""Matrix products."""

import functools
import itertools
import math
import re
from collections.abc import Sequence
from string import ascii_letters
from typing import Any

from ttc.compiler.frontend import builder, dtypes, mlir, values
from ttc.compiler.frontend.builder import Node, point
from ttc.compiler.frontend.dtypes import I32, DType
from ttc.compiler.frontend.ops import small_matrices
from ttc.compiler.frontend.ops.reduction import reduce
from ttc.compiler.frontend.ops.scanning import running_sum
from ttc.compiler.frontend.rules import Source, read_types, rule
from ttc.compiler.frontend.values import Value
from ttc.dialects.graph import Shape
from ttc.runtime.errors import UnsupportedError

# At its lowest fidelity the matrix unit keeps 5 bits of an operand, and at the next 7. It adds
# products 10 bits below the largest one's exponent. Products of such digits lose nothing, nor do
# those of a digit and a signed byte at that next fidelity, nor their sums up to 2^24.
_DIGIT_BITS = 4
_EXACT_SUMS = 2**24
_LONGEST_DIGIT_SUM = _EXACT_SUMS >> 2 * _DIGIT_BITS
_LONGEST_BYTE_SUM = _EXACT_SUMS >> _DIGIT_BITS + 7
_LEAST_DIGIT_PRODUCTS = 2**20
_LEAST_DIGIT_USES = 8


def einsum(spec: str, x: Value, y: Value, dtype: DType, exact: bool = True) -> Value:
    """A sum of products. Unless it must be `exact`, floats go to the matrix unit."""
    if dtype.kind == "complex":
        x, y = x.to(dtype), y.to(dtype)
        (rr, ri), (ir, ii) = (
            [einsum(spec, a, b, dtype.real, exact) for b in (y.real, y.imag)]
            for a in (x.real, x.imag)
        )
        return values.make_complex(rr - ii, ri + ir)
    left, right, out = re.split(",|->", spec)
    sizes = dict(zip(left + right, x.shape + y.shape, strict=True))
    summed = [letter for letter in sizes if letter not in out]
    storage_types = {x.dtype.storage_type, y.dtype.storage_type, dtype.storage_type}
    if not exact and storage_types <= {"bf16", "f32"} and math.prod(sizes[c] for c in summed) > 1:
        operand = x.dtype.storage_type if x.dtype.storage_type == y.dtype.storage_type else "f32"
        lhs, rhs = (side.parts[0].to(operand) for side in (x, y))
        shape = tuple(sizes[letter] for letter in out)
        is_plain = _is_plain(left, right, out) and 0 not in sizes.values()
        if is_plain and (small := small_matrices.product((left, right, out), sizes, lhs, rhs)):
            return Value.of(small).to(dtype)
        return Value.of(builder.contract(spec, lhs, rhs, shape, dtype.storage_type)).to(dtype)
    if _suits_digits(x, y, dtype, (left, right, out), sizes):
        shape, length = tuple(sizes[c] for c in out), math.prod(sizes[c] for c in summed)
        return _by_digits(spec, x, y, shape, length, dtypes.widened(dtype)).to(dtype)
    # The last dimension is the one that tiles are read along, so it stays last in an operand.
    inner = [c for c in summed if c in left[-1:] + right[-1:] and sizes[c] > 1]
    order = [*(letter for letter in summed if letter not in inner), *out, *inner]
    wide = dtypes.widened(x.dtype if x.dtype.bits > dtype.bits else dtype)
    x, y = (
        side.to(wide).broadcast([sizes[c] for c in order], [order.index(c) for c in letters])
        for side, letters in ((x, left), (y, right))
    )
    return reduce("add", x * y, [order.index(letter) for letter in summed]).to(dtype)


def _suits_digits(
    x: Value, y: Value, dtype: DType, letters: Sequence[str], sizes: dict[str, int]
) -> bool:
    """Whether a product of small integers is exact on the matrix unit, and pays for its digits."""
    if not all(t.is_integer for t in (x.dtype, y.dtype, dtype)) or not _is_plain(*letters):
        return False
    length = math.prod(size for letter, size in sizes.items() if letter not in letters[2])
    fits = max(x.dtype.bits, y.dtype.bits) <= 2 * _DIGIT_BITS and length <= _LONGEST_DIGIT_SUM
    least = max(_LEAST_DIGIT_PRODUCTS, _LEAST_DIGIT_USES * max(x.size, y.size))
    return fits and length > 1 and math.prod(sizes.values()) >= least


def _digits(x: Value, is_whole: bool) -> list[Node]:
    """Numbers that add up to `x`, as bf16. The highest digit has the sign, and keeps its place."""
    word, low = x.node.to("i32"), 2**_DIGIT_BITS - 1
    digits = [word] if is_whole or x.dtype.bits <= _DIGIT_BITS else [word & low, word & ~low]
    return [digit.to("f32").to("bf16") for digit in digits]


def _by_digits(spec: str, x: Value, y: Value, shape: Shape, length: int, dtype: DType) -> Value:
    takes_bytes = length <= _LONGEST_BYTE_SUM and builder.current().fidelity != "lofi"
    bytes_ = [n for n, side in enumerate((x, y)) if side.dtype.name == "int8" and takes_bytes]
    whole = max(bytes_, key=lambda n: (x, y)[n].size, default=None)
    pairs = itertools.product(_digits(x, whole == 0), _digits(y, whole == 1))
    parts = [builder.contract(spec, a, b, shape, "f32") for a, b in pairs]
    largest = length * math.prod(max(map(abs, side.dtype.limits)) for side in (x, y))
    if len(parts) == 2 and largest <= _EXACT_SUMS:
        parts = [parts[0] + parts[1]]
    word = "i32" if "int" in (x.dtype.kind, y.dtype.kind) else "ui32"
    return functools.reduce(Value.__add__, (Value.of(part.to(word)).to(dtype) for part in parts))


def _is_plain(left: str, right: str, out: str) -> bool:
    """Whether no operand repeats a letter, and both have each one that is summed."""
    return len({*left}) + len({*right}) == len(left + right) and {*left} ^ {*right} <= {*out}


def is_exact(op: Source) -> bool:
    """Whether the op, or the whole model, asks for more bits than the matrix unit keeps."""
    asks = "precision_config" in op and "HIGH" in str(op["precision_config"])
    return asks or builder.current().precision == "highest"


def _by_algorithm(op: Source, spec: str, x: Value, y: Value) -> Value:
    """Operands are rounded as the algorithm says. Sums are at least as accurate as it says."""
    algorithm = mlir.stablehlo.DotAlgorithm(op["algorithm"])
    names = str(algorithm.lhs_precision_type), str(algorithm.rhs_precision_type)
    counts = algorithm.lhs_component_count, algorithm.rhs_component_count
    in_parts = max(*counts, algorithm.num_primitive_operations) > 1
    exact = is_exact(op) or in_parts or not {"f32", "f64"}.isdisjoint(names)
    if op.dtype.kind != "float":
        return einsum(spec, x, y, op.dtype, exact)
    if not in_parts:
        # tf32 is no tensor's type, and is what the matrix unit keeps anyway.
        x, y = (
            side.to(dtypes.BY_MLIR.get(name, side.dtype))
            for side, name in zip((x, y), names, strict=True)
        )
    total = dtypes.BY_MLIR["f64"] if str(algorithm.accumulation_type) == "f64" else op.dtype
    return einsum(spec, x, y, total, exact).to(op.dtype)


def _letters(x: Value, y: Value) -> tuple[list[str], list[str]]:
    if x.rank + y.rank > len(ascii_letters):
        raise UnsupportedError(f"the operands have more than {len(ascii_letters)} dimensions")
    return list(ascii_letters[: x.rank]), list(ascii_letters[x.rank : x.rank + y.rank])


def _spec(dims: Any, x: Value, y: Value) -> str:
    """A `dot_general` as an einsum."""
    left, right = _letters(x, y)
    ours = dims.lhs_batching_dimensions + dims.lhs_contracting_dimensions
    theirs = dims.rhs_batching_dimensions + dims.rhs_contracting_dimensions
    for dim, paired in zip(ours, theirs, strict=True):
        right[paired] = left[dim]
    out = [left[dim] for dim in dims.lhs_batching_dimensions]
    out += [letter for letter in left + right if (letter in left) != (letter in right)]
    return f"{''.join(left)},{''.join(right)}->{''.join(out)}"


def _unwidened(op: Source, position: int, x: Value) -> Value:
    """That operand in its old type, if it is a small integer that was widened to 32 bits."""
    owner = op.mlir.operands[position].owner
    if getattr(owner, "name", "") != "stablehlo.convert" or x.dtype is not I32:
        return x
    [(_, dtype)] = read_types(owner.operands[0].type)
    is_small = dtype.is_integer and dtype.bits <= 2 * _DIGIT_BITS and op.dtype is I32
    return Value(dtype, (x.node.bitcast(dtype.storage_type),)) if is_small else x


@rule("dot_general")
def _dot_general(op: Source, x: Value, y: Value) -> Value:
    spec = _spec(mlir.stablehlo.DotDimensionNumbers(op["dot_dimension_numbers"]), x, y)
    if "algorithm" in op:
        return _by_algorithm(op, spec, x, y)
    x, y = _unwidened(op, 0, x), _unwidened(op, 1, y)
    return einsum(spec, x, y, op.dtype, is_exact(op))


@rule("chlo.ragged_dot")
def _ragged_dot(op: Source, x: Value, y: Value, sizes: Value) -> Value:
    """A product for each group. jaxlib's expansion guesses the kind of groups from the ranks."""
    dims: Any = mlir.chlo.RaggedDotDimensionNumbers(op["ragged_dot_dimension_numbers"])
    left, right, out = re.split(",|->", _spec(dims, x, y))
    [ragged], exact = (left[dim] for dim in dims.lhs_ragged_dimensions), is_exact(op)
    batch = [left[dim] for dim in dims.lhs_batching_dimensions]
    if ragged in batch:
        return einsum(f"{left},{right}->{out}", x, y, op.dtype, exact)
    summed = [left[dim] for dim in dims.lhs_contracting_dimensions]
    alike = summed if ragged in summed else [c for c in left if c not in right]
    # `sizes` is one list, or one for each index of the dimensions before the ragged one.
    before = (batch + alike[: alike.index(ragged)])[: sizes.rank - 1]

    if sizes.rank == 1 and sizes.size and not exact and op.dtype.kind == "float":
        return _by_masks(op, x, y, sizes, (left, right, out), ragged)

    def inside(shape: Shape, letters: str, start: Value, end: Value) -> Value:
        position = values.iota(shape, letters.index(ragged))
        low, high = (b.broadcast(shape, [letters.index(c) for c in before]) for b in (start, end))
        return (position >= low) & (position < high)

    result, end, products = values.full(op.shape, 0, op.dtype), values.full((), 0, I32), []
    for group in range(sizes.shape[-1]):
        size = Value.of(sizes.as_index()).slice(-1, group, 1).reshape(sizes.shape[:-1])
        start, end = end.broadcast(size.shape), end + size
        if ragged in summed:
            a, b = (
                values.where(inside(side.shape, letters, start, end), side, 0)
                for side, letters in ((x, left), (y, right))
            )
            products.append(einsum(f"{left},{right}->{out}", a, b, op.dtype, exact))
            continue
        [dim] = dims.rhs_group_dimensions
        own = y.slice(dim, group, 1).reshape(values.without(y.shape, dim))
        spec = f"{left},{right}->{out}".replace(right[dim], "")
        product = einsum(spec, x, own, op.dtype, exact)
        chosen = inside(op.shape, out.replace(right[dim], ""), start, end)
        result = values.where(chosen, product, result)
    return values.stack(products, 0) if products else result


def _by_masks(
    op: Source, x: Value, y: Value, sizes: Value, letters: Sequence[str], ragged: str
) -> Value:
    """One product of rows that are masked for each group: JAX's form, which group-rows knows."""
    (left, right, out), [count] = letters, sizes.shape
    dims: Any = mlir.chlo.RaggedDotDimensionNumbers(op["ragged_dot_dimension_numbers"])
    ends, [group] = running_sum(Value.of(sizes.as_index()), 0), point([count])
    starts = ends.view([count], [group - 1], [group - 1])

    def masked(side: Value, own: str) -> Value:
        shape = (count, *side.shape)
        position = values.iota(shape, 1 + own.index(ragged))
        low, high = (bound.broadcast(shape, [0]) for bound in (starts, ends))
        return values.where((position >= low) & (position < high), side.broadcast(shape), 0)

    if ragged in right:
        g = next(c for c in ascii_letters if c not in left + right)
        spec = f"{g}{left},{g}{right}->{g}{out}"
        return einsum(spec, masked(x, left), masked(y, right), op.dtype, False)
    [g] = (right[dim] for dim in dims.rhs_group_dimensions)
    return einsum(f"{g}{left},{right}->{out.replace(g, '')}", masked(x, left), y, op.dtype, False)


@rule("dot")
def _dot(op: Source, x: Value, y: Value) -> Value:
    left, right = "ik"[-x.rank :], "kj"[: y.rank]
    return einsum(f"{left},{right}->{left[:-1]}{right[1:]}", x, y, op.dtype, is_exact(op))


@rule("einsum", "unary_einsum")
def _einsum(op: Source, x: Value, y: Value | None = None) -> Value:
    spec = op["einsum_config"].value.replace(" ", "")
    if y is None:
        spec, y = spec.replace("->", ",->"), values.full((), 1, x.dtype)
    groups = re.fullmatch("([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)", spec)
    if not groups or [len(g) for g in groups.groups()] != [x.rank, y.rank, len(op.shape)]:
        raise UnsupportedError(f"{spec} does not give a letter to each dimension")
    return einsum(spec, x, y, op.dtype, is_exact(op) or not _is_plain(*groups.groups()))
