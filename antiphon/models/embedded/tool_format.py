"""How tools are shown to the embedded model, and the grammar that its calls must follow."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import asdict

from antiphon.conversation.history import Message
from antiphon.models.protocols import ToolCall, ToolSpec

OPEN, CLOSE = "<tool_call>[", "]</tool_call>"
MOST_CALLS = 6
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def with_tools(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> list[Message]:
    listing = json.dumps([{"type": "function", "function": asdict(tool)} for tool in tools], ensure_ascii=False)
    system = (
        f"{messages[0].text}\n\n"
        "Answer only with function calls, in this format, or with an empty list if none is needed:\n"
        f'{OPEN}{{"name": "func_name", "arguments": {{"argument": "value"}}}}{CLOSE}\n\n'
        f"You have access to the following tools:\n<tools>{listing}</tools>"
    )
    return [Message("system", system), *messages[1:]]


def grammar(tools: Sequence[ToolSpec], required: bool) -> str:
    calls = f'call (", " call){{0,{MOST_CALLS - 1}}}'
    rules = [
        f'start: {json.dumps(OPEN)} ({calls}){"" if required else "?"} "]"',
        "call: " + " | ".join(f"call_{index}" for index in range(len(tools))),
    ]
    for index, tool in enumerate(tools):
        opening = json.dumps(f'{{"name": {json.dumps(tool.name)}, "arguments": ')
        closed = {"additionalProperties": False} if "properties" in tool.parameters else {}
        schema = {"type": "object", **closed, **tool.parameters, "x-guidance": {**_SPACING, "lenient": True}}
        rules += [f'call_{index}: {opening} arguments_{index} "}}"', f"arguments_{index}: %json {json.dumps(schema)}"]
    return "\n".join(rules)


def whole_calls(text: str) -> list[ToolCall]:
    """Those that have been written to their end."""
    calls, at = [], len(OPEN)
    with contextlib.suppress(json.JSONDecodeError):
        while True:
            call, end = json.JSONDecoder().raw_decode(text, at)
            calls.append(ToolCall(**call))
            at = end + len(", ")
    return calls
