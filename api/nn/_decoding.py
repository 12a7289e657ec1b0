"""Attention over a KV cache, and caches in pages.

A cache is [users, heads, length, head size]. One in pages is [pages, heads, page length, head
size], and a table of [users, pages] says which of them make up each user's.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ttc.nn._algebra import product
from ttc.nn._calls import checked, require
from ttc.nn._defining import Array, define
from ttc.nn._formats import DataType, Layout
from ttc.nn._tensor import TRACING, Tensor


def _positions(numbers: Any, tensor: Tensor | None, beside: Tensor) -> Any:
    """As a tensor, so that one program serves every token."""
    if isinstance(numbers, Sequence) and not numbers:
        numbers = None
    require(numbers is None or tensor is None, "give the positions as numbers or as a tensor")
    if numbers is None or TRACING.get():
        return tensor if numbers is None else numbers
    return Tensor(numbers, DataType.INT32, beside._on_device, Layout.TILE)


def _vector(positions: Any, users: int) -> Array:
    require(positions is not None, "the positions are missing")
    vector = jnp.asarray(positions).astype(jnp.int32).reshape(-1)
    require(len(vector) >= users, f"{users} users need as many positions, not {len(vector)}")
    return vector[:users]


def _unpaged(cache: Array, table: Array | None, users: int) -> Array:
    require(cache.ndim == 4, f"a cache has four dimensions, not {list(cache.shape)}")
    if table is None:
        require(len(cache) == users, f"the cache has {len(cache)} users, and the queries {users}")
        return cache
    require(table.ndim == 2 and len(table) >= users, f"the page table needs {users} rows")
    pages = cache.at[table[:users].astype(jnp.int32)].get(mode="clip")
    return pages.swapaxes(1, 2).reshape(users, cache.shape[1], -1, cache.shape[3])


def _attend(q: Array, k: Array, v: Array, scale: float | None, mask: Any, seen: Any) -> Array:
    """`q` and `mask` are [users, key heads, rows, ...]. A key is hidden where `seen` is false."""
    scores = product("bhqd,bhkd->bhqk", q, k) * (q.shape[-1] ** -0.5 if scale is None else scale)
    scores = scores if mask is None else scores + mask
    scores = scores if seen is None else jnp.where(seen, scores, -jnp.inf)
    return product("bhqk,bhkd->bhqd", jax.nn.softmax(scores).astype(v.dtype), v)


def _decode(
    q: Array,
    k: Array,
    v: Array,
    table: Array | None,
    positions: Any,
    is_causal: bool = True,
    attn_mask: Array | None = None,
    scale: float | None = None,
    sliding_window_size: int | None = None,
) -> Array:
    require(q.ndim == 4 and len(q) == 1, "the queries must be [1, users, heads, head size]")
    require(not is_causal or attn_mask is None, "attn_mask needs is_causal=False")
    _, users, heads, size = q.shape
    k, v = _unpaged(k, table, users), _unpaged(v, table, users)
    _, groups, length, _ = k.shape
    require(heads % groups == 0, "the key heads must divide the query heads")
    mask = seen = None
    if attn_mask is not None:
        mask = jnp.broadcast_to(attn_mask[..., :heads, :], (users, 1, heads, length))
        mask = mask.reshape(users, groups, -1, length)
    if is_causal or sliding_window_size:
        # A user at -1 is idle, and any finite result will do.
        age = jnp.maximum(_vector(positions, users), 0)[:, None, None, None] - jnp.arange(length)
        seen = (age >= 0) & (age < sliding_window_size) if sliding_window_size else age >= 0
    result = _attend(q.reshape(users, groups, -1, size), k, v, scale, mask, seen)
    return result.reshape(1, users, heads, -1)


def _chunk(
    q: Array, k: Array, v: Array, table: Array, start: Any, scale: float | None = None
) -> Array:
    users, heads, rows, _ = q.shape
    k, v = _unpaged(k, table, users), _unpaged(v, table, users)
    require(heads % k.shape[1] == 0, "the key heads must divide the query heads")
    k, v = (jnp.repeat(t, heads // t.shape[1], 1) for t in (k, v))
    seen = _vector(start, 1)[0] + jnp.arange(rows)[:, None] >= jnp.arange(k.shape[2])
    return _attend(q, k, v, scale, None, seen)


def _update(cache: Array, input: Array, positions: Any, table: Array | None) -> Array:
    count, heads, length, size = cache.shape
    fits = input.ndim == 4 and len(input) == 1 and input.shape[2] >= heads
    require(fits and input.shape[3] == size, f"the input must be [1, users, {heads}, {size}]")
    users = input.shape[1]
    at, pages = _vector(positions, users), jnp.arange(users)
    is_idle = at < 0
    if table is None:
        require(users == count, f"the cache has {count} users, and the input {users}")
    else:
        require(table.ndim == 2 and len(table) >= users, f"the page table needs {users} rows")
        is_idle |= at >= table.shape[1] * length
        pages, at = table.astype(jnp.int32).at[pages, at // length].get(mode="clip"), at % length
    rows = input[0, :, :heads].astype(cache.dtype)
    return cache.at[jnp.where(is_idle, count, pages), :, at].set(rows, mode="drop")


def _fill(cache: Array, input: Array, table: Array, user: Any) -> Array:
    _, heads, length, size = cache.shape
    fits = input.ndim == 4 and input.shape == (1, heads, input.shape[2], size)
    require(fits, f"the input must be [1, {heads}, length, {size}], not {list(input.shape)}")
    whole, rest = divmod(input.shape[2], length)
    require(whole + bool(rest) <= table.shape[1], "the page table has too few pages for the input")
    pages = table.astype(jnp.int32).at[_vector(user, 1)[0]].get(mode="clip")
    values = input[0].astype(cache.dtype)
    if whole:
        blocks = values[:, : whole * length].reshape(heads, whole, length, size).swapaxes(0, 1)
        cache = cache.at[pages[:whole]].set(blocks, mode="drop")
    if rest:
        cache = cache.at[pages[whole], :, :rest].set(values[:, -rest:], mode="drop")
    return cache


_PRODUCTS: dict[str, Any] = {"widens": False, "multiplies": True}
_decode_op = define("attention_decode", _decode, **_PRODUCTS)
_chunk_op = define("chunked_attention", _chunk, **_PRODUCTS)
_update_op = define("paged_update_cache", _update, widens=False, in_place=True)
_fill_op = define("paged_fill_cache", _fill, widens=False, in_place=True)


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
    positions = _positions(cur_pos, cur_pos_tensor, input_tensor_q)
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
    start = _positions(chunk_start_idx, chunk_start_idx_tensor, input_tensor_q)
    operands = input_tensor_q, input_tensor_k, input_tensor_v, page_table_tensor
    return _chunk_op(*operands, start, **options)


@checked("compute_kernel_config")
def paged_update_cache(
    cache_tensor: Tensor,
    input_tensor: Tensor,
    *,
    update_idxs: Sequence[int] | None = None,
    update_idxs_tensor: Tensor | None = None,
    page_table: Tensor | None = None,
) -> Any:
    """Write one token for each user, at a position of its own. One at -1 is left out."""
    positions = _positions(update_idxs, update_idxs_tensor, cache_tensor)
    return _update_op(cache_tensor, input_tensor, positions, page_table)


@checked("compute_kernel_config")
def paged_fill_cache(
    cache_tensor: Tensor,
    input_tensor: Tensor,
    page_table: Tensor,
    *,
    batch_idx: int = 0,
    batch_idx_tensor: Tensor | None = None,
) -> Any:
    users = page_table.shape[0]
    require(0 <= batch_idx < users, f"batch_idx must be from 0 to {users - 1}, not {batch_idx}")
    number = batch_idx if batch_idx_tensor is None else None
    user = _positions(number, batch_idx_tensor, cache_tensor)
    return _fill_op(cache_tensor, input_tensor, page_table, user)
