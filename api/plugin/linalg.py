"""Lowerings of the primitives for which JAX has only library calls, written in JAX itself.

Products are sums of elementwise products, which keep their type's accuracy at every precision.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

# jax.numpy's annotations give Any for much of its arithmetic.
Array = Any
Rule = Callable[..., Sequence[Array]]

# Jacobi's method converges quadratically, in about ten sweeps.
_MAX_SWEEPS = 40


def _on_matrices(rule: Rule) -> Rule:
    """Extend a rule for one matrix with elements to batches, and to empty results."""

    @wraps(rule)
    def batched(*arrays: Array, results: Sequence[Any], **parameters: Any) -> Sequence[Array]:
        if any(array.size == 0 for array in arrays):
            return [_identity_like(result) for result in results]

        def single(*matrices: Array) -> Sequence[Array]:
            return rule(*matrices, **parameters)

        for _ in arrays[0].shape[:-2]:
            single = jax.vmap(single)
        return single(*arrays)

    return batched


def _identity_like(result: Any) -> Array:
    if result.size == 0:
        return jnp.zeros(result.shape, result.dtype)
    return jnp.broadcast_to(
        jnp.eye(result.shape[-2], result.shape[-1], dtype=result.dtype), result.shape
    )


def _squares(x: Array) -> Array:
    return jnp.real(x * jnp.conj(x))


def _scale(a: Array) -> Array:
    """Dividing by this keeps squares from overflowing and underflowing."""
    largest = jnp.max(jnp.abs(a))
    return jnp.where(largest > 0, largest, 1)


def _reflect(a: Array, v: Array, tau: Array) -> Array:
    """(I - tau v v^H) a."""
    return a - (tau * v)[:, None] * jnp.sum(jnp.conj(v)[:, None] * a, axis=0)[None, :]


def _geqrf(a: Array) -> Sequence[Array]:
    """Householder QR in LAPACK's packed form: R above, the reflectors below, and their factors."""
    rows, columns = (lax.iota(jnp.int32, size) for size in a.shape)
    diagonal = lax.iota(jnp.int32, min(a.shape))

    def step(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, taus = state
        column = lax.dynamic_index_in_dim(a, j, 1, keepdims=False)
        scale = _scale(jnp.where(rows >= j, column, 0))
        x = column / scale.astype(a.dtype)
        alpha = jnp.sum(jnp.where(rows == j, x, 0))
        below = jnp.sum(jnp.where(rows > j, _squares(x), 0))
        norm = jnp.sqrt(_squares(alpha) + below)
        done = (below == 0) & (jnp.imag(alpha) == 0)
        beta = jnp.where(jnp.real(alpha) < 0, norm, -norm).astype(a.dtype)
        tau = jnp.where(done, 0, (beta - alpha) / beta)
        v = jnp.where((rows > j) & ~done, x / (alpha - beta), (rows == j).astype(a.dtype))
        top = jnp.where((rows == j) & ~done, beta * scale.astype(a.dtype), column)
        packed = jnp.where(rows > j, v, top)
        a = jnp.where((columns > j)[None, :], _reflect(a, v, jnp.conj(tau)), a)
        a = jnp.where((columns == j)[None, :], packed[:, None], a)
        return a, jnp.where(diagonal == j, tau, taus)

    return tuple(_repeat(len(diagonal), step, (a, jnp.zeros(len(diagonal), a.dtype))))


def _repeat(trips: int, step: Callable[[Array, Any], Any], state: Any) -> Any:
    """`fori_loop` with a 32-bit counter in x64 mode too."""

    def body(carry: tuple[Array, Any], _: None) -> tuple[tuple[Array, Any], None]:
        return (carry[0] + 1, step(*carry)), None

    return lax.scan(body, (jnp.int32(0), state), length=trips)[0][1]


def _product(a: Array, taus: Array, width: int) -> Array:
    """The first `width` columns of the product of the reflectors."""
    rows = lax.iota(jnp.int32, len(a))

    def step(done: Array, q: Array) -> Array:
        j = len(taus) - 1 - done
        column = lax.dynamic_index_in_dim(a, j, 1, keepdims=False)
        v = jnp.where(rows > j, column, (rows == j).astype(a.dtype))
        return _reflect(q, v, lax.dynamic_index_in_dim(taus, j, keepdims=False))

    return _repeat(len(taus), step, jnp.eye(len(a), width, dtype=a.dtype))


def _householder_product(a: Array, taus: Array) -> Sequence[Array]:
    return [_product(a, taus, a.shape[1])]


def _rotation(p: Array, q: Array, off: Array, tiny: Array) -> tuple[Array, Array]:
    """The cosines and sines that make each [[p, off], [conj(off), q]] diagonal."""
    size = jnp.abs(off)
    ratio = (q - p) / (2 * size)
    tangent = jnp.where(ratio < 0, -1, 1).astype(p.dtype) / (jnp.abs(ratio) + jnp.hypot(ratio, 1))
    cosine = lax.rsqrt(1 + tangent * tangent)
    sine = (tangent * cosine / size).astype(off.dtype) * off
    skip = size <= tiny
    return jnp.where(skip, 1, cosine).astype(off.dtype), jnp.where(skip, 0, sine)


def _rotate(a: Array, cosine: Array, sine: Array) -> Array:
    """Rotate each row of the upper half with its match in the lower, then change partners.

    The rows move as in a round-robin tournament. After one step fewer than there are rows, each
    has met every other and is back in its place.
    """
    upper, lower = jnp.split(a, 2)
    cosine, sine = cosine[:, None], sine[:, None]
    upper, lower = cosine * upper - sine * lower, jnp.conj(sine) * upper + cosine * lower
    if len(upper) == 1:
        return jnp.concatenate([upper, lower])
    return jnp.concatenate([upper[:1], lower[:1], upper[1:-1], lower[1:], upper[-1:]])


def _jacobi(step: Callable[[Array, Array], tuple[Array, Array, Array]], a: Array) -> Any:
    """Sweep until no `step` has turned anything. Return `a` and the product of the rotations."""

    def sweep(state: Any) -> Any:
        def turn(_: Array, state: Any) -> Any:
            a, rotations, sine = step(*state[:2])
            return a, rotations, state[2] | jnp.any(jnp.abs(sine) > 0)

        return *_repeat(len(a) - 1, turn, (*state[:2], jnp.bool_(False))), state[3] + 1

    start = (a, jnp.eye(len(a), dtype=a.dtype), jnp.bool_(True), jnp.int32(0))
    return lax.while_loop(lambda state: state[2] & (state[3] < _MAX_SWEEPS), sweep, start)[:2]


def _diagonal(a: Array, offset: int = 0) -> Array:
    return jnp.sum(jnp.where(jnp.eye(len(a), a.shape[1], offset, dtype=bool), a, 0), axis=1)


def _eigh(
    a: Array, *, lower: bool, subset_by_index: tuple[int, int] | None, **_: Any
) -> Sequence[Array]:
    """Two-sided Jacobi. An odd size gets a row and a column of zeros, which nothing turns."""
    size = len(a)
    half = (size + 1) // 2
    triangle = jnp.tril(a if lower else jnp.conj(a.T), -1)
    a = triangle + jnp.conj(triangle.T) + jnp.where(jnp.eye(size, dtype=bool), jnp.real(a), 0)
    scale = _scale(a)
    tiny = jnp.asarray(jnp.finfo(a.dtype).eps / 4, scale.dtype)

    def step(a: Array, rotations: Array) -> tuple[Array, Array, Array]:
        p, q = jnp.split(jnp.real(_diagonal(a)), 2)
        cosine, sine = _rotation(p, q, _diagonal(a, half)[:half], tiny)
        a = _rotate(jnp.conj(_rotate(a, cosine, sine).T), cosine, sine)
        return a, _rotate(rotations, cosine, sine), sine

    a, rotations = _jacobi(step, jnp.pad(a / scale.astype(a.dtype), (0, size % 2)))
    values = jnp.real(_diagonal(a))[:size] * scale
    order = jnp.argsort(values)[slice(*subset_by_index or (size,))]
    return jnp.conj(rotations[order, :size].T), values[order]


def _svd(
    a: Array,
    *,
    full_matrices: bool,
    compute_uv: bool,
    subset_by_index: tuple[int, int] | None,
    **_: Any,
) -> Sequence[Array]:
    """One-sided Jacobi: turn the shorter side's vectors until they are orthogonal."""
    is_wide = a.shape[0] < a.shape[1]
    rows = a if is_wide else jnp.conj(a.T)
    size, length = rows.shape
    scale = _scale(a)
    eps = float(jnp.finfo(a.dtype).eps)

    def step(rows: Array, rotations: Array) -> tuple[Array, Array, Array]:
        upper, lower = jnp.split(rows, 2)
        p, q = jnp.split(jnp.sum(_squares(rows), axis=1), 2)
        tiny = jnp.maximum(eps * length**0.5 * jnp.sqrt(p) * jnp.sqrt(q), eps**3)
        cosine, sine = _rotation(p, q, jnp.sum(upper * jnp.conj(lower), axis=1), tiny)
        return _rotate(rows, cosine, sine), _rotate(rotations, cosine, sine), sine

    rows, rotations = _jacobi(step, jnp.pad(rows / scale.astype(a.dtype), ((0, size % 2), (0, 0))))
    values = jnp.sqrt(jnp.sum(_squares(rows[:size]), axis=1)) * scale
    order = jnp.argsort(-values)
    chosen = slice(*subset_by_index or (None,))
    if not compute_uv:
        return [values[order][chosen]]
    # QR normalises the vectors, and completes the basis where they are zero or too few.
    packed, taus = _geqrf(jnp.conj(rows[order].T))
    long = _product(packed, taus, length if full_matrices else size)
    signs = jnp.where(jnp.real(_diagonal(packed)[:size]) < 0, -1, 1).astype(a.dtype)
    short = jnp.conj(rotations[order, :size].T) * signs[None, :]
    if not full_matrices:
        long, short = long[:, chosen], short[:, chosen]
    u, v = (short, long) if is_wide else (long, short)
    return values[order][chosen], u, jnp.conj(v.T)


def _approx_top_k(
    x: Array, *, results: Sequence[Any], reduction_dimension: int, is_max_k: bool, **_: Any
) -> Sequence[Array]:
    """The exact answer meets every recall target."""
    axis = reduction_dimension % x.ndim
    keys, indices = -x if is_max_k else x, lax.broadcasted_iota(jnp.int32, x.shape, axis)
    keys, indices = (
        lax.slice_in_dim(part, 0, results[0].shape[axis], axis=axis)
        for part in lax.sort((keys, indices), dimension=axis, num_keys=1)
    )
    return -keys if is_max_k else keys, indices


RULES: dict[str, Rule] = {
    "approx_top_k": _approx_top_k,
    "eigh": _on_matrices(_eigh),
    "geqrf": _on_matrices(_geqrf),
    "householder_product": _on_matrices(_householder_product),
    "svd": _on_matrices(_svd),
}
