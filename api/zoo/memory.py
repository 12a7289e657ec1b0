"""What a language model takes of each chip's DRAM, and what would fit where it does not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ttc.hardware.cards import CARDS
from ttc.hardware.systems import SYSTEMS
from ttc.models import Decoder
from ttc.models.tasks import BLOCK, whole_blocks
from ttc.runtime import estimate, layout
from ttc.runtime.model import Model, Tensor
from ttc.runtime.reports.units import size_text
from ttc.zoo.generation import Generator
from ttc.zoo.parallel import Split

_RESERVED = 32 << 20  # For the kernels, and for the gaps between buffers.
_FORMATS = {"bfp8_b": "bfloat8_b", "bfp4_b": "bfloat4_b"}


def capacity(target: str) -> int:
    return CARDS[target].dram_capacity_bytes - _RESERVED


def compiled_context(model: Decoder, batch: int, context: int, target: str) -> int:
    """A cache that would not fit at a byte an element may be too large even to compile."""
    sizes, chips = model.sizes, Split.of(model, SYSTEMS[target]).sizes[0]
    elements = 2 * sizes.depth * batch * sizes.kv_heads // chips * context * sizes.head
    return context if elements <= capacity(target) else min(context, BLOCK)


def _passing_bytes(model: Model) -> int:
    """What is donated, a cache, is both an argument and a result."""
    given = zip(model.arguments, model.main.arguments, strict=True)
    kept = sum(layout.size_bytes(model.tensors[name]) for spec, name in given if spec.donated)
    found = estimate.footprint(model)
    return found.peak_bytes - found.constant_bytes - 2 * kept


@dataclass(frozen=True)
class Memory:
    """Of one chip. It counts the compiled tensors, padding included."""

    generator: Generator
    target: str
    context: int
    weights: tuple[Tensor, ...]
    cache_bytes: int
    other_bytes: int

    @staticmethod
    def of(generator: Generator, context: int | None = None) -> "Memory":
        """With the cache scaled to another `context`, if one is given."""
        context = context or generator.context
        passes = generator.decode, generator.prefill
        weights = generator.decode.stored() | generator.prefill.stored()
        layer = generator.decode.layers[0].loaded.model
        cache = sum(layout.size_bytes(layer.tensors[name]) for name in layer.main.arguments[-2:])
        models = [loaded.model for each in passes for loaded in each.compiled]
        tables = sum(layout.size_bytes(m.tensors[name]) for m in models for name in m.constants)
        passing = max(map(_passing_bytes, models))
        depth, target = generator.model.sizes.depth, layer.options.target
        cache = cache * depth * whole_blocks(context) // whole_blocks(generator.context)
        return Memory(generator, target, context, tuple(weights.values()), cache, tables + passing)

    @property
    def weight_bytes(self) -> int:
        return sum(map(layout.size_bytes, self.weights))

    @property
    def total_bytes(self) -> int:
        return self.weight_bytes + self.cache_bytes + self.other_bytes

    @property
    def fits(self) -> bool:
        return self.total_bytes <= capacity(self.target)

    @property
    def longest_context(self) -> int:
        each = self.cache_bytes / -(-self.context // BLOCK)
        room = capacity(self.target) - self.weight_bytes - self.other_bytes
        return min(max(0, int(room // each)) * BLOCK, self.generator.model.max_tokens)

    def shortfall(self) -> str:
        over = size_text(self.total_bytes - capacity(self.target))
        ways = "; or ".join(self._remedies()) or "No system has room, at this batch and context"
        return (
            f"it needs {size_text(self.total_bytes)} on each chip of {self.target}, "
            f"which is {over} too much. {'It would fit with ' * (not ways.startswith('No'))}{ways}"
        )

    def _remedies(self) -> Iterator[str]:
        if self.longest_context:
            yield f"--context {self.longest_context}"
        for flag, sizes in self._formats():
            fitting = [name for name in SYSTEMS if self._on(name, sizes) <= capacity(name)]
            if flag and self.target in fitting:
                yield flag
            elif fitting and (not flag or not self._fits_somewhere):
                fewest = min(SYSTEMS[name].chips for name in fitting)
                names = ", ".join(name for name in fitting if SYSTEMS[name].chips == fewest)
                yield f"{flag} --target {names}".strip()

    @property
    def _fits_somewhere(self) -> bool:
        return any(self._on(name, self.weight_bytes) <= capacity(name) for name in SYSTEMS)

    def _formats(self) -> Iterator[tuple[str, int]]:
        """The weights' bytes as they are, and in each format that would be smaller."""
        yield "", self.weight_bytes
        for option, name in _FORMATS.items():
            tiled = (
                replace(x, block_format=name) if x.layout == "tiled" else x for x in self.weights
            )
            if (size := sum(map(layout.size_bytes, tiled))) < self.weight_bytes:
                yield f"--weight-dtype {option}", size

    def _on(self, target: str, weight_bytes: int) -> float:
        """Scaled by how the other system would share it out."""
        model = self.generator.model

        def shares(name: str) -> tuple[float, int]:
            split, given = Split.of(model, SYSTEMS[name]), model.parameters.items()
            pairs = ((split.of_weight(key), x.shape) for key, x in given)
            return sum(math.prod(s.shard_shape(x) if s else x) for s, x in pairs), split.sizes[0]

        (ours, our_keys), (theirs, their_keys) = shares(self.target), shares(target)
        cache = self.cache_bytes * our_keys / their_keys
        return weight_bytes * theirs / ours + cache + self.other_bytes
