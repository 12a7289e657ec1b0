"""A launch that is played from its recording cannot be told from one that is simulated."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from simulator.kit import DATAFLOW, P150, cb, matmul_program, program, random_bf16, tilize

import ttc
from ttc.runtime.simulator import Simulator, device_for


def playbacks(device):
    return sum(prepared.recordings.playbacks for prepared in device._prepared.values())


def measured(report):
    result = report._result
    raw = result.spent(), result.counters(), result.links(), result.banks(), result.stalls()
    return report.name, report.device_ns, report.dram_bytes, result.cores, raw


class Product:
    """With multicasts and semaphores, and enough steps for two threads."""

    def __init__(self):
        self.device, self.program = Simulator(P150), matmul_program(192, 256, 512, (8, 3))
        sizes = (48, 2048), (128, 2048), (96, 4096)
        self.buffers = [self.device.allocate(*size) for size in sizes]
        self.args = [buffer.buffer_address() for buffer in self.buffers]
        self.args += [self.device.noc_coordinates(x, 0)[0] for x in range(8)]
        self.args += [self.device.noc_coordinates(0, y)[1] for y in range(3)]

    def run(self, seed, **options):
        a, b = random_bf16(seed, 192, 256), random_bf16(seed + 9, 256, 512)
        a[seed * 32 + 31] = np.nan
        b[seed, 7] = np.nan if seed % 2 else 1
        for buffer, pages in zip(self.buffers, (a, b, np.zeros((192, 512), "f4")), strict=True):
            self.device.write(buffer, tilize(pages))
        report = self.device.launch(self.program, self.buffers, self.args, **options)
        result = self.device.download(self.buffers[2])
        return result.tobytes(), measured(report), self.device.losses()


@pytest.mark.parametrize("numerics", ["fast", "exact"])
def test_new_data_gives_the_bits_times_and_losses_of_a_plain_launch(numerics, monkeypatch):
    monkeypatch.setenv("TTC_NUMERICS", numerics)
    product, timelines = Product(), [False, False, False, True, True, False]
    played = [product.run(seed, timeline=on) for seed, on in enumerate(timelines)]
    monkeypatch.setenv("TTC_REUSE", "0")
    assert played == [product.run(seed, timeline=on) for seed, on in enumerate(timelines)]
    assert playbacks(product.device) == 3


_SUMS = """compute_kernel_hw_startup(0, 0, 1);
reduce_init<PoolType::SUM, ReduceDim::REDUCE_COL>(0, 0, 1);
cb_wait_front(0, 1);
tile_regs_acquire();
for (uint32_t i = 0; i < 200 - 8 * get_absolute_logical_x(); i++) reduce_uninit();
reduce_init<PoolType::SUM, ReduceDim::REDUCE_COL>(0, 0, 1);
for (uint32_t i = 0; i < 1000; i++)
    reduce_tile<PoolType::SUM, ReduceDim::REDUCE_COL>(0, 0, 0, 0, 0);
