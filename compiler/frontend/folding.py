"""Arithmetic on constants. Only exact functions fold."""

from collections.abc import Callable, Sequence

import numpy as np

from ttc.compiler.frontend.dtypes import NUMPY, Array
from ttc.dialects import elements
from ttc.dialects.index import Clamp, Expr

LOSSLESS = {("bf16", "f32"), ("f32", "f64"), ("i32", "i64"), ("ui32", "i64"), ("ui32", "ui64")}
"""Conversions that a later conversion can look through."""

EXACT: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "isnan": np.isnan,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
ON_INDICES = ("select", "convert", "bitcast", "add", "sub", "mul", "shr", "lt", "ge", "max", "min")


def on_indices(fn: str, x: Expr, y: Expr) -> Expr | None:
    """The result of a map on unbounded integers, where it is linear or their ranges decide it."""
    match fn:
        case "convert" | "bitcast":
            return x
        case "add" | "sub":
            return x + y if fn == "add" else x - y
        case "mul" if not (x.terms and y.terms):
            return x * y.constant if x.terms else y * x.constant
        case "shr" if not y.terms and y.low >= 0 and x.low >> y.low == x.high >> y.low:
            return Expr(x.low >> y.low)
        case "lt" | "ge" if x.high < y.low or x.low >= y.high:
            return Expr(int((x.high < y.low) == (fn == "lt")))
    return None


def clamped(fn: str, x: Expr, y: Expr) -> Expr | None:
    """The `max` or `min` of an index and a number."""
    x, y = (y, x) if y.terms else (x, y)
    if y.terms or not x.is_i32:
        return None
    low, high = ((max if fn == "max" else min)(end, y.constant) for end in (x.low, x.high))
    return (x.atom.value if isinstance(x.atom, Clamp) else x).clamp(low, high)


def diagonals(mask: Array) -> tuple[int, int] | None:
    """The least and greatest `column - row`, if each matrix of `mask` is true in just that band."""
    rows, columns = mask.shape[-2:]
    first = mask[(0,) * (mask.ndim - 2)]
    offsets = np.r_[first[:0:-1, 0], first[0]].nonzero()[0] - (rows - 1)
    if not offsets.size:
        return None
    least, greatest = int(offsets[0]), int(offsets[-1])
    band = np.tri(rows, columns, greatest, bool) & ~np.tri(rows, columns, least - 1, bool)
    return (least, greatest) if (mask == band).all() else None


def literal(text: str, dtype: str) -> Array:
    bits = np.array(elements.to_bits(text, dtype), f"u{elements.BYTES[dtype]}")
    return np.asarray(bits != 0) if dtype == "i1" else bits.view(NUMPY[dtype])


def scalar(value: float | Array, dtype: str) -> Array:
    """`value` as an array of rank 0. Integers wrap."""
    if dtype in elements.INTEGERS:
        return np.array(int(value) % 2**64, np.uint64).astype(NUMPY[dtype])
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(NUMPY[dtype])


def evaluate(fn: str, operands: Sequence[Array | None], dtype: str) -> Array | None:
    """The result of a map, if its operands are all known and it folds."""
    args = [operand for operand in operands if operand is not None]
    if len(args) < len(operands):
        return None
    if fn == "bitcast":
        return args[0].view(NUMPY[dtype]) if args[0].itemsize == NUMPY[dtype].itemsize else None
    with np.errstate(all="ignore"):
        if fn == "convert":
            if dtype in elements.INTEGERS and args[0].dtype.kind not in "biu":
                least, greatest = elements.limits(dtype)
                return scalar(max(least, min(float(args[0]), greatest)), dtype)
            return args[0].astype(NUMPY[dtype])
        if fn == "div" and dtype in elements.FLOATS:
            return np.asarray(args[0] / args[1], NUMPY[dtype])
        if fn in ("div", "rem") and dtype in elements.INTEGERS and args[1]:
            rest = np.fmod(*args)
            return np.asarray(rest if fn == "rem" else (args[0] - rest) // args[1], NUMPY[dtype])
        return np.asarray(EXACT[fn](*args), NUMPY[dtype]) if fn in EXACT else None


def passed_through(fn: str, splats: Sequence[Array | None], dtype: str) -> int | None:
    """The position of the operand that a map gives unchanged, if there is one."""
    if fn == "select":
        return None if splats[0] is None else 1 if splats[0] else 2
    if len(splats) != 2:
        return None
    for position, splat in enumerate(splats):
        if splat is not None:
            if _is_neutral(fn, splat, dtype, on_right=position == 1):
                return 1 - position
            if dtype not in elements.FLOATS and _absorbs(fn, splat):
                return position
    return None


def _is_neutral(fn: str, value: Array, dtype: str, on_right: bool) -> bool:
    floating = dtype in elements.FLOATS
    match fn:
        case "add":
            return bool(value == 0 and (not floating or np.signbit(value)))
        case "sub" | "shl" | "shr":
            return bool(on_right and value == 0 and not (floating and np.signbit(value)))
        case "mul" | "div":
            return bool(value == 1 and (on_right or fn == "mul"))
        case "or" | "xor":
            return not value
        case "and":
            return not ~value
        case "max" | "min":
            return bool(value.item() == elements.limits(dtype)[fn == "min"])
    return False


def _absorbs(fn: str, value: Array) -> bool:
    return not ~value if fn == "or" else fn in ("and", "mul") and not value
