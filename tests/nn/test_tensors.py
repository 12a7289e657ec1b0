"""Types, layouts and memories, files and printing, and what is refused."""

import numpy as np
import pytest
from nn.kit import normal

import ttc
import ttc.nn as ttnn

TILE, ROWS = ttnn.TILE_LAYOUT, ttnn.ROW_MAJOR_LAYOUT
DRAM, L1 = ttnn.DRAM_MEMORY_CONFIG, ttnn.L1_MEMORY_CONFIG
equal = np.testing.assert_array_equal


def put(array, device, dtype=ttnn.bfloat16, layout=TILE, config=None):
    return ttnn.from_numpy(array, dtype, layout=layout, device=device, memory_config=config)


def sharded(shape, strategy, x, y, orientation=None):
    grid, strategy = ttnn.CoreGrid(x=x, y=y), ttnn.ShardStrategy[strategy]
    return ttnn.create_sharded_memory_config(shape, grid, strategy, orientation)


def launched(function):
    with ttc.profile() as report:
        result = function()
    return result, report


@pytest.mark.parametrize("dtype", [ttnn.bfloat16, ttnn.uint32])
@pytest.mark.parametrize("shape", [(), (3,), (5, 1), (2, 33, 17), (3, 70, 1000)])
def test_changing_layout_keeps_every_bit_and_pads_with_zeros(device, shape, dtype):
    bits = np.random.default_rng(0).integers(0, 2**32, shape, np.uint32)
    array = bits.astype(np.uint16).view("bfloat16") if dtype is ttnn.bfloat16 else bits
    rows = put(array, device, dtype, ROWS)
    tiles = ttnn.to_layout(rows, TILE, memory_config=L1)
    equal(tiles._contents(), ttnn.Tensor(array, dtype, layout=TILE)._contents())
    equal(tiles.to(ROWS)._contents(), rows._contents())


@pytest.mark.parametrize("layout", [TILE, ROWS])
@pytest.mark.parametrize(
    "config",
    [
        L1,
        sharded((192, 128), "HEIGHT", 3, 2),
        sharded((192, 128), "WIDTH", 2, 2),
        sharded((192, 128), "BLOCK", 2, 3),
        sharded((192, 128), "BLOCK", 3, 4, ttnn.ShardOrientation.COL_MAJOR),
    ],
)
def test_ops_read_and_write_every_memory(device, config, layout):
    x = normal(2, 96, 128)
    moved = ttnn.to_memory_config(put(x, device, layout=layout), config)
    equal(moved.to_numpy(), x)
    result, report = launched(lambda: ttnn.neg(moved))
    assert [program.name for program in report.programs] == ["neg"]
    assert (result.memory_config(), result.layout) == (config, layout)
    equal(result.to_numpy(), -x)
    equal(ttnn.to_memory_config(result, DRAM).to_numpy(), -x)


@pytest.mark.parametrize("layout", [TILE, ROWS])
@pytest.mark.parametrize("strategy", ["HEIGHT", "WIDTH", "BLOCK"])
def test_a_result_is_sharded_without_a_spec(device, strategy, layout):
    x, config = normal(3, 130, 70), getattr(ttnn, f"L1_{strategy}_SHARDED_MEMORY_CONFIG")
    result = ttnn.neg(put(x, device, layout=layout), memory_config=config)
    assert result.memory_config().memory_layout is config.memory_layout
    equal(result.to_numpy(), -x)


def test_tensors_in_l1_cause_no_dram_traffic(device):
    a = normal(128, 128)
    x = put(a, device, config=L1)
    result, report = launched(lambda: ttnn.relu(x @ x))
    assert ([p.name for p in report.programs], report.dram_bytes) == (["matmul", "relu"], 0)
    np.testing.assert_allclose(result.to_numpy(), np.maximum(a @ a, 0), atol=0.3)


