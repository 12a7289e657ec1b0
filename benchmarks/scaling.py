"""How time and memory on the host grow with the layers, the batch, the context and the chips.

A small decoder is compiled with an empty kernel cache, run with a profile, and reported as text
and as a page. Each size has a warm process of its own. Times are CPU seconds, and memory is what
the peak resident size grows by. The job's growth is that of its FLOPs.
"""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from compile_time import WARM_UP, usage

import ttc

WIDTH, HEADS = 128, 2


class Size(NamedTuple):
    layers: int = 3
    batch: int = 2
    context: int = 128
    target: str = "p150"

    @property
    def flops(self):
        return self.layers * self.batch * self.context * WIDTH * (24 * WIDTH + 4 * self.context)


PAIRS = {
    "layers": (Size(), Size(layers=30)),
    "batch": (Size(), Size(batch=20)),
    "context": (Size(), Size(context=1280)),
    "chips": (Size(target="n300"), Size(batch=32, target="galaxy")),
}


def lowered(size):
    import jax
    import jax.numpy as jnp

    def decoder(x, weights):
        for number, (qkv, out, up, down) in enumerate(weights):
            with jax.named_scope(f"layer_{number}"):
                joined = (jax.nn.standardize(x) @ qkv).reshape(*x.shape[:2], 3 * HEADS, -1)
                y = jax.nn.dot_product_attention(*jnp.split(joined, 3, 2), is_causal=True)
                x += y.reshape(x.shape) @ out
                x += jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
                # On several chips, this gives each layer a collective.
                x -= x.mean(0)
        return x

    generator = np.random.default_rng(0)
    shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    weights = [
        [(generator.normal(size=shape) / WIDTH).astype(jnp.bfloat16) for shape in shapes]
        for _ in range(size.layers)
    ]
    x = generator.normal(size=(size.batch, size.context, WIDTH)).astype(jnp.bfloat16)
    return jax.jit(decoder).lower(x, weights), x, {"weights": weights}


def measure(size):
    """Seconds of compiling, running and reporting, and MiB."""
    module, x, weights = lowered(size)
    ttc.compile(WARM_UP).run(np.ones(8, np.float32))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TTC_CACHE_DIR"] = folder
        marks = [usage()]
        split = size.target != "p150"
        executable = ttc.compile(module, size.target, weights=weights, data_parallel=split)
        marks.append(usage())
        report = executable.profile(x)
        marks.append(usage())
        Path(folder, "profile.txt").write_text(str(report))
        report.save_html(Path(folder, "profile.html"))
        marks.append(usage())
    return np.array([*np.diff(marks, axis=0)[:, 0], (marks[-1] - marks[0])[1]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PAIRS), help=", ".join(PAIRS))
    # A process starts with the peak size of its parent, so these come from a small one.
    pool = multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1)
    found = {}
    print("| More | Job | Compiling, s | Running, s | Reporting, s | Memory, MiB |")
    for name in parser.parse_args().names:
        for size in PAIRS[name]:
            if size not in found:
                found[size] = pool.apply(measure, [size])
        small, large = PAIRS[name]
        job, pairs = large.flops / small.flops, zip(found[small], found[large], strict=True)
        cells = [f"{a:.{n}f} to {b:.{n}f}" for (a, b), n in zip(pairs, (1, 2, 2, 0), strict=True)]
        print(f"| {name} | {job:.0f} times | {' | '.join(cells)} |", flush=True)
    pool.close()


if __name__ == "__main__":
    main()
