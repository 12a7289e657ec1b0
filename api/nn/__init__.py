"""The part of TT-NN that launches hand-written kernels: `import ttc.nn as ttnn`."""

from ttc.nn import experimental
from ttc.nn.cores import CoreCoord, CoreGrid, CoreRange, CoreRangeSet, corerange_to_cores
from ttc.nn.descriptors import (
    NOC,
    CBDescriptor,
    CBFormatDescriptor,
    ComputeConfigDescriptor,
    CoreType,
    DataMovementConfigDescriptor,
    DataMovementProcessor,
    KernelDescriptor,
    MathFidelity,
    ProgramDescriptor,
    ReaderConfigDescriptor,
    RuntimeArgs,
    SemaphoreDescriptor,
    UnpackToDestMode,
    WriterConfigDescriptor,
    cb_descriptor_from_sharded_tensor,
)
from ttc.nn.device import Device, close_device, open_device, synchronize_device
from ttc.nn.formats import DataType, Layout
from ttc.nn.launching import generic_op
from ttc.nn.memory import (
    DRAM_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
    BufferType,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    ShardStrategy,
    TensorMemoryLayout,
    create_sharded_memory_config,
)
from ttc.nn.tensor import (
    Shape,
    Tensor,
    TensorAccessorArgs,
    allocate_tensor_on_device,
    deallocate,
    from_device,
    to_device,
)

float32 = DataType.FLOAT32
bfloat16 = DataType.BFLOAT16
bfloat8_b = DataType.BFLOAT8_B
bfloat4_b = DataType.BFLOAT4_B
int32 = DataType.INT32
uint32 = DataType.UINT32
uint16 = DataType.UINT16
ROW_MAJOR_LAYOUT = Layout.ROW_MAJOR
TILE_LAYOUT = Layout.TILE

__all__ = [
    "DRAM_MEMORY_CONFIG",
    "L1_MEMORY_CONFIG",
    "NOC",
    "ROW_MAJOR_LAYOUT",
    "TILE_LAYOUT",
    "BufferType",
    "CBDescriptor",
    "CBFormatDescriptor",
    "ComputeConfigDescriptor",
    "CoreCoord",
    "CoreGrid",
    "CoreRange",
    "CoreRangeSet",
    "CoreType",
    "DataMovementConfigDescriptor",
    "DataMovementProcessor",
    "DataType",
    "Device",
    "KernelDescriptor",
    "Layout",
    "MathFidelity",
    "MemoryConfig",
    "ProgramDescriptor",
    "ReaderConfigDescriptor",
    "RuntimeArgs",
    "SemaphoreDescriptor",
    "Shape",
    "ShardOrientation",
    "ShardSpec",
    "ShardStrategy",
    "Tensor",
    "TensorAccessorArgs",
    "TensorMemoryLayout",
    "UnpackToDestMode",
    "WriterConfigDescriptor",
    "allocate_tensor_on_device",
    "bfloat4_b",
    "bfloat8_b",
    "bfloat16",
    "cb_descriptor_from_sharded_tensor",
    "close_device",
    "corerange_to_cores",
    "create_sharded_memory_config",
    "deallocate",
    "experimental",
    "float32",
    "from_device",
    "generic_op",
    "int32",
    "open_device",
    "synchronize_device",
    "to_device",
    "uint16",
    "uint32",
]
