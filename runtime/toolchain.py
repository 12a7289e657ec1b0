"""Cross-compiles kernels for RV32IM with the clang and lld of the `ziglang` wheel."""

import functools
import importlib.util
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from ttc.hardware.cards import Card
from ttc.hardware.kernel_api import CALLS
from ttc.runtime import _engine, cache, headers
from ttc.runtime.errors import InternalError, InvalidInputError, UnsupportedError
from ttc.runtime.program import Role

# The compiler proper, not its driver, which would start one more process for each file.
_COMPILE = (
    *("clang", "-cc1", "-triple", "riscv32-unknown-elf", "-target-abi", "ilp32", "-emit-obj"),
    *("-target-feature", "+m", "-target-feature", "+relax", "-mrelocation-model", "static"),
    *("-std=gnu++17", "-fgnuc-version=4.2.1", "-O1", "-fno-rtti", "-fno-threadsafe-statics"),
    *("-fno-signed-char", "-ffp-contract=off", "-relaxed-aliasing", "-fno-finite-loops"),
    *("-nostdsysteminc", "-nobuiltininc", "-fno-jump-tables", "-disable-llvm-verifier"),
    *("-discard-value-names", "-disable-free", "-ferror-limit", "5"),
    # Each call keeps a place of its own, so that a fault can name its line.
    *("-fno-optimize-sibling-calls", "-debug-info-kind=line-tables-only", "-dwarf-version=4"),
    *("-fdebug-compilation-dir=.", f"-fdebug-prefix-map={headers.INCLUDE}=include"),
    # What the vendor's -Wall -Werror rejects, as far as clang agrees with GCC.
    *(f"-Werror={name}" for name in ("misleading-indentation", "sign-compare", "return-type")),
    *("-Werror=uninitialized", "-Wno-c++11-narrowing", "-Wno-vla-cxx-extension"),
    *("-isystem", str(headers.INCLUDE), "-isystem", str(headers.INCLUDE / "std")),
    *("-isystem", "generated"),
)
_LINK = ("ld.lld", "--threads=1", "--nmagic", "--entry=kernel_main", "--script=kernel.ld")
_ROLE_PREAMBLES = {
    "reader": "#define COMPILE_FOR_NCRISC\n#ifndef NOC_INDEX\n#define NOC_INDEX 0\n#endif\n",
    "writer": "#define COMPILE_FOR_BRISC\n#ifndef NOC_INDEX\n#define NOC_INDEX 1\n#endif\n",
    "compute": "#define COMPILE_FOR_TRISC\n",
}
_TIMEOUT_S = 300
_MOST_JOBS = 8


@functools.cache
def _zig() -> str:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise UnsupportedError("building kernels needs the ziglang package")
    return str(Path(spec.origin).with_name("zig"))


@functools.cache
def _linker_script() -> str:
    """Each routine gets an address of its own. A binary keeps the names of those that it calls."""
    names = [*sorted(_engine.routine_names()), *(call.name for call in CALLS.values() if call.sfpu)]
    routines = "".join(
        f"PROVIDE({name} = {_engine.TRAP_BASE + 4 * position});\n"
        for position, name in enumerate(names)
    )
    return f"""{routines}SECTIONS {{
    .text {_engine.CODE_BASE} : {{ *(.text .text.*) }}
    .data {_engine.DATA_BASE} : {{ *(.rodata* .srodata* .data* .sdata* .sbss* .bss* COMMON) }}
    .formats {_engine.DATA_BASE} + SIZEOF(.data) : {{ *(.formats) }}
    .init_array : {{ KEEP(*(.init_array*)) }}
    /DISCARD/ : {{ *(.comment .eh_frame .debug_frame) }}
}}
"""


@functools.cache
def _fingerprint() -> str:
    """Everything but the source that decides a binary."""
    files = sorted(path for path in headers.INCLUDE.rglob("*") if path.is_file())
    flags = " ".join(_COMPILE + _LINK).replace(str(headers.INCLUDE), "")
    texts: list[str | bytes] = [*map(Path.read_bytes, files), *headers.generated().values()]
    return cache.key_of(flags, str(Path(_zig()).stat().st_size), _linker_script(), *texts)


@functools.cache
def _card_preamble(card: Card) -> str:
    def letters(values: Sequence[int]) -> str:
        return '"' + "".join(f"\\{value:o}" for value in values) + '"'

    macros = {
        f"ARCH_{card.arch.upper()}": 1,
        "NUM_DRAM_BANKS": card.dram_banks,
        "NUM_L1_BANKS": card.grid[0] * card.grid[1],
        "DRAM_ALIGNMENT": card.dram_alignment,
        "L1_ALIGNMENT": 16,
        "TTC_PACKET_BYTES": card.packet_bytes,
        "TTC_DRAM_COLUMN": _engine.DRAM_COLUMN,
        "TTC_GRID_X": card.grid[0],
        "TTC_WORKER_X": letters(card.floor_plan.translated_x),
        "TTC_WORKER_Y": letters(card.floor_plan.translated_y),
    }
    return "".join(f"#define {name} {value}\n" for name, value in macros.items())


