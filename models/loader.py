"""The models of the zoo, and the one way to load them."""

import math
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ttc.models import bert, bitnet, falcon, gpt2, llama, mixtral, resnet, vit
from ttc.models.errors import ModelError
from ttc.models.sources import Checkpoint, Config, Seeded
from ttc.models.tasks import Classifier, Model
from ttc.models.weights import Array, Weights

PathLike = str | os.PathLike[str]
DTYPES = ("bfloat16", "float32")
# With any of these, transformers builds other layers than the architecture's own.
_UNIMPLEMENTED = ("quantization_config", "pruned_heads", "per_layer_config")
_MOST_PARTS = 1000
_COUNTS = {"num_hidden_layers": "layers", "n_layer": "layers", "num_local_experts": "experts"}


@dataclass(frozen=True)
class Loader:
    name: str
    task: str
    repository: str | None
    """Where its pretrained weights are on Hugging Face."""
    _architecture: type[Model]
    _config: Config
    """The config.json of the random variant."""
    _tiny: Config
    folder: Path | None = None
    """Where its pretrained weights are, if they are not on Hugging Face."""

    @property
    def variants(self) -> tuple[str, ...]:
        """The first is the default. "random" has the full size, and "tiny" is random too."""
        is_trained = bool(self.repository or self.folder)
        return ("pretrained",) * is_trained + ("random",) + ("tiny",) * bool(self._tiny)

    def load_model(
        self,
        variant: str | None = None,
        *,
        folder: PathLike | None = None,
        dtype: str = "bfloat16",
        seed: int = 0,
        lazy: bool = False,
    ) -> Model:
        """`folder` holds a checkpoint to use in place of the download.

        If `lazy`, the weights stay in their files until they are asked for.
        """
        model = self._opened(variant, folder, dtype, seed)
        if not lazy:
            _ = model.weights
        return model

    def _opened(self, variant: str | None, folder: PathLike | None, dtype: str, seed: int) -> Model:
        if dtype not in DTYPES:
            raise ModelError(f"dtype must be {' or '.join(DTYPES)}, not {dtype!r}")
        if seed < 0:
            raise ModelError(f"seed cannot be negative, as {seed} is")
        if folder is not None and variant not in (None, "pretrained"):
            raise ModelError(f"the {variant} variant reads no folder")
        variant = "pretrained" if folder is not None else variant or self.variants[0]
        if variant not in self.variants:
            listed = ", ".join(self.variants)
            raise ModelError(f"{self.name} has no {variant} variant; it has: {listed}")
        if variant != "pretrained":
            sizes = {**self._config, **(self._tiny if variant == "tiny" else {})}
            # Random weights give tokens that mean nothing, so none ends the text.
            config: Config = {**self._architecture.completed(sizes), "eos_token_id": None}
            return self._built(config, Weights(Seeded(seed), dtype), None)
        if seed:
            warnings.warn(f"seed had no effect: {self.name}'s weights are pretrained", stacklevel=3)
        if (folder := folder or self.folder) is None:
            assert self.repository is not None
            checkpoint = Checkpoint.download(self.repository)
        else:
            checkpoint = Checkpoint(Path(folder), str(folder))
        return self._built(self._read(checkpoint), Weights(checkpoint, dtype), checkpoint)

    def _built(self, config: Config, weights: Weights, checkpoint: Checkpoint | None) -> Model:
        origin, kind = checkpoint.origin if checkpoint else self.name, self._architecture.TYPE
        try:
            return self._architecture(config, weights, checkpoint)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(
                f"{origin}: config.json does not describe a {kind}: {error}"
            ) from error

    def load_inputs(
        self,
        model: Model,
        *,
        prompt: str | Sequence[str] | None = None,
        image: PathLike | Sequence[PathLike] | None = None,
        batch: int | None = None,
        tokens: int | None = None,
    ) -> tuple[Array, ...]:
        """What `model.apply` takes after the weights; an example if nothing is given.

        Prompts and images repeat to fill `batch`. Text is padded to `tokens`.
        """
        takes_images = isinstance(model, Classifier)
        if (prompt, tokens) != (None, None) if takes_images else image is not None:
            wanted, other = ("an image", "text") if takes_images else ("a prompt", "an image")
            raise ModelError(f"{self.name} takes {wanted}, not {other}")
        given: Any = image if takes_images else prompt
        rows = [given] if given is None or isinstance(given, str | os.PathLike) else list(given)
        batch = len(rows) if batch is None else batch
        if not 0 < len(rows) <= batch:
            raise ModelError(f"a batch of {batch} cannot be made of {len(rows)} inputs")
        return model.inputs([rows[row % len(rows)] for row in range(batch)], tokens)

    def _read(self, checkpoint: Checkpoint) -> Config:
        origin, architecture = checkpoint.origin, self._architecture
        if (kind := checkpoint.config.get("model_type")) != architecture.TYPE:
            raise ModelError(
                f"{origin} holds a model of type {kind}, but {self.name} needs {architecture.TYPE}"
            )
        config = architecture.completed(checkpoint.config)
        given = {key: value for key, value in config.items() if value or key not in _UNIMPLEMENTED}
        refused = (key for key in _UNIMPLEMENTED if key not in architecture.READS)
        checkpoint.require("config.json", given, {**architecture.FIXED, **dict.fromkeys(refused)})
        for key, usual in {"head_dim": None, **architecture.DEFAULTS}.items():
            if key == "eos_token_id":  # Also a list, or null.
                continue
            value: Any = config.get(key)
            if key in ("sliding_window", "head_dim"):
                fits = value is None or (type(value) is int and value > 0)
            elif key == "max_window_layers":
                fits = type(value) is int
            elif isinstance(usual, float):
                fits = type(value) in (int, float) and 0 <= value < math.inf
            else:
                fits = type(value) is type(usual) and (type(value) is not int or value > 0)
            if not fits:
                raise ModelError(f"{origin}: {key} in config.json cannot be {value!r}")
        for key, things in _COUNTS.items():
            if key in architecture.DEFAULTS and config[key] > _MOST_PARTS:
                raise ModelError(
                    f"{origin}: config.json has {config[key]} {things}; the most is {_MOST_PARTS}"
                )
        for whole, part in architecture.MULTIPLES.items():
            if config[whole] % config[part]:
                raise ModelError(f"{origin}: {whole} in config.json is no multiple of {part}")
        return config


