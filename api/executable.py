"""Compiling, loading, running and saving a model."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ttc import effects, profiling
from ttc.compiler.input_shapes import InputShapes
from ttc.failures import as_errors
from ttc.hardware.cards import CARDS
from ttc.hardware.systems import SYSTEMS
from ttc.options import applied, check
from ttc.runtime import estimate, specs
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.format import archive
from ttc.runtime.launcher import Launcher
from ttc.runtime.layout import Array
from ttc.runtime.locks import AwaitedLock, cached_property
from ttc.runtime.lost_nans import WatchfulLauncher
from ttc.runtime.measurements import ProgramReport
from ttc.runtime.mesh_launcher import MeshLauncher, launcher_for, parts_of
from ttc.runtime.model import Launch, Model, Options, TensorSpec
from ttc.runtime.parameters import Store, embedded, matched, use
from ttc.runtime.recipes import Source
from ttc.runtime.reports import Report
from ttc.runtime.simulator import device_for
from ttc.sources import Dynamic, resolve, stored_weights
from ttc.terminal import showing_progress
from ttc.weights import Weights, by_name

if TYPE_CHECKING:
    from ttc.compiler.assignment import Assignment
    from ttc.dialects.program import Caller

PathLike = str | os.PathLike[str]

# Neither xDSL nor an MLIR context may be used from two threads, or taken up halfway after a fork.
_compiling = AwaitedLock()


class Executable:
    """A compiled model. `ttc.compile` and `ttc.load` make one."""

    _dynamic: Dynamic | None = None
    """With it, advice can try another batch."""

    def __init__(self, model: Model, weights: Weights | None = None) -> None:
        self._model = model
        with as_errors():
            is_given = model.parameters and weights is not None
            self._sources = matched(model, by_name(weights or {})) if is_given else None

    @property
    def arguments(self) -> tuple[TensorSpec, ...]:
        """The `name`, `dtype` and `shape` of each array that `run` takes."""
        return specs.passed(self._model.arguments)

    @property
    def results(self) -> tuple[TensorSpec, ...]:
        """The `name`, `dtype` and `shape` of each array that `run` returns."""
        return specs.passed(self._model.results)

    def run(self, *arrays: object) -> list[Array]:
        """Run on the simulated card."""
        with as_errors():
            return self._launcher.run(arrays, profiling.recorder(model=self._model))

    def profile(self, *arrays: object, timing_only: bool = False) -> Report:
        """Run on the simulated card, and predict the time of each launch.

        `timing_only` skips the tile math. It is quicker, and gives no outputs.
        """
        model, without_math = self._model, set()
        if timing_only:
            if model.is_traceable:
                without_math = estimate.float_programs(model)
            else:
                warnings.warn("control flow depends on data, so no math is skipped", stacklevel=2)
        report = Report(model.name)
        report._dynamic = self._dynamic
        with as_errors():
            recorder = profiling.recorder(report, without_math=without_math, model=model)
            outputs = self._launcher.run(arrays, recorder)
        report.outputs = [] if timing_only else outputs
        return report

    def save(self, path: PathLike) -> None:
        """Write a `.ttc` file."""
        with as_errors():
            archive.save(self._model, Path(path))

    def export(self, folder: PathLike) -> None:
        """Write the kernels, the constants and a `run.py` that needs only ttnn and NumPy."""
        from ttc.runtime.export import export

        with as_errors():
            export(self._embedded(keep_weights=False), Path(folder))

    def __repr__(self) -> str:
        arguments, results = (
            ", ".join(spec.type for spec in side) for side in (self.arguments, self.results)
        )
        model = self._model
        return f"<ttc.Executable {model.name}({arguments}) -> ({results}), {model.options.target}>"

    @cached_property
    def _launcher(self) -> WatchfulLauncher | MeshLauncher:
        sources, launcher = self._given, launcher_for(self._model)
        use(parts_of(launcher), Store().load(parts_of(launcher), self._model, sources))
        return launcher

    @property
    def _given(self) -> list[Source]:
        return self._sources or matched(self._model, {})

    def _embedded(self, keep_weights: bool) -> Model:
        return embedded(self._model, self._given, keep_weights)


def compile(
    source: object,
    target: str = "p150",
    opt_level: int = 2,
    precision: str = "default",
    fidelity: str | Mapping[str, str] | None = None,
    *,
    input_shapes: InputShapes | None = None,
    entry: str | None = None,
    dump_ir: PathLike | None = None,
    weights: Weights | None = None,
    weight_dtype: str | Mapping[str, str | None] | None = None,
    autotune: bool = False,
    activation_dtype: str | None = None,
    data_parallel: bool | str | Sequence[int | str] = False,
    parameters: str | Sequence[str | int] = (),
    spatial: bool = True,
) -> Executable:
    """Compile a path, MLIR text or bytecode, JAX's `Lowered` or `Exported`, or a `ModelProto`.

    `input_shapes` fixes the shapes of a module with dynamic dimensions: in order, or by name.
    `entry` names the function to compile. `dump_ir` is a folder for the IR after each pass.
    `weights` binds arguments as constants, by name: a mapping, or a `.safetensors` or `.npz` file.
    `weight_dtype`, "bfp8_b" or "bfp4_b", stores the constants of matrix products in block float.
    It and `fidelity` may also map glob patterns on the weights' names to values. The last one wins.
    `activation_dtype`, "bfp8_b", lets the bf16 tensors between programs be stored in block float.
    `autotune` times the best few plans of each program in the simulator, and keeps the fastest.
    `data_parallel` splits the batch of a module with no shardings over the target's chips. In place
    of True, it may give the names or positions of the arguments whose first dimension that is.
    `parameters` are glob patterns on the names of arguments, or positions. Those become constants
    that a saved model does not hold. Their data comes from `weights`, here or in `load`.
    `spatial=False` gives each program a launch of its own, where several could run as a pipeline.
    """
    options = Options(target, opt_level, precision, activation_dtype=activation_dtype)
    options = applied(options, {"fidelity": fidelity, "weight_dtype": weight_dtype})
    options = applied(options, {"data_parallel": data_parallel, "spatial": spatial})
    with as_errors():
        found = resolve(source, input_shapes, weights)
    given = found.input_shapes, entry, dump_ir, found.weights, autotune
    model = compile_model(found.module, options, *given, parameters=parameters)
    effects.warn(model)
    executable = Executable(model, found.weights)
    executable._dynamic = Dynamic(source, input_shapes, entry) if input_shapes else None
    return executable


def _time_alone(model: Model) -> float:
    """The predicted time of a model's one launch."""
    reports: list[ProgramReport] = []
    device = device_for(CARDS[model.options.target])
    [step] = model.main.steps
    assert isinstance(step, Launch)
    Launcher(model, device).launch_alone(
        step, lambda _, *launch: reports.append(device.launch(*launch, timing_only=True))
    )
    return reports[0].device_ns


