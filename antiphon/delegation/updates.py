"""What is said about a task. Every word comes from the task's own state, so none of it can be made up."""

import re
import statistics
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from antiphon.delegation import intents
from antiphon.delegation.task import Task
from antiphon.delegation.tool import Tool

_VERBS = """
    add book buy calculate call change check compute convert count create delete end estimate fetch find generate list
    look make open order pay place play read record register remove reserve retrieve save schedule search send start
    track translate turn update verify write
"""
_DOUBLING_VERBS = "cancel get log plan run set stop submit transfer"
_GERUNDS = {verb: f"{verb.removesuffix('e')}ing" for verb in _VERBS.split()}
_GERUNDS |= {verb: f"{verb}{verb[-1]}ing" for verb in _DOUBLING_VERBS.split()}
TOPIC_WORDS = 14
_PREAMBLE = re.compile(
    r"(?i)^(?:(?:please|so|and|okay|now|can you|could you|I(?: need| want|'d like) you to|take your time|step by step|"
    r"think(?: (?:very|really|carefully|hard|deeply|through|about|over|it|this|that))*)\b[,:.]? ?)+"
)
_YOURS = {"i": "you", "me": "you", "we": "you", "my": "your", "our": "your", "i'm": "you're", "am": "are"}
_LOOSE_END = re.compile(r"the|an?|to|for|of|in|on|at|by|from|about|with|and|or|if|your|you|is|are|that|than|\d+")
_STILL = (
    "Still {doing}, {elapsed} so far.",
    "It's been {elapsed}, and I'm still {doing}.",
    "No result after {elapsed}. I'm still {doing}.",
)


def doing(tool: Tool, arguments: Mapping[str, Any]) -> str:
    """Such as "checking tables for Friday"."""
    spoken = {name: _spoken(value) for name, value in arguments.items() if value not in (None, "", [], {})}
    if tool.options.status:
        defaults = {
            name: _spoken(schema.get("default") or "")
            for name, schema in tool.properties.items()
            if isinstance(schema, dict)
        }
        status = re.sub(r"\{(\w+)[^}]*\}", lambda found: (defaults | spoken).get(found[1], ""), tool.options.status)
        return _lowered(status.rstrip(". "))
    if tool.quotes_caller:
        return f"working on {_topic(' '.join(map(str, arguments.values())))}"
    details = ", ".join(f"{_words(name)} {value}" for name, value in list(spoken.items())[:4])
    return f"{activity(tool)}, with {details}" if details else activity(tool)


def activity(tool: Tool) -> str:
    verb, _, rest = re.split(r"[.,;:\n]", tool.spec.description)[0].partition(" ")
    gerund = _GERUNDS.get(verb.lower()) or _GERUNDS.get(verb.lower().removesuffix("s"))
    return f"{gerund} {rest}" if gerund and len(rest.split()) <= 8 else f"working on {_words(tool.name)}"


def update(tool: Tool, task: Task, count: int, new_progress: bool) -> str:
    if count == 0:
        return sentence(doing(tool, task.arguments)) + (f" {sentence(task.detail)}" if task.detail else "")
    if new_progress:
        return sentence(task.detail)
    return _STILL[(count - 1) % len(_STILL)].format(doing=doing(tool, task.arguments), elapsed=duration(task.elapsed_s))


def status(tool: Tool, task: Task) -> str:
    """How it is going and, from the tool's earlier runs, how long it should still take."""
    so_far = f"I've been {doing(tool, task.arguments)} for {duration(task.elapsed_s)}."
    progress = f" {sentence(task.detail)}" if task.detail else ""
    if not tool.durations:
        return f"I can't tell yet how long it will take. {so_far}{progress}"
    usual = statistics.median(tool.durations)
    if usual <= task.elapsed_s:
        return f"It's taking longer than the usual {duration(usual)}. {so_far}{progress}"
    return f"About {duration(usual - task.elapsed_s)} more, going by earlier times. {so_far}{progress}"


def failure(tool: Tool, task: Task, uncertain: bool) -> str:
    what = doing(tool, task.arguments)
    if uncertain:
        return f"I was {what}, but I got no answer, so I can't tell whether it went through."
    return f"Sorry, I was {what}, and it didn't work." + (f" {sentence(task.detail)}" if task.detail else "")


def question(tool: Tool, missing: Sequence[str]) -> str:
    names = [f"the {_argument_name(tool, name)}" for name in missing[:3]]
    listed = " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
    return f"Could you tell me {listed}?"


def confirmation(calls: Sequence[tuple[Tool, Mapping[str, Any]]]) -> str:
    """Every argument is read back, even those that the tool's status leaves out."""
    parts = []
    for tool, arguments in calls:
        details = ", ".join(f"{_words(name)} {_spoken(value)}" for name, value in arguments.items())
        parts.append(f"{activity(tool)}, with {details}" if details else activity(tool))
    return f"I'll be {', and '.join(parts)}. Shall I go ahead?"


def duration(seconds: float) -> str:
    count, unit = (max(1, round(seconds)), "second") if seconds < 90 else (round(seconds / 60), "minute")
    return f"{count} {unit}{'s' * (count != 1)}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "." * (text[-1:] not in ".?!")


def _argument_name(tool: Tool, name: str) -> str:
    schema = tool.properties.get(name)
    if not isinstance(schema, dict):
        return _words(name)
    if 1 < len(schema.get("enum", ())) <= 4:
        return f"{_words(name)}, {' or '.join(map(_spoken, schema['enum']))}"
    return f"number of {_words(name)}" if schema.get("type") == "integer" and name.endswith("s") else _words(name)


def _topic(request: str) -> str:
    """The start of the request itself, turned round to address the caller."""
    asked = [_PREAMBLE.sub("", one) for one in intents.sentences(request) if intents.requests(one)]
    start = re.split(r"[,.?!:;](?: |$)", next((one for one in reversed(asked) if len(one.split()) > 1), ""))[0].split()
    words = [_YOURS.get(word.lower(), word) for word in start[:TOPIC_WORDS]]
    while words and _LOOSE_END.fullmatch(words[-1]):
        words.pop()
    return f"your request: {_lowered(' '.join(words))}" if words else "your request"


def _spoken(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    if isinstance(value, dict | list):
        return ", ".join(map(_spoken, value.values() if isinstance(value, dict) else value))
    try:
        day = date.fromisoformat(value) if "-" in str(value) else None
    except TypeError, ValueError:
        day = None
    return f"{day:%A, %B} {day.day}" if day else str(value)[:120].rstrip(".?!")


def _words(name: str) -> str:
    return re.sub(r"[_.-]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _lowered(text: str) -> str:
    return text if text[1:2].isupper() or text.startswith("I ") else text[:1].lower() + text[1:]
