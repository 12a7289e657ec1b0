"""Builds a capture's kernels from the installed ttnn, and makes programs of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ttc.hardware.formats import FIDELITIES, FORMATS
from ttc.runtime import descriptors, program, toolchain
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.program import (
    CircularBuffer,
    ComputeConfig,
    Cores,
    PinnedBuffer,
    PlacedBuffer,
    PlacedKernel,
)
from ttc.runtime.replay.capture import Capture, Core, Kernel, Launch, Run

_NAMES = {entry.code: name for name, entry in FORMATS.items()}
_FIDELITIES = {phases: name for name, phases in FIDELITIES.items()}
# Its name, which common argument has its address, and its bytes.
_SCRATCHPAD = re.compile(r"constexpr ScratchpadBindingToken (\w+){(\d{1,9})u, (\d{1,9})u")
# The chip's own headers, whose place ttc's take.
_REPLACED_DIRS = ("tt_metal/hw", "tt_metal/tt-llk", "runtime/sfpi")
# What describes the vendor's firmware or the chip, and not the kernel.
_REPLACED_DEFINES = re.compile(
    r"(IS_NOT_POW2_|LOG_BASE_2_OF_)?NUM_(DRAM|L1)_BANKS|ARCH_\w+|COMPILE_FOR_\w+|UCK_CHLKC_\w+|"
    r"PCIE_NOC_[XY]|TENSIX_FIRMWARE|LOCAL_MEM_EN|DISPATCH_MESSAGE_ADDR|NAMESPACE|FULL_KERNEL_NAME|"
    r"DISABLE_SFPLOADMACRO|PROFILE_\w+|WATCHER_\w+|DEBUG_PRINT_ENABLED"
)
# The vendor builds with strict C++, which lacks these macros, and its kernels use the names.
_STRICT = "".join(f"#undef M_{name}\n" for name in ("E", "LN2", "PI", "SQRT2"))


def find_ttnn(capture: Capture, given: Path | None) -> Path:
    """The ttnn package, which has the kernels' sources."""
    root = (given or Path(capture.ttnn_root)).absolute()
    sources = [root / kernel.source for kernel in capture.kernels if kernel.source]
    if missing := next((source for source in sources if not source.is_file()), None):
        hint = f": give --ttnn the folder of ttnn {capture.ttnn_version}"
        message = f"the kernel {missing} does not exist"
        raise InvalidInputError(message + hint if missing.is_relative_to(root) else message)
    for found in root.parent.glob(f"{root.name}-*.dist-info"):
        if (version := found.stem.partition("-")[2]) != capture.ttnn_version:
            raise InvalidInputError(
                f"{root} is ttnn {version}, but the capture is of {capture.ttnn_version}"
            )
    return root


def _config(kernel: Kernel) -> ComputeConfig:
    wide = FORMATS["float32"].code
    pairs = enumerate(zip(kernel.formats, kernel.unpacked_formats, strict=False))
    direct = tuple(index for index, (held, unpacked) in pairs if held == unpacked == wide)
    # Without precise packing, the packer's first step already gives block float.
    blocks = {FORMATS[name].code for name in ("bfloat8_b", "bfloat4_b")}
    packed = zip(kernel.formats, kernel.packed_formats, strict=False)
    precise = any(held in blocks and first not in blocks for held, first in packed)
    return ComputeConfig(
        _FIDELITIES[kernel.phases], kernel.dst32, kernel.full_sync, precise, direct
    )


def unit(capture: Capture, kernel: Kernel, root: Path) -> toolchain.Unit:
    card, plan = capture.card, capture.card.floor_plan
    shapes = (kernel.face_rows, kernel.faces, kernel.tile_rows, kernel.tile_columns)
    rows = zip(kernel.formats, kernel.tile_bytes, *shapes, strict=False)
    tiles = {index: descriptors.Tiles(*row) for index, row in enumerate(rows)}
    defines = {name: text for name, text in kernel.defines if not _REPLACED_DEFINES.fullmatch(name)}
    nodes = (plan.translated_y[y] << 10 | plan.translated_x[x] << 4 for x, y in capture.l1_banks)
    defines["TTC_L1_BANKS"] = ",".join(map(str, nodes))
    # As in the vendor's build, where ASSERT and DPRINT cost nothing.
    defines |= {"FORCE_WATCHER_OFF": "1", "FORCE_DPRINT_OFF": "1"}
    compute = _config(kernel) if kernel.role == "compute" else None
    macros = descriptors.macros(card, tiles, compute, kernel.approximate, defines)
    folders = [root / path for path in kernel.include_dirs if not path.startswith(_REPLACED_DIRS)]
    included = f'\n{_STRICT}#include "{root / kernel.source}"' if kernel.source else ""
    text = kernel.text + included
    name = "generated.h" if kernel.source else ""
    return toolchain.unit(card, kernel.role, text, macros, name, tuple(folders), hosted=True)


