"""Searches for the fastest format and fidelity of each weight that keeps the results accurate.

Each weight may go down a ladder of settings. A run on the CPU with that one weight disturbed says
how much the results depend on it, and timing the whole model on each rung says what it would save.
That only orders the steps. How many to take is found by running the kernels.
"""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ttc.check import Reference
from ttc.compiler.input_shapes import InputShapes
from ttc.executable import Executable, PathLike, compile_model
from ttc.failures import as_errors
from ttc.options import BY_NAME, CHOICES, applied
from ttc.runtime import files, specs
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.layout import Array
from ttc.runtime.model import Launch, Model, Options
from ttc.runtime.naming import dotted
from ttc.runtime.reports.text import table
from ttc.runtime.reports.units import count_text, time_text
from ttc.sources import resolve
from ttc.weights import Weights, with_weights

Inputs = Callable[[Model], Sequence[object]]
"""Gives the sample inputs, once the model's arguments are known."""


class Rung(NamedTuple):
    weight_dtype: str
    fidelity: str
    noise: float
    """About the mean square of the relative error that it gives a product."""


_LADDER = (
    Rung("none", "hifi4", 0),
    Rung("none", "hifi2", 2e-5),
    Rung("bfp8_b", "hifi2", 1e-4),
    Rung("bfp8_b", "lofi", 1e-3),
    Rung("bfp4_b", "lofi", 2e-2),
)
_DISTURBANCE = 0.1  # Far above what rounding to bf16 does to the results.
_MOST_TRIALS = 6
_REST = "*"
"""Stands for the products that have no named weight."""


class Trial(NamedTuple):
    steps: int
    device_ns: float
    correlation: float


@dataclass(frozen=True)
class Tuning:
    """What `ttc.tune` found. `ttc.compile(source, **options)` gives that model again."""

    options: dict[str, Any]
    device_ns: float
    correlation: float
    trials: tuple[Trial, ...]
    """Each run of the kernels, from the most accurate settings to the fastest."""

    def save(self, path: PathLike) -> None:
        """Write `options` as JSON, for `ttc compile --options`."""
        with as_errors(), files.replacing(Path(path)) as file:
            file.write(json.dumps(self.options, indent=2).encode() + b"\n")

    def __str__(self) -> str:
        rows = [("", "steps", "predicted", "speed", "correlation")]
        for trial in self.trials:
            chosen = trial[1:] == (self.device_ns, self.correlation)
            speed = f"{self.trials[0].device_ns / trial.device_ns if trial.device_ns else 1:.2f}x"
            time = time_text(trial.device_ns)
            mark = "chosen" if chosen else ""
            rows.append((mark, str(trial.steps), time, speed, f"{trial.correlation:.5f}"))
        formats, fidelities = self.options["weight_dtype"], self.options["fidelity"]
        counts = Counter((formats[name], fidelities[name]) for name in formats if name != _REST)
        kinds = (
            f"{count_text(n, 'weight')}: {'as given' if format == 'none' else format}, {fidelity}"
            for (format, fidelity), n in counts.most_common()
        )
        rest = f"other products: {fidelities[_REST]}"
        return "\n".join([*table(rows, left=1), "", *kinds, rest])


def _correlation(got: Sequence[Array], want: Sequence[Array]) -> float:
    """The least of the results' Pearson coefficients, over the elements that should be finite."""
    found = [1.0]
    for ours, theirs in zip(got, want, strict=True):
        if specs.plain_type(theirs.dtype.name).kind == "f":
            a, b = (x.astype(np.float64).ravel() for x in (ours, theirs))
            a, b = a[np.isfinite(b)], b[np.isfinite(b)]
            if b.size > 1 and np.ptp(b) > 0:
                varies = np.isfinite(a).all() and np.ptp(a) > 0
                found.append(np.corrcoef(a, b)[0, 1] if varies else 0)
    return float(min(found))


