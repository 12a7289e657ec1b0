"""Text to tokens and back."""

import json
import time
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from ttc.models.errors import ModelError, optional
from ttc.models.sources import Checkpoint, Config

MASK = "[MASK]"
_SPECIAL_TOKENS = "special_tokens_map.json"


class _Rendered(str):
    """A chat template has already written its special tokens."""


class Bytes:
    """For random weights, whose tokens mean nothing and are shown as numbers."""

    mask = 0xFF  # No UTF-8 text has this byte.

    def encode(self, text: str) -> list[int]:
        return list(text.encode(errors="replace").replace(MASK.encode(), bytes([self.mask])))

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(f"<{token}>" for token in tokens)

    def chat(self, message: str) -> str:
        raise ModelError("random weights have no chat template")


class Pretrained:
    def __init__(self, checkpoint: Checkpoint, vocabulary_size: int) -> None:
        self._checkpoint = checkpoint
        self._vocabulary_size = vocabulary_size
        library = optional("tokenizers").Tokenizer
        settings = checkpoint.read_json("tokenizer.json") | {"padding": None, "truncation": None}
        try:
            own = library.from_str(json.dumps(settings))
            # From version 1 on it must be compiled, but transformers still asks for version 0.
            own = own.compile() if hasattr(own, "compile") else own
        except Exception as error:  # The library raises nothing narrower.
            raise ModelError(f"{checkpoint.origin}: cannot read tokenizer.json: {error}") from None
        self._own = own
        self.mask: int | None = own.token_to_id(MASK)

    def encode(self, text: str) -> list[int]:
        plain, adds = text.encode(errors="replace").decode(), not isinstance(text, _Rendered)
        tokens = list(self._own.encode(plain, add_special_tokens=adds).ids)
        if max(tokens, default=0) >= self._vocabulary_size:
            origin = self._checkpoint.origin
            raise ModelError(f"{origin}: the tokenizer gives {max(tokens)}, which the model lacks")
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._own.decode([int(token) for token in tokens]))

    def chat(self, message: str) -> str:
        """The prompt that asks an instruction-tuned model to answer `message`."""
        checkpoint, jinja = self._checkpoint, optional("jinja2")
        settings = checkpoint.read_json("tokenizer_config.json")
        if (checkpoint.folder / _SPECIAL_TOKENS).is_file():
            settings = checkpoint.read_json(_SPECIAL_TOKENS) | settings
        given = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and token is not None
        }
        given |= {"messages": [{"role": "user", "content": message}], "add_generation_prompt": True}

        def fail(why: str) -> NoReturn:
            raise jinja.TemplateError(why)

        # What transformers gives a template.
        given |= {"tools": None, "documents": None}
        given |= {"raise_exception": fail, "strftime_now": time.strftime}
        environment = optional("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        try:
            return _Rendered(environment.from_string(self._template(settings)).render(given))
        except ModelError:
            raise
        except Exception as error:  # A template is a program, and fails in any way.
            raise ModelError(f"{checkpoint.origin}: the chat template fails: {error}") from None

    def _template(self, settings: Config) -> str:
        if (file := self._checkpoint.folder / "chat_template.jinja").is_file():
            return file.read_text("utf-8-sig")
        found = settings.get("chat_template")
        if isinstance(found, list):
            found = {each["name"]: each["template"] for each in found}.get("default")
        if not isinstance(found, str):
            raise ModelError(f"{self._checkpoint.origin} has no chat template")
        return found
