"""Measures the static data and the stack that libgcc, libc and libm bring into a kernel.

    python benchmarks/library_sizes.py SFPI/compiler/bin/riscv-tt-elf-g++

rewrites hardware/library_sizes.py. Each routine is linked alone. As in a kernel, the linker takes
whole objects and collects no unused section.
"""

import functools
import io
import re
import subprocess
import sys
import tempfile
import textwrap
from collections import defaultdict
from pathlib import Path

from code_sizes import HARDWARE, Binary
from elftools.elf.elffile import ELFFile
from stepping import callees, signed

from ttc.hardware.kernel_api import LIBRARY

CPUS = {"blackhole": "tt-bh", "wormhole": "tt-wh"}
MEMBER = re.compile(r"^(\S+\.a)\((\S+)\)", re.M)
DATA = re.compile(r"\.s?(rodata|data|bss)")
OWN_ERRNO = ("-Wl,--defsym=__errno=0", "-Wl,--trace-symbol=__errno")
ADD_TO_SP = 0x10113
TEXT = '''"""What the routines of libgcc, libc and libm bring into a kernel, by architecture.

Written by benchmarks/library_sizes.py, from SFPI 7.87.
"""

# fmt: off
DATA_BYTES = {{
{data}}}
"""Static data, and the routines that share it."""

STACK_BYTES = {{
{stack}}}
"""The deepest stack, and the routines that need it."""

ERRNO_BYTES = {errno}
"""The static data and the code of libc's `__errno`, which comes with stdio and malloc."""

SETS_ERRNO = (
{setters}
)
'''


def link(compiler, cpu, folder, name, *flags):
    """The archive and name of each object that is linked, and whether `__errno` is called."""
    command = [compiler, f"-mcpu={cpu}", "-nostartfiles", f"-Wl,-u,{name},-e,{name},-Map=map"]
    done = subprocess.run(
        [*command, *flags, "-lm", "-o", "elf"], cwd=folder, capture_output=True, check=True
    )
    members = MEMBER.findall((folder / "map").read_text())
    return members, b"reference to __errno" in done.stdout + done.stderr


@functools.cache
def sizes_of(compiler, archive, member):
    """An object's static data and code. The linker may yet merge equal constants."""
    command = [compiler.removesuffix("g++") + "ar", "p", archive, member]
    elf = ELFFile(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    data = sum(s["sh_size"] for s in elf.iter_sections() if DATA.match(s.name))
    code = sum(s["sh_size"] for s in elf.iter_sections() if s.name.startswith(".text"))
    return data + -data % 8, code


def stack_bytes(binary, start, callers=()):
    if start in callers or start not in binary.size:
        return 0
    load, size = binary.stepper.load, binary.size[start]
    words = [load(pc) for pc in range(start, start + size, 4)]
    frames = [-signed(word >> 20, 12) for word in words if word & 0xFFFFF == ADD_TO_SP]
    below = (stack_bytes(binary, to, (*callers, start)) for to in set(callees(load, start, size)))
    return max([0, *frames]) + max(below, default=0)


def quoted(names, indent):
    lines = textwrap.wrap(" ".join(sorted(names)), 76)
    return " " * indent + f' "\n{" " * indent}'.join(f'"{line}' for line in lines) + '"'


def table(arch, rows):
    lines = "".join(f"        ({size:4},{quoted(names, 15)[14:]}),\n" for size, names in rows)
    return f'    "{arch}": (\n{lines}    ),\n'


def main():
    compiler, data, stack, errno, setters = sys.argv[1], "", "", {}, set()
    for arch, cpu in CPUS.items():
        users, depths = defaultdict(list), defaultdict(list)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            members, _ = link(compiler, cpu, folder, "__errno")
            sizes = [sizes_of(compiler, *member) for member in members]
            errno[arch] = tuple(map(sum, zip(*sizes, strict=True)))
            for name in LIBRARY:
                members, sets_errno = link(compiler, cpu, folder, name, *OWN_ERRNO)
                for member in members:
                    users[member].append(name)
                binary = Binary(folder / "elf")
                depths[stack_bytes(binary, binary.address[name])].append(name)
                setters |= {name} if sets_errno else set()
        shared = defaultdict(int)
        for member, names in users.items():
            shared[tuple(names)] += sizes_of(compiler, *member)[0]
        data += table(arch, sorted((size, names) for names, size in shared.items() if size))
        stack += table(arch, sorted(row for row in depths.items() if row[0]))
    errno = repr(errno).replace("'", '"')
    text = TEXT.format(data=data, stack=stack, errno=errno, setters=quoted(setters, 4))
    (HARDWARE / "library_sizes.py").write_text(text)


if __name__ == "__main__":
    main()
