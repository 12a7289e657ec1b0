"""The functions of a model that are compiled, each with its weights as external parameters."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ttc import models
from ttc.dialects.program import Caller, Place
from ttc.executable import compile_model
from ttc.models.tasks import BLOCK
from ttc.runtime.layout import Array
from ttc.runtime.model import Model, Options


@dataclass(frozen=True)
class Stage:
    model: models.Model
    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    """What follows the weights: an example, as arrays or their types, or lists of those."""
    donated: tuple[str, ...] = ()
    weights: Mapping[str, jax.ShapeDtypeStruct] | None = None
    """If it takes only some of the model's, or shards of them."""
    out_shardings: Any = None
    compressed: int = 0
    """So many of its last arguments are in block float, if its programs can keep them so."""
    pinned: Container[str] = ()
    """The weights that are stored as they are given."""

    @property
    def names(self) -> list[str]:
        """Of its weights, in the order of its parameters."""
        return sorted(self.model.parameters if self.weights is None else self.weights)

    def lower(self) -> Any:
        weights = self.weights
        if weights is None:
            given = self.model.parameters.items()
            weights = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in given}
        settings = {"donate_argnames": self.donated, "out_shardings": self.out_shardings}
        traced = jax.jit(self.function, keep_unused=True, **settings).trace(weights, *self.inputs)
        return traced.lower(lowering_platforms=("cpu",))

    def compile(self, options: Options) -> Model:
        external, others = (
            range(len(self.names)),
            len(jax.tree.leaves(self.inputs)) - self.compressed,
        )
        places = *[Place.DRAM] * others, *[Place.BFLOAT8_B] * self.compressed
        pinned = tuple(n for n, name in enumerate(self.names) if name in self.pinned)
        caller = Caller(places, pinned=pinned)
        return compile_model(self.lower(), options, parameters=external, caller=caller)


def forward(model: models.Model, inputs: Sequence[Array]) -> Stage:
    return Stage(model, model.apply, tuple(inputs))


def prefill(model: models.Decoder, batch: int, context: int) -> Stage:
    """Takes a prompt a block at a time, so that one executable serves every length."""
    return _cached(model, model.prefill, batch, min(BLOCK, context), context)


def decode(model: models.Decoder, batch: int, context: int) -> Stage:
    return _cached(model, model.decode, batch, 1, context)


def _cached(model: models.Decoder, function: Any, batch: int, tokens: int, context: int) -> Stage:
    inputs = np.zeros((batch, tokens), np.int32), np.int32(0), model.empty_cache(batch, context)
    return Stage(model, function, inputs, ("cache",))
