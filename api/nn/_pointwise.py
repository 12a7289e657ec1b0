"""The pointwise ops and the losses, from tables."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import special

from ttc.nn._calls import require
from ttc.nn._complex import ComplexTensor
from ttc.nn._configs import BcastOpDim, BcastOpMath, GeluVariant, LossReductionMode
from ttc.nn._defining import FUNCTIONS, Array, Function, activated, define, is_float
from ttc.nn._formats import DataType


def _gelu(x: Array, variant: GeluVariant = GeluVariant.Accurate) -> Array:
    require(isinstance(variant, GeluVariant), f"variant must be a GeluVariant, not {variant!r}")
    if variant is GeluVariant.Tanh:
        return jax.nn.gelu(x, approximate=True)
    # JAX's own goes by way of erfc, which the SFPU lacks.
    return 0.5 * x * (1 + lax.erf(x * math.sqrt(0.5)))


def _softplus(x: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    return jnp.where(x * beta > threshold, x, jax.nn.softplus(x * beta) / beta)


def _logit(x: Array, eps: float | None = None) -> Array:
    x = x if eps is None else jnp.clip(x, eps, 1 - eps)
    return jnp.log(x / (1 - x))


def _clip(x: Array, min: Any = None, max: Any = None) -> Array:
    require(min is not None or max is not None, "give min, max or both")
    _check_range(x, min, max)
    return jnp.clip(x, min, max)


def _prelu(x: Array, weight: Any) -> Array:
    weight = jnp.asarray(weight, x.dtype).reshape(-1)
    if weight.size > 1:
        require(x.ndim > 1 and weight.size == x.shape[1], "weight has one value for each channel")
    return jnp.where(x < 0, x * weight.reshape(-1, *[1] * (x.ndim - 2)), x)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Array:
    require(rounding_mode in (None, "trunc", "floor"), "rounding_mode is None, trunc or floor")
    a, b = (jnp.asarray(x, jnp.result_type(a, b)) for x in (a, b))
    if rounding_mode and not is_float(a):
        return lax.div(*jnp.broadcast_arrays(a, b)) if rounding_mode == "trunc" else a // b
    return getattr(jnp, rounding_mode)(a / b) if rounding_mode else a / b


def _add_scaled(a: Array, b: Array, alpha: float = 1.0) -> Array:
    return a + alpha * b


def _subtract_scaled(a: Array, b: Array, alpha: float = 1.0) -> Array:
    return a - alpha * b


def _isclose(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    return jnp.isclose(a, b, rtol, atol, equal_nan)


def _power(x: Any, exponent: Any) -> Array:
    is_whole = isinstance(exponent, int | float) and abs(exponent) < 64 and exponent % 1 == 0
    return jnp.power(x, int(exponent) if is_whole and isinstance(x, jax.Array) else exponent)


def _polyval(x: Array, coeffs: Sequence[float]) -> Array:
    """The highest power comes first."""
    total = jnp.zeros_like(x)
    for coefficient in coeffs:
        total = total * x + coefficient
    return total


def _gated(activation: Function) -> Function:
    def gated(x: Array, dim: int = -1, variant: GeluVariant = GeluVariant.Accurate) -> Array:
        values, gates = jnp.split(x, 2, dim)
        return values * (_gelu(gates, variant) if activation is _gelu else activation(gates))

    return gated


def _loss(error: Function) -> Function:
    def loss(
        input_reference: Array, input_prediction: Array, reduction: Any = LossReductionMode.NONE
    ) -> Array:
        errors: Array = error(input_reference - input_prediction)
        mode = str(getattr(reduction, "name", reduction)).upper()
        require(mode in LossReductionMode.__members__, f"there is no reduction {reduction!r}")
        return errors if mode == "NONE" else errors.mean() if mode == "MEAN" else errors.sum()

    return loss


def _abs(x: Any) -> Array:
    return jnp.hypot(x.real, x.imag) if isinstance(x, ComplexTensor) else jnp.abs(x)


def _reciprocal(x: Any) -> Any:
    if not isinstance(x, ComplexTensor):
        return 1 / x
    square = x.real * x.real + x.imag * x.imag
    return ComplexTensor(x.real / square, -x.imag / square)


def _xielu(x: Array, alpha_p: float = 0.8, alpha_n: float = 0.8) -> Array:
    negative = alpha_n * (jnp.expm1(jnp.minimum(x, -1e-6)) - x)
    return jnp.where(x > 0, alpha_p * x * x, negative) + x / 2


def _softcap(x: Array, beta: float) -> Array:
    return beta * jnp.tanh(x / beta)


def _situ_glu(gate: Array, up: Array, beta1: float, beta2: float) -> Array:
    return _softcap(gate, beta1) * jax.nn.sigmoid(gate) * _softcap(up, beta2)


def _clamped_silu_glu(gate: Array, up: Array, limit: float) -> Array:
    return jax.nn.silu(jnp.minimum(gate, limit)) * jnp.clip(up, -limit, limit)


def _bcast(a: Array, b: Array, math_op: BcastOpMath, dim: BcastOpDim) -> Array:
    """Only the first row, column or element of `b` counts."""
    require(isinstance(math_op, BcastOpMath), f"math_op must be a BcastOpMath, not {math_op!r}")
    require(isinstance(dim, BcastOpDim), f"dim must be a BcastOpDim, not {dim!r}")
    rows, columns = (slice(1 if side in dim.name else None) for side in "HW")
    return FUNCTIONS[math_op.name.lower()](a, b[..., rows, columns])


def _rotate_pairs(x: Array) -> Array:
    """Times i, for complex numbers whose parts alternate along the last axis."""
    return jnp.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)


def _shift_right_logical(a: Array, b: Any) -> Array:
    return lax.shift_right_logical(*jnp.broadcast_arrays(a, jnp.asarray(b, a.dtype)))


def _plus_one(x: Array, sub_core_grids: Any = None, skip_negative_entries: bool = False) -> Array:
    return jnp.where((x >= 0) & (x < 2**31 - 1), x + 1, x) if skip_negative_entries else x + 1


def _along(given: Any, x: Array, axis: int | None) -> Any:
    """A scale or a zero point: a number, or a tensor of one value or of one for each channel."""
    if not isinstance(given, jax.Array):
        return given
    if axis is None:
        return given.reshape(())
    return jnp.moveaxis(given.reshape(-1, *[1] * (x.ndim - 1)), 0, axis)


def _quantize(x: Array, scale: Any, zero_point: Any, axis: int | None = None) -> Array:
    """TT-NN's result is an int32 that saturates as 8 bits of sign and magnitude do."""
    steps = jnp.round(x / _along(scale, x, axis) + _along(zero_point, x, axis))
    return jnp.clip(steps, -127, 127).astype(jnp.int32)


