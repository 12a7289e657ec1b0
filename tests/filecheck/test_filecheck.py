"""Runs the `// RUN: ttc opt ... %s | filecheck %s` lines of each file here, in this process."""

import io
import re
import shlex
from pathlib import Path

import pytest
from filecheck.main import main as filecheck

from ttc import opt
from ttc.compiler.pipeline import PASSES

HERE = Path(__file__).parent


@pytest.mark.parametrize("path", sorted(HERE.rglob("*.mlir")), ids=lambda path: path.stem)
def test_file(path, capsys, monkeypatch):
    runs = re.findall(r"^// RUN: (.*)", path.read_text(), re.MULTILINE)
    assert runs
    for line in runs:
        *stages, check = (
            shlex.split(s.replace("%s", shlex.quote(str(path)))) for s in line.split("|")
        )
        for stage in stages:
            assert stage[:2] == ["ttc", "opt"]
            opt.main(stage[2:])
            output = capsys.readouterr().out
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(output.encode())))
        with pytest.raises(SystemExit) as ended:
            filecheck(check)
        assert ended.value.code == 0, output


@pytest.mark.parametrize("kind", PASSES, ids=lambda kind: kind.name)
def test_every_pass_has_a_file(kind):
    *_, stage, module = kind.__module__.split(".")
    assert module == kind.name.replace("-", "_")
    path = HERE / stage / f"{module}.mlir"
    assert re.search(f"-p '?{kind.name}", path.read_text())


RELEASED_NAMES = """
allocate-l1 assign-cores assign-dst defer-division flatten-windows form-loops fuse-ops guard-math
hoist-scale insert-copies insert-inits keep-bits lay-out-weights lower-to-kernels mask-edges
mask-padding place-tensors prune-loops read-kernels recognise-functions relax-accuracy round-bf16
split-reductions split-work stage-operands stage-tensors stream-softmax use-matrix-unit use-packer
verify
"""


@pytest.mark.parametrize("name", RELEASED_NAMES.split())
def test_a_released_name_still_runs(name, tmp_path, capsys):
    (tmp_path / "empty.mlir").write_text("func.func @main() { func.return }")
    opt.main(["-p", name, str(tmp_path / "empty.mlir")])
    assert "func.func @main" in capsys.readouterr().out
