"""The rows of ethernet.csv. Each experiment gives predicted and measured nanoseconds."""

import functools
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from calibration.bench import buffer, tile_bytes
from ttc.compiler.collectives import collective_program
from ttc.hardware.systems import SYSTEMS
from ttc.runtime import toolchain
from ttc.runtime.mesh_simulator import MeshSimulator
from ttc.runtime.program import (
    Arguments,
    ChipProgram,
    Connection,
    Cores,
    Kernel,
    MeshProgram,
    PlacedKernel,
    Program,
)

_KINDS = ("write", "write_and_inc", "scatter_write")
# A core's arguments end in its routes, each a first hop and a range, and then its connection.
_COMMON = """
#include "tt_metal/fabric/hw/inc/linear/api.h"
using namespace tt::tt_fabric;
using namespace linear::experimental;
#define ARG get_arg_val<uint32_t>
#define WORD(address) reinterpret_cast<volatile uint32_t*>(address)
void kernel_main() {
    const uint32_t kind = ARG(0), bytes = ARG(1), routes = ARG(7), l1 = get_write_ptr(0);
    const uint32_t started = get_common_arg_val<uint32_t>(1), landing = l1 + 8192, sum = l1 + 16368;
    const uint64_t same = get_noc_addr(0), opposite = get_noc_addr(ARG(2), ARG(3), 0);
    size_t at = 8 + 2 * routes;
    WorkerToFabricEdmSender link{};
    if (routes) {
        link = WorkerToFabricEdmSender::build_from_args<ProgrammableCoreType::TENSIX>(at);
        link.open();
    }
    auto* header = PacketHeaderPool::allocate_header();
    auto send = [&](uint64_t core, uint32_t first, uint32_t range, bool flush) {
        uint64_t to = core + landing, halves[] = {to, to + bytes / 2};
        uint16_t half = bytes / 2;
        if (kind == 0)
            fabric_multicast_noc_unicast_write(&link, header, l1, bytes, {to}, first, range);
        else if (kind == 1)
            fabric_multicast_noc_fused_unicast_with_atomic_inc(
                &link, header, l1, bytes, {to, core + sum, 1, flush}, first, range);
        else
            fabric_multicast_noc_scatter_write(
                &link, header, l1, bytes, {halves, &half, 2}, first, range);
    };
    auto signal = [&](uint64_t word, uint32_t route) {
        fabric_multicast_noc_unicast_atomic_inc(
            &link, header, {word, 1, true}, ARG(8 + 2 * route), ARG(9 + 2 * route));
        noc_async_writes_flushed();
    };
    auto await = [](uint32_t word, uint32_t value) {
        noc_semaphore_wait(WORD(word), value);
        noc_semaphore_set(WORD(word), 0);
    };
    *WORD(l1 + bytes - 4) = 1;
    *WORD(landing + bytes - 4) = *WORD(sum) = 0;
    if (routes) signal(opposite + started, 0);
    await(started, ARG(4));
"""
# The first route greets. The others take turns, and each ends in a signal.
_STREAM = """
    for (uint32_t i = 0; i < ARG(5); i++)
        for (uint32_t route = 1; route < routes; route++) {
            send(same, ARG(8 + 2 * route), ARG(9 + 2 * route), true);
            noc_async_writes_flushed();
        }
    for (uint32_t route = 1; route < routes; route++) signal(same + started + 16, route);
    await(started + 16, ARG(6));
    if (routes) link.close();
}
"""
# As in the vendor's test, the responder's time from seeing a packet to sending one is taken off.
_PING = """
    const uint32_t hops = ARG(8), watched = kind ? sum : landing + bytes - 4;
    if (ARG(5)) noc_semaphore_wait(WORD(watched), 1);
    const uint32_t start = get_timestamp_32b();
    send(opposite, hops, 1, false);
    if (!ARG(5)) noc_semaphore_wait(WORD(watched), 1);
    *WORD(get_common_arg_val<uint32_t>(0)) = get_timestamp_32b() - start;
    noc_async_writes_flushed();
    link.close();
}
"""


def fabric_of(row):
    """The target whose constants a row's system has."""
    is_p150 = row["arch"] == "blackhole" and row["system"] != "p300"
    return "quietbox" if is_p150 else row["system"]


def _mesh(row, fabrics):
    """The vendor's Blackhole Galaxy and LoudBox are no targets, so they are made of p150s."""
    system = replace(
        SYSTEMS[fabric_of(row)],
        fabric=fabrics[fabric_of(row)],
    )
    if (row["arch"], row["system"]) == ("blackhole", "galaxy"):
        slower = replace(system.fabric, gb_per_s=25)
        system = replace(system, shape=(8, 4), links=2, fabric=slower, is_torus=True)
    elif row["system"] == "p150x8":
        system = replace(system, shape=(2, 4))
    if row["set"] == "collective":
        system = replace(system, links=2)  # as the vendor's models take
    return _simulator(system)


_simulator = functools.lru_cache(maxsize=1)(MeshSimulator)


@functools.cache
def _kernel(card, body):
    source = _COMMON + body
    return Kernel("writer", source, toolchain.build_kernels(card, [("writer", source)])[0])


