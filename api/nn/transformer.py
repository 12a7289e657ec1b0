"""TT-NN's `transformer` namespace."""

from typing import Any

import jax
import jax.numpy as jnp

from ttc.nn._algebra import product
from ttc.nn._calls import checked, refusing, require
from ttc.nn._decoding import (
    chunked_scaled_dot_product_attention,
    paged_scaled_dot_product_attention_decode,
    scaled_dot_product_attention_decode,
)
from ttc.nn._defining import Array, define, op
from ttc.nn._tensor import Tensor
from ttc.nn.kv_cache import position, scalar

__all__ = [
    "attention_softmax",
    "attention_softmax_",
    "chunked_scaled_dot_product_attention",
    "concatenate_heads",
    "paged_scaled_dot_product_attention_decode",
    "rotary_embedding",
    "scaled_dot_product_attention",
    "scaled_dot_product_attention_decode",
    "split_query_key_value_and_split_heads",
]
__getattr__ = refusing("ttnn.transformer")


@op(widens=False)
def split_query_key_value_and_split_heads(
    input_tensor: Array,
    kv_input_tensor: Array | None = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_key: bool = True,
) -> tuple[Array, Array, Array]:
    """From [batch, length, all heads' values] to [batch, heads, length, head size], thrice."""
    x, shared = input_tensor, num_kv_heads or num_heads
    require(x.ndim == 3, f"expected [batch, length, width], not {list(x.shape)}")
    width = x.shape[-1] + (0 if kv_input_tensor is None else kv_input_tensor.shape[-1])
    size, spare = divmod(width, num_heads + 2 * shared)
    require(not spare, f"{width} values do not make {num_heads} + 2 * {shared} heads")
    query, rest = (
        jnp.split(x, [num_heads * size], -1) if kv_input_tensor is None else (x, kv_input_tensor)
    )
    q, k, v = (
        t.reshape(*x.shape[:2], -1, size).swapaxes(1, 2) for t in (query, *jnp.split(rest, 2, -1))
    )
    return q, k.mT if transpose_key else k, v


@op(widens=False)
def concatenate_heads(input_tensor: Array) -> Array:
    batch, heads, length, size = input_tensor.shape
    return input_tensor.swapaxes(1, 2).reshape(batch, length, heads * size)


def _attention_softmax(
    tensor: Array,
    head_size: int | None = None,
    attention_mask: Array | None = None,
    causal_mask: bool = False,
) -> Array:
    """`causal_mask` only says that `attention_mask` has a row for each query."""
    require(attention_mask is not None or not causal_mask, "causal_mask needs an attention_mask")
    scores = tensor if head_size is None else tensor * head_size**-0.5
    return jax.nn.softmax(scores if attention_mask is None else scores + attention_mask)


attention_softmax = define("attention_softmax", _attention_softmax)
attention_softmax_ = define("attention_softmax_", _attention_softmax, in_place=True)


@op(widens=False, multiplies=True)
def scaled_dot_product_attention(
    input_tensor_q: Array,
    input_tensor_k: Array,
    input_tensor_v: Array,
    attn_mask: Array | None = None,
    is_causal: bool = True,
    scale: float | None = None,
    sliding_window_size: int | None = None,
) -> Array:
    """All are [batch, heads, length, head size]. Several query heads may share a key head."""
    q, k, v = input_tensor_q, input_tensor_k, input_tensor_v
    require(q.ndim == k.ndim == v.ndim == 4, "expected [batch, heads, length, head size]")
    require(not is_causal or attn_mask is None, "attn_mask needs is_causal=False")
    require(not is_causal or q.shape[2] == k.shape[2], "is_causal needs as many keys as queries")
    require(q.shape[1] % k.shape[1] == 0, "the key heads must divide the query heads")
    k, v = (jnp.repeat(t, q.shape[1] // t.shape[1], 1) for t in (k, v))
    scores = product("bhqd,bhkd->bhqk", q, k) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores += attn_mask
    age = jnp.arange(q.shape[2])[:, None] - jnp.arange(k.shape[2])
    if is_causal:
        scores = jnp.where(age >= 0, scores, -jnp.inf)
    if window := sliding_window_size:
        scores = jnp.where(age < window if is_causal else abs(age) <= window // 2, scores, -jnp.inf)
    return product("bhqk,bhkd->bhqd", jax.nn.softmax(scores).astype(v.dtype), v)


def _rotate(x: Array, cos_cache: Array, sin_cache: Array, row: Any = None) -> Array:
    rows, size = x.shape[-2:]
    tables = [cache.reshape(cache.shape[-2:]) for cache in (cos_cache, sin_cache)]
    require(all(t.shape[1] == size for t in tables), f"the caches must be {size} wide")
    require(row is not None or rows <= len(tables[0]), f"the caches must have {rows} rows")
    cos, sin = (
        t[:rows] if row is None else jax.lax.dynamic_slice_in_dim(t, scalar(row), 1) for t in tables
    )
    first, second = jnp.split(x, 2, -1)
    return x * cos + jnp.concatenate([-second, first], -1) * sin


_rotary = define("rotary_embedding", _rotate)


@checked()
def rotary_embedding(
    input_tensor: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    token_index: int | None = None,
    **options: Any,
) -> Any:
    """Each row turns by the caches' row of its own number, or all by that of `token_index`."""
    row = None if token_index is None else position(token_index, cos_cache, -2, "token_index")
    return _rotary(input_tensor, cos_cache, sin_cache, row, **options)