def _dequantized(x: Array, scale: Any, zero_point: Any, axis: int | None = None) -> Array:
    return (x - _along(zero_point, x, axis)).astype(jnp.float32) * _along(scale, x, axis)


def _requantize(
    x: Array,
    in_scale: Any,
    in_zero_point: Any,
    out_scale: Any,
    out_zero_point: Any,
    axis: int | None = None,
) -> Array:
    real = _dequantized(x, in_scale, in_zero_point, axis)
    return _quantize(real, out_scale, out_zero_point, axis)


def _unary(function: Function) -> Function:
    return lambda x: function(x)


def _binary(function: Function) -> Function:
    return lambda a, b: function(a, b)


def _check_range(*operands: Any) -> None:
    """A sum may wrap a number round, but an order would come out wrong."""
    dtype = jnp.result_type(*(x for x in operands if isinstance(x, jax.Array)))
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        for number in (x for x in operands if isinstance(x, int)):
            require(limits.min <= number <= limits.max, f"{number} does not fit {dtype.name}")


def _extreme(function: Function) -> Function:
    def extreme(a: Any, b: Any) -> Array:
        _check_range(a, b)
        return function(a, b)

    return extreme


def _comparison(test: Function) -> Function:
    def compare(a: Any, b: Any) -> Array:
        # JAX would narrow an integer to bfloat16, and take a uint32 for an int32.
        tensors = [x for x in (a, b) if isinstance(x, jax.Array)]
        if len(set(map(is_float, tensors))) > 1:
            return test(a.astype(jnp.float32), b.astype(jnp.float32))
        if test in (jnp.equal, jnp.not_equal):
            return test(a, b)
        _check_range(a, b)
        if {x.dtype.name for x in tensors} != {"int32", "uint32"}:
            return test(a, b)
        signs = test(jnp.sign(a).astype(jnp.int32), jnp.sign(b).astype(jnp.int32))
        return jnp.where((a < 0) | (b < 0), signs, test(a.astype("u4"), b.astype("u4")))

    return compare


