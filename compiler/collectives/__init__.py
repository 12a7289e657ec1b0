"""From a `graph.collective` to the programs of its chips.

`routes` finds the sends, `cost_model` chooses among routings, and `kernels` writes the programs.
"""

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
) -> MeshProgram:
    """It takes a source and an output. `groups` are of chips, and `pages` are of one piece."""
    moves = routes.moves(Collective(kind), groups)
    plan = cost_model.ranked(system, moves, pages, page_bytes)[0]
    return kernels.mesh_program(system, moves, plan, name, sources, l1_bytes)
