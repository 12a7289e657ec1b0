"""What is fused, how many cores work, and what goes through DRAM."""

import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner
from compiled.support import (
    attention,
    bf16,
    check,
    compiled,
    convolution,
    explained,
    layer_norm,
    mlp,
    normal,
)

import ttc
from ttc import cli, opt


def traffic(report, *arrays):
    return report.dram_bytes / sum(array.nbytes for array in (*arrays, *report.outputs))


def sources(executable, tmp_path):
    executable.export(tmp_path / "export")
    return "".join(path.read_text() for path in (tmp_path / "export").rglob("*.cpp"))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (jax.nn.softmax, [(2048, 256)]),
        (layer_norm, [(2048, 256), (256,), (256,)]),
        (lambda x, w, b: jax.nn.relu(x @ w + b), [(512, 512), (512, 512), (512,)]),
        (lambda x, q, k: (x @ q, x @ k), [(512, 512)] * 3),
        (lambda x: jnp.exp(x.reshape(256, 4, 64).transpose(1, 0, 2)), [(256, 256)]),
    ],
)
def test_one_program_reads_its_inputs_once(function, shapes):
    arrays = [normal(*shape, dtype=bf16, seed=n) for n, shape in enumerate(shapes)]
    report = check(function, *arrays, tolerance=3e-2)
    assert len(report.programs) == 1
    assert traffic(report, *arrays) < 1.15


def causal(q, k, v):
    scores = q @ k.swapaxes(1, 2) / 8
    mask = jnp.tril(jnp.ones(scores.shape[1:], bool))
    return jax.nn.softmax(jnp.where(mask, scores, -jnp.inf)) @ v


def library(q, k, v):
    heads_inside = (x.swapaxes(0, 1) for x in (q, k, v))
    return jax.nn.dot_product_attention(*heads_inside, is_causal=True)


@pytest.mark.parametrize("function", [attention, causal, library])
def test_attention_keeps_its_scores_on_the_core(function):
    arrays = [normal(4, 512, 64, dtype=bf16, seed=seed) for seed in range(3)]
    report = check(function, *arrays, tolerance=4e-2, opt_level=1)
    [program] = (program for program in report.programs if program.flops)
    assert program.bank_bytes[:, 1].sum() == report.outputs[0].nbytes


def test_attention_with_heads_inside_has_tiles_of_tokens():
    arrays = [normal(2, 128, 4, 64, dtype=bf16, seed=seed) for seed in range(3)]
    report = check(jax.nn.dot_product_attention, *arrays, tolerance=4e-2)
    products = 2 * 2 * 4 * 128 * 128 * 64
    assert sum(program.flops for program in report.programs) < 8 * products


