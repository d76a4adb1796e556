from collections.abc import Sequence
from dataclasses import dataclass

from antiphon.conversation.audio import RATE
from antiphon.conversation.cues import Eagerness
from antiphon.conversation.history import Message
from antiphon.delegation.tool import Tool
from antiphon.settings import Depth


@dataclass
class Options:
    """What a door chooses for its call. None leaves the choice to the agent or the settings."""

    rate: int = RATE  # of the audio going out
    instructions: str | None = None
    history: Sequence[Message] = ()
    tools: Sequence[Tool] = ()  # beside the agent's own
    voice: str | None = None
    speed: float = 1.0
    gain: float = 1.0
    eagerness: Eagerness | None = None
    depth: Depth | None = None
    push_to_talk: bool | None = None
    caller_id: str | None = None
