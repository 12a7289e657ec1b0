"""`ExportedProgram` and `.pt2` files as sources."""

import zipfile

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

import ttc
from ttc import sources
from ttc.cli import main

pytestmark = pytest.mark.usefixtures("fresh_torch")


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(20, 32), nn.Linear(32, 32)
        self.register_buffer("offsets", torch.arange(4))

    def forward(self, ids, scale):
        scores = self.head(self.table(ids + self.offsets)) * scale
        return {"scores": scores, "tags": scores.argmax(-1) + ids.shape[0]}


def exported(net):
    batch = torch.export.Dim("batch", max=64)
    return torch.export.export(
        net, (torch.ones(2, 4).long(), 2.0), dynamic_shapes=[{0: batch}, None]
    )


def test_an_exported_program_keeps_its_names_and_types():
    net, ids = Tagger(), torch.randint(16, (3, 4))
    model = ttc.compile(exported(net), precision="highest", input_shapes=[(3, 4)])
    assert [(each.name, each.dtype) for each in model.arguments] == [("ids", "int64")]
    for got, want in zip(model.run(ids.numpy()), net(ids, 2.0).values(), strict=True):
        torch.testing.assert_close(torch.from_numpy(got), want.detach())


def test_weights_go_by_their_names():
    zeros = {"head.weight": np.zeros((32, 32), "f"), "head.bias": np.ones(32, "f")}
    model = ttc.compile(exported(Tagger()), input_shapes={"ids": (1, 4)}, weights=zeros)
    assert (model.run(np.ones((1, 4), np.int64))[0] == 2).all()


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, "--input-shape ids=1x4"),
        ([(3, 5)], "not \\[3, 5\\]"),
        ([(65, 4)], "<= 64"),
        ({"x": (1,)}, "no argument x"),
    ],
)
def test_wrong_shapes_are_refused(shapes, message):
    with pytest.raises(ttc.InvalidInputError, match=message):
        ttc.compile(exported(Tagger()), input_shapes=shapes)


def test_a_buffer_that_is_written_is_an_argument_and_a_result():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(2))

        def forward(self, x):
            self.count += x
            return self.count * 2

    model = ttc.compile(torch.export.export(Counter(), (torch.ones(2),)))
    assert [each.name for each in model.arguments] == ["count", "x"]
    assert model.results[-1].name == "count"
    assert np.array_equal(model.run(np.float32([1, 2]), np.float32([3, 3])), [[8, 10], [4, 5]])


def test_a_buffer_may_have_the_name_of_an_input():
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", torch.tensor([1.0, 2.0]))

        def forward(self, mask):
            return self.mask - mask

    model = ttc.compile(torch.export.export(Masked(), (torch.ones(2),)))
    assert [each.name for each in model.arguments] == ["mask"]
    assert model.run(np.float32([5, 5]))[0].tolist() == [-4, -3]


def test_random_numbers_are_refused():
    with pytest.raises(ttc.UnsupportedError, match=r"eval\(\) mode"):
        ttc.compile(torch.export.export(nn.Dropout(), (torch.ones(2),)))


def test_the_command_takes_a_file_and_names_damage(tmp_path):
    path, net = tmp_path / "tagger.pt2", Tagger()
    torch.export.save(exported(net), path)
    done = CliRunner().invoke(main, ["run", str(path), "--input-shape", "3x4", "--check"])
    assert done.exit_code == 0, done.output
    data = path.read_bytes()
    assert ttc.compile(data, input_shapes=[(3, 4)]).arguments[0].name == "ids"
    flipped = bytearray(data)
    flipped[data.index(net.head.bias.detach().numpy().tobytes())] ^= 1
    for damaged in data[: len(data) // 2], flipped, b"":
        path.write_bytes(damaged)
        with pytest.raises(ttc.InvalidInputError, match=r"tagger\.pt2: damaged"):
            ttc.compile(path, input_shapes=[(3, 4)])


def test_a_file_from_a_gpu_loads_and_other_archives_are_named(tmp_path):
    class Masked(nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.arange(4, device=x.device)

    torch.export.save(torch.export.export(Masked(4, 4), (torch.ones(2, 4),)), tmp_path / "m.pt2")
    with zipfile.ZipFile(tmp_path / "m.pt2") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}

    def repacked(members):
        with zipfile.ZipFile(tmp_path / "other.pt2", "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return sources.resolve(tmp_path / "other.pt2", None, None)

    on_gpu = {n: x.replace(b'"cpu"', b'"cuda"') for n, x in members.items() if n.endswith(".json")}
    assert repacked(members).weights.keys() == repacked(members | on_gpu).weights.keys()
    with pytest.raises(ttc.UnsupportedError, match="AOTInductor"):
        repacked(members | {"m/data/aotinductor/model/code.so": b""})
    torch.save({}, tmp_path / "m.pt")
    assert "use torch.export.save" in CliRunner().invoke(main, ["run", f"{tmp_path}/m.pt"]).output
