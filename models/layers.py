"""The layers that the architectures share. Statistics are f32, whatever the weights' type."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

Params = Mapping[str, Any]
KeysAndValues = tuple[jax.Array, jax.Array]
"""Each [batch, heads, tokens, width]."""
PROJECTIONS = "query", "key", "value"

# Finite, so that a row with nothing to attend to gives no NaN.
_MASKED = -1e30


def linear(w: Params, name: str, x: jax.Array) -> jax.Array:
    y: jax.Array = jnp.matmul(x, w[f"{name}.weight"], preferred_element_type=jnp.float32)
    return (y + w[f"{name}.bias"] if f"{name}.bias" in w else y).astype(x.dtype)


def convolution(w: Params, name: str, x: jax.Array, stride: int, padding: int) -> jax.Array:
    """Of [batch, height, width, channels], with a kernel in PyTorch's order."""
    form = "NHWC", "OIHW", "NHWC"
    kernel, pads = w[f"{name}.weight"], [(padding, padding)] * 2
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), pads, dimension_numbers=form)


def layer_norm(w: Params, name: str, x: jax.Array, epsilon: float) -> jax.Array:
    wide = x.astype(jnp.float32)
    wide = wide - wide.mean(-1, keepdims=True)
    wide = wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + epsilon)
    return jnp.asarray(wide * w[f"{name}.weight"] + w[f"{name}.bias"], x.dtype)


def rms_norm(w: Params, name: str, x: jax.Array, epsilon: float) -> jax.Array:
    wide = x.astype(jnp.float32)
    wide = wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + epsilon)
    return jnp.asarray(wide * w[f"{name}.weight"], x.dtype)


def gelu(x: jax.Array, approximate: bool = False) -> jax.Array:
    return jax.nn.gelu(x.astype(jnp.float32), approximate).astype(x.dtype)


def lookup(table: jax.Array, ids: jax.Array) -> jax.Array:
    return jnp.take(table, ids, axis=0, mode="clip")


def split_heads(x: jax.Array, heads: int) -> jax.Array:
    """[batch, tokens, heads * width] to [batch, heads, tokens, width]."""
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def attention(q: jax.Array, k: jax.Array, v: jax.Array, visible: jax.Array | None) -> jax.Array:
    """From heads to [batch, tokens, heads * width]. Several query heads may share keys.

    `visible` broadcasts to [batch, heads, queries, keys].
    """
    batch, heads, tokens, width = q.shape
    groups = q.reshape(batch, k.shape[1], -1, tokens, width)
    scores = jnp.einsum("bhgqd,bhkd->bhgqk", groups, k, preferred_element_type=jnp.float32)
    scores = scores * width**-0.5
    if visible is not None:
        scores += jnp.where(visible[:, :, None], 0, _MASKED).astype(q.dtype)
    shares = jax.nn.softmax(scores).astype(v.dtype)
    mixed = jnp.einsum("bhgqk,bhkd->bhgqd", shares, v)
    return mixed.reshape(q.shape).transpose(0, 2, 1, 3).reshape(batch, tokens, heads * width)


def self_attention(
    w: Params, name: str, x: jax.Array, heads: int, visible: jax.Array | None = None
) -> jax.Array:
    q, k, v = (split_heads(linear(w, f"{name}.{part}", x), heads) for part in PROJECTIONS)
    return attention(q, k, v, visible)


def causal_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, start: jax.Array | int, cache: KeysAndValues | None
) -> tuple[jax.Array, KeysAndValues]:
    """Attention of the tokens from position `start` on, which also enter the cache."""
    if cache is not None:
        k = jax.lax.dynamic_update_slice_in_dim(cache[0], k, start, 2)
        v = jax.lax.dynamic_update_slice_in_dim(cache[1], v, start, 2)
    visible = jnp.arange(k.shape[2]) <= start + jnp.arange(q.shape[2])[:, None]
    return attention(q, k, v, visible[None, None]), (k, v)
