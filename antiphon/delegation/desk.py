"""Where one call's turns meet its work: decides what a turn asks for, and sees each request through."""

import asyncio
import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from antiphon.conversation.announcement import Announcement
from antiphon.conversation.cues import last_sentence
from antiphon.conversation.history import Message
from antiphon.delegation import claims, intents, updates
from antiphon.delegation.board import Board, Entry
from antiphon.delegation.reasoner import Job, Reasoner, Step
from antiphon.delegation.repair import amended, tidy
from antiphon.delegation.router import Router
from antiphon.delegation.tool import Tool
from antiphon.models.processor import due_in

SLOW_PLAN_S, FIRST_STEP_S = (3, 20), 40  # with no task to tell of yet: when to say so, and when to give up
MOST_QUESTIONS = 2  # after which one more answer that adds nothing ends the request
RECENT_TURNS = 2  # for which "make it Friday" or "never mind" still means the last finished request
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What to do about a turn. Making one changes nothing, so a draft can."""

    talk: bool = False  # the talker answers
    say: str = ""  # or these exact words do; with neither, an update or a result soon will
    act: Callable[[], object] = lambda: None  # on commit


@dataclass(frozen=True)
class _Asked:
    """A question to the caller that a job waits on: for missing arguments or, with calls, for consent."""

    job: Job
    calls: Sequence[tuple[Tool, dict[str, Any]]] = ()


class Desk:
    def __init__(self, router: Router, reasoner: Reasoner, board: Board) -> None:
        self.tools: Sequence[Tool] = ()
        self.required: Sequence[Tool] = ()  # every turn must call one of these
        self.board = board
        self.reasoner = reasoner
        self.caller_quiet = asyncio.Event()
        self.caller_quiet.set()
        self._router = router
        self._working: dict[Job, asyncio.Task[None]] = {}
        self._last: Job | None = None
        self._turns_since = 0
        self._asked: _Asked | None = None
        self._held: list[str] = []

    @cached_property
    def _think(self) -> Tool:
        return self.reasoner.think_tool(lambda: self._last.context if self._last else "")

    @property
    def busy(self) -> bool:
        return bool(self._working or self.board.running or self.board.announcements or self._held)

    @property
    def planning(self) -> list[asyncio.Task[None]]:
        """Work on requests that have led to no task yet."""
        return [worker for job, worker in self._working.items() if not job.entries and not job.wanted[0].silent]

    async def warm_router(self) -> None:
        await self._router.warm(self.tools)

    def unfounded_claim(self) -> re.Pattern[str] | None:
        return claims.unfounded_claim(self.tools, self.board.entries)

    async def plan(self, heard: str, history: Sequence[Message]) -> Plan:
        plan = await self._plan(tidy(heard), history)

        def act() -> None:
            self._asked = None
            self._turns_since += 1
            plan.act()

        return replace(plan, act=act)

    def next_announcement(self, quiet_s: float, agent_speaking: bool) -> Announcement | None:
        """Polled while the caller is quiet, so nothing that is due can be missed."""
        waiting = self.board.announcements
        if urgent := next((announcement for announcement in waiting if announcement.interrupts), None):
            return self.board.take(urgent)
        if agent_speaking:
            return None
        if waiting:
            return self.board.take(waiting[0])
        if self._held and not self._blocked:
            held, self._held = " ".join(self._held), []
            return Announcement(cue=f'Now answer what the caller said meanwhile: "{held}"')
        return self.board.due_update(quiet_s)

    async def close(self, finish_within_s: float) -> None:
        noting = [worker for job, worker in self._working.items() if job.wanted[0].silent]
        for worker in self._working.values():
            if worker not in noting:
                worker.cancel()
        self.caller_quiet.set()
        await asyncio.gather(
            self.board.close(finish_within_s),
            *(asyncio.wait_for(worker, finish_within_s) for worker in noting),
            return_exceptions=True,
        )

    @property
    def _blocked(self) -> bool:
        return any(entry.tool.options.behavior == "blocking" for entry in self.board.running)

    async def _plan(self, text: str, history: Sequence[Message]) -> Plan:
        if about_work := await self._about_work_in_hand(text):
            return about_work
        agent_said = next((message.text for message in reversed(history) if message.role == "assistant"), "")
        accepts = intents.offers(agent_said) and intents.agrees(text) and not self._asked
        offer = last_sentence(agent_said) if accepts else ""
        answers = self._asked and not intents.starts_something(text) and not intents.says_goodbye(text)
        route = await self._router.route(offer or text, [tool for tool in self.tools if tool.silent or not answers])
        context = self._context(history, offer)
        notes = [Job(text, [tool], [tool]) for tool in route.silent]
        if (asked := self._asked) and (answers or (route.wanted and set(route.wanted) <= set(asked.job.offered))):
            if (intents.declines(text) and len(text.split()) <= 3) or intents.refuses(text):
                return Plan(say="Okay, I won't go ahead.")
            if asked.calls or not intents.small_talk(text):
                return self._instead(asked.job, f"{asked.job.request} {text}", notes)
        if (last := self._last) and self._turns_since < RECENT_TURNS and (value := intents.ellipsis(text)):
            harmless = not any(tool.options.side_effects for tool in last.wanted)
            if harmless and set(route.wanted) <= set(last.offered):
                again = Job(amended(last.request, value), last.wanted, last.wanted, context)
                return Plan(act=lambda: self._begin(again))
        acted_on = [tool for tool in route.mentioned if tool.options.side_effects and claims.names_deed(text, tool)]
        if acted_on and intents.asks_whether_done(text):
            return Plan(say=self._whether_done(acted_on[0]))
        if self.required:
            offered = [tool for tool in route.offered if tool in self.required] or list(self.required)
            return Plan(act=lambda: self._begin(*notes, Job(text, offered[:1], offered, context)))
        if not route.wanted and self.reasoner.pictures and intents.about_a_picture(text):
            route.wanted = route.offered = [self._think]
        if route.wanted:
            return Plan(act=lambda: self._begin(*notes, Job(text, route.wanted, route.offered, context)))
        if intents.needs_thought(text):
            thinker = next((tool for tool in self.tools if tool.name == "think"), self._think)
            return Plan(act=lambda: self._begin(*notes, Job(text, [thinker], [thinker], context)))
        if self._last in self._working and not self._last.entries and not intents.asks(text):
            return self._instead(self._last, f"{self._last.request} {text}", notes)  # the caller had not finished
        # Asked to remark on unfinished work, a small talker makes up its outcome.
        if pending := [entry for entry in self._spoken_of if entry.tool in route.mentioned]:
            return Plan(say=f"I'm still {pending[0].doing}, so I don't know yet.", act=lambda: self._begin(*notes))
        if self._blocked:
            return Plan(act=lambda: (self._held.append(text), self._begin(*notes)))  # type: ignore[func-returns-value]
        return Plan(talk=True, act=lambda: self._begin(*notes))

    def _context(self, history: Sequence[Message], offer: str) -> str:
        """What arguments may come from. The talker's words are no source, unless the caller said yes to them."""
        turns = [message.text for message in history if message.role == "user" and not intents.small_talk(message.text)]
        said = [f"The user said: {text[:300]}" for text in turns]
        found = [entry.report[:400] for entry in self.board.entries[-2:] if entry.task.state == "completed"]
        return "\n".join([*said[-4:], *found, *([f"The user was asked: {offer}"] if offer else [])])

    def _whether_done(self, tool: Tool) -> str:
        entry = next((entry for entry in reversed(self.board.entries) if entry.tool is tool), None)
        if not entry or entry.task.state == "cancelled":
            return "I haven't done that in this call."
        return _too_late(entry) if _irrevocable(entry) else updates.failure(tool, entry.task, entry.timed_out)

    @property
    def _spoken_of(self) -> list[Entry]:
        return [entry for entry in self.board.running if entry.scheduling != "silent"]

    async def _about_work_in_hand(self, text: str) -> Plan | None:
        asked, running = self._asked, self._spoken_of
        if asked and asked.calls and intents.agrees(text):
            return Plan(act=lambda: self._begin(asked.job, agreed=Step(list(asked.calls), [])))
        recent = self._last if running or self._working or asked or self._turns_since <= RECENT_TURNS else None
        if running and intents.asks_status(text):
            return Plan(say=" ".join(updates.status(entry.tool, entry.task) for entry in running[-3:]))
        if recent and intents.cancels(text):
            named = (await self._router.route(text, [entry.tool for entry in running])).mentioned
            everything = "everything" in text.lower()
            return self._cancel(recent, [entry for entry in running if everything or entry.tool in named])
        if recent and (value := intents.amendment(text)):
            changed = amended(recent.request, value)
            if ", no, " not in changed or intents.amends_outright(text):
                if done := [entry for entry in recent.entries if _irrevocable(entry)]:
                    return Plan(say=f"It's too late to change that: {_too_late(done[0])}")
                return self._instead(recent, changed)
        return None

    def _cancel(self, job: Job, named: Sequence[Entry]) -> Plan | None:
        entries = named or [entry for entry in job.entries if entry.running] or self._spoken_of[-1:] or job.entries
        stoppable = [entry for entry in entries if not _irrevocable(entry)]
        said = [f"It's too late to stop that: {_too_late(entry)}" for entry in entries if _irrevocable(entry)]
        said += [f"I've stopped {entry.doing}." for entry in stoppable if entry.running]

        def act() -> None:
            for other in [
                other for other in self._working if (other is job and not named) or set(other.entries) & set(entries)
            ]:
                self._working[other].cancel()
            for entry in stoppable:
                self.board.cancel(entry)

        return Plan(say=" ".join(said) or "Okay, I'll leave it.", act=act)

    def _instead(self, old: Job, request: str, notes: Sequence[Job] = ()) -> Plan:
        def act() -> None:
            if old in self._working:
                self._working[old].cancel()
            if not (asked and not asked.calls):  # an answer to a question replaces nothing
                for entry in old.entries:
                    self.board.cancel(entry)
            entries = old.entries if asked and not asked.calls else []
            self._begin(*notes, replace(old, request=request, entries=entries, asked=old.asked + bool(asked)))

        asked = self._asked
        return Plan(act=act)

    def _begin(self, *jobs: Job, agreed: Step | None = None) -> None:
        for job in jobs:
            if not job.wanted[0].silent:
                self._last, self._turns_since = job, 0
            worker = self._working[job] = asyncio.create_task(self._work(job, agreed))
            worker.add_done_callback(partial(self._finished, job))

    def _finished(self, job: Job, worker: asyncio.Task[None]) -> None:
        if self._working.get(job) is worker:
            del self._working[job]

    async def _work(self, job: Job, agreed: Step | None) -> None:
        silent = job.wanted[0].silent
        due_in(1.5 if silent else 0.6)  # the caller is waiting to hear what is being done
        try:
            for count in range(1 if silent else self.reasoner.limits.steps):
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
            if not silent and not job.entries:
                self._announce(f"Sorry, I ran into a problem {updates.activity(job.wanted[0])}. Please ask me again.")

    async def _next_step(self, job: Job, first: bool) -> Step:
        holding = f"I'm working out the details for {updates.activity(job.wanted[0])}."
        timers = [asyncio.get_running_loop().call_later(at, self._announce, holding) for at in SLOW_PLAN_S if first]
        try:
            async with asyncio.timeout(FIRST_STEP_S if first else self.reasoner.limits.seconds):
                return await self.reasoner.step(job, self.tools)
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
            asked = _Asked(job, step.calls)
            if step.calls:  # a yes counts only once the details have been heard
                self.board.announcements.append(
                    Announcement(question, when_asked=lambda: setattr(self, "_asked", asked))
                )
            else:
                self._asked = asked
                self._announce(question)
        elif not job.entries:
            self.board.announcements.append(Announcement())  # no tool fits after all, so the talker answers
        return False

    def _start(self, job: Job, tool: Tool, arguments: dict[str, Any]) -> Entry | None:
        for twin in self.board.twins(tool, arguments):
            done = twin.task.state == "completed" and (tool.options.side_effects or tool.silent)
            if twin.running or (done and not intents.repeats(job.request)):
                if not tool.silent:
                    self._announce(
                        updates.status(tool, twin.task) if twin.running else f"I've already finished {twin.doing}."
                    )
                return None
        return self.board.start(tool, arguments)

    def _announce(self, text: str) -> None:
        self.board.announcements.append(Announcement(text))


def _irrevocable(entry: Entry) -> bool:
    return entry.tool.options.side_effects and entry.task.state in ("running", "completed")


def _too_late(entry: Entry) -> str:
    return f"I'm already {entry.doing}." if entry.running else f"I've already finished {entry.doing}."
