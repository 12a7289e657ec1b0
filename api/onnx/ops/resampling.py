"""Ops that read a tensor between its elements."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.interpolation import Taps, cubic_weight, grid_sample, linear, sampled, terms
from ttc.onnx.ops.indexing import narrowed, take
from ttc.onnx.ops.windows import Sizes, biased, kernel_of, sliding
from ttc.onnx.rules import Fixed, Flag, Ints, Tensor, along, as_float, axes_of, is_float, rule
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.layout import Array

Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _coordinates(how: str, size: int, count: int, scale: float, crop: Array) -> Array:
    """Where each of the `count` samples lies in the input."""
    at = np.arange(count, dtype=np.float64)
    if how == "tf_crop_and_resize":
        steps = at / (count - 1) if count > 1 else at + 0.5
        return np.asarray((crop[0] + steps * (crop[1] - crop[0])) * (size - 1))
    if how == "align_corners" or (how == "pytorch_half_pixel" and count == 1):
        return at * (size - 1) / max(count - 1, 1)
    if how in ("asymmetric", "tf_half_pixel_for_nn"):
        return (at + 0.5 * (how != "asymmetric")) / scale
    shift = (size - count / scale) / 2 if how == "half_pixel_symmetric" else 0
    return (at + 0.5) / scale - 0.5 + shift


def _interpolated(
    x: Tensor, axis: int, at: Array, cubic: float | None, width: float, exclude_outside: int
) -> Tensor:
    """`width` stretches the kernel, against aliasing."""
    size, reach = x.shape[axis], math.ceil((1 if cubic is None else 2) * width)
    places = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
    distance = abs(places - at) / width
    weights = np.maximum(1 - distance, 0) if cubic is None else cubic_weight(distance, cubic, np)
    if exclude_outside:
        weights *= (places >= 0) & (places < size)
    weights /= np.where(weights.sum(0) == 0, 1, weights.sum(0))
    taps = zip(np.clip(places, 0, size - 1).astype(np.int32), weights.astype(x.dtype), strict=True)
    return reduce(jnp.add, (take(x, i, axis) * along(w, axis, x.ndim) for i, w in taps if w.any()))


@rule("Resize", since=11)
def _resize(
    x: Tensor,
    roi: Fixed | None = None,
    scales: Fixed | None = None,
    sizes: Ints | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Coordinates,
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    antialias: Flag = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Tensor:
    chosen = axes_of(axes or range(x.ndim), x.ndim)
    old = np.array([x.shape[axis] for axis in chosen])
    if bool(sizes) == (scales is not None and scales.size > 0):
        raise ValueError("it needs either scales or sizes")
    factors = np.reshape(sizes or scales, old.shape) / (np.maximum(old, 1) if sizes else 1.0)  # type: ignore[arg-type]
    if not sizes:
        sizes = (factors.astype(np.float32) * old.astype(np.float32)).astype(int).tolist()
    elif keep_aspect_ratio_policy != "stretch":
        factors[:] = factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()
        sizes = (factors * old + 0.5).astype(int).tolist()
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    crops = np.reshape(roi, (2, len(old))).T if is_cropped else [np.arange(2)] * len(old)  # type: ignore[arg-type]
    y, outside = x if mode == "nearest" else as_float(x), np.zeros((), bool)
    for axis, count, scale, crop in zip(chosen, sizes, factors.tolist(), crops, strict=True):
        size = x.shape[axis]
        if count == size and scale == 1 and tuple(crop) == (0, 1):
            continue
        at = _coordinates(coordinate_transformation_mode, size, count, scale, crop)
        outside = outside | along((at < 0) | (at > size - 1), axis, x.ndim) & is_cropped
        if mode == "nearest" or not count:
            # A quotient that should be whole, or a half, may miss it by a rounding error.
            places = _NEAREST[nearest_mode](np.round(at, 9).astype(np.float32))
            y = take(y, np.clip(places, 0, size - 1).astype(np.int32), axis)
        else:
            width = max(1 / scale, 1) if antialias else 1
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _interpolated(y, axis, at, cubic, width, exclude_outside)
    if outside.any():
        y = jnp.where(outside, np.array(extrapolation_value).astype(y.dtype), y)
    if is_float(y) and not is_float(x):
        y = jnp.clip(jnp.round(y), jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max)
    return y.astype(x.dtype)


@rule("Upsample", "Resize")
def _upsample(x: Tensor, scales: Fixed, *, mode: Literal["nearest", "linear"]) -> Tensor:
    scales = np.asarray(scales, np.float32)
    for rounding, own in (("ceil", np.minimum(scales, 1)), ("floor", np.maximum(scales, 1))):
        how: Any = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        x = _resize(x, None, own, mode=mode, **how)
    return x


@rule("GridSample")
def _grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: Flag,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
) -> Tensor:
    x, grid, dtype = as_float(x), as_float(grid), x.dtype
    y = grid_sample(x, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))
    return y.astype(dtype)


@rule("RoiAlign")
def _roi_align(
    x: Tensor,
    rois: Tensor,
    batches: Tensor,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal[
        "half_pixel", "output_half_pixel"
    ] = "output_half_pixel",
) -> Tensor:
    if sampling_ratio <= 0:
        raise UnsupportedError("with sampling_ratio=0, the number of samples depends on the boxes")
    is_centred = coordinate_transformation_mode == "half_pixel"
    boxes = as_float(rois) * spatial_scale - 0.5 * is_centred

    def taps(start: Tensor, end: Tensor, bins: int, size: int, axis: int) -> Taps:
        extent = end - start if is_centred else jnp.maximum(end - start, 1)
        steps = (lax.iota(boxes.dtype, bins * sampling_ratio) + 0.5) / (bins * sampling_ratio)
        at = jnp.expand_dims(start[:, None] + steps * extent[:, None], (0, axis))
        is_far = (at < -1) | (at > size)
        return [(jnp.where(is_far, -1, i), w) for i, w in linear(jnp.clip(at, 0, size - 1))]

    image = [(narrowed(batches, len(x))[None, :, None, None], 1.0)]
    rows = taps(boxes[:, 1], boxes[:, 3], output_height, x.shape[2], 3)
    columns = taps(boxes[:, 0], boxes[:, 2], output_width, x.shape[3], 2)
    parts = terms(x.swapaxes(0, 1)[None], [image, rows, columns])
    shape = len(rois), output_height, sampling_ratio, output_width, sampling_ratio, x.shape[1]
    samples = reduce(jnp.add if mode == "avg" else jnp.maximum, parts).reshape(shape)
    y = samples.mean((2, 4)) if mode == "avg" else samples.max((2, 4))
    return jnp.moveaxis(y, -1, 1).astype(x.dtype)


@rule("DeformConv")
def _deform_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor = None,
    mask: Tensor = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
) -> Tensor:
    kernel = kernel_of(w, kernel_shape)
    axes, rank = sliding(x.shape[2:], kernel, strides, dilations, pads), len(kernel)
    counts, images = [axis.count for axis in axes], len(x) * offset_group

    shifts, lines = as_float(offsets).reshape(images, *kernel, rank, *counts), []
    for n, (axis, shift) in enumerate(zip(axes, jnp.unstack(shifts, axis=1 + rank), strict=True)):
        others = [m for m in range(2 * rank) if m % rank != n]
        lines.append(linear(shift + np.expand_dims(axis.places().T, others).astype(shift.dtype)))
    seen = sampled(x.reshape(images, -1, *x.shape[2:]), lines).astype(x.dtype)
    seen = seen if mask is None else seen * mask.reshape(images, 1, *kernel, *counts)
    y = w.reshape(group, len(w) // group, -1) @ seen.reshape(len(x), group, -1, math.prod(counts))
    return biased(y.reshape(len(x), len(w), *counts), bias)
