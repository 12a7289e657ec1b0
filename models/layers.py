"""The layers that the architectures share. Statistics are f32, whatever the weights' type."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

Params = Mapping[str, Any]
KeysAndValues = tuple[jax.Array, jax.Array]
"""Each [batch, heads, tokens, width]."""
PROJECTIONS = "query", "key", "value"

# Finite, so that a row with nothing to attend to gives no NaN.
_MASKED = -1e30


class Place(NamedTuple):
    """Where tokens lie in a cache."""

    start: Any
    """The position of the first, or one for each row."""
    row: Any = None
    """That of a single sequence, in the cache of several."""

    def positions(self, count: int) -> jax.Array:
        """[rows, count], with one row if all start alike."""
        return jnp.reshape(self.start, (-1, 1)) + jnp.arange(count)

    def write(self, cache: jax.Array, new: jax.Array) -> jax.Array:
        update = partial(jax.lax.dynamic_update_slice, allow_negative_indices=False)
        if jnp.ndim(self.start):
            return jax.vmap(lambda old, x, at: update(old, x, (0, at, 0)))(cache, new, self.start)
        return update(cache, new, (0 if self.row is None else self.row, 0, self.start, 0))

    def read(self, cache: jax.Array) -> jax.Array:
        if self.row is None:
            return cache
        return jax.lax.dynamic_slice_in_dim(cache, self.row, 1, allow_negative_indices=False)


def linear(w: Params, name: str, x: jax.Array) -> jax.Array:
    if f"{name}.bias" not in w:
        return jnp.matmul(x, w[f"{name}.weight"])
    y: jax.Array = jnp.matmul(x, w[f"{name}.weight"], preferred_element_type=jnp.float32)
    return (y + w[f"{name}.bias"]).astype(x.dtype)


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
        scores = jnp.where(visible[:, :, None], scores, _MASKED)
    shares = jax.nn.softmax(scores).astype(v.dtype)
    mixed = jnp.einsum("bhgqk,bhkd->bhgqd", shares, v)
    return mixed.reshape(q.shape).transpose(0, 2, 1, 3).reshape(batch, tokens, heads * width)


def self_attention(
    w: Params, name: str, x: jax.Array, heads: int, visible: jax.Array | None = None
) -> jax.Array:
    q, k, v = (split_heads(linear(w, f"{name}.{part}", x), heads) for part in PROJECTIONS)
    return attention(q, k, v, visible)


def causal_attention(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    place: Place,
    cache: KeysAndValues | None,
    window: int | None = None,
) -> tuple[jax.Array, KeysAndValues]:
    """Attention of the tokens at `place`, which also enter the cache."""
    cache = (k, v) if cache is None else (place.write(cache[0], k), place.write(cache[1], v))
    k, v = map(place.read, cache)
    keys, queries = jnp.arange(k.shape[2]), place.positions(q.shape[2])[:, None, :, None]
    visible = keys <= queries
    if window is not None and window < len(keys):
        visible &= keys > queries - window
    return attention(q, k, v, visible), cache
