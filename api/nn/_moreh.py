"""The `moreh_` ops, which are for training: layers with their gradients, and losses."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ttc.nn import _creation as creation
from ttc.nn._algebra import linear
from ttc.nn._calls import checked, require
from ttc.nn._conversion import copy
from ttc.nn._defining import FUNCTIONS, Array, Function, define
from ttc.nn._device import Device
from ttc.nn._formats import DataType, Layout
from ttc.nn._jit import eager
from ttc.nn._norms import normalised
from ttc.nn._tensor import Tensor

Dims = int | Sequence[int] | None
Flags = Sequence[bool]
OPS: dict[str, Function] = {}


def _op(*outputs: str, name: str = "", **options: Any) -> Function:
    def register(function: Function) -> Function:
        full = f"moreh_{name or function.__name__.lstrip('_')}"
        OPS[full] = define(full, function, outputs=outputs, **options)
        return function

    return register


def _product(*outputs: str) -> Function:
    return _op(*outputs, widens=False, multiplies=True)


def _chosen(results: Sequence[Array], wanted: Sequence[Any]) -> list[Array]:
    return [result if wants else None for result, wants in zip(results, wanted, strict=True)]


def _as(result: Array, target: Array) -> Array:
    return result if target is None else result.reshape(target.shape)


def _pulled(function: Function, gradient: Array, *operands: Array) -> list[Array]:
    result, pull = jax.vjp(function, *operands)
    return list(pull(gradient.reshape(result.shape).astype(result.dtype)))


@_product()
def _matmul(
    input: Array,
    other: Array,
    transpose_input: bool = False,
    transpose_other: bool = False,
    bias: Array = None,
) -> Array:
    return linear(input, other, bias, transpose_input, transpose_other)


@_product("input_grad", "other_grad")
def _matmul_backward(
    output_grad: Array, input_a: Array, input_b: Array, are_required_outputs: Flags = (True, True)
) -> list[Array]:
    return _chosen(_pulled(linear, output_grad, input_a, input_b), are_required_outputs)


@_product()
def _bmm(input: Array, mat2: Array) -> Array:
    return linear(input, mat2)


@_product("input_grad", "mat2_grad")
def _bmm_backward(
    output_grad: Array, input: Array, mat2: Array, are_required_outputs: Flags = (True, True)
) -> list[Array]:
    return _chosen(_pulled(linear, output_grad, input, mat2), are_required_outputs)


@_product()
def _linear(input: Array, weight: Array, bias: Array = None) -> Array:
    return linear(input, weight, bias, transpose_b=True)


@_product("input_grad", "weight_grad", "bias_grad")
def _linear_backward(
    output_grad: Array,
    input: Array,
    weight: Array,
    are_required_outputs: Flags = (True, True, True),
    bias: Array = None,
) -> list[Array]:
    bias = jnp.zeros((1, weight.shape[-2]), weight.dtype) if bias is None else bias
    return _chosen(_pulled(_linear, output_grad, input, weight, bias), are_required_outputs)


@_op()
def _dot(a: Array, b: Array) -> Array:
    return (a.ravel() * b.ravel()).sum().reshape(1, 1, 1, 1)


@_op("input_grad", "other_grad")
def _dot_backward(
    output_grad: Array,
    input: Array,
    other: Array,
    input_grad: Array = None,
    other_grad: Array = None,
) -> list[Array]:
    wanted = [each is not None for each in (input_grad, other_grad)]
    return _chosen([output_grad * other, output_grad * input], wanted)


def _axes(dim: Dims, rank: int) -> tuple[int, ...]:
    given = [dim] if isinstance(dim, int) else dim or range(rank)
    return tuple(sorted({range(rank)[axis] for axis in given}))


def _reduced(reduce: Function, x: Array, dim: Dims, keepdim: bool) -> Array:
    """The last two dimensions stay, whatever `keepdim` says."""
    axes = _axes(dim, x.ndim)
    result = reduce(x, axes, keepdims=True)
    return result if keepdim else result.squeeze([n for n in axes if n < x.ndim - 2])


def _spread(gradient: Array, shape: Sequence[int], dim: Dims) -> Array:
    axes = _axes(dim, len(shape))
    kept = gradient.reshape([1 if n in axes else size for n, size in enumerate(shape)])
    return jnp.broadcast_to(kept, tuple(shape))


@_op()
def _sum(input: Array, dim: Dims = None, keepdim: bool = False) -> Array:
    return _reduced(jnp.sum, input, dim, keepdim)


@_op("input_grad")
def _sum_backward(
    output_grad: Array,
    input: Array = None,
    dim: Dims = None,
    keepdim: bool = False,
    input_grad: Array = None,
) -> Array:
    require(input is not None or input_grad is not None, "give input or input_grad")
    return _spread(output_grad, (input_grad if input is None else input).shape, dim)


@_op()
def _mean(
    input: Array, dim: Dims = None, keepdim: bool = False, divisor: int | None = None
) -> Array:
    return (
        _sum(input, dim, keepdim) / divisor if divisor else _reduced(jnp.mean, input, dim, keepdim)
    )


@_op("input_grad")
def _mean_backward(
    output_grad: Array,
    dim: Dims = None,
    keepdim: bool = False,
    input_grad_shape: Sequence[int] | None = None,
    input_grad: Array = None,
) -> Array:
    require(input_grad_shape or input_grad is not None, "give input_grad_shape or input_grad")
    spread = _spread(output_grad, input_grad_shape or input_grad.shape, dim)
    return spread * (output_grad.size / spread.size)


@_op()
def _norm(input: Array, p: float, dim: Dims = None, keepdim: bool = False) -> Array:
    def norm(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        return jnp.linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=p)

    return _reduced(norm, input, dim, keepdim)


@_op("input_grad")
def _norm_backward(
    input: Array,
    output: Array,
    output_grad: Array,
    p: float,
    dim: Dims = None,
    keepdim: bool = False,
) -> Array:
    norm, gradient = (_spread(each, input.shape, dim) for each in (output, output_grad))
    if math.isinf(p):
        return gradient * jnp.sign(input) * (abs(input) == norm)
    return gradient * jnp.sign(input) * FUNCTIONS["pow"](abs(input) / norm, p - 1)


_op(name="abs_pow")(lambda input, p: FUNCTIONS["pow"](abs(input), p))
_op(name="cumsum")(lambda input, dim: FUNCTIONS["cumsum"](input, dim))
_op("input_grad", name="cumsum_backward")(
    lambda output_grad, dim: FUNCTIONS["cumsum"](output_grad, dim, True)
)


def _define_softmax(name: str, forward: Function, backward: Function) -> None:
    hints = ("strategy",)
    _op(name=name, hints=hints)(lambda input_tensor, dim: forward(input_tensor, dim))
    _op("input_grad_tensor", name=f"{name}_backward", hints=hints)(
        lambda output_tensor, output_grad_tensor, dim: backward(
            output_tensor, output_grad_tensor, dim
        )
    )


def _of_softmax(y: Array, gradient: Array, dim: int) -> Array:
    return y * (gradient - (y * gradient).sum(dim, keepdims=True))


_define_softmax("softmax", jax.nn.softmax, _of_softmax)
_define_softmax("softmin", lambda x, dim: jax.nn.softmax(-x, dim), lambda *xs: -_of_softmax(*xs))
_define_softmax(
    "logsoftmax", jax.nn.log_softmax, lambda y, g, dim: g - jnp.exp(y) * g.sum(dim, keepdims=True)
)


def _standardised(rows: Array, eps: float) -> tuple[Array, Array, Array]:
    """Along the last axis, with the means and the reciprocals of the deviations."""
    return normalised(rows, (-1,), eps), rows.mean(-1), lax.rsqrt(rows.var(-1) + eps)


def _affine(y: Array, gamma: Array, beta: Array, shape: Sequence[int]) -> Array:
    y = y if gamma is None else y * gamma.reshape(shape)
    return y if beta is None else y + beta.reshape(shape)


def _norm_gradients(
    gradient: Array, x: Array, mean: Array, rstd: Array, gamma: Array, shape: Sequence[int]
) -> list[Array]:
    """Each mean is that of a run of elements of `x`, and `shape` is that of gamma beside `x`."""
    mean, rstd = mean.reshape(-1, 1), rstd.reshape(-1, 1)
    y = (x.reshape(mean.size, -1) - mean) * rstd
    scaled = _affine(gradient, gamma, None, shape).reshape(y.shape)
    centred = scaled - scaled.mean(1, keepdims=True) - y * (scaled * y).mean(1, keepdims=True)
    others = tuple(n for n, size in enumerate(shape) if size == 1)
    sums = (each.sum(others) for each in (gradient * y.reshape(x.shape), gradient))
    return [(centred * rstd).reshape(x.shape), *sums]


def _trailing(x: Array, count: int) -> tuple[int, ...]:
    require(0 < count <= x.ndim, f"normalized_dims must be from 1 to {x.ndim}")
    return *[1] * (x.ndim - count), *x.shape[-count:]


def _channels(x: Array) -> tuple[int, ...]:
    return 1, x.shape[1], *[1] * (x.ndim - 2)


@_op("output_tensor", "mean", "rstd")
def _layer_norm(
    input: Array,
    normalized_dims: int,
    eps: float = 1e-5,
    gamma: Array = None,
    beta: Array = None,
    mean: Array = None,
    rstd: Array = None,
) -> list[Array]:
    shape = _trailing(input, normalized_dims)
    y, *statistics = _standardised(input.reshape(*input.shape[:-normalized_dims], -1), eps)
    given = [
        _as(s, t) if t is not None else None for s, t in zip(statistics, (mean, rstd), strict=True)
    ]
    return [_affine(y.reshape(input.shape), gamma, beta, shape), *given]


@_op("input_grad", "gamma_grad", "beta_grad")
def _layer_norm_backward(
    output_grad: Array,
    input: Array,
    mean: Array,
    rstd: Array,
    normalized_dims: int,
    gamma: Array = None,
    input_grad: Array = None,
    gamma_grad: Array = None,
    beta_grad: Array = None,
) -> list[Array]:
    made = _norm_gradients(output_grad, input, mean, rstd, gamma, _trailing(input, normalized_dims))
    targets = input_grad, gamma_grad, beta_grad
    return _chosen(list(map(_as, made, targets)), [each is not None for each in targets])


@_op("output_tensor", "mean", "rstd")
def _group_norm(
    input: Array,
    num_groups: int,
    eps: float = 1e-5,
    gamma: Array = None,
    beta: Array = None,
    are_required_outputs: Flags = (True, False, False),
    mean: Array = None,
    rstd: Array = None,
) -> list[Array]:
    require(input.shape[1] % num_groups == 0, f"the channels do not make {num_groups} groups")
    y, *statistics = _standardised(input.reshape(1, 1, len(input), num_groups, -1), eps)
    made = [_affine(y.reshape(input.shape), gamma, beta, _channels(input)), *statistics]
    return _asked(made, (None, mean, rstd), (True, *are_required_outputs[1:]))


def _asked(results: Sequence[Array], targets: Sequence[Array], flags: Flags) -> list[Array]:
    wanted = [flag or target is not None for flag, target in zip(flags, targets, strict=True)]
    return _chosen(list(map(_as, results, targets)), wanted)


@_op("input_grad", "gamma_grad", "beta_grad")
def _group_norm_backward(
    output_grad: Array,
    input: Array,
    mean: Array,
    rstd: Array,
    num_groups: int,
    are_required_outputs: Flags = (True, False, False),
    gamma: Array = None,
    input_grad: Array = None,
    gamma_grad: Array = None,
    beta_grad: Array = None,
) -> list[Array]:
    require(mean.size == len(input) * num_groups, "there must be a mean for each group")
    first, *sums = _norm_gradients(output_grad, input, mean, rstd, gamma, _channels(input))
    made = [first, *(each.reshape(1, 1, 1, -1) for each in sums)]
    return _asked(made, (input_grad, gamma_grad, beta_grad), are_required_outputs)


def _class_weights(target: Array, shape: Sequence[int], weight: Array, ignore_index: int) -> Array:
    """In the shape of the scores: a target's weight at its class, and elsewhere 0."""
    target = target.astype(jnp.int32).reshape(shape[0], 1, *shape[2:])
    is_target = lax.broadcasted_iota(jnp.int32, tuple(shape), 1) == target
    weights = 1.0 if weight is None else weight.reshape(-1, *[1] * (len(shape) - 2))
    return jnp.where(is_target & (target != ignore_index), weights, 0.0)


