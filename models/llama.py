"""Llama: rotary positions, RMS norms, grouped queries and a gated MLP. BitNet quantises it."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ttc.models import layers
from ttc.models.errors import ModelError
from ttc.models.layers import KeysAndValues, Params
from ttc.models.sources import Array, Config, Weights
from ttc.models.tasks import Decoder


def _frequencies(config: Config, width: int) -> Array:
    """Radians per position, for each pair of a head's elements."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    base: Any = rope.get("rope_theta", config["rope_theta"])
    plain: Array = base ** -(np.arange(0, width, 2) / width)
    share = rope.get("partial_rotary_factor", config.get("partial_rotary_factor"))
    if share not in (None, 1):
        raise ModelError(f"partial_rotary_factor is {share!r}; only 1 is implemented")
    if nested := [key for key, value in rope.items() if isinstance(value, dict)]:
        raise ModelError(
            f"rope_parameters for each kind of layer ({nested[0]}) are not implemented"
        )
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return plain
    if kind != "llama3":
        raise ModelError(f"rope_type is {kind!r}; only 'default' and 'llama3' are implemented")
    key = "original_max_position_embeddings"
    trained = config.get(key, rope.get(key, config["max_position_embeddings"]))
    turns = plain * trained / (2 * np.pi)
    span = rope["low_freq_factor"], rope["high_freq_factor"]
    return np.asarray(plain * np.interp(turns, span, (1 / rope["factor"], 1)))


def _rotate(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    first, second = jnp.split(x, 2, -1)
    return (x * cos + jnp.concatenate([-second, first], -1) * sin).astype(x.dtype)


class Llama(Decoder):
    TYPE = "llama"
    MULTIPLES: ClassVar[Config] = {"num_attention_heads": "num_key_value_heads"}
    DEFAULTS: ClassVar[Config] = {
        "vocab_size": 32000,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 32,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e4,
        "tie_word_embeddings": False,
        "eos_token_id": 2,
    }
    FIXED: ClassVar[Config] = {
        "hidden_act": "silu",
        "attention_bias": False,
        "mlp_bias": False,
        "rope_interleaved": False,
        "is_causal": True,
    }

    @classmethod
    def completed(cls, given: Config) -> Config:
        config = dict(super().completed(given))
        if given.get("num_key_value_heads") is None:
            config["num_key_value_heads"] = config["num_attention_heads"]
        return config

    @property
    def _cache_sizes(self) -> tuple[int, int, int]:
        config = self.config
        width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        return config["num_hidden_layers"], config["num_key_value_heads"], width

    def _gather(self, weights: Weights) -> None:
        config, (depth, shared, head) = self.config, self._cache_sizes
        width, inner = config["hidden_size"], config["intermediate_size"]
        queries = config["num_attention_heads"] * head
        table, is_tied = (config["vocab_size"], width), config["tie_word_embeddings"]
        weights.copy("embed_tokens.weight", *table)
        self._head = weights.head("lm_head.weight", "embed_tokens.weight", is_tied, *table)
        self._frequencies = np.tile(_frequencies(config, head), 2).astype(np.float32)
        for layer in range(depth):
            at = f"layers.{layer}"
            for name, inputs, outputs in (
                ("self_attn.q_proj", width, queries),
                ("self_attn.k_proj", width, shared * head),
                ("self_attn.v_proj", width, shared * head),
                ("self_attn.o_proj", queries, width),
                ("mlp.gate_proj", width, inner),
                ("mlp.up_proj", width, inner),
                ("mlp.down_proj", inner, width),
            ):
                self._put(weights, f"{at}.{name}", weights.matrix(f"{at}.{name}", inputs, outputs))
            weights.copy(f"{at}.input_layernorm.weight", width, mean=1)
            weights.copy(f"{at}.post_attention_layernorm.weight", width, mean=1)
        weights.copy("norm.weight", width, mean=1)

    def _put(self, weights: Weights, name: str, matrix: Array) -> None:
        weights.put(f"{name}.weight", matrix)

    def _linear(self, w: Params, name: str, x: jax.Array) -> jax.Array:
        return layers.linear(w, name, x)

    def _layers(
        self,
        w: Params,
        tokens: jax.Array,
        start: jax.Array | int,
        cache: Sequence[KeysAndValues | None],
    ) -> tuple[jax.Array, list[KeysAndValues]]:
        epsilon, updated = self.config["rms_norm_eps"], []
        heads, shared = self.config["num_attention_heads"], self.config["num_key_value_heads"]
        angles = (start + jnp.arange(tokens.shape[1]))[:, None] * self._frequencies
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        x = layers.lookup(w["embed_tokens.weight"], tokens)
        for layer, old in enumerate(cache):
            at = f"layers.{layer}"
            y = layers.rms_norm(w, f"{at}.input_layernorm", x, epsilon)
            q, k, v = (self._linear(w, f"{at}.self_attn.{part}_proj", y) for part in "qkv")
            q = _rotate(layers.split_heads(q, heads), cos, sin)
            k = _rotate(layers.split_heads(k, shared), cos, sin)
            y, new = layers.causal_attention(q, k, layers.split_heads(v, shared), start, old)
            updated.append(new)
            x += self._linear(w, f"{at}.self_attn.o_proj", y)
            y = layers.rms_norm(w, f"{at}.post_attention_layernorm", x, epsilon)
            gate = jax.nn.silu(self._linear(w, f"{at}.mlp.gate_proj", y).astype(jnp.float32))
            y = (gate * self._linear(w, f"{at}.mlp.up_proj", y)).astype(x.dtype)
            x += self._linear(w, f"{at}.mlp.down_proj", y)
        return x, updated

    def _logits(self, w: Params, hidden: jax.Array) -> jax.Array:
        hidden = layers.rms_norm(w, "norm", hidden, self.config["rms_norm_eps"])
        return self._scores(hidden, w[self._head])


class BitNet(Llama):
    """Each matrix is -1, 0 or 1 times a scale, and each token's activations are 8-bit integers.

    Both are held as floats, which the matrix unit takes and which hold such integers exactly.
    """

    def _put(self, weights: Weights, name: str, matrix: Array) -> None:
        scale = np.abs(matrix).mean() + np.float32(1e-8)
        weights.put(f"{name}.weight", np.clip(np.rint(matrix / scale), -1, 1))
        weights.put(f"{name}.scale", np.array(scale))

    def _linear(self, w: Params, name: str, x: jax.Array) -> jax.Array:
        wide = x.astype(jnp.float32)
        step = jnp.maximum(jnp.abs(wide).max(-1, keepdims=True), 1e-5) / 127
        levels = jnp.round(wide / step).astype(x.dtype)
        sums = jnp.matmul(levels, w[f"{name}.weight"], preferred_element_type=jnp.float32)
        return jnp.asarray(sums * (step * w[f"{name}.scale"]), x.dtype)
