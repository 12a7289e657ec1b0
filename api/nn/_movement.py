"""The ops that move values and compute none."""

import builtins
import inspect
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.nn._calls import checked, require
from ttc.nn._defining import Array, Function, define, is_float
from ttc.nn._formats import BLOCK_FLOATS, DataType, Layout
from ttc.nn._tensor import Tensor
from ttc.runtime.errors import UnsupportedError


def concat(tensors: Sequence[Array], dim: int = 0, groups: int = 1) -> Array:
    require(len({tensor.dtype for tensor in tensors}) == 1, "the tensors differ in dtype")
    if groups == 1:
        return jnp.concatenate(tensors, dim)
    pieces = zip(*(jnp.split(tensor, groups, dim) for tensor in tensors), strict=True)
    return jnp.concatenate([piece for group in pieces for piece in group], dim)


def pad(x: Array, padding: Sequence[Any], value: Any = 0.0, fill: float | None = None) -> Array:
    """`padding` is a pair for each of the last dimensions. Or: a shape, a start, then the value."""
    if isinstance(value, Sequence):
        sides = zip(padding, value, x.shape, strict=True)
        return pad(x, [(start, size - start - own) for size, start, own in sides], fill or 0)
    widths = [(0, 0)] * (x.ndim - len(padding)) + [tuple(pair) for pair in padding]
    return jnp.pad(x, widths, constant_values=value)


def _slice(
    x: Array,
    slice_start: Sequence[int],
    slice_end: Sequence[int],
    slice_step: Sequence[int] | None = None,
) -> Array:
    if any(hasattr(each, "dtype") for each in (slice_start, slice_end)):
        raise UnsupportedError("starts and ends in tensors are not supported")
    require(len(slice_start) == len(slice_end) == x.ndim, f"give {x.ndim} starts and ends")
    return x[tuple(map(builtins.slice, slice_start, slice_end, slice_step or [1] * x.ndim))]


def getitem(x: Array, key: Any) -> Array:
    # NumPy refuses an index that is out of range, where JAX would clamp it.
    np.broadcast_to(False, x.shape)[key]
    return x[key]


def split(x: Array, split_size: int | Sequence[int], dim: int = 0) -> list[Array]:
    if isinstance(split_size, int):
        return jnp.split(x, list(range(split_size, x.shape[dim], split_size)), dim)
    require(sum(split_size) == x.shape[dim], f"the sizes must add up to {x.shape[dim]}")
    return jnp.split(x, np.cumsum(split_size)[:-1].tolist(), dim)


def _reshape(x: Any, shape: Sequence[int], padded_shape: Sequence[int] | None = None) -> Any:
    """With `padded_shape`, the values are laid out in that, and `shape` is the part that counts."""
    if padded_shape is None or math.prod(shape) == x.size:
        return x.reshape(shape)
    return x.reshape(padded_shape)[tuple(map(builtins.slice, shape))]


def squeeze(x: Any, dim: int | Sequence[int] | None = None) -> Any:
    axes = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    return x.squeeze(tuple(axis for axis in axes if x.shape[axis] == 1))


