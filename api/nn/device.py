"""TT-NN's `device` namespace."""

from ttc.nn import _device
from ttc.nn._calls import refusing
from ttc.nn._configs import init_device_compute_kernel_config
from ttc.nn._device import (
    Arch,
    Device,
    DispatchCoreAxis,
    DispatchCoreConfig,
    DispatchCoreType,
    close_device,
    manage_device,
    open_device,
    synchronize_device,
)
from ttc.nn._device import close_device as CloseDevice
from ttc.nn._device import close_devices as CloseDevices
from ttc.nn._device import create_device as CreateDevice
from ttc.nn._device import create_devices as CreateDevices
from ttc.nn._device import get_default_device as GetDefaultDevice
from ttc.nn._device import set_default_device as SetDefaultDevice
from ttc.nn._memory_reports import dump_device_memory_state, get_memory_view

__all__ = [
    "Arch",
    "CloseDevice",
    "CloseDevices",
    "CreateDevice",
    "CreateDevices",
    "Device",
    "DispatchCoreAxis",
    "DispatchCoreConfig",
    "DispatchCoreType",
    "GetDefaultDevice",
    "SetDefaultDevice",
    "close_device",
    "dump_device_memory_state",
    "get_memory_view",
    "init_device_compute_kernel_config",
    "is_blackhole",
    "is_wormhole_b0",
    "manage_device",
    "open_device",
    "synchronize_device",
]
__getattr__ = refusing("ttnn.device")


def is_blackhole(device: Device | None = None) -> bool:
    return device.arch() is Arch.BLACKHOLE if device else _device.get_arch_name() == "blackhole"


def is_wormhole_b0(device: Device | None = None) -> bool:
    return not is_blackhole(device)
