"""Factorizations of batches of matrices, as loops over elementwise ops and sums."""

from collections.abc import Callable

import ml_dtypes

from ttc.compiler.frontend import values
from ttc.compiler.frontend.builder import point, read
from ttc.compiler.frontend.dtypes import I32
from ttc.compiler.frontend.ops.control import loop, repeat
from ttc.compiler.frontend.ops.reduction import arg_extreme, reduce
from ttc.compiler.frontend.ops.sorting import sort, take
from ttc.compiler.frontend.values import Value, compute, iota, where

ROWS, COLUMNS = -2, -1
_MAX_SWEEPS = 30


def transposed(a: Value) -> Value:
    return a.move(COLUMNS, ROWS)


def adjoint(a: Value) -> Value:
    return transposed(a).conj()


def diagonal(a: Value) -> Value:
    shape = (*a.shape[:ROWS], min(a.shape[ROWS:]))
    return a.view(shape, [*point(shape), point(shape)[-1]])


def _line(a: Value, dim: int, k: Value) -> Value:
    """Row or column `k`, which has rank 0 or is given for each matrix. `dim` stays, with size 1."""
    shape = list(a.shape)
    shape[dim] = 1
    at = point(shape)
    at[dim] = read(k.node, at[: k.rank]).clamp(0, a.shape[dim] - 1)
    return a.view(shape, at)


def _as_row(vector: Value) -> Value:
    return vector.reshape((*vector.shape[:-1], 1, vector.shape[-1]))


def _identity(shape: tuple[int, ...], like: Value) -> Value:
    return iota(shape, ROWS).eq(iota(shape, COLUMNS)).to(like.dtype)


def _squared(x: Value) -> Value:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "complex" else x * x


def _norm(x: Value, dim: int) -> Value:
    largest = reduce("max", abs(x), [dim], keep=True)
    scaled = _over(x, where(largest.eq(0), 1, largest))
    return largest * compute("sqrt", reduce("add", _squared(scaled), [dim], keep=True))


def _over(x: Value, real: Value) -> Value:
    return x.each(lambda part: part / real.broadcast(x.shape).node)


def _phase(x: Value) -> Value:
    return where(x.eq(0), 1, compute("sign", x))


def solve_triangular(a: Value, b: Value, lower: bool, unit_diagonal: bool) -> Value:
    """Solve `a @ x = b`, reading one triangle of `a`."""
    size, row = a.shape[ROWS], iota(b.shape, ROWS)

    def eliminate(step: Value, b: Value) -> list[Value]:
        k = step if lower else size - 1 - step
        column, x = _line(a, COLUMNS, k), _line(b, ROWS, k)
        x = x if unit_diagonal else x / _line(column, ROWS, k)
        return [where(row > k if lower else row < k, b - column * x, where(row.eq(k), x, b))]

    return repeat(size, eliminate, b)[0]


def cholesky(a: Value) -> Value:
    """The lower factor, from the lower triangle. It has NaNs if `a` is not positive definite."""
    row, column = iota(a.shape, ROWS), iota(a.shape, COLUMNS)

    def eliminate(k: Value, a: Value) -> list[Value]:
        line = _line(a, COLUMNS, k)
        line = where(iota(line.shape, ROWS).eq(k), line.real.to(a.dtype), line)
        line = _over(line, compute("sqrt", _line(line, ROWS, k).real))
        return [where(column > k, a - line * adjoint(line), where(column.eq(k), line, a))]

    return where(row >= column, repeat(a.shape[ROWS], eliminate, a)[0], 0)


