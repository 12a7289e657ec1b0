"""The `sh` and `python` blocks of the README and the manual run, page by page in a new folder.

- A block that needs a card is fenced as `console` or `py`, and is not run.
- Lines that call `pip` or `make` are not run, nor pages that import a missing extra.
- The zoo's models run in their tiny variants, which need no download and have no `--chat`.
- A command must succeed, but `--locate` may be shown on results that differ.
"""

import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import jax
import pytest
from click.testing import CliRunner
from PIL import Image

from ttc import cli

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def run_command(program, *args):
    if program == "python":
        sys.argv[:] = args
        runpy.run_path(args[0], run_name="__main__")
    elif program == "ttc":
        if args[0] == "zoo" and args[1] != "list":
            args = [*(arg for arg in args if arg != "--chat"), "--variant", "tiny"]
        for name in args:
            if name.endswith(".jpg"):
                Image.effect_noise((80, 60), 50).convert("RGB").save(name)
        result = CliRunner().invoke(cli.main, args, catch_exceptions=False)
        assert result.exit_code in ((0, 1) if "--locate" in args else (0,)), result.output
    else:
        assert program in ("pip", "make")


def extras_of(page):
    code = "".join(block for _, block in blocks(page))
    return re.findall(r"^import (?:.*, )?(torch|onnx)\b", code, re.M)


def marks_of(page):
    return [pytest.mark.extras] * bool(extras_of(page)) + [pytest.mark.slow] * (page == "models")


@pytest.mark.parametrize("page", [pytest.param(p, marks=marks_of(p)) for p in PAGES if blocks(p)])
def test_page(page, tmp_path, monkeypatch):
    for name in extras_of(page):
        pytest.importorskip(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["python"])
    monkeypatch.setenv("JAX_PLATFORMS", os.environ["JAX_PLATFORMS"])  # `ttc zoo` sets it.
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names = {}
    for number, (language, block) in enumerate(blocks(page)):
        if language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                if words := shlex.split(line, comments=True):
                    run_command(*words)
            continue
        script = tmp_path / f"block{number}.py"
        script.write_text(block, "utf-8")
        with jax.default_device(jax.devices("ttc" if page == "jax" else "cpu")[0]):
            names = runpy.run_path(str(script), names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    path = PAGES[page]
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text("utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = path.parent / name if name else path
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
