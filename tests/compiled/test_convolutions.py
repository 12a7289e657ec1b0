"""Chains of convolutions and poolings, which propagate-layouts lays out in many ways."""

import jax
import numpy as np
import pytest
from compiled.support import check, convolution, normal
from jax import lax

import ttc


def net(layers, layout):
    """Each layer is (kernel size, stride, padding, dilation), and a pooling if it has no kernel."""

    def per_dim(spatial, other):
        return [other if letter in "NC" else spatial for letter in layout]

    def function(kernels, x):
        numbers = layout, "OI" + layout.replace("N", "").replace("C", ""), layout
        rank = len(layout) - 2
        for (size, stride, padding, dilation), kernel in zip(layers, kernels, strict=True):
            if kernel is None:
                sizes = per_dim(size, 1), per_dim(stride, 1), per_dim(padding, (0, 0))
                x = lax.reduce_window(x, -np.inf, lax.max, *sizes)
                continue
            sizes = [stride] * rank, [padding] * rank, None, [dilation] * rank
            y = lax.conv_general_dilated(x, kernel, *sizes, numbers)
            # The bias reaches the padding of tiles too.
            y = (
                y
                + np.arange(len(kernel), dtype="f4").reshape(
                    [-1 if c == "C" else 1 for c in layout]
                )
                % 3
            )
            y = y + x if y.shape == x.shape else y
            x = y - 4 * lax.floor(y / 4) - 2
        return x

    return function


SAME, POINT, POOL = (3, 1, (1, 1), 1), (1, 1, (0, 0), 1), (-3, 2, (1, 1), 1)


@pytest.mark.parametrize(
    ("layout", "shape", "layers", "constant"),
    [
        ("NHWC", (2, 29, 26, 3), [(7, 2, (3, 3), 1), POOL, SAME, POINT, SAME], True),
        ("NCHW", (1, 20, 13, 9), [SAME, (3, 2, (0, 1), 1), (1, 2, (0, 0), 1)], False),
        ("NCHW", (3, 1, 16, 18), [(3, 1, (0, 0), 1), (3, 1, (2, 2), 2), (2, 1, (-1, 2), 1)], True),
        ("NWC", (5, 1, 1), [(3, 1, (1, 2), 1)], False),
        ("NCW", (2, 2, 90), [(4, 3, (0, 0), 1), (-2, 1, (0, 1), 1), (5, 1, (4, 0), 1)], True),
        ("NHWC", (8, 11, 32, 3), [(7, 2, (3, 3), 1), POOL, SAME, POINT, SAME], True),
        (
            "NHWC",
            (16, 14, 48, 3),
            [(4, 3, (-1, 2), 1), (3, 2, (1, 1), 2), (1, 2, (0, 0), 1)],
            False,
        ),
        ("NCHW", (24, 1, 5, 16), [SAME, (-2, 2, (0, 1), 1), (3, 1, (0, 2), 1)], True),
        ("NCHW", (16, 5, 7, 6), [SAME, SAME, (3, 2, (1, 1), 1)], True),
        ("NWC", (32, 13, 48), [SAME, (5, 1, (4, 0), 1), (-3, 3, (0, 0), 1)], False),
    ],
)
def test_small_integers_come_out_exactly(layout, shape, layers, constant):
    features = 48 if shape[0] % 8 == 0 else 40
    random, channels, kernels = np.random.default_rng(0), shape[layout.index("C")], []
    for size, *_ in layers:
        sizes = (features, channels, *[abs(size)] * (len(layout) - 2))
        kernels.append(random.integers(-1, 2, sizes).astype(np.float32) if size > 0 else None)
        channels = features
    x = random.integers(-2, 3, shape).astype(np.float32)
    function = jax.jit(net([(abs(size), *rest) for size, *rest in layers], layout))
    weights = {"kernels": kernels} if constant else None
    executable = ttc.compile(function.lower(kernels, x), weights=weights)
    (got,) = executable.run(*([] if constant else jax.tree.leaves(kernels)), x)
    np.testing.assert_array_equal(got, function(kernels, x))


@pytest.mark.parametrize(
    ("taps", "factors", "padding", "groups"),
    [
        ((3, 4), (2, 2), [(2, 1), (1, 2)], 1),
        ((5, 3), (3, 1), [(4, 3), (1, 1)], 2),
        ((2, 3), (2, 3), [(-1, 2), (5, 0)], 1),
    ],
)
def test_a_transposed_convolution_skips_the_holes(taps, factors, padding, groups, tmp_path):
    def function(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), padding, factors, None, None, groups)

    rng = np.random.default_rng(0)
    x, w = (np.float32(rng.integers(-3, 4, s)) for s in ((2, 20 * groups, 5, 6), (6, 20, *taps)))
    [got] = ttc.compile(jax.jit(function).lower(x, w), dump_ir=tmp_path).run(x, w)
    holes = [(0, 0, 0)] * 2 + [(*ends, n - 1) for ends, n in zip(padding, factors, strict=True)]
    spread = lax.pad(x, 0.0, holes)
    want = lax.conv_general_dilated(spread, w, (1, 1), "VALID", feature_group_count=groups)
    np.testing.assert_array_equal(got, want)
    lines = next(tmp_path.glob("00-frontend*")).read_text().splitlines()
    assert "floordiv" not in next(line for line in lines if "graph.view" in line)


def test_the_channels_that_a_slice_leaves_out_count_for_nothing():
    def function(x, w):
        return convolution(x[..., :3], w)

    x, w = np.rint(normal(2, 24, 24, 4)), np.rint(normal(3, 3, 3, 16))
    check(function, x, w, tolerance=0)
