"""The families of language models, their sampling, and their sizes."""

import json

import jax
import numpy as np
import pytest
from click.testing import CliRunner
from models.families import FAMILIES, saved

from ttc import cli, models
from ttc.models.sampling import Sampling


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.extras
def test_the_family_is_that_of_transformers(name, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    with torch.compiler.set_stance("force_eager"):
        tokens = np.random.default_rng(0).integers(0, 300, (2, 40), np.int32)
        want = saved(name, tmp_path)(torch.tensor(tokens).long()).logits
    model = models.find(str(tmp_path)).load_model(dtype="float32")
    got = jax.jit(model.apply)(model.weights, tokens)
    # An activation that lies at a tie may round to the next of its 8-bit levels.
    np.testing.assert_allclose(got, want, atol=0.2 if name.startswith("bitnet_") else 1e-3)


def test_one_token_reads_only_its_experts_and_gives_the_same(tmp_path):
    kind, settings = FAMILIES["mixtral"]
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind, **settings}))
    model = models.find(str(tmp_path)).load_model("random", dtype="float32")
    apply, tokens = jax.jit(model.apply), np.int32([[5], [6], [7]])
    np.testing.assert_allclose(
        apply(model.weights, tokens[:1]), apply(model.weights, tokens)[:1], atol=1e-4
    )


@pytest.mark.parametrize(
    ("sampling", "chances"),
    [
        (Sampling(), [0, 1, 0, 0]),
        (Sampling(1), [0.1, 0.4, 0.2, 0.3]),
        (Sampling(0.5), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        (Sampling(1, top_k=3), [0, 4 / 9, 2 / 9, 3 / 9]),
        (Sampling(1, top_p=0.6), [0, 4 / 7, 0, 3 / 7]),
        (Sampling(1, top_k=2, top_p=0.5), [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_by_their_chances(sampling, chances):
    logits, draws = np.log(np.tile([0.1, 0.4, 0.2, 0.3], (1000, 1))), np.arange(1000) / 1000
    tokens = jax.jit(sampling.pick)(logits, draws)
    np.testing.assert_allclose(np.bincount(tokens, minlength=4) / 1000, chances, atol=2e-3)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", jax.config.jax_platforms or "cpu")  # `ttc zoo` sets it.

    def run(verb, config, *words):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return CliRunner().invoke(cli.main, ["zoo", verb, str(tmp_path), *words])

    return run


_SMALL = {"model_type": "mistral", **FAMILIES["mistral"][1]}


@pytest.mark.slow
def test_an_estimate_is_the_speed_of_a_run_on_two_chips(command):
    words = "--target", "p300", "--context", "32", "--batch", "2"
    found = json.loads(command("estimate", _SMALL, *words, "--json").stdout)
    given = "--variant", "random", "--prompt", "x" * 30, "--tokens", "3", "--check"
    ran = command("run", _SMALL, *words, *given)
    assert ran.exit_code == 0, ran.output
    rate = float(ran.stdout.partition("p300: ")[2].split()[0].replace(",", ""))
    assert found["fits"] and found["tokens_per_second"] == pytest.approx(rate, rel=0.02)
    assert found["longest_context"] == 128 and found["first_token_ms"] > 0


@pytest.mark.slow
def test_a_model_that_does_not_fit_says_what_would(command):
    large = _SMALL | {"num_hidden_layers": 64, "intermediate_size": 1 << 18}
    done = command("run", large, "--variant", "random", "--target", "n150", "--prompt", "x")
    assert done.exit_code == 3 and "too much" in done.stderr
    assert "--target p150, p100; or --weight-dtype bfp8_b" in done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gemma2"}, "model_type in config.json is 'gemma2'; only gpt2, llama"),
        ({"hidden_act": "gelu"}, "hidden_act in config.json is 'gelu'"),
        ({"model_type": "falcon", "alibi": True}, "alibi in config.json is True"),
        ({"head_dim": 1.5}, "head_dim in config.json cannot be 1.5"),
        ({"model_type": "mixtral", "num_local_experts": 10**12}, "experts; the most is 1000"),
        ({"sliding_window": "all"}, "sliding_window in config.json cannot be 'all'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config in config.json"),
        ({"max_position_embeddings": 64}, "at most 64 tokens, not 128"),
    ],
)
def test_what_cannot_be_sized_is_refused_by_name(command, change, message):
    done = command("estimate", _SMALL | change)
    assert done.exit_code == 2 and message in done.stderr