def _against_zero(test: Function) -> Function:
    return lambda x: test(x, 0)


_NUMPY_UNARY = (
    "acos acosh asin asinh atan atanh cbrt cos cosh deg2rad exp exp2 expm1 i0 log "
    "log10 log1p log2 rad2deg sign sin sinh sqrt square tan tanh"
)
_NUMPY_BINARY = "add atan2 fmod hypot logaddexp logaddexp2 multiply remainder subtract"

UNARY: dict[str, Function] = {
    **{name: _unary(getattr(jnp, name)) for name in _NUMPY_UNARY.split()},
    **{name: _unary(getattr(lax, name)) for name in ("digamma", "erf", "erfc", "lgamma", "rsqrt")},
    **{name: _unary(getattr(jax.nn, name)) for name in ("log_sigmoid", "mish", "relu6", "silu")},
    "abs": _abs,
    "alt_complex_rotate90": _rotate_pairs,
    "celu": lambda x, alpha=1.0: jax.nn.celu(x, alpha),
    "clip": _clip,
    "elu": lambda x, alpha=1.0: jax.nn.elu(x, alpha),
    "erfinv": _unary(lax.erf_inv),
    "frac": lambda x: x - jnp.trunc(x),
    "gelu": _gelu,
    "hardmish": lambda x: x * jnp.clip(x / 2 + 1, 0, 1),
    "hardshrink": lambda x, lambd=0.5: jnp.where(abs(x) > lambd, x, 0),
    "hardsigmoid": _unary(jax.nn.hard_sigmoid),
    "hardswish": _unary(jax.nn.hard_swish),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: jnp.clip(x, min_val, max_val),
    "heaviside": lambda x, value: jnp.where(x == 0, value, (x > 0).astype(x.dtype)),
    "i1": _unary(special.i1),
    "leaky_relu": lambda x, negative_slope=0.01: jnp.where(x > 0, x, x * negative_slope),
    "logit": _logit,
    "multigammaln": lambda x: sum(lax.lgamma(x - n / 2) for n in range(4)) + 3 * math.log(math.pi),
    "neg": lambda x: -x,
    "polygamma": lambda x, k: special.polygamma(k, x),
    "polyval": _polyval,
    "prelu": _prelu,
    "rdiv": lambda x, value, rounding_mode=None: _divide(value, x, rounding_mode),
    "reciprocal": _reciprocal,
    "relu": _unary(jax.nn.relu),
    "relu_max": lambda x, upper_limit: jnp.maximum(jnp.minimum(x, upper_limit), 0),
    "relu_min": lambda x, lower_limit: jnp.maximum(x, lower_limit),
    "round": lambda x, decimals=0: jnp.round(x, decimals),
    "rpow": lambda x, exponent: jnp.power(exponent, x),
    "selu": lambda x, scale=1.0507, alpha=1.67326: scale * jax.nn.elu(x, alpha),
    "sigmoid": _unary(jax.nn.sigmoid),
    "sigmoid_accurate": lambda x, fast_and_approximate_mode=False: jax.nn.sigmoid(x),
    "softcap": _softcap,
    "softplus": _softplus,
    "softshrink": lambda x, lambd=0.5: x - jnp.clip(x, -lambd, lambd),
    "softsign": _unary(jax.nn.soft_sign),
    "tanhshrink": lambda x: x - jnp.tanh(x),
    "threshold": lambda x, threshold, value: jnp.where(x > threshold, x, value),
    "unary_chain": lambda x, ops_chain: activated(x, ops_chain),
    "xielu": _xielu,
    "glu": _gated(jax.nn.sigmoid),
    "reglu": _gated(jax.nn.relu),
    "geglu": _gated(_gelu),
    "swiglu": _gated(jax.nn.silu),
}
BINARY: dict[str, Function] = {
    "addalpha": _add_scaled,
    "subalpha": _subtract_scaled,
    "bcast": _bcast,
    "bias_gelu": lambda a, b: _gelu(a + b),
    "clamped_silu_glu": _clamped_silu_glu,
    "situ_glu": _situ_glu,
    "divide": _divide,
    "div_no_nan": lambda a, b: jnp.where(b == 0, 0, jnp.divide(a, b)),
    "floor_div": lambda a, b: _divide(a, b, "floor"),
    "isclose": _isclose,
    "ldexp": lambda a, b: a * jnp.exp2(b),
    "maximum": _extreme(jnp.maximum),
    "minimum": _extreme(jnp.minimum),
    "pow": _power,
    "rsub": lambda a, b: b - a,
    "squared_difference": lambda a, b: jnp.square(a - b),
    "xlogy": _binary(special.xlogy),
    "l1_loss": _loss(jnp.abs),
    "mse_loss": _loss(jnp.square),
}
BINARY |= {name: _binary(getattr(jnp, name)) for name in _NUMPY_BINARY.split()}
TERNARY: dict[str, Function] = {
    "addcdiv": lambda a, b, c, value=1.0: a + value * b / c,
    "addcmul": lambda a, b, c, value=1.0: a + value * b * c,
    "lerp": lambda a, end, weight: a + weight * (end - a),
    "mac": lambda a, b, c: a * b + c,
    "snake_beta": lambda x, alpha, beta: x + jnp.square(jnp.sin(alpha * x)) / beta,
    "quantize": _quantize,
    "requantize": _requantize,
}

