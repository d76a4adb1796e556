"""Turns whatever audio arrives, however unevenly, into a steady beat of 32 ms frames."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import numpy as np

from antiphon.conversation.audio import FRAME, FRAME_S, RATE, Resampler, Samples, loudness, silence
from antiphon.errors import ClientError
from antiphon.models.protocols import Detector
from antiphon.server.call.echo import EchoCanceller

SPEECH, STILL_SPEECH = 0.5, 0.2  # the detector's probability; word endings on a phone line score low
# The detector takes up to 200 ms to notice a silence. A frame this far below the recent peak is one.
DYING_AWAY, PEAK_DECAY = 0.02, 0.98
LATE_S = 0.03  # after which missing audio counts as silence
MOST_AHEAD_S, FASTEST = 30, 2  # audio may come this far ahead of twice real time
BACKLOG = 10 * FRAME
DETECT_S, RETRY_S, LOUD = 1, 10, 0.01  # a detector that fails is left alone for a while, and loudness stands in
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Frame:
    samples: Samples  # short or empty where the client sent nothing
    voiced: bool
    level: float


class Ears:
    def __init__(self, detector: Detector, noise_suppression: bool) -> None:
        self.echo = EchoCanceller(noise_suppression)
        self.muted = False
        self.private: Callable[[], bool] = lambda: False  # the tap and the recording then get silence
        self.tap: Callable[[Samples, int], None] = lambda samples, rate: None  # hears all, even while muted
        self.record: Callable[[Samples], None] = lambda samples: None  # hears what the call does
        self.most_ahead_s: float = MOST_AHEAD_S
        self.position = 0  # samples taken from the client's audio so far
        self._detector = detector
        self._resampler = Resampler()
        self._speaking = False
        self._waiting = silence(0)
        self._arrived, self._taking = asyncio.Event(), asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._last_arrival = self._next_due = self._loop.time()
        self._ahead_s = self._peak = self._detects_from = 0.0

    @property
    def received(self) -> int:
        return self.position + len(self._waiting)

    def hear(self, samples: Samples, rate: int = RATE) -> None:
        now, seconds = self._loop.time(), len(samples) / rate
        ahead_s = max(0, self._ahead_s - (now - self._last_arrival) * FASTEST) + seconds
        if ahead_s > self.most_ahead_s:
            raise ClientError(
                "audio_too_fast", f"Audio is arriving more than {self.most_ahead_s:g} s ahead of real time.", 429
            )
        self._ahead_s, self._last_arrival = ahead_s, now
        was_due, self._next_due = self._next_due, now + min(seconds, 0.3) + LATE_S
        private = self.private()
        self.tap(silence(len(samples)) if private else samples, rate)
        samples = self._resampler(samples, rate)
        samples = silence(len(samples)) if self.muted else self.echo.clean(samples)
        self.record(silence(len(samples)) if private else samples)
        self._waiting = np.concatenate([self._waiting, samples])
        if len(self._waiting) >= FRAME or self._next_due < was_due:
            self._arrived.set()

    async def drain(self) -> AsyncIterator[Frame]:
        """Everything that has arrived, without waiting for its beat."""
        until = self.received
        while self.position < until and len(self._waiting):
            yield await self._take()
        await self._taking.acquire()  # the beat may have taken the last of it
        self._taking.release()

    def clear(self) -> None:
        self.position, self._waiting = self.received, silence(0)

    async def frames(self, deciding: Callable[[], bool]) -> AsyncIterator[Frame]:
        """A backlog is worked off at once, except that silence passes in real time while a turn is being decided."""
        while True:
            if len(self._waiting) >= FRAME:
                yield await self._take()
                if len(self._waiting) > BACKLOG and deciding():
                    await asyncio.sleep(FRAME_S)
            elif self._loop.time() >= self._next_due - 1e-3:
                self._next_due = max(self._next_due, self._loop.time() - 0.5) + FRAME_S
                yield await self._take()
            else:
                self._arrived.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(self._next_due):
                        await self._arrived.wait()

    async def _take(self) -> Frame:
        # Supplied silence is heard by the floor but never by the recogniser: the audio may only be late.
        samples, self._waiting = self._waiting[:FRAME], self._waiting[FRAME:]
        self.position += len(samples)
        frame = silence(FRAME)
        frame[: len(samples)] = samples - samples.sum() / max(len(samples), 1)
        level = loudness(frame)
        async with self._taking:  # frames leave in the order in which they were taken
            speech = await self._speech_in(frame, level)
        self._peak = max(level, self._peak * PEAK_DECAY)
        self._speaking = speech >= (STILL_SPEECH if self._speaking else SPEECH)
        return Frame(samples, self._speaking and level > self._peak * DYING_AWAY, level)

    async def _speech_in(self, frame: Samples, level: float) -> float:
        if self._loop.time() >= self._detects_from:
            try:
                async with asyncio.timeout(DETECT_S):
                    return await self._detector(frame)
            except Exception:
                log.exception("The voice detector failed, so loudness stands in for it for %d s", RETRY_S)
                self._detects_from = self._loop.time() + RETRY_S
        return float(level > LOUD)
