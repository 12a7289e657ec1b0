"""TT-NN's `core` namespace."""

from ttc.nn._calls import refusing
from ttc.nn._conversion import (
    get_memory_config,
    has_storage_type_of,
    is_sharded,
    is_tensor_storage_on_device,
)
from ttc.nn._cores import grid_to_cores, num_cores_to_corerangeset, split_work_to_cores
from ttc.nn._memory import create_sharded_memory_config
from ttc.nn._printing import set_printoptions

__all__ = [
    "create_sharded_memory_config",
    "divup",
    "get_memory_config",
    "grid_to_cores",
    "has_storage_type_of",
    "is_sharded",
    "is_tensor_storage_on_device",
    "num_cores_to_corerangeset",
    "roundup",
    "set_printoptions",
    "split_work_to_cores",
]
__getattr__ = refusing("ttnn.core")


def divup(a: int, b: int) -> int:
    return -(-a // b)


def roundup(a: int, b: int) -> int:
    return divup(a, b) * b
