"""One call: joins its parts, and is all that a door talks to."""

import asyncio
import logging
import math
from collections.abc import Callable
from datetime import datetime

from antiphon.conversation import events
from antiphon.conversation.announcement import Announcement, Uninterruptible
from antiphon.conversation.audio import FRAME_S, RATE, Resampler, Samples
from antiphon.conversation.floor import LONGEST_TURN, Caller
from antiphon.conversation.floor import Agent as AgentState
from antiphon.delegation.agent import Agent
from antiphon.delegation.board import Board, Line
from antiphon.delegation.desk import Desk
from antiphon.delegation.reasoner import Reasoner
from antiphon.delegation.router import Router
from antiphon.delegation.task import Call
from antiphon.delegation.tool import Tool
from antiphon.errors import ClientError
from antiphon.models.processor import due_in
from antiphon.models.protocols import Models, Tokens
from antiphon.server.call.answering import Answering
from antiphon.server.call.ears import MOST_AHEAD_S, Ears, Frame
from antiphon.server.call.hearing import Hearing
from antiphon.server.call.inbox import Inbox
from antiphon.server.call.listener import Listener
from antiphon.server.call.lulls import Lulls
from antiphon.server.call.nods import Nods
from antiphon.server.call.options import Options
from antiphon.server.call.speaker import Speaker
from antiphon.server.call.status import Status
from antiphon.server.call.talker import Talker
from antiphon.server.call.voice import Voice
from antiphon.settings import Settings

DOUBTFUL_S = 30  # for a client to answer a request that it may not have got
log = logging.getLogger(__name__)


