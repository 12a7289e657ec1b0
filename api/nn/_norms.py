"""The norms, and what prepares the arguments of `group_norm`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.hardware.formats import TILE
from ttc.nn._calls import checked, require
from ttc.nn._cores import CoreGrid, whole_grid
from ttc.nn._defining import Array, Function, define
from ttc.nn._device import Device
from ttc.nn._formats import DataType, Layout
from ttc.nn._jit import eager
from ttc.nn._memory import (
    BufferType,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
)
from ttc.nn._tensor import Tensor


def _channels(vector: Array, size: int, name: str) -> Array:
    """A weight or a bias in any of the shapes that TT-NN keeps them in."""
    if vector.size != size and vector.shape[-2:] == (32, size) and vector.size == 32 * size:
        return vector.reshape(32, size)[0]
    require(vector.size == size, f"{name} must have {size} values, and is {list(vector.shape)}")
    return vector.reshape(size)


def _scaled(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else x * _channels(weight, x.shape[-1], "weight")
    return x if bias is None else x + _channels(bias, x.shape[-1], "bias")


def normalised(x: Array, axes: tuple[int, ...], epsilon: float, centres: bool = True) -> Array:
    x = x - x.mean(axes, keepdims=True) if centres else x
    return x * jax.lax.rsqrt(jnp.square(x).mean(axes, keepdims=True) + epsilon)


def _norm(centres: bool) -> Function:
    def norm(
        x: Array,
        epsilon: float = 1e-12,
        weight: Array | None = None,
        bias: Array | None = None,
        residual_input_tensor: Array | None = None,
    ) -> Array:
        x = x if residual_input_tensor is None else x + residual_input_tensor
        return _scaled(normalised(x, (-1,), epsilon, centres), weight, bias)

    return norm


def _statistics(centres: bool) -> Function:
    def before_gather(x: Array, residual_input_tensor: Array | None = None) -> Array:
        """The sum of squares, then perhaps the sum, each in the first column of a tile."""
        x = x if residual_input_tensor is None else x + residual_input_tensor
        terms = [jnp.square(x), x] if centres else [jnp.square(x)]
        sums = (each.sum(-1, keepdims=True) for each in terms)
        return jnp.concatenate([jnp.where(jnp.arange(TILE) == 0, each, 0) for each in sums], -1)

    return before_gather


def _gathered_norm(centres: bool) -> Function:
    def after_gather(
        x: Array,
        stats: Array,
        epsilon: float = 1e-12,
        weight: Array | None = None,
        bias: Array | None = None,
    ) -> Array:
        """`stats` has those of every chip, side by side."""
        sums = stats[..., ::TILE].reshape(*x.shape[:-1], -1, 2 if centres else 1)
        means = sums.mean(-2) / x.shape[-1]
        mean = means[..., 1:] if centres else 0
        return _scaled((x - mean) * lax.rsqrt(means[..., :1] - mean**2 + epsilon), weight, bias)

    return after_gather


def _batch_norm(
    input: Array,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    training: bool = False,
    eps: float = 1e-5,
    momentum: float = 0.1,
    weight: Array | None = None,
    bias: Array | None = None,
) -> list[Array]:
    """The result, then the running statistics as training leaves them."""
    x, others = input, (0, *range(2, input.ndim))
    shape = (1, -1, *[1] * (x.ndim - 2))
    if training:
        mean, variance = x.mean(others, keepdims=True), x.var(others, keepdims=True)
    else:
        require(running_mean is not None and running_var is not None, "give the running statistics")
        mean, variance = (jnp.reshape(each, shape) for each in (running_mean, running_var))
    y = (x - mean) * lax.rsqrt(variance + eps)
    y = y if weight is None else y * weight.reshape(shape)
    moved = (
        old + momentum * (new.reshape(old.shape) - old) if training and old is not None else None
        for old, new in ((running_mean, mean), (running_var, variance))
    )
    return [y if bias is None else y + bias.reshape(shape), *moved]


_batch_norm_op = define(
    "batch_norm", _batch_norm, outputs=("output_tensor", "running_mean", "running_var")
)


def batch_norm(input: Any, **options: Any) -> Any:
    return _batch_norm_op(input, **options)[0]


def _grouped(
    x: Array, groups: int, epsilon: float, weight: Array | None, bias: Array | None, cores: int
) -> Array:
    channels = x.shape[-1]
    require(channels % groups == 0, f"{channels} channels do not make {groups} groups")
    each = channels // cores

    def unpadded(vector: Array | None) -> Array:
        is_padded = vector is not None and vector.size == cores * (each + -each % TILE)
        return jnp.reshape(vector, (cores, -1))[:, :each] if is_padded else vector

    y = normalised(x.reshape(x.shape[0], -1, groups, channels // groups), (1, 3), epsilon)
    return _scaled(y.reshape(x.shape), unpadded(weight), unpadded(bias))


_group_norm = define("group_norm", _grouped)


@checked()
def group_norm(
    input_tensor: Tensor,
    num_groups: int,
    epsilon: float = 1e-12,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    input_mask: Tensor | None = None,
    negative_mask: Tensor | None = None,
    inplace: bool = True,
    num_out_blocks: int | None = None,
    use_welford: bool = False,
    **options: Any,
) -> Any:
    """Of [batch, 1, height * width, channels]. The masks only steer TT-NN's own kernels."""
    x, spec = input_tensor, input_tensor.memory_config().shard_spec
    cores = -(-x.shape[-1] // spec.shape[1]) if spec else 1
    return _group_norm(x, num_groups, epsilon, weight, bias, cores, **options)


@checked()
def create_group_norm_weight_bias_rm(input_tensor: Any, num_channels: int, num_cores_x: int) -> Any:
    """A torch vector as rows of 32, in which each core's channels begin a row."""
    from torch.nn.functional import pad

    parts = input_tensor.reshape(-1, num_channels // num_cores_x)
    return pad(parts, (0, -parts.shape[1] % TILE)).reshape(1, 1, -1, TILE)


@checked()
def create_group_norm_input_mask(
    num_channel: int,
    num_groups: int,
    num_cores_across_channel: int,
    data_type: DataType = DataType.BFLOAT16,
) -> Tensor:
    """For each group, ones at its channels within the tiles that it spans."""
    width = num_channel // num_groups
    starts = np.arange(num_groups) % (num_groups // num_cores_across_channel) * width % TILE
    span = max(n * width % TILE + width for n in range(num_groups))
    offsets = np.arange(span + -span % TILE) - starts[:, None, None]
    mask = np.repeat((offsets >= 0) & (offsets < width), TILE, 1)
    return Tensor(mask[None].astype(np.float32), data_type, layout=Layout.TILE)


@checked()
def determine_expected_group_norm_sharded_config_and_grid_size(
    *,
    device: Device,
    num_channels: int,
    num_groups: int,
    input_nhw: int,
    is_height_sharded: bool,
    is_row_major: bool = False,
) -> tuple[MemoryConfig, CoreGrid]:
    """The most cores that share whole tiles of rows, and whole groups of channels."""
    fits = num_channels % math.lcm(num_groups, TILE) == 0
    require(fits, f"{num_channels} channels do not make {num_groups} groups and whole tiles")
    first, second = device.compute_with_storage_grid_size()[:: -1 if is_row_major else 1]
    tiles, unit = -(-input_nhw // TILE), math.lcm(num_channels // num_groups, 8)

    def divisor(number: int, most: int) -> int:
        return max(n for n in range(1, most + 1) if number % n == 0)

    if is_height_sharded:
        down, across = divisor(tiles, first * second), 1
        x, y = min(down, first), -(-down // first)
    else:
        down, across = divisor(tiles, first), divisor(num_channels // unit, second)
        x, y = (across, down) if is_row_major else (down, across)
    order = "ROW_MAJOR" if is_height_sharded or is_row_major else "COL_MAJOR"
    grid, shape = CoreGrid(x=x, y=y), (tiles // down * TILE, num_channels // across)
    layout = TensorMemoryLayout["HEIGHT_SHARDED" if is_height_sharded else "BLOCK_SHARDED"]
    spec = ShardSpec(
        whole_grid(grid), shape[:: 1 if order == "ROW_MAJOR" else -1], ShardOrientation[order]
    )
    return MemoryConfig(layout, BufferType.L1, spec), grid


OPS: dict[str, Function] = {
    **{
        f"{name}_norm_{when}_all_gather": define(
            f"{name}_norm_{when}_all_gather",
            function(centres=name == "layer"),
            hints=("recip_tensor", "use_2d_core_grid"),
            dtype=DataType.BFLOAT16 if when == "pre" else None,
        )
        for name in ("layer", "rms")
        for when, function in (("pre", _statistics), ("post", _gathered_norm))
    },
    "batch_norm": eager(batch_norm),
    "group_norm": group_norm,
    "layer_norm": define("layer_norm", _norm(centres=True), hints=("recip_tensor",)),
    "rms_norm": define("rms_norm", _norm(centres=False)),
    "normalize_hw": define("normalize_hw", lambda x: normalised(x, (-2, -1), 0)),
    "normalize_global": define("normalize_global", lambda x: normalised(x, (*range(x.ndim),), 0)),
}
