"""`ttc run --check --locate`: finds the programs in which accuracy is lost.

Every tensor is kept twice as the model runs: as the card has it, and as the CPU has it when it
computes everything from the arguments on. Loops and branches go the card's way.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.dialects import func

from ttc.compiler import pipeline
from ttc.compiler.backend.weights import WeightData
from ttc.compiler.frontend.dtypes import NUMPY
from ttc.compiler.frontend.entry import Imported
from ttc.compiler.graph import evaluate
from ttc.compiler.graph.insert_copies import is_copy
from ttc.compiler.planning.set_layouts import function_name
from ttc.dialects import graph, program
from ttc.hardware.cards import CARDS
from ttc.runtime import blocks, layout
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.launcher import L1Part, Launcher, LaunchFunction
from ttc.runtime.layout import Array
from ttc.runtime.model import Launch, Model, Tensor
from ttc.runtime.program import Buffer, Program
from ttc.runtime.reports.text import table
from ttc.runtime.simulator import device_for
from ttc.weights import bound_arrays

_MAX_ROWS = 30


@dataclass(frozen=True)
class Loss:
    """Errors of one launch, each an RMS relative to that of the CPU's result."""

    number: int
    program: Program
    isolated: float
    """When the CPU starts from the inputs that the card had."""
    accumulated: float
    inherited: float
    """The largest accumulated error among its inputs."""


@dataclass(frozen=True)
class _Watched:
    """Stands for a buffer in the launcher."""

    buffer: Any
    on_card: Array
    on_cpu: Array
    error: float = 0

    def buffer_address(self) -> int:
        return int(self.buffer.buffer_address())


def _error(got: Array, expected: Array) -> float:
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.isfinite(got[finite]).all() or not np.array_equal(
        got[~finite], expected[~finite], True
    ):
        return np.inf
    # Scaled first, or the squares of f64 values could overflow.
    scale = np.abs(expected[finite]).max(initial=0) or 1
    got, expected = got[finite] / scale, expected[finite] / scale
    return float(np.linalg.norm(got - expected) / (np.linalg.norm(expected) or 1))


def _typed(tensor: Tensor, array: Array) -> Array:
    """From the host type of `layout`, which holds bf16 as bits and booleans as integers."""
    return np.asarray(array != 0) if tensor.dtype == "i1" else array.view(NUMPY[tensor.dtype])