def compile_model(
    source: object,
    options: Options,
    input_shapes: InputShapes | None = None,
    entry: str | None = None,
    dump_ir: PathLike | None = None,
    weights: Weights | None = None,
    autotune: bool = False,
    explain: Callable[[str], object] | None = None,
    stays_on_card: bool = False,
    assignment: "Assignment | None" = None,
    parameters: str | Sequence[str | int] = (),
    caller: "Caller | None" = None,
) -> Model:
    check(options)
    with as_errors(), _compiling, showing_progress() as activity:
        from ttc.compiler import pipeline
        from ttc.compiler.frontend import reader

        return pipeline.compile_model(
            reader.fetch(source),
            options,
            dump_ir=None if dump_ir is None else Path(dump_ir),
            input_shapes=input_shapes,
            entry=entry,
            explain=explain,
            progress=activity.compiling if activity else None,
            stays_on_card=stays_on_card,
            assignment=assignment,
            caller=caller,
            parameters=[parameters] if isinstance(parameters, str | int) else parameters,
            timer=_time_alone if autotune else None,
            weights=None if weights is None else by_name(weights),
        )


def load(path: PathLike, weights: Weights | None = None) -> Executable:
    """Read a `.ttc` file. Running it needs no compiler. `weights` are its external parameters."""
    model = load_model(Path(path))
    if weights is not None and not model.parameters:
        raise InvalidInputError(f"{path}: it has no external parameters, so it takes no weights")
    with as_errors():
        return Executable(model, stored_weights(weights))


def load_model(path: Path) -> Model:
    with as_errors():
        model = archive.load(path)
    if (target := model.options.target) not in CARDS:
        raise UnsupportedError(f"{path}: compiled for {target!r}, a card that this ttc lacks")
    if model.mesh and max(model.mesh.chips) >= SYSTEMS[target].chips:
        raise InvalidInputError(f"{path}: damaged: {target} has no chip {max(model.mesh.chips)}")
    check(model.options, f"{path}: ")
    return model
