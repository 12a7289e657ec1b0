"""Fourier transforms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from ttc.torch._rules.registry import Call, Rule, rule


def _fourier(transform: Callable[..., Any]) -> Rule:
    """ATen's ops say how to scale: by 1, by the root of the size, or by the size."""

    def scaled(out: Call, x: Any, dims: Sequence[int], scaling: int, setting: Any) -> Any:
        size = math.prod(max(x.shape[dim], out.shape[dim]) for dim in dims)
        result = transform(x, dims, setting)
        return result * size ** (-scaling / 2) if scaling else result

    return scaled


def _of_real(x: Any, dims: Sequence[int], onesided: bool) -> Any:
    return (
        _of_complex(jnp.fft.rfft(x, axis=dims[-1]), dims[:-1]) if onesided else _of_complex(x, dims)
    )


def _of_complex(x: Any, dims: Sequence[int], forward: bool = True) -> Any:
    for dim in dims:
        x = jnp.fft.fft(x, axis=dim) if forward else jnp.fft.ifft(x, axis=dim, norm="forward")
    return x


def _to_real(x: Any, dims: Sequence[int], size: int) -> Any:
    return jnp.fft.irfft(_of_complex(x, dims[:-1], forward=False), size, dims[-1], "forward")


rule("_fft_r2c")(_fourier(_of_real))
rule("_fft_c2c")(_fourier(_of_complex))
rule("_fft_c2r")(_fourier(_to_real))
