"""TT-NN's `experimental` namespace."""

from typing import Any

from ttc.nn import _algebra, _movement
from ttc.nn import _profiler as profiler
from ttc.nn._calls import checked, refusing, require
from ttc.nn._configs import Config, UnaryWithParam
from ttc.nn._decoding import paged_fill_cache, paged_update_cache
from ttc.nn._tensor import Tensor
from ttc.nn.transformer import rotary_embedding

__all__ = [
    "minimal_matmul",
    "minimal_matmul_split",
    "paged_fill_cache",
    "paged_update_cache",
    "profiler",
    "rotary_embedding",
]
__getattr__ = refusing("ttnn.experimental")


@checked()
def minimal_matmul(
    input_tensor: Tensor,
    weight_tensor: Tensor,
    *,
    bias_tensor: Tensor | None = None,
    fused_activation: Any = None,
    config: Config | None = None,
    **options: Any,
) -> Any:
    if isinstance(fused_activation, tuple):
        fused_activation = UnaryWithParam(*fused_activation)
    options |= {"bias": bias_tensor, "activation": fused_activation, "program_config": config}
    return _algebra.OPS["linear"](input_tensor, weight_tensor, **options)


@checked()
def minimal_matmul_split(
    input_tensor: Tensor, weight_tensor: Tensor, *, chunks: int = 3, dim: int = -1, **options: Any
) -> Any:
    whole = minimal_matmul(input_tensor, weight_tensor, **options)
    require(whole.shape[dim] % chunks == 0, f"{whole.shape[dim]} does not make {chunks} chunks")
    return _movement.OPS["split"](whole, whole.shape[dim] // chunks, dim)
