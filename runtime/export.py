"""Writes a model as a folder that runs on Tenstorrent's own stack, with no ttc installed."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

from ttc.hardware import paging
from ttc.hardware.cards import GLOBAL_SEMAPHORE_BYTES
from ttc.hardware.systems import SYSTEMS
from ttc.runtime import files
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.format import archive
from ttc.runtime.model import Model

# The launcher that drives the simulator drives the card too, so these modules go along.
_PACKAGE = "ttc_runtime"
_MODULES = (
    "array_files",
    "blocks",
    "errors",
    "exported",
    "files",
    "format/__init__",
    "format/archive",
    "format/v1",
    "format/validate",
    "launcher",
    "layout",
    "locks",
    "lockstep",
    "model",
    "naming",
    "program",
    "recipes",
    "shards",
    "specs",
    "trace",
    "ttnn_device",
    "ttnn_mesh",
    "version",
)
_RUN = f'''\
"""Runs this folder's model on a Tenstorrent card, or on ttsim. It needs ttnn and NumPy.

    python run.py --inputs in.npz --outputs out.npz
"""

from pathlib import Path

from {_PACKAGE}.exported import main

if __name__ == "__main__":
    main(Path(__file__).resolve().parent)
'''


def export(model: Model, folder: Path) -> None:
    """`folder` must be new, empty or an earlier export, whose own files are then replaced."""
    members = _members(model)
    staging = folder / files.partial_name()
    is_new = not folder.exists()
    try:
        present = set() if is_new else {entry.name for entry in folder.iterdir()}
        left_by_a_kill = set(filter(files.PARTIAL.fullmatch, present))
        if present - left_by_a_kill and _PACKAGE not in present:
            raise InvalidInputError(f"{folder}: not empty, and not an earlier export")
        for name in left_by_a_kill:
            shutil.rmtree(folder / name, ignore_errors=True)
        for name in ("kernels", "constants", f"{_PACKAGE}/format"):
            (staging / name).mkdir(parents=True)
        for name, data in members.items():
            (staging / name).write_bytes(data)
        # Until the new manifest is there, a mix of two exports cannot be run.
        (folder / archive.MANIFEST).unlink(missing_ok=True)
        first_and_last = {_PACKAGE: -1, archive.MANIFEST: 1}
        for entry in sorted(staging.iterdir(), key=lambda entry: first_and_last.get(entry.name, 0)):
            if entry.is_dir():
                shutil.rmtree(folder / entry.name, ignore_errors=True)
            entry.replace(folder / entry.name)
    except OSError as error:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise InvalidInputError(f"{folder}: cannot write: {error.strerror}") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _members(model: Model) -> archive.Members:
    members = archive.to_members(replace(model, weights=()))
    members = {name: data for name, data in members.items() if not name.endswith(".elf")}
    manifest = json.loads(bytes(members[archive.MANIFEST]))
    system = SYSTEMS[model.options.target]
    manifest = {"arch": system.card.arch, **manifest}
    if model.mesh:
        manifest["mesh"] = {
            "shape": system.shape,
            "fabric": "FABRIC_1D_RING" if system.has_rings else "FABRIC_1D",
            "semaphore_bytes": GLOBAL_SEMAPHORE_BYTES,
        }
    members[archive.MANIFEST] = json.dumps(manifest).encode()
    members["run.py"] = _RUN.encode()
    members[f"{_PACKAGE}/__init__.py"] = b""
    paths = {module: Path(__file__).parent / f"{module}.py" for module in _MODULES}
    for module, path in (paths | {"paging": Path(paging.__file__)}).items():
        members[f"{_PACKAGE}/{module}.py"] = re.sub(
            rb"from ttc\.(runtime|hardware)", f"from {_PACKAGE}".encode(), path.read_bytes()
        )
    return members
