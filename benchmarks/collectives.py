"""Predicted times of collectives on all chips of each system, and what overlapping saves.

python benchmarks/collectives.py [TARGET...]
"""

import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import ttc
from ttc.compiler.collectives import cost_model, kernels, routes
from ttc.compiler.graph.overlap_collectives import OverlapCollectivesPass
from ttc.dialects.graph import Collective
from ttc.hardware.systems import SYSTEMS
from ttc.runtime.mesh_simulator import mesh_for

PAGE_BYTES = 2048
KINDS = (Collective.ALL_GATHER, Collective.ALL_TO_ALL)
WHOLE_BYTES = (2**16, 2**19, 2**23)
"""Of an all-gather's result, or of an all-to-all's source."""


def launch_ns(system, kind, size):
    """With its dispatch, and the relative error of the cost model."""
    mesh, chips, pages = mesh_for(system), range(system.chips), size // PAGE_BYTES
    moves = routes.moves(kind, [chips])
    [plan, *_] = cost_model.ranked(system, moves, pages // system.chips, PAGE_BYTES)
    source, output = (mesh.allocate(chips, pages, PAGE_BYTES) for _ in range(2))
    buffers = {chip: (source[chip], output[chip]) for chip in chips}
    report = mesh.launch(kernels.mesh_program(system, moves, plan, kind), buffers, timing_only=True)
    return report.device_ns, plan.kernel_ns / max(c.kernel_ns for c in report.chips.values()) - 1


def fully_sharded_ns(target):
    """Four layers of 2048 x 2048, with 2,048 rows on each chip."""

    def layers(x, *weights):
        for w in weights:
            x = jax.nn.relu(x @ jax.lax.all_gather(w, "x", tiled=True))
        return x

    mesh, rows = jax.sharding.AbstractMesh((SYSTEMS[target].chips,), ("x",)), jax.P("x")
    shapes = [(2048 * mesh.size, 2048), *[(2048, 2048)] * 4]
    sharding = jax.NamedSharding(mesh, rows)
    types = [jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=sharding) for shape in shapes]
    function = jax.jit(jax.shard_map(layers, mesh=mesh, in_specs=rows, out_specs=rows))
    executable = ttc.compile(function.trace(*types).lower(lowering_platforms=("cpu",)), target)
    arrays = [np.zeros(shape, jnp.bfloat16) for shape in shapes]
    return executable.profile(*arrays, timing_only=True).device_ns


def main():
    targets = sys.argv[1:] or [name for name, system in SYSTEMS.items() if system.chips > 1]
    errors = []
    for target in targets:
        cells = []
        for kind in KINDS:
            times, own = zip(
                *(launch_ns(SYSTEMS[target], kind, n) for n in WHOLE_BYTES), strict=True
            )
            cells.append(", ".join(f"{ns / 1e3:.0f}" for ns in times))
            errors += own
        with mock.patch.object(OverlapCollectivesPass, "apply"):
            apart = fully_sharded_ns(target)
        cells.append(f"{apart / 1e3:.0f} to {fully_sharded_ns(target) / 1e3:.0f}")
        print(f"| {target} | {' | '.join(cells)} |", flush=True)
    median, most = np.percentile(np.abs(errors), [50, 100])
    print(f"The cost model's median error is {median:.0%}, and its largest {most:.0%}")


if __name__ == "__main__":
    main()
