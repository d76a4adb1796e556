"""One reply being made: text becomes phrases, and phrases audio, just ahead of playout."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import soxr

from antiphon.conversation.audio import Speech
from antiphon.conversation.history import Message
from antiphon.conversation.phrases import Phrases, ends_clause
from antiphon.conversation.playout import Playout
from antiphon.conversation.pronounce import pronounce
from antiphon.delegation.claims import NOT_DONE
from antiphon.models.processor import due_in
from antiphon.models.protocols import TTS

HURRY_S = 0.3  # of audio left by the next token, below which a phrase is cut short rather than leave a gap
AHEAD_S = 3.0  # of audio ready, beyond which nothing more is made: the caller may interrupt
NEARLY_HEARD_WORDS = 2  # people answer a question over its last words
FIRST_TOKEN_S, STEP_S = 20, 10  # the first may wait for a long prompt to be read
APOLOGY = "Sorry, something went wrong on my side. Could you say that again?"
log = logging.getLogger(__name__)
_apologies: WeakKeyDictionary[TTS, Speech] = WeakKeyDictionary()


async def record_apology(tts: TTS) -> None:
    """Ahead of need, since the voice may be the very thing that fails."""
    _apologies[tts] = await tts.speak(APOLOGY.split())


@dataclass(frozen=True)
class Manner:
    """How a reply sounds."""

    tts: TTS
    rate: int
    speed: float
    gain: float
    pronunciations: Mapping[str, str]


class Reply:
    def __init__(
        self,
        text: str | AsyncGenerator[str],
        manner: Manner,
        mark: Callable[[str], None] = lambda stage: None,
        untrue: re.Pattern[str] | None = None,
    ) -> None:
        self.message = Message("assistant", "")
        self.playout = Playout()
        self.manner = manner
        self.failure: Exception | None = None
        self.opened = asyncio.Event()  # there is something to play, or never will be
        self.grew = asyncio.Event()
        self.shrank = asyncio.Event()
        self.complete = False
        self._mark, self._untrue = mark, untrue
        self._slowest_piece_s = 0.0
        self._making = asyncio.create_task(self._make(text))

    @property
    def ahead_s(self) -> float:
        return (self.playout.length - self.playout.position) / self.manner.rate

    @property
    def nearly_heard(self) -> bool:
        return self.complete and len(self.playout.unheard.split()) <= NEARLY_HEARD_WORDS

    def cancel(self) -> None:
        self._making.cancel()

    async def _make(self, text: str | AsyncGenerator[str]) -> None:
        try:
            await self._speak(text)
            if not self.playout.words:
                raise ValueError("the talker answered with nothing")
        except Exception as error:
            log.exception("A reply failed")
            self.failure = error
            try:
                await self._speak(APOLOGY)
            except Exception:
                log.exception("So did its apology")
        finally:
            self.complete = True
            self.opened.set()
            self.grew.set()

    async def _speak(self, text: str | AsyncGenerator[str]) -> None:
        if text == APOLOGY and (recorded := _apologies.get(self.manner.tts)):
            return self._queue(APOLOGY.split(), recorded)
        phrases = Phrases(drop_filler=not isinstance(text, str))
        if isinstance(text, str):
            phrases.add(text)
        else:
            written = ""
            async with aclosing(text):
                while (piece := await self._next_piece(text)) is not None:
                    self._mark("first_token")
                    if self._untrue and self._untrue.search(written := written + piece):
                        return await self._speak(f"Sorry, {NOT_DONE}" if self.playout.words else NOT_DONE)
                    phrases.add(piece)
                    while words := phrases.take(hurry=self.ahead_s - self._slowest_piece_s < HURRY_S):
                        await self._add(words, unfinished=not ends_clause(words[-1]))
                    await self._pace()
        while words := phrases.take(hurry=False, ended=True):
            await self._add(words, unfinished=not ends_clause(words[-1]) and not phrases.empty)
            await self._pace()

    async def _next_piece(self, text: AsyncGenerator[str]) -> str | None:
        clock = asyncio.get_running_loop().time
        began = clock()
        piece = await asyncio.wait_for(anext(text, None), STEP_S if self.opened.is_set() else FIRST_TOKEN_S)
        if self.opened.is_set():
            self._slowest_piece_s = max(self._slowest_piece_s, clock() - began)
        return piece

    async def _add(self, words: list[str], unfinished: bool) -> None:
        self._mark("opening_words")
        manner = self.manner
        before = [word.text.strip() for word in self.playout.words[-3:]]
        spoken = pronounce(words, manner.pronunciations, before) if manner.tts.language == "en" else words
        self._queue(words, await asyncio.wait_for(manner.tts.speak(spoken, unfinished, manner.speed), STEP_S))

    def _queue(self, words: list[str], speech: Speech) -> None:
        manner = self.manner
        samples = soxr.resample(speech.samples, speech.rate, manner.rate) * np.float32(manner.gain)
        self.playout.add(words, samples, [round(end * manner.rate) for end in speech.word_ends])
        self._mark("synthesis")
        self.opened.set()
        self.grew.set()

    async def _pace(self) -> None:
        while self.ahead_s > AHEAD_S:
            self.shrank.clear()
            await self.shrank.wait()
        if self.opened.is_set():
            due_in(self.ahead_s - HURRY_S)
