"""`ttc script`, and the same for pytest."""

import json
import sys
from importlib.util import find_spec

import pytest
from click.testing import CliRunner

from ttc import cli, nn, script

pytest_plugins = ["pytester"]
ADD = """
import sys, numpy, ttnn
from ttnn.kv_cache import fill_cache
device = ttnn.open_device(device_id=0)
x = ttnn.Tensor(numpy.ones((32, 32)), ttnn.bfloat16, device, ttnn.TILE_LAYOUT)
print(__name__, sys.argv[1:], device.arch().name, (x + x).to_numpy().sum())
"""


def run(tmp_path, text, *options, args=()):
    (path := tmp_path / "user.py").write_text(text)
    words = ["script", *map(str, options), str(path), *args]
    return CliRunner(env={"TTC_TARGET": None}).invoke(cli.main, words, catch_exceptions=False)


def test_a_script_runs_and_is_profiled(tmp_path):
    options = ("--target", "n150", "--profile", "--json", tmp_path / "out.json")
    result = run(tmp_path, ADD, *options, args=["--json", "x"])
    assert result.output.startswith("__main__ ['--json', 'x'] WORMHOLE_B0 2048.0\n")
    assert "ttc's kernel for it" in result.output
    assert [p["name"] for p in json.loads((tmp_path / "out.json").read_text())["programs"]] == [
        "add"
    ]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("ttnn.missing", 3, "user.py:2: ttnn.missing is not supported"),
        ("from ttnn import missing", 3, "user.py:2: cannot import name 'missing'"),
        ("import ttl.missing", 3, "user.py:2: the module ttl.missing is not supported"),
        ("ttnn.open_device(device_id=9)", 2, "user.py:2: ttnn.open_device: there is no device 9"),
        ("1 / 0", 1, 'user.py", line 2, in <module>\n    1 / 0\nZeroDivisionError'),
        ("raise SystemExit(7)", 7, ""),
    ],
)
def test_a_failure_names_the_line(tmp_path, line, code, message):
    result = run(tmp_path, f"import ttnn\n{line}\n")
    assert result.exit_code == code
    assert message in result.output
    assert "runpy" not in result.output


def test_the_real_packages_are_not_shadowed(monkeypatch):
    monkeypatch.setitem(sys.modules, "ttnn", pytest)
    with script.resolved():
        assert __import__("ttnn") is nn
    assert sys.modules["ttnn"] is pytest
    assert "ttc" not in getattr(find_spec("ttl"), "origin", "")


def test_pytest_takes_it_as_a_plugin(pytester):
    pytester.makeconftest("import ttnn")
    pytester.makepyfile(
        """
        import pytest, ttl, ttnn

        def given(**params):
            return pytest.mark.parametrize("device_params", [params], indirect=True)

        def test_plain(device):
            assert device.core_grid.x > 1

        @given(l1_small_size=16384, worker_l1_size=2**16)
        def test_params(device):
            with pytest.raises(Exception, match="L1"):
                ttnn.empty((4096, 2048), device=device, memory_config=ttnn.L1_MEMORY_CONFIG)

        @given(fabric_config=ttnn.FabricConfig.FABRIC_1D, trace_region_size=2**20)
        def test_mesh(mesh_device):
            assert mesh_device.get_num_devices() == 1
        """
    )
    pytester.runpytest_inprocess("-p", "ttc.script").assert_outcomes(passed=3)


@pytest.mark.parametrize(
    ("imports", "words"), [("ttl, ttnn", "DEVICE TILE"), ("ttnn", "HOST ROW_MAJOR")]
)
def test_a_script_for_tt_langs_simulator_needs_no_device(tmp_path, imports, words):
    text = f"import {imports}\nx = ttnn.ones((2, 2))\nprint(x.storage_type().name, x.layout.name)"
    assert run(tmp_path, text).output == f"{words}\n"
