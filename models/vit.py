"""The vision transformer."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from ttc.models import layers
from ttc.models.layers import Params
from ttc.models.sources import Config, Weights
from ttc.models.tasks import Classifier

_PATCHES = "embeddings.patch_embeddings.projection"


class Vit(Classifier):
    """The class token goes last, which changes no result and leaves the patches on whole tiles."""

    TYPE = "vit"
    MULTIPLES: ClassVar[Config] = {"hidden_size": "num_attention_heads"}
    FIXED: ClassVar[Config] = {"hidden_act": "gelu", "qkv_bias": True, "num_channels": 3}

    def _gather(self, weights: Weights) -> None:
        config = self.config
        width, inner, side = (config[f"{n}_size"] for n in ("hidden", "intermediate", "patch"))
        patches = (config["image_size"] // side) ** 2
        kernel = weights.read(f"{_PATCHES}.weight", width, 3, side, side, deviation=0.6 / side)
        weights.put(f"{_PATCHES}.weight", kernel.transpose(2, 3, 1, 0).reshape(-1, width))
        weights.copy(f"{_PATCHES}.bias", width)
        positions = weights.read("embeddings.position_embeddings", 1, patches + 1, width)[0]
        weights.put("embeddings.position_embeddings", positions[1:])
        token = weights.read("embeddings.cls_token", 1, 1, width)
        weights.put("embeddings.cls_token", token + positions[0])
        for layer in range(config["num_hidden_layers"]):
            at = f"encoder.layer.{layer}"
            parts = tuple(f"{at}.attention.attention.{name}" for name in ("query", "key", "value"))
            weights.layer_norm(f"{at}.layernorm_before", width)
            weights.linear(f"{at}.attention.attention.qkv", width, width, parts)
            weights.linear(f"{at}.attention.output.dense", width, width)
            weights.layer_norm(f"{at}.layernorm_after", width)
            weights.linear(f"{at}.intermediate.dense", width, inner)
            weights.linear(f"{at}.output.dense", inner, width)
        weights.layer_norm("layernorm", width)
        weights.linear("classifier", width, len(self.labels))

    def apply(self, weights: Params, *inputs: Any) -> jax.Array:
        w, (pixels,), config = weights, inputs, self.config
        batch, side, epsilon = len(pixels), config["patch_size"], config["layer_norm_eps"]
        count = pixels.shape[1] // side
        x = pixels.reshape(batch, count, side, count, side * 3).transpose(0, 1, 3, 2, 4)
        x = layers.linear(w, _PATCHES, x.reshape(batch, count * count, -1))
        token = jnp.broadcast_to(w["embeddings.cls_token"], (batch, 1, x.shape[2]))
        x = jnp.concatenate([x + w["embeddings.position_embeddings"], token], 1)
        for layer in range(config["num_hidden_layers"]):
            at = f"encoder.layer.{layer}"
            y = layers.layer_norm(w, f"{at}.layernorm_before", x, epsilon)
            y = layers.linear(w, f"{at}.attention.attention.qkv", y)
            y = layers.self_attention(y, config["num_attention_heads"], None)
            x += layers.linear(w, f"{at}.attention.output.dense", y)
            y = layers.layer_norm(w, f"{at}.layernorm_after", x, epsilon)
            y = layers.gelu(layers.linear(w, f"{at}.intermediate.dense", y))
            x += layers.linear(w, f"{at}.output.dense", y)
        return layers.linear(w, "classifier", layers.layer_norm(w, "layernorm", x[:, -1], epsilon))
