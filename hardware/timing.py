"""The constants of the timing model. Times are in cycles and rates in bytes a cycle.

Each names its source. docs/timing.md describes the model and the measurements.

ISA       tenstorrent/tt-isa-documentation for Wormhole; Blackhole is taken to be the same
MEASURED  read directly from published measurements of cards
FITTED    chosen to match half of those measurements, with benchmarks/calibrate.py
ESTIMATE  nothing is published
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Timing:
    """The defaults are Blackhole's."""

    # The RISC-V cores. Any other instruction takes one cycle.
    l1_load: float = 8  # ISA
    l1_store: float = 5  # ISA: from one store to the next
    coalesces_stores: bool = True  # ISA: neighbours in 16 bytes go as one, on Blackhole alone
    mispredict: float = 4  # ISA, for each architecture
    # ISA: Wormhole's instruction caches, where 0 is the reader's RAM. ESTIMATE: Blackhole's.
    reader_cache_bytes: int = 2048
    math_cache_bytes: int = 2048
    cache_bytes: int = 2048
    fetch_byte: float = 0.09  # FITTED: each byte that misses. A prefetcher hides most of the wait
    multiply: float = 2  # ISA
    divide: float = 20  # ISA: from 6 to 33
    kernel_start: float = 270  # FITTED: the firmware's work before `kernel_main`
    read_issue: float = 18  # FITTED: a packet of a NoC read, apart from making its address
    write_issue: float = 15.5  # FITTED
    buffer_call: float = 7  # FITTED: a circular buffer, semaphore, barrier or DST call
    tile_call: float = 8  # FITTED: handing a tile operation to its unit
    # ESTIMATE: how much of a compute kernel's own code each thread runs. The rest is another's.
    thread_share: float = 0.5

    # The NoCs.
    link_bytes: float = 62.5  # MEASURED
    hop: float = 9  # ISA
    read_latency: float = 45  # FITTED: of a round trip, apart from its hops
    write_latency: float = 35  # FITTED
    packet_least: float = 10  # FITTED: what even a small packet takes of the node at each end
    read_queue: float = 24  # FITTED: a processor's requests that may be waiting to be served
    read_repeat: float = 35.5  # MEASURED: the least between two reads of the same core's L1
    write_queue: float = 2  # ESTIMATE: its packets that may be waiting to leave
    router_buffer: float = 16  # FITTED: how much of a packet's wait each router takes up
    # FITTED: what a blocked packet costs the links behind it, in its own lengths. The data of a
    # read can pass on a second virtual channel, and a write cannot.
    read_blocking: float = 1.2
    write_blocking: float = 1.1
    dram_write_blocking: float = 2.2
    multicast_hop: float = 16  # FITTED: reserving the tree, for each hop of its depth
    multicast_backoff: float = 0.8  # FITTED: the first pause after a failed reservation, in those
    multicast_slowdown: float = 1.1  # FITTED: a multicast packet's length over a unicast one's

    # Each DRAM bank.
    dram_bytes: float = 47.1  # MEASURED
    dram_request: float = 16.4  # MEASURED, in tt-metal issue 55898: the least that a packet takes
    dram_read_latency: float = 190  # FITTED
    dram_write_latency: float = 30  # FITTED
    dram_turnaround: float = 14.4  # FITTED: between a read and a write
    dram_queue: float = 240  # FITTED: the backlog of writes that it takes before it blocks the NoC

    # The compute threads.
    unpack_bytes: float = 115  # FITTED: one unpacker
    unpack_joint_bytes: float = 107  # FITTED: both together
    unpack_paired_bytes: float = 72  # FITTED: both face by face, for elementwise arithmetic
    unpack_overhead: float = 4  # ESTIMATE
    # The tiles of a block's shorter side that stay in the registers, by llk_unpack_AB_matmul.h.
    held_tiles: int = 1
    # FITTED: a phase of a tile product. Its peak is 16, which no published long run reaches.
    matmul_phase: float = 18
    # The share of that peak which each level of MM_THROTTLE leaves, by llk_math_matmul.h.
    throttled_shares: tuple[float, ...] = (1, 0.73, 0.67, 0.5, 0.4, 0.33)
    elementwise_phase: float = 25  # FITTED, on Blackhole; the unit's peak is 8
    math_overhead: float = 4  # ESTIMATE
    transpose_dest: float = 100  # ESTIMATE
    pack_bytes: float = 87  # FITTED
    pack_overhead: float = 8  # ESTIMATE
    pack_accumulate: float = 1.3  # FITTED: how much longer it takes to add to what L1 holds
    # FITTED, on Blackhole, which alone has measurements. Rows move slower than tiles do, and the
    # packer is given a new address for each row of a block.
    tilize_bytes: float = 35
    untilize_bytes: float = 34
    untilize_row: float = 10.8
    dst_clear: float = 16  # ESTIMATE
    # FITTED: for each instruction of an init or a reconfig. The first part overlaps the unit's last
    # operation, and the second waits for it to end.
    setting_issue: float = 0.6
    setting_cycles_per_instruction: float = 0.4

    # Dispatch, in nanoseconds. MEASURED, by tt-metal's pgm_dispatch benchmark.
    dispatch_ns: float = 2110  # the least gap between two launches, less `kernel_start`
    dispatch_setup_ns: float = 2500  # sending any program that has circular buffers
    dispatch_byte_ns: float = 0.027  # each byte of a core's code
    dispatch_list_ns: float = 9  # each kernel of each core that has arguments of its own
    dispatch_arg_ns: float = 0.02  # each of those arguments
    # Each further group of cores with kernels of its own, and each byte of those, by the cases
    # kernel_groups_1_cb_trace of pgm_dispatch_golden.json and its twin for Blackhole.
    dispatch_kernel_group_ns: float = 980
    dispatch_group_byte_ns: float = 0.014
    # Each further group with circular buffers of its own. ESTIMATE: that the two add up.
    dispatch_buffer_group_ns: float = 400
    # MEASURED: the host's time for a launch without a trace. It is the median of the 58 matmuls of
    # tt-metal's GEMM_FLOPS report that take over 1.5 times as long untraced: from 29 to 150 us.
    untraced_launch_ns: float = 56_000


