"""The text of `ttc inspect`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ttc.runtime import layout
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.model import Block, Case, Collective, Launch, Model, While, blocks_of, inputs_of
from ttc.runtime.program import Program
from ttc.runtime.reports.units import count_text, size_text


def describe(model: Model, only: str | None, with_source: bool) -> Iterator[str]:
    # A collective shows the program of its first chip.
    shared = (each.chips[0].program for each in model.mesh.programs) if model.mesh else ()
    chosen = [
        (index, program)
        for index, program in enumerate((*model.programs, *shared))
        if only in (None, str(index), program.name)
    ]
    if only is None:
        yield from _overview(model)
    elif not chosen:
        raise InvalidInputError(f"{model.name} has no program {only!r}")
    for index, program in chosen:
        yield ""
        yield from _program(index, program, with_source)


def _overview(model: Model) -> Iterator[str]:
    options = model.options
    fidelity = f", fidelity {options.fidelity}" if options.fidelity else ""
    weights = f", weights in {options.weight_dtype}" if options.weight_dtype else ""
    activations = f", activations in {options.activation_dtype}" if options.activation_dtype else ""
    yield (
        f"{model.name}: {options.target}, -O{options.opt_level}, "
        f"precision {options.precision}{fidelity}{weights}{activations}"
        f"{'' if options.spatial else ', no pipelines'}"
    )
    yield from (f"  {option} of {pattern}: {value}" for option, pattern, value in options.patterns)
    for kind, specs in (("argument", model.arguments), ("result", model.results)):
        for position, spec in enumerate(specs):
            shard = f", in shards of {list(spec.sharding.shape)}" if spec.sharding else ""
            yield f"  {kind} {position}: {spec.type} {spec.name}{shard}"
    for each in model.parameters:
        yield f"  external parameter: {each.spec.type} {each.spec.name}"
    if model.mesh:
        yield f"  partitions on chips {_numbers(model.mesh.chips)}"
    yield "\nbuffers"
    constants = set(model.constant_names)
    for name, tensor in enumerate(model.tensors):
        constant = model.constants.get(name)
        size = layout.size_bytes(tensor) if constant is None else constant.nbytes
        place = "L1 of {} x {} cores".format(*tensor.l1_grid) if tensor.l1_grid else "DRAM"
        mark = ", constant" if name in constants else ""
        yield (
            f"  %{name}: {tensor.block_format or tensor.dtype}{list(tensor.shape)}, "
            f"{tensor.layout}, {size_text(size)} in {place}{mark}"
        )
    yield "\nsteps"
    yield from _block(model, model.main, "  ")


def _numbers(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))


def _names(names: Sequence[int]) -> str:
    return ", ".join(f"%{name}" for name in names)


def _block(model: Model, block: Block, indent: str) -> Iterator[str]:
    yield f"{indent}given {_names(block.arguments) or 'nothing'}"
    for step in block.steps:
        if isinstance(step, Launch):
            action = model.programs[step.program].name
            if step.mesh_program is not None and model.mesh:
                action += f"+{model.mesh.programs[step.mesh_program].name}"
        elif isinstance(step, Collective) and model.mesh:
            groups = " ".join(f"[{_numbers(group)}]" for group in step.groups)
            action = f"{model.mesh.programs[step.program].name} {groups}"
        elif isinstance(step, While):
            action = "while" if step.condition else f"repeat {step.trips} times"
        else:
            action = "case" if isinstance(step, Case) else "host"
        outputs = f"{_names(step.outputs)} = " if step.outputs else ""
        yield f"{indent}{outputs}{action}({_names(inputs_of(step))})"
        for inner in blocks_of(step):
            yield from _block(model, inner, indent + "    ")
    yield f"{indent}give {_names(block.results) or 'nothing'}"


def _program(index: int, program: Program, with_source: bool) -> Iterator[str]:
    unit = "scalar code" if program.scalar else program.fidelity
    cores = count_text(len(program.cores), "core")
    columns, rows = program.grid
    yield f"program {index}: {program.name}, {cores} ({columns} x {rows}), {unit}"
    for source in program.sources:
        yield f"  from {source}"
    if not program.stages:
        yield from _contents(program, with_source)
    for number, stage in enumerate(program.stages):
        steps = ", ".join(f"{count} x {name}" for name, count in stage.steps)
        x, y, columns, rows = stage.cores.ranges[0]
        yield f"  stage {number}, {columns} x {rows} cores from ({x}, {y}): {steps}"
        kernels = tuple(placed for placed in program.kernels if placed.cores == stage.cores)
        buffers = tuple(placed for placed in program.buffers if placed.cores == stage.cores)
        own = replace(program, kernels=kernels, buffers=buffers)
        yield from (f"  {line}" for line in _contents(own, with_source))


def _contents(program: Program, with_source: bool) -> Iterator[str]:
    for cb in (view for placed in program.buffers for view in placed.views):
        size = size_text(cb.pages * cb.page_bytes)
        yield f"  circular buffer {cb.index}: {cb.name}, {cb.pages} x {cb.format}, {size}"
    if program.semaphores:
        yield f"  semaphores: {len(program.semaphores)}"
    for kernel in (placed.kernel for placed in program.kernels):
        yield f"  {kernel.role} kernel: {len(kernel.source.splitlines())} lines of C++"
        if with_source:
            yield from (f"    {line}".rstrip() for line in kernel.source.splitlines())
