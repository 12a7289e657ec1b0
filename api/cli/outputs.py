"""What commands write: the checks of their paths, and reports."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

import ttc
from ttc.commands import say


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Before the work, which can take minutes."""
    existing = [path for path in inputs if path and os.path.exists(path)]
    given = [path for path in outputs if path]
    places = list(map(os.path.realpath, given))
    for output in given:
        if str(output) == "-":
            raise ttc.InvalidInputError("an output needs a path; standard output is /dev/stdout")
        if os.path.isfile(output) and any(map(output.samefile, existing)):
            raise ttc.InvalidInputError(f"{output}: the output would replace an input")
        if places.count(os.path.realpath(output)) > 1:
            raise ttc.InvalidInputError(f"{output}: two outputs would go to this file")
        if os.path.isdir(output):
            raise ttc.InvalidInputError(f"{output}: cannot write: Is a directory")
        if not os.path.isdir(output.parent):
            raise ttc.InvalidInputError(f"{output}: cannot write: its folder does not exist")


def save_report(report: ttc.Report, trace: Path | None, html: Path | None) -> None:
    if trace is not None:
        report.save_trace(trace)
    if html is not None:
        report.save_html(html)


def show_report(report: ttc.Report, as_json: bool, trace: Path | None, html: Path | None) -> None:
    save_report(report, trace, html)
    say(json.dumps(report.summary(), indent=2) if as_json else str(report))
