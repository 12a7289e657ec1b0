"""TT-NN's `types` namespace: classes, enums and constants."""

from ttc.hardware.formats import TILE
from ttc.nn._calls import refusing
from ttc.nn._configs import (
    BcastOpDim,
    BcastOpMath,
    BlackholeComputeKernelConfig,
    DeviceComputeKernelConfig,
    ThrottleLevel,
    UnaryOpType,
    UnaryWithParam,
    WormholeComputeKernelConfig,
)
from ttc.nn._cores import CoreCoord, CoreGrid, CoreRange, CoreRangeSet, corerange_to_cores
from ttc.nn._descriptors import (
    NOC,
    NOC_MODE,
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
    merge_program_descriptors,
)
from ttc.nn._device import MeshCoordinate, MeshShape
from ttc.nn._files import DumpTensorMode
from ttc.nn._formats import DataType, Layout
from ttc.nn._memory import (
    DRAM_MEMORY_CONFIG,
    L1_BLOCK_SHARDED_MEMORY_CONFIG,
    L1_HEIGHT_SHARDED_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
    L1_WIDTH_SHARDED_MEMORY_CONFIG,
    BufferType,
    MemoryConfig,
    NdShardSpec,
    ShardDistributionStrategy,
    ShardOrientation,
    ShardSpec,
    ShardStrategy,
    TensorMemoryLayout,
)
from ttc.nn._tensor import Shape, StorageType, Tensor, TensorAccessorArgs, TensorSpec, Tile

__all__ = [
    "DEVICE_STORAGE_TYPE",
    "DRAM_MEMORY_CONFIG",
    "L1_BLOCK_SHARDED_MEMORY_CONFIG",
    "L1_HEIGHT_SHARDED_MEMORY_CONFIG",
    "L1_MEMORY_CONFIG",
    "L1_WIDTH_SHARDED_MEMORY_CONFIG",
    "NOC",
    "NOC_MODE",
    "ROW_MAJOR_LAYOUT",
    "TILE_LAYOUT",
    "TILE_SIZE",
    "BcastOpDim",
    "BcastOpMath",
    "BlackholeComputeKernelConfig",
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
    "DeviceComputeKernelConfig",
    "DumpTensorMode",
    "KernelDescriptor",
    "Layout",
    "MathFidelity",
    "MemoryConfig",
    "MeshCoordinate",
    "MeshShape",
    "NdShardSpec",
    "ProgramDescriptor",
    "QueueId",
    "ReaderConfigDescriptor",
    "RuntimeArgs",
    "SemaphoreDescriptor",
    "Shape",
    "ShardDistributionStrategy",
    "ShardOrientation",
    "ShardSpec",
    "ShardStrategy",
    "StorageType",
    "Tensor",
    "TensorAccessorArgs",
    "TensorMemoryLayout",
    "TensorSpec",
    "ThrottleLevel",
    "Tile",
    "UnaryOpType",
    "UnaryWithParam",
    "UnpackToDestMode",
    "WormholeComputeKernelConfig",
    "WriterConfigDescriptor",
    "bfloat4_b",
    "bfloat8_b",
    "bfloat16",
    "cb_descriptor_from_sharded_tensor",
    "corerange_to_cores",
    "float32",
    "int32",
    "merge_program_descriptors",
    "uint8",
    "uint16",
    "uint32",
]
__getattr__ = refusing("ttnn.types")

float32, bfloat16 = DataType.FLOAT32, DataType.BFLOAT16
bfloat8_b, bfloat4_b = DataType.BFLOAT8_B, DataType.BFLOAT4_B
int32, uint32, uint16, uint8 = DataType.INT32, DataType.UINT32, DataType.UINT16, DataType.UINT8
ROW_MAJOR_LAYOUT, TILE_LAYOUT, TILE_SIZE = Layout.ROW_MAJOR, Layout.TILE, TILE
DEVICE_STORAGE_TYPE = StorageType.DEVICE
QueueId = int
