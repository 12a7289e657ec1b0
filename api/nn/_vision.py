"""Convolution, pooling and upsampling. Images are [batch, height, width, channels]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc import interpolation
from ttc.nn._calls import checked, require
from ttc.nn._configs import Conv2dConfig
from ttc.nn._conversion import from_numpy
from ttc.nn._defining import Array, activated, define, is_float, op
from ttc.nn._device import Device
from ttc.nn._formats import DataType, Layout
from ttc.nn._tensor import TRACING, Tensor
from ttc.runtime.errors import UnsupportedError

Sizes = int | Sequence[int]


def _pair(sizes: Any) -> tuple[Any, Any]:
    pair = tuple(sizes) if isinstance(sizes, Sequence) else (sizes, sizes)
    require(len(pair) == 2 and min(pair) > 0, f"expected a height and a width, not {sizes!r}")
    return pair[0], pair[1]


@dataclass(frozen=True)
class _Axis:
    """How a window moves along the height or the width."""

    size: int
    kernel: int
    stride: int
    dilation: int
    padding: tuple[int, int]
    ceil_mode: bool

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        room = self.size + sum(self.padding) - self.span
        require(room >= 0, "the window is larger than the padded image")
        whole, rest = divmod(room, self.stride)
        # A window may hang over the end, but must start before the padding there.
        starts_inside = (whole + 1) * self.stride < self.size + self.padding[0]
        return whole + 1 + bool(self.ceil_mode and rest and starts_inside)

    @property
    def reach(self) -> tuple[int, int]:
        """The padding, and what the last window hangs over."""
        low, high = self.padding
        return low, max((self.steps - 1) * self.stride + self.span - self.size - low, high)

    def covered(self, with_padding: bool) -> Any:
        """How many elements each window has."""
        low, high = self.padding
        starts = np.arange(self.steps) * self.stride - low
        bounds = (-low, self.size + high) if with_padding else (0, self.size)
        return np.clip(starts + self.kernel, *bounds) - np.clip(starts, *bounds)


def _axes(
    image: Sequence[int],
    kernel: Sizes,
    stride: Sizes,
    dilation: Sizes,
    padding: Sizes,
    ceil_mode: bool = False,
) -> list[_Axis]:
    """`padding` is one number, (height, width), or (top, bottom, left, right)."""
    sizes = [padding] * 2 if isinstance(padding, int) else list(padding)
    require(len(sizes) in (2, 4) and min(sizes) >= 0, f"padding has 2 or 4 sizes, not {padding!r}")
    top, bottom, left, right = sizes if len(sizes) == 4 else [n for n in sizes for _ in range(2)]
    pairs = _pair(kernel), _pair(stride), _pair(dilation), [(top, bottom), (left, right)]
    return list(map(_Axis, image, *pairs, [ceil_mode] * 2))


def _images(x: Array, *shape: int) -> Array:
    fits = x.shape[-1] == shape[-1] and x.size == math.prod(shape)
    require(fits, f"{list(x.shape)} is not {list(shape)}: images are NHWC")
    return x.reshape(shape)


def _flat(images: Array) -> Array:
    return images.reshape(1, 1, -1, images.shape[-1])


def _as_matrix(weight: Any) -> Any:
    """From [out, in, height, width] to [1, 1, height * width * in, out]."""
    return weight.transpose(2, 3, 1, 0).reshape(1, 1, -1, weight.shape[0])


def _convolve(
    x: Array,
    weight: Array,
    bias: Array | None,
    shape: Sequence[int],
    axes: list[_Axis],
    groups: int,
    prepared: bool,
    activation: Any,
    spread: Sequence[int] = (1, 1),
) -> Array:
    matrix = weight if prepared else _as_matrix(weight)
    filters = matrix.reshape(*(axis.kernel for axis in axes), shape[-1] // groups, -1)
    dtype = jnp.result_type(x, filters)
    result = lax.conv_general_dilated(
        _images(x, *shape).astype(dtype),
        filters.astype(dtype),
        [axis.stride for axis in axes],
        [axis.padding for axis in axes],
        lhs_dilation=spread,
        rhs_dilation=[axis.dilation for axis in axes],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=groups,
        preferred_element_type=jnp.float32,
    )
    if bias is not None:
        require(bias.size == result.shape[-1], "the bias has one value for each output channel")
        result += bias.reshape(-1)
    return _flat(activated(result, activation))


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
    axes = _axes(image, kernel_size, stride, dilation, padding)
    size = tuple(axis.steps for axis in axes)
    require(
        groups > 0 and in_channels % groups == out_channels % groups == 0,
        "groups must divide the channels",
    )
    plain = (out_channels, in_channels // groups, *_pair(kernel_size))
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
    settings = (shape, axes, groups, prepared, config["activation"], _spread)
    result = _conv2d(x, weight, bias, *settings, output_layout=config["output_layout"], **options)
    if config["deallocate_activation"]:
        x.deallocate()
    extras = [size] * return_output_dim + [(weight, bias)] * return_weights_and_bias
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
    if weight.layout is not Layout.TILE or weight.shape[2:] == _pair(kernel_size):
        weight = _as_forward(weight, groups, mirror_kernel)
    axes = zip(_axes((1, 1), kernel_size, 1, dilation, padding), output_padding, strict=True)
    sides = [a.span - 1 + n for a, more in axes for n in (-a.padding[0], more - a.padding[1])]
    require(min(sides) >= 0, "the padding must be less than the kernel's span")
    options |= {"kernel_size": kernel_size, "dilation": dilation, "groups": groups}
    return conv2d(weight_tensor=weight, padding=sides, _spread=_pair(stride), **options)


def _pool(x: Array, start: float, combine: Any, axes: list[_Axis]) -> Array:
    return lax.reduce_window(
        x,
        np.array(start, x.dtype),
        combine,
        (1, *(axis.kernel for axis in axes), 1),
        (1, *(axis.stride for axis in axes), 1),
        [(0, 0), *(axis.reach for axis in axes), (0, 0)],
        window_dilation=(1, *(axis.dilation for axis in axes), 1),
    )


_POOL_HINTS = (
    "dram_slice_config",
    "applied_shard_scheme",
    "reallocate_halo_output",
    "config_tensor_in_dram",
    "deallocate_input",
    "reallocate_output",
)


@op(widens=False, layout=Layout.ROW_MAJOR, hints=_POOL_HINTS)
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
) -> Array:
    x = _images(input_tensor, batch_size, input_h, input_w, channels)
    axes = _axes(x.shape[1:3], kernel_size, stride, dilation, padding, ceil_mode)
    return _flat(_pool(x, -math.inf if is_float(x) else np.iinfo(x.dtype).min, lax.max, axes))


@op(layout=Layout.ROW_MAJOR, hints=_POOL_HINTS)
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
    x = _images(input_tensor, batch_size, input_h, input_w, channels)
    axes = _axes(x.shape[1:3], kernel_size, stride, 1, padding, ceil_mode)
    down, across = (axis.covered(count_include_pad) for axis in axes)
    divisors = np.outer(down, across)[..., None].astype(np.float32)
    divisor = divisor_override or (divisors if np.ptp(divisors) else divisors.item(0))
    return _flat(_pool(x, 0, lax.add, axes) / divisor)


def _adaptive(reduce: Any) -> Any:
    def pool(
        input_tensor: Array,
        batch_size: int,
        input_h: int,
        input_w: int,
        channels: int,
        output_size: Sizes,
    ) -> Array:
        x = _images(input_tensor, batch_size, input_h, input_w, channels)
        for axis, count in enumerate(_pair(output_size), 1):
            size = x.shape[axis]
            if size % count == 0:
                x = reduce(x.reshape(*x.shape[:axis], count, -1, *x.shape[axis + 1 :]), axis + 1)
                continue
            bounds = ((n * size // count, -(-(n + 1) * size // count)) for n in range(count))
            x = jnp.stack(
                [reduce(lax.slice_in_dim(x, *at, axis=axis), axis) for at in bounds], axis
            )
        return _flat(x)

    return pool


def _fold(
    input: Array,
    stride_h: int,
    stride_w: int,
    use_transpose_as_fold: bool = False,
    output_shape: Any = None,
    padding: Sequence[int] = (0, 0),
    grid_size: Any = None,
    override_memory_config: Any = None,
    collapse_output: bool = False,
) -> Array:
    """Each patch's pixels become channels. `padding` may end with that of the channels."""
    if use_transpose_as_fold or output_shape or override_memory_config:
        raise UnsupportedError("use_transpose_as_fold and its settings are not supported")
    sides = [n for n in padding for _ in range(2)] if len(padding) == 2 else list(padding)
    x = jnp.pad(input, [(0, 0), sides[:2], sides[2:4], sides[4:] or (0, 0)])
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height // stride_h, stride_h, width // stride_w, stride_w * channels)
    x = x.swapaxes(2, 3).reshape(batch, height // stride_h, width // stride_w, -1)
    return _flat(x) if collapse_output else x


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
    if use_precomputed_grid:
        raise UnsupportedError("use_precomputed_grid is not supported")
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
    **{
        name: define(name, _adaptive(reduce), layout=Layout.ROW_MAJOR, hints=_POOL_HINTS)
        for name, reduce in (("adaptive_avg_pool2d", jnp.mean), ("adaptive_max_pool2d", jnp.max))
    },
    "conv1d": conv1d,
    "conv_transpose2d": conv_transpose2d,
    "fold": define("fold", _fold, widens=False, layout=Layout.ROW_MAJOR),
    "grid_sample": define("grid_sample", _grid_sample),
    "rotate": define("rotate", _rotate),
}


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


@op(layout=Layout.TILE)
def global_avg_pool2d(input_tensor: Array) -> Array:
    require(2 <= input_tensor.ndim <= 4, "expected [batch, height, width, channels]")
    x = input_tensor[..., None] if input_tensor.ndim == 2 else input_tensor
    return x.reshape(-1, *x.shape[-3:]).mean((1, 2), keepdims=True)


@op(widens=False)
def upsample(input_tensor: Array, scale_factor: Any, mode: str = "nearest") -> Array:
    x, scales = input_tensor, _pair(scale_factor)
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
