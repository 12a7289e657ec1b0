"""Attention: of whole prompts, of their chunks and of one token, over plain or paged caches.

In latent attention the values are the first `head_dim_v` columns of the keys.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import jax
import jax.numpy as jnp

from ttc.nn._algebra import product
from ttc.nn._caches import positions_of, vector
from ttc.nn._calls import checked, require
from ttc.nn._defining import Array, define
from ttc.nn._tensor import Tensor

SparseKVFormat = Enum("SparseKVFormat", "BF16")
_PRODUCTS: dict[str, Any] = {"widens": False, "multiplies": True}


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


def _unpaged(cache: Array, table: Array | None, users: int) -> Array:
    require(cache.ndim == 4, f"a cache has four dimensions, not {list(cache.shape)}")
    if table is None:
        require(len(cache) == users, f"the cache has {len(cache)} users, and the queries {users}")
        return cache
    require(table.ndim == 2 and len(table) >= users, f"the page table needs {users} rows")
    pages = cache.at[table[:users].astype(jnp.int32)].get(mode="clip")
    return pages.swapaxes(1, 2).reshape(users, cache.shape[1], -1, cache.shape[3])


def _operands(k: Array, v: Array | int, table: Array | None, users: int) -> tuple[Array, Array]:
    """`v` may be `head_dim_v`."""
    k = _unpaged(k, table, users)
    return k, k[..., :v] if isinstance(v, int) else _unpaged(v, table, users)


def _attend(
    q: Array, k: Array, v: Array, scale: float | None, mask: Any, seen: Any, sink: Any
) -> Array:
    """A key is hidden where `seen` is false. A sink is one more score, of a value of zeros."""
    require(q.shape[1] % k.shape[1] == 0, "the key heads must divide the query heads")
    k, v = (jnp.repeat(t, q.shape[1] // t.shape[1], 1) for t in (k, v))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = product("bhqd,bhkd->bhqk", q, k) * scale
    scores = scores if mask is None else scores + mask
    scores = scores if seen is None else jnp.where(seen, scores, -jnp.inf)
    result = product("bhqk,bhkd->bhqd", jax.nn.softmax(scores).astype(v.dtype), v)
    if sink is None:
        return result
    return result * jax.nn.sigmoid(jax.nn.logsumexp(scores, -1, keepdims=True) - sink * scale)


def _causal(age: Array, window: int | None) -> Array:
    return (age >= 0) & (age < window) if window else age >= 0


def _prefill(
    input_tensor_q: Array,
    input_tensor_k: Array,
    input_tensor_v: Array,
    attn_mask: Array | None = None,
    is_causal: bool = True,
    scale: float | None = None,
    sliding_window_size: int | None = None,
    attention_sink: Array | None = None,
) -> Array:
    """All are [batch, heads, length, head size]. Several query heads may share a key head."""
    q, k, window = input_tensor_q, input_tensor_k, sliding_window_size
    require(q.ndim == k.ndim == 4, "expected [batch, heads, length, head size]")
    require(not is_causal or attn_mask is None, "attn_mask needs is_causal=False")
    require(not is_causal or q.shape[2] == k.shape[2], "is_causal needs as many keys as queries")
    age = jnp.arange(q.shape[2])[:, None] - jnp.arange(k.shape[2])
    seen = _causal(age, window) if is_causal else abs(age) <= window // 2 if window else None
    k, v = _operands(k, input_tensor_v, None, len(k))
    return _attend(q, k, v, scale, attn_mask, seen, attention_sink)


def _joint(
    q: Array,
    k: Array,
    v: Array,
    joint_q: Array,
    joint_k: Array,
    joint_v: Array,
    joint_strategy: str,
    scale: float | None = None,
) -> tuple[Array, ...]:
    require(joint_strategy == "rear", f"joint_strategy is rear, not {joint_strategy!r}")
    k, v = jnp.concatenate([k, joint_k], 2), jnp.concatenate([v, joint_v], 2)
    return tuple(_attend(each, k, v, scale, None, None, None) for each in (q, joint_q))


def _chunk(
    q: Array,
    k: Array,
    v: Array | int,
    table: Array,
    start: Any,
    scale: float | None = None,
    sliding_window_size: int | None = None,
    attention_sink: Array | None = None,
) -> Array:
    k, v = _operands(k, v, table, len(q))
    age = vector(start, 1)[0] + jnp.arange(q.shape[2])[:, None] - jnp.arange(k.shape[2])
    return _attend(q, k, v, scale, None, _causal(age, sliding_window_size), attention_sink)


def _decode(
    q: Array,
    k: Array,
    v: Array | int,
    table: Array | None,
    positions: Any,
    is_causal: bool = True,
    attn_mask: Array | None = None,
    scale: float | None = None,
    sliding_window_size: int | None = None,
    attention_sink: Array | None = None,
) -> Array:
    """The heads that share a key head are the rows of one matrix of queries."""
    require(q.ndim == 4 and len(q) == 1, "the queries must be [1, users, heads, head size]")
    require(not is_causal or attn_mask is None, "attn_mask needs is_causal=False")
    _, users, heads, size = q.shape
    k, v = _operands(k, v, table, users)
    _, groups, length, _ = k.shape
    require(heads % groups == 0, "the key heads must divide the query heads")
    mask = seen = sink = None
    if attn_mask is not None:
        mask = jnp.broadcast_to(attn_mask[..., :heads, :], (users, 1, heads, length))
        mask = mask.reshape(users, groups, -1, length)
    if is_causal or sliding_window_size:
        # A user at -1 is idle, and any finite result will do.
        age = jnp.maximum(vector(positions, users), 0)[:, None, None, None] - jnp.arange(length)
        seen = _causal(age, sliding_window_size)
    if attention_sink is not None:
        sink = attention_sink[:heads, 0].reshape(groups, -1, 1)
    result = _attend(q.reshape(users, groups, -1, size), k, v, scale, mask, seen, sink)
    return result.reshape(1, users, heads, -1)


def _sparse(
    q: Array,
    kv: Array,
    indices: Array,
    v_dim: int,
    kv_format: SparseKVFormat,
    scale: float | None = None,
    cache_batch_idx: int | None = None,
    attention_sink: Array | None = None,
) -> Array:
    """Latent attention of each token to the rows that it lists. All bits set is no row."""
    require(isinstance(kv_format, SparseKVFormat), f"{kv_format!r} is no SparseKVFormat")
    require(q.ndim == 4 and len(q) == 1, "the queries must be [1, heads, length, head size]")
    require(indices.shape[:-1] == (1, 1, q.shape[2]), "the indices must be [1, 1, length, k]")
    require(kv.ndim == 4 and kv.shape[1] == 1, "the cache must be [users, 1, length, head size]")
    require(cache_batch_idx is not None or len(kv) == 1, "several users need cache_batch_idx")
    require(0 <= (user := cache_batch_idx or 0) < len(kv), f"the cache has no user {user}")
    require(0 < v_dim <= kv.shape[3], f"v_dim must be from 1 to {kv.shape[3]}")
    rows = indices[0, 0, :, None].astype(jnp.int32)
    k = kv[user, 0].at[rows].get(mode="clip")
    sink = None if attention_sink is None else attention_sink.reshape(-1, 1)
    seen = rows[:, None] != -1
    result = _attend(q.transpose(2, 0, 1, 3), k, k[..., :v_dim], scale, None, seen, sink)
    return result.transpose(1, 2, 0, 3)


sparse_sdpa = define("sparse_sdpa", _sparse, hints=("k_chunk_size",), **_PRODUCTS)
scaled_dot_product_attention = define("scaled_dot_product_attention", _prefill, **_PRODUCTS)
flash_mla_prefill = define("flash_mla_prefill", _prefill, **_PRODUCTS)
joint_scaled_dot_product_attention = define(
    "joint_scaled_dot_product_attention", _joint, **_PRODUCTS
)
_decode_op = define("attention_decode", _decode, **_PRODUCTS)
_chunk_op = define("chunked_attention", _chunk, **_PRODUCTS)


@checked()
def scaled_dot_product_attention_decode(
    input_tensor_q: Tensor,
    input_tensor_k: Tensor,
    input_tensor_v: Tensor,
    *,
    cur_pos: Sequence[int] | None = None,
    cur_pos_tensor: Tensor | None = None,
    **options: Any,
) -> Any:
    """One query for each user and head, which sees the keys up to its user's position."""
    positions = positions_of(cur_pos, cur_pos_tensor, input_tensor_q)
    return _decode_op(input_tensor_q, input_tensor_k, input_tensor_v, None, positions, **options)


