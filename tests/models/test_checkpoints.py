"""Loading from folders. With transformers installed, each architecture is held to its own."""

import json

import jax
import numpy as np
import pytest

from ttc.models import ZOO, Classifier, ModelError, sources
from ttc.models.loader import FAMILIES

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
        ({"layer_norm_epsilon": -1.0}, "layer_norm_epsilon in config.json cannot be -1"),
        ({"n_head": 5}, "n_embd in config.json is no multiple of n_head"),
        ({"n_inner": [1]}, "config.json"),
        ({"activation_function": "relu"}, "only 'gelu_new' is implemented"),
        ({"quantization_config": {"bits": 4}}, "quantization_config in config.json is"),
        ({"tie_word_embeddings": False}, "no tensor lm_head.weight"),
        ({"num_hidden_layers": 3}, "no tensor h.2.ln_1.weight"),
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


def checkpoint(folder, monkeypatch, config):
    """A folder that has every tensor that is asked for."""
    safetensors.save_file({"unused": np.ones(1)}, folder / "model.safetensors")
    monkeypatch.setattr(sources.Checkpoint, "tensor", sources.Seeded(0).tensor)
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", _TOKENIZER)
    return folder


_SIZES = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
_LLAMA = _SIZES | {"model_type": "llama", "num_attention_heads": 2, "vocab_size": 32}


def test_missing_keys_take_the_defaults_of_transformers(tmp_path, monkeypatch):
    defaults = {
        "rope_theta": 1e4,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "num_key_value_heads": 2,
    }
    logits = []
    for config in (_LLAMA, _LLAMA | defaults, _LLAMA | defaults | {"rope_theta": 1e5}):
        folder = checkpoint(tmp_path, monkeypatch, config)
        model = ZOO["smollm2"].load_model(folder=folder, dtype="float32")
        logits.append(jax.jit(model.apply)(model.weights, np.int32([[1, 2, 3, 4]])))
        assert "lm_head.weight" in model.weights
        assert (model.max_tokens, model.stop_tokens) == (2048, {2})
    assert np.array_equal(logits[0], logits[1]) and not np.array_equal(logits[0], logits[2])
    write_json(tmp_path / "generation_config.json", {"eos_token_id": [3, 4]})
    assert ZOO["smollm2"].load_model(folder=tmp_path).stop_tokens == {3, 4}


@pytest.mark.parametrize("name", dict.fromkeys([*ZOO, *FAMILIES]))
@pytest.mark.extras
def test_the_defaults_are_those_of_transformers(name):
    architecture = FAMILIES.get(name) or ZOO[name]._architecture
    theirs = pytest.importorskip("transformers").AutoConfig.for_model(architecture.TYPE)
    found = theirs.to_dict() | {"num_labels": theirs.num_labels}
    found |= found.get("rope_parameters") or {}
    for key, value in architecture.DEFAULTS.items():
        assert json.dumps(found[key]) == json.dumps(value), key
    assert all(found.get(key, only) == only for key, only in architecture.FIXED.items())


def test_a_stored_head_is_used_if_it_differs_from_the_embedding(folder):
    tokens, tied = np.int32([[2, 3]]), ZOO["gpt2"].load_model(folder=folder)
    for factor in (1, -1):
        head = tied.weights["wte.weight"].astype(np.float32) * factor
        safetensors.save_file({"lm_head.weight": head}, folder / "model-head.safetensors")
        model = ZOO["gpt2"].load_model(folder=folder)
        assert ("lm_head.weight" in model.weights) == (factor != 1)
    got, expected = (jax.jit(m.apply)(m.weights, tokens) for m in (model, tied))
    np.testing.assert_array_equal(got, -expected)


_VIT = _SIZES | {"model_type": "vit", "num_attention_heads": 2}
_RESNET = {"model_type": "resnet", "depths": [1], "hidden_sizes": [32]}
_BERT = _LLAMA | {"model_type": "bert"}
_PROCESSOR = "preprocessor_config.json"