def test_channels_first_images_are_not_read_again_and_again():
    x, w = normal(2, 64, 12, 28, dtype=bf16), normal(64, 64, 3, 3, dtype=bf16)
    report = check(lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME"), x, w, tolerance=1e-2)
    assert traffic(report, x, w) < 8


def test_tensors_stay_in_l1_between_programs():
    shapes = [(512, 256), (256, 1024), (1024,), (1024, 512)]
    arrays = [normal(*shape, dtype=bf16) for shape in shapes]
    fused, kept = (check(mlp, *arrays, tolerance=2e-2, opt_level=level) for level in (1, 2))
    assert traffic(kept, *arrays) < 1.15
    hidden_bytes = 512 * 1024 * 2
    assert fused.dram_bytes - kept.dram_bytes >= 2 * hidden_bytes


def test_a_norm_finds_its_rows_on_its_own_cores():
    def function(x, gain, bias):
        y = x * x + 1
        return layer_norm(y, gain, bias) + jnp.roll(y, 32, 0)

    arrays = [normal(*shape, dtype=bf16) for shape in [(512, 768), (768,), (768,)]]
    check(function, *arrays, tolerance=3e-2)
    assert max(tensor.l1_shard for tensor in explained(function, *arrays)[0].tensors) > 1


def test_cores_read_from_the_banks_beside_them():
    x, w = normal(32, 512, dtype=bf16), normal(512, 11008, dtype=bf16)
    check(jnp.matmul, x, w, tolerance=1e-2)
    assert "beside the banks" in explained(jnp.matmul, x, w)[1]


def test_a_core_without_a_part_does_no_work():
    x, w = normal(3072, dtype=bf16), normal(3072, 768, dtype=bf16)
    report = check(jnp.matmul, x, w, tolerance=1e-2)
    assert "beside the banks" in explained(jnp.matmul, x, w)[1]
    assert sum(program.flops for program in report.programs) < 1.2 * 2 * 32 * w.size


@pytest.mark.parametrize("index", [np.int32, np.int64, np.uint64])
def test_argmax_stays_on_the_tile_units(index):
    x = normal(3, 50)
    x[1], x[2, [7, 9]] = -np.inf, np.nan
    with jax.enable_x64():
        report = check(lambda x: jax.lax.argmax(x, 1, index), x, tolerance=0)
    assert not any(program.scalar for program in report.programs)


def test_narrow_rows_move_as_whole_pages():
    x = normal(4, 56, 56, 3)
    assert check(lambda x: x + 1, x, tolerance=0).device_ns < 10_000


def test_an_activation_stays_with_the_product_before_it():
    shapes = [(256, 768), (768, 512), (512,), (512, 10)]
    executable = compiled(mlp, *(np.zeros(shape, bf16) for shape in shapes))
    first, *_ = executable._model.programs
    assert any("tanh" in source for source in first.sources)


def test_a_long_product_stays_apart_from_a_norm():
    shapes = [(3072, 3072), (3072, 768), (768,), (768,)]
    arrays = [np.zeros(shape, bf16) for shape in shapes]
    executable = compiled(lambda x, w, *rest: layer_norm(x @ w, *rest), *arrays)
    assert len(executable.profile(*arrays, timing_only=True).programs) == 2


def test_an_awkward_operand_is_gathered_by_many_cores():
    x, w = normal(32, 256, 4, dtype=bf16), normal(1024, 512, dtype=bf16)
    gather, *_ = check(lambda x, w: x.reshape(32, -1) @ w, x, w, tolerance=1e-2).programs
    assert gather.cores >= 8 and gather.dram_bytes < w.nbytes


def test_a_convolution_reads_dram_once():
    x, w = normal(8, 16, 32, 64, dtype=bf16), normal(3, 3, 64, 64, dtype=bf16)
    assert traffic(check(convolution, x, w, tolerance=1e-2), x, w) < 1.5


@pytest.mark.parametrize(
    ("function", "shapes"),
    [(jnp.sum, [(1_000_003,)]), (jnp.max, [(1000, 999)]), (jnp.matmul, [(8, 50_000), (50_000, 8)])],
)
def test_a_long_reduction_is_spread(function, shapes):
    report = check(function, *(normal(*shape) + 1 for shape in shapes), tolerance=2e-3)
    assert max(program.cores for program in report.programs) > 16


def test_a_cache_write_costs_what_it_writes():
    def write(cache, row, at):
        return jax.lax.dynamic_update_slice(cache, row, (0, at, 0))

    cache, row, at = normal(4, 1024, 64), normal(4, 1, 64), np.int32(77)
    report = ttc.compile(jax.jit(write, donate_argnums=0).lower(cache, row, at)).profile(
        cache, row, at
    )
    np.testing.assert_array_equal(report.outputs[0], write(cache, row, at))
    assert report.dram_bytes < cache.nbytes / 8


@pytest.mark.parametrize(
    ("dtype", "tolerance", "size"), [("bfp8_b", 3e-2, 0.3), ("bfp4_b", 0.3, 0.2)]
)
def test_block_float_weights(dtype, tolerance, size):
    w, x = normal(500, 700), normal(8, 700)
    report = check(lambda x: x @ jnp.asarray(w).T, x, tolerance=tolerance, weight_dtype=dtype)
    assert report.dram_bytes < size * w.nbytes + 200_000


@pytest.mark.parametrize(
    ("function", "call"),
    [
        (jax.nn.gelu, "gelu_tanh_tile"),
        (
            lambda x: 0.5 * x * (jnp.tanh(0.7978846 * x * (1 + 0.044715 * x * x)) + 1),
            "gelu_tanh_tile",
        ),
        (lambda x: x / 2 * (1 + jax.lax.erf(x / 2**0.5)), "gelu_tile"),
        (jax.nn.silu, "silu_tile"),
        (jax.nn.sigmoid, "sigmoid_tile"),
        (lambda x: jax.nn.gelu(x, approximate=False), "gelu_tile"),
        (lambda x: jax.nn.relu(x) + 1, "relu_tile"),
        (lambda x: jax.nn.relu(x @ x), "pack_relu_config"),
    ],
)
def test_activations_use_their_own_call(function, call, tmp_path):
    x = normal(40, 40, dtype=bf16) * 2
    check(function, x, tolerance=1e-2)
    assert call in sources(compiled(function, x), tmp_path)


def test_compilation_is_deterministic(tmp_path):
    arrays = [normal(2, 70, 40, dtype=bf16)] * 3
    lowered = jax.jit(attention).lower(*arrays)
    for name in "ab":
        ttc.compile(lowered).save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_every_stage_round_trips(tmp_path, capsys):
    def function(x, w, rows):
        y = jax.nn.softmax(x @ w)[rows]
        return jax.lax.fori_loop(0, 3, lambda n, y: y.at[rows].add(y), y)

    compiled(function, normal(70, 40), normal(40, 50), np.arange(3), dump_ir=tmp_path)
    distinct = {path.read_text(): path for path in sorted(tmp_path.iterdir())}
    for path in distinct.values():
        opt.main([str(path)])
        once = capsys.readouterr().out
        assert len(once.strip().splitlines()) == len(path.read_text().strip().splitlines())
        path.write_text(once)
        opt.main([str(path)])
        assert capsys.readouterr().out == once


def test_explain_and_autotune(tmp_path, monkeypatch):
    arrays = [normal(*shape) for shape in [(512, 256), (256, 512), (512,), (512, 512)]]
    model = tmp_path / "model.mlir"
    model.write_text(jax.jit(mlp).lower(*arrays).as_text())
    output = CliRunner().invoke(cli.main, ["compile", str(model), "--explain", "--autotune"]).output
    assert "model.mlir" in output
    for reason in (
        "fused into",
        "not fused into its users, because",
        "in L1",
        "the fastest",
    ):
        assert reason in output
    tuned, plain = ttc.load(tmp_path / "model.ttc"), ttc.compile(model)
    assert tuned.profile(*arrays).device_ns <= 1.01 * plain.profile(*arrays).device_ns
    monkeypatch.setattr("ttc.executable._time_alone", pytest.fail)
    ttc.compile(model, autotune=True)


def test_autotune_keeps_tensors_in_l1_apart(monkeypatch):
    """Else a trial would fault, by writing what it is still reading."""
    offsets = []

    def time_alone(model):
        offsets.append([tensor.l1_offset for tensor in model.tensors if tensor.l1_grid])
        return 1

    monkeypatch.setattr("ttc.executable._time_alone", time_alone)
    monkeypatch.setattr("ttc.compiler.planning.autotune.cache", mock.Mock(get=lambda key: None))
    compiled(lambda x: x @ x @ x @ x, normal(320, 320, dtype=bf16), autotune=True)
    assert max(map(len, offsets)) == 2
    assert all(len(set(each)) == len(each) for each in offsets)


def test_a_plan_is_explained_beside_its_runner_up():
    x = normal(512, 512, dtype=bf16)
    found = re.search(r"at (\S+) us; the runner-up .* at (\S+) us", explained(jnp.matmul, x, x)[1])
    assert 0 < float(found[1]) <= float(found[2])
