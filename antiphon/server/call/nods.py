"""Short listening sounds in a long turn's pauses. They take no floor and enter no history."""

import asyncio
import itertools
from collections.abc import Callable

from antiphon.conversation.audio import frames
from antiphon.conversation.cues import DOUBTFUL
from antiphon.conversation.events import Audio, Event
from antiphon.conversation.floor import Caller, Floor, Words
from antiphon.server.call.talker import Talker
from antiphon.server.call.turn import Turn
from antiphon.server.call.voice import Voice

SOUNDS = ("Uh-huh.", "Right.", "I see.")
EVERY, INTO_PAUSE = frames(6), frames(0.35)


class Nods:
    def __init__(self, talker: Talker, emit: Callable[[Event], None]) -> None:
        self._talker = talker
        self._voice = Voice(lambda event: emit(event) if isinstance(event, Audio) else None, lambda: 0)
        self._sounds = itertools.cycle(SOUNDS)
        self._since = 0
        self._playing: asyncio.Task[None] | None = None

    def step(self, floor: Floor, turn: Turn | None) -> None:
        self._since = self._since + 1 if turn else 0
        more_to_come = turn and turn.announced and turn.words is Words.TURN and turn.patience >= frames(DOUBTFUL)
        if more_to_come and floor.caller is Caller.PAUSING and floor.silence == INTO_PAUSE and self._since >= EVERY:
            self._since = 0
            self._playing = asyncio.create_task(self._voice.play(self._talker.say(next(self._sounds)), "remark"))

    def stop(self) -> None:
        if self._playing:
            self._playing.cancel()
        self._voice.end(interrupted=True)
