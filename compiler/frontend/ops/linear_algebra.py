"""Linear algebra: StableHLO's two ops, and the custom calls that JAX emits for a CPU or a TPU."""

import math
from collections.abc import Callable, Sequence

from ttc.compiler.frontend import values
from ttc.compiler.frontend.ops import matrices
from ttc.compiler.frontend.ops.matrices import adjoint, diagonal, transposed
from ttc.compiler.frontend.ops.reduction import reduce
from ttc.compiler.frontend.rules import AnyRule, Source, rule
from ttc.compiler.frontend.values import Value, where
from ttc.runtime.errors import UnsupportedError


def _lapack(real: str, complex_: str | None = None) -> Callable[[AnyRule], AnyRule]:
    """Register a rule for a routine in each of LAPACK's four types."""
    routines = {"s": real, "d": real, "c": complex_ or real, "z": complex_ or real}

    def register(translate: AnyRule) -> AnyRule:
        @rule(*(f"@lapack_{prefix}{routine}_ffi" for prefix, routine in routines.items()))
        def checked(op: Source, *args: Value) -> Value | Sequence[Value]:
            _require_column_major(op)
            return translate(op, *args)

        return translate

    return register


def _letter(op: Source, key: str, known: str) -> str:
    letter = chr(op.setting(key))
    if letter not in known:
        raise UnsupportedError(f"its {key} is {letter!r}, and ttc has only {', '.join(known)}")
    return letter


def _require_column_major(op: Source) -> None:
    """LAPACK takes memory as it lies, so in another layout it would see another matrix."""
    rank = op.mlir.operands[0].type.rank
    for key, tensors in (
        ("operand_layouts", op.mlir.operands),
        ("result_layouts", op.mlir.results),
    ):
        shapes = (shape for x in tensors for shape, _ in op.interpreter.types(x.type))
        for shape, layout in zip(shapes, op.get(key, ()), strict=False):
            if len(shape) == rank and min(shape[-2:]) > 1 and [*layout][:2] != [rank - 2, rank - 1]:
                raise UnsupportedError(f"its {key} must be column-major")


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


@_lapack("trsm")
def _trsm(op: Source, a: Value, b: Value, factor: Value | None = None) -> Value:
    letters = {"side": "LR", "uplo": "LU", "diag": "NU", "trans_x": "NTC"}
    side, triangle, unit, form = (_letter(op, *each) for each in letters.items())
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


@_lapack("potrf")
def _potrf(op: Source, a: Value) -> Sequence[Value]:
    return _results(op, *_factor(a, _letter(op, "uplo", "LU") == "L"))


@rule("@LuDecomposition")
def _lu(op: Source, a: Value) -> Sequence[Value]:
    return _results(op, *matrices.lu(a.widened()))


@_lapack("getrf")
def _getrf(op: Source, a: Value) -> Sequence[Value]:
    factors, pivots, _ = matrices.lu(a)
    return _results(op, factors, pivots + 1)


@rule("@Qr")
@_lapack("geqrf")
def _qr(op: Source, a: Value) -> Sequence[Value]:
    return _results(op, *matrices.qr(a.widened()))


@rule("@ProductOfElementaryHouseholderReflectors")
@_lapack("orgqr", "ungqr")
def _householder_product(op: Source, a: Value, taus: Value) -> Sequence[Value]:
    return _results(op, matrices.householder_product(a.widened(), taus.widened(), op.shape[-1]))


@rule("@Eigh")
@_lapack("syevd", "heevd")
def _eigh(op: Source, a: Value) -> Sequence[Value]:
    """Sorted values and their vectors also answer a call that asks for less."""
    if op.name == "@Eigh":
        # What follows is whether to sort, and when to stop iterating.
        lower = op["backend_config"].value[0] == "1"
    else:
        lower = _letter(op, "uplo", "LU") == "L"
        _letter(op, "mode", "VN")
    if not a.size:
        return _results(op)
    return _results(op, *matrices.eigh(a.widened() if lower else adjoint(a.widened())))


@_lapack("gesdd")
@_lapack("gesvd")
def _svd(op: Source, a: Value) -> Sequence[Value]:
    mode = _letter(op, "mode", "ASN")
    if not a.size:
        return _results(op)
    u, s, v = matrices.svd(a, full=mode == "A")
    return _results(op, a, s) if mode == "N" else _results(op, a, s, u, adjoint(v))
