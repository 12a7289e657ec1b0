"""The clock's mechanisms. benchmarks/calibrate.py compares its figures with real cards."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from simulator.kit import (
    DATAFLOW,
    P150,
    cb,
    launch,
    matmul_program,
    program,
    random_bf16,
    run_matmul,
    wrap,
)

from ttc.hardware import costs
from ttc.hardware.cards import CARDS
from ttc.runtime.measurements import CAUSES, PROCESSORS
from ttc.runtime.program import ComputeConfig
from ttc.runtime.simulator import Simulator, device_for

ROOT = Path(__file__).parents[2]
SILICON = ROOT.parent / "shared" / "data" / "silicon"


def reads(card, grid, page, noc="noc_index", count=64):
    body = f"""uint32_t core = get_absolute_logical_y() * {grid[0]} + get_absolute_logical_x();
    for (uint32_t i = 0; i < {count}; i++)
        noc_async_read(dram.get_noc_addr({page}), l1, 4096, {noc});
    noc_async_read_barrier({noc});"""
    data = device_for(card).allocate(256, 4096)
    return launch(program([cb(0)], grid, card, reader=DATAFLOW + body), data, card=card)


@pytest.mark.parametrize("card", CARDS.values(), ids=CARDS)
def test_dram_is_bound_by_its_banks_and_links(card):
    spread, one_bank = reads(card, card.grid, "core + i"), reads(card, card.grid, "0")
    rate = card.dram_bank_bytes_per_cycle
    assert 0.6 < spread.dram_bytes / spread.kernel_cycles / (card.dram_banks * rate) < 1
    assert 0.85 < one_bank.dram_bytes / one_bank.kernel_cycles / rate < 1
    assert list(one_bank.bank_bytes[:, 0] > 0) == [True] + [False] * (card.dram_banks - 1)
    assert reads(card, card.grid, "core + i", noc=1).kernel_cycles > 1.3 * spread.kernel_cycles


def test_routes():
    # Bank 0 is at (0, 11) on NoC 0 and at (0, 1) on NoC 1. Core (0, 0) is at (1, 2).
    def route(noc):
        links = reads(P150, (1, 1), "0", noc, count=1).links
        assert {(link.noc, link.bytes) for link in links} == {(noc, 4096)}
        return [(*link.node, link.direction) for link in links if link.direction in "xy"]

    assert route(0) == [(0, 11, "x"), (1, 11, "y"), (1, 0, "y"), (1, 1, "y")]
    assert [direction for *_, direction in route(1)] == ["y"] * 11 + ["x"] * 16


def test_timing_only_gives_the_same_report():
    built, a = matmul_program(256, 256, 256, (4, 4)), random_bf16(0, 256, 256)
    full, timed = (run_matmul(built, a, a, timing_only=only)[1] for only in (False, True))
    assert full == timed
    np.testing.assert_array_equal(full.cycles, timed.cycles)
    assert full.links == timed.links


def test_fidelity_costs_time_and_the_threads_overlap():
    built, a = matmul_program(256, 1024, 256, (1, 1)), random_bf16(0, 256, 1024)
    coarse = tuple(replace(placed, config=ComputeConfig("hifi2")) for placed in built.kernels)
    slow, fast = (run_matmul(p, a, a.T)[1] for p in (built, replace(built, kernels=coarse)))
    assert slow.counters["fpu_cycles"][0] == 2 * fast.counters["fpu_cycles"][0] >= 2048 * 64
    assert fast.kernel_cycles < slow.kernel_cycles < slow.cycles[0, 2:, 0].sum()


def products(macros, card=CARDS["n150"], blocks=40):
    body = f"""compute_kernel_hw_startup(0, 1, 0); matmul_init(0, 1); tile_regs_acquire();
    for (int i = 0; i < {blocks}; i++)
        cb_wait_front(0, 1), cb_wait_front(1, 1), matmul_tiles(0, 1, 0, 0, 0);
    tile_regs_commit(); tile_regs_wait(); tile_regs_release();"""
    source = "".join(f"#define MM_{macro}\n" for macro in macros) + wrap("compute", body)
    fill = "for (int i = 0; i < 2; i++) cb_reserve_back(i, 1), cb_push_back(i, 1);"
    buffers = [cb(0, "bfloat16"), cb(1, "bfloat16")]
    built = program(buffers, (1, 2), card, reader=fill, compute=source)
    return launch(built, card=card, timing_only=True)


@pytest.mark.parametrize(("level", "share"), [(1, 0.73), (5, 0.33)])
def test_a_throttle_slows_the_matrix_unit(level, share):
    cycles = products([f"THROTTLE {level}"]).counters["fpu_cycles"]
    assert list(cycles) == pytest.approx([40 * 64 / share] * 2)


@pytest.mark.parametrize(("kind", "delays"), [(1, 1), (2, 40), (3, 2)])
def test_a_stagger_delays_the_odd_rows_of_wormhole(kind, delays):
    macros = [f"STAGGER_TYPE {kind}", "STAGGER_VALUE 12000"]
    even, odd = products(macros).cycles.sum(axis=2).max(axis=1)
    assert odd - even == pytest.approx(delays * 12000, rel=0.02)
    assert products(macros, P150).kernel_cycles < 12000


def retimed(body, card=P150, role="reader", **constants):
    """How many cycles less a kernel takes once these constants are changed."""
    source = {role: DATAFLOW * (role == "reader") + body}
    built = program([cb(0, "bfloat16", 8), cb(1, "bfloat16", 8)], card=card, **source)
    changed = replace(card, timing=replace(card.timing, **constants))
    runs = (Simulator(c).launch(built, [], [0], timing_only=True) for c in (card, changed))
    return np.subtract(*(run.kernel_cycles for run in runs))


def test_only_an_irregular_branch_is_mispredicted():
    body = """uint32_t bits = get_common_arg_val<uint32_t>(0) + {};
    for (int i = 0; i < 1000; i++, bits = bits << 1 | bits >> 31)
        if (bits & 1) noc_async_read_barrier();"""
    assert retimed(body.format("0xFFFFFFFF"), mispredict=0) < 10 * P150.timing.mispredict
    assert retimed(body.format("0x33333333"), mispredict=0) >= 500 * P150.timing.mispredict


@pytest.mark.parametrize(
    ("name", "step", "stalls"), [("p150", 1, 0), ("p150", 4, 1), ("n150", 1, 1)]
)
def test_blackhole_alone_joins_neighbouring_stores(name, step, stalls):
    body = f'_Pragma("unroll 16") for (int i = 0; i < 1024; i++) word(l1)[{step} * i] = 0;'
    assert retimed(body, CARDS[name], l1_store=1) / 4096 == pytest.approx(stalls, abs=0.1)


@pytest.mark.parametrize(("calls", "misses"), [(4, False), (40, True)])
def test_a_long_loop_misses_the_instruction_cache(calls, misses):
    start = "compute_kernel_hw_startup(0, 1);"
    body = f"{start} for (volatile int i = 0; i < 100; i++) {{ {'copy_init(0);' * calls} }}"
    assert (retimed(body, role="compute", cache_bytes=2**20, math_cache_bytes=2**20) > 0) == misses


def test_small_reads_of_one_core_are_paced():
    body = """for (int i = 0; i < 200; i++) noc_async_read(get_noc_addr(l1 + 64), l1, 64);
    noc_async_read_barrier();"""
    assert retimed(body, read_repeat=P150.timing.read_repeat + 10) == pytest.approx(-1990, abs=10)


def test_the_timeline_adds_up_to_the_totals():
    a = random_bf16(0, 128, 128)
    report = run_matmul(matmul_program(128, 128, 128, (2, 2)), a, a, timeline=True)[1]
    totals = np.zeros_like(report.cycles)
    for core, processor, cause, begin, end in report.timeline():
        place = (
            report.core_coordinates.index(core),
            PROCESSORS.index(processor),
            CAUSES.index(cause),
        )
        totals[place] += (end - begin) * P150.clock_ghz
    np.testing.assert_allclose(totals, report.cycles, atol=0.1)
    assert totals[3, 0, CAUSES.index("semaphore")] > 0
    assert report.device_ns == report.kernel_ns + report.dispatch_ns


def test_a_busy_neighbour_does_not_delay_a_semaphore():
    wait = """if (get_absolute_logical_x()) noc_semaphore_inc(get_noc_addr(1, 2, flag), 1);
    else noc_semaphore_wait(word(flag), 1);"""
    busy = "for (int i = 0; i < 150; i++) cb_reserve_back(0, 1), noc_async_read_barrier();"
    options = {"reader": DATAFLOW + wait, "semaphores": 1}
    programs = (program([cb(0)], (2, 1), writer=other, **options) for other in ("", busy))
    ends = [launch(each, extra=[0]).cycles for each in programs]
    assert ends[0][0, 0].sum() == ends[1][0, 0].sum()


@pytest.mark.parametrize(("name", "estimated"), [("floor_tile", False), ("log1p_tile", True)])
def test_estimates_are_reported(name, estimated):
    cost = costs.unit_cost(P150, name)
    init = "rounding_op_tile" if name == "floor_tile" else name
    body = f"""compute_kernel_hw_startup(0, 0); {init}_init(); tile_regs_acquire();
    for (int i = 0; i < 200; i++) {name}(0);
    tile_regs_commit(); tile_regs_wait(); tile_regs_release();"""
    report = launch(program([cb(0)], compute=body))
    assert report.counters["sfpu_cycles"][0] == pytest.approx(200 * cost.cycles)
    assert cost.estimated == estimated
    assert report.estimated_share == pytest.approx(float(estimated), abs=0.03)


@pytest.mark.skipif(not SILICON.exists(), reason="needs the published measurements")
def test_predictions_agree_with_silicon():
    command = [sys.executable, ROOT / "benchmarks" / "calibrate.py", SILICON, "noc", "dram"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = [line.replace("%", "").split(" | ") for line in table.splitlines()[2:]]
    assert len(rows) == 4
    for group, _, _, _, median, tail, _ in rows:
        assert float(median) <= (10 if "noc" in group else 15), table
        assert float(tail) <= 30, table
