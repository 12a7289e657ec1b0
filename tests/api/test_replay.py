"""Replays captures that the tests write, of kernels of their own."""

import copy
import hashlib
import json
import sys
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from simulator.kit import tilize

import ttc
from ttc import cli
from ttc.runtime.replay import capture, capturing, comparing, tensors

READER = """void kernel_main() {
    InterleavedAddrGen<true> from{get_arg_val<uint32_t>(0), get_tile_size(0)};
    cb_reserve_back(0, 1);
    noc_async_read(from.get_noc_addr(get_arg_val<uint32_t>(1)), get_write_ptr(0), 2048);
    noc_async_read_barrier();
    cb_push_back(0, 1);
}"""
COMPUTE = """#include "api/compute/eltwise_binary.h"
static_assert(TTC_FIDELITY == 3 && !DST_ACCUM_MODE && APPROX && get_compile_time_arg_val(0) == 7);
void kernel_main() {
    compute_kernel_hw_startup(0, 0, 1);
    add_init(0, 0);
    cb_wait_front(0, 1);
    cb_reserve_back(1, 1);
    tile_regs_acquire();
    add_tiles(0, 0, 0, 0, 0);
    tile_regs_commit();
    tile_regs_wait();
    pack_tile(0, 1);
    tile_regs_release();
    cb_push_back(1, 1);
    cb_pop_front(0, 1);
}"""
WRITER = """void kernel_main() {
    InterleavedAddrGen<true> to{get_common_arg_val<uint32_t>(0), 2048};
    cb_wait_front(1, 1);
    noc_async_write(get_read_ptr(1), to.get_noc_addr(get_arg_val<uint32_t>(0)), 2048);
    if (*reinterpret_cast<volatile uint32_t*>(get_semaphore(1))) noc_async_write_barrier();
    cb_pop_front(1, 1);
    noc_async_write_barrier();
}"""
X = np.random.default_rng(0).integers(-50, 50, (30, 60)).astype(ml_dtypes.bfloat16)
ADDRESSES = (0x40, 0x840, 0x1040)


def kernel(role):
    tables = {"face_rows": 16, "faces": 4, "tile_rows": 32, "tile_columns": 32, "tile_bytes": 2048}
    tables |= dict.fromkeys(("formats", "unpacked_formats", "packed_formats"), 5)
    return {name: [value] * 64 for name, value in tables.items()} | {
        "name": f"twice_{role}",
        "role": role,
        "code_bytes": 1000,
        "source": f"{role}.cpp",
        "text": "",
        "defines": [["KERNEL_COMPILE_TIME_ARGS", "7"]],
        "include_dirs": [],
        "phases": 3,
        "approximate": True,
        "dst32": False,
        "full_sync": False,
    }


def doubling(source, result, waits=1):
    buffers = [
        {"index": index, "address": 120_000 + 2048 * index, "size": 2048, "page_bytes": 2048}
        for index in (0, 1)
    ]
    cores = []
    for x in (0, 1):
        lists = (([source, x], []), ([], []), ([x], [result]))
        runs = [{"kernel": n, "args": a, "common_args": b} for n, (a, b) in enumerate(lists)]
        cores += [{"core": [x, 3], "kernels": runs, "buffers": buffers, "semaphores": [[1, waits]]}]
    return {"cores": cores}


class Folder:
    """A capture of two launches, each of which doubles a tensor."""

    def __init__(self, path):
        self.path, self.root = path / "twice", path / "ttnn"
        (self.path / "data").mkdir(parents=True)
        self.root.mkdir()
        for role, source in {"reader": READER, "compute": COMPUTE, "writer": WRITER}.items():
            (self.root / f"{role}.cpp").write_text(source)
        spec = {"dtype": "bfloat16", "shape": [30, 60], "padded_shape": [32, 64], "tiled": True}
        spec |= {"sharded": False, "page_bytes": 2048}
        zero, x, twice, four_times = (self.data(X * factor) for factor in (0, 1, 2, 4))
        uses = (
            [{"tensor": 0, "before": x}, {"tensor": 1, "before": zero, "after": twice}],
            [{"tensor": 1}, {"tensor": 2, "before": zero, "after": four_times}],
        )
        self.capture = {
            "target": "p150",
            "with_data": True,
            "ttnn_version": "1.2",
            "ttnn_root": str(self.root),
            "l1_banks": [[x, y] for x in range(11) for y in range(10)],
            "kernels": [kernel(role) for role in ("reader", "compute", "writer")],
            "programs": [doubling(*ADDRESSES[:2]), doubling(*ADDRESSES[1:])],
            "tensors": [
                {"memory": "dram", "address": at, "bank_bytes": 2048, "spec": spec, "pages": []}
                for at in ADDRESSES
            ],
            "launches": [
                {"program": n, "place": f"model.py:{n + 1}", "tensors": each}
                for n, each in enumerate(uses)
            ],
        }
        self.manifest = {"format": "ttc-capture", "version": 1, "capture": self.capture}

    def data(self, matrix, padding=0):
        padded = np.pad(matrix.astype(X.dtype), ((0, 2), (0, 4)), constant_values=padding)
        data = tilize(padded).tobytes().ljust(8 * 2048, b"\0")
        name = hashlib.sha256(data).hexdigest()
        (self.path / "data" / name).write_bytes(zlib.compress(data))
        return name

    def use(self, launch, position):
        return self.capture["launches"][launch]["tensors"][position]

    def save(self):
        (self.path / "capture.json").write_text(json.dumps(self.manifest))
        return self.path


