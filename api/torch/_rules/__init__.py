"""ATen's ops in JAX. PyTorch's own decompositions turn the others into these."""

from ttc.torch._rules import (  # noqa: F401
    fourier,
    indexing,
    linalg,
    movement,
    pointwise,
    products,
    random,
    reductions,
    resampling,
    windows,
)
from ttc.torch._rules.registry import Call, decompositions, find, rule

__all__ = ["Call", "decompositions", "find", "rule"]
