"""Tensors on the host and on the device."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from ttc.nn import formats
from ttc.nn.device import Device
from ttc.nn.formats import Array, DataType, Layout, Units
from ttc.nn.memory import DRAM_MEMORY_CONFIG, MemoryConfig, Storage
from ttc.runtime.errors import InvalidInputError


class Shape(tuple[int, ...]):
    @property
    def rank(self) -> int:
        return len(self)


def _data_type_of(array: Array) -> DataType:
    name = {"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype.name)
    try:
        return DataType(name)
    except ValueError:
        raise InvalidInputError(f"an array of {name} needs a data_type") from None


class Tensor:
    def __init__(
        self,
        tensor: npt.ArrayLike,
        data_type: DataType | None = None,
        device: Device | None = None,
        layout: Layout | None = None,
        mem_config: MemoryConfig | None = None,
    ) -> None:
        array = np.asarray(tensor)
        self._describe(array.shape, data_type or _data_type_of(array), layout or Layout.ROW_MAJOR)
        self._units = formats.encode(array, self.dtype, self.layout)
        if device is not None:
            self._allocate(device, mem_config).write(self._units)
            self._units = None

    def _describe(self, shape: Sequence[int], dtype: DataType, layout: Layout) -> None:
        if not isinstance(dtype, DataType) or not isinstance(layout, Layout):
            raise InvalidInputError(f"expected a DataType and a Layout, not {dtype!r}, {layout!r}")
        if any(size < 1 for size in shape):
            raise InvalidInputError(f"a tensor cannot have the shape {tuple(shape)}")
        self.shape, self.dtype, self.layout = Shape(shape), dtype, layout
        self._units: Units | None = None
        self._device: Device | None = None
        self._storage: Storage | None = None
        self._config = DRAM_MEMORY_CONFIG

    @staticmethod
    def _blank(shape: Sequence[int], dtype: DataType, layout: Layout) -> "Tensor":
        tensor = Tensor.__new__(Tensor)
        tensor._describe(shape, dtype, layout)
        return tensor

    def _allocate(self, device: Device, config: MemoryConfig | None) -> Storage:
        self._device, self._config = device, config or DRAM_MEMORY_CONFIG
        shape = formats.units_shape(self.shape, self.dtype, self.layout)
        self._storage = Storage(device._open, shape, self.layout, self._config)
        device._tensors.add(self)
        return self._storage

    @property
    def _stored(self) -> Storage:
        if self._storage is None:
            where = (
                "on the host" if self._device is None else "deallocated, or its device is closed"
            )
            raise InvalidInputError(f"the tensor is {where}")
        return self._storage

    def _contents(self) -> Units:
        return self._stored.read() if self._units is None else self._units

    def to(self, device: Device, mem_config: MemoryConfig | None = None) -> "Tensor":
        moved = Tensor._blank(self.shape, self.dtype, self.layout)
        moved._allocate(device, mem_config).write(self._contents())
        return moved

    def cpu(self) -> "Tensor":
        moved = Tensor._blank(self.shape, self.dtype, self.layout)
        moved._units = self._contents()
        return moved

    def to_numpy(self) -> Array:
        return formats.decode(self._contents(), self.shape, self.dtype, self.layout)

    def device(self) -> Device | None:
        return self._device

    def memory_config(self) -> MemoryConfig:
        return self._config

    def is_sharded(self) -> bool:
        return self._config.is_sharded()

    def is_allocated(self) -> bool:
        return self._storage is not None or self._units is not None

    def buffer_address(self) -> int:
        return self._stored.buffer.buffer_address()

    def buffer_page_size(self) -> int:
        return self._stored.page_bytes

    def buffer_aligned_page_size(self) -> int:
        return self._stored.stride

    def buffer_num_pages(self) -> int:
        return self._stored.pages

    def deallocate(self, force: bool = True) -> None:
        self._storage = None

    def __repr__(self) -> str:
        return f"Tensor(shape={tuple(self.shape)}, dtype={self.dtype}, layout={self.layout})"


def allocate_tensor_on_device(
    shape: Sequence[int],
    dtype: DataType,
    layout: Layout,
    mesh_device: Device,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    tensor = Tensor._blank(shape, dtype, layout)
    tensor._allocate(mesh_device, memory_config)
    return tensor


def to_device(tensor: Tensor, device: Device, memory_config: MemoryConfig | None = None) -> Tensor:
    return tensor.to(device, memory_config)


def from_device(tensor: Tensor) -> Tensor:
    return tensor.cpu()


def deallocate(tensor: Tensor) -> None:
    tensor.deallocate()


class TensorAccessorArgs:
    def __init__(self, tensor: Tensor) -> None:
        self._args = [tensor.is_sharded() | tensor._stored.in_dram << 1, tensor._stored.stride]

    def get_compile_time_args(self) -> list[int]:
        return list(self._args)

    def get_common_runtime_args(self) -> list[int]:
        return []
