"""Arguments bound as constants, and `--locate`."""

import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

import ttc
from ttc.cli import main
from ttc.executable import compile_model
from ttc.locate import lines, locate
from ttc.runtime.model import Options
from ttc.weights import by_name

RANDOM = np.random.default_rng(0)
X, KERNEL = RANDOM.standard_normal((2, 64, 64), np.float32)
PARAMS = {"dense": {"kernel": KERNEL, "bias": X[0]}, "out": [{"bias": X[1]}]}


def layer(params, x):
    return x @ params["dense"]["kernel"].T + params["dense"]["bias"] - params["out"][0]["bias"]


LOWERED = jax.jit(layer).lower(PARAMS, X)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_PLATFORMS", jax.config.jax_platforms or "cpu")  # `--check` sets it.
    (tmp_path / "m.mlir").write_text(LOWERED.as_text(debug_info=True))
    return lambda line: CliRunner().invoke(main, line.split())


def test_bound_weights_leave_the_arguments_and_get_block_storage():
    reports = []
    for dtype in (None, "bfp8_b"):
        executable = ttc.compile(LOWERED, weights=PARAMS, weight_dtype=dtype)
        assert [spec.name for spec in executable.arguments] == ["x"]
        reports.append(executable.profile(X))
        np.testing.assert_allclose(reports[-1].outputs[0], layer(PARAMS, X), atol=0.4)
    assert reports[1].dram_bytes < reports[0].dram_bytes


def test_bound_and_external_weights_mix_in_the_order_of_the_arguments(tmp_path):
    half = KERNEL.astype("bfloat16")
    np.savez(tmp_path / "w.npz", p=half, w=KERNEL)
    lowered = jax.jit(lambda p, w: p + w).lower(half, KERNEL)
    executable = ttc.compile(lowered, weights=tmp_path / "w.npz", parameters=0)
    assert [each.position for each in executable._model.parameters] == [0]
    np.testing.assert_allclose(executable.run()[0], half + KERNEL, rtol=1e-6)
    assert [each.position for each in executable._embedded(keep_weights=True).weights] == [0, 1]


def test_a_donated_array_is_refused_by_name():
    (gone := jnp.array(KERNEL)).delete()
    with pytest.raises(ttc.InvalidInputError, match="the weight kernel is not an array"):
        ttc.compile(LOWERED, weights={"kernel": gone})


def test_every_kind_of_argument_can_be_bound():
    def function(flag, z, half, table, state, unused):
        return jnp.where(flag, z, 1), half, table.at[1].set(7), state.at[0].add(table[0])

    half = np.array([0.1, 3], np.float16)
    arrays = np.array([True, False]), X[0, :2] * 1j, half, np.int8([4, 5]), np.int8([1, 2]), X
    weights = {n: array for n, array in enumerate(arrays) if n != 4}
    jitted = jax.jit(function, donate_argnums=(3, 4), keep_unused=True)
    executable = ttc.compile(jitted.lower(*arrays), weights=weights)
    for _ in range(2):
        for got, expected in zip(
            executable.run(arrays[4]), jax.jit(function)(*arrays), strict=True
        ):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_a_compiled_file_can_be_checked_without_its_weights(command, tmp_path):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    tensors = {"dense/kernel": KERNEL.astype("bfloat16"), "params.out.0.bias": X[1], "step": X[2]}
    save_file(tensors, "w.safetensors")
    done = command("compile m.mlir --weights w.safetensors")
    assert done.exit_code == 0 and "no argument takes these weights: step" in done.stderr
    assert command("compile m.mlir --weights w.safetensors -o w.safetensors").exit_code == 2
    (tmp_path / "w.safetensors").unlink()
    assert len(ttc.load("m.ttc").arguments) == 2
    done = command("run m.ttc --check --locate")
    assert done.exit_code == 0 and "test_weights.py:" in done.stdout


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"bias": X[0]}, "bias could be any of"),
        ({"kernel": X[0]}, r"the weight kernel must be float32\[64, 64\], but is float32\[64\]"),
        ({"kernel": X > 0}, "but is bool"),
        ({"kernel": X, 1: X}, "both name"),
        ({"w": X}, r"no weight \(w\) is named after an argument"),
        ("absent.safetensors", "cannot read"),
        ([X], "a file or a mapping"),
    ],
)
def test_wrong_weights(weights, message):
    with pytest.raises(ttc.InvalidInputError, match=message):
        ttc.compile(LOWERED, weights=weights)


def lossy(x, w):
    y = jnp.tanh(x)
    y = y @ w
    return jax.lax.fori_loop(0, 2, lambda n, y: jnp.sin(y).at[n % 2 * jnp.arange(3)].add(1.0), y)


