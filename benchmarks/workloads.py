"""Predicted times of generated kernels, beside the hardware's limit and TT-NN's published times.

Prints the table of docs/performance.md, and with --chart FILE draws it. All data is bf16, at HiFi2.
"""

import argparse
import os
from collections.abc import Callable
from typing import NamedTuple

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np

import ttc
from ttc.hardware.cards import CARDS

# Two for each of the 32^3 products that the matrix unit does in 32 cycles at HiFi2.
FLOPS_PER_CYCLE = 2048


def in_f32(function):
    return lambda x: function(x.astype(np.float32)).astype(x.dtype)


def rms_norm(x, gain):
    return in_f32(lambda x: x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6))(x) * gain


def layer_norm(x, gain, bias):
    return in_f32(lambda x: jax.nn.standardize(x, algorithm="stable"))(x) * gain + bias


def attention(q, k, v):
    scores = jnp.matmul(q, k.swapaxes(-1, -2), preferred_element_type=np.float32)
    return jax.nn.softmax(scores / q.shape[-1] ** 0.5).astype(v.dtype) @ v


def feed_forward(x, up, bias, down):
    return jax.nn.gelu(x @ up + bias) @ down


def transformer_block(x, gain, bias, qkv, out, up, up_bias, down):
    heads = (layer_norm(x, gain, bias) @ qkv).reshape(len(x), 3, -1, 64).transpose(1, 2, 0, 3)
    x += attention(*heads).swapaxes(0, 1).reshape(x.shape) @ out
    return x + feed_forward(layer_norm(x, gain, bias), up, up_bias, down)


def convolution(x, w):
    numbers = ("NHWC", "HWIO", "NHWC")
    return jax.nn.relu(
        jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers)
    )


BLOCK_WEIGHTS = [(768,), (768,), (768, 2304), (768, 768), (768, 3072), (3072,), (3072, 768)]


class Row(NamedTuple):
    name: str
    card: str
    function: Callable
    shapes: list
    products: int = 0
    ttnn_us: float | None = None


def matmul(card, m, k, n, ttnn_us=None):
    return Row(f"matmul {m}x{k}x{n}", card, jnp.matmul, [(m, k), (k, n)], m * k * n, ttnn_us)


# TT-NN's times on cards, with its defaults. Matmuls: the traced rows of tech_reports/GEMM_FLOPS in
# tenstorrent/tt-metal. add and exp: tenstorrent/tt-eltwise-accuracy-report. The norm: a model
# profile in tt-metal.
LARGE = (4096, 4096)
ROWS = [
    matmul("n150", 1024, 1024, 1024, 70.3),
    matmul("n150", 2048, 2048, 2048, 299.4),
    matmul("n150", 3072, 3072, 4096, 1141.2),
    matmul("p100", 640, 1408, 1408, 31.4),
    matmul("p100", 1280, 2816, 2816, 111.0),
    matmul("p100", 2560, 4224, 4224, 430.4),
    Row("add 4096x4096", "n150", jnp.add, [LARGE] * 2, ttnn_us=544),
    Row("exp 4096x4096", "p150", jnp.exp, [LARGE], ttnn_us=204),
    Row("RMS norm 3200x1536", "p150", rms_norm, [(3200, 1536), (1536,)], ttnn_us=60.8),
    matmul("p150", 32, 4096, 14336),
    matmul("p150", 900, 1111, 1300),
    Row("transpose 4096x4096", "p150", jnp.transpose, [LARGE]),
    Row("softmax 7040x1024", "p150", in_f32(jax.nn.softmax), [(7040, 1024)]),
    Row("attention 108x512x64", "p150", attention, [(108, 512, 64)] * 3, 2 * 108 * 512**2 * 64),
    Row("attention 1x3520x128", "p150", attention, [(3520, 128)] * 3, 2 * 3520**2 * 128),
    Row(
        "3x3 convolution",
        "p150",
        convolution,
        [(8, 56, 56, 128), (3, 3, 128, 128)],
        8 * 56**2 * 9 * 128**2,
    ),
    Row(
        "transformer block",
        "p150",
        transformer_block,
        [(1024, 768), *BLOCK_WEIGHTS],
        12 * 1024 * 768**2 + 2 * 1024**2 * 768,
    ),
]


def predict(row, opt_level=2):
    """The predicted microseconds, and the limit: the matrix units or DRAM at their peak."""
    arrays = [np.zeros(shape, jnp.bfloat16) for shape in row.shapes]
    lowered, card = jax.jit(row.function).lower(*arrays), CARDS[row.card]
    executable = ttc.compile(lowered, row.card, opt_level, fidelity="hifi2")
    size = 2 * sum(array.size for array in (*arrays, lowered.out_info))
    compute = 2 * row.products / (np.prod(card.grid) * FLOPS_PER_CYCLE)
    cycles = max(compute, size / card.dram_bytes_per_cycle)
    return executable.profile(
        *arrays, timing_only=True
    ).device_ns / 1e3, cycles / card.clock_ghz / 1e3


def draw(times, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 6.5), layout="constrained")
    places = np.arange(len(ROWS))
    ours = [100 * limit / took for took, limit in times]
    theirs = [
        100 * limit / (row.ttnn_us or np.nan) for row, (_, limit) in zip(ROWS, times, strict=True)
    ]
    axes.barh(places - 0.2, ours, 0.4, label="ttc, predicted")
    axes.barh(places + 0.2, theirs, 0.4, label="TT-NN, published")
    axes.set_yticks(places, [f"{row.name} ({row.card})" for row in ROWS])
    axes.set(xlim=(0, 100), ylim=(len(ROWS) - 0.4, -0.6), xlabel="% of the hardware's limit")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", metavar="FILE", help="needs matplotlib")
    chart = parser.parse_args().chart
    times = [predict(row) for row in ROWS]
    print("| Work | Card | Predicted, us | Limit, us | TT-NN, us |\n|---|---|--:|--:|--:|")
    for row, (took, limit) in zip(ROWS, times, strict=True):
        print(f"| {row.name} | {row.card} | {took:.1f} | {limit:.1f} | {row.ttnn_us or ''} |")
    ratios = [took / row.ttnn_us for row, (took, _) in zip(ROWS, times, strict=True) if row.ttnn_us]
    shares = [limit / took for took, limit in times]
    print(f"\nGeometric means: {np.exp(np.log(ratios).mean()):.2f} of TT-NN's time, ", end="")
    print(f"{np.exp(np.log(shares).mean()):.0%} of the limit.")
    levels = ", ".join(f"{predict(ROWS[-1], level)[0]:.0f}" for level in range(3))
    print(f"The transformer block at opt levels 0, 1 and 2: {levels} us.")
    if chart:
        draw(times, chart)


if __name__ == "__main__":
    main()
