"""StableHLO's elementwise functions on booleans, integers and floats, from the graph's."""

import math
from collections.abc import Callable

from ttc.compiler.frontend import casts
from ttc.compiler.frontend.builder import Node, apply, full, select
from ttc.compiler.frontend.dtypes import BY_STORAGE_TYPE, DType, signed, unsigned, widened
from ttc.dialects.elements import COMPARISONS

_ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and", "sub": "xor"}
_LAYOUTS = {"f32": ("i32", 23, 127), "f64": ("i64", 52, 1023)}
"""The integer of a float's width, the bits of its mantissa, and the bias of its exponent."""
_NEVER_ROUND = ("neg", "abs", "max", "min", "rem", "floor", "ceil", "rint")


def compute(fn: str, dtype: DType, *args: Node) -> Node:
    if fn in COMPARISONS:
        return apply(fn, *args)
    if dtype.kind == "bool":
        return ~args[0] if fn == "not" else apply(_ON_BOOLEANS.get(fn, fn), *args)
    return _on_floats(fn, dtype, *args) if dtype.kind == "float" else _on_integers(fn, dtype, *args)


def _on_floats(fn: str, dtype: DType, *args: Node) -> Node:
    x = args[0]
    match fn:
        case "is_finite":
            return abs(x) < math.inf
        case "isnan":
            return apply(fn, x)
        case "sign":
            return select(x > 0, 1, select(x < 0, -1, x))
        case "round":
            x = x.to(widened(dtype).storage_type)
            whole = apply("trunc", x)
            away = whole + select(x < 0, -1, full((), 1, x.dtype))
            return select(abs(x - whole) >= 0.5, away, whole).to(dtype.storage_type)
        case "exp2" | "log2" | "fma":
            formulas: dict[str, Callable[..., Node]] = {"exp2": _exp2, "log2": _log2, "fma": _fma}
            wide = formulas[fn](*(arg.to(widened(dtype).storage_type) for arg in args))
            return casts.convert(wide, widened(dtype), dtype)
        case "pow" if args[1].splat is not None and float(args[1].splat) == 2:
            return casts.fit(x * x, dtype)
    result = apply(fn, *args)
    return result if fn in _NEVER_ROUND and dtype.bits > 8 else casts.fit(result, dtype)


def _exp2(x: Node) -> Node:
    """Exact on whole numbers."""
    word, bits, bias = _LAYOUTS[x.dtype]
    x = x.max(2 - 2 * bias).min(2 * bias - 2)
    whole = apply("rint", x)
    exponent = select(apply("isnan", x), 0, whole).to(word)
    result = apply("exp", (x - whole) * math.log(2))
    for half in (exponent >> 1, exponent - (exponent >> 1)):
        result *= (half + bias << bits).bitcast(x.dtype)
    return result


def _log2(x: Node) -> Node:
    """Exact on powers of two."""
    word, bits, bias = _LAYOUTS[x.dtype]
    # This leaves a mantissa between the square roots of a half and of two.
    exponent = x.bitcast(word) - full((), 0.5**0.5, x.dtype).bitcast(word) >> bits
    ordinary = (x >= 2.0 ** (1 - bias)) & (x < math.inf)
    exponent = select(ordinary, exponent, 0)
    mantissa = (x.bitcast(word) - (exponent << bits)).bitcast(x.dtype)
    return exponent.to(x.dtype) + apply("log", mantissa) * (1 / math.log(2))


