"""Finds the changes that make a profiled run faster, by compiling and timing each."""

import shlex
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ttc import effects
from ttc.executable import compile_model
from ttc.failures import as_errors
from ttc.hardware.systems import SYSTEMS
from ttc.options import applied
from ttc.runtime import estimate, parameters
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.mesh_launcher import launcher_for, parts_of
from ttc.runtime.model import Model
from ttc.runtime.reports import Report
from ttc.runtime.reports.analysis import Advice
from ttc.sources import Dynamic, resolve
from ttc.weights import bound_arrays

_LEAST_GAIN = 0.03
_BATCH_FACTOR = 4
_FASTER = {"n150": "p150", "p100": "p150", "n300": "p300", "quietbox2": "quietbox"}
"""Each has as many chips."""
_MORE_CHIPS = {"n150": "n300", "n300": "t3k", "t3k": "galaxy", "p150": "p300", "p300": "quietbox2"}
_COARSER = "less accurate: see --check"


@dataclass(frozen=True)
class _Change:
    flags: str
    price: str
    options: dict[str, Any] = field(compare=False)
    runs: int = 1
    """How many runs of the old model one of the new stands for."""

    @staticmethod
    def of(price: str, **options: Any) -> "_Change":
        words = (
            effects.flag(name) + ("" if value is True else f" {shlex.quote(str(value))}")
            for name, value in options.items()
        )
        return _Change(" ".join(words), price, options)


def _of_formats(model: Model) -> Iterator[_Change]:
    options, coarser = model.options, partial(_Change.of, _COARSER)
    if options.opt_level < 2:
        yield _Change.of("", opt_level=2)
    if not options.spatial:
        yield _Change.of("", spatial=True)
    if options.precision != "fast":
        yield coarser(precision="fast" if options.precision == "default" else "default")
    if effects.multiplies(model):
        if options.fidelity != "lofi":
            yield coarser(fidelity="lofi" if options.fidelity == "hifi2" else "hifi2")
        if model.constant_names and options.weight_dtype != "bfp4_b":
            yield coarser(weight_dtype="bfp4_b" if options.weight_dtype else "bfp8_b")
    has_bf16 = any(tensor.dtype == "bf16" for tensor in model.tensors)
    if has_bf16 and not options.activation_dtype:
        yield coarser(activation_dtype="bfp8_b")


def _of_chips(model: Model) -> Iterator[_Change]:
    """A module that has shardings of its own keeps them, and so its number of chips."""
    target, split = model.options.target, model.options.data_parallel
    batch = True if split in (None, "auto") else split
    if target in _FASTER:
        yield _Change.of("other chips" if model.mesh else "another card", target=_FASTER[target])
    if model.mesh and not model.mesh.is_data_parallel:
        return
    if model.mesh:
        yield _Change.of("", data_parallel="none")
    elif SYSTEMS[target].chips > 1:
        yield _Change.of("", data_parallel=batch)
    if target in _MORE_CHIPS:
        yield _Change.of("more chips", target=_MORE_CHIPS[target], data_parallel=batch)


def _batch_of(model: Model) -> int | None:
    """The first size of all results."""
    sizes = {spec.shape[0] for spec in model.results if spec.shape}
    return sizes.pop() if len(sizes) == 1 else None


def _larger_batch(model: Model, dynamic: Dynamic) -> _Change:
    """The shapes as the user gave them, but for the batch."""
    batch, given = _batch_of(model), dynamic.input_shapes

    def larger(shape: Any) -> Any:
        sizes = np.ravel([] if shape is None else shape).tolist()
        return (batch * _BATCH_FACTOR, *sizes[1:]) if batch and sizes[:1] == [batch] else shape

    def flag(name: str, shape: Any) -> str:
        sizes = "x".join(map(str, np.ravel([] if shape is None else shape)))
        return f"--input-shape {shlex.quote(name + sizes)}"

    shapes: Any
    if isinstance(given, Mapping):
        shapes = {key: larger(shape) for key, shape in given.items()}
        words = [flag(f"{key}=", shape) for key, shape in shapes.items()]
    else:
        shapes = list(map(larger, given))
        words = [flag("", shape) for shape in shapes]
    price = f"{_BATCH_FACTOR} times the batch; the gain is for each sample"
    return _Change(" ".join(words), price, {"input_shapes": shapes}, _BATCH_FACTOR)


def _with_options(model: Model, change: _Change) -> Model:
    from ttc.compiler.frontend.reader import Input

    return compile_model(
        Input(model.source),
        applied(model.options, change.options),
        weights=bound_arrays(model) or None,
        parameters=[each.position for each in model.parameters],
    )


def _with_shapes(model: Model, dynamic: Dynamic, change: _Change) -> Model:
    found = resolve(dynamic.source, change.options["input_shapes"], None)
    other = compile_model(
        found.module,
        model.options,
        found.input_shapes,
        dynamic.entry,
        weights=bound_arrays(model) or None,
        parameters=[each.position for each in model.parameters],
    )
    pairs = zip((*model.arguments, *model.results), (*other.arguments, *other.results), strict=True)
    is_batch = _batch_of(other) == change.runs * (_batch_of(model) or 0)
    if not is_batch or any(old.shape[1:] != new.shape[1:] for old, new in pairs):
        raise InvalidInputError("that size is not only the batch")
    return other


def _candidates(
    model: Model, dynamic: Dynamic | None
) -> Iterator[tuple[_Change, Callable[[], Model]]]:
    for change in (*_of_formats(model), *_of_chips(model)):
        yield change, partial(_with_options, model, change)
    if dynamic and _batch_of(model):
        change = _larger_batch(model, dynamic)
        yield change, partial(_with_shapes, model, dynamic, change)


def _cost(model: Model) -> estimate.Cost:
    launcher = launcher_for(model)
    parts = parts_of(launcher)
    unread: list[Any] = [each.spec for each in model.parameters]
    parameters.use(parts, parameters.Store().load(parts, model, unread, read=False))
    return estimate.cost(launcher)


def _cost_if_it_runs(build: Callable[[], Model]) -> estimate.Cost | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _cost(build())
    except (InvalidInputError, UnsupportedError):  # It may have no batch to split, or not fit.
        return None


def advise(report: Report) -> list[Advice]:
    """Those that save time, the most first. The report then shows them too."""
    saved, estimated = defaultdict[_Change, float](float), defaultdict[_Change, float](float)
    with as_errors():
        for model, device_ns in report._models():
            if not (before := _cost(model)).device_ns:
                continue
            # A run may have had many trips of a loop that a cost counts once.
            scale = device_ns / before.device_ns
            for change, build in _candidates(model, report._dynamic):
                if after := _cost_if_it_runs(build):
                    share = 1 / change.runs
                    saved[change] += scale * (before.device_ns - share * after.device_ns)
                    estimated[change] += scale * (share * after.estimated_ns - before.estimated_ns)
    total, weak = report.device_ns, report.summary()["estimated_share"] * report.device_ns
    report._advice = [
        Advice(
            change.flags,
            change.options,
            (total - saved[change]) * change.runs,
            saved[change] / total,
            max(weak + estimated[change], 0) / max(total - saved[change], 1),
            change.price,
        )
        for change in sorted(saved, key=lambda each: -saved[each])
        if saved[change] >= _LEAST_GAIN * total
    ]
    return report._advice
