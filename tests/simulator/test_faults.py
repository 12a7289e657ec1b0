"""Deliberately broken kernels. `//!` marks the line that the fault must name."""

import re

import numpy as np
import pytest
from simulator.kit import DATAFLOW, P150, cb, launch, program

from ttc.runtime.errors import DeviceFaultError
from ttc.runtime.simulator import device_for

FILL = "".join(f"cb_reserve_back({i}, 2); cb_push_back({i}, 2);" for i in (0, 1, 3))
COMPUTE = "compute_kernel_hw_startup(0, 2); cb_wait_front(0, 1); cb_wait_front(1, 1);\n"
COPIED = "copy_init(0); tile_regs_acquire(); copy_tile(0, 0, 0);\n"
READY = COPIED + "tile_regs_commit(); tile_regs_wait();\n"
BUFFERS = [cb(0), cb(1, "bfloat16"), cb(2), cb(3, to_dest=True)]
ROW = "get_noc_multicast_addr({}, 2, {}, 2, l1)"

DATAFLOW_FAULTS = {
    "load_in_flight": (
        "noc_async_read_page(0, dram, l1);\n*word(flag) = word(l1)[5]; //!",
        r"page 0 of circular buffer 0 \(cb0\) while a read into it is in flight",
    ),
    "push_in_flight": (
        "cb_reserve_back(0, 1); noc_async_read_page(0, dram, l1);\ncb_push_back(0, 1); //!",
        "noc_async_read_barrier is missing",
    ),
    "send_in_flight": (
        "noc_async_read_page(0, dram, l1);\nnoc_async_write_page(1, dram, l1); //!",
        "noc_async_read_barrier is missing",
    ),
    "wrong_barrier": (
        "noc_async_read_page(0, dram, l1); noc_async_write_barrier();\n*word(l1) = 1; //!",
        "noc_async_read_barrier is missing",
    ),
    "store_over_source": (
        "noc_async_write_page(0, dram, l1);\nword(l1)[1023] = 1; //!",
        "still being sent",
    ),
    "read_over_source": (
        "noc_async_write_page(0, dram, l1);\nnoc_async_read_page(1, dram, l1); //!",
        "still being sent",
    ),
    "read_back_early": (
        "noc_async_write_page(0, dram, l1); noc_async_writes_flushed();\n"
        "noc_async_read_page(0, dram, l1); //!",
        "noc_async_write_barrier is missing",
    ),
    "exit_reading": ("noc_async_read_page(0, dram, l1); //!", "ends with this read in flight"),
    "exit_writing": ("noc_async_write_page(0, dram, l1); //!", "ends with this write in flight"),
    "beyond_reserve": (
        "cb_reserve_back(0, 1);\n*word(l1 + 4096) = 1; //!",
        "page 1 of circular buffer 0 .* has not reserved",
    ),
    "after_push": (
        "cb_reserve_back(0, 1); *word(l1) = 1; cb_push_back(0, 1);\n*word(l1) = 2; //!",
        "has not reserved",
    ),
    "past_buffer": (
        "noc_async_read(dram.get_noc_addr(0), l1 + 8128, 128); //!",
        "past the end of circular buffer 0",
    ),
    "outside_l1": ("*word(0x180000) = 1; //!", "outside L1"),
    "unallocated_l1": ("*word(0x100000) = 1; //!", "in no buffer in L1"),
    "misaligned_load": ("*word(flag) = *word(l1 + get_tile_size(0) / 2048); //!", "misaligned"),
    "past_dram": ("noc_async_read_page(2, dram, l1); //!", "page 2 is outside the DRAM buffer"),
    "no_dram": (
        "noc_async_read_page(0, InterleavedAddrGen<true>{0, 4096}, l1); //!",
        "in no buffer of this launch",
    ),
    "push_unreserved": ("cb_reserve_back(0, 1);\ncb_push_back(0, 2); //!", "but 1 are reserved"),
    "pop_unfilled": ("cb_pop_front(0, 1); //!", "has waited for 0"),
    "more_than_fits": ("cb_reserve_back(0, 3); //!", "which has only 2"),
    "across_the_end": (
        "cb_reserve_back(0, 1); cb_push_back(0, 1); cb_wait_front(0, 1); cb_pop_front(0, 1);\n"
        "cb_reserve_back(0, 2);\ncb_push_back(0, 2); //!",
        "the pointer wraps only",
    ),
    "no_such_buffer": ("cb_wait_front(9, 1); //!", "circular buffer 9 does not exist"),
    "misaligned_dram_read": (
        "noc_async_read(dram.get_noc_addr(0, 16), l1, 16); //!",
        "misaligned.* modulo 64",
    ),
    "misaligned_write": (
        "noc_async_write(l1 + 4, dram.get_noc_addr(0), 4); //!",
        "misaligned.* modulo 16",
    ),
    "not_a_worker": ("noc_semaphore_inc(get_noc_addr(8, 2, flag), 1); //!", "not a worker core"),
    "idle_core": (
        "noc_semaphore_inc(get_noc_addr(5, 5, flag), 1); //!",
        r"semaphore 0, which this core does not have, on core \(4, 3\)",
    ),
    "corners": (
        f"noc_async_write_multicast(l1, {ROW.format(3, 2)}, 64, 2); //!",
        "NoC 0 takes the low corner first",
    ),
    "count": (
        f"noc_async_write_multicast(l1, {ROW.format(1, 3)}, 64, 3); //!",
        "count of 3, but its rectangle has 2 destinations besides the sender",
    ),
    "missing_argument": ("*word(flag) = get_arg_val<uint32_t>(0); //!", "was given 0"),
    "semaphore_deadlock": (
        "noc_semaphore_wait(word(flag), 4); //!",
        "(?s)deadlock.*waits for semaphore 0 to be 4, and it is 0",
    ),
    "polling_deadlock": ("while (*word(flag) == 0) {} //!", "(?s)deadlock.*spins"),
    "runaway": ("for (;;) { noc_async_read_page(0, dram, l1); } //!", "runaway loop"),
    "wild_jump": ("reinterpret_cast<void (*)()>(l1)(); //!", "outside its code"),
    "trap": ("__builtin_trap(); //!", "illegal instruction"),
    "assertion": ("ASSERT(l1 == 0); //!", "ASSERT fails"),
    "stack": ("volatile char big[9000]; big[l1 % 64] = 1; //!", "stack overflows"),
}

