"""Start early, commit late: everything from a pause in the caller's speech to the end of the reply.

Up to the commit this only reads, so speech that resumes can cancel it at any point.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

from antiphon.conversation.audio import frames
from antiphon.conversation.events import Event, Failure, Waited
from antiphon.conversation.floor import Words
from antiphon.conversation.history import Message
from antiphon.conversation.manner import adjustment
from antiphon.delegation.desk import Desk, Plan
from antiphon.models.processor import due_in
from antiphon.models.protocols import LLM
from antiphon.server.call.listener import Listener
from antiphon.server.call.reply import APOLOGY, Reply
from antiphon.server.call.speaker import REPLY_DUE_S, Speaker
from antiphon.server.call.talker import Talker
from antiphon.server.call.turn import Turn
from antiphon.server.call.utterance import Utterance

PLAN_TIMEOUT_S = 20
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answering:
    listener: Listener
    talker: Talker
    speaker: Speaker
    desk: Desk
    llm: LLM
    emit: Callable[[Event], None]
    now_ms: Callable[[], int]

    async def answer(self, turn: Turn, settle: Callable[[], None]) -> None:
        """`settle` tells the floor that the turn's cues have changed."""
        due_in(REPLY_DUE_S)
        turn.marks = {"silence": self.now_ms()}

        def mark(stage: str) -> None:
            turn.marks.setdefault(stage, self.now_ms())

        notes: list[Message] = []
        try:
            if turn.utterance:
                await self._make_out(turn, turn.utterance)
                turn.drafted = not turn.wants_answer
                settle()
            if turn.words is not Words.TURN or not turn.wants_answer:
                return
            mark("recognition")
            await turn.floor_won.wait()
            async with asyncio.timeout(PLAN_TIMEOUT_S):
                plan, notes = await self._plan(turn)
            settle()
        except Exception:
            log.exception("A turn could not be understood")
            self.emit(Failure("model_failed", "A model failed during this turn. The server's log has the cause."))
            plan, turn.words, turn.patience = Plan(say=APOLOGY), Words.TURN, 0
            if not turn.wants_answer:  # nobody is listening for an apology
                turn.words = Words.NOTHING
                return
        reply = self._reply(turn, plan, notes, mark)
        try:
            if reply:
                await reply.opened.wait()
            turn.drafted = True
            settle()
            await turn.committed.wait()
            await self.speaker.voice.unpaused.wait()
            await self._deliver(turn, plan, notes, reply, mark)
        finally:
            if reply:
                reply.cancel()

    async def _make_out(self, turn: Turn, utterance: Utterance) -> None:
        heard = await self.listener.final(utterance)
        turn.message.text, turn.language = heard.text, heard.language
        turn.words = self.listener.weigh(utterance, self.speaker.voice.reply)
        self._wait_for_more(turn, None)

    async def _plan(self, turn: Turn) -> tuple[Plan, list[Message]]:
        memory = self.talker.memory
        if change := adjustment(turn.message.text):
            return Plan(say=change.reply, act=lambda: self.talker.adjust(change)), []
        history = [message for message in memory.messages[-16:] if message is not turn.message and message.text]
        plan = await self.desk.plan(f"{turn.earlier} {turn.message.text}".strip(), history)
        if not plan.talk:
            return plan, []
        notes = [*await memory.recall(turn.message.text), *self.talker.language_note(turn.language)]
        if not turn.committed.is_set():
            self._wait_for_more(turn, None if notes else await self.llm.completeness(memory.prompt(turn.message)))
        return plan, notes

    def _wait_for_more(self, turn: Turn, completeness: float | None) -> None:
        turn.patience = frames(
            self.listener.patience.seconds(turn.message.text, self.talker.memory.agent_said, completeness)
        )

    def _reply(self, turn: Turn, plan: Plan, notes: list[Message], mark: Callable[[str], None]) -> Reply | None:
        if plan.talk:
            said = [] if turn.message in self.talker.memory.messages else [turn.message]
            return self.talker.answer(
                *said, *notes, language=turn.language, mark=mark, untrue=self.desk.unfounded_claim()
            )
        return self.talker.say(plan.say, mark) if plan.say else None

    async def _deliver(
        self, turn: Turn, plan: Plan, notes: list[Message], reply: Reply | None, mark: Callable[[str], None]
    ) -> None:
        def on_first_sound() -> None:
            mark("end_of_turn")
            if turn.utterance:
                self.emit(Waited(turn.stages()))

        self.talker.language = turn.language or self.talker.language
        self.talker.memory.messages += notes
        plan.act()
        if reply:
            await self.speaker.play(reply, "answer", on_first_sound)
