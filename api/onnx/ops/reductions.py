"""Reductions, scans, softmax and norms."""

import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.jax_ops import extreme
from ttc.onnx.ops.movement import flatten
from ttc.onnx.rules import (
    MICROSOFT,
    Flag,
    Int,
    Ints,
    Tensor,
    along,
    as_float,
    axes_of,
    axis_of,
    dtype_of,
    is_float,
    rule,
)

Axes = tuple[int, ...]
Stash = Literal[1, 11, 16]


def _sum(x: Tensor, axes: Axes) -> Tensor:
    return jnp.sum(x, axes, promote_integers=False)


def _mean(x: Tensor, axes: Axes) -> Tensor:
    if is_float(x):
        return jnp.mean(x, axes)
    return lax.div(jnp.sum(x, axes, np.int64), np.int64(math.prod(x.shape[n] for n in axes)))


def _real(x: Tensor) -> Tensor:
    return as_float(x) if is_float(x) else x.astype(np.float64)


_REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "Sum": _sum,
    "Mean": _mean,
    "Prod": lambda x, axes: jnp.prod(x, axes, promote_integers=False),
    "Max": lambda x, axes: jnp.max(x, axes, initial=None if x.size else extreme(x.dtype, -1)),
    "Min": lambda x, axes: jnp.min(x, axes, initial=None if x.size else extreme(x.dtype, 1)),
    "L1": lambda x, axes: _sum(jnp.abs(x), axes),
    "L2": lambda x, axes: jnp.sqrt(_sum(jnp.square(_real(x)), axes)),
    "SumSquare": lambda x, axes: _sum(jnp.square(x), axes),
    "LogSum": lambda x, axes: jnp.log(_sum(_real(x), axes)),
    "LogSumExp": lambda x, axes: jax.nn.logsumexp(_real(x), axes),
}


def _define_reduction(name: str, function: Callable[[Tensor, Axes], Tensor]) -> None:
    @rule(f"Reduce{name}")
    def reduce(
        x: Tensor, axes: Ints | None = None, *, keepdims: Flag, noop_with_empty_axes: Flag = 0
    ) -> Tensor:
        over = axes_of(axes or range(0 if noop_with_empty_axes else x.ndim), x.ndim)
        result = function(x, over).astype(x.dtype)
        return jnp.expand_dims(result, over) if keepdims else result


for _reduction in _REDUCTIONS.items():
    _define_reduction(*_reduction)


def _spatial(x: Tensor) -> Axes:
    return tuple(range(2, x.ndim))


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return jnp.mean(x, _spatial(x), keepdims=True)


@rule("GlobalMaxPool")
def _global_max_pool(x: Tensor) -> Tensor:
    return jnp.max(x, _spatial(x), keepdims=True)


def _norm(x: Tensor, p: int, axes: Axes) -> Tensor:
    total = jnp.sum(jnp.abs(as_float(x)) ** p, axes, keepdims=True)
    return total if p == 1 else jnp.sqrt(total) if p == 2 else total ** (1 / p)


@rule("GlobalLpPool")
def _global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return _norm(x, p, _spatial(x)).astype(x.dtype)


@rule("LpNormalization")
def _lp_normalization(x: Tensor, *, p: Literal[1, 2], axis: int) -> Tensor:
    norm = _norm(x, p, (axis,))
    return jnp.where(norm == 0, 0, as_float(x) / norm).astype(x.dtype)


def _define_search(name: str, function: Callable[..., Tensor]) -> None:
    @rule(name)
    def search(x: Tensor, *, axis: int, keepdims: Flag, select_last_index: Flag = 0) -> Tensor:
        axis = axis_of(axis, x.ndim)
        found = function(jnp.flip(x, axis) if select_last_index else x, axis, np.int32)
        found = (x.shape[axis] - 1 - found if select_last_index else found).astype(np.int64)
        return jnp.expand_dims(found, axis) if keepdims else found


_define_search("ArgMax", lax.argmax)
_define_search("ArgMin", lax.argmin)


@rule("TopK")
def _top_k(
    x: Tensor, k: Int, *, axis: int, largest: Flag = 1, sorted: Flag = 1
) -> tuple[Tensor, Tensor]:
    """A sorted result also serves where any order would."""

    def turned(x: Tensor) -> Tensor:
        return x if largest else -x if is_float(x) else ~x

    values, indices = lax.top_k(turned(jnp.moveaxis(x, axis, -1)), k)
    return jnp.moveaxis(turned(values), -1, axis), jnp.moveaxis(indices, -1, axis).astype(np.int64)


def _define_scan(name: str, function: Callable[..., Tensor], identity: int) -> None:
    @rule(name)
    def scan(x: Tensor, axis: Int, *, exclusive: Flag, reverse: Flag) -> Tensor:
        axis = axis_of(axis, x.ndim)
        if exclusive and x.size:
            shift = (-1, 1, 0) if reverse else (1, -1, 0)
            widths = [shift if n == axis else (0, 0, 0) for n in range(x.ndim)]
            x = lax.pad(x, np.array(identity, x.dtype), widths)
        return function(x, axis, bool(reverse))


