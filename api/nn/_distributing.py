"""Mappers, which cut an array into a shard for each chip, and composers, which join shards."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ttc.nn._calls import checked, require
from ttc.nn._device import Device, MeshShape
from ttc.nn._formats import HostArray
from ttc.nn._tensor import Tensor


@dataclass(frozen=True)
class PlacementReplicate:
    pass


@dataclass(frozen=True)
class PlacementShard:
    dim: int


@dataclass(frozen=True)
class MeshMapperConfig:
    placements: Sequence[PlacementReplicate | PlacementShard]
    mesh_shape_override: Sequence[int] | None = None


@dataclass(frozen=True)
class MeshComposerConfig:
    dims: Sequence[int]
    mesh_shape_override: Sequence[int] | None = None


@dataclass(frozen=True)
class TensorToMesh:
    shape: MeshShape
    dims: tuple[int | None, ...]
    """That which each axis of the mesh splits, if any."""

    def _shards(self, array: HostArray) -> list[HostArray]:
        parts = [array]
        for count, dim in zip(self.shape, self.dims, strict=True):
            if dim is None:
                parts = [part for part in parts for _ in range(count)]
                continue
            require(
                -array.ndim <= dim < array.ndim and parts[0].shape[dim] % count == 0,
                f"dimension {dim} of {list(array.shape)} does not divide among {count} chips",
            )
            parts = [piece for part in parts for piece in np.split(part, count, dim)]
        return parts


@dataclass(frozen=True)
class MeshToTensor:
    shape: MeshShape
    dims: tuple[int, ...]

    def _joined(self, parts: list[HostArray]) -> HostArray:
        count = self.shape.mesh_size()
        require(len(parts) == count, f"the composer joins {count} shards, not {len(parts)}")
        for count, dim in zip(self.shape[::-1], self.dims[::-1], strict=True):
            parts = [np.concatenate(parts[n : n + count], dim) for n in range(0, len(parts), count)]
        return parts[0]


def _shape(device: Device, axes: int, given: Sequence[int] | None) -> MeshShape:
    count = device.get_num_devices()
    shape = MeshShape(given or (device.shape if axes > 1 else [count]))
    require(len(shape) == axes, f"a mesh of {list(shape)} does not have {axes} axes")
    require(shape.mesh_size() == count, f"{list(shape)} is not the mesh's {count} chips")
    return shape


@checked()
def create_mesh_mapper(mesh_device: Device, config: MeshMapperConfig) -> TensorToMesh:
    kinds = PlacementReplicate | PlacementShard
    require(all(isinstance(each, kinds) for each in config.placements), "expected placements")
    dims = tuple(getattr(each, "dim", None) for each in config.placements)
    return TensorToMesh(_shape(mesh_device, len(dims), config.mesh_shape_override), dims)


@checked()
def create_mesh_composer(mesh_device: Device, config: MeshComposerConfig) -> MeshToTensor:
    dims = tuple(config.dims)
    return MeshToTensor(_shape(mesh_device, len(dims), config.mesh_shape_override), dims)


@checked()
def replicate_tensor_to_mesh_mapper(mesh_device: Device) -> TensorToMesh:
    return TensorToMesh(_shape(mesh_device, 1, None), (None,))


@checked()
def shard_tensor_to_mesh_mapper(mesh_device: Device, dim: int) -> TensorToMesh:
    return TensorToMesh(_shape(mesh_device, 1, None), (dim,))


@checked()
def concat_mesh_to_tensor_composer(mesh_device: Device, dim: int) -> MeshToTensor:
    return MeshToTensor(_shape(mesh_device, 1, None), (dim,))


@checked()
def ShardTensor2dMesh(
    mesh_device: Device, mesh_shape: Sequence[int], dims: Sequence[int | None]
) -> TensorToMesh:
    return TensorToMesh(_shape(mesh_device, len(dims), mesh_shape), tuple(dims))


@checked()
def ConcatMesh2dToTensor(
    mesh_device: Device, mesh_shape: Sequence[int], dims: Sequence[int]
) -> MeshToTensor:
    return MeshToTensor(_shape(mesh_device, len(dims), mesh_shape), tuple(dims))


ReplicateTensorToMesh = replicate_tensor_to_mesh_mapper
ShardTensorToMesh = shard_tensor_to_mesh_mapper
ConcatMeshToTensor = concat_mesh_to_tensor_composer


@checked()
def get_device_tensors(tensor: Tensor) -> list[Tensor]:
    """The shards, which share the tensor's memory."""
    return list(tensor._parts)


@checked()
def from_host_shards(tensors: Sequence[Tensor], mesh_shape: Sequence[int]) -> Tensor:
    count = MeshShape(mesh_shape).mesh_size()
    require(len(tensors) == count > 0, f"a mesh of {count} chips cannot take {len(tensors)} shards")
    on_host = (isinstance(t, Tensor) and t._units is not None for t in tensors)
    require(all(on_host), "each shard must be one tensor on the host")
    kinds = {(each.shape, each.dtype, each.layout) for each in tensors}
    require(len(kinds) == 1, "the shards must have one shape, type and layout")
    return Tensor._of_shards(tensors)


@checked()
def distribute_tensor(
    tensor: Tensor, mapper: TensorToMesh, mesh_device: Device | None = None
) -> Tensor:
    parts = mapper._shards(tensor.to_numpy())
    spread = Tensor._of_shards([Tensor(x, tensor.dtype, layout=tensor.layout) for x in parts])
    return spread if mesh_device is None else spread.to(mesh_device)


@checked()
def aggregate_tensor(tensor: Tensor, composer: MeshToTensor) -> Tensor:
    whole = composer._joined([part.to_numpy() for part in tensor._parts])
    return Tensor(whole, tensor.dtype, layout=tensor.layout)
