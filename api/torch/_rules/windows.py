"""Pooling over windows of one size."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.torch._rules.reductions import extreme
from ttc.torch._rules.registry import Call, each, gradients, rule, widened

_MOST_TAPS = 64
"""Of a gradient that is a sum of shifted tensors. A larger window scatters its gradient."""


@dataclass(frozen=True)
class _Windows:
    """Each list has an entry for every dimension, pooled or not."""

    sizes: list[int]
    strides: list[int]
    dilation: list[int]
    padding: list[tuple[int, int]]
    rank: int

    @staticmethod
    def of(
        out: Call, x: Any, pooled: Sequence[int], *settings: Any, dilation: Any = 1
    ) -> "_Windows":
        """The padding at the end is what gives the `pooled` shape, in either mode of rounding."""
        rank = 3 if "3d" in out.node.target.__name__ else 2
        sizes, strides, padding = settings
        ones, zeros = [1] * (x.ndim - rank), [0] * (x.ndim - rank)
        sizes, strides, dilation = (
            ones + each(s, rank) for s in (sizes, strides or sizes, dilation)
        )
        before = np.array(zeros + each(padding, rank))
        reach = (np.array(pooled) - 1) * strides + (np.array(sizes) - 1) * dilation + 1
        after = np.maximum(reach - before - x.shape, 0)
        pairs = list(zip(before.tolist(), after.tolist(), strict=True))
        return _Windows(sizes, strides, dilation, pairs, rank)

    def reduce(self, x: Any, initial: Any, combine: Any) -> Any:
        return lax.reduce_window(
            x, initial, combine, self.sizes, self.strides, self.padding, None, self.dilation
        )

    def places(self, x: Any) -> Any:
        """Of each element in its plane."""
        plane = x.shape[-self.rank :]
        return jnp.broadcast_to(lax.iota(jnp.int32, math.prod(plane)).reshape(plane), x.shape)


def _first_greatest(a: Any, b: Any) -> Any:
    """Of two values with their places. The last NaN beats all, and padding has no place."""
    is_first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    is_first |= (a[0] != a[0]) & ((b[0] == b[0]) | (a[1] > b[1]))
    return jnp.where(is_first, a[0], b[0]), jnp.where(is_first, a[1], b[1])


@rule("max_pool2d_with_indices max_pool3d_with_indices")
def _max_pool(out: Call, x: Any, *settings: Any) -> Any:
    windows = _Windows.of(out, x, out.shape, *settings[:3], dilation=settings[3])
    initial = extreme(x.dtype, -1), np.int32(np.iinfo(np.int32).max)
    return (
        lambda: windows.reduce(x, initial[0], lax.max),
        lambda: windows.reduce((x, windows.places(x)), initial, _first_greatest)[1],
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
    windows = _Windows.of(out, x, gradient.shape, *settings[:3], dilation=settings[3])
    if math.prod(windows.sizes) > _MOST_TAPS:
        return scattered(gradient, x, settings[-1], windows.rank)
    places = jnp.pad(windows.places(x), windows.padding, constant_values=-1)
    reach = (np.array(gradient.shape) - 1) * windows.strides + 1

    def take(own: Any) -> Any:
        padded, total = jnp.pad(own, windows.padding), jnp.zeros_like(gradient)
        for tap in itertools.product(*map(range, windows.sizes)):
            first = np.multiply(tap, windows.dilation)
            window = first.tolist(), (first + reach).tolist(), windows.strides
            is_chosen = lax.slice(places, *window) == settings[-1]
            total += jnp.where(is_chosen, lax.slice(padded, *window), 0)
        return total

    return gradients(take, gradient, x)[0]


def _averaged(out: Call, x: Any, pooled: Sequence[int], *settings: Any) -> Any:
    *shape, _, counts_padding, divisor = settings
    windows = _Windows.of(out, x, pooled, *shape)
    counts = np.ones((), np.int64)
    for dim in range(-windows.rank, 0):
        # What rounding up adds past the padding never counts.
        before = windows.padding[dim][0]
        low, high = (-before, x.shape[dim] + before) if counts_padding else (0, x.shape[dim])
        starts = np.arange(pooled[dim]) * windows.strides[dim] - before
        own = np.minimum(starts + windows.sizes[dim], high) - np.maximum(starts, low)
        counts = counts[..., None] * (own[:1] if (own == own[0]).all() else own)
    x = widened(x)
    total = windows.reduce(x, np.zeros((), x.dtype), lax.add)
    return lax.div(total, jnp.broadcast_to(jnp.asarray(divisor or counts, x.dtype), total.shape))


@rule("avg_pool2d avg_pool3d")
def _avg_pool(out: Call, x: Any, *settings: Any) -> Any:
    return _averaged(out, x, out.shape, *settings)


@rule("avg_pool2d_backward avg_pool3d_backward")
def _avg_pool_backward(out: Call, gradient: Any, x: Any, *settings: Any) -> Any:
    return gradients(lambda own: _averaged(out, own, gradient.shape, *settings), gradient, x)[0]
