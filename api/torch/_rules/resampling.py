"""Resizing, adaptive pooling, and sampling at given points."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

from ttc.torch._rules.registry import Call, gradients, rule, widened
from ttc.torch._rules.windows import scattered


def _bounds(size: int, pooled: int) -> tuple[Any, Any]:
    """Where each window of an adaptive pool starts and ends."""
    places = np.arange(pooled, dtype=np.int64)
    return places * size // pooled, -(-(places + 1) * size // pooled)


def _mixed(x: Any, dim: int, matrix: Any) -> Any:
    """`matrix @ x` along `dim`. Only the few weights of each row that are not zero are applied."""
    if x.dtype == jnp.bfloat16 and (matrix.astype(x.dtype) == matrix).all():
        return jnp.moveaxis(jnp.tensordot(x, matrix.astype(x.dtype), (dim, 1)), -1, dim)
    x, taps = widened(x), max(np.count_nonzero(matrix, 1).max(), 1)
    places = np.argsort(matrix == 0, 1, kind="stable")[:, :taps].astype(np.int32)
    weights = np.take_along_axis(matrix, places, 1).astype(x.dtype)
    weights = weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - dim))
    terms = jnp.take(x, places, dim, mode="clip") * weights
    return (terms if weights.all() else jnp.where(weights != 0, terms, 0)).sum(dim + 1)


def _averages(size: int, pooled: int) -> Any:
    starts, ends = (each[:, None] for each in _bounds(size, pooled))
    return ((starts <= np.arange(size)) & (np.arange(size) < ends)) / (ends - starts)


@rule("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_avg_pool(out: Call, x: Any, sizes: Sequence[int]) -> Any:
    first = x.ndim - len(sizes)
    pairs = list(zip(sizes, x.shape[first:], strict=True))
    if not any(size % pooled for pooled, size in pairs):
        split = [n for pooled, size in pairs for n in (pooled, size // pooled)]
        x = widened(x).reshape(*x.shape[:first], *split)
        return x.mean(tuple(range(first + 1, x.ndim, 2)))
    for dim, (pooled, size) in enumerate(pairs, first):
        x = _mixed(x, dim, _averages(size, pooled))
    return x


@rule("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def _adaptive_avg_pool_backward(out: Call, gradient: Any, x: Any) -> Any:
    for dim, (pooled, size) in enumerate(zip(gradient.shape, x.shape, strict=True)):
        gradient = gradient if pooled == size else _mixed(gradient, dim, _averages(size, pooled).T)
    return gradient


def _greatest(x: Any, lines: Sequence[Any]) -> Any:
    """Of the windows whose places along each of the last dimensions are a row of its `lines`."""
    rank, places = len(lines), jnp.zeros((), jnp.int32)
    for n, (line, size) in enumerate(zip(lines, x.shape[-rank:], strict=True)):
        others = [dim - 2 * rank for dim in range(2 * rank) if dim % rank != n]
        places = places * size + jnp.expand_dims(line, others)
    pooled = places.shape[-2 * rank : -rank]
    planes = x.reshape(*x.shape[:-rank], -1)
    places = jnp.broadcast_to(places, (*planes.shape[:-1], *places.shape[-2 * rank :]))
    windows = jnp.take_along_axis(planes, places.reshape(*planes.shape[:-1], -1), -1, mode="clip")
    windows, places = (a.reshape(*planes.shape[:-1], *pooled, -1) for a in (windows, places))

    def found() -> Any:
        return jnp.take_along_axis(places, windows.argmax(-1, keepdims=True), -1, mode="clip")[
            ..., 0
        ]

    return windows.max(-1), found


@rule("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(out: Call, x: Any, sizes: Sequence[int]) -> Any:
    lines = []
    for pooled, size in zip(sizes, x.shape[-len(sizes) :], strict=True):
        starts, ends = (each[:, None] for each in _bounds(size, pooled))
        lines.append(
            np.minimum(starts + np.arange((ends - starts).max()), ends - 1).astype(np.int32)
        )
    return _greatest(x, lines)


@rule("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def _adaptive_max_pool_backward(out: Call, gradient: Any, x: Any, places: Any) -> Any:
    return scattered(gradient, x, places, 3 if "3d" in out.node.target.__name__ else 2)


def _filters(out: Call, sizes: Any, resized: Any, aligned: bool, *scales: float | None) -> Any:
    """The matrix for each dimension, as PyTorch's own op makes it of the identity."""
    op = getattr(torch.ops.aten, out.node.target.overloadpacket.__name__.removesuffix("_backward"))
    for size, new, scale in zip(sizes[-2:], resized, scales, strict=True):
        identity = torch.eye(size, dtype=torch.float64).reshape(1, size, 1, size)
        yield op(identity, [1, new], aligned, None, scale).reshape(size, new).T.numpy()


