"""The PJRT functions that compile, describe and run executables."""

import ctypes
import io
from collections.abc import Sequence
from dataclasses import replace

from ttc.compiler import jax_internals
from ttc.plugin import abi, settings, store
from ttc.plugin.abi import Args, forever, function, objects
from ttc.plugin.arrays import DeviceArray
from ttc.plugin.client import MEMORY_KIND, Client
from ttc.plugin.loaded import Arrays, Loaded
from ttc.runtime import estimate
from ttc.runtime.errors import InvalidInputError, NoBatchError
from ttc.runtime.format import archive
from ttc.runtime.model import Model

_Program = abi.layout("code size format format_size")
_ExecuteOptions = abi.layout("sends receives send_count receive_count launch:int kept kept_count")


def _load(client: Client, chips: Sequence[int], model: Model) -> int:
    if (most := max(chips)) >= len(client.chips):
        raise InvalidInputError(
            f"{model.name} is for device {most}, which {client.options.target} lacks"
        )
    return abi.new_handle(Loaded([client.chips[chip] for chip in chips], model))


@function(
    20,
    fields="client program options options_size executable",
    can_fail=True,
    if_interrupted=abi.cancel,
)
def _client_compile(args: Args) -> None:
    client = objects[args.client]
    program = _Program.from_address(args.program)
    artifact = abi.read_bytes(program.code, program.size)
    request = jax_internals.read_compile_options(abi.read_bytes(args.options, args.options_size))
    options = settings.override(client.options, request.overrides)
    try:
        model = store.compile_or_reuse(artifact, options, request.assignment)
    except NoBatchError as error:
        # The variable also reaches JAX's small helpers, which have no batch.
        if not settings.excuse("data_parallel", str(error), request.overrides):
            raise
        options = replace(options, data_parallel=None)
        model = store.compile_or_reuse(artifact, options, request.assignment)
    settings.warn_of_idle(model, request.overrides)
    args.executable = _load(client, request.assignment.chips, model)


def _give(args: Args, results: Sequence[Arrays]) -> None:
    for device, own in enumerate(results):
        if own:
            outputs = abi.words(args.outputs, len(results))[device]
            abi.words(outputs, len(own))[:] = [abi.new_handle(array) for array in own]
        if args.events:
            abi.words(args.events, len(results))[device] = abi.READY_EVENT


def _give_nothing(args: Args) -> None:
    """An error would reach the caller in place of the KeyboardInterrupt that is on its way."""
    loaded = objects[args.executable]
    _give(
        args, [[DeviceArray(chip, kind, None) for kind in loaded.results] for chip in loaded.chips]
    )


@function(
    55,
    fields="executable options inputs devices count outputs events",
    can_fail=True,
    if_interrupted=_give_nothing,
)
def _loaded_executable_execute(args: Args) -> None:
    loaded = objects[args.executable]
    lists = abi.words(args.inputs, args.devices) if args.count else [0] * args.devices
    arguments = [[objects[handle] for handle in abi.words(own, args.count)] for own in lists]
    options = _ExecuteOptions.from_address(args.options)
    _give(args, loaded.run(arguments, set(abi.words(options.kept, options.kept_count))))


@function(51, fields="loaded executable")
def _loaded_executable_get_executable(args: Args) -> None:
    args.executable = abi.new_handle(objects[args.loaded])


@function(52, fields="loaded devices count")
def _loaded_executable_addressable_devices(args: Args) -> None:
    args.devices, args.count = forever.array([chip.handle for chip in objects[args.loaded].chips])


