"""What makes a whole network fast: work done ahead of time, narrow formats, and the use of L1."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled import networks
from compiled.networks import convolve
from compiled.support import as_if_large, bf16, check, compiled, explained, normal, rotating_senders

import ttc
from ttc.compiler import pipeline
from ttc.compiler.codegen.verify import TooLargeError
from ttc.locate import locate

W, V, U = (normal(64, 64, dtype=bf16, seed=seed) / bf16(8) for seed in range(3))
BIAS = normal(64, dtype=bf16)


def correlation(got, want):
    return np.corrcoef(np.float64(got).ravel(), np.float64(want).ravel())[0, 1]


def kernels(executable):
    return "".join(k.kernel.source for p in executable._model.programs for k in p.kernels)


def batch_norm(y):
    mean, variance, gain = (jnp.asarray(normal(64, seed=seed)) for seed in range(3))
    return ((y - mean) * jax.lax.rsqrt(variance**2 + 0.1) * gain + BIAS).astype(bf16)


@pytest.mark.parametrize("groups", [1, 64])
def test_a_batch_norm_is_folded_into_its_convolution(groups):
    w = normal(3, 3, 64 // groups, 64, dtype=bf16)

    def layer(x):
        return jax.nn.relu6(batch_norm(convolve(x, w, groups=groups)))

    x = normal(1, 6, 32, 64, dtype=bf16) / bf16(32)
    executable = compiled(layer, x)
    np.testing.assert_allclose(np.float32(executable.run(x)[0]), np.float32(layer(x)), atol=0.06)
    assert not re.search("rsqrt|(mul|sub)_binary_tile", kernels(executable))


def test_a_factor_is_not_folded_at_highest_precision():
    def layer(x):
        return x @ np.float32(W) * np.float32(BIAS)

    for precision, folds in (("default", True), ("highest", False)):
        _, reasons = explained(layer, normal(32, 64), precision=precision)
        assert ("folded into its weights" in reasons) == folds


def test_projections_of_unequal_widths_are_one_product():
    def project(x):
        return x @ W, jnp.tanh(x @ V[:32].T), jnp.einsum("bsk,khd->hbsd", x, U.reshape(64, 2, 32))

    report = check(project, normal(2, 5, 64, dtype=bf16), tolerance=2e-2)
    assert sum(bool(launch.flops) for launch in report.programs) == 1


def test_a_residual_is_added_in_place_and_a_nan_that_it_loses_is_reported():
    wide = normal(512, 512, dtype=bf16) / bf16(32)

    def block(x, y):
        kept = x @ wide
        return (jnp.tanh(kept @ wide + y) @ wide + kept) @ wide

    x, y = normal(2, 256, 512, dtype=bf16)
    executable = compiled(block, x, y)
    model, wanted = executable._model, np.float32(jax.jit(block)(x, y))
    tensors = ([model.tensors[n] for n in (*s.inputs, *s.outputs)] for s in model.main.steps)
    places = [[tensor.l1_offset for tensor in each if tensor.l1_grid] for each in tensors]
    assert any(len(set(each)) < len(each) for each in places)
    np.testing.assert_allclose(np.float32(executable.run(x, y)[0]), wanted, atol=0.05)
    y[5, 7] = np.nan
    with pytest.warns(RuntimeWarning, match="a NaN was lost"):
        [got] = executable.run(x, y)
    np.testing.assert_allclose(np.float32(got)[6:], wanted[6:], atol=0.05)


def residual(x):
    return x + jax.nn.gelu(x @ V + BIAS) @ W


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (residual, (6, 20, 64)),
        (lambda x: residual(x.reshape(-1, 64)).reshape(x.shape).mean(1), (4, 24, 64)),
        (lambda x: residual(x - residual(x).mean(0)), (4, 10, 64)),
        (
            lambda x: convolve(convolve(x, W[None, None]), np.array([[W, V], [U, W]]), 2),
            (2, 6, 6, 64),
        ),
    ],
    ids=["plain", "reshaped", "statistics_of_the_batch", "windows"],
)
def test_a_batch_in_parts_gives_the_same(function, shape):
    x = normal(*shape, dtype=bf16)
    with as_if_large():
        model, reasons = explained(function, x)
    assert "parts of their batch" in reasons
    wanted = np.float32(jax.jit(function)(x))
    got = np.float32(ttc.Executable(model).run(x)[0])
    np.testing.assert_allclose(got, wanted, atol=3e-2 * abs(wanted).max())


def pooled(x):
    return jnp.tanh(x * x).sum(1) @ W


def test_a_weight_is_fetched_by_the_launch_before():
    x = normal(40, 32, 64, dtype=bf16)
    with as_if_large():
        executable = compiled(pooled, x)
        losses = locate(executable._model, [x])
    report = executable.profile(x)
    assert correlation(report.outputs[0], pooled(x)) > 0.9999
    assert "cb_prefetch" in kernels(executable)
    assert len(losses) == len(report.programs)
    assert max(loss.isolated for loss in losses) < 1e-2


def test_a_program_that_is_too_large_gives_up_its_prefetch(monkeypatch):
    build = pipeline.build_programs

    def refusing(module, options):
        if "cb_prefetch" in str(module):
            raise TooLargeError("too large")
        return build(module, options)

    monkeypatch.setattr(pipeline, "build_programs", refusing)
    monkeypatch.setattr("ttc.compiler.backend.assemble.build_programs", refusing)
    with as_if_large():
        check(pooled, normal(40, 8, 64, dtype=bf16), tolerance=2e-2)


def test_senders_take_turns():
    with rotating_senders():
        check(jnp.matmul, normal(100, 330, dtype=bf16), normal(330, 70, dtype=bf16), tolerance=1e-2)


@pytest.mark.parametrize(
    ("network", "inputs"),
    [
        (networks.resnet, [normal(2, 32, 32, 3, dtype=bf16)]),
        (
            networks.bert,
            [np.arange(64, dtype=np.int32).reshape(2, 32), np.tri(2, 32, 20, np.int32)],
        ),
    ],
    ids=["resnet", "bert"],
)
def test_a_network_at_the_fastest_settings(network, inputs):
    executable = compiled(network, *inputs, **networks.FASTEST)
    wanted = jax.tree.leaves(jax.jit(network)(*inputs))
    assert min(map(correlation, executable.run(*inputs), wanted)) > 0.99
    model = executable._model
    assert any(t.block_format for n, t in enumerate(model.tensors) if n not in model.constants)
    # The BERT's products are too short to gain from it.
    assert network is networks.bert or "16-bit DST" in kernels(executable)


def test_statistics_keep_their_width_beside_activations_in_block_float():
    def layer(x):
        y = jnp.tanh(x) @ np.tile(W, 8)
        return jnp.float32(y).var(0), y @ np.tile(V, (8, 8))

    x = normal(512, 64, dtype=bf16)
    executable = compiled(layer, x, activation_dtype="bfp8_b")
    np.testing.assert_allclose(executable.run(x)[0], layer(x)[0], rtol=1e-2)
    assert {t.dtype for t in executable._model.tensors if t.block_format} == {"bf16"}


def test_a_wrong_activation_dtype_is_refused():
    with pytest.raises(ttc.InvalidInputError, match="activation_dtype must be one of bfp8_b"):
        compiled(pooled, normal(2, 2, 64, dtype=bf16), activation_dtype="bfp4_b")


@pytest.mark.parametrize(
    ("users", "stored"), [(None, "bfloat8_b"), (np.int32([1, 0]), None)], ids=["tiles", "scalar"]
)
def test_rows_of_a_cache_in_block_float_are_replaced_alone(users, stored):
    executable, arrays, (cache, product) = networks.cached_product(users=users)
    model, got = executable._model, executable.run(*arrays)
    assert model.tensors[model.main.results[0]].block_format == stored
    np.testing.assert_array_equal(got[0], cache)
    np.testing.assert_allclose(np.float32(got[1]), np.float32(product), rtol=2**-7)
