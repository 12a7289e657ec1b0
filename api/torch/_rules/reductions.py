"""Reductions, scans and sorts."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ttc.torch._rules.pointwise import converted
from ttc.torch._rules.registry import Call, Rule, gradients, rule, widened

Dims = Sequence[int] | int | None


def _axes(x: Any, dims: Dims) -> tuple[int, ...]:
    """None and an empty list both mean all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return tuple(dim % x.ndim for dim in listed) if x.ndim else ()


def _reduction(
    function: Callable[..., Any], has_dims: bool = True, is_strict: bool = False
) -> Rule:
    """If it `is_strict`, an empty list of dimensions means none."""

    def reduce(out: Call, x: Any, dims: Dims = None, *_: Any) -> Any:
        axes = () if is_strict and dims == [] else _axes(x, dims if has_dims else None)
        return function(widened(converted(x, out.dtype)), axes).reshape(out.shape)

    return reduce


def _register() -> None:
    for function, whole, some, strict in (
        (jnp.sum, "sum", "sum.dim_IntList", "prims::sum"),
        (jnp.prod, "prod", "prod.dim_int", "prims::prod"),
        (jnp.mean, "mean", "mean.dim", ""),
        (jnp.max, "max", "amax", "prims::amax"),
        (jnp.min, "min", "amin", "prims::amin"),
        (jnp.any, "any", "any.dim", "any.dims"),
    ):
        rule(whole)(_reduction(function, has_dims=False))
        rule(some)(_reduction(function))
        rule(strict)(_reduction(function, is_strict=True))


_register()


@rule("var_mean.correction")
def _var_mean(out: Call, x: Any, dims: Dims, correction: Any, _: Any) -> Any:
    x, axes = widened(x), _axes(x, dims)
    count = math.prod(x.shape[dim] for dim in axes) - (1 if correction is None else correction)
    mean = x.mean(axes, keepdims=True)
    squares = jnp.square(abs(x - mean) if jnp.iscomplexobj(x) else x - mean)
    return (squares.sum(axes) / max(count, 0)).reshape(out.shape), mean.reshape(out.shape)


@rule("var.correction prims::var")
def _var(out: Call, *operands: Any) -> Any:
    return _var_mean(out, *operands)[0]


@rule("_native_batch_norm_legit_no_training")
def _batch_norm(out: Call, x: Any, *operands: Any) -> Any:
    """In the operands' own type, so that it folds into a product's weights and bias."""
    *vectors, _, epsilon = operands
    scale, shift, mean, variance = jax.tree.map(
        lambda each: each[(..., *[None] * (x.ndim - 2))], vectors
    )
    inverse = lax.rsqrt(variance + epsilon)
    x = (x - mean) * inverse
    x = x if scale is None else x * scale
    return x if shift is None else x + shift, mean.ravel(), inverse.ravel()


@rule("_weight_norm_interface_backward")
def _weight_norm_backward(out: Call, gradient: Any, x: Any, scale: Any, _: Any, dim: int) -> Any:
    others = tuple(n for n in range(x.ndim) if n != dim)

    def normalised(own: Any, size: Any) -> Any:
        return own * size * lax.rsqrt(jnp.square(own).sum(others, keepdims=True))

    return gradients(normalised, gradient, widened(x), widened(scale))


@rule("_softmax")
def _softmax(out: Call, x: Any, dim: int, _: Any) -> Any:
    return jax.nn.softmax(widened(x), _axes(x, dim))


@rule("_log_softmax")
def _log_softmax(out: Call, x: Any, dim: int, _: Any) -> Any:
    return jax.nn.log_softmax(widened(x), _axes(x, dim))


def safe_softmax(x: Any, dim: Dims = -1) -> Any:
    """A row that is all -inf gives zeros."""
    axes = _axes(x, dim)
    top = lax.stop_gradient(jnp.maximum(x.max(axes, keepdims=True), jnp.finfo(x.dtype).min))
    terms = jnp.exp(x - top)
    return terms / jnp.maximum(terms.sum(axes, keepdims=True), 1)


@rule("_safe_softmax")
def _safe_softmax(out: Call, x: Any, dim: int, _: Any) -> Any:
    return safe_softmax(widened(converted(x, out.dtype)), dim)


def _rows(x: Any, dim: int | None) -> Any:
    """With that dimension last."""
    return x.ravel() if dim is None else jnp.moveaxis(jnp.atleast_1d(x), dim, -1)


def _arg_extreme(value: Callable[..., Any], place: Callable[..., Any]) -> Rule:
    def find(out: Call, x: Any, dim: int | None, _: bool) -> Any:
        x, dim = (x.ravel(), 0) if dim is None or not x.ndim else (x, dim)
        return lambda: value(x, dim).reshape(out.shape), lambda: place(x, dim).reshape(out.shape)

    return find


_max = rule("max.dim")(_arg_extreme(jnp.max, jnp.argmax))
_min = rule("min.dim")(_arg_extreme(jnp.min, jnp.argmin))
rule("argmax")(lambda *operands: _max(*operands)[1]())
rule("argmin")(lambda *operands: _min(*operands)[1]())


def _scan(function: Callable[..., Any]) -> Rule:
    def scan(out: Call, x: Any, dim: int, _: Any = None) -> Any:
        x = widened(converted(x, out.dtype))
        return function(x, dim % x.ndim) if x.ndim else x

    return scan


rule("cumsum")(_scan(jnp.cumsum))
rule("cumprod")(_scan(jnp.cumprod))
rule("logcumsumexp")(_scan(lax.cumlogsumexp))