def _sizes(width: int, depth: int, heads: int, inner: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "num_hidden_layers": depth,
        "num_attention_heads": heads,
        "intermediate_size": inner,
    }


_TINY_TEXT = _sizes(128, 2, 4, 256) | {"vocab_size": 300, "max_position_embeddings": 128}
_BERT = {
    "vocab_size": 30522,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "layer_norm_eps": 1e-12,
}
_SMOLLM2 = _sizes(576, 30, 9, 1536) | {
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e5,
    "tie_word_embeddings": True,
}
_LLAMA_1B = (_SMOLLM2 | _sizes(2048, 16, 32, 8192)) | {
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "rope_theta": 5e5,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 32,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 8192,
    },
}
_TINY_LLAMA = _TINY_TEXT | {"num_key_value_heads": 2, "head_dim": 64}
_IMAGENET = {"image_size": 224, "num_labels": 1000}
_TINY_IMAGES = {"image_size": 64, "num_labels": 10}

_LOADERS = (
    Loader(
        "gpt2",
        "text-generation",
        "openai-community/gpt2",
        gpt2.Gpt2,
        {"n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024}
        | {"vocab_size": 50257, "layer_norm_epsilon": 1e-5},
        {"n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": 128, "vocab_size": 300},
    ),
    Loader(
        "smollm2",
        "text-generation",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        llama.Llama,
        _SMOLLM2,
        _TINY_LLAMA | {"num_attention_heads": 3, "num_key_value_heads": 1},
    ),
    Loader("llama", "text-generation", None, llama.Llama, _LLAMA_1B, _TINY_LLAMA),
    Loader("bitnet", "text-generation", None, bitnet.TernaryLlama, _LLAMA_1B, _TINY_LLAMA),
    Loader(
        "bert",
        "fill-mask",
        "google-bert/bert-base-uncased",
        bert.MaskedBert,
        _BERT | _sizes(768, 12, 12, 3072),
        _TINY_TEXT | {"num_attention_heads": 2},
    ),
    Loader(
        "minilm",
        "embedding",
        "sentence-transformers/all-MiniLM-L6-v2",
        bert.SentenceBert,
        _BERT | _sizes(384, 6, 12, 1536),
        _TINY_TEXT,
    ),
    Loader(
        "resnet50",
        "image-classification",
        "microsoft/resnet-50",
        resnet.ResNet,
        _IMAGENET
        | {"embedding_size": 64, "depths": [3, 4, 6, 3], "hidden_sizes": [256, 512, 1024, 2048]},
        _TINY_IMAGES | {"embedding_size": 32, "depths": [2, 1], "hidden_sizes": [128, 256]},
    ),
    Loader(
        "vit",
        "image-classification",
        "google/vit-base-patch16-224",
        vit.Vit,
        _IMAGENET | _sizes(768, 12, 12, 3072) | {"patch_size": 16, "layer_norm_eps": 1e-12},
        _TINY_IMAGES | _sizes(128, 2, 2, 256),
    ),
)
ZOO = {loader.name: loader for loader in _LOADERS}
_DECODERS = (
    *(gpt2.Gpt2, llama.Llama, llama.Mistral, llama.Qwen2, llama.Qwen3),
    *(falcon.Falcon, mixtral.Mixtral, bitnet.BitNet),
)
FAMILIES = {architecture.TYPE: architecture for architecture in _DECODERS}


def find(source: str) -> Loader:
    """By its name in the zoo or, for a language model, by its folder or its name on Hugging Face.

    Only config.json is read.
    """
    if source in ZOO:
        return ZOO[source]
    path = Path(source)
    path = path.parent if path.name == "config.json" else path
    if path.exists():
        checkpoint, place = Checkpoint(path, str(path)), {"folder": path}
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", source) and not path.parent.exists():
        checkpoint, place = Checkpoint.download(source, config_only=True), {}
    else:
        raise ModelError(
            f"the zoo has no model {source!r}; it has: {', '.join(ZOO)}. "
            "Nor is that a folder, or a name on Hugging Face"
        )
    kind = checkpoint.config.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        raise ModelError(
            f"{source}: model_type in config.json is {kind!r}; "
            f"only {', '.join(FAMILIES)} are implemented"
        )
    repository = None if place else source
    loader = Loader(source, "text-generation", repository, FAMILIES[kind], {}, {}, **place)
    return replace(loader, _config=loader._read(checkpoint))
