"""The `_bw` ops, each the derivative of its forward op's function."""

import inspect
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import jax
import jax.numpy as jnp

from ttc.nn import _movement as movement
from ttc.nn import _pointwise as pointwise
from ttc.nn._calls import require
from ttc.nn._complex import OF_COMPLEX, ComplexTensor
from ttc.nn._configs import GeluVariant
from ttc.nn._defining import FUNCTIONS, Array, Function, define

_UNARY = (
    "acos acosh asin asinh atan atanh celu cos cosh elu erf erfc exp exp2 expm1 "
    "hardsigmoid hardswish leaky_relu log log10 log1p log2 log_sigmoid neg reciprocal relu relu6 "
    "rsqrt sigmoid silu sin sinh softplus softsign sqrt square tan tanh tanhshrink "
    "ceil deg2rad digamma erfinv floor frac hardshrink i0 lgamma multigammaln rad2deg selu sign "
    "trunc"
)
_BINARY = "atan2 hypot ldexp logaddexp logaddexp2 rsub squared_difference xlogy fmod remainder"


def _like(gradient: Array, result: Array) -> Array:
    require(gradient.shape == result.shape, f"the gradient must be {list(result.shape)}")
    return gradient.astype(result.dtype)


def _backward(forward: Function, count: int, first: int = 0) -> Function:
    """Takes the result's gradient, then what `forward` takes.

    Gives the gradients of those of its `count` arguments from `first` on that are tensors.
    """
    signature = inspect.signature(forward)

    def backward(
        grad_tensor: Array, are_required_outputs: Sequence[bool] = (True, True), **arguments: Any
    ) -> Any:
        names = list(signature.parameters)[first : first + count]
        names = [name for name in names if isinstance(arguments[name], jax.Array | ComplexTensor)]
        result, pull = jax.vjp(
            lambda *values: forward(**arguments | dict(zip(names, values, strict=True))),
            *(arguments[name] for name in names),
        )
        wanted = chain(are_required_outputs, repeat(True))
        gradients = pull(jax.tree.map(_like, grad_tensor, result))
        return [g if wants else None for g, wants in zip(gradients, wanted, strict=False)]

    gradient, required, _ = inspect.signature(backward).parameters.values()
    parameters = [
        gradient,
        *signature.parameters.values(),
        required.replace(kind=required.KEYWORD_ONLY),
    ]
    backward.__dict__["__signature__"] = signature.replace(parameters=parameters)
    return backward


def _embedding_bw(
    input_tensor: Array, weight_tensor: Array, output_gradient_tensor: Array
) -> Array:
    rows, pull = jax.vjp(lambda weight: movement.embedding(input_tensor, weight), weight_tensor)
    [gradient] = pull(output_gradient_tensor.reshape(rows.shape))
    return gradient.reshape(1, 1, -1, rows.shape[-1])


def _abs(x: Any) -> Array:
    """Unlike JAX's, this has the slope 0 at 0."""
    return FUNCTIONS["abs"](x) if isinstance(x, ComplexTensor) else x * jnp.sign(x)


def _within(x: Array, min: Any = None, max: Any = None) -> Array:
    """It has the slope of a clamp, which counts as 1 at the ends."""
    return x * ((min is None or x >= min) & (max is None or x <= max))


def _logit_within(x: Array, eps: float = 0.0) -> Array:
    return FUNCTIONS["logit"](jnp.where((x >= eps) & (x <= 1 - eps), x, 0.5))


def _bias_gelu(
    a: Array, b: Any = None, variant: GeluVariant = GeluVariant.Accurate, approximate: str = "none"
) -> Array:
    require(approximate in ("none", "tanh"), f"approximate is none or tanh, not {approximate!r}")
    return FUNCTIONS["gelu"](a + b, GeluVariant.Tanh if approximate == "tanh" else variant)


def _power_bw(for_negatives: float) -> Function:
    """TT-NN gives no slope below zero, and its `rpow_bw` is that of `pow` too."""

    def backward(grad_tensor: Array, x: Array, exponent: float) -> list[Array]:
        if exponent == 0:
            return [jnp.zeros_like(x)]
        slope = exponent * FUNCTIONS["pow"](x, exponent - 1)
        return [jnp.where(x < 0, for_negatives, grad_tensor * slope)]

    return backward


