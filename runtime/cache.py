"""A bounded store of bytes on disk. If it is missing, damaged or read-only, it only misses."""

import contextlib
import hashlib
import os
import re
import secrets
from pathlib import Path

from ttc.runtime.version import __version__

# Small entries are spread over 256 folders with a share each, so that no write scans them all.
# Large ones are few, and share one folder. Together that is 512 MiB.
_SHARD_BYTES = 1 << 20
_LARGE_FOLDER_BYTES = 256 << 20
_SMALL_ENTRY_BYTES = _SHARD_BYTES // 8
_LARGE_ENTRY_BYTES = _LARGE_FOLDER_BYTES // 8
_DIGEST_BYTES = 32
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")


def directory() -> Path:
    if chosen := os.environ.get("TTC_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "ttc"


def key_of(*parts: str | bytes) -> str:
    """No two releases of ttc share a key."""
    digest = hashlib.sha256()
    for part in (__version__, *parts):
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()


def _path(key: str, is_large: bool) -> Path:
    return directory() / ("large" if is_large else key[:2]) / key


def _seal(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + value).digest()


def get(key: str) -> bytes | None:
    for path in (_path(key, False), _path(key, True)):
        try:
            with path.open("rb") as file:
                seal, value = file.read(_DIGEST_BYTES), file.read()
        except OSError:
            continue
        if seal == _seal(key, value):
            with contextlib.suppress(OSError):
                os.utime(path)
            return value
    return None


def put(key: str, value: bytes) -> None:
    """`key` comes from `key_of`. A value that would push much else out is not kept."""
    size = _DIGEST_BYTES + len(value)
    if size > _LARGE_ENTRY_BYTES:
        return
    is_large = size > _SMALL_ENTRY_BYTES
    path = _path(key, is_large)
    partial = path.with_name(f"{key}.{secrets.token_hex(8)}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        _trim(path.parent, (_LARGE_FOLDER_BYTES if is_large else _SHARD_BYTES) - size)
        try:
            partial.write_bytes(_seal(key, value) + value)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _trim(folder: Path, room: int) -> None:
    """Drop the least recently used entries, and what killed writers left, down to `room` bytes."""
    entries = []
    for entry in os.scandir(folder):
        if _OWN_NAME.fullmatch(entry.name):
            with contextlib.suppress(FileNotFoundError):  # Another process was quicker.
                entries.append((entry.stat(), Path(entry)))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
