"""The kernel headers that the table of the API gives: those of the SFPU.

A hand-written header of the same name comes first on the path, and extends one by `#include_next`.
"""

import functools
import re
from collections import defaultdict
from pathlib import Path

from ttc.hardware.kernel_api import CALLS, FROM_PACK, Call
from ttc.runtime import _engine

INCLUDE = Path(__file__).parent / "include"
"""The headers that are written by hand."""

_PREAMBLE = '#pragma once\n#include "ttc/sfpu.h"\n'


# The engine gets a call's options in one word. These have bits of their own; the rest get a byte.
_FLAGS = {
    "approximate": ("uint32_t(approximate)", _engine.APPROXIMATE, 1),
    "wide": ("uint32_t(!bool(wide))", _engine.NARROW, 1),
    "faces": ("ttc::face_set(faces)", _engine.FACES, 3),
}
_NOT_OPTIONS = ("any_", "steps", "factor")


def _names(parameters: str) -> list[str]:
    return [part.split()[1] for part in parameters.split(",") if part]


def _options(call: Call) -> dict[str, tuple[str, int, int]]:
    """Each option's value in C++, its lowest bit, and its largest value."""
    names = [name for name in _names(call.template) if not name.startswith(_NOT_OPTIONS)]
    plain = [name for name in names if name not in _FLAGS]
    flags = [name for name in names + _names(call.trailing) if name in _FLAGS]
    return {name: _FLAGS[name] for name in flags} | {
        name: (f"uint32_t({name})", 1 << 8 * position, 255) for position, name in enumerate(plain)
    }


def shared_options(call: Call) -> int:
    """The bits of the options in which an SFPU function must agree with its init."""
    if call.init is None:
        return 0
    own, init = _options(call), _options(CALLS[call.init])
    return sum(bit * most for _, bit, most in set(own.values()) & set(init.values()))


def _declaration(call: Call) -> str:
    options = [f"{value} * {bit}" for value, bit, _ in _options(call).values()] + ["TTC_OPTIONS"]
    if call.name == "recip_tile":
        options.append(f"ttc::recip_options(any_mode, {_engine.APPROXIMATE})")
    elif call.init and "approximate" not in call.template:
        options.append(f"APPROX * {_engine.APPROXIMATE}")
    options.append(f"ttc::is_wormhole * {_engine.WORMHOLE}")
    names = [f"a{position}" for position in range(len(call.params))]
    params = [f"uint32_t {name}" for name in names]
    if call.trailing:
        params.append(call.trailing)
    if call.name == "fill_tile":
        params[1], names[1] = "float a1", "__builtin_bit_cast(uint32_t, a1)"
    names += [f"uint32_t({name})" for name in _names(call.trailing) if name not in _FLAGS]
    body = f"native_{call.name}({', '.join([' | '.join(options), *names])});"
    if call.init is None and names:
        body += f" ttc::sfpu_constants({', '.join(names)});"
    elif call.name == "exp_tile_init":
        body += " if (approximate) ttc::set_exp_factor<factor>();"
    before = "faces = ttc::faces_after<steps>(faces); " if call.name == "exp_tile" else ""
    template = f"template <{call.template}> " if call.template else ""

    def wrapper(name: str, thread: str = "") -> str:
        head = f"{template}TTC_INLINE void {name}({', '.join(params)})"
        return f"{head} {{ {before}{thread}{body} }}\n"

    native = ", ".join(["uint32_t"] * (1 + len(names)))
    text = f"void native_{call.name}({native}) TTC_NATIVE({call.name});\n{wrapper(call.name)}"
    if call.name in FROM_PACK:
        text += wrapper(FROM_PACK[call.name], "ttc::sfpu_from_pack(); ")
    return text if call.has_op else _hosted(text)


def _hosted(text: str) -> str:
    """Keeps `text` from generated kernels, which must build quickly."""
    return f"#ifdef TTC_HOSTED\n{text}#endif\n"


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
