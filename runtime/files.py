"""What holds for files of every format: writes are whole or not at all, and damage is named."""

import os
import re
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ttc.runtime.errors import InvalidInputError

DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OverflowError, ValueError)
"""What `zipfile` raises on a damaged file."""
PARTIAL = re.compile(r"\.[0-9a-f]{16}\.partial")
_LFS_POINTER = b"version https://git-lfs"


def refuse_pointer(path: Path) -> None:
    """A clone without Git LFS has a few lines of text in place of each large file."""
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise InvalidInputError(f"{path}: only a pointer of Git LFS: run git lfs pull")


def partial_name() -> str:
    """For what is still being written."""
    return f".{secrets.token_hex(8)}.partial"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:  # A device or a pipe must not be replaced.
                yield file
            return
        target = Path(os.path.realpath(path))
        partial = target.with_name(partial_name())
        try:
            with partial.open("xb") as file:
                if target.exists():
                    with suppress(OSError):  # Some file systems have no modes.
                        shutil.copymode(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInputError(f"{path}: cannot write: {error.strerror or error}") from None
