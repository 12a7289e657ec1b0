"""The commands that compile, run and show a model."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ttc
from ttc.cli.inputs import arrays_for, is_compiled, model_of, module_of, take_options
from ttc.cli.options import compile_options, data_options, tolerance_options
from ttc.cli.outputs import check_outputs
from ttc.commands import PATH, say
from ttc.options import applied

if TYPE_CHECKING:
    from ttc.runtime.model import Model


@click.command("compile")
@click.option("-o", "--output", metavar="FILE", type=PATH, help="[default: MODEL, as .ttc]")
@compile_options
def compile_command(source: Path, output: Path | None, **settings: Any) -> None:
    """Compile a model to a .ttc file."""
    from ttc.runtime.reports.units import count_text

    if is_compiled(source):
        raise ttc.InvalidInputError(f"{source}: already compiled; give the StableHLO module")
    if output is None and str(source) == "-":
        raise click.UsageError("standard input needs -o FILE")
    check_outputs([output], [source, settings["weights"], settings["options_file"]])
    model, _ = model_of(source, **settings)
    output = output or source.with_suffix(".ttc")
    ttc.Executable(model).save(output)
    programs = count_text(len(model.programs), "program")
    chips = f"{model.chips} chips of " if model.chips > 1 else ""
    say(f"{output}: {programs} for {chips}{model.options.target}", err=True)


@click.command()
@data_options
@click.option("--outputs", metavar="FILE", type=PATH, help="The .npz to write the results to.")
@click.option("--check", is_flag=True, help="Compare with XLA or onnxruntime; exit 1 if not alike.")
@click.option("--locate", is_flag=True, help="With --check: find where accuracy is lost.")
@tolerance_options
@compile_options
def run(
    source: Path,
    inputs: Sequence[Path],
    seed: int,
    outputs: Path | None,
    check: bool,
    locate: bool,
    rtol: float | None,
    atol: float | None,
    **settings: Any,
) -> None:
    """Run a model on the simulated card."""
    from ttc.runtime import array_files, naming, specs
    from ttc.runtime.reports import text
    from ttc.terminal import showing_progress

    if not check and (rtol, atol) != (None, None):
        raise click.UsageError("--rtol and --atol need --check")
    if locate and not check:
        raise click.UsageError("--locate needs --check")
    check_outputs([outputs], [source, *inputs, settings["weights"], settings["options_file"]])
    model, weights = model_of(source, **settings)
    if locate and model.mesh:
        raise ttc.UnsupportedError(f"--locate follows one chip, and {model.name} has {model.chips}")
    arrays = arrays_for(model, inputs, seed)
    executable = ttc.Executable(model, weights)
    with showing_progress():
        report = executable.profile(*arrays)
    names = naming.given_names([spec.name for spec in executable.results])
    if outputs is not None:
        array_files.write_arrays(outputs, report.outputs, names)
    data = "" if inputs or not arrays else f" (random inputs, seed {seed})"
    say(text.headline(report.summary()) + data)
    heads = [
        f"result {names[n] if names else n}: {x.type}" for n, x in enumerate(executable.results)
    ]
    if not check:
        for head, array in zip(heads, report.outputs, strict=True):
            first = " ".join(map(str, array.flat[:4]))
            say(f"{head} {first}{' ...' if array.size > 4 else ''}")
        return
    from ttc.check import XLA
    from ttc.check import check as compare

    if all(specs.plain_type(spec.dtype).kind not in "fc" for spec in executable.results):
        for flag in (flag for flag, x in (("--rtol", rtol), ("--atol", atol)) if x is not None):
            warnings.warn(f"{flag} had no effect: no result is a float", stacklevel=1)
    model = executable._embedded(keep_weights=True)
    comparisons = compare(model, arrays, report.outputs, rtol, atol)
    for head, comparison in zip(heads, comparisons, strict=True):
        say(f"{head} {'MISMATCH' if comparison.wrong else 'ok'}: {comparison.text}")
    if locate:
        from ttc import locate as locating

        say("\n".join(locating.lines(locating.locate(model, arrays))))
    reference = comparisons[0].reference if comparisons else XLA
    if any(comparison.wrong for comparison in comparisons):
        say(f"error: the results differ from those of {reference}", err=True)
        sys.exit(1)
    say(f"The results match {reference}.")


@click.command()
@click.option(
    "--correlation",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.99,
    show_default=True,
    help="The least that each result must keep with XLA's on the CPU.",
)
@click.option("-o", "--output", metavar="FILE", type=PATH, help="Write the options as JSON.")
@data_options
@compile_options
def tune(
    source: Path,
    correlation: float,
    output: Path | None,
    inputs: Sequence[Path],
    seed: int,
    **settings: Any,
) -> None:
    """Find the fastest format and fidelity of each weight that keeps the results accurate."""
    from ttc import effects, executable, tuning
    from ttc.runtime.model import Options
    from ttc.terminal import showing_progress

    if is_compiled(source):
        raise ttc.InvalidInputError(f"{source}: already compiled; give the StableHLO module")
    if settings["parameters"]:
        raise click.UsageError("tuning needs the weights bound: leave out --parameters")
    check_outputs([output], [source, *inputs, settings["weights"]])
    given = {name: value for name, value in settings.items() if value is not None}
    options, module = (
        applied(Options(), take_options(given), effects.flag),
        module_of(source, given),
    )

    def build(chosen: Options) -> Model:
        return executable.compile_model(module, chosen, **given)

    with showing_progress():
        found = tuning.search(
            build, options, lambda model: arrays_for(model, inputs, seed), correlation
        )
    say(str(found) + ("" if inputs else f"\n(random inputs, seed {seed})"))
    if output is not None:
        found.save(output)


@click.command()
@click.option("--program", metavar="NAME", help="Only this program (or number), with its C++.")
@click.option("--source", "with_source", is_flag=True, help="Print the C++ of every kernel.")
@compile_options
def inspect(source: Path, program: str | None, with_source: bool, **settings: Any) -> None:
    """Show a model's buffers, steps, programs and kernels."""
    from ttc.describe import describe

    model, _ = model_of(source, **settings)
    say("\n".join(describe(model, program, with_source or program is not None)).lstrip("\n"))


@click.command()
@compile_options
@click.argument("folder", metavar="DIR", type=PATH)
def export(source: Path, folder: Path, **settings: Any) -> None:
    """Write the kernels and a run.py for TT-NN, to run on a card."""
    ttc.Executable(*model_of(source, **settings)).export(folder)
    say(f"Run it with: python {folder / 'run.py'} --inputs in.npz --outputs out.npz", err=True)


COMMANDS = compile_command, run, tune, inspect, export
