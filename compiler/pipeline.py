"""The compiler from end to end."""

import dataclasses
import gc
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, IntAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.printer import Printer

from ttc.compiler import remarks
from ttc.compiler.assignment import Assignment
from ttc.compiler.backend.assemble import assemble, build_programs
from ttc.compiler.codegen import passes as codegen
from ttc.compiler.codegen.verify import TooLargeError
from ttc.compiler.dispatch import passes as dispatch
from ttc.compiler.frontend import ports
from ttc.compiler.frontend.bind import External, Weights, bind, pin, positions
from ttc.compiler.frontend.entry import Imported, Placement, translate
from ttc.compiler.graph import passes as graph
from ttc.compiler.graph.fuse_ops import FuseOpsPass
from ttc.compiler.planning import autotune, placement, prefetch, split_dispatch
from ttc.compiler.planning.assign_cores import AssignCoresPass
from ttc.compiler.planning.assign_layouts import AssignLayoutsPass
from ttc.compiler.planning.compress_activations import CompressActivationsPass
from ttc.compiler.planning.narrow_tensors import NarrowTensorsPass
from ttc.compiler.planning.page_ports import PagePortsPass
from ttc.compiler.planning.place_tensors import PlaceTensorsPass
from ttc.compiler.planning.set_layouts import SetLayoutsPass
from ttc.compiler.planning.split_work import SplitWorkPass
from ttc.compiler.spatial.form_pipelines import FormPipelinesPass
from ttc.dialects.cb import buffers_of
from ttc.dialects.dispatch import DispatchOp
from ttc.dialects.layout import verify_tensors
from ttc.dialects.pipeline import pipelines
from ttc.dialects.program import Caller, definitions
from ttc.hardware.cards import CARDS
from ttc.hardware.formats import FIDELITIES
from ttc.runtime.errors import InternalError, InvalidInputError, OutOfMemoryError
from ttc.runtime.model import Launch, Model, Options

T = TypeVar("T")

_PLANNING = (SplitWorkPass, AssignCoresPass)
PASSES: tuple[type[ModulePass], ...] = (
    *graph.PASSES,
    SetLayoutsPass,
    NarrowTensorsPass,
    *dispatch.PASSES,
    CompressActivationsPass,
    AssignLayoutsPass,
    PlaceTensorsPass,
    PagePortsPass,
    *_PLANNING,
    FormPipelinesPass,
    *codegen.PASSES,
)
ABSORBED = graph.ABSORBED | dispatch.ABSORBED | codegen.ABSORBED
"""The released names of passes whose work others now do."""
ABSORBED["stage-tensors"] = (SetLayoutsPass, *dispatch.PASSES, AssignLayoutsPass)

_LARGE_SCALAR_ELEMENTS = 1 << 16
_SHARES = (100, 80, 55)
"""Of a core that a stage may plan to use, in percent: less after each overflow, and then none."""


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
    parameters: External = (),
    explain: Callable[[str], object] | None = None,
    progress: Callable[[str, float], object] | None = None,
    timer: autotune.Timer | None = None,
    caller: Caller | None = None,
    stays_on_card: bool = False,
    assignment: Assignment | None = None,
    on_programs: Callable[[Imported, Mapping[str, FuncOp]], None] = lambda *_: None,
) -> Model:
    """With a `timer`, each program's split is the fastest of several by that timer.

    `on_programs` sees the module when its launches are final, and the graph ops of each function.
    With `stays_on_card`, arguments and results are stored as their types always are.
    """
    asked = [value for option, _, value in options.patterns if option == "fidelity"]
    least = min([options.fidelity or "hifi4", *asked], key=FIDELITIES.__getitem__)
    imported = translate(
        source,
        precision=options.precision,
        fidelity=least,
        input_shapes=input_shapes,
        entry=entry,
        placement=Placement(
            options.target,
            assignment,
            options.data_parallel,
            partial(positions, weights, parameters),
        ),
    )
    imported, bound = bind(imported, weights, parameters, options)
    ports.mark(imported, stays_on_card or caller is not None)
    if imported.mesh:
        imported.module.attributes[placement.CHIPS] = ArrayAttr(map(IntAttr, imported.mesh.chips))
    if caller is not None:
        caller.mark(imported.module)
        pin(imported, caller.pinned)
    lowering = Lowering(imported.module, options, dump_ir, progress)
    try:
        with remarks.collected() as reasons:
            lowering.plan(timer)
            model = lowering.generate(lambda module: assemble(module, imported, options))
    except TooLargeError as error:
        if caller is not None and caller.l1_bytes:
            raise OutOfMemoryError(
                f"tensors leave too little L1 for circular buffers: {error}"
            ) from None
        raise InternalError(str(error)) from None
    on_programs(imported, lowering.functions)
    if explain:
        explain("\n".join(dict.fromkeys(reasons)))
    _warn_of_scalar_programs(model)
    return dataclasses.replace(model, weights=bound)


