"""Runs a model for several chips on a mesh whose tensors have one address on all, as TT-NN's do."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from ttc.runtime import layout, shards
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.launcher import Call, Launcher, LaunchFunction
from ttc.runtime.layout import Array
from ttc.runtime.model import Collective, Launch
from ttc.runtime.program import Beside, Buffer, MeshProgram, Pages
from ttc.runtime.trace import TracedLauncher, TracingDevice


class MeshDevice(TracingDevice, Protocol):
    """Its buffers and its launches are on all the model's chips, and `upload` gives all the same.

    Shards are in the order of the partitions.
    """

    def upload_shards(self, data: Sequence[Pages]) -> Buffer: ...

    def write_shards(self, buffer: Buffer, data: Sequence[Pages]) -> None: ...

    def download_shards(self, buffer: Buffer) -> list[Pages]: ...

    def launch_mesh(
        self, program: MeshProgram, buffers: Sequence[Buffer], beside: Beside | None = None
    ) -> object: ...


class LockstepLauncher(Launcher):
    """The partitions must agree at every branch."""

    device: MeshDevice
    _waiting: tuple[MeshProgram, list[Buffer]] | None = None
    """A collective that starts with the next launch."""

    def _upload_constant(self, name: int) -> Buffer:
        partitions = range(self.model.chips)
        return self.device.upload_shards([shards.constant(self.model, name, n) for n in partitions])

    def _run_stored(self, parts: Iterable[Array], launch: LaunchFunction | None) -> Iterator[Array]:
        buffers = list(map(self.device.upload_shards, self._split(parts)))
        return iter(self._read_results(self.execute(buffers, launch)))

    def _split(self, parts: Iterable[Array]) -> Iterator[list[Pages]]:
        model = self.model
        given = zip(model.main.arguments, shards.stored(model.arguments), parts, strict=True)
        for name, (cut, _), array in given:
            yield [layout.to_pages(model.tensors[name], x) for x in shards.split(cut, array)]

    def _read_results(self, buffers: list[Buffer]) -> list[Array]:
        model, joined = self.model, []
        results = zip(model.main.results, shards.stored(model.results), buffers, strict=True)
        for name, whole, buffer in results:
            pages, tensor = self.device.download_shards(buffer), model.tensors[name]
            joined.append(shards.join(*whole, [layout.from_pages(tensor, own) for own in pages]))
        return joined

    def scalar(self, buffers: list[Buffer]) -> int:
        shown = self.device.download_shards(buffers[0])
        first, *others = {int(pages.view("int32")[0, 0]) for pages in shown}
        if others:
            raise UnsupportedError(
                f"{self.model.name}: the chips disagree about a branch or a loop, "
                "which only the simulator can follow"
            )
        return first

    def _exchange(self, step: Collective, source: Buffer) -> Buffer:
        assert self.model.mesh is not None
        output = self._allocate(step.outputs[0])
        collective = self.model.mesh.programs[step.program], [source, output]
        if step.overlaps:
            self._waiting = collective
        else:
            self.device.launch_mesh(*collective)
        return output

    def _start(self, step: Launch, call: Call, launch: LaunchFunction | None) -> None:
        waiting, self._waiting = self._waiting, None
        if step.mesh_program is not None:
            assert self.model.mesh is not None
            waiting = self.model.mesh.programs[step.mesh_program], call.buffers
        if waiting is None:
            super()._start(step, call, launch)
        else:
            self.device.launch_mesh(*waiting, Beside(call.program, call.buffers, call.args))


class TracedLockstepLauncher(TracedLauncher, LockstepLauncher):
    device: MeshDevice

    def _write_arguments(self, buffers: list[Buffer], parts: Iterable[Array]) -> None:
        for buffer, pages in zip(buffers, self._split(parts), strict=True):
            self.device.write_shards(buffer, pages)

    def _read_results(self, buffers: list[Buffer]) -> list[Array]:
        return LockstepLauncher._read_results(self, buffers)