@pytest.fixture
def folder(tmp_path_factory, tmp_path):
    made = Folder(tmp_path)
    # One place for the sources, so that they are built once.
    shared = tmp_path_factory.getbasetemp() / "ttnn"
    if not shared.exists():
        made.root.rename(shared)
    made.capture["ttnn_root"] = str(shared)
    return made


def command(*args, code=0):
    result = CliRunner().invoke(cli.main, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_results_and_profile(folder, tmp_path):
    files = [tmp_path / name for name in ("out.npz", "trace.json", "page.html")]
    options = ["--outputs", files[0], "--trace", files[1], "--html", files[2]]
    result = command("replay", folder.save(), "--check", "--json", "--strict", *options)
    summary = json.loads(result.stdout)
    assert [(row["name"], row["cores"], row["sources"]) for row in summary["programs"]] == [
        ("twice_compute", 2, ["model.py:1"]),
        ("twice_compute", 2, ["model.py:2"]),
    ]
    assert "launch 1, twice_compute: bfloat16[30, 60] in DRAM ok: identical" in result.stderr
    np.testing.assert_array_equal(list(np.load(files[0]).values()), [X * 2, X * 4])
    assert "add_tiles" in files[2].read_text() and json.loads(files[1].read_text())
    quick = ttc.replay(folder.path, timing_only=True)
    assert (quick.device_ns, quick.outputs) == (summary["device_ns"], [])


def test_a_mismatch_stays_with_its_launch(folder):
    other = X * 2
    other[3, 40] = 500
    folder.use(0, 1)["after"] = folder.data(other, padding=9)
    folder.use(1, 1)["after"] = folder.data(other * 2)
    output = command("replay", folder.save(), "--check", code=1).output
    assert "MISMATCH: 1 of 1,800 wrong" in output and "at [3, 40]" in output
    assert [each.wrong for each in ttc.replay(folder.path, check=True).comparisons] == [1, 0]
    command("replay", folder.path, "--check", "--atol", 1000)


def test_a_view_takes_the_replays_own_results(folder):
    view = copy.deepcopy(folder.capture["tensors"][1])
    view["spec"]["shape"] = [1, 30, 60]
    folder.capture["tensors"].append(view)
    folder.use(0, 1)["after"] = folder.data(X * 3)
    folder.use(1, 0).update(tensor=3, before=folder.data(X * 3))
    np.testing.assert_array_equal(ttc.replay(folder.save()).outputs[1], X * 4)


def test_hazards(folder):
    folder.capture["programs"][1] = doubling(*ADDRESSES[1:], waits=0)
    with pytest.warns(UserWarning, match=r"has a hazard\n.*writer\.cpp:6"):
        report = ttc.replay(folder.save())
    assert len(report.hazards) == 1
    output = command("replay", folder.path, "--strict", code=4).output
    assert (
        "cb_pop_front(1, 1);" in output and "launch 1, twice_compute\n  from model.py:2" in output
    )


def test_a_fault_names_its_line(folder):
    folder.capture["programs"][0]["cores"][1]["kernels"][0]["args"][1] = 800
    with pytest.raises(ttc.DeviceFaultError, match=r"core \(1, 3\), reader kernel, reader.cpp:4"):
        ttc.replay(folder.save(), strict=True)


def test_a_format_that_is_not_modelled(folder):
    for each in folder.capture["kernels"]:
        each["formats"][0] = 1
    with pytest.raises(ttc.DeviceFaultError, match=r"0 \(of data format 1\), whose format"):
        ttc.replay(folder.save())


def test_a_scratchpad(folder):
    text = """struct ScratchpadBindingToken { uint32_t argument, size; };
    constexpr ScratchpadBindingToken pad{0u, 16u};
    void kernel_main() { get_common_arg_val<volatile int*>(0)[get_arg_val<uint32_t>(0)] = 1; }"""
    folder.capture["kernels"][0].update(source=None, text=text)
    run = {"kernel": 0, "args": [3], "common_args": [130_000]}
    core = {"core": [0, 0], "kernels": [run], "buffers": [], "semaphores": []}
    folder.capture["programs"] = [{"cores": [core]}] * 2
    assert not ttc.replay(folder.save()).hazards
    run["args"] = [4]
    with pytest.raises(ttc.DeviceFaultError, match=r"past the end of .*scratchpad pad"):
        ttc.replay(folder.save(), strict=True)


def test_the_ttnn_package(folder, tmp_path):
    moved = Folder(tmp_path / "moved").root
    folder.capture["ttnn_root"] = str(tmp_path / "gone")
    assert "give --ttnn the folder of ttnn 1.2" in command("replay", folder.save(), code=2).output
    command("replay", folder.path, "--ttnn", moved, "--check")
    moved.with_name("ttnn-1.3.dist-info").mkdir()
    assert "is ttnn 1.3, but" in command("replay", folder.path, "--ttnn", moved, code=2).output


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("format", "other", "another format"),
        ("version", 2, "version 2 is newer"),
        ("capture.target", "p9", "no card 'p9'"),
        ("capture.with_data", False, "captured for timing only"),
        ("capture.l1_banks", [], "banks of L1"),
        ("capture.kernels.0.phases", 9, "phases cannot be 9"),
        ("capture.kernels.0.formats", [], "twice_reader is short"),
        ("capture.programs.0.cores.0.core", [11, 0], "no core"),
        ("capture.programs.0.cores.0.kernels.0.kernel", 3, "no kernel 3"),
        ("capture.programs.0.cores.0.kernels.0.args", [2**32], "over 32 bits"),
        ("capture.programs.0.cores.0.buffers.0.size", 2**40, "circular buffer 0"),
        ("capture.tensors.0.address", 2**33, "outside DRAM"),
        ("capture.tensors.0.address", 0x800, "not free"),
        ("capture.tensors.0.bank_bytes", 7, "outside DRAM"),
        ("capture.launches.0.program", 2, "no program 2"),
        ("capture.launches.0.tensors.0.before", "../x", "names no data"),
        ("capture.launches.0.tensors.0.before", "0" * 64, "No such file"),
    ],
)
def test_damage(folder, path, value, message):
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    record = folder.manifest
    for step in steps:
        record = record[step]
    record[last] = value
    with pytest.raises((ttc.InvalidInputError, ttc.UnsupportedError), match=message):
        ttc.replay(folder.save(), check=True)


