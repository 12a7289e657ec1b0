"""Rotary embeddings."""

from typing import Any

import jax
import jax.numpy as jnp

from ttc.hardware.formats import TILE
from ttc.nn._algebra import product
from ttc.nn._caches import position, scalar
from ttc.nn._calls import checked, require
from ttc.nn._defining import Array, define, op
from ttc.nn._tensor import Tensor


def _halves_swapped(x: Array) -> Array:
    first, second = jnp.split(x, 2, -1)
    return jnp.concatenate([-second, first], -1)


def _turned(x: Array, cos_cache: Array, sin_cache: Array, is_decode_mode: bool = False) -> Array:
    """To decode, the caches have one row for each user, which serves all heads."""
    rows = 1 if is_decode_mode else x.shape[-2]
    return x * cos_cache[..., :rows, :] + _halves_swapped(x) * sin_cache[..., :rows, :]


rotate_half = define("rotate_half", _halves_swapped, widens=False)
rotary_embedding_hf = define("rotary_embedding_hf", _turned)


@op(widens=False, multiplies=True)
def rotary_embedding_llama(
    x: Array, cos_cache: Array, sin_cache: Array, trans_mat: Array, is_decode_mode: bool = False
) -> Array:
    """`trans_mat` turns the pairs within each tile. To decode, every core has a copy of it."""
    matrix, rows = trans_mat.reshape(-1, TILE)[:TILE], 1 if is_decode_mode else x.shape[-2]
    turned = jnp.concatenate(
        [product("...i,ij->...j", part, matrix) for part in jnp.split(x, x.shape[-1] // TILE, -1)],
        -1,
    )
    return x.astype(jnp.float32) * cos_cache[..., :rows, :] + turned * sin_cache[..., :rows, :]


def _rotate(x: Array, cos_cache: Array, sin_cache: Array, row: Any = None) -> Array:
    rows, size = x.shape[-2:]
    tables = [cache.reshape(cache.shape[-2:]) for cache in (cos_cache, sin_cache)]
    require(all(t.shape[1] == size for t in tables), f"the caches must be {size} wide")
    require(row is not None or rows <= len(tables[0]), f"the caches must have {rows} rows")
    cos, sin = (
        t[:rows] if row is None else jax.lax.dynamic_slice_in_dim(t, scalar(row), 1) for t in tables
    )
    return _turned(x, cos, sin)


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
