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
    *("clang", "-cc1", "-triple", "riscv32-unknown-elf", "-target-abi", "ilp32"),
    *("-target-feature", "+m", "-target-feature", "+relax", "-mrelocation-model", "static"),
    *("-fgnuc-version=4.2.1", "-fno-rtti", "-fno-threadsafe-statics"),
    *("-fno-signed-char", "-ffp-contract=off", "-relaxed-aliasing", "-fno-finite-loops"),
    *("-nostdsysteminc", "-nobuiltininc", "-fno-jump-tables", "-disable-llvm-verifier"),
    *("-discard-value-names", "-disable-free", "-ferror-limit", "5"),
    # Each call keeps a place of its own, so that a fault can name its line.
    *("-fno-optimize-sibling-calls", "-debug-info-kind=line-tables-only", "-dwarf-version=4"),
    *("-fdebug-compilation-dir=.", f"-fdebug-prefix-map={headers.INCLUDE}=include"),
    # What the vendor's -Wall -Werror rejects, as far as clang agrees with GCC.
    *(f"-Werror={name}" for name in ("misleading-indentation", "sign-compare", "return-type")),
    *("-Werror=uninitialized", "-Wno-c++11-narrowing", "-Wno-vla-cxx-extension"),
    "-Wno-unknown-attributes",
    *("-isystem", str(headers.INCLUDE), "-isystem", "generated"),
)
# Generated kernels need little of the standard library, and build several times faster without it.
_FREESTANDING = ("-std=gnu++17", "-O1", "-isystem", str(headers.INCLUDE / "std"))
# The vendor's C++17 has extensions that are C++20's, and its -O2 drops unused code when it links.
_HOSTED = (
    *("-std=gnu++20", "-O2", "-DTTC_HOSTED", "-D_GNU_SOURCE", "-fsized-deallocation"),
    *("-ffunction-sections", "-fdata-sections", "-fconstexpr-steps=16777216"),
    *(f"-D_LIBCPP_HAS_{name}=0" for name in ("THREADS", "LOCALIZATION", "WIDE_CHARACTERS")),
    *("-D_LIBCPP_ABI_VERSION=1", "-D_LIBCPP_ABI_NAMESPACE=__1", "-D_LIBCPP_HAS_MUSL_LIBC=1"),
    *("-D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE", "-D_LIBCPP_PSTL_BACKEND_SERIAL"),
    "-D_LIBCPP_ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
)
_LIBRARIES = (
    "libcxx/include",
    "include",
    "libc/include/riscv32-linux-musl",
    "libc/include/generic-musl",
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
def _library_dirs() -> tuple[Path, ...]:
    return tuple(Path(_zig()).parent / "lib" / name for name in _LIBRARIES)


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
    .formats {_engine.DATA_BASE} + SIZEOF(.data) : {{ *(.formats*) }}
    .init_array : {{ KEEP(*(.init_array*)) }}
    /DISCARD/ : {{ *(.comment .eh_frame .debug_frame) }}
}}
"""


@functools.cache
def _fingerprint() -> str:
    """Everything but the source that decides a binary."""
    files = sorted(path for path in headers.INCLUDE.rglob("*") if path.is_file())
    flags = " ".join(_COMPILE + _FREESTANDING + _HOSTED + _LINK).replace(str(headers.INCLUDE), "")
    texts: list[str | bytes] = [*map(Path.read_bytes, files), *headers.generated().values()]
    return cache.key_of(flags, str(Path(_zig()).stat().st_size), _linker_script(), *texts)


@functools.cache
def _card_preamble(card: Card) -> str:
    def letters(values: Sequence[int]) -> str:
        return '"' + "".join(f"\\{value:o}" for value in values) + '"'

    macros = {
        f"ARCH_{card.arch.upper()}": 1,
        "NUM_DRAM_BANKS": card.dram_banks,
        "NUM_CIRCULAR_BUFFERS": card.circular_buffers,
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
    """Where the user's own headers are."""
    hosted: bool = False
    """Whether it has the whole standard library, as a kernel that a person wrote does."""


def is_foreign(header: str) -> bool:
    """Whether `header` is not one of the kernel API's."""
    own = (folder / header for folder in (headers.INCLUDE, *_library_dirs()))
    known = header in headers.generated() or any(map(os.path.isfile, own))
    return not known or os.path.isabs(header)


