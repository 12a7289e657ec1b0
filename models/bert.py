"""BERT, with its head for masked words or with the mean pooling of sentence-transformers."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ttc.models import layers, text
from ttc.models.errors import ModelError
from ttc.models.layers import Params
from ttc.models.sources import Checkpoint, Config
from ttc.models.tasks import Encoder
from ttc.models.weights import Array, Weights

_WORDS = "embeddings.word_embeddings.weight"
_POSITIONS = "embeddings.position_embeddings.weight"
_TYPES = "embeddings.token_type_embeddings.weight"
_HEAD = "cls.predictions"


class _Bert(Encoder):
    TYPE = "bert"
    MULTIPLES: ClassVar[Config] = {"hidden_size": "num_attention_heads"}
    DEFAULTS: ClassVar[Config] = {
        "vocab_size": 30522,
        "hidden_size": 768,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "intermediate_size": 3072,
        "max_position_embeddings": 512,
        "type_vocab_size": 2,
        "layer_norm_eps": 1e-12,
        "tie_word_embeddings": True,
    }
    FIXED: ClassVar[Config] = {
        "hidden_act": "gelu",
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "is_causal": False,
    }

    def _gather(self, weights: Weights) -> None:
        config = self.config
        width, inner = config["hidden_size"], config["intermediate_size"]
        weights.copy(_WORDS, config["vocab_size"], width)
        weights.copy(_POSITIONS, self.max_tokens, width)
        weights.copy(_TYPES, config["type_vocab_size"], width)
        weights.layer_norm("embeddings.LayerNorm", width)
        for layer in range(config["num_hidden_layers"]):
            at = f"encoder.layer.{layer}"
            for part in layers.PROJECTIONS:
                weights.linear(f"{at}.attention.self.{part}", width, width)
            weights.linear(f"{at}.attention.output.dense", width, width)
            weights.layer_norm(f"{at}.attention.output.LayerNorm", width)
            weights.linear(f"{at}.intermediate.dense", width, inner)
            weights.linear(f"{at}.output.dense", inner, width)
            weights.layer_norm(f"{at}.output.LayerNorm", width)

    def _norm(self, w: Params, name: str, x: jax.Array) -> jax.Array:
        return layers.layer_norm(w, f"{name}.LayerNorm", x, self.config["layer_norm_eps"])

    def _hidden(self, w: Params, tokens: jax.Array, mask: jax.Array) -> jax.Array:
        # All tokens are of the first type.
        x = layers.lookup(w[_WORDS], tokens) + w[_TYPES][0] + w[_POSITIONS][: tokens.shape[1]]
        x = self._norm(w, "embeddings", x)
        visible, heads = mask[:, None, None] != 0, self.config["num_attention_heads"]
        for layer in range(self.config["num_hidden_layers"]):
            at = f"encoder.layer.{layer}"
            y = layers.self_attention(w, f"{at}.attention.self", x, heads, visible)
            y = layers.linear(w, f"{at}.attention.output.dense", y)
            x = self._norm(w, f"{at}.attention.output", x + y)
            y = layers.gelu(layers.linear(w, f"{at}.intermediate.dense", x))
            x = self._norm(w, f"{at}.output", x + layers.linear(w, f"{at}.output.dense", y))
        return x


class MaskedBert(_Bert):
    """Its answer is the logits of the one masked word."""

    PROMPT = f"The capital of France is {text.MASK}."

    def inputs(self, given: Sequence[str | None], tokens: int | None) -> tuple[Array, ...]:
        """Also the position of each row's masked word."""
        ids, mask = super().inputs(given, tokens)
        masked = np.asarray(ids == self.tokenizer.mask)
        if (masked.sum(1) != 1).any():
            raise ModelError(f"the prompt must hold {text.MASK} exactly once")
        return ids, mask, masked.argmax(1).astype(np.int32)

    def _gather(self, weights: Weights) -> None:
        super()._gather(weights)
        width = self.config["hidden_size"]
        weights.linear(f"{_HEAD}.transform.dense", width, width)
        weights.layer_norm(f"{_HEAD}.transform.LayerNorm", width)
        size, is_tied = self.config["vocab_size"], self.config["tie_word_embeddings"]
        self._head = weights.head(f"{_HEAD}.decoder.weight", _WORDS, is_tied, size, width)
        # An untied decoder has its own bias, where the checkpoint stores one.
        own = f"{_HEAD}.decoder.bias"
        bias = own if not is_tied and weights.is_stored(own) else f"{_HEAD}.bias"
        weights.put(f"{_HEAD}.bias", weights.read(bias, size))

    def apply(self, weights: Params, *inputs: Any) -> tuple[jax.Array, jax.Array]:
        tokens, mask, position = inputs
        hidden = self._hidden(weights, tokens, mask)
        x = jnp.take_along_axis(hidden, position[:, None, None], 1, mode="clip")[:, 0]
        x = layers.gelu(layers.linear(weights, f"{_HEAD}.transform.dense", x))
        x = self._norm(weights, f"{_HEAD}.transform", x)
        logits = jnp.einsum("bd,vd->bv", x, weights[self._head], preferred_element_type=jnp.float32)
        return hidden, logits + weights[f"{_HEAD}.bias"]


class SentenceBert(_Bert):
    """Its answer is an embedding, of length 1 unless the checkpoint leaves it unscaled."""

    PROMPT = "A cat sits on the mat."

    def _prepare(self, checkpoint: Checkpoint | None) -> None:
        """sentence-transformers lists what follows BERT in modules.json."""
        super()._prepare(checkpoint)
        self._normalises = True
        if checkpoint is None or not (checkpoint.folder / "modules.json").is_file():
            return
        modules = checkpoint.read_json("modules.json", list)
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        self._normalises = "Normalize" in kinds
        for module, kind in zip(modules, kinds, strict=True):
            if kind not in ("Transformer", "Pooling", "Normalize"):
                raise ModelError(f"{checkpoint.origin}: {kind} in modules.json is not implemented")
            if kind == "Pooling":
                file = f"{module['path']}/config.json"
                settings = checkpoint.read_json(file)
                others = {key: False for key in settings if key.startswith("pooling_mode_")}
                mean = {"pooling_mode_mean_tokens": True, "pooling_mode": "mean"}
                checkpoint.require(file, settings, others | mean)

    def apply(self, weights: Params, *inputs: Any) -> tuple[jax.Array, jax.Array]:
        tokens, mask = inputs
        hidden = self._hidden(weights, tokens, mask)
        total = jnp.where(mask[..., None] != 0, hidden.astype(jnp.float32), 0).sum(1)
        if not self._normalises:
            return hidden, total / (mask != 0).sum(1, keepdims=True)
        return hidden, total * jax.lax.rsqrt((total * total).sum(-1, keepdims=True))
