"""A call that we place, with a goal: waits for a hello, tells a person from a machine, and reports back."""

import asyncio
import contextlib
import logging
import math
import re
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from antiphon.conversation import events
from antiphon.conversation.announcement import Announcement, Uninterruptible
from antiphon.conversation.cues import plain
from antiphon.conversation.history import Message
from antiphon.delegation.agent import hang_up_tool
from antiphon.delegation.grounding import grounded
from antiphon.delegation.task import Task
from antiphon.delegation.tool import Tool
from antiphon.models.processor import due_in
from antiphon.models.protocols import Models, ToolSpec
from antiphon.server.call.options import Options
from antiphon.server.doors.dialect import Dialect, Json
from antiphon.server.doors.openai_common import event
from antiphon.server.doors.shapes import Name, Shape
from antiphon.server.phone.handover import transcript
from antiphon.settings import Dialled

HELLO_S = 5  # of silence after the answer, after which we speak first
AFTER_TONE_S = 2.5  # of quiet after a machine's greeting, which covers its tone
GREETING_TURNS = 3  # a greeting has pauses, so it may pass for this many
REPORT_S = 90
DISCLOSURE = "Hello, this is an automated assistant."
_MACHINE = re.compile(
    r"\b(?:leave (?:\w+ ){0,3}(?:message|name and|number)|record your|(?:after|at) the (?:tone|beep)|"
    r"voice ?mail|mailbox|answering machine|"
    r"(?:can't|cannot|unable to|not able to) (?:take|answer|come to|get to) (?:your call|the phone))"
)
_DOUBT = re.compile(
    r"\b(?:are you|is this|is that|am i (?:talking|speaking) (?:to|with)) (?:\w+ ){0,2}"
    r"(?:real|human|person|robot|bot|machine|computer|recording|ai|automated)\b"
)
_UNANSWERED = {486: "busy", 600: "busy", 603: "declined", 408: "no_answer", 480: "no_answer", 487: "no_answer"}
log = logging.getLogger(__name__)


class Order(Shape):
    to: Dialled
    goal: Annotated[str, Field(min_length=1, max_length=500)]  # follows "I'm calling to"
    voicemail: Annotated[str, Field(max_length=500)] | None = None
    details: Json | None = None  # the schema of what to report
    agent: Name | None = None
    wait: bool = True

    def options(self, sender: str | None) -> Options:
        """The agent's tools are for its own callers, so whoever answers gets none."""
        instructions = (  # a small talker that is called an assistant starts taking the booking itself
            f"You are a customer on the phone. You would like to {self.goal.rstrip('.')}. "
            'Answer the staff\'s questions in a few words, starting with "I".'
        )
        turns = {"still_there_after_s": 15, "hang_up_after_s": 10, "push_to_talk": False}
        return Options(
            sender, self.to, instructions=instructions, turns=turns, answers=False, greets=False, uses_tools=False
        )


def _owning_up() -> Tool:
    """The talker plays a customer, so this answer is not left to it."""

    async def own_up(task: Task) -> str:
        return Uninterruptible("I'm an automated assistant, not a person.")

    spec = ToolSpec("own_up", "Say that this call is automated.", {"type": "object", "properties": {}})
    return Tool(spec, own_up, trigger=lambda text: bool(_DOUBT.search(plain(text))))


