"""Chooses between the two forms of an all-reduce."""

from ttc.compiler.collectives import estimate_ns
from ttc.dialects.graph import Collective
from ttc.hardware.systems import System


def scatters_first(
    system: System, groups: tuple[tuple[int, ...], ...], pages: int, piece: int, page_bytes: int
) -> bool:
    """Whether each chip had better reduce a `piece` of the `pages`, than gather and reduce all."""
    card, count = system.card, len(groups[0])
    page_ns = page_bytes / (card.dram_bytes_per_cycle * card.clock_ghz)

    def moving(kind: Collective, each: int) -> float:
        return estimate_ns(system, kind, groups, each, page_bytes) + card.timing.dispatch_ns

    # The sum of all that is gathered is fused into its user, and that of a piece is a launch.
    at_once = moving(Collective.ALL_GATHER, pages) + count * pages * page_ns
    reducing = card.timing.dispatch_ns + card.timing.kernel_start / card.clock_ghz
    reducing += (count * piece + piece + pages) * page_ns
    return (
        moving(Collective.ALL_TO_ALL, piece) + reducing + moving(Collective.ALL_GATHER, piece)
        < at_once
    )
