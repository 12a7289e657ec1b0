"""The constants of the timing model, in cycles or bytes a cycle."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Timing:
    kernel_start: float = 300
    l1_load: float = 8
    l1_store: float = 2
    multiply: float = 2
    divide: float = 20

    link_bytes: float = 62.5
    hop: float = 9
    packet_least: float = 10
    read_issue: float = 19
    write_issue: float = 15.5
    read_latency: float = 60
    write_latency: float = 45
    router_buffer: float = 16
    blocking: float = 1.5
    write_queue: float = 2
    read_queue: float = 16
    multicast_backoff: float = 0.8
    multicast_hop: float = 16
    multicast_slowdown: float = 1.17

    dram_bytes: float = 47.1
    dram_read_latency: float = 175
    dram_write_latency: float = 30
    dram_request: float = 16.4
    dram_turnaround: float = 16
    dram_queue: float = 200

    unpack_bytes: float = 70
    unpack_joint_bytes: float = 75
    unpack_overhead: float = 4
    pack_bytes: float = 90
    pack_overhead: float = 8
    pack_accumulate: float = 1.5
    matmul_phase: float = 18
    elementwise_phase: float = 8
    math_overhead: float = 4
    transpose_dest: float = 100
    dst_clear: float = 16
    buffer_call: float = 7
    tile_call: float = 8
    init: float = 40
    setting_cycles_per_instruction: float = 1.5

    dispatch_ns: float = 2050
    dispatch_setup_ns: float = 2500
    dispatch_byte_ns: float = 0.027
    dispatch_list_ns: float = 9
    dispatch_arg_ns: float = 0.02


BLACKHOLE = Timing()
WORMHOLE = replace(
    BLACKHOLE,
    multicast_backoff=0.3,
    tile_call=12,
    multicast_slowdown=1.1,
    buffer_call=10,
    l1_store=3,
    dram_read_latency=130,
    matmul_phase=18.5,
    dram_turnaround=60,
    link_bytes=31.3,
    dram_request=6.8,
    read_issue=17.3,
    dram_bytes=22.3,
    unpack_bytes=42,
    unpack_joint_bytes=55,
    pack_bytes=48,
    dispatch_ns=2500,
    dispatch_setup_ns=3020,
    dispatch_byte_ns=0.06,
    dispatch_list_ns=3.3,
    dispatch_arg_ns=0.2,
)
