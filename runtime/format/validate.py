"""Checks that a model read from a file is one that the launcher can follow."""

import math
from collections.abc import Sequence

from ttc.runtime import layout, recipes, shards, specs
from ttc.runtime.model import (
    Block,
    Case,
    Collective,
    Launch,
    Model,
    Step,
    TensorSpec,
    While,
    blocks_of,
    inputs_of,
)
from ttc.runtime.program import MeshProgram, PlacedBuffer, PlacedKernel, Program, Semaphore, Stage

_MAX_RANK = 64
_MAX_PAGES = 1 << 32
_MAX_GRID = 64


def validate(model: Model) -> None:
    """Raise ValueError at the first contradiction. The device checks the programs themselves."""
    for name, tensor in enumerate(model.tensors):
        tiled = tensor.layout == "tiled" and len(layout.squeezed(tensor.shape)) > 1
        is_narrow = tensor.narrow in layout.NARROW_BYTES and tensor.dtype in ("i1", "i32", "ui32")
        _require(
            tensor.dtype in layout.ELEMENT_BYTES
            and (tensor.narrow is None or (is_narrow and tiled))
            and (
                tensor.block_format is None or (tensor.block_format in layout.BLOCK_BYTES and tiled)
            )
            and len(tensor.shape) <= _MAX_RANK
            and (tiled or tensor.layout == "row_major")
            and 0 < layout.page_count(tensor) < _MAX_PAGES,
            f"tensor {name} has an impossible type",
        )
        _require(tensor.l1_shard > 0, f"tensor {name} has empty shards")
        _require(layout.shards_fit(tensor), f"tensor {name} has impossible shards")
        _require(_is_grid(tensor.l1_grid or (1, 1)), f"tensor {name} lies on no such grid")
    grids = {tensor.l1_grid for tensor in model.tensors} - {None}
    _require(len(grids) <= 1, "the tensors in L1 lie on different grids")
    for weight in model.weights:
        spec = weight.spec
        _require(bool(specs.storage_types(spec.dtype)), f"weight {weight.position} is a token")
        size = math.prod(spec.shape) * specs.host_type(spec.dtype).itemsize
        _require(len(weight.data) == size, f"weight {weight.position} has the wrong size")
    for program in model.programs:
        _check_program(program)
    _require(not model.has_host_steps, "a step calls Python")
    _check_mesh(model)
    scope = _Scope(model)
    scope.define(model.constant_names)
    _check_recipes(model)
    for name, pages in model.constants.items():
        count = layout.page_count(model.tensors[name])
        _require(len(pages) in (count, count * model.chips), f"constant {name} has the wrong size")
    scope.check_block(model.main)
    _check_specs(model, model.arguments, model.main.arguments, "arguments")
    _check_specs(model, model.results, model.main.results, "results")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _is_grid(grid: tuple[int, int]) -> bool:
    return all(0 < size <= _MAX_GRID for size in grid)


def _check_program(program: Program) -> None:
    name = program.name
    parts: list[PlacedKernel | PlacedBuffer | Semaphore | Stage]
    parts = [*program.kernels, *program.buffers, *program.semaphores, *program.stages]
    for placed in parts:
        ranges = placed.cores.ranges
        fits = all(_is_grid((x + w, y + h)) and w and h for x, y, w, h in ranges)
        count = sum(columns * rows for _, _, columns, rows in ranges)
        _require(fits and 0 < count <= _MAX_GRID**2, f"{name} has no such grid")
        if isinstance(placed, PlacedKernel):
            _require(len(placed.args) in (0, count), f"{name} lacks the arguments of a core")
            words = (word for args in (*placed.args, placed.common_args) for word in args)
            _require(all(word < 1 << 32 for word in words), f"{name} has too large an argument")
    _require(
        all(each.value < 1 << 32 for each in program.semaphores), f"{name} has too large a value"
    )
    _require(all(each.count <= _MAX_GRID for each in program.arguments), f"{name} has no such grid")
    for each in program.arguments:
        _require(all(word < 1 << 32 for word in each.words), f"{name} has too large an argument")
        is_once = len(set(each.relocations)) == len(each.relocations)
        is_inside = max(each.relocations, default=-1) < len(each.words)
        _require(is_once and is_inside, f"{name} has an impossible table")
    sources = (source for stage in program.stages for source, _ in stage.streams)
    _require(max(sources, default=-1) < len(program.stages), f"{name} has a stream from no stage")
    for buffer in program.buffers:
        _require(bool(buffer.views), f"{name} has a buffer that is no circular buffer")
        _require(buffer.address is None, f"{name} has a buffer at a fixed address")


def _check_recipes(model: Model) -> None:
    shapes = [shards.local(each.spec).shape for each in model.parameters]
    for each in model.parameters:
        _require(each.spec.dtype in ("bfloat16", "float32"), f"{each.spec.name} is no float")
    for recipe in model.recipes:
        recipes.check(recipe, dict(enumerate(shapes)))
        tensor, last = model.tensors[recipe.tensor], recipe.operations[-1:]
        made = [(each.dtype, each.shape) for each in last]
        fits = made == [(tensor.dtype, tensor.shape)] and not tensor.l1_grid and recipe.bits <= 24
        _require(fits, f"the recipe of {recipe.tensor} makes another tensor")


