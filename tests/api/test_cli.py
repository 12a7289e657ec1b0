import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

from ttc import check, cli
from ttc.compiler import pipeline
from ttc.runtime.format import archive

RANDOM = np.random.default_rng(0)
X, W = (RANDOM.standard_normal(shape, np.float32) for shape in ((40, 50), (50, 7)))


def layer(x, w):
    return jnp.tanh(x @ w / 8).astype(jnp.bfloat16), x[0] > 0


def ttc(*args, code=0, **options):
    result = CliRunner().invoke(cli.main, list(map(str, args)), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modèle one")
    (folder / "m.mlir").write_text(jax.jit(layer).lower(X, W).as_text(debug_info=True))
    np.savez(folder / "in.npz", x=X, w=W)
    ttc("compile", folder / "m.mlir")
    return folder


@pytest.fixture(autouse=True)
def _inside(built, monkeypatch):
    monkeypatch.chdir(built)


def test_run_checks_and_writes_the_results(tmp_path):
    output = ttc("run", "m.ttc", "--inputs", "in.npz", "--outputs", tmp_path / "o.npz", "--check")
    assert "predicted" in output and "rtol 0.03" in output and "match XLA" in output
    with np.load(tmp_path / "o.npz") as written:
        assert written["arr_0"].dtype == np.float32
        np.testing.assert_allclose(written["arr_0"], np.tanh(X @ W / 8), atol=1e-2)
        np.testing.assert_array_equal(written["arr_1"], X[0] > 0)


def test_random_data_follows_the_seed():
    first, again, other = (ttc("run", "m.ttc", "--seed", n).split("\n", 1)[1] for n in (1, 1, 2))
    assert first == again != other


def test_a_mismatch_fails_the_check_unless_tolerated(tmp_path):
    def shifted(x, w):
        return layer(x, w)[0] + 0.5, x[0] > 0

    source = jax.jit(shifted).lower(X, W).as_text().encode()
    archive.save(replace(archive.load(Path("m.ttc")), source=source), tmp_path / "wrong.ttc")
    assert "MISMATCH" in ttc("run", tmp_path / "wrong.ttc", "--check", code=1)
    assert "atol 0.6" in ttc("run", tmp_path / "wrong.ttc", "--check", "--atol", 0.6)


def test_a_mask_does_not_widen_the_tolerance():
    want = np.where(np.tri(40, 7, dtype=bool), X @ W, np.float32(-1e9))
    assert not check._compare(want + 0.01, want, 1e-2, None, True).wrong
    assert check._compare(want + 1, want, 1e-2, None, True).wrong


def test_a_model_with_nothing_to_launch_is_tuned_and_advised(tmp_path):
    (tmp_path / "t.mlir").write_text(jax.jit(lambda x: x.T.T).lower(X).as_text())
    assert "1.00x" in ttc("tune", tmp_path / "t.mlir")
    assert re.search("--opt-level 2 .* 100%", ttc("profile", tmp_path / "t.mlir", "-O0"))


def test_no_output_replaces_the_options_or_another_output(tmp_path):
    (options := tmp_path / "o.json").write_text("{}")
    refused = ttc("compile", "m.mlir", "--options", options, "-o", options, code=2)
    assert "would replace an input" in refused
    assert "two outputs" in ttc(
        "profile", "m.ttc", "--trace", "p", "--html", Path.cwd() / "p", code=2
    )


def test_check_starts_lapack_and_xla_quietly_in_a_new_process(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    lowered = jax.jit(lambda x: jnp.linalg.cholesky(x * 0 + jnp.eye(3))).lower(X[:3, :3])
    (tmp_path / "c.mlir").write_text(lowered.as_text())
    command = [sys.executable, "-m", "ttc", "run", tmp_path / "c.mlir", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "match XLA" in done.stdout and not done.stderr


def test_check_refuses_a_module_that_would_call_host_code(tmp_path):
    source = jax.jit(lambda x, w: jax.debug.print("{}", x)).lower(X, W).as_text().encode()
    archive.save(replace(archive.load(Path("m.ttc")), source=source), tmp_path / "c.ttc")
    assert "it calls xla_ffi_python" in ttc("run", tmp_path / "c.ttc", "--check", code=2)


def test_compiling_is_deterministic(built, tmp_path):
    ttc("compile", built / "m.mlir", "-o", tmp_path / "again.ttc")
    assert (tmp_path / "again.ttc").read_bytes() == Path("m.ttc").read_bytes()


def test_standard_input_is_a_model():
    piped = ttc("run", "-", input=Path("m.mlir").read_bytes())
    assert piped.replace("jit_layer", "m") == ttc("run", "m.ttc")


def test_options_reach_the_file_and_inspect_shows_them(tmp_path):
    options = ["--target", "n150", "-O0", "--fidelity", "lofi", "--dump-ir", tmp_path / "ir"]
    ttc("compile", "m.mlir", "-o", tmp_path / "o.ttc", *options)
    assert list((tmp_path / "ir").iterdir())
    text = ttc("inspect", tmp_path / "o.ttc")
    for part in ("n150, -O0", "lofi", "float32[40, 50]", "circular buffer", "test_cli.py"):
        assert part in text
    assert "kernel_main" not in text
    assert "void kernel_main()" in ttc("inspect", tmp_path / "o.ttc", "--program", 0)


def test_dynamic_shapes_and_other_entries(tmp_path):
    (tmp_path / "d.mlir").write_text(
        """func.func @minus(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
             %y = stablehlo.negate %x : tensor<?x3xf32>
             return %y : tensor<?x3xf32> }
           func.func @same(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }"""
    )
    options = ["--entry", "minus", "--input-shape", "5x3", "--check"]
    assert "float32[5, 3] ok" in ttc("run", tmp_path / "d.mlir", *options)


def test_float64_is_taken_with_a_notice(tmp_path):
    np.save(tmp_path / "x.npy", X.astype(np.float64))
    np.save(tmp_path / "w.npy", np.asfortranarray(W.astype(">f4")))
    output = ttc("run", "m.ttc", "--inputs", tmp_path / "x.npy", "--inputs", tmp_path / "w.npy")
    note, rest = output.split("\n", 1)
    assert note.startswith("note: argument 0") and rest == ttc("run", "m.ttc", "--inputs", "in.npz")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("compile none.mlir -o out", "none.mlir"),
        ("compile broken.mlir -o out", "broken.mlir:2"),
        ("compile m.mlir -o none/out", "none/out: cannot write"),
        ("compile m.mlir -o m.mlir", "would replace an input"),
        ("compile m.mlir -o -", "standard output is /dev/stdout"),
        ("compile m.mlir -o /dev/full", "No space left"),
        pytest.param(f"run {'m' * 300}", "File name too long", id="long"),
        ("profile m.ttc --html out --trace out", "two outputs"),
        ("run m.ttc --outputs out.safetensors", "written as .npz or .npy"),
        ("compile m.ttc -o out", "already compiled"),
        ("run none.ttc", "none.ttc: cannot read"),
        ("run cut.ttc", "cut.ttc: not a .ttc file"),
        ("run m.ttc --target n150", "--target cannot change it"),
        ("run m.ttc --inputs none.npz --outputs out", "none.npz: cannot read"),
        ("run m.ttc --inputs few.npz --outputs out", "few.npz: the model takes 2 arguments"),
        ("run m.ttc --inputs turned.npz --outputs out", "must be float32[50, 7], but is"),
        ("inspect m.ttc --program none", "no program 'none'"),
        ("export m.ttc .", "not empty"),
    ],
)
def test_bad_input_gets_one_message_and_no_file(args, message):
    Path("broken.mlir").write_text("module {\n  nonsense\n}")
    Path("cut.ttc").write_bytes(Path("m.ttc").read_bytes()[:999])
    np.savez("few.npz", X)
    np.savez("turned.npz", X, W.T)
    before = set(Path().iterdir())
    output = ttc(*args.split(), code=2)
    assert output.startswith("error: ") and message in output and "Traceback" not in output
    assert set(Path().iterdir()) == before


def test_arguments_that_the_card_cannot_hold_are_never_made():
    arguments = ", ".join(f"%x{n}: tensor<40000x50000xf32>" for n in range(9))
    output = ttc("run", "-", input=f"func.func @main({arguments}) {{ return }}", code=3)
    assert "its arguments take 67.1 GiB, and a p150 has" in output


def in_process(prelude, *args, **options):
    code = f"import os, resource; {prelude}; from ttc.cli import main; main()"
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("where", ["stop()", "Lost()"])
def test_ctrl_c_stops_a_command_even_inside_a_finalizer(where):
    code = f"""if True:
        import signal, time, ttc.__main__, ttc.cli
        stop = lambda *_: signal.raise_signal(signal.SIGINT)
        Lost = type("Lost", (), {{"__del__": stop}})
        @ttc.cli.main.command()
        def wait():
            {where}
            while True: time.sleep(0.01)
        ttc.__main__.run()
    """
    done = subprocess.run([sys.executable, "-c", code, "wait"], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (130, b"\nstopped\n")


def test_a_full_standard_output_is_no_bug():
    with open("/dev/full", "w") as full:
        done = in_process("pass", "inspect", "m.ttc", stdout=full)
    assert done.returncode and done.stderr.startswith("error: No space left on device")


@pytest.mark.parametrize(
    ("prelude", "code", "left"),
    [
        ("os.fsync = lambda _: os.kill(os.getpid(), 15)", 128 + 15, 0),
        ("os.fsync = lambda _: os.kill(os.getpid(), 9)", -9, 1),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))", 2, 0),
    ],
    ids=["terminated", "killed", "full"],
)
def test_a_compile_that_is_cut_short_keeps_the_old_file(prelude, code, left, tmp_path):
    (tmp_path / "o.ttc").write_text("old")
    assert in_process(prelude, "compile", "m.mlir", "-o", tmp_path / "o.ttc").returncode == code
    assert (tmp_path / "o.ttc").read_text() == "old"
    assert len(list(tmp_path.glob(".*.partial"))) == left


