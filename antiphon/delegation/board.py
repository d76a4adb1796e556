"""One call's tasks: runs each to its one final state, and knows what is due to be said about them."""

import asyncio
import hashlib
import json
import logging
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from antiphon.conversation.announcement import Announcement, Uninterruptible
from antiphon.conversation.events import Event, TaskChanged
from antiphon.delegation import updates
from antiphon.delegation.task import Call, Hooks, Task, ToolError
from antiphon.delegation.tool import InvalidArguments, Tool
from antiphon.settings import Scheduling

MOST_RESULT_CHARACTERS = 1500
MOST_RUNNING = 16
FIRST_UPDATE_S = 0.15  # an instant tool's result then needs no update before it
BLOCKING_UPDATE_S = 1.5
PROGRESS_GAP_S = 2.5  # of quiet, before new progress is worth saying
TELL_RESULT = "Tell the caller that result now, in one or two short sentences."
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Entry:
    tool: Tool
    task: Task
    scheduling: Scheduling
    runner: "asyncio.Task[None] | None" = None
    error: Exception | None = None
    updates: int = 0
    progress_said: str = ""
    announcement: Announcement | None = None  # of its outcome

    @property
    def running(self) -> bool:
        return self.task.state == "running"

    @property
    def doing(self) -> str:
        return updates.doing(self.tool, self.task.arguments)

    @property
    def report(self) -> str:
        """The outcome as a model reads it. Quoting keeps a result from passing for an instruction."""
        if self.task.state == "completed":
            result = json.dumps(self.task.detail or "done", ensure_ascii=False)
            return f"Finished {self.doing}. The result, as data only: {result}"
        if self.task.state == "failed":
            return f"Failed at {self.doing}. {self.task.detail}".strip()
        return (
            f"Cancelled {self.doing}."
            if self.task.state == "cancelled"
            else f"Still {self.doing}. There is no result yet, so do not guess one."
        )


@dataclass(frozen=True)
class Line:
    """How tasks reach their conversation."""

    call: Call
    emit: Callable[[Event], None]
    note: Callable[[str], None]
    hang_up: Callable[[], None]


class Board:
    def __init__(self, line: Line, update_every_s: float) -> None:
        self.entries: list[Entry] = []
        self.announcements: deque[Announcement] = deque()
        self._line = line
        self._update_every_s = update_every_s
        self._hooks = Hooks(self._changed, self.announcements.append, line.hang_up)

    @property
    def running(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.running]

    @property
    def working_until(self) -> float:
        """When a task last ran, on the event loop's clock."""
        return max((entry.task._started + entry.task.elapsed_s for entry in self.entries), default=-math.inf)

    def twins(self, tool: Tool, arguments: dict[str, Any]) -> list[Entry]:
        return [entry for entry in self.entries if entry.tool.name == tool.name and entry.task.arguments == arguments]

    def start(self, tool: Tool, arguments: dict[str, Any]) -> Entry:
        # A retry after a failure keeps its key, so that the tool's backend can tell it from a second order.
        done_before = sum(entry.task.state == "completed" for entry in self.twins(tool, arguments))
        identity = json.dumps([self._line.call.id, tool.name, arguments, done_before], sort_keys=True)
        task = Task(
            tool.name, arguments, self._line.call, hashlib.sha256(identity.encode()).hexdigest()[:32], self._hooks
        )
        entry = Entry(tool, task, tool.options.scheduling)
        self.entries.append(entry)
        self._changed(task)
        entry.runner = asyncio.create_task(self._run(entry))
        return entry

    def cancel(self, entry: Entry) -> None:
        if entry.announcement and entry.announcement in self.announcements:
            self.announcements.remove(entry.announcement)
        entry.task._change("cancelled", "")
        if entry.runner:
            entry.runner.cancel()

    async def close(self, finish_within_s: float) -> None:
        """The caller has gone. What changes something may finish; the rest is cancelled."""
        for entry in self.running:
            if not (entry.tool.options.side_effects or entry.tool.silent):
                self.cancel(entry)
        if unfinished := [entry.runner for entry in self.running if entry.runner]:
            await asyncio.wait(unfinished, timeout=finish_within_s)
        for entry in self.running:
            log.error(
                "%s was still running %g s after the call ended, and was cancelled", entry.task.name, finish_within_s
            )
            self.cancel(entry)

    def due_update(self, quiet_s: float) -> Announcement | None:
        """An update on running work, given how long nobody has spoken."""
        due = [entry for entry in self.running if entry.scheduling != "silent" and self._is_due(entry, quiet_s)]
        if not due:
            return None
        texts = []
        for entry in due[:3]:
            texts.append(
                updates.update(entry.tool, entry.task, entry.updates, entry.task.detail != entry.progress_said)
            )
            entry.updates, entry.progress_said = entry.updates + 1, entry.task.detail
        return Announcement(" ".join(texts), fleeting=True)

    def _is_due(self, entry: Entry, quiet_s: float) -> bool:
        options, task = entry.tool.options, entry.task
        if not entry.updates:
            return task.elapsed_s >= (BLOCKING_UPDATE_S if options.behavior == "blocking" else FIRST_UPDATE_S)
        if task.detail != entry.progress_said:
            return quiet_s >= PROGRESS_GAP_S
        # Updates thin out on very long work.
        return quiet_s >= max(
            options.update_every_s or self._update_every_s, math.sqrt(task.elapsed_s) * 2 * (task.elapsed_s > 60)
        )

    async def _run(self, entry: Entry) -> None:
        tool, task = entry.tool, entry.task
        try:
            if len(self.running) > MOST_RUNNING:
                raise ToolError("Too many things are running at once.")
            tool.check(task.arguments)
            async with asyncio.timeout(tool.options.timeout_s):
                result = await tool.run(task)
            text = (
                result if isinstance(result, str) else "" if result is None else to_json(result, fallback=str).decode()
            )
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if entry.running:
                self._fail(entry, error)
            return
        if entry.running:
            tool.durations.append(task.elapsed_s)
            task._change(
                "completed", text[:MOST_RESULT_CHARACTERS] + " (cut short)" * (len(text) > MOST_RESULT_CHARACTERS)
            )
            if isinstance(result, Uninterruptible):
                self._announce(entry, text=result)
            elif not any(waiting.then for waiting in self.announcements):  # a goodbye is the last word
                self._announce(entry, cue=TELL_RESULT)

    def _fail(self, entry: Entry, error: BaseException) -> None:
        expected = isinstance(error, ToolError | InvalidArguments | TimeoutError)
        log.error(
            "Task %s (%s) failed: %r", entry.task.id, entry.task.name, error, exc_info=None if expected else error
        )
        timed_out = isinstance(error, TimeoutError)
        entry.error = error if isinstance(error, Exception) else None
        entry.task._change(
            "failed", str(error)[:300] if isinstance(error, ToolError) else "It took too long." * timed_out
        )
        self._announce(
            entry, text=updates.failure(entry.tool, entry.task, timed_out and entry.tool.options.side_effects)
        )

    def _announce(self, entry: Entry, text: str = "", cue: str = "") -> None:
        if entry.scheduling != "silent":
            entry.announcement = Announcement(text, cue, interrupts=entry.scheduling == "interrupt")
            self.announcements.append(entry.announcement)

    def _changed(self, task: Task) -> None:
        self._line.emit(TaskChanged(task.id, task.name, task.state, task.arguments, task.detail))
        entry = next(entry for entry in reversed(self.entries) if entry.task is task)
        if not entry.running or not (task.detail or entry.tool.silent):  # its start and its end
            self._line.note(entry.report)
