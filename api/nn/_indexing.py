"""Gathers and scatters. A gather clamps an index that is outside, and a scatter drops it."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from ttc.nn._calls import require
from ttc.nn._defining import Array, Function, define, is_float
from ttc.nn._formats import Layout
from ttc.runtime.errors import UnsupportedError


def _positions(index: Array) -> Array:
    require(not is_float(index), "indices are integers")
    return index.astype(jnp.int32)


def _elements(x: Array, dim: int, index: Array) -> Any:
    """The elements that `index` names along `dim`, each at its own place along the other axes."""
    require(index.ndim == x.ndim, f"the index must have {x.ndim} dimensions")
    places = [lax.broadcasted_iota(jnp.int32, index.shape, n) for n in range(x.ndim)]
    places[dim] = _positions(index)
    return x.at[tuple(places)]


def gather(input: Array, dim: int, index: Array) -> Array:
    return _elements(input, dim, index).get(mode="clip")


def scatter(input: Array, dim: int, index: Array, src: Array, reduce: str | None = None) -> Array:
    methods = {None: "set", "add": "add", "multiply": "multiply", "max": "max", "min": "min"}
    methods |= {"amax": "max", "amin": "min"}
    require(reduce in methods, f"there is no reduction {reduce!r}")
    updates = src[tuple(map(slice, index.shape))]
    return getattr(_elements(input, dim, index), methods[reduce])(updates, mode="drop")


def _slices(x: Array, dim: int, index: Array) -> Any:
    return x.at[(slice(None),) * range(x.ndim)[dim] + (_positions(index).ravel(),)]


def index_fill(input: Array, dim: int, index: Array, value: float) -> Array:
    is_named = (jnp.arange(input.shape[dim])[:, None] == _positions(index).ravel()).any(1)
    mask = jnp.moveaxis(is_named.reshape(-1, *[1] * (input.ndim - 1)), 0, dim)
    return jnp.where(mask, jnp.asarray(value, input.dtype), input)


def indexed_fill(
    batch_id: Array, input_tensor_a: Array, input_tensor_b: Array, dim: int = 0
) -> Array:
    return _slices(input_tensor_a, dim, batch_id).set(input_tensor_b, mode="drop")


def _rows(x: Array, index: Array) -> Any:
    return x.at[jnp.arange(len(x))[:, None], _positions(index)]


def moreh_getitem(input: Array, index_tensors: Sequence[Array], index_dims: Sequence[int]) -> Array:
    key: list[Any] = [slice(None)] * input.ndim
    for dim, index in zip(index_dims, index_tensors, strict=True):
        key[dim] = _positions(index).ravel()
    return input.at[tuple(key)].get(mode="clip")


def nonzero(x: Array) -> list[Array]:
    """Their number, in the first of eight words, and the four coordinates of each."""
    require(x.ndim == 4, "expected 4 dimensions")
    count = jnp.where(jnp.arange(8) == 0, jnp.count_nonzero(x), 0)
    places = jnp.stack(jnp.nonzero(x, size=x.size), -1)
    return [each.reshape(1, 1, 1, -1).astype(jnp.uint32) for each in (count, places)]


def _remapped(
    topk_tensor: Array,
    expert_mapping_tensor: Array,
    expert_metadata_tensor: Array,
    reduction_size: int = 16,
) -> list[Array]:
    """The weights of the experts that each token chose, and which each run of tokens chose."""
    if expert_mapping_tensor.shape[-1] > 1:
        raise UnsupportedError("experts on several devices are not supported")
    experts = topk_tensor.shape[-1]
    is_chosen = (_positions(expert_metadata_tensor)[..., None] == jnp.arange(experts)).any(-2)
    flags = is_chosen.reshape(1, 1, -1, reduction_size, experts).any(3)
    return [jnp.where(is_chosen, topk_tensor, 0), flags.astype(jnp.uint16)]


_FUNCTIONS: dict[str, Function] = {
    "index_fill": index_fill,
    "index_fill_new": index_fill,
    "moreh_getitem": moreh_getitem,
    "scatter": scatter,
    "scatter_add": lambda input, dim, index, src: scatter(input, dim, index, src, "add"),
    "tosa_gather": lambda input, index: _rows(input, index).get(mode="clip"),
    "tosa_scatter": lambda input, index, src: _rows(input, index).set(src, mode="drop"),
}
OPS = {
    **{name: define(name, function, widens=False) for name, function in _FUNCTIONS.items()},
    "gather": define("gather", gather, widens=False, hints=("sparse_grad",)),
    "indexed_fill": define("indexed_fill", indexed_fill, widens=False, like=("input_tensor_a",)),
    "moe_expert_token_remap": define(
        "moe_expert_token_remap",
        _remapped,
        widens=False,
        outputs=("optional_output_mapping_tensor", "optional_output_reduced_tensor"),
    ),
    "nonzero": define("nonzero", nonzero, widens=False, layout=Layout.ROW_MAJOR),
}
