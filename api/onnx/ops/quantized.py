"""Quantised ops: ONNX's own, and those that onnxruntime's quantiser writes beside them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.onnx.ops import reductions, windows
from ttc.onnx.ops.elementwise import cast, leaky_relu
from ttc.onnx.ops.indexing import gather
from ttc.onnx.ops.products import transposed
from ttc.onnx.ops.windows import AutoPad, Sizes
from ttc.onnx.rules import (
    MICROSOFT,
    Flag,
    Peeked,
    Tensor,
    along,
    axis_of,
    dtype_of,
    is_constant,
    is_float,
    rule,
)


def _spread(each: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point: for the tensor, for each place along an axis, or for each block."""
    if each.size == 1:
        return each.reshape(())
    if not block_size:
        return along(each, axis, x.ndim)
    axis = axis_of(axis, x.ndim)
    return lax.slice_in_dim(jnp.repeat(each, block_size, axis), 0, x.shape[axis], axis=axis)


def _is_zero(zero: Tensor) -> bool:
    return zero is None or (is_constant(zero) and not zero.astype(np.float32).any())


def _rounded(x: Tensor, zero: Tensor, dtype: Any) -> Tensor:
    x = jnp.round(x.astype(np.float32))
    x = x if _is_zero(zero) else x + zero.astype(np.float32)
    return jnp.clip(x, jnp.iinfo(dtype).min, jnp.iinfo(dtype).max).astype(dtype)


@rule("QuantizeLinear", MICROSOFT + "QuantizeLinear")
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero: Peeked = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: Flag = 1,
) -> Tensor:
    dtype = dtype_of(output_dtype or 2) if zero is None else zero.dtype
    within = dtype_of(precision) if precision else scale.dtype
    within = within if is_float(np.zeros((), within)) and within.itemsize > 1 else np.float32
    y = x.astype(within) / _spread(scale, x, axis, block_size).astype(within)
    zero = None if _is_zero(zero) else _spread(zero, x, axis, block_size)
    if jnp.issubdtype(dtype, jnp.integer):
        return _rounded(y, zero, dtype)
    return cast(y if zero is None else y + zero.astype(within), dtype, saturate)


@rule("DequantizeLinear", MICROSOFT + "DequantizeLinear")
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Peeked = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = x.astype(np.float32)
    y = y if _is_zero(zero) else y - _spread(zero, x, axis, block_size).astype(np.float32)
    y *= _spread(scale, x, axis, block_size).astype(np.float32)
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@rule("DynamicQuantizeLinear")
def _quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = jnp.minimum(x.min(), 0), jnp.maximum(x.max(), 0)
    scale = jnp.where(high == low, 1, (high - low) / 255)
    zero = _rounded(-low / scale, None, np.uint8)
    return _rounded(x / scale, zero, np.uint8), scale, zero


def _signed(x: Tensor, zero: Tensor) -> tuple[Tensor, Tensor]:
    """As int8, with the zero point that then holds, in 32 bits."""
    zero = np.zeros((), np.int32) if zero is None else zero.astype(np.int32)
    if x.dtype == np.int8:
        return x, zero
    if x.dtype != np.uint8:
        raise TypeError(f"{x.dtype} is not an integer of 8 bits")
    shifted = zero - 128
    return (x.astype(np.int32) - 128).astype(np.int8), np.asarray(shifted) if is_constant(
        zero
    ) else shifted


def _of_vectors(each: Tensor, axis: int) -> Tensor:
    """A vector of scales or zero points is for the rows (-2) or the columns (-1) of a matrix."""
    return each.reshape(()) if each.size == 1 else along(each, axis, 2) if each.ndim == 1 else each


@rule("MatMulInteger")
def _integer_matmul(a: Tensor, b: Tensor, a_zero: Peeked = None, b_zero: Peeked = None) -> Tensor:
    """The zero points are multiplied out, since the matrix unit is exact only on 8 bits."""
    if 1 in (a.ndim, b.ndim):
        new = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
        y = _integer_matmul(jnp.atleast_2d(a), b[:, None] if b.ndim == 1 else b, a_zero, b_zero)
        return y.squeeze(new)
    (a, a_zero), (b, b_zero) = _signed(a, a_zero), _signed(b, b_zero)
    y = jnp.matmul(a, b, preferred_element_type=np.int32)
    if not _is_zero(b_zero):
        y -= a.sum(-1, np.int32, keepdims=True) * _of_vectors(b_zero, -1)
    if not _is_zero(a_zero):
        columns = b.sum(-2, np.int32, keepdims=True) - a.shape[-1] * _of_vectors(b_zero, -1)
        y -= _of_vectors(a_zero, -2) * columns
    return y


