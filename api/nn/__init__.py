"""TT-NN on the simulated card: `import ttc.nn as ttnn`. docs/nn.md is the manual."""

import typing as _typing

from ttc.nn import (
    _algebra,
    _backward,
    _calls,
    _movement,
    _pointwise,
    experimental,
    kv_cache,
    transformer,
)
from ttc.nn._configs import (
    BlackholeComputeKernelConfig,
    Conv2dConfig,
    EmbeddingsType,
    GeluVariant,
    LossReductionMode,
    MatmulMultiCoreReuseMultiCast1DProgramConfig,
    MatmulMultiCoreReuseMultiCastProgramConfig,
    MatmulMultiCoreReuseProgramConfig,
    SDPAProgramConfig,
    UnaryOpType,
    UnaryWithParam,
    WormholeComputeKernelConfig,
    init_device_compute_kernel_config,
)
from ttc.nn._conversion import (
    as_tensor,
    clone,
    deallocate,
    dump_tensor,
    from_device,
    from_numpy,
    from_torch,
    load_tensor,
    reallocate,
    sharded_to_interleaved,
    to_device,
    to_layout,
    to_memory_config,
    to_numpy,
    to_torch,
    typecast,
)
from ttc.nn._cores import CoreCoord, CoreGrid, CoreRange, CoreRangeSet, corerange_to_cores
from ttc.nn._creation import (
    allocate_tensor_on_device,
    arange,
    empty,
    full,
    full_like,
    ones,
    ones_like,
    rand,
    zeros,
    zeros_like,
)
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
)
from ttc.nn._device import Arch, Device, close_device, open_device, synchronize_device
from ttc.nn._formats import DataType, Layout
from ttc.nn._jit import jit
from ttc.nn._launching import generic_op
from ttc.nn._memory import (
    DRAM_MEMORY_CONFIG,
    L1_BLOCK_SHARDED_MEMORY_CONFIG,
    L1_HEIGHT_SHARDED_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
    L1_WIDTH_SHARDED_MEMORY_CONFIG,
    BufferType,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    ShardStrategy,
    TensorMemoryLayout,
    create_sharded_memory_config,
)
from ttc.nn._printing import set_printoptions
from ttc.nn._tensor import Shape, Tensor, TensorAccessorArgs
from ttc.nn._vision import MaxPool2d, avg_pool2d, conv2d, global_avg_pool2d, max_pool2d, upsample
from ttc.nn.kv_cache import fill_cache, update_cache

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
    "L1_BLOCK_SHARDED_MEMORY_CONFIG",
    "L1_HEIGHT_SHARDED_MEMORY_CONFIG",
    "L1_MEMORY_CONFIG",
    "L1_WIDTH_SHARDED_MEMORY_CONFIG",
    "NOC",
    "NOC_MODE",
    "ROW_MAJOR_LAYOUT",
    "TILE_LAYOUT",
    "Arch",
    "BlackholeComputeKernelConfig",
    "BufferType",
    "CBDescriptor",
    "CBFormatDescriptor",
    "ComputeConfigDescriptor",
    "Conv2dConfig",
    "CoreCoord",
    "CoreGrid",
    "CoreRange",
    "CoreRangeSet",
    "CoreType",
    "DataMovementConfigDescriptor",
    "DataMovementProcessor",
    "DataType",
    "Device",
    "EmbeddingsType",
    "GeluVariant",
    "KernelDescriptor",
    "Layout",
    "LossReductionMode",
    "MathFidelity",
    "MatmulMultiCoreReuseMultiCast1DProgramConfig",
    "MatmulMultiCoreReuseMultiCastProgramConfig",
    "MatmulMultiCoreReuseProgramConfig",
    "MaxPool2d",
    "MemoryConfig",
    "ProgramDescriptor",
    "ReaderConfigDescriptor",
    "RuntimeArgs",
    "SDPAProgramConfig",
    "SemaphoreDescriptor",
    "Shape",
    "ShardOrientation",
    "ShardSpec",
    "ShardStrategy",
    "Tensor",
    "TensorAccessorArgs",
    "TensorMemoryLayout",
    "UnaryOpType",
    "UnaryWithParam",
    "UnpackToDestMode",
    "WormholeComputeKernelConfig",
    "WriterConfigDescriptor",
    "allocate_tensor_on_device",
    "arange",
    "as_tensor",
    "avg_pool2d",
    "bfloat4_b",
    "bfloat8_b",
    "bfloat16",
    "cb_descriptor_from_sharded_tensor",
    "clone",
    "close_device",
    "conv2d",
    "corerange_to_cores",
    "create_sharded_memory_config",
    "deallocate",
    "dump_tensor",
    "empty",
    "experimental",
    "fill_cache",
    "float32",
    "from_device",
    "from_numpy",
    "from_torch",
    "full",
    "full_like",
    "generic_op",
    "global_avg_pool2d",
    "init_device_compute_kernel_config",
    "int32",
    "jit",
    "kv_cache",
    "load_tensor",
    "max_pool2d",
    "ones",
    "ones_like",
    "open_device",
    "rand",
    "reallocate",
    "set_printoptions",
    "sharded_to_interleaved",
    "synchronize_device",
    "to_device",
    "to_layout",
    "to_memory_config",
    "to_numpy",
    "to_torch",
    "transformer",
    "typecast",
    "uint16",
    "uint32",
    "update_cache",
    "upsample",
    "zeros",
    "zeros_like",
]

# The regular ops come from tables.
_OPS = _pointwise.OPS | _algebra.OPS | _movement.OPS | _backward.OPS
_getitem = _OPS.pop("getitem")
__all__.extend(_OPS)
globals().update(_OPS)


def __getattr__(name: str) -> _typing.Any:
    _calls.refusing("ttnn")(name)
