"""Builds every kernel of a lowered module, and gathers them with `@main`'s steps into a model."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, OpResult, SSAValue

from ttc.compiler.backend.cpp import print_kernel
from ttc.compiler.backend.recipes import recipe_of
from ttc.compiler.backend.weights import WeightData, filled_pages, pages_of
from ttc.compiler.codegen.signals import Counts
from ttc.compiler.codegen.verify import TooLargeError
from ttc.compiler.collectives import collective_program, stage
from ttc.compiler.frontend.entry import Imported
from ttc.compiler.graph.overlap_collectives import partner
from ttc.compiler.planning.compute_time import ELEMENTWISE_FIDELITY
from ttc.compiler.planning.placement import l1_for_buffers, tensor_of
from ttc.compiler.remarks import describe, origins_of
from ttc.dialects import cb, elements, graph, program
from ttc.dialects.layout import BLOCK_FORMATS
from ttc.dialects.pipeline import PipelineOp, pipelines
from ttc.dialects.syntax import require
from ttc.hardware.cards import CARDS, Card
from ttc.hardware.systems import SYSTEMS, System
from ttc.runtime import limits, model, shards, specs, toolchain
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.program import (
    Arguments,
    CircularBuffer,
    ComputeConfig,
    Cores,
    Kernel,
    MeshProgram,
    Pages,
    Program,
    Role,
    Semaphore,
    Stage,
)

_ROLES: tuple[Role, ...] = ("reader", "compute", "writer")
_HELPERS_CONSTANT_BYTES = 64


def _fidelity(definition: program.KernelsOp, options: model.Options) -> str:
    """The option is for matrix products."""
    asked = definition.fidelity_or(options.fidelity or "hifi4")
    return asked if definition.multiplies else ELEMENTWISE_FIDELITY


def _packs_blocks(definition: program.KernelsOp) -> bool:
    """Then the packer should round each value once, from all the bits that DST has."""
    packs = (op for op in definition.walk() if op.name == "tile.pack_tile")
    buffers = (value.owner for op in packs for value in op.operands)
    return any(isinstance(op, cb.BufferOp) and op.format.data in BLOCK_FORMATS for op in buffers)


def _constant_bytes(kernel: program.KernelOp) -> int:
    """Our compiler makes literals with instructions, where the vendor's loads the wide ones."""
    scalars = [op for op in kernel.walk() if isinstance(op, program.ScalarOp)]
    literals = {(op.fn.data, elements.NAMES[op.result.type]) for op in scalars if not op.args}
    wide = sum(dtype in (*elements.FLOATS, "i64", "ui64") for _, dtype in literals)
    return 8 * wide + _HELPERS_CONSTANT_BYTES * bool(scalars)


def _check_fit(definition: program.KernelsOp, kernel: Kernel, card: Card) -> None:
    excess = limits.excess(card, kernel, _constant_bytes(definition.kernels[kernel.role]))
    if excess is None:
        return
    name = definition.sym_name.data
    if definition.checked is None:
        raise TooLargeError(excess, name)
    # No fusion made this program, so none can make it smaller.
    where = next((source.data for source in definition.sources or ()), name)
    raise UnsupportedError(f"{where}: on {card.name} {excess}")


def build_programs(module: ModuleOp, options: model.Options) -> Iterator[Program]:
    """Raises TooLargeError if a kernel's binary shows that it would not fit its processor."""
    built = {each.name: each for each in _build_definitions(module, options)}
    for op in pipelines(module):
        stages = [built.pop(name.data) for name in op.kernels or ()]
        built[op.sym_name.data] = _pipeline(op, stages, CARDS[options.target])
    yield from built.values()


def _pipeline(op: PipelineOp, programs: Sequence[Program], card: Card) -> Program:
    """From a program for each of its stages."""
    ranges = [Cores((each,)) for each in op.stages]
    placed = list(zip(programs, ranges[: len(op.program_stages)], strict=True))
    words, relocations = (tuple(n.data for n in each or ()) for each in (op.table, op.relocations))
    stages = []
    for number, cores in enumerate(ranges):
        names = Counter(step.callee.data.rpartition("_step")[0] for step in op.steps_of(number))
        names = names or Counter(str(step.kind.data) for step in op.collectives)
        streams = tuple((a, size) for a, b, size in op.floor.data.streams if b == number)
        stages.append(Stage(cores, tuple(names.items()), streams))
    semaphores = max([Counts(op, 0).semaphores, *(len(each.semaphores) for each in programs)])
    return Program(
        op.sym_name.data,
        tuple(replace(kernel, cores=cores) for each, cores in placed for kernel in each.kernels),
        tuple(replace(buffer, cores=cores) for each, cores in placed for buffer in each.buffers),
        tuple(Semaphore(id, Cores(op.stages)) for id in range(semaphores)),
        (
            Arguments("noc_x", card.grid[0]),
            Arguments("noc_y", card.grid[1]),
            Arguments("table", words=words, relocations=relocations),
        ),
        sources=tuple(source.data for source in op.sources or ()),
        stages=tuple(stages),
    )