@checked()
def paged_scaled_dot_product_attention_decode(
    input_tensor_q: Tensor,
    input_tensor_k: Tensor,
    input_tensor_v: Tensor,
    page_table_tensor: Tensor,
    *,
    cur_pos_tensor: Tensor | None = None,
    **options: Any,
) -> Any:
    operands = input_tensor_q, input_tensor_k, input_tensor_v, page_table_tensor
    return _decode_op(*operands, cur_pos_tensor, **options)


@checked()
def chunked_scaled_dot_product_attention(
    input_tensor_q: Tensor,
    input_tensor_k: Tensor,
    input_tensor_v: Tensor,
    page_table_tensor: Tensor,
    chunk_start_idx: int | None = None,
    *,
    chunk_start_idx_tensor: Tensor | None = None,
    **options: Any,
) -> Any:
    """Causal attention of a part of a prompt, over pages that hold all of it so far."""
    start = positions_of(chunk_start_idx, chunk_start_idx_tensor, input_tensor_q)
    operands = input_tensor_q, input_tensor_k, input_tensor_v, page_table_tensor
    return _chunk_op(*operands, start, **options)


@checked()
def chunked_flash_mla_prefill(
    input_tensor_q: Tensor,
    input_tensor_k: Tensor,
    head_dim_v: int,
    page_table_tensor: Tensor,
    chunk_start_idx: int,
    **options: Any,
) -> Any:
    start = positions_of(chunk_start_idx, None, input_tensor_q)
    operands = input_tensor_q, input_tensor_k, head_dim_v, page_table_tensor
    return _chunk_op(*operands, start, **options)


@checked()
def paged_flash_multi_latent_attention_decode(
    input_tensor_q: Tensor,
    input_tensor_k: Tensor,
    input_tensor_v: Tensor | None = None,
    head_dim_v: int = 0,
    page_table_tensor: Tensor | None = None,
    *,
    cur_pos: Sequence[int] | None = None,
    cur_pos_tensor: Tensor | None = None,
    **options: Any,
) -> Any:
    positions = positions_of(cur_pos, cur_pos_tensor, input_tensor_q)
    values = head_dim_v if input_tensor_v is None else input_tensor_v
    operands = input_tensor_q, input_tensor_k, values, page_table_tensor
    return _decode_op(*operands, positions, **options)


@checked()
def flash_multi_latent_attention_decode(*operands: Any, **options: Any) -> Any:
    return paged_flash_multi_latent_attention_decode(*operands, **options)
