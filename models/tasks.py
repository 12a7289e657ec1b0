"""What a model offers, by its task. Every method that computes takes the weights first."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ttc.models import images, text
from ttc.models.errors import ModelError
from ttc.models.layers import KeysAndValues, Params
from ttc.models.sources import Array, Checkpoint, Config, Weights

BLOCK = 32
"""Sequences are padded to a multiple of this many tokens."""


def whole_blocks(tokens: int) -> int:
    return tokens + -tokens % BLOCK


class Model(ABC):
    TYPE: ClassVar[str]
    """The `model_type` of its checkpoints."""
    DEFAULTS: ClassVar[Config]
    """What transformers takes for the keys that a config.json leaves out."""
    FIXED: ClassVar[Config] = {}
    """Settings of which it implements only one value."""
    MULTIPLES: ClassVar[Config] = {}
    """Settings that must be multiples of others."""
    PROMPT: ClassVar[str] = ""

    def __init__(self, config: Config, weights: Weights, checkpoint: Checkpoint | None) -> None:
        self.config = config
        self.dtype = weights.dtype
        self._prepare(checkpoint)
        self._gather(weights)
        self.weights = weights.arrays

    @classmethod
    def completed(cls, given: Config) -> Config:
        """A checkpoint's config.json as transformers reads it."""
        return {**cls.DEFAULTS, **given}

    @abstractmethod
    def apply(self, weights: Params, *inputs: Any) -> Any:
        """The forward pass, on what `inputs` gives."""

    @abstractmethod
    def inputs(self, given: Sequence[Any], tokens: int | None) -> tuple[Array, ...]:
        """A batch, from a prompt or an image for each of its rows. None is an example."""

    @abstractmethod
    def _prepare(self, checkpoint: Checkpoint | None) -> None:
        """Load what turns prompts or images into arrays."""

    @abstractmethod
    def _gather(self, weights: Weights) -> None: ...


class _TextModel(Model):
    @property
    def max_tokens(self) -> int:
        return int(self.config["max_position_embeddings"])

    def _prepare(self, checkpoint: Checkpoint | None) -> None:
        size = self.config["vocab_size"]
        self.tokenizer = text.Pretrained(checkpoint, size) if checkpoint else text.Bytes()

    def _encode(self, prompts: Sequence[str | None], tokens: int | None) -> list[list[int]]:
        rows = [self.tokenizer.encode(self.PROMPT if p is None else p) for p in prompts]
        longest, room = max(map(len, rows)), tokens or self.max_tokens
        if not all(rows):
            raise ModelError("the prompt is empty")
        if room > self.max_tokens:
            raise ModelError(f"the model takes at most {self.max_tokens} tokens, not {room}")
        if longest > room:
            raise ModelError(f"the prompt has {longest} tokens, but at most {room} fit")
        return rows


def _padded(rows: Sequence[Sequence[int]], tokens: int) -> Array:
    return np.array([[*row, *[0] * (tokens - len(row))] for row in rows], np.int32)


class Decoder(_TextModel):
    """Generates text. `prefill` and `decode` return a new cache: donate the old one."""

    PROMPT = "The capital of France is"

    def _prepare(self, checkpoint: Checkpoint | None) -> None:
        super()._prepare(checkpoint)
        settings = self.config
        if checkpoint and (checkpoint.folder / "generation_config.json").is_file():
            settings = {**settings, **checkpoint.read_json("generation_config.json")}
        stops = settings.get("eos_token_id")
        listed = stops if isinstance(stops, list) else [stops]
        self.stop_tokens = {token for token in listed if isinstance(token, int)}

    def inputs(self, given: Sequence[str | None], tokens: int | None) -> tuple[Array, ...]:
        rows = self._encode(given, tokens)
        return (_padded(rows, tokens or max(map(len, rows))),)

    def apply(self, weights: Params, *inputs: Any) -> jax.Array:
        """From tokens to the logits after each of them, with no cache."""
        (tokens,) = inputs
        empty = [None] * self._cache_sizes[0]
        return self._logits(weights, self._layers(weights, tokens, 0, empty)[0])

    def empty_cache(self, batch: int, tokens: int) -> list[tuple[Array, Array]]:
        layers, heads, width = self._cache_sizes
        zeros = np.zeros((batch, heads, tokens, width), self.dtype)
        return [(zeros, zeros)] * layers

    def prefill(
        self, weights: Params, tokens: jax.Array, start: jax.Array, cache: list[KeysAndValues]
    ) -> list[KeysAndValues]:
        """Add `tokens`, the first of which is at position `start`, to the cache."""
        return self._layers(weights, tokens, start, cache)[1]

    def decode(
        self, weights: Params, tokens: jax.Array, start: jax.Array, cache: list[KeysAndValues]
    ) -> tuple[jax.Array, list[KeysAndValues]]:
        """As `prefill`, and also give the logits after the last token."""
        hidden, cache = self._layers(weights, tokens, start, cache)
        return self._logits(weights, hidden[:, -1]), cache

    @property
    @abstractmethod
    def _cache_sizes(self) -> tuple[int, int, int]:
        """Layers, heads of keys, and the width of each."""

    @abstractmethod
    def _layers(
        self,
        w: Params,
        tokens: jax.Array,
        start: jax.Array | int,
        cache: Sequence[KeysAndValues | None],
    ) -> tuple[jax.Array, list[KeysAndValues]]: ...

    @abstractmethod
    def _logits(self, w: Params, hidden: jax.Array) -> jax.Array: ...

    @staticmethod
    def _scores(hidden: jax.Array, table: jax.Array) -> jax.Array:
        # In bf16, the best tokens of GPT-2 would often tie: its logits lie near -100.
        return jnp.einsum("...d,vd->...v", hidden, table, preferred_element_type=jnp.float32)


class Encoder(_TextModel):
    """`apply` gives each token's last hidden state, and the answer for each row."""

    def inputs(self, given: Sequence[str | None], tokens: int | None) -> tuple[Array, ...]:
        """The tokens, and which of them are not padding."""
        rows = self._encode(given, tokens)
        tokens = tokens or min(whole_blocks(max(map(len, rows))), self.max_tokens)
        return _padded(rows, tokens), _padded([[1] * len(row) for row in rows], tokens)


class Classifier(Model):
    """`apply` takes [batch, height, width, 3] and gives logits."""

    PROCESSOR: ClassVar[str]
    """The image processor of checkpoints that name none."""

    @property
    def labels(self) -> list[str]:
        names = self.config.get("id2label") or {}
        count = len(names) or self.config["num_labels"]
        return [str(names.get(str(number), f"class {number}")) for number in range(count)]

    def inputs(self, given: Sequence[Any], tokens: int | None) -> tuple[Array, ...]:
        return (np.stack([self._images.read(image) for image in given]).astype(self.dtype),)

    def _prepare(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint is None:
            self._images = images.Preprocessor(self.config["image_size"])
        else:
            size = self.config["image_size"] if "image_size" in self.DEFAULTS else None
            self._images = images.Preprocessor.of(checkpoint, self.PROCESSOR, size)
