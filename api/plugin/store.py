"""Compiled models on disk: the cache that processes share, and the folder of `TTC_SAVE_DIR`."""

import hashlib
import io
import itertools
import os
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cache as memoised
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from ttc.compiler.assignment import Assignment
from ttc.executable import compile_model
from ttc.runtime import cache
from ttc.runtime.errors import Error, InvalidInputError
from ttc.runtime.format import archive
from ttc.runtime.model import Model, Options

# A larger model is mostly constants, and would push everything else out of the cache.
_MAX_CACHED_BYTES = 8 << 20
_saved = itertools.count()


@memoised
def build_id() -> str:
    """Changes with the compiler, also where it is edited under one version number."""
    digest = hashlib.sha256(
        repr([version(name) for name in ("jaxlib", "xdsl", "ziglang")]).encode()
    )
    for package in ("compiler", "dialects", "hardware", "runtime"):
        spec = find_spec(f"ttc.{package}")
        assert spec is not None and spec.origin is not None
        for path in sorted(Path(spec.origin).parent.rglob("*")):
            if path.suffix in (".py", ".h"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def compile_or_reuse(artifact: bytes, options: Options, assignment: Assignment) -> Model:
    # A model for one chip runs on any.
    shared = assignment if len(assignment.chips) > 1 else None
    key = cache.key_of(build_id(), repr((options, shared)), artifact)
    if (data := cache.get(key)) is not None:
        with suppress(Error):
            # A file for one chip leaves out data_parallel, and the warning of it needs it.
            return replace(archive.read(io.BytesIO(data), key), options=options)
    from ttc.compiler.frontend.reader import Input

    # JAX has just written it, so no child process need try it first.
    model = compile_model(Input(artifact), options, stays_on_card=True, assignment=shared)
    if not model.has_host_steps and len(artifact) < _MAX_CACHED_BYTES:
        cache.put(key, archive.to_bytes(model))
    return model


def save_if_asked(model: Model) -> None:
    if not (folder := os.environ.get("TTC_SAVE_DIR")):
        return
    if model.has_host_steps:
        warnings.warn(f"{model.name} calls back into Python, so it is not saved", stacklevel=1)
        return
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(f"TTC_SAVE_DIR: cannot make {folder}: {error.strerror}") from None
    name = re.sub(r"[^A-Za-z0-9_-]", "_", model.name)[:80]
    archive.save(model, Path(folder, f"{next(_saved):04}_{name}.ttc"))
