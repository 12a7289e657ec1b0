"""A model on the simulated chips, whose arguments and results can stay there between runs."""

from collections.abc import Sequence
from itertools import accumulate

from ttc.runtime import parameters, shards, specs
from ttc.runtime.launcher import LaunchFunction
from ttc.runtime.layout import Array
from ttc.runtime.mesh_launcher import MeshLauncher, launcher_for, parts_of
from ttc.runtime.model import Model, TensorSpec
from ttc.runtime.parameters import Constants
from ttc.runtime.program import Buffer

OnCard = list[list[Buffer]]
"""For each tensor that holds an argument or a result, its buffer on each partition."""


def _tensors(given: Sequence[TensorSpec], names: Sequence[int]) -> list[Sequence[int]]:
    ends = list(accumulate((len(specs.storage_types(spec.dtype)) for spec in given), initial=0))
    return [names[ends[n] : ends[n + 1]] for n in range(len(given))]


class Loaded:
    def __init__(self, model: Model) -> None:
        self.model, self._launcher = model, launcher_for(model)
        self.parts = parts_of(self._launcher)
        self.arguments = _tensors(model.arguments, model.main.arguments)
        """The tensors that hold each."""
        self.results = _tensors(model.results, model.main.results)

    def upload(self, position: int, array: Array) -> OnCard:
        spec, tensors = self.model.arguments[position], []
        for name, wide in zip(
            self.arguments[position], specs.widen(spec.dtype, array), strict=True
        ):
            each = shards.split(spec.sharding, wide) if spec.sharding else [wide]
            tensors.append([part.upload(name, x) for part, x in zip(self.parts, each, strict=True)])
        return tensors

    def download(self, position: int, held: OnCard) -> Array:
        spec, wide = self.model.results[position], []
        for name, buffers in zip(self.results[position], held, strict=True):
            each = [part.download(name, x) for part, x in zip(self.parts, buffers, strict=True)]
            wide.append(shards.join(spec.sharding, spec.shape, each) if spec.sharding else each[0])
        return specs.narrow(spec.dtype, wide)

    def execute(
        self, constants: Constants, arguments: Sequence[OnCard], launch: LaunchFunction | None
    ) -> list[OnCard]:
        parameters.use(self.parts, constants)
        tensors = [tensor for held in arguments for tensor in held]
        if isinstance(self._launcher, MeshLauncher):
            results = self._launcher.execute([dict(enumerate(x)) for x in tensors], launch)
            made = iter([x[n] for n in range(len(x))] for x in results)
        else:
            made = iter([x] for x in self._launcher.execute([x for [x] in tensors], launch))
        return [[next(made) for _ in names] for names in self.results]