@function(130, fields="loaded ids count")
def _loaded_executable_addressable_device_logical_ids(args: Args) -> None:
    loaded = objects[args.loaded]
    count = len(loaded.chips)
    pairs = [n for device in range(count) for n in divmod(device, count // loaded.replicas)]
    args.ids, args.count = forever.array(pairs, "i")[0], count


@function(117, fields="loaded data size owner deleter")
def _loaded_executable_get_device_assignment(args: Args) -> None:
    loaded = objects[args.loaded]
    assignment = jax_internals.device_assignment([c.id for c in loaded.chips], loaded.replicas)
    args.data, args.size = forever.data(assignment)
    args.owner, args.deleter = 0, abi.NO_DELETER


@function(53, fields="loaded")
def _loaded_executable_delete(args: Args) -> None:
    objects[args.loaded].unload()


@function(54, fields="loaded answer:bool")
def _loaded_executable_is_deleted(args: Args) -> None:
    args.answer = False


@function(41, fields="executable text size")
def _executable_name(args: Args) -> None:
    loaded = objects[args.executable]
    args.text, args.size = loaded.memory.text(loaded.model.name)


@function(42, fields="executable count")
def _executable_num_replicas(args: Args) -> None:
    args.count = objects[args.executable].replicas


@function(43, fields="executable count")
def _executable_num_partitions(args: Args) -> None:
    loaded = objects[args.executable]
    args.count = len(loaded.chips) // loaded.replicas


@function(44, fields="executable count")
def _executable_num_outputs(args: Args) -> None:
    args.count = len(objects[args.executable].results)


@function(90, fields="executable types count")
def _executable_output_element_types(args: Args) -> None:
    loaded = objects[args.executable]
    args.types, args.count = loaded.memory.array([kind.code for kind in loaded.results], "i")


@function(91, fields="executable count dims ranks")
def _executable_output_dimensions(args: Args) -> None:
    loaded = objects[args.executable]
    args.dims, _ = loaded.memory.array([size for kind in loaded.results for size in kind.shape])
    args.ranks, args.count = loaded.memory.array([len(kind.shape) for kind in loaded.results])


@function(47, fields="executable count kinds sizes")
def _executable_output_memory_kinds(args: Args) -> None:
    loaded = objects[args.executable]
    args.count = len(loaded.results)
    args.kinds, args.sizes = (
        loaded.memory.array([word] * args.count)[0] for word in forever.text(MEMORY_KIND)
    )


@function(45, fields="executable size")
def _executable_size_of_generated_code_in_bytes(args: Args) -> None:
    args.size = estimate.footprint(objects[args.executable].model).code_bytes


@function(46, fields="executable count properties", can_fail=True, if_interrupted=abi.cancel)
def _executable_get_cost_analysis(args: Args) -> None:
    loaded = objects[args.executable]
    cost = loaded.cost
    figures = {
        "device_ns": cost.device_ns,
        "dram_bytes": cost.dram_bytes,
        "launches": cost.launches,
        "bytes accessed": cost.dram_bytes,  # XLA's name for it
    }
    args.properties, args.count = loaded.memory.named_values(
        {name: float(figure) for name, figure in figures.items()}
    )


@function(96, fields="executable code arguments outputs aliased temporary")
def _executable_get_compiled_memory_stats(args: Args) -> None:
    footprint = estimate.footprint(objects[args.executable].model)
    ctypes.memset(ctypes.addressof(args) + 24, 0, args.struct_size - 24)
    args.code = footprint.code_bytes + footprint.constant_bytes
    args.arguments, args.outputs = footprint.argument_bytes, footprint.result_bytes
    args.temporary = footprint.temporary_bytes
    # Five figures for the host come before the peak.
    abi.words(ctypes.addressof(args) + ctypes.sizeof(args), 6)[5] = footprint.peak_bytes


@function(48, fields="executable program")
def _executable_optimized_program(args: Args) -> None:
    """jaxlib asks twice: for the size, then for the bytes."""
    source = objects[args.executable].program
    program = _Program.from_address(args.program)
    program.format, program.format_size = forever.text("mlir")
    if program.code:
        ctypes.memmove(program.code, source, min(program.size, len(source)))
    else:
        program.size = len(source)


@function(49, fields="executable data size owner deleter", can_fail=True)
def _executable_serialize(args: Args) -> None:
    loaded = objects[args.executable]
    chips = bytes([len(loaded.chips), *(chip.id for chip in loaded.chips)])
    args.data, args.size = loaded.memory.data(chips + archive.to_bytes(loaded.model))
    args.owner, args.deleter = 0, abi.NO_DELETER


@function(56, fields="client data size executable", can_fail=True)
def _executable_deserialize_and_load(args: Args) -> None:
    data = io.BytesIO(abi.read_bytes(args.data, args.size))
    chips = data.read(int.from_bytes(data.read(1)))
    model = archive.read(io.BytesIO(data.read()), "the executable")
    args.executable = _load(objects[args.client], chips or [0], model)
