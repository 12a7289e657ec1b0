"""The example kernels with small arguments, and what they must give."""

import runpy
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

EXAMPLES = Path(__file__).parents[2] / "examples/lang"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def examples():
    """By name: a kernel, its tensors but the result, its constants, the result and a tolerance."""
    a, b = normal(2, 64, 96, dtype=bfloat16)
    left, right = normal(128, 192, dtype=bfloat16), normal(192, 192, dtype=bfloat16)
    q, k, v = normal(3, 2, 160, 64, dtype=bfloat16)
    x = normal(224, 96, dtype=bfloat16)
    attention, softmax = example("sliding_window_attention"), example("streaming_softmax")
    product = left.astype(np.float64) @ right.astype(np.float64)
    return {
        "vector_add": (example("vector_add")["vector_add"], [a, b], [6], a + b, 0),
        "matmul": (
            example("multicast_matmul")["matmul"].on((3, 2)),
            [left, right],
            [],
            product,
            0.2,
        ),
        "attention": (
            attention["attention"].on((2, 2)),
            [q, k, v],
            [40],
            attention["reference"](q, k, v, 40),
            0.01,
        ),
        "pipelined": (softmax["pipelined"].on((3, 2)), [x], [], softmax["reference"](x), 0.002),
        "data_parallel": (softmax["data_parallel"], [x], [], softmax["reference"](x), 0.001),
    }


def assert_close(actual, expected, tolerance):
    actual, expected = (np.asarray(a).astype(np.float64) for a in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)