def _line(system, ring):
    """Its chips, and the direction in which they follow each other."""
    line = max(system.lines, key=lambda line: len(line.chips))
    length = len(line.chips) if ring else max(system.shape)
    return line.chips[:length], 2 * line.axis


def _launch(mesh, row, body, workers):
    """`workers` has three arguments and the routes, by chip, direction and link."""
    system, by_chip = mesh.system, defaultdict(dict)

    def core(direction, link):
        x, _ = system.router(system.channel(direction, link))
        return system.card.floor_plan.worker_x.index(x), direction // 2 + link // 2 * 2

    for (chip, direction, link), (words, routes) in workers.items():
        opposite = mesh.chips[0].noc_coordinates(*core(direction ^ 1, link))
        kind = _KINDS.index(row["op"]) if row["op"] in _KINDS else 0
        args = (kind, int(row["bytes"]), *opposite, *words, len(routes), *sum(routes, ()))
        at = core(direction, link)
        held = routes and Connection(0, at, system.neighbours(chip)[direction], link)
        by_chip[chip][at] = args, held
    parts = []
    for chip, own in by_chip.items():
        args, held = zip(*own.values(), strict=True)
        kernels = (PlacedKernel(_kernel(system.card, body), Cores.of(own), args),)
        buffers = (buffer(0, "bf16", 8, own),)
        program = Program("test", kernels, buffers, arguments=(Arguments("addresses"),))
        parts.append(ChipProgram(chip, program, tuple(filter(None, held))))
    times = {chip: mesh.chips[chip].allocate_l1(system.card.grid, 64) for chip in by_chip}
    report = mesh.launch(MeshProgram("test", tuple(parts)), {c: [t] for c, t in times.items()})
    return report, times, core


def _one_way(mesh, row, hops):
    chips, way = _line(mesh.system, ring=True)
    ends = ((chips[0], way), (chips[hops], way ^ 1))
    workers = {(*end, 0): ((1, n, 0), [(hops, 1)]) for n, end in enumerate(ends)}
    _, times, core = _launch(mesh, row, _PING, workers)
    card, cycles = mesh.system.card, []
    for chip, direction in ends:
        x, y = core(direction, 0)
        cycles.append(int(mesh.chips[chip].download(times[chip])[y * card.grid[0] + x, 0]))
    return (cycles[0] - cycles[1]) / 2 / card.clock_ghz


def latency(row, fabrics):
    mesh = _mesh(row, fabrics)
    if row["op"] == "extra_hop":
        return (_one_way(mesh, row, 3) - _one_way(mesh, row, 1)) / 2, float(row["time_ns"])
    return _one_way(mesh, row, 1), float(row["time_ns"])


def _routes(pattern, place, reach, backward):
    """Of the chip at `place` in its line, which has `reach` chips in this direction."""
    half = (reach + 1 - backward) // 2
    if pattern.startswith(("SingleSender", "Unidir")) and (place or backward):
        return []
    if pattern.startswith("Neighbor"):
        return [(1, 1)]
    if pattern.startswith("SingleSender"):
        return [(hop + 1, 1) for hop in range(reach)]
    if pattern == "FullRingUnicast":
        return [(reach, 1)]
    return [(1, half if pattern == "HalfRingMulticast" else reach)]


def bandwidth(row, fabrics):
    """A packet's time on the busiest link. What two lengths of run share is taken off."""
    mesh, is_ring = _mesh(row, fabrics), row["topology"] == "ring"
    chips, way = _line(mesh.system, is_ring)
    routes, senders, reaches = {}, Counter(), {}
    for place, chip in enumerate(chips):
        for back in (0, 1):
            beyond = [c for c in mesh.system.along(chip, way + back, is_ring) if c in chips]
            own = _routes(row["pattern"], place, len(beyond), back) if beyond else []
            routes[chip, way + back] = [(1, len(beyond)), *own] if beyond else []
            reaches[chip, way + back] = len(beyond)
            senders.update((c, way + back) for at, n in own for c in beyond[at - 1 :][:n])
    points = []
    for count in (40, 120):
        workers = {
            (*end, link): ((reaches[end], count, senders[end]), own)
            for end, own in routes.items()
            for link in range(int(row["links"]))
        }
        report, *_ = _launch(mesh, row, _STREAM, workers)
        ns = max(each.kernel_ns for each in report.chips.values())
        points.append((max(link.packets for link in report.links), ns))
    packets, ns = np.subtract(*points)
    return ns / packets, int(row["bytes"]) / float(row["gb_per_s"])


def collective(row, fabrics):
    """ttc's own kernels stand in for TT-NN's. A reduce-scatter's sums are left out."""
    mesh, chips, page_bytes = _mesh(row, fabrics), int(row["chips"]), tile_bytes(row["dtype"])
    kind, pages = row["op"].replace("reduce_scatter", "all_to_all"), int(row["bytes"]) // page_bytes
    group = range(chips)
    program = collective_program(mesh.system, kind, [group], pages // chips, page_bytes, kind)
    source, output = (mesh.allocate(group, pages, page_bytes) for _ in range(2))
    report = mesh.launch(program, {c: (source[c], output[c]) for c in source}, timing_only=True)
    return max(each.kernel_ns for each in report.chips.values()), float(row["time_ns"])
