import os
import subprocess
import sys

import pytest

from ttc.runtime import cache

KEY = cache.key_of("a")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TTC_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_each_release_has_its_own_keys(monkeypatch):
    monkeypatch.setattr(cache, "__version__", "99")
    assert cache.key_of("a") != KEY


@pytest.mark.parametrize(("name", "size", "kept"), [("00", 120_000, 8), ("large", 300_000, 3)])
def test_the_oldest_entries_go_and_other_files_stay(folder, monkeypatch, name, size, kept):
    monkeypatch.setattr(cache, "_LARGE_FOLDER_BYTES", 1 << 20)
    keys = ["00" + cache.key_of(str(number))[2:] for number in range(12)]
    (folder / name).mkdir()
    (folder / name / "notes.txt").write_text("mine")
    for number, key in enumerate(keys):
        cache.put(key, bytes(size))
        os.utime(folder / name / key, (number, number))
    assert [key for key in keys if cache.get(key)] == keys[-kept:]
    assert (folder / name / "notes.txt").exists()


def test_small_entries_count_as_the_blocks_that_they_take(folder, monkeypatch):
    monkeypatch.setattr(cache, "_SHARD_BYTES", 64 << 10)
    for number in range(100):
        cache.put(f"{number:064x}", bytes(1000))
    taken = sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))
    assert taken <= 64 << 10 and cache.get(f"{99:064x}")


def test_the_last_capture_cuts_back_what_metalium_built(folder, monkeypatch):
    monkeypatch.setattr(cache, "_METALIUM_BYTES", 700_000)
    monkeypatch.setattr(cache, "_LARGE_FOLDER_BYTES", 1_000_000)
    for name in "abc":
        cache.put(cache.key_of(name), bytes(200_000))
    with cache.metalium() as builds:
        with cache.metalium():
            for number in range(5):
                (kernel := builds / f"key/kernels/add/{number}").mkdir(parents=True)
                (kernel / "elf").write_bytes(bytes(200_000))
                os.utime(kernel / "elf", (number, number))
        assert len(list(builds.rglob("elf"))) == 5
    assert sorted(path.parent.name for path in builds.rglob("elf")) == ["2", "3", "4"]
    assert len(list(folder.glob("large/*"))) == 1 and cache.size_of(folder) <= 1_000_000


def test_a_vast_entry_is_not_kept(folder):
    cache.put(KEY, bytes(33 << 20))
    assert not list(folder.iterdir())


def test_a_damaged_or_misplaced_entry_misses(folder):
    cache.put(KEY, b"value")
    (entry,) = folder.glob("*/*")
    whole, other = entry.read_bytes(), KEY[:-4] + "0000"
    entry.with_name(other).write_bytes(whole)
    assert (cache.get(KEY), cache.get(other)) == (b"value", None)
    for damaged in (b"", whole[:-1], whole[:-1] + b"!", bytes(len(whole))):
        entry.write_bytes(damaged)
        assert cache.get(KEY) is None


def test_a_write_that_fails_leaves_nothing(folder):
    (folder / KEY[:2] / KEY).mkdir(parents=True)
    cache.put(KEY, b"value")
    assert cache.get(KEY) is None and [path.name for path in folder.glob("*/*")] == [KEY]


def test_processes_that_share_it_read_only_whole_entries():
    code = """if True:
        import random
        from ttc.runtime import cache
        hits = 0
        for number in random.choices(range(16), k=600):
            key, value = f"{number:064x}", bytes([number]) * 100_000
            found = cache.get(key)
            assert found in (None, value)
            hits += found is not None
            cache.put(key, value)
        assert hits
    """
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
