"""The compute calls that only hand-written kernels make."""

import math

import numpy as np
import pytest
from vendor import handwritten, sfpu_without_ops
from vendor.handwritten import section

import ttc
import ttc.nn as ttnn
from ttc.runtime.errors import DeviceFaultError

X = handwritten.normal(0)
HEADERS = [*sfpu_without_ops.HEADERS, "tilize", "pack_untilize"]
LOAD = "copy_init(0); copy_tile(0, 0, 0); "


@pytest.fixture
def device():
    device = ttnn.open_device()
    yield device
    ttnn.close_device(device)


def run(device, body, count=1, **options):
    inputs = [("float32", handwritten.tiles(X))]
    body = f"compute_kernel_hw_startup(0, 16);\n{body}"
    options["headers"] = HEADERS
    pages = handwritten.compute(ttnn, device, body, inputs, "float32", count, **options)
    return handwritten.untiled(pages).view(np.float32)


def test_rows_and_tiles(device):
    whole = handwritten.WHOLE_NUMBERS
    left, right = np.hsplit(whole, 2)
    wanted = {
        "tilized": whole,
        "untilized": whole,
        "dst_first": left - right,
        "dst_second": right - left,
        "row": right[[0] * 32],
        "column": right[:, [0] * 32],
    }
    for label, bits in handwritten.rearranged(ttnn, device).items():
        np.testing.assert_array_equal(bits.view(np.float32), wanted[label], label)


def test_functions_without_ops(device):
    x, y = (each[32:64] for each in handwritten.float_operands())
    wanted = {
        "clamp_tile": np.clip(x, -1, 2.5),
        "leaky_relu_tile": np.where(x < 0, 1.5 * x, x),
        "nextafter_binary_tile": np.nextafter(x, y),
        "lerp_tile<DataFormat::Float32>": x + x * (y - x),
        "remainder_tile": x % 1.5,
        "cumsum_tile": x.cumsum(0),
        "asinh_tile": np.arcsinh(x),
        "erfc_tile": np.vectorize(math.erfc)(x),
        "logaddexp_binary_tile": np.logaddexp(x, y),
        "elu_tile": np.where(x > 0, x, 1.5 * np.expm1(x)),
        "softplus_tile": np.where(x > 5, x, np.logaddexp(0, 2 * x) / 2),
    }
    every = {k: v for calls in sfpu_without_ops.FLOAT.values() for k, v in calls.items()}
    calls = {label: every[label] for label in wanted}
    results = handwritten.sfpu(ttnn, device, calls, handwritten.float_operands(), HEADERS)
    for label, bits in results.items():
        got = bits[32:64].view(np.float32)
        np.testing.assert_allclose(got, wanted[label], 1e-5, 1e-5, err_msg=label)


def test_approximate_exp_takes_its_scale_from_the_init(device):
    call = "exp_tile_init<true, 0x3F000000>(); exp_tile<true>(0);"
    error = abs(run(device, section(LOAD + call)) / np.exp(X / 2) - 1)
    assert 0.02 < error.max() < 0.04


@pytest.mark.parametrize(("coarse", "least", "most"), [(False, 0, 2e-7), (True, 2e-3, 8e-3)])
def test_math_approx_mode_chooses_the_reciprocal(device, coarse, least, most):
    body = section(LOAD + "recip_tile_init(); recip_tile(0);")
    assert least <= abs(run(device, body, math_approx_mode=coarse) * X - 1).max() < most


def test_the_pack_thread_overlaps_the_sfpu_with_products(device):
    products = "matmul_init(0, 0); for (int k = 0; k < 16; k++) matmul_tiles(0, 0, 0, 0, 0);"
    bodies = (
        ("silu_tile_init();", section(products + "silu_tile(0);")),
        ("silu_tile_init_pack();", section(products, "silu_tile_pack(0); pack_tile(0, 16);")),
    )
    results, times = [], []
    for init, step in bodies:
        with ttc.profile() as report:
            results.append(run(device, f"{init} for (int i = 0; i < 32; i++) {{ {step} }}", 32))
        times.append(report.device_ns)
    np.testing.assert_array_equal(*results)
    assert times[1] < 0.75 * times[0]


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        (section(LOAD + "tiled_prod_tile(0);"), "tiled_prod_tile"),
        (section(LOAD + "mask_tile_init(); mask_tile(0, 2);"), "the slot after its data"),
        (section(LOAD + "exp_tile_init(); elu_tile(0, 0);"), "needs elu_tile_init"),
        (section(LOAD + "silu_tile_init(); silu_tile_pack(0);"), "has had no init"),
        ("pack_untilize_dest_init<1>(16);" + section(LOAD), "pack_untilize_uninit is missing"),
        (section(LOAD, "pack_untilize_dest<1>(16);"), "needs pack_untilize_dest_init"),
        ("copy_init(0); cb_reserve_back(16, 1); tilize_block(0, 1, 16);", "needs tilize_init"),
        ("t6_semaphore_wait_on_zero<p_stall::STALL_PACK>(0);", "comes before its post"),
    ],
    ids=range(8),
)
def test_faults(device, body, pattern):
    with pytest.raises(DeviceFaultError, match=pattern):
        run(device, body)
