"""Runs a model's steps on several simulated chips, each of which may take its own branches."""

import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

from ttc.hardware.systems import SYSTEMS
from ttc.runtime import layout, shards
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.launcher import L1_LOCK, HostFunction, LaunchFunction, Runner, launching
from ttc.runtime.layout import Array
from ttc.runtime.lost_nans import WatchfulLauncher, pass_on, watch, watching
from ttc.runtime.measurements import MeshReport
from ttc.runtime.mesh_simulator import MeshSimulator, mesh_for
from ttc.runtime.model import Block, Case, Collective, Launch, Model, Step, While
from ttc.runtime.program import Beside, Buffer, MeshProgram, Program

Shards = dict[int, Buffer]
"""A tensor's buffer on each partition that has it."""
_Start = Callable[[MeshProgram, Mapping[int, Sequence[Buffer]], Mapping[int, Beside]], object]


class _Recorder(Protocol):
    """What measures a mesh's launches also takes the place of its `launch`."""

    def mesh(
        self,
        mesh: MeshSimulator,
        program: MeshProgram,
        buffers: Mapping[int, Sequence[Buffer]],
        beside: Mapping[int, Beside],
    ) -> None: ...


class _Transfer(NamedTuple):
    """A program of the mesh, and its buffers on each chip."""

    program: MeshProgram
    buffers: Mapping[int, Sequence[Buffer]]


@dataclass(frozen=True)
class _Active:
    partitions: Sequence[int]
    """Those that have come this way."""
    launch: LaunchFunction | None
    waiting: list[_Transfer] = field(default_factory=list)
    """The collective that overlaps the next launch."""


