"""Catches a talker that says it has done what only a tool can do. A small one readily does."""

import re
from collections.abc import Sequence

from antiphon.delegation.board import Entry
from antiphon.delegation.tool import Tool

NOT_DONE = "I haven't done that yet. Tell me what you'd like, and I'll see to it."
_IRREGULAR = {"pay": "paid", "send": "sent", "buy": "bought", "set": "set", "make": "made", "cancel": "cancell?ed"}
_DOER = r"I(?:'ve| have)?|we(?:'ve| have)|(?:your|the|it) (?:\w+ ){0,4}ha(?:s|ve) been|your (?:\w+ ){1,3}is|it's|you're"
_ANY_DEED = ["confirmed", "reserved", "processed", "placed", "arranged", "scheduled"]


def unfounded_claim(tools: Sequence[Tool], entries: Sequence[Entry]) -> re.Pattern[str] | None:
    """Matches "I've booked" or "has been paid" until a tool that books or pays has completed."""
    acting = [tool for tool in tools if not tool.silent and (tool.options.side_effects or not tool.run)]
    done = {_deed(entry.tool) for entry in entries if entry.task.state == "completed" and entry.tool in acting}
    deeds = [*({*map(_deed, acting)} - done), *([] if done else _ANY_DEED)]
    pattern = rf"\b(?:{_DOER}) (?:now |just |already |all |successfully )?(?:{'|'.join(deeds)})\b"
    return re.compile(pattern, re.IGNORECASE) if acting and deeds else None


def names_deed(text: str, tool: Tool) -> bool:
    return bool(re.search(rf"(?i)\b(?:{'|'.join([_verb(tool), _deed(tool), *_ANY_DEED])})\b", text))


def _verb(tool: Tool) -> str:
    return re.split(r"[^a-z]", tool.name[:1].lower() + tool.name[1:])[0] or "do"


def _deed(tool: Tool) -> str:
    return _IRREGULAR.get(_verb(tool), rf"{_verb(tool).removesuffix('e')}\w?ed")
