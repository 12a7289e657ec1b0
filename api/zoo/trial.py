"""One run of a model of the zoo: its answer, its predicted speed and its accuracy."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ttc import effects, models
from ttc.models.sampling import Sampling
from ttc.models.tasks import padded
from ttc.options import values
from ttc.runtime.errors import InvalidInputError, OutOfMemoryError
from ttc.runtime.layout import Array
from ttc.runtime.model import Options
from ttc.runtime.reports import Report
from ttc.zoo import stages
from ttc.zoo.generation import Generator, context_for
from ttc.zoo.loaded import LoadedStage, Mode
from ttc.zoo.memory import Memory, compiled_context

Say = Callable[[str], None]
NEW_TOKENS = 20
_SHOWN = 5


@dataclass(frozen=True)
class Request:
    name: str
    options: Options = field(default_factory=Options)
    variant: str | None = None
    folder: Path | None = None
    dtype: str = "bfloat16"
    seed: int = 0
    prompts: Sequence[str] = ()
    images: Sequence[Path] = ()
    chat: bool = False
    batch: int | None = None
    context: int | None = None
    new_tokens: int | None = None
    sampling: Sampling = field(default_factory=Sampling)

    @cached_property
    def loader(self) -> models.Loader:
        try:
            return models.find(self.name)
        except models.ModelError as error:
            raise InvalidInputError(str(error)) from None

    def open(self) -> models.Model:
        loader = self.loader
        generates = self.chat or self.new_tokens is not None or self.sampling != Sampling()
        if generates and loader.task != "text-generation":
            raise InvalidInputError(f"{self.name} generates no text: its task is {loader.task}")
        # A seed also draws the tokens.
        is_trained = self.folder or (self.variant or loader.variants[0]) == "pretrained"
        seed = 0 if self.sampling.temperature and is_trained else self.seed
        return loader.load_model(
            self.variant, folder=self.folder, dtype=self.dtype, seed=seed, lazy=True
        )

    def texts(self, model: models.Model) -> Sequence[str]:
        if not self.chat:
            return self.prompts
        assert isinstance(model, models.Decoder)
        return [model.tokenizer.chat(text) for text in self.prompts or [model.PROMPT]]

    def inputs(self, model: models.Model) -> tuple[Array, ...]:
        return self.loader.load_inputs(
            model,
            prompt=self.texts(model) or None,
            image=self.images or None,
            batch=self.batch,
            tokens=None if isinstance(model, models.Decoder) else self.context,
        )


@dataclass(frozen=True)
class Outcome:
    loaded: Sequence[LoadedStage]
    report: Report
    """Of the forward pass, or of every step of decoding."""
    unit: str
    count: int
    """How many of `unit` the report covers."""
    wall_seconds: float
    first_token_ns: float | None = None
    correlation: float | None = None
    """The least, over all rows of the results, with those of JAX in f32 on the CPU."""

    @property
    def per_second(self) -> float:
        return self.count / self.report.device_ns * 1e9

    @property
    def compile_seconds(self) -> float:
        return sum(stage.compile_seconds for stage in self.loaded)


def least_correlation(options: Options) -> float:
    """What `--check` asks for."""
    if "bfp4_b" in values(options, "weight_dtype") or "lofi" in values(options, "fidelity"):
        return 0.9
    return 0.99


def run(request: Request, say: Say, *, check: bool = False, math: bool = True) -> Outcome:
    """Without `math` the run is only timed, and has no answer to say."""
    inputs = request.inputs(model := request.open())
    if isinstance(model, models.Decoder):
        say = say if math else lambda _: None
        return _generate(request, model, len(inputs[0]), say, check, math)
    loaded, report = (
        LoadedStage(stages.forward(model, inputs), request.options),
        Report(request.name),
    )
    effects.warn(loaded.model, effects.flag)
    start = time.perf_counter()
    outputs = loaded.run(inputs, report, math)
    seconds, correlation = time.perf_counter() - start, None
    if math:
        say("".join(f"{line}\n" for line in _answers(request, model, outputs[-1])))
    if check:
        pairs = zip(outputs, jax.tree.leaves(_on_cpu(model, inputs)), strict=True)
        correlation = float(np.min([_correlation(*pair) for pair in pairs]))
    unit = "images" if isinstance(model, models.Classifier) else "sequences"
    return Outcome([loaded], report, unit, len(inputs[0]), seconds, None, correlation)


def _generate(
    request: Request, model: models.Decoder, batch: int, say: Say, check: bool, math: bool
) -> Outcome:
    """The first user's text is streamed, and that of each other prompt follows."""
    given, count = (
        model.encode(request.texts(model) or [None], None),
        request.new_tokens or NEW_TOKENS,
    )
    prompts, longest = [given[row % len(given)] for row in range(batch)], max(map(len, given))
    context = context_for(model, longest, count, request.context)
    mode = Mode.MATH if math else Mode.TIMING
    compiled = compiled_context(model, batch, context, request.options.target)
    generator = Generator(model, batch, compiled, longest, request.options, request.sampling, mode)
    loaded = generator.decode.compiled + generator.prefill.compiled
    effects.warn(generator.prefill.layers[0].loaded.model, effects.flag)
    if not (memory := Memory.of(generator, context)).fits:
        raise OutOfMemoryError(f"{request.name}: {memory.shortfall()}")
    generator.load()
    texts, logits, ended = [list(prompt) for prompt in given], [], set[int]()
    said = model.tokenizer.decode(texts[0])
    say("" if request.chat else said)
    start = time.perf_counter()
    for tokens, steps in generator.generate(prompts, count, request.seed):
        logits.append(np.concatenate([step.logits for step in steps]) if check else tokens)
        for row in set(range(len(given))) - ended:
            texts[row].append(tokens[row])
            ended |= {row} if math and tokens[row] in model.stop_tokens else set()
        # A character may span several tokens, and is held back until it is whole.
        text = model.tokenizer.decode(texts[0]).rstrip("\N{REPLACEMENT CHARACTER}") if math else ""
        say(text[len(said) :])
        said = max(said, text, key=len)
        if len(ended) == len(given):
            break
    seconds, correlation = time.perf_counter() - start, None
    say("\n")
    for prompt, own in zip(given[1:], texts[1:], strict=True) if math else ():
        say(f"{model.tokenizer.decode(own[len(prompt) * request.chat :])}\n")
    if check:
        expected = _on_cpu(model, [padded([own[:-1] for own in texts], max(map(len, texts)) - 1)])
        rows = [(n, expected[n, len(given[n]) - 1 : len(own) - 1]) for n, own in enumerate(texts)]
        each = [_correlation(np.stack(logits)[: len(x), n], x) for n, x in rows]
        correlation = float(np.min(each))  # Python's `min` would pass over a NaN.
    first, steps_taken = generator.prefill_report, len(logits) - 1
    report, made = (generator.decode_report, steps_taken) if steps_taken else (first, 1)
    first_ns = first.device_ns / batch
    return Outcome(loaded, report, "tokens", batch * made, seconds, first_ns, correlation)


