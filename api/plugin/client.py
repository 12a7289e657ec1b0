"""The PJRT functions that describe the client, its devices and their memories."""

import ctypes
from dataclasses import dataclass

import ttc
from ttc.compiler import jax_internals
from ttc.hardware.systems import SYSTEMS, System
from ttc.plugin import abi, settings, store
from ttc.plugin.abi import Args, forever, function, objects
from ttc.plugin.name import PLATFORM
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.mesh_simulator import mesh_for
from ttc.runtime.model import Options
from ttc.runtime.simulator import Simulator

MEMORY_KIND = "device"


@dataclass
class Chip:
    """One handle stands for the device, for its description and for its DRAM."""

    id: int
    system: System
    device: Simulator
    handle: int = 0


@dataclass(frozen=True)
class Client:
    options: Options
    chips: list[Chip]


@function(4, fields="attributes count")
def _plugin_attributes(args: Args) -> None:
    # Without this, JAX serialises for an old StableHLO that lacks some of its own ops.
    version = {"stablehlo_current_version": jax_internals.stablehlo_version()}
    args.attributes, args.count = forever.named_values(version)


@function(10, fields="options count get get_arg put put_arg client", can_fail=True)
def _client_create(args: Args) -> None:
    options = settings.from_environment()
    system = SYSTEMS[options.target]
    chips = [Chip(n, system, device) for n, device in enumerate(mesh_for(system).chips)]
    for chip in chips:
        chip.handle = abi.new_open_handle(chip, forever)
    args.client = abi.new_handle(Client(options, chips))


@function(12, fields="client text size")
def _client_platform_name(args: Args) -> None:
    args.text, args.size = forever.text(PLATFORM)


@function(14, fields="client text size")
def _client_platform_version(args: Args) -> None:
    # JAX's persistent cache is keyed by this text.
    options = objects[args.client].options
    args.text, args.size = forever.text(f"ttc {ttc.__version__} {store.build_id()} {options}")


# Client_ProcessIndex and DeviceDescription_ProcessIndex.
@function(13, 24, fields="handle index:int")
def _process_index(args: Args) -> None:
    args.index = 0


# Client_{Devices,AddressableDevices,AddressableMemories}.
@function(15, 16, 19, fields="client handles count")
def _client_devices(args: Args) -> None:
    args.handles, args.count = forever.array([chip.handle for chip in objects[args.client].chips])


# Client_LookupDevice and Client_LookupAddressableDevice.
@function(17, 18, fields="client id:int device", can_fail=True)
def _client_lookup_device(args: Args) -> None:
    chips = objects[args.client].chips
    if not 0 <= args.id < len(chips):
        raise InvalidInputError(f"ttc has no device {args.id}")
    args.device = chips[args.id].handle


@function(21, fields="client replicas:int partitions:int size ids", can_fail=True)
def _client_default_device_assignment(args: Args) -> None:
    needed, client = args.replicas * args.partitions, objects[args.client]
    if needed > len(client.chips):
        raise UnsupportedError(
            f"the program needs {needed} devices, "
            f"but {client.options.target} has {len(client.chips)}"
        )
    (ctypes.c_int * needed).from_address(args.ids)[:] = list(range(needed))


# DeviceDescription_Id, Device_LocalHardwareId and Memory_Id.
@function(23, 31, 35, fields="chip id:int")
def _id(args: Args) -> None:
    args.id = objects[args.chip].id


def _attributes(chip: Chip) -> tuple[int, int]:
    (columns, rows), arch = chip.system.card.grid, chip.system.card.arch
    place = list(divmod(chip.id, chip.system.shape[1]))
    return forever.named_values(
        {"arch": arch, "grid": [columns, rows], "core_count": columns * rows, "coords": place}
    )


@function(25, fields="chip count attributes")
def _device_description_attributes(args: Args) -> None:
    args.attributes, args.count = _attributes(objects[args.chip])


@function(128, fields="chip attributes count owner deleter")
def _device_get_attributes(args: Args) -> None:
    args.attributes, args.count = _attributes(objects[args.chip])
    args.owner, args.deleter = 0, abi.NO_DELETER


@function(26, fields="chip text size")
def _device_description_kind(args: Args) -> None:
    args.text, args.size = forever.text(f"Tenstorrent {objects[args.chip].system.name} (simulated)")


# DeviceDescription_DebugString and Memory_DebugString.
@function(27, 37, fields="chip text size")
def _debug_string(args: Args) -> None:
    args.text, args.size = forever.text(f"{PLATFORM}:{objects[args.chip].id}")


@function(28, fields="chip text size")
def _device_description_to_string(args: Args) -> None:
    chip = objects[args.chip]
    args.text, args.size = forever.text(f"TtcDevice(id={chip.id}, card={chip.system.name})")


@function(38, fields="chip text size")
def _memory_to_string(args: Args) -> None:
    args.text, args.size = forever.text(f"TtcDram(id={objects[args.chip].id})")


# Device_GetDescription and Device_DefaultMemory.
@function(29, 33, fields="chip same")
def _same_chip(args: Args) -> None:
    args.same = args.chip


# Device_AddressableMemories and Memory_AddressableByDevices.
@function(32, 39, fields="chip handles count")
def _only_this_chip(args: Args) -> None:
    args.handles, args.count = forever.array([args.chip])


@function(30, fields="chip answer:bool")
def _device_is_addressable(args: Args) -> None:
    args.answer = True


@function(36, fields="chip text size")
def _memory_kind(args: Args) -> None:
    args.text, args.size = forever.text(MEMORY_KIND)


@function(97, fields="chip id:int")
def _memory_kind_id(args: Args) -> None:
    args.id = 0


@function(34, fields="chip in_use")
def _device_memory_stats(args: Args) -> None:
    """After the bytes in use come pairs of a figure and whether it is set, as many as fit."""
    stats = objects[args.chip].device.memory_stats()
    args.in_use = stats.bytes_in_use
    pairs = ctypes.addressof(args) + ctypes.sizeof(args)
    ctypes.memset(pairs, 0, args.struct_size - ctypes.sizeof(args))
    figures = {
        0: stats.peak_bytes_in_use,
        1: stats.num_allocs,
        3: stats.bytes_limit,
        7: stats.largest_free_block_bytes,
    }
    for position, figure in figures.items():
        abi.words(pairs + 16 * position, 2)[:] = figure, True
