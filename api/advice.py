"""Finds the changes of options that make a profiled run faster, by compiling and timing each."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ttc import effects
from ttc.executable import compile_model
from ttc.failures import as_errors
from ttc.options import applied
from ttc.runtime import estimate, parameters
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.mesh_launcher import launcher_for, parts_of
from ttc.runtime.model import Model
from ttc.runtime.reports import Report
from ttc.runtime.reports.analysis import Advice
from ttc.weights import bound_arrays

_LEAST_GAIN = 0.03
_FASTER_CARD = {"n150": "p150", "p100": "p150"}
_MORE_CHIPS = {"n150": "n300", "n300": "t3k", "t3k": "galaxy", "p150": "p300", "p300": "quietbox2"}
_COARSER = "less accurate: see --check"

Change = tuple[tuple[tuple[str, Any], ...], str]
"""Options, and what they cost."""


def _changes(model: Model) -> Iterator[Change]:
    options = model.options
    if options.opt_level < 2:
        yield (("opt_level", 2),), ""
    if not options.spatial:
        yield (("spatial", True),), ""
    if options.precision != "fast":
        yield (("precision", "fast" if options.precision == "default" else "default"),), _COARSER
    if effects.multiplies(model):
        if options.fidelity != "lofi":
            yield (("fidelity", "lofi" if options.fidelity == "hifi2" else "hifi2"),), _COARSER
        if model.constant_names and options.weight_dtype != "bfp4_b":
            yield (("weight_dtype", "bfp4_b" if options.weight_dtype else "bfp8_b"),), _COARSER
    has_bf16 = any(tensor.dtype == "bf16" for tensor in model.tensors)
    if has_bf16 and not options.activation_dtype:
        yield (("activation_dtype", "bfp8_b"),), _COARSER
    if not model.mesh and options.target in _FASTER_CARD:
        yield (("target", _FASTER_CARD[options.target]),), "another card"
    if options.target in _MORE_CHIPS and (not model.mesh or model.mesh.is_data_parallel):
        batch = options.data_parallel or True
        yield (("target", _MORE_CHIPS[options.target]), ("data_parallel", batch)), "more chips"


def _cost(model: Model) -> estimate.Cost:
    launcher = launcher_for(model)
    parts = parts_of(launcher)
    unread: list[Any] = [each.spec for each in model.parameters]
    parameters.use(parts, parameters.Store().load(parts, model, unread, read=False))
    return estimate.cost(launcher)


def _changed(model: Model, options: dict[str, Any]) -> Model | None:
    from ttc.compiler.frontend.reader import Input

    try:
        with warnings.catch_warnings(action="ignore"):
            return compile_model(
                Input(model.source),
                applied(model.options, options),
                weights=bound_arrays(model) or None,
                parameters=[each.position for each in model.parameters],
            )
    except (InvalidInputError, UnsupportedError):  # It may have no batch to split.
        return None


def advise(report: Report) -> list[Advice]:
    """Those that save time, the most first. The report then shows them too."""
    saved, estimated = defaultdict[Change, float](float), defaultdict[Change, float](float)
    with as_errors():
        for model, device_ns in report._models():
            before = _cost(model)
            for change in _changes(model) if before.device_ns else ():
                if (other := _changed(model, dict(change[0]))) is not None:
                    # A run may have had many trips of a loop that a cost counts once.
                    after, scale = _cost(other), device_ns / before.device_ns
                    saved[change] += scale * (before.device_ns - after.device_ns)
                    estimated[change] += scale * (after.estimated_ns - before.estimated_ns)
    total, weak = report.device_ns, report.summary()["estimated_share"] * report.device_ns
    report._advice = [
        Advice(
            " ".join(
                effects.flag(name) + f" {value}" * (value is not True) for name, value in change[0]
            ),
            dict(change[0]),
            total - saved[change],
            saved[change] / total,
            max(weak + estimated[change], 0) / (total - saved[change]),
            change[1],
        )
        for change in sorted(saved, key=lambda each: -saved[each])
        if saved[change] >= _LEAST_GAIN * total
    ]
    return report._advice
