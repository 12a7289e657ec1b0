import json
from pathlib import Path

import numpy as np
import pytest
from vendor.handwritten import compute, normal, section, tiles

import ttc.nn as ttnn
from ttc.nn import _formats as formats

GOLDEN = Path(__file__).parents[3] / "shared" / "data" / "vendor-golden"
INDEX = json.loads((GOLDEN / "index.json").read_text()) if GOLDEN.exists() else {}
NAMES = {"f32": "float32", "bf16": "bfloat16", "bfp8": "bfloat8_b"}
# In units of the last place of the result's format, and for gelu as an absolute error.
SFPU_ULPS = {
    "exp": 1,
    "tanh": 2,
    "rsqrt": 1,
    "log": 1,
    "recip": 1,
    "sigmoid": 3,
    "erf": 5,
    "sqrt": 1,
}
GELU_ERRORS = {("gelu", "f32"): 1e-6, ("gelu", "bf16"): 1.6e-2, ("gelu_fast", "f32"): 0.14}
GELU_ERRORS["gelu_fast", "bf16"] = 0.14


@pytest.fixture(scope="module")
def device():
    return ttnn.open_device()


def records(prefix):
    return [
        pytest.param(file, name, id=f"{file[:-4]}-{name}")
        for file, entry in INDEX.items()
        if file.startswith(prefix)
        for name in entry["outputs"]
        if "host" not in name
    ]


def run(device, body, inputs, source, out, count, **options):
    """As `compute`, from and to matrices of f32."""
    encoded = (formats.encode(x, ttnn.DataType(source), ttnn.TILE_LAYOUT) for x in inputs)
    pages = [(source, units.reshape(-1, units.shape[2]).view(np.uint32)) for units in encoded]
    result = compute(ttnn, device, body, pages, out, count, **options).view(np.uint8)
    return formats.decode(result[:, None], (32 * count, 32), ttnn.DataType(out), ttnn.TILE_LAYOUT)


def replay(device, file, name, math, inputs, count, start="compute_kernel_hw_startup(0, 16);"):
    entry = INDEX[file] | INDEX[file]["outputs"][name]
    return run(
        device,
        f"{start}\nfor (uint32_t i = 0; i < {count}; i++) {{ {section(math)} }}",
        inputs,
        NAMES[entry["in_format"]],
        NAMES[entry["out_format"]],
        count,
        to_dest=entry["unpack_to_dest"],
        fidelity=entry["fidelity"],
        fp32_dest_acc_en=entry["dest_bits"] == 32,
        bfp8_pack_precise=entry.get("bfp8_pack_precise", False),
    )


def matmul(device, a, b, source="bfloat16", **options):
    steps = f"for (uint32_t k = 0; k < {len(b) // 32}; k++) matmul_tiles(0, 1, k, k, 0);"
    start = "compute_kernel_hw_startup<SrcOrder::Reverse>(0, 1, 16); matmul_init(0, 1);"
    out = "float32" if options.get("fp32_dest_acc_en", True) else "bfloat16"
    return run(device, f"{start}\n{section(steps)}", [a, b], source, out, 1, **options)


def relative_rms(result, wanted):
    return np.sqrt(np.mean((result - wanted) ** 2) / np.mean(wanted**2))


@pytest.mark.parametrize(("file", "name"), records("matmul"))
def test_golden_matmul(device, file, name, monkeypatch):
    record, entry = np.load(GOLDEN / file), INDEX[file]["outputs"][name]
    operands = (
        record["a"][:, : entry["k"]],
        record["b"][: entry["k"]],
        NAMES[INDEX[file]["in_format"]],
    )
    options = {"fidelity": entry["fidelity"], "fp32_dest_acc_en": entry["dest_bits"] == 32}
    monkeypatch.setenv("TTC_NUMERICS", "exact")
    np.testing.assert_array_equal(matmul(device, *operands, **options), record[name])
    monkeypatch.setenv("TTC_NUMERICS", "fast")
    error = relative_rms(matmul(device, *operands, **options), record[name])
    assert error < (4e-4 if entry["dest_bits"] == 32 else 2e-2)


