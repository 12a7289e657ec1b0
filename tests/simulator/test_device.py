import gc
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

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
)

from ttc.hardware.cards import CARDS
from ttc.runtime.errors import Error, OutOfMemoryError
from ttc.runtime.simulator import Simulator, device_for

SAVE = "noc_async_write_page(0, dram, l1); noc_async_write_barrier();"


def run(body, grid=(1, 1), extra=(), includes="", **kernels):
    """The page that `body` leaves in DRAM."""
    page = device_for(P150).allocate(1, 4096)
    reader = f"{includes}\nvoid kernel_main() {{ {DATAFLOW} {body} }}"
    launch(program([cb(0), cb(1)], grid, reader=reader, semaphores=2, **kernels), page, extra=extra)
    return device_for(P150).download(page)[0]


@pytest.mark.parametrize("target", ["p150", "p100", "n150", "galaxy"])
@pytest.mark.parametrize("seed", ["", "1", "2"])
def test_multicast_matmul(target, seed, monkeypatch):
    monkeypatch.setenv("TTC_SHUFFLE", seed)
    a, b, card = random_bf16(0, 192, 256), random_bf16(1, 256, 512), CARDS[target]
    result, report = run_matmul(matmul_program(192, 256, 512, (8, 3), card), a, b, card)
    np.testing.assert_allclose(result, a.astype(float) @ b.astype(float), atol=1e-4)
    assert (report.cores, report.flops) == (24, 2 * 192 * 256 * 512)
    assert report.dram_bytes == a.nbytes + b.nbytes + result.nbytes


def test_unwritten_memory_is_poison_on_every_launch():
    device = device_for(P150)
    assert np.isnan(device.download(device.allocate(3, 64)).view(np.float32)).all()
    assert not run("for (int i = 0; i < 1024; i++) word(l1)[i] = 0;" + SAVE).any()
    assert np.isnan(run(SAVE).view(np.float32)).all()


@pytest.mark.parametrize(
    ("after", "changed"),
    [
        ("", {}),
        ("word(l1)[500] = 7;", {500: 7}),
        (
            "noc_async_read(dram.get_noc_addr(0), l1 + 2048, 1024); noc_async_read_barrier();",
            {512 + n: n for n in range(256)},
        ),
        ("noc_async_write_page(0, dram, get_write_ptr(1)); noc_async_write_barrier();", {}),
    ],
)
def test_a_page_that_was_read_is_a_copy(after, changed):
    page = device_for(P150).upload(np.arange(1024, dtype=np.uint32)[None])
    fetch = "noc_async_read_page(0, dram, l1); noc_async_read_barrier();"
    launch(program([cb(0), cb(1)], reader=DATAFLOW + fetch + after + SAVE), page)
    assert list(device_for(P150).download(page)[0]) == [changed.get(n, n) for n in range(1024)]


def test_shuffling_exposes_a_race(monkeypatch):
    race = """if (get_absolute_logical_x()) noc_inline_dw_write(get_noc_addr(1, 2, flag), 1);
    else { noc_async_read_page(0, dram, l1); noc_async_read_barrier(); *word(l1) = *word(flag);"""
    seen = {}
    for seed in [*range(12), *range(12)]:
        monkeypatch.setenv("TTC_SHUFFLE", str(seed))
        value = run(race + SAVE + "}", (2, 1))[0]
        assert seen.setdefault(seed, value) == value
    assert set(seen.values()) == {0, 1}


@pytest.mark.parametrize("seed", range(8))
def test_one_route_keeps_its_order(seed, monkeypatch):
    monkeypatch.setenv("TTC_SHUFFLE", str(seed))
    body = f"""if (get_absolute_logical_x() == 0) {{ while (*word(flag) == 0) {{}} {SAVE} return; }}
    for (int i = 0; i < 1024; i++) word(l1)[i] = i;
    noc_async_write(l1, get_noc_addr(1, 2, l1), 4096);
    noc_semaphore_inc(get_noc_addr(1, 2, flag), 1);
    noc_async_writes_flushed();"""
    assert (run(body, (2, 1)) == np.arange(1024)).all()


