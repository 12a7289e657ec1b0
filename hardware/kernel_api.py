"""The Metalium kernel API of ttnn 0.81.1, as far as ttc knows it.

This one table feeds the ops of the `tile`, `noc` and `cb` dialects, the C++ printer, the kernel
headers and the engine's call numbers.
"""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["cb", "dst", "int"]
Thread = Literal["unpack", "math", "pack"]


@dataclass(frozen=True)
class Call:
    name: str
    dialect: Literal["tile", "noc", "cb"]
    header: str
    params: tuple[Kind, ...]
    """What each argument is: a circular buffer, a DST slot, or any other number."""
    returns: str | None = None
    """The C++ type of the result."""
    threads: tuple[Thread, ...] = ()
    """The threads of a compute kernel that take part in the call."""
    init: str | None = None
    """For an SFPU function, the call that must have been the SFPU's last init."""
    init_takes_template: bool = False
    code_bytes: int = 0
    """What each use adds to the kernel's binaries under the vendor's compiler."""


CALLS: dict[str, Call] = {}
