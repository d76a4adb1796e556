"""Something that the agent says unprompted, once it has the floor."""

from collections.abc import Callable
from dataclasses import dataclass

from antiphon.conversation.events import ReplyKind


class Uninterruptible(str):
    """Words that are spoken exactly, and to their end whatever the caller says."""


@dataclass(frozen=True)
class Announcement:
    text: str = ""  # exact words; without them the talker speaks, from the history and the cue
    cue: str = ""  # beside exact words, it is for a call that is not in English
    interrupts: bool = False  # may cut into the agent's speech, but never the caller's
    then: Callable[[], None] | None = None  # once it has been heard to its end
    when_asked: Callable[[], None] | None = None  # the same, or once all but its last words have
    fleeting: bool = False  # not worth a second try if the caller talks over its start
    kind: ReplyKind = "remark"
