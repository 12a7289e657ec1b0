"""Fourier transforms, as exact products with small matrices."""

import math

import numpy as np

from ttc.compiler.frontend import dtypes, values
from ttc.compiler.frontend.builder import point
from ttc.compiler.frontend.dtypes import Array
from ttc.compiler.frontend.ops.contraction import einsum
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, where
from ttc.dialects import index

_LARGEST_MATRIX = 64


def _turns(numerators: Array, period: int, sign: int) -> Array:
    return np.asarray(np.exp(sign * 2j * np.pi / period * (numerators % period)))


def _roots(rows: int, columns: int, period: int, sign: int, like: Value) -> Value:
    exponents = np.outer(np.arange(rows), np.arange(columns))
    return values.constant(_turns(exponents, period, sign), like.dtype)


def _transform(x: Value, sign: int) -> Value:
    """The unscaled transform of each row of a matrix, by Cooley and Tukey's method."""
    count, size = x.shape
    if size <= _LARGEST_MATRIX:
        return einsum("bj,kj->bk", x, _roots(size, size, size, sign, x), x.dtype)
    rows = next(n for n in range(math.isqrt(size), 0, -1) if size % n == 0)
    if rows == 1:
        return _by_convolution(x, sign)
    columns = size // rows

    def down_columns(grid: Value) -> Value:
        turned = grid.transpose([0, 2, 1])
        flat = turned.reshape((count * grid.shape[2], grid.shape[1]))
        return _transform(flat, sign).reshape(turned.shape)

    grid = down_columns(x.reshape((count, rows, columns))) * _roots(columns, rows, size, sign, x)
    return down_columns(grid).transpose([0, 2, 1]).reshape(x.shape)


def _by_convolution(x: Value, sign: int) -> Value:
    """Bluestein's method, for a prime length."""
    count, size = x.shape
    length = 1 << (2 * size - 2).bit_length()
    chirp = _turns(np.arange(size) ** 2, 2 * size, sign)
    kernel = np.concatenate([chirp, np.zeros(length - 2 * size + 1), chirp[:0:-1]]).conj()
    factors, response = (values.constant(c, x.dtype) for c in (chirp, np.fft.fft(kernel) / length))
    at = point((count, length))
    padded = (x * factors).view((count, length), at, index.within(at, x.shape))
    return _transform(_transform(padded, -1) * response, 1).slice(1, 0, size) * factors


def _along(x: Value, dim: int, sign: int) -> Value:
    size, last = x.shape[dim], x.move(dim, -1)
    result = _transform(last.reshape((x.size // size, size)), sign).reshape(last.shape)
    return (result.each(lambda part: part / size) if sign > 0 else result).move(-1, dim)


@rule("fft")
def _fft(op: Source, x: Value) -> Value:
    kind, lengths = op.choice("fft_type"), op.numbers("fft_length")
    if not x.size or 0 in op.shape:
        return values.full(op.shape, 0, op.dtype)
    x, sign = x.to(dtypes.complex_of(x.dtype.real)), 1 if kind.startswith("I") else -1
    if kind != "IRFFT":
        x = _along(x, -1, sign).slice(-1, 0, op.shape[-1])
    for dim in range(-len(lengths), -1):
        x = _along(x, dim, sign)
    if kind != "IRFFT":
        return x
    size = lengths[-1]
    mirrored = x.along(-1, size, lambda i: size - i).conj()
    whole = where(values.iota(op.shape, -1) < x.shape[-1], x.slice(-1, 0, size), mirrored)
    return _along(whole, -1, sign).real
