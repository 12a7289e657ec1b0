"""Arithmetic, activations and casts."""

from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from ttc.onnx.rules import (
    MICROSOFT,
    Fixed,
    Flag,
    Peeked,
    Tensor,
    Typed,
    Value,
    as_float,
    axis_of,
    dtype_of,
    is_constant,
    is_float,
    rule,
)
from ttc.runtime.errors import UnsupportedError

Rounding = Literal["up", "down", "nearest"]

_UNARY: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(lax, name.lower())
        for name in "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor "  # noqa: SIM905
        "Log Log1p Neg Sin Sinh Sqrt Tan Tanh".split()
    },
    "Abs": jnp.abs,
    "BitwiseNot": jnp.invert,
    "IsNaN": jnp.isnan,
    "Not": jnp.logical_not,
    "Reciprocal": jnp.reciprocal,
    "Relu": lambda x: jnp.maximum(x, 0),
    "Round": jnp.round,
    "Sigmoid": lax.logistic,
    "Sign": jnp.sign,
    "Softplus": jax.nn.softplus,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "Add": jnp.add,
    "And": jnp.logical_and,
    "BitwiseAnd": jnp.bitwise_and,
    "BitwiseOr": jnp.bitwise_or,
    "BitwiseXor": jnp.bitwise_xor,
    "Div": lambda a, b: lax.div(*jnp.broadcast_arrays(a, b)),
    "Equal": jnp.equal,
    "Greater": jnp.greater,
    "GreaterOrEqual": jnp.greater_equal,
    "Less": jnp.less,
    "LessOrEqual": jnp.less_equal,
    "Max": jnp.maximum,
    "Min": jnp.minimum,
    "Mul": jnp.multiply,
    "Or": jnp.logical_or,
    "Sub": jnp.subtract,
    "Sum": jnp.add,
    "Xor": jnp.logical_xor,
}


def _define_unary(name: str, function: Callable[..., Any]) -> None:
    rule(name)(lambda x: function(x))


def _define_binary(name: str, function: Callable[..., Any]) -> None:
    @rule(name)
    def combine(*xs: Tensor, broadcast: Flag = 0, axis: int | None = None) -> Tensor:
        """Before opset 7, `axis` said where the second operand's axes start among the first's."""
        if broadcast and axis is not None:
            (a, b), start = xs, axis_of(axis, xs[0].ndim)
            xs = a, b.reshape(b.shape + (1,) * (a.ndim - start - b.ndim))
        return reduce(function, xs)


for _unary in _UNARY.items():
    _define_unary(*_unary)
for _binary in _BINARY.items():
    _define_binary(*_binary)


@rule("Mean")
def _mean(*xs: Tensor) -> Tensor:
    return reduce(jnp.add, xs) / len(xs)


@rule("Where")
def _where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return jnp.where(condition, x, y)


@rule("Pow")
def _pow(x: Tensor, y: Peeked) -> Tensor:
    if is_constant(y) and y.size == 1 and (n := float(y.item())).is_integer() and 0 <= n <= 64:
        return jnp.broadcast_to(x ** int(n), np.broadcast_shapes(x.shape, y.shape))
    y = jnp.asarray(y)
    if is_float(x):
        x, kind = as_float(x) if y.dtype != x.dtype else x, x.dtype
        return jnp.power(x, y.astype(x.dtype)).astype(kind)
    if is_float(y):
        exact = jnp.power(x.astype(np.float64), y.astype(np.float64))
        # A whole power must not be cut off just below its value.
        return jnp.where(y == jnp.floor(y), jnp.round(exact), exact).astype(x.dtype)
    power = jnp.power(x, jnp.abs(y).astype(x.dtype))
    return jnp.where((y < 0) & (jnp.abs(x) != 1), 0, power)


@rule("Mod")
def _mod(a: Tensor, b: Tensor, *, fmod: Flag) -> Tensor:
    if fmod:
        return jnp.fmod(a, b)
    rest = jnp.mod(a, b)
    return jnp.copysign(rest, b) if is_float(a) else rest


@rule("BitShift")
def _bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << y if direction == "LEFT" else x >> y


