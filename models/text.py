"""Text to tokens and back."""

import json
from collections.abc import Sequence

from ttc.models.errors import ModelError, optional
from ttc.models.sources import Checkpoint

MASK = "[MASK]"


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
        tokens = list(self._own.encode(text.encode(errors="replace").decode()).ids)
        if max(tokens, default=0) >= self._vocabulary_size:
            origin = self._checkpoint.origin
            raise ModelError(f"{origin}: the tokenizer gives {max(tokens)}, which the model lacks")
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._own.decode([int(token) for token in tokens]))

    def chat(self, message: str) -> str:
        """The prompt that asks an instruction-tuned model to answer `message`."""
        origin, file = self._checkpoint.origin, self._checkpoint.folder / "chat_template.jinja"
        settings = self._checkpoint.read_json("tokenizer_config.json")
        template = file.read_text("utf-8") if file.is_file() else settings.get("chat_template")
        if not isinstance(template, str):
            raise ModelError(f"{origin} has no chat template")
        sandbox = optional("jinja2.sandbox").ImmutableSandboxedEnvironment
        given = {"messages": [{"role": "user", "content": message}], "add_generation_prompt": True}
        try:
            environment = sandbox(trim_blocks=True, lstrip_blocks=True)
            return str(environment.from_string(template).render(settings | given))
        except optional("jinja2").TemplateError as error:
            raise ModelError(f"{origin}: the chat template fails: {error}") from None
