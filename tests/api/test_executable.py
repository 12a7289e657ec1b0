import gc
import inspect
import io
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ttc
from ttc import cli
from ttc.compiler import pipeline
from ttc.runtime.format import archive
from ttc.runtime.model import Options

X = np.arange(6, dtype=np.float32).reshape(2, 3)
WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4)


def model(x):
    return x @ WEIGHTS + 1, jnp.int8(3)


@pytest.fixture(scope="module")
def executable():
    return ttc.compile(jax.jit(model).lower(X))


def test_a_saved_executable_gives_the_same_results_and_time(executable, tmp_path):
    executable.save(str(tmp_path / "m.ttc"))
    first, second = executable.profile(X), ttc.load(tmp_path / "m.ttc").profile(X)
    gc.collect()
    for outputs in (first.outputs, second.outputs, executable.run(jnp.asarray(X))):
        np.testing.assert_array_equal(outputs[0], X @ WEIGHTS + 1, strict=True)
        np.testing.assert_array_equal(outputs[1], np.int8(3), strict=True)
    assert first.device_ns == second.device_ns == sum(p.device_ns for p in first.programs) > 0
    assert [spec.type for spec in executable.results] == ["float32[2, 4]", "int8[]"]


@pytest.mark.parametrize(
    "option", [{"target": "p900"}, {"opt_level": True}, {"precision": None}, {"fidelity": "HiFi"}]
)
def test_a_wrong_option_lists_the_right_ones(option):
    with pytest.raises(ttc.InvalidInputError, match=f"{next(iter(option))} must be one of"):
        ttc.compile("module {}", **option)


def test_the_public_interface_is_what_the_manual_says():
    def public(thing):
        return " ".join(name for name in dir(thing) if not name.startswith("_"))

    def parameters(function):
        return " ".join(inspect.signature(function).parameters)

    assert public(ttc) == (
        "Comparison DeviceFaultError Error Executable InternalError InvalidInputError Report "
        "Tuning UnsupportedError advise compile load profile replay tune"
    )
    assert all(getattr(ttc, name) for name in ttc.__all__)
    assert public(ttc.Executable) == "arguments export profile results run save"
    assert public(ttc.Report()) == (
        "device_ns dram_bytes name outputs programs save_html save_trace summary"
    )
    assert parameters(ttc.compile) == (
        "source target opt_level precision fidelity "
        "input_shapes entry dump_ir weights weight_dtype autotune activation_dtype data_parallel "
        "parameters spatial"
    )
    assert parameters(ttc.Executable.profile) == "self arrays timing_only"
    assert " ".join(sorted(cli.main.commands)) == (
        "capture compare compile devices doctor export inspect opt profile replay run script "
        "tune zoo"
    )


def test_a_card_from_a_later_release_is_refused(executable, tmp_path):
    archive.save(replace(executable._model, options=Options("p900")), tmp_path / "m.ttc")
    with pytest.raises(ttc.UnsupportedError, match="'p900', a card that this ttc lacks"):
        ttc.load(tmp_path / "m.ttc")


def test_a_model_is_read_from_a_pipe(monkeypatch):
    text = jax.jit(model).lower(X).as_text().encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    np.testing.assert_array_equal(ttc.compile("-").run(X)[0], X @ WEIGHTS + 1)


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_paused_and_left_as_it_was(enabled):
    seen, lowered = [], jax.jit(model).lower(X)
    (gc.enable if enabled else gc.disable)()
    try:
        pipeline.compile_model(lowered, Options(), explain=lambda _: seen.append(gc.isenabled()))
        with pytest.raises(ttc.InvalidInputError):
            ttc.compile("func.func @main(")
        assert (seen, gc.isenabled()) == ([False], enabled)
    finally:
        gc.enable()


@pytest.mark.parametrize("option", [{"entry": 3}, {"input_shapes": 3}])
def test_an_argument_of_the_wrong_type_is_named(option):
    with pytest.raises(ttc.InvalidInputError, match=r"(function|not) 3"):
        ttc.compile("func.func @main() { return }", **option)
