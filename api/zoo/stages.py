"""The functions of a model that are compiled, each with its weights as constants."""

import time
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ttc import models, profiling
from ttc.executable import compile_model
from ttc.hardware.cards import CARDS
from ttc.models.tasks import BLOCK
from ttc.runtime import estimate, layout, specs
from ttc.runtime.layout import Array
from ttc.runtime.lost_nans import WatchfulLauncher
from ttc.runtime.model import Model, Options
from ttc.runtime.program import Buffer
from ttc.runtime.reports import Report
from ttc.runtime.simulator import device_for


@dataclass(frozen=True)
class Stage:
    model: models.Model
    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    """What follows the weights: an example, as arrays or lists of them."""
    donated: tuple[str, ...] = ()

    def lower(self) -> Any:
        jitted = jax.jit(self.function, donate_argnames=self.donated, keep_unused=True)
        return jitted.lower(*jax.eval_shape(lambda *x: x, self.model.weights, *self.inputs))

    def compile(self, options: Options) -> Model:
        return compile_model(self.lower(), options, weights=self.model.weights, stays_on_card=True)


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


class Loaded:
    """A compiled stage on the simulated card, whose arguments and results can stay there."""

    def __init__(self, stage: Stage, options: Options) -> None:
        start = time.perf_counter()
        model = replace(stage.compile(options), weights=())
        self.compile_seconds = time.perf_counter() - start
        self._launcher = WatchfulLauncher(model, device_for(CARDS[options.target]))
        # The card has the constants now, so the host's copy can go.
        self.model = self._launcher.model = replace(model, constants={})

    @property
    def scalar_programs(self) -> list[str]:
        return [program.name for program in self.model.programs if program.scalar]

    def upload(self, arrays: Sequence[Any], first: int = 0) -> list[Buffer]:
        """The arguments from position `first` on."""
        model, buffers = self.model, []
        for position, array in enumerate(arrays, first):
            (wide,) = specs.widen(model.arguments[position].dtype, np.asarray(array))
            tensor = model.tensors[model.main.arguments[position]]
            buffers.append(self._launcher.device.upload(layout.to_pages(tensor, wide)))
        return buffers

    def download(self, position: int, buffer: Buffer) -> Array:
        model, pages = self.model, self._launcher.device.download(buffer)
        wide = layout.from_pages(model.tensors[model.main.results[position]], pages)
        return specs.narrow(model.results[position].dtype, [wide])

    def execute(self, buffers: list[Buffer], report: Report, math: bool = True) -> list[Buffer]:
        skipped: Container[int] = () if math else estimate.float_programs(self.model)
        recorder = profiling.recorder(report, without_math=skipped, traced=self.model.is_traceable)
        return self._launcher.execute(buffers, recorder)

    def run(self, arrays: Sequence[Any], report: Report, math: bool = True) -> list[Array]:
        results = self.execute(self.upload(arrays), report, math)
        return [self.download(*pair) for pair in enumerate(results)]
