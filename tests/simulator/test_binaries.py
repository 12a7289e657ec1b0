"""Whatever a binary holds, a launch ends or gives an error, and alike on every CPU."""

import re
import struct
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from simulator.fuzz_kernels import RETURN, Trial, assemble, elf
from simulator.kit import cb, launch, matmul_program, program, random_bf16, run_matmul

from ttc.runtime import _engine, binary
from ttc.runtime.errors import DeviceFaultError, InvalidInputError
from ttc.runtime.program import Kernel, Program

CODE = struct.pack("<I", RETURN)


def launch_binary(contents, role="reader"):
    return launch(Program.on_grid("test", (1, 1), (Kernel(role, "", contents),), (cb(0, pages=8),)))


def test_random_binaries_end_or_give_errors():
    outcomes = Counter(re.match(r"\w+", Trial(seed).run())[0] for seed in range(400))
    assert outcomes.keys() == {"ends", "DeviceFaultError", "InvalidInputError"}
    assert min(outcomes.values()) > 20


def test_damaged_builds_of_real_kernels_give_errors(monkeypatch):
    monkeypatch.setenv("TTC_CYCLE_LIMIT", "200000")
    built, random = matmul_program(128, 128, 128, (2, 2)), np.random.default_rng(0)
    a, faults = random_bf16(0, 128, 128), 0
    for trial in range(300):
        kernels = list(built.kernels)
        placed = kernels[trial % 3]
        damaged = np.frombuffer(placed.kernel.binary, np.uint8).copy()
        places = random.integers(0, 900 if trial % 2 else len(damaged), 2)
        damaged[places] ^= 1 << random.integers(0, 8, 2, np.uint8)
        kernels[trial % 3] = replace(
            placed, kernel=replace(placed.kernel, binary=damaged.tobytes())
        )
        with suppress(InvalidInputError):
            try:
                run_matmul(replace(built, kernels=tuple(kernels)), a, a)
            except DeviceFaultError:
                faults += 1
    assert faults > 50


def test_a_cpu_without_avx2_gives_the_same_bits():
    if not _engine.use_avx2(True):
        assert not {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split())
        pytest.skip("this CPU runs only one of the two builds")
    wide = [Trial(seed, sound=True).run() for seed in range(300)]
    try:
        assert not _engine.use_avx2(False)
        assert [Trial(seed, sound=True).run() for seed in range(300)] == wide
    finally:
        _engine.use_avx2(True)
    assert sum(outcome.startswith("ends") for outcome in wide) > 200


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"formats": bytes(2**20 + 1)}, "far larger"),
        ({f"s{n}": b"" for n in range(100)}, "105 sections"),
        ({"x" * 300: b""}, "a name is too long"),
        (
            {"symtab": b"".join(struct.pack("<II8x", 0, 0x3F0000 + n) for n in range(2000))},
            "2000 routines",
        ),
    ],
)
def test_the_loader_bounds_its_work(sections, message):
    with pytest.raises(InvalidInputError, match=message):
        launch_binary(elf(CODE, {}, **sections))


def test_a_line_table_cannot_ask_for_endless_work():
    # DWARF 5, with 2^63 directories that take no bytes each.
    table = b"\5\0\4\0\x20\0\0\0\1\1\1\xfb\x0e\1\0" + b"\x80" * 9 + b"\1"
    damaged = elf(bytes(4), {}, debug_line=struct.pack("<I", len(table)) + table)
    with pytest.raises(DeviceFaultError, match="address 0x400000: an illegal instruction"):
        launch_binary(damaged)
    assert binary.source_line(elf(CODE, {}), _engine.CODE_BASE + 5) == ("k.cpp", 3)


def test_endless_printing_is_cut_short(monkeypatch, capsys):
    monkeypatch.setenv("TTC_CYCLE_LIMIT", "30000")
    pattern = "{0}" * 300 + "\\n"
    reader = f"""#include "api/debug/dprint.h"
    void kernel_main() {{
        for (int i = 0;; i++) DPRINT("{pattern}", (const char*)get_write_ptr(0), i);
    }}"""
    with pytest.raises(DeviceFaultError, match="runaway"):
        launch(program([cb(0)], reader=reader))
    assert 2**22 < len(capsys.readouterr().out) < 2**23


def test_printed_text_cannot_steer_the_terminal(capsys):
    steps = [("print_value", 0, 0, ord("u")), ("print_value", 0xD800, 0, ord("u"))]
    launch_binary(assemble([*steps, ("print", _engine.DATA_BASE)]))
    assert re.fullmatch(r"\(0, 0\) reader: 0 \? +0\.0+ \{9\} \{\?\?\n", capsys.readouterr().out)


def test_the_cycle_limit_holds_for_a_unit_that_runs_ahead(monkeypatch):
    monkeypatch.setenv("TTC_CYCLE_LIMIT", "100000")
    start = [("compute_kernel_hw_startup", 0, 0, 0), ("tile_regs_acquire",), ("exp_tile_init", 0)]
    call = [("exp_tile", 0, 0)]
    ending = [("tile_regs_commit",), ("tile_regs_wait",), ("tile_regs_release",)]
    assert launch_binary(assemble(start + call * 10 + ending), "compute").kernel_cycles > 5000
    with pytest.raises(DeviceFaultError, match="still running after 100000 cycles"):
        launch_binary(assemble(start + call * 500 + ending), "compute")
