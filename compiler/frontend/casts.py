"""Conversions between real types, and the bits of each, on the tensors that carry them.

A narrow integer is carried extended to 32 bits, and a narrow float as the f32 of its value.
"""

import math
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from ttc.compiler.frontend.builder import Node, apply, current, select
from ttc.compiler.frontend.dtypes import BY_STORAGE_TYPE, DType

# The bits of an f32.
SIGN = 1 << 31
INFINITY = 0x7F800000
QUIET_NAN = 0x7FC00000
_ONLY_EXPONENT = "float8_e8m0fnu"


@dataclass(frozen=True)
class _Format:
    mantissa_bits: int
    least_exponent: int
    largest: float
    overflow: float
    """What a number above `largest` becomes."""
    has_negative_zero: bool
    nan: int | None
    """The bits of a NaN."""


@cache
def _format(dtype: DType) -> _Format:
    info = ml_dtypes.finfo(dtype.numpy)
    probes = np.array([np.inf, -0.0, np.nan], np.float32).astype(dtype.numpy)
    overflow, zero, nan = probes.astype(np.float32)
    nan_bits = int(probes.view(f"u{probes.itemsize}")[2]) if np.isnan(nan) else None
    return _Format(
        info.nmant, info.minexp, float(info.max), float(overflow), bool(np.signbit(zero)), nan_bits
    )


def _word(x: Node) -> Node:
    """The bits of a float as a signed integer. Those of a bf16 are the upper half."""
    return x.bitcast("i64" if x.dtype == "f64" else "i32")


def copy_sign(magnitude: Node, sign: Node) -> Node:
    """`magnitude`, which must not be negative, with the sign of `sign`."""
    top = 1 << 63 if sign.dtype == "f64" else SIGN
    return (_word(magnitude) | (_word(sign) & top)).bitcast(magnitude.dtype)


def ordered(x: Node) -> Node:
    """Integers that compare as the floats `x` do in IEEE's total order."""
    word = _word(x)
    bits = BY_STORAGE_TYPE[word.dtype].bits
    return word ^ ((word >> bits - 1) & (1 << bits - 1) - 1)


def _is_deferred(x: Node, dtype: DType) -> bool:
    """Whether round-f16 decides how `x` becomes a `dtype`. Constants fold at once."""
    is_computed = x.dtype == "f32" and x.data is None
    return dtype.name == "float16" and is_computed and current().precision != "highest"


def fit(x: Node, dtype: DType) -> Node:
    """Wrap or round the result of an operation on storage types to `dtype`."""
    if not dtype.narrow:
        return x
    if dtype.kind == "float":
        return apply("round_f16", x) if _is_deferred(x, dtype) else _round(x, dtype)
    if dtype.kind == "uint":
        return x & (1 << dtype.bits) - 1
    return (x << 32 - dtype.bits) >> 32 - dtype.bits


def _round(x: Node, dtype: DType) -> Node:
    if dtype.name == _ONLY_EXPONENT:
        x = x.to("f32")
        power = (_word(x) + (1 << 22)) & INFINITY
        valid = (x > 0) & (x < math.inf) & (power < INFINITY)
        return select(valid, power.max(1 << 22).bitcast("f32"), math.nan)
    form, wide = _format(dtype), _format(BY_STORAGE_TYPE[x.dtype])
    shift, bias = wide.mantissa_bits, 1 - wide.least_exponent
    exponent = _word(x) & (2 * bias + 1 << shift)
    exponent = exponent.max(bias + form.least_exponent << shift)
    exponent = exponent.min(bias + math.frexp(form.largest)[1] << shift)
    # In a sum with this power of two, the adder itself rounds off the bits that must go.
    big = (exponent + (shift - form.mantissa_bits << shift)).bitcast(x.dtype)
    size = abs(x) + big - big
    size = select(size > form.largest, form.overflow, size)
    rounded = copy_sign(size, x)
    if not form.has_negative_zero:
        rounded = select(size.eq(0), 0, rounded)
    if form.nan is None:
        rounded = select(apply("isnan", x), -0.0, rounded)
    return rounded.to("f32")


