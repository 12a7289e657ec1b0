"""ttc's kernels beside TT-NN's, both on ttc's simulator. Prints the table of docs/performance.md.

Each op of comparison/ops.py that DIR lacks is first captured, on the card that --python has.
"""

import argparse
import os
import re
import statistics
import sys
import warnings
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from comparison import ops

import ttc
from ttc.hardware.formats import FIDELITIES
from ttc.runtime.replay import capture, capturing, programs


def causal_attention(q, k, v):
    scores = jnp.matmul(q, k.swapaxes(-1, -2), preferred_element_type=np.float32)
    scores = jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores / q.shape[-1] ** 0.5, -np.inf)
    return jax.nn.softmax(scores).astype(v.dtype) @ v


def convolution(x):
    """The weights are a constant, since TT-NN too lays them out beforehand."""
    weights = np.random.default_rng(0).normal(size=(3, 3, x.shape[-1], x.shape[-1]))
    numbers = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, weights.astype(x.dtype), (1, 1), "SAME", None, None, numbers
    )


def max_pool(x):
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


FUNCTIONS = {
    "matmul": jnp.matmul,
    "linear": lambda x, w, bias: x @ w + bias,
    "add": jnp.add,
    "multiply": jnp.multiply,
    "exp": jnp.exp,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "silu": jax.nn.silu,
    "row_sum": lambda x: x.sum(-1, keepdims=True),
    "column_sum": lambda x: x.sum(-2, keepdims=True),
    "row_max": lambda x: x.max(-1, keepdims=True),
    "row_mean": lambda x: x.mean(-1, keepdims=True),
    "transpose": jnp.transpose,
    "concatenate": lambda *parts: jnp.concatenate(parts, -1),
    "embedding": lambda ids, table: table[ids],
    "softmax": workloads.in_f32(jax.nn.softmax),
    "layer_norm": workloads.layer_norm,
    "rms_norm": workloads.rms_norm,
    "attention": workloads.attention,
    "causal_attention": causal_attention,
    "convolution": convolution,
    "max_pool": max_pool,
}
WITH_PRODUCTS = ("matmul", "linear", "attention", "causal_attention", "convolution")


def fidelity_of(found, report):
    """That of the launch with the most products."""
    launch = found.launches[np.argmax([each.flops for each in report.programs])]
    kernels = [found.kernels[number] for number in programs.kernels_of(found, launch)]
    phases = next(kernel.phases for kernel in kernels if kernel.role == "compute")
    return next(name for name, count in FIDELITIES.items() if count == phases)


def time_both(name, folder):
    """The microseconds of ttc's kernels and of TT-NN's, and the fidelity of their products."""
    function, *shapes = ops.OPS[name]
    found, theirs = capture.load(folder), ttc.replay(folder)
    fidelity = fidelity_of(found, theirs) if function in WITH_PRODUCTS else None
    arrays = [np.zeros(shape, jnp.bfloat16) for shape in shapes]
    if function == "embedding":
        arrays[0] = np.random.default_rng(0).integers(0, shapes[1][0], shapes[0], np.uint32)
    lowered = jax.jit(FUNCTIONS[function]).lower(*arrays)
    ours = ttc.compile(lowered, found.target, fidelity=fidelity).profile(*arrays, timing_only=True)
    return ours.device_ns / 1e3, theirs.device_ns / 1e3, fidelity


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path, help="keeps the captures")
    parser.add_argument("--python", default=os.environ.get("TTNN_PYTHON"), help="which has ttnn")
    parser.add_argument("--only", metavar="REGEX", default="", help="picks ops by their names")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".* has a hazard")
    names, ratios = [name for name in ops.OPS if re.search(args.only, name)], []
    print("| Op | Fidelity | ttc, us | TT-NN, us | Ratio |\n|---|---|--:|--:|--:|")
    for name in names:
        folder = args.folder / name.replace(" ", "_")
        try:
            if args.python and not folder.exists():
                capturing.record(args.python, [ops.__file__, name], folder, with_data=False)
            ours, theirs, fidelity = time_both(name, folder)
        except ttc.Error as error:
            print(f"{name}: {error}", file=sys.stderr)
            continue
        ratios.append(ours / theirs)
        row = f"{name} | {fidelity or ''} | {ours:.1f} | {theirs:.1f} | {ratios[-1]:.2f}"
        print(f"| {row} |", flush=True)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean of {len(ratios)} of the {len(names)} ops: {mean:.2f}")
    sys.exit(len(ratios) < len(names))


if __name__ == "__main__":
    main()