def _check_mesh(model: Model) -> None:
    for spec in (*model.arguments, *model.results, *(each.spec for each in model.parameters)):
        _require(bool(spec.sharding) == bool(model.mesh), f"{spec.name} and the mesh disagree")
        if sharding := spec.sharding:
            rank, size = len(spec.shape), math.prod(sharding.shape) * model.chips
            fits = len(sharding.starts) == model.chips and rank - len(sharding.shape) in (0, 1)
            fits &= all(len(start) == rank for start in sharding.starts)
            _require(fits and math.prod(spec.shape) <= size, f"{spec.name} has impossible shards")
    if mesh := model.mesh:
        _require(1 < len(mesh.chips) == len(set(mesh.chips)), "each partition needs its own chip")
        _require(mesh.replicas > 0 and not model.chips % mesh.replicas, "the replicas are uneven")
        _require(all(program.chips for program in mesh.programs), "a collective has no chip")
        for each in (each for program in mesh.programs for each in program.chips):
            _check_program(each.program)
            kernels = each.program.kernels
            for link in each.connections:
                is_placed = link.kernel < len(kernels) and link.core in kernels[link.kernel].cores
                _require(is_placed, f"{each.program.name} has a connection of no kernel")


def _check_specs(
    model: Model, given: Sequence[TensorSpec], names: Sequence[int], what: str
) -> None:
    own = map(shards.local, given)
    wanted = [(dtype, spec.shape) for spec in own for dtype in specs.storage_types(spec.dtype)]
    found = [(model.tensors[name].dtype, model.tensors[name].shape) for name in names]
    _require(wanted == found, f"the {what} do not match their tensors")


class _Scope:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._visible: set[int] = set()

    def define(self, names: Sequence[int]) -> None:
        for name in names:
            _require(name < len(self._model.tensors), f"there is no tensor {name}")
            _require(name not in self._visible, f"tensor {name} is defined twice")
            self._visible.add(name)

    def _use(self, names: Sequence[int]) -> None:
        for name in names:
            _require(name in self._visible, f"tensor {name} is used where it is not defined")

    def check_block(self, block: Block) -> None:
        self.define(block.arguments)
        for step, after in zip(block.steps, (*block.steps[1:], None), strict=False):
            if isinstance(step, Collective) and step.overlaps:
                is_launch = (
                    isinstance(after, Launch) and not after.in_place and after.mesh_program is None
                )
                _require(
                    is_launch and step.outputs[0] not in inputs_of(after or step),
                    "a collective overlaps a step that cannot run beside it",
                )
            self._use(inputs_of(step))
            for inner in blocks_of(step):
                self.check_block(inner)
            self.define(step.outputs)
            self._check_types(step)
        self._use(block.results)
        self._visible.difference_update(block.arguments, *(step.outputs for step in block.steps))

    def _mesh_program(self, number: int) -> MeshProgram:
        programs = self._model.mesh.programs if self._model.mesh else ()
        _require(number < len(programs), "no such mesh program")
        return programs[number]

    def _check_types(self, step: Step) -> None:
        if isinstance(step, Launch):
            count = step.in_place
            _require(step.program < len(self._model.programs), f"no program {step.program}")
            _require(count <= len(step.inputs), "a launch overwrites more than it has")
            self._alike(step.inputs[:count], step.outputs[:count])
            tables = self._model.programs[step.program].arguments
            if step.mesh_program is not None:
                chips = self._mesh_program(step.mesh_program).chips
                tables += tuple(table for each in chips for table in each.program.arguments)
            new = {n for n in step.outputs[count:] if not self._model.tensors[n].l1_grid}
            _require(new.issuperset(step.received), "a launch receives what it does not make")
            last = max((each.words[n] for each in tables for n in each.relocations), default=-1)
            _require(last < len(step.inputs + step.outputs[count:]), "a launch lacks a buffer")
        elif isinstance(step, Collective):
            self._mesh_program(step.program)
            members = [n for group in step.groups for n in group]
            _require(max(members, default=0) < self._model.chips, "a group has no such partition")
        elif isinstance(step, While):
            for names in (step.initial, step.body.arguments, step.body.results):
                self._alike(names, step.outputs)
            if step.condition is not None:
                self._alike(step.condition.arguments, step.outputs)
                _require(len(step.condition.results) == 1, "a condition must give one value")
        elif isinstance(step, Case):
            _require(bool(step.branches), "a case has no branch")
            for branch in step.branches:
                _require(not branch.arguments, "a branch takes no arguments")
                self._alike(branch.results, step.outputs)

    def _alike(self, names: Sequence[int], others: Sequence[int]) -> None:
        tensors = self._model.tensors
        same = [tensors[name] for name in names] == [tensors[name] for name in others]
        _require(same, f"tensors {list(names)} must have the types of {list(others)}")
