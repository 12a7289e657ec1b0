"""Formats and fidelities by the names of weights, and the search for them."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

import ttc
from ttc import cli

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((32, 512)).astype(jnp.bfloat16)
WEIGHTS = {
    name: (RANDOM.standard_normal((512, 2048)) * scale).astype(jnp.bfloat16)
    for name, scale in (("main.kernel", 0.05), ("side.kernel", 0.001))
}


def model(w, x):
    return (x @ w["main.kernel"]) + jnp.tanh(x[::-1] @ w["side.kernel"]).sum(0)


LOWERED = jax.jit(model).lower(WEIGHTS, X)


def formats(executable):
    return {t.name.split(".")[-2]: t.block_format for t in executable._model.tensors if t.name}


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"*": "bfp8_b", "*side*": "bfp4_b"}, {"main": "bfloat8_b", "side": "bfloat4_b"}),
        ("bfp4_b,main.kernel=none", {"main": None, "side": "bfloat4_b"}),
    ],
)
def test_a_pattern_gives_some_weights_another_format(given, wanted):
    assert formats(ttc.compile(LOWERED, weights=WEIGHTS, weight_dtype=given)) == wanted


def test_a_pattern_that_matches_no_weight_is_reported():
    with pytest.warns(UserWarning, match=r"'\*gate\*' matches no weight; .* w.main.kernel"):
        ttc.compile(LOWERED, weights=WEIGHTS, weight_dtype={"*": "bfp8_b", "*gate*": "bfp4_b"})


def test_tuning_spends_accuracy_where_it_matters_least(tmp_path):
    (tmp_path / "m.mlir").write_text(LOWERED.as_text(debug_info=True))
    np.savez(tmp_path / "w.npz", **{name: np.float32(w) for name, w in WEIGHTS.items()})
    np.save(tmp_path / "x.npy", np.float32(X))
    given = [tmp_path / "m.mlir", "--weights", tmp_path / "w.npz"]
    tune = ["tune", *given, "--inputs", tmp_path / "x.npy", "--correlation", "0.999"]
    for args in (
        [*tune, "-o", tmp_path / "options.json"],
        ["compile", *given, "--options", tmp_path / "options.json", "-o", tmp_path / "m.ttc"],
    ):
        result = CliRunner().invoke(cli.main, list(map(str, args)))
        assert result.exit_code == 0, result.output
    assert json.loads((tmp_path / "options.json").read_text())["weight_dtype"]
    executable = ttc.load(tmp_path / "m.ttc")
    assert formats(executable) == {"main": "bfloat8_b", "side": "bfloat4_b"}
    got, want = np.float32(executable.run(X)[0]), np.float32(model(WEIGHTS, X))
    assert np.corrcoef(got.ravel(), want.ravel())[0, 1] >= 0.999


def test_a_correlation_that_nothing_reaches_is_refused():
    with pytest.raises(ttc.InvalidInputError, match="even the most accurate weights give"):
        ttc.tune(LOWERED, [X], 1.0, weights=WEIGHTS)
