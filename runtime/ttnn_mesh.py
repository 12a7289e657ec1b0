"""Several chips behind TT-NN's mesh API. A tensor has one address on all of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import ttnn

from ttc.runtime.errors import UnsupportedError
from ttc.runtime.program import Beside, Buffer, ChipProgram, MeshProgram, Pages, Program
from ttc.runtime.ttnn_device import TtnnDevice, as_fault, cache_key, describe, on_host


class MeshNeeds(NamedTuple):
    """What an export's manifest says of its system."""

    shape: Sequence[int]
    fabric: str
    """The name of a `ttnn.FabricConfig`."""
    semaphore_bytes: int


def open_mesh(needs: MeshNeeds) -> Any:
    ttnn.set_fabric_config(getattr(ttnn.FabricConfig, needs.fabric))
    return ttnn.open_mesh_device(ttnn.MeshShape(*needs.shape))


class TtnnMesh(TtnnDevice):
    def __init__(
        self,
        mesh: Any,
        arch: str,
        needs: MeshNeeds,
        chips: Sequence[int],
        programs: Sequence[Program],
        collectives: Sequence[MeshProgram],
    ) -> None:
        """`chips` are those of the partitions, and may be only some of the mesh's."""
        parts = [each.program for collective in collectives for each in collective.chips]
        super().__init__(mesh, arch, [*programs, *parts])
        (rows, columns), found = needs.shape, " x ".join(map(str, mesh.shape))
        if found != f"{rows} x {columns}":
            raise UnsupportedError(
                f"the model is for a mesh of {rows} x {columns} chips, but the device is {found}"
            )
        if collectives and (fabric := ttnn.get_fabric_config().name) != needs.fabric:
            raise UnsupportedError(
                f"the model needs the fabric {needs.fabric}, but the mesh was opened with {fabric}"
            )
        self._chips = chips
        self._places = [ttnn.MeshCoordinate(*divmod(n, columns)) for n in range(rows * columns)]
        self._keys |= {id(part): cache_key(part) for each in collectives for part in each.chips}
        size = mesh.compute_with_storage_grid_size()
        self._semaphores = self.allocate_l1((size.x, size.y), needs.semaphore_bytes)
        zeros = np.zeros((size.x * size.y, needs.semaphore_bytes // 4), np.uint32)
        self.write(self._semaphores, zeros)
        # No chip may signal another before that one's semaphores are zero.
        ttnn.synchronize_device(mesh)

    def _on_host(self, data: Sequence[Pages]) -> Any:
        by_chip = dict(zip(self._chips, data, strict=True))
        shards = [on_host(by_chip.get(chip, data[0])) for chip in range(len(self._places))]
        return ttnn.from_host_shards(shards, self._device.shape)

    def upload(self, data: Pages) -> Buffer:
        return self.upload_shards([data] * len(self._chips))

    def upload_shards(self, data: Sequence[Pages]) -> Buffer:
        with as_fault():
            buffer: Buffer = self._on_host(data).to(self._device)
        return buffer

    def write(self, buffer: Buffer, data: Pages) -> None:
        self.write_shards(buffer, [data] * len(self._chips))

    def write_shards(self, buffer: Buffer, data: Sequence[Pages]) -> None:
        ttnn.copy_host_to_device_tensor(self._on_host(data), buffer)

    def download(self, buffer: Buffer) -> Pages:
        return self.download_shards(buffer)[0]

    def download_shards(self, buffer: Any) -> list[Pages]:
        shards = ttnn.get_device_tensors(buffer.cpu())
        return [np.array(shards[chip].to_numpy(), np.uint32) for chip in self._chips]

    def launch(self, program: Program, buffers: Sequence[Buffer], args: Sequence[int]) -> None:
        if len(self._chips) == len(self._places):
            return super().launch(program, buffers, args)
        descriptor = self._descriptor(program, args)
        return self._launch_each(dict.fromkeys(self._chips, descriptor), buffers)

    def launch_mesh(
        self, program: MeshProgram, buffers: Sequence[Buffer], beside: Beside | None = None
    ) -> None:
        scratch = self.allocate(*program.scratch) if program.scratch else None
        shared = [self._semaphores.buffer_address(), scratch.buffer_address() if scratch else 0]
        descriptors = {}
        for part in program.among(self._chips, self._chips if beside else ()):
            args = part.program.launch_args(buffers, self.noc_coordinates) + shared
            lists = [args] * len(part.program.kernels)
            # A chip that has no part in the collective has no key for one.
            key = self._keys.get(id(part), 0)
            if beside and part.chip in self._chips:
                part, key = part.after(beside.program), key ^ self._keys[id(beside.program)]
                lists = [list(beside.args)] * len(beside.program.kernels) + lists
            descriptors[part.chip] = self._connected(part, describe(part.program, lists, key))
        self._launch_each(descriptors, buffers)

    def _connected(self, part: ChipProgram, descriptor: Any) -> Any:
        """Which Ethernet channel leads to a neighbour depends on the machine."""
        for each in part.connections:
            ends = (self._places[chip] for chip in (part.chip, each.neighbour))
            with as_fault():
                nodes, core = map(self._device.get_fabric_node_id, ends), ttnn.CoreCoord(*each.core)
                words = ttnn.setup_fabric_connection(*nodes, each.link, descriptor, core)
            descriptor.kernels[each.kernel].runtime_args[core.x][core.y].extend(words)
        return descriptor

    def _launch_each(self, descriptors: dict[int, Any], buffers: Sequence[Buffer]) -> None:
        whole = ttnn.MeshProgramDescriptor()
        for chip, descriptor in descriptors.items():
            whole[ttnn.MeshCoordinateRange(self._places[chip], self._places[chip])] = descriptor
        self._run(whole, buffers)
