"""Turns what the engine stopped on into a message that names cores, kernels and source lines."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from ttc.runtime import binary
from ttc.runtime.errors import DeviceFaultError
from ttc.runtime.program import Kernel, Program

Site = tuple[int, int, int, int, str]
"""A core's x and y, the index of a kernel, an address in it, and a message."""

_MOST_CORES = 4
_MOST_PLACES = 12


def _place(kernel: Kernel, pc: int) -> tuple[str, str]:
    """The file and line, and that line's text if it is the kernel's own."""
    found = binary.source_line(kernel.binary, pc)
    if found is None:
        return f"address {pc:#x}", ""
    name, line = found
    lines = kernel.source.splitlines()
    in_header = re.search(r"\.(h|hpp|inc)$", name) or not 0 < line <= len(lines)
    return f"{PurePath(name).name}:{line}", "" if in_header else lines[line - 1].strip()


def _cores(cores: list[str]) -> str:
    more = f" and {len(cores) - _MOST_CORES} more" if len(cores) > _MOST_CORES else ""
    return f"core{'s' * (len(cores) > 1)} {', '.join(cores[:_MOST_CORES])}{more}"


def fault_error(program: Program, title: str, sites: Sequence[Site]) -> DeviceFaultError:
    heading = f"{program.name} faults" + (f": {title}" if title else "")
    return DeviceFaultError(_describe(program, heading, sites))


def hazard_text(program: Program, sites: Sequence[Site]) -> str:
    return _describe(program, f"{program.name} has a hazard", sites)


def _describe(program: Program, heading: str, sites: Sequence[Site]) -> str:
    groups: dict[tuple[int, int, str], list[str]] = {}
    for x, y, index, pc, message in sites:
        groups.setdefault((index, pc, message), []).append(f"({x}, {y})")
    lines = [heading]
    for (index, pc, message), cores in list(groups.items())[:_MOST_PLACES]:
        kernel = program.kernels[index].kernel
        place, text = _place(kernel, pc)
        lines.append(f"  {_cores(cores)}, {kernel.role} kernel, {place}: {message}")
        if text:
            lines.append(f"      {text}")
    if len(groups) > _MOST_PLACES:
        lines.append(f"  and {len(groups) - _MOST_PLACES} more places")
    return "\n".join(lines)
