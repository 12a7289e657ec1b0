"""Making tensors, converting them, and keeping them in files."""

import os
import secrets
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from ttc.nn import formats
from ttc.nn.defining import op, require
from ttc.nn.device import Device
from ttc.nn.formats import Array, DataType, Layout
from ttc.nn.memory import DRAM_MEMORY_CONFIG, L1_MEMORY_CONFIG, MemoryConfig
from ttc.nn.running import eager, placed
from ttc.nn.tensor import TRACING, Tensor, allocate_tensor_on_device
from ttc.nn.tracing import BLOCK_FLOATS, Spec, current
from ttc.runtime import files
from ttc.runtime.errors import InvalidInputError, UnsupportedError

PathLike = str | os.PathLike[str]
_TORCH_TYPES = {"float64": "float32", "float16": "bfloat16", "int64": "uint32", "int16": "uint16"}


def _refuse(unknown: dict[str, Any], *hints: str) -> None:
    for name, value in unknown.items():
        if value and name not in ("queue_id", "cq_id", "sub_core_grids", *hints):
            raise UnsupportedError(f"the argument {name} is not supported")


def _restored(name: str, tensor: Tensor, always: bool = False, **changes: Any) -> Tensor:
    """`tensor` with another `dtype`, `layout` or `config`. Without a change, it is itself."""
    with placed(name):
        require(isinstance(tensor, Tensor), f"expected a tensor, not {type(tensor).__name__}")
        if tensor._device is None:
            dtype, layout = (
                changes.get(key) or getattr(tensor, key) for key in ("dtype", "layout")
            )
            return Tensor(tensor.to_numpy(), dtype, layout=layout)
        require(tensor.is_allocated(), "the tensor is deallocated, or its device is closed")
        spec = vars(Spec.of(tensor))
        changes = {key: value for key, value in changes.items() if value not in (None, spec[key])}
        if not changes and not always:
            return tensor
        return _named(name)(tensor, **changes)


@cache
def _named(name: str) -> Callable[..., Tensor]:
    return eager(lambda tensor, **changes: current().restored(tensor, **changes), name)


def from_numpy(
    array: npt.ArrayLike,
    dtype: DataType | None = None,
    *,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
    **unknown: Any,
) -> Tensor:
    with placed("from_numpy"):
        _refuse(unknown, "preserve_nan_values")
        layout = layout or (Layout.TILE if dtype in BLOCK_FLOATS else Layout.ROW_MAJOR)
        require(device is not None or memory_config is None, "a memory_config needs a device")
        tensor = Tensor(array, dtype, device, layout, memory_config)
    # A traced function keeps this tensor for all its calls, so it gets a copy to change or free.
    return clone(tensor) if device is not None and TRACING.get() else tensor


def from_torch(tensor: Any, dtype: DataType | None = None, **options: Any) -> Tensor:
    """Takes the options of `from_numpy`."""
    torch = sys.modules.get("torch")
    with placed("from_torch"):
        if torch is None or not isinstance(tensor, torch.Tensor):
            kind = type(tensor).__name__
            raise InvalidInputError(f"expected a torch tensor, not {kind}: see from_numpy")
        name = str(tensor.dtype).removeprefix("torch.")
        name = _TORCH_TYPES.get(name, name)
        require(dtype or name.upper() in DataType.__members__, f"a {tensor.dtype} needs a dtype")
        values = tensor.detach().cpu()
        array = (values.float() if values.is_floating_point() else values).numpy()
        return from_numpy(array, dtype or DataType(name), **options)


def to_numpy(tensor: Tensor) -> Array:
    """bfloat16 and the block formats come back as float32."""
    with placed("to_numpy"):
        require(isinstance(tensor, Tensor), f"expected a tensor, not {type(tensor).__name__}")
        return tensor.to_numpy()