class Errand:
    def __init__(self, order: Order, dialect: Dialect, report: Tool | None, models: Models) -> None:
        self._order, self._dialect, self._report, self._llm = order, dialect, report, models.reasoner
        self._session = dialect.session
        self._status, self._turns = 0, 0
        self._answered, self._heard, self._machine = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._floor_changed = asyncio.Event()
        self._speaking = self._left_message = False
        self._session.listeners.append(self._follow)
        self._session.offer(hang_up_tool())
        self._session.offer(_owning_up())

    def progress(self, status: int) -> None:
        self._status, send, call_id = status, self._dialect.send, self._session.call.id
        if status >= 300:
            error = {"type": "call_error", "code": self._outcome, "message": f"SIP status {status}."}
            send(event("transport.failed", session_id=call_id, error=error))
        elif status >= 200:
            self._answered.set()
            send(event("transport.answered", session_id=call_id))
        elif status >= 180:
            send(event("transport.ringing", session_id=call_id))

    async def run(self, longest_s: float) -> Json:
        async with asyncio.TaskGroup() as group:
            parts = [group.create_task(part) for part in (self._open(longest_s), self._meet_machine())]
            await self._dialect.slot.ended.wait()
            for part in parts:
                part.cancel()
        lines = transcript(self._session)
        outcome: Json = {"id": self._session.call.id, "to": self._order.to, "status": self._outcome}
        outcome |= {"sip_status": self._status, "left_message": self._left_message, "transcript": lines}
        return outcome | (await self._judge(lines) if self._outcome == "completed" else {"achieved": False})

    @property
    def _outcome(self) -> str:
        if not self._answered.is_set():
            return _UNANSWERED.get(self._status, "failed")
        return "voicemail" if self._machine.is_set() else "completed" if self._turns else "silent"

    def _follow(self, happened: events.Event) -> None:
        if isinstance(happened, events.FloorChanged):
            self._speaking = happened.holder != "nobody"
            self._floor_changed.set()
        elif isinstance(happened, events.Transcript):
            self._turns += 1
            self._heard.set()
            if self._turns <= GREETING_TURNS and _MACHINE.search(plain(happened.text)):
                self._machine.set()

    async def _open(self, longest_s: float) -> None:
        session = self._session
        await self._answered.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(longest_s):
                await self._quiet(HELLO_S, unless=self._heard)
                if not self._machine.is_set():
                    session.configure(replace(session.options, answers=True))
                    purpose = f"I'm calling to {self._order.goal.rstrip('.')}."
                    session.inbox.announce(Announcement(Uninterruptible(f"{DISCLOSURE} {purpose}")))
                await asyncio.Future()
        session.dismiss("I have to go now. Goodbye.", then=session.close)

    async def _meet_machine(self) -> None:
        def left() -> None:
            self._left_message = True
            session.close()

        session = self._session
        await self._machine.wait()
        if not self._order.voicemail:
            return session.close()
        session.configure(replace(session.options, answers=False))
        session.interrupt()
        await self._quiet(AFTER_TONE_S)
        session.dismiss(f"{DISCLOSURE} {self._order.voicemail}", then=left)

    async def _quiet(self, seconds: float, unless: asyncio.Event | None = None) -> None:
        """Until nobody has spoken for that long."""
        with contextlib.suppress(TimeoutError):
            while not (unless and unless.is_set()):
                self._floor_changed.clear()
                await asyncio.wait_for(self._floor_changed.wait(), None if self._speaking else seconds)

    async def _judge(self, lines: list[Json]) -> Json:
        """A model's reading of the call. `achieved` is null if it has none."""
        due_in(math.inf)
        said = "\n".join(f"{'Them' if line['role'] == 'user' else 'Us'}: {line['text']}" for line in lines[-40:])
        record = f"We phoned someone to {self._order.goal}. The call:\n{said}\n\n"
        found: Json = {"achieved": None}
        try:
            async with asyncio.timeout(REPORT_S):
                question = Message("user", f"{record}Did they agree to what we asked? Answer Yes or No.")
                yes, no = await self._llm.choose([question], ["Yes", "No"])
                found["achieved"] = yes > no
                if report := self._report:
                    request = Message("user", f"{record}Report the outcome of this call.")
                    calls = await self._llm.call_tools([request], [report.spec], True, self._session.tokens)
                    found["details"] = grounded(report, calls[0].arguments, said).arguments if calls else {}
        except Exception:
            log.exception("The outcome of call %s could not be read", self._session.call.id)
        return found