def lu(a: Value) -> list[Value]:
    """Both factors in one matrix, the row swapped in at each step, and the rows' final order."""
    *batch, height, width = a.shape
    row, column = iota((*batch, height, 1), ROWS), iota(a.shape, COLUMNS)

    def eliminate(k: Value, a: Value, pivots: Value, order: Value) -> list[Value]:
        line = _line(a, COLUMNS, k)
        sizes = where(row >= k, abs(line.real) + abs(line.imag), -1)
        pivot = arg_extreme("max", sizes, row, [ROWS, COLUMNS])[1]
        placed = pivot.reshape((*batch, 1, 1))

        def swapped(x: Value) -> Value:
            lowered = where(row.eq(placed), _line(x, ROWS, k), x)
            return where(row.eq(k), _line(x, ROWS, pivot), lowered)

        a, line, top = swapped(a), swapped(line), _line(line, ROWS, pivot)
        line = where(top.eq(0), line, line / top)
        updated = where(column > k, a - line * _line(a, ROWS, k), where(column.eq(k), line, a))
        pivots = where(iota(pivots.shape, -1).eq(k), pivot.reshape((*batch, 1)), pivots)
        return [where(row > k, updated, a), pivots, swapped(order)]

    steps = min(height, width)
    a, pivots, order = repeat(steps, eliminate, a, values.full((*batch, steps), 0, I32), row)
    return [a, pivots, order.reshape((*batch, height))]


def _reflected(a: Value, v: Value, tau: Value) -> Value:
    return a - v * (tau * reduce("add", v.conj() * a, [ROWS], keep=True))


def qr(a: Value) -> list[Value]:
    """R with Householder's vectors below it, and their factors, as LAPACK's geqrf gives them."""
    *batch, height, width = a.shape
    row, column = iota((*batch, height, 1), ROWS), iota(a.shape, COLUMNS)

    def eliminate(k: Value, a: Value, taus: Value) -> list[Value]:
        line = _line(a, COLUMNS, k)
        top, below = _line(line, ROWS, k), where(row > k, line, 0)
        done = ~reduce("max", below.ne(0), [ROWS], keep=True) & top.imag.eq(0)
        norm = _norm(where(row >= k, line, 0), ROWS)
        beta = where(done, top, where(top.real < 0, norm, -norm).to(a.dtype))
        tau = where(done, 0, (beta - top) / beta)
        v = where(row.eq(k), 1, below / where(done, 1, top - beta))
        line = where(row > k, v, where(row.eq(k), beta, line))
        a = where(column > k, _reflected(a, v, tau.conj()), where(column.eq(k), line, a))
        return [a, where(iota(taus.shape, -1).eq(k), tau.reshape((*batch, 1)), taus)]

    steps = min(height, width)
    return repeat(steps, eliminate, a, values.full((*batch, steps), 0, a.dtype))


def householder_product(a: Value, taus: Value, width: int) -> Value:
    """The first `width` columns of the Q that `qr` describes."""
    row, steps = iota((*a.shape[:COLUMNS], 1), ROWS), taus.shape[-1]

    def reflect(step: Value, q: Value) -> list[Value]:
        k = steps - 1 - step
        v = where(row > k, _line(a, COLUMNS, k), row.eq(k).to(a.dtype))
        return [_reflected(q, v, _line(_as_row(taus), COLUMNS, k))]

    return repeat(steps, reflect, _identity((*a.shape[:COLUMNS], width), a))[0]


Rotation = tuple[Value, Value]
"""For each pair of columns, a cosine and a sine."""


def _rotation(first: Value, second: Value, mixed: Value) -> Rotation:
    """What makes the Hermitian matrix [[first, mixed], [., second]] diagonal."""
    ratio = (second - first) / (2 * abs(mixed))
    tangent = 1 / (abs(ratio) + compute("sqrt", 1 + ratio * ratio))
    tangent = where(mixed.eq(0), 0, where(ratio < 0, -tangent, tangent))
    cosine = 1 / compute("sqrt", 1 + tangent * tangent)
    return cosine.to(mixed.dtype), (cosine * tangent).to(mixed.dtype) * _phase(mixed)


def _halves(a: Value) -> tuple[Value, Value]:
    half = a.shape[COLUMNS] // 2
    return a.slice(COLUMNS, 0, half), a.slice(COLUMNS, half, half)


def _rotated(a: Value, rotation: Rotation) -> Value:
    """Rotate the columns of one half against the other's, and move all but the first round.

    As in a tournament, all pairs have met and all are back after one step less than columns.
    """
    (cosine, sine), (x, y) = rotation, _halves(a)
    x, y, rest = x * cosine - y * sine.conj(), x * sine + y * cosine, x.shape[COLUMNS] - 1
    spans = [(x, 0, 1), (y, 0, 1), (x, 1, rest - 1), (y, 1, rest), (x, rest, 1)]
    pieces = [half.slice(COLUMNS, *span) for half, *span in spans] if rest else [x, y]
    return values.concatenate(pieces, COLUMNS)


