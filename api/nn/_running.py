"""Compiles a traced graph and runs it on tensors that stay on the device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp

from ttc import executable
from ttc.compiler.assignment import Assignment
from ttc.failures import as_errors
from ttc.hardware.cards import CARDS
from ttc.hardware.formats import TILE
from ttc.nn._device import Device
from ttc.nn._formats import BLOCK_FLOATS, DataType, Layout
from ttc.nn._memory import DRAM_MEMORY_CONFIG, L1_MEMORY_CONFIG
from ttc.nn._mesh import MeshDevice
from ttc.nn._moving import move, recorder
from ttc.nn._strict import RefusedError
from ttc.nn._tensor import TRACING, Tensor
from ttc.nn._traces import enqueue
from ttc.nn._tracing import MESH_AXES, Graph, Spec, array_type, computed_as
from ttc.runtime import layout, lines, model
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.lost_nans import WatchfulLauncher
from ttc.runtime.mesh_launcher import MeshLauncher
from ttc.runtime.program import Buffer, Program

CACHED = 2048
"""How many traces a function keeps, and how many models a device."""
# A model is compiled for the L1 that tensors leave it, in steps, so that few versions are needed.
_L1_STEP = 1 << 16


def _port_shape(spec: Spec) -> tuple[int, ...]:
    """A shape that the compiler lays out as TT-NN does a tile tensor: its own, or padded."""
    *batch, rows, columns = (1, 1, *spec.shape)
    if min(rows, columns) > 1 and layout.default_layout(spec.shape) == "tiled":
        return spec.shape
    return _padded_shape((*batch[2:], rows, columns))


def _padded_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return *shape[:-2], *(size + -size % TILE for size in shape[-2:])


def _port_type(spec: Spec) -> jax.ShapeDtypeStruct:
    """The compiler's only 16-bit type carries uint16 too."""
    dtype = DataType.BFLOAT16 if spec.dtype is DataType.UINT16 else spec.dtype
    return jax.ShapeDtypeStruct(_port_shape(spec), array_type(dtype))


def _from_port(array: Any, spec: Spec) -> Any:
    *_, rows, columns = (1, 1, *spec.shape)
    if array.shape != spec.shape:
        array = array[..., :rows, :columns].reshape(spec.shape)
    return jax.lax.bitcast_convert_type(array, array_type(spec.dtype))


def _to_port(array: Any, spec: Spec) -> Any:
    array = jax.lax.bitcast_convert_type(array, _port_type(spec).dtype)
    # Padding shares its exponent with real values, so in a block format it must be zero.
    is_block = spec.dtype in BLOCK_FLOATS
    if _port_shape(spec) == spec.shape and not is_block:
        return array
    array = jnp.atleast_2d(array)
    shape = _padded_shape(array.shape)
    if not is_block:
        pairs = zip(array.shape, shape, strict=True)
        array = jnp.broadcast_to(array, [full if size == 1 else size for size, full in pairs])
    widths = [(0, full - size) for size, full in zip(array.shape, shape, strict=True)]
    return jnp.pad(array, widths) if array.shape != shape else array


def _place(spec: Spec) -> str:
    if spec.dtype in BLOCK_FLOATS:
        return spec.dtype.value
    return "l1" if spec.config == L1_MEMORY_CONFIG and spec.layout is Layout.TILE else "dram"


def _as_model_has_it(spec: Spec, tensor: model.Tensor) -> Spec:
    dtype = spec.dtype if tensor.block_format else computed_as(spec.dtype)
    config = L1_MEMORY_CONFIG if tensor.l1_grid else DRAM_MEMORY_CONFIG
    return Spec(spec.shape, dtype, Layout.TILE, config)


class _Launcher(WatchfulLauncher):
    """Writes results straight into the tensors that are waiting for them."""

    waiting: dict[int, Buffer]

    def advice(self) -> str:
        return 'TT-NN has no option that keeps it, but ttc.compile has precision="highest"'

    def _allocate(self, name: int) -> Buffer:
        return self.waiting.pop(name, None) or super()._allocate(name)


def _load(built: model.Model, device: Device) -> MeshLauncher | list[_Launcher]:
    if isinstance(device, MeshDevice) and built.mesh:
        return MeshLauncher(built, mesh=device._mesh, part=_Launcher)
    return [_Launcher(built, chip._open) for chip in device._members or [device]]


