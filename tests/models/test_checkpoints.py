"""Loading from folders. With transformers installed, each architecture is held to its own."""

import json

import jax
import numpy as np
import pytest

from ttc.models import ZOO, Classifier, ModelError, sources

safetensors = pytest.importorskip("safetensors.numpy")

_WORDS = ["[UNK]", "[MASK]", "a", "cat", "user", ":"]
_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
_TOKENIZER = {
    "version": "1.0",
    "added_tokens": [{"id": 1, "content": "[MASK]", "special": True, **_FLAGS}],
    "pre_tokenizer": {"type": "Whitespace"},
    "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {word: number for number, word in enumerate(_WORDS)},
    },
}


def write_json(path, value):
    path.write_text(json.dumps(value))


@pytest.fixture
def folder(tmp_path):
    """The tiny GPT-2, whose arrays have the names and shapes of a checkpoint's."""
    model = ZOO["gpt2"].load_model("tiny")
    items = [(f"transformer.{name}", array) for name, array in model.weights.items()]
    safetensors.save_file(dict(items[:5]), tmp_path / "model-00001-of-00002.safetensors")
    safetensors.save_file(dict(items[5:]), tmp_path / "model-00002-of-00002.safetensors")
    write_json(tmp_path / "config.json", model.config | {"model_type": "gpt2"})
    write_json(tmp_path / "tokenizer.json", _TOKENIZER)
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
    write_json(tmp_path / "tokenizer_config.json", {"chat_template": template})
    return tmp_path


def test_a_folder_gives_weights_tokens_and_the_chat_template(folder):
    loader = ZOO["gpt2"]
    model, expected = loader.load_model(folder=folder), loader.load_model("tiny")
    assert {k: v.tobytes() for k, v in model.weights.items()} == {
        k: v.tobytes() for k, v in expected.weights.items()
    }
    (tokens,) = loader.load_inputs(model, prompt=model.tokenizer.chat("a cat"), batch=2)
    assert tokens.tolist() == [[4, 5, 2, 3]] * 2
    assert model.tokenizer.decode([2, 3]) == "a cat"


def test_seeds_give_different_weights():
    first, second = (ZOO["vit"].load_model("tiny", seed=seed).weights for seed in (0, 1))
    assert not any(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "bert"}, "type bert, but gpt2 needs gpt2"),
        ({"n_embd": 96}, r"wte.weight is \[300, 64\], but config.json implies \[300, 96\]"),
        ({"n_layer": 3}, "no tensor h.2.ln_1.weight"),
        ({"n_layer": "two"}, "n_layer in config.json cannot be 'two'"),
        ({"n_head": 5}, "n_embd in config.json is no multiple of n_head"),
        ({"n_inner": [1]}, "config.json"),
        ({"activation_function": "relu"}, "only 'gelu_new' is implemented"),
    ],
)
def test_a_wrong_config(folder, change, message):
    write_json(folder / "config.json", json.loads((folder / "config.json").read_text()) | change)
    with pytest.raises(ModelError, match=message):
        ZOO["gpt2"].load_model(folder=folder)


@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer.json", "model-00002-of-00002.safetensors"]
)
def test_a_cut_or_missing_file(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(ModelError, match=name):
        ZOO["gpt2"].load_model(folder=folder)
    (folder / name).unlink()
    with pytest.raises(ModelError, match=f"cannot read {name}|has no tensor"):
        ZOO["gpt2"].load_model(folder=folder)


def test_a_failed_download(monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(sources.optional("huggingface_hub"), "snapshot_download", unreachable)
    with pytest.raises(ModelError, match="cannot download openai-community/gpt2: no network"):
        ZOO["gpt2"].load_model()


@pytest.mark.parametrize(
    ("name", "kind", "change"),
    [
        ("gpt2", "GPT2LMHeadModel", {}),
        ("smollm2", "LlamaForCausalLM", {"hidden_size": 96, "tie_word_embeddings": False}),
        ("llama", "LlamaForCausalLM", {}),
        ("bert", "BertForMaskedLM", {}),
        ("minilm", "BertModel", {}),
        ("resnet50", "ResNetForImageClassification", {}),
        ("vit", "ViTForImageClassification", {}),
    ],
)
def test_the_architecture_is_that_of_transformers(tmp_path, name, kind, change):
    torch, architecture = pytest.importorskip("torch"), pytest.importorskip("transformers")
    architecture = getattr(architecture, kind)
    config = ZOO[name].load_model("tiny").config | change | {"initializer_range": 0.1}
    torch.manual_seed(0)
    theirs = architecture(architecture.config_class(**config)).eval().requires_grad_(False)
    for vector in theirs.state_dict().values():
        if vector.ndim == 1 and vector.is_floating_point():
            vector += 0.2 * torch.rand_like(vector)
    theirs.save_pretrained(tmp_path)
    write_json(tmp_path / "tokenizer.json", _TOKENIZER)
    write_json(tmp_path / "preprocessor_config.json", {})
    loader = ZOO["smollm2" if name == "llama" else name]
    model = loader.load_model(folder=tmp_path, dtype="float32")
    given = {} if isinstance(model, Classifier) else {"prompt": "a [MASK]" + " cat a" * 20}
    inputs = loader.load_inputs(model, **given)
    got = jax.tree.leaves(jax.jit(model.apply)(model.weights, *inputs))
    first = torch.tensor(inputs[0])
    if isinstance(model, Classifier):
        expected = theirs(first.permute(0, 3, 1, 2))[0]
    else:
        mask = {"attention_mask": torch.tensor(inputs[1])} if len(inputs) > 1 else {}
        expected = theirs(first.long(), **mask)[0]
    if name == "bert":
        got, expected = got[1:], expected[:, 1]
    np.testing.assert_allclose(got[0], expected, atol=1e-4)
