"""The kernels of collectives, and the programs of one that has a launch of its own."""

from collections.abc import Mapping, Sequence
from importlib import resources

from ttc.compiler.collectives import routes
from ttc.compiler.collectives.cost_model import Plan
from ttc.compiler.collectives.routes import Move
from ttc.compiler.collectives.workers import Core, Workers
from ttc.hardware.cards import Card
from ttc.hardware.systems import System
from ttc.runtime import limits, toolchain
from ttc.runtime.errors import OutOfMemoryError
from ttc.runtime.program import (
    Arguments,
    ChipProgram,
    CircularBuffer,
    Cores,
    Kernel,
    MeshProgram,
    PlacedBuffer,
    PlacedKernel,
    Program,
    Role,
    Semaphore,
)

_HEADERS = 8  # for packets, as many as a Wormhole's writer has
_BATCHES = 3
_INCLUDES: dict[Role, list[str]] = {
    "reader": ["api/dataflow/dataflow_api.h"],
    "writer": [
        "api/dataflow/dataflow_api.h",
        *(f"tt_metal/fabric/hw/inc/linear/{each}.h" for each in ("addrgen_api", "api")),
    ],
}


def buffer_for(plans: Sequence[Plan], name: str, l1_bytes: int | None) -> CircularBuffer:
    """A page is a batch of packets. As floats, a launch that is only timed need not move them."""
    packet_bytes = max(plan.packet_bytes for plan in plans)
    room = _HEADERS * _BATCHES if l1_bytes is None else l1_bytes // packet_bytes
    if not room:
        raise OutOfMemoryError(
            f"{name} needs {packet_bytes:,} bytes of each core's L1, but {l1_bytes:,} are left"
        )
    batches = min(_BATCHES, room)
    size = min(_HEADERS, room // batches) * packet_bytes
    return CircularBuffer(0, "packets", "bfloat16", size, batches)


def _with_packets(plans: Sequence[Plan], buffer: CircularBuffer) -> str:
    """A function that calls another with the `Packets` of the collective of a number."""
    lines = ["template <class F> FORCE_INLINE void with_packets(uint32_t collective, F f) {"]
    numbers: dict[str, list[int]] = {}
    for number, plan in enumerate(plans):
        batch = min(_HEADERS, buffer.page_bytes // plan.packet_bytes)
        sizes = plan.pages, plan.page_bytes, plan.packet_bytes, int(plan.scatters), batch
        numbers.setdefault(", ".join(map(str, sizes)), []).append(number)
    for arguments, own in numbers.items():
        is_one = " || ".join(f"collective == {number}" for number in own)
        lines.append(f"    if ({is_one}) f(Packets<{arguments}>{{}});")
    return "\n".join([*lines, "}", ""])


def build(
    card: Card,
    plans: Sequence[Plan],
    buffer: CircularBuffer,
    constants: Mapping[str, int],
    mains: Mapping[Role, Sequence[str]],
) -> list[Kernel]:
    """The reader and the writer. `mains` names the files in which each ends."""
    columns, rows = card.grid
    values = {"GRID_COLUMNS": columns, "GRID_ROWS": rows, "HEADERS": _HEADERS, **constants}
    folder, texts = resources.files(__package__), []
    for role, names in mains.items():
        lines = [limits.heading(role), *(f'#include "{header}"' for header in _INCLUDES[role]), ""]
        lines += [f"constexpr uint32_t {name} = {value};" for name, value in values.items()]
        shared, *own = (folder.joinpath(f"{n}.h").read_text() for n in ("packets", *names))
        texts.append((role, "\n".join([*lines, "", shared, _with_packets(plans, buffer), *own])))
    binaries = toolchain.build_generated(card, texts)
    return [Kernel(*text, binary) for text, binary in zip(texts, binaries, strict=True)]


def _reader_args(workers: Workers, chip: int, core: Core) -> tuple[int, ...]:
    words = [*workers.reads(chip, core), workers.senders(chip, core)]
    if workers.phases > 1:
        words += [*workers.handover(chip, core), *workers.reads(chip, core, 1)]
        words.append(workers.senders(chip, core, 1))
    return tuple(words)


def writer_args(words: Sequence[int], is_connected: bool) -> tuple[int, ...]:
    """They start with the place of the connection's own, which follow them."""
    return 1 + len(words) if is_connected else 0, *words


def mesh_program(
    system: System,
    moves: tuple[Move, ...],
    plan: Plan,
    name: str,
    sources: tuple[str, ...] = (),
    l1_bytes: int | None = None,
) -> MeshProgram:
    workers, buffer = Workers(system, moves, plan), buffer_for([plan], name, l1_bytes)
    constants = {"ARGS": 2, "PHASES": workers.phases}
    mains: dict[Role, list[str]] = {"reader": ["fetch", "reader"], "writer": ["send", "writer"]}
    reader, writer = build(system.card, [plan], buffer, constants, mains)
    (columns, rows), members, chips = system.card.grid, routes.members(moves), []
    for chip in sorted(workers.workers):
        cores = Cores.of(sorted(workers.workers[chip], key=lambda core: core[::-1]))
        links = workers.connections(chip)
        reading = tuple(_reader_args(workers, chip, core) for core in cores)
        writing = tuple(writer_args(workers.writes(chip, core), core in links) for core in cores)
        program = Program(
            name,
            (PlacedKernel(reader, cores, reading), PlacedKernel(writer, cores, writing)),
            (PlacedBuffer((buffer,), cores),),
            (Semaphore(0, cores),) if workers.phases > 1 else (),
            (Arguments("noc_x", columns), Arguments("noc_y", rows), Arguments("addresses")),
            sources=sources,
        )
        peers, is_relay = tuple(sorted(workers.peers(chip))), chip not in members
        chips.append(ChipProgram(chip, program, tuple(links.values()), peers, is_relay))
    scratch = (workers.scratch_pages, plan.page_bytes) if workers.scratch_pages else None
    return MeshProgram(name, tuple(chips), scratch)
