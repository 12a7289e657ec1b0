"""Compares what a replayed launch left in a tensor with what the captured one did."""

from dataclasses import dataclass

import numpy as np

from ttc.runtime.layout import Array

# Two units in the last place. For float32, that of the 11 bits which the FPU keeps.
RTOL = {"bfloat16": 2**-6, "float32": 2**-9, "bfloat8_b": 2**-5, "bfloat4_b": 2**-1}


@dataclass(frozen=True)
class Difference:
    wrong: int
    text: str


def compare(
    got: Array, want: Array, dtype: str, rtol: float | None, atol: float | None
) -> Difference:
    """A float passes when |got - want| <= atol + rtol * |want|. All else must be equal.

    `atol` is by default `rtol` times the mean magnitude: a sum's error is that of its terms.
    """
    if got.tobytes() == want.tobytes():
        return Difference(0, "identical")
    if dtype not in RTOL or got.dtype.kind in "iu":
        wrong, errors = got != want, ""
    else:
        with np.errstate(all="ignore"):
            got, want = got.astype(np.float64), want.astype(np.float64)
            finite = np.isfinite(want)
            rtol = RTOL[dtype] if rtol is None else rtol
            if atol is None:
                atol = rtol * float(np.abs(want[finite]).mean()) if finite.any() else 0.0
            wrong = ~np.isclose(got, want, rtol, atol, equal_nan=True)
            same = (got == want) | np.isnan(got) & np.isnan(want)
            largest = np.abs(got - want)[~same].max(initial=0)
        errors = f"{same.mean():.1%} equal, largest error {largest:.3g}"
    count = int(wrong.sum())
    if not count:
        return Difference(0, errors)
    first = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
    style = ".7g" if got.dtype.kind == "f" else ""
    example = f"at {list(first)}, {got[first]:{style}} for {want[first]:{style}}"
    parts = (f"{count:,} of {wrong.size:,} wrong", errors, example)
    return Difference(count, "; ".join(filter(None, parts)))
