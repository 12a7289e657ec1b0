"""Resizing, folding, turning and sampling images, which are [batch, height, width, channels]."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc import interpolation
from ttc.nn._calls import require
from ttc.nn._defining import Array, define, op
from ttc.nn._formats import Layout
from ttc.nn._windows import flat, pair


@op(widens=False)
def upsample(input_tensor: Array, scale_factor: Any, mode: str = "nearest") -> Array:
    x, scales = input_tensor, pair(scale_factor)
    require(x.ndim == 4, "expected [batch, height, width, channels]")
    require(mode in ("nearest", "bilinear"), f"mode is nearest or bilinear, not {mode!r}")
    sizes = [int(size * scale) for size, scale in zip(x.shape[1:3], scales, strict=True)]
    if mode == "bilinear":
        require(all(scale % 1 == 0 for scale in scales), "bilinear needs whole scale factors")
        shape = (x.shape[0], *sizes, x.shape[3])
        return jax.image.resize(
            x.astype(jnp.float32), shape, "linear", precision=lax.Precision.DEFAULT
        )
    for axis, size, scale in zip((1, 2), sizes, scales, strict=True):
        if scale % 1 == 0:
            x = jnp.repeat(x, int(scale), axis)
        else:
            x = jnp.take(x, (np.arange(size) / scale).astype(np.int32), axis, mode="clip")
    return x


def _fold(
    input: Array,
    stride_h: int,
    stride_w: int,
    padding: Sequence[int] = (0, 0),
    collapse_output: bool = False,
) -> Array:
    """Each patch's pixels become channels. `padding` may end with that of the channels."""
    sides = [n for n in padding for _ in range(2)] if len(padding) == 2 else list(padding)
    x = jnp.pad(input, [(0, 0), sides[:2], sides[2:4], sides[4:] or (0, 0)])
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height // stride_h, stride_h, width // stride_w, stride_w * channels)
    x = x.swapaxes(2, 3).reshape(batch, height // stride_h, width // stride_w, -1)
    return flat(x) if collapse_output else x


def _grid_sample(
    input_tensor: Array,
    grid: Array,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    batch_output_channels: bool = False,
) -> Array:
    """The last axis of the grid may hold several points."""
    require(mode in ("nearest", "bilinear"), f"mode is nearest or bilinear, not {mode!r}")
    require(padding_mode in interpolation.PADDINGS, f"there is no padding_mode {padding_mode!r}")
    x, points = jnp.moveaxis(input_tensor, -1, 1), grid.reshape(*grid.shape[:2], -1, 2)
    y = interpolation.grid_sample(x, points, mode.removeprefix("bi"), padding_mode, align_corners)
    y = jnp.moveaxis(y, 1, -1)
    return y.reshape(*grid.shape[:3], -1) if batch_output_channels else y


def _rotate(
    input_tensor: Array,
    angle: float,
    center: Sequence[float] | None = None,
    fill: float = 0.0,
    expand: bool = False,
    interpolation_mode: str = "nearest",
) -> Array:
    """Counter-clockwise, in degrees. The centre is (x, y), from the image's corner."""
    require(interpolation_mode in ("nearest", "bilinear"), "the modes are nearest and bilinear")
    require(not expand, "as in TT-NN, expand must be False")
    batch, height, width, _ = input_tensor.shape
    middle = complex(*(center or (width / 2, height / 2))) - (0.5 + 0.5j)
    pixels = np.arange(width) + 1j * np.arange(height)[:, None]
    at = (pixels - middle) * np.exp(1j * math.radians(angle)) + middle
    grid = np.stack([(2 * at.real + 1) / width - 1, (2 * at.imag + 1) / height - 1], -1)
    grid = jnp.broadcast_to(grid.astype(np.float32), (batch, *grid.shape))
    return _grid_sample(input_tensor - fill, grid, interpolation_mode) + fill


OPS = {
    "fold": define("fold", _fold, widens=False, layout=Layout.ROW_MAJOR, hints=("grid_size",)),
    "grid_sample": define("grid_sample", _grid_sample),
    "rotate": define("rotate", _rotate),
    "upsample": upsample,
}
