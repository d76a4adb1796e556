"""Turns messages into tokens through the model's own chat template."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from antiphon.conversation.history import Message

_CUT = "\ue000"  # marks where an unfinished last message stops


class ChatFormat:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        config = json.loads((folder / "tokenizer_config.json").read_bytes())
        source = config.get("chat_template") or (folder / "chat_template.jinja").read_text("utf-8")
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = environment.from_string(source, {key: config.get(key) for key in ("bos_token", "eos_token")})
        [self.end] = self._encode(config["eos_token"])
        special = [token.content for token in self.tokenizer.get_added_tokens_decoder().values() if token.special]
        self._special = re.compile(f"({'|'.join(map(re.escape, [*special, _CUT]))})")
        self.encode = lru_cache(1024)(self._encode)  # a history's earlier messages are encoded once

    def prompt(self, messages: Sequence[Message], unfinished: bool = False) -> list[int]:
        """With `unfinished`, the last message is left open, to be continued."""
        # A space inside a special token keeps a caller's or a tool's text from closing its message.
        plain = [
            {"role": message.role, "content": self._special.sub(lambda found: " ".join(found[0][:-1]), message.text)}
            for message in messages
        ]
        if unfinished:
            plain[-1]["content"] += _CUT
        text = self._template.render(messages=plain, add_generation_prompt=True).partition(_CUT)[0]
        return [token for piece in self._special.split(text) for token in self.encode(piece)]

    def _encode(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False).ids
        return ids
