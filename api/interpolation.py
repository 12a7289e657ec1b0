"""Reads images between their pixels, in JAX. PyTorch's, ONNX's and TT-NN's ops share this.

An image is [batch, channel, ...].
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

Taps = list[tuple[Any, Any]]
"""Along one axis, the places that each sample takes and their weights, as [batch, ...]."""
MODES = ("linear", "nearest", "cubic")
PADDINGS = ("zeros", "border", "reflection")
"""Both are in the order of PyTorch's numbers for them."""


def linear(at: Any) -> Taps:
    first = jnp.floor(at)
    return [(first, 1 - (at - first)), (first + 1, at - first)]


def cubic_weight(distance: Any, a: float = -0.75, xp: Any = jnp) -> Any:
    """Keys' kernel, at a distance that is not negative."""
    d = xp.where(distance > 2, 2, distance)
    return xp.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))


def terms(x: Any, lines: Sequence[Taps]) -> Iterator[Any]:
    """Of the samples, each as [batch, ..., channel]. Outside the image are zeros."""
    # With the channels last, each point takes one whole row.
    pixels = jnp.moveaxis(x, 1, -1).reshape(x.shape[0], -1, x.shape[1])
    for corner in itertools.product(*lines):
        place, is_inside = jnp.zeros((), jnp.int32), jnp.ones((), bool)
        for (at, _), size in zip(corner, x.shape[2:], strict=True):
            place = place * size + jnp.clip(lax.stop_gradient(at), 0, size - 1).astype(jnp.int32)
            is_inside &= (at >= 0) & (at < size)
        rows = jax.vmap(lambda own, at: jnp.take(own, at, 0, mode="clip"))(pixels, place)
        weight = reduce(jnp.multiply, (weight for _, weight in corner))
        yield jnp.where(is_inside[..., None], rows.astype(weight.dtype) * weight[..., None], 0)


def sampled(x: Any, lines: Sequence[Taps]) -> Any:
    return jnp.moveaxis(reduce(jnp.add, terms(x, lines)), -1, 1)


def _inside(at: Any, size: int, padding: str, aligned: bool) -> Any:
    low, span = (0, size - 1) if aligned else (-0.5, size)
    if padding == "reflection" and span:
        at = abs(at - low)
        at -= 2 * span * jnp.floor(at / (2 * span))
        at = jnp.where(at > span, 2 * span - at, at) + low
    if padding == "zeros":
        return at
    return jnp.where(at <= 0, 0, jnp.where(at >= size - 1, size - 1, at))


def in_pixels(at: Any, size: Any, aligned: bool) -> Any:
    """A grid's place, which runs from -1 to 1."""
    return (at + 1) / 2 * (size - 1) if aligned else ((at + 1) * size - 1) / 2


def _taps(at: Any, size: int, mode: str, padding: str, aligned: bool) -> Taps:
    at = in_pixels(at, size, aligned)
    if mode == "cubic":
        first = jnp.floor(at)
        distances = (at - first - n if n < 1 else n - (at - first) for n in range(-1, 3))
        weights = enumerate(map(cubic_weight, distances), -1)
        return [(_inside(first + n, size, padding, aligned), weight) for n, weight in weights]
    at = _inside(at, size, padding, aligned)
    return linear(at) if mode == "linear" else [(jnp.round(at), jnp.ones_like(at))]


def grid_sample(x: Any, grid: Any, mode: str, padding: str, aligned: bool) -> Any:
    """The grid's points run from -1 to 1, with the last axis first. The result has its type."""
    sizes = enumerate(x.shape[2:])
    return sampled(x, [_taps(grid[..., -1 - n], size, mode, padding, aligned) for n, size in sizes])