class Unit(NamedTuple):
    text: str
    include_dirs: tuple[Path, ...] = ()
    """Where the user's own headers are. Those can change, so such a unit is never cached."""


def is_foreign(header: str) -> bool:
    """Whether `header` is not one of the kernel API's."""
    own = (headers.INCLUDE / header, headers.INCLUDE / "std" / header)
    known = header in headers.generated() or any(map(os.path.isfile, own))
    return not known or os.path.isabs(header)


def unit(
    card: Card,
    role: Role,
    source: str,
    macros: str = "",
    name: str = "",
    include_dirs: tuple[Path, ...] = (),
) -> Unit:
    """Errors and faults give lines of `source`, in the file `name`."""
    # As on the vendor's stack, a data-movement kernel has its API without asking for it.
    implied = "ttc/kernel.h" if role == "compute" else "api/dataflow/dataflow_api.h"
    quoted = re.sub(r'["\\]', r"\\\g<0>", name or f"{role}.cpp")
    preamble = macros + _card_preamble(card) + _ROLE_PREAMBLES[role]
    return Unit(f'{preamble}#include "{implied}"\n#line 1 "{quoted}"\n{source}\n', include_dirs)


def build_kernels(card: Card, kernels: Sequence[tuple[Role, str]]) -> list[bytes]:
    """The binary of each role and source."""
    return build([unit(card, role, source) for role, source in kernels])


def build_generated(card: Card, kernels: Sequence[tuple[Role, str]]) -> list[bytes]:
    """Likewise for C++ that ttc wrote, which no input excuses from building."""
    try:
        return build_kernels(card, kernels)
    except InvalidInputError as error:
        raise InternalError(f"ttc generated C++ that it cannot build: {error}") from None


def build(units: Sequence[Unit]) -> list[bytes]:
    keys = [cache.key_of(_fingerprint(), text, *map(str, folders)) for text, folders in units]
    binaries: dict[str, bytes] = {}
    batches: dict[tuple[Path, ...], dict[str, str]] = {}
    for key, (text, folders) in dict(zip(keys, units, strict=True)).items():
        if not folders and (cached := cache.get(key)):
            binaries[key] = cached
        else:
            batches.setdefault(folders, {})[key] = text
    for folders, texts in batches.items():
        try:
            with tempfile.TemporaryDirectory(prefix="ttc-") as scratch:
                binaries |= _compile(Path(scratch), texts, folders)
        except OSError as error:
            raise UnsupportedError(f"kernels cannot be built here: {error}") from None
        for key in () if folders else texts:
            cache.put(key, binaries[key])
    return [binaries[key] for key in keys]


def _compile(folder: Path, units: dict[str, str], include_dirs: Sequence[Path]) -> dict[str, bytes]:
    generated = headers.generated()
    for header in generated if include_dirs else headers.included_by("".join(units.values())):
        path = folder / "generated" / header
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(generated[header])
    (folder / "kernel.ld").write_text(_linker_script())
    # A file's name ends up in its binary, so it must not depend on the other files.
    stems = {key: key[:16] for key in units}
    for key, text in units.items():
        (folder / f"{stems[key]}.cpp").write_text(text, encoding="utf-8", errors="replace")
    sources, jobs = [f"{stem}.cpp" for stem in stems.values()], min(_jobs(), len(units))
    command = [*_COMPILE, *(f"-I{path}" for path in include_dirs)]
    _run(folder, [command + sources[job::jobs] for job in range(jobs)], "compile")
    links = [[*_LINK, f"{stem}.o", "-o", stem] for stem in stems.values()]
    for first in range(0, len(links), jobs):
        _run(folder, links[first : first + jobs], "link")
    return {key: (folder / stem).read_bytes() for key, stem in stems.items()}


def _jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_JOBS)


def _run(folder: Path, commands: Sequence[list[str]], verb: str) -> None:
    """All at once. None outlives this call."""
    with ExitStack() as stack:
        processes = []
        for command in commands:
            process = subprocess.Popen(
                [_zig(), *command], cwd=folder, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        for process in processes:
            _finish(process, verb)


def _finish(done: "subprocess.Popen[bytes]", verb: str) -> None:
    try:
        message = done.communicate(timeout=_TIMEOUT_S)[1].decode(errors="replace").strip()
    except subprocess.TimeoutExpired:
        raise InvalidInputError(f"a kernel does not {verb} within {_TIMEOUT_S} s") from None
    if done.returncode < 0:
        raise InternalError(f"the cross-compiler died of signal {-done.returncode}\n{message}")
    if "cannot find entry symbol" in message:
        raise InvalidInputError("a kernel does not link: it must define void kernel_main()")
    if done.returncode:
        raise InvalidInputError(f"a kernel does not {verb}:\n{message}")