def test_cores_write_different_bytes_of_a_page():
    body = """uint32_t x = get_absolute_logical_x();
    reinterpret_cast<volatile uint16_t*>(l1)[x] = 100 + x;
    noc_async_write(l1 + 2 * x, dram.get_noc_addr(0, 2 * x), 2);
    reinterpret_cast<volatile uint16_t*>(l1)[x + 1] = 0;
    noc_async_write_barrier();"""
    assert list(run(body, (11, 1)).view(np.uint16)[:11]) == list(range(100, 111))


def test_a_reserve_binds_only_the_pack_thread():
    compute = """compute_kernel_hw_startup(1, 1);
    cb_reserve_back(1, 2); cb_push_back(1, 2);
    cb_wait_front(1, 2); cb_reserve_back(1, 2); cb_pop_front(1, 2); cb_push_back(1, 2);
    cb_reserve_back(0, 1); cb_push_back(0, 1);"""
    assert run("cb_wait_front(0, 1); *word(l1) = 9;" + SAVE, compute=compute)[0] == 9


INTEGER = (
    "a + b, a - b, a * b, a / (b | 1), a % (b | 1), a >> (b & 31), a << (b & 15), a < b, a ^ b"
)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic(dtype):
    limits, count = np.iinfo(dtype), len(INTEGER.split(","))
    pairs = np.random.default_rng(0).integers(limits.min, limits.max, (20, 2), dtype)
    pairs[:10, 1] >>= 20
    body = f"""using T = {dtype}_t;
    auto in = reinterpret_cast<volatile T*>(get_common_arg_addr(2));
    auto out = reinterpret_cast<volatile T*>(l1);
    for (int i = 0; i < 20; i++) {{
        T a = in[2 * i], b = in[2 * i + 1], results[] = {{{INTEGER}}};
        for (T result : results) *out++ = result;
    }}"""
    page = run(body + SAVE, extra=[0, *pairs.view(np.uint32).ravel().tolist()])
    a, b = pairs.T
    rest = np.fmod(a, b | 1)
    wanted = [a + b, a - b, a * b, (a - rest) // (b | 1), rest, a >> (b & 31), a << (b & 15)]
    wanted = np.stack([*wanted, a < b, a ^ b], axis=1)
    np.testing.assert_array_equal(page.view(dtype)[: 20 * count].reshape(20, -1), wanted)


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_float_arithmetic(name, dtype):
    a, b, nan, tiny = dtype([1.7, -0.6, np.nan, np.finfo(dtype).smallest_subnormal])
    expressions = {
        "a + b * a - a / b": a + b * a - a / b,
        "tiny * 3": tiny * 3,
        "(a < b) + 2 * (a >= b) + 4 * (nan < a) + 8 * (nan >= a) + 16 * (nan != nan)": 18,
        "int64_t(b * 1e12f) / 1000000 + uint32_t(a)": int(b * dtype(np.float32(1e12))) // 10**6 + 2,
        "std::pow(a, b)": a**b,
        "std::atan2(a, b)": np.arctan2(a, b),
        "std::fmod(a, b) + std::fabs(b)": np.fmod(a, b) - b,
    } | {
        f"std::{f}(a)": getattr(np, f)(a)
        for f in [
            "exp",
            "expm1",
            "log",
            "log1p",
            "sqrt",
            "cbrt",
            "tanh",
            "sin",
            "cos",
            "tan",
            "floor",
            "ceil",
            "trunc",
            "rint",
        ]
    }
    stores = "".join(f"*out++ = {expression};" for expression in expressions)
    body = f"""auto in = reinterpret_cast<volatile {name}*>(get_common_arg_addr(2));
    {name} a = in[0], b = in[1], nan = in[2], tiny = in[3];
    auto out = reinterpret_cast<volatile {name}*>(l1); {stores} {SAVE}"""
    words = np.array([a, b, nan, tiny]).view(np.uint32).tolist()
    page = run(body, extra=[0, *words], includes="#include <cmath>").view(dtype)
    wanted = np.array(list(expressions.values()), dtype)
    np.testing.assert_array_max_ulp(page[: len(wanted)], wanted, 2)


def test_l1_buffers_last_between_launches():
    device = Simulator(P150)
    tensor, page = device.allocate_l1((3, 2), 100), device.allocate(1, 4096)
    assert tensor.buffer_address() == P150.l1_bytes - 128
    args = [page.buffer_address(), tensor.buffer_address()]
    head = DATAFLOW + "uint32_t at = get_common_arg_val<uint32_t>(1);"
    fill = "*word(at) = 10 * get_absolute_logical_y() + get_absolute_logical_x();"
    fetch = "noc_async_read(get_noc_addr(3, 3, at), l1, 4); noc_async_read_barrier();" + SAVE
    for grid, body in (((3, 2), fill), ((1, 1), fetch)):
        device.launch(program([cb(0)], grid, reader=head + body), [page], args)
    assert device.download(page)[0, 0] == 12
    assert list(device.download(tensor)[:, 0]) == [0, 1, 2, 10, 11, 12]


def test_memory_is_lazy_freed_and_bounded():
    device = Simulator(P150)
    huge = device.allocate(7 * 2**20, 4096)
    assert device.memory_stats().bytes_in_use >= 28 * 2**30
    with pytest.raises(OutOfMemoryError, match="p150 is out of DRAM"):
        device.allocate(2**20, 4096)
    with pytest.raises(OutOfMemoryError, match="out of L1"):
        device.allocate_l1((1, 1), 1_500_000)
    small, address = device.allocate(1, 4), huge.buffer_address()
    del huge
    assert device.allocate(2**20, 4096).buffer_address() == address
    del device
    gc.collect()
    assert small.buffer_address() > address


def test_threads_share_a_device():
    built = matmul_program(128, 128, 128, (2, 2))

    def error(seed):
        a, b = random_bf16(seed, 128, 128), random_bf16(seed + 1, 128, 128)
        return abs(run_matmul(built, a, b)[0] - a.astype(float) @ b.astype(float)).max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(error, range(16))) < 1e-4


