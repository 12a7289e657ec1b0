"""The layouts and types that TT-NN's ops refuse for their first tensor."""

from ttc.nn._formats import BLOCK_FLOATS, DataType, Layout

_NEED_TILES = """
    add_ add_bw addalpha_bw addmm attention_softmax_ bernoulli bias_gelu_ broadcast_to
    chunked_flash_mla_prefill chunked_scaled_dot_product_attention concatenate_heads
    dit_minimal_matmul_addcmul_fused div_ divide_ dropout ema embedding_bw eq_ fast_reduce_nc
    fill_cache fill_cache_for_user_ fill_implicit_tile_padding flash_mla_prefill
    flash_multi_latent_attention_decode ge_ gt_ interleaved_to_sharded_partial
    joint_scaled_dot_product_attention layer_norm_post_all_gather layer_norm_pre_all_gather ldexp_
    le_ linear logaddexp2_ logaddexp_ logical_and_ logical_or_ logical_xor_ lt_ matmul
    minimal_matmul minimal_matmul_split moe moreh_abs_pow moreh_adam moreh_adamw moreh_bmm
    moreh_bmm_backward moreh_clip_grad_norm moreh_cumsum moreh_group_norm moreh_group_norm_backward
    moreh_layer_norm moreh_layer_norm_backward moreh_linear moreh_linear_backward moreh_logsoftmax
    moreh_logsoftmax_backward moreh_matmul moreh_matmul_backward moreh_mean moreh_mean_backward
    moreh_nll_loss moreh_nll_loss_backward moreh_nll_loss_unreduced_backward moreh_norm
    moreh_norm_backward moreh_sgd moreh_softmax moreh_softmax_backward moreh_softmin
    moreh_softmin_backward moreh_sum moreh_sum_backward mul_ multiply_ ne_ nlp_concat_heads
    nlp_create_qkv_heads nlp_create_qkv_heads_decode paged_flash_multi_latent_attention_decode
    paged_scaled_dot_product_attention_decode rms_norm rms_norm_post_all_gather
    rms_norm_pre_all_gather rotary_embedding_hf rotary_embedding_llama rsub_
    scale_causal_mask_hw_dims_softmax_in_place scale_mask_softmax_in_place
    scaled_dot_product_attention scaled_dot_product_attention_decode snake_beta softmax_in_place
    split_query_key_value_and_split_heads squared_difference_ sub_ subtract_ topk uniform untilize
    untilize_with_unpadding update_cache update_cache_for_token_
"""
_NEED_ROWS = """
    grid_sample index_fill index_fill_new moe_expert_token_remap moreh_fold rotate sparse_sdpa
"""
_NO_INTEGERS = """
    abs_bw acos acosh addcdiv_bw addmm alt_complex_rotate90 angle asin asin_bw asinh asinh_bw atan
    atan2 atan2_bw atan_bw atanh atanh_bw attention_softmax attention_softmax_ batch_norm bcast
    bernoulli bias_gelu bias_gelu_ bias_gelu_bw cbrt ceil celu chunked_flash_mla_prefill
    chunked_scaled_dot_product_attention clamp_bw clip_bw concatenate_heads cos cos_bw cosh cosh_bw
    deg2rad digamma digamma_bw dit_minimal_matmul_addcmul_fused div_ div_bw divide_ dropout elu ema
    embedding_bw erf erfc erfinv exp exp2 exp2_bw exp_bw expm1 expm1_bw fast_reduce_nc fill_cache
    fill_cache_for_user_ fill_ones_rm fill_rm flash_mla_prefill flash_multi_latent_attention_decode
    floor frac gelu gelu_bw grid_sample hardmish hardshrink hardshrink_bw hardsigmoid hardswish
    hardtanh heaviside hypot hypot_bw i0 i0_bw i1 isfinite isinf isnan isneginf isposinf
    joint_scaled_dot_product_attention layer_norm layer_norm_post_all_gather
    layer_norm_pre_all_gather ldexp ldexp_ ldexp_bw lgamma lgamma_bw linear log log10 log1p log2
    log_bw log_sigmoid logaddexp logaddexp2 logaddexp2_ logaddexp2_bw logaddexp_ logaddexp_bw logit
    logit_bw logiteps_bw matmul minimal_matmul minimal_matmul_split mish moreh_adam moreh_adamw
    moreh_bmm moreh_bmm_backward moreh_clip_grad_norm moreh_dot moreh_dot_backward moreh_group_norm
    moreh_group_norm_backward moreh_layer_norm moreh_layer_norm_backward moreh_linear
    moreh_linear_backward moreh_logsoftmax moreh_logsoftmax_backward moreh_matmul
    moreh_matmul_backward moreh_mean moreh_mean_backward moreh_nll_loss moreh_nll_loss_backward
    moreh_nll_loss_unreduced_backward moreh_norm_backward moreh_sgd moreh_softmax
    moreh_softmax_backward moreh_softmin moreh_softmin_backward moreh_sum_backward mul_bw
    multigammaln multigammaln_bw nextafter nlp_concat_heads nlp_create_qkv_heads
    nlp_create_qkv_heads_decode normalize_global normalize_hw
    paged_flash_multi_latent_attention_decode paged_scaled_dot_product_attention_decode polar
    polar_bw polygamma polygamma_bw pow_bw prelu prod_bw quantize rad2deg rdiv rdiv_bw reciprocal
    rms_norm rms_norm_post_all_gather rms_norm_pre_all_gather rotary_embedding_llama rotate round
    rpow rpow_bw rsqrt rsqrt_bw scale_mask_softmax scale_mask_softmax_in_place
    scaled_dot_product_attention scaled_dot_product_attention_decode selu sigmoid sigmoid_accurate
    sigmoid_bw sign silu silu_bw sin sin_bw sinh sinh_bw situ_glu snake_beta softcap softmax
    softmax_in_place softplus softshrink softshrink_bw softsign softsign_bw sparse_matmul
    sparse_sdpa split_query_key_value_and_split_heads sqrt sqrt_bw std std_hw swish tan tan_bw tanh
    tanh_bw tanhshrink tanhshrink_bw threshold threshold_bw topk trunc unary_chain uniform
    update_cache update_cache_for_token_ var var_hw xielu xlogy xlogy_bw
"""
_NO_UNSIGNED = """
    acos_bw clamp clip conj conj_bw div div_no_nan divide elu_bw fmod fmod_bw gez gtz hardsigmoid_bw
    hardswish_bw hardtanh_bw isclose leaky_relu_bw lerp lez log10_bw log1p_bw log2_bw log_sigmoid_bw
    ltz moreh_abs_pow moreh_full_like moreh_getitem moreh_norm moreh_sum neg neg_bw relu6_bw relu_bw
    remainder_bw rsub_bw signbit sub_bw subalpha_bw
"""
_NO_FLOAT32 = """
    chunked_flash_mla_prefill chunked_scaled_dot_product_attention dropout ema embedding_bw
    fill_ones_rm fill_rm flash_mla_prefill flash_multi_latent_attention_decode
    joint_scaled_dot_product_attention moreh_abs_pow moreh_adam moreh_adamw moreh_bmm
    moreh_bmm_backward moreh_clip_grad_norm moreh_dot moreh_dot_backward moreh_getitem
    moreh_group_norm moreh_group_norm_backward moreh_layer_norm moreh_layer_norm_backward
    moreh_linear moreh_linear_backward moreh_logsoftmax_backward moreh_matmul moreh_matmul_backward
    moreh_mean moreh_mean_backward moreh_nll_loss moreh_nll_loss_backward
    moreh_nll_loss_unreduced_backward moreh_norm moreh_norm_backward moreh_sgd
    moreh_softmax_backward moreh_softmin_backward moreh_sum moreh_sum_backward
    paged_flash_multi_latent_attention_decode paged_scaled_dot_product_attention_decode
    rotary_embedding_llama scaled_dot_product_attention scaled_dot_product_attention_decode situ_glu
    softcap sparse_sdpa
"""
_NO_BLOCK_FLOATS = """
    batch_norm bernoulli dropout ema lgamma logaddexp2_bw logaddexp_bw moreh_abs_pow moreh_adam
    moreh_bmm moreh_bmm_backward moreh_clip_grad_norm moreh_full_like moreh_group_norm
    moreh_group_norm_backward moreh_layer_norm moreh_layer_norm_backward moreh_linear
    moreh_linear_backward moreh_matmul moreh_matmul_backward moreh_mean moreh_mean_backward
    moreh_nll_loss moreh_nll_loss_backward moreh_nll_loss_unreduced_backward moreh_norm
    moreh_norm_backward moreh_sgd moreh_sum moreh_sum_backward multigammaln nextafter
    nlp_create_qkv_heads_decode normalize_global rotary_embedding_llama snake_beta sort uniform
"""
_UNSIGNED = DataType.UINT32, DataType.UINT16

REFUSED: list[tuple[str, tuple[DataType | Layout, ...], str]] = [
    (_NEED_TILES, (Layout.ROW_MAJOR,), "its input in TILE_LAYOUT"),
    (_NEED_ROWS, (Layout.TILE,), "its input in ROW_MAJOR_LAYOUT"),
    (_NO_INTEGERS, (DataType.INT32, *_UNSIGNED), "floats"),
    (_NO_UNSIGNED, _UNSIGNED, "a signed type"),
    ("mean sort", (DataType.INT32, DataType.UINT32), "floats"),
    ("leaky_relu addcdiv", (DataType.INT32,), "floats"),
    (_NO_FLOAT32, (DataType.FLOAT32,), "a narrower type"),
    (_NO_BLOCK_FLOATS, BLOCK_FLOATS, "a type without blocks"),
]
"""The ops, what they refuse, and what they need instead."""
PLACES = {"embedding_bw": 2, "moreh_nll_loss_backward": 1, "moreh_nll_loss_unreduced_backward": 1}
"""Where indices come first, the tensor that counts."""
