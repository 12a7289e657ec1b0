"""The classes of the data-movement API, and NoC state, transaction ids and hazards."""

import functools

import numpy as np
import pytest
from simulator.kit import DATAFLOW, P150, cb
from vendor import data_movement
from vendor.data_movement import DATA, INCLUDES

import ttc.nn as ttnn
from ttc.runtime import descriptors, toolchain
from ttc.runtime.errors import DeviceFaultError
from ttc.runtime.program import Kernel, Program
from ttc.runtime.simulator import Simulator

POISON = 0x7FC57FC5


@pytest.fixture
def device():
    device = ttnn.open_device()
    yield device
    ttnn.close_device(device)


@pytest.mark.parametrize("shuffle", ["", "1"])
def test_transactions(device, monkeypatch, shuffle):
    monkeypatch.setenv("TTC_SHUFFLE", shuffle)
    wanted = DATA.copy()
    wanted[0, 0] = 0x3F82 + 1
    wanted[1] = DATA[1].reshape(4, 256)[::-1].ravel()
    wanted[1, 0] += 1
    wanted[2, 16 : 16 + 276] = wanted[3] = 0
    wanted[3, 4] = 0x11223344
    np.testing.assert_array_equal(data_movement.transactions(ttnn, device)["pages"], wanted)


def test_semaphores(device):
    pages = data_movement.semaphores(ttnn, device, dynamic=True, multicast=True)["pages"]
    assert pages[:, :3].tolist() == [[0, 40, 0], [0, 5, 0], [0, 5, 40]]
    assert (pages[:, 3:] == DATA[1, 3:]).all()


def test_sharded_accessor(device):
    pages = data_movement.shards(ttnn, device)["pages"]
    by_shard = [0, 1, 2, 5, 6, 7, 3, 4, 8, 9, 10, 11, 12, 13, 14]
    assert (pages == np.array([*by_shard, *range(15)])[:, None]).all()


FAULTS = {
    "no_state": ("noc_async_read_with_state(base, l1, 64);", "set_state call is missing"),
    "state_of_a_multicast": (
        "noc_async_write_set_state(page); uint64_t self = get_noc_multicast_addr(x, y, x, y, l1);"
        "noc_async_write_multicast_loopback_src(l1 + 64, self, 64, 1);"
        "noc_async_write_with_state(l1, base, 64);",
        "another transfer has replaced",
    ),
    "state_beyond_a_packet": ("noc_async_read_one_packet_set_state(page, 20000);", "holds 16384"),
    "state_not_posted": (
        "noc_async_write_set_state(page); noc_async_write_with_state<true>(l1, base, 64);",
        "disagree on whether the write is posted",
    ),
    "trid": ("noc_async_read_set_trid(16);", "transaction id 16, but the last is 15"),
    "channel": ("noc_async_write(l1, page, 64, 0, 4);", "virtual channel 4, but a unicast"),
    "zeros_written": ("*word(MEM_ZEROS_BASE) = 1;", "the firmware's zeros"),
    "write_beyond_dram": ("noc_async_write_page(4, dram, l1);", "outside the DRAM buffer"),
    "increment_count": (
        "noc_semaphore_inc_multicast(get_noc_multicast_addr(x, y, x, y, flag), 1, 1);",
        "has 0 destinations",
    ),
    "register": ("NOC_CMD_BUF_WRITE_REG(0, 1, 0, 0);", "does not model a write to a NoC register"),
}
# Each ends with the word that the chip would leave at `l1`.
HAZARDS = {
    "other_trid": (
        "noc_async_read_set_trid(1); noc_async_read(page, l1, 64); noc_async_read_set_trid(2);"
        "noc_async_read(page, l1 + 64, 64); noc_async_read_barrier_with_trid(2);"
        "for (int i = 0; i < 3; i++) *word(l1) += 1;",
        "a read into it is in flight",
        4,
    ),
    "other_write_trid": (
        "noc_async_write_one_packet_with_trid(l1, page, 64, 1);"
        "noc_async_write_one_packet_with_trid(l1, page + 64, 64, 2);"
        "noc_async_write_barrier_with_trid(1); *word(l1) = 5;",
        "still being sent",
        5,
    ),
    "posted_not_flushed": (
        "noc_async_write<64, true, true>(l1, page, 64); noc_async_write_barrier(); *word(l1) = 6;",
        "still being sent",
        6,
    ),
    "state_replaced": (
        "noc_async_read_set_state(page); noc_async_read_page(1, dram, l1 + 4096);"
        "noc_async_read_with_state(base, l1, 64);",
        "another transfer has replaced",
        1025,
    ),
    "read_beyond_dram": ("noc_async_read_page(4, dram, l1);", "outside the DRAM buffer", POISON),
    "unreserved": (
        "cb_reserve_back(0, 1); *word(l1 + 4096) = 8;"
        "cb_reserve_back(0, 2); *word(l1) = *word(l1 + 4096);",
        "has not reserved",
        8,
    ),
    "missing_argument": ("*word(l1) = get_arg_val<uint32_t>(9) + 3;", "runtime argument 9", 3),
    "empty": ("*word(l1) = 2; noc_async_read(page, l1, 0);", "of 0 bytes", 2),
}
_READS = "for (int i = 0; i < 16; i++) {}; *word(l1) = get_timestamp_32b() - start;"
SOUND = {
    "byte_enables": "*word(l1) = 0xAABBCCDD; noc_inline_dw_write(get_noc_addr(l1), 0x11223344, 6);",
    "inline_state": "noc_inline_dw_write_set_state<false, true>(get_noc_addr(l1 + 16), 77);"
    "noc_inline_dw_write_with_state<true>(0, l1);",
    "plain_reads": "uint64_t page = dram.get_noc_addr(0); uint32_t start = get_timestamp_32b();"
    + _READS.format("noc_async_read(page, l1 + 64, 16)"),
    "reads_with_state": "uint64_t page = dram.get_noc_addr(0), start = get_timestamp_32b();"
    "noc_async_read_one_packet_set_state(page, 16);"
    + _READS.format("noc_async_read_one_packet_with_state(uint32_t(page), l1 + 64)"),
    **{
        f"wait_for_trid_{trid}": "noc_async_read_set_trid(1);"
        "noc_async_read(get_noc_addr(MEM_ZEROS_BASE), l1 + 64, 16); noc_async_read_set_trid(2);"
        "noc_async_read_page(0, dram, l1 + 4096);"
        f"noc_async_read_barrier_with_trid({trid}); *word(l1) = get_timestamp_32b();"
        for trid in (1, 2)
    },
    "bank_map": "*word(l1) = InterleavedAddrGen<false>{0, 64}.get_noc_addr(base % 2 + 111) >> 32;",
    # Its description is in the common arguments: 2 x 4 pages, in runs of 1 x 2 on two cores.
    "runtime_shards": "auto tensor = TensorAccessor(TensorAccessorArgs<0, 2>(), 0x1000);"
    "uint64_t at = tensor.get_noc_addr(7); *word(l1) = NOC_UNICAST_ADDR_X(at) << 16 | at % 65536;",
    "bindings": "constexpr tensor_accessor::TensorBindingToken<2, 0> token({});"
    "DataflowBuffer buffer(DFBBindingToken<>{0}); constexpr experimental::CtaVal<int> row{2};"
    "Noc().async_read(TensorAccessor(token), buffer, 64, {.page_id = get_arg(row)}, {});",
    "tile_slice": "noc_async_read_page(0, dram, l1); noc_async_read_barrier();"
    'DPRINT("{}", TSLICE(0, 0, SliceRange::hw0_32_16(), TSLICE_INPUT_CB));',
}
BODIES = {name: case[0] for name, case in (FAULTS | HAZARDS).items()} | SOUND
SHARDS = [2, 1 << 31 | 2, 2, 4, 1, 2, 0x0503_0403]


