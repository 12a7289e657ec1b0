"""Opening and closing the simulated card."""

import math
import operator
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Self

from ttc.hardware.cards import CARDS
from ttc.hardware.systems import SYSTEMS, System
from ttc.nn._calls import checked, require
from ttc.nn._cores import CoreCoord, CoreGrid
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.reports import Report
from ttc.runtime.simulator import Simulator

Arch = Enum("Arch", "WORMHOLE_B0 BLACKHOLE")
DispatchCoreType = Enum("DispatchCoreType", "WORKER ETH")
DispatchCoreAxis = Enum("DispatchCoreAxis", "ROW COL")
_default: list["Device | None"] = [None]
_devices = weakref.WeakSet["Device"]()


@dataclass(frozen=True)
class DispatchCoreConfig:
    """The simulated card has the same workers whichever cores dispatch."""

    type: DispatchCoreType | None = None
    axis: DispatchCoreAxis | None = None


class _Numbers(tuple[int, ...]):
    def __new__(cls, *given: Any) -> Self:
        numbers = given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given
        require(all(hasattr(n, "__index__") for n in numbers), f"{cls.__name__} takes integers")
        return super().__new__(cls, map(operator.index, numbers))

    def dims(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self)})"


class MeshShape(_Numbers):
    def mesh_size(self) -> int:
        return math.prod(self)


class MeshCoordinate(_Numbers):
    pass


class Device:
    def __init__(self, simulator: Simulator) -> None:
        self.shape = MeshShape(1, 1)
        self._chip = simulator.chip
        self._members: list[Device] = []
        """The chips of a mesh, row by row."""
        self._meshes = weakref.WeakSet[Device]()
        self._simulator: Simulator | None = simulator
        self._card = simulator.card
        self._tensors = weakref.WeakSet[Any]()
        self._launchers: dict[int, Any] = {}
        """The program cache: the models that have run here, with their constants."""
        self._caches_programs = self._allows_misses = True
        self._capture: Any = None
        """The trace that launches go to instead of running."""
        self._traces: dict[int, Any] = {}
        _devices.add(self)
        self._generators: Any = None
        self._casts_have_lost_nan = False
        self._profiling = False
        self._profile = Report()

    @property
    def _open(self) -> Simulator:
        if self._simulator is None:
            raise InvalidInputError("the device is closed")
        return self._simulator

    @property
    def _l1_taken(self) -> int:
        """The bytes of each core's L1 that circular buffers cannot have here."""
        card, stored = self._card, (tensor._storage for tensor in list(self._tensors))
        lowest = min((s.buffer.buffer_address() for s in stored if s and not s.in_dram), default=0)
        return card.l1_base - CARDS[card.name].l1_base + (card.l1_bytes - lowest if lowest else 0)

    @property
    def _reports(self) -> list[Report]:
        """Those that its launches go to."""
        meshes = {mesh for chip in self._members or [self] for mesh in chip._meshes}
        return [device._profile for device in {self, *meshes} if device._profiling]

    def _require_no_capture(self, action: str) -> None:
        if any(device._capture is not None for device in (self, *self._meshes)):
            raise InvalidInputError(f"the host cannot {action} while a trace is captured")

    def _close(self) -> None:
        self._capture, self._traces = None, {}
        for tensor in list(self._tensors):
            tensor.deallocate()
        self._launchers.clear()
        self._simulator = None

    def id(self) -> int:
        return self._chip

    def get_num_devices(self) -> int:
        return 1

    def get_device_ids(self) -> list[int]:
        return [self._chip]

    def arch(self) -> Arch:
        return Arch.BLACKHOLE if self._card.arch == "blackhole" else Arch.WORMHOLE_B0

    @property
    def core_grid(self) -> CoreGrid:
        return CoreGrid(x=self._card.grid[0], y=self._card.grid[1])

    def compute_with_storage_grid_size(self) -> CoreCoord:
        return CoreCoord(*self._card.grid)

    def dram_grid_size(self) -> CoreCoord:
        return CoreCoord(self._card.dram_banks, 1)

    def worker_core_from_logical_core(self, core: CoreCoord) -> CoreCoord:
        return CoreCoord(*self._open.noc_coordinates(*core))

    def num_program_cache_entries(self) -> int:
        loaded = (each[0] if isinstance(each, list) else each for each in self._launchers.values())
        return sum(len(launcher.model.programs) for launcher in loaded)

    def enable_program_cache(self) -> None:
        self._caches_programs = True

    def set_program_cache_misses_allowed(self, allowed: bool) -> None:
        self._allows_misses = allowed

    def clear_program_cache(self) -> None:
        self._launchers.clear()

    def disable_and_clear_program_cache(self) -> None:
        self._caches_programs = False
        self._launchers.clear()


