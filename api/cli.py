"""The `ttc` command. Each subcommand imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import json
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ttc
from ttc.commands import PATH, by_name, choice, say, together
from ttc.failures import as_errors
from ttc.hardware.cards import CARDS
from ttc.options import NAMES, applied, read
from ttc.zoo.commands import zoo

if TYPE_CHECKING:
    from ttc.runtime.layout import Array
    from ttc.runtime.model import Model
    from ttc.weights import Weights

# 1 is a failed check, and 2 is also what click gives a wrong command line.
_EXIT_CODES = {ttc.InvalidInputError: 2, ttc.UnsupportedError: 3, ttc.DeviceFaultError: 4}
_BUG = 70
_MOST_TENSORS_ADVISED = 128


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        """Errors become a message and an exit code, and warnings a line each."""
        stop: Exception | None = None
        try:
            with warnings.catch_warnings(), as_errors(), _unwinding_when_killed():
                warnings.showwarning = lambda message, *_, **__: say(f"note: {message}", err=True)
                try:
                    super().invoke(ctx)
                except (click.ClickException, click.Abort, click.exceptions.Exit) as error:
                    stop = error
        except ttc.Error as error:
            if os.environ.get("TTC_TRACEBACK"):
                raise
            say(f"error: {error}", err=True)
            ctx.exit(next((c for kind, c in _EXIT_CODES.items() if isinstance(error, kind)), _BUG))
        if stop is not None:
            raise stop


@contextmanager
def _unwinding_when_killed() -> Iterator[None]:
    """Partial files and the cross-compiler's folder are then removed, as after Ctrl-C."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _shapes(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> Any:
    names, shapes = [], []
    for text in texts:
        name, _is, sizes = text.rpartition("=")
        if not re.fullmatch(r"([0-9]+([x,][0-9]+)*)?", sizes):
            raise click.BadParameter(f"{text!r} is not a shape such as 8x128, or NAME=8x128")
        names.append(name)
        shapes.append(tuple(map(int, re.findall("[0-9]+", sizes))))
    if any(names) and len({*names} - {""}) < len(names):
        raise click.BadParameter("give each shape a name of its own, or none of them")
    return dict(zip(names, shapes, strict=True)) if any(names) else shapes or None


def _explain(reasons: str) -> None:
    if reasons:
        say(reasons)
    else:
        warnings.warn("--explain had no effect: there was nothing to decide", stacklevel=1)


_compile_options = together(
    click.argument("source", metavar="MODEL", type=PATH),
    click.option("--target", type=choice("target"), help="The card or system.  [default: p150]"),
    click.option(
        "-O",
        "--opt-level",
        type=choice("opt_level"),
        help="0 runs op by op, 1 fuses, 2 also keeps tensors in L1.  [default: 2]",
    ),
    click.option("--precision", type=choice("precision"), help="Accuracy against speed."),
    by_name("fidelity", "Phases of the matrix unit."),
    by_name("weight_dtype", "Store the constants of matrix products in block float."),
    click.option(
        "--activation-dtype",
        type=choice("activation_dtype"),
        help="Store the bf16 tensors between programs in block float.",
    ),
    click.option(
        "--spatial/--no-spatial",
        default=None,
        help="Run small programs as pipelines, in one launch, where that is faster.  [default: on]",
    ),
    click.option(
        "--data-parallel",
        metavar="[ARGUMENTS]",
        is_flag=False,
        flag_value="auto",
        help="Split the batch over the target's chips. Name its arguments if ttc guesses wrong.",
    ),
    click.option(
        "--options",
        "options_file",
        metavar="FILE",
        type=PATH,
        help="JSON, as `ttc tune` writes it. Flags override it.",
    ),
    click.option(
        "--autotune",
        is_flag=True,
        default=None,
        help="Time the best few plans in the simulator; the winners are remembered.",
    ),
    click.option(
        "--explain",
        is_flag=True,
        default=None,
        callback=lambda _, __, wanted: _explain if wanted else None,
        help="Say why each fusion and placement was or was not made.",
    ),
    click.option(
        "--input-shape",
        "input_shapes",
        metavar="[NAME=]8x128",
        multiple=True,
        callback=_shapes,
        help="For dynamic shapes: by name, or for each argument in order ('' for a scalar).",
    ),
    click.option("--entry", metavar="NAME", help="The function to compile."),
    click.option(
        "--weights",
        metavar="FILE",
        type=PATH,
        help=".npz, .safetensors or their folder; the arguments that it names become constants.",
    ),
    click.option(
        "--parameters",
        metavar="PATTERN",
        multiple=True,
        callback=lambda _, __, given: given or None,
        help="These arguments are constants that a .ttc does not hold: --weights gives them.",
    ),
    click.option("--dump-ir", metavar="DIR", type=PATH, help="Write the IR after each pass."),
)
_data_options = together(
    click.option(
        "--inputs",
        metavar="FILE",
        type=PATH,
        multiple=True,
        help=".npz, .npy or .safetensors; may be repeated. Without it the data is random.",
    ),
    click.option("--seed", type=click.IntRange(0), default=0, help="Of the random data."),
)

