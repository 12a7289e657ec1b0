"""Gathers and scatters."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.jax_ops import extreme
from ttc.runtime.errors import UnsupportedError
from ttc.torch._rules.pointwise import converted
from ttc.torch._rules.registry import Call, gradients, rule, widened

_COMBINERS = {"sum": "add", "add": "add", "mean": "add", "amax": "max", "amin": "min"}
_COMBINERS |= {"prod": "multiply", "multiply": "multiply"}
_UNWRAPPED = {"mode": "clip", "wrap_negative_indices": False}


def _along(dim: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * dim, index)


@rule("index_select")
def _index_select(out: Call, x: Any, dim: int, index: Any) -> Any:
    x = jnp.atleast_1d(x)
    return x.at[_along(dim % x.ndim, index.ravel())].get(**_UNWRAPPED).reshape(out.shape)


@rule("embedding")
def _embedding(out: Call, table: Any, index: Any, *_: Any) -> Any:
    return table.at[index].get(**_UNWRAPPED)


@rule("embedding_renorm")
def _embedding_renorm(out: Call, table: Any, index: Any, most: float, p: float) -> Any:
    rows = widened(table[index])
    norms = jnp.linalg.vector_norm(rows, axis=-1, keepdims=True, ord=p)
    rows = jnp.where(norms > most, rows * (most / (norms + 1e-7)), rows)
    return table.at[index].set(rows.astype(table.dtype))


@rule("embedding_dense_backward")
def _embedding_backward(
    out: Call, gradient: Any, index: Any, rows: int, padding: int, by_frequency: bool
) -> Any:
    if by_frequency:
        counts = jnp.zeros(rows, jnp.float32).at[index].add(1)
        gradient = gradient / counts[index][..., None]
    if padding >= 0:
        gradient = jnp.where((index == padding)[..., None], 0, gradient)
    return jnp.zeros(out.shape, gradient.dtype).at[index].add(gradient, **_UNWRAPPED)


def _corner(x: Any, shape: Sequence[int], but: int | None = None) -> Any:
    return x[tuple(slice(None if dim == but else size) for dim, size in enumerate(shape))]


@rule("gather")
def _gather(out: Call, x: Any, dim: int, index: Any, _: bool) -> Any:
    x, index = jnp.atleast_1d(x, index)
    # An index that was expanded takes whole rows.
    strides = out.operand(2).stride() or (1,)
    same = [n for n, stride in enumerate(strides) if stride == 0 and n != dim % x.ndim]
    x = _corner(x, index.shape, dim % x.ndim)
    index = _corner(index, [1 if n in same else size for n, size in enumerate(index.shape)])
    return jnp.take_along_axis(x, index, dim, mode="clip").reshape(out.shape)


def _combined(x: Any, at: Any, values: Any, how: str | None, include_self: bool = True) -> Any:
    if how is None:
        return x.at[at].set(values, mode="drop")
    combiner = _COMBINERS[how]
    if x.dtype == bool:
        combiner = {"add": "max", "multiply": "min"}.get(combiner, combiner)
    if not include_self:
        ends = {"max": extreme(x.dtype, -1), "min": extreme(x.dtype, 1)}
        x = x.at[at].set(ends.get(combiner, combiner == "multiply"), mode="drop")
    result = getattr(x.at[at], combiner)(values, mode="drop")
    if how != "mean":
        return result
    counts = jnp.maximum(jnp.full_like(x, include_self).at[at].add(1, mode="drop"), 1)
    return result // counts if jnp.issubdtype(x.dtype, jnp.integer) else result / counts


@rule("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    out: Call, x: Any, dim: int, index: Any, values: Any, how: str | None = None, own: bool = True
) -> Any:
    if not index.size:
        return x
    x, index, values = *jnp.atleast_1d(x, index), converted(values, x.dtype)
    at: list[Any] = list(jnp.indices(index.shape, index.dtype, sparse=True))
    at[dim] = index
    values = _corner(values, index.shape) if values.ndim else values
    return _combined(x, tuple(at), values, how, own).reshape(out.shape)


@rule("scatter_add")
def _scatter_add(out: Call, x: Any, dim: int, index: Any, values: Any) -> Any:
    return _scatter(out, x, dim, index, values, "sum")


@rule("index_copy index_reduce")
def _index_reduce(
    out: Call, x: Any, dim: int, index: Any, values: Any, how: str | None = None, own: bool = True
) -> Any:
    x, values = jnp.atleast_1d(x, values)
    return _combined(x, _along(dim % x.ndim, index.ravel()), values, how, own).reshape(out.shape)


@rule("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(out: Call, x: Any, dim: int, index: Any, value: Any) -> Any:
    """PyTorch's decomposition goes by way of index_copy, which takes no negative index."""
    return _index_reduce(out, x, dim, index, converted(value, x.dtype))


