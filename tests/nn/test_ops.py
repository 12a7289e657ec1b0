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


def test_no_op_lacks_a_case():
    spaces = {"transformer.": ttnn.transformer, "kv_cache.": ttnn.kv_cache}
    ops = {prefix + name for prefix, space in spaces.items() for name in space.__all__}
    assert ops | ttnn._OPS.keys() <= {name.partition(":")[0] for name in cases.CASES}


def test_the_manual_lists_every_op():
    page = (Path(__file__).parents[2] / "docs/nn.md").read_text("utf-8")
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    assert {name.removesuffix("_bw") for name in ttnn._OPS} <= words
