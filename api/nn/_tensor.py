"""Tensors on the host and on the device."""

import math
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from importlib import import_module
from itertools import cycle, zip_longest
from numbers import Real
from typing import Any, cast

import numpy.typing as npt

from ttc.hardware.formats import FACE, TILE
from ttc.nn import _formats as formats
from ttc.nn import _printing as printing
from ttc.nn import _strict
from ttc.nn._calls import checked, placed, require
from ttc.nn._device import Device
from ttc.nn._formats import DataType, HostArray, Layout, Units
from ttc.nn._memory import DRAM_MEMORY_CONFIG, BufferType, MemoryConfig, NdShardSpec, Storage
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.program import Buffer

TRACING: ContextVar[Any] = ContextVar("tracing", default=None)
"""The graph that ops add themselves to, while a function is traced."""


def require_no_jit() -> None:
    if TRACING.get():
        raise UnsupportedError("under jit this would run only once, as the function is traced")


class Shape(tuple[int, ...]):
    @property
    def rank(self) -> int:
        return len(self)

    def to_rank(self, rank: int) -> "Shape":
        require(set(self[: max(len(self) - rank, 0)]) <= {1}, f"{list(self)} has no rank {rank}")
        return Shape(((1,) * rank + self)[len(self) :])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | list) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"Shape({list(self)})"


StorageType = Enum("StorageType", "HOST DEVICE")


class Tile:
    def __init__(self, tile_shape: Sequence[int] = (TILE, TILE), transpose_tile: bool = False):
        if list(tile_shape) != [TILE, TILE] or transpose_tile:
            raise UnsupportedError(f"a tile is {TILE} x {TILE}, and not transposed")
        self.tile_shape, self.face_shape, self.num_faces = [TILE, TILE], [FACE, FACE], 4

    def get_tile_size(self, dtype: DataType) -> int:
        return formats.tile_size(dtype)


@dataclass(init=False)
class TensorSpec:
    shape: Shape
    dtype: DataType
    layout: Layout
    memory_config: MemoryConfig

    def __init__(
        self, shape: Sequence[int], dtype: DataType, layout: Layout, *memory: Any, **named: Any
    ) -> None:
        """Then a `memory_layout` and a `shard_spec`, or an `nd_shard_spec`, and a `buffer_type`."""
        self.shape, self.dtype, self.layout = Shape(shape), dtype, layout
        names: tuple[str, ...] = ("memory_layout", "shard_spec", "buffer_type")
        if memory and isinstance(memory[0], BufferType):
            names = ("buffer_type",)
        elif memory and isinstance(memory[0], NdShardSpec):
            names = ("nd_shard_spec", "buffer_type")
        named.pop("tile", None)
        self.memory_config = MemoryConfig(**dict(zip(names, memory, strict=False)), **named)


class Address(int):
    """An address that remembers its buffer, so that a Python kernel can be given it."""

    storage: Callable[[], Storage | None]


def _operator(name: str) -> Any:
    """The ops are built on tensors, so they are looked up at the call."""
    return lambda *args, **kwargs: getattr(import_module("ttc.nn"), name)(*args, **kwargs)


