"""The passes from planned dispatches to kernels, in order."""

from xdsl.passes import ModulePass

from ttc.compiler.codegen.allocate_l1 import AllocateL1Pass
from ttc.compiler.codegen.assign_dst import AssignDstPass
from ttc.compiler.codegen.insert_inits import InsertInitsPass
from ttc.compiler.codegen.join_steps import JoinStepsPass
from ttc.compiler.codegen.lower_blocks import LowerBlocksPass
from ttc.compiler.codegen.lower_channels import LowerChannelsPass
from ttc.compiler.codegen.lower_prefetch import LowerPrefetchPass
from ttc.compiler.codegen.lower_scalars import LowerScalarsPass
from ttc.compiler.codegen.split_kernels import SplitKernelsPass
from ttc.compiler.codegen.throttle_matmuls import ThrottleMatmulsPass
from ttc.compiler.codegen.tile_loops import TileLoopsPass
from ttc.compiler.codegen.unroll_and_jam import UnrollAndJamPass
from ttc.compiler.codegen.verify import VerifyPass

_TO_KERNELS: tuple[type[ModulePass], ...] = (
    LowerScalarsPass,
    TileLoopsPass,
    SplitKernelsPass,
    LowerBlocksPass,
    JoinStepsPass,
    LowerChannelsPass,
    LowerPrefetchPass,
)
PASSES: tuple[type[ModulePass], ...] = (
    *_TO_KERNELS,
    AssignDstPass,
    UnrollAndJamPass,
    InsertInitsPass,
    ThrottleMatmulsPass,
    AllocateL1Pass,
    VerifyPass,
)
ABSORBED: dict[str, tuple[type[ModulePass], ...]] = {"lower-to-kernels": _TO_KERNELS}
"""The released names of passes whose work these now do."""