def test_names_from_a_model_stay_text(tmp_path, monkeypatch):
    name = "../EVIL*/\\0A#error </script>\\22'''\\1B[2J\\5C"
    kind, place = "tensor<40xf32>", f'loc("{name}"("{name}":1:1))'
    monkeypatch.chdir(tmp_path)
    text = f"""module @"{name}" {{
      func.func @"{name}"(%x: {kind} {place}) -> ({kind} {{jax.result_info = "{name}"}}) {{
        %y = stablehlo.tanh %x : {kind} {place}
        return %y : {kind} }} }}"""
    shown = ttc("compile", "-", "-o", "m.ttc", "--dump-ir", "ir", "--explain", input=text)
    shown += ttc("inspect", "m.ttc", "--source") + ttc("run", "m.ttc", "--check")
    shown += ttc("profile", "m.ttc", "--html", "p.html", "--trace", "t.json")
    ttc("export", "m.ttc", "folder")
    assert "EVIL" in shown and "\x1b" not in shown
    assert not any("EVIL" in path.name for path in tmp_path.parent.rglob("*"))
    code = [*tmp_path.rglob("*.cpp"), *tmp_path.rglob("*.py")]
    assert code and not any("EVIL" in path.read_text() for path in code)
    assert Path("p.html").read_text().count("</script>") == 2
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert any(
        "\n#error </script>" in "".join(e.get("args", {}).get("sources", ())) for e in events
    )


