"""Gives a compiled model its external parameters."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ttc.runtime import layout, recipes, specs
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.launcher import Launcher
from ttc.runtime.model import Model, Recipe, Weight
from ttc.runtime.naming import Finder, listed
from ttc.runtime.program import Buffer
from ttc.runtime.recipes import Source

Constants = list[dict[int, Buffer]]
"""Those that recipes make, for each partition."""


def matched(model: Model, given: Mapping[str | int, Source]) -> list[Source]:
    """The source of each parameter. A checkpoint may hold more."""
    names = [each.spec.name for each in model.parameters]
    finder, keys = (
        Finder(names, [each.position for each in model.parameters]),
        dict[int, str | int](),
    )
    numbers = {each.position: [number] for number, each in enumerate(model.parameters)}
    for key in given:
        found = numbers.get(key, []) if isinstance(key, int) else finder.positions(key)
        if len(found) > 1:
            raise InvalidInputError(
                f"the weight {key} could be any of: {listed([names[n] for n in found])}"
            )
        if found and (other := keys.setdefault(found[0], key)) != key:
            raise InvalidInputError(f"the weights {other} and {key} both name {names[found[0]]}")
    if missing := [name for number, name in enumerate(names) if number not in keys]:
        cause = "the weights lack" if given else "give weights for"
        raise InvalidInputError(f"{model.name} has external parameters; {cause} {listed(missing)}")
    sources = [given[keys[number]] for number in range(len(names))]
    for number, source in enumerate(sources):
        spec, shape = model.parameters[number].spec, getattr(source, "shape", None)
        if isinstance(source, np.ndarray) and (source.dtype, spec.dtype) == ("V2", "bfloat16"):
            sources[number] = source = source.view("bfloat16")  # An .npz has only its bytes.
        dtype = str(getattr(source, "dtype", "float"))
        if shape is None or tuple(shape) != spec.shape or "float" not in dtype:
            found_type = type(source).__name__ if shape is None else f"{dtype}{list(shape)}"
            raise InvalidInputError(f"the weight {keys[number]} is {found_type}, not {spec.type}")
    return sources


def _starts(model: Model, partition: int) -> list[tuple[int, ...]]:
    given = (each.spec for each in model.parameters)
    return [x.sharding.starts[partition] if x.sharding else (0,) * len(x.shape) for x in given]


def identities(
    model: Model, sources: Sequence[Source], partition: int = 0
) -> Iterator[tuple[Recipe, object]]:
    """Each recipe, with what is equal for those whose pages are."""
    starts = _starts(model, partition)
    for recipe in model.recipes:
        tensor = model.tensors[recipe.tensor]
        stored = replace(tensor, name="")
        yield recipe, (stored, recipes.identity(recipe, sources, starts))


class Store:
    """Packs constants onto the cards one at a time. Models that share it share equal ones."""

    def __init__(self) -> None:
        self._buffers: dict[tuple[int, object], Buffer] = {}
        self._sources: dict[int, Source] = {}
        """Kept alive, since their identities are their addresses."""
        self._made_from = defaultdict[int, set[tuple[int, object]]](set)

    def load(
        self, parts: Sequence[Launcher], model: Model, sources: Sequence[Source], read: bool = True
    ) -> Constants:
        """Unless they are `read`, the constants only take their room, to be timed."""
        self._sources.update((id(source), source) for source in sources)
        loaded: Constants = [{} for _ in parts]
        for partition, part in enumerate(parts):
            for recipe, identity in identities(model, sources, partition):
                key, tensor = (id(part.device), identity), model.tensors[recipe.tensor]
                if key not in self._buffers and read:
                    pages = recipes.packed(tensor, recipe, sources, _starts(model, partition))
                    self._buffers[key] = part.device.upload(pages)
                elif key not in self._buffers:
                    sizes = layout.page_count(tensor), layout.page_bytes(tensor)
                    self._buffers[key] = part.device.allocate(*sizes)
                loaded[partition][recipe.tensor] = self._buffers[key]
                for op in recipe.operations:
                    if op.kind == "parameter":
                        self._made_from[id(sources[op.numbers[0]])].add(key)
        return loaded

    def forget(self, source: Source) -> None:
        """Drop the constants that were made from it."""
        for key in self._made_from.pop(id(source), ()):
            self._buffers.pop(key, None)
        self._sources.pop(id(source), None)


def use(parts: Sequence[Launcher], constants: Constants) -> None:
    for part, own in zip(parts, constants, strict=True):
        part.constants |= own


def embedded(model: Model, sources: Sequence[Source], keep_weights: bool) -> Model:
    """The model that binding those weights would have given. `--check` needs them kept."""
    constants, weights = dict(model.constants), list(model.weights)
    for recipe in model.recipes:
        tensor, every = model.tensors[recipe.tensor], range(model.chips)
        each = [recipes.packed(tensor, recipe, sources, _starts(model, n)) for n in every]
        constants[recipe.tensor] = np.concatenate(each)
    for parameter, source in zip(model.parameters, sources, strict=True):
        if keep_weights:
            whole = source[tuple(slice(0, size) for size in source.shape)]
            data = np.asarray(whole).astype(specs.host_type(parameter.spec.dtype)).tobytes()
            weights.append(Weight(parameter.position, parameter.spec, data))
    weights.sort(key=lambda weight: weight.position)
    return replace(model, constants=constants, weights=tuple(weights), parameters=(), recipes=())