def to_torch(
    tensor: Tensor, dtype: Any = None, *, torch_rank: int | None = None, **unknown: Any
) -> Any:
    with placed("to_torch"):
        _refuse(unknown, "device")
        try:
            import torch
        except ImportError:
            raise UnsupportedError("torch is not installed: see to_numpy") from None
        require(isinstance(tensor, Tensor), f"expected a tensor, not {type(tensor).__name__}")
        result = torch.from_numpy(tensor.to_numpy())
        if torch_rank is not None:
            extra = max(result.ndim - torch_rank, 0)
            require(
                set(result.shape[:extra]) <= {1}, f"{list(result.shape)} has no rank {torch_rank}"
            )
            result = result.reshape(result.shape[extra:])
        own = torch.bfloat16 if tensor.dtype is DataType.BFLOAT16 else result.dtype
        return result.to(dtype or own)


def as_tensor(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    layout: Layout | None = Layout.ROW_MAJOR,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
    cache_file_name: PathLike | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    **unknown: Any,
) -> Tensor:
    """From torch or NumPy. With `cache_file_name`, the converted tensor is kept for next time."""
    with placed("as_tensor"):
        _refuse(unknown)
        kind = f"dtype_{getattr(dtype, 'name', None)}_layout_{getattr(layout, 'name', None)}"
        path = None if cache_file_name is None else Path(f"{cache_file_name}_{kind}.npz")
        if path and path.exists():
            result = load_tensor(path)
        else:
            tensor = preprocess(tensor) if preprocess else tensor
            convert = from_torch if hasattr(tensor, "detach") else from_numpy
            result = convert(tensor, dtype, layout=layout)
            if path:
                dump_tensor(path, result)
        return result if device is None else result.to(device, memory_config)


def dump_tensor(file_name: PathLike, tensor: Tensor) -> None:
    """Write the tensor's own bytes, in an `.npz` whatever the file is called."""
    with placed("dump_tensor"):
        require(isinstance(tensor, Tensor), f"expected a tensor, not {type(tensor).__name__}")
        units, shape = tensor._contents(), np.array(tensor.shape, np.int64)
        try:
            Path(file_name).parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInputError(f"{file_name}: cannot write: {error.strerror}") from None
        with files.replacing(Path(file_name)) as file:
            np.savez(
                file, units=units, shape=shape, dtype=tensor.dtype.value, layout=tensor.layout.value
            )


def load_tensor(file_name: PathLike, *, device: Device | None = None) -> Tensor:
    with placed("load_tensor"):
        fields = files.read_named(Path(file_name))
        try:
            dtype, layout = DataType(str(fields["dtype"])), Layout(str(fields["layout"]))
            tensor = Tensor._blank(tuple(map(int, fields["shape"])), dtype, layout)
            tensor._units = units = fields["units"]
            expected = formats.units_shape(tensor.shape, dtype, layout)
            if units.shape != expected or units.dtype != np.uint8:
                raise ValueError
        except (KeyError, ValueError, TypeError):
            raise InvalidInputError(f"{file_name} was not written by ttc.nn.dump_tensor") from None
        return tensor if device is None else tensor.to(device)


def to_device(
    tensor: Tensor, device: Device, memory_config: MemoryConfig | None = None, **unknown: Any
) -> Tensor:
    with placed("to_device"):
        _refuse(unknown)
        require(isinstance(tensor, Tensor), f"expected a tensor, not {type(tensor).__name__}")
        if tensor._device is device:
            return _restored("to_device", tensor, config=memory_config)
        moved = tensor.to(device, memory_config)
        return clone(moved) if TRACING.get() else moved


def to_layout(
    tensor: Tensor,
    layout: Layout,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    **unknown: Any,
) -> Tensor:
    _refuse(unknown, "device")
    if (
        layout is Layout.ROW_MAJOR
        and dtype is None
        and getattr(tensor, "dtype", None) in BLOCK_FLOATS
    ):
        dtype = DataType.BFLOAT16
    return _restored("to_layout", tensor, layout=layout, dtype=dtype, config=memory_config)


def to_memory_config(
    tensor: Tensor, memory_config: MemoryConfig, dtype: DataType | None = None
) -> Tensor:
    with placed("to_memory_config"):
        require(getattr(tensor, "_device", True), "the tensor is on the host")
    return _restored("to_memory_config", tensor, config=memory_config, dtype=dtype)


def sharded_to_interleaved(
    input_tensor: Tensor, memory_config: MemoryConfig = L1_MEMORY_CONFIG, output_dtype: Any = None
) -> Tensor:
    return to_memory_config(input_tensor, memory_config, output_dtype)


