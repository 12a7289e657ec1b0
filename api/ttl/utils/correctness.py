"""The comparisons that TT-Lang's scripts end with. They take torch's tensors or NumPy's arrays."""

from typing import Any

import ml_dtypes
import numpy as np

from ttc.nn._formats import Array, as_array


def _pair(a: Any, b: Any) -> tuple[Array, Array]:
    a, b = as_array(a), as_array(b)
    if a.shape != b.shape:
        raise AssertionError(f"the shapes differ: {a.shape} and {b.shape}")
    return a.astype(np.float64), b.astype(np.float64)


def assert_pcc(golden: Any, actual: Any, threshold: float = 0.9999) -> None:
    found = np.corrcoef(*_pair(as_array(golden).ravel(), as_array(actual).ravel()))[0, 1]
    if not found >= threshold:
        raise AssertionError(f"the correlation is {found}, which is below {threshold}")


def assert_allclose(
    actual: Any, expected: Any, rtol: float = 1e-5, atol: float = 1e-8, verbose: bool = True
) -> None:
    np.testing.assert_allclose(*_pair(actual, expected), rtol, atol, equal_nan=False)


def assert_with_ulp(
    expected_result: Any,
    actual_result: Any,
    ulp_threshold: float = 10,
    allow_nonfinite: bool = False,
) -> tuple[bool, str]:
    """In units of the last place of the actual result's type."""
    expected, actual = _pair(expected_result, actual_result)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not (allow_nonfinite or finite.all()):
        raise AssertionError("some values are not finite")
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    dtype = as_array(actual_result).dtype
    limits, sizes = ml_dtypes.finfo(dtype), abs(expected[finite].astype(dtype).astype(np.float64))
    exponents = np.frexp(np.maximum(sizes, float(limits.smallest_normal)))[1]
    worst = (abs(actual - expected)[finite] / np.ldexp(float(limits.eps), exponents - 1)).max(
        initial=0
    )
    message = f"the largest difference is {worst:g} units in the last place"
    if worst > ulp_threshold:
        raise AssertionError(message)
    return True, message
