"""Matrix products, determinants and Fourier transforms."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from ttc.onnx.rules import MICROSOFT, Flag, Int, Tensor, as_float, axis_of, is_float, rule


@rule("MatMul")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return jnp.matmul(a, b)


def transposed(x: Tensor, wanted: int) -> Tensor:
    return x.mT if wanted and x.ndim > 1 else x


def _times(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * factor if is_float(x) else x * int(factor)


@rule("Gemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: Flag = 1,
) -> Tensor:
    y = jnp.matmul(transposed(a, transA), transposed(b, transB))
    dtype = y.dtype
    c = None if c is None or not beta else jnp.broadcast_to(c, y.shape)
    if not is_float(y) and not (alpha.is_integer() and beta.is_integer()):
        y, c = (x if x is None else x.astype(np.float64) for x in (y, c))
    return (_times(y, alpha) if c is None else _times(y, alpha) + _times(c, beta)).astype(dtype)


@rule(MICROSOFT + "FusedMatMul")
def _fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Literal[0] = 0,
    transBatchB: Literal[0] = 0,
) -> Tensor:
    return _gemm(a, b, alpha=alpha, beta=0.0, transA=transA, transB=transB)


@rule("Einsum")
def _einsum(*xs: Tensor, equation: str) -> Tensor:
    return jnp.einsum(equation.replace(" ", ""), *xs).astype(xs[0].dtype)


@rule("Det")
def _det(x: Tensor) -> Tensor:
    return jnp.linalg.det(as_float(x)).astype(x.dtype)


@rule("DFT")
def _dft(
    x: Tensor, length: Int | None = None, axis: Int = -2, *, inverse: Flag, onesided: Flag
) -> Tensor:
    """The last axis holds the real and the imaginary part, or only the first."""
    axis, parts = axis_of(axis, x.ndim), jnp.unstack(as_float(x), axis=-1)
    signal = parts[0] if len(parts) == 1 else lax.complex(*parts)
    if inverse and onesided:
        return jnp.fft.irfft(signal, length, axis)[..., None].astype(x.dtype)
    if onesided and len(parts) == 1:
        y = jnp.fft.rfft(signal, length, axis)
    else:
        y = (jnp.fft.ifft if inverse else jnp.fft.fft)(signal, length, axis)
        y = lax.slice_in_dim(y, 0, y.shape[axis] // 2 + 1, axis=axis) if onesided else y
    return jnp.stack([y.real, y.imag], -1).astype(x.dtype)


@rule("STFT")
def _stft(
    x: Tensor, step: Int, window: Tensor = None, length: Int | None = None, *, onesided: Flag
) -> Tensor:
    x = x[..., None] if x.ndim == 2 else x
    length = length or (x.shape[1] if window is None else len(window))
    shape = (x.shape[1] - length) // step + 1, length
    frame, within = (lax.broadcasted_iota(np.int32, shape, n) for n in range(2))
    frames = jnp.take(x, frame * step + within, 1, mode="clip")
    return _dft(
        frames if window is None else frames * window[:, None], inverse=0, onesided=onesided
    )
