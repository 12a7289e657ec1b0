"""Convolutions and pooling. A tensor is [batch, channel, ...]."""

import math
from itertools import product
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.jax_ops import Axis, extreme, padded, pooled, tap_of, window_sizes
from ttc.onnx.rules import Flag, Ints, Tensor, along, as_float, rule
from ttc.runtime.errors import UnsupportedError

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]
Sizes = list[int] | None


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    low = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return low, total - low


def sliding(
    sizes: Any,
    kernel: Any,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
) -> list[Axis]:
    rank, axes = len(sizes), []
    if auto_pad not in ("NOTSET", "") and any(pads or ()):
        raise ValueError(f"it has both pads and auto_pad={auto_pad}")
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    if {len(kernel), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ValueError(f"its kernel, strides, dilations and pads are not all for {rank} axes")
    if min(*kernel, *strides, *dilations) < 1:
        raise ValueError("its kernel, strides and dilations must be positive")
    for n, (size, taps, stride, dilation) in enumerate(
        zip(sizes, kernel, strides, dilations, strict=True)
    ):
        axis = Axis(size, taps, stride, dilation, pads[n], pads[rank + n])
        if auto_pad.startswith("SAME"):
            total = max((size - 1) // stride * stride + axis.span - size, 0)
            axis = Axis(size, taps, stride, dilation, *_halves(total, auto_pad))
        elif ceil_mode:
            axis = axis.rounded_up()
        axes.append(axis)
    return axes


def kernel_of(w: Tensor, kernel_shape: Sizes) -> list[int]:
    if kernel_shape and kernel_shape != list(w.shape[2:]):
        raise ValueError(f"its kernel_shape is {kernel_shape}")
    return list(w.shape[2:])


def convolve(x: Tensor, w: Tensor, axes: list[Axis], group: int, **more: Any) -> Tensor:
    strides, dilations = [each.stride for each in axes], [each.dilation for each in axes]
    padding = [each.padding for each in axes]
    return lax.conv_general_dilated(
        x, w, strides, padding, rhs_dilation=dilations, feature_group_count=group, **more
    )


def biased(y: Tensor, bias: Tensor) -> Tensor:
    return y if bias is None else y + along(bias, 1, y.ndim)


@rule("Conv")
def _conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor = None,
    *,
    group: int,
    auto_pad: AutoPad,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
) -> Tensor:
    axes = sliding(x.shape[2:], kernel_of(w, kernel_shape), strides, dilations, pads, auto_pad)
    return biased(convolve(x, w, axes, group), bias)


@rule("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor = None,
    *,
    group: int,
    auto_pad: AutoPad,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
) -> Tensor:
    forward = sliding(x.shape[2:], kernel_of(w, kernel_shape), strides, dilations, pads)
    axes, extras = [], output_padding or [0] * len(forward)
    for n, (axis, extra) in enumerate(zip(forward, extras, strict=True)):
        whole, (low, high) = (axis.size - 1) * axis.stride + axis.span + extra, axis.padding
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[n - len(forward)] if output_shape else axis.size * axis.stride
            if wanted <= whole:
                low, high = _halves(whole - wanted, auto_pad)
            else:
                low, high = 0, whole - wanted
        low, high = axis.span - 1 - low, axis.span - 1 - high + extra
        axes.append(Axis(axis.size, axis.taps, 1, axis.dilation, low, high))
    w = jnp.flip(w, range(2, w.ndim)).reshape(group, len(w) // group, *w.shape[1:]).swapaxes(1, 2)
    w, spread = w.reshape(-1, *w.shape[2:]), [each.stride for each in forward]
    return biased(convolve(x, w, axes, group, lhs_dilation=spread), bias)


def _summed(x: Tensor, axes: list[Axis]) -> Tensor:
    return pooled(x, np.zeros((), x.dtype), lax.add, axes)


@rule("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
) -> Tensor:
    axes = sliding(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    # ONNX's reference counts what a last window overhangs, while onnxruntime and PyTorch do not.
    # Models are exported from PyTorch, which has no dilated pooling to settle that case.
    if count_include_pad and any(axis.beyond > 0 and axis.dilation > 1 for axis in axes):
        raise UnsupportedError(
            "ONNX and onnxruntime differ on a dilated window that ceil_mode lets overhang, "
            "with count_include_pad"
        )
    total, counts = _summed(as_float(x), axes), window_sizes(axes, bool(count_include_pad))
    return (total / counts.astype(total.dtype)).astype(x.dtype)


@rule("LpPool")
def _lp_pool(
    x: Tensor,
    *,
    p: int,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    ceil_mode: Flag = 0,
) -> Tensor:
    axes = sliding(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return (_summed(jnp.abs(as_float(x)) ** p, axes) ** (1 / p)).astype(x.dtype)


@rule("MaxPool")
def _max_pool(
    x: Tensor,
    *,
    outputs: int,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
    ceil_mode: Flag = 0,
    storage_order: Flag = 0,
) -> tuple[Tensor, ...]:
    axes = sliding(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = pooled(x, extreme(x.dtype, -1), lax.max, axes)
    if outputs == 1:
        return (y,)
    order = (0, 1, *(range(x.ndim - 1, 1, -1) if storage_order else range(2, x.ndim)))
    places = lax.iota(np.int32, x.size).reshape([x.shape[n] for n in order]).transpose(order)
    indices = jnp.full(y.shape, -1, np.int32)
    x, places = padded(x, 0, axes), padded(places, -1, axes)
    for tap in reversed(list(product(*map(range, kernel_shape)))):
        seen, at = tap_of(x, axes, tap), tap_of(places, axes, tap)
        indices = jnp.where((at >= 0) & ((seen == y) | (seen != seen)), at, indices)
    return y, indices.astype(np.int64)


@rule("Col2Im")
def _col2im(
    x: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
) -> Tensor:
    axes = sliding(image_shape, block_shape, strides, dilations, pads)
    channels = x.shape[1] // math.prod(block_shape)
    x = x.reshape(len(x), channels, *block_shape, *(axis.count for axis in axes))
    image = jnp.zeros((len(x), channels, *image_shape), x.dtype)
    for tap in product(*map(range, block_shape)):
        own = ((axis.places()[:, n], axis) for n, axis in zip(tap, axes, strict=True))
        widths = [(int(at[0]), int(a.size - 1 - at[-1]), a.stride - 1) for at, a in own]
        image += lax.pad(x[:, :, *tap], np.zeros((), x.dtype), [(0, 0, 0)] * 2 + widths)
    return image
