"""The options that several commands take."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from typing import Any

import click

from ttc.commands import PATH, by_name, choice, say, together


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


compile_options = together(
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


data_options = together(
    click.option(
        "--inputs",
        metavar="FILE",
        type=PATH,
        multiple=True,
        help=".npz, .npy or .safetensors; may be repeated. Without it the data is random.",
    ),
    click.option("--seed", type=click.IntRange(0), default=0, help="Of the random data."),
)


profile_options = together(
    click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON."),
    click.option("--trace", metavar="FILE", type=PATH, help="Write a trace for Perfetto."),
    click.option("--html", metavar="FILE", type=PATH, help="Write a page that works offline."),
    click.option("--timing-only", is_flag=True, help="Skip the tile math, which is quicker."),
)


tolerance_options = together(
    click.option("--rtol", type=click.FloatRange(0), help="Relative tolerance of --check."),
    click.option("--atol", type=click.FloatRange(0), help="Absolute tolerance of --check."),
)
