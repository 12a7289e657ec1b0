"""Writing to KV caches.

A cache is [users, heads, length, head size]. One in pages is [pages, heads, page length, head
size], and a table of [users, pages] says which of them make up each user's.
"""

from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp

from ttc.nn._calls import checked, require
from ttc.nn._defining import Array, define
from ttc.nn._formats import DataType, Layout
from ttc.nn._tensor import TRACING, Tensor


def positions_of(numbers: Any, tensor: Tensor | None, beside: Tensor) -> Any:
    """As a tensor, so that one program serves every token."""
    if isinstance(numbers, Sequence) and not numbers:
        numbers = None
    require(numbers is None or tensor is None, "give the positions as numbers or as a tensor")
    if numbers is None or TRACING.get():
        return tensor if numbers is None else numbers
    return Tensor(numbers, DataType.INT32, beside._on_device, Layout.TILE)


def vector(positions: Any, users: int) -> Array:
    require(positions is not None, "the positions are missing")
    flat = jnp.asarray(positions).astype(jnp.int32).reshape(-1)
    require(len(flat) >= users, f"{users} users need as many positions, not {len(flat)}")
    return flat[:users]


def _update_pages(cache: Array, input: Array, positions: Any, table: Array | None) -> Array:
    count, heads, length, size = cache.shape
    fits = input.ndim == 4 and len(input) == 1 and input.shape[2] >= heads
    require(fits and input.shape[3] == size, f"the input must be [1, users, {heads}, {size}]")
    users = input.shape[1]
    at, pages = vector(positions, users), jnp.arange(users)
    is_idle = at < 0
    if table is None:
        require(users == count, f"the cache has {count} users, and the input {users}")
    else:
        require(table.ndim == 2 and len(table) >= users, f"the page table needs {users} rows")
        is_idle |= at >= table.shape[1] * length
        pages, at = table.astype(jnp.int32).at[pages, at // length].get(mode="clip"), at % length
    rows = input[0, :, :heads].astype(cache.dtype)
    return cache.at[jnp.where(is_idle, count, pages), :, at].set(rows, mode="drop")


def _fill_pages(cache: Array, input: Array, table: Array, user: Any) -> Array:
    _, heads, length, size = cache.shape
    fits = input.ndim == 4 and input.shape == (1, heads, input.shape[2], size)
    require(fits, f"the input must be [1, {heads}, length, {size}], not {list(input.shape)}")
    whole, rest = divmod(input.shape[2], length)
    require(whole + bool(rest) <= table.shape[1], "the page table has too few pages for the input")
    pages = table.astype(jnp.int32).at[vector(user, 1)[0]].get(mode="clip")
    values = input[0].astype(cache.dtype)
    if whole:
        blocks = values[:, : whole * length].reshape(heads, whole, length, size).swapaxes(0, 1)
        cache = cache.at[pages[:whole]].set(blocks, mode="drop")
    if rest:
        cache = cache.at[pages[whole], :, :rest].set(values[:, -rest:], mode="drop")
    return cache


_update_pages_op = define("paged_update_cache", _update_pages, widens=False, in_place=True)


_fill_pages_op = define("paged_fill_cache", _fill_pages, widens=False, in_place=True)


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
    positions = positions_of(update_idxs, update_idxs_tensor, cache_tensor)
    return _update_pages_op(cache_tensor, input_tensor, positions, page_table)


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
    user = positions_of(number, batch_idx_tensor, cache_tensor)
    return _fill_pages_op(cache_tensor, input_tensor, page_table, user)


def position(index: int | Tensor, tensor: Tensor, axis: int, name: str) -> int | Tensor:
    """One index along an axis of `tensor`, which may be a tensor already."""
    require(tensor.shape.rank >= 2, "expected a matrix")
    if isinstance(index, Tensor):
        require(
            index.logical_volume() == 1 and "int32" in index.dtype.value, f"{name} is one int32"
        )
        return index
    size = tensor.shape[axis]
    require(
        hasattr(index, "__index__") and 0 <= index < size,
        f"{name} must be from 0 to {size - 1}, not {index!r}",
    )
    return cast(int | Tensor, positions_of(index, None, tensor))


def scalar(index: Any) -> Any:
    return index.reshape(()).astype("int32") if isinstance(index, jax.Array) else int(index)


def _fill(cache: Array, input: Array, user: Any, start: int) -> Array:
    _, heads, length, size = cache.shape
    fits = input.ndim == 4 and input.shape == (1, heads, input.shape[2], size)
    require(fits, f"the input must be [1, {heads}, length, {size}], not {list(input.shape)}")
    require(0 <= start <= length - input.shape[2], f"the cache has room for {length} tokens")
    return jax.lax.dynamic_update_slice(
        cache, input.astype(cache.dtype), (scalar(user), 0, start, 0)
    )


def _update(cache: Array, input: Array, token: Any, offset: int) -> Array:
    users, heads, _, size = cache.shape
    fits = input.ndim == 4 and input.shape == (1, heads, input.shape[2], size)
    require(fits, f"the input must be [1, {heads}, users, {size}], not {list(input.shape)}")
    require(0 <= offset <= input.shape[2] - users, f"the input must have {offset} + {users} users")
    rows = input[:, :, offset : offset + users].swapaxes(0, 2).astype(cache.dtype)
    return jax.lax.dynamic_update_slice(cache, rows, (0, 0, scalar(token), 0))


_fill_op = define("fill_cache_for_user_", _fill, widens=False, in_place=True)


_update_op = define("update_cache_for_token_", _update, widens=False, in_place=True)


@checked()
def fill_cache_for_user_(
    cache: Tensor, input: Tensor, batch_index: int, *, update_idx: int = 0
) -> Any:
    return _fill_op(cache, input, position(batch_index, cache, 0, "batch_index"), update_idx)


@checked("compute_kernel_config")
def update_cache_for_token_(
    cache: Tensor,
    input: Tensor,
    update_index: int | Tensor,
    batch_offset: int = 0,
) -> Any:
    token = position(update_index, cache, -2, "update_index")
    return _update_op(cache, input, token, batch_offset)


@checked()
def fill_cache(cache_tensor: Tensor, input_tensor: Tensor, batch_idx: int, **options: Any) -> Any:
    return fill_cache_for_user_(cache_tensor, input_tensor, batch_idx, **options)


@checked()
def update_cache(cache: Tensor, input: Tensor, update_idx: int | Tensor, **options: Any) -> Any:
    return update_cache_for_token_(cache, input, update_idx, **options)
