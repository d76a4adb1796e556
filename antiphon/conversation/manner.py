"""A caller's wishes about how the agent speaks."""

import re
from dataclasses import dataclass

from antiphon.conversation.cues import plain

_ASKING = (
    r"(?:(?:can|could|would|will) you |please |sorry |a (?:little )?bit |a little |"
    r"(?:speak|talk|go|say (?:it|that)|be) )*"
)
_ENDING = r"(?: (?:please|a (?:little )?bit|a little|for me))*"


@dataclass(frozen=True)
class Adjustment:
    speed: float
    gain: float
    reply: str


_WISHES = {
    r"slower|(?:more )?slowly|slow down|not so fast|you're (?:speaking|talking|going) too fast": Adjustment(
        0.82, 1, "I'll speak more slowly."
    ),
    r"faster|quicker|more quickly|speed up|you're (?:speaking|talking|going) too slow(?:ly)?": Adjustment(
        1.18, 1, "I'll speak faster."
    ),
    r"quieter|softer|(?:more )?(?:quietly|softly)|not so loud|you're too loud": Adjustment(
        1, 0.6, "I'll speak more quietly."
    ),
    r"louder|more loudly|speak up|i can't hear you": Adjustment(1, 1.4, "I'll speak louder."),
}


def adjustment(text: str) -> Adjustment | None:
    """Only a turn that is nothing but the wish counts: "is the train slower?" is not one."""
    words = plain(text)
    return next(
        (change for wish, change in _WISHES.items() if re.fullmatch(f"{_ASKING}(?:{wish}){_ENDING}", words)), None
    )
