"""Chooses a collective's routing, links and packet size, with the simulator's constants."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ttc.compiler.collectives import routes
from ttc.compiler.collectives.routes import Move, Routing
from ttc.hardware.systems import HEADER_BYTES, PAYLOAD_BYTES, SCATTER_CHUNKS, System

_LEAST_PACKET_BYTES = 512


class Plan(NamedTuple):
    routing: Routing
    links: int
    packet_bytes: int
    pages: int
    """Of a piece."""
    page_bytes: int
    overlaps: bool = False
    """Whether its workers keep to the last row of cores."""
    scatters: bool = False
    """Whether a packet is of consecutive pages, each of which goes to another bank."""
    kernel_ns: float = 0
    """As estimated, for chips that start together."""
    greeting_ns: float = 0
    """The part of that in which the chips tell each other that they have started."""
    sending_ns: float = 0
    """And the part that follows."""


class _Phase(NamedTuple):
    hops: int
    loads: set[tuple[float, ...]]
    """The pieces that a chip sends, takes in, forwards and keeps, by the links of one direction."""


def ranked(
    system: System, moves: tuple[Move, ...], pages: int, page_bytes: int, overlaps: bool = False
) -> list[Plan]:
    """The fastest first. One that needs a chip from outside the groups comes after the rest."""
    found, members = [], routes.members(moves)
    for routing in routes.routings(system):
        sends = routes.sends(system, moves, routing)
        has_relays = any(send.chip not in members for send in sends)
        phases = list(_phases(system, sends, routing))
        lanes = 2 * len({send.direction // 2 for send in sends})
        most = min(
            system.links, system.card.grid[0] // lanes if overlaps and lanes else system.links
        )
        for packet_bytes, scatters in _packet_sizes(system, pages, page_bytes):
            for links in range(1, most + 1):
                plan = Plan(routing, links, packet_bytes, pages, page_bytes, overlaps, scatters)
                found.append((has_relays, _timed(system, plan, phases)))
    return [plan for _, plan in sorted(found, key=lambda each: (each[0], each[1].kernel_ns))]


def packets(system: System, plan: Plan) -> int:
    """Of a piece. Its pages in one bank follow each other there, so a packet may take several."""
    banks = 1 if plan.scatters else system.card.dram_banks
    rows = (-(-(plan.pages - bank) // banks) for bank in range(banks))
    return sum(-(-count * plan.page_bytes // plan.packet_bytes) for count in rows)


def _packet_sizes(system: System, pages: int, page_bytes: int) -> Iterator[tuple[int, bool]]:
    """Those that cut a bank's bytes evenly. Small ones spread over links, and wait less a hop."""
    alignment = system.card.dram_alignment
    in_bank = -(-pages // system.card.dram_banks) * page_bytes
    count = -(-in_bank // PAYLOAD_BYTES)
    while True:
        yield (size := -(-in_bank // (count * alignment)) * alignment), False
        if size < 2 * _LEAST_PACKET_BYTES:
            break
        count *= 2
    most = min(SCATTER_CHUNKS, PAYLOAD_BYTES // page_bytes, pages)
    yield from ((chunks * page_bytes, True) for chunks in range(2, most + 1))


def _phases(system: System, sends: tuple[routes.Send, ...], routing: Routing) -> Iterator[_Phase]:
    for phase in sorted({send.phase for send in sends}):
        flows = Counter[tuple[int, int, range]]()
        sent, taken, forwarded, kept = counts = [Counter[tuple[int, int]]() for _ in range(4)]
        for send in sends:
            if send.phase == phase:
                parts = routing.parts if send.part is None else 1
                flows[send.chip, send.direction, send.hops] += parts
        for (chip, direction, hops), parts in flows.items():
            path = (chip, *system.along(chip, direction))
            for hop in range(hops[-1]):
                sent[path[hop], direction] += parts
                taken[path[hop + 1], direction ^ 1] += parts
                forwarded[path[hop + 1], direction ^ 1] += parts * (hop + 1 < hops[-1])
                kept[path[hop + 1], direction ^ 1] += parts * (hop + 1 in hops)
        loads = {tuple(each[end] / routing.parts for each in counts) for end in sent | taken}
        yield _Phase(max(hops[-1] for *_, hops in flows), loads)


def _timed(system: System, plan: Plan, phases: list[_Phase]) -> Plan:
    fabric, timing, cycle = system.fabric, system.card.timing, 1 / system.card.clock_ghz
    count, parts = packets(system, plan), plan.routing.parts
    mean_bytes = plan.pages * plan.page_bytes / count + HEADER_BYTES
    wire, noc = mean_bytes / fabric.payload_gb_per_s, mean_bytes / timing.link_bytes * cycle
    round_trip = (sum(system.card.floor_plan.size) * timing.hop + timing.write_latency) * cycle
    each = -(-count // (plan.links * parts)) * parts

    def busy(sent: float, taken: float, forwarded: float, kept: float) -> float:
        sending = sent * each * fabric.send_ns
        taking = (taken * fabric.receive_ns + forwarded * fabric.forward_ns) * each
        taking += kept * each * (plan.pages / count - 1) * fabric.chunk_ns * plan.scatters
        router = sending + taking if fabric.shares_processor else max(sending, taking)
        return max(sent * each * wire, router)

    greeting = max((phase.hops for phase in phases), default=0) * fabric.hop_ns + round_trip
    sending = 0.0
    for phase in phases:
        sending += max(busy(*load) for load in phase.loads) + 3 * round_trip
        sending += phase.hops * (fabric.hop_ns + wire + noc) + noc - wire
    total = timing.kernel_start * cycle + fabric.connect_ns + greeting + sending
    total += plan.links * len(system.directions) * 2 * timing.dispatch_list_ns
    return plan._replace(kernel_ns=total, greeting_ns=greeting, sending_ns=sending)
