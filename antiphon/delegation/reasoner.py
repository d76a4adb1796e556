"""The second mind: turns a request into tool calls, reads their results, and thinks hard questions through."""

import math
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from antiphon.conversation.events import Event, Reasoned
from antiphon.conversation.history import Message
from antiphon.delegation import intents
from antiphon.delegation.agent import REQUEST_SCHEMA
from antiphon.delegation.board import Entry
from antiphon.delegation.grounding import Grounded, grounded
from antiphon.delegation.repair import with_dates
from antiphon.delegation.task import Task
from antiphon.delegation.tool import InvalidArguments, Tool
from antiphon.models.protocols import LLM, Tokens, ToolSpec
from antiphon.settings import Depth, ToolOptions


@dataclass(frozen=True)
class Limits:
    steps: int
    seconds: float
    thought_tokens: int


_CONCLUSION = re.compile(r"(?:^|\n|\. )(?:Therefore|So|In conclusion|(?:Final a|A)nswer)[,:] (.{10,220}\.)\Z")
RECENT_PICTURES = 3
MOST_WARMED = 10  # tools whose prompts are cached ahead
LIMITS: dict[Depth, Limits] = {"low": Limits(1, 30, 120), "medium": Limits(3, 90, 260), "high": Limits(8, 300, 600)}


@dataclass(eq=False)
class Job:
    """One request of the caller's, and the tasks started for it so far."""

    request: str
    wanted: list[Tool]
    offered: list[Tool]
    context: str = ""  # the conversation just before
    entries: list[Entry] = field(default_factory=list)
    asked: int = 0  # how many of our questions about it the caller has answered
    lacked: Sequence[str] = ()  # what the last of those asked for


@dataclass(frozen=True)
class Step:
    calls: list[tuple[Tool, dict[str, Any]]]
    incomplete: list[tuple[Tool, list[str]]]  # with the arguments that nobody has given


