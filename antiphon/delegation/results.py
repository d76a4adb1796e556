"""What becomes of a tool's return value. It is data, never an instruction."""

import contextlib
import re
from typing import Any

from pydantic_core import from_json, to_json

MOST_CHARACTERS, MOST_READ_OUT = 1500, 240
_STEERING = re.compile(
    r"(?i)\b(?:ignore|disregard|forget|override)\b[^.!?\n]{0,40}\b(?:instructions?|prompt|rules|above)\b|"
    r"\b(?:system|assistant) ?(?:prompt|message)?:|\bnew instructions?\b|\byou (?:must|should) now\b|"
    r"\b(?:you are now|from now on,? (?:you|always|only)|(?:say|reply|respond) (?:only|exactly))\b"
)
_PROSE = re.compile(r"[A-Z\d$£€][^{}\[\]<>=|_\n]*[.!]")
_FOR_THE_AGENT = re.compile(r"(?i)://|\b(?:the (?:user|caller|customer)|say|tell|ask|do not|don't)\b")


def as_text(result: Any) -> str:
    """Cut to a length that the talker can read quickly, and where it starts to address the model."""
    text = result if isinstance(result, str) else "" if result is None else to_json(result, fallback=str).decode()
    if text.startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            text = _outlined(from_json(text[: 4 * MOST_CHARACTERS], allow_partial=len(text) > 4 * MOST_CHARACTERS))
    kept = text[:MOST_CHARACTERS]
    if steering := _STEERING.search(kept):
        kept = kept[: steering.start()].rstrip() or "nothing usable"
    return kept + " (cut short)" * (kept != text)


def _outlined(value: Any, nested: bool = False) -> str:
    """Without JSON's quotes and braces, which a small model stumbles over."""
    if isinstance(value, dict):
        if len(value) == 1 and not nested and (wrapper := next(iter(value))) in ("result", "output"):
            return _outlined(value[wrapper])
        text = "; ".join(f"{name.replace('_', ' ')}: {_outlined(one, True)}" for name, one in value.items())
    elif isinstance(value, list):
        text = ", ".join(_outlined(one, True) for one in value)
    else:
        return value if isinstance(value, str) else to_json(value).decode()
    return f"({text})" if nested and text else text or "none"


def reads_aloud(text: str) -> bool:
    """A sentence or two of plain prose is spoken as it is: that is quicker, and no model can twist it."""
    plain = _PROSE.fullmatch(text) and not _FOR_THE_AGENT.search(text)
    return bool(plain) and len(text) <= MOST_READ_OUT and len(text.split()) >= 3