def _build_definitions(module: ModuleOp, options: model.Options) -> Iterator[Program]:
    card = CARDS[options.target]
    definitions = program.definitions(module)
    sources = [
        [
            (r, print_kernel(op, op.kernels[r], _fidelity(op, options)))
            for r in _ROLES
            if r in op.kernels
        ]
        for op in definitions
    ]
    every = [kernel for kernels in sources for kernel in kernels]
    binaries = iter(toolchain.build_generated(card, every))
    for op, kernels in zip(definitions, sources, strict=True):
        built = tuple(Kernel(role, source, next(binaries)) for role, source in kernels)
        for kernel in built:
            _check_fit(op, kernel, card)
        buffers = {_circular_buffer(each): each.unpack_to_dest for each in cb.buffers_of(op)}
        exact = tuple(buffer.index for buffer, is_exact in buffers.items() if is_exact)
        grids = {tensor_of(arg).cores for arg in op.body.block.args}
        is_wide, full_sync = op.dst_in_bf16 is None, op.dst_full_sync is not None
        yield Program.on_grid(
            op.sym_name.data,
            op.grid_size,
            built,
            buffers,
            semaphores=op.semaphores.data,
            config=ComputeConfig(
                _fidelity(op, options), is_wide, full_sync, _packs_blocks(op), unpack_to_dest=exact
            ),
            l1_grid=next(filter(None, grids), None),
            scalar=op.scalar is not None,
            sources=tuple(source.data for source in op.sources or ()),
        )


def _circular_buffer(op: cb.BufferOp) -> CircularBuffer:
    assert op.index is not None
    label, pages = op.label.data, op.pages.data
    return CircularBuffer(op.index.data, label, str(op.format.data), op.page_bytes, pages)


class BlockBuilder:
    def __init__(
        self, programs: Iterable[Program], rows: int = 0, joined: Sequence[PipelineOp] = ()
    ) -> None:
        """The first mesh programs are those of the pipelines that are `joined` across chips."""
        self._joined = {op.sym_name.data: (n, stage.received(op)) for n, op in enumerate(joined)}
        self.programs = {entry.name: number for number, entry in enumerate(programs)}
        self._rows = rows
        self.numbers: dict[SSAValue, int] = {}
        self.weights: list[graph.WeightOp] = []
        self.constants: list[graph.ConstantOp] = []
        self.collectives: dict[Hashable, tuple[int, graph.CollectiveOp, bool]] = {}
        """The first of each set that can share a program, and whether it overlaps a launch."""

    def _numbered(self, values: Iterable[SSAValue]) -> tuple[int, ...]:
        return tuple(self.numbers.setdefault(value, len(self.numbers)) for value in values)

    def block(self, block: Block) -> model.Block:
        arguments, steps = self._numbered(block.args), list[model.Step]()
        ops = list(block.ops)
        partners = {op: found for op in ops if (found := partner(op, self._rows))}
        for op, beside in partners.items():
            ops.remove(op)
            ops.insert(ops.index(beside), op)
        for op in ops:
            is_defined = all(value in self.numbers for value in op.operands)
            require(is_defined, f"{op.name} uses a value before its definition")
            inputs, outputs = self._numbered(op.operands), self._numbered(op.results)
            blocks = [self.block(region.block) for region in op.regions]
            match op:
                case program.LaunchOp():
                    number = self.programs[op.program_name]
                    origins = origins_of(op.location)
                    links, numbers = self._joined.get(op.program_name, (None, []))
                    received = tuple((inputs + outputs[op.overwritten :])[n] for n in numbers)
                    launch = model.Launch(number, inputs, outputs, op.overwritten, origins)
                    steps.append(replace(launch, mesh_program=links, received=received))
                case graph.WhileOp() if op.trips is not None:
                    steps.append(model.While(inputs, outputs, blocks[0], trips=op.trips.data))
                case graph.WhileOp():
                    steps.append(model.While(inputs, outputs, blocks[1], blocks[0]))
                case graph.CaseOp():
                    steps.append(model.Case(inputs[0], outputs, tuple(blocks)))
                case graph.HostOp():
                    steps.append(model.Host(op.key.data, inputs, outputs))
                case graph.CollectiveOp():
                    overlaps = op in partners
                    key = op.kind, op.groups, op.source.type, describe(op), overlaps
                    fresh = len(self._joined) + len(self.collectives), op, overlaps
                    number, *_ = self.collectives.setdefault(key, fresh)
                    ends = (inputs[0],), (outputs[0],)
                    origins = origins_of(op.location)
                    steps.append(model.Collective(number, op.members, *ends, overlaps, origins))
                case graph.WeightOp():
                    self.weights.append(op)
                case graph.ConstantOp():
                    self.constants.append(op)
                case _:
                    require(op is block.last_op, f"{op.name} is no step of a model")
        return model.Block(arguments, tuple(steps), self._numbered(graph.yielded(block)))