def _data_type_of(array: HostArray) -> DataType:
    name = {"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype.name)
    try:
        return DataType(name)
    except ValueError:
        raise InvalidInputError(f"an array of {name} needs a data_type") from None


class Tensor:
    def __init__(self, tensor: npt.ArrayLike, *args: Any, **kwargs: Any) -> None:
        """`Tensor(array, data_type, device, layout, mem_config)`, where the array may be torch's.

        Or from a list: `Tensor(values, shape, data_type, layout, device, mem_config)`.
        """
        is_flat = "shape" in kwargs or (args and isinstance(args[0], Sequence))
        (self._from_list if is_flat else self._from_array)(tensor, *args, **kwargs)

    @checked(name="Tensor")
    def _from_list(
        self,
        values: npt.ArrayLike,
        shape: Sequence[int],
        data_type: DataType,
        layout: Layout = Layout.ROW_MAJOR,
        device: Device | None = None,
        mem_config: MemoryConfig | None = None,
    ) -> None:
        array = formats.as_array(values)
        require(array.size == math.prod(shape), f"{array.size} values do not make {list(shape)}")
        self._from_array(array.reshape(shape), data_type, device, layout, mem_config)

    @checked(name="Tensor")
    def _from_array(
        self,
        values: npt.ArrayLike,
        data_type: DataType | None = None,
        device: Device | None = None,
        layout: Layout | None = None,
        mem_config: MemoryConfig | None = None,
    ) -> None:
        array = formats.as_array(values)
        self._describe(array.shape, data_type or _data_type_of(array), layout or Layout.ROW_MAJOR)
        self._units: Units | None = formats.encode(array, self.dtype, self.layout)
        if device is not None:
            self._upload(device, mem_config, [self._units])

    def _describe(self, shape: Sequence[int], dtype: DataType, layout: Layout) -> None:
        if not isinstance(dtype, DataType) or not isinstance(layout, Layout):
            raise InvalidInputError(f"expected a DataType and a Layout, not {dtype!r}, {layout!r}")
        if any(size < 1 for size in shape):
            raise InvalidInputError(f"a tensor cannot have the shape {tuple(shape)}")
        self.shape, self.dtype, self.layout = Shape(shape), dtype, layout
        self._units = None
        self._device: Device | None = None
        self._storage: Storage | None = None
        self._config = DRAM_MEMORY_CONFIG
        self._is_traced = False
        self._shards: list[Tensor] = []
        """One for each chip of a mesh. They hold the data."""

    @staticmethod
    def _blank(shape: Sequence[int], dtype: DataType, layout: Layout) -> "Tensor":
        tensor = Tensor.__new__(Tensor)
        tensor._describe(shape, dtype, layout)
        return tensor

    @staticmethod
    def _of_shards(shards: Sequence["Tensor"]) -> "Tensor":
        """On the host."""
        tensor = Tensor._blank(shards[0].shape, shards[0].dtype, shards[0].layout)
        tensor._shards = list(shards)
        return tensor

    def _allocate(
        self, device: Device, config: MemoryConfig | None, buffer: Buffer | None = None
    ) -> None:
        self._device, self._config, simulator = device, config or DRAM_MEMORY_CONFIG, device._open
        self._shards = [Tensor._blank(self.shape, self.dtype, self.layout) for _ in device._members]
        for shard, member in zip(self._shards, device._members, strict=True):
            shard._allocate(member, config)
        if not self._shards:
            shape = formats.units_shape(self.shape, self.dtype, self.layout)
            self._storage = Storage(simulator, shape, self.layout, self._config, buffer)
        device._tensors.add(self)

    def _write(self, shards: list[Units]) -> None:
        for part, units in zip(self._parts, cycle(shards)):
            part._stored.write(units)

    def _upload(self, device: Device, config: MemoryConfig | None, shards: list[Units]) -> None:
        """Ops may change it, so each call under `jit` and each run of a trace starts it anew."""
        graph, self._units = TRACING.get(), None
        kept = Tensor._blank(self.shape, self.dtype, self.layout) if graph else self
        kept._allocate(device, config)
        kept._write(shards)
        if graph:
            graph.start_as(self, kept)
        elif device._capture:
            device._capture.add(lambda made: made[0]._write(shards), [], [self])

    @property
    def _parts(self) -> list["Tensor"]:
        """Its shards, or itself."""
        if self._is_traced:
            self._stored  # noqa: B018
        return self._shards or [self]

    @property
    def _stored(self) -> Storage:
        if self._is_traced:
            raise InvalidInputError("the tensor has no data: it was traced by ttc.nn.jit")
        if self._shards:
            return [shard._stored for shard in self._shards][0]  # noqa: RUF015
        if self._storage is None:
            where = (
                "on the host" if self._device is None else "deallocated, or its device is closed"
            )
            raise InvalidInputError(f"the tensor is {where}")
        return self._storage

    @property
    def _on_device(self) -> Device:
        if not self._is_traced:
            self._stored  # noqa: B018
        assert self._device is not None
        return self._device

    @property
    def padded_shape(self) -> Shape:
        if self.layout is not Layout.TILE:
            return self.shape
        *batch, rows, columns = (1,) * (2 - len(self.shape)) + self.shape
        return Shape((*batch, rows + -rows % TILE, columns + -columns % TILE))

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.shape, self.dtype, self.layout, **vars(self._config))

    @property
    def tile(self) -> Tile:
        return Tile()

    def get_tile(self) -> Tile:
        return Tile()

    def get_dtype(self) -> DataType:
        return self.dtype

    def get_layout(self) -> Layout:
        return self.layout

    def storage_type(self) -> StorageType:
        return StorageType.HOST if self._device is None else StorageType.DEVICE

    def element_size(self) -> int:
        return formats.element_size(self.dtype)

    def volume(self) -> int:
        return math.prod(self.padded_shape)

    def logical_volume(self) -> int:
        return math.prod(self.shape)

    def _contents(self) -> Units:
        if self._shards:
            require(
                len(self._shards) == 1,
                f"the tensor has a shard on each of {len(self._shards)} chips: give a "
                "mesh_composer, or take one of get_device_tensors",
            )
            return self._shards[0]._contents()
        if self._units is not None:
            return self._units
        self._on_device._require_no_capture("read a tensor")
        if (graph := TRACING.get()) and graph.has_written(self):
            raise InvalidInputError("the tensor has no data: ttc.nn.jit has traced a write to it")
        return self._stored.read()

    @checked(name="Tensor.to")
    def to(self, device: Device | Layout, mem_config: MemoryConfig | None = None) -> "Tensor":
        if isinstance(device, Layout):
            return cast(Tensor, _operator("to_layout")(self, device, None, mem_config))
        moved = Tensor._blank(self.shape, self.dtype, self.layout)
        contents, chips = [part._contents() for part in self._parts], len(device._members) or 1
        require(len(contents) in (1, chips), f"{len(contents)} shards do not go on {chips} chips")
        moved._upload(device, mem_config, contents)
        return moved

    def cpu(self, blocking: bool = True, cq_id: int | None = None) -> "Tensor":
        if self._shards:
            return Tensor._of_shards([shard.cpu() for shard in self._shards])
        moved = Tensor._blank(self.shape, self.dtype, self.layout)
        moved._units = self._contents()
        return moved

    def to_numpy(self) -> HostArray:
        return formats.decode(self._contents(), self.shape, self.dtype, self.layout)

    def to_torch_with_padded_shape(self) -> Any:
        """The padding of an op's result is unspecified."""
        whole = Tensor._blank(self.padded_shape, self.dtype, self.layout)
        whole._units = self._contents()
        return whole.to_torch()

    @checked(name="Tensor.pad_to_tile")
    def pad_to_tile(self, pad_value: float) -> "Tensor":
        """Padding is no part of a tensor's shape, and tiles get theirs when they are made."""
        require(self._device is None, "the tensor must be on the host")
        return self

    @checked(name="Tensor.unpad")
    def unpad(
        self, output_tensor_start: Sequence[int], output_tensor_end: Sequence[int]
    ) -> "Tensor":
        require(self._device is None, "the tensor must be on the host")
        kept = self.to_numpy()[tuple(map(slice, output_tensor_start, output_tensor_end))]
        return Tensor(kept, self.dtype, layout=self.layout)

    @checked(name="Tensor.unpad_from_tile")
    def unpad_from_tile(self, output_tensor_shape: Sequence[int]) -> "Tensor":
        return self.unpad([0] * len(self.shape), output_tensor_shape)

    def to_list(self) -> Any:
        return self.to_numpy().tolist()

    def item(self) -> Any:
        if self.logical_volume() != 1:
            raise InvalidInputError(f"a tensor of {list(self.shape)} is not one number")
        return self.to_numpy().item()

    def device(self) -> Device | None:
        return self._device

    def memory_config(self) -> MemoryConfig:
        return self._config

    def is_sharded(self) -> bool:
        return self._config.is_sharded()

    def is_allocated(self) -> bool:
        if (graph := TRACING.get()) and any(self is freed for freed in graph.freed):
            return False
        if self._shards:
            return all(shard.is_allocated() for shard in self._shards)
        return self._storage is not None or self._units is not None or self._is_traced

    def buffer_address(self) -> int:
        address = Address(self._stored.buffer.buffer_address())
        address.storage = weakref.ref(self._stored)
        return address

    def buffer_page_size(self) -> int:
        return self._stored.page_bytes

    def buffer_aligned_page_size(self) -> int:
        return self._stored.stride

    def buffer_num_pages(self) -> int:
        return self._stored.pages

    def deallocate(self, force: bool = True) -> None:
        if (graph := TRACING.get()) and self._device is not None:
            graph.freed.append(self)
        else:
            for part in (self, *self._shards):
                part._storage = None

    def reshape(self, *shape: Any) -> Any:
        is_whole = shape and hasattr(shape[0], "__len__")
        return _operator("reshape")(self, shape[0] if is_whole else shape)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("rsub")
    __truediv__, __rtruediv__ = _operator("divide"), _operator("rdiv")
    __matmul__, __pow__, __neg__, __abs__ = map(_operator, ("matmul", "pow", "neg", "abs"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __getitem__, to_torch = _operator("_getitem"), _operator("to_torch")
    __hash__ = object.__hash__
    __array_ufunc__ = __iter__ = None

    def __eq__(self, other: object) -> Any:
        return _operator("eq")(self, other) if isinstance(other, Tensor | Real) else False

    def __ne__(self, other: object) -> Any:
        return _operator("ne")(self, other) if isinstance(other, Tensor | Real) else True

    def __bool__(self) -> bool:
        """As in TT-NN, `if bias:` asks whether there is one. A condition would always hold."""
        is_condition, advice = self.logical_volume() == 1, "is no condition: use item()"
        if is_condition and _strict.is_script():
            warnings.warn(f"a ttnn tensor is always true, and {advice}", RuntimeWarning, 2)
            return True
        with placed("Tensor"):
            require(not is_condition, f"a tensor of one value {advice}")
        return True

    def __repr__(self) -> str:
        if self._is_traced or not self.is_allocated():
            values = "<traced>" if self._is_traced else "<buffer is not allocated>"
        elif self._shards:
            return "\n".join(map(repr, self._shards))
        else:
            values = printing.text_of(self.to_numpy)
        kinds = f"dtype=DataType::{self.dtype.name}, layout=Layout::{self.layout.name}"
        return f"ttnn.Tensor({values}, shape={self.shape!r}, {kinds})"


class TensorAccessorArgs:
    def __init__(self, tensor: Tensor) -> None:
        stored = tensor._stored
        self._args = [(stored.shard is not None) | stored.in_dram << 1, stored.stride]
        if stored.shard is not None:
            device, columns = stored.device, stored.device.card.grid[0]
            places = (device.noc_coordinates(i % columns, i // columns) for i in stored.owners)
            banks = [x << 8 | y for x, y in places]
            shape = [stored.pages // stored.pages_across, stored.pages_across]
            pairs = zip_longest(banks[::2], banks[1::2], fillvalue=0)
            self._args += [len(shape), len(banks), *shape, *stored.shard]
            self._args += [low | high << 16 for low, high in pairs]

    def get_compile_time_args(self) -> list[int]:
        return list(self._args)

    def get_common_runtime_args(self) -> list[int]:
        return []
