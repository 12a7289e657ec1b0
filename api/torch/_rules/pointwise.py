"""Elementwise ops, with PyTorch's promotion of types."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax
from jax.scipy import special

from ttc.torch._rules.registry import Call, Rule, dtype_of, rule, widened


def converted(x: Any, dtype: Any) -> Any:
    if not hasattr(x, "dtype"):
        with np.errstate(over="ignore", invalid="ignore"):
            return jnp.asarray(np.asarray(x).astype(dtype))
    if jnp.iscomplexobj(x) and np.dtype(dtype).kind not in "cb":
        x = x.real
    return x.astype(dtype)


def _promoted(dtype: Any, operands: Any, widen: bool = False) -> list[Any]:
    """A Python number keeps its value where the type of the tensors would round it."""
    if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
        numbers = (x for x in operands if isinstance(x, int | float))
        with np.errstate(over="ignore"):
            if widen or any(float(np.asarray(x).astype(dtype)) != x for x in numbers):
                dtype = jnp.float32
    return [converted(x, dtype) for x in operands]


def _arithmetic(function: Callable[..., Any], widen: bool) -> Rule:
    return lambda out, *operands: function(*_promoted(out.dtype, operands, widen))


def _predicate(function: Callable[..., Any]) -> Rule:
    def compare(out: Call, *operands: Any) -> Any:
        dtype = dtype_of(torch.result_type(out.operand(0), out.operand(len(operands) - 1)))
        return function(*(converted(x, dtype) for x in operands))

    return compare


def _sign(x: Any) -> Any:
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _rounding(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _erfcx(x: Any) -> Any:
    """Past 9, erfc underflows in f32. The continued fraction has converged there."""
    tail = large = jnp.maximum(x, 9)
    for n in range(12, 0, -1):
        tail = large + n / 2 / tail
    return jnp.where(x < 9, jnp.exp(x * x) * lax.erfc(x), 1 / (math.sqrt(math.pi) * tail))


def _digamma(x: Any) -> Any:
    return jnp.where(x == 0, jnp.copysign(jnp.inf, -x), lax.digamma(x))


def _power(x: Any, y: Any) -> Any:
    if not jnp.issubdtype(x.dtype, jnp.signedinteger):
        return jnp.power(x, y)
    return jnp.where((y < 0) & (abs(x) != 1), 0, jnp.power(x, abs(y)))


def _zeta(x: Any, q: Any) -> Any:
    """XLA's series holds only for a positive `q`, so the terms before that are reflected."""
    x, q = jnp.broadcast_arrays(x, q)
    part = jnp.where(q > 0, q, q - jnp.floor(q))
    before = jnp.power(-1.0, x) * (lax.zeta(x, 1 - part) - lax.zeta(x, 1 - q))
    value = lax.zeta(x, part) + jnp.where(q > 0, 0, before)
    return jnp.where((x == 1) | ((part == 0) & (x > 1)), jnp.inf, value)


