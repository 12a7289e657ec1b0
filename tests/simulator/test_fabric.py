"""Hand-written kernels on two chips: what arrives and when, and the faults that name both ends."""

import numpy as np
import pytest

import ttc
from ttc.hardware.systems import SYSTEMS
from ttc.runtime.errors import OutOfMemoryError
from ttc.runtime.mesh_simulator import mesh_for
from ttc.runtime.program import (
    Arguments,
    ChipProgram,
    CircularBuffer,
    Connection,
    Cores,
    Kernel,
    MeshProgram,
    PlacedBuffer,
    PlacedKernel,
    Program,
)
from ttc.runtime.toolchain import build_kernels

P300 = SYSTEMS["p300"]
# One binary follows a letter for each step, so that no case needs a build of its own.
SOURCE = """
#include "tt_metal/fabric/hw/inc/linear/api.h"
using namespace tt::tt_fabric;
using namespace linear::experimental;
void kernel_main() {
    InterleavedAddrGen<true> dram{get_common_arg_val<uint32_t>(0), 4096};
    uint32_t l1 = get_write_ptr(0), flag = get_common_arg_val<uint32_t>(1), hops = 1, bytes = 4096;
    uint32_t steps = get_arg_val<uint32_t>(0), page = 1;
    size_t at = 1 + steps;
    auto link = WorkerToFabricEdmSender::build_from_args<ProgrammableCoreType::TENSIX>(at);
    auto* header = PacketHeaderPool::allocate_header();
    auto* word = reinterpret_cast<volatile uint32_t*>(flag);
    for (uint32_t i = 1; i <= steps; i++) {
        char step = get_arg_val<uint32_t>(i);
        uint64_t to = dram.get_noc_addr(page);
        if (step == '(') link.open();
        if (step == ')') link.close();
        if (step == '2') hops = 2;
        if (step == 'B') bytes = 4368;
        if (step == 'P') page = 2;
        if (step == 'd')
            for (uint32_t t = get_timestamp_32b(); get_timestamp_32b() < t + 20000;) {}
        if (step == 'l') noc_async_read(dram.get_noc_addr(0), l1, 4096);
        if (step == 'r') noc_async_read(to, l1, 4096);
        if (step == 'l' || step == 'r') noc_async_read_barrier();
        if (step == 'w' || step == 'W')
            fabric_unicast_noc_unicast_write(&link, header, l1, bytes, {to}, hops);
        if (step == 'c')
            fabric_unicast_noc_scatter_write(&link, header, l1, bytes, {&to, nullptr, 1}, hops);
        if (step == 's')
            fabric_unicast_noc_unicast_atomic_inc(&link, header, {get_noc_addr(flag), 1}, hops);
        if (step == 'w' || step == 's') noc_async_writes_flushed();
        if (step == 'a') noc_semaphore_wait(word, 1);
        if (step == 'a') noc_semaphore_set(word, 0);
    }
}
"""
SENDER, RECEIVER = "(laws)", "(sa)"
PAGES = np.arange(4096, dtype=np.uint32).reshape(2, 2, 1024)


def run(*scripts, **options):
    kernel = Kernel("writer", SOURCE, *build_kernels(P300.card, [("writer", SOURCE)]))
    mesh, core, parts = mesh_for(P300), Cores.of([(0, 0)]), []
    for chip, script in enumerate(scripts):
        placed = PlacedKernel(kernel, core, ((len(script), *script.encode()),))
        buffer = PlacedBuffer((CircularBuffer(0, "", "uint32", 8192, 1),), core)
        program = Program("test", (placed,), (buffer,), arguments=(Arguments("addresses"),))
        parts.append(ChipProgram(chip, program, (Connection(0, (0, 0), 1 - chip),)))
    buffers = mesh.allocate(range(len(scripts)), 2, 4096)
    for chip, buffer in buffers.items():
        mesh.chips[chip].write(buffer, PAGES[chip])
    given = {chip: [buffer] for chip, buffer in buffers.items()}
    report = mesh.launch(MeshProgram("test", tuple(parts)), given, **options)
    return report, mesh.chips[1].download(buffers[1])


