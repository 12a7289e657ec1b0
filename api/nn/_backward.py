"""The `_bw` ops, each the derivative of its forward op's function."""

import inspect
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ttc.nn import _movement as movement
from ttc.nn import _pointwise as pointwise
from ttc.nn._calls import require
from ttc.nn._defining import FUNCTIONS, Array, Function, define

_UNARY = (
    "acos acosh asin asinh atan atanh celu cos cosh elu erf erfc exp exp2 expm1 gelu "
    "hardsigmoid hardswish leaky_relu log log10 log1p log2 log_sigmoid neg reciprocal relu relu6 "
    "rsqrt sigmoid silu sin sinh softplus softsign sqrt square tan tanh tanhshrink"
)
_BINARY = (
    "add addalpha atan2 div hypot ldexp logaddexp logaddexp2 mul rsub squared_difference sub "
    "subalpha xlogy"
)


def _backward(forward: Function, count: int, first: int = 0) -> Function:
    """Takes the result's gradient, then what `forward` takes.

    Gives the gradients of those of its `count` arguments from `first` on that are tensors.
    """
    signature = inspect.signature(forward)

    def backward(
        grad_tensor: Array, are_required_outputs: Sequence[bool] = (), **arguments: Any
    ) -> Any:
        names = list(signature.parameters)[first : first + count]
        names = [name for name in names if isinstance(arguments[name], jax.Array)]
        result, pull = jax.vjp(
            lambda *values: forward(**arguments | dict(zip(names, values, strict=True))),
            *(arguments[name] for name in names),
        )
        require(grad_tensor.shape == result.shape, f"the gradient must be {list(result.shape)}")
        wanted = are_required_outputs or [True] * len(names)
        gradients = pull(grad_tensor.astype(result.dtype))
        return [g if wants else None for g, wants in zip(gradients, wanted, strict=True)]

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


_FUNCTIONS = {
    **{name: _backward(FUNCTIONS[name], 1) for name in _UNARY.split()},
    **{name: _backward(FUNCTIONS[name], 2) for name in _BINARY.split()},
    # Unlike JAX's, this has the slope 0 at 0.
    "abs": _backward(lambda x: x * jnp.sign(x), 1),
    "max": _backward(pointwise.BINARY["maximum"], 2),
    "min": _backward(pointwise.BINARY["minimum"], 2),
    "concat": _backward(lambda a, b, dim=0: jnp.concatenate([a, b], dim), 2),
    "lerp": _backward(FUNCTIONS["lerp"], 3),
    "addcdiv": _backward(lambda a, b, c, alpha: FUNCTIONS["addcdiv"](a, b, c, alpha), 3),
    "addcmul": _backward(lambda a, b, c, alpha: FUNCTIONS["addcmul"](a, b, c, alpha), 3),
    "where": _backward(FUNCTIONS["where"], 2, first=1),
}
OPS = {f"{name}_bw": define(f"{name}_bw", function) for name, function in _FUNCTIONS.items()}
OPS["embedding_bw"] = define("embedding_bw", _embedding_bw, like=("output_gradient_tensor",))
