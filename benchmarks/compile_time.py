"""Compile time in a warm process with an empty kernel cache: of one op, and of many layers."""

import os
import statistics
import tempfile
import time
import tracemalloc

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
from workloads import BLOCK_WEIGHTS, transformer_block

import ttc


def text_of(function, *shapes):
    arrays = [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes]
    return jax.jit(function).lower(*arrays).as_text()


def seconds(text):
    with tempfile.TemporaryDirectory() as os.environ["TTC_CACHE_DIR"]:
        start = time.perf_counter()
        ttc.compile(text)
        return time.perf_counter() - start


def layers(x, *weights):
    for first in range(0, len(weights), len(BLOCK_WEIGHTS)):
        x = transformer_block(x, *weights[first : first + len(BLOCK_WEIGHTS)])
    return x


def main():
    seconds(text_of(jnp.tanh, (8,)))
    for name, function, count in (
        ("exp", jnp.exp, 1),
        ("add", jnp.add, 2),
        ("matmul", jnp.matmul, 2),
    ):
        times = [seconds(text_of(function, *[(n, n)] * count)) for n in range(1000, 1160, 32)]
        print(f"one {name}: {statistics.median(times):.2f} s (median of 5 sizes)")
    for count in (4, 40):
        text = text_of(layers, (1024, 768), *BLOCK_WEIGHTS * count)
        took = seconds(text)
        tracemalloc.start()
        ttc.compile(text)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"{count} transformer blocks: {took:.1f} s, {peak:.0f} MB of Python objects at peak")


if __name__ == "__main__":
    main()
