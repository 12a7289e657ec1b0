"""Runs code that was written for Tenstorrent's packages, with `ttnn` and `ttl` resolved to ttc's.

A command has `ttc script FILE`, pytest has `-p ttc.script`, a notebook has `%load_ext ttc.script`,
and any other program has `with ttc.script.resolved():`.
"""

import ast
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ttc.runtime.errors import Error, InvalidInputError, UnsupportedError

__all__ = ["resolved"]

_PACKAGES = {"ttnn": "ttc.nn", "ttl": "ttc.ttl"}
_MACHINERY = ("ttc", "runpy", "importlib", "contextlib", "jax", "ast")
_CREATING = ("from_torch", "from_numpy", "rand", "empty", "zeros", "ones", "full")
_FABRIC_PARAMS = ("fabric_", "reliability_mode")


class _MissingModuleError(UnsupportedError, ModuleNotFoundError):
    """Also an ImportError, so that a script can do without."""


def _is_resolved(name: str) -> bool:
    return name.partition(".")[0] in _PACKAGES


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not _is_resolved(name):
            return None
        package, dot, rest = name.partition(".")
        own = _PACKAGES[package] + dot + rest
        parent = sys.modules.get(own.rpartition(".")[0])
        if not (hasattr(parent, "__path__") and find_spec(own)):
            raise _MissingModuleError(f"the module {name} is not supported", name=name)
        return ModuleSpec(name, self, loader_state=own)

    def exec_module(self, module: ModuleType) -> None:
        """An import gives what is in `sys.modules` afterwards, so ours keeps its name and spec."""
        assert module.__spec__ is not None
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)


def _unload() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _is_resolved(name)}


@contextmanager
def resolved(strict: bool = True) -> Iterator[None]:
    """Meanwhile, `import ttnn` gives `ttc.nn`, and `import ttl` gives `ttc.ttl`.

    With `strict`, `ttc.nn` refuses what TT-NN refuses.
    """
    from ttc.nn import _strict

    finder, real = _Finder(), _unload()
    sys.meta_path.insert(0, finder)
    try:
        with _strict.mode(strict):
            yield
    finally:
        sys.meta_path.remove(finder)
        _unload()
        sys.modules.update(real)


def _implies_a_device(path: Path) -> bool:
    """Whether it imports `ttl` and names no device, as only TT-Lang's simulator allows."""
    nodes = list(ast.walk(ast.parse(path.read_bytes(), path)))
    fields = ("id", "attr", "arg", "name", "module")
    names = {str(getattr(node, field, "")).lower() for node in nodes for field in fields}
    return "ttl" in names and not any("device" in name for name in names)


@contextmanager
def _implied_device() -> Iterator[None]:
    """New tensors are on it, and are tiles unless the call says otherwise."""
    from ttc import nn
    from ttc.nn._calls import BEFORE, observing

    def complete(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if name in _CREATING:
            kwargs.setdefault("device", device)
            # That simulator's types are torch's own.
            if (dtype := str(kwargs.get("dtype"))).startswith("torch."):
                kwargs["dtype"] = getattr(nn, dtype.removeprefix("torch."))
            if not any(isinstance(each, nn.Layout) for each in args):
                kwargs.setdefault("layout", nn.TILE_LAYOUT)

    with nn.manage_device() as device, observing(BEFORE, complete):
        yield


def _users_frames(error: BaseException) -> traceback.StackSummary:
    return traceback.StackSummary.extract(
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _MACHINERY
    )


def run(path: Path, args: Sequence[str], strict: bool) -> None:
    """As `python path args` would. An error of ttc is raised with the script's line."""
    if not path.is_file():
        raise InvalidInputError(f"{path}: there is no such file")
    outside = sys.argv, list(sys.path)
    sys.argv = [str(path), *args]
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with resolved(strict), _implied_device() if _implies_a_device(path) else nullcontext():
            runpy.run_path(str(path.absolute()), run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise
    except Exception as error:
        frames = _users_frames(error)
        if isinstance(error, ImportError) and error.name in _PACKAGES.values():
            # Python has replaced the error of `from ttnn import missing` with its own.
            error = UnsupportedError(f"{error.msg.partition(' from ')[0]}: it is not supported")
        elif isinstance(error, _MissingModuleError):
            error = UnsupportedError(error.msg)
        if not isinstance(error, Error):
            shown = traceback.TracebackException.from_exception(error)
            shown.stack = frames
            sys.stderr.writelines(shown.format())
            raise SystemExit(1) from None
        if frames and "placed" not in vars(error):
            error.args = (f"{frames[-1].filename}:{frames[-1].lineno}: {error}",)
        raise error from None
    finally:
        sys.argv, sys.path[:] = outside


_lasting = ExitStack()


def load_ipython_extension(_: object) -> None:
    _lasting.enter_context(resolved())


def unload_ipython_extension(_: object) -> None:
    _lasting.close()


def pytest_load_initial_conftests(early_config: Any) -> None:
    """From before any conftest.py. The fixtures are those that tt-metal's own tests expect."""
    import pytest

    class Fixtures:
        @pytest.fixture
        def device(self, device_params: dict[str, Any]) -> Iterator[Any]:
            from ttc import nn

            opened = nn.open_device(**device_params)
            yield opened
            nn.close_device(opened)

        @pytest.fixture
        def mesh_device(self, request: Any, device_params: dict[str, Any]) -> Iterator[Any]:
            from ttc import nn

            shape = getattr(request, "param", None)
            shape = (1, shape) if isinstance(shape, int) else shape
            with nn.create_mesh_device(shape, **device_params) as opened:
                yield opened

        @pytest.fixture
        def device_params(self, request: Any) -> dict[str, Any]:
            """The arguments that open a device. The simulated fabric needs no setting up."""
            given = getattr(request, "param", {})
            return {key: x for key, x in given.items() if not key.startswith(_FABRIC_PARAMS)}

    stack = ExitStack()
    stack.enter_context(resolved())
    early_config.add_cleanup(stack.close)
    early_config.pluginmanager.register(Fixtures())