BLACKHOLE = Timing()
# Each has the same source as Blackhole's.
WORMHOLE = replace(
    BLACKHOLE,
    coalesces_stores=False,
    mispredict=2,
    reader_cache_bytes=0,
    math_cache_bytes=512,
    read_repeat=0,
    kernel_start=470,
    read_issue=17.6,
    buffer_call=10,
    tile_call=12,
    link_bytes=31.3,
    read_latency=59,
    write_latency=46,
    read_queue=16,
    router_buffer=20.8,
    read_blocking=0.8,
    write_blocking=1.6,
    dram_write_blocking=3.2,
    multicast_backoff=0.3,
    dram_bytes=22.3,
    dram_request=6.8,
    dram_read_latency=115,
    dram_write_latency=144,
    dram_turnaround=51.5,
    dram_queue=154,
    unpack_bytes=42,
    unpack_joint_bytes=62,
    unpack_paired_bytes=62,
    held_tiles=2,
    matmul_phase=18.5,
    pack_bytes=48,
    pack_accumulate=1.9,
    dispatch_ns=2350,
    dispatch_setup_ns=3020,
    dispatch_byte_ns=0.06,
    dispatch_list_ns=3.3,
    dispatch_arg_ns=0.2,
    dispatch_kernel_group_ns=1050,
    dispatch_group_byte_ns=0.052,
)


@dataclass(frozen=True)
class FabricTiming:
    """Of the routers on the Ethernet cores, and the links between them. Times are nanoseconds.

    benchmarks/calibrate_ethernet.py fits these.
    """

    gb_per_s: float  # each way, by tt-metal's guide to Ethernet and the systems' manuals
    hop_ns: float  # FITTED: from one router to the next, for a packet of no length
    send_ns: float  # FITTED: what a packet takes of the router that sends it
    receive_ns: float  # FITTED: and of the one that takes it in
    forward_ns: float  # FITTED: what that one takes in addition, if the packet goes on
    shares_processor: bool  # ISA: an Ethernet core has one RISC-V on Wormhole, two on Blackhole
    # MEASURED on a ring of four p150, and taken for Wormhole too: each further chunk of a scatter.
    chunk_ns: float = 40
    framing: float = 1.05  # MEASURED: bytes on the wire for each of a packet, by a T3K's best rate
    send_slots: int = 8  # ESTIMATE: the packets that a router holds for its worker
    receive_slots: int = 16  # ESTIMATE: and from its link
    connect_ns: float = 250  # ESTIMATE: opening or closing a connection is a round trip of the NoC

    @property
    def payload_gb_per_s(self) -> float:
        return self.gb_per_s / self.framing


WORMHOLE_FABRIC = FabricTiming(12.5, 701, 231, 195, forward_ns=26, shares_processor=True)
GALAXY_FABRIC = replace(WORMHOLE_FABRIC, hop_ns=926)
# MEASURED: sending and taking in, by the 8.0 million packets a second between two p150.
BLACKHOLE_FABRIC = FabricTiming(50, 579, 124.5, 124.5, forward_ns=64, shares_processor=False)
P300_FABRIC = replace(BLACKHOLE_FABRIC, receive_ns=178)
