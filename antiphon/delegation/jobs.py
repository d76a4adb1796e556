"""Sees each of a caller's requests through: the reasoner's steps, the questions back, and the tasks."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from antiphon.conversation.announcement import Announcement
from antiphon.conversation.events import Failure
from antiphon.delegation import intents, updates
from antiphon.delegation.board import Board, Entry
from antiphon.delegation.reasoner import Job, Reasoner, Step
from antiphon.delegation.tool import Tool
from antiphon.models.processor import due_in, each_due_in

SLOW_PLAN_S, FIRST_STEP_S = (3, 20), 40  # with no task to tell of yet: when to say so, and when to give up
MOST_QUESTIONS = 2  # after which one more answer that adds nothing ends the request
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Asked:
    """A question to the caller that a job waits on: for missing arguments or, with calls, for consent."""

    job: Job
    calls: Sequence[tuple[Tool, dict[str, Any]]] = ()


class Jobs:
    def __init__(self, reasoner: Reasoner, board: Board, tools: Callable[[], Sequence[Tool]]) -> None:
        self.working: dict[Job, asyncio.Task[None]] = {}
        self.last: Job | None = None  # the latest that was spoken of
        self.turns_since = 0
        self.asked: Asked | None = None
        self.caller_quiet = asyncio.Event()
        self.caller_quiet.set()
        self._reasoner, self._board, self._tools = reasoner, board, tools

    @property
    def planning(self) -> list[asyncio.Task[None]]:
        """Work on requests that have led to no task yet."""
        return [worker for job, worker in self.working.items() if not job.entries and not job.wanted[0].silent]

    def begin(self, *jobs: Job, agreed: Step | None = None) -> None:
        for job in jobs:
            if not job.wanted[0].silent:
                self.last, self.turns_since = job, 0
            worker = self.working[job] = asyncio.create_task(self._work(job, agreed))
            worker.add_done_callback(partial(self._finished, job))

    def _finished(self, job: Job, worker: asyncio.Task[None]) -> None:
        if self.working.get(job) is worker:
            del self.working[job]

    async def _work(self, job: Job, agreed: Step | None) -> None:
        silent = job.wanted[0].silent
        each_due_in(1.5 if silent else 0.6)  # the caller is waiting to hear what is being done
        try:
            for count in range(1 if silent else self._reasoner.limits.steps):
                step = agreed if agreed and not count else await self._next_step(job, first=not count and not silent)
                await self.caller_quiet.wait()  # they may be taking it back
                if not silent and not self._cleared(job, step, agreed is step):
                    return
                due_in(math.inf)
                started = [entry for tool, arguments in step.calls if (entry := self._start(job, tool, arguments))]
                job.entries += started
                if not started:
                    return
                await asyncio.wait([entry.runner for entry in started if entry.runner])
            if step.incomplete and not silent:
                self._cleared(job, replace(step, calls=[]), False)
        except Exception:
            log.exception("The reasoner failed")
            self._board.line.emit(Failure("model_failed", "The reasoner failed. The server's log has the cause."))
            if not silent and not job.entries:
                self._announce(f"Sorry, I ran into a problem {updates.activity(job.wanted[0])}. Please ask me again.")

    async def _next_step(self, job: Job, first: bool) -> Step:
        holding = f"I'm working out the details for {updates.activity(job.wanted[0])}."
        timers = [asyncio.get_running_loop().call_later(at, self._announce, holding) for at in SLOW_PLAN_S if first]
        try:
            async with asyncio.timeout(FIRST_STEP_S if first else self._reasoner.limits.seconds):
                return await self._reasoner.step(job, self._tools())
        finally:
            for timer in timers:
                timer.cancel()

    def _cleared(self, job: Job, step: Step, agreed: bool) -> bool:
        """Whether the step's calls may start. If not, the caller hears why."""
        if step.calls and (agreed or not any(tool.options.confirm for tool, _ in step.calls)):
            return True
        if step.incomplete and not step.calls:
            stuck, job.lacked = (
                job.asked >= MOST_QUESTIONS and job.lacked == step.incomplete[0][1],
                step.incomplete[0][1],
            )
            if stuck:
                self._announce(f"Sorry, I couldn't get the details, so I've stopped {updates.activity(job.wanted[0])}.")
                return False
        if step.calls or step.incomplete:
            question = updates.confirmation(step.calls) if step.calls else updates.question(*step.incomplete[0])
            asked = Asked(job, step.calls)
            if step.calls:  # a yes counts only once the details have been heard
                self._board.announcements.append(
                    Announcement(question, when_asked=lambda: setattr(self, "asked", asked))
                )
            else:
                self.asked = asked
                self._announce(question)
        elif not job.entries:
            self._board.announcements.append(Announcement())  # no tool fits after all, so the talker answers
        return False

    def _start(self, job: Job, tool: Tool, arguments: dict[str, Any]) -> Entry | None:
        for twin in self._board.twins(tool, arguments):
            done = twin.task.state == "completed" and (tool.options.side_effects or tool.silent)
            if twin.running or (done and not intents.repeats(job.request)):
                if not tool.silent:
                    self._announce(
                        updates.status(tool, twin.task) if twin.running else f"I've already finished {twin.doing}."
                    )
                return None
        return self._board.start(tool, arguments)

    def _announce(self, text: str) -> None:
        self._board.announcements.append(Announcement(text))

    async def close(self, finish_within_s: float) -> None:
        noting = [worker for job, worker in self.working.items() if job.wanted[0].silent]
        for worker in self.working.values():
            if worker not in noting:
                worker.cancel()
        self.caller_quiet.set()
        await asyncio.gather(
            self._board.close(finish_within_s),
            *(asyncio.wait_for(worker, finish_within_s) for worker in noting),
            return_exceptions=True,
        )
