"""TT-NN's `distributed` namespace: meshes, and tensors that are spread over them."""

from ttc.nn._calls import refusing
from ttc.nn._distributing import (
    ConcatMesh2dToTensor,
    ConcatMeshToTensor,
    MeshComposerConfig,
    MeshMapperConfig,
    MeshToTensor,
    PlacementReplicate,
    PlacementShard,
    ReplicateTensorToMesh,
    ShardTensor2dMesh,
    ShardTensorToMesh,
    TensorToMesh,
    aggregate_tensor,
    concat_mesh_to_tensor_composer,
    create_mesh_composer,
    create_mesh_mapper,
    distribute_tensor,
    from_host_shards,
    get_device_tensors,
    replicate_tensor_to_mesh_mapper,
    shard_tensor_to_mesh_mapper,
)
from ttc.nn._mesh import (
    FabricConfig,
    GetNumAvailableDevices,
    GetNumPCIeDevices,
    MeshDevice,
    Topology,
    close_mesh_device,
    create_mesh_device,
    get_device_ids,
    get_num_devices,
    open_mesh_device,
    set_fabric_config,
)

__all__ = [
    "ConcatMesh2dToTensor",
    "ConcatMeshToTensor",
    "FabricConfig",
    "GetNumAvailableDevices",
    "GetNumPCIeDevices",
    "MeshComposerConfig",
    "MeshDevice",
    "MeshMapperConfig",
    "MeshToTensor",
    "PlacementReplicate",
    "PlacementShard",
    "ReplicateTensorToMesh",
    "ShardTensor2dMesh",
    "ShardTensorToMesh",
    "TensorToMesh",
    "Topology",
    "aggregate_tensor",
    "close_mesh_device",
    "concat_mesh_to_tensor_composer",
    "create_mesh_composer",
    "create_mesh_device",
    "create_mesh_mapper",
    "distribute_tensor",
    "distributed_context_barrier",
    "distributed_context_get_rank",
    "distributed_context_get_size",
    "distributed_context_is_initialized",
    "from_host_shards",
    "get_device_ids",
    "get_device_tensors",
    "get_num_devices",
    "init_distributed_context",
    "open_mesh_device",
    "replicate_tensor_to_mesh_mapper",
    "set_fabric_config",
    "shard_tensor_to_mesh_mapper",
]
__getattr__ = refusing("ttnn.distributed")


def init_distributed_context() -> None:
    """One process drives all the simulated chips, so there is no other to find."""


def distributed_context_is_initialized() -> bool:
    return True


def distributed_context_get_rank() -> int:
    return 0


def distributed_context_get_size() -> int:
    return 1


def distributed_context_barrier() -> None:
    """The one process has arrived."""
