"""Predict what pipelines gain across chips: layers dealt out to chips, and layers split over them.

python benchmarks/spatial_chips.py --targets p300 t3k
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax

import ttc
from ttc.hardware.systems import SYSTEMS

WIDTH = 512


def two_layers_on_each_chip(mesh):
    """16 parts of 64 rows stream through them."""

    def on_chip(parts, weights):
        def tick(received, number):
            own = parts[jnp.minimum(number, len(parts) - 1)]
            x = jnp.where(lax.axis_index("x") == 0, own, received)
            y = jnp.tanh(jnp.tanh(x @ weights[0, 0]) @ weights[0, 1])
            return lax.ppermute(y, "x", [(n, n + 1) for n in range(mesh.size - 1)]), y

        ticks = jnp.arange(len(parts) + mesh.size - 1)
        return lax.scan(tick, jnp.zeros_like(parts[0]), ticks)[1][None]

    specs = P(), P("x")
    function = jax.shard_map(on_chip, mesh=mesh, in_specs=specs, out_specs=P("x"), check_vma=False)
    return function, [(16, 64, WIDTH), (mesh.size, 2, WIDTH, WIDTH)], specs, P("x")


def six_tensor_parallel_mlps(mesh):
    """Of 32 rows."""

    def function(x, *weights):
        for up, down in zip(weights[::2], weights[1::2], strict=True):
            x += jax.nn.relu(x @ up) @ down
        return x

    shapes = [(32, WIDTH), *[(WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)] * 6]
    return function, shapes, [P(), *[P(None, "x"), P("x")] * 6], P()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", default=["p300", "t3k"])
    args = parser.parse_args()
    print("| Program | Target | spatial=False, us | Launches | Default, us | Launches |")
    for program in (two_layers_on_each_chip, six_tensor_parallel_mlps):
        for target in args.targets:
            mesh = jax.sharding.AbstractMesh((SYSTEMS[target].chips,), ("x",))
            function, shapes, specs, result = program(mesh)
            types = [
                jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=jax.NamedSharding(mesh, spec))
                for shape, spec in zip(shapes, specs, strict=True)
            ]
            jitted = jax.jit(function, out_shardings=jax.NamedSharding(mesh, result))
            lowered = jitted.trace(*types).lower(lowering_platforms=("cpu",))
            cells = [program.__name__.replace("_", " "), target]
            for spatial in (False, True):
                executable = ttc.compile(lowered, target, spatial=spatial)
                report = executable.profile(*(np.zeros(t.shape, t.dtype) for t in types))
                cells += [f"{report.device_ns / 1e3:,.0f}", str(len(report.programs) // mesh.size)]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
