"""The manual's `sh` and `python` blocks run as written."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from click.testing import CliRunner

from ttc import cli

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["usage", "export", "jax", "profiling"])
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text = (ROOT / "docs" / f"{page}.md").read_text()
    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert blocks
    for language, block in blocks:
        if language == "python":
            Path("block.py").write_text(block)
            with jax.default_device(jax.devices("ttc" if page == "jax" else "cpu")[0]):
                runpy.run_path("block.py")
            continue
        for line in block.splitlines():
            program, *args = shlex.split(line)
            if program == "ttc":
                result = CliRunner().invoke(cli.main, args, catch_exceptions=False)
                assert result.exit_code == 0, result.output
            else:
                assert program == "python"
                subprocess.run([sys.executable, *args], check=True)
