"""TT-NN's `experimental` namespace."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from ttc.nn import _algebra, _movement, _pointwise
from ttc.nn import _profiler as profiler
from ttc.nn._caches import paged_fill_cache, paged_update_cache
from ttc.nn._calls import checked, refusing, require
from ttc.nn._configs import Config
from ttc.nn._convolution import conv3d, prepare_conv3d_weights
from ttc.nn._defining import Array, define, op
from ttc.nn._formats import DataType
from ttc.nn._heads import (
    nlp_concat_heads,
    nlp_concat_heads_decode,
    nlp_create_qkv_heads,
    nlp_create_qkv_heads_decode,
)
from ttc.nn._random import dropout
from ttc.nn._rotary import (
    rotary_embedding,
    rotary_embedding_hf,
    rotary_embedding_llama,
    rotate_half,
)
from ttc.nn._tensor import Tensor

__all__ = [
    "broadcast_to",
    "conv3d",
    "dit_minimal_matmul_addcmul_fused",
    "dropout",
    "fast_reduce_nc",
    "isin",
    "minimal_matmul",
    "minimal_matmul_split",
    "nlp_concat_heads",
    "nlp_concat_heads_decode",
    "nlp_create_qkv_heads",
    "nlp_create_qkv_heads_decode",
    "paged_fill_cache",
    "paged_update_cache",
    "prepare_conv3d_weights",
    "profiler",
    "rotary_embedding",
    "rotary_embedding_hf",
    "rotary_embedding_llama",
    "rotate_half",
    "slice_write",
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
    options |= {"bias": bias_tensor, "activation": fused_activation, "program_config": config}
    return _algebra.OPS["linear"](input_tensor, weight_tensor, **options)


@checked()
def minimal_matmul_split(
    input_tensor: Tensor, weight_tensor: Tensor, *, chunks: int = 3, dim: int = -1, **options: Any
) -> Any:
    whole = minimal_matmul(input_tensor, weight_tensor, **options)
    require(whole.shape[dim] % chunks == 0, f"{whole.shape[dim]} does not make {chunks} chunks")
    return _movement.OPS["split"](whole, whole.shape[dim] // chunks, dim)


@checked()
def dit_minimal_matmul_addcmul_fused(
    matmul_input_tensor: Tensor,
    matmul_weight_tensor: Tensor,
    scalar: float,
    addcmul_input_tensor1: Tensor,
    addcmul_input_tensor2: Tensor,
    bias_tensor: Tensor | None = None,
    **options: Any,
) -> Any:
    """The first `addcmul` input, plus the product times `scalar` and the second."""
    x, weight = matmul_input_tensor, matmul_weight_tensor
    product = minimal_matmul(x, weight, bias_tensor=bias_tensor, **options)
    terms = addcmul_input_tensor1, product, addcmul_input_tensor2
    return _pointwise.OPS["addcmul"](*terms, scalar, output_tensor=product)


@op(widens=False, outputs=("output_tensor",))
def slice_write(
    x: Array, output_tensor: Array, start: Sequence[int], end: Sequence[int], step: Sequence[int]
) -> Array:
    return output_tensor.at[tuple(map(slice, start, end, step))].set(x.astype(output_tensor.dtype))


@op(widens=False, dtype=DataType.UINT32)
def isin(
    elements: Array, test_elements: Array, assume_unique: bool = False, invert: bool = False
) -> Array:
    """True has all bits set."""
    found = jnp.isin(elements, test_elements, invert=invert, method="compare_all")
    return -found.astype(jnp.uint32)


@op()
def fast_reduce_nc(input: Array, dims: Sequence[int] = ()) -> Array:
    return input.sum(tuple(dims), keepdims=True)


broadcast_to = define("broadcast_to", _movement.expand, widens=False)
