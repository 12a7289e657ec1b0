"""The `moreh_` ops that update parameters, and clip their gradients."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from ttc.nn._defining import Array, Function, define
from ttc.nn._jit import eager
from ttc.nn._tensor import Tensor
from ttc.nn._tracing import current


def _adam(name: str, default_decay: float) -> Function:
    def update(
        param_in: Array,
        grad: Array,
        exp_avg_in: Array,
        exp_avg_sq_in: Array,
        lr: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = default_decay,
        step: int = 0,
        amsgrad: bool = False,
        max_exp_avg_sq_in: Array = None,
    ) -> list[Array]:
        if name == "moreh_adamw":
            param_in *= 1 - lr * weight_decay
        elif weight_decay:
            grad += weight_decay * param_in
        mean = beta1 * exp_avg_in + (1 - beta1) * grad
        largest = square = beta2 * exp_avg_sq_in + (1 - beta2) * grad * grad
        if amsgrad and max_exp_avg_sq_in is not None:
            largest = jnp.maximum(max_exp_avg_sq_in, square)
        move = mean / (1 - beta1**step) / (jnp.sqrt(largest / (1 - beta2**step)) + eps)
        return [param_in - lr * move, mean, square, largest if amsgrad else None]

    outputs = "param_out", "exp_avg_out", "exp_avg_sq_out", "max_exp_avg_sq_out"
    return define(name, update, outputs=outputs)


def _sgd(
    param_in: Array,
    grad: Array,
    momentum_buffer_in: Array = None,
    param_out: Array = None,
    momentum_buffer_out: Array = None,
    lr: float = 0.001,
    momentum: float = 0.0,
    dampening: float = 0.0,
    weight_decay: float = 0.0,
    nesterov: bool = False,
    momentum_initialized: bool = False,
) -> list[Array]:
    buffer = grad = grad + weight_decay * param_in if weight_decay else grad
    if momentum and momentum_initialized and momentum_buffer_in is not None:
        buffer = momentum * momentum_buffer_in + (1 - dampening) * grad
    move = grad + momentum * buffer if nesterov else buffer
    return [param_in - lr * move, buffer if momentum else None]


def _clipped(inputs: Sequence[Array], max_norm: float, norm_type: float) -> list[Array]:
    norms = jnp.stack([jnp.linalg.vector_norm(x, ord=norm_type) for x in inputs])
    total = jnp.linalg.vector_norm(norms, ord=norm_type)
    return [total.reshape(1, 1), *(x * jnp.minimum(max_norm / (total + 1e-6), 1) for x in inputs)]


_clip = define("moreh_clip_grad_norm", _clipped, outputs=("total_norm",))


def moreh_clip_grad_norm(
    inputs: Sequence[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    **options: Any,
) -> Any:
    total, *clipped = _clip(inputs, max_norm, norm_type, **options)
    for tensor, result in zip(inputs, clipped, strict=True):
        current().overwrite(tensor, result)
    return total


OPS = {
    "moreh_adam": _adam("moreh_adam", 0.0),
    "moreh_adamw": _adam("moreh_adamw", 0.01),
    "moreh_sgd": define("moreh_sgd", _sgd, outputs=("param_out", "momentum_buffer_out")),
    "moreh_clip_grad_norm": eager(moreh_clip_grad_norm),
}