def _nll(
    input_tensor: Array,
    target_tensor: Array,
    reduction: str,
    weight_tensor: Array = None,
    divisor_tensor: Array = None,
    ignore_index: int = -100,
) -> list[Array]:
    require(reduction in ("none", "sum", "mean"), f"there is no reduction {reduction!r}")
    weights = _class_weights(target_tensor, input_tensor.shape, weight_tensor, ignore_index)
    losses = -jnp.where(weights == 0, 0, weights * input_tensor).sum(1)
    if reduction != "mean":
        return [jnp.atleast_2d(losses) if reduction == "none" else losses.sum().reshape(1), None]
    divisor = None if divisor_tensor is None else _as(weights.sum(), divisor_tensor)
    return [(losses.sum() / weights.sum()).reshape(1), divisor]


_nll_op = define("moreh_nll_loss", _nll, outputs=("output_tensor", "divisor_tensor"))
OPS["moreh_nll_loss"] = eager(lambda *a, **k: _nll_op(*a, **k)[0], "moreh_nll_loss")


@_op("input_grad_tensor", like=("output_grad_tensor",))
def _nll_loss_backward(
    target_tensor: Array,
    output_grad_tensor: Array,
    reduction_mean: bool,
    weight_tensor: Array = None,
    input_grad_tensor: Array = None,
    divisor_tensor: Array = None,
    ignore_index: int = -100,
) -> Array:
    require(input_grad_tensor is not None, "give input_grad_tensor, which has the classes")
    shape, gradient = input_grad_tensor.shape, output_grad_tensor
    weights = _class_weights(target_tensor, shape, weight_tensor, ignore_index)
    if reduction_mean:
        gradient /= weights.sum() if divisor_tensor is None else divisor_tensor.reshape(())
    return -weights * gradient.reshape(() if gradient.size == 1 else (shape[0], 1, *shape[2:]))