@rule("IsInf")
def _is_inf(x: Tensor, *, detect_negative: Flag, detect_positive: Flag) -> Tensor:
    x = as_float(x)
    return (x == np.inf) & bool(detect_positive) | (x == -np.inf) & bool(detect_negative)


@rule("Clip")
def _clip(x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
    return jnp.clip(x, min, max)


@rule("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return jnp.where(x < 0, x * alpha, x)


@rule("PRelu", since=7)
def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    return jnp.where(x < 0, x * slope, x)


@rule("Gelu", MICROSOFT + "Gelu")
def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    # JAX's exact one goes by way of erfc, which takes half as long again.
    return jax.nn.gelu(x) if approximate == "tanh" else x * 0.5 * (1 + lax.erf(x * 0.5**0.5))


@rule(MICROSOFT + "BiasGelu")
def _bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return _gelu(x + bias)


@rule(MICROSOFT + "FastGelu")
def _fast_gelu(x: Tensor, bias: Tensor = None) -> Tensor:
    return _gelu(x if bias is None else x + bias, approximate="tanh")


@rule(MICROSOFT + "QuickGelu")
def _quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * lax.logistic(alpha * x)


@rule("Dropout", since=10)
def _dropout(
    x: Value,
    ratio: Peeked = 0.5,
    training_mode: Fixed | None = None,
    *,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    if training_mode and not (is_constant(ratio) and ratio == 0):
        raise UnsupportedError("it draws random numbers in training mode; export the model in eval")
    return x, jnp.ones(x.shape, bool)


@rule("Dropout")
def _dropout_with_float_mask(
    x: Value, *, ratio: float, is_test: Literal[1] = 1
) -> tuple[Tensor, Tensor]:
    return x, jnp.ones(x.shape, x.dtype)


def _power_of_two(x: Tensor, saturate: int, round_mode: Rounding) -> Tensor:
    """As float8_e8m0fnu, which is the exponent of an f32."""
    if x.dtype == np.float64:
        raise UnsupportedError("ttc does not cast float64 to float8_e8m0fnu")
    bits = lax.bitcast_convert_type(x.astype(np.float32), np.int32) & 0x7FFFFFFF
    exponent = bits + {"up": (1 << 23) - 1, "nearest": 1 << 22, "down": 0}[round_mode] >> 23
    exponent = jnp.minimum(exponent, 254) if saturate else exponent
    exponent = jnp.where(bits >= 0x7F800000, 255, exponent)
    return lax.bitcast_convert_type(exponent.astype(np.uint8), ml_dtypes.float8_e8m0fnu)


def cast(x: Tensor, dtype: np.dtype[Any], saturate: int = 1, round_mode: Rounding = "up") -> Tensor:
    if dtype == x.dtype:
        return x
    if dtype == ml_dtypes.float8_e8m0fnu:
        return _power_of_two(x, saturate, round_mode)
    is_small = dtype.name.startswith(("float4", "float6_", "float8"))
    if is_small and (saturate or not dtype.name.startswith("float8")):
        most = float(ml_dtypes.finfo(dtype).max)
        x = jnp.clip(as_float(x), -most, most)
    elif is_float(x) and dtype.name in ("int2", "int4", "uint2", "uint4"):
        # Out of range it is undefined, and ONNX's reference gives zero.
        limits = ml_dtypes.iinfo(dtype)
        x = jnp.where((x < limits.min) | (x > limits.max), 0, x)
    return x.astype(dtype)


@rule("Cast")
def _cast(x: Tensor, *, to: int, saturate: Flag = 1, round_mode: Rounding = "up") -> Tensor:
    return cast(x, dtype_of(to), saturate, round_mode)


@rule("CastLike")
def _cast_like(
    x: Tensor, like: Typed, *, saturate: Flag = 1, round_mode: Rounding = "up"
) -> Tensor:
    return cast(x, like.dtype, saturate, round_mode)


@rule("BitCast")
def _bit_cast(x: Tensor, *, to: int) -> Tensor:
    if (result := x.view(dtype_of(to))).shape != x.shape:
        raise ValueError(f"{dtype_of(to)} has another width")
    return result