def tensor_at(address: int) -> Any:
    """The tensor whose `buffer_address` this is."""
    chips = (device for device in list(_devices) if not device._members)
    tensors = (tensor for device in chips for tensor in list(device._tensors))
    found = [t for t in tensors if t._storage and t.buffer_address() == address]
    # Addresses repeat in DRAM and L1 and on other devices, but each knows where it came from.
    if hasattr(address, "storage"):
        found = [t for t in found if t._storage is address.storage()]
    if len(found) != 1:
        raise InvalidInputError(f"{len(found) or 'no'} live tensors have the address {address}")
    return found[0]


def system_of(target: str | None) -> System:
    target = target or os.environ.get("TTC_TARGET") or "p150"
    if target not in SYSTEMS:
        raise InvalidInputError(f"unknown target {target!r}: choose from {', '.join(SYSTEMS)}")
    return SYSTEMS[target]


@checked("l1_small_size", "trace_region_size", "num_command_queues", "dispatch_core_config")
def open_device(
    device_id: int = 0,
    *,
    worker_l1_size: int | None = None,
    target: str | None = None,
) -> Device:
    """`target` defaults to TTC_TARGET, or p150. What `worker_l1_size` leaves of L1 is for code.

    No op here needs the regions that `l1_small_size` and `trace_region_size` set aside.
    """
    system = system_of(target)
    if device_id not in range(system.chips):
        known = (
            "the one simulated card is 0"
            if system.chips == 1
            else f"{system.name} has {system.chips}"
        )
        raise InvalidInputError(f"there is no device {device_id}: {known}")
    card = system.card
    if worker_l1_size:
        most = card.l1_bytes - card.l1_base
        if not 0 < worker_l1_size <= most:
            raise InvalidInputError(f"worker_l1_size is at most {most:,}, not {worker_l1_size:,}")
        given_up = -(-(most - worker_l1_size) // 64) * 64
        card = replace(card, l1_base=card.l1_base + given_up, code_bytes=card.code_bytes + given_up)
    return Device(Simulator(card, chip=device_id))


@checked(name="CreateDevice")
def create_device(
    device_id: int = 0,
    num_command_queues: int = 1,
    l1_small_size: int = 0,
    trace_region_size: int = 0,
    dispatch_core_config: DispatchCoreConfig | None = None,
    **options: Any,
) -> Device:
    return open_device(device_id, **options)


@checked(name="CreateDevices")
def create_devices(device_ids: Sequence[int], *args: Any, **kwargs: Any) -> dict[int, Device]:
    return {number: create_device(number, *args, **kwargs) for number in device_ids}


@checked(name="CloseDevices")
def close_devices(devices: dict[int, Device]) -> None:
    for device in devices.values():
        device._close()


@checked()
def close_device(device: Device) -> None:
    device._close()


@checked()
def synchronize_device(device: Device, cq_id: int | None = None) -> None:
    """A launch returns when it has ended, so this only checks that the device is open."""
    device._open  # noqa: B018


@contextmanager
def manage_device(device_id: int = 0) -> Iterator[Device]:
    device = open_device(device_id)
    try:
        yield device
    finally:
        close_device(device)


@checked(name="SetDefaultDevice")
def set_default_device(device: Device | None = None) -> None:
    _default[0] = device


def get_default_device() -> Device | None:
    return _default[0]


@checked()
def get_arch_name() -> str:
    """Of the card that TTC_TARGET names."""
    return "blackhole" if system_of(None).card.arch == "blackhole" else "wormhole_b0"


@dataclass(frozen=True)
class Event:
    """All queues are one, whose work has ended when a call returns. So every event has happened."""

    device: Device


@checked()
def record_event(mesh_device: Device, cq_id: int = 0) -> Event:
    synchronize_device(mesh_device)
    return Event(mesh_device)


@checked()
def wait_for_event(cq_id: int, mesh_event: Event) -> None:
    synchronize_device(mesh_event.device)


@checked()
def event_synchronize(mesh_event: Event) -> None:
    synchronize_device(mesh_event.device)