@_op("input_grad_tensor", like=("output_grad_tensor",))
def _nll_loss_unreduced_backward(
    target_tensor: Array,
    output_grad_tensor: Array,
    weight_tensor: Array = None,
    input_grad_tensor: Array = None,
    ignore_index: int = -100,
) -> Array:
    given = weight_tensor, input_grad_tensor, None, ignore_index
    return _nll_loss_backward(target_tensor, output_grad_tensor, False, *given)


@_op("output")
def _fold(
    input: Array,
    output: Array = None,
    output_size: Sequence[int] = (),
    kernel_size: Sequence[int] = (),
    dilation: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    stride: Sequence[int] = (1, 1),
) -> Array:
    """Sums the patches of [batch, channels * taps, places] back into images."""

    def patches(images: Array) -> Array:
        sides = [(n, n) for n in padding]
        return lax.conv_general_dilated_patches(images, kernel_size, stride, sides, None, dilation)

    channels = input.shape[-2] // math.prod(kernel_size)
    empty = jnp.zeros((math.prod(input.shape[:-2]), channels, *output_size), input.dtype)
    return _pulled(patches, input, empty)[0].reshape(*input.shape[:-2], channels, *output_size)


@checked()
def moreh_full(
    shape: Sequence[int],
    fill_value: float,
    device: Device,
    *,
    dtype: DataType = DataType.BFLOAT16,
    layout: Layout = Layout.TILE,
    **options: Any,
) -> Tensor:
    return creation.full(shape, fill_value, dtype, layout, device, **options)


@checked()
def moreh_full_like(
    input: Tensor,
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    memory_config: Any = None,
) -> Tensor:
    return creation.full_like(input, fill_value, dtype, layout, None, memory_config)


@checked()
def moreh_arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    device: Device | None = None,
    *,
    untilize_out: bool = False,
    output: Tensor | None = None,
    **options: Any,
) -> Any:
    layout = Layout.ROW_MAJOR if untilize_out else Layout.TILE
    values = creation.arange(start, end, step, device=device, layout=layout, **options)
    values = values if untilize_out else values.reshape(1, -1)
    return values if output is None else copy(values.reshape(output.shape), output)


OPS |= {f.__name__: f for f in (moreh_full, moreh_full_like, moreh_arange)}
