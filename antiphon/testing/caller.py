"""A caller with a microphone that never stops and a loudspeaker that plays in real time."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from antiphon.conversation.audio import RATE, Samples, silence
from antiphon.testing.clips import Clip

Json = dict[str, Any]
PACKET = RATE // 50
AUDIBLE = 0.01


def now() -> float:
    return asyncio.get_running_loop().time()


@dataclass(frozen=True)
class Said:
    began: float  # the clip's first sample
    start: float  # its first speech sample
    end: float  # its last


class Caller:
    send: Callable[[Json], Awaitable[None]]  # over a WebSocket
    cut: Callable[[], Awaitable[None]]  # the line, with no goodbye
    peer: Any  # these two over WebRTC
    channel: Any

    def __init__(self, echo_gain: float = 0, echo_delay_s: float = 0) -> None:
        self.events: list[tuple[float, Json]] = []
        self.sounds: list[tuple[float, float]] = []  # when each audible packet plays
        self.heard: list[Samples] = []
        self.underruns = 0
        self.disconnected = False
        self._echo_gain, self._echo_delay_s = echo_gain, echo_delay_s
        self._ahead = silence(0)  # what the microphone will pick up, from `_captured` on
        self._captured = self.played_to = self.picked_up = now()
        self._mid_reply = False

    def mix(self, samples: Samples, at: float) -> None:
        offset = max(0, round((at - self._captured) * RATE))
        self._ahead = np.pad(self._ahead, (0, max(0, offset + len(samples) - len(self._ahead))))
        self._ahead[offset : offset + len(samples)] += samples

    async def say(self, clip: Clip, gain: float = 1) -> Said:
        """Returns at the last speech sample."""
        began = self._captured
        self.mix(clip.samples * np.float32(gain), began)
        await asyncio.sleep(began + clip.end_s - now())
        return Said(began, began + clip.start_s, began + clip.end_s)

    async def sound_after(self, moment: float, timeout_s: float = 12) -> float | None:
        await self.until(lambda: bool(self.sounds) and self.sounds[-1][1] > moment, timeout_s)
        return next((max(start, moment) for start, end in self.sounds if end > moment), None)

    async def quiet(self, for_s: float = 0.8, timeout_s: float = 40) -> None:
        await self.until(lambda: not self.sounds or now() - self.sounds[-1][1] > for_s, timeout_s)

    async def until(self, condition: Callable[[], object], timeout_s: float = 45, every_s: float = 0.02) -> bool:
        deadline = now() + timeout_s
        while not condition() and now() < deadline:
            await asyncio.sleep(every_s)
        return bool(condition())

    def got(self, kind: str, since: float = 0) -> list[Json]:
        return [event | {"at": at} for at, event in self.events if at >= since and kind in _kinds(event)]

    def text(self, kind: str, since: float = 0) -> str:
        return " ".join(event["text"] for event in self.got(kind, since))

    def errors(self, since: float = 0) -> list[str]:
        return [event.get("error", event)["message"] for event in self.got("error", since)]

    async def capture(self, size: int = PACKET) -> Samples:
        await asyncio.sleep(self._captured + size / RATE - now())
        packet = silence(size)
        packet[: len(self._ahead)], self._ahead = self._ahead[:size], self._ahead[size:]
        self._captured += size / RATE
        return packet

    def pick_up(self) -> None:
        self._captured = self.picked_up = now()

    def on_audio(self, samples: Samples, paced: bool = False) -> None:
        self.underruns += self._mid_reply and not paced and now() > self.played_to + 0.005
        start = now() if paced else max(now(), self.played_to)
        self.played_to, self._mid_reply = start + len(samples) / RATE, True
        self.heard.append(samples)
        if len(loud := np.flatnonzero(np.abs(samples) > AUDIBLE)):
            self.sounds.append((start + loud[0] / RATE, start + loud[-1] / RATE))
        if self._echo_gain:
            self.mix(samples * np.float32(self._echo_gain), start + self._echo_delay_s)

    def on_event(self, event: Json) -> None:
        self.events.append((now(), event))
        self._mid_reply = self._mid_reply and {"face", "clear"}.isdisjoint(_kinds(event))


def _kinds(event: Json) -> tuple[str, ...]:
    """The native API's events also go by their names on /v1/pcm, so that one check serves both."""
    ending = "clear" if event.get("interrupted") else "face"
    names = {"antiphon.transcript": "transcript", "antiphon.phrase_started": "reply", "antiphon.reply_ended": ending}
    return event["type"], names.get(event["type"], "")
