"""Text generation, with the cache of keys and values on the card."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from ttc import models
from ttc.models.sampling import Sampling
from ttc.models.tasks import whole_blocks
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.layout import Array, size_bytes
from ttc.runtime.loaded import OnCard
from ttc.runtime.model import Options
from ttc.runtime.parameters import Constants, Store
from ttc.runtime.reports import Report
from ttc.zoo.loaded import Mode
from ttc.zoo.passes import BoundStage, Pass, warn_of_patterns

LONGEST_CHUNK = 1024
"""Of a prompt. Products have reached the matrix unit's speed by then."""
_MOST_TWICE = 0.4
"""The share of the weights that may be stored twice, for the speed of a layout of their own."""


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


class Step:
    """The results of a pass, which are fetched when they are asked for."""

    def __init__(self, done: Pass, results: Sequence[OnCard]) -> None:
        self._head, self._results = done.head.loaded, results

    @property
    def logits(self) -> Array:
        return self._head.download(0, self._results[0])

    @property
    def tokens(self) -> Array:
        return self._head.download(1, self._results[1])


class Generator:
    """`prompt` is the length for which prefill is compiled."""

    def __init__(
        self,
        model: models.Decoder,
        batch: int,
        context: int,
        prompt: int,
        options: Options,
        sampling: Sampling | None = None,
        mode: Mode = Mode.MATH,
    ) -> None:
        warn_of_patterns(model, options)
        self.model, self.batch, self.context, self._mode = model, batch, context, mode
        self._math = mode is Mode.MATH
        self.chunk = min(whole_blocks(prompt), LONGEST_CHUNK, context)
        make = partial(Pass, model, batch, context, options, sampling or Sampling())
        self.decode, self.prefill = self._agreeing(make, options.activation_dtype is not None)
        self.prefill_report, self.decode_report = Report("prefill"), Report("decode")
        self._store, self._constants = Store(), dict[int, Constants]()
        self._caches: dict[int, list[OnCard]] = {}

    def _agreeing(self, make: Callable[..., Pass], compresses: bool) -> tuple[Pass, Pass]:
        """Decoding and prefill have one cache, and should store most weights alike."""
        decode = make(compresses, ())
        prefill = make(any(decode.cache_formats), (), self.chunk)
        ours, theirs = decode.stored(), prefill.stored()
        twice, pinned = Counter[str](), set[str]()
        for identity in ours.keys() - theirs.keys():
            twice[ours[identity].name.removeprefix("weights.")] += size_bytes(ours[identity])
        if twice.total() > _MOST_TWICE * sum(map(size_bytes, ours.values())):
            least = _MOST_TWICE * max(twice.values())
            pinned = {name for name, size in twice.items() if size > least}
        agree = decode.cache_formats == prefill.cache_formats
        if agree and not pinned:
            return decode, prefill
        compresses &= agree
        decode, prefill = make(compresses, pinned), make(compresses, pinned, self.chunk)
        if decode.cache_formats == prefill.cache_formats:
            return decode, prefill
        return make(False, pinned), make(False, pinned, self.chunk)

    def load(self) -> None:
        """Otherwise each weight is packed when it is first used."""
        for use in self.decode.uses + self.prefill.uses:
            self._loaded(use)

    def _loaded(self, use: BoundStage) -> Constants:
        if id(use) not in self._constants:
            self._constants[id(use)] = use.loaded.load(self._store, use.names, self._math)
        return self._constants[id(use)]

    def _execute(self, use: BoundStage, tensors: Sequence[OnCard], report: Report) -> list[OnCard]:
        return use.loaded.execute(self._loaded(use), tensors, report, self._mode)

    def embed(
        self, taken: Pass, tokens: Array, start: Array, row: int, report: Report
    ) -> list[OnCard]:
        """The arguments of a layer, but for its cache."""
        given = taken.embedding.loaded.upload([tokens, start[0] if len(start) == 1 else start])
        state = [*self._execute(taken.embedding, given, report), given[1]]
        return state + taken.layers[0].loaded.upload([np.int32(row)], len(state))

    def layer(self, taken: Pass, number: int, state: list[OnCard], report: Report) -> None:
        use = taken.layers[number]
        if (cache := self._caches.pop(number, None)) is None:
            cache = [use.loaded.empty(len(state), zeros=self._math) for _ in "kv"]
        state[0], *self._caches[number] = self._execute(use, state + cache, report)

    def head(self, taken: Pass, x: OnCard, last: int, draws: Array, report: Report) -> Step:
        given = taken.head.loaded.upload([np.int32(last), draws], 1)
        return Step(taken, self._execute(taken.head, [x, *given], report))

    def chunks(self, length: int) -> list[int]:
        """The start of each. The last may step back to fit the context."""
        return [min(at, self.context - self.chunk) for at in range(0, length, self.chunk)]

    def _through(
        self, taken: Pass, tokens: Array, start: Array, row: int, report: Report
    ) -> OnCard:
        state = self.embed(taken, tokens, start, row, report)
        for number in range(len(taken.layers)):
            self.layer(taken, number, state, report)
        return state[0]

    def generate(
        self, prompts: Sequence[Sequence[int]], count: int, seed: int = 0
    ) -> Iterator[tuple[Array, Sequence[Step]]]:
        """Each user's next token, `count` times, and the steps whose rows are the users'."""
        positions = np.array([*map(len, prompts)], np.int32)
        context_for(self.model, int(positions.max()), count, self.context)
        draws = np.random.default_rng(seed).random((count, self.batch), np.float32)
        steps = [self._first(prompt, row, draws[0, [row]]) for row, prompt in enumerate(prompts)]
        for number in range(1, count + 1):
            yield (tokens := np.concatenate([step.tokens for step in steps])), steps
            if number < count:
                report = self.decode_report
                x = self._through(self.decode, tokens[:, None], positions + number - 1, 0, report)
                steps = [self.head(self.decode, x, 0, draws[number], report)]

    def _first(self, prompt: Sequence[int], row: int, draws: Array) -> Step:
        # What the padding leaves in the cache is overwritten before any token can see it.
        padded, report = np.array([[*prompt, *[0] * self.chunk]], np.int32), self.prefill_report
        for start in self.chunks(len(prompt)):
            tokens = padded[:, start : start + self.chunk]
            x = self._through(self.prefill, tokens, np.array([start], np.int32), row, report)
        return self.head(self.prefill, x, len(prompt) - 1 - start, draws, report)
