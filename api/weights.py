"""Weights as callers give them, and as a compiled model keeps them for `--check`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ttc.runtime import array_files, specs
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.layout import Array
from ttc.runtime.model import Model

Weights = str | os.PathLike[str] | Mapping[Any, object]


def by_name(weights: Weights) -> dict[str | int, Any]:
    """Open a file or a folder, or flatten nested mappings and lists."""
    if isinstance(weights, str | os.PathLike):
        return dict(array_files.open_named(Path(weights)).items())
    if not isinstance(weights, Mapping):
        kind = type(weights).__name__
        raise InvalidInputError(f"weights must be a file or a mapping of names, not a {kind}")
    return dict(leaf for key, value in weights.items() for leaf in _leaves(key, value))


def _leaves(key: object, value: object) -> Iterator[tuple[str | int, object]]:
    if isinstance(value, Mapping | list | tuple):
        names = getattr(value, "_fields", range(len(value)))
        items = value.items() if isinstance(value, Mapping) else zip(names, value, strict=True)
        for name, inner in items:
            yield from _leaves(f"{key}.{name}", inner)
    elif value is not None:
        yield key if isinstance(key, int) else str(key), value


def bound_arrays(model: Model) -> dict[int, Array]:
    """By their position among the source module's arguments."""
    try:
        return {
            w.position: np.frombuffer(w.data, specs.host_type(w.spec.dtype)).reshape(w.spec.shape)
            for w in model.weights
        }
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"{model.name} has a damaged weight: {error}") from None


def with_weights(model: Model, arrays: Sequence[Array]) -> list[Array]:
    """The arguments of the source module, from those of the model."""
    every = list(arrays)
    for position, array in sorted(bound_arrays(model).items()):
        every.insert(position, array)
    return every