def _on_cpu(model: models.Model, inputs: Sequence[Array]) -> Any:
    def in_f32(*arguments: Any) -> Any:
        return model.apply(
            *jax.tree.map(lambda x: x.astype("float32") if x.dtype == model.dtype else x, arguments)
        )

    with jax.default_device(jax.devices("cpu")[0]):
        return jax.device_get(jax.jit(in_f32)(model.weights, *inputs))


def _correlation(got: Array, expected: Array) -> float:
    """Cosine similarity after each row's mean is removed, since logits may have any offset."""
    a, b = (x - x.mean(-1, keepdims=True) for x in (got.astype(float), expected.astype(float)))
    with np.errstate(all="ignore"):
        return float(((a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1))).min())


def _answers(request: Request, model: models.Model, result: Array) -> list[str]:
    given = [*map(str, request.images), *request.prompts] or [model.PROMPT or "a test pattern"]
    rows, lines = result[: len(given)].astype(np.float64), []
    for number, (title, row) in enumerate(zip(given, rows, strict=True)):
        lines.append(title)
        if request.loader.task == "embedding":
            lines.append(f"  {' '.join(f'{x:.4f}' for x in row[:_SHOWN])} ... ({len(row)} numbers)")
            cosine = row @ rows[0] / np.sqrt((row @ row) * (rows[0] @ rows[0]))
            lines += [f"  similarity to the first: {cosine:.3f}"] * (number > 0)
            continue
        chances = np.exp(row - row.max())
        for best in np.argsort(-row, kind="stable")[:_SHOWN]:
            lines.append(f"  {chances[best] / chances.sum():6.1%}  {_label(model, int(best))}")
    return lines


def _label(model: models.Model, number: int) -> str:
    if isinstance(model, models.Encoder):
        return model.tokenizer.decode([number])
    assert isinstance(model, models.Classifier)
    return model.labels[number]
