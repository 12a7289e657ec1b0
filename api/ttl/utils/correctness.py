"""The comparisons that TT-Lang's scripts end with. They take torch's tensors or NumPy's arrays."""

from typing import Any

import ml_dtypes
import numpy as np

from ttc.nn._formats import HostArray, as_array


def _pair(a: Any, b: Any) -> tuple[HostArray, HostArray]:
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


def ulp(x: Any) -> Any:
    """The unit in the last place of each element, in the same kind of array."""
    values = as_array(x)
    limits, sizes = ml_dtypes.finfo(values.dtype), abs(values.astype(np.float64))
    exponents = np.frexp(np.maximum(sizes, float(limits.smallest_normal)))[1]
    units = np.ldexp(float(limits.eps), exponents - 1)
    return x.new_tensor(units) if hasattr(x, "new_tensor") else units.astype(values.dtype)


def comp_ulp(
    golden: Any, calculated: Any, ulp_threshold: float, allow_nonfinite: bool = True
) -> tuple[bool, str]:
    """In units of the last place of the calculated result's type."""
    expected, actual = _pair(golden, calculated)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not (allow_nonfinite or finite.all()):
        return False, "some values are not finite"
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return False, "the values that are not finite differ"
    units = ulp(expected[finite].astype(as_array(calculated).dtype)).astype(np.float64)
    worst = (abs(actual[finite] - expected[finite]) / units).max(initial=0)
    return bool(
        worst <= ulp_threshold
    ), f"the largest difference is {worst:g} units in the last place"


def assert_with_ulp(
    expected_result: Any,
    actual_result: Any,
    ulp_threshold: float = 10,
    allow_nonfinite: bool = False,
) -> tuple[bool, str]:
    holds, message = comp_ulp(expected_result, actual_result, ulp_threshold, allow_nonfinite)
    if not holds:
        raise AssertionError(message)
    return True, message
