"""The PJRT functions that compile, describe and run executables."""

import ctypes
import io
from collections import Counter
from collections.abc import Container, Iterator, Sequence

from ttc import profiling
from ttc.compiler import jax_internals
from ttc.hardware.cards import CARDS
from ttc.plugin import abi, callbacks, settings, store
from ttc.plugin.abi import Args, forever, function, objects
from ttc.plugin.arrays import DeviceArray, array_type
from ttc.plugin.client import MEMORY_KIND, Chip, require_one_device
from ttc.runtime import estimate, layout
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.format import archive
from ttc.runtime.launcher import Launcher
from ttc.runtime.locks import cached_property
from ttc.runtime.lost_nans import WatchfulLauncher
from ttc.runtime.model import Model, Tensor
from ttc.runtime.program import Buffer, Device
from ttc.runtime.simulator import device_for

_Program = abi.layout("code size format format_size")
_ExecuteOptions = abi.layout("sends receives send_count receive_count launch:int kept kept_count")


class Loaded:
    """Stands for both of PJRT's kinds of executable."""

    def __init__(self, chip: Chip, model: Model) -> None:
        self.chip = chip
        self.model = model
        self.memory = abi.Memory()
        # JAX holds a token as an empty array.
        self.results = [
            array_type(*(("bool", (0,)) if spec.dtype == "token" else (spec.dtype, spec.shape)))
            for spec in model.results
        ]
        self._is_traceable = model.is_traceable
        self._callbacks = callbacks.used_by(model)
        self._device = device_for(CARDS[model.options.target])
        store.save_if_asked(model)

    @cached_property
    def _launcher(self) -> Launcher:
        return WatchfulLauncher(self.model, self._device, self._callbacks)

    @cached_property
    def cost(self) -> estimate.Cost:
        return estimate.cost(self._launcher)

    def run(self, arguments: Sequence[DeviceArray], kept: Container[int]) -> list[DeviceArray]:
        """Donated arguments are deleted, except those at the positions in `kept`."""
        buffers = list(self._unwrap(arguments, kept))
        launcher = self._launcher
        for position, spec in enumerate(self.model.arguments):
            if spec.donated and position not in kept:
                arguments[position].delete()
        outputs = launcher.execute(buffers, profiling.recorder(traced=self._is_traceable))
        results = list(self._wrap(zip(self.model.main.results, outputs, strict=True)))
        owners: dict[int, DeviceArray] = {}
        for array in (*arguments, *results):
            for part in array.parts or ():
                if launcher.is_constant(part):
                    array.shared = True
                elif id(part) in owners:
                    array.shared = owners[id(part)].shared = True
                owners[id(part)] = array
        return results

    def _unwrap(self, arguments: Sequence[DeviceArray], kept: Container[int]) -> Iterator[Buffer]:
        model, home = self.model, self.chip.device
        if len(arguments) != len(model.arguments):
            count = len(model.arguments)
            raise InvalidInputError(f"{model.name} takes {count} arguments, not {len(arguments)}")
        wanted = (model.tensors[name] for name in model.main.arguments)
        uses = Counter(arguments)
        for position, (spec, array) in enumerate(zip(model.arguments, arguments, strict=True)):
            if spec.dtype == "token":
                continue
            if (spec.dtype, spec.shape) != (array.type.dtype, array.type.shape):
                found = f"{array.type.dtype}{list(array.type.shape)}"
                raise InvalidInputError(f"{model.name} takes {spec.type}, but got {found}")
            must_copy = spec.donated and (array.shared or uses[array] > 1 or position in kept)
            buffers = array.copies() if must_copy else array.buffers()
            for tensor, buffer in zip(array.type.tensors, buffers, strict=True):
                yield _move(buffer, home, tensor, self._device, next(wanted))

    def _wrap(self, outputs: Iterator[tuple[int, Buffer]]) -> Iterator[DeviceArray]:
        home, tensors = self.chip.device, self.model.tensors
        for spec, kind in zip(self.model.results, self.results, strict=True):
            if spec.dtype == "token":
                parts = [home.allocate(1, layout.page_bytes(kind.tensors[0]))]
            else:
                parts = [
                    _move(buffer, self._device, tensors[name], home, tensor)
                    for tensor, (name, buffer) in zip(kind.tensors, outputs, strict=False)
                ]
            yield DeviceArray(self.chip, kind, parts)


