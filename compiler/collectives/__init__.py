"""From a `graph.collective` to the programs of its chips.

`routes` finds the sends, `cost_model` chooses among routings, `workers` deals them to cores, and
`kernels` writes the programs. `stage` does so for the collectives of a pipeline.
Groups are of chips, and pages are those of one piece. A collective that `overlaps` another program
has only the last row of cores.
"""

import functools
from collections.abc import Sequence

from ttc.compiler.collectives import cost_model, kernels, routes
from ttc.dialects.graph import Collective
from ttc.hardware.systems import System
from ttc.runtime.program import MeshProgram


def collective_program(
    system: System,
    kind: str,
    groups: Sequence[Sequence[int]],
    pages: int,
    page_bytes: int,
    name: str,
    *,
    sources: tuple[str, ...] = (),
    l1_bytes: int | None = None,
    overlaps: bool = False,
) -> MeshProgram:
    """It takes a source and an output."""
    moves = routes.moves(Collective(kind), groups)
    plan = cost_model.ranked(system, moves, pages, page_bytes, overlaps)[0]
    return kernels.mesh_program(system, moves, plan, name, sources, l1_bytes)


@functools.lru_cache(maxsize=1024)
def estimate_ns(
    system: System,
    kind: Collective,
    groups: tuple[tuple[int, ...], ...],
    pages: int,
    page_bytes: int,
    overlaps: bool = False,
) -> float:
    """Without its dispatch."""
    moves = routes.moves(kind, groups)
    return cost_model.ranked(system, moves, pages, page_bytes, overlaps)[0].kernel_ns
