"""Converting tensors: to and from the host, and between types, layouts and memories."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from ttc.nn import _formats as formats
from ttc.nn._calls import checked, require, type_name
from ttc.nn._device import Device
from ttc.nn._distributing import MeshToTensor, TensorToMesh
from ttc.nn._formats import BLOCK_FLOATS, DataType, HostArray, Layout
from ttc.nn._jit import eager
from ttc.nn._memory import MemoryConfig
from ttc.nn._tensor import StorageType, Tensor, TensorSpec, Tile, require_no_jit
from ttc.nn._tracing import Spec, current
from ttc.runtime.errors import UnsupportedError

_TORCH_TYPES = {"float64": "float32", "float16": "bfloat16", "int64": "uint32", "int16": "uint16"}


def _converted(name: str, tensor: Tensor, always: bool = False, **changes: Any) -> Tensor:
    """`tensor` with another `dtype`, `layout` or `config`. Without a change, it is itself."""
    if tensor._device is None and tensor._shards:
        return Tensor._of_shards([_converted(name, shard, **changes) for shard in tensor._shards])
    if tensor._device is None:
        dtype, layout = (changes.get(key) or getattr(tensor, key) for key in ("dtype", "layout"))
        return Tensor(tensor.to_numpy(), dtype, layout=layout)
    require(tensor.is_allocated(), "the tensor is deallocated, or its device is closed")
    spec = vars(Spec.of(tensor))
    changes = {key: value for key, value in changes.items() if value not in (None, spec[key])}
    return _named(name)(tensor, **changes) if changes or always else tensor


@cache
def _named(name: str) -> Callable[..., Tensor]:
    return eager(lambda tensor, **changes: current().converted(tensor, **changes), name)


@checked("preserve_nan_values", "enable_bfloat_opt")
def from_numpy(
    array: npt.ArrayLike,
    dtype: DataType | None = None,
    *,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
    tile: Tile | None = None,
    pad_value: float | None = None,
    mesh_mapper: TensorToMesh | None = None,
) -> Tensor:
    layout = layout or formats.default_layout(dtype)

    def converted(part: npt.ArrayLike) -> Tensor:
        tensor = Tensor(part, dtype, layout=layout)
        if pad_value:
            tensor._units = formats.encode(formats.as_array(part), tensor.dtype, layout, pad_value)
        return tensor

    if mesh_mapper is None:
        tensor = converted(array)
    else:
        parts = mesh_mapper._shards(formats.as_array(array))
        tensor = Tensor._of_shards(list(map(converted, parts)))
    return tensor if device is None else tensor.to(device, memory_config)


@checked()
def from_torch(
    tensor: Any, dtype: DataType | None = None, *, spec: TensorSpec | None = None, **options: Any
) -> Tensor:
    """Takes the options of `from_numpy`, or a `spec` for them. None stays None."""
    if tensor is None:
        return None  # type: ignore[return-value]
    if spec is not None:
        require(spec.shape == tuple(tensor.shape), f"the spec is for {list(spec.shape)}")
        dtype = spec.dtype
        options |= {"layout": spec.layout, "memory_config": spec.memory_config}
    kinds = getattr(sys.modules.get("torch"), "Tensor", np.ndarray), np.ndarray
    require(isinstance(tensor, kinds), f"expected a torch tensor, not {type_name(tensor)}")
    name = str(tensor.dtype).removeprefix("torch.")
    name = _TORCH_TYPES.get(name, name)
    require(dtype or name.upper() in DataType.__members__, f"a {tensor.dtype} needs a dtype")
    return from_numpy(tensor, dtype or DataType(name), **options)


@checked()
def to_numpy(tensor: Tensor, mesh_composer: MeshToTensor | None = None) -> HostArray:
    """bfloat16 and the block formats come back as float32."""
    if mesh_composer is None:
        return tensor.to_numpy()
    return mesh_composer._joined([part.to_numpy() for part in tensor._parts])


@checked("device")
def to_torch(
    tensor: Tensor,
    dtype: Any = None,
    *,
    torch_rank: int | None = None,
    mesh_composer: MeshToTensor | None = None,
) -> Any:
    try:
        import torch
    except ImportError:
        raise UnsupportedError("torch is not installed: see to_numpy") from None
    result = torch.from_numpy(to_numpy(tensor, mesh_composer))
    if torch_rank is not None:
        extra = max(result.ndim - torch_rank, 0)
        require(set(result.shape[:extra]) <= {1}, f"{list(result.shape)} has no rank {torch_rank}")
        result = result.reshape(result.shape[extra:])
    own = torch.bfloat16 if tensor.dtype is DataType.BFLOAT16 else result.dtype
    return result.to(dtype or own)


@checked()
def to_device(tensor: Tensor, device: Device, memory_config: MemoryConfig | None = None) -> Tensor:
    if tensor._device is device:
        return _converted("to_device", tensor, config=memory_config)
    return tensor.to(device, memory_config)


@checked()
def from_device(tensor: Tensor, blocking: bool = True) -> Tensor:
    return tensor.cpu()


@checked("device")
def to_layout(
    tensor: Tensor,
    layout: Layout,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    sub_core_grids: Any = None,
    pad_value: float = 0.0,
) -> Tensor:
    """No result depends on what a tile's padding holds, so `pad_value` changes nothing."""
    if layout is Layout.ROW_MAJOR and dtype is None and tensor.dtype in BLOCK_FLOATS:
        dtype = DataType.BFLOAT16
    return _converted("to_layout", tensor, layout=layout, dtype=dtype, config=memory_config)