def embedding(x: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """`padding_idx` only tells TT-NN which row to keep at hand."""
    require(is_float(weight), "the indices come first, and then the weight")
    table = weight.reshape(-1, weight.shape[-1])
    # As in TT-NN, [batch, 1, 1, length] gives [batch, length, width].
    indices = x.reshape(x.shape[0], x.shape[-1]) if x.ndim == 4 else x
    return table.at[indices.astype(jnp.int32)].get(mode="clip")


def chunk(x: Array, chunks: int, dim: int) -> list[Array]:
    require(chunks > 0, "chunks must be positive")
    return split(x, -(-x.shape[dim] // chunks), dim)


def narrow(x: Array, dim: int, start: int, length: int) -> Array:
    start = start + x.shape[dim] if start < 0 else start
    return lax.slice_in_dim(x, start, start + length, axis=dim)


def expand(x: Array, output_shape: Sequence[int]) -> Array:
    own = (1,) * (len(output_shape) - x.ndim) + x.shape
    sizes = zip(own, output_shape, strict=True)
    return jnp.broadcast_to(x, [old if new == -1 else new for old, new in sizes])


def fill_rm(
    N: int, C: int, H: int, W: int, hOnes: int, wOnes: int, any: Array, val_hi: float, val_lo: float
) -> Array:
    is_high = (jnp.arange(H)[:, None] < hOnes) & (jnp.arange(W) < wOnes)
    return jnp.broadcast_to(jnp.where(is_high, val_hi, val_lo).astype(any.dtype), (N, C, H, W))


def _fill_ones_rm(N: int, C: int, H: int, W: int, hOnes: int, wOnes: int, any: Array) -> Array:
    return fill_rm(N, C, H, W, hOnes, wOnes, any, 1, 0)


def _reinterpreted(x: Array, to: DataType) -> Array:
    require(to not in BLOCK_FLOATS, "block floats have no bits of their own")
    require(x.itemsize == np.dtype(to.value).itemsize, f"{to.value} has another width")
    return lax.bitcast_convert_type(x, to.value)


_bitcast = define("bitcast", _reinterpreted, widens=False)


@checked()
def bitcast(input_tensor: Tensor, dtype: DataType, **options: Any) -> Any:
    return _bitcast(input_tensor, dtype, dtype=dtype, **options)


_FUNCTIONS: dict[str, Function] = {
    "chunk": chunk,
    "concat": concat,
    "expand": expand,
    # No result here depends on what a tile's padding holds.
    "fill_implicit_tile_padding": lambda x, fill_value: x,
    "fill_ones_rm": _fill_ones_rm,
    "fill_rm": fill_rm,
    "narrow": narrow,
    "reshape_on_device": lambda x, W, Z, Y, X: x.reshape(W, Z, Y, X),
    "roll": lambda x, shifts, dim=None: jnp.roll(x, shifts, dim),
    "getitem": getitem,
    "pad": pad,
    "permute": lambda x, dims, pad_value=0.0: jnp.transpose(x, tuple(dims)),
    "repeat": lambda x, repeat_dims: jnp.tile(x, tuple(repeat_dims)),
    "repeat_interleave": lambda x, repeats, dim: jnp.repeat(x, repeats, dim),
    "slice": _slice,
    "split": split,
    "stack": lambda tensors, dim=0: jnp.stack(tensors, dim),
    "transpose": lambda x, dim1, dim2, pad_value=0.0: jnp.swapaxes(x, dim1, dim2),
}
_PADDING = "pad_value", "skip_padding_fill"
# A tensor on the host can be given another shape too.
_RESHAPES: dict[str, Function] = {
    "reshape": _reshape,
    "squeeze": squeeze,
    "view": lambda x, shape: x.reshape(shape),
    "unsqueeze": lambda x, dim: x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), dim).shape),
    "unsqueeze_to_4D": lambda x: x.reshape((1,) * (4 - x.ndim) + x.shape),
}


def _anywhere(name: str, function: Function) -> Function:
    on_device = define(name, function, widens=False, hints=(*_PADDING, "reshape_tile_mode"))

    @checked(name=name)
    def reshape(input_tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if input_tensor._device is not None:
            return on_device(input_tensor, *args, **kwargs)
        own = {key: kwargs[key] for key in kwargs.keys() & inspect.signature(function).parameters}
        array = function(input_tensor.to_numpy(), *args, **own)
        return Tensor(array, input_tensor.dtype, layout=input_tensor.layout)

    reshape.__name__ = name
    return reshape


_embedding = define(
    "embedding", embedding, widens=False, like=("weight",), hints=("embeddings_type",)
)


@checked(name="embedding")
def _embed(
    input_tensor: Tensor, weight: Tensor, *, layout: Layout | None = None, **options: Any
) -> Any:
    if weight.dtype in BLOCK_FLOATS:
        options["dtype"] = options.get("dtype") or DataType.BFLOAT16
    return _embedding(input_tensor, weight, output_layout=layout or weight.layout, **options)


OPS: dict[str, Function] = {
    **{
        name: define(name, function, widens=False, hints=_PADDING)
        for name, function in _FUNCTIONS.items()
    },
    **{name: _anywhere(name, function) for name, function in _RESHAPES.items()},
    "bitcast": bitcast,
    "embedding": _embed,
}