COMPUTE_FAULTS = {
    "no_init": ("tile_regs_acquire();\ncopy_tile(0, 0, 0); //!", "needs copy_init"),
    "stale_fpu_init": (
        "copy_init(0); add_init(0, 0); tile_regs_acquire();\ncopy_tile(0, 0, 0); //!",
        "the last init was add_init",
    ),
    "stale_block": (
        "matmul_block_init(0, 0, 0, 2, 1, 1); tile_regs_acquire();\n"
        "matmul_tiles(0, 0, 0, 0, 0); //!",
        "stale",
    ),
    "stale_sfpu_init": (
        COPIED + "recip_tile_init(); tanh_tile_init();\nrecip_tile(0); //!",
        "last init was tanh_tile_init",
    ),
    "stale_template": (COPIED + "gelu_tile_init();\ngelu_tile<false>(0); //!", "template"),
    "unpack_format": (
        "copy_init(1); tile_regs_acquire();\ncopy_tile(1, 0, 0); //!",
        r"circular buffer 1 \(cb1\).* reconfig_data_format_srca is missing",
    ),
    "matmul_order": (
        "compute_kernel_hw_startup(0, 1, 2); matmul_init(0, 1); tile_regs_acquire();\n"
        "matmul_tiles(0, 1, 0, 0, 0); //!",
        "reconfig_data_format_srca is missing",
    ),
    "fpu_on_full_f32": (
        "cb_wait_front(3, 1); add_init(3, 3); tile_regs_acquire();\nadd_tiles(3, 3, 0, 0, 0); //!",
        "unpacks to DST",
    ),
    "pack_format": (READY + "pack_tile(0, 1); //!", "pack_reconfig_data_format is missing"),
    "pack_unreserved": (READY + "pack_tile(0, 2); //!", "has reserved 0"),
    "reduce_mask": (
        "reduce_init<PoolType::SUM, ReduceDim::REDUCE_ROW>(0, 0, 2); cb_reserve_back(2, 1);\n"
        + READY
        + "pack_tile(0, 2); //!",
        "reduce_uninit is missing",
    ),
    "unpack_unwaited": (COPIED + "copy_tile(0, 1, 1); //!", "has waited for 1"),
    "scratch_not_packed_yet": (
        READY + "cb_reserve_back(2, 1); pack_tile(0, 2); tile_regs_release(); cb_push_back(2, 1);\n"
        "tile_regs_acquire();\ncopy_tile(2, 0, 0); //!",
        "the pack thread may not have written it yet",
    ),
    "dst_overflow": (COPIED + "copy_tile(0, 0, 4); //!", "slot 4, but DST holds 4"),
    "dst_not_acquired": ("copy_init(0);\ncopy_tile(0, 0, 0); //!", "outside tile_regs_acquire"),
    "math_after_commit": (READY + "copy_tile(0, 0, 1); //!", "outside tile_regs_acquire"),
    "pack_without_wait": (
        COPIED + "tile_regs_commit(); cb_reserve_back(2, 1);\npack_tile(0, 2); //!",
        "outside tile_regs_wait",
    ),
    "no_commit": (COPIED + "tile_regs_wait();\ntile_regs_release(); //!", "tile_regs_commit"),
    "no_release": (
        READY + "tile_regs_acquire(); tile_regs_commit();\ntile_regs_acquire(); //!",
        "tile_regs_release is missing",
    ),
    "full_output": (
        "cb_reserve_back(2, 2); cb_push_back(2, 2);\ncb_reserve_back(2, 1); //!\n"
        "cb_push_back(2, 1);",
        "(?s)deadlock.*room for 1 pages in circular buffer 2",
    ),
}