@checked()
def to_memory_config(
    tensor: Tensor,
    memory_config: MemoryConfig,
    dtype: DataType | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    require(tensor._device, "the tensor is on the host")
    if output_tensor is not None:
        return copy(tensor, output_tensor)
    return _converted("to_memory_config", tensor, config=memory_config, dtype=dtype)


@checked()
def typecast(
    input_tensor: Tensor,
    dtype: DataType,
    output_dtype: DataType | None = None,
    *,
    memory_config: MemoryConfig | None = None,
    output_tensor: Tensor | None = None,
) -> Tensor:
    """With an `output_dtype`, `dtype` is the input's."""
    if output_tensor is not None:
        require(output_tensor.dtype is (output_dtype or dtype), "dtype is not the output's")
        return copy(input_tensor, output_tensor)
    changes = {"dtype": output_dtype or dtype, "config": memory_config}
    return _converted("typecast", input_tensor, True, **changes)


@checked("compute_kernel_config")
def clone(
    input: Tensor, *, dtype: DataType | None = None, memory_config: MemoryConfig | None = None
) -> Tensor:
    return _converted("clone", input, True, dtype=dtype, config=memory_config)


@checked()
def reallocate(tensor: Tensor, memory_config: MemoryConfig | None = None) -> Tensor:
    """A copy in a new place. The tensor itself is freed."""
    moved = _converted("reallocate", tensor, True, config=memory_config)
    tensor.deallocate()
    return moved


@checked()
def deallocate(tensor: Tensor, force: bool = True) -> None:
    tensor.deallocate()


@checked()
def to_dtype(tensor: Tensor, dtype: DataType) -> Tensor:
    require(tensor._device is None, "the tensor is on the device: see typecast")
    layout = Layout.TILE if dtype in BLOCK_FLOATS else None
    if not dtype.is_float and not tensor._shards:
        # As in TT-NN a cast saturates. Making a tensor refuses what does not fit.
        limits = np.iinfo(dtype.value)
        values = tensor.to_numpy().astype(np.float64).clip(limits.min, limits.max)
        return Tensor(values.astype(dtype.value), dtype, layout=tensor.layout)
    return _converted("to_dtype", tensor, dtype=dtype, layout=layout)


def _relayout(name: str, layout: Layout) -> Callable[..., Tensor]:
    @checked("use_multicore", "use_low_perf", "use_pack_untilize", "tile", name=name)
    def relayout(
        input_tensor: Tensor,
        *,
        memory_config: MemoryConfig | None = None,
        dtype: DataType | None = None,
        output_dtype: DataType | None = None,
    ) -> Tensor:
        return to_layout(input_tensor, layout, dtype or output_dtype, memory_config)

    return relayout


tilize = _relayout("tilize", Layout.TILE)
tilize_with_zero_padding = _relayout("tilize_with_zero_padding", Layout.TILE)
untilize = _relayout("untilize", Layout.ROW_MAJOR)


@checked()
def tilize_with_val_padding(
    input_tensor: Tensor, output_tensor_shape: Sequence[int], pad_value: float, **options: Any
) -> Tensor:
    """Padding is no part of a tensor's shape, and here it ends at the next whole tile."""
    tiled = tilize(input_tensor, **options)
    sizes = zip(output_tensor_shape[::-1], tiled.padded_shape[::-1], strict=False)
    require(all(asked >= own for asked, own in sizes), f"{list(tiled.padded_shape)} is the least")
    if pad_value and tiled.shape != output_tensor_shape:
        raise UnsupportedError("tiles are padded with zeros: see pad")
    return tiled


@checked()
def untilize_with_unpadding(
    input_tensor: Tensor, output_tensor_end: Sequence[int], **options: Any
) -> Tensor:
    """`output_tensor_end` is the index of the last element that is kept."""
    kept = tuple(slice(end + 1) for end in output_tensor_end)
    return untilize(input_tensor[kept[-len(input_tensor.shape) :]], **options)


def _copy(source: Tensor, target: Tensor) -> Tensor:
    graph = current()
    return graph.overwrite(target, graph.converted(source, dtype=target.dtype))


_copy_op = eager(_copy, "copy")


@checked()
def copy(input_a: Tensor, input_b: Tensor) -> Tensor:
    """From the first into the second."""
    return input_b if input_a is input_b else _copy_op(input_a, input_b)


@checked()
def assign(
    input_tensor: Tensor,
    output_tensor: Tensor | None = None,
    *,
    memory_config: MemoryConfig | None = None,
    dtype: DataType | None = None,
) -> Tensor:
    if output_tensor is not None:
        return copy(input_tensor, output_tensor)
    return clone(input_tensor, dtype=dtype, memory_config=memory_config)


@checked()
def move(input_tensor: Tensor, memory_config: MemoryConfig | None = None) -> Tensor:
    return reallocate(input_tensor, memory_config)


def _require_alike(host: Tensor, other: Tensor) -> None:
    require(host._device is None, "the host's tensor is on the device")
    kinds = [f"{t.dtype.value} {list(t.shape)} in {t.layout.name}" for t in (host, other)]
    require(kinds[0] == kinds[1], "the host has {}, and the device {}".format(*kinds))


@checked()
def copy_host_to_device_tensor(host_tensor: Tensor, device_tensor: Tensor, cq_id: Any = 0) -> None:
    require_no_jit()
    _require_alike(host_tensor, device_tensor)
    device_tensor._on_device._require_no_capture("write to a tensor")
    sources, targets = host_tensor._parts, device_tensor._parts
    require(len(sources) in (1, len(targets)), f"{len(sources)} shards do not fit {len(targets)}")
    device_tensor._write([source._contents() for source in sources])


@checked()
def copy_device_to_host_tensor(
    device_tensor: Tensor, host_tensor: Tensor, blocking: bool = True, cq_id: Any = 0
) -> None:
    require_no_jit()
    _require_alike(host_tensor, device_tensor)
    fetched = device_tensor.cpu()
    host_tensor._units, host_tensor._shards = fetched._units, fetched._shards


@checked()
def get_memory_config(tensor: Tensor) -> MemoryConfig | None:
    return None if tensor._device is None else tensor.memory_config()


@checked()
def is_sharded(tensor: Tensor) -> bool:
    return tensor.is_sharded()


@checked()
def is_tensor_storage_on_device(tensor: Tensor) -> bool:
    return tensor._device is not None


@checked()
def has_storage_type_of(tensor: Tensor, storage_type: StorageType) -> bool:
    return tensor.storage_type() is storage_type
