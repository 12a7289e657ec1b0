"""An option that changes nothing gives a warning, and no other does."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

import ttc
from ttc.cli import main

X = np.random.default_rng(0).standard_normal((32, 32), np.float32)
MODELS = {
    "add": lambda x: x + 1,
    "exp": jnp.exp,
    "bf16": lambda x: jnp.tanh(x.astype("bfloat16")).astype("float32") * x,
    "square": lambda x: x @ x,
    "bf16 square": lambda x: x.astype("bfloat16") @ x.astype("bfloat16"),
    "exact": lambda x: jnp.matmul(x, x, precision="highest"),
    "norm": lambda x: (x / x.sum(1, keepdims=True)).astype(jnp.bfloat16),
    "dense": lambda x: x @ X,
}


def compiled(function, **options):
    """The model, and the warnings about its options."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = ttc.compile(jax.jit(function).lower(X), **options)._model
    return model, [str(w.message) for w in caught if "no effect" in str(w.message)]


@pytest.mark.parametrize("name", MODELS)
def test_a_warning_comes_exactly_when_the_kernels_stay_the_same(name):
    usual, messages = compiled(MODELS[name])
    assert not messages
    for option, value in [
        ("precision", "fast"),
        ("precision", "highest"),
        ("fidelity", "lofi"),
        ("weight_dtype", "bfp8_b"),
    ]:
        if (name, value) == ("bf16", "fast"):
            continue  # Its tanh has the shorter routine either way.
        model, messages = compiled(MODELS[name], **{option: value})
        is_same = (model.programs, model.tensors) == (usual.programs, usual.tensors)
        assert [text.split()[0] for text in messages] == [option] * is_same, value


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input_shapes": [X.shape]}, "no argument has a dynamic shape"),
        ({"weights": {}}, "there are no arrays"),
        ({"autotune": True}, "no program has more than one plan"),
    ],
)
def test_options_with_nothing_to_act_on(options, cause):
    [message] = compiled(MODELS["add"], **options)[1]
    assert cause in message


def test_the_command_line_names_its_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_PLATFORMS", jax.config.jax_platforms or "cpu")  # `--check` sets it.
    (tmp_path / "m.mlir").write_text(jax.jit(lambda x: x > 0).lower(X).as_text())
    np.save("x.npy", X)
    line = "run m.mlir --inputs x.npy --check"
    done = CliRunner().invoke(main, line.split())
    assert (done.exit_code, done.stderr) == (0, "")
    done = CliRunner().invoke(main, f"{line} --weight-dtype bfp8_b --seed 3 --atol 1".split())
    flags = [note.split()[1] for note in done.stderr.splitlines()]
    assert (done.exit_code, flags) == (0, ["--weight-dtype", "--seed", "--atol"])
