"""GPT-2: learned positions, and layer norms before each block."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from ttc.models import layers
from ttc.models.decoder import Axes, Decoder, Sizes, Tables
from ttc.models.layers import KeysAndValues, Params, Place
from ttc.models.sources import Config
from ttc.models.weights import Weights

_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


class Gpt2(Decoder):
    TYPE = "gpt2"
    LAYERS = "h"
    AXES: ClassVar[dict[str, Axes]] = {
        "wte.weight": ("vocabulary", None),
        "lm_head.weight": ("vocabulary", None),
        "attn.c_proj.weight": ("heads", "width"),
        "c_fc.weight": ("width", "hidden"),
        "c_fc.bias": ("hidden",),
        "mlp.c_proj.weight": ("hidden", "width"),
    }
    MULTIPLES: ClassVar[Config] = {"n_embd": "n_head"}
    DEFAULTS: ClassVar[Config] = {
        "vocab_size": 50257,
        "n_positions": 1024,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "layer_norm_epsilon": 1e-5,
        "tie_word_embeddings": True,
        "eos_token_id": 50256,
    }
    FIXED: ClassVar[Config] = {
        "activation_function": "gelu_new",
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "is_causal": True,
    }

    @classmethod
    def completed(cls, given: Config) -> Config:
        renamed = {own: given[usual] for usual, own in _ALIASES.items() if usual in given}
        return {**super().completed(given), **renamed}

    @property
    def max_tokens(self) -> int:
        return int(self.config["n_positions"])

    @property
    def sizes(self) -> Sizes:
        depth, width, heads = (self.config[key] for key in ("n_layer", "n_embd", "n_head"))
        inner = self.config.get("n_inner") or 4 * width
        return Sizes(depth, width, heads, heads, width // heads, inner)

    def _gather(self, weights: Weights) -> None:
        width, inner = self.sizes.width, self.sizes.hidden
        table, is_tied = (self.config["vocab_size"], width), self.config["tie_word_embeddings"]
        weights.copy("wte.weight", *table)
        self._head = weights.head("lm_head.weight", "wte.weight", is_tied, *table)
        weights.copy("wpe.weight", self.max_tokens, width)
        for layer in range(self.config["n_layer"]):
            weights.layer_norm(f"h.{layer}.ln_1", width)
            weights.layer_norm(f"h.{layer}.ln_2", width)
            for name, inputs, outputs in (
                ("attn.c_attn", width, 3 * width),
                ("attn.c_proj", width, width),
                ("mlp.c_fc", width, inner),
                ("mlp.c_proj", inner, width),
            ):
                weights.copy(f"h.{layer}.{name}.weight", inputs, outputs, deviation=inputs**-0.5)
                weights.copy(f"h.{layer}.{name}.bias", outputs)
        weights.layer_norm("ln_f", width)

    def embed(self, w: Params, tokens: jax.Array, place: Place) -> tuple[jax.Array, Tables]:
        x = layers.lookup(w["wte.weight"], tokens)
        return x + layers.lookup(w["wpe.weight"], place.positions(tokens.shape[1])), ()

    def layer(
        self,
        w: Params,
        number: int,
        x: jax.Array,
        tables: Tables,
        place: Place,
        cache: KeysAndValues | None,
    ) -> tuple[jax.Array, KeysAndValues]:
        at, epsilon = f"h.{number}", self.config["layer_norm_epsilon"]
        y = layers.layer_norm(w, f"{at}.ln_1", x, epsilon)
        parts = jnp.split(layers.linear(w, f"{at}.attn.c_attn", y), 3, -1)
        q, k, v = (layers.split_heads(part, self.config["n_head"]) for part in parts)
        y, cache = layers.causal_attention(q, k, v, place, cache)
        x += layers.linear(w, f"{at}.attn.c_proj", y)
        y = layers.layer_norm(w, f"{at}.ln_2", x, epsilon)
        y = layers.gelu(layers.linear(w, f"{at}.mlp.c_fc", y), approximate=True)
        return x + layers.linear(w, f"{at}.mlp.c_proj", y), cache

    def _last_norm(self, w: Params, x: jax.Array) -> jax.Array:
        return layers.layer_norm(w, "ln_f", x, self.config["layer_norm_epsilon"])