def test_an_embedding_is_scaled_only_if_the_checkpoint_says_so(tmp_path, monkeypatch):
    write_json(tmp_path / "modules.json", [{"type": "models.Transformer"}])
    folder = checkpoint(tmp_path, monkeypatch, _BERT)
    model = ZOO["minilm"].load_model(folder=folder, dtype="float32")
    hidden, embedding = jax.jit(model.apply)(model.weights, *model.inputs(["a cat"], None))
    np.testing.assert_allclose(embedding, hidden[:, :2].mean(1), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "config", "settings", "side", "white"),
    [
        ("vit", _VIT, {}, 224, 1),
        ("vit", _VIT, {"do_normalize": False, "image_mean": 9, "rescale_factor": 2}, 224, 510),
        ("vit", _VIT, {"do_rescale": False, "size": {"height": 224, "width": 224}}, 224, 509),
        ("resnet50", _RESNET, {}, 384, 1),
        ("resnet50", _RESNET, {"size": {"shortest_edge": 56}, "image_std": [0.25] * 3}, 56, 2),
    ],
)
def test_the_preprocessor(tmp_path, monkeypatch, name, config, settings, side, white):
    pixels = np.full((64, 64, 3), 255, np.uint8)
    pixels[:, :2] = 0
    pytest.importorskip("PIL.Image").fromarray(pixels).save(tmp_path / "a.png")
    write_json(tmp_path / _PROCESSOR, settings)
    model = ZOO[name].load_model(folder=checkpoint(tmp_path, monkeypatch, config), dtype="float32")
    [[image]] = ZOO[name].load_inputs(model, image=tmp_path / "a.png")
    assert (image.shape, image.max(), len(model.labels)) == ((side, side, 3), white, 2)
    # Only a small size crops, by an eighth, and so loses the black edge.
    assert (image.min() == white) == (side == 56)


@pytest.mark.parametrize(
    ("name", "config", "files", "message"),
    [
        ("smollm2", _LLAMA | {"partial_rotary_factor": 0.5}, {}, "partial_rotary_factor is 0.5"),
        ("smollm2", _LLAMA | {"rope_scaling": {"type": "longrope"}}, {}, "is 'longrope'"),
        ("vit", _VIT, {_PROCESSOR: {"do_center_crop": True}}, "do_center_crop in preprocessor"),
        ("vit", _VIT, {_PROCESSOR: {"size": 384}}, "is 384, but image_size in config.json is 224"),
        ("vit", _VIT, {_PROCESSOR: {"size": [224, 112]}}, "only square images"),
        ("vit", _VIT, {_PROCESSOR: {"image_std": "wide"}}, "image_std in .* cannot be 'wide'"),
        ("vit", _VIT, {_PROCESSOR: {"image_processor_type": "DeiTImageProcessor"}}, "DeiT"),
        ("minilm", _BERT, {"modules.json": [{"type": "models.Dense"}]}, "Dense in modules.json"),
        (
            "minilm",
            _BERT,
            {
                "modules.json": [{"type": "models.Pooling", "path": "pool"}],
                "pool/config.json": {"pooling_mode_cls_token": True},
            },
            "pooling_mode_cls_token in pool/config.json is True",
        ),
    ],
)
def test_what_is_not_implemented_is_refused(tmp_path, monkeypatch, name, config, files, message):
    (tmp_path / "pool").mkdir()
    for file, content in files.items():
        write_json(tmp_path / file, content)
    with pytest.raises(ModelError, match=message):
        ZOO[name].load_model(folder=checkpoint(tmp_path, monkeypatch, config))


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
@pytest.mark.extras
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


def test_a_chat_has_the_special_tokens_of_its_template_and_no_others(folder):
    single = [{"SpecialToken": {"id": "a", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    adds = {"type": "TemplateProcessing", "single": single, "pair": pair}
    adds["special_tokens"] = {"a": {"id": "a", "ids": [2], "tokens": ["a"]}}
    write_json(folder / "tokenizer.json", _TOKENIZER | {"post_processor": adds})
    write_json(folder / "tokenizer_config.json", {"bos_token": {"content": "a", "lstrip": False}})
    template = "{{ bos_token }} {% for m in messages %}{{ m.content }}{% break %}{% endfor %}"
    (folder / "chat_template.jinja").write_text(template, "utf-8-sig")
    tokenizer = ZOO["gpt2"].load_model(folder=folder, lazy=True).tokenizer
    assert tokenizer.encode("cat") == tokenizer.encode(tokenizer.chat("cat")) == [2, 3]
    (folder / "chat_template.jinja").write_text("{{ raise_exception('no users') }}")
    with pytest.raises(ModelError, match="template fails: no users"):
        tokenizer.chat("cat")


def test_the_files_of_other_saves_are_never_mixed_in(folder):
    def bias():
        return ZOO["gpt2"].load_model(folder=folder).weights["ln_f.bias"].tolist()

    want, shards = bias(), sorted(folder.glob("*.safetensors"))
    safetensors.save_file({"ln_f.bias": np.zeros(64, "f")}, folder / "model.old.safetensors")
    with pytest.raises(ModelError, match=r"model\.old\.safetensors both hold ln_f\.bias"):
        bias()
    listed = {name: path.name for path in shards for name in safetensors.load_file(path)}
    write_json(folder / "model.safetensors.index.json", {"weight_map": listed})
    assert bias() == want
    shards[0].write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ModelError, match="git lfs pull"):
        bias()
