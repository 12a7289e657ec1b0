"""TT-NN's `transformer` namespace."""

from ttc.nn._attention import (
    SparseKVFormat,
    attention_softmax,
    attention_softmax_,
    chunked_flash_mla_prefill,
    chunked_scaled_dot_product_attention,
    flash_mla_prefill,
    flash_multi_latent_attention_decode,
    joint_scaled_dot_product_attention,
    paged_flash_multi_latent_attention_decode,
    paged_scaled_dot_product_attention_decode,
    scaled_dot_product_attention,
    scaled_dot_product_attention_decode,
    sparse_sdpa,
)
from ttc.nn._calls import refusing
from ttc.nn._heads import concatenate_heads, split_query_key_value_and_split_heads
from ttc.nn._rotary import rotary_embedding

__all__ = [
    "SparseKVFormat",
    "attention_softmax",
    "attention_softmax_",
    "chunked_flash_mla_prefill",
    "chunked_scaled_dot_product_attention",
    "concatenate_heads",
    "flash_mla_prefill",
    "flash_multi_latent_attention_decode",
    "joint_scaled_dot_product_attention",
    "paged_flash_multi_latent_attention_decode",
    "paged_scaled_dot_product_attention_decode",
    "rotary_embedding",
    "scaled_dot_product_attention",
    "scaled_dot_product_attention_decode",
    "sparse_sdpa",
    "split_query_key_value_and_split_heads",
]
__getattr__ = refusing("ttnn.transformer")
