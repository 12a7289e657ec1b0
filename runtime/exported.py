"""The command line of an export's `run.py`."""

import argparse
import json
import sys
import warnings
from pathlib import Path
from typing import Any

from ttc.runtime import array_files, naming, specs
from ttc.runtime.errors import Error, InvalidInputError, UnsupportedError
from ttc.runtime.format import archive
from ttc.runtime.launcher import Launcher
from ttc.runtime.lockstep import LockstepLauncher, TracedLockstepLauncher
from ttc.runtime.model import Model
from ttc.runtime.trace import TracedLauncher


def read(folder: Path) -> Model:
    def member(name: str) -> bytes:
        # TT-NN builds the kernels itself, and nothing here reads the module.
        if name.endswith((".elf", ".mlirbc")):
            return b""
        try:
            return (folder / name).read_bytes()
        except OSError as error:
            raise InvalidInputError(f"cannot read {name}: {error.strerror}") from None

    return archive.from_members(member, str(folder))


def open_device(folder: Path, device_id: int = 0) -> Any:
    """The card that the export in `folder` needs, or its mesh with the fabric running."""
    try:
        import ttnn

        from ttc.runtime.ttnn_mesh import MeshNeeds, open_mesh

        needs = _manifest(folder).get("mesh")
        return open_mesh(MeshNeeds(**needs)) if needs else ttnn.open_device(device_id=device_id)
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("backtrace:")[0].strip()
        raise UnsupportedError(f"cannot open a card through TT-NN: {cause}") from None


def _manifest(folder: Path) -> Any:
    return json.loads((folder / archive.MANIFEST).read_bytes())


def load(folder: Path, device: Any, *, trace: bool = True) -> Launcher:
    """The export in `folder` on an open TT-NN device, ready to `run` any number of times."""
    from ttc.runtime.ttnn_device import TtnnDevice
    from ttc.runtime.ttnn_mesh import MeshNeeds, TtnnMesh

    model, manifest = read(folder), _manifest(folder)
    arch, trace = manifest["arch"], trace and model.is_traceable
    if model.mesh is None:
        card = TtnnDevice(device, arch, model.programs)
        return TracedLauncher(model, card) if trace and card.can_trace else Launcher(model, card)
    needs = MeshNeeds(**manifest["mesh"])
    mesh = TtnnMesh(device, arch, needs, model.mesh.chips, model.programs, model.mesh.programs)
    return (TracedLockstepLauncher if trace and mesh.can_trace else LockstepLauncher)(model, mesh)


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description="Run a model compiled by ttc through TT-NN.")
    parser.add_argument(
        "--inputs", type=Path, action="append", default=[], help=".npz, .npy or .safetensors"
    )
    parser.add_argument("--outputs", type=Path, help="the .npz to write the results to")
    parser.add_argument("--seed", type=int, default=0, help="of random data, without --inputs")
    parser.add_argument("--device-id", type=int, default=0, help="of a model for one chip")
    args = parser.parse_args()
    warnings.showwarning = lambda message, *_, **__: print(f"note: {message}", file=sys.stderr)
    try:
        _run(folder, args)
    except Error as error:
        sys.exit(f"error: {error}")


def _run(folder: Path, args: argparse.Namespace) -> None:
    # Opening the device is slow, so bad input is found first.
    model = read(folder)
    arrays = array_files.arguments_from(args.inputs, model.arguments, args.seed)
    names = naming.given_names([spec.name for spec in specs.passed(model.results)])
    device = open_device(folder, args.device_id)
    import ttnn

    try:
        outputs = load(folder, device, trace=False).run(arrays)
    finally:
        ttnn.close_device(device)
    if args.outputs:
        array_files.write_arrays(args.outputs, outputs, names)
    for name, output in zip(names or range(len(outputs)), outputs, strict=True):
        print(f"result {name}: {output.dtype.name}{list(output.shape)}")