def _fma(x: Node, y: Node, z: Node) -> Node:
    """Adds back what the product and the sum rounded off, by Dekker's and Knuth's methods."""
    word, bits, _ = _LAYOUTS[x.dtype]
    x1, y1 = ((v.bitcast(word) & -1 << (bits + 2) // 2).bitcast(v.dtype) for v in (x, y))
    x0, y0, product = x - x1, y - y1, x * y
    total = product + z
    lost = x1 * y1 - product + x1 * y0 + x0 * y1 + x0 * y0
    lost += product - (total - (total - product)) + (z - (total - product))
    return select((abs(lost) < math.inf) & lost.ne(0), total + lost, total)


def _on_integers(fn: str, dtype: DType, *args: Node) -> Node:
    x = args[0]
    match fn:
        case "and" | "or" | "xor" | "max" | "min":
            return apply(fn, *args)
        case "not":
            return x ^ (-1 if dtype.kind == "int" else dtype.limits[1])
        case "sign":
            return x.min(1).max(-1) if dtype.kind == "int" else x.min(1)
        case "popcnt":
            return _count_ones(casts.to_bits(x, dtype)).to(x.dtype)
        case "clz":
            bits = casts.to_bits(x, dtype)
            for step in range((dtype.bits - 1).bit_length()):
                bits |= bits >> (1 << step)
            return (dtype.bits - _count_ones(bits)).to(x.dtype)
        case "shl" | "shr_logical" | "shr_arithmetic":
            return _shift(fn, dtype, *args)
        case "neg":
            result = -x
        case "abs":
            result = abs(x) if dtype.kind == "int" else x
        case "div" | "rem":
            result = _divide(fn, dtype, *args)
        case "pow":
            result = _power(dtype, *args)
        case "mulhi":
            return multiply_high(dtype, *args)
        case _:
            result = apply(fn, *args)
    return casts.fit(result, dtype)


def _count_ones(bits: Node) -> Node:
    width = BY_STORAGE_TYPE[bits.dtype].bits
    ones = (1 << width) - 1
    bits -= (bits >> 1) & ones // 3
    bits = (bits & ones // 5) + ((bits >> 2) & ones // 5)
    bits = (bits + (bits >> 4)) & ones // 17
    return bits * (ones // 255) >> width - 8


def _shift(fn: str, dtype: DType, x: Node, amount: Node) -> Node:
    plain, with_sign = unsigned(dtype.bits), signed(dtype.bits)
    amount = amount.to(plain.storage_type)
    view = {"shl": dtype, "shr_logical": plain, "shr_arithmetic": with_sign}[fn]
    x = casts.convert(x, dtype, view)
    limited = amount.min(dtype.bits - 1).to(x.dtype)
    shifted = casts.fit(x << limited, view) if fn == "shl" else x >> limited
    if fn != "shr_arithmetic":
        shifted = select(amount < dtype.bits, shifted, 0)
    return casts.convert(shifted, view, dtype)


def _divide(fn: str, dtype: DType, x: Node, y: Node) -> Node:
    """As in XLA, `x / 0` has all bits set and `x % 0` is `x`."""
    by_zero = y.eq(0)
    if dtype.kind == "int":
        overflows = y.eq(-1) & x.eq(dtype.limits[0])
        result = apply(fn, x, select(by_zero | overflows, 1, y))
    elif y.splat is not None and int(y.splat).bit_count() == 1:
        result = x >> int(y.splat).bit_length() - 1 if fn == "div" else x & y - 1
    elif dtype.bits == 64:
        result = apply(fn, x, y.max(1))
    elif dtype.narrow:
        result = apply(fn, x.to("i32"), y.to("i32").max(1)).to("ui32")
    else:
        # The vector unit divides signed numbers only. Half of `x` is one.
        small = y.to("i32")
        half = select(small < 0, 0, (x >> 1).to("i32") / small.max(1))
        quotient = half.to("ui32") << 1
        quotient += (x - quotient * y >= y).to("ui32")
        result = quotient if fn == "div" else x - quotient * y
    return select(by_zero, -1 if fn == "div" else x, result)


def _power(dtype: DType, base: Node, exponent: Node) -> Node:
    result, square = full((), 1, base.dtype), base
    for bit in range(dtype.bits):
        result = select((exponent & 1 << bit).ne(0), result * square, result)
        square *= square
    if dtype.kind == "uint":
        return result
    return select((exponent < 0) & abs(base).ne(1), 0, result)


def multiply_high(dtype: DType, x: Node, y: Node) -> Node:
    """The upper half of the product."""
    if dtype.narrow:
        return x * y >> dtype.bits
    half, plain = dtype.bits // 2, unsigned(dtype.bits).storage_type
    mask = (1 << half) - 1
    (x0, x1), (y0, y1) = ((v.to(plain) & mask, v.to(plain) >> half) for v in (x, y))
    middle = x1 * y0 + (x0 * y0 >> half)
    high = (x1 * y1 + (middle >> half) + (x0 * y1 + (middle & mask) >> half)).to(x.dtype)
    return high - select(x < 0, y, 0) - select(y < 0, x, 0) if dtype.kind == "int" else high