@pytest.mark.parametrize(("file", "name"), records("binary"))
def test_golden_binary(device, file, name):
    record, (_, unit, op, _) = np.load(GOLDEN / file), name.split("_")
    math = f"{op}_init(0, 1); {op}_tiles(0, 1, i, i, 0);"
    if unit == "sfpu":
        call = "binary_max_tile" if op == "max" else f"{op}_binary_tile"
        math = "copy_init(0); copy_tile(0, i, 0); copy_tile(1, i, 1);"
        math += "" if op == "copy" else f"{call}_init(); {call}(0, 1, 0);"
    result, wanted = replay(device, file, name, math, [record["a"], record["b"]], 2), record[name]
    if unit == "fpu" or op == "copy":
        np.testing.assert_array_equal(result.view(np.uint32), wanted.view(np.uint32))
    elif op == "div":
        ulp = 2.0**-23 if "dst32" in name else 2.0**-7
        np.testing.assert_allclose(result[16:], wanted[16:], rtol=ulp)
    else:
        np.testing.assert_array_equal(result[16:], wanted[16:])


@pytest.mark.parametrize(("file", "name"), records("pack"))
def test_golden_pack(device, file, name):
    record = np.load(GOLDEN / file)
    result = replay(device, file, name, "copy_init(0); copy_tile(0, i, 0);", [record["a"]], 2)
    # The special values of the first face have no meaning in a block format.
    rows = slice(16 if "bfp8" in name else 0, None)
    np.testing.assert_array_equal(result[rows], record[name][rows])


@pytest.mark.skipif(not INDEX, reason="needs the records of ttsim")
@pytest.mark.parametrize("name", ["bf16", "bfp8"])
def test_golden_host_conversion(name):
    record = np.load(GOLDEN / "pack.npz")
    tensor = ttnn.Tensor(record["a"][32:], ttnn.DataType(NAMES[name]), layout=ttnn.TILE_LAYOUT)
    np.testing.assert_array_equal(tensor.to_numpy(), record[f"y_host_{name}"])


@pytest.mark.parametrize(("file", "name"), records("unary"))
def test_golden_sfpu(device, file, name):
    record, op, dtype = np.load(GOLDEN / file), name[2:], INDEX[file]["in_format"]
    call = next(text for text in INDEX[file]["outputs"][name].values() if "_init" in str(text))
    x, wanted = record["x"], record[name]
    result = replay(device, file, name, f"copy_init(0); copy_tile(0, i, 0); {call}", [x], 4)
    ordinary = np.isfinite(wanted) & (abs(wanted) > 1e-36) & (abs(x) > 1e-36) & (abs(x) < 7e33)
    if op in SFPU_ULPS:
        distance = abs(result.view(np.int32) - wanted.view(np.int32))[ordinary]
        assert distance.max() <= SFPU_ULPS[op] << (16 if dtype == "bf16" else 0)
        np.testing.assert_array_equal(np.isnan(result), np.isnan(wanted))
    else:
        near = abs(x) <= 10
        assert abs(result[near] - wanted[near]).max() <= GELU_ERRORS[op, dtype]


@pytest.mark.parametrize("mode", ["fast", "exact"])
@pytest.mark.parametrize(
    ("fidelity", "least", "most"),
    [("LoFi", 2e-2, 4e-2), ("HiFi2", 2e-3, 6e-3), ("HiFi3", 0, 4e-4), ("HiFi4", 0, 4e-4)],
)
def test_fidelity(device, mode, fidelity, least, most, monkeypatch):
    monkeypatch.setenv("TTC_NUMERICS", mode)
    a, b = normal(0, 32, 128), normal(1, 128, 32)
    assert least <= relative_rms(matmul(device, a, b, fidelity=fidelity), a @ b) <= most


