import contextlib
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest

import ttc
from ttc.runtime import array_files, files


def safetensors(path, tensors):
    header, data = {"__metadata__": {"format": "np"}}, b""
    for name, (dtype, array) in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def test_arrays_come_in_the_order_of_the_files(tmp_path):
    np.savez_compressed(tmp_path / "a b.npz", z=1, a=2)
    np.save(tmp_path / "é.npy", np.asfortranarray(np.array([[1, 2], [3, 4]], ">i4")))
    arrays = array_files.read_arrays([tmp_path / "a b.npz", tmp_path / "é.npy"])
    assert [array.tolist() for array in arrays] == [1, 2, [[1, 2], [3, 4]]]


def test_safetensors_are_matched_by_name_or_sorted(tmp_path):
    tensors = {"w10": ("BF16", np.array([1.5], "bfloat16")), "w9": ("I16", np.int16([[3]]))}
    path = safetensors(tmp_path / "w.safetensors", tensors)
    assert [array.dtype.name for array in array_files.read_arrays([path])] == ["int16", "bfloat16"]
    assert [a.tolist() for a in array_files.read_arrays([path], ["w10", "w9"])] == [[1.5], [[3]]]


def test_shards_are_placed_by_the_paths_of_their_arguments(tmp_path):
    def shard(**numbers):
        tensors = {name: ("I32", np.int32([number])) for name, number in numbers.items()}
        return safetensors(tmp_path / f"{min(numbers)}.safetensors", tensors)

    np.save(tmp_path / "x.npy", [0])
    paths = [tmp_path / "x.npy", shard(w2=2, w10=10), shard(w11=11)]
    names = ["params['w10']", "params['w11']", "params['w2']", "x"]
    assert [array.item() for array in array_files.read_arrays(paths, names)] == [10, 11, 2, 0]


def read(tmp_path, contents, names):
    """`contents` has the keys of each file. An array holds the position that it is meant for."""
    paths = [tmp_path / f"{number}.npz" for number in range(len(contents))]
    for path, arrays in zip(paths, contents, strict=True):
        np.savez(path, **arrays)
    return [array.item() for array in array_files.read_arrays(paths, names.split())]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("contents", "names"),
    [
        ([{"w": 1, "x": 0}], "x w"),
        ([{"x": 2, "b.w": 1, "a/w": 0}], "p['a']['w'] p['b']['w'] x"),
        ([{"arr_1": 1, "arr_0": 0}], "x w"),
        ([{"arr_1": 1, "arr_0": 0}], ""),
        ([{f"arr_{n}": n for n in sorted(range(12), key=str)}], " ".join("abcdefghijkl")),
        ([{"arg1": 1, "arg0": 0}], "x w"),
        ([{"1": 1, "0": 0, "2": 2}], "x w[0] w[1]"),
        ([{"arg2": 1, "arg1": 0}], "arg1 arg2"),
        ([{"arg1": 1, "arg0": 0}], "arg1 arg2"),
        ([{"w": 1, "arr_0": 0}], "x w"),
        ([{"w": 0, "arr_0": 1}], "w x"),
        ([{"arr_1": 1, "arr_0": 0}, {"arr_0": 2}], "x y z"),
        ([{"arr_2": 2, "arr_0": 0}, {"arr_1": 1}], "x y z"),
        ([{"z": 2}, {"second": 0, "first": 1}], "x y z"),
    ],
)
def test_arrays_are_placed_as_their_names_say(tmp_path, contents, names):
    assert read(tmp_path, contents, names) == list(range(sum(map(len, contents))))


@pytest.mark.parametrize(
    ("arrays", "names", "message"),
    [
        ({"x": 0, "labels": 1}, "x y", r"labels names none of the arguments \(x, y\)"),
        ({"w": 0, "b.w": 1}, "a.w b.w", "w could be any of a.w, b.w"),
        ({"arr_2": 1, "arr_1": 0}, "x y", "arr_2 is past the last argument"),
    ],
)
def test_an_order_that_is_a_guess_gets_a_warning(tmp_path, arrays, names, message):
    with pytest.warns(UserWarning, match=message):
        assert read(tmp_path, [arrays], names) == [0, 1]


@pytest.mark.parametrize(
    ("contents", "names", "message"),
    [
        ([{"y": 1, "data": 0}], "x y", "data names none of .* y would be passed as x"),
        ([{"w": 1, "x": 0, "v": 2}], "x a.w b.w", "w could be any of a.w, b.w, and taken in"),
        ([{"x": 0, "y": 1, "step": 2}], "x y", "step names none of the arguments"),
        ([{"x": 0}, {"x": 1}], "x y", r"x in .*0.npz and x in .*1.npz both name the argument x"),
        ([{"x": 0, "arg0": 1}], "x y", "both name the argument x"),
        ([{"arr_0": 0, "arr_2": 2}], "x y z", "there is no array for y"),
        ([{"x": 0}, {"step": 1}], "x", "there is no argument for step"),
    ],
)
def test_names_that_do_not_fit_are_refused(tmp_path, contents, names, message):
    with pytest.raises(ttc.InvalidInputError, match=message):
        read(tmp_path, contents, names)