def build(capture: Capture, root: Path, numbers: Iterable[int]) -> dict[int, program.Kernel]:
    kernels = {number: capture.kernels[number] for number in numbers}
    binaries = toolchain.build([unit(capture, kernel, root) for kernel in kernels.values()])
    built: dict[int, program.Kernel] = {}
    for (number, kernel), binary in zip(kernels.items(), binaries, strict=True):
        text = (root / kernel.source).read_text(errors="replace") if kernel.source else kernel.text
        built[number] = program.MeasuredKernel(kernel.role, text, binary, kernel.code_bytes)
    return built


def kernels_of(capture: Capture, launch: Launch) -> list[int]:
    cores = capture.programs[launch.program].cores
    return sorted({run.kernel for core in cores for run in core.kernels})


def name_of(capture: Capture, launch: Launch) -> str:
    """That of its compute kernel, or else of its reader."""
    kernels = (capture.kernels[number] for number in kernels_of(capture, launch))
    return min(((k.role, k.name) for k in kernels), default=("", "empty"))[1]


def make(capture: Capture, launch: Launch, built: dict[int, program.Kernel]) -> program.Program:
    runs = defaultdict[tuple[int, Sequence[int]], dict[tuple[int, int], Run]](dict)
    semaphores = defaultdict[tuple[int, int], list[tuple[int, int]]](list)
    buffers = defaultdict[tuple[int, tuple[CircularBuffer, ...]], list[tuple[int, int]]](list)
    for core in capture.programs[launch.program].cores:
        for run in core.kernels:
            runs[run.kernel, run.common_args][core.core] = run
        for semaphore in core.semaphores:
            semaphores[semaphore].append(core.core)
        shared = defaultdict[int, list[CircularBuffer]](list)
        for address, view in _views(capture, core):
            shared[address].append(view)
        for address, views in shared.items():
            buffers[address, tuple(views)].append(core.core)
    placed = [
        PlacedKernel(
            built[number],
            Cores.of(cores),
            tuple(run.args for run in cores.values()),
            tuple(common_args),
            _config(capture.kernels[number]),
        )
        for (number, common_args), cores in runs.items()
    ]
    return program.Program(
        name_of(capture, launch),
        tuple(placed),
        tuple(_buffer(capture, launch, *key, Cores.of(on)) for key, on in buffers.items()),
        tuple(program.Semaphore(id, Cores.of(on), value) for (id, value), on in semaphores.items()),
        sources=(launch.place,) if launch.place else (),
    )


def _views(capture: Capture, core: Core) -> Iterator[tuple[int, CircularBuffer]]:
    """The address of each circular buffer. A scratchpad is one more, with an index to spare."""
    kernels = [capture.kernels[run.kernel] for run in core.kernels]
    # The mask is that of a group of cores, not all of which need have each buffer.
    buffers = [buffer for buffer in core.buffers if 0 < buffer.page_bytes <= buffer.size]
    for buffer in buffers:
        code = min(kernel.formats[buffer.index] for kernel in kernels)
        name = "" if code in _NAMES else f"of data format {code}"
        pages, format = buffer.size // buffer.page_bytes, _NAMES.get(code, program.OPAQUE)
        yield buffer.address, CircularBuffer(buffer.index, name, format, buffer.page_bytes, pages)
    spare = sorted(set(range(capture.card.circular_buffers)) - {each.index for each in buffers})
    for run, kernel in zip(core.kernels, kernels, strict=True):
        for name, at, size in _SCRATCHPAD.findall(kernel.text):
            if spare and int(size) and int(at) < len(run.common_args):
                view = CircularBuffer(
                    spare.pop(), f"scratchpad {name}", program.OPAQUE, int(size), 1
                )
                yield run.common_args[int(at)], view


def _buffer(
    capture: Capture, launch: Launch, address: int, views: tuple[CircularBuffer, ...], cores: Cores
) -> PlacedBuffer:
    tensors = (capture.tensors[use.tensor] for use in launch.tensors)
    backed = any(t.memory == "l1" and 0 <= address - t.address < t.bank_bytes for t in tensors)
    return (PlacedBuffer if backed else PinnedBuffer)(views, cores, address)
