"""The compiler from end to end."""

import dataclasses
import gc
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.printer import Printer

from ttc.compiler import remarks
from ttc.compiler.backend.assemble import assemble
from ttc.compiler.codegen import passes as codegen
from ttc.compiler.codegen.verify import TooLargeError
from ttc.compiler.dispatch import passes as dispatch
from ttc.compiler.frontend.bind import Weights, bind
from ttc.compiler.frontend.entry import Imported, translate
from ttc.compiler.graph import passes as graph
from ttc.compiler.planning import autotune
from ttc.compiler.planning.assign_cores import AssignCoresPass
from ttc.compiler.planning.place_tensors import PlaceTensorsPass
from ttc.compiler.planning.split_work import SplitWorkPass
from ttc.compiler.planning.stage_tensors import StageTensorsPass
from ttc.dialects.layout import verify_tensors
from ttc.dialects.program import Caller
from ttc.runtime.errors import InternalError, InvalidInputError, OutOfMemoryError
from ttc.runtime.model import Launch, Model, Options

PASSES: tuple[type[ModulePass], ...] = (
    *graph.PASSES,
    StageTensorsPass,
    PlaceTensorsPass,
    *dispatch.PASSES,
    SplitWorkPass,
    AssignCoresPass,
    *codegen.PASSES,
)
ABSORBED = graph.ABSORBED | dispatch.ABSORBED | codegen.ABSORBED
"""The released names of passes whose work others now do."""

# The size of a program is known only at the end, so one that overflows is fused again with less.
_BUDGETS = (256, 128, 64, 0)
_LARGE_SCALAR_ELEMENTS = 1 << 16


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The IR is all cycles and stays alive, so scanning it would take a quarter of the time.

    Only the thread that stops the collector starts it again, which needs no lock.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_collector_paused()
def compile_model(
    source: Any,
    options: Options,
    *,
    dump_ir: Path | None = None,
    input_shapes: Any = None,
    entry: str | None = None,
    weights: Weights | None = None,
    explain: Callable[[str], object] | None = None,
    timer: autotune.Timer | None = None,
    caller: Caller | None = None,
    on_programs: Callable[[Imported], None] = lambda _: None,
) -> Model:
    """With a `timer`, each program's split is the fastest of several by that timer.

    `on_programs` sees the module when its programs are final, but are still graph ops.
    """
    for budget in _BUDGETS:
        imported = translate(
            source, precision=options.precision, input_shapes=input_shapes, entry=entry
        )
        imported, bound = bind(imported, weights)
        if caller is not None:
            caller.mark(imported.module)
        try:
            with remarks.collected() as reasons:
                show = partial(on_programs, imported)
                lower(imported.module, options, budget, dump_ir, timer, show)
            model = assemble(imported.module, imported, options)
        except TooLargeError as error:
            overflow = error
            continue
        if explain:
            explain("\n".join(dict.fromkeys(reasons)))
        _warn_of_scalar_programs(model)
        return dataclasses.replace(model, weights=bound)
    if caller is not None and caller.l1_bytes:
        raise OutOfMemoryError(f"tensors leave too little L1 for circular buffers: {overflow}")
    raise InternalError(str(overflow))


def lower(
    module: ModuleOp,
    options: Options,
    budget: int,
    dump_ir: Path | None = None,
    timer: autotune.Timer | None = None,
    on_programs: Callable[[], None] = lambda: None,
) -> None:
    """Run every pass, giving each the settings that it has fields for."""
    settings = {k: v for k, v in vars(options).items() if v is not None} | {"budget": budget}
    passes = [
        kind(**{f.name: settings[f.name] for f in dataclasses.fields(kind) if f.name in settings})
        for kind in PASSES
    ]
    _dump(module, dump_ir, "00-frontend")
    for number, step in enumerate(passes, 1):
        if isinstance(step, dispatch.PASSES[0]):
            on_programs()
        if timer and isinstance(step, SplitWorkPass):
            autotune.tune(module, options, passes[number:], timer)
        step.apply(Context(), module)
        _dump(module, dump_ir, f"{number:02}-{step.name}")


def _dump(module: ModuleOp, folder: Path | None, name: str) -> None:
    if folder is None:
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f"{name}.mlir").open("w", encoding="utf-8") as file:
            Printer(file).print_op(module)
            file.write("\n")
    except OSError as error:
        raise InvalidInputError(f"cannot write the IR to {folder}: {error.strerror}") from None
    module.verify()
    verify_tensors(module)


def _warn_of_scalar_programs(model: Model) -> None:
    sizes: dict[int, int] = {}
    for step in model.main.walk():
        if isinstance(step, Launch) and model.programs[step.program].scalar:
            # A scatter's cost is that of its updates.
            tensors = step.inputs[step.in_place :] + step.outputs[step.in_place :]
            shapes = (model.tensors[tensor].shape for tensor in tensors)
            sizes[step.program] = max(map(math.prod, shapes), default=0)
    for number, size in sizes.items():
        if size >= _LARGE_SCALAR_ELEMENTS:
            where = model.programs[number].sources[-1:] or (model.programs[number].name,)
            message = f"{where[0]} runs on {size:,} elements as scalar code, which is slow"
            warnings.warn(message, stacklevel=5)
