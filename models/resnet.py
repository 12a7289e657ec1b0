"""ResNet with bottleneck blocks (v1.5)."""

from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ttc.models import layers
from ttc.models.layers import Params
from ttc.models.sources import Config
from ttc.models.tasks import Classifier
from ttc.models.weights import Weights

_STEM = "embedder.embedder"
_EPSILON = 1e-5
_NARROWING = 4
_STATISTICS = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
"""With the typical value of each."""


def _read(weights: Weights, name: str, side: int, inputs: int, outputs: int) -> None:
    deviation = (inputs * side * side) ** -0.5
    weights.copy(f"{name}.convolution.weight", outputs, inputs, side, side, deviation=deviation)
    for part, typical in _STATISTICS.items():
        weights.copy(f"{name}.normalization.{part}", outputs, mean=typical)


def _convolve(w: Params, name: str, x: jax.Array, stride: int = 1) -> jax.Array:
    """With its batch norm."""
    side = w[f"{name}.convolution.weight"].shape[-1]
    y = layers.convolution(w, f"{name}.convolution", x, stride, side // 2)
    gain, bias, mean, variance = (
        w[f"{name}.normalization.{part}"].astype(jnp.float32) for part in _STATISTICS
    )
    return jnp.asarray((y - mean) * jax.lax.rsqrt(variance + _EPSILON) * gain + bias, x.dtype)


class ResNet(Classifier):
    TYPE = "resnet"
    PROCESSOR = "ConvNext"
    DEFAULTS: ClassVar[Config] = {
        "embedding_size": 64,
        "hidden_sizes": [256, 512, 1024, 2048],
        "depths": [3, 4, 6, 3],
        "num_labels": 2,
    }
    FIXED: ClassVar[Config] = {
        "layer_type": "bottleneck",
        "hidden_act": "relu",
        "downsample_in_first_stage": False,
        "downsample_in_bottleneck": False,
        "num_channels": 3,
    }

    def _blocks(self) -> Iterator[tuple[str, int, int, int]]:
        """Each block's name, channels in and out, and stride."""
        inputs = self.config["embedding_size"]
        stages = zip(self.config["depths"], self.config["hidden_sizes"], strict=False)
        for stage, (depth, outputs) in enumerate(stages):
            for block in range(depth):
                stride = 2 if stage and not block else 1
                yield f"encoder.stages.{stage}.layers.{block}", inputs, outputs, stride
                inputs = outputs

    def _gather(self, weights: Weights) -> None:
        _read(weights, _STEM, 7, 3, self.config["embedding_size"])
        for at, inputs, outputs, stride in self._blocks():
            narrow = outputs // _NARROWING
            if (inputs, stride) != (outputs, 1):
                _read(weights, f"{at}.shortcut", 1, inputs, outputs)
            _read(weights, f"{at}.layer.0", 1, inputs, narrow)
            _read(weights, f"{at}.layer.1", 3, narrow, narrow)
            _read(weights, f"{at}.layer.2", 1, narrow, outputs)
        weights.linear("classifier.1", self.config["hidden_sizes"][-1], len(self.labels))

    def apply(self, weights: Params, *inputs: Any) -> jax.Array:
        w, (x,) = weights, inputs
        x = jax.nn.relu(_convolve(w, _STEM, x, 2))
        padding = (0, 0), (1, 1), (1, 1), (0, 0)
        x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
        for at, _, _, stride in self._blocks():
            y = jax.nn.relu(_convolve(w, f"{at}.layer.0", x))
            y = jax.nn.relu(_convolve(w, f"{at}.layer.1", y, stride))
            if f"{at}.shortcut.convolution.weight" in w:
                x = _convolve(w, f"{at}.shortcut", x, stride)
            x = jax.nn.relu(x + _convolve(w, f"{at}.layer.2", y))
        return layers.linear(w, "classifier.1", x.mean((1, 2)))
