"""A bounded store of bytes on disk. If it is missing, damaged or read-only, it only misses."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_SHARDS = 256
_LIMIT_BYTES = 512 * 2**20
_DIGEST_BYTES = 32


def directory() -> Path:
    if chosen := os.environ.get("TTC_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "ttc"


def key_of(*parts: str | bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()


def _path(key: str) -> Path:
    return directory() / key[:2] / key


def _seal(key: str, value: bytes) -> bytes:
    return hashlib.sha256(key.encode() + value).digest()


def get(key: str) -> bytes | None:
    path = _path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    value = stored[_DIGEST_BYTES:]
    if stored[:_DIGEST_BYTES] != _seal(key, value):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return value


def put(key: str, value: bytes) -> None:
    """`key` comes from `key_of`."""
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        _trim(path.parent, _LIMIT_BYTES // _SHARDS - len(value))
        handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=key)
        with os.fdopen(handle, "wb") as file:
            file.write(_seal(key, value) + value)
        os.replace(temporary, path)


def _trim(shard: Path, room: int) -> None:
    """Drop the least recently used entries. Each shard has a share, so no write scans all."""
    entries = [
        (entry.stat(), entry.path)
        for entry in os.scandir(shard)
        if entry.name.startswith(shard.name) and len(entry.name) >= 2 * _DIGEST_BYTES
    ]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        room -= status.st_size
        if room < 0:
            os.unlink(path)