def _tensor(value: SSAValue) -> model.Tensor:
    if isinstance(value, OpResult) and isinstance(op := value.op, program.LaunchOp) and op.offsets:
        return replace(tensor_of(value), l1_offset=op.offsets.data[value.index].data)
    label = value.owner.label if isinstance(value.owner, graph.WeightOp) else None
    return replace(tensor_of(value), name=label.data) if label else tensor_of(value)


def _mesh_program(
    number: int,
    op: graph.CollectiveOp,
    overlaps: bool,
    l1_bytes: int,
    system: System,
    chips: Sequence[int],
) -> MeshProgram:
    return collective_program(
        system,
        *stage.Traffic.of(op, chips),
        f"{op.kind.data}_{number + 1}",
        sources=(describe(op),),
        l1_bytes=l1_bytes,
        overlaps=overlaps,
    )


def _constants(
    module: ModuleOp, imported: Imported, weights: Iterable[graph.WeightOp]
) -> Iterator[tuple[graph.WeightOp, Pages]]:
    given, sharded = imported.weights, imported.sharded
    partitions = [
        WeightData(module, given | {key: given[key][n, ...] for key in sharded})
        for n in range(len(imported.mesh.chips) if imported.mesh else 1)
    ]
    for op in weights:
        if sharded and partitions[0].depends_on(op, sharded):
            yield op, np.concatenate([pages_of(op, data.of(op)) for data in partitions])
        else:
            yield op, pages_of(op, partitions[0].of(op))


def _parameters(imported: Imported) -> dict[str, model.Operation]:
    found = {}
    for number, (key, parameter) in enumerate(imported.parameters.items()):
        spec = shards.local(parameter.spec)
        [dtype] = specs.storage_types(spec.dtype)
        found[key] = model.Operation("parameter", dtype, spec.shape, numbers=(number,))
    return found


def assemble(module: ModuleOp, imported: Imported, options: model.Options) -> model.Model:
    programs = tuple(build_programs(module, options))
    joined = [op for op in pipelines(module) if op.collectives]
    steps = BlockBuilder(programs, CARDS[options.target].grid[1], joined)
    main = steps.block(program.main_block(module))
    if mesh := imported.mesh:
        system, found = SYSTEMS[options.target], steps.collectives.values()
        l1_bytes = l1_for_buffers(module, system.card)
        made = [stage.stage_program(op, system, mesh.chips, l1_bytes) for op in joined]
        made += [_mesh_program(*each, l1_bytes, system, mesh.chips) for each in found]
        mesh = replace(mesh, programs=tuple(made))
    data, external = WeightData(module, imported.weights), _parameters(imported)
    later = dict.fromkeys(op for op in steps.weights if external and data.depends_on(op, external))
    weights = _constants(module, imported, (op for op in steps.weights if op not in later))
    constants = {steps.numbers[op.result]: pages for op, pages in weights}
    constants |= {steps.numbers[op.result]: filled_pages(op) for op in steps.constants}
    return model.Model(
        name=imported.name,
        options=options,
        arguments=imported.arguments,
        results=imported.results,
        tensors=tuple(map(_tensor, steps.numbers)),
        constants=constants,
        programs=programs,
        main=main,
        source=imported.source,
        mesh=mesh,
        parameters=tuple(imported.parameters.values()),
        recipes=tuple(recipe_of(op, steps.numbers[op.result], data, external) for op in later),
    )
