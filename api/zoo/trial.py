"""One run of a model of the zoo: its answer, its predicted speed and its accuracy."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ttc import effects, models
from ttc.options import values
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.layout import Array
from ttc.runtime.model import Options
from ttc.runtime.reports import Report
from ttc.zoo import stages
from ttc.zoo.generation import Generator, context_for
from ttc.zoo.stages import Loaded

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

    @property
    def loader(self) -> models.Loader:
        if self.name not in models.ZOO:
            listed = ", ".join(models.ZOO)
            raise InvalidInputError(f"the zoo has no model {self.name!r}; it has: {listed}")
        return models.ZOO[self.name]

    def load(self) -> tuple[models.Model, tuple[Array, ...]]:
        loader, prompts, tokens = self.loader, self.prompts, self.context
        if loader.task == "text-generation":
            tokens = None
            if len(prompts) > 1:
                raise InvalidInputError(f"{self.name} takes one prompt")
        elif self.chat or self.new_tokens is not None:
            raise InvalidInputError(f"{self.name} generates no text: its task is {loader.task}")
        model = loader.load_model(
            self.variant, folder=self.folder, dtype=self.dtype, seed=self.seed
        )
        if self.chat:
            assert isinstance(model, models.Decoder)
            prompts = [model.tokenizer.chat(text) for text in prompts or [model.PROMPT]]
        inputs = loader.load_inputs(
            model,
            prompt=prompts or None,
            image=self.images or None,
            batch=self.batch,
            tokens=tokens,
        )
        return model, inputs


@dataclass(frozen=True)
class Outcome:
    loaded: Sequence[Loaded]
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
    model, inputs = request.load()
    if isinstance(model, models.Decoder):
        return _generate(request, model, inputs[0], say if math else lambda _: None, check, math)
    loaded, report = Loaded(stages.forward(model, inputs), request.options), Report(request.name)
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
    request: Request, model: models.Decoder, prompt: Array, say: Say, check: bool, math: bool
) -> Outcome:
    (batch, length), count = prompt.shape, request.new_tokens or NEW_TOKENS
    context = context_for(model, length, count, request.context)
    generator = Generator(model, batch, context, request.options)
    loaded = [generator.decode, *([generator.prefill] if length > 1 else [])]
    effects.warn(loaded[-1].model, effects.flag)
    tokens, logits = list(prompt[0]), []
    said = model.tokenizer.decode(tokens)
    say("" if request.chat else said)
    start = time.perf_counter()
    for step in generator.generate(prompt, count, math):
        logits.append(step[0].copy())
        tokens.append(step[0].argmax())
        # A character may span several tokens, and is held back until it is whole.
        text = model.tokenizer.decode(tokens).rstrip("\N{REPLACEMENT CHARACTER}")
        say(text[len(said) :])
        said = max(said, text, key=len)
        if math and tokens[-1] in model.stop_tokens:
            break
    seconds, report, correlation = time.perf_counter() - start, generator.decode_report, None
    say("\n")
    if check:
        expected = _on_cpu(model, [np.array([tokens[:-1]], np.int32)])[0, length - 1 :]
        correlation = _correlation(np.stack(logits), expected)
    first_ns = generator.prefill_report.device_ns + report.device_ns / len(logits)
    return Outcome(loaded, report, "tokens", batch * len(logits), seconds, first_ns, correlation)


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
