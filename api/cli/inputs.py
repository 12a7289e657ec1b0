"""From a command's paths to models and arrays."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ttc
from ttc.hardware.cards import CARDS
from ttc.options import NAMES, applied, read

if TYPE_CHECKING:
    from ttc.runtime.layout import Array
    from ttc.runtime.model import Model
    from ttc.weights import Weights


def is_compiled(source: Path) -> bool:
    from ttc.sources import format_of

    if source.suffix == ".ttc":
        return True
    if str(source) == "-" or not os.path.isfile(source) or not os.access(source, os.R_OK):
        return False
    with source.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and format_of(source) is None


def take_options(given: dict[str, Any]) -> dict[str, Any]:
    """Take the compile options out of `given`, over those of its file."""
    from ttc.runtime.model import Options

    path = given.pop("options_file", None)
    saved = read(path) if path else {}
    applied(Options(), saved, lambda name: f"{path}: {name}")
    return saved | {name: given.pop(name) for name in NAMES if name in given}


def module_of(source: Path, given: dict[str, Any]) -> object:
    """Another framework's model is converted, which changes what is `given` with it."""
    from ttc.compiler.frontend import reader
    from ttc.sources import resolve

    found = resolve(source, given.get("input_shapes"), given.get("weights"))
    given.update(input_shapes=found.input_shapes, weights=found.weights)
    return reader.fetch(found.module)


def model_of(source: Path, **settings: Any) -> tuple[Model, Weights | None]:
    """Load a `.ttc`, or compile anything else. "-" is standard input. Also gives its weights."""
    from ttc import effects, executable
    from ttc.runtime.model import Options
    from ttc.sources import stored_weights
    from ttc.terminal import showing_progress

    given = {name: value for name, value in settings.items() if value is not None}
    chosen = take_options(given)
    if not is_compiled(source):
        options = applied(Options(), chosen, effects.flag)
        with showing_progress():
            model = executable.compile_model(module_of(source, given), options, **given)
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


def arrays_for(model: Model, inputs: Sequence[Path], seed: int) -> list[Array]:
    """Arguments too large for the card are refused before they can fill the host's memory."""
    import numpy as np

    from ttc.runtime import array_files, estimate
    from ttc.runtime.reports.units import size_text
    from ttc.sources import is_from_onnx

    card, needed = CARDS[model.options.target], estimate.footprint(model).argument_bytes
    if needed > (room := card.dram_capacity_bytes):
        raise ttc.UnsupportedError(
            f"{model.name}: its arguments take {size_text(needed)}, "
            f"and a {card.name} has {size_text(room)} of DRAM"
        )
    arrays = array_files.arguments_from(inputs, model.arguments, seed)
    if inputs or not is_from_onnx(model):
        return arrays
    # Its int64 inputs are often masks or kinds of token, and ONNX allows no index out of range.
    return [np.asarray(x % 2) if x.dtype in (np.int32, np.int64) else x for x in arrays]
