"""The passes from fused functions to dispatches whose values are final, in order."""

from xdsl.passes import ModulePass

from ttc.compiler.dispatch.form_loops import FormLoopsPass
from ttc.compiler.dispatch.guard_math import GuardMathPass
from ttc.compiler.dispatch.keep_bits import KeepBitsPass
from ttc.compiler.dispatch.mask_edges import MaskEdgesPass
from ttc.compiler.dispatch.mask_padding import MaskPaddingPass
from ttc.compiler.dispatch.narrow_buffers import NarrowBuffersPass
from ttc.compiler.dispatch.narrow_dst import NarrowDstPass
from ttc.compiler.dispatch.propagate_accuracy import PropagateAccuracyPass
from ttc.compiler.dispatch.recognise_functions import RecogniseFunctionsPass
from ttc.compiler.dispatch.relax_accuracy import RelaxAccuracyPass
from ttc.compiler.dispatch.repeat_vectors import RepeatVectorsPass
from ttc.compiler.dispatch.round_bf16 import RoundBf16Pass
from ttc.compiler.dispatch.skip_masked import SkipMaskedPass
from ttc.compiler.dispatch.stream_softmax import StreamSoftmaxPass
from ttc.compiler.dispatch.tilize_rows import TilizeRowsPass
from ttc.compiler.dispatch.use_matrix_unit import UseMatrixUnitPass
from ttc.compiler.dispatch.use_packer import UsePackerPass
from ttc.compiler.dispatch.widen_integers import WidenIntegersPass

PASSES: tuple[type[ModulePass], ...] = (
    FormLoopsPass,
    PropagateAccuracyPass,
    MaskPaddingPass,
    RoundBf16Pass,
    KeepBitsPass,
    WidenIntegersPass,
    RecogniseFunctionsPass,
    StreamSoftmaxPass,
    GuardMathPass,
    RelaxAccuracyPass,
    MaskEdgesPass,
    UseMatrixUnitPass,
    SkipMaskedPass,
    UsePackerPass,
    NarrowBuffersPass,
    RepeatVectorsPass,
    TilizeRowsPass,
    NarrowDstPass,
)
ABSORBED: dict[str, tuple[type[ModulePass], ...]] = {}
"""The released names of passes whose work these now do."""
