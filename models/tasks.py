"""What a model offers, by its task. Every method that computes takes the weights first."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ttc.models import images, text
from ttc.models.errors import ModelError
from ttc.models.layers import Params
from ttc.models.sources import Checkpoint, Config
from ttc.models.weights import Array, Weights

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
    READS: ClassVar[tuple[str, ...]] = ()
    """Settings that it implements, though other architectures refuse them."""
    PROMPT: ClassVar[str] = ""

    def __init__(self, config: Config, weights: Weights, checkpoint: Checkpoint | None) -> None:
        self.config = config
        self.dtype = weights.dtype
        self._prepare(checkpoint)
        self._gather(weights)
        self.parameters = weights.arrays
        """The weights, each of which is read when it is sliced."""

    @cached_property
    def weights(self) -> dict[str, Array]:
        arrays = {name: np.asarray(each, order="C") for name, each in self.parameters.items()}
        for array in arrays.values():
            array.flags.writeable = False
        return arrays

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


class TextModel(Model):
    @property
    def max_tokens(self) -> int:
        return int(self.config["max_position_embeddings"])

    def _prepare(self, checkpoint: Checkpoint | None) -> None:
        size = self.config["vocab_size"]
        self.tokenizer = text.Pretrained(checkpoint, size) if checkpoint else text.Bytes()

    def encode(self, prompts: Sequence[str | None], tokens: int | None) -> list[list[int]]:
        rows = [self.tokenizer.encode(self.PROMPT if p is None else p) for p in prompts]
        longest, room = max(map(len, rows)), tokens or self.max_tokens
        if not all(rows):
            raise ModelError("the prompt is empty")
        if room > self.max_tokens:
            raise ModelError(f"the model takes at most {self.max_tokens} tokens, not {room}")
        if longest > room:
            raise ModelError(f"the prompt has {longest} tokens, but at most {room} fit")
        return rows


def padded(rows: Sequence[Sequence[int]], tokens: int) -> Array:
    return np.array([[*row, *[0] * (tokens - len(row))] for row in rows], np.int32)


class Encoder(TextModel):
    """`apply` gives each token's last hidden state, and the answer for each row."""

    def inputs(self, given: Sequence[str | None], tokens: int | None) -> tuple[Array, ...]:
        """The tokens, and which of them are not padding."""
        rows = self.encode(given, tokens)
        tokens = tokens or min(whole_blocks(max(map(len, rows))), self.max_tokens)
        return padded(rows, tokens), padded([[1] * len(row) for row in rows], tokens)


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
