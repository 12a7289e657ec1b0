"""What the experiments share."""

import functools
import hashlib
from dataclasses import replace

from ttc.hardware.cards import CARDS
from ttc.hardware.formats import FORMATS
from ttc.runtime import toolchain
from ttc.runtime.program import CircularBuffer, Cores, Kernel, PlacedBuffer, PlacedKernel
from ttc.runtime.simulator import Simulator

DTYPES = {"bf16": "bfloat16", "bfp8_b": "bfloat8_b", "bfp4_b": "bfloat4_b", "f32": "float32"}
DTYPES["uint32"] = "float32"  # only the size matters
# What the host adds to an op that it times alone: twice the time in bf16, less the time in f32.
HOST_NS = 35_000


def digest(row):
    return hashlib.sha256(",".join(row.values()).encode()).digest()


def card_of(target, grid):
    """Some runs were held to fewer cores, and some are of a p150 that still had 13 columns."""
    card = CARDS[target]
    if grid[0] > card.grid[0]:
        places = card.floor_plan.tensix_x[: grid[0]]
        plan = replace(card.floor_plan, worker_x=places, translated_x=places)
        card = replace(card, floor_plan=plan)
    return replace(card, grid=grid)


@functools.lru_cache(maxsize=8)
def device_of(target, timing, columns=0):
    least, rows = CARDS[target].grid
    card = card_of(target, (max(least, columns), rows))
    # The vendor's kernels share memory between buffers where ours do not, so ours get more.
    return Simulator(replace(card, timing=timing, l1_bytes=3 * 2**20, code_bytes=2**20))


def rectangle(columns, rows, x=0, y=0):
    """Column by column, as Metalium lists the cores of a range."""
    return tuple((x + i, y + j) for i in range(columns) for j in range(rows))


_binary = functools.cache(lambda unit: toolchain.build([unit])[0])


def kernel(device, role, body, cores, args=None, noc=None, headers=(), config=None, **constants):
    """`args` gives the arguments of a core. `constants` are known when the kernel is built."""
    source = "".join(f'#include "api/compute/{header}.h"\n' for header in headers)
    source += "".join(f"constexpr uint32_t {k} = {int(v)};\n" for k, v in constants.items())
    source += f"#define ARG get_arg_val<uint32_t>\nvoid kernel_main() {{\n{body}\n}}\n"
    macros = "" if noc is None else f"#define NOC_INDEX {noc}\n"
    built = Kernel(role, source, _binary(toolchain.unit(device.card, role, source, macros)))
    placed = PlacedKernel(
        built, Cores.of(cores), tuple(tuple(args(core)) for core in cores) if args else ()
    )
    return replace(placed, config=config) if config else placed


def buffer(index, dtype, pages, cores, page_bytes=None):
    name = DTYPES[dtype]
    view = CircularBuffer(index, "", name, page_bytes or FORMATS[name].tile_bytes, pages)
    return PlacedBuffer((view,), Cores.of(cores))


def tile_bytes(dtype):
    return FORMATS[DTYPES[dtype]].tile_bytes