class Lowering:
    def __init__(
        self,
        module: ModuleOp,
        options: Options,
        dump_ir: Path | None = None,
        progress: Callable[[str, float], object] | None = None,
    ) -> None:
        """`progress` is told each stage that starts, and the share of the passes that are done."""
        self._progress = progress or (lambda *_: None)
        self.module, self.options, self.dump_ir = module, options, dump_ir
        self.functions: dict[str, FuncOp] = {}
        """As fusion left them."""

    def plan(self, timer: autotune.Timer | None = None) -> None:
        """Run the passes before code generation."""
        module = self.module
        _dump(module, self.dump_ir, "00-frontend")
        self._run(graph.PASSES, module, dump=True)
        functions = [op for op in module.ops if isinstance(op, FuncOp)]
        self.functions = {
            f.sym_name.data: f.clone() for f in functions if f.sym_name.data != "main"
        }
        middle = PASSES[len(graph.PASSES) : PASSES.index(SplitWorkPass)]
        self._run(middle, module, dump=True, autotune=timer is not None)
        if timer:
            autotune.tune(
                module, self.options, partial(self._run, (AssignCoresPass, *codegen.PASSES)), timer
            )
        self._run(_PLANNING, module, dump=True)

    def generate(self, build: Callable[[ModuleOp], T]) -> T:
        """What `build` makes of the kernels. A program's size is known only then."""
        shares = list(_SHARES)
        while True:
            kernels = self.module.clone()
            try:
                with remarks.collected() as reasons:
                    if shares:
                        self._run([FormPipelinesPass], kernels, dump=True, share=shares[0])
                self._run(codegen.PASSES, kernels, dump=True)
                self._progress("building the kernels", 1)
                built = build(kernels)
                remarks.extend(reasons)
                return built
            except TooLargeError as error:
                stages = {name.data for op in pipelines(kernels) for name in op.kernels or ()}
                large = [] if error.program in stages else self._large()
                if stages and not large:
                    shares.pop(0)
                    continue
                if fetchers := {op.sym_name.data for op in large if op.prefetch is not None}:
                    prefetch.remove(self.module, fetchers)
                    continue
                room = self._room(kernels, large)
                if not large or not all(self._split(op, room) for op in large):
                    raise

    def _large(self) -> list[DispatchOp]:
        return [op for op in self.module.ops if isinstance(op, DispatchOp) and self._overflows(op)]

    def _room(self, kernels: ModuleOp, large: list[DispatchOp]) -> int:
        """The L1 that tensors may grow to take: what the other programs leave, up to half."""
        taken = placement.l1_tensor_bytes(self.module)
        # The parts of another one, or a caller's tensors, may leave too little to share.
        is_alone = len(large) == 1 and not Caller.of(self.module).l1_bytes
        if self.options.opt_level < 2 or not (is_alone and placement.may_use_l1(self.module)):
            return taken
        whole = taken + placement.l1_for_buffers(self.module, CARDS[self.options.target])
        others = (
            op for op in definitions(kernels) if all(op.sym_name != o.sym_name for o in large)
        )
        used = (sum(buffer.size_bytes for buffer in buffers_of(op)) for op in others)
        return max(taken, whole - max([whole // 2, *used]))

    def _overflows(self, op: DispatchOp) -> bool:
        alone = ModuleOp([op.clone()], dict(self.module.attributes))
        try:
            self._run(codegen.PASSES, alone)
            list(build_programs(alone, self.options))
        except TooLargeError:
            return True
        return False

    def _split(self, op: DispatchOp, room: int) -> bool:
        def fuse(module: ModuleOp, budget: int) -> None:
            with remarks.collected():
                self._run([FuseOpsPass], module, budget=budget)

        plan = partial(self._run, (*dispatch.PASSES, *_PLANNING))
        card = CARDS[self.options.target]
        return split_dispatch.split(self.module, op, card, room, self.functions, fuse, plan)

    def _run(
        self, kinds: Iterable[type[ModulePass]], module: ModuleOp, dump: bool = False, **more: int
    ) -> None:
        """Each pass gets the settings that it has fields for."""
        settings = {k: v for k, v in vars(self.options).items() if v is not None} | more
        for kind in kinds:
            own = {f.name: settings[f.name] for f in dataclasses.fields(kind) if f.name in settings}
            if dump:
                self._progress(kind.name, PASSES.index(kind) / len(PASSES))
            kind(**own).apply(Context(), module)
            if dump:
                _dump(module, self.dump_ir, f"{PASSES.index(kind) + 1:02}-{kind.name}")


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
