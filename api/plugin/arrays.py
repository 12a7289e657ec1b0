"""JAX arrays in the card's DRAM, and the PJRT functions on buffers."""

import ctypes
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ttc.plugin import abi
from ttc.plugin.abi import Args, function, objects
from ttc.plugin.client import Chip
from ttc.runtime import layout, specs
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.layout import Array
from ttc.runtime.model import Tensor
from ttc.runtime.program import Buffer

# PJRT_Buffer_Type, in order.
TYPES = (
    *("invalid", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "bfloat16", "complex64", "complex128", "float8_e5m2"),
    *("float8_e4m3fn", "float8_e4m3b11fnuz", "float8_e5m2fnuz", "float8_e4m3fnuz", "int4", "uint4"),
    *("token", "int2", "uint2", "float8_e4m3", "float8_e3m4", "float8_e8m0fnu", "float4_e2m1fn"),
    *("int1", "uint1", "float6_e2m3fn", "float6_e3m2fn"),
)


class ArrayType:
    """An array on the backend always has the default layout of its shape."""

    def __init__(self, dtype: str, shape: tuple[int, ...]) -> None:
        self.dtype = dtype
        self.shape = shape
        self.code = TYPES.index(dtype)
        self.dimensions = (ctypes.c_int64 * len(shape))(*shape)
        default = layout.default_layout(shape)
        self.tensors = [
            Tensor(storage_type, shape, default) for storage_type in specs.storage_types(dtype)
        ]


array_type = lru_cache(maxsize=1024)(ArrayType)


class DeviceArray:
    """Its buffers are written again only if it is donated, so several arrays may share them."""

    __slots__ = ("chip", "deleted", "parts", "shared", "type")

    def __init__(self, chip: Chip, type: ArrayType, parts: Sequence[Buffer] | None) -> None:
        self.chip = chip
        self.type = type
        self.parts = parts
        self.deleted = False
        self.shared = False

    def buffers(self) -> Sequence[Buffer]:
        if (parts := self.parts) is None:
            cause = "has been deleted or donated" if self.deleted else "is from an interrupted run"
            raise InvalidInputError(f"the array {self.type.dtype}{list(self.type.shape)} {cause}")
        return parts

    def copies(self, chip: Chip | None = None) -> list[Buffer]:
        source, target = self.chip.device, (chip or self.chip).device
        return [target.upload(source.download(buffer)) for buffer in self.buffers()]

    def read(self) -> Array:
        parts = [
            layout.from_pages(tensor, self.chip.device.download(buffer))
            for tensor, buffer in zip(self.type.tensors, self.buffers(), strict=True)
        ]
        return specs.narrow(self.type.dtype, parts)

    @staticmethod
    def of(chip: Chip, kind: ArrayType, array: Array) -> "DeviceArray":
        pairs = zip(kind.tensors, specs.widen(kind.dtype, array), strict=True)
        return DeviceArray(chip, kind, [chip.device.upload(layout.to_pages(*p)) for p in pairs])

    def delete(self) -> None:
        self.deleted, self.parts = True, None


def _host_array(address: int, kind: ArrayType, strides: Sequence[int]) -> Array:
    """A view of jaxlib's memory."""
    dtype = specs.host_type(kind.dtype)
    if 0 in kind.shape:
        return np.empty(kind.shape, dtype)
    if not strides:
        strides = [dtype.itemsize * math.prod(kind.shape[i + 1 :]) for i in range(len(kind.shape))]
    reaches = [(size - 1) * stride for size, stride in zip(kind.shape, strides, strict=True)]
    below = sum(-reach for reach in reaches if reach < 0)
    memory = ctypes.c_char * (sum(map(abs, reaches)) + dtype.itemsize)
    data = memoryview(memory.from_address(address - below))
    return np.ndarray(kind.shape, dtype, data, below, strides)