@pytest.mark.parametrize("level", [0, 2])
def test_locate_names_the_line_that_loses_accuracy(level):
    options = Options(opt_level=level, fidelity="lofi")
    losses = locate(compile_model(jax.jit(lossy).lower(X, KERNEL), options), [X, KERNEL])
    (worst,) = [loss for loss in losses if loss.isolated > 1e-5]
    assert worst.isolated > 1e-2 and all(
        loss.accumulated > 1e-2 for loss in losses if loss.program.name.startswith("sine")
    )
    line = lossy.__code__.co_firstlineno + 2
    assert f"  {__file__}:{line}: dot_general" in lines(losses)


def test_locate_reads_tensors_in_l1_and_blames_a_block_format_on_its_reader():
    def function(x, w):
        return jnp.cumsum(jnp.exp(x @ x.T / 64).T, 0)[::-1, :64] @ w

    x = RANDOM.standard_normal((400, 64), np.float32)
    lowered = jax.jit(function).lower(x, KERNEL)
    model = compile_model(lowered, Options("n150", weight_dtype="bfp4_b"), weights={"w": KERNEL})
    assert any(tensor.l1_grid for tensor in model.tensors)
    losses = list(locate(model, [x]))
    last = [loss for loss in losses if "dot_general" in loss.program.name][-1]
    others = [loss for loss in losses if loss is not last]
    assert max(loss.isolated for loss in others) < 2e-3 and last.isolated > 3e-2


def test_locate_needs_check(command):
    assert "--locate needs --check" in command("run m.mlir --locate").stderr


def test_external_parameters_come_when_the_model_loads(command, tmp_path):
    (tmp_path / "w").mkdir()
    first, *others = by_name(PARAMS).items()
    save_file = pytest.importorskip("safetensors.numpy").save_file
    save_file(dict([first]), tmp_path / "w/a.safetensors")
    save_file(dict(others), tmp_path / "w/b.safetensors")
    assert command("compile m.mlir --parameters params.* --weight-dtype bfp8_b").exit_code == 0
    assert not [name for name in zipfile.ZipFile("m.ttc").namelist() if "constants/" in name]
    assert "match XLA" in command("run m.ttc --weights w --check").output
    assert "give weights for params" in command("run m.ttc").output
    assert "the weights lack params" in command("run m.ttc --weights w/a.safetensors").output
    doubled = jax.tree.map(lambda x: 2 * x, PARAMS)
    bound = ttc.compile(LOWERED, weights=doubled, weight_dtype="bfp8_b")
    np.testing.assert_array_equal(ttc.load("m.ttc", doubled).run(X), bound.run(X))
    with pytest.raises(ttc.InvalidInputError, match=r"is float32\[1\], not float32\["):
        ttc.load("m.ttc", jax.tree.map(lambda x: x.ravel()[:1], PARAMS))


@pytest.mark.parametrize("slab", [1, 1 << 20])
def test_a_recipe_packs_what_binding_would(monkeypatch, slab):
    """Folded norms, joined and padded matrices, a gathered table, and what only the card can do."""

    def function(w, ids):
        x = w["table"][ids].astype(np.float32)
        x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True))
        x = x * w["gain"] + w["bias"]
        heads = jax.numpy.einsum("tk,hdk->htd", x, w["heads"]) * jax.lax.rsqrt(w["one"] ** 2 + 1)
        return (
            x @ w["wide"],
            x @ w["narrow"],
            heads,
            x + jax.numpy.floor(w["gain"]).max() + w["wide"].sum(1),
        )

    sizes = {"table": (70, 96), "gain": (96,), "bias": (96,), "one": (), "heads": (3, 33, 96)}
    sizes |= {"wide": (96, 160), "narrow": (96, 32)}
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in sizes.items()}
    weights["table"] = weights["table"].astype(jax.numpy.bfloat16)
    ids = np.int32([3, 69, 0, 7])
    lowered = jax.jit(function).lower(weights, ids)
    monkeypatch.setattr("ttc.runtime.recipes._SLAB", slab)
    executable = ttc.compile(lowered, weights=weights, parameters="w.*")
    kinds = {op.kind for recipe in executable._model.recipes for op in recipe.operations}
    assert kinds == {"parameter", "data", "view", "map", "einsum"}
    for got, want in zip(executable.run(ids), function(weights, ids), strict=True):
        np.testing.assert_allclose(got, want, atol=5e-3 * abs(want).max())


def test_a_weight_has_one_recipe_however_its_rows_are_split():
    def whole(gain, w, x):
        return x @ (gain[:, None] * w.T)

    def split(gain, w, x):
        scaled = gain.reshape(2, 32, 1) * w.T.reshape(2, 32, 64)
        return x @ scaled.reshape(64, 64)

    first, second = (
        compile_model(jax.jit(f).lower(X[0], KERNEL, X), Options(), parameters=[0, 1]).recipes
        for f in (whole, split)
    )
    assert [recipe.operations for recipe in first] == [recipe.operations for recipe in second]
