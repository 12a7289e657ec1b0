"""The vision transformer."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ttc.models import layers
from ttc.models.layers import Params
from ttc.models.sources import Config, Weights
from ttc.models.tasks import Classifier, whole_blocks

_PATCHES = "embeddings.patch_embeddings.projection"


class Vit(Classifier):
    """The class token follows the patches, and masked tokens follow it up to a whole tile."""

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
        kernel = weights.read(f"{_PATCHES}.weight", width, 3, side, side, deviation=0.6 / side)
        weights.put(f"{_PATCHES}.weight", kernel.transpose(2, 3, 1, 0).reshape(-1, width))
        # All that is added to each token's projection, which for the class token is zero.
        positions = weights.read("embeddings.position_embeddings", 1, patches + 1, width)[0]
        offsets = np.zeros((whole_blocks(patches + 1), width), np.float32)
        offsets[:patches] = positions[1:] + weights.read(f"{_PATCHES}.bias", width)
        offsets[patches] = positions[0] + weights.read("embeddings.cls_token", 1, 1, width)[0, 0]
        weights.put(f"{_PATCHES}.bias", offsets)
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
        x, tokens = x.reshape(batch, count * count, -1), count * count + 1
        x = jnp.pad(x, ((0, 0), (0, whole_blocks(tokens) - count * count), (0, 0)))
        x = layers.linear(w, _PATCHES, x)
        visible = (jnp.arange(x.shape[1]) < tokens)[None, None, None]
        for layer in range(config["num_hidden_layers"]):
            at = f"encoder.layer.{layer}"
            y = layers.layer_norm(w, f"{at}.layernorm_before", x, epsilon)
            y = layers.linear(w, f"{at}.attention.attention.qkv", y)
            y = layers.self_attention(y, config["num_attention_heads"], visible)
            x += layers.linear(w, f"{at}.attention.output.dense", y)
            y = layers.layer_norm(w, f"{at}.layernorm_after", x, epsilon)
            y = layers.gelu(layers.linear(w, f"{at}.intermediate.dense", y))
            x += layers.linear(w, f"{at}.output.dense", y)
        x = layers.layer_norm(w, "layernorm", x[:, tokens - 1], epsilon)
        return layers.linear(w, "classifier", x)
