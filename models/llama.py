"""Llama: rotary positions, RMS norms, grouped queries and a gated MLP. Mistral and Qwen vary it."""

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
    FIXED: ClassVar[Config] = {"hidden_act": "silu", "rope_interleaved": False, "is_causal": True}
    AXES: ClassVar[dict[str, Axes]] = {
        "embed_tokens.weight": ("vocabulary", None),
        "lm_head.weight": ("vocabulary", None),
        "q_proj.weight": ("width", "heads"),
        "q_proj.bias": ("heads",),
        **dict.fromkeys(("k_proj.weight", "v_proj.weight"), ("width", "kv_heads")),
        **dict.fromkeys(("k_proj.bias", "v_proj.bias"), ("kv_heads",)),
        "o_proj.weight": ("heads", "width"),
        **dict.fromkeys(("gate_proj.weight", "up_proj.weight"), ("width", "hidden")),
        "down_proj.weight": ("hidden", "width"),
    }

    @classmethod
    def completed(cls, given: Config) -> Config:
        config = dict(super().completed(given))
        usual = None if cls.TYPE == "llama" else config["num_key_value_heads"]
        if given.get("num_key_value_heads", usual) is None:
            config["num_key_value_heads"] = config["num_attention_heads"]
        return config

    @property
    def sizes(self) -> Sizes:
        config = self.config
        width, heads = config["hidden_size"], config["num_attention_heads"]
        head, shared = config.get("head_dim") or width // heads, config["num_key_value_heads"]
        depth, hidden = config["num_hidden_layers"], config["intermediate_size"]
        return Sizes(depth, width, heads, shared, head, hidden)

    def _gather(self, weights: Weights) -> None:
        sizes, is_tied = self.sizes, self.config["tie_word_embeddings"]
        table = self.config["vocab_size"], sizes.width
        weights.copy("embed_tokens.weight", *table)
        self._head = weights.head("lm_head.weight", "embed_tokens.weight", is_tied, *table)
        self._rotary = Rotary(self.config, sizes.head)
        for layer in range(sizes.depth):
            at = f"layers.{layer}"
            self._gather_attention(weights, f"{at}.self_attn")
            self._gather_mlp(weights, f"{at}.mlp")
            weights.copy(f"{at}.input_layernorm.weight", sizes.width, mean=1)
            weights.copy(f"{at}.post_attention_layernorm.weight", sizes.width, mean=1)
        weights.copy("norm.weight", sizes.width, mean=1)

    def _gather_attention(self, weights: Weights, at: str) -> None:
        _, width, heads, shared, head, _ = self.sizes
        for part, count in zip("qkv", (heads, shared, shared), strict=True):
            self._gather_linear(weights, f"{at}.{part}_proj", width, count * head)
        self._gather_linear(weights, f"{at}.o_proj", heads * head, width)

    def _gather_mlp(self, weights: Weights, at: str) -> None:
        width, hidden = self.sizes.width, self.sizes.hidden
        self._gather_linear(weights, f"{at}.gate_proj", width, hidden)
        self._gather_linear(weights, f"{at}.up_proj", width, hidden)
        self._gather_linear(weights, f"{at}.down_proj", hidden, width)

    def _gather_linear(self, weights: Weights, name: str, inputs: int, outputs: int) -> None:
        weights.linear(name, inputs, outputs, self._has_bias(name))

    def _has_bias(self, name: str) -> bool:
        return bool(self.config.get("mlp_bias" if ".mlp." in name else "attention_bias"))

    def _linear(self, w: Params, name: str, x: jax.Array) -> jax.Array:
        return layers.linear(w, name, x)

    def _norm(self, w: Params, name: str, x: jax.Array) -> jax.Array:
        """Some families have norms that the others lack."""
        epsilon = self.config["rms_norm_eps"]
        return layers.rms_norm(w, name, x, epsilon) if f"{name}.weight" in w else x

    def embed(self, w: Params, tokens: jax.Array, place: Place) -> tuple[jax.Array, Tables]:
        tables = self._rotary.tables(place.positions(tokens.shape[1]))
        return layers.lookup(w["embed_tokens.weight"], tokens), tables

    def layer(
        self,
        w: Params,
        number: int,
        x: jax.Array,
        tables: Tables,
        place: Place,
        cache: KeysAndValues | None,
    ) -> tuple[jax.Array, KeysAndValues]:
        at, (heads, shared) = f"layers.{number}", self.sizes[2:4]
        y = self._norm(w, f"{at}.input_layernorm", x)
        q, k, v = (
            layers.split_heads(self._linear(w, f"{at}.self_attn.{part}_proj", y), count)
            for part, count in zip("qkv", (heads, shared, shared), strict=True)
        )
        q = rotate(self._norm(w, f"{at}.self_attn.q_norm", q), *tables)
        k = rotate(self._norm(w, f"{at}.self_attn.k_norm", k), *tables)
        y, cache = layers.causal_attention(q, k, v, place, cache, self.window(number))
        y = self._norm(w, f"{at}.self_attn.attn_sub_norm", y)
        x += self._linear(w, f"{at}.self_attn.o_proj", y)
        y = self._norm(w, f"{at}.post_attention_layernorm", x)
        return x + self._mlp(w, f"{at}.mlp", y), cache

    def _mlp(self, w: Params, at: str, x: jax.Array) -> jax.Array:
        gate = self._activation(self._linear(w, f"{at}.gate_proj", x).astype(jnp.float32))
        y = (gate * self._linear(w, f"{at}.up_proj", x)).astype(x.dtype)
        return self._linear(w, f"{at}.down_proj", self._norm(w, f"{at}.ffn_sub_norm", y))

    def _activation(self, x: jax.Array) -> jax.Array:
        return jax.nn.silu(x)

    def _last_norm(self, w: Params, x: jax.Array) -> jax.Array:
        return self._norm(w, "norm", x)