@function(
    22,
    fields="client data type:int dims rank strides stride_count semantics:int device memory layout"
    " done buffer",
    can_fail=True,
)
def _client_buffer_from_host_buffer(args: Args) -> None:
    if not 0 < args.type < len(TYPES):
        raise UnsupportedError(f"ttc does not know PJRT's element type {args.type}")
    chip = objects[args.memory or args.device]
    kind = array_type(TYPES[args.type], tuple(abi.words(args.dims, args.rank)))
    made = DeviceArray(chip, kind, [])
    if kind.tensors:
        array = _host_array(args.data, kind, list(abi.words(args.strides, args.stride_count)))
        made = DeviceArray.of(chip, kind, array)
    args.buffer = abi.new_handle(made)
    args.done = abi.READY_EVENT


@function(70, fields="buffer layout data size done", can_fail=True)
def _buffer_to_host_buffer(args: Args) -> None:
    array = objects[args.buffer]
    kind, buffers = array.type, array.buffers()
    size = math.prod(kind.shape) * specs.host_type(kind.dtype).itemsize if buffers else 0
    args.done = abi.READY_EVENT
    if not args.data:
        args.size = size
    elif args.size < size:
        raise InvalidInputError(f"{size} bytes do not fit a host buffer of {args.size}")
    elif size:
        _host_array(args.data, kind, ())[...] = array.read()


@function(59, fields="buffer type:int")
def _buffer_element_type(args: Args) -> None:
    args.type = objects[args.buffer].type.code


# Buffer_Dimensions and Buffer_UnpaddedDimensions.
@function(60, 61, fields="buffer dims rank")
def _buffer_dimensions(args: Args) -> None:
    dimensions = objects[args.buffer].type.dimensions
    args.dims, args.rank = ctypes.addressof(dimensions), len(dimensions)


@function(62, fields="buffer indices count")
def _buffer_dynamic_dimension_indices(args: Args) -> None:
    args.indices = args.count = 0


@function(64, fields="buffer size")
def _buffer_on_device_size_in_bytes(args: Args) -> None:
    args.size = sum(map(layout.size_bytes, objects[args.buffer].type.tensors))


# Buffer_Device and Buffer_Memory.
@function(65, 66, fields="buffer chip")
def _buffer_device(args: Args) -> None:
    args.chip = objects[args.buffer].chip.handle


@function(67, fields="buffer")
def _buffer_delete(args: Args) -> None:
    objects[args.buffer].delete()


@function(68, fields="buffer answer:bool")
def _buffer_is_deleted(args: Args) -> None:
    args.answer = objects[args.buffer].deleted


# Buffer_CopyToDevice and Buffer_CopyToMemory.
@function(69, 92, fields="buffer chip copy", can_fail=True)
def _buffer_copy(args: Args) -> None:
    array, chip = objects[args.buffer], objects[args.chip]
    if chip is array.chip:
        copy = DeviceArray(chip, array.type, array.buffers())
        array.shared = copy.shared = True
    else:
        copy = DeviceArray(chip, array.type, array.copies(chip))
    args.copy = abi.new_handle(copy)


@function(71, fields="buffer answer:bool")
def _buffer_is_on_cpu(args: Args) -> None:
    args.answer = False


@function(72, fields="buffer event")
def _buffer_ready_event(args: Args) -> None:
    args.event = abi.READY_EVENT


# Buffer_IncreaseExternalReferenceCount and Buffer_OpaqueDeviceMemoryDataPointer.
@function(74, 76, fields="buffer", can_fail=True)
def _buffer_share(_: Args) -> None:
    raise UnsupportedError("the card's memory cannot be shared through DLPack: use np.asarray")


@function(73, fields="buffer address", can_fail=True)
def _buffer_unsafe_pointer(args: Args) -> None:
    array = objects[args.buffer]
    if array.shared:  # JAX promises that a copy has an address of its own.
        array.parts, array.shared = array.copies(), False
    args.address = next((part.buffer_address() for part in array.buffers()), 0)