def test_arrays_come_through_a_pipe(tmp_path):
    np.savez(tmp_path / "a.npz", 7)
    reading, writing = os.pipe()
    os.write(writing, (tmp_path / "a.npz").read_bytes())
    os.close(writing)
    assert array_files.read_arrays([Path(f"/dev/fd/{reading}")]) == [7]
    os.close(reading)


def test_types_that_npz_lacks_are_widened(tmp_path):
    arrays = [np.ones(2, dtype) for dtype in ("bfloat16", "float8_e5m2", "int4", "float16")]
    array_files.write_arrays(tmp_path / "out", arrays)
    written = {name: array.dtype.name for name, array in np.load(tmp_path / "out").items()}
    assert written == {"arr_0": "float32", "arr_1": "float32", "arr_2": "int8", "arr_3": "float16"}


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", np.array([{}], object))
    with pytest.raises(ttc.InvalidInputError, match=r"a\.npz: not a readable"):
        array_files.read_arrays([tmp_path / "a.npz"])


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.safetensors"])
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gives_an_error_or_arrays(tmp_path, name):
    array = np.ones(3, np.float32)
    np.savez(tmp_path / "a.npz", array)
    np.save(tmp_path / "a.npy", array)
    safetensors(tmp_path / "a.safetensors", {"x": ("F32", array)})
    whole = (tmp_path / name).read_bytes()
    for size in range(len(whole)):
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(ttc.InvalidInputError, match=name):
            array_files.read_arrays([tmp_path / name])
    generator = random.Random(0)
    for _ in range(300):
        data = bytearray(whole)
        data[generator.randrange(len(data))] = generator.choice(b"\0\xff\n-9(['{ ")
        (tmp_path / name).write_bytes(data)
        with contextlib.suppress(ttc.InvalidInputError):
            assert len(array_files.read_arrays([tmp_path / name])) <= 1


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_keeps_the_old_file(tmp_path, error):
    path = tmp_path / "kept"
    path.write_text("old")
    with pytest.raises((KeyboardInterrupt, ttc.InvalidInputError)), files.replacing(path) as file:
        file.write(b"new")
        raise error
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_replaced_file_stays_private(tmp_path):
    (tmp_path / "a.npz").touch(0o600)
    array_files.write_arrays(tmp_path / "a.npz", [])
    assert (tmp_path / "a.npz").stat().st_mode & 0o777 == 0o600


def test_links_and_pipes_are_written_through(tmp_path):
    (tmp_path / "link").symlink_to("target")
    reading, writing = os.pipe()
    for path in (tmp_path / "link", Path(f"/dev/fd/{writing}")):
        with files.replacing(path) as file:
            file.write(b"new")
    assert (tmp_path / "target").read_bytes() == os.read(reading, 9) == b"new"
    os.close(reading)
    os.close(writing)


@pytest.fixture
def shards(tmp_path):
    """As Hugging Face's cache has them, beside an earlier save and macOS's hidden files."""
    (folder := tmp_path / "snap shot é").mkdir()
    for name, file in ("a", "model-1"), ("b", "model-2"), ("a", "model-old"):
        blob = safetensors(tmp_path / file, {name: ("I32", np.int32([len(file)]))})
        (folder / f"{file}.safetensors").symlink_to(blob)
    (folder / "._model-1.safetensors").write_bytes(b"\0\5")
    listed = {"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps(listed, indent=1), "utf-8-sig", newline="\r\n")
    return index


def test_shards_are_those_of_the_index(shards):
    for path in shards, shards.parent:
        assert {k: x[()].item() for k, x in array_files.open_named(path).items()} == {
            "a": 7,
            "b": 7,
        }
    shards.unlink()
    with pytest.raises(ttc.InvalidInputError, match="two of its files hold a"):
        array_files.open_named(shards.parent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: None, "cannot read"),
        (lambda data: data[:-3], "cut short by 3 bytes"),
        (lambda data: b"\xff" * 8 + data[8:], "its header claims"),
        (lambda data: data.replace(b'"b"', b'"c"'), "lacks b"),
        (lambda data: data.replace(b" [1]", b"[-1]"), r"b has 4 bytes, which are not \[-1\]"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_damaged_shard_is_named(shards, change, message):
    shard = shards.with_name("model-2.safetensors")
    data = change(shard.read_bytes())
    shard.resolve().unlink() if data is None else shard.write_bytes(data)
    with pytest.raises(ttc.InvalidInputError, match=rf"model-2\.safetensors: .*{message}"):
        array_files.open_named(shards.parent)


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"weight_map": {"a": "../x"}}', "[" * 9999], ids=range(5)
)
def test_a_damaged_index_is_named(shards, text):
    shards.write_text(text)
    with pytest.raises(ttc.InvalidInputError, match=r"index\.json: not an index of shards"):
        array_files.open_named(shards.parent)
