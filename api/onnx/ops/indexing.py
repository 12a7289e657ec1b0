"""Gathers and scatters. A gather clamps an index that is outside, and a scatter drops it."""

import math
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.onnx.rules import (
    MASKED_FILL,
    Fixed,
    Int,
    Ints,
    Peeked,
    Tensor,
    along,
    as_float,
    axis_of,
    is_constant,
    is_float,
    rule,
)
from ttc.runtime.errors import UnsupportedError

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


def narrowed(indices: Tensor, size: int) -> Tensor:
    """In 32 bits, and counted from the start. Those outside the axis stay outside: none wraps."""
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise TypeError(f"indices cannot be {indices.dtype}")
    xp = np if is_constant(indices) else jnp
    if indices.dtype != np.int32:
        indices = xp.clip(indices, -size - 1, size).astype(np.int32)
    return xp.asarray(xp.where(indices < 0, indices + size, indices))


def _within(indices: Tensor, size: int) -> Tensor:
    if is_constant(indices) and (outside := indices[(indices < -size) | (indices >= size)]).size:
        raise IndexError(f"the index {outside[0]} is outside an axis of {size}")
    return narrowed(indices, size)


def _iotas(shape: tuple[int, ...]) -> list[Tensor]:
    return [lax.broadcasted_iota(np.int32, shape, n) for n in range(len(shape))]


