import runpy
from pathlib import Path

import numpy as np
import pytest
from vendor import handwritten
from vendor.handwritten import buffer, cores, kernel

import ttc
import ttc.nn as ttnn
from ttc.runtime.errors import DeviceFaultError, InvalidInputError

DRAM, L1 = ttnn.DRAM_MEMORY_CONFIG, ttnn.L1_MEMORY_CONFIG
BLOCKS = ttnn.create_sharded_memory_config(
    (128, 96), ttnn.CoreGrid(x=3, y=2), ttnn.ShardStrategy.BLOCK
)


@pytest.fixture
def device():
    device = ttnn.open_device(device_id=0)
    yield device
    ttnn.close_device(device)


def run(device, *kernels, cbs=()):
    data = ttnn.Tensor(np.zeros((1, 8), np.uint32), device=device)
    return ttnn.generic_op([data, data], ttnn.ProgramDescriptor(kernels, [], cbs))


def reader(source, **options):
    return kernel(ttnn, source, ttnn.ReaderConfigDescriptor(), cores(ttnn), **options)


@pytest.mark.parametrize("config", [DRAM, L1, BLOCKS])
@pytest.mark.parametrize("layout", ttnn.Layout)
@pytest.mark.parametrize("dtype", [ttnn.uint32, ttnn.bfloat16])
def test_round_trip(device, config, layout, dtype):
    values = np.random.default_rng(0).integers(0, 200, (2, 45, 77))
    tensor = ttnn.Tensor(tensor=values, data_type=dtype, layout=layout).to(device, config)
    np.testing.assert_array_equal(tensor.cpu().to_numpy(), values)


@pytest.mark.parametrize("config", ["ReaderConfigDescriptor", "WriterConfigDescriptor"])
def test_multicast(device, config):
    pages = handwritten.multicast(ttnn, device, config)["pages"]
    wanted = np.arange(1024) * 7919
    wanted[1:6] = np.arange(1041, 1046) * 7919
    assert (pages[:, :100] == wanted[:100]).all()
    assert list(pages[:, 100]) == [601, 701, 801, 602, 702, 802]
    assert list(pages[:3, 101]) == [703, 1003, 1103]


def test_buffers_over_shards(device):
    result = handwritten.sharded(ttnn, device, "BLOCK", "COL_MAJOR")["tensor"]
    added = (result - np.arange(128 * 128).reshape(128, 128))[::32, ::32]
    np.testing.assert_array_equal(added[::2, ::2], [[100_000, 300_000], [200_000, 400_000]])
    np.testing.assert_array_equal(added[:2, :2] % 10, [[0, 1], [2, 3]])


def test_kernel_reads_a_tensor_interleaved_in_l1(device, capsys):
    data = ttnn.Tensor(np.arange(300 * 5).reshape(300, 5), ttnn.uint32, device, mem_config=L1)
    source = """#include "api/debug/dprint.h"
    void kernel_main() {
        auto pages = TensorAccessor(TensorAccessorArgs<0>(), get_arg_val<uint32_t>(0), 20);
        noc_async_read_page(get_named_compile_time_arg_val("page"), pages, get_write_ptr(0));
        noc_async_read_barrier();
        DPRINT("{} {:#x} ", reinterpret_cast<uint32_t*>(get_write_ptr(0))[2], 255u);
        DPRINT("{} {} {:.2f} {{}}\\n", -1, "text", 0.5f);
    }"""
    args = ttnn.RuntimeArgs()
    args[0][0] = [data.buffer_address()]
    accessor = ttnn.TensorAccessorArgs(data).get_compile_time_args()
    printing = reader(source, compile_time_args=accessor, named_compile_time_args=[("page", 247)])
    printing.runtime_args = args
    run(device, printing, cbs=[buffer(ttnn, 0, "uint32", 1, cores(ttnn))])
    assert capsys.readouterr().out == "(0, 0) reader: 1237 0xff -1 text 0.50 {}\n"


