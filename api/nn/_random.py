"""Random tensors besides `rand`, from whose uniform numbers they are made."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax.scipy import special

from ttc.nn._calls import checked
from ttc.nn._creation import rand
from ttc.nn._defining import Function, define
from ttc.nn._device import Device
from ttc.nn._formats import DataType, Layout
from ttc.nn._tensor import Tensor

# The middle of each step of 2^-23, so that none is 0.
_normal = define("randn", lambda u: special.ndtri(u + 2.0**-24))
_below = define("bernoulli", lambda chances, u: u < chances, dtype=DataType.FLOAT32)


def _between(x: Any, u: Any, low: float, high: float) -> Any:
    # Rounding to nearest could give `high` itself.
    return (u if x.dtype == jnp.float32 else jnp.floor(u * 256) / 256) * (high - low) + low


_fill = define("uniform", _between, widens=False, in_place=True)


def _beside(x: Tensor, seed: int) -> Tensor:
    return rand(x.shape, x._on_device, dtype=DataType.FLOAT32, seed=seed)


@checked()
def randn(
    shape: Sequence[int],
    device: Device,
    *,
    dtype: DataType = DataType.BFLOAT16,
    layout: Layout = Layout.TILE,
    seed: int | None = None,
    **options: Any,
) -> Any:
    numbers = rand(shape, device, dtype=DataType.FLOAT32, seed=0 if seed is None else 2 * seed + 1)
    return _normal(numbers, dtype=dtype, output_layout=layout, **options)


@checked()
def bernoulli(input: Tensor, seed: int = 0, **options: Any) -> Any:
    return _below(input, _beside(input, seed), **options)


@checked()
def uniform(input: Tensor, low: float = 0.0, to: float = 1.0, seed: int = 0, **options: Any) -> Any:
    """In place. TT-NN calls `low` "from", which Python cannot."""
    low = options.pop("from", low)
    return _fill(input, _beside(input, seed), low, to, **options)


OPS: dict[str, Function] = {f.__name__: f for f in (randn, bernoulli, uniform)}
