"""Compiles a traced graph and runs it on tensors that stay on the device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax

from ttc import executable
from ttc.compiler.assignment import Assignment
from ttc.failures import as_errors
from ttc.hardware.cards import CARDS
from ttc.hardware.paging import Paging
from ttc.nn._device import Device
from ttc.nn._formats import BLOCK_FLOATS
from ttc.nn._mesh import MeshDevice
from ttc.nn._moves import move, recorder
from ttc.nn._ports import Port
from ttc.nn._strict import RefusedError
from ttc.nn._tensor import TRACING, Tensor
from ttc.nn._traces import enqueue
from ttc.nn._tracing import MESH_AXES, Graph, Spec
from ttc.runtime import lines, model
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.lost_nans import WatchfulLauncher
from ttc.runtime.mesh_launcher import MeshLauncher
from ttc.runtime.program import Buffer, Program

CACHED = 2048
"""How many traces a function keeps, and how many models a device."""
# A model is compiled for the L1 that tensors leave it, in steps, so that few versions are needed.
_L1_STEP = 1 << 16
Key = tuple[str, int, tuple[int, ...]]
"""The card, the L1 that tensors take, and the chips if one model is for them all."""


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


def _saved(tensor: Tensor) -> Tensor:
    copy = Spec.of(tensor).allocate(tensor._on_device)
    move(tensor, copy)
    return copy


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
        self.models: dict[Key, tuple[model.Model, list[Port]]] = {}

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
        sources = [value for value, _ in self.outputs if value in inputs]
        needed = {id(inputs[value]) for value in (*self.read, *sources)}
        # Each result is made of what the inputs held at the call, so a copy over one comes last.
        late = []
        for (value, _), target in zip(self.outputs, targets, strict=True):
            if value in inputs and id(target) not in needed:
                move(inputs[value], target)
            elif value in inputs:
                source = _saved(inputs[value]) if value in self.changed else inputs[value]
                late.append((source, target))
        if self.computed:
            self._run(device, [inputs[v] for v in self.read], [targets[n] for n in self.computed])
        for source, target in late:
            move(source, target)

    def _run(self, device: Device, inputs: list[Tensor], targets: list[Tensor]) -> None:
        chips = tuple(chip.id() for chip in device._members if self.graph.mesh_shape)
        key = (device._card.name, -(-device._l1_taken // _L1_STEP) * _L1_STEP, chips)
        if key not in self.models:
            self.models[key] = self._with_ports(key, list(map(Port.of, (*inputs, *targets))))
        built, ports = self.models[key]
        numbers = (*built.main.arguments, *built.main.results)
        specs = [p.as_model_has_it(built.tensors[n]) for p, n in zip(ports, numbers, strict=True)]
        if (launcher := device._launchers.get(id(built))) is None:
            if not device._allows_misses:
                raise RefusedError("the program cache has missed, and misses are not allowed")
            launcher = _load(built, device)
            if device._caches_programs:
                device._launchers[id(built)] = launcher
            if len(device._launchers) > CACHED:
                del device._launchers[next(iter(device._launchers))]
        staged = []
        for tensor, spec in zip(inputs, specs, strict=False):
            staged.append(tensor if spec == Spec.of(tensor) else spec.allocate(device))
            if staged[-1] is not tensor:
                move(tensor, staged[-1])
        results, specs = built.main.results, specs[len(inputs) :]
        direct = {
            number: target
            for target, spec, number in zip(targets, specs, results, strict=True)
            if spec == Spec.of(target) and not any(target is tensor for tensor in inputs)
        }
        outputs = _execute(launcher, staged, direct, recorder(device))
        # The mesh allocates what a collective writes, so a new tensor takes that buffer over.
        received = {
            n for s in built.main.steps if isinstance(s, model.Collective) for n in s.outputs
        } | {n for s in built.main.steps if isinstance(s, model.Launch) for n in s.received}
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

    def _with_ports(self, key: Key, ports: list[Port]) -> tuple[model.Model, list[Port]]:
        """The model, and its ports: `ports`, but for those that it cannot use where they are."""
        transposes = self.graph.transposes
        ports = [
            Port(port.spec) if is_updated or key[2] or (port.is_flat and transposes) else port
            for port, is_updated in zip(ports, self._updated(), strict=True)
        ]
        while True:
            built = self._compile(*key, ports)
            tensors = (built.tensors[n] for n in (*built.main.arguments, *built.main.results))
            # A move can take rows to tiles, but not to a vector.
            kept = [
                Port(port.spec) if port.is_flat and not tensor.paging else port
                for port, tensor in zip(ports, tensors, strict=True)
            ]
            if kept == ports:
                return built, ports
            ports = kept

    def _updated(self) -> list[bool]:
        """For each port, whether its tensor is both read and written.

        That cannot wait for its result: it is updated, or copied to.
        """
        targets = [None] * len(self.new) + self.changed
        written = [targets[number] for number in self.computed]
        return [value in self.read and value in written for value in (*self.read, *written)]

    def _compile(
        self, target: str, l1_bytes: int, chips: tuple[int, ...], ports: list[Port]
    ) -> model.Model:
        from ttc.compiler import pipeline
        from ttc.dialects.program import Caller, Place

        graph, count, updated = self.graph, len(self.read), self._updated()

        def function(*arrays: jax.Array) -> list[jax.Array]:
            values = dict(zip(self.read, map(Port.unpacked, ports, arrays), strict=True))
            results = graph.evaluate(values, [self.outputs[n][0] for n in self.computed])
            return list(map(Port.packed, ports[count:], results))

        function.__name__ = self.function_name
        places = [port.place for port in ports[:count]] + [
            "l1" if port.place == "l1" and not is_updated else "dram"
            for port, is_updated in zip(ports[count:], updated[count:], strict=True)
        ]
        donated = [
            n for n in range(count) if updated[n] and ports[n].spec.dtype not in BLOCK_FLOATS
        ]
        types = [port.type for port in ports[:count]]
        body: Callable[..., Any] = function
        if graph.mesh_shape:
            body, types = _on_each_chip(function, types, graph.mesh_shape)
        jitted = jax.jit(body, keep_unused=True, donate_argnums=donated)
        (columns, rows), most = graph.grid or (1, 1), CARDS[target].grid
        if min(columns, rows) < 1:
            raise InvalidInputError(f"there is no grid of {columns} x {rows} cores")
        grid = (min(columns, most[0]), min(rows, most[1])) if graph.grid and self.name else None
        pagings = tuple(port.paging or Paging() for port in ports)
        caller = Caller(tuple(map(Place, places)), l1_bytes, grid, pagings=pagings)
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
