"""The rules that decompose each op. Importing a module registers its rules."""

from ttc.compiler.frontend.ops import (  # noqa: F401
    collectives,
    contraction,
    control,
    convolution,
    devices,
    elementwise,
    fourier,
    generators,
    kernels,
    linear_algebra,
    movement,
    normalization,
    reduction,
    sorting,
)
