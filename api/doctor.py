"""What `ttc doctor` reports: the installation, and whether it can compile and run."""

import os
import platform
import re
import subprocess
from collections.abc import Iterator
from importlib import metadata

import ttc
from ttc.runtime import cache
from ttc.runtime.reports.units import size_text

_SAMPLE = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.add %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""
_EXTRAS = "torch", "onnx", "zoo"
_TTNN = "0.81.1"


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _packages(extra: str | None) -> Iterator[tuple[str, str | None]]:
    """Those that ttc requires, with their installed versions."""
    for requirement in metadata.requires("ttc") or ():
        marker = re.search(r"""extra == ['"](\w+)""", requirement)
        if (marker and marker[1]) == extra:
            name = re.split(r"[^\w.-]", requirement)[0]
            yield name, _version(name)


def _listed(extra: str | None) -> str:
    found = dict(_packages(extra))
    text = ", ".join(f"{name} {version or 'is missing'}" for name, version in found.items())
    install = f"; in a checkout, pip install '.{f'[{extra}]' if extra else ''}'"
    return text + install if None in found.values() else text


def _cache() -> str:
    folder = cache.directory()
    nearest = next(
        each for each in (folder.absolute(), *folder.absolute().parents) if each.exists()
    )
    is_usable = nearest.is_dir() and os.access(nearest, os.W_OK)
    return f"{folder}, {size_text(cache.size_of(folder))}" + (
        "" if is_usable else "; cannot be written: set TTC_CACHE_DIR"
    )


def _vendor() -> str:
    python, version = os.environ.get("TTNN_PYTHON"), _version("ttnn")
    if python:
        code = "import importlib.metadata as m; print(m.version('ttnn'))"
        try:
            done = subprocess.run([python, "-c", code], capture_output=True, text=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"TTNN_PYTHON does not run: {error}"
        version = done.stdout.strip().rpartition("\n")[2] if done.returncode == 0 else None
    if version is None:
        return (
            f"no ttnn in {python or 'this Python'}; only running an export and ttc capture need it"
        )
    other = "" if version == _TTNN else f"; ttc's kernels are written for {_TTNN}"
    return f"ttnn {version} in {python or 'this Python'}{other}"


def findings() -> Iterator[tuple[str, str]]:
    """The last raises a `ttc.Error` if a program does not compile and run."""
    yield "ttc", f"{ttc.__version__}, Python {platform.python_version()}, {platform.platform()}"
    yield "packages", _listed(None)
    yield from ((f"extra {name}", _listed(name)) for name in _EXTRAS)
    yield "cache", _cache()
    yield "vendor's stack", _vendor()
    import numpy as np

    [result] = ttc.compile(_SAMPLE).run(np.arange(4, dtype=np.float32))
    if result.tolist() != [0, 2, 4, 6]:
        raise ttc.InternalError(f"a sum on the simulated card gave {result}")
    yield "simulator", "a program compiles, and gives the right result"