def test_ctrl_c_returns():
    endless = program([cb(0)], (11, 10), reader="for (;;) noc_async_read_barrier();")
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        launch(endless)
    assert run("*word(l1) = 3;" + SAVE)[0] == 3


@pytest.mark.parametrize("progress", ["None", "lambda *_: time.sleep(0.2)"])
def test_python_may_exit_while_a_daemon_thread_is_in_a_launch(progress, tmp_path):
    """The exit lasts until the thread has asked for the GIL, in the engine or in its callback."""
    endless = program(reader="for (;;) noc_async_read_barrier();")
    (tmp_path / "program").write_bytes(pickle.dumps(endless))
    code = f"""if True:
        import pickle, sys, threading, time
        from ttc.hardware.cards import CARDS
        from ttc.runtime.simulator import Simulator
        device, endless = Simulator(CARDS["p150"]), pickle.load(open("program", "rb"))
        device._prepare(endless)
        run = lambda: device.launch(endless, [], progress={progress})
        threading.Thread(target=run, daemon=True).start()
        time.sleep(0.2)
        sys.modules["slow"] = type("Slow", (), {{"__del__": lambda _, s=time.sleep: s(0.5)}})()
        sys.exit(7)
    """
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (7, b"")


@pytest.mark.parametrize("name", ["TTC_NUMERICS", "TTC_SHUFFLE", "TTC_CYCLE_LIMIT"])
def test_bad_mode(name, monkeypatch):
    monkeypatch.setenv(name, "yes")
    with pytest.raises(Error, match=f"{name} must be .*'yes'"):
        launch(program(reader=""))
