"""Loads a kernel's ELF file into the engine, and finds the source line of an address."""

import functools
import io
import struct
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ttc.hardware import costs
from ttc.hardware.cards import Card
from ttc.hardware.code_sizes import CODE_BYTES
from ttc.hardware.kernel_api import CALLS, MATH_FUNCTIONS
from ttc.hardware.library_sizes import DATA_BYTES, ERRNO_BYTES, SETS_ERRNO, STACK_BYTES
from ttc.runtime import _engine, headers
from ttc.runtime.errors import InvalidInputError

_MAGIC = b"\x7fELF\x01\x01"
_RISCV = 243
_NO_BITS = 8
_ADD_TO_SP = 0x10113
_THREADS = ("unpack", "math", "pack")
# By MM_STAGGER_TYPE: the first block is delayed, or every one, or every twentieth.
_STAGGER_PERIODS = {1: 2**32 - 1, 2: 1, 3: 20}
# A binary may come from anywhere. These are far above what fits a core, and bound the work on it.
_MOST_SECTIONS = 64
_MOST_SECTION_BYTES = 2**20
_MOST_ROUTINES = 1024
_MOST_NAME_BYTES = 256


@dataclass(frozen=True)
class Routine:
    """What the engine must know of a call, beyond what it does."""

    name: str
    issue: float
    code_bytes: int
    cycles: tuple[float, ...] = (costs.COPY_CYCLES_PER_BYTE,) * 4
    estimated: tuple[bool, ...] = (True,) * 4
    threads: int = 0
    sfpu: bool = False
    init: str = ""
    init_mask: int = 0
    slots: int = 0


@dataclass(frozen=True)
class Binary:
    """The sizes are those that the kernel would have, were it built by the vendor."""

    image: _engine.Image
    code_bytes: int
    """What it takes of a core's room for code, and so what a launch sends."""
    text_bytes: int
    """Its instructions alone."""
    static_bytes: int
    """With that of the library routines that it calls."""
    stack_bytes: int
    """If its own calls nest one deep, as those of a generated kernel do."""


@functools.lru_cache(maxsize=4096)
def _routine(card: Card, name: str) -> Routine:
    like = costs.COSTED_AS.get(name, name)
    issue, call = costs.issue_cycles(card, like), CALLS.get(like)
    if call is None:
        return Routine(name, issue, costs.fetched_bytes(like))
    variants = [
        costs.unit_cost(card, like, dst32, approximate)
        for approximate in (False, True)
        for dst32 in (False, True)
    ]
    return Routine(
        name,
        issue,
        costs.fetched_bytes(like),
        cycles=tuple(cost.cycles for cost in variants),
        estimated=tuple(cost.estimated for cost in variants),
        threads=sum(1 << _THREADS.index(thread) for thread in call.threads),
        sfpu=call.sfpu,
        init=call.init or "",
        init_mask=headers.shared_options(call),
        slots=call.params.count("dst"),
    )


def printable(text: str) -> str:
    """Text from a binary, made safe for a terminal."""
    return "".join(letter if letter.isprintable() or letter == "\t" else "?" for letter in text)


def _name(table: bytes, offset: int) -> str:
    name, end, _ = table[offset : offset + _MOST_NAME_BYTES].partition(b"\0")
    if not end:
        raise ValueError("a name is too long, or lies outside its table")
    return printable(name.decode())


def _sections(elf: bytes) -> dict[str, bytes]:
    """The contents of each. pyelftools would take longer than most launches do."""
    if not elf.startswith(_MAGIC) or struct.unpack_from("<H", elf, 18) != (_RISCV,):
        raise ValueError("it is not a 32-bit RISC-V ELF file")
    table, _, entry_bytes, count, names_at = struct.unpack_from("<I10sHHH", elf, 32)
    if count > _MOST_SECTIONS:
        raise ValueError(f"it has {count} sections, but the most is {_MOST_SECTIONS}")
    rows = [struct.unpack_from("<6I", elf, table + i * entry_bytes) for i in range(count)]
    if any(size > _MOST_SECTION_BYTES for *_, size in rows):
        raise ValueError("its code or static data is far larger than a core's room for it")
    contents = [
        bytes(size) if kind == _NO_BITS else elf[at : at + size] for _, kind, _, _, at, size in rows
    ]
    return {
        _name(contents[names_at], row[0]): content
        for row, content in zip(rows, contents, strict=True)
    }


@functools.lru_cache(maxsize=1024)
def load(card: Card, elf: bytes) -> Binary:
    try:
        return _load(card, elf)
    except (ValueError, LookupError, struct.error) as error:
        raise InvalidInputError(f"a kernel's binary cannot be loaded: {error}") from None