def _sweep(
    step: Callable[[Value], tuple[Value, Rotation, Value]], a: Value, tolerance: float
) -> list[Value]:
    """Jacobi's method. `step` gives the rotated matrix, the rotation, and the error it removed."""

    def turn(_: Value, a: Value, v: Value, worst: Value) -> list[Value]:
        a, rotation, error = step(a)
        error = reduce("max", where(error > 0, error, 0), range(error.rank))
        return [a, _rotated(v, rotation), compute("max", worst, error)]

    size, zero = a.shape[COLUMNS], values.full((), 0, a.dtype.real)
    limit = tolerance * float(ml_dtypes.finfo(a.dtype.real.numpy).eps)
    return loop(
        lambda count, a, v, worst: [(count < _MAX_SWEEPS) & (worst > limit)],
        lambda count, a, v, _: [count + 1, *repeat(size - 1, turn, a, v, zero)],
        [values.full((), 0, I32), a, _identity((*a.shape[:ROWS], size, size), a), zero + 1],
    )[1:3]


def _prepared(a: Value, dims: list[int]) -> tuple[Value, Value]:
    """`a` with zeros that make `dims` even, scaled so that squares stay in range; and the scale."""
    scale = reduce("max", abs(a), [ROWS, COLUMNS], keep=True)
    scale, shape = where(scale > 0, scale, 1), list(a.shape)
    for dim in dims:
        shape[dim] += shape[dim] % 2
    guard = [a.shape[dim] - 1 - point(shape)[dim] for dim in dims]
    return _over(a, scale).view(shape, point(shape), guard), scale.reshape(scale.shape[:COLUMNS])


def _columns(a: Value, order: Value, height: int) -> Value:
    shape = (*a.shape[:ROWS], height, order.shape[-1])
    return take(a, _as_row(order).broadcast(shape), COLUMNS)


def eigh(a: Value) -> list[Value]:
    """The eigenvectors and rising eigenvalues of a Hermitian matrix, from its lower triangle."""
    size = a.shape[COLUMNS]
    a = where(iota(a.shape, ROWS) >= iota(a.shape, COLUMNS), a, adjoint(a))
    a, scale = _prepared(a, [ROWS, COLUMNS])

    def step(a: Value) -> tuple[Value, Rotation, Value]:
        mixed = _as_row(diagonal(_halves(a)[1]))
        rotation = _rotation(*_halves(_as_row(diagonal(a).real)), mixed)
        return _rotated(adjoint(_rotated(a, rotation)), rotation), rotation, abs(mixed)

    a, v = _sweep(step, a, size)
    w = diagonal(a).real.slice(-1, 0, size)
    order, w = sort(w, [values.iota(w.shape, w.rank - 1), w], -1)
    return [_columns(v, order, size), w * scale]


def svd(a: Value, full: bool) -> list[Value]:
    """U, the falling singular values, and V."""
    height, width = a.shape[ROWS:]
    if height < width:
        return svd(adjoint(a), full)[::-1]
    a, scale = _prepared(a, [COLUMNS])

    def step(a: Value) -> tuple[Value, Rotation, Value]:
        x, y = _halves(a)
        products = _squared(x), _squared(y), x.conj() * y
        first, second, mixed = (reduce("add", p, [ROWS], keep=True) for p in products)
        rotation = _rotation(first, second, mixed)
        return _rotated(a, rotation), rotation, abs(mixed) / compute("sqrt", first * second)

    a, v = _sweep(step, a, 4 * height**0.5)
    norms = _norm(a, ROWS).slice(COLUMNS, 0, width).reshape((*a.shape[:ROWS], width))
    order, s = sort(norms, [values.iota(norms.shape, norms.rank - 1), norms], -1, descending=True)
    # The columns are orthogonal, but may be zero. Their Q has no such gaps.
    r, taus = qr(_columns(a, order, height))
    u = householder_product(r, taus, height if full else width)
    return [u, s * scale, _columns(v, order, width) * _as_row(_phase(diagonal(r)).conj())]