_profile_options = together(
    click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON."),
    click.option("--trace", metavar="FILE", type=PATH, help="Write a trace for Perfetto."),
    click.option("--html", metavar="FILE", type=PATH, help="Write a page that works offline."),
    click.option("--timing-only", is_flag=True, help="Skip the tile math, which is quicker."),
)
_tolerance_options = together(
    click.option("--rtol", type=click.FloatRange(0), help="Relative tolerance of --check."),
    click.option("--atol", type=click.FloatRange(0), help="Absolute tolerance of --check."),
)


def _is_compiled(source: Path) -> bool:
    from ttc.sources import format_of

    if source.suffix == ".ttc":
        return True
    if str(source) == "-" or not os.path.isfile(source) or not os.access(source, os.R_OK):
        return False
    with source.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and format_of(source) is None


def _chosen(given: dict[str, Any]) -> dict[str, Any]:
    """Take the compile options out of `given`, over those of its file."""
    from ttc.runtime.model import Options

    path = given.pop("options_file", None)
    saved = read(path) if path else {}
    applied(Options(), saved, lambda name: f"{path}: {name}")
    return saved | {name: given.pop(name) for name in NAMES if name in given}


def _module(source: Path, given: dict[str, Any]) -> object:
    """Another framework's model is converted, which changes what is `given` with it."""
    from ttc.compiler.frontend import reader
    from ttc.sources import resolve

    found = resolve(source, given.get("input_shapes"), given.get("weights"))
    given.update(input_shapes=found.input_shapes, weights=found.weights)
    return reader.fetch(found.module)


def _model(source: Path, **settings: Any) -> tuple[Model, Weights | None]:
    """Load a `.ttc`, or compile anything else. "-" is standard input. Also gives its weights."""
    from ttc import effects, executable
    from ttc.runtime.model import Options
    from ttc.sources import stored_weights
    from ttc.terminal import showing_progress

    given = {name: value for name, value in settings.items() if value is not None}
    chosen = _chosen(given)
    if not _is_compiled(source):
        options = applied(Options(), chosen, effects.flag)
        with showing_progress():
            model = executable.compile_model(_module(source, given), options, **given)
        effects.warn(model, effects.flag)
        return model, given["weights"]
    model = executable.load_model(source)
    if model.parameters:
        given.pop("weights", None)
    for name, value in (chosen | given).items():
        if name in given or applied(model.options, {name: value}, effects.flag) != model.options:
            flag = effects.flag(name).replace("shapes", "shape")
            raise ttc.InvalidInputError(f"{source}: already compiled, so {flag} cannot change it")
    return model, stored_weights(settings["weights"])


def _arrays(model: Model, inputs: Sequence[Path], seed: int) -> list[Array]:
    """Arguments too large for the card are refused before they can fill the host's memory."""
    import numpy as np

    from ttc.runtime import estimate, files
    from ttc.runtime.reports.units import size_text
    from ttc.sources import is_from_onnx

    card, needed = CARDS[model.options.target], estimate.footprint(model).argument_bytes
    if needed > (room := card.dram_banks * card.dram_bank_bytes):
        raise ttc.UnsupportedError(
            f"{model.name}: its arguments take {size_text(needed)}, "
            f"and a {card.name} has {size_text(room)} of DRAM"
        )
    arrays = files.arguments_from(inputs, model.arguments, seed)
    if inputs or not is_from_onnx(model):
        return arrays
    # Its int64 inputs are often masks or kinds of token, and ONNX allows no index out of range.
    return [np.asarray(x % 2) if x.dtype in (np.int32, np.int64) else x for x in arrays]


