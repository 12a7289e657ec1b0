"""`generic_op`: builds hand-written kernels and launches them."""

import json
import operator
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ttc import executable, profiling
from ttc.hardware.cards import Card
from ttc.hardware.formats import FORMATS
from ttc.nn._cores import CoreRangeSet, corerange_to_cores
from ttc.nn._descriptors import (
    NOC_MODE,
    CBDescriptor,
    ComputeConfigDescriptor,
    DataMovementConfigDescriptor,
    DataMovementProcessor,
    KernelDescriptor,
    ProgramDescriptor,
    UnpackToDestMode,
)
from ttc.nn._tensor import Tensor
from ttc.nn._traces import enqueue
from ttc.runtime import descriptors, toolchain
from ttc.runtime.errors import DeviceFaultError, InvalidInputError, UnsupportedError
from ttc.runtime.program import (
    CircularBuffer,
    ComputeConfig,
    Cores,
    Kernel,
    PlacedBuffer,
    PlacedKernel,
    Program,
    Role,
    Semaphore,
)


def generic_op(io_tensors: Sequence[Tensor], program_descriptor: ProgramDescriptor) -> Tensor:
    """Run the program to its end, and return the last tensor."""
    if not isinstance(program_descriptor, ProgramDescriptor):
        raise InvalidInputError(f"generic_op needs a ProgramDescriptor, not {program_descriptor!r}")
    if not isinstance(io_tensors, Sequence) or not all(isinstance(t, Tensor) for t in io_tensors):
        raise InvalidInputError("generic_op needs a list of ttnn tensors")
    if any(len(tensor._shards) > 1 for tensor in io_tensors):
        raise UnsupportedError("generic_op runs on one chip: give it those of get_device_tensors")
    devices = {tensor._stored.device for tensor in io_tensors}
    if len(devices) != 1:
        raise InvalidInputError("generic_op needs tensors, all of them on one device")
    if any(tensor.is_sharded() and tensor._stored.shard is None for tensor in io_tensors):
        raise UnsupportedError("generic_op takes tensors that are sharded only in L1, by ShardSpec")
    (simulator,), device = devices, io_tensors[0]._parts[0]._device
    assert device is not None
    buffers = tuple(map(_buffer, program_descriptor.cbs))
    semaphores = tuple(
        Semaphore(each.id, _cores(each.core_ranges), *_words([each.initial_value], "semaphore"))
        for each in program_descriptor.semaphores
    )
    kernels = _kernels(simulator.card, program_descriptor.kernels, buffers)
    program = Program("generic_op", kernels, buffers, semaphores)

    def launch(_: object) -> None:
        # As on a card, kernels can reach any tensor whose address they are given.
        stored = {id(t._storage): t._storage for t in list(device._tensors) if t._storage}
        reports = [*profiling._open.values(), *device._reports]
        live = [storage.buffer for storage in stored.values()]
        measured = simulator.launch(program, live, timeline=bool(reports))
        for report in reports:
            report._add(measured, program)

    queue = io_tensors[0]._on_device
    enqueue(queue, launch, io_tensors, [])
    for tensor in io_tensors if queue._capture else ():
        queue._capture.pin(tensor)
    return io_tensors[-1]


def _cores(ranges: CoreRangeSet) -> Cores:
    if not isinstance(ranges, CoreRangeSet):
        raise InvalidInputError(f"core_ranges must be a CoreRangeSet, not {ranges!r}")
    return Cores.of((x, y) for x, y in corerange_to_cores(ranges, row_wise=True))


def _words(values: Iterable[int], what: str) -> tuple[int, ...]:
    try:
        words = tuple(map(operator.index, values))
    except TypeError as error:
        raise InvalidInputError(f"a {what} value must be an integer: {error}") from None
    for word in words:
        if not 0 <= word < 2**32:
            raise InvalidInputError(f"the {what} value {word} is not an unsigned 32-bit integer")
    return words