class Mistral(Llama):
    TYPE = "mistral"
    DEFAULTS: ClassVar[Config] = {
        **Llama.DEFAULTS,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    }
    FIXED: ClassVar[Config] = {**Llama.FIXED, "layer_types": None}

    def _has_bias(self, name: str) -> bool:
        return False

    def window(self, layer: int) -> int | None:
        return self.config.get("sliding_window")


class Qwen2(Llama):
    TYPE = "qwen2"
    DEFAULTS: ClassVar[Config] = {
        **Llama.DEFAULTS,
        "vocab_size": 151936,
        "intermediate_size": 22016,
        "max_position_embeddings": 32768,
        "use_sliding_window": False,
        "max_window_layers": 28,
        "eos_token_id": None,
    }

    def _gather(self, weights: Weights) -> None:
        config = self.config
        first, depth = config["max_window_layers"], self.sizes.depth
        kinds = config.get("layer_types") or [
            f"{'full' if n < first else 'sliding'}_attention" for n in range(depth)
        ]
        if unknown := {*kinds} - {"full_attention", "sliding_attention"}:
            raise ModelError(f"layer_types has {min(unknown)!r}, which is not implemented")
        size = config.get("sliding_window", 4096) if config["use_sliding_window"] else None
        self._windows = [size if kinds[n] == "sliding_attention" else None for n in range(depth)]
        super()._gather(weights)

    def _has_bias(self, name: str) -> bool:
        return name.endswith(("q_proj", "k_proj", "v_proj"))

    def window(self, layer: int) -> int | None:
        return self._windows[layer]


class Qwen3(Qwen2):
    TYPE = "qwen3"
    DEFAULTS: ClassVar[Config] = {**Qwen2.DEFAULTS, "head_dim": 128, "attention_bias": False}

    def _has_bias(self, name: str) -> bool:
        return ".mlp." not in name and self.config["attention_bias"]

    def _gather_attention(self, weights: Weights, at: str) -> None:
        super()._gather_attention(weights, at)
        for part in "qk":
            weights.copy(f"{at}.{part}_norm.weight", self.sizes.head, mean=1)
