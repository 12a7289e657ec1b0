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

_RANDOM = "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial"
_STRINGS = "StringConcat StringNormalizer StringSplit RegexFullMatch"
WHY_NOT = dict.fromkeys(_RANDOM.split(), "it draws random numbers, and a model has no seed")
WHY_NOT |= dict.fromkeys(_STRINGS.split(), "the card has no strings")