def unit(
    card: Card,
    role: Role,
    source: str,
    macros: str = "",
    name: str = "",
    include_dirs: tuple[Path, ...] = (),
    hosted: bool = False,
) -> Unit:
    """Errors and faults give lines of `source`, in the file `name`."""
    # As on the vendor's stack, a data-movement kernel has its API without asking for it.
    implied = "ttc/kernel.h" if role == "compute" else "api/dataflow/dataflow_api.h"
    quoted = re.sub(r'["\\]', r"\\\g<0>", name or f"{role}.cpp")
    preamble = macros + _card_preamble(card) + _ROLE_PREAMBLES[role]
    text = f'{preamble}#include "{implied}"\n#line 1 "{quoted}"\n{source}\n'
    return Unit(text, include_dirs, hosted)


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
    keys = {unit: _key(unit, unit.text) for unit in units}
    binaries = {unit: cache.get(key) for unit, key in keys.items() if not unit.include_dirs}
    if missing := [unit for unit in keys if not binaries.get(unit)]:
        try:
            with tempfile.TemporaryDirectory(prefix="ttc-") as scratch:
                binaries |= _build_in(Path(scratch), missing)
        except OSError as error:
            raise UnsupportedError(f"kernels cannot be built here: {error}") from None
    return [binaries[unit] or b"" for unit in units]


def _key(unit: Unit, text: str | bytes) -> str:
    return cache.key_of(_fingerprint(), text, str(unit.hosted), *map(str, unit.include_dirs))


def _command(unit: Unit) -> list[str]:
    system = [part for path in _library_dirs() for part in ("-isystem", str(path))]
    mode = [*_HOSTED, *system] if unit.hosted else _FREESTANDING
    return [*_COMPILE, *mode, *(f"-I{path}" for path in unit.include_dirs)]


def _build_in(folder: Path, units: Sequence[Unit]) -> dict[Unit, bytes]:
    generated = headers.generated()
    any_header = any(unit.include_dirs or unit.hosted for unit in units)
    for header in generated if any_header else headers.included_by("".join(u.text for u in units)):
        path = folder / "generated" / header
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(generated[header])
    (folder / "kernel.ld").write_text(_linker_script())
    keys = {unit: _key(unit, unit.text) for unit in units}
    # A file's name ends up in its binary, so it must not depend on the other files.
    stems = {unit: key[:16] for unit, key in keys.items()}
    for unit, stem in stems.items():
        (folder / f"{stem}.cpp").write_text(unit.text, encoding="utf-8", errors="replace")
    # The user's headers can change, so such a unit is known by its text with them in it.
    open_ended = [unit for unit in units if unit.include_dirs]
    expand = [[*_command(u), "-E", f"{stems[u]}.cpp", "-o", f"{stems[u]}.ii"] for u in open_ended]
    _run(folder, expand, "compile")
    keys |= {unit: _key(unit, (folder / f"{stems[unit]}.ii").read_bytes()) for unit in open_ended}
    binaries = {unit: cached for unit in open_ended if (cached := cache.get(keys[unit]))}
    missing = [unit for unit in units if unit not in binaries]
    batches: dict[tuple[str, ...], list[str]] = {}
    library = _precompile(folder) if any(unit.hosted for unit in missing) else ()
    for unit in missing:
        command = (*_command(unit), *(library if unit.hosted else ()))
        batches.setdefault(command, []).append(f"{stems[unit]}.cpp")
    compiles = [
        [*command, "-emit-obj", *sources[job :: _jobs()]]
        for command, sources in batches.items()
        for job in range(min(_jobs(), len(sources)))
    ]
    _run(folder, compiles, "compile")
    links = [
        [*_LINK, *(["--gc-sections"] if u.hosted else []), f"{stems[u]}.o", "-o", stems[u]]
        for u in missing
    ]
    _run(folder, links, "link")
    for unit in missing:
        binaries[unit] = (folder / stems[unit]).read_bytes()
        cache.put(keys[unit], binaries[unit])
    return binaries


def _precompile(folder: Path) -> tuple[str, ...]:
    """The flags that give a unit the standard library, which would take it a second to read."""
    source, path = headers.INCLUDE / "ttc/library.h", folder / "library.pch"
    key = cache.key_of(_fingerprint(), str(source), _zig())
    if cached := cache.get(key):
        path.write_bytes(cached)
    else:
        command = [*_command(Unit("", hosted=True)), "-emit-pch", "-fno-pch-timestamp"]
        _run(folder, [[*command, "-x", "c++-header", str(source), "-o", path.name]], "compile")
        cache.put(key, path.read_bytes())
    return ("-include-pch", path.name)


def _jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_JOBS)


def _run(folder: Path, commands: Sequence[list[str]], verb: str) -> None:
    """As many at once as there are cores. None outlives this call."""
    for first in range(0, len(commands), _jobs()):
        with ExitStack() as stack:
            processes = []
            for command in commands[first : first + _jobs()]:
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
