"""Rotary positions, and their scalings for long contexts."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ttc.models.errors import ModelError
from ttc.models.sources import Config
from ttc.models.weights import Array

# "dynamic" changes only positions past `max_position_embeddings`, which are refused.
_KINDS = ("default", "dynamic", "linear", "llama3", "yarn")


class Rotary:
    def __init__(self, config: Config, width: int) -> None:
        rope = {**config, **(config.get("rope_scaling") or config.get("rope_parameters") or {})}
        if (share := rope.get("partial_rotary_factor")) not in (None, 1):
            raise ModelError(f"partial_rotary_factor is {share!r}; only 1 is implemented")
        if "full_attention" in rope or "sliding_attention" in rope:
            raise ModelError("rope_parameters for each kind of layer are not implemented")
        kind = rope.get("rope_type", rope.get("type", "default"))
        if kind not in _KINDS:
            raise ModelError(f"rope_type is {kind!r}; only {', '.join(_KINDS)} are implemented")
        key = "original_max_position_embeddings"
        trained = config.get(key) or rope.get(key) or config["max_position_embeddings"]
        radians: Array = rope["rope_theta"] ** -(np.arange(0, width, 2) / width)
        self._gain = 1.0
        if kind == "linear":
            radians = radians / rope["factor"]
        elif kind == "llama3":
            span = rope["low_freq_factor"], rope["high_freq_factor"]
            radians *= np.interp(radians * trained / math.tau, span, (1 / rope["factor"], 1))
        elif kind == "yarn":
            factor = rope["factor"] or config["max_position_embeddings"] / trained
            radians *= np.interp(range(width // 2), _ramp(rope, width, trained), (1, 1 / factor))
            self._gain = rope.get("attention_factor") or _gain(rope, factor)
        self._radians = np.tile(radians, 2).astype(np.float32)

    def tables(self, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The cosines and sines, as [rows, 1, tokens, width]."""
        angles = positions[:, None, :, None] * self._radians
        return jnp.cos(angles) * self._gain, jnp.sin(angles) * self._gain


def _ramp(rope: dict[str, Any], width: int, trained: int) -> tuple[float, float]:
    """YaRN leaves the pairs before these as they are, and slows those after them fully."""
    low, high = (
        width / 2 * math.log(trained / (turns * math.tau), rope["rope_theta"])
        for turns in (rope.get("beta_fast") or 32, rope.get("beta_slow") or 1)
    )
    if rope.get("truncate", True):
        low, high = math.floor(low), math.ceil(high)
    return max(low, 0), min(high, width - 1)


def _gain(rope: dict[str, Any], factor: float) -> float:
    growth = 0.1 * math.log(max(factor, 1))
    own, overall = rope.get("mscale"), rope.get("mscale_all_dim")
    return float((1 + growth * own) / (1 + growth * overall) if own and overall else 1 + growth)


def rotate(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    first, second = jnp.split(x, 2, -1)
    return (x * cos + jnp.concatenate([-second, first], -1) * sin).astype(x.dtype)
