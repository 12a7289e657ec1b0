"""The passes from the graph to launches, in order."""

from xdsl.passes import ModulePass

from ttc.compiler.graph.defer_division import DeferDivisionPass
from ttc.compiler.graph.flatten_windows import FlattenWindowsPass
from ttc.compiler.graph.fuse_ops import FuseOpsPass
from ttc.compiler.graph.insert_copies import InsertCopiesPass
from ttc.compiler.graph.lay_out_weights import LayOutWeightsPass
from ttc.compiler.graph.prune_loops import PruneLoopsPass
from ttc.compiler.graph.read_kernels import ReadKernelsPass
from ttc.compiler.graph.split_reductions import SplitReductionsPass
from ttc.compiler.graph.stage_operands import StageOperandsPass

PASSES: tuple[type[ModulePass], ...] = (
    ReadKernelsPass,
    PruneLoopsPass,
    FlattenWindowsPass,
    LayOutWeightsPass,
    DeferDivisionPass,
    StageOperandsPass,
    SplitReductionsPass,
    FuseOpsPass,
    InsertCopiesPass,
)
ABSORBED: dict[str, tuple[type[ModulePass], ...]] = {}
"""The released names of passes whose work these now do."""