class Session:
    def __init__(self, call: Call, models: Models, settings: Settings, agent: Agent, options: Options) -> None:
        self.call, self.settings = call, settings
        self.listeners: list[Callable[[events.Event], None]] = []  # each is told every event, in order
        self.closed: events.CloseReason | None = None
        self.tokens = Tokens()
        self._agent = agent
        self._loop = asyncio.get_running_loop()
        self._began = self._loop.time()

        self.ears = Ears(models.vad.detector(), settings.turns.noise_suppression)
        self.talker = Talker(models, settings, options.history, self.tokens)
        self.memory = self.talker.memory
        self.desk = Desk(
            Router(models.embedder, models.talker, settings.reasoner.min_similarity),
            Reasoner(models.reasoner, bool(settings.reasoner.base_url), self._now, self.emit, self.tokens),
            Board(Line(call, self.emit, self.note, self.close), settings.reasoner.update_every_s),
        )
        self._listener = Listener(models.asr, lambda: self.talker.language)
        self._voice = Voice(self.emit, self.now_ms)
        self._speaker = Speaker(self.talker, self._voice, self.emit, self.desk.board.announcements.appendleft)
        self._speaker.prepare = self._warm
        parts = Answering(self._listener, self.talker, self._speaker, self.desk, models.talker, self.emit, self.now_ms)
        self._hearing = Hearing(self.ears, parts)
        self._lulls = Lulls(settings.turns, self.close)
        self._nods = Nods(self.talker, self.emit)
        self.status = Status(parts, self._hearing)
        self.inbox = Inbox(parts, self._hearing, self._lulls, agent.greeting or "", self.status.show)
        self.keypad = self.desk.board.keypad
        self.keypad.typed = lambda keys: None if self.closed else self.inbox.answer_keys(keys)
        self.keypad.speaking = lambda: bool(self._hearing.turn) or self._speaker.state is not AgentState.QUIET
        self.ears.private = lambda: self.keypad.hiding or bool(self._hearing.turn and self._hearing.turn.for_a_tool)

        self._offered: list[Tool] = []
        self._clock: asyncio.Task[None] | None = None
        self._missed: list[events.Event] | None = None  # while held: requests that the client has yet to get
        for picture in (picture for message in options.history for picture in message.pictures):
            self.desk.reasoner.see(picture)
        self.configure(options)

    def configure(self, options: Options) -> None:
        """At any point in the call. A reply under way keeps its voice and format."""
        self.options, self.turns = options, self.settings.turns.model_copy(update=options.turns)
        self.talker.configure(options, self.instructions, self._now())
        self._listener.configure(self.turns, [options.language] if options.language else self.settings.asr.languages)
        self._lulls.settings = self.turns
        hearing, desk = self._hearing, self.desk
        hearing.floor.manual, hearing.interruptible = self.turns.push_to_talk, self.turns.interruptible
        hearing.answers = options.answers
        self.ears.most_ahead_s = LONGEST_TURN * FRAME_S if self.turns.push_to_talk else MOST_AHEAD_S  # an upload
        # The client's tool takes the place of the agent's of the same name, unless that is a whole reasoner.
        own = [tool for tool in self._agent.tools if tool.takes_request]
        tools = (*self._agent.tools, *options.tools, *own) if options.uses_tools else ()
        desk.tools = list({tool.name: tool for tool in (*self._offered, *tools)}.values())
        desk.required, self._tools_cold = options.required_tools, True
        desk.reasoner.depth = options.depth or self.settings.reasoner.depth
        desk.reasoner.instructions = options.reasoner_instructions
        if self._clock and not self.closed:
            self._speaker.in_background(self._warm())
            hearing.redraft()

    def offer(self, tool: Tool) -> None:
        """One that comes with the line, whatever the agent and the client bring."""
        self._offered.append(tool)
        self.configure(self.options)

    @property
    def instructions(self) -> str:
        return self.options.instructions or self._agent.instructions

    def start(self) -> None:
        self._began = self._loop.time()
        self._clock = asyncio.create_task(self._run())
        self._speaker.in_background(self._warm())
        if self._agent.greeting and self.options.greets and not self.options.history:
            self.inbox.announce(Announcement(self._agent.greeting, fleeting=True))

    def hold(self, unheard_s: float) -> None:
        """The caller was cut off this long ago. Tasks go on, and nothing is said until they are back."""
        if self._clock:
            self._clock.cancel()
        self._missed = []
        # These may never have reached the client. Asking again could run them twice.
        for entry in self.desk.board.running:
            if not entry.tool.run and entry.task.elapsed_s < unheard_s:
                self._loop.call_later(DOUBTFUL_S, self.desk.board.time_out, entry)
        self.drop_turn()
        self._speaker.take_back(unheard_s)
        self._nods.stop()

    def resume(self) -> None:
        missed, self._missed, self.ears.muted = self._missed or [], None, False
        self.status.forget()
        self._lulls.caller_spoke()
        self._clock = asyncio.create_task(self._run())
        for event in missed:  # once the door has opened
            self._loop.call_soon(self.emit, event)

    async def _warm(self) -> None:
        await self.memory.tidy()
        if self._tools_cold:  # a reply may have cut the last try short
            await self.desk.warm_router()
            await self.desk.reasoner.warm(self.desk.tools)
            self._tools_cold = False

    def now_ms(self) -> int:
        return round((self._loop.time() - self._began) * 1000)

    def hear(self, samples: Samples, rate: int = RATE) -> None:
        if not self.closed:
            self.ears.hear(samples, rate)

    async def end_turn(self) -> None:
        """The caller's turn is over. Returns once it has been committed, or found to hold no words."""
        async for frame in self.ears.drain():
            self._step(frame)
        if turn := self._hearing.turn:
            self._hearing.release()
            await turn.closed.wait()

    async def read(self, samples: Samples, rate: int) -> str:
        """The words of a recording that the client adds to the history."""
        if len(samples) / rate > (most_s := LONGEST_TURN * FRAME_S):
            raise ClientError("audio_too_long", f"One item may hold at most {most_s:g} s of audio.")
        due_in(math.inf)  # an upload never keeps a live caller waiting
        return await self._listener.read(Resampler()(samples, rate))

    def drop_turn(self) -> None:
        self.ears.clear()
        self._hearing.abandon()

    def note(self, text: str) -> None:
        self._hearing.note(text)

    def interrupt(self) -> None:
        """Stop the reply, as speech would. Tasks go on."""
        if self._speaker.state is AgentState.ANSWERING:
            self._speaker.stop(retry=False)

    def dismiss(self, goodbye: str, then: Callable[[], None]) -> None:
        """Have the last word, whoever is speaking."""
        if self.options.converses:
            self.drop_turn()
            self._speaker.announce(Announcement(Uninterruptible(goodbye), then=then))

    def close(
        self, reason: events.CloseReason = "close_requested", why: events.Why | None = None, message: str = ""
    ) -> None:
        if self.closed:
            return
        self.closed = reason
        if self._clock:
            self._clock.cancel()
        self.drop_turn()
        self._speaker.stop()
        self._speaker.in_background(None)
        self._nods.stop()
        for listener in self.listeners:
            listener(events.Closed(reason, why, message))

    def emit(self, event: events.Event) -> None:
        if self.closed and not isinstance(event, events.TaskChanged):  # a task can outlive its call
            return
        if self._missed is not None and isinstance(event, events.ToolsRequested):
            return self._missed.append(event)
        if isinstance(event, events.Audio):
            self.ears.echo.played(event.samples, event.rate)
        if isinstance(event, events.ReplyEnded):  # one that is only written takes less than a frame
            self._lulls.step(quiet=False, working=False)
        if isinstance(event, events.Transcript):
            self._lulls.caller_spoke()
            self.inbox.heard(event.turn_id)
        for listener in self.listeners:
            listener(event)

    def _now(self) -> datetime:
        return datetime.now(self._agent.timezone) if self._agent.timezone else datetime.now().astimezone()

    async def _run(self) -> None:
        try:
            async for frame in self.ears.frames(lambda: self._hearing.floor.caller is Caller.PAUSING):
                self._step(frame)
        except Exception:
            log.exception("Call %s failed", self.call.id)
            self.emit(events.Failure("server_error", "The call failed. The server's log has the cause."))
            self.close("connection_lost")

    def _step(self, frame: Frame) -> None:
        self._hearing.step(frame)
        if self.turns.listening_sounds:
            self._nods.step(self._hearing.floor, self._hearing.turn)
        self._take_initiative()
        self.status.show()

    def _take_initiative(self) -> None:
        """Say what is due, if the floor allows."""
        turn, quiet = self._hearing.turn, self._speaker.state is AgentState.QUIET
        self._lulls.step(quiet=quiet and not (turn and turn.announced), working=self.desk.busy)
        may_speak = not turn and (quiet or (self._speaker.state is AgentState.ANSWERING and self._voice.reply))
        if may_speak and (due := self.desk.next_announcement(self._lulls.quiet_s, not quiet) or self._lulls.due()):
            self._speaker.announce(due)
