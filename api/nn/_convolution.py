"""Convolutions, and the form that they keep weights in."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.nn._calls import checked, require
from ttc.nn._configs import Conv2dConfig, Conv3dConfig, PaddingMode
from ttc.nn._conversion import from_numpy
from ttc.nn._defining import Array, activated, define
from ttc.nn._device import Device
from ttc.nn._formats import Layout
from ttc.nn._tensor import TRACING, Tensor
from ttc.nn._windows import Axis, Sizes, as_images, flat, pair, window_axes


def _as_matrix(weight: Any) -> Any:
    """From [out, in, height, width] to [1, 1, height * width * in, out]."""
    return weight.transpose(2, 3, 1, 0).reshape(1, 1, -1, weight.shape[0])


def _convolve(
    x: Array,
    weight: Array,
    bias: Array | None,
    shape: Sequence[int],
    axes: list[Axis],
    groups: int,
    prepared: bool,
    activation: Any,
    spread: Sequence[int],
    replicates: bool,
) -> Array:
    x, padding = as_images(x, *shape), [axis.padding for axis in axes]
    if replicates:
        x, padding = jnp.pad(x, [(0, 0), *padding, (0, 0)], "edge"), [(0, 0)] * 2
    matrix = weight if prepared else _as_matrix(weight)
    filters = matrix.reshape(*(axis.kernel for axis in axes), shape[-1] // groups, -1)
    dtype = jnp.result_type(x, filters)
    result = lax.conv_general_dilated(
        x.astype(dtype),
        filters.astype(dtype),
        [axis.stride for axis in axes],
        padding,
        lhs_dilation=spread,
        rhs_dilation=[axis.dilation for axis in axes],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
        preferred_element_type=jnp.float32,
    )
    if bias is not None:
        require(bias.size == result.shape[-1], "the bias has one value for each output channel")
        result += bias.reshape(-1)
    return flat(activated(result, activation))


_conv2d = define(
    "conv2d",
    _convolve,
    widens=False,
    multiplies=True,
    layout=Layout.TILE,
    hints=("slice_config", "dram_slice_config"),
)


@checked()
def conv2d(
    *,
    input_tensor: Tensor,
    weight_tensor: Tensor,
    in_channels: int,
    out_channels: int,
    kernel_size: Sizes,
    device: Device | None = None,
    batch_size: int | None = None,
    input_height: int | None = None,
    input_width: int | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    bias_tensor: Tensor | None = None,
    conv_config: Conv2dConfig | None = None,
    return_output_dim: bool = False,
    return_weights_and_bias: bool = False,
    _spread: Sequence[int] = (1, 1),
    **options: Any,
) -> Any:
    """Gives [1, 1, batch * height * width, out_channels].

    The weight is [out, in / groups, height, width], or what `return_weights_and_bias` gave.
    """
    x, weight, bias, groups = input_tensor, weight_tensor, bias_tensor, groups or 1
    config, device = vars(conv_config or Conv2dConfig()), device or x._on_device
    x = x if x._device else x.to(device)
    given = (batch_size, input_height, input_width)
    require(all(given) or x.shape.rank == 4, "give batch_size, input_height and input_width")
    shape = (*(size or x.shape[axis] for axis, size in enumerate(given)), in_channels)
    image = [(size - 1) * step + 1 for size, step in zip(shape[1:3], _spread, strict=True)]
    axes = window_axes(image, kernel_size, stride, dilation, padding)
    size = tuple(axis.steps for axis in axes)
    require(
        groups > 0 and in_channels % groups == out_channels % groups == 0,
        "groups must divide the channels",
    )
    plain = (out_channels, in_channels // groups, *pair(kernel_size))
    prepared = (
        weight.shape == (1, 1, math.prod(plain[1:]), out_channels) and weight.layout is Layout.TILE
    )
    require(
        prepared or weight.shape == plain,
        f"the weight must be {list(plain)}, not {list(weight.shape)}",
    )
    upload = partial(from_numpy, layout=Layout.TILE, device=device)
    if not weight._device or not (prepared or TRACING.get()):
        # As in TT-NN the host prepares it. Tiles of 3 x 3 would take a hundred times the room.
        matrix = weight.to_numpy() if prepared else _as_matrix(weight.to_numpy())
        weight, prepared = upload(matrix, config["weights_dtype"] or weight.dtype), True
    if bias is not None and not bias._device:
        bias = prepare_conv_bias(bias_tensor=bias, device=device)
    replicates = config["padding_mode"] is PaddingMode.Replicate
    settings = (shape, axes, groups, prepared, config["activation"], _spread, replicates)
    result = _conv2d(x, weight, bias, *settings, output_layout=config["output_layout"], **options)
    if config["deallocate_activation"]:
        x.deallocate()
    extras = list(compress((size, (weight, bias)), (return_output_dim, return_weights_and_bias)))
    return (result, *extras) if extras else result


@checked()
def conv1d(
    *,
    weight_tensor: Tensor,
    input_length: int,
    kernel_size: int,
    stride: int = 1,
    padding: Sizes = 0,
    dilation: int = 1,
    return_output_dim: bool = False,
    **options: Any,
) -> Any:
    """`conv2d` of images that have one row. The weight may lack that axis."""
    if weight_tensor.shape.rank == 3:
        weight_tensor = weight_tensor.reshape(*weight_tensor.shape[:2], 1, kernel_size)
    sides = (padding, padding) if isinstance(padding, int) else tuple(padding)
    made = conv2d(
        weight_tensor=weight_tensor,
        input_height=1,
        input_width=input_length,
        kernel_size=(1, kernel_size),
        stride=(1, stride),
        padding=(0, 0, *sides),
        dilation=(1, dilation),
        return_output_dim=return_output_dim,
        **options,
    )
    return (made[0], made[1][1], *made[2:]) if return_output_dim else made


def _as_forward(weight: Tensor, groups: int, mirror_kernel: bool) -> Tensor:
    """A transposed convolution's weight, as that of the plain one which does its work."""
    array = weight.to_numpy()[..., :: -1 if mirror_kernel else 1, :: -1 if mirror_kernel else 1]
    array = array.reshape(groups, -1, *array.shape[1:]).swapaxes(1, 2)
    return Tensor(array.reshape(-1, *array.shape[2:]), weight.dtype)


