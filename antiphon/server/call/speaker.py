"""The agent's side of the floor: one thing at a time, whether an answer or an announcement."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from antiphon.conversation.announcement import Announcement, Uninterruptible
from antiphon.conversation.events import Event, Failure, ReplyKind
from antiphon.conversation.floor import Agent
from antiphon.conversation.history import Message
from antiphon.models.processor import due_in
from antiphon.server.call.reply import Reply
from antiphon.server.call.talker import Talker
from antiphon.server.call.voice import Voice

FALSE_START_S = 1.0  # a reply stopped within this much was, in effect, never given
REPLY_DUE_S = 0.5
log = logging.getLogger(__name__)


class Speaker:
    def __init__(
        self, talker: Talker, voice: Voice, emit: Callable[[Event], None], retry: Callable[[Announcement], None]
    ) -> None:
        self.voice = voice
        self.prepare = talker.memory.tidy  # for the next turn, after each reply
        self._talker, self._emit, self._retry = talker, emit, retry
        self._activity: asyncio.Task[None] | None = None
        self._announcing: Announcement | None = None
        self._tidying: asyncio.Task[None] | None = None
        self._told: deque[tuple[float, Announcement]] = deque(maxlen=16)  # results, and when each ended

    @property
    def state(self) -> Agent:
        if not self._activity or self._activity.done():
            return Agent.QUIET
        protected = self._announcing and isinstance(self._announcing.text, Uninterruptible)
        return Agent.UNINTERRUPTIBLE if protected else Agent.ANSWERING

    def take_on(self, activity: asyncio.Task[None]) -> None:
        """From now on this task speaks for the agent, and an interruption cancels it."""
        self.stop()
        self._activity, self._announcing = activity, None

    def announce(self, announcement: Announcement) -> None:
        self.take_on(asyncio.create_task(self._announce(announcement)))
        self._announcing = announcement

    async def play(self, reply: Reply, kind: ReplyKind, on_first_sound: Callable[[], None] | None = None) -> None:
        self._talker.memory.messages.append(reply.message)
        await self.voice.play(reply, kind, on_first_sound)
        if reply.failure:
            self._emit(Failure("model_failed", "A model failed during this reply. The server's log has the cause."))
        self.in_background(self.prepare())

    def stop(self, retry: bool = True) -> bool:
        """Returns whether an answer was stopped before it had really begun."""
        if self.state is Agent.QUIET or not self._activity:
            return False
        reply, announcement = self.voice.reply, self._announcing
        false_start = not reply or reply.playout.position < FALSE_START_S * reply.manner.rate
        false_start = false_start and not (reply and reply.complete and not reply.playout.unheard)
        self._activity.cancel()
        self._activity = None
        self.voice.end(interrupted=True)
        if announcement and announcement.when_asked and reply and reply.nearly_heard:
            announcement.when_asked()
        if retry and false_start and announcement and not announcement.fleeting:
            self._retry(replace(announcement, interrupts=False, fleeting=True))
        return false_start and not announcement

    def take_back(self, unheard_s: float) -> None:
        """The caller had gone for this long, so results told since are to be told again."""
        since = asyncio.get_running_loop().time() - unheard_s
        missed = [result for ended, result in self._told if ended > since]
        if self.state is not Agent.QUIET and self._announcing and self._announcing.kind == "result":
            missed.append(self._announcing)
        self._told.clear()
        self.stop(retry=False)
        for result in reversed(missed):
            self._retry(replace(result, interrupts=False))

    def in_background(self, work: Coroutine[Any, Any, None] | None) -> None:
        """Replace whatever was being prepared for the next turn."""
        if self._tidying:
            self._tidying.cancel()
        self._tidying = asyncio.create_task(_when_idle(work)) if work else None
        if self._tidying and work:
            self._tidying.add_done_callback(lambda _: work.close())  # it may be cancelled before it starts

    async def _announce(self, announcement: Announcement) -> None:
        due_in(REPLY_DUE_S)
        if announcement.text and not (announcement.cue and self._talker.language != "en"):
            reply = self._talker.say(announcement.text)
        else:
            if announcement.cue:
                self._talker.memory.messages.append(Message("note", announcement.cue))
            reply = self._talker.answer(*self._talker.language_note(""))
        await self.play(reply, announcement.kind)
        if announcement.kind == "result":
            self._told.append((asyncio.get_running_loop().time(), announcement))
        for follow_up in filter(None, (announcement.when_asked, announcement.then)):
            follow_up()


async def _when_idle(work: Coroutine[Any, Any, None]) -> None:
    due_in(math.inf)
    try:
        await work
    except Exception:
        log.exception("Preparing for the next turn failed")
