"""One call. The floor decides; this carries out its commands, and is all that a door talks to."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime

import soxr

from antiphon.conversation import events
from antiphon.conversation.announcement import Announcement
from antiphon.conversation.audio import FRAME_S, RATE, Samples, frames
from antiphon.conversation.cues import Patience
from antiphon.conversation.floor import Agent as AgentState
from antiphon.conversation.floor import Caller, Command, Cues, Floor, Words
from antiphon.conversation.history import Message
from antiphon.delegation.agent import Agent
from antiphon.delegation.board import Board, Line
from antiphon.delegation.desk import Desk
from antiphon.delegation.reasoner import Reasoner
from antiphon.delegation.router import Router
from antiphon.delegation.task import Call
from antiphon.models.processor import due_in
from antiphon.models.protocols import Models
from antiphon.server.call.answering import Answering
from antiphon.server.call.ears import Ears, Frame
from antiphon.server.call.listener import Listener
from antiphon.server.call.lulls import Lulls
from antiphon.server.call.nods import Nods
from antiphon.server.call.options import Options
from antiphon.server.call.speaker import Speaker
from antiphon.server.call.talker import Talker
from antiphon.server.call.turn import Turn
from antiphon.server.call.voice import Voice
from antiphon.settings import Settings

PARTIAL_EVERY = frames(0.45)  # of new speech
MOST_UNSENT = 2000  # events, about half a minute of speech, before a client is taken to have stopped reading
log = logging.getLogger(__name__)


class Session:
    def __init__(self, call: Call, models: Models, settings: Settings, agent: Agent, options: Options) -> None:
        self.call, self.options = call, options
        self.closed: events.CloseReason | None = None
        self.on_close: Callable[[], None] = lambda: None
        self.push_to_talk = settings.turns.push_to_talk if options.push_to_talk is None else options.push_to_talk
        self._settings, self._models, self._greeting = settings, models, agent.greeting
        self._loop = asyncio.get_running_loop()
        self._began = self._loop.time()
        self._events: asyncio.Queue[events.Event] = asyncio.Queue()
        self._to_reference = soxr.ResampleStream(options.rate, RATE, 1, quality="QQ")

        def now() -> datetime:
            return datetime.now(agent.timezone) if agent.timezone else datetime.now().astimezone()

        self.talker = Talker(models, settings, options, options.instructions or agent.instructions, now())
        self.desk = Desk(
            [*agent.tools, *options.tools],
            Router(models.embedder, models.talker, settings.reasoner.min_similarity),
            Reasoner(
                models.reasoner,
                options.depth or settings.reasoner.depth,
                bool(settings.reasoner.base_url),
                now,
                self._emit,
            ),
            Board(Line(call, self._emit, self.note, self.close), settings.reasoner.update_every_s),
        )
        self.ears = Ears(models.vad.detector(), settings.turns.noise_suppression)
        self._floor = Floor(manual=self.push_to_talk)
        patience = Patience(options.eagerness or settings.turns.eagerness)
        self._listener = Listener(models.asr, settings, patience, lambda: self.talker.language)
        self._voice = Voice(self._emit, self.now_ms)
        self._speaker = Speaker(self.talker, self._voice, self._emit, self.desk.board.announcements.appendleft)
        self._answering = Answering(
            self._listener, self.talker, self._speaker, self.desk, models.talker, self._emit, self.now_ms, self._settle
        )
        self._lulls = Lulls(settings.turns, self.close)
        self._nods = Nods(self.talker, self._emit)
        self._turn: Turn | None = None
        self._answered: Turn | None = None
        self._work: asyncio.Task[None] | None = None  # on the open turn: a partial reading, or a draft
        self._clock: asyncio.Task[None] | None = None
        self._shown: dict[type, events.Event] = {events.StatusChanged: events.StatusChanged("idle")}

    def start(self) -> None:
        self._began = self._loop.time()
        self._clock = asyncio.create_task(self._run())
        self._speaker.in_background(self.warm())
        if self._greeting:
            self.announce(Announcement(self._greeting, fleeting=True))

    async def warm(self) -> None:
        await self.talker.memory.tidy()
        await self.desk.warm()

    def now_ms(self) -> int:
        return round((self._loop.time() - self._began) * 1000)

    async def stream(self) -> AsyncIterator[events.Event]:
        while True:
            yield (event := await self._events.get())
            if isinstance(event, events.Closed):
                return

    def hear(self, samples: Samples) -> None:
        if not self.closed:
            self.ears.hear(samples)

    def note(self, text: str) -> None:
        """Tell the talker something, silently."""
        self.talker.memory.messages.append(Message("note", text))
        if self._turn and self._floor.caller is Caller.PAUSING:
            self._carry_out([Command.DRAFT])  # the draft did not know it

    def announce(self, announcement: Announcement) -> None:
        self.desk.board.announcements.append(announcement)

    def end_turn(self) -> None:
        """The caller has let go of the button."""
        for frame in self.ears.drain():
            self._step(frame)
        self._carry_out(self._floor.release())

    def close(self, reason: events.CloseReason = "close_requested") -> None:
        if self.closed:
            return
        self.closed = reason
        for task in (self._clock, self._work):
            if task:
                task.cancel()
        self._speaker.stop()
        self._speaker.in_background(None)
        self._nods.stop()
        self._events.put_nowait(events.Closed(reason))
        self.on_close()

    async def _run(self) -> None:
        try:
            async for frame in self.ears.frames(lambda: self._floor.caller is Caller.PAUSING):
                self._step(frame)
        except Exception:
            log.exception("Call %s failed", self.call.id)
            self._emit(events.Failure("server_error", "The call failed. The server's log has the cause."))
            self.close("connection_lost")

    def _step(self, frame: Frame) -> None:
        paused_s = self._floor.silence * FRAME_S if self._floor.caller is Caller.PAUSING and frame.voiced else 0
        self._listener.patience.paused_for(paused_s)
        if self._turn and self._turn.utterance:
            self._turn.utterance.add(frame)
        else:
            self._listener.pre_roll.append(frame)
        self._carry_out(self._floor.step(frame.voiced, self._cues()))
        if turn := self._turn:
            turn.end_ms = self.now_ms() if frame.voiced else turn.end_ms
            idle = not self._work or self._work.done()
            if (
                idle
                and self._floor.caller is Caller.SPEAKING
                and turn.utterance
                and turn.utterance.unread >= PARTIAL_EVERY
            ):
                self._work = asyncio.create_task(self._read_partial(turn))
        if self._settings.turns.listening_sounds:
            self._nods.step(self._floor, self._turn)
        self._take_initiative()

    def _cues(self) -> Cues:
        turn = self._turn
        return Cues(self._speaker.state, turn.words, turn.patience, turn.drafted) if turn else Cues(self._speaker.state)

    def _settle(self) -> None:
        self._carry_out(self._floor.settle(self._cues()))

    def _carry_out(self, commands: Sequence[Command]) -> None:
        for command in commands:
            match command, self._turn:
                case Command.LISTEN, _:
                    self._turn = Turn(self._listener.open(), self.now_ms(), audio_ms=self.ears.position * 1000 // RATE)
                    self.desk.caller_quiet.clear()
                case Command.PAUSE, _:
                    self._voice.unpaused.clear()
                case Command.RESUME, _:
                    self._voice.unpaused.set()
                case Command.INTERRUPT, Turn() as turn:
                    self._interrupt(turn)
                case Command.DRAFT | Command.DROP_DRAFT, Turn() as turn:
                    self._drop_work()
                    turn.words, turn.drafted = Words.UNKNOWN, False
                    if command is Command.DRAFT:
                        self._work = asyncio.create_task(self._answering.answer(turn))
                case Command.COMMIT, Turn() as turn:
                    self._commit(turn)
                case Command.DISCARD, Turn() as turn:
                    self._drop_work()
                    self._turn = None
                    self.desk.caller_quiet.set()
                    if turn.announced:
                        self._emit(events.TurnDiscarded(turn.message.id))
        if self._turn and self._speaker.state is AgentState.QUIET:
            self._give_floor(self._turn)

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
        reply, previous = self._voice.reply, self._answered
        if self._speaker.stop() and previous:  # the caller had not finished: both parts are one turn
            turn.earlier = f"{previous.earlier} {previous.message.text}".strip()
            self._listener.patience.paused_for((turn.start_ms - previous.end_ms) / 1000)
            if reply:
                self.talker.memory.remove(reply.message)
        self._voice.unpaused.set()

    def _commit(self, turn: Turn) -> None:
        assert self._work
        self._give_floor(turn)
        self._speaker.take_on(self._work)
        self._turn, self._work, self._answered = None, None, turn
        self.desk.caller_quiet.set()
        self._lulls.caller_spoke()
        self.talker.memory.messages.append(turn.message)
        if turn.utterance and turn.message.text:
            self._listener.was_the_caller(turn.utterance)
            audio_ms = self.ears.position * 1000 // RATE
            self._emit(
                events.Transcript(
                    turn.message.id, turn.message.text, turn.start_ms, turn.end_ms, audio_ms, turn.language
                )
            )
        turn.committed.set()

    async def _read_partial(self, turn: Turn) -> None:
        assert turn.utterance
        due_in(1.5)
        try:
            text = (await turn.utterance.transcribe()).text
            words = self._listener.weigh(turn.utterance, self._voice.reply)
            # One or two words from half a sound are too often a mishearing to stop the agent on.
            turn.words = Words.UNKNOWN if words is Words.TURN and self._voice.reply and len(text.split()) < 3 else words
            self._settle()
            if turn.announced:
                self._emit(events.Partial(turn.message.id, text, turn.utterance.stable, turn.start_ms, turn.end_ms))
                await self._models.talker.warm(
                    self.talker.memory.prompt(Message("user", text.rpartition(" ")[0] or " "))
                )
        except Exception:
            log.exception("A partial reading failed")  # the final one may yet succeed

    def _take_initiative(self) -> None:
        """Say what is due, if the floor allows, and tell the client how things stand."""
        state, caller = self._speaker.state, self._floor.caller
        self._lulls.step(
            quiet=state is AgentState.QUIET and not (self._turn and self._turn.announced), working=self.desk.busy
        )
        if caller is Caller.QUIET and (
            state is AgentState.QUIET or (state is AgentState.ANSWERING and self._voice.reply)
        ):
            speaking = state is not AgentState.QUIET
            if announcement := self.desk.next_announcement(self._lulls.quiet_s, speaking) or self._lulls.due():
                self._speaker.announce(announcement)
        busy = self._speaker.state is not AgentState.QUIET
        audible = self._voice.reply and self._voice.reply.playout.position and self._voice.unpaused.is_set()
        holder: events.Holder = "agent" if audible else "caller" if self._turn else "thinking" if busy else "nobody"
        for event in (
            events.FloorChanged(holder),
            events.StatusChanged("in_progress" if busy or self.desk.busy else "idle"),
        ):
            if self._shown.get(type(event)) != event:
                self._shown[type(event)] = event
                self._emit(event)

    def _emit(self, event: events.Event) -> None:
        if self.closed:
            return
        if isinstance(event, events.Audio):
            self.ears.echo.played(self._to_reference.resample_chunk(event.samples))
        self._events.put_nowait(event)
        if self._events.qsize() > MOST_UNSENT:
            self.close("connection_lost")