class _Comparing(Launcher):
    def __init__(
        self, model: Model, imported: Imported, functions: Mapping[str, func.FuncOp]
    ) -> None:
        super().__init__(model, device_for(CARDS[model.options.target]))
        self.losses: list[Loss] = []
        self._functions, module = functions, imported.module
        weights = WeightData(module, imported.weights)
        steps = (step for step in model.main.walk() if isinstance(step, Launch))
        ops = (op for op in program.main_block(module).walk() if isinstance(op, program.LaunchOp))
        # The loss to a block format counts against the program that reads the weight.
        exact = {
            name: evaluate.arranged(value.owner, weights.of(value.owner)).astype(
                NUMPY[graph.dtype_of(value)], copy=False
            )
            for step, op in zip(steps, ops, strict=True)
            for name, value in zip(step.inputs, op.operands, strict=True)
            if isinstance(value.owner, graph.WeightOp)
        }
        for name, buffer in self.constants.items():
            array = exact[name] if name in exact else self._read(name, buffer)
            self.constants[name] = _Watched(buffer, array, array)

    def _read(self, name: int, buffer: Buffer) -> Array:
        tensor = self.model.tensors[name]
        if isinstance(buffer, L1Part):
            cores = self.device.download(buffer.whole)[:, buffer.offset // 4 :]
            pages = layout.from_cores(tensor, cores)
        else:
            pages = self.device.download(buffer)
        return _typed(tensor, blocks.from_pages(tensor, pages))

    def upload(self, name: int, array: Array) -> Buffer:
        typed = _typed(self.model.tensors[name], array)
        return _Watched(super().upload(name, array), typed, typed)

    def download(self, name: int, buffer: Any) -> Array:
        return super().download(name, buffer.buffer)

    def scalar(self, buffers: list[Any]) -> int:
        return int(buffers[0].on_card.item())

    def _launch(
        self, step: Launch, inputs: list[Any], launch: LaunchFunction | None
    ) -> list[Buffer]:
        buffers = super()._launch(step, [each.buffer for each in inputs], launch)
        results = [self._read(*pair) for pair in zip(step.outputs, buffers, strict=True)]
        ran = self.model.programs[step.program]
        if is_copy(ran.name):
            return [replace(inputs[0], buffer=buffers[0])]
        function = self._functions.get(function_name(ran.name))
        if function is None:  # A kernel that came with the module has no other meaning.
            return [_Watched(b, x, x) for b, x in zip(buffers, results, strict=True)]
        body, count = function.body, len(function.body.block.args)
        # Any other operand is a weight that it has fetched for the next launch.
        fetched = [replace(each, buffer=buffers[-1]) for each in inputs[count:]]
        inputs, results = inputs[:count], results[: len(results) - len(fetched)]
        given = [each.on_card for each in inputs]
        alone = evaluate.evaluate(body, given)
        on_cpu = evaluate.evaluate(body, [each.on_cpu for each in inputs])
        # An element that the graph leaves unspecified is right whatever the card makes it.
        for n, other in enumerate(evaluate.evaluate(body, given, unspecified=77)):
            bits = f"u{other.itemsize}"
            free = alone[n].view(bits) != other.view(bits)
            alone[n], on_cpu[n] = (np.where(free, results[n], x[n]) for x in (alone, on_cpu))
        errors = list(map(_error, results, on_cpu))
        inherited = max((each.error for each in inputs), default=0)
        isolated = max(map(_error, results, alone))
        self.losses.append(Loss(len(self.losses), ran, isolated, max(errors), inherited))
        return [*map(_Watched, buffers, results, on_cpu, errors), *fetched]


def locate(model: Model, arrays: Sequence[Array]) -> list[Loss]:
    """Compiles the model again, because a `.ttc` does not keep what each program means."""
    graphs: list[tuple[Imported, Mapping[str, func.FuncOp]]] = []
    ports = (*model.main.arguments, *model.main.results)
    # What passes within a pipeline cannot be seen from outside.
    has_pipelines = any(each.stages for each in model.programs)
    again = pipeline.compile_model(
        model.source,
        replace(model.options, spatial=False),
        weights=dict(bound_arrays(model).items()) or None,
        stays_on_card=not any(model.tensors[name].narrow for name in ports),
        on_programs=lambda *seen: graphs.append(seen),
    )
    if has_pipelines:
        model = again
    elif (again.main, again.tensors) != (model.main, model.tensors):
        raise UnsupportedError(f"--locate: another version of ttc compiled {model.name}")
    launcher = _Comparing(model, *graphs[0])
    launcher.run(arrays)
    return launcher.losses


def lines(losses: Sequence[Loss]) -> Iterator[str]:
    if not any(loss.isolated or loss.accumulated for loss in losses):
        yield "Every program's results equal the CPU's."
        return
    worst = max(losses, key=lambda loss: loss.isolated)
    # Cancellation magnifies what earlier programs lost, while losing nothing by itself.
    steepest = max(losses, key=lambda x: x.accumulated - x.inherited if x.inherited < np.inf else 0)
    ranked = sorted(losses, key=lambda loss: (loss is not steepest, -loss.isolated))[:_MAX_ROWS]
    rows = [("launch", "program", "last source", "in isolation", "accumulated")]
    for loss in sorted(ranked, key=lambda loss: loss.number):
        place = (loss.program.sources or ("",))[-1].partition(" at ")[2].rpartition("/")[2]
        errors = f"{loss.isolated:.1e}", f"{loss.accumulated:.1e}"
        rows.append((str(loss.number), loss.program.name, place, *errors))
    shown = f" (the worst {len(ranked)} of {len(losses)})" if len(ranked) < len(losses) else ""
    yield f"Relative RMS error of each launch against the CPU{shown}:"
    yield from table(rows, left=3)
    yield from _blame(worst, f"loses the most by itself, {worst.isolated:.1e}")
    if steepest.program is not worst.program:
        growth = f"from {steepest.inherited:.1e} to {steepest.accumulated:.1e}"
        yield from _blame(steepest, f"raises the accumulated error the most, {growth}")


def _blame(loss: Loss, finding: str) -> Iterator[str]:
    yield f"Launch {loss.number}, {loss.program.name}, {finding}:"
    by_line: dict[str, list[str]] = {}
    for source in loss.program.sources:
        op, _, place = source.partition(" at ")
        by_line.setdefault(place, []).append(op.removeprefix("stablehlo."))
    yield from (f"  {place}: {', '.join(ops)}" for place, ops in by_line.items())