def _execute(
    launcher: MeshLauncher | list[_Launcher],
    inputs: Sequence[Tensor],
    waiting: Mapping[int, Tensor],
    launch: Any,
) -> list[Sequence[Buffer]]:
    """The buffers of each result, chip by chip."""
    parts = cast(
        list[_Launcher], launcher.parts if isinstance(launcher, MeshLauncher) else launcher
    )
    given = [{n: part._stored.buffer for n, part in enumerate(t._parts)} for t in inputs]
    try:
        for n, part in enumerate(parts):
            part.waiting = {name: t._parts[n]._stored.buffer for name, t in waiting.items()}
        if isinstance(launcher, MeshLauncher):
            return [
                [made[n] for n in range(len(parts))] for made in launcher.execute(given, launch)
            ]
        made = [part.execute([x[n] for x in given], launch) for n, part in enumerate(parts)]
        return list(zip(*made, strict=True))
    finally:
        for part in parts:
            part.waiting = {}


def _on_each_chip(
    function: Callable[..., Any], types: Sequence[Any], shape: Sequence[int]
) -> tuple[Callable[..., Any], list[Any]]:
    """A function of all chips' arrays, joined along their first dimension, and their types."""
    mesh = jax.sharding.AbstractMesh(tuple(shape), MESH_AXES, (jax.sharding.AxisType.Auto,) * 2)
    spec = jax.P(MESH_AXES)
    split = jax.NamedSharding(mesh, spec)
    whole = [
        jax.ShapeDtypeStruct((mesh.size * t.shape[0], *t.shape[1:]), t.dtype, sharding=split)
        for t in types
    ]
    return jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False), whole


def _is_python(program: Program) -> bool:
    return any(lines.origins(placed.kernel.source) for placed in program.kernels)