_define_scan("CumSum", lax.cumsum, 0)
_define_scan("CumProd", lax.cumprod, 1)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    best = jnp.expand_dims(lax.argmax(x, axis, np.int32), axis)
    return (lax.broadcasted_iota(np.int32, x.shape, axis) == best).astype(x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The greatest term of the sum is left out, so that a result near zero keeps its digits."""
    shifted = as_float(x) - as_float(x).max(axis, keepdims=True)
    others = jnp.where(shifted == 0, 0, jnp.exp(shifted)).sum(axis, keepdims=True)
    ties = (shifted == 0).sum(axis, shifted.dtype, keepdims=True) - 1
    return (shifted - jnp.log1p(others + ties)).astype(x.dtype)


def on_rows(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: int) -> Tensor:
    """Before opset 13, all the axes from `axis` on were one."""
    if axis_of(axis, x.ndim) == x.ndim - 1:
        return function(x, x.ndim - 1)
    return function(flatten(x, axis=axis), 1).reshape(x.shape)


def _define_softmax(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    rule(name)(lambda x, *, axis: on_rows(function, x, axis) if x.size else x)
    rule(name, since=13)(lambda x, *, axis: function(x, axis_of(axis, x.ndim)) if x.size else x)


_define_softmax("Softmax", jax.nn.softmax)
_define_softmax("LogSoftmax", _log_softmax)
_define_softmax("Hardmax", _hardmax)


def _standardized(x: Tensor, axes: Axes, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """With its mean, and its variance."""
    mean = jnp.mean(x, axes, keepdims=True)
    centred = x - mean
    variance = jnp.mean(jnp.square(centred), axes, keepdims=True)
    return centred * lax.rsqrt(variance + epsilon), mean, variance


def _scaled(x: Tensor, scale: Tensor, bias: Tensor, dtype: Any) -> Tensor:
    x = x * scale.astype(x.dtype)
    return (x if bias is None else x + bias.astype(x.dtype)).astype(dtype)


def _from(axis: int, x: Tensor) -> Axes:
    return tuple(range(axis_of(axis, x.ndim), x.ndim))


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    return x.astype(np.float64) if dtype_of(stash_type) == np.float64 else as_float(x)


@rule("LayerNormalization")
def _layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Stash = 1,
) -> tuple[Tensor, ...]:
    y, mean, variance = _standardized(_stashed(x, stash_type), _from(axis, x), epsilon)
    statistics = (
        each.astype(dtype_of(stash_type)) for each in (mean, lax.rsqrt(variance + epsilon))
    )
    return _scaled(y, scale, bias, x.dtype), *statistics


@rule("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Stash = 1
) -> tuple[Tensor, Tensor]:
    wide = _stashed(x, stash_type)
    factor = lax.rsqrt(jnp.mean(jnp.square(wide), _from(axis, x), keepdims=True) + epsilon)
    return _scaled(wide * factor, scale, None, scale.dtype), factor.astype(dtype_of(stash_type))


@rule(MICROSOFT + "SkipLayerNormalization")
def _skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor = None,
    bias: Tensor = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = x + skip if bias is None else x + skip + bias
    return *_layer_norm(total, scale, shift, epsilon=epsilon), total


@rule("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    y, _, _ = _standardized(as_float(x), _spatial(x), epsilon)
    return _scaled(y, along(scale, 1, x.ndim), along(bias, 1, x.ndim), x.dtype)


@rule("GroupNormalization")
def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: Stash = 1,
) -> Tensor:
    """Before opset 21 there was a scale for each group, and since then for each channel."""
    groups = _stashed(x, stash_type).reshape(len(x), num_groups, -1, *x.shape[2:])
    y = _standardized(groups, _spatial(groups), epsilon)[0].reshape(x.shape)
    scale, bias = (along(jnp.repeat(v, x.shape[1] // v.size), 1, x.ndim) for v in (scale, bias))
    return _scaled(y, scale, bias, x.dtype)


@rule("BatchNormalization")
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    is_test: Literal[1] = 1,
    spatial: Literal[1] = 1,
    training_mode: Flag = 0,
) -> tuple[Tensor, ...]:
    def channels(vector: Tensor) -> Tensor:
        return along(vector, 1, x.ndim).astype(as_float(x).dtype) if x.ndim > 1 else vector

    if not training_mode:
        y = (as_float(x) - channels(mean)) * lax.rsqrt(channels(variance) + epsilon)
        return (_scaled(y, channels(scale), channels(bias), x.dtype),)
    y, *seen = _standardized(as_float(x), (0, *_spatial(x)), epsilon)
    running = (
        old * momentum + new.ravel().astype(old.dtype) * (1 - momentum)
        for old, new in zip((mean, variance), seen, strict=True)
    )
    return _scaled(y, channels(scale), channels(bias), x.dtype), *running


@rule("LRN")
def _lrn(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    window, padding = [1] * x.ndim, [(0, 0)] * x.ndim
    window[1], padding[1] = size, ((size - 1) // 2, size // 2)
    total = lax.reduce_window(jnp.square(as_float(x)), 0.0, lax.add, window, [1] * x.ndim, padding)
    return (as_float(x) / (bias + alpha / size * total) ** beta).astype(x.dtype)
