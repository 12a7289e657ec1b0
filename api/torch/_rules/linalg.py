"""Factorisations and solvers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import lax

from ttc.runtime.errors import UnsupportedError
from ttc.torch._rules.registry import Call, Rule, rule


def _accurate(names: str) -> Callable[[Rule], Rule]:
    """Users of these expect f32 accuracy of the products inside."""

    def register(function: Rule) -> Rule:
        @wraps(function)
        def call(*operands: Any, **settings: Any) -> Any:
            with jax.default_matmul_precision("highest"):
                return function(*operands, **settings)

        return rule(names)(call)

    return register


def _adjoint(x: Any) -> Any:
    return x.mT.conj()


def _first(failed: Any) -> Any:
    """LAPACK's status: the first place along the diagonal that fails, counted from one."""
    return (
        jnp.where(failed.any(-1), failed.argmax(-1) + 1, 0) if failed.shape[-1] else failed.sum(-1)
    )


def _status(out: Call, failed: Any, is_checked: bool) -> Any:
    if is_checked:
        out.require(~failed, "the matrix is singular, or not positive definite")
    return _first(failed)


def _diagonal(x: Any) -> Any:
    return jnp.diagonal(x, 0, -2, -1)


@rule("_linalg_check_errors")
def _check_errors(out: Call, status: Any, name: str, _: bool) -> None:
    out.require(status == 0, f"{name}: the matrix is singular, or not positive definite")


@_accurate("linalg_solve_triangular")
def _solve_triangular(
    out: Call, a: Any, b: Any, upper: bool, left: bool = True, unit: bool = False
) -> Any:
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return lax.linalg.triangular_solve(a, b, left_side=left, lower=not upper, unit_diagonal=unit)


@_accurate("triangular_solve")
def _triangular_solve(out: Call, b: Any, a: Any, upper: bool, transposed: bool, unit: bool) -> Any:
    x = _solve_triangular(out, a.mT if transposed else a, b, upper != transposed, unit=unit)
    return x, jnp.broadcast_to(a, (*x.shape[:-2], *a.shape[-2:]))


@_accurate("linalg_cholesky_ex")
def _cholesky_ex(out: Call, a: Any, upper: bool, is_checked: bool) -> Any:
    lower = lax.linalg.cholesky(_adjoint(a) if upper else a, symmetrize_input=False)
    status = _status(out, ~(_diagonal(lower).real > 0), is_checked)
    return _adjoint(lower) if upper else lower, status


rule("cholesky")(lambda out, a, upper: _cholesky_ex(out, a, upper, True)[0])


@_accurate("cholesky_solve")
def _cholesky_solve(out: Call, b: Any, factor: Any, upper: bool) -> Any:
    lower = _adjoint(factor) if upper else factor
    return _solve_triangular(out, _adjoint(lower), _solve_triangular(out, lower, b, False), True)


@_accurate("cholesky_inverse")
def _cholesky_inverse(out: Call, factor: Any, upper: bool) -> Any:
    return _cholesky_solve(out, jnp.eye(factor.shape[-1], dtype=factor.dtype), factor, upper)


@_accurate("linalg_lu_factor_ex")
def _lu_factor(out: Call, a: Any, pivots: bool = True, is_checked: bool = False) -> Any:
    if not pivots:
        raise UnsupportedError("it always pivots")
    lu, swaps, _ = lax.linalg.lu(a)
    return lu, swaps + 1, _status(out, _diagonal(lu) == 0, is_checked)


def _permutation(swaps: Any, lu: Any) -> Any:
    """The matrix `P` of `A = P L U`."""
    rows = lu.shape[-2]
    order = lax.linalg.lu_pivots_to_permutation(swaps.astype(jnp.int32) - 1, rows)
    return (order[..., None, :] == jnp.arange(rows)[:, None]).astype(lu.dtype)


@_accurate("lu_unpack")
def _lu_unpack(out: Call, lu: Any, swaps: Any, *_: bool) -> Any:
    rows, size = lu.shape[-2], min(lu.shape[-2:])
    lower = jnp.tril(lu[..., :size], -1) + jnp.eye(rows, size, dtype=lu.dtype)
    return lambda: _permutation(swaps, lu), lower, jnp.triu(lu[..., :size, :])


@_accurate("linalg_lu")
def _lu(out: Call, a: Any, pivots: bool) -> Any:
    return _lu_unpack(out, *_lu_factor(out, a, pivots)[:2])


@_accurate("linalg_lu_solve")
def _lu_solve(out: Call, lu: Any, swaps: Any, b: Any, left: bool, adjoint: bool) -> Any:
    if not left:
        return _adjoint(_lu_solve(out, lu, swaps, _adjoint(b), True, not adjoint))
    if adjoint:
        x = _solve_triangular(out, _adjoint(lu), b, False)
        return _permutation(swaps, lu) @ _solve_triangular(out, _adjoint(lu), x, True, unit=True)
    x = _solve_triangular(out, lu, _permutation(swaps, lu).mT @ b, False, unit=True)
    return _solve_triangular(out, lu, x, True)


