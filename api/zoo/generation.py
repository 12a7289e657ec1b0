"""Greedy text generation, with the cache of keys and values on the card."""

from collections.abc import Iterator

import jax
import numpy as np

from ttc import models
from ttc.models.tasks import BLOCK, whole_blocks
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.layout import Array
from ttc.runtime.locks import cached_property
from ttc.runtime.model import Options
from ttc.runtime.reports import Report
from ttc.zoo import stages
from ttc.zoo.stages import Loaded


def context_for(model: models.Decoder, prompt: int, new: int, context: int | None) -> int:
    """The size of the cache: as given, or the least that holds the prompt and the new tokens."""
    room = context or model.max_tokens
    if room > model.max_tokens:
        raise InvalidInputError(f"the model takes at most {model.max_tokens} tokens, not {room}")
    # The last new token is not fed back.
    if prompt + new - 1 > room:
        raise InvalidInputError(
            f"the prompt has {prompt} tokens and {new} more were asked for, "
            f"but the context holds {room}"
        )
    return context or min(whole_blocks(prompt + new - 1), room)


class Generator:
    def __init__(self, model: models.Decoder, batch: int, context: int, options: Options) -> None:
        self._model, self._sizes, self._options = model, (batch, context), options
        self.decode = Loaded(stages.decode(model, batch, context), options)
        self.prefill_report, self.decode_report = Report("prefill"), Report("decode")

    @cached_property
    def prefill(self) -> Loaded:
        return Loaded(stages.prefill(self._model, *self._sizes), self._options)

    def generate(self, prompt: Array, count: int, math: bool = True) -> Iterator[Array]:
        """The logits of each new token, for prompts of one length. The best is fed back."""
        (batch, context), known = self._sizes, prompt.shape[1] - 1
        context_for(self._model, known + 1, count, context)
        cache = self.decode.upload(jax.tree.leaves(self._model.empty_cache(batch, context)), 2)
        # What the padding leaves in the cache is overwritten before any token can see it.
        padded, block = np.pad(prompt, ((0, 0), (0, BLOCK))), min(BLOCK, context)
        for start in range(0, known, block):
            start = min(start, context - block)
            given = self.prefill.upload([padded[:, start : start + block], np.int32(start)])
            cache = self.prefill.execute(given + cache, self.prefill_report, math)
        tokens = prompt[:, known:]
        for position in range(known, known + count):
            given = self.decode.upload([tokens, np.int32(position)])
            result, *cache = self.decode.execute(given + cache, self.decode_report, math)
            logits = self.decode.download(0, result)
            tokens = logits.argmax(-1, keepdims=True).astype(np.int32)
            yield logits
