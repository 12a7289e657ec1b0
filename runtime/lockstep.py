"""Runs a model for several chips on a mesh whose tensors have one address on all, as TT-NN's do."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from ttc.runtime import layout, shards
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.launcher import Launcher, LaunchFunction
from ttc.runtime.layout import Array
from ttc.runtime.model import Collective
from ttc.runtime.program import Buffer, Device, MeshProgram, Pages


class MeshDevice(Device, Protocol):
    """Its buffers and its launches are on all chips, and `upload` gives all the same."""

    def upload_shards(self, data: Sequence[Pages]) -> Buffer:
        """The pages of each chip."""

    def download_shards(self, buffer: Buffer) -> list[Pages]: ...

    def launch_mesh(self, program: MeshProgram, buffers: Sequence[Buffer]) -> object: ...


class LockstepLauncher(Launcher):
    """The model must span all of the mesh, and its partitions must agree at every branch."""

    device: MeshDevice

    @property
    def _chips(self) -> tuple[int, ...]:
        assert self.model.mesh is not None
        return self.model.mesh.chips

    def _scatter(self, by_partition: Sequence[Pages]) -> Buffer:
        order = sorted(range(len(by_partition)), key=self._chips.__getitem__)
        return self.device.upload_shards([by_partition[n] for n in order])

    def _upload_constant(self, name: int) -> Buffer:
        partitions = range(len(self._chips))
        return self._scatter([shards.constant(self.model, name, n) for n in partitions])

    def _run_stored(self, parts: Iterable[Array], launch: LaunchFunction | None) -> Iterator[Array]:
        model, main = self.model, self.model.main
        given = zip(main.arguments, shards.stored(model.arguments), parts, strict=True)
        buffers = [
            self._scatter(
                [layout.to_pages(model.tensors[name], x) for x in shards.split(cut, array)]
            )
            for name, (cut, _), array in given
        ]
        results = self.execute(buffers, launch)
        for name, whole, buffer in zip(
            main.results, shards.stored(model.results), results, strict=True
        ):
            pages, tensor = self.device.download_shards(buffer), model.tensors[name]
            yield shards.join(*whole, [layout.from_pages(tensor, pages[c]) for c in self._chips])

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
        self.device.launch_mesh(self.model.mesh.programs[step.program], [source, output])
        return output
