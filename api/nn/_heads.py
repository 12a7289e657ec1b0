"""Splitting projections into heads, and joining heads."""

import jax.numpy as jnp

from ttc.hardware.formats import TILE
from ttc.nn._calls import require
from ttc.nn._defining import FUNCTIONS, Array, op
from ttc.nn._memory import L1_HEIGHT_SHARDED_MEMORY_CONFIG, L1_WIDTH_SHARDED_MEMORY_CONFIG

Three = tuple[Array, Array, Array]


@op(widens=False)
def split_query_key_value_and_split_heads(
    input_tensor: Array,
    kv_input_tensor: Array | None = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_key: bool = True,
) -> Three:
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


def _split(x: Array, kv: Array | None, heads: int, kv_heads: int | None, transposes: bool) -> Three:
    """With a second dimension of 1."""
    require(x.ndim == 4 and x.shape[1] == 1, f"expected [batch, 1, length, width], not {x.shape}")
    split = FUNCTIONS["split_query_key_value_and_split_heads"]
    options = {"num_heads": heads, "num_kv_heads": kv_heads, "transpose_key": transposes}
    q, k, v = split(x[:, 0], None if kv is None else kv[:, 0], **options)
    return q, k, v


@op(widens=False)
def nlp_create_qkv_heads(
    input: Array,
    input_kv: Array | None = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_k_heads: bool = True,
) -> Three:
    return _split(input, input_kv, num_heads, num_kv_heads, transpose_k_heads)


@op(widens=False, config=L1_HEIGHT_SHARDED_MEMORY_CONFIG, hints=("overlap_qk_coregrid",))
def nlp_create_qkv_heads_decode(
    input_tensor: Array, *, num_heads: int, num_kv_heads: int | None = None
) -> Three:
    """From [1, 1, users, all heads' values] to [1, users, heads, head size], thrice."""
    q, k, v = (t.swapaxes(1, 2) for t in _split(input_tensor, None, num_heads, num_kv_heads, False))
    return q, k, v


@op(widens=False)
def nlp_concat_heads(input_tensor: Array) -> Array:
    return FUNCTIONS["concatenate_heads"](input_tensor)[:, None]


@op(widens=False, config=L1_WIDTH_SHARDED_MEMORY_CONFIG)
def nlp_concat_heads_decode(input_tensor: Array, *, num_heads: int) -> Array:
    """From [1, users, heads, head size]. As in TT-NN, the users are padded to a tile."""
    rows = input_tensor[:, :, :num_heads].reshape(1, 1, input_tensor.shape[1], -1)
    return jnp.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % TILE), (0, 0)])
