"""Linear algebra: StableHLO's two ops, and the custom calls that JAX emits for a CPU or a TPU."""

import math
from collections.abc import Sequence

from ttc.compiler.frontend import values
from ttc.compiler.frontend.ops import matrices
from ttc.compiler.frontend.ops.matrices import adjoint, diagonal, transposed
from ttc.compiler.frontend.ops.reduction import reduce
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, where


def _lapack(real: str, complex_: str | None = None) -> list[str]:
    routines = {"s": real, "d": real, "c": complex_ or real, "z": complex_ or real}
    return [f"@lapack_{prefix}{routine}_ffi" for prefix, routine in routines.items()]


def _letter(op: Source, key: str) -> str:
    return chr(op.config[key].value)


def _results(op: Source, *found: Value) -> Sequence[Value]:
    """`found` in the op's types, then LAPACK's status, which is zero."""
    known = [x.to(dtype) for x, (_, dtype) in zip(found, op.types, strict=False)]
    return known + [values.full(shape, 0, dtype) for shape, dtype in op.types[len(found) :]]


def _solve(a: Value, b: Value, left: bool, lower: bool, unit: bool, form: str) -> Value:
    """`form` is N, T or C, for `a`, its transpose or its adjoint."""
    a, b = a.widened(), b.widened()
    a = a.conj() if form == "C" else a
    if (form != "N") == left:
        a, lower = transposed(a), not lower
    x = matrices.solve_triangular(a, b if left else transposed(b), lower, unit)
    return x if left else transposed(x)


@rule("triangular_solve")
def _triangular_solve(op: Source, a: Value, b: Value) -> Value:
    left, lower, unit = (bool(op.number(key)) for key in ("left_side", "lower", "unit_diagonal"))
    form = {"TRANSPOSE": "T", "ADJOINT": "C"}.get(op.choice("transpose_a"), "N")
    return _solve(a, b, left, lower, unit, form).to(op.dtype)


@rule(*_lapack("trsm"))
def _trsm(op: Source, a: Value, b: Value, factor: Value | None = None) -> Value:
    side, triangle, unit, form = (_letter(op, key) for key in ("side", "uplo", "diag", "trans_x"))
    return _solve(a, b * factor if factor else b, side == "L", triangle == "L", unit == "U", form)


def _factor(a: Value, lower: bool) -> tuple[Value, Value]:
    """Cholesky's factor, and whether each matrix has none."""
    factor = matrices.cholesky(a.widened() if lower else adjoint(a.widened()))
    failed = reduce("max", ~(diagonal(factor).real > 0), [-1])
    return factor if lower else adjoint(factor), failed


@rule("cholesky")
def _cholesky(op: Source, a: Value) -> Value:
    factor, failed = _factor(a, bool(op.number("lower")))
    return where(failed.broadcast(a.shape, range(failed.rank)), math.nan, factor).to(op.dtype)


@rule(*_lapack("potrf"))
def _potrf(op: Source, a: Value) -> Sequence[Value]:
    return _results(op, *_factor(a, _letter(op, "uplo") == "L"))


@rule("@LuDecomposition")
def _lu(op: Source, a: Value) -> Sequence[Value]:
    return _results(op, *matrices.lu(a.widened()))


@rule(*_lapack("getrf"))
def _getrf(op: Source, a: Value) -> Sequence[Value]:
    factors, pivots, _ = matrices.lu(a)
    return _results(op, factors, pivots + 1)


@rule("@Qr", *_lapack("geqrf"))
def _qr(op: Source, a: Value) -> Sequence[Value]:
    return _results(op, *matrices.qr(a.widened()))


@rule("@ProductOfElementaryHouseholderReflectors", *_lapack("orgqr", "ungqr"))
def _householder_product(op: Source, a: Value, taus: Value) -> Sequence[Value]:
    return _results(op, matrices.householder_product(a.widened(), taus.widened(), op.shape[-1]))


@rule("@Eigh", *_lapack("syevd", "heevd"))
def _eigh(op: Source, a: Value) -> Sequence[Value]:
    if not a.size:
        return _results(op)
    lower = (
        op["backend_config"].value[0] == "1" if op.name == "@Eigh" else _letter(op, "uplo") == "L"
    )
    return _results(op, *matrices.eigh(a.widened() if lower else adjoint(a.widened())))


@rule(*_lapack("gesdd"), *_lapack("gesvd"))
def _svd(op: Source, a: Value) -> Sequence[Value]:
    if not a.size:
        return _results(op)
    mode = _letter(op, "mode")
    u, s, v = matrices.svd(a, full=mode == "A")
    return _results(op, a, s) if mode == "N" else _results(op, a, s, u, adjoint(v))