@rule("_upsample_bilinear2d_aa _upsample_bicubic2d_aa")
def _antialiased(out: Call, x: Any, *settings: Any) -> Any:
    rows, columns = _filters(out, x.shape, *settings)
    return _mixed(_mixed(x, 3, columns), 2, rows)


@rule("_upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward")
def _antialiased_backward(
    out: Call, gradient: Any, resized: Any, sizes: Any, *settings: Any
) -> Any:
    rows, columns = _filters(out, sizes, resized, *settings)
    return _mixed(_mixed(gradient, 2, rows.T), 3, columns.T)


def _inside(at: Any, size: int, padding: int, aligned: bool) -> Any:
    """PyTorch's modes of padding are zeros, border and reflection."""
    low, span = (0, size - 1) if aligned else (-0.5, size)
    if padding == 2 and span:
        at = abs(at - low)
        at -= 2 * span * jnp.floor(at / (2 * span))
        at = jnp.where(at > span, 2 * span - at, at) + low
    return jnp.where(at <= 0, 0, jnp.where(at >= size - 1, size - 1, at)) if padding else at


def _taps(at: Any, size: int, mode: int, padding: int, aligned: bool) -> list[tuple[Any, Any]]:
    """Places and weights along one dimension. The modes are linear, nearest and cubic."""
    at = (at + 1) / 2 * (size - 1) if aligned else ((at + 1) * size - 1) / 2
    at = at if mode == 2 else _inside(at, size, padding, aligned)
    if mode == 1:
        return [(jnp.round(at), jnp.ones_like(at))]
    first = jnp.floor(at)
    t = at - first
    if mode == 0:
        return [(first, 1 - t), (first + 1, t)]
    near = [(1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t)]
    far = [((-0.75 * d + 3.75) * d - 6) * d + 3 for d in (t + 1, 2 - t)]
    weights = enumerate([far[0], *near, far[1]], -1)
    return [(_inside(first + n, size, padding, aligned), weight) for n, weight in weights]


def _sampled(x: Any, grid: Any, *settings: Any) -> Any:
    sizes, grid = x.shape[2:], widened(grid)
    # With the channels last, each point takes one whole row.
    pixels = jnp.moveaxis(x, 1, -1).reshape(x.shape[0], -1, x.shape[1])
    lines = [_taps(grid[..., -1 - n], size, *settings) for n, size in enumerate(sizes)]
    total = jnp.zeros((), grid.dtype)
    for corner in itertools.product(*lines):
        place, is_inside = jnp.zeros((), jnp.int32), jnp.ones((), bool)
        for (at, _), size in zip(corner, sizes, strict=True):
            place = place * size + jnp.clip(lax.stop_gradient(at), 0, size - 1).astype(jnp.int32)
            is_inside &= (at >= 0) & (at < size)
        rows = jax.vmap(lambda own, at: jnp.take(own, at, 0, mode="clip"))(pixels, place)
        weight = reduce(jnp.multiply, (weight for _, weight in corner))
        total += jnp.where(is_inside[..., None], rows * weight[..., None], 0)
    return jnp.moveaxis(total, -1, 1)


@rule("grid_sampler_2d grid_sampler_3d")
def _grid_sampler(out: Call, *operands: Any) -> Any:
    return _sampled(*operands)


@rule("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sampler_backward(out: Call, gradient: Any, x: Any, grid: Any, *settings: Any) -> Any:
    return gradients(lambda *own: _sampled(*own, *settings[:-1]), gradient, x, grid)