_EXACT: dict[str, Callable[..., Any]] = {
    "neg _neg_view": jnp.negative,
    "maximum clamp_min": jnp.maximum,
    "minimum clamp_max": jnp.minimum,
    "fmax": jnp.fmax,
    "fmin": jnp.fmin,
    "relu": lambda x: jnp.maximum(x, 0),
    "sign": _sign,
    "ceil": _rounding(jnp.ceil),
    "floor": _rounding(jnp.floor),
    "trunc": _rounding(jnp.trunc),
    "round": _rounding(jnp.round),
    "sqrt": jnp.sqrt,
    "rsqrt": lax.rsqrt,
    "reciprocal": jnp.reciprocal,
    "exp": jnp.exp,
    "expm1": jnp.expm1,
    "log": jnp.log,
    "log1p": jnp.log1p,
    "tanh": jnp.tanh,
    "sigmoid": lax.logistic,
    "erf": lax.erf,
    "sin": jnp.sin,
    "cos": jnp.cos,
    "nextafter": jnp.nextafter,
    "copysign": jnp.copysign,
    "conj _conj conj_physical _conj_physical": jnp.conj,
    "bitwise_and": jnp.bitwise_and,
    "bitwise_or": jnp.bitwise_or,
    "bitwise_xor": jnp.bitwise_xor,
    "bitwise_not": jnp.invert,
    "shift_left bitwise_left_shift __lshift__": jnp.left_shift,
    "shift_right_arithmetic bitwise_right_shift __rshift__": jnp.right_shift,
    "gcd": jnp.gcd,
}
"""One operation each, whose result is rounded once in any type."""
_COMPOSITE: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in ("exp2", "log2", "log10", "cbrt", "hypot")},
    **{name: getattr(jnp, name) for name in ("tan", "sinh", "cosh", "asin", "acos", "atan")},
    **{name: getattr(jnp, name) for name in ("asinh", "acosh", "atanh", "atan2")},
    "fma": lambda x, y, z: x * y + z,
    "erfc": lax.erfc,
    "erfcx": _erfcx,
    "erf_inv erfinv": lax.erf_inv,
    "ndtri": special.ndtri,
    "lgamma": lax.lgamma,
    "digamma": _digamma,
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
    "zeta": _zeta,
    "bessel_i0 special_modified_bessel_i0": special.i0,
    "bessel_i1 special_modified_bessel_i1": special.i1,
    "bessel_i0e": special.i0e,
    "bessel_i1e": special.i1e,
    "spherical_bessel_j0": lambda x: jnp.where(jnp.isinf(x), 0, jnp.sinc(x / math.pi)),
}
_PREDICATES: dict[str, Callable[..., Any]] = {
    "eq": jnp.equal,
    "ne": jnp.not_equal,
    "lt": jnp.less,
    "le": jnp.less_equal,
    "gt": jnp.greater,
    "ge": jnp.greater_equal,
    **{name: getattr(jnp, name) for name in ("isnan", "isinf", "isfinite", "signbit")},
    **{f"logical_{name}": getattr(jnp, f"logical_{name}") for name in ("and", "or", "xor", "not")},
    "abs": jnp.abs,
    "real": jnp.real,
    "imag": jnp.imag,
}
"""Their operands do not take the type of the result."""


def _register() -> None:
    for table, made in (
        (_EXACT, partial(_arithmetic, widen=False)),
        (_COMPOSITE, partial(_arithmetic, widen=True)),
        (_PREDICATES, _predicate),
    ):
        for names, function in table.items():
            rule(" ".join(f"{name} prims::{name}" for name in names.split()))(made(function))


_register()


@rule("add prims::add")
def _add(out: Call, x: Any, y: Any, alpha: Any = 1) -> Any:
    x, y, scale = _promoted(out.dtype, (x, y, alpha), widen=alpha != 1)
    return x + (y if alpha == 1 else y * scale)


@rule("sub prims::sub")
def _sub(out: Call, x: Any, y: Any, alpha: Any = 1) -> Any:
    x, y, scale = _promoted(out.dtype, (x, y, alpha), widen=alpha != 1)
    return x - (y if alpha == 1 else y * scale)


def _is_scale(out: Call, y: Any) -> bool:
    """A factor or a divisor without dimensions keeps its value, as a Python number does."""
    return hasattr(y, "dtype") and not y.ndim and y.dtype != out.dtype


@rule("mul prims::mul")
def _mul(out: Call, x: Any, y: Any) -> Any:
    return jnp.multiply(*_promoted(out.dtype, (x, y), widen=_is_scale(out, y)))


def _divided(out: Call, x: Any, y: Any, widen: bool = True) -> Any:
    if jnp.issubdtype(out.dtype, jnp.integer) and (hasattr(y, "dtype") or not y):
        out.require(y != 0, "an integer is divided by zero")
    return jnp.broadcast_arrays(*_promoted(out.dtype, (x, y), widen))


@rule("div div.Tensor_mode div.Scalar_mode prims::div")
def _div(out: Call, x: Any, y: Any, rounding: str | None = None) -> Any:
    x, y = _divided(out, x, y, widen=rounding is not None or _is_scale(out, y))
    if rounding == "floor":
        return jnp.floor_divide(x, y)
    return _rounding(jnp.trunc)(lax.div(x, y)) if rounding else lax.div(x, y)


rule("floor_divide")(lambda out, x, y: _div(out, x, y, "floor"))
rule("fmod prims::fmod")(lambda *given: jnp.fmod(*_divided(*given)))
rule("remainder prims::remainder")(lambda *given: jnp.remainder(*_divided(*given)))


@rule("pow prims::pow")
def _pow(out: Call, x: Any, y: Any) -> Any:
    is_number, (x, power) = not hasattr(y, "dtype"), _promoted(out.dtype, (x, y), widen=True)
    if is_number and y in (0.5, -0.5):
        return jnp.sqrt(x) if y > 0 else lax.rsqrt(x)
    if is_number and y in range(-2 * jnp.issubdtype(x.dtype, jnp.inexact), 9):
        return lax.integer_pow(x, int(y.real)) if x.dtype != bool else x | (y == 0)
    return _power(x, power)


