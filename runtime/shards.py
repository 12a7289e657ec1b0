"""Cuts whole arrays into the shards of a model's partitions, and joins them again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ttc.runtime import layout, specs
from ttc.runtime.layout import Array
from ttc.runtime.model import Model, Sharding, TensorSpec
from ttc.runtime.program import Pages


def _windows(sharding: Sharding, whole: tuple[int, ...]) -> list[Any]:
    shard = (1,) * (len(whole) - len(sharding.shape)) + sharding.shape
    return [
        tuple(slice(first, first + size) for first, size in zip(start, shard, strict=True))
        for start in sharding.starts
    ]


def split(sharding: Sharding, array: Array) -> list[Array]:
    """Padding is zero."""
    shards = []
    for window in _windows(sharding, array.shape):
        part = array[(*window, ...)]
        padding = [(0, at.stop - at.start - n) for at, n in zip(window, part.shape, strict=True)]
        part = np.pad(part, padding) if any(after for _, after in padding) else part
        shards.append(part.reshape(sharding.shape))
    return shards


def join(sharding: Sharding, shape: tuple[int, ...], shards: Sequence[Array]) -> Array:
    """Of partitions that hold the same part, the first gives it."""
    whole = np.zeros(shape, shards[0].dtype)
    for window, shard in reversed(list(zip(_windows(sharding, shape), shards, strict=True))):
        part = whole[(*window, ...)]
        stacked = shard[(None,) * (len(shape) - shard.ndim) + (...,)]
        part[...] = stacked[(*map(slice, part.shape), ...)]
    return whole


def stored(given: Sequence[TensorSpec]) -> list[tuple[Sharding, tuple[int, ...]]]:
    """The sharding and the whole shape of each tensor that holds these arguments or results."""
    return [
        (spec.sharding, spec.shape)
        for spec in given
        for _ in specs.storage_types(spec.dtype)
        if spec.sharding
    ]


def constant(model: Model, name: int, partition: int) -> Pages:
    """One that differs between partitions has the pages of each in turn."""
    pages, count = model.constants[name], layout.page_count(model.tensors[name])
    return pages if len(pages) == count else pages[partition * count :][:count]


def local(spec: TensorSpec) -> TensorSpec:
    """As one partition sees it."""
    return replace(spec, shape=spec.sharding.shape, sharding=None) if spec.sharding else spec


def partition_of(model: Model, partition: int) -> Model:
    return replace(
        model,
        arguments=tuple(map(local, model.arguments)),
        results=tuple(map(local, model.results)),
        constants={name: constant(model, name, partition) for name in model.constants},
    )
