from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from antiphon.conversation.audio import RATE
from antiphon.conversation.history import Message
from antiphon.delegation.tool import Tool
from antiphon.settings import Depth


@dataclass(frozen=True)
class Options:
    """What a door chooses for its call. None leaves the choice to the agent or the settings."""

    caller_id: str | None = None
    dialled: str | None = None
    history: Sequence[Message] = ()
    instructions: str | None = None
    language: str | None = None
    turns: Mapping[str, Any] = field(default_factory=dict)  # in place of those turn settings

    converses: bool = True  # or only transcribes
    answers: bool = True  # each turn, or only when the client asks
    greets: bool = True  # at once, or only when the client first asks for speech
    reply_tokens: int | None = None
    speaks: bool = True  # or only writes
    rate: int = RATE  # of the audio going out
    voice: str | None = None
    speed: float = 1.0
    gain: float = 1.0

    tools: Sequence[Tool] = ()  # beside the agent's own
    uses_tools: bool = True
    required_tools: Sequence[Tool] = ()
    depth: Depth | None = None
    reasoner_instructions: str = ""
