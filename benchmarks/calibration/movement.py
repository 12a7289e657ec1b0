"""The rows of noc.csv, dram.csv and dispatch.csv. Each function gives predicted and measured."""

import random
import re
from collections import defaultdict

import numpy as np

from calibration.bench import buffer, device_of, kernel, rectangle
from ttc.hardware import costs
from ttc.hardware.cards import CARDS
from ttc.runtime.program import Cores, Program, Semaphore

# As in the vendor's suite, one timed loop issues every transfer and ends in one barrier.
_TIMED = """
uint32_t l1 = get_write_ptr(0);
auto times = reinterpret_cast<volatile uint32_t*>(ARG(0));
uint32_t peers = ARG(1);
{before}
uint32_t start = get_timestamp_32b();
{loop}
READS ? noc_async_read_barrier() : noc_async_write_barrier();
times[1] = get_timestamp_32b();
times[0] = start;
"""
_MOVE = "READS ? noc_async_read({0}, l1, bytes) : noc_async_write(l1, {0}, bytes);"
_UNICAST = f"""
for (uint32_t peer = 0; peer < peers; peer++) {{
    uint32_t place = ARG(2 + peer), x = place >> 16, y = place & 0xFFFF;
    for (uint32_t i = 0; i < count; i++) {_MOVE.format("get_noc_addr(x, y, l1 + 65536)")}
}}"""
_MULTICAST = """
for (uint32_t i = 0; i < count; i++) {
    bool linked = LINKED && i + 1 < count;
    if (LOOPBACK) noc_async_write_multicast_loopback_src(l1, all, bytes, peers, linked);
    else noc_async_write_multicast(l1, all, bytes, peers, linked);
}"""
_CORNERS = "uint64_t all = get_noc_multicast_addr(ARG(2), ARG(3), ARG(4), ARG(5), l1 + 65536);"
_PAGES = f"""
for (uint32_t i = 0; i < count; i++) {{
    {_MOVE.format("INTERLEAVED ? pages.get_noc_addr(first + i) : only")}
}}"""
# The suite's cores meet first: each counts itself in on one core, and polls it over the NoC.
_MEET = """
InterleavedAddrGen<true> pages{ARG(2), bytes};
uint32_t first = ARG(3), own = get_semaphore(1);
uint64_t only = pages.get_noc_addr(first);
uint64_t counter = get_noc_addr(ARG(4), ARG(5), get_semaphore(0));
if (peers > 1) {
    noc_semaphore_inc(counter, 1);
    noc_async_atomic_barrier();
    do {
        noc_async_read(counter, own, 4);
        noc_async_read_barrier();
    } while (*reinterpret_cast<volatile uint32_t*>(own) < peers);
}"""


def _suite_device(row, timings):
    return device_of("n150" if row["arch"] == "wormhole" else "p100", timings[row["arch"]])


def _timed(device, row, issuers, args, before, loop, buffers=(), **constants):
    """When each issuer started and ended."""
    times, everywhere = device.allocate_l1(device.card.grid, 16), rectangle(*device.card.grid)
    reads = row["direction"] == "read"
    placed = kernel(
        device,
        "reader" if reads else "writer",
        _TIMED.format(before=before, loop=loop),
        issuers,
        lambda core: [times.buffer_address(), *args(core)],
        noc=int(row["noc"] or not reads),
        READS=reads,
        **constants,
    )
    semaphores = tuple(Semaphore(id, Cores.of(everywhere)) for id in (0, 1))
    launch = Program("timed", (placed,), (buffer(0, "bf16", 64, everywhere),), semaphores)
    device.launch(launch, buffers, timing_only=True)
    rows = device.download(times).astype(float)
    return rows[[y * device.card.grid[0] + x for x, y in issuers], :2].T


def _placement(row, grid):
    """The issuers and their peers."""
    pattern, multicast = row["pattern"], row["mechanism"] != "unicast"
    numbers = [int(number) for number in re.findall(r"\d+", row["placement"])]
    if pattern.startswith("all_"):
        return rectangle(*numbers), rectangle(*numbers)
    if numbers:
        issuer, rest = tuple(numbers[:2]), numbers[2:]
        issuers, peers = (issuer,), rectangle(*rest) if len(rest) == 4 else (tuple(rest),)
    else:
        # Without loopback, the senders are in the next row or column.
        beside = int(multicast and row["loopback"] != "True")
        size, shift = (
            ((grid[0], 1), (0, beside)) if "row" in pattern else ((1, grid[1]), (beside, 0))
        )
        issuers, peers = rectangle(*size, *shift), rectangle(*size)
        if not pattern.startswith("one_"):
            return issuers, peers
    return issuers[:1], tuple(peer for peer in peers if multicast or peer != issuers[0])