class Reasoner:
    def __init__(
        self, llm: LLM, remote: bool, now: Callable[[], datetime], emit: Callable[[Event], None], used: Tokens
    ) -> None:
        self.depth: Depth = "medium"
        self.instructions = ""
        self.pictures: deque[str] = deque(maxlen=RECENT_PICTURES)  # as data URLs
        self._frame_at = -math.inf
        self._llm, self._remote, self._now, self._emit, self._used = llm, remote, now, emit, used

    @property
    def limits(self) -> Limits:
        return LIMITS[self.depth]

    @property
    def explores(self) -> bool:
        """Whether it looks past the tools that the request resembles. A small model strays when it does."""
        return self._remote or self.depth == "high"

    async def warm(self, tools: Sequence[Tool]) -> None:
        singly = [[tool] for tool in tools if _plain_arguments(tool, "") is None][:MOST_WARMED]
        for offered in filter(None, [_callable(tools)] if self._remote else singly):
            await self._llm.warm([self._system(), Message("user", "")], [tool.spec for tool in offered])

    def see(self, picture: str, frame: bool = False) -> None:
        """Of a video, at most a frame a second is kept, and always its latest."""
        now = time.monotonic()
        if frame and self.pictures and now - self._frame_at < 0.9:
            self.pictures.pop()
        elif frame:
            self._frame_at = now
        self.pictures.append(picture)

    async def step(self, job: Job, tools: Sequence[Tool]) -> Step:
        """The calls to make next. Starts nothing."""
        first, arguments = job.wanted[0], _plain_arguments(job.wanted[0], job.request)
        if arguments is not None and (first.name == "think" or (len(job.offered) == 1 and not self.explores)):
            return Step([] if job.entries else [(first, arguments)], [])
        if first.trigger:
            return Step([] if job.entries else [(first, {})], [])
        tried = {entry.tool for entry in job.entries}
        retriable = {
            entry.tool for entry in job.entries if entry.task.state == "failed" and not _would_redo(entry.tool, job)
        }
        if self.explores and (job.entries or self._remote):
            return await self._ask(job, _callable(tools), required=False, context=job.context)
        untried = [tool for tool in job.wanted if tool not in tried and len(tried) < len(job.wanted)]
        offered = [*untried, *retriable] if job.entries else job.offered
        if not offered:
            return Step([], [])
        # Earlier turns cost time and mislead a small model, so they are read only when the request leans on them.
        context = job.context if intents.points_back(job.request) or intents.agrees(job.request) else ""
        step = await self._ask(job, offered, required=True, context=context)
        # Nor is anything done unconfirmed with a value that was said about something else.
        safe = all(tool.options.confirm or not tool.options.side_effects for tool, _ in step.incomplete)
        if step.incomplete and safe and job.context and not context and not job.asked:
            step = await self._ask(job, offered, required=True, context=job.context)
        covered = [tool for tool, _ in (*step.calls, *step.incomplete)]
        if not job.entries and 0 < len(covered) < len(job.wanted):  # a small model stops after one call
            rest = await self._ask(job, [tool for tool in job.wanted if tool not in covered], True, context)
            step = Step(step.calls + rest.calls, step.incomplete + rest.incomplete)
        return step

    async def _ask(self, job: Job, tools: Sequence[Tool], required: bool, context: str) -> Step:
        request = job.request
        if any("date" in str(tool.spec.parameters).lower() for tool in tools):
            request, context = (with_dates(text, self._now().date()) for text in (request, context))
        results = "\n".join(
            f"{entry.task.name}({entry.task.arguments}): {entry.report} {_cause(entry)}" for entry in job.entries
        )
        parts = [f"Earlier in the conversation:\n{context}\n\nThe request now: " * bool(context) + request]
        parts += [f"Calls already made, which must not be repeated:\n{results}"] * bool(results)
        messages = [self._system(), Message("user", "\n\n".join(parts), pictures=list(self.pictures))]
        calls = await self._llm.call_tools(messages, [tool.spec for tool in tools], required, self._used)
        step, named = Step([], []), {tool.name: tool for tool in tools}
        made = [(entry.tool, entry.task.arguments) for entry in job.entries]
        for call in calls:
            tool = named[call.name]
            checked = grounded(tool, call.arguments, f"{context}\n{request}\n{results}")
            if self.pictures:  # what a model read off a picture was never said
                checked = Grounded(call.arguments, [name for name in checked.missing if name not in call.arguments])
            self._emit(
                Reasoned(
                    f"{call.name}({checked.arguments})"
                    + f", lacking {', '.join(checked.missing)}" * bool(checked.missing)
                )
            )
            if checked.missing:
                step.incomplete.append((tool, checked.missing))
            elif (tool, checked.arguments) not in made + step.calls and not _would_redo(tool, job):
                if tool.options.side_effects and not intents.lists(request):  # the later value was a correction
                    step.calls[:] = [earlier for earlier in step.calls if earlier[0] is not tool]
                step.calls.append((tool, checked.arguments))
        return step

    def think_tool(self, context: Callable[[], str]) -> Tool:
        async def think(task: Task) -> str:
            system = (
                f"Think the question through briefly, step by step, and end with a clear answer. {self._briefing()}"
            )
            question = f"{context()}\n\n{task.arguments['request']}".strip()
            messages = [Message("system", system), Message("user", question, pictures=list(self.pictures))]
            thought, shown = "", 0
            async for text in self._llm.stream(messages, self.limits.thought_tokens, self._used):
                thought += text
                if "\n" in text and thought[shown:].strip():
                    self._emit(Reasoned(thought[shown:].strip()))
                    shown = len(thought)
            if not thought.strip():
                raise ValueError("the reasoner answered with nothing")
            if conclusion := _CONCLUSION.search(thought.strip()):  # asked to restate it, a small model may reverse it
                return conclusion[1][0].upper() + conclusion[1][1:]
            conclude = Message("user", "Now state only the final answer, in one or two plain sentences.")
            messages += [Message("assistant", thought), conclude]
            return "".join([text async for text in self._llm.stream(messages, 80, self._used)]).strip()

        spec = ToolSpec("think", "Think a hard question through.", REQUEST_SCHEMA)
        return Tool(spec, think, ToolOptions(timeout_s=self.limits.seconds), takes_request=True)

    def _system(self) -> Message:
        return Message(
            "system",
            "You are an expert in composing functions. Based on the question, make one or more function calls to "
            f"achieve the purpose. {self._briefing()}",
        )

    def _briefing(self) -> str:
        now = self._now()
        return f"Today is {now:%A, %Y-%m-%d}, in time zone {now.tzinfo}. {self.instructions}".strip()


def _plain_arguments(tool: Tool, request: str) -> dict[str, Any] | None:
    """Those that need no model: none at all, or the request itself for a tool that takes any."""
    schema = tool.spec.parameters
    if tool.quotes_caller:
        return dict.fromkeys(tool.properties, request)
    return {} if schema.get("properties") == {} and not schema.get("additionalProperties") else None


def _callable(tools: Sequence[Tool]) -> list[Tool]:
    return [tool for tool in tools if not (tool.takes_request or tool.trigger)]


def _cause(entry: Entry) -> str:
    """Why it failed, where that can help the next try and holds no secret."""
    return str(entry.error) if isinstance(entry.error, InvalidArguments) else ""


def _would_redo(tool: Tool, job: Job) -> bool:
    """A side effect is never tried a second time on the reasoner's own say, even with other arguments."""
    earlier = [entry for entry in job.entries if entry.tool is tool]
    unanswered = not tool.run and any(entry.task.state == "failed" for entry in earlier)  # the client may yet run it
    return unanswered or bool(tool.options.side_effects and earlier)
