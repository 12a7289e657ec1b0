"""The vision transformer."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from ttc.models import layers
from ttc.models.layers import Params
from ttc.models.sources import Config
from ttc.models.tasks import Classifier
from ttc.models.weights import Weights

_PATCHES = "embeddings.patch_embeddings.projection"


class Vit(Classifier):
    TYPE = "vit"
    MULTIPLES: ClassVar[Config] = {"hidden_size": "num_attention_heads"}
    PROCESSOR = "ViT"
    DEFAULTS: ClassVar[Config] = {
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "layer_norm_eps": 1e-12,
        "image_size": 224,
        "patch_size": 16,
        "num_labels": 2,
    }
    FIXED: ClassVar[Config] = {
        "hidden_act": "gelu",
        "qkv_bias": True,
        "num_channels": 3,
        "is_causal": False,
    }

    def _gather(self, weights: Weights) -> None:
        config = self.config
        width, inner, side = (config[f"{n}_size"] for n in ("hidden", "intermediate", "patch"))
        patches = (config["image_size"] // side) ** 2
        weights.copy(f"{_PATCHES}.weight", width, 3, side, side, deviation=0.6 / side)
        weights.copy(f"{_PATCHES}.bias", width)
        weights.copy("embeddings.position_embeddings", 1, patches + 1, width)
        weights.copy("embeddings.cls_token", 1, 1, width)
        for layer in range(config["num_hidden_layers"]):
            at = f"encoder.layer.{layer}"
            weights.layer_norm(f"{at}.layernorm_before", width)
            for part in layers.PROJECTIONS:
                weights.linear(f"{at}.attention.attention.{part}", width, width)
            weights.linear(f"{at}.attention.output.dense", width, width)
            weights.layer_norm(f"{at}.layernorm_after", width)
            weights.linear(f"{at}.intermediate.dense", width, inner)
            weights.linear(f"{at}.output.dense", inner, width)
        weights.layer_norm("layernorm", width)
        weights.linear("classifier", width, len(self.labels))

    def apply(self, weights: Params, *inputs: Any) -> jax.Array:
        w, (pixels,), config = weights, inputs, self.config
        epsilon, heads = config["layer_norm_eps"], config["num_attention_heads"]
        x = layers.convolution(w, _PATCHES, pixels, config["patch_size"], 0) + w[f"{_PATCHES}.bias"]
        first = jnp.tile(w["embeddings.cls_token"], (len(x), 1, 1))
        x = jnp.concatenate([first, x.reshape(len(x), -1, x.shape[-1])], 1)
        x += w["embeddings.position_embeddings"]
        for layer in range(config["num_hidden_layers"]):
            at = f"encoder.layer.{layer}"
            y = layers.layer_norm(w, f"{at}.layernorm_before", x, epsilon)
            y = layers.self_attention(w, f"{at}.attention.attention", y, heads)
            x += layers.linear(w, f"{at}.attention.output.dense", y)
            y = layers.layer_norm(w, f"{at}.layernorm_after", x, epsilon)
            y = layers.gelu(layers.linear(w, f"{at}.intermediate.dense", y))
            x += layers.linear(w, f"{at}.output.dense", y)
        x = layers.layer_norm(w, "layernorm", x[:, 0], epsilon)
        return layers.linear(w, "classifier", x)