def _check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Before the work, which can take minutes."""
    existing = [path for path in inputs if path and os.path.exists(path)]
    given = [path for path in outputs if path]
    for output in given:
        if str(output) == "-":
            raise ttc.InvalidInputError("an output needs a path; standard output is /dev/stdout")
        if os.path.isfile(output) and any(map(output.samefile, existing)):
            raise ttc.InvalidInputError(f"{output}: the output would replace an input")
        if given.count(output) > 1:
            raise ttc.InvalidInputError(f"{output}: two outputs would go to this file")
        if not os.path.isdir(output.parent):
            raise ttc.InvalidInputError(f"{output}: cannot write: its folder does not exist")


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(ttc.__version__, prog_name="ttc")
def main() -> None:
    """Compile JAX and StableHLO programs to Tenstorrent kernels, and run them on a simulated card.

    MODEL is a StableHLO module ("-" for standard input), an ONNX file or a compiled .ttc file.
    """


main.add_command(zoo)


@main.command("compile")
@click.option("-o", "--output", metavar="FILE", type=PATH, help="[default: MODEL, as .ttc]")
@_compile_options
def compile_command(source: Path, output: Path | None, **settings: Any) -> None:
    """Compile a model to a .ttc file."""
    from ttc.runtime.reports.units import count_text

    if _is_compiled(source):
        raise ttc.InvalidInputError(f"{source}: already compiled; give the StableHLO module")
    if output is None and str(source) == "-":
        raise click.UsageError("standard input needs -o FILE")
    _check_outputs([output], [source, settings["weights"]])
    model, _ = _model(source, **settings)
    output = output or source.with_suffix(".ttc")
    ttc.Executable(model).save(output)
    programs = count_text(len(model.programs), "program")
    chips = f"{model.chips} chips of " * (model.chips > 1)
    say(f"{output}: {programs} for {chips}{model.options.target}", err=True)


@main.command()
@_data_options
@click.option("--outputs", metavar="FILE", type=PATH, help="The .npz to write the results to.")
@click.option("--check", is_flag=True, help="Compare with XLA or onnxruntime; exit 1 if not alike.")
@click.option("--locate", is_flag=True, help="With --check: find where accuracy is lost.")
@_tolerance_options
@_compile_options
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
    from ttc.runtime import files, naming, specs
    from ttc.runtime.reports import text
    from ttc.terminal import showing_progress

    if not check and (rtol, atol) != (None, None):
        raise click.UsageError("--rtol and --atol need --check")
    if locate and not check:
        raise click.UsageError("--locate needs --check")
    _check_outputs([outputs], [source, *inputs, settings["weights"]])
    model, weights = _model(source, **settings)
    if locate and model.mesh:
        raise ttc.UnsupportedError(f"--locate follows one chip, and {model.name} has {model.chips}")
    arrays = _arrays(model, inputs, seed)
    executable = ttc.Executable(model, weights)
    with showing_progress():
        report = executable.profile(*arrays)
    names = naming.given_names([spec.name for spec in executable.results])
    if outputs is not None:
        files.write_arrays(outputs, report.outputs, names)
    data = "" if inputs or not arrays else f" (random inputs, seed {seed})"
    say(text.headline(report.summary()) + data)
    heads = [
        f"result {names[n] if names else n}: {x.type}" for n, x in enumerate(executable.results)
    ]
    if not check:
        for head, array in zip(heads, report.outputs, strict=True):
            first = " ".join(map(str, array.flat[:4]))
            say(f"{head} {first}{' ...' * (array.size > 4)}")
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


@main.command()
@_data_options
@_profile_options
@click.option(
    "--advise/--no-advise",
    default=None,
    help="Compile and time other options, and list those that gain.  [default: for a small model]",
)
@_compile_options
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
    from ttc.terminal import showing_progress

    _check_outputs([trace, html], [source, *inputs, settings["weights"]])
    model, weights = _model(source, **settings)
    arrays = _arrays(model, inputs, seed)
    with showing_progress():
        executable = ttc.Executable(model, weights)
        report = executable.profile(*arrays, timing_only=timing_only)
        is_small = len(model.tensors) <= _MOST_TENSORS_ADVISED and not as_json
        if is_advised := is_small if advise is None else advise:
            ttc.advise(report)
    _show(report, as_json, trace, html)
    if not as_json and not report.advice and advise is not False:
        none = "No other format, card or number of chips is predicted to save 3%."
        say(
            "\n"
            + (
                none
                if is_advised
                else "--advise predicts the gain of other formats, cards and chips."
            )
        )


@main.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.option("--html", metavar="FILE", type=PATH, help="Write a page that works offline.")
def compare(old: Path, new: Path, html: Path | None) -> None:
    """Compare two profiles, each as `ttc profile --json` printed it."""
    _check_outputs([html], [old, new])
    comparison = ttc.Comparison(old, new)
    if html is not None:
        comparison.save_html(html)
    say(str(comparison))


@main.command()
def doctor() -> None:
    """Report versions, extras, the cache and the vendor's stack, and try the simulator."""
    from ttc.doctor import findings

    for subject, found in findings():
        say(f"{subject:16}{found}")