def _move(buffer: Buffer, source: Device, held: Tensor, target: Device, wanted: Tensor) -> Buffer:
    """A program for another card than the backend's gets its arrays through the host."""
    if source is target and held.layout == wanted.layout:
        return buffer
    return target.upload(layout.to_pages(wanted, layout.from_pages(held, source.download(buffer))))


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
    require_one_device(request.devices)
    model = store.compile_or_reuse(artifact, settings.override(client.options, request.overrides))
    settings.warn_of_idle(model, request.overrides)
    args.executable = abi.new_handle(Loaded(client.chips[0], model))


def _give(args: Args, results: Sequence[DeviceArray]) -> None:
    if results:
        (outputs,) = abi.words(args.outputs, 1)
        abi.words(outputs, len(results))[:] = [abi.new_handle(array) for array in results]
    if args.events:
        abi.words(args.events, 1)[0] = abi.READY_EVENT


def _give_nothing(args: Args) -> None:
    """An error would reach the caller in place of the KeyboardInterrupt that is on its way."""
    loaded = objects[args.executable]
    _give(args, [DeviceArray(loaded.chip, kind, None) for kind in loaded.results])


@function(
    55,
    fields="executable options inputs devices count outputs events",
    can_fail=True,
    if_interrupted=_give_nothing,
)
def _loaded_executable_execute(args: Args) -> None:
    loaded = objects[args.executable]
    require_one_device(args.devices)
    handles = abi.words(abi.words(args.inputs, 1)[0], args.count) if args.count else ()
    arguments = [objects[handle] for handle in handles]
    options = _ExecuteOptions.from_address(args.options)
    _give(args, loaded.run(arguments, set(abi.words(options.kept, options.kept_count))))


@function(51, fields="loaded executable")
def _loaded_executable_get_executable(args: Args) -> None:
    args.executable = abi.new_handle(objects[args.loaded])


@function(52, fields="loaded devices count")
def _loaded_executable_addressable_devices(args: Args) -> None:
    args.devices, args.count = forever.array([objects[args.loaded].chip.handle])


@function(130, fields="loaded ids count")
def _loaded_executable_addressable_device_logical_ids(args: Args) -> None:
    args.ids, args.count = forever.array([0, 0], "i")[0], 1


@function(117, fields="loaded data size owner deleter")
def _loaded_executable_get_device_assignment(args: Args) -> None:
    assignment = jax_internals.single_device_assignment(objects[args.loaded].chip.id)
    args.data, args.size = forever.data(assignment)
    args.owner, args.deleter = 0, abi.NO_DELETER


@function(53, fields="loaded")
def _loaded_executable_delete(args: Args) -> None:
    vars(objects[args.loaded]).pop("_launcher", None)


@function(54, fields="loaded answer:bool")
def _loaded_executable_is_deleted(args: Args) -> None:
    args.answer = False


@function(41, fields="executable text size")
def _executable_name(args: Args) -> None:
    loaded = objects[args.executable]
    args.text, args.size = loaded.memory.text(loaded.model.name)


# Executable_NumReplicas and Executable_NumPartitions.
@function(42, 43, fields="executable count")
def _executable_num_devices(args: Args) -> None:
    args.count = 1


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
    source = objects[args.executable].model.source
    program = _Program.from_address(args.program)
    program.format, program.format_size = forever.text("mlir")
    if program.code:
        ctypes.memmove(program.code, source, min(program.size, len(source)))
    else:
        program.size = len(source)


@function(49, fields="executable data size owner deleter", can_fail=True)
def _executable_serialize(args: Args) -> None:
    loaded = objects[args.executable]
    args.data, args.size = loaded.memory.data(archive.to_bytes(loaded.model))
    args.owner, args.deleter = 0, abi.NO_DELETER


@function(56, fields="client data size executable", can_fail=True)
def _executable_deserialize_and_load(args: Args) -> None:
    model = archive.read(io.BytesIO(abi.read_bytes(args.data, args.size)), "the executable")
    args.executable = abi.new_handle(Loaded(objects[args.client].chips[0], model))