@pytest.mark.parametrize("seed", ["", "1", "2"])
def test_a_page_crosses_the_link(seed, monkeypatch):
    monkeypatch.setenv("TTC_SHUFFLE", seed)
    report, pages = run(SENDER, RECEIVER)
    np.testing.assert_array_equal(pages, [PAGES[1, 0], PAGES[0, 0]])
    assert [link[:5] for link in report.links] == [(0, 1, 0, 4096, 2), (1, 0, 0, 0, 1)]


def test_a_chip_waits_for_one_that_starts_later():
    together, _ = run(SENDER, RECEIVER)
    assert together.chips[1].kernel_ns > 2 * P300.fabric.hop_ns
    late, _ = run(SENDER, RECEIVER, starts={0: 1e6, 1: 1.1e6})
    assert late.chips[0].kernel_ns == pytest.approx(together.chips[0].kernel_ns + 1e5, abs=100)
    assert late.chips[1].kernel_ns == pytest.approx(together.chips[1].kernel_ns, abs=100)
    assert late.device_ns == pytest.approx(together.device_ns + 1e5, abs=100)


@pytest.mark.parametrize(
    ("scripts", "message"),
    [
        (("(ldws)", "(a)"), "race.*chip 0.*earlier program.*chip 1.*has not told the sender"),
        (("(law)", "(s)"), "race.*chip 0.*whose program has ended.*chip 1.*without waiting"),
        ((SENDER, "(sra)"), "race.*chip 0.*writes DRAM.*chip 1.*reads DRAM.*no semaphore orders"),
        ((SENDER, "(sdra)"), "race.*chip 1.*reads DRAM.*chip 0.*writes DRAM.*no semaphore orders"),
        (("(ldwas)", RECEIVER), "race.*chip 0.*earlier program"),
        (("(law)", RECEIVER), r"deadlock.*chip 1.*global semaphore 0.*chip 0.*last packet.*&link"),
        (("(a)", "()"), "deadlock.*chip 0.*waits for.*chip 1.*sent nothing to chip 0"),
        (("(a)", "(a)"), "deadlock.*chips 0, 1.*waits for global semaphore 0 to be 1"),
        (("(s)", "()"), "chip 1.*leaves global semaphore 0 at 1"),
        (("(s", "(a)"), "chip 0.*close is missing"),
        (("s", "(a)"), "chip 0.*a connection that is not open"),
        (("((", "()"), "only one worker at a time"),
        (("(2s)", "()"), "sent 2 hops, but the line ends after 1"),
        (("(Bw)", "()"), "4368 bytes, but the most is 4352"),
        (("(c)", "()"), "a scatter write has 1 chunks"),
        (("(Pw)", "()"), "a packet for chip 1 .* outside the DRAM buffer"),
        (("(laWs)", RECEIVER), "a packet's header while it is still being sent"),
        (("(s)",), "chip 1, which takes no part"),
    ],
)
def test_faults(scripts, message):
    with pytest.raises(ttc.DeviceFaultError, match=f"(?s){message}"):
        run(*scripts)


def test_a_buffer_has_one_address_however_the_chips_have_filled():
    mesh = mesh_for(P300)
    held = [mesh.chips[n % 2].allocate(8 + 64 * n, 4096) for n in range(6)]
    del held[0], held[2]
    first, second = mesh.allocate([0, 1], 100, 4096).values()
    assert first.buffer_address() == second.buffer_address()
    assert first.buffer_address() not in [buffer.buffer_address() for buffer in held]
    with pytest.raises(OutOfMemoryError, match="at one address on 2 chips"):
        mesh.allocate([0, 1], 2**24, 4096)
