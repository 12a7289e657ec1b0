"""Pooling, of images that are [batch, height, width, channels]."""

import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.nn._calls import checked, require
from ttc.nn._defining import Array, define, is_float, op
from ttc.nn._device import Device
from ttc.nn._formats import DataType, Layout
from ttc.nn._tensor import Tensor
from ttc.nn._windows import Axis, Sizes, as_images, flat, pair, window_axes

_HINTS = (
    "dram_slice_config",
    "applied_shard_scheme",
    "reallocate_halo_output",
    "config_tensor_in_dram",
    "deallocate_input",
    "reallocate_output",
)


def _pool(x: Array, start: float, combine: Any, axes: list[Axis]) -> Array:
    return lax.reduce_window(
        x,
        np.array(start, x.dtype),
        combine,
        (1, *(axis.kernel for axis in axes), 1),
        (1, *(axis.stride for axis in axes), 1),
        [(0, 0), *(axis.reach for axis in axes), (0, 0)],
        window_dilation=(1, *(axis.dilation for axis in axes), 1),
    )


def _places(x: Array, largest: Array, axes: list[Axis]) -> Array:
    """The first pixel of each window that has its largest value, numbered within the image."""
    count = math.prod(x.shape[1:3])
    reach = [axis.reach for axis in axes]
    pixels = np.pad(
        np.arange(count, dtype=np.int32).reshape(x.shape[1:3]), reach, constant_values=count
    )
    x, first = jnp.pad(x, [(0, 0), *reach, (0, 0)]), jnp.full(largest.shape, count)
    taps = (
        [slice(n, n + (a.steps - 1) * a.stride + 1, a.stride) for n in range(0, a.span, a.dilation)]
        for a in axes
    )
    for rows, columns in itertools.product(*taps):
        found = jnp.where(x[:, rows, columns] == largest, pixels[rows, columns, None], count)
        first = jnp.minimum(first, found)
    return first.astype(jnp.uint16 if count < 2**16 else jnp.uint32)


@op(widens=False, layout=Layout.ROW_MAJOR, hints=_HINTS)
def max_pool2d(
    input_tensor: Array,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    x = as_images(input_tensor, batch_size, input_h, input_w, channels)
    axes = window_axes(x.shape[1:3], kernel_size, stride, dilation, padding, ceil_mode)
    largest = _pool(x, -math.inf if is_float(x) else np.iinfo(x.dtype).min, lax.max, axes)
    return [flat(largest), flat(_places(x, largest, axes))] if return_indices else flat(largest)


@op(layout=Layout.ROW_MAJOR, hints=_HINTS)
def avg_pool2d(
    input_tensor: Array,
    batch_size: int,
    input_h: int,
    input_w: int,
    channels: int,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    x = as_images(input_tensor, batch_size, input_h, input_w, channels)
    axes = window_axes(x.shape[1:3], kernel_size, stride, 1, padding, ceil_mode)
    down, across = (axis.covered(count_include_pad) for axis in axes)
    divisors = np.outer(down, across)[..., None].astype(np.float32)
    divisor = divisor_override or (divisors if np.ptp(divisors) else divisors.item(0))
    return flat(_pool(x, 0, lax.add, axes) / divisor)


@op(layout=Layout.TILE)
def global_avg_pool2d(input_tensor: Array) -> Array:
    require(2 <= input_tensor.ndim <= 4, "expected [batch, height, width, channels]")
    x = input_tensor[..., None] if input_tensor.ndim == 2 else input_tensor
    return x.reshape(-1, *x.shape[-3:]).mean((1, 2), keepdims=True)


def _adaptive(reduce: Any) -> Any:
    def pool(
        input_tensor: Array,
        batch_size: int,
        input_h: int,
        input_w: int,
        channels: int,
        output_size: Sizes,
    ) -> Array:
        x = as_images(input_tensor, batch_size, input_h, input_w, channels)
        for axis, count in enumerate(pair(output_size), 1):
            size = x.shape[axis]
            if size % count == 0:
                x = reduce(x.reshape(*x.shape[:axis], count, -1, *x.shape[axis + 1 :]), axis + 1)
                continue
            bounds = ((n * size // count, -(-(n + 1) * size // count)) for n in range(count))
            x = jnp.stack(
                [reduce(lax.slice_in_dim(x, *at, axis=axis), axis) for at in bounds], axis
            )
        return flat(x)

    return pool


class MaxPool2d:
    """The older form of `max_pool2d`: settings first, and the image when it is called."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        dtype: DataType | None = None,
        *,
        batch_size: int | None = None,
        input_height: int | None = None,
        input_width: int | None = None,
        device: Device | None = None,
        reader_patterns_cache: object = None,
    ) -> None:
        self._image, self._dtype = (batch_size, input_height, input_width), dtype
        self._window = (kernel_size, stride or kernel_size, padding, dilation)

    @checked(name="MaxPool2d")
    def __call__(self, input_tensor: Tensor) -> Any:
        image = [size or input_tensor.shape[axis] for axis, size in enumerate(self._image)]
        return max_pool2d(
            input_tensor, *image, input_tensor.shape[-1], *self._window, dtype=self._dtype
        )


OPS = {
    **{f.__name__: f for f in (max_pool2d, avg_pool2d, global_avg_pool2d)},
    **{
        name: define(name, _adaptive(reduce), layout=Layout.ROW_MAJOR, hints=_HINTS)
        for name, reduce in (("adaptive_avg_pool2d", jnp.mean), ("adaptive_max_pool2d", jnp.max))
    },
}
