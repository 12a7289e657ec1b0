"""The passes from the graph to launches, in order."""

from xdsl.passes import ModulePass

from ttc.compiler.graph.canonicalize import CanonicalizePass
from ttc.compiler.graph.fuse_ops import FuseOpsPass
from ttc.compiler.graph.group_rows import GroupRowsPass
from ttc.compiler.graph.hoist_constants import HoistConstantsPass
from ttc.compiler.graph.hoist_products import HoistProductsPass
from ttc.compiler.graph.insert_copies import InsertCopiesPass
from ttc.compiler.graph.join_projections import JoinProjectionsPass
from ttc.compiler.graph.narrow_integers import NarrowIntegersPass
from ttc.compiler.graph.overlap_collectives import OverlapCollectivesPass
from ttc.compiler.graph.propagate_layouts import PropagateLayoutsPass
from ttc.compiler.graph.prune_loops import PruneLoopsPass
from ttc.compiler.graph.read_kernels import ReadKernelsPass
from ttc.compiler.graph.round_f16 import RoundF16Pass
from ttc.compiler.graph.skip_launches import SkipLaunchesPass
from ttc.compiler.graph.split_attention import SplitAttentionPass
from ttc.compiler.graph.split_batch import SplitBatchPass
from ttc.compiler.graph.split_reductions import SplitReductionsPass
from ttc.compiler.graph.unroll_loops import UnrollLoopsPass
from ttc.compiler.graph.vectorize_loops import VectorizeLoopsPass

PASSES: tuple[type[ModulePass], ...] = (
    ReadKernelsPass,
    PruneLoopsPass,
    NarrowIntegersPass,
    VectorizeLoopsPass,
    RoundF16Pass,
    GroupRowsPass,
    JoinProjectionsPass,
    CanonicalizePass,
    HoistProductsPass,
    SplitAttentionPass,
    HoistConstantsPass,
    SplitBatchPass,
    PropagateLayoutsPass,
    SplitReductionsPass,
    FuseOpsPass,
    OverlapCollectivesPass,
    InsertCopiesPass,
    UnrollLoopsPass,
    SkipLaunchesPass,
)
ABSORBED: dict[str, tuple[type[ModulePass], ...]] = {
    "defer-division": (CanonicalizePass,),
    "hoist-scale": (CanonicalizePass,),
    "flatten-windows": (PropagateLayoutsPass,),
    "lay-out-weights": (PropagateLayoutsPass,),
    "stage-operands": (PropagateLayoutsPass,),
}
"""The released names of passes whose work these now do."""