_COMPARISONS = {
    "eq": jnp.equal,
    "ne": jnp.not_equal,
    "gt": jnp.greater,
    "ge": jnp.greater_equal,
    "lt": jnp.less,
    "le": jnp.less_equal,
}
_STEPS = "ceil floor trunc isfinite isinf isnan isneginf isposinf logical_not signbit bitwise_not"
_LOGICAL = "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor gcd lcm"
# These look at the values as they are stored.
EXACT: dict[str, Function] = {
    **{name: _unary(getattr(jnp, name)) for name in _STEPS.split()},
    **{name: _binary(getattr(jnp, name)) for name in _LOGICAL.split()},
    **{name: _comparison(test) for name, test in _COMPARISONS.items()},
    **{f"{name}z": _against_zero(test) for name, test in _COMPARISONS.items()},
    "bitwise_left_shift": _binary(jnp.left_shift),
    "bitwise_right_shift": _binary(jnp.right_shift),
    "logical_left_shift": _binary(jnp.left_shift),
    "logical_right_shift": _shift_right_logical,
    "fill": lambda x, fill_value: jnp.full_like(x, fill_value),
    "identity": lambda x: x,
    "nextafter": lambda a, b: jnp.nextafter(a, jnp.asarray(b, a.dtype)),
    "tril": lambda x, diagonal=0: jnp.tril(x, diagonal),
    "triu": lambda x, diagonal=0: jnp.triu(x, diagonal),
}
_SYNONYMS = {
    "clamp": "clip",
    "div": "divide",
    "mul": "multiply",
    "sub": "subtract",
    "swish": "silu",
}
_HINTS = {"sigmoid": ("vector_mode", "mode")}
_IN_PLACE = (
    "add subtract sub multiply mul divide div rsub bias_gelu ldexp logaddexp logaddexp2 "
    "squared_difference eq ne gt ge lt le logical_and logical_or logical_xor logical_not"
)

OPS = {
    **{n: define(n, f, hints=_HINTS.get(n, ())) for n, f in (UNARY | BINARY | TERNARY).items()},
    **{name: define(name, function, widens=False) for name, function in EXACT.items()},
    "where": define(
        "where",
        lambda predicate, true_value, false_value: jnp.where(
            predicate != 0, true_value, false_value
        ),
        widens=False,
        like=("true_value", "false_value"),
    ),
}
OPS |= {name: define(name, FUNCTIONS[other]) for name, other in _SYNONYMS.items()}
OPS |= {
    f"{name}_": define(f"{name}_", FUNCTIONS[name], in_place=True, widens=name not in EXACT)
    for name in _IN_PLACE.split()
}
OPS["plus_one"] = define("plus_one", _plus_one, in_place=True)
OPS["dequantize"] = define("dequantize", _dequantized, dtype=DataType.BFLOAT16)
