"""What was said and heard. It grows only at its end, so a model's cache of it stays valid."""

import bisect
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

Role = Literal["system", "user", "assistant", "note"]
_UNBRACKETED = str.maketrans("[]", "()")  # square brackets mark a note, so no text may open or close one


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


@dataclass(eq=False)
class Message:
    """A `note` is something that the agent knows but nobody said, such as a task's result."""

    role: Role
    text: str
    interrupted: bool = False
    id: str = field(default_factory=lambda: new_id("item"))
    heard_at_ms: Sequence[int] = ()  # for each spoken word, how far into the reply's audio
    pictures: Sequence[str] = ()  # as data URLs

    def truncate(self, played_ms: int) -> None:
        """Keep only the words that the client says it played."""
        count = bisect.bisect_right(self.heard_at_ms, played_ms)
        if count < len(self.heard_at_ms):
            self.text, self.heard_at_ms = " ".join(self.text.split()[:count]), self.heard_at_ms[:count]
            self.interrupted = True


def dialogue(system: str, messages: Iterable[Message]) -> list[Message]:
    """A prompt that every chat template accepts: a system message, then user and assistant in turn."""
    prompt = [Message("system", system)]
    for message in messages:
        if not message.text:
            continue
        role: Role = "assistant" if message.role == "assistant" else "user"
        text = message.text.translate(_UNBRACKETED) + "…" * message.interrupted
        text = f"[{text}]" if message.role == "note" else text
        if role == "assistant" and len(prompt) == 1:
            prompt.append(Message("user", "[The call begins.]"))
        if prompt[-1].role == role:
            prompt[-1].text += f" {text}"
        else:
            prompt.append(Message(role, text))
    return prompt
