"""Random tensors, dropout and the sampling of tokens."""

import secrets
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from ttc.hardware.formats import TILE
from ttc.nn._calls import checked, require
from ttc.nn._defining import Array, Function, define
from ttc.nn._device import Device
from ttc.nn._formats import DataType, Layout
from ttc.nn._memory import DRAM_MEMORY_CONFIG, MemoryConfig
from ttc.nn._tensor import TRACING, Tensor
from ttc.nn._tracing import Spec
from ttc.runtime.errors import UnsupportedError

_USERS = 32
_NO_SEED = np.uint32(2**32 - 1)
"""`manual_seed` leaves a generator as it is."""


def _between(u: Array, low: float, high: float, is_narrow: bool) -> Array:
    """Below `high`, also once it is rounded to its type."""
    numbers = (jnp.floor(u * 256) / 256 if is_narrow else u) * float(high - low) + float(low)
    if (low, high) == (0, 1) or not low < high:
        return numbers
    top = np.array(high, jnp.bfloat16 if is_narrow else np.float32)
    below = top if float(top) < high else np.nextafter(top, np.array(-np.inf, top.dtype))
    return jnp.minimum(numbers, float(below))


def _key(seed: Array) -> Array:
    return jax.random.wrap_key_data(jnp.stack([seed, seed]), impl="threefry2x32")


def _uniform(seed: Array, shape: Sequence[int], low: float, high: float, is_narrow: bool) -> Array:
    return _between(jax.random.uniform(_key(seed), tuple(shape), jnp.float32), low, high, is_narrow)


_rand = define("rand", _uniform)
# The middle of each step of 2^-23, so that none is 0.
_normal = define("randn", lambda u: special.ndtri(u + 2.0**-24))
_below = define("bernoulli", lambda chances, u: u < chances, dtype=DataType.FLOAT32)
_dropped = define("dropout", lambda x, u, chance, scale: jnp.where(u < chance, 0, x * scale))
_fill = define(
    "uniform",
    lambda x, u, low, high: _between(u, low, high, x.dtype != jnp.float32),
    widens=False,
    in_place=True,
)


@checked()
def rand(
    shape: Sequence[int],
    device: Device,
    *,
    dtype: DataType = DataType.BFLOAT16,
    layout: Layout = Layout.TILE,
    memory_config: MemoryConfig = DRAM_MEMORY_CONFIG,
    low: float = 0.0,
    high: float = 1.0,
    seed: int = 0,
) -> Tensor:
    """Uniform from `low` up to `high`. Seed 0 gives other numbers each time."""
    if not seed and TRACING.get():
        raise UnsupportedError("under jit every call would give the same numbers: give a seed")
    key = Tensor(seed % 2**32 or secrets.randbits(32), DataType.UINT32, device, Layout.TILE)
    settings = {"dtype": dtype, "output_layout": layout, "memory_config": memory_config}
    result: Tensor = _rand(key, tuple(shape), low, high, "bfloat" in dtype.value, **settings)
    return result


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


@checked()
def dropout(
    input_tensor: Tensor, probability: float, scale: float, seed: int, **options: Any
) -> Any:
    numbers = _beside(input_tensor, 2 * seed + 1)
    return _dropped(input_tensor, numbers, probability, scale, **options)


def _generators(device: Device) -> Tensor:
    """The state of each user's. It is on the device, so that a trace draws new numbers."""
    if device._generators is None:
        # An upload would start anew in each run of a trace, and in each call under jit.
        states = Tensor(np.arange(_USERS), DataType.UINT32, layout=Layout.TILE)
        device._generators = Spec.of(states).allocate(device)
        device._generators._write([states._contents()])
    generators: Tensor = device._generators
    return generators


def _seeded(states: Array, seeds: Any, users: Any) -> Array:
    seeds = jnp.asarray(seeds, jnp.uint32).reshape(-1, 1)
    is_named = True if users is None else jnp.reshape(users, (-1, 1)) == jnp.arange(_USERS)
    is_set = jnp.broadcast_to(is_named & (seeds != _NO_SEED), (len(seeds), _USERS))
    return jnp.where(is_set.any(0), jnp.where(is_set, seeds, 0).max(0), states)


_seed = define("manual_seed", _seeded, widens=False, in_place=True)


@checked()
def manual_seed(seeds: Any = 0, *, device: Device | None = None, user_ids: Any = None) -> Any:
    """Seeds `sampling`: every user's generator, or those of `user_ids`. Both may be tensors."""
    tensors = [each for each in (seeds, user_ids) if isinstance(each, Tensor)]
    require(device or tensors, "give a device, or the seeds or user_ids as a tensor")
    generators = _generators(device or tensors[0]._on_device)
    if not isinstance(seeds, Tensor):
        seeds = Tensor([seeds] * (user_ids.logical_volume() if tensors else 1), DataType.UINT32)
        seeds = seeds.to(generators._on_device)
    return _seed(generators, seeds, user_ids)


def _sampled(
    values: Array, indices: Array, k: Array, p: Array, temp: Array, states: Array
) -> list[Array]:
    """The tokens, and the generators' next states. `temp` is one over the temperature."""
    require(values.ndim == 4 and values.shape[:2] == (1, 1), "expected [1, 1, users, candidates]")
    users, most = values.shape[2], min(values.shape[3], TILE)
    require(users <= _USERS, f"there are at most {_USERS} users")
    k, p, temp = (each.reshape(users, 1) for each in (k, p, temp))
    best, places = lax.top_k(values[0, 0], most)
    chances = jax.nn.softmax(jnp.where(jnp.arange(most) < jnp.maximum(k, 1), best * temp, -jnp.inf))
    chances = jnp.where(chances.cumsum(1) - chances <= p, chances, 0)
    bits = jax.vmap(lambda state: jax.random.bits(_key(state), (2,)))(states)
    drawn = (bits[:users, :1] >> 8) * 2.0**-24 * chances.sum(1, keepdims=True)
    rank = ((chances.cumsum(1) - chances <= drawn) & (chances > 0))[:, 1:].sum(1, keepdims=True)
    place = jnp.take_along_axis(places, rank, 1, mode="clip")
    tokens = jnp.take_along_axis(indices[0, 0], place, 1, mode="clip")
    return [tokens.reshape(1, 1, 1, users).astype(jnp.uint32), bits[:, 1]]


_sample = define("sampling", _sampled, layout=Layout.ROW_MAJOR, outputs=("output_tensor", "states"))


@checked()
def sampling(
    input_values_tensor: Tensor,
    input_indices_tensor: Tensor,
    k: Tensor,
    p: Tensor,
    temp: Tensor,
    *,
    seed: int | None = None,
    output_tensor: Tensor | None = None,
) -> Any:
    """A token for each user: from the best `k`, and of those the first that add up to `p`."""
    device = input_values_tensor._on_device
    if seed:
        manual_seed(seed, device=device)
    operands = input_values_tensor, input_indices_tensor, k, p, temp, _generators(device)
    return _sample(*operands, output_tensor=output_tensor)[0]


OPS: dict[str, Function] = {
    f.__name__: f for f in (rand, randn, bernoulli, uniform, manual_seed, sampling)
}
