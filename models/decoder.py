"""A model that generates text: an embedding, layers of one shape, and a head."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ttc.models.layers import KeysAndValues, Params, Place
from ttc.models.sources import Checkpoint
from ttc.models.tasks import TextModel, padded
from ttc.models.weights import Array

Tables = tuple[jax.Array, ...]
"""What all layers need of the positions."""
Axes = tuple[str | None, ...]
"""What each dimension runs over: "width", "heads", "kv_heads", "hidden" or "vocabulary"."""


class Sizes(NamedTuple):
    depth: int
    width: int
    heads: int
    """Those that a matrix holds side by side, and so can be split."""
    kv_heads: int
    head: int
    hidden: int


class Decoder(TextModel):
    """`prefill` and `decode` return a new cache: donate the old one.

    Their `start` is the position of the first token, or one for each row.
    """

    PROMPT = "The capital of France is"
    LAYERS: ClassVar[str] = "layers"
    """What the names of a layer's weights start with, before its number."""
    AXES: ClassVar[dict[str, Axes]] = {}
    """Of the weights that several chips may share out, by the ends of their names."""
    _head: str

    def _prepare(self, checkpoint: Checkpoint | None) -> None:
        super()._prepare(checkpoint)
        settings = self.config
        if checkpoint and (checkpoint.folder / "generation_config.json").is_file():
            settings = {**settings, **checkpoint.read_json("generation_config.json")}
        stops = settings.get("eos_token_id")
        listed = stops if isinstance(stops, list) else [stops]
        self.stop_tokens = {token for token in listed if isinstance(token, int)}

    def inputs(self, given: Sequence[str | None], tokens: int | None) -> tuple[Array, ...]:
        rows = self.encode(given, tokens)
        return (padded(rows, tokens or max(map(len, rows))),)

    def apply(self, weights: Params, *inputs: Any) -> jax.Array:
        """From tokens to the logits after each of them, with no cache."""
        (tokens,) = inputs
        return self.logits(weights, self._layers(weights, tokens, 0, [None] * self.sizes.depth)[0])

    def empty_cache(self, batch: int, tokens: int) -> list[tuple[Array, Array]]:
        zeros = np.zeros((batch, self.sizes.kv_heads, tokens, self.sizes.head), self.dtype)
        return [(zeros, zeros)] * self.sizes.depth

    def prefill(
        self, weights: Params, tokens: jax.Array, start: jax.Array, cache: list[KeysAndValues]
    ) -> list[KeysAndValues]:
        """Add `tokens` to the cache."""
        return self._layers(weights, tokens, start, cache)[1]

    def decode(
        self, weights: Params, tokens: jax.Array, start: jax.Array, cache: list[KeysAndValues]
    ) -> tuple[jax.Array, list[KeysAndValues]]:
        """As `prefill`, and also give the logits after the last token."""
        hidden, cache = self._layers(weights, tokens, start, cache)
        return self.logits(weights, hidden[:, -1]), cache

    def _layers(
        self, w: Params, tokens: jax.Array, start: Any, cache: Sequence[KeysAndValues | None]
    ) -> tuple[jax.Array, list[KeysAndValues]]:
        place, updated = Place(start), []
        x, tables = self.embed(w, tokens, place)
        for number, old in enumerate(cache):
            x, new = self.layer(w, number, x, tables, place, old)
            updated.append(new)
        return x, updated

    def window(self, layer: int) -> int | None:
        """How many positions a token sees, its own included. Layers differ in nothing else."""
        return None

    @property
    @abstractmethod
    def sizes(self) -> Sizes: ...

    @abstractmethod
    def embed(self, w: Params, tokens: jax.Array, place: Place) -> tuple[jax.Array, Tables]: ...

    @abstractmethod
    def layer(
        self,
        w: Params,
        number: int,
        x: jax.Array,
        tables: Tables,
        place: Place,
        cache: KeysAndValues | None,
    ) -> tuple[jax.Array, KeysAndValues]: ...

    def logits(self, w: Params, hidden: jax.Array) -> jax.Array:
        hidden, table = self._last_norm(w, hidden), w[self._head]
        # In bf16, the best tokens of GPT-2 would often tie: its logits lie near -100.
        return jnp.einsum("...d,vd->...v", hidden, table, preferred_element_type=jnp.float32)

    @abstractmethod
    def _last_norm(self, w: Params, x: jax.Array) -> jax.Array: ...
