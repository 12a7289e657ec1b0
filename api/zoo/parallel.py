"""Chooses how a language model is shared out over the chips of a system."""

import math
from dataclasses import dataclass

import jax

from ttc.hardware.systems import System
from ttc.models import Decoder
from ttc.models.decoder import Axes

_AXES = "kv_heads", "queries", "rest"


@dataclass(frozen=True)
class Split:
    """Keys' heads go to as many chips as divide them, and then each key's queries do.

    On a Galaxy those are its two dimensions. Chips that share a key each keep its cache, and any
    that share a query too take a part each of the matrices' width. The MLP and the vocabulary are
    split over all.
    """

    model: Decoder
    sizes: tuple[int, int, int]

    @staticmethod
    def of(model: Decoder, system: System) -> "Split":
        chips, sizes = system.chips, model.sizes
        keys = math.gcd(chips, sizes.kv_heads)
        queries = math.gcd(chips // keys, sizes.heads // sizes.kv_heads)
        return Split(model, (keys, queries, chips // keys // queries))

    def __str__(self) -> str:
        names = "keys' heads", "each key's queries", "attention's width"
        parts = [f"{name} over {n}" for name, n in zip(names, self.sizes, strict=True) if n > 1]
        return ", ".join([*parts, f"the MLP over {math.prod(self.sizes)} chips"])

    def sharding(self, shape: tuple[int, ...], axes: Axes) -> jax.NamedSharding | None:
        """A dimension takes as many of its axes of the mesh as divide it."""
        if math.prod(self.sizes) == 1:
            return None
        is_attention = not {"heads", "kv_heads"}.isdisjoint(axes)
        wanted = {
            "kv_heads": _AXES[:1],
            "heads": _AXES[:2],
            "hidden": _AXES,
            "vocabulary": _AXES,
            "width": _AXES[2:] * is_attention,
        }
        mesh, taken = jax.sharding.AbstractMesh(self.sizes, _AXES), []
        for size, axis in zip(shape, axes, strict=False):
            names = wanted.get(axis or "", ())
            while size % math.prod(mesh.shape[name] for name in names):
                names = names[:-1]
            taken.append(names or None)
        return jax.NamedSharding(mesh, jax.P(*taken))

    def of_weight(self, name: str) -> jax.NamedSharding | None:
        axes = next((axes for end, axes in self.model.AXES.items() if name.endswith(end)), ())
        return self.sharding(self.model.parameters[name].shape, axes)
