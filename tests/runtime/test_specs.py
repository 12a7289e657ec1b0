import ml_dtypes
import numpy as np
import pytest

import ttc
from ttc.runtime import layout, specs
from ttc.runtime.model import TensorSpec

FLOAT8 = [name for name in dir(ml_dtypes) if name.startswith("float8")]
CODES = {"float16": 16, "bfloat16": 16, "int16": 16, "uint8": 8, "int4": 4, "uint2": 2, "bool": 1}


def accept(dtype, array):
    return specs.accept([TensorSpec("x", dtype, np.shape(array))], [array])[0]


@pytest.mark.parametrize(
    ("dtype", "bits"), [*CODES.items(), ("float4_e2m1fn", 4), *((name, 8) for name in FLOAT8)]
)
def test_every_code_survives_widening(dtype, bits):
    array = np.arange(1 << bits).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)
    (wide,) = specs.widen(dtype, array)
    assert wide.dtype == layout.HOST_TYPES[specs.storage_types(dtype)[0]]
    if dtype != "bfloat16":
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(wide, array.astype(wide.dtype))
    assert specs.narrow(dtype, [wide]).tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz"])
def test_a_nan_made_on_the_card_stays_a_nan(dtype):
    for bits in (0x7FFFFFFF, 0x7F800001, 0xFFC00000):
        assert np.isnan(specs.narrow(dtype, [np.array(bits, np.uint32).view(np.float32)]))


def test_complex_parts_do_not_mix():
    array = np.array([complex(np.inf, -0.0), complex(1, np.nan)], np.complex64)
    assert specs.narrow("complex64", specs.widen("complex64", array)).tobytes() == array.tobytes()


def test_bf16_is_rounded_alike_without_ml_dtypes():
    bits = np.random.default_rng(0).integers(0, 1 << 32, 4096, np.uint32)
    array = np.concatenate([bits, bits & 0xFFFF8000]).view(np.float32)
    array = array[~np.isnan(array)]
    assert specs.widen("bfloat16", array)[0].tobytes() == array.astype("bfloat16").tobytes()


@pytest.mark.parametrize(
    "given",
    [np.float32([1, -2.5]), np.array([1, -2.5], ">f4"), np.array([1, -2.5], "bfloat16").view("V2")],
)
def test_bf16_is_taken_in_the_forms_that_files_have(given):
    np.testing.assert_array_equal(accept("bfloat16", given), [1, -2.5])


@pytest.mark.parametrize(("dtype", "given"), [("float16", [0.5]), ("uint8", [255]), ("int4", [-8])])
def test_numpys_defaults_are_narrowed_with_a_notice(dtype, given):
    with pytest.warns(UserWarning, match=f"argument 0 .* converted from .*64 to {dtype}"):
        np.testing.assert_array_equal(accept(dtype, given), np.array(given, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "given", "message"),
    [
        ("int32", [1 << 31], "holds 2147483648, which does not fit int32"),
        ("uint64", [-1], "holds -1"),
        ("int4", np.int8([8]), "holds 8"),
        ("int32", [1.0], r"must be int32\[1\], but is float64\[1\]"),
        ("float32", np.int32([1]), "but is int32"),
        ("float32", np.zeros(1, "V4"), "but is void32"),
        ("bfloat16", np.float16([1]), "but is float16"),
        ("bool", ["yes"], "must be bool"),
    ],
)
def test_what_does_not_fit_is_refused(dtype, given, message):
    with pytest.raises(ttc.InvalidInputError, match=message):
        accept(dtype, given)


def test_a_wrong_count_or_shape_is_refused():
    wanted = [TensorSpec("t", "token", ()), TensorSpec("x", "float32", (2, 3))]
    with pytest.raises(ttc.InvalidInputError, match=r"takes 1 argument \(float32\[2, 3\]\), but"):
        specs.accept(wanted, [])
    with pytest.raises(ttc.InvalidInputError, match=r"argument 0 \(x\) .* is float32\[3, 2\]"):
        specs.accept(wanted, [np.zeros((3, 2), np.float32)])


def test_random_arrays_are_seeded_and_fit():
    wanted = [TensorSpec("x", dtype, (50,)) for dtype in (*CODES, "complex64")]
    first, again, other = (specs.random_arrays(wanted, seed) for seed in (1, 1, 2))
    for spec, *arrays in zip(wanted, first, again, other, strict=True):
        assert arrays[0].dtype.name == spec.dtype
        assert arrays[0].tobytes() == arrays[1].tobytes() != arrays[2].tobytes()
