"""Matrix products, convolutions and attention."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ttc.runtime.errors import UnsupportedError
from ttc.torch._rules.pointwise import converted
from ttc.torch._rules.reductions import safe_softmax
from ttc.torch._rules.registry import Call, each, gradients, rule, widened


def _product(out: Call, multiply: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    """With the matrix unit's 11 bits, enough relus would flip to put a gradient 5% off.

    A product that decides them is therefore three, of the operands' leading bits and the rest.
    """
    if not (out.is_decisive and x.dtype == y.dtype == jnp.float32):
        return multiply(x, y)
    leading, other = (lax.reduce_precision(each, 8, 7) for each in (x, y))
    return multiply(leading, other) + multiply(leading, y - other) + multiply(x - leading, y)


@rule("mm bmm mv dot _int_mm")
def _matmul(out: Call, x: Any, y: Any) -> Any:
    return _product(out, partial(jnp.matmul, preferred_element_type=out.dtype), x, y)


def _added(out: Call, bias: Any, product: Any, beta: Any, alpha: Any) -> Any:
    product = product if alpha == 1 else product * converted(alpha, widened(product).dtype)
    if beta == 0:
        return jnp.broadcast_to(product, out.shape)
    return product + (bias if beta == 1 else bias * converted(beta, widened(bias).dtype))


@rule("addmm baddbmm")
def _addmm(out: Call, bias: Any, x: Any, y: Any, beta: Any, alpha: Any) -> Any:
    return _added(out, bias, _matmul(out, x, y), beta, alpha)


@rule("addbmm")
def _addbmm(out: Call, bias: Any, x: Any, y: Any, beta: Any, alpha: Any) -> Any:
    return _added(out, bias, jnp.einsum("bik,bkj->ij", x, y), beta, alpha)


@rule("_trilinear")
def _trilinear(out: Call, x: Any, y: Any, z: Any, *dims: Any) -> Any:
    *lacking, summed, _ = dims
    axes = range(x.ndim + len(lacking[0]))
    own = [
        [n for n in axes if n not in [m % len(axes) for m in some]] for some in (*lacking, summed)
    ]
    return jnp.einsum(x, own[0], y, own[1], z, own[2], own[3])


@rule("_grouped_mm transformers::grouped_mm_fallback")
def _grouped_mm(out: Call, x: Any, y: Any, ends: Any, bias: Any = None, _: Any = None) -> Any:
    if bias is not None:
        raise UnsupportedError("it takes no bias")
    if x.ndim == y.ndim == 3:
        return x @ y
    sizes = jnp.diff(ends, prepend=0)
    if x.ndim == y.ndim == 2:
        numbers = lax.RaggedDotDimensionNumbers((([1], [0]), ([], [])), [1], [])
        return lax.ragged_dot_general(x, y, sizes, numbers)
    return lax.ragged_dot(x, y, sizes) if x.ndim == 2 else lax.ragged_dot(y.T, x.mT, sizes).T


@rule("transformers::grouped_mm_fallback_backward")
def _grouped_mm_backward(out: Call, x: Any, y: Any, ends: Any, gradient: Any) -> Any:
    return _grouped_mm(out, gradient, y.mT, ends), _grouped_mm(out, x.T, gradient, ends)


def _convolve(
    x: Any,
    weight: Any,
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    extra: Sequence[int],
    groups: int,
) -> Any:
    rank = weight.ndim - 2
    strides, padding, dilation = (each(sizes, rank) for sizes in (strides, padding, dilation))
    convolve = partial(lax.conv_general_dilated, rhs_dilation=dilation, feature_group_count=groups)
    if not transposed:
        return convolve(x, weight, strides, [(size, size) for size in padding])
    kernel = weight.shape[2:]
    weight = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    weight = jnp.flip(weight.reshape(-1, *weight.shape[2:]), tuple(range(2, weight.ndim - 1)))
    edges = (d * (k - 1) - p for d, k, p in zip(dilation, kernel, padding, strict=True))
    pairs = [(edge, edge + more) for edge, more in zip(edges, each(extra, rank), strict=True)]
    return convolve(x, weight, [1] * rank, pairs, lhs_dilation=strides)


@rule("convolution")
def _convolution(out: Call, x: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    result = _product(out, lambda a, b: _convolve(a, b, *settings), x, weight)
    return result if bias is None else result + bias[(..., *[None] * (weight.ndim - 2))]


@rule("convolution_backward")
def _convolution_backward(out: Call, gradient: Any, x: Any, weight: Any, *rest: Any) -> Any:
    _, *settings, _ = rest
    return (
        lambda: gradients(lambda own: _convolve(own, weight, *settings), gradient, x)[0],
        lambda: gradients(lambda own: _convolve(x, own, *settings), gradient, weight)[0],
        lambda: widened(gradient).sum((0, *range(2, gradient.ndim))),
    )


def _grouped(x: Any, key: Any) -> Any:
    """With the heads that share a key in a dimension of their own."""
    return x.reshape(x.shape[0], key.shape[1], -1, *x.shape[2:])


def _scores(query: Any, key: Any, is_causal: bool, mask: Any, scale: float) -> Any:
    """In f32 or better. PyTorch's kernels round their softmax to the type of the values."""
    wide = widened(query).dtype
    scores = jnp.einsum("bhgqd,bhkd->bhgqk", _grouped(query, key), key, preferred_element_type=wide)
    scores = scores.reshape(*query.shape[:3], -1) * scale
    if is_causal:
        scores = jnp.where(jnp.tri(query.shape[2], key.shape[2], dtype=bool), scores, -jnp.inf)
    return scores if mask is None else scores + mask


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(out: Call, query: Any, key: Any, value: Any, *settings: Any) -> Any:
    _, is_causal, mask, scale = settings
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = _scores(query, key, is_causal, mask, scale)
    weights = _grouped(safe_softmax(scores).astype(value.dtype), key)
    result = jnp.einsum("bhgqk,bhkd->bhgqd", weights, value).reshape(out.shape)
    return result, lambda: jnp.where(jnp.isneginf(scores).all(-1), 0, jax.nn.logsumexp(scores, -1))


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    out: Call, gradient: Any, query: Any, key: Any, value: Any, *settings: Any
) -> Any:
    *_, is_causal, mask, scale = settings
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    weights = _grouped(safe_softmax(_scores(query, key, is_causal, mask, scale)), key)
    gradient, wide = _grouped(gradient, key), weights.dtype
    of_weights = jnp.einsum("bhgqd,bhkd->bhgqk", gradient, value, preferred_element_type=wide)
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
    of_scores = (of_scores * scale).astype(query.dtype)
    return (
        jnp.einsum("bhgqk,bhkd->bhgqd", of_scores, key).reshape(query.shape),
        jnp.einsum("bhgqk,bhgqd->bhkd", of_scores, _grouped(query, key)),
        jnp.einsum("bhgqk,bhgqd->bhkd", weights.astype(value.dtype), gradient),
    )
