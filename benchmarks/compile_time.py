"""Compile time and memory with an empty kernel cache: of one op, chains, layers and constants.

Times are CPU seconds in a warm process, the cross-compiler's included. Each model is compiled in a
process of its own, and its memory is what that process's peak resident size grows by.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import ttc

os.environ["JAX_PLATFORMS"] = "cpu"
WARM_UP = """func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = stablehlo.tanh %x : tensor<8xf32>
  return %y : tensor<8xf32> }"""


def usage():
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
    return np.array([seconds, own.ru_maxrss / 1024])


def compile_each(paths):
    ttc.compile(WARM_UP)
    costs = []
    for path in paths:
        with tempfile.TemporaryDirectory() as os.environ["TTC_CACHE_DIR"]:
            before = usage()
            ttc.compile(path)
            costs.append(usage() - before)
    return costs


def measure(pool, *texts):
    """Seconds and MiB for each text."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.mlir") for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return pool.apply(compile_each, [paths])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--blocks", type=int, nargs="*", default=[4, 40, 400])
    parser.add_argument("--constants-mib", type=int, nargs="*", default=[32, 320])
    arguments = parser.parse_args()
    # A process starts with the peak size of its parent, so these come from a small one.
    pool = multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1)

    import jax
    import jax.numpy as jnp
    from workloads import BLOCK_WEIGHTS, transformer_block

    def text_of(function, *shapes):
        arrays = [jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes]
        return jax.jit(function).lower(*arrays).as_text()

    def blocks(x, *weights):
        for first in range(0, len(weights), len(BLOCK_WEIGHTS)):
            x = transformer_block(x, *weights[first : first + len(BLOCK_WEIGHTS)])
        return x

    def maps(x, count):
        for n in range(count):
            x = jnp.tanh(x * (1 + n / 64))
        return x

    def views(x, count):
        for n in range(count):
            x = x.reshape((10, 21) if n % 2 else (6, 35)).T
        return x

    def with_constants(x, count):
        generator = np.random.default_rng(0)
        for _ in range(count):
            x = jnp.tanh(x @ generator.random((2048, 2048), np.float32).astype(jnp.bfloat16))
        return x

    for function, count in ((jnp.exp, 1), (jnp.add, 2), (jnp.matmul, 2)):
        texts = [text_of(function, *[(n, n)] * count) for n in range(1000, 1160, 32)]
        seconds = statistics.median(seconds for seconds, _ in measure(pool, *texts))
        print(f"one {function.__name__}: {seconds:.2f} s (median of 5 sizes)", flush=True)
    for chain, shape in ((maps, (256, 256)), (views, (21, 10))):
        for count in arguments.chains:
            [(seconds, _)] = measure(pool, text_of(partial(chain, count=count), shape))
            print(f"a chain of {count} {chain.__name__}: {seconds:.2f} s", flush=True)
    for count in arguments.blocks:
        [(seconds, memory)] = measure(pool, text_of(blocks, (1024, 768), *BLOCK_WEIGHTS * count))
        print(f"{count} transformer blocks: {seconds:.1f} s, {memory:.0f} MiB", flush=True)
    for size in arguments.constants_mib:
        text = text_of(lambda x, size=size: with_constants(x, size // 8), (32, 2048))
        [(seconds, memory)] = measure(pool, text)
        print(f"{size} MiB of bf16 constants: {seconds:.1f} s, {memory:.0f} MiB", flush=True)
    pool.close()


if __name__ == "__main__":
    main()