@rule("index_add")
def _index_add(out: Call, x: Any, dim: int, index: Any, values: Any, alpha: Any) -> Any:
    values = values if alpha == 1 else values * converted(alpha, x.dtype)
    return _index_reduce(out, x, dim, index, values, "sum")


def _subscript(indices: Sequence[Any]) -> tuple[Any, ...]:
    if any(index is not None and index.dtype in (bool, jnp.uint8) for index in indices):
        raise UnsupportedError("it takes a mask of booleans only as its one index")
    return tuple(slice(None) if index is None else index for index in indices)


@rule("index _unsafe_index")
def _index(out: Call, x: Any, indices: Sequence[Any]) -> Any:
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    at, rank = _subscript(indices), max(indices[dim].ndim for dim in dims)
    shapes = [(1,) * (rank - indices[dim].ndim) + indices[dim].shape for dim in dims]
    is_outer = rank == len(dims) == dims[-1] - dims[0] + 1 > 1
    if not is_outer or any(math.prod(shape) != shape[n] for n, shape in enumerate(shapes)):
        return x.at[at].get(mode="clip")
    # An outer product of indices, as in resizing, takes whole lines one dimension at a time.
    for dim in reversed(dims):
        x = x.at[_along(dim, indices[dim].ravel())].get(mode="clip")
    return x


def _ranks(mask: Any) -> Any:
    """For each true element, how many come before it."""
    return jnp.cumsum(mask.ravel(), dtype=jnp.int32).reshape(mask.shape) - 1


@rule("index_put _unsafe_index_put")
def _index_put(out: Call, x: Any, indices: Sequence[Any], values: Any, accumulate: bool) -> Any:
    values = converted(values, x.dtype)
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    if len(dims) > 1 or indices[dims[0]].dtype not in (bool, jnp.uint8):
        at = _subscript(indices)
        rank = len(jax.eval_shape(lambda: x[at]).shape)
        values = values.reshape(values.shape[max(values.ndim - rank, 0) :])
        return _combined(x, at, values, "sum" if accumulate else None)
    mask, [dim] = indices[dims[0]].astype(bool), dims
    after = x.ndim - dim - mask.ndim
    values = values.reshape(((1,) * x.ndim + values.shape)[-(dim + 1 + after) :])
    if not values.size:
        return x
    if values.shape[dim] == 1:
        values = jnp.expand_dims(values, tuple(range(dim, dim + mask.ndim - 1)))
    else:
        out.require(mask.sum() == values.shape[dim], "the mask does not select as many as it gets")
        values = jnp.take(values, _ranks(mask), dim, mode="clip")
    return jnp.where(mask[(..., *[None] * after)], x + values if accumulate else values, x)


@rule("masked_scatter")
def _masked_scatter(out: Call, x: Any, mask: Any, source: Any) -> Any:
    if not source.size:
        out.require(~mask, "the mask selects more elements than the source has")
        return jnp.broadcast_to(x, out.shape)
    # Where the mask repeats along the last dimensions, whole rows move.
    like, kept = out.operand(1).expand(out.shape), len(out.shape)
    while kept and not like.stride(kept - 1) and not source.size % math.prod(out.shape[kept - 1 :]):
        kept -= 1
    rows = source.reshape(-1, *out.shape[kept:])
    mask = jnp.broadcast_to(mask, out.shape)
    chosen = mask[(..., *[0] * (mask.ndim - kept))]
    out.require(chosen.sum() <= len(rows), "the mask selects more elements than the source has")
    return jnp.where(mask, jnp.take(rows, _ranks(chosen), 0, mode="clip"), x)


@rule("masked_scatter_backward")
def _masked_scatter_backward(out: Call, gradient: Any, mask: Any, _: Any) -> Any:
    mask, size = jnp.broadcast_to(mask, gradient.shape), math.prod(out.shape)
    places = jnp.where(mask, _ranks(mask), size)
    return jnp.zeros(size, gradient.dtype).at[places].set(gradient, mode="drop").reshape(out.shape)


@rule("take")
def _take(out: Call, x: Any, index: Any) -> Any:
    return x.ravel().at[index].get(mode="clip")


@rule("put")
def _put(out: Call, x: Any, index: Any, values: Any, accumulate: bool) -> Any:
    how = "sum" if accumulate else None
    return _combined(x.ravel(), index.ravel(), values.ravel(), how).reshape(x.shape)


def _counted(row: Any, x: Any, right: bool) -> Any:
    """How many elements of each sorted row come before each of its `x`."""
    method = "compare_all" if row.shape[-1] * x.size <= 1 << 24 else "sort"

    def search(own: Any, values: Any) -> Any:
        return jnp.searchsorted(own, values, "right" if right else "left", method=method)

    if not row.size:
        return jnp.zeros(x.shape, jnp.int32)
    return (
        search(row, x) if row.ndim == 1 else jnp.vectorize(search, signature="(n),(m)->(m)")(row, x)
    )


