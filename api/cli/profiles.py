"""The commands that say where the time goes."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import ttc
from ttc.cli.inputs import arrays_for, model_of
from ttc.cli.options import compile_options, data_options, profile_options
from ttc.cli.outputs import check_outputs, show_report
from ttc.commands import PATH, say

_MOST_TENSORS_ADVISED = 128
_NO_GAIN = "\nNo other format, card or number of chips is predicted to save 3%."
_NOT_TRIED = "\n--advise predicts the gain of other formats, batches, cards and chips."


@click.command()
@data_options
@profile_options
@click.option(
    "--advise/--no-advise",
    default=None,
    help="Compile and time other options, and list those that gain.  [default: for a small model]",
)
@compile_options
def profile(
    advise: bool | None,
    source: Path,
    inputs: Sequence[Path],
    seed: int,
    as_json: bool,
    trace: Path | None,
    html: Path | None,
    timing_only: bool,
    **settings: Any,
) -> None:
    """Predict a model's time, and show where it goes."""
    from ttc.sources import Dynamic
    from ttc.terminal import showing_progress

    check_outputs([trace, html], [source, *inputs, settings["weights"], settings["options_file"]])
    model, weights = model_of(source, **settings)
    arrays = arrays_for(model, inputs, seed)
    # A pipe gives its bytes once.
    shapes = settings["input_shapes"] if source.is_file() else None
    with showing_progress():
        executable = ttc.Executable(model, weights)
        executable._dynamic = Dynamic(source, shapes, settings["entry"]) if shapes else None
        report = executable.profile(*arrays, timing_only=timing_only)
        is_small = len(model.tensors) <= _MOST_TENSORS_ADVISED and not as_json
        if is_advised := is_small if advise is None else advise:
            ttc.advise(report)
    show_report(report, as_json, trace, html)
    if not as_json and not report._advice and advise is not False:
        say(_NO_GAIN if is_advised else _NOT_TRIED)


@click.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.option("--html", metavar="FILE", type=PATH, help="Write a page that works offline.")
def compare(old: Path, new: Path, html: Path | None) -> None:
    """Compare two profiles, each as `ttc profile --json` printed it."""
    check_outputs([html], [old, new])
    comparison = ttc.Comparison(old, new)
    if html is not None:
        comparison.save_html(html)
    say(str(comparison))


COMMANDS = profile, compare
