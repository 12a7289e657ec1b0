"""Views, copies and new tensors: ops that compute nothing."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.runtime.errors import UnsupportedError
from ttc.torch._rules.pointwise import converted
from ttc.torch._rules.registry import Call, gradients, rule


@rule("alias clone detach lift_fresh lift_fresh_copy _to_copy _lazy_clone")
@rule("prims::clone prims::view_of prims::copy_strided prims::device_put")
@rule("prims::convert_element_type")
def _same(out: Call, x: Any, *_: Any) -> Any:
    return converted(x, out.dtype)


@rule("view _unsafe_view _reshape_alias unsqueeze squeeze squeeze.dim squeeze.dims")
@rule("prims::reshape prims::squeeze prims::split_dim prims::collapse prims::collapse_view")
def _reshape(out: Call, x: Any, *_: Any) -> Any:
    return x.reshape(out.shape)


@rule("view.dtype prims::view_of_dtype")
def _bitcast(out: Call, x: Any, _: Any) -> Any:
    return x.view(out.dtype)


@rule("view_as_real")
def _view_as_real(out: Call, x: Any) -> Any:
    return jnp.stack([x.real, x.imag], -1)


@rule("view_as_complex")
def _view_as_complex(out: Call, x: Any) -> Any:
    return lax.complex(x[..., 0], x[..., 1])


@rule("permute prims::transpose")
def _permute(out: Call, x: Any, dims: Sequence[int]) -> Any:
    return jnp.transpose(x, dims)


@rule("t transpose.int")
def _transpose(out: Call, x: Any, first: int = 0, second: int = -1) -> Any:
    return jnp.swapaxes(x, first, second) if x.ndim else x


@rule("expand")
def _expand(out: Call, x: Any, *_: Any) -> Any:
    return jnp.broadcast_to(x, out.shape)


@rule("prims::broadcast_in_dim")
def _broadcast_in_dim(out: Call, x: Any, shape: Sequence[int], dims: Sequence[int]) -> Any:
    return lax.broadcast_in_dim(x, shape, dims)


@rule("repeat")
def _repeat(out: Call, x: Any, counts: Sequence[int]) -> Any:
    return jnp.tile(x, counts)


@rule("copy fill prims::fill")
def _copy(out: Call, _: Any, source: Any, non_blocking: bool = False) -> Any:
    source = converted(source, out.dtype)
    extra = max(source.ndim - len(out.shape), 0)
    return jnp.broadcast_to(source.reshape(source.shape[extra:]), out.shape)


@rule("empty.memory_format empty_strided empty_permuted empty_like new_empty new_empty_strided")
@rule("zeros zeros_like new_zeros zero _efficientzerotensor")
@rule("prims::empty prims::empty_strided prims::empty_permuted")
def _zeros(out: Call, *_: Any) -> Any:
    return jnp.zeros(out.shape, out.dtype)


@rule("full full_like prims::full prims::full_like")
def _full(out: Call, like: Any, value: Any, *_: Any) -> Any:
    return _copy(out, like, value)


@rule("scalar_tensor prims::scalar_tensor")
def _scalar(out: Call, value: Any, *_: Any) -> Any:
    return converted(value, out.dtype)


@rule("prims::iota")
def _iota(out: Call, length: int, start: int, step: int, *_: Any) -> Any:
    places = lax.iota(out.dtype, length)
    places = places if step == 1 else places * step
    return places + start if start else places


@rule("arange.start_step")
def _arange(out: Call, start: Any, end: Any, step: Any, *_: Any) -> Any:
    if jnp.issubdtype(out.dtype, jnp.integer):
        return _iota(out, out.shape[0], int(start), int(step))
    # PyTorch computes each element in f64, which is scalar code on the card.
    return (start + step * np.arange(out.shape[0], dtype=np.float64)).astype(out.dtype)


@rule("select.int")
def _select(out: Call, x: Any, dim: int, index: int) -> Any:
    return lax.index_in_dim(x, index, dim % x.ndim, keepdims=False)


@rule("slice")
def _slice(out: Call, x: Any, dim: int, start: int | None, end: int | None, step: int) -> Any:
    start, end, _ = slice(start, end).indices(x.shape[dim])
    return lax.slice_in_dim(x, start, max(start, end), step, dim % x.ndim)


def spread(x: Any, dim: int, start: int, step: int, size: int) -> Any:
    """The inverse of a slice, with zeros between its elements."""
    widths = [(0, 0, 0)] * x.ndim
    widths[dim] = start, size - start - max((x.shape[dim] - 1) * step + 1, 0), step - 1
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


@rule("slice_scatter")
def _slice_scatter(
    out: Call, x: Any, part: Any, dim: int, start: int | None, end: int | None, step: int
) -> Any:
    dim, part = dim % x.ndim, converted(part, x.dtype)
    size, length = x.shape[dim], part.shape[dim]
    first, _, _ = slice(start, end).indices(size)
    if step == 1:
        before, _, after = jnp.split(x, [first, first + length], dim)
        return jnp.concatenate([before, part, after], dim)
    written = spread(jnp.ones(part.shape, bool), dim, first, step, size)
    return jnp.where(written, spread(part, dim, first, step, size), x)


@rule("select_scatter")
def _select_scatter(out: Call, x: Any, part: Any, dim: int, index: int) -> Any:
    index %= x.shape[dim]
    return _slice_scatter(out, x, jnp.expand_dims(part, dim % x.ndim), dim, index, index + 1, 1)


@rule("slice_backward")
def _slice_backward(out: Call, x: Any, _: Any, dim: int, start: int, end: int, step: int) -> Any:
    size = out.shape[dim]
    return spread(x, dim, slice(start, end).indices(size)[0], step, size)


@rule("select_backward")
def _select_backward(out: Call, x: Any, _: Any, dim: int, index: int) -> Any:
    size = out.shape[dim]
    return spread(jnp.expand_dims(x, dim % len(out.shape)), dim, index % size, 1, size)


@rule("split_with_sizes")
def _split(out: Call, x: Any, sizes: Sequence[int], dim: int) -> Any:
    return lax.split(x, sizes, dim % x.ndim)


@rule("cat prims::cat")
def _cat(out: Call, parts: Sequence[Any], dim: int) -> Any:
    return jnp.concatenate([converted(x, out.dtype) for x in parts if x.size], dim)


@rule("flip prims::rev")
def _flip(out: Call, x: Any, dims: Sequence[int]) -> Any:
    return jnp.flip(x, tuple(dims)) if x.ndim else x


def _pairs(x: Any, padding: Sequence[int]) -> list[tuple[int, int]]:
    pairs = list(zip(padding[::2], padding[1::2], strict=True))[::-1]
    return [(0, 0)] * (x.ndim - len(pairs)) + pairs


@rule("constant_pad_nd")
def _constant_pad(out: Call, x: Any, padding: Sequence[int], value: Any) -> Any:
    return lax.pad(x, converted(value, x.dtype), [(*pair, 0) for pair in _pairs(x, padding)])


def _edge_pad(x: Any, padding: Sequence[int], mode: str) -> Any:
    pairs = _pairs(x, padding)
    x = jnp.pad(x, np.maximum(pairs, 0).tolist(), mode)
    return lax.pad(x, jnp.zeros((), x.dtype), [(min(a, 0), min(b, 0), 0) for a, b in pairs])


@rule("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflection_pad(out: Call, x: Any, padding: Sequence[int]) -> Any:
    return _edge_pad(x, padding, "reflect")


@rule("replication_pad1d replication_pad2d replication_pad3d")
def _replication_pad(out: Call, x: Any, padding: Sequence[int]) -> Any:
    return _edge_pad(x, padding, "edge")


@rule("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def _replication_pad_backward(out: Call, gradient: Any, x: Any, padding: Sequence[int]) -> Any:
    return gradients(lambda own: _edge_pad(own, padding, "edge"), gradient, x)[0]


@rule("diagonal")
def _diagonal(out: Call, x: Any, offset: int, first: int, second: int) -> Any:
    x = jnp.moveaxis(x, (first, second), (-2, -1))
    places = np.arange(out.shape[-1], dtype=np.int32)
    return x[..., places + max(-offset, 0), places + max(offset, 0)]


@rule("diagonal_scatter")
def _diagonal_scatter(out: Call, x: Any, part: Any, offset: int, first: int, second: int) -> Any:
    x = jnp.moveaxis(x, (first, second), (-2, -1))
    rows, columns = x.shape[-2:]
    line = spread(converted(part, x.dtype), -1, max(offset, 0), 1, columns) if part.size else None
    x = (
        x
        if line is None
        else jnp.where(jnp.eye(rows, columns, offset, bool), line[..., None, :], x)
    )
    return jnp.moveaxis(x, (-2, -1), (first, second))


def _strided(shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
    steps = (lax.broadcasted_iota(jnp.int32, shape, n) * each for n, each in enumerate(strides))
    return sum(steps, jnp.full(shape, offset, jnp.int32))


@rule("unfold")
def _unfold(out: Call, x: Any, dim: int, size: int, step: int) -> Any:
    if not x.ndim:
        return x.reshape(out.shape)
    dim %= x.ndim
    places = _strided((out.shape[dim], size), (step, 1), 0)
    return jnp.moveaxis(jnp.take(x, places, dim, mode="clip"), dim + 1, -1)


def _in_memory(
    out: Call, x: Any, shape: Sequence[int], strides: Sequence[int], offset: int | None
) -> tuple[Any, Any, list[int]]:
    """The storage that `x` fills, the places of a view in it, and the order of its dimensions."""
    like = out.operand(0)
    order = sorted(range(x.ndim), key=lambda dim: -like.stride(dim))
    first = 0 if offset is None else offset - like.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if not like.permute(order).is_contiguous() or first < 0 or last >= x.size:
        raise UnsupportedError("it reaches storage that is not its operand's alone")
    return jnp.transpose(x, order).ravel(), _strided(shape, strides, first), order


@rule("as_strided prims::as_strided")
def _as_strided(out: Call, x: Any, shape: Sequence[int], strides: Any, offset: int | None) -> Any:
    like = out.operand(0)
    own, wanted = (
        [pair for pair in zip(*each, strict=True) if pair[0] != 1]
        for each in ((x.shape, like.stride()), (shape, strides))
    )
    # Most are permutations, which functionalization and decompositions spell so.
    if sorted(own) == sorted(wanted) and offset in (None, like.storage_offset()):
        ranks = np.argsort(np.lexsort(np.reshape(wanted, (-1, 2)).T))
        order = np.lexsort(np.reshape(own, (-1, 2)).T)[ranks]
        return x.squeeze().transpose(order.tolist()).reshape(shape)
    storage, places, _ = _in_memory(out, x, shape, strides, offset)
    return jnp.take(storage, places, mode="clip")


@rule("as_strided_scatter prims::as_strided_scatter")
def _as_strided_scatter(out: Call, x: Any, part: Any, *view: Any) -> Any:
    if not part.size:
        return x
    storage, places, order = _in_memory(out, x, *view)
    storage = storage.at[places].set(converted(part, x.dtype))
    return storage.reshape([x.shape[dim] for dim in order]).transpose(np.argsort(order).tolist())


@rule("resize resize_as")
def _resize(out: Call, x: Any, *_: Any) -> Any:
    size = math.prod(out.shape)
    if not (out.operand(0).is_contiguous() and out.like.is_contiguous() and size <= x.size):
        raise UnsupportedError("it reaches storage that is not its operand's alone")
    return x.ravel()[:size].reshape(out.shape)