def _or_complex(name: str, of_complex: Function) -> Function:
    def forward(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
        if isinstance(a, ComplexTensor):
            return of_complex(a, b)
        return FUNCTIONS[name](a, b, rounding_mode) if rounding_mode else FUNCTIONS[name](a, b)

    return _backward(forward, 2)


def _sum(sign: int) -> Function:
    """Of real or complex tensors."""

    def forward(a: Any, b: Any, alpha: float = 1.0) -> Any:
        return jax.tree.map(lambda x, y: x + sign * alpha * y, a, b)

    return _backward(forward, 2)


def _times(a: ComplexTensor, b: ComplexTensor) -> ComplexTensor:
    return ComplexTensor(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _prod_bw(grad_tensor: Array, x: Array, dim: int | None = None) -> list[Array]:
    result, pull = jax.vjp(lambda x: x.prod(dim, keepdims=True), x)
    # For a product of all values, TT-NN reads the first of any gradient.
    gradient = grad_tensor.ravel()[:1] if dim is None else grad_tensor
    return list(pull(gradient.reshape(result.shape)))


def _assign_bw(
    grad_tensor: Array,
    a: Array,
    b: Array = None,
    are_required_outputs: Sequence[bool] = (True,) * 2,
) -> list[Array]:
    gradients = [grad_tensor if wants else None for wants in are_required_outputs]
    return gradients[:1] if b is None else gradients


_FUNCTIONS: dict[str, Function] = {
    **{name: _backward(function, 1) for name, function in OF_COMPLEX.items() if name[:3] != "is_"},
    **dict.fromkeys(("clamp", "clip"), _backward(_within, 1)),
    **dict.fromkeys(("fill", "fill_zero", "round"), _backward(lambda x: jnp.zeros_like(x), 1)),
    **dict.fromkeys(("add", "addalpha"), _sum(1)),
    **dict.fromkeys(("sub", "subalpha"), _sum(-1)),
    "mul": _or_complex("mul", _times),
    "div": _or_complex("div", lambda a, b: _times(a, FUNCTIONS["reciprocal"](b))),
    "assign": _assign_bw,
    "bias_gelu": _backward(_bias_gelu, 2),
    "gelu": _backward(
        lambda x, variant=GeluVariant.Accurate, approximate="none": _bias_gelu(
            x, 0, variant, approximate
        ),
        1,
    ),
    "div_no_nan": _backward(lambda x, scalar: x * (1 / scalar if scalar else scalar), 1),
    "hardtanh": _backward(lambda x, min=-1.0, max=1.0: x * ((x > min) & (x < max)), 1),
    "logit": _backward(lambda x: FUNCTIONS["logit"](x), 1),
    "logiteps": _backward(_logit_within, 1),
    "polygamma": _backward(lambda x, n: FUNCTIONS["polygamma"](x, n), 1),
    "pow": _power_bw(jnp.inf),
    "rpow": _power_bw(jnp.nan),
    "prod": _prod_bw,
    "rdiv": _backward(
        lambda x, scalar, rounding_mode=None: FUNCTIONS["divide"](scalar, x, rounding_mode), 1
    ),
    "repeat": _backward(lambda x, shape: jnp.tile(x, tuple(shape)), 1),
    "softshrink": _backward(lambda x, lambd=0.5: FUNCTIONS["hardshrink"](x, lambd), 1),
    "threshold": _backward(lambda x, min, max: FUNCTIONS["threshold"](x, min, max), 1),
    **{name: _backward(FUNCTIONS[name], 1) for name in _UNARY.split()},
    **{name: _backward(FUNCTIONS[name], 2) for name in _BINARY.split()},
    "abs": _backward(_abs, 1),
    "max": _backward(pointwise.BINARY["maximum"], 2),
    "min": _backward(pointwise.BINARY["minimum"], 2),
    "concat": _backward(lambda a, b, dim=0: jnp.concatenate([a, b], dim), 2),
    "lerp": _backward(FUNCTIONS["lerp"], 3),
    "addcdiv": _backward(lambda a, b, c, alpha: FUNCTIONS["addcdiv"](a, b, c, alpha), 3),
    "addcmul": _backward(lambda a, b, c, alpha: FUNCTIONS["addcmul"](a, b, c, alpha), 3),
    "where": _backward(FUNCTIONS["where"], 2, first=1),
}
OPS = {
    f"{name}_bw": define(f"{name}_bw", function, outputs=("input_grad", "other_grad"))
    for name, function in _FUNCTIONS.items()
}
OPS["embedding_bw"] = define("embedding_bw", _embedding_bw, like=("output_gradient_tensor",))
