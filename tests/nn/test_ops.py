"""Every op against NumPy."""

import re
from pathlib import Path

import numpy as np
import pytest
from nn import cases, kit

import ttc.nn as ttnn


@pytest.mark.parametrize("name", cases.CASES)
def test_op(device, name):
    is_pointwise = name in cases.POINTWISE
    results = kit.run(ttnn, device, name, ttnn.float32 if is_pointwise else ttnn.bfloat16)
    for (actual, dtype, _), expected in zip(results, kit.expected(name), strict=True):
        exact = not is_pointwise or "INT" in dtype or name == "nextafter"
        scale = cases.CASES[name].tolerance * abs(expected).max()
        rtol, atol = (0, scale) if exact else (2e-5, 1e-5)
        np.testing.assert_allclose(actual, expected, rtol, atol, strict=True)


def test_results_go_to_the_tensors_that_are_given(device):
    ones = np.ones((1, 2, 32, 32), np.float32)
    x, two, mean, out = (
        ttnn.from_numpy(array, layout=ttnn.TILE_LAYOUT, device=device)
        for array in (ones, 2 * ones, 0 * ones[..., :1, :1], 0 * ones)
    )
    first, second = ttnn.mul_bw(two, two, x, are_required_outputs=[False, True], other_grad=out)
    assert first is None
    assert second is out
    assert (ttnn.to_numpy(out) == 4).all()
    assert ttnn.batch_norm(two, running_mean=mean, training=True, momentum=0.25, output=out) is out
    assert ttnn.to_numpy(mean).ravel().tolist() == [0.5, 0.5]
    assert not ttnn.to_numpy(out).any()


def test_the_manual_lists_every_op():
    page = (Path(__file__).parents[2] / "docs/nn.md").read_text("utf-8")
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    assert {re.sub("^moreh_|_bw$", "", name) for name in ttnn._OPS} <= words