@rule("searchsorted")
def _searchsorted(
    out: Call, row: Any, x: Any, _: bool, right: bool, side: str | None, sorter: Any
) -> Any:
    row = row if sorter is None else jnp.take_along_axis(row, sorter, -1, mode="clip")
    return _counted(row, jnp.asarray(x), right or side == "right")


@rule("bucketize")
def _bucketize(out: Call, x: Any, boundaries: Any, _: bool, right: bool) -> Any:
    return _counted(boundaries, jnp.asarray(x), right)


def _owners(counts: Any, size: int) -> Any:
    """Each position as often as its count."""
    return _counted(jnp.cumsum(counts, dtype=jnp.int32), lax.iota(jnp.int32, size), right=True)


@rule("repeat_interleave.Tensor")
def _repeat_interleave(out: Call, counts: Any, size: int) -> Any:
    out.require((counts >= 0) & (counts.sum() == size), "the repeats do not add up to the size")
    return _owners(counts, size)


@rule("nonzero_static")
def _nonzero_static(out: Call, x: Any, size: int, fill: int) -> Any:
    places = _owners(x.ravel() != 0, size)[:, None]
    strides = np.cumprod([1, *x.shape[:0:-1]], dtype=np.int32)[::-1]
    found = places // np.maximum(strides, 1) % np.maximum(np.int32(x.shape), 1)
    return jnp.where(places < x.size, found, fill)


@rule("histc")
def _histc(out: Call, x: Any, bins: int, low: Any, high: Any) -> Any:
    x = widened(x).ravel()
    if low == high and x.size:
        low, high = x.min(), x.max()
    low, high = low - (low == high), high + (low == high)
    places = jnp.minimum(((x - low) * bins / (high - low)).astype(jnp.int32), bins - 1)
    places = jnp.where((x >= low) & (x <= high), places, bins)
    return (places[:, None] == jnp.arange(bins)).sum(0)


def _bag_of(index: Any, offsets: Any, padding: int, count: int) -> Any:
    """It is `count` for the indices that belong to none."""
    bag = _counted(offsets, lax.iota(offsets.dtype, index.size), right=True) - 1
    return jnp.where(index == padding, count, bag)


def _bags(table: Any, index: Any, bag: Any, count: int, mode: int, weights: Any) -> Any:
    rows = widened(table.at[index].get(**_UNWRAPPED))
    rows = rows if weights is None else rows * weights[:, None]
    empty = jnp.zeros((count, table.shape[1]), rows.dtype)
    return _combined(empty, bag, rows, ("sum", "mean", "amax")[mode], include_self=False)


@rule("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    out: Call,
    table: Any,
    index: Any,
    offsets: Any,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Any,
    has_end: bool,
    padding: int,
) -> Any:
    count = out.shape[0]
    bag = _bag_of(index, offsets, padding, count)
    result = _bags(table, index, bag, count, mode, weights)

    def greatest() -> Any:
        if mode != 2:
            return jnp.zeros(out.node.meta["val"][3].shape, jnp.int32)
        rows = jnp.where(table[index] == result[bag], index[:, None], len(table))
        return jnp.full(out.shape, len(table), index.dtype).at[bag].min(rows, mode="drop")

    # The other results serve only the gradient's rule, which finds the bags again.
    unused = (jnp.zeros(like.shape, jnp.int32) for like in out.node.meta["val"][1:3])
    return result, *unused, greatest


@rule("_embedding_bag_per_sample_weights_backward")
def _bag_weights_backward(
    out: Call, gradient: Any, table: Any, index: Any, offsets: Any, *rest: Any
) -> Any:
    bag = _bag_of(index, offsets, rest[-1], len(gradient))
    return (table[index] * gradient.at[bag].get(mode="fill", fill_value=0)).sum(-1)


@rule("_embedding_bag_backward")
def _embedding_bag_backward(
    out: Call, gradient: Any, index: Any, offsets: Any, *settings: Any
) -> Any:
    _, _, greatest, _, by_frequency, mode, sparse, weights, padding = settings
    if by_frequency or sparse:
        raise UnsupportedError("it has neither scale_grad_by_freq nor sparse gradients")
    zeros = jnp.zeros(out.shape, gradient.dtype)
    if mode == 2:
        return zeros.at[greatest, jnp.arange(out.shape[1])].add(gradient, mode="drop")
    bag = _bag_of(index, offsets, padding, len(gradient))
    count = len(gradient)
    return gradients(lambda x: _bags(x, index, bag, count, mode, weights), gradient, zeros)[0]