def convert(x: Node, source: DType, target: DType) -> Node:
    """Floats saturate on their way to integers, and NaN becomes 0, as in XLA."""
    if source is target:
        return x
    if target.kind == "bool":
        return x.ne(0)
    if target.kind == "float":
        exact = "f64" if x.dtype == "f64" and target.narrow else target.storage_type
        x = x.to(exact)
        return apply("to_f16", x) if _is_deferred(x, target) else fit(x, target)
    least, greatest = target.limits
    if source.kind == "float":
        x = x if x.dtype == "f64" else x.to("f32")
        x = select(apply("isnan", x), 0, x)
        if target.narrow:
            return x.max(least).min(greatest).to("i32").to(target.storage_type)
        return x.to(target.storage_type)
    fits = least <= source.limits[0] and source.limits[1] <= greatest
    return x.to(target.storage_type) if fits else fit(x.to(target.storage_type), target)


def to_bits(x: Node, dtype: DType) -> Node:
    """The bits of each element, in a ui32 or a ui64."""
    if dtype.kind == "bool":
        return x.to("ui32")
    if dtype.kind == "float" and dtype.narrow:
        return _encode(x, dtype).bitcast("ui32")
    word = x.bitcast("ui64" if dtype.bits == 64 else "ui32")
    if dtype.storage_type == "bf16":
        return word >> 16
    return word & (1 << dtype.bits) - 1 if dtype.kind == "int" else word


def from_bits(bits: Node, dtype: DType) -> Node:
    if dtype.kind == "bool":
        return bits.ne(0)
    if dtype.kind == "float" and dtype.narrow:
        return _decode(bits.bitcast("i32"), dtype)
    x = (bits << 16 if dtype.storage_type == "bf16" else bits).bitcast(dtype.storage_type)
    return fit(x, dtype) if dtype.kind == "int" else x


def _encode(x: Node, dtype: DType) -> Node:
    word = _word(x)
    if dtype.name == _ONLY_EXPONENT:
        return (word >> 23) & 0xFF
    form = _format(dtype)
    top, size = 1 << dtype.bits - 1, word & SIGN - 1
    shifted = size >> 23 - form.mantissa_bits
    normal = shifted - (126 + form.least_exponent << form.mantissa_bits)
    tiny = (abs(x) * 2.0 ** (form.mantissa_bits - form.least_exponent)).to("i32")
    code = select(size < 127 + form.least_exponent << 23, tiny, normal)
    if form.nan is not None:
        special = shifted & top - 1 if math.isinf(form.overflow) else form.nan
        code = select(size >= INFINITY, special, code)
    return code | ((word >> 31) & top)


def _decode(code: Node, dtype: DType) -> Node:
    if dtype.name == _ONLY_EXPONENT:
        return select(code.eq(0xFF), math.nan, (code << 23).max(1 << 22).bitcast("f32"))
    form = _format(dtype)
    size = code & (1 << dtype.bits - 1) - 1
    shifted = size << 23 - form.mantissa_bits
    normal = (shifted + (126 + form.least_exponent << 23)).bitcast("f32")
    tiny = size.to("f32") * 2.0 ** (form.least_exponent - form.mantissa_bits)
    x = select(size < 1 << form.mantissa_bits, tiny, normal)
    if form.nan is not None:
        special = (shifted | INFINITY).bitcast("f32") if math.isinf(form.overflow) else math.nan
        is_special = x > form.largest if form.has_negative_zero else code.eq(form.nan)
        x = select(is_special, special, x)
    return (_word(x) | ((code << 32 - dtype.bits) & SIGN)).bitcast("f32")


def reduce_precision(x: Node, dtype: DType, exponent_bits: int, mantissa_bits: int) -> Node:
    """Round as if to a format that has infinities and no subnormals."""
    wide = x if x.dtype == "f64" else x.to("f32")
    form, own = _format(BY_STORAGE_TYPE[wide.dtype]), _format(dtype)
    word, size = _word(wide), abs(wide)
    if mantissa_bits < own.mantissa_bits:
        dropped = form.mantissa_bits - mantissa_bits
        word = (word + ((word >> dropped) & 1) + ((1 << dropped - 1) - 1)) & -(1 << dropped)
        size = abs(word.bitcast(wide.dtype))
    if exponent_bits < dtype.bits - 1 - own.mantissa_bits:
        bias = (1 << exponent_bits - 1) - 1
        size = select(size < 2.0 ** (1 - bias), 0, size)
        size = select(size >= 2.0 ** (bias + 1), math.inf, size)
    rounded = select(apply("isnan", wide), wide, copy_sign(size, wide))
    return fit(rounded.to(x.dtype), dtype)