@_accurate("_linalg_solve_ex")
def _solve(out: Call, a: Any, b: Any, left: bool, is_checked: bool) -> Any:
    lu, swaps, status = _lu_factor(out, a, True, is_checked)
    columns = b[..., None] if b.ndim == 1 or b.shape == a.shape[:-1] else b
    return _lu_solve(out, lu, swaps, columns, left, False).reshape(out.shape), lu, swaps, status


@_accurate("linalg_inv_ex")
def _inverse(out: Call, a: Any, is_checked: bool) -> Any:
    identity = jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape)
    return _solve(out, a, identity, True, is_checked)[::3]


def _for_determinant(out: Call, a: Any) -> Any:
    """The formulas of the gradients expect the factors of the transpose where LAPACK's would be."""
    is_transposed = out.operand(0).is_contiguous() and not jnp.iscomplexobj(a)
    return _lu_factor(out, a.mT if is_transposed else a)[:2]


def _signed_diagonal(lu: Any, swaps: Any) -> Any:
    return jnp.where(swaps == jnp.arange(1, lu.shape[-1] + 1), 1, -1) * _diagonal(lu)


@_accurate("_linalg_det")
def _det(out: Call, a: Any) -> Any:
    lu, swaps = _for_determinant(out, a)
    return _signed_diagonal(lu, swaps).prod(-1), lu, swaps


@_accurate("_linalg_slogdet")
def _slogdet(out: Call, a: Any) -> Any:
    lu, swaps = _for_determinant(out, a)
    factors = _signed_diagonal(lu, swaps)
    return jnp.sign(factors).prod(-1), jnp.log(abs(factors)).sum(-1), lu, swaps


@_accurate("linalg_qr")
def _qr(out: Call, a: Any, mode: str) -> Any:
    return lax.linalg.qr(a, full_matrices=mode == "complete")


@_accurate("linalg_householder_product")
def _householder_product(out: Call, a: Any, scales: Any) -> Any:
    return lax.linalg.householder_product(a, scales)


@_accurate("ormqr")
def _ormqr(out: Call, a: Any, scales: Any, other: Any, left: bool, adjoint: bool) -> Any:
    rows = a.shape[-2]
    square = jnp.pad(a[..., :rows], [*[(0, 0)] * (a.ndim - 1), (0, max(rows - a.shape[-1], 0))])
    q = lax.linalg.householder_product(square, scales)
    q = _adjoint(q) if adjoint else q
    return q @ other if left else other @ q


@_accurate("_linalg_eigh")
def _eigh(out: Call, a: Any, triangle: str, _: bool) -> Any:
    return lax.linalg.eigh(a, lower=triangle.upper() == "L", symmetrize_input=False)[::-1]


@_accurate("_linalg_svd")
def _svd(out: Call, a: Any, is_full: bool, has_vectors: bool, _: Any) -> Any:
    found = lax.linalg.svd(a, full_matrices=is_full, compute_uv=has_vectors)
    return found if has_vectors else (None, found, None)


@_accurate("linalg_pinv.atol_rtol_tensor")
def _pinv(out: Call, a: Any, absolute: Any, relative: Any, hermitian: bool) -> Any:
    a = jnp.tril(a) + _adjoint(jnp.tril(a, -1)) if hermitian else a
    u, values, v = lax.linalg.svd(a, full_matrices=False)
    absolute = jnp.asarray(0 if absolute is None else absolute, values.dtype)
    if relative is None:
        relative = jnp.where(absolute > 0, 0, jnp.finfo(a.dtype).eps * max(a.shape[-2:]))
    least = jnp.maximum(absolute, relative.astype(values.dtype) * values[..., 0])[..., None]
    return _adjoint(v) * jnp.where(values > least, 1 / values, 0)[..., None, :] @ _adjoint(u)


@_accurate("linalg_matrix_exp")
def _matrix_exp(out: Call, a: Any) -> Any:
    """Halves it until its Taylor series is short, and squares the sum as often."""
    norms = abs(a).sum(-1, keepdims=True).max(-2, keepdims=True)
    halvings = jnp.clip(jnp.nan_to_num(jnp.ceil(jnp.log2(norms))), 0, jnp.finfo(a.dtype).maxexp)
    small, identity = a / jnp.exp2(halvings), jnp.eye(a.shape[-1], dtype=a.dtype)
    total = identity
    for n in range(18 if jnp.finfo(a.dtype).bits > 32 else 10, 0, -1):
        total = identity + small @ total / n
    count = halvings.max().astype(jnp.int32)
    return lax.fori_loop(jnp.int32(0), count, lambda n, x: jnp.where(n < halvings, x @ x, x), total)
