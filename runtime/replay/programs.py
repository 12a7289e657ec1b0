"""Builds a capture's kernels from the installed ttnn, and makes programs of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ttc.hardware.formats import FIDELITIES, FORMATS
from ttc.runtime import descriptors, program, toolchain
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.program import ComputeConfig, Cores, PinnedBuffer, PlacedBuffer, PlacedKernel
from ttc.runtime.replay.capture import Buffer, Capture, Kernel, Launch, Run

_NAMES = {entry.code: name for name, entry in FORMATS.items()}
_FIDELITIES = {phases: name for name, phases in FIDELITIES.items()}
# The chip's own headers, whose place ttc's take.
_REPLACED_DIRS = ("tt_metal/hw", "tt_metal/tt-llk")
# What describes the vendor's firmware or the chip, and not the kernel.
_REPLACED_DEFINES = re.compile(
    r"(IS_NOT_POW2_|LOG_BASE_2_OF_)?NUM_(DRAM|L1)_BANKS|ARCH_\w+|COMPILE_FOR_\w+|UCK_CHLKC_\w+|"
    r"PCIE_NOC_[XY]|TENSIX_FIRMWARE|LOCAL_MEM_EN|DISPATCH_MESSAGE_ADDR|NAMESPACE|FULL_KERNEL_NAME|"
    r"DISABLE_SFPLOADMACRO|PROFILE_\w+|WATCHER_\w+|DEBUG_PRINT_ENABLED"
)


def find_ttnn(capture: Capture, given: Path | None) -> Path:
    """The ttnn package, which has the kernels' sources."""
    root = (given or Path(capture.ttnn_root)).absolute()
    sources = [root / kernel.source for kernel in capture.kernels if kernel.source]
    if missing := next((source for source in sources if not source.is_file()), None):
        hint = f": give --ttnn the folder of ttnn {capture.ttnn_version}"
        raise InvalidInputError(
            f"the kernel {missing} does not exist" + hint * missing.is_relative_to(root)
        )
    for found in root.parent.glob(f"{root.name}-*.dist-info"):
        if (version := found.stem.partition("-")[2]) != capture.ttnn_version:
            raise InvalidInputError(
                f"{root} is ttnn {version}, but the capture is of {capture.ttnn_version}"
            )
    return root


def _config(kernel: Kernel) -> ComputeConfig:
    wide = {FORMATS[name].code for name in ("float32",)}
    pairs = enumerate(zip(kernel.formats, kernel.unpacked_formats, strict=False))
    direct = tuple(index for index, (held, unpacked) in pairs if held == unpacked and held in wide)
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
    compute = _config(kernel) if kernel.role == "compute" else None
    macros = descriptors.macros(card, tiles, compute, kernel.approximate, defines)
    folders = [root / path for path in kernel.include_dirs if not path.startswith(_REPLACED_DIRS)]
    text = kernel.text + (f'\n#include "{root / kernel.source}"' if kernel.source else "")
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
    buffers = defaultdict[tuple[tuple[Buffer, int], ...], list[tuple[int, int]]](list)
    for core in capture.programs[launch.program].cores:
        for run in core.kernels:
            runs[run.kernel, run.common_args][core.core] = run
        for semaphore in core.semaphores:
            semaphores[semaphore].append(core.core)
        kernels = [capture.kernels[run.kernel] for run in core.kernels]
        shared = defaultdict[int, list[tuple[Buffer, int]]](list)
        for buffer in core.buffers:
            code = min(kernel.formats[buffer.index] for kernel in kernels)
            # The mask is that of a group of cores, not all of which need have the buffer.
            if 0 < buffer.page_bytes <= buffer.size:
                shared[buffer.address].append((buffer, code))
        for views in shared.values():
            buffers[tuple(views)].append(core.core)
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
        tuple(_buffer(capture, launch, views, Cores.of(on)) for views, on in buffers.items()),
        tuple(program.Semaphore(id, Cores.of(on), value) for (id, value), on in semaphores.items()),
        sources=(launch.place,) if launch.place else (),
    )


def _buffer(
    capture: Capture, launch: Launch, views: Sequence[tuple[Buffer, int]], cores: Cores
) -> PlacedBuffer:
    made = []
    for buffer, code in views:
        if code not in _NAMES:
            raise UnsupportedError(
                f"circular buffer {buffer.index} has the data format {code}, which ttc lacks"
            )
        pages = buffer.size // buffer.page_bytes
        made.append(
            program.CircularBuffer(buffer.index, "", _NAMES[code], buffer.page_bytes, pages)
        )
    address = views[0][0].address
    tensors = (capture.tensors[use.tensor] for use in launch.tensors)
    backed = any(t.memory == "l1" and 0 <= address - t.address < t.bank_bytes for t in tensors)
    return (PlacedBuffer if backed else PinnedBuffer)(tuple(made), cores, address)