def _at(x: Tensor, indices: list[Tensor]) -> Tensor:
    return x.at[tuple(indices)].get(mode="clip", wrap_negative_indices=False)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Constant indices that rise in even steps are a slice, and each may come several times."""
    if is_constant(indices) and indices.size:
        repeats = int(np.argmax(indices.ravel() != indices.flat[0])) or indices.size
        distinct = indices.ravel()[::repeats].tolist()
        step = distinct[1] - distinct[0] if len(distinct) > 1 else 1
        even = range(distinct[0], distinct[-1] + 1, max(step, 1))
        if np.array_equal(np.repeat(even, repeats), indices.ravel()):
            part = lax.slice_in_dim(x, even.start, even.stop, even.step, axis)
            part = jnp.repeat(part, repeats, axis) if repeats > 1 else part
            return part.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])
    return jnp.take(x, indices, axis, mode="clip")


@rule("Gather")
def gather(x: Tensor, indices: Peeked, *, axis: int) -> Tensor:
    axis = axis_of(axis, x.ndim)
    return take(x, _within(indices, x.shape[axis]), axis)


@rule("Compress")
def _compress(x: Tensor, condition: Fixed, *, axis: int | None = None) -> Tensor:
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    return gather(x, np.flatnonzero(condition), axis=axis)


def _elements(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    sizes = enumerate(zip(indices.shape, x.shape, strict=True))
    if any(n != axis and own > size for n, (own, size) in sizes):
        raise ValueError("the indices are larger than the data")
    places = _iotas(indices.shape)
    places[axis] = _within(indices, x.shape[axis])
    return places


@rule("GatherElements")
def _gather_elements(x: Tensor, indices: Peeked, *, axis: int) -> Tensor:
    return _at(x, _elements(x, indices, axis))


def _tuples(x: Tensor, indices: Tensor, batch_dims: int = 0) -> list[Tensor]:
    own = (indices[..., n] for n in range(indices.shape[-1]))
    found = [_within(each, x.shape[n]) for n, each in enumerate(own, batch_dims)]
    return _iotas(indices.shape[:-1])[:batch_dims] + found


@rule("GatherND")
def _gather_nd(x: Tensor, indices: Peeked, *, batch_dims: int = 0) -> Tensor:
    shape = indices.shape[:-1] + x.shape[batch_dims + indices.shape[-1] :]
    return jnp.broadcast_to(_at(x, _tuples(x, indices, batch_dims)), shape)


def _scatter(x: Tensor, places: list[Tensor], updates: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        wide = (as_float(each) if is_float(x) else each.astype(np.int64) for each in (x, updates))
        total = _scatter(next(wide), places, next(wide), "add")
        count = _scatter(jnp.ones_like(total), places, jnp.ones(updates.shape, total.dtype), "add")
        return (total / count if is_float(x) else total // count).astype(x.dtype)
    if updates.dtype != x.dtype:
        raise TypeError("the updates have another type than the data")
    if x.dtype == bool:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    method = {"none": "set", "mul": "multiply"}.get(reduction, reduction)
    return getattr(x.at[tuple(places)], method)(updates, mode="drop", wrap_negative_indices=False)


@rule("ScatterElements", "Scatter")
def _scatter_elements(
    x: Tensor, indices: Peeked, updates: Tensor, *, axis: int, reduction: Reduction = "none"
) -> Tensor:
    return _scatter(x, _elements(x, indices, axis), updates, reduction)


@rule("ScatterND")
def _scatter_nd(
    x: Tensor, indices: Peeked, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    if not indices.shape[-1]:
        return _scatter(x[None], [np.zeros(indices.shape[:-1], np.int32)], updates, reduction)[0]
    return _scatter(x, _tuples(x, indices), updates, reduction)


@rule(MASKED_FILL)
def _masked_fill(
    x: Tensor, mask: Tensor, value: Tensor, *, reduction: Literal["none"] = "none"
) -> Tensor:
    if value.size != 1 or mask.shape != x.shape[: mask.ndim]:
        raise UnsupportedError("ttc needs one value for all places, and a mask of the data's shape")
    mask = jnp.expand_dims(mask.astype(bool), range(mask.ndim, x.ndim))
    return jnp.where(mask, value.reshape(()), x)


@rule("TensorScatter")
def _tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Tensor:
    axis, size = axis_of(axis, cache.ndim), cache.shape[axis]
    batches, places = _iotas((update.shape[0], update.shape[axis]))
    if starts is not None:
        places += narrowed(starts % size if mode == "circular" else starts, size)[:, None]
    places = places % size if mode == "circular" else places
    cache, update = (jnp.moveaxis(x, axis, 1) for x in (cache, update))
    return jnp.moveaxis(_scatter(cache, [batches, places], update, "none"), 1, axis)


@rule("MaxUnpool")
def _max_unpool(
    x: Tensor,
    indices: Peeked,
    shape: Ints | None = None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
) -> Tensor:
    rank = len(kernel_shape)
    strides, pads = strides or [1] * rank, pads or [0] * 2 * rank
    each = zip(x.shape[2:], strides, kernel_shape, pads[:rank], pads[rank:], strict=True)
    shape = shape or [*x.shape[:2], *((n - 1) * s + k - low - high for n, s, k, low, high in each)]
    empty = jnp.zeros(math.prod(shape), x.dtype)
    return _scatter(empty, [_within(indices, empty.size)], x, "none").reshape(shape)


@rule("OneHot")
def _one_hot(indices: Tensor, depth: Int, values: Tensor, *, axis: int) -> Tensor:
    indices = indices if indices.dtype == np.int32 else indices.astype(np.int64)
    classes = along(lax.iota(np.int32, depth), axis, indices.ndim + 1)
    off, on = values
    return jnp.where(jnp.expand_dims(narrowed(indices, depth), axis) == classes, on, off)


def reversed_within(x: Tensor, lengths: Tensor) -> Tensor:
    """Each sequence of a [time, batch, ...] is reversed up to its length."""
    times, batches = _iotas(x.shape[:2])
    lengths = jnp.clip(lengths, 0, len(x)).astype(np.int32)
    return _at(x, [jnp.where(times < lengths, lengths - 1 - times, times), batches])


@rule("ReverseSequence")
def _reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    axes = time_axis, batch_axis
    return jnp.moveaxis(reversed_within(jnp.moveaxis(x, axes, (0, 1)), lengths), (0, 1), axes)
