"""The passes from planned dispatches to kernels, in order."""

from xdsl.passes import ModulePass

from ttc.compiler.codegen.allocate_l1 import AllocateL1Pass
from ttc.compiler.codegen.assign_dst import AssignDstPass
from ttc.compiler.codegen.insert_inits import InsertInitsPass
from ttc.compiler.codegen.lower_to_kernels import LowerToKernelsPass
from ttc.compiler.codegen.verify import VerifyPass

PASSES: tuple[type[ModulePass], ...] = (
    LowerToKernelsPass,
    AssignDstPass,
    InsertInitsPass,
    AllocateL1Pass,
    VerifyPass,
)
ABSORBED: dict[str, tuple[type[ModulePass], ...]] = {}
"""The released names of passes whose work these now do."""