def test_l1_has_its_real_size_and_programs_make_do_with_the_rest(device):
    def take(tiles_per_core):
        return ttnn.empty((32 * 110, 32 * tiles_per_core), ttnn.bfloat16, TILE, device, L1)

    first = take(600)
    with pytest.raises(ttc.UnsupportedError, match="out of L1"):
        take(200)
    a = normal(256, 2048)
    x, grid = put(a, device), ttnn.CoreGrid(x=1, y=1)
    result = ttnn.matmul(x, x, transpose_b=True, core_grid=grid, dtype=ttnn.float32)
    np.testing.assert_allclose(result.to_numpy(), a @ a.T, rtol=2e-3, atol=0.5)
    rest = take(112)
    with pytest.raises(ttc.UnsupportedError, match="too little L1"):
        ttnn.matmul(x, x, transpose_b=True)
    ttnn.deallocate(first)
    assert take(200).is_allocated() and rest.is_allocated()


@pytest.mark.parametrize(("dtype", "step"), [(ttnn.bfloat8_b, 2**-6), (ttnn.bfloat4_b, 2**-2)])
def test_block_floats(device, dtype, step):
    x = normal(40, 70)
    stored = put(x, device, dtype)
    assert 0 < abs(stored.to_numpy() - x).max() <= step
    equal(ttnn.typecast(stored, ttnn.float32).to_numpy(), stored.to_numpy())
    # exp of the padding is 1, which must not take the exponent of the small values beside it.
    exponents = put(x / 16 - 8, device)
    small = ttnn.exp(exponents, dtype=dtype)
    assert small.dtype is dtype
    np.testing.assert_allclose(small.to_numpy(), np.exp(exponents.to_numpy()), rtol=2 * step)
    assert ttnn.to_layout(stored, ROWS).dtype is ttnn.bfloat16


def test_a_matmul_reads_block_float_weights_as_they_are(device):
    a = normal(40, 200)
    x, weight = put(a, device), put(normal(1, 1, 200, 70), device, ttnn.bfloat8_b)
    result, report = launched(lambda: ttnn.linear(x, weight))
    assert [program.name for program in report.programs] == ["linear"]
    np.testing.assert_allclose(result.to_numpy(), a @ weight.to_numpy(), atol=0.3, strict=True)


def test_core_grid_and_fidelity_take_effect(device):
    a = normal(256, 256)
    x, errors = put(a, device), []
    for fidelity in (ttnn.MathFidelity.LoFi, ttnn.MathFidelity.HiFi4):
        config = ttnn.WormholeComputeKernelConfig(math_fidelity=fidelity, fp32_dest_acc_en=True)
        options = {"compute_kernel_config": config, "core_grid": ttnn.CoreGrid(y=2, x=3)}
        result, report = launched(lambda: ttnn.matmul(x, x, **options))  # noqa: B023
        assert 1 < max(program.cores for program in report.programs) <= 6
        errors.append(abs(result.to_numpy() - a @ a).mean())
    assert errors[0] > 4 * errors[1]


def test_the_program_cache_serves_new_tensors_and_new_positions(device):
    cache, counts = put(np.zeros((2, 2, 64, 32)), device), []
    address = cache.buffer_address()
    for token in range(30, 34):
        step = put(np.full((1, 2, 32, 32), token), device)
        ttnn.kv_cache.update_cache_for_token_(cache, step + 1, token)
        counts.append(device.num_program_cache_entries())
    assert len(set(counts)) == 1 and cache.buffer_address() == address
    equal(cache.to_numpy()[1, 1, 29:35, 7], [0, 31, 32, 33, 34, 0])


@pytest.mark.parametrize("config", [DRAM, L1])
def test_writing_into_a_given_tensor(device, config):
    a = normal(64, 64)
    x, out = (put(a, device, config=config) for _ in range(2))
    result, report = launched(lambda: ttnn.neg(x, output_tensor=out))
    assert result is out and len(report.programs) == 1
    equal(out.to_numpy(), -a)
    ttnn.transpose(x, 0, 1, output_tensor=x)
    equal(x.to_numpy(), a.T)


