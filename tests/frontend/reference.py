"""XLA on the CPU as the reference, and inputs that are hard to get right."""

import jax
import ml_dtypes
import numpy as np

from ttc.compiler import jax_internals

TOLERANCES = {"float64": 1e-11, "complex128": 1e-11, "float32": 2e-5, "complex64": 2e-5}


def xla(text, *arrays, **flags):
    with jax.enable_x64(True):
        return jax_internals.load_module(text, jax.devices("cpu")[0], **flags)[1](arrays)


def lower(fn, *arrays):
    with jax.enable_x64(any(np.asarray(x).real.itemsize == 8 for x in arrays)):
        return (
            jax.jit(fn, keep_unused=True)
            .trace(*arrays)
            .lower(lowering_platforms=("cpu",))
            .as_text()
        )


def is_float(dtype):
    return "float" in dtype.name or dtype.kind == "c"


def sample(rng, shape, dtype, extremes=False):
    """Small numbers. With `extremes`, integers cover their range and floats have inf and NaN."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if is_float(dtype):
        x = rng.standard_normal(shape) * 2
        if dtype.kind == "c":
            return np.asarray(x + 1j * rng.standard_normal(shape), dtype)
        special = [0.0, -0.0, 1, -1, 0.5, -2.5, np.inf, -np.inf, np.nan]
    else:
        info = ml_dtypes.iinfo(dtype)
        wide = np.uint64 if info.min == 0 else np.int64
        x = rng.integers(max(info.min, -9), min(info.max, 70), shape, wide, endpoint=True)
        if extremes:
            anything = rng.integers(info.min, info.max, shape, wide, endpoint=True)
            x = np.where(rng.random(shape) < 0.5, x, anything)
        special = np.array([0, 1, max(info.min, -1), info.min, info.max], wide)
    if extremes:
        x = np.where(rng.random(shape) < 0.25, rng.choice(special, shape), x)
    return np.asarray(x).astype(dtype)


def assert_matches(got, want, tolerance=None):
    """Integers must be equal. Floats may be off by a share of their size and the typical one."""
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
    for position, (x, y) in enumerate(zip(got, want, strict=True)):
        message = f"result {position}"
        if not is_float(y.dtype):
            np.testing.assert_array_equal(x, y, message)
            continue
        rtol = tolerance
        if rtol is None:
            rtol = TOLERANCES.get(y.dtype.name) or 3 * float(ml_dtypes.finfo(y.dtype).eps)
        with np.errstate(invalid="ignore"):
            x, y = (z.astype(np.complex128 if y.dtype.kind == "c" else np.float64) for z in (x, y))
        sizes = np.abs(y[np.isfinite(y) & (y != 0)])
        typical = np.median(sizes) if sizes.size else 1
        np.testing.assert_allclose(x, y, rtol, rtol * typical, err_msg=message)