@pytest.fixture
def data():
    return device_for(P150).upload(np.zeros((2, 1024), np.uint32))


def assert_faults(broken, data, role, pattern):
    with pytest.raises(DeviceFaultError, match=pattern) as caught:
        launch(broken, data)
    source = next(p.kernel.source for p in broken.kernels if p.kernel.role == role)
    line = next(n for n, text in enumerate(source.splitlines(), 1) if "//!" in text)
    assert re.search(r"cores? \(\d+, \d\)", str(caught.value))
    assert f", {role} kernel, {role}.cpp:{line}: " in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", DATAFLOW_FAULTS)
def test_dataflow_fault(name, data, monkeypatch):
    monkeypatch.setenv("TTC_CYCLE_LIMIT", "1000000")
    body, pattern = DATAFLOW_FAULTS[name]
    broken = program(BUFFERS, (3, 1), reader=DATAFLOW + body, semaphores=1)
    assert_faults(broken, data, "reader", pattern)


@pytest.mark.parametrize("name", COMPUTE_FAULTS)
def test_compute_fault(name, data):
    body, pattern = COMPUTE_FAULTS[name]
    assert_faults(program(BUFFERS, reader=FILL, compute=COMPUTE + body), data, "compute", pattern)


def test_compute_without_startup(data):
    broken = program(BUFFERS, compute="copy_init(0); //!")
    assert_faults(broken, data, "compute", "before compute_kernel_hw_startup")