@pytest.mark.parametrize("mode", ["fast", "exact"])
def test_the_fpu_has_no_nan(device, mode, monkeypatch):
    monkeypatch.setenv("TTC_NUMERICS", mode)
    a, b = np.zeros((2, 32, 32), np.float32)
    a[0, 0], a[1, :2], a[2, 0] = np.inf, (np.inf, -np.inf), np.nan
    b[:2, 0], b[0, 1] = 1, 0.5
    result = matmul(device, a, b, fidelity="LoFi")[:3, :3]
    wanted = [[np.inf, 2.0**127, 0], [0, 2.0**127, 0], [np.inf, 1.5 * 2.0**127, 0]]
    np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize(("pool", "reduce"), [("SUM", np.sum), ("MAX", np.max)])
@pytest.mark.parametrize(("way", "axis"), [("ROW", 1), ("COL", 0), ("SCALAR", None)])
def test_reduce(device, pool, reduce, way, axis):
    x, kind = normal(0) - np.float32(4), f"<PoolType::{pool}, ReduceDim::REDUCE_{way}>"
    body = f"compute_kernel_hw_startup(0, 1, 16);\nreduce_init{kind}(0, 1, 16);"
    body += section(f"reduce_tile{kind}(0, 1, 0, 0, 0);")
    wanted = np.zeros((32, 32))
    wanted[: 32 if way == "ROW" else 1, : 32 if way == "COL" else 1] = reduce(
        x, axis, keepdims=True
    )
    result = run(device, body, [x, np.ones_like(x)], "bfloat16", "float32", 1)
    np.testing.assert_allclose(result, wanted, rtol=5e-3)


@pytest.mark.parametrize(("scaler", "bits"), [("bfloat16", 8), ("float32", 11)])
def test_a_rows_maximum_has_the_bits_of_its_scaler(device, scaler, bits):
    x, kind = np.full((32, 32), 2 - 2**-20, np.float32), "<PoolType::MAX, ReduceDim::REDUCE_ROW>"
    body = f"compute_kernel_hw_startup(0, 1, 16);\nreduce_init{kind}(0, 1, 16);"
    body += section(f"reduce_tile{kind}(0, 1, 0, 0, 0);")
    inputs = [("float32", tiles(x, "float32")), (scaler, tiles(np.ones_like(x), scaler))]
    result = compute(ttnn, device, body, inputs, "float32", 1).view(np.float32)
    assert result.flat[0] == 2 - 2.0 ** (1 - bits)


@pytest.mark.parametrize(("name", "bits"), [("bfloat8_b", 7), ("bfloat4_b", 3)])
def test_block_formats_survive_a_copy(device, name, bits):
    x = normal(0, bits=24)
    stored = ttnn.Tensor(x, ttnn.DataType(name), layout=ttnn.TILE_LAYOUT).to_numpy()
    assert 0 < abs(stored - x).max() <= 4 / 2**bits
    body = "compute_kernel_hw_startup(0, 16);\n" + section("copy_init(0); copy_tile(0, 0, 0);")
    for out in (name, "float32"):
        np.testing.assert_array_equal(run(device, body, [x], name, out, 1), stored)


@pytest.mark.parametrize("rows", [1, 5, 20])
@pytest.mark.parametrize("padding", [0, 1, np.nan])
def test_padding_stays_in_its_rows_and_columns(device, rows, padding):
    a, b = normal(0, 32, 96), normal(1, 96, 32)
    a[rows:], b[:, 30:] = padding, padding
    result = matmul(device, a, b)
    np.testing.assert_allclose(result[:rows, :30], (a @ b)[:rows, :30], atol=1e-4)
    np.testing.assert_array_equal(result[rows:], np.broadcast_to(result[rows], (32 - rows, 32)))
    assert not np.isnan(result).any()
