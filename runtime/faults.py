"""Turns what the engine stopped on into a message that names cores, kernels and source lines."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from ttc.runtime import binary
from ttc.runtime.errors import DeviceFaultError
from ttc.runtime.lines import line_at
from ttc.runtime.program import Kernel, Program

Site = tuple[int, int, int, int, str, int]
"""A core's x and y, the index of a kernel, an address in it, a message, and the chip."""

_MOST_CORES = 4
_MOST_PLACES = 12


def _place(kernel: Kernel, pc: int) -> tuple[str, str]:
    """The file and line, and that line's text if it is the kernel's own."""
    if origin := line_at(kernel, pc):
        return binary.printable(f"{origin.file}:{origin.number}"), origin.text
    found = binary.source_line(kernel.binary, pc)
    if found is None:
        return f"address {pc:#x}", ""
    name, line = found
    lines = kernel.source.splitlines()
    in_header = re.search(r"\.(h|hpp|inc)$", name) or not 0 < line <= len(lines)
    return f"{PurePath(name).name}:{line}", "" if in_header else lines[line - 1].strip()


def _cores(cores: list[str]) -> str:
    more = f" and {len(cores) - _MOST_CORES} more" if len(cores) > _MOST_CORES else ""
    return f"core{'s' if len(cores) > 1 else ''} {', '.join(cores[:_MOST_CORES])}{more}"


def _heading(name: str, title: str) -> str:
    return f"{name} faults" + (f": {title}" if title else "")


def fault_error(program: Program, title: str, sites: Sequence[Site]) -> DeviceFaultError:
    return DeviceFaultError("\n".join([_heading(program.name, title), *_lines(program, sites)]))


def mesh_fault_error(
    name: str, programs: Mapping[int, Program], title: str, sites: Sequence[Site]
) -> DeviceFaultError:
    """Chips of which the same is said are listed together."""
    chips: dict[tuple[str, ...], list[str]] = {}
    for chip in dict.fromkeys(site[-1] for site in sites):
        own = tuple(_lines(programs[chip], [site for site in sites if site[-1] == chip]))
        chips.setdefault(own, []).append(str(chip))
    lines = [_heading(name, title)]
    for own, numbers in list(chips.items())[:_MOST_PLACES]:
        lines += [f"  chip{'s' if len(numbers) > 1 else ''} {', '.join(numbers)}"]
        lines += [f"  {line}" for line in own]
    if rest := [number for numbers in list(chips.values())[_MOST_PLACES:] for number in numbers]:
        lines.append(f"  and chips {', '.join(rest)}")
    return DeviceFaultError("\n".join(lines))


def hazard_text(program: Program, sites: Sequence[Site]) -> str:
    return "\n".join([f"{program.name} has a hazard", *_lines(program, sites)])


def _lines(program: Program, sites: Sequence[Site]) -> list[str]:
    groups: dict[tuple[int, int, str], list[str]] = {}
    for x, y, index, pc, message, _ in sites:
        groups.setdefault((index, pc, message), []).append(f"({x}, {y})")
    lines = []
    for (index, pc, message), cores in list(groups.items())[:_MOST_PLACES]:
        kernel = program.kernels[index].kernel
        place, text = _place(kernel, pc)
        lines.append(f"  {_cores(cores)}, {kernel.role} kernel, {place}: {message}")
        if text:
            lines.append(f"      {text}")
    if len(groups) > _MOST_PLACES:
        lines.append(f"  and {len(groups) - _MOST_PLACES} more places")
    return lines
