"""TT-NN's `distributed` namespace: meshes, and tensors that are spread over them."""

from ttc.nn._calls import refusing
from ttc.nn._distributing import (
    ConcatMesh2dToTensor,
    ConcatMeshToTensor,
    MeshToTensor,
    ReplicateTensorToMesh,
    ShardTensor2dMesh,
    ShardTensorToMesh,
    TensorToMesh,
)
from ttc.nn._mesh import (
    MeshDevice,
    close_mesh_device,
    create_mesh_device,
    get_device_ids,
    get_num_devices,
    open_mesh_device,
)

__all__ = [
    "ConcatMesh2dToTensor",
    "ConcatMeshToTensor",
    "MeshDevice",
    "MeshToTensor",
    "ReplicateTensorToMesh",
    "ShardTensor2dMesh",
    "ShardTensorToMesh",
    "TensorToMesh",
    "close_mesh_device",
    "create_mesh_device",
    "get_device_ids",
    "get_num_devices",
    "open_mesh_device",
]
__getattr__ = refusing("ttnn.distributed")
