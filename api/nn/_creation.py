"""The ops that make new tensors."""

import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ttc.nn._calls import checked, require
from ttc.nn._defining import define
from ttc.nn._device import Device
from ttc.nn._formats import DataType, Layout, default_layout
from ttc.nn._memory import DRAM_MEMORY_CONFIG, MemoryConfig
from ttc.nn._tensor import TRACING, Tensor, TensorSpec
from ttc.nn._tracing import Spec, current
from ttc.runtime.errors import UnsupportedError


def _created(
    values: Callable[[Any], Any],
    dtype: DataType | None,
    layout: Layout | None,
    device: Device | None,
    config: MemoryConfig | None,
) -> Tensor:
    """`values` takes NumPy, or under `jit` JAX's, so that the compiler sees what they are."""
    dtype = dtype or DataType.BFLOAT16
    layout = layout or default_layout(dtype)
    if device is None or TRACING.get() is None:
        return Tensor(values(np), dtype, device, layout, config)
    current().use(device)
    specs = lambda r: [Spec(r[0].shape, dtype, layout, config or DRAM_MEMORY_CONFIG)]  # noqa: E731
    return current().record(lambda: [values(jnp)], [], specs)[0]


@checked()
def full(
    shape: Sequence[int],
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    exact = dtype.value if dtype and not dtype.is_float else "float32"
    values = lambda xp: xp.full(shape, fill_value, exact)  # noqa: E731
    return _created(values, dtype, layout, device, memory_config)


@checked()
def full_like(
    tensor: Tensor,
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    require(tensor.is_allocated(), "the tensor is deallocated, or its device is closed")
    settings = (dtype or tensor.dtype, layout or tensor.layout, device or tensor.device())
    return full(tensor.shape, fill_value, *settings, memory_config or tensor.memory_config())


@checked()
def zeros(shape: Sequence[int], *args: Any, **kwargs: Any) -> Tensor:
    return full(shape, 0, *args, **kwargs)


@checked()
def ones(shape: Sequence[int], *args: Any, **kwargs: Any) -> Tensor:
    return full(shape, 1, *args, **kwargs)


@checked()
def zeros_like(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return full_like(tensor, 0, *args, **kwargs)


@checked()
def ones_like(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return full_like(tensor, 1, *args, **kwargs)


def _or_spec(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`(spec, mesh_device)` may stand for all arguments."""

    def call(*args: Any, **kwargs: Any) -> Tensor:
        spec, *rest = (*args, *kwargs.values(), None)
        if not isinstance(spec, TensorSpec):
            return function(*args, **kwargs)
        return function(spec.shape, spec.dtype, spec.layout, rest[0], spec.memory_config)

    return functools.wraps(function)(call)


@_or_spec
@checked()
def allocate_tensor_on_device(
    shape: Sequence[int],
    dtype: DataType,
    layout: Layout,
    mesh_device: Device,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return Spec(tuple(shape), dtype, layout, memory_config or DRAM_MEMORY_CONFIG).allocate(
        mesh_device
    )


@_or_spec
@checked()
def allocate_tensor_on_host(
    shape: Sequence[int],
    dtype: DataType,
    layout: Layout,
    mesh_device: Device,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return full(shape, 0, dtype, layout)


@checked()
def from_buffer(
    buffer: Sequence[float],
    shape: Sequence[int],
    dtype: DataType,
    device: Device,
    layout: Layout | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return Tensor(
        buffer, tuple(shape), dtype, layout or default_layout(dtype), device, memory_config
    )


@checked()
def empty_like(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return full_like(tensor, 0, *args, **kwargs)


@checked()
def empty(
    shape: Sequence[int],
    dtype: DataType = DataType.BFLOAT16,
    layout: Layout = Layout.ROW_MAJOR,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    if device is None or TRACING.get():
        return full(shape, 0, dtype, layout, device, memory_config)
    return allocate_tensor_on_device(shape, dtype, layout, device, memory_config)


@checked()
def arange(
    start: int = 0,
    end: int | None = None,
    step: int = 1,
    *,
    dtype: DataType = DataType.BFLOAT16,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
    layout: Layout = Layout.ROW_MAJOR,
) -> Tensor:
    return _created(lambda xp: xp.arange(start, end, step), dtype, layout, device, memory_config)


def _uniform(seed: jax.Array, shape: Sequence[int], low: float, high: float, narrow: bool) -> Any:
    key = jax.random.wrap_key_data(jnp.stack([seed, seed]), impl="threefry2x32")
    values = jax.random.uniform(key, tuple(shape), jnp.float32)
    # Rounding to nearest could give `high` itself.
    return (jnp.floor(values * 256) / 256 if narrow else values) * float(high - low) + float(low)


_rand = define("rand", _uniform)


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