@functools.cache
def program():
    """One kernel has all the cases, so that it is built once."""
    cases = "".join(f"case {i}: {{ {body} }} break;\n" for i, body in enumerate(BODIES.values()))
    source = f"""{INCLUDES}#include "experimental/kernel_args.h"
    void kernel_main() {{ {DATAFLOW}
        uint32_t base = dram.bank_base_address, x = my_x[0], y = my_y[0];
        uint64_t page = dram.get_noc_addr(0);
        switch (get_common_arg_val<uint32_t>(1)) {{ {cases} }}
        noc_async_full_barrier();
        noc_async_write(l1, dram.get_noc_addr(3), 16);
        noc_async_write_barrier();
    }}"""
    defines = {
        "KERNEL_COMPILE_TIME_ARGS": "125, 64, 2, 4096",
        "TTC_L1_BANKS": ",".join(str(1000 - bank) for bank in range(110)),
    }
    macros = descriptors.macros(P150, {0: descriptors.Tiles(24, 4096)}, None, False, defines)
    (binary,) = toolchain.build([toolchain.unit(P150, "reader", source, macros, hosted=True)])
    return Program.on_grid(
        "test", (1, 1), (Kernel("reader", source, binary),), [cb(0, "uint32")], 1
    )


def run(name, tolerant=False):
    """The word that the case leaves, and its hazards."""
    device = Simulator(P150, tolerant=tolerant)
    data = device.upload(DATA)
    device.launch(program(), [data], [data.buffer_address(), list(BODIES).index(name), *SHARDS])
    return device.download(data)[3, 0], device.hazards(program())


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name):
    with pytest.raises(DeviceFaultError, match=f"reader.cpp:[0-9]+: .*{FAULTS[name][1]}"):
        run(name, tolerant=True)


@pytest.mark.parametrize("name", HAZARDS)
def test_hazard_is_a_fault_unless_tolerated(name):
    _, message, wanted = HAZARDS[name]
    with pytest.raises(DeviceFaultError, match=message):
        run(name)
    word, hazards = run(name, tolerant=True)
    assert word == wanted
    assert hazards
    assert all(message in hazard for hazard in hazards)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("byte_enables", 0xAA2233DD),
        ("inline_state", 77),
        ("bank_map", 999),
        ("runtime_shards", 5 << 16 | 0x1000 + 3 * 64),
        ("bindings", DATA[2, 0]),
    ],
)
def test_result(name, wanted):
    assert run(name) == (wanted, [])


def test_state_shortens_a_read():
    assert run("reads_with_state")[0] < 0.8 * run("plain_reads")[0]


def test_barrier_waits_only_for_its_transaction_id():
    latency = P150.timing.dram_read_latency
    assert run("wait_for_trid_1")[0] + latency < run("wait_for_trid_2")[0]


def test_tile_slice(capsys):
    run("tile_slice")
    assert capsys.readouterr().out == "(0, 0) reader: 1 257\n(0, 0) reader: 513 769\n"