def _real_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor
) -> tuple[Tensor, Tensor]:
    """The integer product, and its scale."""
    scales = (_of_vectors(x, n).astype(np.float32) for x, n in ((a_scale, -2), (b_scale, -1)))
    return _integer_matmul(a, b, a_zero, b_zero), next(scales) * next(scales)


def _requantized(total: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    factor = scale / y_scale.reshape(()).astype(np.float32)
    return _rounded(total.astype(np.float32) * factor, y_zero.reshape(()), y_zero.dtype)


@rule("QLinearMatMul")
def _qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Peeked,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Peeked,
    y_scale: Tensor,
    y_zero: Peeked,
) -> Tensor:
    if is_float(a) or is_float(b):
        left = _dequantize(a, a_scale, a_zero, axis=-2, output_dtype=1)
        right = _dequantize(b, b_scale, b_zero, axis=-1, output_dtype=1)
        return _quantize(left @ right, y_scale.astype(np.float32), y_zero)
    return _requantized(*_real_matmul(a, a_scale, a_zero, b, b_scale, b_zero), y_scale, y_zero)


@rule(MICROSOFT + "QGemm")
def _qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Peeked,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Peeked,
    c: Tensor = None,
    y_scale: Tensor = None,
    y_zero: Peeked = None,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    a, b = transposed(a, transA), transposed(b, transB)
    total, scale = _real_matmul(a, a_scale, a_zero, b, b_scale, b_zero)
    total, scale = total if c is None else total + c, scale * alpha
    if y_scale is None:
        return total.astype(np.float32) * scale
    return _requantized(total, scale, y_scale, y_zero)


@rule(MICROSOFT + "MatMulIntegerToFloat")
def _matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Peeked = None,
    b_zero: Peeked = None,
    bias: Tensor = None,
) -> Tensor:
    total, scale = _real_matmul(a, a_scale, a_zero, b, b_scale, b_zero)
    y = (total.astype(np.float32) * scale).astype(a_scale.dtype)
    return y if bias is None else y + bias