def _buffer(descriptor: CBDescriptor) -> PlacedBuffer:
    if not descriptor.format_descriptors:
        raise InvalidInputError("a CBDescriptor needs a CBFormatDescriptor")
    views = []
    for view in descriptor.format_descriptors:
        index, size, page = _words(
            [view.buffer_index, descriptor.total_size, view.page_size], "circular buffer"
        )
        if not page or size % page:
            pages = f"whole pages of {page}"
            raise InvalidInputError(f"the {size} bytes of circular buffer {index} are not {pages}")
        views.append(CircularBuffer(index, "", view.data_format.value, page, size // page))
    tensor = descriptor._tensor
    address = None if tensor is None else tensor.buffer_address() + descriptor.address_offset
    return PlacedBuffer(tuple(views), _cores(descriptor.core_ranges), address)


def _role(kernel: KernelDescriptor) -> Role:
    if isinstance(kernel.config, ComputeConfigDescriptor):
        return "compute"
    if not isinstance(kernel.config, DataMovementConfigDescriptor):
        raise InvalidInputError("a KernelDescriptor needs a reader, writer or compute config")
    return "reader" if kernel.config.processor is DataMovementProcessor.RISCV_1 else "writer"


def _source(kernel: KernelDescriptor) -> tuple[str, Path | None]:
    if kernel.source_type is KernelDescriptor.SourceType.SOURCE_CODE:
        return kernel.kernel_source, None
    path = Path(kernel.kernel_source).absolute()
    try:
        return path.read_text(encoding="utf-8", errors="replace"), path
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        hint = "; set source_type=SOURCE_CODE for text" if "\n" in str(path) else ""
        name = str(kernel.kernel_source).strip().partition("\n")[0]
        raise InvalidInputError(f"cannot read the kernel {name}: {reason}{hint}") from None


def _macros(card: Card, kernel: KernelDescriptor, buffers: Sequence[PlacedBuffer]) -> str:
    cores = set(_cores(kernel.core_ranges))
    tiles = {
        view.index: descriptors.Tiles(FORMATS[view.format].code, FORMATS[view.format].tile_bytes)
        for placed in buffers
        if cores.intersection(placed.cores)
        for view in placed.views
    }
    args = _words(kernel.compile_time_args, "compile-time")
    named = [
        f"{{{json.dumps(name)}, {_words([value], 'compile-time')[0]}}}"
        for name, value in kernel.named_compile_time_args
    ]
    defines = {"KERNEL_COMPILE_TIME_ARGS": ",".join(map(str, args))}
    if named:
        defines["KERNEL_COMPILE_TIME_ARG_MAP"] = ",".join(named)
    config, compute, approximate = kernel.config, None, False
    if isinstance(config, DataMovementConfigDescriptor):
        defines["NOC_INDEX"] = str(config.noc.value)
        defines["NOC_MODE"] = config.noc_mode.name
    elif config is not None:
        compute, approximate = _config(config), bool(config.math_approx_mode)
    defines |= {name: str(value) for name, value in kernel.defines}
    return descriptors.macros(card, tiles, compute, approximate, defines)


def _config(config: object) -> ComputeConfig:
    if not isinstance(config, ComputeConfigDescriptor):
        return ComputeConfig()
    modes = enumerate(config.unpack_to_dest_mode)
    return ComputeConfig(
        config.math_fidelity.name.lower(),
        bool(config.fp32_dest_acc_en),
        bool(config.dst_full_sync_en),
        bool(config.bfp8_pack_precise),
        tuple(index for index, mode in modes if mode is UnpackToDestMode.UnpackToDestFp32),
    )


def _check_nocs(kernels: Sequence[KernelDescriptor]) -> None:
    """Two processors on one NoC would share its counters, and their barriers would hang.

    In dynamic mode each has counters of its own, but both must be in it.
    """
    users: dict[tuple[tuple[int, int], int], Role] = {}
    modes: dict[tuple[int, int], NOC_MODE] = {}
    for kernel in kernels:
        if isinstance(kernel.config, DataMovementConfigDescriptor):
            noc, mode, role = kernel.config.noc.value, kernel.config.noc_mode, _role(kernel)
            for core in _cores(kernel.core_ranges):
                both = f"both data-movement kernels of core {tuple(core)}"
                if modes.setdefault(core, mode) is not mode:
                    raise InvalidInputError(f"{both} must have the same noc_mode")
                if (
                    users.setdefault((core, noc), role) != role
                    and mode is NOC_MODE.DM_DEDICATED_NOC
                ):
                    raise DeviceFaultError(f"generic_op faults: {both} use NoC {noc}")


def _kernels(
    card: Card, kernels: Sequence[KernelDescriptor], buffers: Sequence[PlacedBuffer]
) -> tuple[PlacedKernel, ...]:
    _check_nocs(kernels)
    sources, units = [], []
    for kernel in kernels:
        source, path = _source(kernel)
        folders = [Path(folder).absolute() for folder in kernel.compiler_include_paths]
        if any(map(toolchain.is_foreign, re.findall(r'#\s*include\s*["<]?([^\s">]*)', source))):
            folders += [Path.cwd()] if path is None else [path.parent, Path.cwd()]
        macros = _macros(card, kernel, buffers)
        name = str(path or "")
        sources.append(source)
        role = _role(kernel)
        units.append(toolchain.unit(card, role, source, macros, name, tuple(folders), hosted=True))
    # A child forked meanwhile would hold the cross-compiler's pipes open.
    with executable._compiling:
        binaries = toolchain.build(units)
    placed = []
    for kernel, source, binary in zip(kernels, sources, binaries, strict=True):
        cores = _cores(kernel.core_ranges)
        given = {tuple(core): _words(args, "runtime") for core, args in kernel.runtime_args}
        if stray := given.keys() - set(cores):
            raise InvalidInputError(f"core {min(stray)} has runtime arguments but not their kernel")
        own = tuple(given.get(core, ()) for core in cores)
        common = _words(kernel.common_runtime_args, "runtime")
        built = Kernel(_role(kernel), source, binary)
        placed.append(PlacedKernel(built, cores, own, common, _config(kernel.config)))
    return tuple(placed)
