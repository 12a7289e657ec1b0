"""A small language model of each family, with random weights, as transformers saves it."""

import json

_SIZES = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 300}
_SIZES |= {"max_position_embeddings": 128, "initializer_range": 0.1, "eos_token_id": None}
_GROUPED = _SIZES | {"intermediate_size": 192, "num_key_value_heads": 2}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
_SLIDING = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
_ONLINE = {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "online"}
FAMILIES = {
    "llama": ("llama", _GROUPED | {"attention_bias": True, "mlp_bias": True}),
    "llama_linear": ("llama", _GROUPED | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
    "mistral": ("mistral", _GROUPED | {"sliding_window": 7, "head_dim": 64}),
    "qwen2": ("qwen2", _GROUPED | _SLIDING | {"rope_scaling": _YARN, "tie_word_embeddings": True}),
    "qwen3": ("qwen3", _GROUPED | {"head_dim": 64}),
    "mixtral": ("mixtral", _GROUPED | {"num_local_experts": 4}),
    "falcon": ("falcon", _SIZES),
    "falcon_grouped": ("falcon", _SIZES | {"new_decoder_architecture": True, "num_kv_heads": 2}),
    "falcon_serial": (
        "falcon",
        _SIZES | {"parallel_attn": False, "multi_query": False, "bias": True},
    ),
    "bitnet": ("bitnet", _GROUPED),
    "bitnet_online": ("bitnet", _GROUPED | {"quantization_config": _ONLINE}),
    "bitnet_packed": ("bitnet", _GROUPED | {"quantization_config": {"quant_method": "bitnet"}}),
}
_TOKENIZER = {
    "version": "1.0",
    "pre_tokenizer": {"type": "Whitespace"},
    "model": {"type": "WordLevel", "unk_token": "0", "vocab": {str(n): n for n in range(300)}},
}


def saved(name, folder):
    """Write it in several shards, and return transformers' model. Its words are numbers."""
    import torch
    import transformers
    from transformers.integrations import bitnet

    kind, settings = FAMILIES[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    if quantization := settings.get("quantization_config"):
        given = transformers.BitNetQuantConfig(**quantization)
        with torch.device("cpu"):
            bitnet.replace_with_bitnet_linear(model, ["lm_head"], given).to_empty(device="cpu")
        model.model.rotary_emb = type(model.model.rotary_emb)(config)
    for key, array in model.state_dict().items():
        if array.dtype == torch.uint8:
            array.copy_(sum(torch.randint(3, array.shape) << 2 * n for n in range(4)))
        elif key.endswith("weight_scale"):
            array.fill_(9)
        elif array.ndim == 1 or quantization:
            array.normal_(float(array.ndim == 1 and key.endswith("weight")), 0.1)
    model.save_pretrained(folder, max_shard_size="300KB")
    (folder / "tokenizer.json").write_text(json.dumps(_TOKENIZER))
    return model.requires_grad_(False)
