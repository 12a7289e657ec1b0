"""Resizing, folding, turning and sampling images, which are [batch, height, width, channels]."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc import interpolation
from ttc.nn._calls import checked, require
from ttc.nn._defining import Array, define, op
from ttc.nn._formats import DataType, Layout
from ttc.nn._tensor import Tensor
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


@checked()
def prepare_grid_sample_grid(
    grid: Tensor,
    input_shape: Sequence[int],
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    output_dtype: DataType | None = None,
) -> Tensor:
    """For each point, the row and column of its first pixel, then the weights of its four.

    As in TT-NN, this is the host's work, and the places are the bits of an int16.
    """
    require(grid._device is None, "the grid must be on the host")
    require(len(grid.shape) == 4 and grid.shape[3] == 2, "a grid is [batch, height, width, 2]")
    require(len(input_shape) == 4, "input_shape is [batch, height, width, channels]")
    require((mode, padding_mode) == ("bilinear", "zeros"), "the modes are bilinear and zeros")
    require(output_dtype in (None, DataType.BFLOAT16), "a precomputed grid is bfloat16")
    sizes = np.array(input_shape[1:3])
    at = interpolation.in_pixels(grid.to_numpy().astype(float)[..., ::-1], sizes, align_corners)
    first = np.floor(at)
    down, right = np.moveaxis(at - first, -1, 0)
    weights = np.stack([y * x for y in (1 - down, down) for x in (1 - right, right)], -1)
    # At -2 and at the size, both pixels are already outside.
    places = np.clip(first, -2, sizes).astype(np.int16).view(jnp.bfloat16)
    return Tensor(np.concatenate([places, weights.astype(jnp.bfloat16)], -1), DataType.BFLOAT16)


def _sample_precomputed(x: Array, grid: Array) -> Array:
    require(grid.dtype == jnp.bfloat16, "a precomputed grid is bfloat16")
    require(grid.shape[-1] % 6 == 0, "a precomputed grid has six values for each point")
    shape = *grid.shape[:2], -1, 6
    # As floats the places are denormals and NaNs, so they are integers before they move.
    bits = lax.bitcast_convert_type(grid, jnp.uint16).astype(jnp.int32).reshape(shape)
    places, (down, right) = (bits ^ 0x8000) - 0x8000, np.divmod(np.arange(4), 2)
    weights = grid.astype(jnp.float32).reshape(shape)[..., 2:]
    lines = [(places[..., :1] + down, weights)], [(places[..., 1:2] + right, 1)]
    return interpolation.sampled(x, lines).sum(-1)


def _grid_sample(
    input_tensor: Array,
    grid: Array,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    use_precomputed_grid: bool = False,
    batch_output_channels: bool = False,
) -> Array:
    """The last axis of the grid may hold several points."""
    require(mode in ("nearest", "bilinear"), f"mode is nearest or bilinear, not {mode!r}")
    require(padding_mode in interpolation.PADDINGS, f"there is no padding_mode {padding_mode!r}")
    x, mode = jnp.moveaxis(input_tensor, -1, 1), mode.removeprefix("bi")
    if use_precomputed_grid:
        require(mode == "linear", "a precomputed grid is for the bilinear mode")
        y = _sample_precomputed(x, grid)
    else:
        points = grid.astype(jnp.float32).reshape(*grid.shape[:2], -1, 2)
        y = interpolation.grid_sample(x, points, mode, padding_mode, align_corners)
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
    "grid_sample": define("grid_sample", _grid_sample, widens=False),
    "rotate": define("rotate", _rotate),
    "upsample": upsample,
}
