"""Loads a kernel's ELF file into the engine, and finds the source line of an address."""

import functools
import io
import struct
from dataclasses import dataclass

from ttc.hardware import costs
from ttc.hardware.cards import Card
from ttc.hardware.code_sizes import CODE_BYTES
from ttc.hardware.kernel_api import CALLS, MATH_FUNCTIONS
from ttc.runtime import _engine, headers
from ttc.runtime.errors import InvalidInputError

_MAGIC = b"\x7fELF\x01\x01"
_RISCV = 243
_NO_BITS = 8
_THREADS = ("unpack", "math", "pack")
_MOST_BYTES = 2**24


@dataclass(frozen=True)
class Routine:
    """What the engine must know of a call, beyond what it does."""

    name: str
    issue: float
    cycles: tuple[float, ...] = (costs.COPY_CYCLES_PER_BYTE,) * 4
    estimated: tuple[bool, ...] = (True,) * 4
    threads: int = 0
    sfpu: bool = False
    init: str = ""
    init_mask: int = 0
    slots: int = 0


@dataclass(frozen=True)
class Binary:
    image: _engine.Image
    code_bytes: int
    """What the kernel would take of a core's room for code, were it built by the vendor."""
    static_bytes: int


@functools.lru_cache(maxsize=4096)
def _routine(card: Card, name: str) -> Routine:
    issue, call = costs.issue_cycles(card, name), CALLS.get(name)
    if call is None:
        return Routine(name, issue)
    variants = [
        costs.unit_cost(card, name, dst32, approximate)
        for approximate in (False, True)
        for dst32 in (False, True)
    ]
    return Routine(
        name,
        issue,
        cycles=tuple(cost.cycles for cost in variants),
        estimated=tuple(cost.estimated for cost in variants),
        threads=sum(1 << _THREADS.index(thread) for thread in call.threads),
        sfpu=call.sfpu,
        init=call.init or "",
        init_mask=headers.shared_options(call),
        slots=call.params.count("dst"),
    )


def _name(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode()


def _sections(elf: bytes) -> dict[str, tuple[int, bytes]]:
    """The address and contents of each. pyelftools would take longer than most launches do."""
    if not elf.startswith(_MAGIC) or struct.unpack_from("<H", elf, 18) != (_RISCV,):
        raise ValueError("it is not a 32-bit RISC-V ELF file")
    table, _, entry_bytes, count, names_at = struct.unpack_from("<I10sHHH", elf, 32)
    rows = [struct.unpack_from("<6I", elf, table + i * entry_bytes) for i in range(count)]
    if sum(size for *_, size in rows) > len(elf) + _MOST_BYTES:
        raise ValueError("its static data is far larger than a core's memory")
    contents = [
        bytes(size) if kind == _NO_BITS else elf[at : at + size] for _, kind, _, _, at, size in rows
    ]
    return {
        _name(contents[names_at], row[0]): (row[3], content)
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
        sections.get(name, (0, b""))[1] for name in (".text", ".data", ".formats", ".init_array")
    )
    if constructors:
        raise ValueError("a global needs a constructor, which a kernel cannot run")
    routines = {
        address: _routine(card, _name(sections[".strtab"][1], name))
        for name, address, _ in struct.iter_unpack("<II8s", sections[".symtab"][1])
        if _engine.TRAP_BASE <= address < _engine.CODE_BASE
    }
    (entry,) = struct.unpack_from("<I", elf, 24)
    image = _engine.Image(code, statics + formats, entry, routines)
    calls = zip((routine.name for routine in routines.values()), image.call_sites, strict=True)
    return Binary(image, len(code) + len(statics) + _vendor_bytes(dict(calls)), len(statics))


def _vendor_bytes(call_sites: dict[str, int]) -> int:
    """Our binary holds only a jump for each call, where the vendor's has the call's code."""
    # libm is built on soft float.
    for mode, suffix in (("sf", "f"), ("df", "")):
        if any(name + suffix in call_sites for name in MATH_FUNCTIONS):
            call_sites |= {f"__{op}{mode}3": 1 for op in ("add", "sub", "mul", "div")}
    sizes = ((*CODE_BYTES.get(name, (0, 0)), sites) for name, sites in call_sites.items())
    return sum(first + further * max(0, sites - 1) for first, further, sites in sizes)


def source_line(elf: bytes, pc: int) -> tuple[str, int] | None:
    from elftools.elf.elffile import ELFFile

    try:
        dwarf = ELFFile(io.BytesIO(elf)).get_dwarf_info()
        found = None
        for unit in dwarf.iter_CUs():
            if (program := dwarf.line_program_for_CU(unit)) is None:
                continue
            states = [entry.state for entry in program.get_entries() if entry.state]
            for state in states:
                # Line 0 marks code that several lines share: the last line before it stands in.
                if state.line and state.address <= pc and not state.end_sequence:
                    found = program["file_entry"][state.file - 1].name.decode(), state.line
    except Exception:  # The binary may come from anywhere, and its fault must still be reported.
        return None
    return found
