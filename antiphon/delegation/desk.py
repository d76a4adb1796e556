"""Where one call's turns meet its work: decides what a turn asks for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from antiphon.conversation.announcement import Announcement
from antiphon.conversation.cues import last_sentence
from antiphon.conversation.history import Message
from antiphon.delegation import claims, intents, updates
from antiphon.delegation.board import Board, Entry
from antiphon.delegation.jobs import Jobs
from antiphon.delegation.reasoner import Job, Reasoner, Step
from antiphon.delegation.repair import amended, tidy
from antiphon.delegation.router import Router
from antiphon.delegation.tool import Tool

RECENT_TURNS = 2  # for which "make it Friday" or "never mind" still means the last finished request


@dataclass(frozen=True)
class Plan:
    """What to do about a turn. Making one changes nothing, so a draft can."""

    talk: bool = False  # the talker answers
    say: str = ""  # or these exact words do; with neither, an update or a result soon will
    act: Callable[[], object] = lambda: None  # on commit


class Desk:
    def __init__(self, router: Router, reasoner: Reasoner, board: Board) -> None:
        self.tools: Sequence[Tool] = ()
        self.required: Sequence[Tool] = ()  # every turn must call one of these
        self.board = board
        self.reasoner = reasoner
        self.jobs = Jobs(reasoner, board, lambda: self.tools)
        self._router = router
        self._held: list[str] = []

    @cached_property
    def _think(self) -> Tool:
        return self.reasoner.think_tool(lambda: self.jobs.last.context if self.jobs.last else "")

    @property
    def busy(self) -> bool:
        return bool(self.jobs.working or self.board.running or self.board.announcements or self._held)

    async def warm_router(self) -> None:
        await self._router.warm(self.tools)

    def unfounded_claim(self) -> re.Pattern[str] | None:
        return claims.unfounded_claim(self.tools, self.board.entries)

    async def plan(self, heard: str, history: Sequence[Message]) -> Plan:
        plan = await self._plan(tidy(heard), history)

        def act() -> None:
            self.jobs.asked = None
            self.jobs.turns_since += 1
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

    @property
    def _blocked(self) -> bool:
        return any(entry.tool.options.behavior == "blocking" for entry in self.board.running)

    async def _plan(self, text: str, history: Sequence[Message]) -> Plan:
        if about_work := await self._about_work_in_hand(text):
            return about_work
        agent_said = next((message.text for message in reversed(history) if message.role == "assistant"), "")
        accepts = intents.offers(agent_said) and intents.agrees(text) and not self.jobs.asked
        offer = last_sentence(agent_said) if accepts else ""
        answers = self.jobs.asked and not intents.starts_something(text) and not intents.says_goodbye(text)
        route = await self._router.route(offer or text, [tool for tool in self.tools if tool.silent or not answers])
        context = self._context(history, offer)
        notes = [Job(text, [tool], [tool]) for tool in route.silent]
        if (asked := self.jobs.asked) and (answers or (route.wanted and set(route.wanted) <= set(asked.job.offered))):
            if (intents.declines(text) and len(text.split()) <= 3) or intents.refuses(text):
                return Plan(say="Okay, I won't go ahead.")
            if asked.calls or not intents.small_talk(text):
                return self._instead(asked.job, f"{asked.job.request} {text}", notes)
        if (last := self.jobs.last) and self.jobs.turns_since < RECENT_TURNS and (value := intents.ellipsis(text)):
            harmless = not any(tool.options.side_effects for tool in last.wanted)
            if harmless and set(route.wanted) <= set(last.offered):
                again = Job(amended(last.request, value), last.wanted, last.wanted, context)
                return Plan(act=lambda: self.jobs.begin(again))
        acted_on = [tool for tool in route.mentioned if tool.options.side_effects and claims.names_deed(text, tool)]
        if acted_on and intents.asks_whether_done(text):
            return Plan(say=self._whether_done(acted_on[0]))
        if self.required:
            offered = [tool for tool in route.offered if tool in self.required] or list(self.required)
            return Plan(act=lambda: self.jobs.begin(*notes, Job(text, offered[:1], offered, context)))
        if not route.wanted and self.reasoner.pictures and intents.about_a_picture(text):
            route.wanted = route.offered = [self._think]
        if route.wanted:
            return Plan(act=lambda: self.jobs.begin(*notes, Job(text, route.wanted, route.offered, context)))
        if intents.needs_thought(text):
            thinker = next((tool for tool in self.tools if tool.name == "think"), self._think)
            return Plan(act=lambda: self.jobs.begin(*notes, Job(text, [thinker], [thinker], context)))
        if self.jobs.last in self.jobs.working and not self.jobs.last.entries and not intents.asks(text):
            return self._instead(
                self.jobs.last, f"{self.jobs.last.request} {text}", notes
            )  # the caller had not finished
        # Asked to remark on unfinished work, a small talker makes up its outcome.
        if pending := [entry for entry in self._spoken_of if entry.tool in route.mentioned]:
            return Plan(say=f"I'm still {pending[0].doing}, so I don't know yet.", act=lambda: self.jobs.begin(*notes))
        if self._blocked:
            return Plan(act=lambda: (self._held.append(text), self.jobs.begin(*notes)))  # type: ignore[func-returns-value]
        return Plan(talk=True, act=lambda: self.jobs.begin(*notes))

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
        asked, running = self.jobs.asked, self._spoken_of
        if asked and asked.calls and intents.agrees(text):
            return Plan(act=lambda: self.jobs.begin(asked.job, agreed=Step(list(asked.calls), [])))
        recent = (
            self.jobs.last if running or self.jobs.working or asked or self.jobs.turns_since <= RECENT_TURNS else None
        )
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
                other
                for other in self.jobs.working
                if (other is job and not named) or set(other.entries) & set(entries)
            ]:
                self.jobs.working[other].cancel()
            for entry in stoppable:
                self.board.cancel(entry)

        return Plan(say=" ".join(said) or "Okay, I'll leave it.", act=act)

    def _instead(self, old: Job, request: str, notes: Sequence[Job] = ()) -> Plan:
        def act() -> None:
            if old in self.jobs.working:
                self.jobs.working[old].cancel()
            if not (asked and not asked.calls):  # an answer to a question replaces nothing
                for entry in old.entries:
                    self.board.cancel(entry)
            entries = old.entries if asked and not asked.calls else []
            self.jobs.begin(*notes, replace(old, request=request, entries=entries, asked=old.asked + bool(asked)))

        asked = self.jobs.asked
        return Plan(act=act)


def _irrevocable(entry: Entry) -> bool:
    return entry.tool.options.side_effects and entry.task.state in ("running", "completed")


def _too_late(entry: Entry) -> str:
    return f"I'm already {entry.doing}." if entry.running else f"I've already finished {entry.doing}."