def test_a_bug_is_called_one(monkeypatch):
    monkeypatch.setattr(pipeline, "compile_model", lambda *_, **__: 1 / 0)
    assert "a bug in ttc: ZeroDivisionError" in ttc("run", "m.mlir", code=70)


@pytest.mark.parametrize(
    ("args", "absent"), [("--help", "numpy"), ("run m.ttc", "jax jaxlib xdsl ziglang")]
)
def test_only_what_is_needed_is_imported(args, absent):
    command = [sys.executable, "-X", "importtime", "-m", "ttc", *args.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {line.split()[-1] for line in log.splitlines()} & set(absent.split())


def test_an_export_stands_alone_with_the_simulated_kernels(tmp_path):
    for _ in range(2):
        ttc("export", "m.ttc", tmp_path)
    programs = archive.load(Path("m.ttc")).programs
    kernels = {placed.kernel.source for program in programs for placed in program.kernels}
    assert {path.read_text() for path in tmp_path.glob("kernels/*")} == kernels
    alone = (
        "import runpy, sys; sys.modules.update(ttc=None, ml_dtypes=None, ttnn=None);"
        f"sys.path.insert(0, '{tmp_path}'); runpy.run_module('run', run_name='__main__')"
    )
    command = [sys.executable, "-c", alone, "--inputs", "in.npz"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr.startswith("error: cannot open a card through TT-NN")


def test_the_doctor_reports_the_installation(monkeypatch, tmp_path):
    monkeypatch.setenv("TTNN_PYTHON", str(tmp_path / "none"))
    found = CliRunner().invoke(cli.main, ["doctor"], catch_exceptions=False)
    assert found.exit_code == 0 and f"jax {jax.__version__}" in found.output
    assert "TTNN_PYTHON does not run" in found.output and "the right result" in found.output
