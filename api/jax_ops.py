"""The JAX functions that the rules for PyTorch's ops and for ONNX's have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.runtime.layout import Array


def extreme(dtype: Any, sign: int) -> Array:
    """The greatest or the least value of a type."""
    if dtype == np.bool_:
        return np.asarray(sign > 0)
    if jnp.issubdtype(dtype, jnp.integer):
        return np.asarray(jnp.iinfo(dtype).max if sign > 0 else jnp.iinfo(dtype).min, dtype)
    return np.asarray(sign * np.inf, dtype)


@dataclass(frozen=True)
class Axis:
    """How a window slides along one axis."""

    size: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    low: int = 0
    high: int = 0
    beyond: int = 0
    """The padding that `ceil_mode` adds, which never counts as elements."""

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padding(self) -> tuple[int, int]:
        return self.low, self.high + self.beyond

    @property
    def count(self) -> int:
        return (self.size + sum(self.padding) - self.span) // self.stride + 1

    def rounded_up(self) -> "Axis":
        """With `ceil_mode`, by which no window starts in the padding at the end."""
        padded = self.size + self.low + self.high
        last = -(-(padded - self.span) // self.stride) * self.stride
        last -= self.stride * (last >= self.size + self.low)
        return replace(self, beyond=max(last + self.span - padded, -self.high))

    def places(self) -> Any:
        """Of each window's taps, in the input."""
        starts = np.arange(self.count) * self.stride - self.low
        return starts[:, None] + np.arange(self.taps) * self.dilation


def _for_all(x: Any, axes: Sequence[Axis]) -> list[Axis]:
    """Windows slide along the last dimensions."""
    return [*map(Axis, x.shape[: x.ndim - len(axes)]), *axes]


def pooled(x: Any, initial: Any, combine: Any, axes: Sequence[Axis]) -> Any:
    """`x` and `initial` may be tuples."""
    every = _for_all(x[0] if isinstance(x, tuple) else x, axes)
    taps, strides, padding, dilations = zip(
        *((each.taps, each.stride, each.padding, each.dilation) for each in every), strict=True
    )
    return lax.reduce_window(x, initial, combine, taps, strides, padding, None, dilations)


def window_sizes(axes: Sequence[Axis], counts_padding: bool) -> Array:
    """What an average divides by. An axis along which that never changes has size 1."""
    counts = np.ones((), np.int64)
    for axis in axes:
        low, high = (-axis.low, axis.size + axis.high) if counts_padding else (0, axis.size)
        own = np.sum((axis.places() >= low) & (axis.places() < high), 1)
        counts = counts[..., None] * (own[:1] if len(set(own)) == 1 else own)
    return np.maximum(counts, 1)


def padded(x: Any, fill: Any, axes: Sequence[Axis]) -> Any:
    return lax.pad(x, np.array(fill, x.dtype), [(*a.padding, 0) for a in _for_all(x, axes)])


def tap_of(padded: Any, axes: Sequence[Axis], tap: Sequence[int]) -> Any:
    """What one tap of every window sees."""
    whole = padded.shape[: padded.ndim - len(axes)]
    first = [n * axis.dilation for n, axis in zip(tap, axes, strict=True)]
    ends = (n + (axis.count - 1) * axis.stride + 1 for n, axis in zip(first, axes, strict=True))
    strides = [1] * len(whole) + [axis.stride for axis in axes]
    return lax.slice(padded, [0] * len(whole) + first, [*whole, *ends], strides)
