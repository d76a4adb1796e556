"""A scripted call as a team writes it, in a NAME.call.toml file."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import tomli_w
from pydantic import BeforeValidator, Field, StringConstraints, ValidationError, model_validator

from antiphon.errors import SetupError, explain
from antiphon.settings import DEFAULT, Seconds, Section, read_toml

Listed = BeforeValidator(lambda given: given if isinstance(given, list) else [given])
Words = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"\w", max_length=2500)]
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class ToolRun(Section):
    name: str
    arguments: dict[str, Any] = Field(default={})  # those left out may be anything
    fails: bool = False

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class Turn(Section):
    say: Words | None = None
    play: Path | None = None
    interrupt_after_words: int | None = Field(default=None, ge=1)
    tools: Annotated[list[ToolRun], Listed] | None = None
    reply_has: Annotated[list[Words], Listed] = Field(default=[])
    reply_lacks: Annotated[list[Words], Listed] = Field(default=[])

    @model_validator(mode="after")
    def _has_words(self) -> Self:
        if not (self.say or self.play):
            raise ValueError("expected say or play")
        return self


class Script(Section):
    agent: str = DEFAULT  # a Python file, or a name from the settings' [agents]
    caller_id: str | None = None
    timeout_s: Seconds = 120  # for each turn
    turn: list[Turn] = Field(min_length=1)

    @property
    def agent_file(self) -> Path | None:
        return Path(self.agent) if self.agent.endswith(".py") else None


def find_scripts(paths: Iterable[Path]) -> list[Path]:
    """Each is checked now, so that a mistake in the last is not found only after the rest have run."""
    scripts: list[Path] = []
    for path in paths:
        inside = [one for one in path.rglob("*.call.toml") if "/." not in f"/{one.relative_to(path).as_posix()}"]
        if path.is_dir() and not inside:
            raise SetupError(f"{path}: expected files named NAME.call.toml in this folder")
        scripts += sorted(inside) or [path]
    for path in scripts:
        read_script(path)
    return scripts


def read_script(path: Path) -> Script:
    """The files that it names are found from its own folder."""
    try:
        script = Script.model_validate(read_toml(path))
    except ValidationError as error:
        counted_from_one = re.sub(r"\bturn\.(\d+)\.?", lambda found: f"turn {int(found[1]) + 1} ", explain(error))
        raise SetupError(f"{path}: {counted_from_one.replace(' :', ':')}") from error
    turns = [turn.model_copy(update={"play": turn.play and path.parent / turn.play}) for turn in script.turn]
    agent = str(path.parent / script.agent) if script.agent_file else script.agent
    return script.model_copy(update={"agent": agent, "turn": turns})


def script_of(record: Mapping[str, Any], agent: str | None) -> str:
    """From a stored call. Its replies become comments, because the same answer is seldom worded the same."""
    said = {one["id"]: one["text"] for one in record["transcript"] if one["role"] == "user"}
    if not said:
        raise SetupError("The caller said nothing in that call.")
    turns: dict[str, dict[str, Any]] = {turn_id: {"say": text} for turn_id, text in said.items()}
    replies: dict[str, list[str]] = {turn_id: [] for turn_id in said}
    timed = said.keys() <= {event.get("turn_id") for event in record["events"]}  # a client's own items have no time
    failed = {event["task_id"] for event in record["events"] if event.get("state") == "failed"}
    for turn_id, events, before in _stretches(record["events"]) if timed else ():
        if turn_id not in said:  # the client deleted it
            continue
        ended = [event for event in events if event["type"] == "reply_ended"]
        replies[turn_id] = [reply["text"] for reply in ended if reply["text"]]
        cut = [event for event in before if event["type"] == "reply_ended"]
        working = "running" in {event["task_id"]: event["state"] for event in before if "task_id" in event}.values()
        if (words := sum(len(reply["text"].split()) for reply in cut)) and (working or cut[-1]["interrupted"]):
            turns[turn_id]["interrupt_after_words"] = words
        started = [event for event in events if event.get("state") == "running" and not event["detail"]]
        turns[turn_id]["tools"] = [_tool_run(task, task["task_id"] in failed) for task in started]
    written = [tomli_w.dumps({"agent": agent or record["agent"]})]
    for turn_id, turn in turns.items():
        comments = "".join(f"# The agent: {''.join(filter(str.isprintable, text))}\n" for text in replies[turn_id])
        table = tomli_w.dumps({"turn": turn}).replace("[turn]", "[[turn]]", 1)
        written.append(table + comments)
    return "\n".join(written)


def _stretches(events: list[Any]) -> Iterator[tuple[str, list[Any], list[Any]]]:
    """Each turn, with what followed it and what came between it and the turn before."""
    starts = [index for index, event in enumerate(events) if event["type"] == "transcript"]
    for before, start, end in zip([0, *starts], starts, [*starts[1:], len(events)], strict=False):
        yield events[start]["turn_id"], events[start:end], events[before:start]


def _tool_run(task: Mapping[str, Any], fails: bool) -> dict[str, Any]:
    """A date is left out, since next week "Friday" is another."""
    plain = {name: value for name, value in task["arguments"].items() if isinstance(value, str | int | float)}
    lasting = {name: value for name, value in plain.items() if not _DATE.match(str(value))}
    return ToolRun(name=task["name"], arguments=lasting, fails=fails).model_dump(exclude_defaults=True)
