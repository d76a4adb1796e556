"""One run of a tool. It has an id and reaches exactly one final state."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

from antiphon.conversation.announcement import Announcement
from antiphon.conversation.events import TaskState
from antiphon.conversation.history import new_id


class ToolError(Exception):
    """A failure whose message the caller may hear. Of any other exception they hear nothing."""


@dataclass(frozen=True)
class Call:
    """The call that a task belongs to."""

    id: str
    tenant: str = "default"
    caller_id: str | None = None
    agent: str = "default"
    dialled: str | None = None  # on a telephone call
    state: dict[str, Any] = field(default_factory=dict)  # for the call's tools to share


@dataclass(frozen=True)
class Hooks:
    changed: Callable[[Task], None]
    announce: Callable[[Announcement], None]
    hang_up: Callable[[], None]
    collect: Callable[[str, int | None, bool], Coroutine[Any, Any, str]]
    press: Callable[[str], Coroutine[Any, Any, None]]


class Task:
    """Handed to a tool that has a parameter of this type. Its methods may be called from any thread."""

    def __init__(self, name: str, arguments: Mapping[str, Any], call: Call, idempotency_key: str, hooks: Hooks) -> None:
        self.id = new_id("task")
        self.name = name
        self.arguments = dict(arguments)
        self.call = call
        self.idempotency_key = idempotency_key
        self.state: TaskState = "running"
        self.detail = ""  # the latest progress, then the result
        self._hooks = hooks
        self._loop = asyncio.get_running_loop()
        self._started = self._loop.time()
        self._ended: float | None = None
        self._asking = False
        self._secrets: list[str] = []

    @property
    def elapsed_s(self) -> float:
        return (self._loop.time() if self._ended is None else self._ended) - self._started

    def progress(self, text: str) -> None:
        """Report how the work is going. The caller hears it with the next update."""
        self._loop.call_soon_threadsafe(self._change, "running", str(text)[:300])

    def say(self, text: str) -> None:
        """Say exactly this as soon as the floor is free."""
        self._loop.call_soon_threadsafe(self._hooks.announce, Announcement(text))

    def hang_up(self, goodbye: str = "Goodbye.") -> None:
        """Say this and end the call, unless the caller interrupts."""
        self._loop.call_soon_threadsafe(self._hooks.announce, Announcement(goodbye, then=self._hooks.hang_up))

    async def collect_digits(self, prompt: str, length: int | None = None, *, secret: bool = False) -> str:
        """Ask for a number, by voice or keys. A secret stays out of transcripts, recordings, prompts and logs."""
        self._asking = True
        try:
            digits = await self._in_call(self._hooks.collect(prompt, length, secret))
        finally:
            self._asking = False
        self._secrets += [digits] * secret
        return digits

    async def press(self, keys: str) -> None:
        """Send keypad presses down a SIP call."""
        await self._in_call(self._hooks.press(keys))

    def _in_call[T](self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def _change(self, state: TaskState, detail: str) -> None:
        if self.state != "running":
            return
        self.state, self.detail = state, detail
        if state != "running":
            self._ended = self._loop.time()
        self._hooks.changed(self)
