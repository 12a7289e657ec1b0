"""The kernel headers that the table of the API gives: those of the SFPU."""

import functools
import re
from collections import defaultdict
from pathlib import Path

from ttc.hardware.kernel_api import CALLS, Call
from ttc.runtime import _engine

INCLUDE = Path(__file__).parent / "include"
"""The headers that are written by hand."""

_PREAMBLE = '#pragma once\n#include "api/compute/common.h"\n'


def _template_names(call: Call) -> list[str]:
    return [part.split()[1] for part in call.template.split(",") if part]


def _shift_of(call: Call) -> dict[str, int]:
    """Where each template argument lies in the word of options that the engine gets."""
    names = [name for name in _template_names(call) if name != "approximate"]
    return {name: 8 * position for position, name in enumerate(names)}


def shared_options(call: Call) -> int:
    """The bits of that word in which an SFPU function must agree with its init."""
    if call.init is None:
        return 0
    init = CALLS[call.init]
    mask = sum(255 << shift for shift in _shift_of(init).values())
    return mask | (_engine.APPROXIMATE if "approximate" in _template_names(init) else 0)


def _declaration(call: Call) -> str:
    options = [f"uint32_t({name}) << {shift}" for name, shift in _shift_of(call).items()]
    if "approximate" in _template_names(call):
        options.append(f"(approximate ? {_engine.APPROXIMATE} : 0)")
    options.append("TTC_OPTIONS")
    names = [f"a{position}" for position in range(len(call.params))]
    params = [f"uint32_t {name}" for name in names]
    if call.name == "fill_tile":
        params[1], names[1] = "float a1", "__builtin_bit_cast(uint32_t, a1)"
    template = f"template <{call.template}> " if call.template else ""
    native = ", ".join(["uint32_t"] * (1 + len(names)))
    arguments = ", ".join([" | ".join(options), *names])
    return (
        f"void native_{call.name}({native}) TTC_NATIVE({call.name});\n"
        f"{template}TTC_INLINE void {call.name}({', '.join(params)}) "
        f"{{ native_{call.name}({arguments}); }}\n"
    )


@functools.cache
def generated() -> dict[str, str]:
    """The text of each header, by the path that includes it."""
    bodies: dict[str, str] = defaultdict(str)
    for call in CALLS.values():
        if call.sfpu:
            bodies[call.header] += _declaration(call)
    options = (
        f"#undef TTC_OPTIONS\n#ifdef INP_FLOAT32\n#define TTC_OPTIONS {_engine.PRECISE_INPUT}\n"
        "#else\n#define TTC_OPTIONS 0\n#endif\n"
    )
    return {
        header: f"{_PREAMBLE}{options}namespace ckernel {{\n{body}}}\n"
        for header, body in bodies.items()
    }


def included_by(source: str) -> set[str]:
    return set(re.findall(r"api/compute/[\w/]+\.h", source)) & generated().keys()
