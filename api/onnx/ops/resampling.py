"""Ops that read a tensor between its elements."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.onnx.ops.indexing import narrowed, take
from ttc.onnx.ops.windows import Sizes, biased, kernel_of, sliding
from ttc.onnx.rules import Fixed, Flag, Ints, Tensor, along, axes_of, is_float, rule, widened
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.layout import Array

Taps = list[tuple[Tensor, Tensor]]
"""Along one axis, the index and the weight of each element that a sample takes."""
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


def _cubic(distance: Any, a: float, xp: Any) -> Any:
    """Keys' kernel."""
    d = xp.minimum(abs(distance), 2)
    return xp.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))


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
    distance = (places - at) / width
    weights = np.maximum(1 - abs(distance), 0) if cubic is None else _cubic(distance, cubic, np)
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
    y, outside = x if mode == "nearest" else widened(x), np.zeros((), bool)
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


def _terms(image: Tensor, taps: list[Taps]) -> list[Tensor]:
    """Of the samples of a [channel, ...], each as [*samples, channel]. Outside it are zeros."""
    rows, terms = image.reshape(len(image), -1).T, []
    for corner in product(*taps):
        flat, inside, weight = 0, True, 1.0
        for size, (index, own) in zip(image.shape[1:], corner, strict=True):
            flat = flat * size + jnp.clip(index, 0, size - 1).astype(np.int32)
            inside, weight = inside & (index >= 0) & (index < size), weight * own
        term = jnp.take(rows, flat, 0, mode="clip") * jnp.asarray(weight)[..., None]
        terms.append(jnp.where(jnp.asarray(inside)[..., None], term, 0))
    return terms


def _sampled(image: Tensor, taps: list[Taps]) -> Tensor:
    return reduce(jnp.add, _terms(image, taps))


def _linear(at: Tensor) -> Taps:
    low = jnp.floor(at)
    return [(low, 1 - (at - low)), (low + 1, at - low)]


@rule("GridSample")
def _grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: Flag,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
) -> Tensor:
    def padded(at: Tensor, size: int) -> Tensor:
        if padding_mode == "reflection" and size > 1:
            edge, span = (0, size - 1) if align_corners else (0.5, size)
            turns = jnp.floor((at + edge) / (2 * span))
            at = span - jnp.abs(at + edge - turns * 2 * span - span) - edge
        return at if padding_mode == "zeros" else jnp.clip(at, 0, size - 1)

    def taps(unit: Tensor, size: int) -> Taps:
        at = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        if mode == "nearest":
            return [(jnp.round(padded(at, size)), 1.0)]
        if mode.endswith("linear"):
            return _linear(padded(at, size))
        places = (jnp.floor(at) + n for n in range(-1, 3))
        return [(padded(place, size), _cubic(place - at, -0.75, jnp)) for place in places]

    def one(image: Tensor, points: Tensor) -> Tensor:
        axes = zip(jnp.unstack(points, axis=-1)[::-1], image.shape[1:], strict=True)
        return jnp.moveaxis(_sampled(image, [taps(*axis) for axis in axes]), -1, 0)

    return jax.vmap(one)(widened(x), grid.astype(widened(x).dtype)).astype(x.dtype)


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
    boxes = widened(rois) * spatial_scale - 0.5 * is_centred

    def taps(start: Tensor, end: Tensor, bins: int, size: int, axis: int) -> Taps:
        extent = end - start if is_centred else jnp.maximum(end - start, 1)
        steps = (lax.iota(boxes.dtype, bins * sampling_ratio) + 0.5) / (bins * sampling_ratio)
        at = jnp.expand_dims(start[:, None] + steps * extent[:, None], axis)
        is_far = (at < -1) | (at > size)
        return [(jnp.where(is_far, -1, i), w) for i, w in _linear(jnp.clip(at, 0, size - 1))]

    image = [(narrowed(batches, len(x))[:, None, None], 1.0)]
    rows = taps(boxes[:, 1], boxes[:, 3], output_height, x.shape[2], 2)
    columns = taps(boxes[:, 0], boxes[:, 2], output_width, x.shape[3], 1)
    terms = _terms(widened(x).swapaxes(0, 1), [image, rows, columns])
    shape = len(rois), output_height, sampling_ratio, output_width, sampling_ratio, x.shape[1]
    samples = reduce(jnp.add if mode == "avg" else jnp.maximum, terms).reshape(shape)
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

    def one(image: Tensor, shifts: Tensor) -> Tensor:
        taps = []
        for n, (axis, shift) in enumerate(zip(axes, jnp.unstack(shifts, axis=rank), strict=True)):
            others = [m for m in range(2 * rank) if m % rank != n]
            taps.append(
                _linear(shift + np.expand_dims(axis.places().T, others).astype(shift.dtype))
            )
        return jnp.moveaxis(_sampled(image, taps), -1, 0)

    shifts = widened(offsets).reshape(images, *kernel, rank, *counts)
    seen = jax.vmap(one)(widened(x).reshape(images, -1, *x.shape[2:]), shifts).astype(x.dtype)
    seen = seen if mask is None else seen * mask.reshape(images, 1, *kernel, *counts)
    y = w.reshape(group, len(w) // group, -1) @ seen.reshape(len(x), group, -1, math.prod(counts))
    return biased(y.reshape(len(x), len(w), *counts), bias)
