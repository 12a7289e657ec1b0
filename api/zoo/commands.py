"""The subcommands of `ttc zoo`. Each imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import json
import math
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ttc
from ttc.commands import PATH, by_name, say, together
from ttc.failures import as_errors
from ttc.options import BY_NAME, CHOICES, applied

if TYPE_CHECKING:
    from ttc.models.sampling import Sampling
    from ttc.zoo.trial import Request

_COUNT = click.IntRange(1)

_MODEL = (
    click.option(
        "--variant",
        type=click.Choice(["pretrained", "random", "tiny"]),
        help="The weights.  [default: the first that `list` shows]",
    ),
    click.option(
        "--dtype", type=click.Choice(["bfloat16", "float32"]), default="bfloat16", show_default=True
    ),
    click.option("--seed", type=click.IntRange(0), default=0, help="Of random weights and draws."),
    click.option("--batch", type=_COUNT, help="Inputs are repeated to fill it."),
)
_INPUTS = (
    click.argument("name"),
    click.option("--folder", metavar="DIR", type=PATH, help="A checkpoint, instead of the hub's."),
    click.option("--prompt", "prompts", multiple=True, help="May be repeated."),
    click.option("--image", "images", metavar="FILE", type=PATH, multiple=True),
    click.option("--chat", is_flag=True, help="Put the prompt in the model's chat template."),
    click.option(
        "--tokens", "new_tokens", type=_COUNT, help="How many to generate.  [default: 20]"
    ),
    click.option("--context", type=_COUNT, help="The tokens that the cache or a sequence holds."),
)
_SAMPLING = (
    click.option(
        "--temperature",
        type=click.FloatRange(0),
        help="Draw each token.  [default: 0, the best; 1 with --top-k or --top-p]",
    ),
    click.option("--top-k", type=_COUNT, help="Draw among so many of the best."),
    click.option(
        "--top-p",
        type=click.FloatRange(0, 1, min_open=True),
        help="Draw among the best whose chances add up to this.",
    ),
)
_COMPILER = {
    name: by_name(name, "As for `ttc compile`.")
    if name in BY_NAME
    else click.option(
        *["-O"] * (name == "opt_level"),
        "--" + name.replace("_", "-"),
        type=click.Choice([choice for choice in choices if choice is not None]),
        help="As for `ttc compile`.",
    )
    for name, choices in CHOICES.items()
}


@contextmanager
def _model_errors() -> Iterator[None]:
    from ttc.models import ModelError

    try:
        yield
    except ModelError as error:
        raise ttc.InvalidInputError(str(error)) from None


def _request(name: str, **settings: Any) -> Request:
    from ttc.effects import flag
    from ttc.runtime.model import Options
    from ttc.zoo.trial import Request

    chosen = {key: value for key in CHOICES if (value := settings.pop(key, None)) is not None}
    sampling = _sampling(settings)
    return Request(name, applied(Options(), chosen, flag), sampling=sampling, **settings)


def _sampling(settings: dict[str, Any]) -> Sampling:
    from ttc.models.sampling import Sampling

    temperature, top_k, top_p = (settings.pop(x, None) for x in ("temperature", "top_k", "top_p"))
    for flag, value in ("--temperature", temperature), ("--top-p", top_p):
        if math.isnan(value or 0):  # It passes click's ranges.
            raise click.UsageError(f"{flag} must be a number, not nan")
    if temperature == 0 and (top_k or top_p):
        raise click.UsageError("--temperature 0 takes the best token, so it draws among none")
    return Sampling(temperature or float(bool(top_k or top_p)), top_k, top_p or 1)


@click.group()
def zoo() -> None:
    """Run pretrained models, and size language models."""
    os.environ["JAX_PLATFORMS"] = "cpu"  # JAX only traces the models, and checks the results.
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


@zoo.command("list")
def list_command() -> None:
    """List the models."""
    from ttc.models import ZOO
    from ttc.runtime.reports.text import table

    rows = [(m.name, m.task, ", ".join(m.variants), m.repository or "") for m in ZOO.values()]
    for line in table([("model", "task", "variants", "weights"), *rows], left=4):
        click.echo(line.rstrip())


@zoo.command()
@together(*_INPUTS, *_MODEL, *_SAMPLING, *_COMPILER.values())
@click.option("--check", is_flag=True, help="Compare with JAX in f32; exit 1 on a mismatch.")
@click.option("--profile", is_flag=True, help="Show where the time goes.")
@click.option("--timing-only", is_flag=True, help="Skip the tile math: quicker, but no answer.")
def run(check: bool, profile: bool, timing_only: bool, **settings: Any) -> None:
    """Run a model on the simulated card, and predict its speed.

    NAME is the zoo's or, for a language model, a folder or a name on Hugging Face.
    """
    from ttc.runtime.reports.units import time_text
    from ttc.zoo import trial

    if check and timing_only:
        raise click.UsageError("--timing-only leaves nothing for --check to compare")
    request = _request(**settings)
    with _model_errors():
        outcome = trial.run(request, partial(say, nl=False), check=check, math=not timing_only)
    speed = f"{outcome.per_second:,.1f} {outcome.unit}/s"
    if outcome.first_token_ns is not None:
        speed += f", the first after {time_text(outcome.first_token_ns)}"
    if profile:
        say(str(outcome.report))
    click.echo(f"Predicted on a {request.options.target}: {speed}")
    seconds = outcome.compile_seconds, outcome.wall_seconds
    click.echo("Compiled in {:.1f} s and simulated in {:.1f} s.".format(*seconds))
    if outcome.correlation is not None:
        needed = trial.least_correlation(request.options)
        found = f"correlation {outcome.correlation:.6f}, at least {needed} needed"
        if not outcome.correlation >= needed:
            click.echo(f"error: the results differ from JAX's on the CPU: {found}", err=True)
            sys.exit(1)
        click.echo(f"The results match JAX in f32 on the CPU: {found}.")


@zoo.command()
@click.argument("source")
@click.option("--batch", type=_COUNT, default=1, show_default=True, help="The users.")
@click.option("--context", type=_COUNT, default=128, show_default=True, help="Each one's tokens.")
@click.option(
    "--target",
    "targets",
    type=click.Choice(CHOICES["target"]),
    multiple=True,
    help="Repeat it to compare.  [default: p150]",
)
@click.option(
    "--compare",
    "formats",
    metavar="FORMATS",
    multiple=True,
    help="A row with this --weight-dtype, such as 'bfp8_b,*up_proj*=bfp4_b'. May be repeated.",
)
@together(*_SAMPLING, *(option for name, option in _COMPILER.items() if name != "target"))
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each row.")
def estimate(
    source: str, targets: Sequence[str], formats: Sequence[str], as_json: bool, **settings: Any
) -> None:
    """Size a language model without its weights: its speed, and whether it fits.

    SOURCE is a name in the zoo or on Hugging Face, or a folder with a config.json.
    """
    from dataclasses import replace

    from ttc import models
    from ttc.zoo import sizing

    request = _request(source, **settings)
    own = [request.options] * bool(settings["weight_dtype"] or not formats)
    others = [applied(request.options, {"weight_dtype": x}, lambda _: "--compare") for x in formats]
    with _model_errors():
        model = request.loader.load_model("random", lazy=True)
    if not isinstance(model, models.Decoder):
        raise ttc.InvalidInputError(
            f"{source} generates no text: its task is {request.loader.task}"
        )
    found, sizes = [], (settings["batch"], settings["context"])
    for target in targets or [request.options.target]:
        for options in (replace(each, target=target) for each in own + others):
            found.append(sizing.estimate(source, model, *sizes, options, request.sampling))
            if as_json:
                click.echo(json.dumps(found[-1]))
    if not as_json:
        say("\n".join(sizing.lines(found)))


@zoo.command()
@together(*_INPUTS, *_MODEL)
@click.option("-o", "--output", metavar="FILE", type=PATH, help="[default: NAME.mlir]")
@click.option(
    "--stage",
    type=click.Choice(["forward", "prefill", "decode"]),
    default="forward",
    show_default=True,
    help="The last two work on a cache.",
)
def export(output: Path | None, stage: str, **settings: Any) -> None:
    """Write a model's StableHLO, with its weights and its inputs beside it."""
    from ttc.zoo.export import write

    request = _request(**settings)
    name = os.path.basename(os.path.abspath(request.loader.folder or request.name))
    with _model_errors():
        paths = write(request, stage, output or Path(f"{name}.mlir"))
    quoted = (shlex.quote(str(path)) for path in paths)
    click.echo("Run it with: ttc run {} --weights {} --inputs {}".format(*quoted), err=True)


