"""One pass of a language model over some tokens: its embedding, each layer, and its head.

Layers differ only in their weights, so one compiled layer serves them all.
"""

import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import ShapeDtypeStruct

from ttc.compiler.frontend.patterns import matches
from ttc.hardware.systems import SYSTEMS
from ttc.models import Decoder
from ttc.models.decoder import Axes
from ttc.models.layers import Place
from ttc.models.sampling import Sampling
from ttc.runtime.model import Options, Tensor
from ttc.runtime.naming import listed
from ttc.runtime.parameters import identities
from ttc.zoo.loaded import LoadedStage
from ttc.zoo.parallel import Split
from ttc.zoo.stages import Stage


@dataclass(frozen=True)
class BoundStage:
    """A compiled stage, with the weights that it takes this time."""

    loaded: LoadedStage
    names: Sequence[str]


def _matching(model: Decoder, options: Options, names: Sequence[str]) -> list[set[int]]:
    """For each pattern, the positions of the matrices that it names."""
    matrices = [(n, x) for n, x in enumerate(names) if len(model.parameters[x].shape) > 1]
    return [
        {n for n, name in matrices if matches(pattern, f"weights.{name}")}
        for _, pattern, _ in options.patterns
    ]


def warn_of_patterns(model: Decoder, options: Options) -> None:
    found = _matching(model, options, list(model.parameters))
    for (option, pattern, _), own in zip(options.patterns, found, strict=True):
        if not own:
            known = listed([name for name, x in model.parameters.items() if len(x.shape) > 1])
            cause = f"matches no weight; the matrices are {known}"
            warnings.warn(f"{option}: {pattern!r} {cause}", stacklevel=1)


class Pass:
    """Decodes a token for each user or, given a `chunk`, takes so many tokens of one user.

    The embedding takes tokens and their start. A layer takes its results, the start, the user's row
    and a cache. The head takes a layer's result, the last token's place in it and a draw for each
    row, and gives logits and tokens.
    """

    def __init__(
        self,
        model: Decoder,
        batch: int,
        context: int,
        options: Options,
        sampling: Sampling,
        compresses: bool,
        pinned: Container[str],
        chunk: int | None = None,
    ) -> None:
        self.model, self.chunk, self._options, self._sampling = model, chunk, options, sampling
        self._split, sizes = Split.of(model, SYSTEMS[options.target]), model.sizes
        rows, count = (1, chunk) if chunk else (batch, 1)
        self._compresses, self._pinned = compresses, pinned
        self._has_row = bool(chunk) and batch > 1
        self._start = self._type((rows,) * (rows > 1), np.int32)
        self._tokens = self._type((rows, count), np.int32)
        self._x = self._type((rows, count, sizes.width), model.dtype)
        shape = batch, sizes.kv_heads, context, sizes.head
        self._cache = self._type(shape, model.dtype, (None, "kv_heads"))
        given = {name: ShapeDtypeStruct(x.shape, x.dtype) for name, x in model.parameters.items()}
        tables = jax.eval_shape(self._embed, given, self._tokens, self._start)[1]
        self._tables = tuple(self._type(each.shape, each.dtype) for each in tables)
        outer = [name for name in sorted(given) if not name.startswith(f"{model.LAYERS}.")]
        self.embedding = self._use(
            self._embed, outer, (self._tokens, self._start), (self._x, self._tables)
        )
        self.layers = list(self._layers())
        draws, last = self._type((rows,), np.float32), self._type((), np.int32)
        logits = self._type((rows, model.config["vocab_size"]), np.float32, (None, "vocabulary"))
        results = logits, self._type((rows,), np.int32)
        self.head = self._use(self._head, outer, (self._x, last, draws), results)

    @property
    def uses(self) -> list[BoundStage]:
        return [self.embedding, *self.layers, self.head]

    @property
    def compiled(self) -> list[LoadedStage]:
        return list(dict.fromkeys(use.loaded for use in self.uses))

    @property
    def cache_formats(self) -> list[str | None]:
        models = (use.loaded.model for use in self.layers)
        return [m.tensors[name].block_format for m in models for name in m.main.arguments[-2:]]

    def stored(self) -> dict[object, Tensor]:
        """The constants that are made of weights, by what is equal for those that are."""
        return {
            identity: use.loaded.model.tensors[recipe.tensor]
            for use in self.uses
            for recipe, identity in identities(use.loaded.model, use.loaded.sources(use.names))
        }

    def _type(self, shape: tuple[int, ...], dtype: Any, axes: Axes = ()) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(shape, dtype, sharding=self._split.sharding(shape, axes))

    def _embed(self, weights: Any, tokens: Any, start: Any) -> Any:
        return self.model.embed(weights, tokens, Place(start))

    def _head(self, weights: Any, x: Any, last: Any, draws: Any) -> Any:
        hidden = jax.lax.dynamic_index_in_dim(x, last, 1, False, allow_negative_indices=False)
        logits = self.model.logits(weights, hidden)
        return logits, self._sampling.pick(logits, draws)

    def _layers(self) -> Iterator[BoundStage]:
        model, kinds = self.model, dict[str, LoadedStage]()
        for number in range(model.sizes.depth):
            names = sorted(x for x in model.parameters if x.startswith(f"{model.LAYERS}.{number}."))
            kind = repr((model.window(number), _matching(model, self._options, names)))
            if kind not in kinds:
                kinds[kind] = self._layer(number, names)
            yield BoundStage(kinds[kind], names)

    def _layer(self, number: int, names: Sequence[str]) -> LoadedStage:
        def layer(weights: Any, x: Any, tables: Any, start: Any, row: Any, cache: Any) -> Any:
            place = Place(start, row if self._has_row else None)
            return self.model.layer(weights, number, x, tables, place, cache)

        cache, row = (self._cache, self._cache), self._type((), np.int32)
        inputs = self._x, self._tables, self._start, row, cache
        return self._use(layer, names, inputs, (self._x, cache), ("cache",)).loaded

    def _use(
        self,
        function: Callable[..., Any],
        names: Sequence[str],
        inputs: tuple[Any, ...],
        results: Any,
        donated: tuple[str, ...] = (),
    ) -> BoundStage:
        model, options = self.model, self._options
        given = ((name, model.parameters[name]) for name in names)
        weights = {
            name: ShapeDtypeStruct(x.shape, x.dtype, sharding=self._split.of_weight(name))
            for name, x in given
        }
        shardings = jax.tree.map(lambda each: each.sharding, results)
        compressed = 2 * (self._compresses and bool(donated))
        stage = Stage(
            model, function, inputs, donated, weights, shardings, compressed, self._pinned
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*matches no weight")
            return BoundStage(LoadedStage(stage, options), names)
