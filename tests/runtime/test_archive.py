import contextlib
import copy
import io
import json
import random
import warnings
import zipfile
from dataclasses import replace

import pytest
from runtime.models import ADD, DOUBLE, HostDevice, model_of

import ttc
from ttc.compiler.frontend import interpreter
from ttc.runtime import exported, files
from ttc.runtime.export import export
from ttc.runtime.format import archive
from ttc.runtime.launcher import Launcher
from ttc.runtime.model import Block, Case, Host, Launch, While

BODY = Block((2,), (Launch(ADD, (2, 15), (3,)),), (3,))
BRANCHES = (Block((), (Launch(DOUBLE, (4,), (5,)),), (5,)), Block((), (), (4,)))
MODEL = model_of(
    Block((0, 1), (While((0,), (4,), BODY, trips=2), Case(1, (6,), BRANCHES)), (6,)), {15: 7}
)
MEMBERS = archive.to_members(MODEL)
MANIFEST = json.loads(MEMBERS[archive.MANIFEST])


def read(data):
    return archive.read(io.BytesIO(data), "m.ttc")


def with_manifest(manifest):
    members = MEMBERS | {archive.MANIFEST: json.dumps(manifest).encode()}
    return archive.from_members(lambda name: bytes(members[name]), "m.ttc")


def test_a_model_round_trips_to_the_same_bytes(tmp_path):
    archive.save(MODEL, tmp_path / "m.ttc")
    loaded = archive.load(tmp_path / "m.ttc")
    assert replace(loaded, constants={}) == replace(MODEL, constants={})
    assert archive.to_bytes(loaded) == (tmp_path / "m.ttc").read_bytes()
    assert Launcher(loaded, HostDevice()).run([1, 0]) == [30]


def test_names_from_the_model_never_name_a_member():
    programs = tuple(replace(program, name="../x") for program in MODEL.programs)
    assert archive.to_members(replace(MODEL, name="/y", programs=programs)).keys() == MEMBERS.keys()


def test_a_model_with_a_host_step_is_not_saved(tmp_path):
    with pytest.raises(ttc.UnsupportedError, match="cannot be saved"):
        archive.save(model_of(Block((), (Host("f", (), ()),), ())), tmp_path / "m.ttc")
    assert not list(tmp_path.iterdir())


def test_a_file_from_a_later_ttc_is_refused():
    with pytest.raises(ttc.UnsupportedError, match=f"version {archive.VERSION + 1} is newer"):
        with_manifest(MANIFEST | {"version": archive.VERSION + 1, "model": "unknown"})


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ((Launch(DOUBLE, (9,), (1,)),), "tensor 9 is used where it is not defined"),
        ((Launch(DOUBLE, (0,), (0,)),), "tensor 0 is defined twice"),
        ((Launch(DOUBLE, (0,), (99,)),), "there is no tensor 99"),
        ((Launch(7, (0,), (1,)),), "no program 7"),
        ((While((0, 0), (1,), Block((2,), (), (2,))),), "must have the types"),
        ((While((0,), (1,), BODY), Launch(DOUBLE, (3,), (4,))), "tensor 3 is used where"),
    ],
)
def test_contradictions_are_refused(steps, message):
    with pytest.raises(ttc.InvalidInputError, match=f"m.ttc: damaged: .*{message}"):
        read(archive.to_bytes(model_of(Block((0,), steps, (0,)), {15: 1})))


def test_a_file_that_unpacks_to_a_vast_size_is_refused():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
        bomb.writestr(archive.MANIFEST, bytes(101 << 20))
    with pytest.raises(ttc.InvalidInputError, match="members claim"):
        read(file.getvalue())


def zipped(entries, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file, "w", method) as packed:
        for name, data in entries:
            packed.writestr(name, data)
    return file.getvalue()


def test_a_repacked_file_loads_and_its_other_members_are_never_written(tmp_path):
    extra = {"../escaped": b"x", str(tmp_path / "absolute"): b"x", "run.py": b"x"}
    model = read(zipped((MEMBERS | extra).items(), zipfile.ZIP_DEFLATED))
    assert archive.to_bytes(model) == archive.to_bytes(MODEL)
    export(model, tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
    assert (tmp_path / "folder" / "run.py").read_bytes() != b"x"


def test_the_manifest_cannot_name_a_file_outside():
    manifest = copy.deepcopy(MANIFEST)
    manifest["model"]["source"] = __file__
    with pytest.raises(ttc.InvalidInputError, match="something is missing"):
        read(zipped((MEMBERS | {archive.MANIFEST: json.dumps(manifest)}).items()))


@pytest.mark.parametrize(
    ("entries", "method", "message"),
    [
        ([*MEMBERS.items(), (archive.MANIFEST, b"{}")], zipfile.ZIP_STORED, "have one name"),
        (MEMBERS.items(), zipfile.ZIP_BZIP2, "neither stored nor deflated"),
        ([(archive.MANIFEST, b"[" * 100_000)], zipfile.ZIP_STORED, "damaged"),
    ],
)
def test_zip_tricks_are_refused(entries, method, message):
    with pytest.raises(ttc.InvalidInputError, match=message):
        read(zipped(entries, method))


def test_a_file_cannot_ask_for_python():
    manifest = copy.deepcopy(MANIFEST)
    manifest["model"]["main"]["steps"] += [{"step": "host", "key": "", "inputs": [], "outputs": []}]
    with pytest.raises(ttc.InvalidInputError, match="a step calls Python"):
        with_manifest(manifest)


def test_blocks_nest_as_deep_as_the_frontend_allows():
    block = Block((), (), (0,))
    for name in range(1, interpreter.MAX_DEPTH + 1):
        block = Block((), (Case(0, (name,), (block,)),), (name,))
    model = model_of(replace(block, arguments=(0,)), tensors=name + 1)
    assert Launcher(read(archive.to_bytes(model)), HostDevice()).run([5]) == [5]


def test_an_export_replaces_what_a_killed_one_left(tmp_path):
    (tmp_path / files.partial_name() / "kernels").mkdir(parents=True)
    export(MODEL, tmp_path)
    assert not list(tmp_path.glob(".*")) and exported.read(tmp_path).main == MODEL.main


def test_damaged_bytes_give_an_error_or_the_same_model():
    whole, generator = archive.to_bytes(MODEL), random.Random(0)
    for size in range(0, len(whole), 61):
        with pytest.raises(ttc.InvalidInputError, match=r"m\.ttc"):
            read(whole[:size])
    for _ in range(1000):
        data = bytearray(whole)
        data[generator.choice([generator.randrange(len(data)), -generator.randrange(700)])] ^= (
            1 << generator.randrange(8)
        )
        with contextlib.suppress(ttc.InvalidInputError):
            assert archive.to_bytes(read(data)) == whole


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_any_change_to_the_manifest_gives_an_error_or_a_model():
    generator, refused = random.Random(0), 0
    values = [None, True, -1, 0, 3, 1 << 70, 0.5, "", "\ud800", "case", [], [0], [[]], {}]
    for _ in range(1000):
        manifest = copy.deepcopy(MANIFEST)
        owner, key = generator.choice(list(places(manifest)))
        if generator.random() < 0.2:
            del owner[key]
        else:
            owner[key] = generator.choice(values)
        try:
            Launcher(with_manifest(manifest), HostDevice())
        except (ttc.InvalidInputError, ttc.UnsupportedError):
            refused += 1
    assert refused > 700


def test_the_number_of_chips_must_be_the_models():
    with pytest.raises(ttc.InvalidInputError, match="its model spans 1, not 2 chips"):
        with_manifest(MANIFEST | {"chips": 2})