@rule(MICROSOFT + "DynamicQuantizeMatMul")
def _dynamic_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Peeked = None, bias: Tensor = None
) -> Tensor:
    a, a_scale, a_zero = _quantize_dynamically(a)
    return _matmul_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _unpacked(x: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` fields of each row of bytes. The lowest bits come first."""
    fields = x.astype(np.int32)[..., None] >> lax.iota(np.int32, 8 // bits) * bits & (1 << bits) - 1
    return fields.reshape(*x.shape[:-1], -1)[..., :count]


@rule(MICROSOFT + "MatMulNBits")
def _matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor = None,
    groups: Tensor = None,
    bias: Tensor = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    """`accuracy_level` only allows a coarser type for `a`."""
    scales, w = scales.reshape(N, -1), _unpacked(b.reshape(N, -1), bits, K).astype(a.dtype)
    if zeros is None:
        zeros = jnp.full(scales.shape, 1 << bits - 1, a.dtype)
    elif zeros.dtype == np.uint8:
        zeros = _unpacked(zeros.reshape(N, -1), bits, scales.shape[1])
    zeros, scales = (
        _spread(x, w, 1, block_size) if groups is None else jnp.take(x, groups[:K], 1, mode="clip")
        for x in (zeros.reshape(N, -1).astype(a.dtype), scales)
    )
    y = a @ ((w - zeros) * scales).T
    return y if bias is None else y + bias


@rule(MICROSOFT + "GatherBlockQuantized")
def _gather_blocks(
    x: Tensor,
    indices: Peeked,
    scales: Tensor,
    zeros: Tensor = None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    if x.dtype == np.uint8:
        x, middle = _unpacked(x, bits, x.shape[-1] * 8 // bits), np.array(1 << bits - 1)
        zeros = middle if zeros is None else _unpacked(zeros, bits, scales.shape[-1])
    table = _dequantize(x, scales, zeros, axis=quantize_axis, block_size=block_size)
    return gather(table, indices, axis=gather_axis)


@rule("ConvInteger")
def _integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero: Peeked = None,
    w_zero: Peeked = None,
    *,
    group: int,
    auto_pad: AutoPad,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
) -> Tensor:
    kernel = windows.kernel_of(w, kernel_shape)
    axes = windows.sliding(x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    (x, x_zero), (w, w_zero) = _signed(x, x_zero), _signed(w, w_zero)
    x_zero, w_zero = x_zero.reshape(()), _spread(w_zero, x, 1)
    x = lax.pad(x, x_zero.astype(np.int8), [(0, 0, 0)] * 2 + [(*a.padding, 0) for a in axes])
    axes = [replace(axis, low=0, high=0) for axis in axes]
    convolve = partial(windows.convolve, axes=axes, group=group, preferred_element_type=np.int32)
    y = convolve(x, w)
    if not _is_zero(w_zero):
        sums = convolve(x, jnp.ones((group, *w.shape[1:]), np.int8))
        y -= jnp.repeat(sums, len(w) // group, 1) * w_zero
    if not _is_zero(x_zero):
        totals = along(w.reshape(len(w), -1).sum(1, np.int32), 1, x.ndim)
        y -= x_zero * (totals - w.size // len(w) * w_zero)
    return y


@rule("QLinearConv")
def _qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Peeked,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Peeked,
    y_scale: Tensor,
    y_zero: Peeked,
    bias: Tensor = None,
    *,
    group: int,
    auto_pad: AutoPad,
    kernel_shape: Sizes = None,
    strides: Sizes = None,
    dilations: Sizes = None,
    pads: Sizes = None,
) -> Tensor:
    window = {
        "kernel_shape": kernel_shape,
        "strides": strides,
        "dilations": dilations,
        "pads": pads,
    }
    total = _integer_conv(x, w, x_zero, w_zero, group=group, auto_pad=auto_pad, **window)
    scale = x_scale.reshape(()) * _spread(w_scale, total, 1)
    return _requantized(windows.biased(total, bias), scale, y_scale, y_zero)


def _between(function: Callable[..., Tensor], *given: Tensor) -> Tensor:
    """Each operand comes with its scale and zero point, and those of the result come last."""
    count = (len(given) - 1) // 3
    operands = (_dequantize(*given[3 * n : 3 * n + 3]) for n in range(count))
    scale, zero, *_ = *given[3 * count :], None
    zero = np.zeros((), given[0].dtype) if zero is None else zero
    return _quantize(function(*operands), scale, zero)


rule(MICROSOFT + "QLinearAdd")(lambda *given: _between(jnp.add, *given))
rule(MICROSOFT + "QLinearMul")(lambda *given: _between(jnp.multiply, *given))
rule(MICROSOFT + "QLinearSigmoid")(lambda *given: _between(lax.logistic, *given))
rule(MICROSOFT + "QLinearWhere")(lambda mask, *given: _between(partial(jnp.where, mask), *given))


@rule(MICROSOFT + "QLinearLeakyRelu")
def _qlinear_leaky_relu(*given: Tensor, alpha: float = 0.01) -> Tensor:
    return _between(partial(leaky_relu, alpha=alpha), *given)


@rule(MICROSOFT + "QLinearSoftmax")
def _qlinear_softmax(*given: Tensor, opset: int, axis: int = -1) -> Tensor:
    softmax = jax.nn.softmax if opset >= 13 else partial(reductions.on_rows, jax.nn.softmax)
    return _between(lambda x: softmax(x, axis), *given)


@rule(MICROSOFT + "QLinearConcat")
def _qlinear_concat(scale: Tensor, zero: Tensor, *given: Tensor, axis: int) -> Tensor:
    return _between(lambda *xs: jnp.concatenate(xs, axis), *given, scale, zero)


@rule(MICROSOFT + "QLinearGlobalAveragePool")
def _qlinear_global_average_pool(*given: Tensor, channels_last: Literal[0] = 0) -> Tensor:
    return _between(reductions.global_average_pool, *given)


@rule(MICROSOFT + "QLinearAveragePool")
def _qlinear_average_pool(
    *given: Tensor,
    kernel_shape: list[int],
    auto_pad: AutoPad = "NOTSET",
    strides: Sizes = None,
    pads: Sizes = None,
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    channels_last: Literal[0] = 0,
) -> Tensor:
    pool = partial(windows.average_pool, kernel_shape=kernel_shape, strides=strides, pads=pads)
    pool = partial(
        pool, auto_pad=auto_pad, ceil_mode=ceil_mode, count_include_pad=count_include_pad
    )
    return _between(pool, *given)