class Compiled:
    """A function, traced for arguments of one kind."""

    def __init__(
        self, name: str | None, function: Callable[..., Any], tree: Any, leaves: list[Any]
    ):
        self.name, self.graph = name, Graph()
        self.function_name = name or getattr(function, "__name__", "function")
        graph, stand_ins = self.graph, dict[int, Tensor]()
        for leaf in leaves:
            if isinstance(leaf, Tensor) and id(leaf) not in stand_ins:
                stand_ins[id(leaf)] = graph.argument(leaf)
        self.arguments = len(stand_ins)
        args, kwargs = tree.unflatten([stand_ins.get(id(leaf), leaf) for leaf in leaves])
        token = TRACING.set(graph)
        try:
            self.results, self.tree = jax.tree.flatten(function(*args, **kwargs))
            returned = {id(r): r for r in self.results if isinstance(r, Tensor) and r._is_traced}
            for tensor in returned.values():
                graph.value_of(tensor)
        finally:
            TRACING.reset(token)
        inputs = {id(tensor) for tensor in graph.inputs.values()}
        self.new = [tensor for key, tensor in returned.items() if key not in inputs]
        self.changed = [value for value, t in graph.inputs.items() if graph.latest(t) != value]
        written = (*self.new, *(graph.inputs[value] for value in self.changed))
        self.outputs = [(graph.latest(tensor), Spec.of(tensor)) for tensor in written]
        self.computed = [
            n for n, (value, _) in enumerate(self.outputs) if value not in graph.inputs
        ]
        read = {value for step in graph.steps for value in step.inputs}
        self.read = [value for value in graph.inputs if value in read]
        self.models: dict[tuple[str, int, tuple[int, ...]], model.Model] = {}

    def __call__(self, arguments: Sequence[Tensor]) -> Any:
        graph = self.graph
        inputs = {**graph.inputs, **dict(enumerate(arguments))}
        real = {id(graph.inputs[value]): tensor for value, tensor in inputs.items()}
        device = arguments[0]._on_device if arguments else graph.device
        for tensor in inputs.values():
            if tensor._stored and tensor._device is not device:
                raise InvalidInputError("the tensors are on different devices")
        for value in self.changed:
            if sum(tensor is inputs[value] for tensor in inputs.values()) > 1:
                raise UnsupportedError(
                    "a tensor that is written to is both an argument and taken from elsewhere"
                )
        if device is not None:
            made = [spec.allocate(device) for _, spec in self.outputs[: len(self.new)]]
            real.update(zip(map(id, self.new), made, strict=True))
            enqueue(device, partial(self._launch, device), list(inputs.values()), made)
        for tensor in graph.freed:
            real.get(id(tensor), tensor).deallocate()
        return self.tree.unflatten([real.get(id(result), result) for result in self.results])

    def _launch(self, device: Device, tensors: list[Tensor]) -> None:
        """`tensors` are the inputs, and then the new results."""
        inputs = dict(zip(self.graph.inputs, tensors, strict=False))
        targets = tensors[len(inputs) :] + [inputs[value] for value in self.changed]
        for (value, _), target in zip(self.outputs, targets, strict=True):
            if value in inputs:
                move(inputs[value], target)
        if self.computed:
            self._run(device, [inputs[v] for v in self.read], [targets[n] for n in self.computed])

    def _run(self, device: Device, inputs: list[Tensor], targets: list[Tensor]) -> None:
        chips = tuple(chip.id() for chip in device._members if self.graph.mesh_shape)
        key = (device._card.name, -(-device._l1_taken // _L1_STEP) * _L1_STEP, chips)
        if key not in self.models:
            self.models[key] = self._compile(*key)
        built = self.models[key]
        if (launcher := device._launchers.get(id(built))) is None:
            if not device._allows_misses:
                raise RefusedError("the program cache has missed, and misses are not allowed")
            launcher = _load(built, device)
            if device._caches_programs:
                device._launchers[id(built)] = launcher
            if len(device._launchers) > CACHED:
                del device._launchers[next(iter(device._launchers))]
        staged = []
        for tensor, number in zip(inputs, built.main.arguments, strict=True):
            spec = _as_model_has_it(Spec.of(tensor), built.tensors[number])
            staged.append(tensor if spec == Spec.of(tensor) else spec.allocate(device))
            if staged[-1] is not tensor:
                move(tensor, staged[-1])
        results = built.main.results
        specs = [
            _as_model_has_it(Spec.of(target), built.tensors[number])
            for target, number in zip(targets, results, strict=True)
        ]
        direct = {
            number: target
            for target, spec, number in zip(targets, specs, results, strict=True)
            if spec == Spec.of(target) and not any(target is tensor for tensor in inputs)
        }
        outputs = _execute(launcher, staged, direct, recorder(device))
        # The mesh allocates what a collective writes, so a new tensor takes that buffer over.
        received = {
            n for s in built.main.steps if isinstance(s, model.Collective) for n in s.outputs
        }
        new = targets[: sum(n < len(self.new) for n in self.computed)]
        for target, spec, number, buffers in zip(targets, specs, results, outputs, strict=True):
            adopts = number in received and direct.get(number) is target
            adopts = adopts and any(target is tensor for tensor in new)
            for part, buffer in zip(target._parts, buffers, strict=True):
                if adopts:
                    part._allocate(part._on_device, spec.config, buffer)
                elif buffer is not part._stored.buffer:
                    result = Tensor._blank(spec.shape, spec.dtype, spec.layout)
                    result._allocate(part._on_device, spec.config, buffer)
                    move(result, part)

    def _compile(self, target: str, l1_bytes: int, chips: tuple[int, ...]) -> model.Model:
        """With `chips`, as one model for them all."""
        from ttc.compiler import pipeline
        from ttc.dialects.program import Caller, Place

        graph = self.graph
        specs = [Spec.of(graph.inputs[value]) for value in self.read]
        outputs = [self.outputs[number] for number in self.computed]

        def function(*arrays: jax.Array) -> list[jax.Array]:
            values = dict(zip(self.read, map(_from_port, arrays, specs), strict=True))
            results = graph.evaluate(values, [value for value, _ in outputs])
            return list(map(_to_port, results, (spec for _, spec in outputs)))

        function.__name__ = self.function_name
        # What is both read and written cannot wait for its result: it is updated, or copied to.
        updated = [n for n, value in enumerate(self.read) if value in self.changed]
        places = [_place(spec) for spec in specs]
        for number in self.computed:
            place, changed = _place(self.outputs[number][1]), number - len(self.new)
            waits = changed < 0 or self.changed[changed] not in self.read
            places.append(place if place == "l1" and waits else "dram")
        donated = [n for n in updated if specs[n].dtype not in BLOCK_FLOATS]
        types = list(map(_port_type, specs))
        body: Callable[..., Any] = function
        if graph.mesh_shape:
            body, types = _on_each_chip(function, types, graph.mesh_shape)
        jitted = jax.jit(body, keep_unused=True, donate_argnums=donated)
        (columns, rows), most = graph.grid or (1, 1), CARDS[target].grid
        if min(columns, rows) < 1:
            raise InvalidInputError(f"there is no grid of {columns} x {rows} cores")
        grid = (min(columns, most[0]), min(rows, most[1])) if graph.grid and self.name else None
        caller = Caller(tuple(map(Place, places)), l1_bytes, grid)
        options = model.Options(target, fidelity=graph.fidelity)
        with as_errors(), executable._compiling:
            lowered = jitted.trace(*types).lower(lowering_platforms=("cpu",))
            built = pipeline.compile_model(
                lowered, options, caller=caller, assignment=Assignment(chips) if chips else None
            )
        if self.name is None:
            return built
        numbered = len(built.programs) > 1
        programs = tuple(
            replace(
                p,
                name=f"{self.name}_{n}" if numbered else self.name,
                sources=p.sources if _is_python(p) else (f"ttnn.{self.name}",),
            )
            for n, p in enumerate(built.programs, 1)
        )
        return replace(built, programs=programs)