class Search:
    def __init__(self, build: Callable[[Options], Model], options: Options, inputs: Inputs) -> None:
        self.build, self.options = build, options
        self.names: list[str] = []
        """Of the weights that products take."""
        self.exact = self._built({_REST: 0})
        self.inputs = specs.accept(specs.passed(self.exact.arguments), inputs(self.exact))
        self.arrays, self.reference = with_weights(self.exact, self.inputs), Reference(self.exact)
        self.want = self.reference.run(self.arrays)
        if all(specs.plain_type(x.dtype.name).kind != "f" or x.size < 2 for x in self.want):
            raise InvalidInputError(
                f"{self.exact.name} has no array of floats among its results to correlate"
            )
        self.positions = {
            dotted(weight.spec.name): weight.position for weight in self.exact.weights
        }

    def settings(self, rungs: Mapping[str, int]) -> dict[str, Any]:
        """A name may end with another, so the shorter ones come first."""
        given = {name: getattr(self.options, name) for name in CHOICES if name not in BY_NAME}
        if self.options.data_parallel:
            given["data_parallel"] = self.options.data_parallel
        names = sorted(rungs, key=lambda name: (name != _REST, len(name)))
        return {name: value for name, value in given.items() if value is not None} | {
            option: {name: getattr(_LADDER[rungs[name]], option) for name in names}
            for option in BY_NAME
        }

    def _built(self, rungs: Mapping[str, int]) -> Model:
        return self.build(applied(Options(), self.settings(rungs)))

    def _times(self, rung: int) -> Counter[str]:
        """Each launch's time is shared among the weights of its products."""
        model = self._built({_REST: rung}) if rung else self.exact
        report, times = Executable(model).profile(*self.inputs, timing_only=True), Counter[str]()
        steps: dict[str, list[list[str]]] = defaultdict(list)
        for step in (step for step in model.main.walk() if isinstance(step, Launch)):
            names = [name for n in step.inputs if (name := model.tensors[n].name)]
            steps[model.programs[step.program].name].append(names or [_REST])
        for launch in (launch for launch in report.programs if launch.flops):
            for names in (alike := steps[launch.name]):
                share = round(launch.device_ns / len(names) / len(alike))
                times.update(dict.fromkeys(names, share))
        return times

    def _sensitivity(self, name: str) -> float:
        arrays, position = list(self.arrays), self.positions[name]
        weight = arrays[position]
        noise = np.random.default_rng(0).standard_normal(weight.shape, np.float32) * _DISTURBANCE
        arrays[position] = (weight.astype(np.float32) * (1 + noise)).astype(weight.dtype)
        return max(1 - _correlation(self.reference.run(arrays), self.want), 1e-9)

    def steps(self) -> list[tuple[str, int]]:
        """Each weight's moves down the ladder, those first that save the most for their error."""
        times = [self._times(rung) for rung in range(len(_LADDER))]
        self.names = [name for name in times[0] if name != _REST]
        effects = {name: self._sensitivity(name) for name in self.names}
        effects[_REST] = sum(effects.values()) or 1
        moves = (
            (worth, name, rung)
            for name, effect in effects.items()
            for worth, rung in _moves([each[name] for each in times], effect, name != _REST)
        )
        return [(name, rung) for _, name, rung in sorted(moves, key=lambda move: -move[0])]

    def trial(self, rungs: Mapping[str, int], steps: int) -> Trial:
        report = Executable(self._built(rungs) if steps else self.exact).profile(*self.inputs)
        return Trial(steps, report.device_ns, _correlation(report.outputs, self.want))


def _moves(times: Sequence[float], effect: float, has_format: bool) -> Iterator[tuple[float, int]]:
    """The time that each saves for its error, which falls from one to the next, and its rung."""
    rungs = [n for n, rung in enumerate(_LADDER) if has_format or rung.weight_dtype != "bfp4_b"]
    at = 0
    while later := [n for n in rungs if n > at and times[n] < times[at]]:
        errors = {n: effect * (_LADDER[n].noise - _LADDER[at].noise) for n in later}
        worth, at = max(((times[at] - times[n]) / errors[n], n) for n in later)
        yield worth, at


def search(
    build: Callable[[Options], Model], options: Options, inputs: Inputs, least: float
) -> Tuning:
    if not (isinstance(least, float | int) and 0 < least <= 1):
        raise InvalidInputError(f"the correlation must be above 0 and at most 1, not {least!r}")
    if options != replace(options, fidelity=None, weight_dtype=None, patterns=()):
        raise InvalidInputError("tuning chooses weight_dtype and fidelity, so it takes neither")
    found = Search(build, options, inputs)
    trials = [found.trial({_REST: 0}, 0)]
    if trials[0].correlation < least:
        raise InvalidInputError(
            f"even the most accurate weights give a correlation of {trials[0].correlation:.5f}, "
            f"below {least}; ask for less, or leave out precision and activation_dtype"
        )
    with warnings.catch_warnings(action="ignore"):
        steps = found.steps()
        start = dict.fromkeys([_REST, *found.names], 0)
        good, bad = 0, len(steps) + 1
        while bad - good > 1 and len(trials) <= _MOST_TRIALS:
            middle = (good + bad) // 2
            trials.append(found.trial(start | dict(steps[:middle]), middle))
            good, bad = (middle, bad) if trials[-1].correlation >= least else (good, middle)
    best = min((each for each in trials if each.correlation >= least), key=lambda t: t.device_ns)
    settings = found.settings(start | dict(steps[: best.steps]))
    return Tuning(settings, best.device_ns, best.correlation, tuple(sorted(trials)))


def tune(
    source: object,
    inputs: Sequence[object],
    correlation: float = 0.99,
    *,
    weights: Weights | None = None,
    input_shapes: InputShapes | None = None,
    entry: str | None = None,
    **options: Any,
) -> Tuning:
    """Find the fastest `weight_dtype` and `fidelity` for each of the bound `weights`.

    On the sample `inputs`, each result must correlate at least so well with XLA's on the CPU.
    The other arguments are those of `ttc.compile`.
    """
    with as_errors():
        from ttc.compiler.frontend import reader

        found = resolve(source, input_shapes, weights)
        given = reader.fetch(found.module)

        def build(chosen: Options) -> Model:
            return compile_model(given, chosen, found.input_shapes, entry, weights=found.weights)

        return search(build, applied(Options(), options), lambda _: inputs, correlation)