def noc(row, timings):
    device = _suite_device(row, timings)
    issuers, peers = _placement(row, device.card.grid)
    assert (len(issuers), len(peers)) == (int(row["issuing_cores"]), int(row["peer_cores"]))
    unicast = row["mechanism"] == "unicast"
    places = [device.noc_coordinates(*peer) for peer in peers]
    args = [len(peers), *([x << 16 | y for x, y in places] if unicast else places[0] + places[-1])]
    starts, ends = _timed(
        device,
        row,
        issuers,
        lambda core: args,
        *(("", _UNICAST) if unicast else (_CORNERS, _MULTICAST)),
        count=row["transactions_per_peer"],
        bytes=row["bytes_per_transaction"],
        LINKED="linked" in row["mechanism"],
        LOOPBACK=row["loopback"] == "True",
    )
    return np.median(ends - starts), float(row["cycles"])


def _route(plan, source, target, noc):
    place, links = list(source), []
    for axis in (1, 0) if noc else (0, 1):
        while place[axis] != target[axis]:
            links.append((*place, axis))
            place[axis] = (place[axis] + (-1 if noc else 1)) % plan.size[axis]
    return links


def _careful_placement(card, count, banks, noc, reads):
    """For each stream in turn, the free worker whose route meets the fewest other banks' data."""
    plan, users, chosen = card.floor_plan, defaultdict(set), []
    for bank in (index % banks for index in range(count)):
        routes = {}
        for x, y in set(rectangle(*card.grid)) - set(chosen):
            ends = plan.banks[bank][noc], (plan.worker_x[x], plan.worker_y[y])
            routes[x, y] = _route(plan, *(ends if reads else ends[::-1]), noc)
        options = (
            (sum(len(users[link] - {bank}) for link in links), len(links), core)
            for core, links in routes.items()
        )
        chosen.append(min(options)[2])
        for link in routes[chosen[-1]]:
            users[link].add(bank)
    return chosen


def dram(row, timings):
    if row["set"] != "vendor_dm_suite":
        return _streams(row, timings)
    device, count = _suite_device(row, timings), int(row["cores"])
    sides = re.findall(r"\d+", row["placement"])
    cores = rectangle(*map(int, sides) if sides else device.card.grid)[:count]
    transactions, size = int(row["transactions_per_core"]), int(row["bytes_per_transaction"])
    pages = device.allocate(transactions + count, size)
    head, origin = [count, pages.buffer_address()], device.noc_coordinates(0, 0)
    starts, ends = _timed(
        device,
        row,
        cores,
        lambda core: [*head, cores.index(core), *origin],
        _MEET,
        _PAGES,
        [pages],
        count=transactions,
        bytes=size,
        INTERLEAVED=row["layout"] == "interleaved",
    )
    return ends.max() - starts.min(), float(row["cycles"])


def _streams(row, timings):
    """Each core moves a mebibyte to or from one bank."""
    count, banks = int(row["cores"]), int(row["banks"])
    target = "n150" if row["arch"] == "wormhole" else "p150"
    device = device_of(target, timings[row["arch"]], 12 if count > 110 else 0)
    card, size = device.card, int(row["bytes_per_transaction"] or 8192)
    reads, durations = row["direction"] == "read", []
    pages = device.allocate(banks, size)
    for seed in range(5 if "random" in row["placement"] and banks > 1 else 1):
        cores = sorted(rectangle(*card.grid), key=lambda core: core[::-1])
        if "random" in row["placement"]:
            random.Random(seed).shuffle(cores)
        elif row["placement"]:
            cores = _careful_placement(card, count, banks, int(row["noc"]), reads)
        head, sizes = [1, pages.buffer_address()], {"count": 2**20 // size, "bytes": size}
        args = {core: [*head, index % banks, 0, 0] for index, core in enumerate(cores[:count])}
        starts, ends = _timed(
            device, row, list(args), args.get, _MEET, _PAGES, [pages], INTERLEAVED=0, **sizes
        )
        durations.append(ends.max() - starts.min())
    measured = row["cycles"] or count * 2**20 / float(row["gb_per_s"]) * card.clock_ghz
    return np.median(durations), float(measured)


def dispatch(row, timings):
    """Empty kernels, padded to a size, on one or on all five processors of each core."""
    case, timing = row["case"], timings[row["arch"]]
    card = CARDS["n150" if row["arch"] == "wormhole" else "p150"]
    processors = 1 if "brisc" in case else 5
    cores = card.grid[0] * card.grid[1] if "all_cores" in case else 1
    args = int(match[1]) if (match := re.search(r"(\d+)_rta", case)) else 0
    lists, code_bytes = 3 * cores if args else 0, processors * int(row["kernel_bytes"])
    kernel_ns = timing.kernel_start / card.clock_ghz
    groups = int(match[1]) if (match := re.search(r"cb_(\d+)g", case)) else 1
    gap = costs.dispatch_ns(timing, kernel_ns, [code_bytes], lists, lists * args, groups)
    return kernel_ns + gap, float(row["ns_per_program"])
