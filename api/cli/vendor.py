"""The commands for programs that were written for the vendor's stack."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

import click

import ttc
from ttc.cli.options import profile_options, tolerance_options
from ttc.cli.outputs import check_outputs, save_report, show_report
from ttc.commands import PATH, choice, say


@click.command(context_settings={"allow_interspersed_args": False})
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

    check_outputs([summary, trace, html], [file])
    if target:
        os.environ["TTC_TARGET"] = target
    if not (shows or summary or trace or html):
        run_script(file, args, strict)
        return
    with ttc.profile() as report, chdir(Path.cwd()):
        run_script(file, args, strict)
    report.name = file.name
    save_report(report, trace, html)
    if summary:
        with files.replacing(summary) as output:
            output.write(json.dumps(report.summary(), indent=2).encode())
    if shows:
        say(str(report))


@click.command(context_settings={"allow_interspersed_args": False})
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


@click.command()
@click.argument("folder", metavar="CAPTURE", type=PATH)
@click.option("--ttnn", metavar="DIR", type=PATH, help="The ttnn package.  [default: as captured]")
@click.option("--outputs", metavar="FILE", type=PATH, help="The .npz to write the results to.")
@click.option("--check", is_flag=True, help="Compare with the capture; exit 1 on a mismatch.")
@tolerance_options
@click.option("--strict", is_flag=True, help="Fault on hazards that the chip may survive.")
@profile_options
def replay(
    folder: Path,
    outputs: Path | None,
    as_json: bool,
    trace: Path | None,
    html: Path | None,
    **settings: Any,
) -> None:
    """Run captured launches of TT-NN on the simulated card."""
    from ttc.runtime import array_files
    from ttc.runtime.replay.capture import MANIFEST
    from ttc.terminal import showing_progress

    if not settings["check"] and (settings["rtol"], settings["atol"]) != (None, None):
        raise click.UsageError("--rtol and --atol need --check")
    check_outputs([outputs, trace, html], [folder / MANIFEST])
    with showing_progress():
        report = ttc.replay(folder, **settings)
    if outputs is not None:
        if not report.outputs:
            raise ttc.InvalidInputError(f"{outputs}: this replay has no results to write")
        array_files.write_arrays(outputs, report.outputs)
    show_report(report, as_json, trace, html)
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


COMMANDS = script, capture, replay
