"""Picks each row's next token, as transformers' `generate` does."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0
    """At 0 the best token is taken."""
    top_k: int | None = None
    top_p: float = 1

    def pick(self, logits: jax.Array, draws: jax.Array) -> jax.Array:
        """`draws` has a uniform number in [0, 1) for each row, so that no token needs its own."""
        if not self.temperature:
            return jnp.argmax(logits, -1)
        tokens, count = None, min(self.top_k or logits.shape[-1], logits.shape[-1])
        if count < logits.shape[-1] or self.top_p < 1:
            logits, tokens = jax.lax.top_k(logits, count)
        shares = jax.nn.softmax(logits / self.temperature)
        totals = jnp.cumsum(shares, -1)
        whole = jnp.where(totals - shares < self.top_p, totals, 0).max(-1, keepdims=True)
        place = jnp.minimum((totals <= draws[:, None] * whole).sum(-1), count - 1)
        return place if tokens is None else jnp.take_along_axis(tokens, place[:, None], 1)[:, 0]