class MeshLauncher(Runner[Shards, _Active]):
    """A launcher for each partition does its ordinary steps, and they meet at collectives."""

    def __init__(
        self,
        model: Model,
        host: Mapping[str, HostFunction] | None = None,
        mesh: MeshSimulator | None = None,
        part: type[WatchfulLauncher] = WatchfulLauncher,
    ) -> None:
        super().__init__(model)
        assert model.mesh is not None
        self.mesh = mesh or mesh_for(SYSTEMS[model.options.target])
        self.chips, self._programs = model.mesh.chips, model.mesh.programs
        self.parts = [
            part(shards.partition_of(model, n), self.mesh.chips[chip], host)
            for n, chip in enumerate(self.chips)
        ]

    def execute(self, tensors: list[Shards], launch: LaunchFunction | None = None) -> list[Shards]:
        """As `Launcher.execute`."""
        parts = dict(enumerate(self.parts))
        values = {
            name: {n: part.constants[name] for n, part in parts.items()}
            for name in self.model.constant_names
        }
        try:
            with watching(), self._holding_l1():
                results = self._run_block(
                    self.model.main, tensors, values, _Active([*parts], launch)
                )
                for n, part in parts.items():
                    part.expose([result[n] for result in results])
                return results
        except BaseException as error:
            values.clear()
            traceback.clear_frames(error.__traceback__)
            raise

    @contextmanager
    def _holding_l1(self) -> Iterator[None]:
        with ExitStack() as holding:
            for part in self.parts:
                holding.enter_context(part.holding_l1())
            yield

    def _run_stored(self, parts: Iterable[Array], launch: LaunchFunction | None) -> Iterator[Array]:
        model, launchers = self.model, list(enumerate(self.parts))
        given = zip(model.main.arguments, shards.stored(model.arguments), parts, strict=True)
        tensors = [
            {n: self.parts[n].upload(name, x) for n, x in enumerate(shards.split(sharding, array))}
            for name, (sharding, _), array in given
        ]
        results = self.execute(tensors, launch)
        return (
            shards.join(*whole, [part.download(name, result[n]) for n, part in launchers])
            for name, whole, result in zip(
                model.main.results, shards.stored(model.results), results, strict=True
            )
        )

    def _run_step(
        self, step: Step, inputs: list[Shards], values: dict[int, Shards], active: _Active
    ) -> list[Shards]:
        if isinstance(step, Collective):
            return [self._exchange(step, inputs[0], active)]
        if isinstance(step, While):
            return self._loop(step, inputs, values, active)
        if isinstance(step, Launch) and (active.waiting or step.mesh_program is not None):
            return self._launch_together(step, inputs, active, self._starter(active.launch))
        outputs: list[Shards] = [{} for _ in step.outputs]
        if isinstance(step, Case):
            takers = defaultdict[int, list[int]](list)
            for n in active.partitions:
                index = self.parts[n].scalar([inputs[0][n]])
                takers[index if 0 <= index < len(step.branches) else len(step.branches) - 1] += [n]
            for index, own in takers.items():
                results = self._run_block(
                    step.branches[index], [], values, _Active(own, active.launch)
                )
                _keep(outputs, results, own)
            return outputs
        for n in active.partitions:
            made = self.parts[n].run_alone(step, [tensor[n] for tensor in inputs], active.launch)
            for output, buffer in zip(outputs, made, strict=True):
                output[n] = buffer
        return outputs

    def _loop(
        self, step: While, carried: list[Shards], values: dict[int, Shards], active: _Active
    ) -> list[Shards]:
        if not isinstance(step.condition, Block):
            for _ in range(step.trips):
                carried = self._run_block(step.body, carried, values, active)
            return carried
        outputs: list[Shards] = [{} for _ in step.outputs]
        while True:
            [flags] = self._run_block(step.condition, [*carried], values, active)
            going = [n for n in active.partitions if self.parts[n].scalar([flags[n]])]
            _keep(outputs, carried, [n for n in active.partitions if n not in going])
            if not going:
                return outputs
            active = replace(active, partitions=going)
            carried = self._run_block(step.body, carried, values, active)

    def _allocate(self, name: int, partitions: Sequence[int]) -> Shards:
        """At one address on all their chips."""
        tensor, chips = self.model.tensors[name], [self.chips[n] for n in partitions]
        made = self.mesh.allocate(chips, layout.page_count(tensor), layout.page_bytes(tensor))
        return {n: made[self.chips[n]] for n in partitions}

    def _starter(self, launch: LaunchFunction | None) -> _Start:
        return (
            self.mesh.launch if launch is None else partial(cast(_Recorder, launch).mesh, self.mesh)
        )

    def _exchange(self, step: Collective, source: Shards, active: _Active) -> Shards:
        program, tensor = self._programs[step.program], self.model.tensors[step.outputs[0]]
        named = program.chips[0].program if program.chips else Program(program.name, ())
        with launching(named):
            _check_groups(step.groups, active.partitions)
            made = self._allocate(step.outputs[0], active.partitions)
        buffers = {self.chips[n]: (source[n], made[n]) for n in made}
        ends = [(self.parts[n], source[n], made[n]) for n in made]
        with L1_LOCK:
            pass_on(tensor, ends, partial(self.mesh.launch, program, buffers))
        if step.overlaps:
            active.waiting.append(_Transfer(program, buffers))
        else:
            with launching(named, step.origins), L1_LOCK:
                self._starter(active.launch)(program, buffers, {})
        return made

    def _launch_together(
        self, step: Launch, inputs: list[Shards], active: _Active, start: _Start
    ) -> list[Shards]:
        """On all chips at once: beside a collective, or with the stage that joins a pipeline's."""
        with launching(self.model.programs[step.program], step.origins):
            if step.mesh_program is not None:
                _check_groups([range(len(self.parts))], active.partitions)
            made = {name: self._allocate(name, active.partitions) for name in step.received}
            calls = {
                n: self.parts[n].call(step, [x[n] for x in inputs], {k: made[k][n] for k in made})
                for n in active.partitions
            }
            beside = {self.chips[n]: Beside(c.program, c.buffers, c.args) for n, c in calls.items()}
            if step.mesh_program is None:
                transfer = active.waiting.pop()
            else:
                buffers = {chip: each.buffers for chip, each in beside.items()}
                transfer = _Transfer(self._programs[step.mesh_program], buffers)
            with L1_LOCK:
                watch(
                    step,
                    [(self.parts[n], call) for n, call in calls.items()],
                    partial(start, *transfer, beside),
                    partial(self.mesh.launch, *transfer, beside, keep_nans=True),
                )
        outputs = zip(*(call.outputs(step) for call in calls.values()), strict=True)
        return [dict(zip(calls, each, strict=True)) for each in outputs]

    def launch_alone(
        self, step: Launch, timing_only: bool, beside: Sequence[_Transfer] = ()
    ) -> MeshReport:
        """Launch on zeros one step that joins the chips."""
        reports: list[MeshReport] = []

        def start(*given: Any) -> None:
            reports.append(self.mesh.launch(*given, timing_only=timing_only))

        with self._holding_l1():
            parts = list(enumerate(self.parts))
            inputs = [{n: part.zeros(name) for n, part in parts} for name in step.inputs]
            self._launch_together(step, inputs, _Active(range(len(parts)), None, [*beside]), start)
        return reports[0]

    def exchange_alone(self, step: Collective, launch: Launch | None = None) -> MeshReport:
        """Launch one collective on zeros, with the `launch` that it overlaps."""
        made = self._allocate(step.outputs[0], range(len(self.parts)))
        buffers = {self.chips[n]: (self.parts[n].zeros(step.inputs[0]), made[n]) for n in made}
        transfer = _Transfer(self._programs[step.program], buffers)
        if launch is None:
            return self.mesh.launch(*transfer)
        timing_only = not any("i" in self.model.tensors[n].dtype for n in launch.outputs)
        return self.launch_alone(launch, timing_only, [transfer])


def _keep(outputs: Sequence[Shards], tensors: Sequence[Shards], partitions: Sequence[int]) -> None:
    for output, tensor in zip(outputs, tensors, strict=True):
        output.update((n, tensor[n]) for n in partitions)


def _check_groups(groups: Iterable[Sequence[int]], partitions: Sequence[int]) -> None:
    for group in groups:
        there, missing = [n for n in group if n in partitions], set(group).difference(partitions)
        if there and missing:
            raise InvalidInputError(
                f"partition {there[0]} would wait forever for partition {min(missing)}, which has "
                "taken another branch or left the loop: all of a group must reach its collective"
            )


def parts_of(launcher: WatchfulLauncher | MeshLauncher) -> list[WatchfulLauncher]:
    return launcher.parts if isinstance(launcher, MeshLauncher) else [launcher]


def launcher_for(
    model: Model, host: Mapping[str, HostFunction] | None = None, chip: int = 0
) -> WatchfulLauncher | MeshLauncher:
    """The model on the simulated system of its target. One for a single chip goes on `chip`."""
    if model.mesh:
        return MeshLauncher(model, host)
    return WatchfulLauncher(model, mesh_for(SYSTEMS[model.options.target]).chips[chip], host)
