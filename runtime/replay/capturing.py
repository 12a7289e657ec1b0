"""Starts `recorder.py` in TT-NN's interpreter, and makes a capture of what it leaves."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ttc.hardware.cards import CARDS
from ttc.hardware.systems import SINGLE_CHIPS
from ttc.runtime import cache, files
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.replay import capture

_HERE = Path(__file__).parent
# The functions of Metalium that hooks.c stands in for.
_SYMBOLS = {
    "ENQUEUE": "_ZN2tt8tt_metal11distributed19EnqueueMeshWorkload"
    "ERNS1_16MeshCommandQueueERNS1_12MeshWorkloadEb",
    "WRITE_CORE": "_ZNK2tt7Cluster10write_coreEPKvjNS_8cxy_pairEmSt8optionalINS_3umd10IoOrderingEE",
    "NEW_TENSOR": "_ZN2tt8tt_metal10MeshTensorC1ESt10shared_ptrINS0_11distributed10MeshBuffer"
    "EENS0_10TensorSpecENS0_14TensorTopologyE",
    "RUN_COMPILER": "_ZN2tt9jit_build5utils12exec_commandERKSt6vectorINSt7__cxx1112basic_string"
    "IcSt11char_traitsIcESaIcEEESaIS8_EERKS8_SE_",
}


def record(
    python: str, command: Sequence[str], folder: Path, with_data: bool = True, target: str = "p150"
) -> capture.Capture:
    """Run the script and arguments of `command`. `folder` changes only if all goes well."""
    interpreter = _interpreter(python)
    if not os.path.isfile(command[0]):
        raise InvalidInputError(f"{command[0]}: there is no such script")
    folder = folder.resolve()
    _check_replaceable(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial, old = (folder.with_name(files.partial_name()) for _ in range(2))
    try:
        (partial / "data").mkdir(parents=True)
        with tempfile.TemporaryDirectory(prefix="ttc-") as scratch, cache.metalium() as builds:
            found = _run(interpreter, command, partial, Path(scratch), builds, with_data, target)
        if not found["launches"]:
            raise InvalidInputError(f"{command[0]} launched no program")
        found |= {"target": _target(found.pop("chip")), "with_data": with_data}
        manifest = {"format": capture.FORMAT, "version": capture.VERSION, "capture": found}
        (partial / capture.MANIFEST).write_text(json.dumps(manifest, separators=(",", ":")))
        made = capture.load(partial)
        _check_replaceable(folder)
        if folder.exists():
            folder.rename(old)
        partial.rename(folder)
    except OSError as error:
        raise InvalidInputError(f"{folder}: cannot write: {error.strerror}") from None
    finally:
        # The earlier capture is removed only once the new one stands in its place.
        if old.exists() and not folder.exists():
            old.rename(folder)
        for left in (partial, old):
            shutil.rmtree(left, ignore_errors=True)
    return made


def _interpreter(python: str) -> list[str]:
    try:
        name, *flags = [python] if os.path.isfile(python) else shlex.split(python)
    except ValueError:
        name, flags = python, []
    found = shutil.which(name)
    if found is None:
        raise InvalidInputError(f"--python: {python!r} is not a program")
    return [found, *flags]


def _check_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    names = set(os.listdir(folder)) if folder.is_dir() else None
    if names not in (set(), {capture.MANIFEST, "data"}):
        raise InvalidInputError(f"{folder}: it exists and is not a capture, so it is left alone")


def _build_hooks(path: Path) -> None:
    defines = [f"-D{name}={symbol}" for name, symbol in _SYMBOLS.items()]
    compiler = shutil.which("cc")
    if compiler is None:
        raise UnsupportedError("a capture needs the host's C compiler, cc")
    flags = ["-shared", "-fPIC", "-fexceptions", *defines, "-o", str(path)]
    done = subprocess.run([compiler, *flags, _HERE / "hooks.c", "-ldl"], capture_output=True)
    if done.returncode:
        raise UnsupportedError(f"{compiler} fails:\n{done.stderr.decode(errors='replace')}")


def _run(
    interpreter: list[str],
    command: Sequence[str],
    folder: Path,
    scratch: Path,
    builds: Path,
    with_data: bool,
    target: str,
) -> dict[str, Any]:
    _build_hooks(scratch / "hooks.so")
    settings = {
        "folder": str(folder),
        "scratch": str(scratch),
        "hooks": str(scratch / "hooks.so"),
        "cache": str(builds),
        "with_data": with_data,
        "arch": CARDS[target].arch,
        "grids": {card.arch: card.grid for card in SINGLE_CHIPS},
    }
    (scratch / "settings.json").write_text(json.dumps(settings))
    # A copy, since the modules beside the original would hide the script's own.
    recorder = shutil.copy(_HERE / "recorder.py", scratch)
    status = subprocess.call([*interpreter, recorder, scratch / "settings.json", *command])
    if (scratch / "errno").exists():
        raise OSError(number := int((scratch / "errno").read_text()), os.strerror(number))
    if (scratch / "error").exists():
        raise UnsupportedError((scratch / "error").read_text("utf-8"))
    if status or not (scratch / "record.json").exists():
        ending = f"died of signal {-status}" if status < 0 else f"ended with status {status}"
        raise InvalidInputError(f"{command[0]} {ending}, so nothing was captured")
    found: dict[str, Any] = json.loads((scratch / "record.json").read_text())
    return found


def _target(chip: dict[str, Any]) -> str:
    arch, grid, banks = chip["arch"], tuple(chip["grid"]), chip["dram_banks"]
    for card in SINGLE_CHIPS:
        if (card.arch, card.grid, card.dram_banks) == (arch, grid, banks):
            return card.name
    raise UnsupportedError(
        f"ttc simulates no {arch} card with {grid[0]} x {grid[1]} workers and {banks} DRAM banks"
    )