def _running(function: Callable[..., Any]) -> Rule:
    """The last of equal elements gives the index, and a NaN stays."""

    def scan(out: Call, x: Any, dim: int) -> Any:
        x = jnp.atleast_1d(x.astype(jnp.int32) if x.dtype == bool else x)
        dim %= x.ndim
        best, places = function(x, dim), lax.broadcasted_iota(jnp.int32, x.shape, dim)
        found = lax.cummax(jnp.where((x == best) | (x != x), places, 0), dim)
        return best.reshape(out.shape), found.reshape(out.shape)

    return scan


rule("cummax")(_running(lax.cummax))
rule("cummin")(_running(lax.cummin))


def _descending(x: Any) -> Any:
    """Keys in the opposite order, for which NaN comes first."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return ~x
    # Each float moves to the integer of its rank, with the two zeros alike.
    bits = jnp.where(x != x, jnp.nan, x + 0).view(f"int{8 * x.itemsize}")
    size = bits & jnp.iinfo(bits.dtype).max
    return jnp.where(bits < 0, size, -size)


@rule("sort")
def _sort(out: Call, x: Any, dim: int, descending: bool) -> Any:
    x = jnp.atleast_1d(x)
    order = cache(lambda: jnp.argsort(_descending(x) if descending else x, dim))

    def values() -> Any:
        ascending = jnp.sort(x, dim)
        return (jnp.flip(ascending, dim) if descending else ascending).reshape(out.shape)

    return values, lambda: order().reshape(out.shape)


@rule("sort.stable")
def _stable_sort(out: Call, x: Any, _: Any, dim: int, descending: bool) -> Any:
    return _sort(out, x, dim, descending)


@rule("topk")
def _topk(out: Call, x: Any, k: int, dim: int, largest: bool, _: bool) -> Any:
    rows = _rows(x, dim)
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    # NaN is the greatest whatever its sign.
    rows = jnp.where(rows != rows, jnp.nan, rows) if is_float else rows
    opposite = jnp.negative if is_float else jnp.invert
    values, places = lax.top_k(rows if largest else opposite(rows), k)
    results = values if largest else opposite(values), places
    return [jnp.moveaxis(each, -1, dim).reshape(out.shape) for each in results]


def _at_rank(out: Call, rows: Any, rank: Any) -> list[Any]:
    rank = jnp.broadcast_to(rank, rows.shape[:-1])[..., None]
    ordered = lax.sort((rows, lax.broadcasted_iota(jnp.int32, rows.shape, rows.ndim - 1)))
    return [jnp.take_along_axis(each, rank, -1, mode="clip").reshape(out.shape) for each in ordered]


@rule("kthvalue")
def _kthvalue(out: Call, x: Any, k: int, dim: int, _: bool) -> Any:
    return _at_rank(out, _rows(x, dim), k - 1)


def _median(skips_nan: bool) -> Rule:
    def median(out: Call, x: Any, dim: int | None = None, _: bool = False) -> Any:
        if not x.size:
            return jnp.full(out.shape, jnp.nan)
        rows = _rows(x, dim)
        count = (rows == rows).sum(-1, dtype=jnp.int32)
        middle = jnp.maximum(count - 1, 0) // 2
        rank = middle if skips_nan else jnp.where(count < rows.shape[-1], count, middle)
        return _at_rank(out, rows, rank)[0] if dim is None else _at_rank(out, rows, rank)

    return median


rule("median median.dim")(_median(skips_nan=False))
rule("nanmedian nanmedian.dim")(_median(skips_nan=True))


@rule("mode")
def _mode(out: Call, x: Any, dim: int, _: bool) -> Any:
    """The least of the most frequent values, at its last place."""
    rows = _rows(x, dim)
    ordered, places = jnp.sort(rows), lax.broadcasted_iota(jnp.int32, rows.shape, rows.ndim - 1)
    starts = jnp.where(ordered != jnp.roll(ordered, 1, -1), places, 0)
    return _at_rank(out, rows, jnp.argmax(places - lax.cummax(starts, rows.ndim - 1), -1))


def _distances(x: Any, y: Any, p: float) -> Any:
    sizes = abs(widened(x)[..., :, None, :] - widened(y)[..., None, :, :])
    if p in (0, 1, math.inf):
        return sizes.max(-1, initial=0) if p > 1 else (sizes if p else sizes != 0).sum(-1)
    # Both the value and the gradient are zero where points meet.
    total = jnp.where(sizes == 0, 0, jnp.where(sizes == 0, 1, sizes) ** (2 if p == 2 else p)).sum(
        -1
    )
    return jnp.where(total == 0, 0, jnp.where(total == 0, 1, total) ** (1 / p))


def _pairwise(x: Any, p: float) -> Any:
    return _distances(x, x, p)[jnp.triu_indices(len(x), 1)]


@rule("_cdist_forward")
def _cdist(out: Call, x: Any, y: Any, p: float, _: Any) -> Any:
    return _distances(x, y, p)


@rule("_cdist_backward")
def _cdist_backward(out: Call, gradient: Any, x: Any, y: Any, p: float, _: Any) -> Any:
    x = jnp.broadcast_to(x, out.shape)
    return gradients(lambda own: _distances(own, y, p), gradient, x)[0] if p else x * 0


@rule("_pdist_forward")
def _pdist(out: Call, x: Any, p: float) -> Any:
    return _pairwise(x, p)


@rule("_pdist_backward")
def _pdist_backward(out: Call, gradient: Any, x: Any, p: float, _: Any) -> Any:
    return gradients(lambda own: _pairwise(own, p), gradient, x)[0] if p else x * 0
