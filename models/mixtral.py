"""Mixtral: Mistral, with a few of several MLPs chosen for each token."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from ttc.models.decoder import Axes
from ttc.models.errors import ModelError
from ttc.models.layers import Params
from ttc.models.llama import Mistral
from ttc.models.sources import Config
from ttc.models.weights import Weights, stacked

_STORED = {"gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}


class Mixtral(Mistral):
    TYPE = "mixtral"
    DEFAULTS: ClassVar[Config] = {
        **Mistral.DEFAULTS,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "sliding_window": None,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
    }
    AXES: ClassVar[dict[str, Axes]] = {
        **Mistral.AXES,
        **dict.fromkeys(("gate_proj.weight", "up_proj.weight"), (None, "width", "hidden")),
        "down_proj.weight": (None, "hidden", "width"),
    }

    def _gather_mlp(self, weights: Weights, at: str) -> None:
        width, hidden, count = self.sizes.width, self.sizes.hidden, self.config["num_local_experts"]
        if self.config["num_experts_per_tok"] > count:
            raise ModelError("num_experts_per_tok in config.json is more than num_local_experts")
        stored = at.removesuffix("mlp") + "block_sparse_moe"
        weights.put(f"{at}.router.weight", weights.matrix(f"{stored}.gate", width, count))
        for name, old in _STORED.items():
            sizes = (hidden, width) if name == "down_proj" else (width, hidden)
            each = [weights.matrix(f"{stored}.experts.{n}.{old}", *sizes) for n in range(count)]
            weights.put(f"{at}.{name}.weight", stacked(each))

    def _mlp(self, w: Params, at: str, x: jax.Array) -> jax.Array:
        rows, count = x.reshape(-1, x.shape[-1]), self.config["num_local_experts"]
        scores = jnp.matmul(rows, w[f"{at}.router.weight"], preferred_element_type=jnp.float32)
        best, chosen = jax.lax.top_k(scores, self.config["num_experts_per_tok"])
        shares = jax.nn.softmax(best)
        gate, up, down = (w[f"{at}.{name}.weight"] for name in _STORED)
        if chosen.size < count:
            # Each token reads only its own experts.
            gate, up, down = (jnp.take(each, chosen, 0, mode="clip") for each in (gate, up, down))
            own = "t"
        else:
            # So many tokens choose nearly all, and share one reading of each.
            shares, own = (jax.nn.one_hot(chosen, count) * shares[..., None]).sum(1), ""
        gate, up = (jnp.einsum(f"tw,{own}ewh->eth", rows, each) for each in (gate, up))
        y = self._activation(gate.astype(jnp.float32)) * up * shares.T[..., None]
        return jnp.einsum(f"eth,{own}ehw->tw", y.astype(x.dtype), down).reshape(x.shape)