tile_regs_commit(); tile_regs_wait(); tile_regs_release();"""


def sums():
    """Each core takes the page for a scaler. It gives what launches that, and the page."""
    fetch = "cb_reserve_back(0, 1); noc_async_read_page(0, dram, l1); noc_async_read_barrier();"
    reader = DATAFLOW + fetch + "cb_push_back(0, 1);"
    made, device = program([cb(0), cb(1)], (11, 2), reader=reader, compute=_SUMS), Simulator(P150)
    page = device.upload(np.ones((1, 1024), np.float32).view(np.uint32))

    def run(**options):
        return measured(device.launch(made, [page], [page.buffer_address()], **options))

    return device, page, run


def test_a_fault_that_depends_on_data_is_the_same(monkeypatch):
    device, page, run = sums()
    assert run() == run()
    device.write(page, np.arange(1024, dtype=np.float32)[None].view(np.uint32))
    messages = []
    for reuse in "10":
        monkeypatch.setenv("TTC_REUSE", reuse)
        with pytest.raises(ttc.DeviceFaultError, match="same first row") as fault:
            run()
        messages.append(str(fault.value))
    assert messages[0] == messages[1] and playbacks(device) == 1


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_playback_survives_a_fork_and_can_be_stopped(monkeypatch):
    device, _, run = sums()
    plain, children = run(), []
    run()

    def interrupt(cycles, cores):
        assert cores
        monkeypatch.setenv("TTC_NUMERICS", "fast")
        if not (child := os.fork()):
            try:
                os._exit(run() != plain)
            finally:
                os._exit(2)
        children.append(child)
        raise KeyboardInterrupt

    monkeypatch.setenv("TTC_NUMERICS", "exact")  # To last for more than a round.
    with pytest.raises(KeyboardInterrupt):
        run(progress=interrupt)
    assert os.waitpid(children[0], 0)[1] == 0
    assert run() == plain and playbacks(device) == 2


# The argument picks a case. The first word of the page that is read differs at each launch.
_CASES = {
    "stores": "for (int i = 9; i < 99; i++) word(l1)[i] = i;",
    "a semaphore is sent": "*word(flag) = 5; noc_async_write(flag, get_noc_addr(l1 + 16), 4);",
    "a semaphore is read": "*word(flag) = 6; noc_async_read(get_noc_addr(flag), l1 + 16, 4);",
    "an inline write": "noc_inline_dw_write(get_noc_addr(l1 + 16), 7);",
    "a copy": "noc_async_read(get_noc_addr(l1), l1 + 64, 16);",
    "unwritten DRAM": "noc_async_read(dram.get_noc_addr(1), l1 + 64, 64);",
    "a load": "word(l1)[1] = *word(l1) + 1;",
    "memcpy": "std::memcpy((void*)(l1 + 64), (void*)l1, get_common_arg_val<uint32_t>(2));",
    "an increment": "noc_semaphore_inc(get_noc_addr(l1), 1);",
    "a wait on data": "noc_semaphore_wait_min(word(l1), 1);",
    "data read into a semaphore": "noc_async_read(get_noc_addr(l1), flag, 4); steer();",
    "data written to a semaphore": "noc_async_write(l1, get_noc_addr(flag), 4); steer();",
    "DRAM read and written": "noc_async_write(l1, dram.get_noc_addr(1), 64);",
    "a print": 'DPRINT("here");',
}
_RECORDED = 6
_STEERED = (
    '#include <cstring>\n#include "api/debug/dprint.h"\nvoid kernel_main() {'
    + DATAFLOW
    + """InterleavedAddrGen<true> out{get_common_arg_val<uint32_t>(1), 4096};
    auto steer = [&] { noc_async_full_barrier(); word(l1)[1] = *word(flag); };
    noc_async_read_page(0, dram, l1); noc_async_read_barrier();
    switch (get_common_arg_val<uint32_t>(2)) {"""
    + "".join(f"case {n}: {body} break;\n" for n, body in enumerate(_CASES.values()))
    + "} noc_async_full_barrier(); noc_async_write_page(0, out, l1); noc_async_write_barrier(); }"
)


@pytest.mark.parametrize("case", _CASES)
def test_only_a_launch_that_data_cannot_steer_is_played(case, monkeypatch):
    made, device = program([cb(0)], reader=_STEERED, semaphores=1), Simulator(P150)
    number = list(_CASES).index(case)

    def run(value):
        given, out = device.allocate(2, 4096), device.allocate(1, 4096)
        if case != "unwritten DRAM":
            device.write(given, np.arange(value, value + 2048, dtype=np.uint32).reshape(2, -1))
        args = [given.buffer_address(), out.buffer_address(), number]
        report = device.launch(made, [given, out], args)
        return device.download(given).tobytes(), device.download(out).tobytes(), measured(report)

    played = [run(value) for value in range(1, 5)]
    monkeypatch.setenv("TTC_REUSE", "0")
    assert played == [run(value) for value in range(1, 5)]
    assert playbacks(device) == (2 if number < _RECORDED else 0)


def test_a_decoding_step_follows_its_position_and_still_warns(monkeypatch):
    def step(x, weight, cache, position):
        cache = jax.lax.dynamic_update_slice(cache, x @ weight, (position, 0))
        scores = jnp.where(jnp.arange(64) <= position, x @ cache.T, -jnp.inf)
        return jax.nn.softmax(scores) @ cache

    def inputs(position):
        shapes = (1, 128), (128, 128), (64, 128)
        return [*(random_bf16(position, *shape) for shape in shapes), np.int32(position)]

    def run(position):
        with ttc.profile() as report:
            (result,) = executable.run(*inputs(position))
        return result.tobytes(), report.device_ns

    # As one pipeline, it would read the cache that it writes, which a recording cannot.
    executable = ttc.compile(jax.jit(step).lower(*inputs(0)), spatial=False)
    device = device_for(P150)
    positions, before = [0, 1, 2, 31, 32, 63], playbacks(device)
    played = [run(position) for position in positions]
    assert playbacks(device) >= before + 4
    with monkeypatch.context() as patch:
        patch.setenv("TTC_REUSE", "0")
        assert played == [run(position) for position in positions]
    x, weight, *rest = inputs(5)
    weight[3, 3] = np.nan
    with pytest.warns(RuntimeWarning, match="a NaN was lost"), ttc.profile():
        executable.run(x, weight, *rest)