@main.command()
@click.option(
    "--correlation",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.99,
    show_default=True,
    help="The least that each result must keep with XLA's on the CPU.",
)
@click.option("-o", "--output", metavar="FILE", type=PATH, help="Write the options as JSON.")
@_data_options
@_compile_options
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

    if _is_compiled(source):
        raise ttc.InvalidInputError(f"{source}: already compiled; give the StableHLO module")
    if settings["parameters"]:
        raise click.UsageError("tuning needs the weights bound: leave out --parameters")
    _check_outputs([output], [source, *inputs, settings["weights"]])
    given = {name: value for name, value in settings.items() if value is not None}
    options, module = applied(Options(), _chosen(given), effects.flag), _module(source, given)

    def build(chosen: Options) -> Model:
        return executable.compile_model(module, chosen, **given)

    with showing_progress():
        found = tuning.search(
            build, options, lambda model: _arrays(model, inputs, seed), correlation
        )
    say(str(found) + ("" if inputs else f"\n(random inputs, seed {seed})"))
    if output is not None:
        found.save(output)


def _save(report: ttc.Report, trace: Path | None, html: Path | None) -> None:
    if trace is not None:
        report.save_trace(trace)
    if html is not None:
        report.save_html(html)


def _show(report: ttc.Report, as_json: bool, trace: Path | None, html: Path | None) -> None:
    _save(report, trace, html)
    say(json.dumps(report.summary(), indent=2) if as_json else str(report))


@main.command(context_settings={"allow_interspersed_args": False})
@click.option("--target", type=choice("target"), help="[default: $TTC_TARGET, or p150]")
@click.option(
    "--strict/--no-strict", default=True, help="Refuse what TT-NN refuses.  [default: on]"
)
@click.option("--profile", "shows", is_flag=True, help="Print the profile when the script ends.")
@click.option("--json", "summary", metavar="FILE", type=PATH, help="Write its figures as JSON.")
@click.option("--trace", metavar="FILE", type=PATH, help="Write a trace for Perfetto.")
@click.option("--html", metavar="FILE", type=PATH, help="Write a page that works offline.")
@click.argument("file", type=PATH)
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def script(
    target: str | None,
    strict: bool,
    shows: bool,
    summary: Path | None,
    trace: Path | None,
    html: Path | None,
    file: Path,
    args: Sequence[str],
) -> None:
    """Run a Python script in which ttnn and ttl are ttc's. Options go before FILE."""
    from ttc.runtime import files
    from ttc.script import run as run_script

    _check_outputs([summary, trace, html], [file])
    if target:
        os.environ["TTC_TARGET"] = target
    if not (shows or summary or trace or html):
        run_script(file, args, strict)
        return
    with ttc.profile() as report, chdir(Path.cwd()):
        run_script(file, args, strict)
    report.name = file.name
    _save(report, trace, html)
    if summary:
        with files.replacing(summary) as output:
            output.write(json.dumps(report.summary(), indent=2).encode())
    if shows:
        say(str(report))


