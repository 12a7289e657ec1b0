"""A capture: a folder with `capture.json`, and the tensors' bytes in `data/`.

The JSON is the records here, field for field. A file of `data/` is compressed with zlib, and named
by the SHA-256 of what it holds: the tensor's bytes in each bank, or on each core in reading order.
"""

import hashlib
import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ttc.hardware.cards import CARDS, Card
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.format.archive import decode
from ttc.runtime.program import Role

FORMAT = "ttc-capture"
VERSION = 1
"""Once it is released, any change to what a capture may hold or mean needs a new one."""
MANIFEST = "capture.json"


@dataclass(frozen=True)
class Kernel:
    name: str
    role: Role
    code_bytes: int
    """As the vendor's compiler built it."""
    source: str | None
    """Its file. A relative path, here and in `include_dirs`, starts at the ttnn package."""
    text: str
    """What Metalium generated to go before that file, or in its place."""
    defines: tuple[tuple[str, str], ...]
    include_dirs: tuple[str, ...]
    formats: tuple[int, ...]
    """This and the next seven have an entry for each circular buffer's index."""
    unpacked_formats: tuple[int, ...]
    packed_formats: tuple[int, ...]
    tile_bytes: tuple[int, ...]
    face_rows: tuple[int, ...]
    faces: tuple[int, ...]
    tile_rows: tuple[int, ...]
    tile_columns: tuple[int, ...]
    phases: Literal[1, 2, 3, 4]
    approximate: bool
    dst32: bool
    full_sync: bool


@dataclass(frozen=True)
class Run:
    kernel: int
    args: tuple[int, ...]
    common_args: tuple[int, ...]


@dataclass(frozen=True)
class Buffer:
    index: int
    address: int
    size: int
    page_bytes: int


@dataclass(frozen=True)
class Core:
    core: tuple[int, int]
    kernels: tuple[Run, ...]
    buffers: tuple[Buffer, ...]
    semaphores: tuple[tuple[int, int], ...]
    """The id and first value of each."""


@dataclass(frozen=True)
class Program:
    cores: tuple[Core, ...]


@dataclass(frozen=True)
class Spec:
    dtype: str
    shape: tuple[int, ...]
    padded_shape: tuple[int, ...]
    tiled: bool
    sharded: bool
    page_bytes: int


@dataclass(frozen=True)
class Tensor:
    memory: Literal["dram", "l1"]
    address: int
    bank_bytes: int
    spec: Spec | None
    """None for other memory: a global semaphore, or what is still used of a freed tensor."""
    pages: tuple[tuple[int, int], ...]
    """In L1, the core of each page and its offset from the address."""


@dataclass(frozen=True)
class Use:
    """The names of a tensor's bytes around a launch. Each is given only where they have changed."""

    tensor: int
    before: str | None = None
    after: str | None = None


@dataclass(frozen=True)
class Launch:
    program: int
    place: str
    """The line of the script."""
    tensors: tuple[Use, ...]


@dataclass(frozen=True)
class Capture:
    target: str
    with_data: bool
    ttnn_version: str
    ttnn_root: str
    l1_banks: tuple[tuple[int, int], ...]
    """The core of each."""
    kernels: tuple[Kernel, ...]
    programs: tuple[Program, ...]
    tensors: tuple[Tensor, ...]
    launches: tuple[Launch, ...]

    @property
    def card(self) -> Card:
        return CARDS[self.target]

    def banks(self, tensor: Tensor) -> int:
        return self.card.dram_banks if tensor.memory == "dram" else len(self.l1_banks)


def load(folder: Path) -> Capture:
    if not (folder / MANIFEST).is_file():
        reason = f"it has no {MANIFEST}" if folder.exists() else "there is no such folder"
        raise InvalidInputError(f"{folder}: not a capture: {reason}")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise InvalidInputError(f"{folder}: not a capture: its {MANIFEST} is of another format")
        version = decode(int, manifest.get("version"), "version")
        if version > VERSION:
            raise UnsupportedError(
                f"{folder}: capture version {version} is newer than this ttc, which reads up to "
                f"version {VERSION}; upgrade ttc"
            )
        _require(version > 0, "there is no version 0")
        capture: Capture = decode(Capture, manifest.get("capture"), "capture")
        _validate(capture)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{folder}: damaged: {error}") from None
    return capture


def read(folder: Path, name: str, size: int) -> bytes:
    """The `size` bytes that a `Use` names."""
    try:
        data = zlib.decompressobj().decompress((folder / "data" / name).read_bytes(), size + 1)
    except (OSError, zlib.error) as error:
        reason = getattr(error, "strerror", error)
        raise InvalidInputError(f"{folder}: damaged: data/{name}: {reason}") from None
    if len(data) != size or hashlib.sha256(data).hexdigest() != name:
        raise InvalidInputError(f"{folder}: damaged: data/{name} is not what was captured")
    return data


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _validate(capture: Capture) -> None:
    _require(capture.target in CARDS, f"there is no card {capture.target!r}")
    card = capture.card
    workers = {(x, y) for x in range(card.grid[0]) for y in range(card.grid[1])}
    _require(sorted(capture.l1_banks) == sorted(workers), "the banks of L1 are not the workers")
    for kernel in capture.kernels:
        tables = (
            *(kernel.formats, kernel.unpacked_formats, kernel.packed_formats, kernel.tile_bytes),
            *(kernel.face_rows, kernel.faces, kernel.tile_rows, kernel.tile_columns),
        )
        whole = all(len(table) >= card.circular_buffers for table in tables)
        _require(whole, f"a table of the kernel {kernel.name} is short")
    for core in (core for program in capture.programs for core in program.cores):
        _require(core.core in workers, f"{card.name} has no core {core.core}")
        _require(core.kernels, f"core {core.core} has no kernel")
        for run in core.kernels:
            _require(run.kernel < len(capture.kernels), f"there is no kernel {run.kernel}")
            _require(max((0, *run.args, *run.common_args)) < 2**32, "an argument is over 32 bits")
        _require(all(value < 2**32 for _, value in core.semaphores), "a semaphore is over 32 bits")
        for buffer in core.buffers:
            fits = buffer.address + max(buffer.size, buffer.page_bytes) <= card.l1_bytes
            exists = buffer.index < card.circular_buffers
            _require(fits and exists, f"{card.name} cannot have circular buffer {buffer.index}")
    for tensor in capture.tensors:
        room = card.dram_bank_bytes if tensor.memory == "dram" else card.l1_bytes
        fits = 0 < tensor.bank_bytes <= room - tensor.address and tensor.bank_bytes % 4 == 0
        _require(fits, f"the tensor at {tensor.address:#x} is outside {tensor.memory.upper()}")
    for launch in capture.launches:
        _require(launch.program < len(capture.programs), f"there is no program {launch.program}")
        for use in launch.tensors:
            _require(use.tensor < len(capture.tensors), f"there is no tensor {use.tensor}")
            for name in filter(None, (use.before, use.after)):
                _require(re.fullmatch(r"[0-9a-f]{64}", name), f"{name[:70]!r} names no data")
