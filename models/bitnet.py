"""BitNet: each matrix is -1, 0 or 1 times a scale, and a token's activations are 8-bit integers.

Both are held as floats, which the matrix unit takes and which hold such integers exactly.
"""

from functools import cache
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ttc.models.errors import ModelError
from ttc.models.layers import Params
from ttc.models.llama import Llama
from ttc.models.sources import Checkpoint, Config
from ttc.models.weights import Array, Stored, Weights, Window

_ONLINE = {"quant_method": "bitnet", "linear_class": "autobitlinear", "quantization_mode": "online"}
_IMPLEMENTED: dict[str, list[object]] = {
    "quant_method": ["bitnet"],
    "use_rms_norm": [False],
    "modules_to_not_convert": [None, [], ["lm_head"]],
}
_IN_A_BYTE = 4


def _rounded(matrix: Stored) -> tuple[Stored, Stored]:
    """The levels and their scale."""

    @cache
    def scale() -> Array:
        return np.maximum(np.abs(matrix).mean(), np.float32(1e-5))

    levels = Stored(
        matrix.shape, matrix.dtype, lambda at: np.rint(matrix[at] / scale()).clip(-1, 1)
    )
    return levels, Stored((), matrix.dtype, lambda _: scale())


def _unpacked(packed: Stored) -> Stored:
    """Each pair of bits holds a quarter of the rows."""
    rows, columns = packed.shape

    def read(window: Window) -> Array:
        quarter, row = np.divmod(np.arange(rows * _IN_A_BYTE)[window[0]], rows)
        codes = packed[slice(0, rows), window[1]].astype(np.int16)[row]
        return np.asarray((codes >> 2 * quarter[:, None].astype(np.int16) & 3) - 1)

    return Stored((rows * _IN_A_BYTE, columns), packed.dtype, read)


class TernaryLlama(Llama):
    """Llama's layers, whose matrices are rounded as they load."""

    @property
    def _quantization(self) -> Config | None:
        return _ONLINE

    def _gather_linear(self, weights: Weights, name: str, inputs: int, outputs: int) -> None:
        if (settings := self._quantization) is None:
            return super()._gather_linear(weights, name, inputs, outputs)
        divides, source = settings.get("linear_class", "bitlinear") == "bitlinear", weights.source
        is_online = settings.get("quantization_mode") == "online" and not divides
        if is_online or not isinstance(source, Checkpoint):
            levels, scale = _rounded(weights.matrix(name, inputs, outputs))
        else:
            packed = source.stored(f"{name}.weight", (outputs // _IN_A_BYTE, inputs), ("U8",))
            given, levels = weights.read(f"{name}.weight_scale", 1), _unpacked(packed).transposed()
            scale = Stored((), given.dtype, lambda _: np.asarray(given)[0] ** (1 - 2 * divides))
        weights.put(f"{name}.weight", levels)
        weights.put(f"{name}.scale", scale)
        if self._has_bias(name):
            raise ModelError("a quantised matrix with a bias is not implemented")
        return None

    def _linear(self, w: Params, name: str, x: jax.Array) -> jax.Array:
        if f"{name}.scale" not in w:
            return super()._linear(w, name, x)
        wide = x.astype(jnp.float32)
        step = jnp.maximum(jnp.abs(wide).max(-1, keepdims=True), 1e-5) / 127
        levels = jnp.round(wide / step).astype(x.dtype)
        sums = jnp.matmul(levels, w[f"{name}.weight"], preferred_element_type=jnp.float32)
        return jnp.asarray(sums * (step * w[f"{name}.scale"]), x.dtype)


class BitNet(TernaryLlama):
    """It also has a norm before each matrix that ends a block."""

    TYPE = "bitnet"
    READS: ClassVar[tuple[str, ...]] = ("quantization_config",)
    DEFAULTS: ClassVar[Config] = {
        **Llama.DEFAULTS,
        "vocab_size": 128256,
        "hidden_size": 2560,
        "intermediate_size": 6912,
        "num_hidden_layers": 30,
        "num_attention_heads": 20,
        "num_key_value_heads": 5,
        "rms_norm_eps": 1e-5,
        "rope_theta": 5e5,
        "eos_token_id": 128001,
    }
    FIXED: ClassVar[Config] = {**Llama.FIXED, "hidden_act": "relu2", "mlp_bias": False}

    @property
    def _quantization(self) -> Config | None:
        settings: Config | None = self.config.get("quantization_config") or None
        for key, values in _IMPLEMENTED.items():
            if settings and (value := settings.get(key, values[0])) not in values:
                raise ModelError(f"{key} in quantization_config is {value!r}: not implemented")
        return settings

    def _gather_attention(self, weights: Weights, at: str) -> None:
        super()._gather_attention(weights, at)
        weights.copy(f"{at}.attn_sub_norm.weight", self.sizes.width, mean=1)

    def _gather_mlp(self, weights: Weights, at: str) -> None:
        super()._gather_mlp(weights, at)
        weights.copy(f"{at}.ffn_sub_norm.weight", self.sizes.hidden, mean=1)

    def _activation(self, x: jax.Array) -> jax.Array:
        return jnp.square(jax.nn.relu(x))