def _load(card: Card, elf: bytes) -> Binary:
    sections = _sections(elf)
    code, statics, formats, constructors = (
        sections.get(name, b"") for name in (".text", ".data", ".formats", ".init_array")
    )
    if constructors:
        raise ValueError("a global needs a constructor, which a kernel cannot run")
    symbols, names = list(struct.iter_unpack("<II8s", sections[".symtab"])), sections[".strtab"]
    routines = {
        address: _routine(card, _name(names, name))
        for name, address, _ in symbols
        if _engine.TRAP_BASE <= address < _engine.CODE_BASE
    }
    if len(routines) > _MOST_ROUTINES:
        raise ValueError(f"it calls {len(routines)} routines, which is more than there are")
    (entry,) = struct.unpack_from("<I", elf, 24)
    image = _engine.Image(code, statics + formats, entry, routines)
    _set_precautions(
        card,
        image,
        {
            _name(names, name): value
            for name, value, _ in symbols
            if names.startswith(b"ttc_MM_", name)
        },
    )
    calls = dict(zip((r.name for r in routines.values()), image.call_sites, strict=True))
    text = len(code) + _vendor_bytes(calls)
    has_errno = any(names.startswith(b"__errno\0", name) for name, _, _ in symbols)
    links_errno = not has_errno and not calls.keys().isdisjoint(SETS_ERRNO.split())
    errno_data, errno_code = ERRNO_BYTES[card.arch] if links_errno else (0, 0)
    return Binary(
        image,
        code_bytes=text + len(statics),
        text_bytes=text + errno_code,
        static_bytes=len(statics) + errno_data + sum(_shares(DATA_BYTES[card.arch], calls)),
        stack_bytes=sum(_frames(code)[-2:]) + max([0, *_shares(STACK_BYTES[card.arch], calls)]),
    )


def _set_precautions(card: Card, image: _engine.Image, settings: dict[str, int]) -> None:
    """`settings` are the symbols of ttc/power.h."""
    image.matmul_phase = costs.matmul_phase(card.timing, settings.get("ttc_MM_THROTTLE", 0))
    image.stagger_period = _STAGGER_PERIODS.get(settings.get("ttc_MM_STAGGER_TYPE", 0), 0)
    image.stagger_cycles = settings.get("ttc_MM_STAGGER_VALUE", 0)


def _shares(table: Iterable[tuple[int, str]], calls: dict[str, int]) -> list[int]:
    return [size for size, names in table if not calls.keys().isdisjoint(names.split())]


def _frames(code: bytes) -> list[int]:
    """The stack frame of each function, from small to large."""
    words = np.frombuffer(code, "<i4", len(code) // 4)
    steps = words[words & 0xFFFFF == _ADD_TO_SP] >> 20
    return sorted(-int(step) for step in steps if step < 0)


def _vendor_bytes(call_sites: dict[str, int]) -> int:
    """Our binary holds only a jump for each call, where the vendor's has the call's code."""
    # libm is built on soft float.
    for mode, suffix in (("sf", "f"), ("df", "")):
        if any(name + suffix in call_sites for name in MATH_FUNCTIONS):
            call_sites = call_sites | {f"__{op}{mode}3": 1 for op in ("add", "sub", "mul", "div")}
    sizes = ((*CODE_BYTES.get(name, (0, 0)), sites) for name, sites in call_sites.items())
    return sum(first + further * max(0, sites - 1) for first, further, sites in sizes)


@functools.lru_cache(maxsize=8)
def _lines(elf: bytes) -> list[tuple[int, str, int]]:
    """The address, file and line of each row of the line table.

    Nothing else of the debug information is read, nor a table of DWARF 5: in those, a few bytes
    can ask for endless work.
    """
    from elftools.dwarf.lineprogram import LineProgram
    from elftools.dwarf.structs import DWARFStructs

    try:
        table = _sections(elf)[".debug_line"]
        length, version = struct.unpack_from("<IH", table)
        if version != 4 or length > len(table):
            return []
        structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=4)
        stream = io.BytesIO(table)
        header = structs.Dwarf_lineprog_header.parse_stream(stream)
        program = LineProgram(header, stream, structs, stream.tell(), 4 + length)
        files = [printable(file.name[-_MOST_NAME_BYTES:].decode()) for file in header["file_entry"]]
        states = (entry.state for entry in program.get_entries())
        # Line 0 marks code that several lines share: the last line before it stands in.
        return [
            (state.address, files[state.file - 1], state.line)
            for state in states
            if state and 0 < state.line < 2**32 and not state.end_sequence
        ]
    except Exception:  # However damaged the table is, the kernel's fault must still be reported.
        return []


def source_line(elf: bytes, pc: int) -> tuple[str, int] | None:
    rows = reversed(_lines(elf))
    return next(((file, line) for address, file, line in rows if address <= pc), None)