@checked()
def prepare_conv_weights(
    *,
    weight_tensor: Tensor,
    device: Device,
    weights_format: str = "OIHW",
    conv_config: Conv2dConfig | None = None,
    **_: Any,
) -> Tensor:
    """For `conv2d` only. Its form does not depend on the other arguments of the convolution."""
    require(weights_format == "OIHW", f"the format must be OIHW, not {weights_format}")
    array = weight_tensor.to_numpy()
    dtype = vars(conv_config or Conv2dConfig())["weights_dtype"] or weight_tensor.dtype
    matrix = _as_matrix(array[:, :, None] if array.ndim == 3 else array)
    return from_numpy(matrix, dtype, layout=Layout.TILE, device=device)


@checked()
def prepare_conv_transpose2d_weights(
    *,
    weight_tensor: Tensor,
    weights_format: str = "IOHW",
    groups: int = 1,
    mirror_kernel: bool = True,
    **options: Any,
) -> Tensor:
    require(weights_format == "IOHW", f"the format must be IOHW, not {weights_format}")
    forward = _as_forward(weight_tensor, groups, mirror_kernel)
    return prepare_conv_weights(weight_tensor=forward, **options)


@checked()
def prepare_conv_bias(*, bias_tensor: Tensor, device: Device, **_: Any) -> Tensor:
    row = bias_tensor.to_numpy().reshape(1, 1, 1, -1)
    return from_numpy(row, bias_tensor.dtype, layout=Layout.TILE, device=device)


@checked()
def conv_transpose2d(
    *,
    weight_tensor: Tensor,
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sequence[int] = (0, 0),
    dilation: Sizes = 1,
    groups: int = 1,
    mirror_kernel: bool = True,
    **options: Any,
) -> Any:
    """The weight is [in, out / groups, height, width], or what `return_weights_and_bias` gave."""
    weight = weight_tensor
    if weight.layout is not Layout.TILE or weight.shape[2:] == pair(kernel_size):
        weight = _as_forward(weight, groups, mirror_kernel)
    axes = zip(window_axes((1, 1), kernel_size, 1, dilation, padding), output_padding, strict=True)
    sides = [a.span - 1 + n for a, more in axes for n in (-a.padding[0], more - a.padding[1])]
    require(min(sides) >= 0, "the padding must be less than the kernel's span")
    options |= {"kernel_size": kernel_size, "dilation": dilation, "groups": groups}
    return conv2d(weight_tensor=weight, padding=sides, _spread=pair(stride), **options)


