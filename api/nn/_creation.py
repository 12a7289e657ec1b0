"""The ops that make new tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from ttc.nn._calls import checked, require
from ttc.nn._conversion import copy
from ttc.nn._device import Device
from ttc.nn._formats import DataType, Layout, default_layout
from ttc.nn._memory import DRAM_MEMORY_CONFIG, MemoryConfig
from ttc.nn._tensor import TRACING, Tensor, TensorSpec
from ttc.nn._tracing import Spec, current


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
    optional_tensor: Tensor | None = None,
) -> Tensor:
    if optional_tensor is not None:
        require(optional_tensor.shape == shape, f"optional_tensor is not {list(shape)}")
        return copy(full_like(optional_tensor, fill_value), optional_tensor)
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
    optional_tensor: Tensor | None = None,
) -> Tensor:
    require(tensor.is_allocated(), "the tensor is deallocated, or its device is closed")
    settings = (dtype or tensor.dtype, layout or tensor.layout, device or tensor.device())
    config = memory_config or tensor.memory_config()
    return full(tensor.shape, fill_value, *settings, config, optional_tensor)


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
        given = dict(zip(("tensor_spec", "mesh_device"), args, strict=False)) | kwargs
        spec, device = given.get("tensor_spec"), given.get("mesh_device")
        if not isinstance(spec, TensorSpec):
            return function(*args, **kwargs)
        return function(spec.shape, spec.dtype, spec.layout, device, spec.memory_config)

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
    if TRACING.get():
        return full(shape, 0, dtype, layout, mesh_device, memory_config)
    spec = Spec(tuple(shape), dtype, layout, memory_config or DRAM_MEMORY_CONFIG)
    return spec.allocate(mesh_device)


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
    if device is None:
        return full(shape, 0, dtype, layout)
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