def test_creation(device):
    ones = ttnn.ones([3, 40], dtype=ttnn.int32, layout=TILE, device=device, memory_config=L1)
    for like, value in [(ttnn.zeros_like(ones), 0), (ttnn.full_like(ones, 2**30 + 1), 2**30 + 1)]:
        assert (like.dtype, like.layout, like.memory_config()) == (ttnn.int32, TILE, L1)
        equal(like.to_numpy(), np.full((3, 40), value))
    equal(ttnn.ones_like(ttnn.zeros((2,))).to_numpy(), [1, 1])
    equal(ttnn.arange(9, 2, -3, device=device).to_numpy(), [9, 6, 3])
    assert ttnn.empty((2, 3), device=device).shape == [2, 3]
    assert ttnn.full((1,), 2.5).item() == 2.5 and ones.padded_shape == (32, 64)


def test_a_tensor_from_a_flat_list(device):
    x = ttnn.Tensor([1, 2, 3, 4, 5, 6], [2, 3], ttnn.int32, TILE, device)
    assert (x.to_list(), x.layout, x.device()) == ([[1, 2, 3], [4, 5, 6]], TILE, device)


@pytest.mark.parametrize(
    ("call", "reference"),
    [
        (lambda x: x + 1.0, lambda a: a + 1),
        (lambda x: ttnn.addalpha(x, x), lambda a: 2 * a),
        (lambda x: ttnn.where(ttnn.gtz(x), x, 0.0), lambda a: a.clip(0)),
        (lambda x: ttnn.eq(x, 2.0**24), lambda a: 0 * a),
        (lambda x: ttnn.div(x, value=2.0, rounding_mode="floor"), lambda a: a // 2),
    ],
)
def test_whole_floats_leave_integers_exact(device, call, reference):
    a = np.int32([[2**24 + 1, -(2**29) - 3]])
    equal(call(put(a, device, ttnn.int32)).to_numpy(), reference(a), strict=True)


def test_max_pooling_of_integers(device):
    x = put(-np.arange(1, 5).reshape(1, 2, 2, 1), device, ttnn.int32)
    equal(ttnn.max_pool2d(x, 1, 2, 2, 1, 2, 2, 1).to_numpy().ravel(), [-1, -2, -3, -4])


def test_the_slope_of_abs_at_zero_is_zero(device):
    [slope] = ttnn.abs_bw(put([1, 1, 1], device), put([-2, 0, 2], device))
    equal(slope.to_numpy(), [-1, 0, 1])


def test_rand(device):
    a, b, c = (ttnn.rand((64, 64), device, seed=seed).to_numpy() for seed in (7, 7, 0))
    assert (a == b).all() and (a != c).any()
    assert 0 <= a.min() < 0.01 and 0.99 < a.max() < 1 and abs(a.mean() - 0.5) < 0.03
    assert ttnn.rand((64, 64), device, low=1, high=2, seed=7).to_numpy().max() == 2 - 2**-7


def test_files(device, tmp_path):
    x = put(normal(40, 70), device, ttnn.bfloat8_b)
    ttnn.dump_tensor(tmp_path / "x.tensorbin", x)
    loaded = ttnn.load_tensor(tmp_path / "x.tensorbin", device=device)
    assert (loaded.dtype, loaded.layout, loaded.device()) == (x.dtype, TILE, device)
    equal(loaded.to_numpy(), x.to_numpy())
    for array in (np.ones(3), np.zeros(3)):
        cached = ttnn.as_tensor(array, ttnn.float32, cache_file_name=tmp_path / "weights/w")
        equal(cached.to_numpy(), np.ones(3))
    np.savez(tmp_path / "other.npz", np.ones(3))
    (tmp_path / "junk").write_text("junk")
    for name in ("other.npz", "junk", "missing"):
        with pytest.raises(ttc.InvalidInputError, match=name):
            ttnn.load_tensor(tmp_path / name)


def test_printing(device):
    x = put(np.arange(40).reshape(1, 40), device)
    tail = "shape=Shape([1, 40]), dtype=DataType::BFLOAT16, layout=Layout::TILE)"
    assert str(x) == f"ttnn.Tensor([[  0.0000,   1.0000, ...,  38.0000,  39.0000]], {tail}"
    ttnn.set_printoptions(profile="full")
    try:
        assert "20.0000" in str(x)
    finally:
        ttnn.set_printoptions(profile="short")
    moved = ttnn.reallocate(x)
    assert "not allocated" in str(x) and "39.0000" in str(moved)


def test_the_wormhole_card():
    device, a = ttnn.open_device(target="n150"), normal(3, 40, 50)
    x = put(a, device, layout=ROWS, config=L1)
    equal((ttnn.to_layout(x, TILE) + x).to_numpy(), 2 * a)
    assert device.arch() is ttnn.Arch.WORMHOLE_B0


INVALID, UNSUPPORTED = ttc.InvalidInputError, ttc.UnsupportedError


@pytest.mark.parametrize(
    ("kind", "message", "call"),
    [
        (INVALID, r"ttnn.matmul: cannot multiply \[40, 64\] by \[40, 64\]", lambda x: x @ x),
        (INVALID, "ttnn.add: .*incompatible shapes", lambda x: x + x[:3]),
        (INVALID, "ttnn.reshape: cannot reshape", lambda x: ttnn.reshape(x, (7, 7))),
        (INVALID, "ttnn.sum: axis 2", lambda x: ttnn.sum(x, dim=2)),
        (INVALID, "out of bounds", lambda x: x[40]),
        (INVALID, "missing a required argument: 'value'", lambda x: ttnn.heaviside(x)),
        (INVALID, "on the host", lambda x: ttnn.exp(x.cpu())),
        (INVALID, "expected a ttnn tensor, not numpy.ndarray", lambda x: ttnn.add(x, np.ones(3))),
        (INVALID, "expected a tensor", lambda x: ttnn.exp(1.0)),
        (INVALID, "expected a torch tensor", lambda x: ttnn.from_torch([1, 2])),
        (INVALID, "needs TILE_LAYOUT", lambda x: ttnn.to_layout(x, ROWS, ttnn.bfloat8_b)),
        (INVALID, "expected a MemoryConfig", lambda x: ttnn.exp(x, memory_config="L1")),
        (INVALID, "must be a config", lambda x: ttnn.exp(x, compute_kernel_config="LoFi")),
        (INVALID, "real numbers", lambda x: ttnn.from_numpy([1j], ttnn.float32)),
        (INVALID, "does not fit", lambda x: ttnn.exp(x, output_tensor=x[:3])),
        (INVALID, "0 x 1 cores", lambda x: ttnn.exp(x, core_grid=ttnn.CoreGrid(x=0, y=1))),
        (INVALID, "different devices", lambda x: x + x.to(ttnn.open_device())),
        (INVALID, "from 0 to 39, not 40", lambda x: ttnn.update_cache(x, x, 40)),
        (INVALID, "must be a GeluVariant", lambda x: ttnn.gelu(x, variant="tanh")),
        (INVALID, "no condition", lambda x: 1 if ttnn.sum(x) > 0 else 2),
        (INVALID, "1099511627776 does not fit int32", lambda x: ttnn.from_numpy([0, 2**40])),
        (INVALID, "nan does not fit", lambda x: ttnn.from_numpy([np.nan], ttnn.int32)),
        (INVALID, "-1 does not fit uint16", lambda x: ttnn.from_numpy([-1], ttnn.uint16)),
        (INVALID, "not an array", lambda x: ttnn.Tensor([[1], [2, 3]], ttnn.float32)),
        (INVALID, r"3 values do not make \[2\]", lambda x: ttnn.Tensor([1] * 3, [2], ttnn.int32)),
        (INVALID, "zeros: dtype must be a ttnn.DataType", lambda x: ttnn.zeros([2], dtype="f")),
        (INVALID, "not numpy.ndarray", lambda x: ttnn.deallocate(np.ones(3))),
        (INVALID, "missing a required argument: 'device'", lambda x: ttnn.rand([2])),
        (INVALID, "arange: .*zero", lambda x: ttnn.arange(0, 5, 0)),
        (UNSUPPORTED, "ones: the argument tile", lambda x: ttnn.ones([2], tile=16)),
        (UNSUPPORTED, "argument global_cb", lambda x: ttnn.matmul(x, x, global_cb=1)),
        (INVALID, "must be a ttnn.Tile", lambda x: ttnn.from_numpy([1], tile=1)),
        (UNSUPPORTED, "no activation 'swirl'", lambda x: ttnn.exp(x, activations=["swirl"])),
    ],
)  # fmt: skip
def test_an_error_names_the_line(device, kind, message, call):
    with pytest.raises(kind, match=message) as raised:
        call(put(normal(40, 64), device))
    assert str(raised.value).startswith(f"{__file__}:{call.__code__.co_firstlineno}: ttnn.")


def test_what_is_missing_says_so():
    assert not hasattr(ttnn, "all_to_all_dispatch")
    assert {name for name in vars(ttnn) if name[0] != "_"} == set(ttnn.__all__)
    with pytest.raises(UNSUPPORTED, match=r"ttnn\.experimental\.deepseek_router is not supported"):
        ttnn.experimental.deepseek_router  # noqa: B018
    with pytest.raises(UNSUPPORTED, match="input_channels_alignment"):
        ttnn.Conv2dConfig(input_channels_alignment=16)


@pytest.mark.parametrize(
    "use", [ttnn.exp, ttnn.to_numpy, ttnn.clone, ttnn.zeros_like, ttnn.jit(ttnn.exp)]
)
def test_a_freed_tensor_and_a_closed_device(device, use):
    x, y = (put(normal(32, 32), device) for _ in range(2))
    use(x)
    ttnn.deallocate(x)
    with pytest.raises(INVALID, match="deallocated"):
        use(x)
    ttnn.close_device(device)
    with pytest.raises(INVALID, match="closed"):
        use(y)
    with pytest.raises(INVALID, match="closed"):
        put(normal(32, 32), device)


def test_a_comparison_is_the_same_in_every_spelling(device):
    x = put([0.1, 1], device)
    equal((x == np.float32(1)).to_numpy(), [0, 1])
    equal([ttnn.eq(x, 0.1).to_numpy(), ttnn.eq_(x, 0.1).to_numpy()], [[1, 0]] * 2)


def test_comparisons_of_two_types_are_exact(device):
    signed = put([257, -1, 7], device, ttnn.int32)
    equal(ttnn.gt(signed, put([256, 0, 7], device)).to_numpy(), [1, 0, 0])
    equal(ttnn.lt(signed, put([2**31, 0, 7], device, ttnn.uint32)).to_numpy(), [1, 1, 0])
    with pytest.raises(INVALID, match="-1 does not fit uint32"):
        ttnn.maximum(put([5], device, ttnn.uint32), -1)


def test_an_activation_and_its_parameter_may_be_a_pair(device):
    result = ttnn.add(put([-5, 1], device), 1, activations=[(ttnn.UnaryOpType.LEAKY_RELU, 0.5)])
    equal(result.to_numpy(), [-2, 2])


def test_conv3d_follows_the_dilation_of_its_config(device):
    x = put(np.arange(3).reshape(1, 3, 1, 1, 1), device, layout=ROWS)
    result = ttnn.experimental.conv3d(
        input_tensor=x,
        weight_tensor=ttnn.ones((1, 1, 2, 1, 1)),
        config=ttnn.Conv3dConfig(dilation=[2, 1, 1]),
        output_channels=1,
        kernel_size=[2, 1, 1],
    )
    equal(result.to_numpy().ravel(), [2])
