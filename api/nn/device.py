"""TT-NN's `device` namespace."""

from ttc.nn._calls import refusing
from ttc.nn._device import (
    Arch,
    Device,
    DispatchCoreAxis,
    DispatchCoreConfig,
    DispatchCoreType,
    close_device,
    get_arch_name,
    manage_device,
    open_device,
    synchronize_device,
)
from ttc.nn._memory_reports import dump_device_memory_state, get_memory_view

__all__ = [
    "Arch",
    "Device",
    "DispatchCoreAxis",
    "DispatchCoreConfig",
    "DispatchCoreType",
    "close_device",
    "dump_device_memory_state",
    "get_memory_view",
    "is_blackhole",
    "is_wormhole_b0",
    "manage_device",
    "open_device",
    "synchronize_device",
]
__getattr__ = refusing("ttnn.device")


def is_blackhole(device: Device | None = None) -> bool:
    return device.arch() is Arch.BLACKHOLE if device else get_arch_name() == "blackhole"


def is_wormhole_b0(device: Device | None = None) -> bool:
    return not is_blackhole(device)