@checked()
def get_conv_output_dim(
    input: int, window: int, stride: int = 1, pad: int = 0, dilation: int = 1
) -> int:
    return Axis(input, window, stride, dilation, (pad, pad), False).steps


def _convolve_volumes(
    x: Array,
    matrix: Array,
    bias: Array | None,
    kernel: Sequence[int],
    block: int,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    padding_mode: str,
) -> Array:
    modes, sides = {"zeros": "constant", "replicate": "edge"}, [(n, n) for n in padding]
    require(padding_mode in modes, f"padding_mode is zeros or replicate, not {padding_mode!r}")
    require(x.ndim == 5, "expected [batch, depth, height, width, channels]")
    blocks = matrix.reshape(-1, *kernel, block, matrix.shape[-1])
    filters = jnp.moveaxis(blocks, 0, 3).reshape(*kernel, -1, matrix.shape[-1])
    require(filters.shape[3] >= x.shape[-1], f"the weight has only {filters.shape[3]} channels")
    result = lax.conv_general_dilated(
        jnp.pad(x, [(0, 0), *sides, (0, 0)], modes[padding_mode]),
        filters[..., : x.shape[-1], :].astype(x.dtype),
        stride,
        "VALID",
        rhs_dilation=dilation,
        dimension_numbers=("NDHWC", "DHWIO", "NDHWC"),
        preferred_element_type=jnp.float32,
    )
    return result if bias is None else result + bias.reshape(-1, result.shape[-1])[0]


_conv3d = define("conv3d", _convolve_volumes, widens=False, multiplies=True)


@checked()
def prepare_conv3d_weights(
    *,
    weight_tensor: Tensor,
    groups: int = 1,
    C_in_block: int = 0,
    alignment: int = 32,
    device: Device | None = None,
) -> Tensor:
    """From [out, in / groups, depth, height, width] to [blocks of channels * taps * block, out]."""
    weight = weight_tensor.to_numpy()
    require(weight.ndim == 5, "the weight must be [out, in / groups, depth, height, width]")
    outputs, each = len(weight), weight.shape[1]
    channels = each * groups + -(each * groups) % alignment
    dense = np.zeros((outputs, channels, *weight.shape[2:]), weight.dtype)
    for group, rows in enumerate(np.split(np.arange(outputs), groups)):
        dense[rows, group * each : (group + 1) * each] = weight[rows]
    blocks = dense.reshape(outputs, -1, C_in_block or channels, math.prod(weight.shape[2:]))
    matrix = blocks.transpose(1, 3, 2, 0).reshape(-1, outputs)
    return Tensor(matrix, weight_tensor.dtype, device, Layout.TILE)


@checked()
def conv3d(
    *,
    input_tensor: Tensor,
    weight_tensor: Tensor,
    output_channels: int,
    kernel_size: Sequence[int],
    device: Device | None = None,
    bias_tensor: Tensor | None = None,
    config: Conv3dConfig | None = None,
    stride: Sequence[int] = (1, 1, 1),
    padding: Sequence[int] = (0, 0, 0),
    dilation: Sequence[int] = (1, 1, 1),
    padding_mode: str = "zeros",
    groups: int = 1,
    **options: Any,
) -> Any:
    """The weight has five dimensions, or is from `prepare_conv3d_weights`."""
    weight, settings = weight_tensor, vars(config or Conv3dConfig())
    block, dilations = settings["C_in_block"], {tuple(dilation), tuple(settings["dilation"])}
    require(len(dilations - {(1, 1, 1)}) < 2, "the config has another dilation")
    if weight.shape.rank == 5:
        weight = prepare_conv3d_weights(
            weight_tensor=weight, groups=groups, C_in_block=block, device=input_tensor._on_device
        )
    require(weight.shape[-1] == output_channels, f"the weight has {weight.shape[-1]} outputs")
    block = block or weight.shape[-2] // math.prod(kernel_size)
    window = kernel_size, block, stride, padding, max(dilations), padding_mode
    return _conv3d(input_tensor, weight, bias_tensor, *window, **options)


OPS = {f.__name__: f for f in (conv1d, conv2d, conv_transpose2d)}
