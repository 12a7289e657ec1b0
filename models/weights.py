"""A model's weights, which stay in their files until a part of them is asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Window = tuple[slice, ...]
"""A start and a stop for each dimension."""


@dataclass(frozen=True, eq=False)
class Stored:
    """An array that is read when it is sliced."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Window], Array]

    def __getitem__(self, window: Window) -> Array:
        return np.asarray(self.read(window), self.dtype)

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        return np.asarray(self[tuple(slice(0, size) for size in self.shape)], dtype)

    def transposed(self) -> "Stored":
        return Stored(self.shape[::-1], self.dtype, lambda window: self.read(window[::-1]).T)


def stacked(parts: Sequence[Stored]) -> Stored:
    def read(window: Window) -> Array:
        return np.stack([part[window[1:]] for part in parts[window[0]]])

    return Stored((len(parts), *parts[0].shape), parts[0].dtype, read)


class Source(Protocol):
    def __contains__(self, name: str) -> bool:
        """Whether a file holds it."""

    def tensor(self, name: str, shape: tuple[int, ...], mean: float, deviation: float) -> Stored:
        """`mean` and `deviation` describe it when it is random."""


class Weights:
    """Gathers a model's arrays from a source. Matrices become [inputs, outputs]."""

    def __init__(self, source: Source, dtype: str) -> None:
        self.arrays: dict[str, Stored] = {}
        self.dtype, self.source = np.dtype(dtype), source

    def read(self, name: str, *shape: int, mean: float = 0, deviation: float = 0.1) -> Stored:
        return self.source.tensor(name, shape, mean, deviation)

    def matrix(self, name: str, inputs: int, outputs: int) -> Stored:
        return self.read(f"{name}.weight", outputs, inputs, deviation=inputs**-0.5).transposed()

    def put(self, name: str, array: Stored) -> None:
        self.arrays[name] = replace(array, dtype=self.dtype)

    def copy(self, name: str, *shape: int, mean: float = 0, deviation: float = 0.1) -> None:
        self.put(name, self.read(name, *shape, mean=mean, deviation=deviation))

    def is_stored(self, name: str) -> bool:
        return name in self.source

    def head(self, name: str, embedding: str, is_tied: bool, *shape: int) -> str:
        """Gather the matrix that gives logits, and return its name, which may be the embedding's.

        As in transformers, a stored head that differs from the embedding is not tied to it.
        """
        if is_tied and not self.is_stored(name):
            return embedding
        self.copy(name, *shape)
        if not (is_tied and np.array_equal(self.arrays[name], self.arrays[embedding])):
            return name
        del self.arrays[name]
        return embedding

    def linear(self, name: str, inputs: int, outputs: int, bias: bool = True) -> None:
        self.put(f"{name}.weight", self.matrix(name, inputs, outputs))
        if bias:
            self.copy(f"{name}.bias", outputs)

    def layer_norm(self, name: str, width: int) -> None:
        self.copy(f"{name}.weight", width, mean=1)
        self.copy(f"{name}.bias", width)
