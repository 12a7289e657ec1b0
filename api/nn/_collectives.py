"""The ops between the chips of a mesh. Each is JAX's collective over the mesh's named axes."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from ttc.nn._calls import require
from ttc.nn._defining import Array, define, op
from ttc.nn._jit import eager
from ttc.nn._mesh import MeshDevice
from ttc.nn._tensor import Tensor
from ttc.nn._tracing import MESH_AXES, current
from ttc.runtime.errors import InvalidInputError

_HINTS = (
    *("num_links", "topology", "subdevice_id", "chunks_per_sync", "num_workers_per_link"),
    *("num_buffers_per_channel", "use_l1_small_for_semaphores", "intermediate_memory_config"),
    "intermediate_tensor",
)
_collective = op(widens=False, hints=_HINTS)


def _mesh() -> MeshDevice:
    graph = current()
    if not isinstance(graph.device, MeshDevice):
        raise InvalidInputError("the tensor is not on a mesh: see open_mesh_device")
    graph.mesh_shape = graph.device.shape
    return graph.device


def _axes(cluster_axis: int | None) -> tuple[str, ...]:
    _mesh()
    require(cluster_axis in (None, 0, 1), f"cluster_axis must be 0, 1 or None, not {cluster_axis}")
    return MESH_AXES if cluster_axis is None else (MESH_AXES[cluster_axis],)


def _dim(x: Array, dim: int, pieces: int = 1) -> int:
    require(-x.ndim <= dim < x.ndim, f"{list(x.shape)} has no dimension {dim}")
    why = f"dimension {dim} of {list(x.shape)} does not divide among {pieces} chips"
    require(x.shape[dim] % pieces == 0, why)
    return int(dim % x.ndim)


@_collective
def all_gather(input_tensor: Array, dim: int, cluster_axis: int | None = None) -> Array:
    return lax.all_gather(
        input_tensor, _axes(cluster_axis), axis=_dim(input_tensor, dim), tiled=True
    )


@_collective
def reduce_scatter(input_tensor: Array, dim: int, cluster_axis: int | None = None) -> Array:
    axes = _axes(cluster_axis)
    dim = _dim(input_tensor, dim, lax.axis_size(axes))
    return lax.psum_scatter(input_tensor, axes, scatter_dimension=dim, tiled=True)


@_collective
def all_reduce(input_tensor: Array, cluster_axis: int | None = None) -> Array:
    return lax.psum(input_tensor, _axes(cluster_axis))


@_collective
def all_broadcast(input_tensor: Array, cluster_axis: int | None = None) -> list[Array]:
    return list(lax.all_gather(input_tensor, _axes(cluster_axis)))


@_collective
def broadcast(
    input_tensor: Array, sender_coord: Sequence[int], cluster_axis: int | None = None
) -> Array:
    position = _mesh()._position(sender_coord)
    sender = position if cluster_axis is None else sender_coord[cluster_axis]
    return lax.all_gather(input_tensor, _axes(cluster_axis))[sender]


@_collective
def mesh_partition(input_tensor: Array, dim: int, cluster_axis: int | None = None) -> Array:
    axes = _axes(cluster_axis)
    dim = _dim(input_tensor, dim, count := lax.axis_size(axes))
    size = input_tensor.shape[dim] // count
    return lax.dynamic_slice_in_dim(input_tensor, lax.axis_index(axes) * size, size, dim)


def _sent(x: Array, old: Array, sender: Sequence[int], receiver: Sequence[int]) -> Array:
    source, target = map(_mesh()._position, (sender, receiver))
    moved = lax.ppermute(x, MESH_AXES, [(source, target)])
    return moved if old is None else jnp.where(lax.axis_index(MESH_AXES) == target, moved, old)


_send = define("point_to_point", _sent, widens=False, hints=_HINTS)


@eager
def point_to_point(
    input_tensor: Tensor,
    sender_coord: Sequence[int],
    receiver_coord: Sequence[int],
    output_tensor: Tensor | None = None,
    **hints: Any,
) -> Any:
    """The other chips keep what `output_tensor` had, or else get zeros."""
    ends = sender_coord, receiver_coord
    return _send(input_tensor, output_tensor, *ends, output_tensor=output_tensor, **hints)
