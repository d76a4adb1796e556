"""The caller's side of the floor. The floor decides; this carries out its commands."""

import asyncio
import logging
from collections.abc import Sequence

from antiphon.conversation import events
from antiphon.conversation.audio import FRAME_S, RATE, frames
from antiphon.conversation.floor import Agent, Caller, Command, Cues, Floor, Words
from antiphon.conversation.history import Message
from antiphon.models.processor import each_due_in
from antiphon.server.call.answering import Answering
from antiphon.server.call.ears import Ears, Frame
from antiphon.server.call.turn import Turn

PARTIAL_EVERY = frames(0.45)  # of new speech
log = logging.getLogger(__name__)


class Hearing:
    def __init__(self, ears: Ears, answering: Answering) -> None:
        self.floor = Floor()
        self.turn: Turn | None = None  # the open one
        self.last: Turn | None = None  # the latest that was committed
        self.answers = self.interruptible = True
        self._ears, self._answering = ears, answering
        self._listener, self._speaker, self._desk = answering.listener, answering.speaker, answering.desk
        self._keypad = answering.desk.board.keypad
        self._voice, self._memory = answering.speaker.voice, answering.talker.memory
        self._emit, self._now_ms = answering.emit, answering.now_ms
        self._work: asyncio.Task[None] | None = None  # on the open turn: a partial reading, or a draft

    def step(self, frame: Frame) -> None:
        if self.floor.caller is Caller.PAUSING and frame.voiced:
            self._listener.patience.paused_for(self.floor.silence * FRAME_S)
        if self.turn and self.turn.utterance:
            self.turn.utterance.add(frame)
        else:
            self._listener.pre_roll.append(frame)
        self._carry_out(self.floor.step(frame.voiced, self._cues()))
        if (turn := self.turn) and turn.utterance:
            turn.for_a_tool |= self._keypad.listening and frame.voiced
            turn.end_ms = self._now_ms() if frame.voiced else turn.end_ms
            idle = not self._work or self._work.done()
            if idle and self.floor.caller is Caller.SPEAKING and turn.utterance.unread >= PARTIAL_EVERY:
                self._work = asyncio.create_task(self._read_partial(turn))

    def redraft(self) -> None:
        """Something has changed that the draft did not know."""
        if self.floor.caller is Caller.PAUSING:
            self._carry_out([Command.DRAFT])

    def note(self, text: str) -> None:
        """Tell the talker something, silently."""
        self._memory.messages.append(Message("note", text))
        self.redraft()

    def release(self) -> None:
        self._carry_out(self.floor.release())

    def abandon(self) -> None:
        self._carry_out(self.floor.abandon())
        self._listener.pre_roll.clear()

    def answer(self, message: Message, earlier: str) -> None:
        """Answer what is already in the history, such as typed text."""
        turn = Turn(None, self._now_ms(), message=message, words=Words.TURN, earlier=earlier)
        turn.floor_won.set()
        turn.committed.set()
        self.last = None
        self._speaker.take_on(asyncio.create_task(self._answering.answer(turn, self._settle)))

    def _cues(self) -> Cues:
        agent = self._speaker.state
        if agent is Agent.ANSWERING and not self.interruptible:
            agent = Agent.UNINTERRUPTIBLE
        return Cues(agent, self.turn.words, self.turn.patience, self.turn.drafted) if self.turn else Cues(agent)

    def _settle(self) -> None:
        self._carry_out(self.floor.settle(self._cues()))

    def _carry_out(self, commands: Sequence[Command]) -> None:
        for command in commands:
            match command, self.turn:
                case Command.LISTEN, _:
                    self.turn = Turn(self._listener.open(), self._now_ms(), audio_ms=self.audio_ms)
                    self._desk.jobs.caller_quiet.clear()
                case Command.PAUSE, _:
                    self._voice.unpaused.clear()
                case Command.RESUME, _:
                    self._voice.unpaused.set()
                case Command.INTERRUPT, Turn() as turn:
                    self._interrupt(turn)
                case Command.DRAFT | Command.DROP_DRAFT, Turn() as turn:
                    self._drop_work()
                    turn.words, turn.drafted, turn.wants_answer = Words.UNKNOWN, False, self.answers
                    turn.wants_answer &= not turn.for_a_tool
                    if command is Command.DRAFT:
                        self._work = asyncio.create_task(self._answering.answer(turn, self._settle))
                case Command.COMMIT, Turn(for_a_tool=False) as turn:
                    self._commit(turn)
                case Command.COMMIT | Command.DISCARD, Turn() as turn:
                    if command is Command.COMMIT:
                        self._keypad.hear(turn.message.text)
                    self._drop_work()
                    self._close(turn)
                    if turn.announced:
                        self._emit(events.TurnDiscarded(turn.message.id, self.audio_ms))
        if self.turn and self._speaker.state is Agent.QUIET:
            self._give_floor(self.turn)

    @property
    def audio_ms(self) -> int:
        return self._ears.position * 1000 // RATE

    def _give_floor(self, turn: Turn) -> None:
        turn.floor_won.set()
        if turn.words is Words.TURN and not turn.announced:
            turn.announced = True
            self._emit(events.SpeechStarted(turn.message.id, turn.audio_ms))

    def _drop_work(self) -> None:
        if self._work:
            self._work.cancel()
        self._work = None

    def _interrupt(self, turn: Turn) -> None:
        reply, previous = self._voice.reply, self.last
        self._give_floor(turn)
        if self._speaker.stop() and previous:  # the caller had not finished: both parts are one turn
            turn.earlier = f"{previous.earlier} {previous.message.text}".strip()
            self._listener.patience.paused_for((turn.start_ms - previous.end_ms) / 1000)
            if reply:
                self._memory.remove(reply.message)
        self._voice.unpaused.set()

    def _commit(self, turn: Turn) -> None:
        assert self._work and turn.utterance
        self._give_floor(turn)
        if turn.wants_answer:
            self._speaker.take_on(self._work)
        self._work, self.last = None, turn
        self._close(turn)
        self._memory.messages.append(turn.message)
        if text := turn.message.text:
            self._listener.was_the_caller(turn.utterance)
            self._emit(
                events.Transcript(turn.message.id, text, turn.start_ms, turn.end_ms, self.audio_ms, turn.language)
            )
        turn.committed.set()

    def _close(self, turn: Turn) -> None:
        self.turn = None
        self._desk.jobs.caller_quiet.set()
        turn.closed.set()

    async def _read_partial(self, turn: Turn) -> None:
        assert turn.utterance
        each_due_in(1.5)
        try:
            text = (await turn.utterance.transcribe()).text
            turn.words = self._listener.weigh(turn.utterance, self._voice.reply, finished=False)
            self._settle()
            if turn.announced and not turn.for_a_tool:
                self._emit(events.Partial(turn.message.id, text, turn.utterance.stable, turn.start_ms, turn.end_ms))
                await self._answering.llm.warm(self._memory.prompt(Message("user", text.rpartition(" ")[0] or " ")))
        except Exception:
            log.exception("A partial reading failed")  # the final one may yet succeed