def test_kernels_have_the_standard_library_and_their_buffers_formats(device, capsys):
    source = """#include <numeric>
    #include <optional>
    #include "api/debug/dprint.h"
    static_assert(get_dataformat(3) == DataFormat::Bfp8_b);
    void kernel_main() {
        std::optional sizes = std::array{get_tile_size(1), get_tile_size(3)};
        DPRINT("{}\\n", std::accumulate(sizes->begin(), sizes->end(), 0));
    }"""
    cbs = [
        buffer(ttnn, index, name, 1, cores(ttnn))
        for index, name in ((1, "float32"), (3, "bfloat8_b"))
    ]
    run(device, reader(source), cbs=cbs)
    assert str(4096 + 1088) in "".join(capsys.readouterr())


def test_errors_name_the_users_files(device, tmp_path):
    path, header = tmp_path / "mine.cpp", tmp_path / "helper.h"
    path.write_text('#include "helper.h"\nvoid kernel_main() {\n    help();\n    oops;\n}\n')
    header.write_text("inline void help() {}\n")
    from_file = ttnn.KernelDescriptor(
        kernel_source=str(path), core_ranges=cores(ttnn), config=ttnn.WriterConfigDescriptor()
    )
    with pytest.raises(InvalidInputError, match=r"mine.cpp:4:5: error"):
        run(device, from_file)
    path.write_text(path.read_text().replace("oops", ""))
    run(device, from_file)
    header.write_text("\ninline void help() { cb_wait_front(5, 1); }\n")
    with pytest.raises(DeviceFaultError, match=r"writer kernel, helper.h:2: circular buffer 5"):
        run(device, from_file)


EMPTY = "void kernel_main() {}"
NOC0 = ttnn.DataMovementConfigDescriptor(ttnn.DataMovementProcessor.RISCV_0, ttnn.NOC.NOC_0)


@pytest.mark.parametrize(
    ("kernels", "pattern"),
    [
        ([reader(EMPTY), reader(EMPTY)], "a core has a reader kernel twice"),
        ([reader(EMPTY), kernel(ttnn, EMPTY, NOC0, cores(ttnn))], "use NoC 0"),
        ([kernel(ttnn, EMPTY, NOC0, cores(ttnn, 0, 0, 12, 0))], r"\(11, 0\), but p150 has 11 x 10"),
        ([reader(EMPTY, args=[((1, 1), [1])])], r"\(1, 1\) has runtime arguments but not"),
        ([reader(EMPTY, args=[((0, 0), [-1])])], "-1 is not an unsigned"),
        ([reader(EMPTY, compile_time_args=[0.5])], "must be an integer"),
        ([ttnn.KernelDescriptor("missing.cpp", config=NOC0)], "cannot read the kernel missing.cpp"),
    ],
)
def test_bad_program(device, kernels, pattern):
    with pytest.raises(ttc.Error, match=pattern):
        run(device, *kernels)


def test_a_closed_device_says_so():
    device = ttnn.open_device(target="n150")
    tensor = ttnn.Tensor(np.ones((2, 2), np.float32), device=device)
    ttnn.close_device(device)
    for use in (tensor.cpu, lambda: ttnn.Tensor([1.0]).to(device)):
        with pytest.raises(InvalidInputError, match="closed"):
            use()


def test_a_smaller_worker_l1_makes_room_for_code(device):
    long = reader('void kernel_main() { asm volatile(".rept 20000\\n nop\\n .endr"); }')
    with pytest.raises(DeviceFaultError, match="code"):
        run(device, long)
    run(ttnn.open_device(worker_l1_size=1_200_000), long)


def test_profiler(device):
    run(device, reader(EMPTY))
    ttnn.experimental.profiler.start(device)
    with ttc.profile() as report:
        handwritten.multicast(ttnn, device, "ReaderConfigDescriptor")
    ttnn.experimental.profiler.stop(device)
    run(device, reader(EMPTY))
    (row,) = ttnn.experimental.profiler.get_report(device)
    assert (row["name"], row["duration_us"]) == ("generic_op", report.device_ns / 1000)


def test_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generic_op.py"))
    assert capsys.readouterr().out == "largest error: 0.0\n"
