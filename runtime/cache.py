"""A bounded store of bytes on disk. If it is missing, damaged or read-only, it only misses."""

import contextlib
import fcntl
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from stat import S_ISREG

from ttc.runtime.version import __version__

# Small entries are spread over 256 folders with a share each, so that no write scans them all.
# Large ones are few, and share one folder's room with Metalium. That is 512 MiB of the disk.
_SHARD_BYTES = 1 << 20
_LARGE_FOLDER_BYTES = 256 << 20
_METALIUM_BYTES = 192 << 20
_METALIUM_ENTRIES = "*/kernels/*/*", "*/pch/*", "*/firmware"
"""The folders that Metalium builds again if they are missing."""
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
        try:
            partial.write_bytes(_seal(key, value) + value)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _trim(path.parent)


def _statuses(path: Path) -> Iterator[os.stat_result]:
    for root, _, names in os.walk(path):
        for name in (".", *names):
            with contextlib.suppress(FileNotFoundError):  # Another process was quicker.
                yield os.lstat(os.path.join(root, name))


def _disk_bytes(status: os.stat_result) -> int:
    """Whole blocks, which for a kernel are a third more than its length."""
    return max(status.st_blocks * 512, status.st_size)


def size_of(folder: Path) -> int:
    return sum(map(_disk_bytes, _statuses(folder)))


def _trim(folder: Path) -> None:
    """Drop the least recently used entries, and what killed writers left, down to its share."""
    room = _SHARD_BYTES
    if folder.name == "large":
        room = _LARGE_FOLDER_BYTES - min(size_of(folder.with_name("metalium")), _METALIUM_BYTES)
    room -= _disk_bytes(folder.stat())
    entries = []
    for entry in os.scandir(folder):
        if _OWN_NAME.fullmatch(entry.name):
            with contextlib.suppress(FileNotFoundError):
                entries.append((entry.stat(), Path(entry)))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= _disk_bytes(status)
        if room < 0:
            path.unlink(missing_ok=True)


def _trim_metalium(folder: Path) -> None:
    def last_use(entry: Path) -> float:
        return max((each.st_atime for each in _statuses(entry) if S_ISREG(each.st_mode)), default=0)

    excess = size_of(folder) - _METALIUM_BYTES
    for entry in sorted((e for kind in _METALIUM_ENTRIES for e in folder.glob(kind)), key=last_use):
        if excess > 0:
            excess -= size_of(entry)
            shutil.rmtree(entry, ignore_errors=True)
    _trim(folder.with_name("large"))


@contextlib.contextmanager
def metalium() -> Iterator[Path]:
    """A folder for Metalium's own builds. The last process that uses it cuts it to its share."""
    folder = directory().absolute() / "metalium"
    with contextlib.ExitStack() as stack:
        lock = None
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((folder / "lock").open("a+"))
            fcntl.flock(lock, fcntl.LOCK_SH)
        try:
            yield folder
        finally:
            with contextlib.suppress(OSError):
                if lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _trim_metalium(folder)
