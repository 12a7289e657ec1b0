"""Falcon: one matrix for queries, keys and values, and attention beside the MLP."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from ttc.models import layers
from ttc.models.decoder import Axes, Decoder, Sizes, Tables
from ttc.models.errors import ModelError
from ttc.models.layers import KeysAndValues, Params, Place
from ttc.models.rotary import Rotary, rotate
from ttc.models.sources import Config
from ttc.models.weights import Weights


class Falcon(Decoder):
    TYPE = "falcon"
    LAYERS = "h"
    MULTIPLES: ClassVar[Config] = {"hidden_size": "num_attention_heads"}
    DEFAULTS: ClassVar[Config] = {
        "vocab_size": 65024,
        "hidden_size": 4544,
        "num_hidden_layers": 32,
        "num_attention_heads": 71,
        "layer_norm_epsilon": 1e-5,
        "new_decoder_architecture": False,
        "multi_query": True,
        "parallel_attn": True,
        "bias": False,
        "max_position_embeddings": 2048,
        "rope_theta": 1e4,
        "tie_word_embeddings": True,
        "eos_token_id": 11,
    }
    FIXED: ClassVar[Config] = {"alibi": False, "activation": "gelu", "is_causal": True}
    AXES: ClassVar[dict[str, Axes]] = {
        "word_embeddings.weight": ("vocabulary", None),
        "lm_head.weight": ("vocabulary", None),
        "query_key_value.weight": ("width", "kv_heads"),
        "query_key_value.bias": ("kv_heads",),
        "self_attention.dense.weight": ("heads", "width"),
        "dense_h_to_4h.weight": ("width", "hidden"),
        "dense_h_to_4h.bias": ("hidden",),
        "dense_4h_to_h.weight": ("hidden", "width"),
    }

    @classmethod
    def completed(cls, given: Config) -> Config:
        older = {"hidden_size": given["n_embed"]} if given.get("n_embed") else {}
        return {**super().completed(given), **older}

    @property
    def sizes(self) -> Sizes:
        """A key's queries lie beside it, so only whole groups can be split."""
        config = self.config
        width, heads = config["hidden_size"], config["num_attention_heads"]
        groups = 1 if config["multi_query"] else heads
        if config["new_decoder_architecture"]:
            groups = config.get("num_kv_heads") or heads
        hidden = config.get("ffn_hidden_size") or 4 * width
        return Sizes(config["num_hidden_layers"], width, groups, groups, width // heads, hidden)

    @property
    def _norms(self) -> tuple[str, str]:
        """Those before attention and before the MLP."""
        config = self.config
        if not config["parallel_attn"]:
            return "input_layernorm", "post_attention_layernorm"
        is_apart = config["new_decoder_architecture"] and config.get("num_ln_in_parallel_attn") != 1
        return ("ln_attn", "ln_mlp") if is_apart else ("input_layernorm", "input_layernorm")

    def _gather(self, weights: Weights) -> None:
        config, (depth, width, _, groups, head, hidden) = self.config, self.sizes
        if config["new_decoder_architecture"] and not config["parallel_attn"]:
            raise ModelError("new_decoder_architecture is implemented only with parallel_attn")
        if config["num_attention_heads"] % groups:
            raise ModelError("num_attention_heads in config.json is no multiple of num_kv_heads")
        table, is_tied = (config["vocab_size"], width), config["tie_word_embeddings"]
        weights.copy("word_embeddings.weight", *table)
        self._head = weights.head("lm_head.weight", "word_embeddings.weight", is_tied, *table)
        self._rotary = Rotary(config, head)
        for layer in range(depth):
            for name in dict.fromkeys(self._norms):
                weights.layer_norm(f"h.{layer}.{name}", width)
            for name, inputs, outputs in (
                ("self_attention.query_key_value", width, width + 2 * groups * head),
                ("self_attention.dense", width, width),
                ("mlp.dense_h_to_4h", width, hidden),
                ("mlp.dense_4h_to_h", hidden, width),
            ):
                weights.linear(f"h.{layer}.{name}", inputs, outputs, config["bias"])
        weights.layer_norm("ln_f", width)

    def embed(self, w: Params, tokens: jax.Array, place: Place) -> tuple[jax.Array, Tables]:
        tables = self._rotary.tables(place.positions(tokens.shape[1]))
        return layers.lookup(w["word_embeddings.weight"], tokens), tables

    def layer(
        self,
        w: Params,
        number: int,
        x: jax.Array,
        tables: Tables,
        place: Place,
        cache: KeysAndValues | None,
    ) -> tuple[jax.Array, KeysAndValues]:
        at, sizes, (first, second) = f"h.{number}", self.sizes, self._norms
        y = self._norm(w, f"{at}.{first}", x)
        joined = layers.linear(w, f"{at}.self_attention.query_key_value", y)
        groups = joined.reshape(*x.shape[:2], sizes.kv_heads, -1, sizes.head)
        q, k, v = (
            part.reshape(*x.shape[:2], -1, sizes.head).transpose(0, 2, 1, 3)
            for part in jnp.split(groups, [groups.shape[3] - 2, groups.shape[3] - 1], 3)
        )
        mixed, cache = layers.causal_attention(
            rotate(q, *tables), rotate(k, *tables), v, place, cache
        )
        total = x + layers.linear(w, f"{at}.self_attention.dense", mixed)
        if second != first:
            y = self._norm(w, f"{at}.{second}", x if self.config["parallel_attn"] else total)
        y = layers.gelu(layers.linear(w, f"{at}.mlp.dense_h_to_4h", y))
        return total + layers.linear(w, f"{at}.mlp.dense_4h_to_h", y), cache

    def _norm(self, w: Params, name: str, x: jax.Array) -> jax.Array:
        return layers.layer_norm(w, name, x, self.config["layer_norm_epsilon"])

    def _last_norm(self, w: Params, x: jax.Array) -> jax.Array:
        return self._norm(w, "ln_f", x)