def test_damaged_files(folder, tmp_path):
    assert "no such folder" in command("replay", tmp_path / "none", code=2).output
    assert "it has no capture.json" in command("replay", tmp_path, code=2).output
    (folder.save() / "data" / folder.use(0, 0)["before"]).write_bytes(zlib.compress(b"other"))
    assert "is not what was captured" in command("replay", folder.path, code=2).output
    (folder.path / "capture.json").write_text("{")
    assert "damaged" in command("replay", folder.path, code=2).output


def test_a_failed_capture_changes_nothing(folder, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("")
    before = sorted(folder.save().parent.rglob("*"))

    def message(python, output, script, code=2):
        return command("capture", "--python", python, "-o", output, script, "-x", code=code).output

    assert "cannot import ttnn" in message(f"{sys.executable} -S", folder.path, script, code=3)
    assert "is not a program" in message("no-python", folder.path, script)
    assert "no such script" in message(sys.executable, folder.path, tmp_path / "none.py")
    assert "is not a capture" in message(sys.executable, tmp_path, script)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_capture_that_is_stopped_last_keeps_the_earlier_one(folder, tmp_path, monkeypatch, error):
    before, rename = sorted(folder.save().parent.rglob("*")), Path.rename
    chip = {"arch": "blackhole", "grid": (11, 10), "dram_banks": 8}
    monkeypatch.setattr(capturing, "_run", lambda *_: folder.capture | {"chip": chip})

    def stop(path, target):
        if target == folder.path and not any((path / "data").iterdir()):
            raise error
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", stop)
    with pytest.raises((KeyboardInterrupt, ttc.InvalidInputError)):
        capturing.record(sys.executable, [__file__], folder.path)
    assert sorted(tmp_path.rglob("*")) == before


def test_shards_are_put_in_order(folder):
    matrix = np.arange(24, dtype=np.uint32).reshape(3, 8)
    cores = np.zeros((110, 12), np.uint32)
    cores[5], cores[2] = matrix[:, :4].ravel(), matrix[:, 4:].ravel()
    spec = capture.Spec("uint32", (3, 7), (3, 8), False, True, 16)
    pages = tuple((core, 16 * row) for row in range(3) for core in (5, 2))
    tensor = capture.Tensor("l1", 2**20, 48, spec, pages)
    array = tensors.to_array(capture.load(folder.save()), tensor, cores.tobytes())
    np.testing.assert_array_equal(array, matrix[:, :7])


def test_nans_and_integers_have_no_tolerance():
    def wrong(got, want, dtype):
        return comparing.compare(*np.array([got, want], dtype), dtype, None, None).wrong

    assert wrong([np.nan, np.nan, 1, np.inf, 1.001], [np.nan, 1, np.nan, 1e38, 1], "float32") == 3
    assert wrong([10**9, 5], [10**9 + 1, 5], "int32") == 1