@rule("clamp hardtanh")
def _clamp(out: Call, x: Any, low: Any, high: Any) -> Any:
    x = converted(x, out.dtype)
    x = x if low is None else jnp.maximum(x, converted(low, out.dtype))
    return x if high is None else jnp.minimum(x, converted(high, out.dtype))


@rule("where.self prims::where")
def _where(out: Call, chosen: Any, x: Any, y: Any) -> Any:
    return jnp.where(chosen, converted(x, out.dtype), converted(y, out.dtype))


@rule("masked_fill")
def _masked_fill(out: Call, x: Any, mask: Any, value: Any) -> Any:
    return _where(out, mask, value, x)


@rule("gelu")
def _gelu(out: Call, x: Any, approximate: str) -> Any:
    x = widened(x)
    if approximate == "tanh":
        return jax.nn.gelu(x, approximate=True)
    return x * 0.5 * (1 + lax.erf(x * math.sqrt(0.5)))


@rule("hardshrink_backward softshrink_backward")
def _shrink_backward(out: Call, gradient: Any, x: Any, least: float) -> Any:
    return jnp.where(abs(x) <= least, 0, gradient)


@rule("angle")
def _angle(out: Call, x: Any) -> Any:
    if jnp.iscomplexobj(x):
        return jnp.angle(x)
    return jnp.where(jnp.isnan(x), jnp.nan, jnp.where(x < 0, math.pi, 0))


@rule("polygamma")
def _polygamma(out: Call, n: int, x: Any) -> Any:
    x = widened(converted(x, out.dtype))
    return (-1.0) ** (n + 1) * math.factorial(n) * _zeta(n + 1.0, x) if n else _digamma(x)


@rule("frexp prims::frexp")
def _frexp(out: Call, x: Any) -> Any:
    return jnp.frexp(x)


@rule("complex")
def _complex(out: Call, real: Any, imaginary: Any) -> Any:
    return lax.complex(*jnp.broadcast_arrays(real, imaginary))


@rule("polar")
def _polar(out: Call, size: Any, angle: Any) -> Any:
    return _complex(out, size * jnp.cos(angle), size * jnp.sin(angle))


def _polynomial(first: Callable[[Any], Any], step: Callable[..., Any], shifted: bool) -> Rule:
    """Of degree `n`, by its recurrence from degrees 0 and 1."""

    def evaluate(out: Call, x: Any, n: Any) -> Any:
        x, n = jnp.broadcast_arrays(*_promoted(out.dtype, (x, n), widen=True))
        x, n = 2 * x - 1 if shifted else x, n.astype(jnp.int32)

        def raise_degree(k: Any, pair: Any) -> Any:
            following = step(x, k.astype(x.dtype), *pair)
            return pair[1], jnp.where(k < n, following, pair[1])

        start = jnp.ones_like(x), first(x)
        _, value = lax.fori_loop(jnp.int32(1), n.max(initial=0), raise_degree, start)
        return jnp.where(n > 0, value, n == 0)

    return evaluate


def _chebyshev(x: Any, k: Any, before: Any, last: Any) -> Any:
    return 2 * x * last - before


def _register_polynomials() -> None:
    kinds: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
        "chebyshev_polynomial_t": (lambda x: x, _chebyshev),
        "chebyshev_polynomial_u": (lambda x: 2 * x, _chebyshev),
        "chebyshev_polynomial_v": (lambda x: 2 * x - 1, _chebyshev),
        "chebyshev_polynomial_w": (lambda x: 2 * x + 1, _chebyshev),
        "hermite_polynomial_h": (lambda x: 2 * x, lambda x, k, p, q: 2 * x * q - 2 * k * p),
        "hermite_polynomial_he": (lambda x: x, lambda x, k, p, q: x * q - k * p),
        "laguerre_polynomial_l": (
            lambda x: 1 - x,
            lambda x, k, p, q: ((2 * k + 1 - x) * q - k * p) / (k + 1),
        ),
        "legendre_polynomial_p": (
            lambda x: x,
            lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1),
        ),
    }
    for name, (first, step) in kinds.items():
        rule(f"special_{name}")(_polynomial(first, step, shifted=False))
        rule(f"special_shifted_{name}")(_polynomial(first, step, shifted=True))


_register_polynomials()
