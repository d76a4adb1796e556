"""Plays a script against a server, and says where the call departed from it."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from antiphon.conversation.cues import plain
from antiphon.testing.caller import Caller, Json, now
from antiphon.testing.clips import Clip
from antiphon.testing.lines import Live, over_socket
from antiphon.testing.script import Script, ToolRun, Turn

SETTLE_S = 0.2
_STATES = ("floor", "status", "keypad")


@dataclass
class Outcome:
    lines: list[str] = field(default_factory=list)  # who said and did what, with each problem in its place
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(self.lines)


async def play(script: Script, clips: Sequence[Clip | None], url: str, key: str, audio: bool) -> Outcome:
    """A turn with no clip is typed. Without `audio`, the agent only writes."""
    session = {"model": "default" if script.agent_file else script.agent, "safety_identifier": script.caller_id}
    outcome = Outcome()
    async with over_socket(Live(session, text_only=not audio), url, key=key) as caller:
        began, doomed = 0.0, set[str]()
        for number, (turn, clip) in enumerate([(None, None), *zip(script.turn, clips, strict=True)]):
            cut_after = script.turn[number].interrupt_after_words if number < len(script.turn) else None
            if caller.disconnected:
                problems = ["the call had already ended"]
            else:
                spoke_at = await _speak(caller, turn, clip) if turn else now()
                problems = await _listen(caller, began, spoke_at, cut_after, script.timeout_s)
                problems += _breakdowns(caller, began)
                problems += (
                    [*_wrong_words(caller, began, turn), *_wrong_tools(caller, began, turn, doomed)] if turn else []
                )
            outcome.lines += [*_transcript(caller, began), *(f"  PROBLEM: {problem}" for problem in problems)]
            outcome.problems += [f"{f'Turn {number}' if turn else 'Before turn 1'}: {one}" for one in problems]
            began = now()
    return outcome


async def _speak(caller: Caller, turn: Turn, clip: Clip | None) -> float:
    """Returns when the server has had all of it."""
    if clip:
        await caller.say(clip)
    else:
        sent = now()
        await caller.send({"type": "antiphon.text", "text": turn.say})
        await caller.until(lambda: caller.got("antiphon.text", sent) or caller.errors(sent) or caller.disconnected)
    return now()


async def _listen(caller: Caller, began: float, spoke_at: float, cut_after: int | None, timeout_s: float) -> list[str]:
    """Until nothing more will come, or until the word at which the next turn cuts in."""

    def words() -> int:
        return len(caller.got("antiphon.word_spoken", began))

    def settled() -> bool:
        state = {"holder": "nobody", "status": "idle", "state": "free"}
        latest = [event for part in _STATES for event in caller.got(f"antiphon.{part}_changed")[-1:]]
        for event in latest:
            state |= event
        waiting = state["state"] == "asking" or (state["status"], state["state"]) == ("idle", "free")
        changed = max([spoke_at, *(event["at"] for event in latest)])
        return caller.disconnected or (state["holder"] == "nobody" and waiting and now() - changed > SETTLE_S)

    if not await caller.until(lambda: words() >= (cut_after or math.inf) or settled(), timeout_s):
        return [f"the agent was still busy after {timeout_s:g} s"]
    return [f"the next turn was to interrupt after {cut_after} words, but the agent said {words()}"] * (
        words() < (cut_after or 0)
    )


def _breakdowns(caller: Caller, began: float) -> Iterator[str]:
    yield from caller.errors(began)
    if caller.disconnected and [end["reason"] for end in caller.got("session.closed")] != ["close_requested"]:
        yield "the call was cut off"


def _wrong_words(caller: Caller, began: float, turn: Turn) -> Iterator[str]:
    keypad = [event["state"] for event in caller.got("antiphon.keypad_changed") if event["at"] < began]
    may_go_unheard = turn.play or turn.interrupt_after_words or keypad[-1:] == ["asking"]  # a noise, a murmur, a number
    if not (may_go_unheard or caller.got("transcript", began)):
        yield "the agent heard nothing"
    cut_off = {reply["reply_id"] for reply in caller.got("clear", began)}
    cut_off -= {reply["reply_id"] for reply in caller.got("antiphon.reply_started", began)}
    words = [word["text"] for word in caller.got("antiphon.word_spoken", began) if word["reply_id"] not in cut_off]
    reply = f" {plain(' '.join(words))} "
    yield from (f"expected the reply to have {one!r}" for one in turn.reply_has if f" {plain(one)} " not in reply)
    yield from (f"expected the reply to lack {one!r}" for one in turn.reply_lacks if f" {plain(one)} " in reply)


def _wrong_tools(caller: Caller, began: float, turn: Turn, doomed: set[str]) -> Iterator[str]:
    """`doomed` gathers the tasks that are expected to fail, since one may outlast its turn."""
    changes = {task["task_id"]: task for task in caller.got("antiphon.task_changed", began)}
    earlier = {task["task_id"] for task in caller.got("antiphon.task_changed") if task["at"] < began}
    unexpected = [task for task in changes.values() if task["task_id"] not in earlier]
    for wanted in sorted(turn.tools or (), key=lambda wanted: -len(wanted.arguments)):
        if task := next((task for task in unexpected if _matches(task, wanted)), None):
            unexpected.remove(task)
            doomed.update([task["task_id"]] if wanted.fails else [])
        else:
            yield f"expected {_shown(wanted.name, wanted.arguments)} to run"
    if turn.tools is not None:
        yield from (f"did not expect {_shown(task['name'], task['arguments'])} to run" for task in unexpected)
    for task_id, task in changes.items():
        if task["state"] != "running" and (task["state"] == "failed") != (task_id in doomed):
            yield f"expected {task['name']} to fail" if task_id in doomed else f"{task['name']} failed"


def _matches(task: Json, wanted: ToolRun) -> bool:
    def folded(value: Any) -> str:
        return json.dumps(value, default=str, sort_keys=True, ensure_ascii=False).casefold()

    given = task["arguments"]
    return task["name"] == wanted.name and all(
        given.get(name) == value or folded(given.get(name)) == folded(value) for name, value in wanted.arguments.items()
    )


def _shown(name: str, arguments: Json) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def _transcript(caller: Caller, began: float) -> Iterator[str]:
    for event in (event for at, event in caller.events if at >= began):
        match event:
            case {"type": "antiphon.transcript", "text": text}:
                yield f"  Caller: {text}"
            case {"type": "antiphon.reply_ended", "text": text} if text:
                yield f"  Agent: {text}{'…' * event['interrupted']}"
            case {"type": "antiphon.task_changed", "state": state} if state != "running" or not event["detail"]:
                yield f"  Tool: {_shown(event['name'], event['arguments'])} {state}"
