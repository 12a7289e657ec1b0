"""Moving tensors, or slices of their rows, between shards and interleaved memory."""

from collections.abc import Sequence
from typing import Any

from jax import lax

from ttc.nn._calls import checked, require
from ttc.nn._conversion import to_memory_config
from ttc.nn._cores import CoreCoord, whole_grid
from ttc.nn._defining import Array, Function, define
from ttc.nn._formats import DataType
from ttc.nn._memory import (
    DRAM_MEMORY_CONFIG,
    BufferType,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
)
from ttc.nn._tensor import Tensor


@checked()
def sharded_to_interleaved(
    input_tensor: Tensor,
    memory_config: MemoryConfig = DRAM_MEMORY_CONFIG,
    output_dtype: DataType | None = None,
) -> Tensor:
    return to_memory_config(input_tensor, memory_config, output_dtype)


def _config(
    grid: Any,
    shard_shape: Sequence[int],
    shard_scheme: TensorMemoryLayout,
    shard_orientation: ShardOrientation,
    output_dtype: DataType | None = None,
) -> tuple[MemoryConfig, DataType | None]:
    cores = whole_grid(CoreCoord(*grid) if isinstance(grid, Sequence) else grid)
    spec = ShardSpec(cores, shard_shape, shard_orientation)
    return MemoryConfig(shard_scheme, BufferType.L1, spec), output_dtype


def _given(sharded_memory_config: MemoryConfig, output_dtype: DataType | None = None) -> Any:
    return sharded_memory_config, output_dtype


@checked()
def interleaved_to_sharded(
    input_tensor: Tensor,
    *sharding: Any,
    keep_l1_aligned: bool = False,
    preallocated_output: Tensor | None = None,
    **named: Any,
) -> Tensor:
    """To a `sharded_memory_config`, or to `grid, shard_shape, shard_scheme, shard_orientation`."""
    has_config = any(isinstance(each, MemoryConfig) for each in (*sharding, *named.values()))
    config, dtype = _given(*sharding, **named) if has_config else _config(*sharding, **named)
    return to_memory_config(input_tensor, config, dtype, output_tensor=preallocated_output)


@checked()
def reshard(
    input_tensor: Tensor, output_memory_config: MemoryConfig, output_tensor: Tensor | None = None
) -> Tensor:
    return to_memory_config(input_tensor, output_memory_config, output_tensor=output_tensor)


def _slices(x: Array, count: int, index: int) -> Array:
    rows = x.size // x.shape[-1]
    require(count > 0 and rows % count == 0, f"{rows} rows do not make {count} slices")
    require(0 <= index < count, f"slice_index must be from 0 to {count - 1}, not {index}")
    return x.reshape(count, 1, -1, x.shape[-1])


def _written(cache: Array, x: Array, count: int, index: int) -> Array:
    slices = _slices(cache, count, index)
    part = x.reshape(1, *slices.shape[1:]).astype(cache.dtype)
    return lax.dynamic_update_slice_in_dim(slices, part, index, 0).reshape(cache.shape)


_read = define(
    "interleaved_to_sharded_partial",
    lambda x, count, index: _slices(x, count, index)[index : index + 1],
    widens=False,
)
_write = define("sharded_to_interleaved_partial", _written, widens=False, in_place=True)


@checked()
def interleaved_to_sharded_partial(
    input_tensor: Tensor,
    grid: Any,
    shard_shape: Sequence[int],
    num_slices: int,
    slice_index: int,
    shard_scheme: TensorMemoryLayout,
    shard_orientation: ShardOrientation,
    *,
    output_dtype: DataType | None = None,
) -> Any:
    config, dtype = _config(grid, shard_shape, shard_scheme, shard_orientation, output_dtype)
    return _read(input_tensor, num_slices, slice_index, memory_config=config, dtype=dtype)


@checked("memory_config", "output_dtype")
def sharded_to_interleaved_partial(
    input_tensor: Tensor, cache_tensor: Tensor, num_slices: int, slice_index: int
) -> Any:
    """The cache keeps its memory and its type."""
    return _write(cache_tensor, input_tensor, num_slices, slice_index)


OPS: dict[str, Function] = {
    f.__name__: f
    for f in (
        *(interleaved_to_sharded, interleaved_to_sharded_partial, reshard),
        *(sharded_to_interleaved, sharded_to_interleaved_partial),
    )
}