@zoo.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@together(*_MODEL, *_COMPILER.values())
@click.option("-o", "--output", metavar="FILE", type=PATH, help="Append the lines to a file too.")
def survey(names: Sequence[str], output: Path | None, **settings: Any) -> None:
    """Try every model, and print a line of JSON for each. Exit 1 if any fails."""
    from ttc.models import ZOO

    requests = [_request(name, **settings) for name in names or ZOO]
    loaders = [request.loader for request in requests]
    passed = True
    _append(output, "")
    for request, loader in zip(requests, loaders, strict=True):
        record = {
            "model": loader.name,
            "variant": request.variant or loader.variants[0],
            "task": loader.task,
            "dtype": request.dtype,
            **vars(request.options),
            **_attempt(request),
        }
        passed &= record["status"] == "ok"
        click.echo(line := json.dumps(record))
        _append(output, f"{line}\n")
    sys.exit(0 if passed else 1)


def _append(path: Path | None, text: str) -> None:
    if path is None:
        return
    try:
        with path.open("a", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ttc.InvalidInputError(f"{path}: cannot write: {error.strerror}") from None


def _attempt(request: Request) -> dict[str, Any]:
    from dataclasses import replace

    from ttc.zoo import trial

    keys = "status", "compile_seconds", "correlation", "predicted_per_second", "unit"
    record: dict[str, Any] = dict.fromkeys((*keys, "scalar_programs", "error_class", "error"))
    if request.loader.task == "text-generation":
        request = replace(request, new_tokens=4)
    try:
        with as_errors(), _model_errors():
            outcome = trial.run(request, lambda _: None, check=True)
    except ttc.Error as error:
        cause = {"error_class": type(error).__name__, "error": str(error)}
        return record | {"status": "error"} | cause
    assert outcome.correlation is not None
    matches = outcome.correlation >= trial.least_correlation(request.options)
    return record | {
        "status": "ok" if matches else "mismatch",
        "compile_seconds": round(outcome.compile_seconds, 2),
        "correlation": round(outcome.correlation, 6)
        if math.isfinite(outcome.correlation)
        else None,
        "predicted_per_second": round(outcome.per_second, 1),
        "unit": outcome.unit,
        "scalar_programs": [name for stage in outcome.loaded for name in stage.scalar_programs],
    }
