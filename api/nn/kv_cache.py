"""TT-NN's `kv_cache` namespace. It updates caches of [users, heads, length, head size]."""

from typing import Any

import jax

from ttc.nn._calls import checked, refusing, require
from ttc.nn._defining import Array, define
from ttc.nn._formats import DataType, Layout
from ttc.nn._tensor import TRACING, Tensor

__all__ = ["fill_cache_for_user_", "update_cache_for_token_"]
__getattr__ = refusing("ttnn.kv_cache")


def position(index: int | Tensor, tensor: Tensor, axis: int, name: str) -> int | Tensor:
    """An index as a tensor, so that one program serves every token. It may be one already."""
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
    return index if TRACING.get() else Tensor(index, DataType.INT32, tensor._on_device, Layout.TILE)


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