def test_deadlock_says_who_waits_for_what(data):
    reader, writer = "cb_wait_front(1, 2); //!", "cb_reserve_back(1, 1); cb_push_back(1, 1);\n"
    broken = program(BUFFERS, (6, 1), reader=reader, writer=writer + "cb_wait_front(2, 1);")
    message = assert_faults(broken, data, "reader", "deadlock")
    assert "(3, 0) and 2 more, reader" in message
    assert "waits for 2 pages of circular buffer 1 (cb1), which holds 1" in message
    assert "writer.cpp:3: cb_wait_front waits for 1 pages of circular buffer 2" in message


@pytest.mark.parametrize(
    ("writer", "pattern"),
    [
        (
            "cb_wait_front(0, 1); noc_async_write_page(0, dram, l1);\ncb_pop_front(0, 1); //!",
            "sent",
        ),
        ("*word(flag) = *word(get_read_ptr(0)); //!", "has not waited for|without cb_wait_front"),
        ("cb_wait_front(0, 1);\ncb_reserve_back(0, 1); //!", "the reader kernel fills too"),
    ],
)
@pytest.mark.parametrize("seed", ["", "1", "2"])
def test_fault_between_kernels_whatever_the_timing(writer, pattern, seed, data, monkeypatch):
    monkeypatch.setenv("TTC_SHUFFLE", seed)
    broken = program(BUFFERS, reader=FILL, writer=DATAFLOW + writer, semaphores=1)
    assert_faults(broken, data, "writer", pattern)


def test_remote_write_into_filled_pages(data):
    body = """if (get_absolute_logical_x()) { cb_reserve_back(0, 1); cb_push_back(0, 1); return; }
    noc_async_write(l1, get_noc_addr(2, 2, l1), 4096); //!
    noc_async_write_barrier();"""
    broken = program(BUFFERS, (2, 1), reader=DATAFLOW + body, semaphores=1)
    assert_faults(broken, data, "reader", r"on core \(1, 0\), which is pushed and not yet popped")


def test_loop_that_calls_nothing(data):
    body = 'for (uint32_t i = 1; i; i = i * 5 + 2 | 1) asm volatile("" :: "r"(i)); //!'
    assert_faults(program(grid=(11, 10), reader=body), data, "reader", "runaway loop")


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"cbs": [cb(0, pages=200), cb(1, pages=157)]}, "1,462,272 bytes of L1.* 1,461,120"),
        ({"cbs": [cb(64)]}, "index 64.* 63"),
        ({"semaphores": 17}, "id 16.* 15"),
        ({"reader": "static volatile char table[6144]; table[0] = 1;"}, "6,144 bytes of static"),
        ({"compute": "sin_tile(0); cos_tile(1); log_tile(2);" * 200}, "code.* 70,656"),
    ],
)
def test_limit(options, pattern):
    with pytest.raises(DeviceFaultError, match=f"over the limits of p150.*{pattern}"):
        launch(program(**options))


def test_too_many_arguments():
    with pytest.raises(DeviceFaultError, match="4,095 runtime arguments"):
        launch(program(reader=""), extra=range(4095))


def test_buffers_may_not_reach_a_tensor_in_l1():
    tensor = device_for(P150).allocate_l1((1, 1), 1_000_000)
    with pytest.raises(
        DeviceFaultError, match=f"free of tensors ends at {tensor.buffer_address()}"
    ):
        launch(program([cb(0, pages=120)], reader=""))
    del tensor


def test_device_works_after_a_fault(data):
    stuck = "for (int i = 0; i < 50; i++) noc_async_write_page(0, dram, l1); *word(l1) = 0;"
    with pytest.raises(DeviceFaultError):
        launch(program(BUFFERS, (4, 4), reader=DATAFLOW + stuck, semaphores=1), data)
    sound = "*word(l1) = 7; noc_async_write_page(1, dram, l1); noc_async_write_barrier();"
    launch(program(BUFFERS, reader=DATAFLOW + sound, semaphores=1), data)
    assert device_for(P150).download(data)[1, 0] == 7
