"""The rules. An op that has none here is run by the body that its schema gives, if there is one."""

from ttc.onnx.ops import (  # noqa: F401
    control,
    elementwise,
    indexing,
    movement,
    products,
    quantized,
    recurrent,
    reductions,
    resampling,
    windows,
)

CHOICES = {
    "activation": ("none", "silu", "swish"),
    "approximate": ("none", "tanh"),
    "qk_matmul_output_mode": (0, 1, 2, 3),
    "reduction": ("none", "sum", "mean"),
    "update_rule": ("linear", "gated", "delta", "gated_delta"),
}
"""Of the attributes of ops that have no rule. A body would take another value for one of them."""
_RANDOM = "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial"
_STRINGS = "StringConcat StringNormalizer StringSplit RegexFullMatch"
WHY_NOT = dict.fromkeys(_RANDOM.split(), "it draws random numbers, and a model has no seed")
WHY_NOT |= dict.fromkeys(_STRINGS.split(), "the card has no strings")
