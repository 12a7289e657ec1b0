"""Pooling over windows of one size."""

import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.jax_ops import Axis, extreme, padded, pooled, tap_of, window_sizes
from ttc.torch._rules.registry import Call, each, gradients, rule, widened

_MOST_TAPS = 64
"""Of a gradient that is a sum of shifted tensors. A larger window scatters its gradient."""


def _axes(
    out: Call, x: Any, sizes: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Axis]:
    rank = 3 if "3d" in out.node.target.__name__ else 2
    settings = (each(s, rank) for s in (sizes, strides or sizes, dilation, padding, padding))
    axes = [Axis(*own) for own in zip(x.shape[-rank:], *settings, strict=True)]
    return [axis.rounded_up() for axis in axes] if ceil_mode else axes


def _places(x: Any, rank: int) -> Any:
    """Of each element in its plane."""
    plane = x.shape[-rank:]
    return jnp.broadcast_to(lax.iota(jnp.int32, math.prod(plane)).reshape(plane), x.shape)


def _first_greatest(a: Any, b: Any) -> Any:
    """Of two values with their places. The last NaN beats all, and padding has no place."""
    is_first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    is_first |= (a[0] != a[0]) & ((b[0] == b[0]) | (a[1] > b[1]))
    return jnp.where(is_first, a[0], b[0]), jnp.where(is_first, a[1], b[1])


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(out: Call, x: Any, *settings: Any) -> Any:
    axes = _axes(out, x, *settings)
    initial = extreme(x.dtype, -1), np.int32(np.iinfo(np.int32).max)
    return (
        lambda: pooled(x, initial[0], lax.max, axes),
        lambda: pooled((x, _places(x, len(axes))), initial, _first_greatest, axes)[1],
    )


def scattered(gradient: Any, x: Any, places: Any, rank: int) -> Any:
    """The gradient of taking `places` from each plane of `x`."""

    def take(own: Any) -> Any:
        planes = own.reshape(*x.shape[:-rank], -1)
        taken = jnp.take_along_axis(planes, places.reshape(*planes.shape[:-1], -1), -1, mode="clip")
        return taken.reshape(places.shape)

    return gradients(take, gradient, x)[0]


@rule("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def _max_pool_backward(out: Call, gradient: Any, x: Any, *settings: Any) -> Any:
    axes, chosen = _axes(out, x, *settings[:-1]), settings[-1]
    if math.prod(axis.taps for axis in axes) > _MOST_TAPS:
        return scattered(gradient, x, chosen, len(axes))
    places = padded(_places(x, len(axes)), -1, axes)

    def take(own: Any) -> Any:
        whole, total = padded(own, 0, axes), jnp.zeros_like(gradient)
        for tap in itertools.product(*(range(axis.taps) for axis in axes)):
            total += jnp.where(tap_of(places, axes, tap) == chosen, tap_of(whole, axes, tap), 0)
        return total

    return gradients(take, gradient, x)[0]


@rule("avg_pool2d avg_pool3d")
def _avg_pool(out: Call, x: Any, *settings: Any) -> Any:
    sizes, strides, padding, ceil_mode, counts_padding, divisor = settings
    axes, x = _axes(out, x, sizes, strides, padding, 1, ceil_mode), widened(x)
    total = pooled(x, np.zeros((), x.dtype), lax.add, axes)
    counts = jnp.asarray(divisor or window_sizes(axes, counts_padding), x.dtype)
    return lax.div(total, jnp.broadcast_to(counts, total.shape))


@rule("avg_pool2d_backward avg_pool3d_backward")
def _avg_pool_backward(out: Call, gradient: Any, x: Any, *settings: Any) -> Any:
    return gradients(lambda own: _avg_pool(out, own, *settings), gradient, x)[0]
