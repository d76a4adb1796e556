"""The second mind: turns a request into tool calls, reads their results, and thinks hard questions through."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from antiphon.conversation.events import Event, Reasoned
from antiphon.conversation.history import Message
from antiphon.delegation import intents
from antiphon.delegation.agent import REQUEST_SCHEMA
from antiphon.delegation.board import Entry
from antiphon.delegation.grounding import grounded
from antiphon.delegation.repair import with_dates
from antiphon.delegation.task import Task
from antiphon.delegation.tool import InvalidArguments, Tool
from antiphon.models.protocols import LLM, ToolSpec
from antiphon.settings import Depth, ToolOptions


@dataclass(frozen=True)
class Limits:
    steps: int
    seconds: float
    thought_tokens: int


LIMITS: dict[Depth, Limits] = {"low": Limits(1, 30, 120), "medium": Limits(3, 90, 260), "high": Limits(8, 300, 600)}


@dataclass(eq=False)
class Job:
    """One request of the caller's, and the tasks started for it so far."""

    request: str
    wanted: list[Tool]
    offered: list[Tool]
    context: str = ""  # the conversation just before
    entries: list[Entry] = field(default_factory=list)


@dataclass(frozen=True)
class Step:
    calls: list[tuple[Tool, dict[str, Any]]]
    incomplete: list[tuple[Tool, list[str]]]  # with the arguments that nobody has given


class Reasoner:
    def __init__(
        self, llm: LLM, depth: Depth, remote: bool, now: Callable[[], datetime], emit: Callable[[Event], None]
    ) -> None:
        self.depth = depth
        self._llm, self._remote, self._now, self._emit = llm, remote, now, emit

    @property
    def limits(self) -> Limits:
        return LIMITS[self.depth]

    @property
    def explores(self) -> bool:
        """Whether it looks past the tools that the request resembles. A small model strays when it does."""
        return self._remote or self.depth == "high"

    async def warm(self, tool: Tool) -> None:
        await self._llm.warm([self._system(), Message("user", "")], [tool.spec])

    async def step(self, job: Job, tools: Sequence[Tool]) -> Step:
        """The calls to make next. Starts nothing."""
        if any(tool.takes_request for tool in job.wanted):
            return Step([] if job.entries else [(job.wanted[0], {"request": job.request})], [])
        tried = {entry.tool for entry in job.entries}
        retriable = {
            entry.tool for entry in job.entries if entry.task.state == "failed" and not entry.tool.options.side_effects
        }
        if self.explores and (job.entries or self._remote):
            return await self._ask(
                job, [tool for tool in tools if not tool.takes_request], required=False, context=job.context
            )
        offered = (
            [tool for tool in job.wanted if tool not in tried or tool in retriable] if job.entries else job.offered
        )
        if not offered:
            return Step([], [])
        # Earlier turns cost time and mislead a small model, so they are read only when the request leans on them.
        context = job.context if intents.points_back(job.request) or intents.agrees(job.request) else ""
        step = await self._ask(job, offered, required=True, context=context)
        if step.incomplete and job.context and not context:
            step = await self._ask(job, offered, required=True, context=job.context)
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
        calls = await self._llm.call_tools(
            [self._system(), Message("user", "\n\n".join(parts))], [tool.spec for tool in tools], required
        )
        step, named = Step([], []), {tool.name: tool for tool in tools}
        made = [(entry.tool, entry.task.arguments) for entry in job.entries]
        for call in calls:
            tool = named[call.name]
            checked = grounded(tool, call.arguments, f"{context}\n{request}\n{results}")
            self._emit(
                Reasoned(
                    f"{call.name}({checked.arguments})"
                    + f", lacking {', '.join(checked.missing)}" * bool(checked.missing)
                )
            )
            if checked.missing:
                step.incomplete.append((tool, checked.missing))
            elif (tool, checked.arguments) not in made + step.calls and not _would_redo(tool, job):
                step.calls.append((tool, checked.arguments))
        return step

    def think_tool(self, context: Callable[[], str]) -> Tool:
        async def think(task: Task) -> str:
            system = f"Think the question through briefly, step by step, and end with a clear answer. {self._today()}"
            question = f"{context()}\n\n{task.arguments['request']}".strip()
            thought, shown = "", 0
            async for text in self._llm.stream(
                [Message("system", system), Message("user", question)], self.limits.thought_tokens
            ):
                thought += text
                if "\n" in text and thought[shown:].strip():
                    self._emit(Reasoned(thought[shown:].strip()))
                    shown = len(thought)
            if not thought.strip():
                raise ValueError("the reasoner answered with nothing")
            conclude = Message("user", "Now state only the final answer, in one or two plain sentences.")
            messages = [Message("system", system), Message("user", question), Message("assistant", thought), conclude]
            return "".join([text async for text in self._llm.stream(messages, 80)]).strip()

        spec = ToolSpec("think", "Think a hard question through.", REQUEST_SCHEMA)
        return Tool(spec, think, ToolOptions(timeout_s=self.limits.seconds), takes_request=True)

    def _system(self) -> Message:
        return Message(
            "system",
            "You are an expert in composing functions. Based on the question, make one or more function calls to "
            f"achieve the purpose. {self._today()}",
        )

    def _today(self) -> str:
        now = self._now()
        return f"Today is {now:%A, %Y-%m-%d}, in time zone {now.tzinfo}."


def _cause(entry: Entry) -> str:
    """Why it failed, where that can help the next try and holds no secret."""
    return str(entry.error) if isinstance(entry.error, InvalidArguments) else ""


def _would_redo(tool: Tool, job: Job) -> bool:
    """A side effect is never tried a second time on the reasoner's own say, even with other arguments."""
    return tool.options.side_effects and any(entry.tool is tool for entry in job.entries)
