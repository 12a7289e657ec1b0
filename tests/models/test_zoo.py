"""The tiny variant of every model on the simulated card, and `ttc zoo`."""

import json

import jax
import numpy as np
import pytest
from click.testing import CliRunner

import ttc
from ttc.cli import main
from ttc.models import ZOO
from ttc.runtime.model import Options
from ttc.zoo.generation import Generator
from ttc.zoo.loaded import LoadedStage


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_PLATFORMS", jax.config.jax_platforms or "cpu")  # `ttc zoo` sets it.
    return lambda *words: CliRunner().invoke(main, list(words))


# GPT-2 and Llama have tests of their own below.
@pytest.mark.parametrize("name", ["smollm2", "bitnet", "bert", "minilm", "resnet50", "vit"])
@pytest.mark.slow
def test_survey(command, tmp_path, name):
    done = command("zoo", "survey", name, "--variant", "tiny", "--batch", "2", "-o", "out.jsonl")
    record = json.loads(done.stdout)
    assert (done.exit_code, record["status"], record["scalar_programs"]) == (0, "ok", [])
    assert record["correlation"] > 0.999
    assert record["predicted_per_second"] > 0 and record["compile_seconds"] > 0
    assert (tmp_path / "out.jsonl").read_text() == done.stdout


def test_the_survey_carries_on_past_a_failure(command):
    done = command("zoo", "survey", "llama", "bitnet", "--variant", "pretrained")
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(r["model"], r["status"], r["error_class"]) for r in records] == [
        (name, "error", "InvalidInputError") for name in ("llama", "bitnet")
    ]
    assert done.exit_code == 1


def test_users_have_their_own_positions_and_the_cache_stays_on_the_card(monkeypatch):
    model = ZOO["llama"].load_model("tiny", dtype="float32")
    generator, downloads = Generator(model, 2, 45, 32, Options("n150")), []
    download = LoadedStage.download
    monkeypatch.setattr(LoadedStage, "download", lambda *x: downloads.append(x[0]) or download(*x))
    # The longer prompt needs a second chunk, which must step back to fit the context.
    prompts = [np.random.default_rng(n).integers(0, 300, n).tolist() for n in (1, 43)]
    made = list(generator.generate(prompts, 3))
    logits = np.stack([np.vstack([step.logits for step in steps]) for _, steps in made], 1)
    np.testing.assert_array_equal(np.stack([tokens for tokens, _ in made], 1), logits.argmax(-1))
    for prompt, got in zip(prompts, logits, strict=True):
        tokens = np.int32([[*prompt, *got.argmax(-1)[:-1]]])
        expected = jax.jit(model.apply)(model.weights, tokens)[0, len(prompt) - 1 :]
        np.testing.assert_allclose(got, expected, atol=1e-2 * np.abs(expected).max())  # As --check.
    assert {*downloads} == {generator.prefill.head.loaded, generator.decode.head.loaded}


def test_run_streams_the_greedy_tokens(command):
    words = "--variant", "tiny", "--dtype", "float32", "--prompt", "Hi", "--tokens", "4"
    done = command("zoo", "run", "gpt2", *words, "--check")
    model, tokens = ZOO["gpt2"].load_model("tiny", dtype="float32"), np.zeros((1, 6), np.int32)
    tokens[0, :2], apply = list(b"Hi"), jax.jit(model.apply)
    for position in range(2, 6):
        tokens[0, position] = np.argmax(apply(model.weights, tokens)[0, position - 1])
    assert done.exit_code == 0
    assert done.stdout.splitlines()[0] == "".join(f"<{token}>" for token in tokens[0])
    assert "Predicted on a p150" in done.stdout and "tokens/s" in done.stdout


def test_run_prints_labels_and_the_export_gives_the_same(command):
    image = pytest.importorskip("PIL.Image")
    image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70), np.uint8)).save("in.png")
    words = "vit", "--variant", "tiny", "--image", "in.png"
    title, best, *_ = command("zoo", "run", *words).stdout.splitlines()
    suggested = command("zoo", "export", *words).stderr.partition("with: ttc ")[2].split()
    assert command(*suggested, "--outputs", "out.npy").exit_code == 0
    assert title == "in.png" and best.endswith(f"class {np.load('out.npy').argmax()}")


def test_the_export_of_a_folder_has_its_name_and_leaves_its_weights_alone(command, tmp_path):
    pytest.importorskip("safetensors")
    (folder := tmp_path / "my gpt").mkdir()
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 1, "vocab_size": 256}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    words = "zoo", "export", "my gpt/", "--variant", "random"
    assert "ttc run 'my gpt.mlir'" in command(*words).stderr
    done = command(*words, "-o", "my gpt/model.mlir")
    assert done.exit_code == 2 and "weights of the checkpoint" in done.stderr


def test_ternary_weights_lose_nothing_in_four_bits():
    model = ZOO["bitnet"].load_model("tiny")
    matrix = model.weights["layers.0.mlp.up_proj.weight"]
    assert set(np.unique(matrix.astype(int))) == {-1, 0, 1}
    identity = np.eye(len(matrix), dtype=matrix.dtype)
    lowered = jax.jit(lambda x, w: x @ w).lower(identity, matrix)
    executable = ttc.compile(lowered, weights={"w": matrix}, weight_dtype="bfp4_b")
    np.testing.assert_array_equal(executable.run(identity)[0], matrix)


def test_list_names_every_model(command):
    lines = command("zoo", "list").stdout.splitlines()
    assert [line.split()[0] for line in lines[1:]] == list(ZOO)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gpt3"], "no model 'gpt3'; it has: gpt2"),
        (["gpt2", "--prompt", "x" * 129], "the prompt has 129 tokens, but at most 128 fit"),
        (["gpt2", "--prompt", "x" * 120], "120 tokens and 20 more"),
        (["gpt2", "--context", "4096"], "at most 128 tokens"),
        (["gpt2", "--prompt", ""], "empty"),
        (["gpt2", "--image", "cat.jpg"], "takes a prompt"),
        (["gpt2", "--top-p", "nan"], "--top-p must be a number"),
        (["gpt2", "--chat"], "no chat template"),
        (["gpt2", "--folder", "."], "reads no folder"),
        (["bert", "--prompt", "no blank"], "[MASK] exactly once"),
        (["minilm", "--context", "8"], "at most 8 fit"),
        (["vit", "--prompt", "a cat"], "takes an image"),
        (["vit", "--tokens", "3"], "generates no text"),
        (["vit", "--image", "cat.jpg"], "cat.jpg: cannot read the image: No such file"),
    ],
)
def test_bad_input(command, words, message):
    done = command("zoo", "run", *words, "--variant", "tiny")
    assert done.exit_code == 2 and message in done.stderr
