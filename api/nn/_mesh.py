"""Opening several chips as a mesh."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any

from ttc.nn._calls import checked, require
from ttc.nn._device import Device, MeshCoordinate, MeshShape, close_device, system_of
from ttc.runtime.mesh_simulator import MeshSimulator

FabricConfig = Enum(
    "FabricConfig",
    "DISABLED FABRIC_1D FABRIC_1D_RING FABRIC_1D_NEIGHBOR_EXCHANGE FABRIC_2D FABRIC_2D_TORUS_XY "
    "FABRIC_2D_TORUS_X FABRIC_2D_TORUS_Y",
)
Topology = Enum("Topology", "Ring Linear Mesh Torus")


def _rows_and_columns(given: Sequence[int]) -> MeshShape:
    shape = MeshShape(given)
    require(len(shape) == 2 and min(shape) > 0, f"a mesh has rows and columns, not {list(shape)}")
    return shape


class MeshDevice(Device):
    """Its tensors have a shard on each of its chips, and its ops run on all of them."""

    def __init__(self, mesh: MeshSimulator, members: Sequence[Device], shape: MeshShape) -> None:
        super().__init__(members[0]._open)
        self._mesh, self._members, self.shape = mesh, list(members), shape
        self._submeshes: list[MeshDevice] = []
        self._owns_members = False
        for member in members:
            member._meshes.add(self)

    @property
    def _l1_taken(self) -> int:
        return max(member._l1_taken for member in self._members)

    def _position(self, coordinate: Sequence[int]) -> int:
        at = MeshCoordinate(coordinate)
        inside = len(at) == 2 and all(0 <= n < size for n, size in zip(at, self.shape, strict=True))
        require(inside, f"a mesh of {list(self.shape)} has no chip at {list(at)}")
        return at[0] * self.shape[1] + at[1]

    def get_num_devices(self) -> int:
        return len(self._members)

    def get_device_ids(self) -> list[int]:
        return [member.id() for member in self._members]

    @checked(name="MeshDevice.get_device_id")
    def get_device_id(self, coord: Sequence[int]) -> int:
        return self._members[self._position(coord)].id()

    @checked(name="MeshDevice.reshape")
    def reshape(self, new_shape: Sequence[int]) -> None:
        shape = _rows_and_columns(new_shape)
        count = len(self._members)
        require(shape.mesh_size() == count, f"{count} chips do not make {list(shape)}")
        self.shape = shape

    @checked(name="MeshDevice.create_submesh")
    def create_submesh(
        self, submesh_shape: Sequence[int], offset: Sequence[int] | None = None
    ) -> "MeshDevice":
        shape, (top, left) = _rows_and_columns(submesh_shape), offset or (0, 0)
        places = itertools.product(range(top, top + shape[0]), range(left, left + shape[1]))
        members = [self._members[self._position(place)] for place in places]
        self._submeshes.append(MeshDevice(self._mesh, members, shape))
        return self._submeshes[-1]

    @checked(name="MeshDevice.create_submeshes")
    def create_submeshes(self, submesh_shape: Sequence[int]) -> list["MeshDevice"]:
        shape = _rows_and_columns(submesh_shape)
        divides = not any(map(operator.mod, self.shape, shape))
        require(divides, f"{list(shape)} does not divide a mesh of {list(self.shape)}")
        corners = itertools.product(*map(range, (0, 0), self.shape, shape))
        return [self.create_submesh(shape, corner) for corner in corners]

    def get_submeshes(self) -> list["MeshDevice"]:
        return list(self._submeshes)

    def _close(self) -> None:
        owned = self._members if self._owns_members else []
        for device in (*self._submeshes, *owned):
            device._close()
        super()._close()

    def __repr__(self) -> str:
        return f"MeshDevice({self.shape[0]}x{self.shape[1]} grid, {len(self._members)} devices)"


@checked("l1_small_size", "trace_region_size", "num_command_queues", "dispatch_core_config")
def open_mesh_device(
    mesh_shape: Sequence[int] | None = None, *, target: str | None = None
) -> MeshDevice:
    """`target` defaults to TTC_TARGET. A shape that is not the system's takes chips in order."""
    system = system_of(target)
    rows, columns = shape = _rows_and_columns(system.shape if mesh_shape is None else mesh_shape)
    require(
        rows * columns <= system.chips,
        f"a mesh of {rows} x {columns} needs {rows * columns} chips, but {system.name} has "
        f"{system.chips}: choose another with target= or TTC_TARGET",
    )
    fits = rows <= system.shape[0] and columns <= system.shape[1]
    pitch, mesh = system.shape[1] if fits else columns, MeshSimulator(system)
    chips = [row * pitch + column for row in range(rows) for column in range(columns)]
    device = MeshDevice(mesh, [Device(mesh.chips[chip]) for chip in chips], shape)
    device._owns_members = True
    return device


@checked()
def close_mesh_device(mesh_device: Device) -> None:
    close_device(mesh_device)


@contextmanager
def create_mesh_device(*args: Any, **kwargs: Any) -> Iterator[MeshDevice]:
    device = open_mesh_device(*args, **kwargs)
    try:
        yield device
    finally:
        close_device(device)


@checked()
def get_num_devices() -> int:
    """Of the system that TTC_TARGET names."""
    return system_of(None).chips


@checked()
def get_device_ids() -> list[int]:
    return list(range(get_num_devices()))


GetNumAvailableDevices = GetNumPCIeDevices = get_num_devices


@checked()
def set_fabric_config(config: FabricConfig, *settings: Any, **named: Any) -> None:
    """The simulated fabric is always up, and each collective chooses its own routes."""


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