def typecast(
    input_tensor: Tensor, dtype: DataType, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    return _restored("typecast", input_tensor, True, dtype=dtype, config=memory_config)


def clone(
    input: Tensor,
    *,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    compute_kernel_config: object = None,
) -> Tensor:
    return _restored("clone", input, True, dtype=dtype, config=memory_config)


def reallocate(tensor: Tensor, memory_config: MemoryConfig | None = None) -> Tensor:
    """A copy in a new place. The tensor itself is freed."""
    moved = _restored("reallocate", tensor, True, config=memory_config)
    tensor.deallocate()
    return moved


def _created(
    name: str,
    values: Callable[[Any], Any],
    dtype: DataType | None,
    layout: Layout | None,
    device: Device | None,
    config: MemoryConfig | None,
) -> Tensor:
    """`values` takes NumPy, or under `jit` JAX's, so that the compiler sees what they are."""
    dtype = dtype or DataType.BFLOAT16
    layout = layout or (Layout.TILE if dtype in BLOCK_FLOATS else Layout.ROW_MAJOR)
    with placed(name):
        try:
            if device is None or TRACING.get() is None:
                return Tensor(values(np), dtype, device, layout, config)
            current().use(device)
            specs = lambda r: [Spec(r[0].shape, dtype, layout, config or DRAM_MEMORY_CONFIG)]  # noqa: E731
            return current().record(lambda: [values(jnp)], [], specs)[0]
        except (TypeError, ValueError, ArithmeticError) as error:
            raise InvalidInputError(str(error)) from None


def full(
    shape: Sequence[int],
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    exact = dtype.value if dtype and "int" in dtype.value else "float32"
    values = lambda xp: xp.full(tuple(shape), fill_value, exact)  # noqa: E731
    return _created("full", values, dtype, layout, device, memory_config)


def full_like(
    tensor: Tensor,
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    with placed("full_like"):
        require(isinstance(tensor, Tensor), f"expected a tensor, not {type(tensor).__name__}")
        require(tensor.is_allocated(), "the tensor is deallocated, or its device is closed")
    settings = (dtype or tensor.dtype, layout or tensor.layout, device or tensor.device())
    return full(tensor.shape, fill_value, *settings, memory_config or tensor.memory_config())


def zeros(shape: Sequence[int], *args: Any, **kwargs: Any) -> Tensor:
    return full(shape, 0, *args, **kwargs)


def ones(shape: Sequence[int], *args: Any, **kwargs: Any) -> Tensor:
    return full(shape, 1, *args, **kwargs)


def zeros_like(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return full_like(tensor, 0, *args, **kwargs)


def ones_like(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return full_like(tensor, 1, *args, **kwargs)


def empty(
    shape: Sequence[int],
    dtype: DataType = DataType.BFLOAT16,
    layout: Layout = Layout.ROW_MAJOR,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    if device is None or TRACING.get():
        return full(shape, 0, dtype, layout, device, memory_config)
    with placed("empty"):
        return allocate_tensor_on_device(shape, dtype, layout, device, memory_config)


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
    return _created(
        "arange", lambda xp: xp.arange(start, end, step), dtype, layout, device, memory_config
    )


@op()
def _uniform(seed: jax.Array, shape: Sequence[int], low: float, high: float, narrow: bool) -> Any:
    key = jax.random.wrap_key_data(jnp.stack([seed, seed]), impl="threefry2x32")
    values = jax.random.uniform(key, tuple(shape), jnp.float32)
    # Rounding to nearest could give `high` itself.
    return (jnp.floor(values * 256) / 256 if narrow else values) * (high - low) + low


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
    with placed("rand"):
        if not seed and TRACING.get():
            raise UnsupportedError("under jit every call would give the same numbers: give a seed")
        key = Tensor(seed % 2**32 or secrets.randbits(32), DataType.UINT32, device, Layout.TILE)
        settings = {"dtype": dtype, "output_layout": layout, "memory_config": memory_config}
        result: Tensor = _uniform(key, tuple(shape), low, high, "bfloat" in dtype.value, **settings)
        return result