@main.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--python",
    metavar="PROGRAM",
    envvar="TTNN_PYTHON",
    required=True,
    help="The interpreter that has ttnn.  [default: $TTNN_PYTHON]",
)
@click.option("-o", "--output", metavar="DIR", type=PATH, required=True, help="The capture.")
@click.option("--timing-only", is_flag=True, help="Run no kernel: quick at any size, no results.")
@click.option("--target", type=choice("target"), default="p150", help="The card, unless ttsim's.")
@click.argument("script", type=PATH)
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def capture(
    python: str, output: Path, timing_only: bool, target: str, script: Path, args: Sequence[str]
) -> None:
    """Run a TT-NN script, and record its launches for `ttc replay`."""
    from ttc.runtime.replay.capturing import record
    from ttc.runtime.reports.units import count_text

    made = record(python, [str(script), *args], output, not timing_only, target)
    say(f"{output}: {count_text(len(made.launches), 'launch', 'es')} on {made.target}", err=True)


@main.command()
@click.argument("folder", metavar="CAPTURE", type=PATH)
@click.option("--ttnn", metavar="DIR", type=PATH, help="The ttnn package.  [default: as captured]")
@click.option("--outputs", metavar="FILE", type=PATH, help="The .npz to write the results to.")
@click.option("--check", is_flag=True, help="Compare with the capture; exit 1 on a mismatch.")
@_tolerance_options
@click.option("--strict", is_flag=True, help="Fault on hazards that the chip may survive.")
@_profile_options
def replay(
    folder: Path,
    outputs: Path | None,
    as_json: bool,
    trace: Path | None,
    html: Path | None,
    **settings: Any,
) -> None:
    """Run captured launches of TT-NN on the simulated card."""
    from ttc.runtime import files
    from ttc.runtime.replay.capture import MANIFEST
    from ttc.terminal import showing_progress

    if not settings["check"] and (settings["rtol"], settings["atol"]) != (None, None):
        raise click.UsageError("--rtol and --atol need --check")
    _check_outputs([outputs, trace, html], [folder / MANIFEST])
    with showing_progress():
        report = ttc.replay(folder, **settings)
    if outputs is not None:
        if not report.outputs:
            raise ttc.InvalidInputError(f"{outputs}: this replay has no results to write")
        files.write_arrays(outputs, report.outputs)
    _show(report, as_json, trace, html)
    if not settings["check"]:
        return
    say("", err=as_json)
    for each in report.comparisons:
        verdict = "MISMATCH" if each.wrong else "ok"
        head = f"launch {each.launch}, {each.program}: {each.tensor}"
        say(f"{head} {verdict}: {each.text}", err=as_json)
    if any(each.wrong for each in report.comparisons):
        say("error: the results differ from the captured ones", err=True)
        sys.exit(1)
    say("The results match the captured ones.", err=as_json)


@main.command()
@click.argument("card", type=choice("target"), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON.")
def devices(card: str | None, as_json: bool) -> None:
    """List the simulated cards and systems, and draw a floor plan and the links between chips."""
    from ttc.devices import described, facts
    from ttc.hardware.systems import SYSTEMS

    systems = [SYSTEMS[card]] if card else list(SYSTEMS.values())
    if as_json:
        click.echo(json.dumps([facts(each) for each in systems]))
    else:
        click.echo("\n".join(described(systems)))


@main.command()
@click.option("--program", metavar="NAME", help="Only this program (or number), with its C++.")
@click.option("--source", "with_source", is_flag=True, help="Print the C++ of every kernel.")
@_compile_options
def inspect(source: Path, program: str | None, with_source: bool, **settings: Any) -> None:
    """Show a model's buffers, steps, programs and kernels."""
    from ttc.describe import describe

    model, _ = _model(source, **settings)
    say("\n".join(describe(model, program, with_source or program is not None)).lstrip("\n"))


@main.command()
@_compile_options
@click.argument("folder", metavar="DIR", type=PATH)
def export(source: Path, folder: Path, **settings: Any) -> None:
    """Write the kernels and a run.py for TT-NN, to run on a card."""
    ttc.Executable(*_model(source, **settings)).export(folder)
    say(f"Run it with: python {folder / 'run.py'} --inputs in.npz --outputs out.npz", err=True)


@main.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def opt(args: Sequence[str]) -> None:
    """Run single compiler passes on IR."""
    from ttc.opt import main as run_passes

    run_passes(list(args))
