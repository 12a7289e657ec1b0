"""Constants, shapes, and the ops that only rearrange a tensor."""

import math
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
import onnx
from jax import lax

from ttc.onnx.rules import (
    Fixed,
    Flag,
    Ints,
    Tensor,
    Typed,
    Value,
    axes_of,
    axis_of,
    dtype_of,
    rule,
)
from ttc.runtime.layout import Array


@rule("Constant")
def _constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
) -> Array:
    given = [x for x in (value, sparse_value) if x is not None]
    given += [np.array(x, np.int64) for x in (value_int, value_ints) if x is not None]
    given += [np.array(x, np.float32) for x in (value_float, value_floats) if x is not None]
    if len(given) != 1:
        raise ValueError(f"it has {len(given)} values")
    return given[0]


@rule("NonZero", "Unique", "NonMaxSuppression", "MelWeightMatrix", "DequantizePacked")
def _of_constants(
    *input: Fixed,
    node: onnx.NodeProto,
    axis: Any = None,
    sorted: Any = None,
    center_point_box: Any = None,
    output_datatype: Any = None,
    output_dtype: Any = None,
    shape: Any = None,
    format: Any = None,
) -> tuple[Array, ...]:
    """ONNX's own code computes these from the node. Most have no fixed shape on the card."""
    from onnx.reference import ReferenceEvaluator

    results = ReferenceEvaluator(node).run(None, dict(zip(node.input, input, strict=False)))
    return tuple(map(np.asarray, results))


@rule("ConstantOfShape")
def _constant_of_shape(shape: Ints, *, value: Array | None = None) -> Tensor:
    return jnp.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@rule("Range")
def _range(start: Fixed, limit: Fixed, delta: Fixed, *, stash_type: Literal[1, 11] = 1) -> Tensor:
    first, end, step = (x.item() for x in (start, limit, delta))
    if isinstance(first, int):
        values = range(first, end, step)
        kind = np.int32 if max(map(abs, (first, end, step, end - first))) < 2**31 else np.int64
        return (lax.iota(kind, len(values)) * step + first).astype(start.dtype)
    wide = dtype_of(stash_type) if start.itemsize < 4 else start.dtype
    count = max(math.ceil((end - first) / step), 0)
    return (lax.iota(wide, count) * step + first).astype(start.dtype)


@rule("EyeLike")
def _eye_like(x: Typed, *, k: int, dtype: int = 0) -> Tensor:
    rows, columns = (lax.broadcasted_iota(np.int32, x.shape, n) for n in range(x.ndim))
    return (columns - rows == k).astype(dtype_of(dtype) if dtype else x.dtype)


@rule("Trilu")
def _trilu(x: Tensor, k: Tensor = 0, *, upper: Flag) -> Tensor:
    rows, columns = (lax.broadcasted_iota(np.int32, x.shape[-2:], n) for n in range(2))
    k = jnp.clip(k, -x.shape[-2] - 1, x.shape[-1] + 1).astype(np.int32).reshape(())
    return jnp.where(columns - rows >= k if upper else columns - rows <= k, x, jnp.zeros_like(x))


@rule("Shape")
def _shape(x: Typed, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@rule("Size")
def _size(x: Typed) -> Array:
    return np.array(x.size, np.int64)


@rule("Identity")
def _identity(x: Value) -> Any:
    return x


@rule("Reshape")
def _reshape(x: Value, shape: Ints, *, allowzero: Flag = 0) -> Tensor:
    if min(shape, default=0) < -1:
        raise ValueError(f"{shape} is not a shape")
    return x.reshape([size if size or allowzero else x.shape[n] for n, size in enumerate(shape)])


@rule("Flatten")
def flatten(x: Value, *, axis: int) -> Tensor:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@rule("Squeeze")
def _squeeze(x: Value, axes: Ints | None = None) -> Tensor:
    return x.squeeze(axes_of(axes, x.ndim) if axes else None)


@rule("Unsqueeze")
def _unsqueeze(x: Value, axes: Ints) -> Tensor:
    new, sizes = axes_of(axes, x.ndim + len(axes)), iter(x.shape)
    return x.reshape([1 if n in new else next(sizes) for n in range(x.ndim + len(axes))])


@rule("Transpose")
def _transpose(x: Value, *, perm: list[int] | None = None) -> Tensor:
    return x.transpose(perm)


@rule("Expand")
def _expand(x: Tensor, shape: Ints) -> Tensor:
    return jnp.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))


@rule("Tile")
def _tile(x: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) != x.ndim:
        raise ValueError(f"it has {len(repeats)} repeats")
    return jnp.tile(x, repeats)


@rule("Concat")
def _concat(*xs: Tensor, axis: int) -> Tensor:
    return jnp.concatenate([x for x in xs if x.shape != (0,)] or xs[:1], axis)


@rule("Split")
def _split(
    x: Tensor, split: Ints | None = None, *, axis: int, outputs: int, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    size, step = x.shape[axis], -(-x.shape[axis] // outputs)
    sizes = split or [max(0, min(step, size - n * step)) for n in range(outputs)]
    if len(sizes) != outputs or num_outputs not in (0, outputs):
        raise ValueError(f"it has {outputs} outputs, for {num_outputs or len(sizes)} parts")
    return tuple(lax.split(x, sizes, axis_of(axis, x.ndim)))


@rule("Slice")
def _slice(
    x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    chosen, index = axes_of(axes or range(len(starts)), x.ndim), [slice(None)] * x.ndim
    for axis, start, end, step in zip(chosen, starts, ends, steps or [1] * len(ends), strict=True):
        # Going backwards from before the first element, Python takes nothing and ONNX takes that.
        taken = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        if len(taken) > 1:
            index[axis] = slice(taken.start, taken.stop if taken.stop >= 0 else None, step)
        else:
            index[axis] = slice(taken.start, taken.start + len(taken))
    return x[tuple(index)] if index else x


@rule("Pad")
def _pad(
    x: Tensor,
    pads: Ints,
    value: Tensor = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Tensor:
    chosen, widths = axes_of(range(x.ndim) if axes is None else axes, x.ndim), [(0, 0)] * x.ndim
    for axis, *pair in zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True):
        widths[axis] = pair[0], pair[1]
    fill = jnp.asarray(0 if value is None or not jnp.size(value) else value, x.dtype).reshape(())
    if mode == "constant":
        return lax.pad(x, fill, [(*pair, 0) for pair in widths])
    x = lax.pad(x, fill, [(min(low, 0), min(high, 0), 0) for low, high in widths])
    return jnp.pad(x, [(max(low, 0), max(high, 0)) for low, high in widths], mode)


@rule("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        x = x.reshape(n, b, b, c // b**2, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(n, c // b**2, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, c // b**2, h * b, w * b)


@rule("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    x = x.reshape(n, c, h // b, b, w // b, b).transpose(order)
    return x.reshape(n, c * b * b, h // b, w // b)
