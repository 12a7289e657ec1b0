"""Resizing, adaptive pooling, and sampling at given points."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch

from ttc.interpolation import MODES, PADDINGS, grid_sample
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
        best = windows.argmax(-1, keepdims=True)
        return jnp.take_along_axis(places, best, -1, mode="clip")[..., 0]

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
    if x.dtype != jnp.uint8:
        return _mixed(_mixed(x, 3, columns), 2, rows)
    # PyTorch makes pixels again after each dimension.
    for dim, matrix in (3, columns), (2, rows):
        x = jnp.floor(_mixed(x.astype(jnp.float32), dim, matrix) + 0.5).clip(0, 255)
    return x


@rule("_upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward")
def _antialiased_backward(
    out: Call, gradient: Any, resized: Any, sizes: Any, *settings: Any
) -> Any:
    rows, columns = _filters(out, sizes, resized, *settings)
    return _mixed(_mixed(gradient, 2, rows.T), 3, columns.T)


def _sampled(x: Any, grid: Any, mode: int, padding: int, aligned: bool) -> Any:
    return grid_sample(x, widened(grid), MODES[mode], PADDINGS[padding], aligned)


@rule("grid_sampler_2d grid_sampler_3d")
def _grid_sampler(out: Call, *operands: Any) -> Any:
    return _sampled(*operands)


@rule("grid_sampler_2d_backward grid_sampler_3d_backward")
def _grid_sampler_backward(out: Call, gradient: Any, x: Any, grid: Any, *settings: Any) -> Any:
    return gradients(lambda *own: _sampled(*own, *settings[:-1]), gradient, x, grid)
