"""A caller with a microphone that never stops and a loudspeaker that plays in real time."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import httpx2
import numpy as np
import websockets
from aiortc import (
    MediaStreamTrack,
    RTCConfiguration,
    RTCDataChannel,
    RTCIceServer,
    RTCPeerConnection,
    RTCSessionDescription,
)

from antiphon.conversation.audio import RATE, Samples, from_pcm16, silence, to_pcm16
from bench.recordings import Clip

PACKET = RATE // 50
AUDIBLE = 0.01
now = time.monotonic


@dataclass(frozen=True)
class Said:
    began: float  # the clip's first sample
    start: float  # its first speech sample
    end: float  # its last


class Caller:
    peer: RTCPeerConnection  # these two only over WebRTC
    channel: RTCDataChannel

    def __init__(self, echo_gain: float = 0, echo_delay_s: float = 0) -> None:
        self.events: list[tuple[float, dict[str, Any]]] = []
        self.sounds: list[tuple[float, float]] = []  # when each audible packet plays
        self.heard: list[Samples] = []
        self.underruns = 0
        self._echo_gain, self._echo_delay_s = echo_gain, echo_delay_s
        self._ahead = silence(0)  # what the microphone will pick up, from `_captured` on
        self._captured = self.played_to = now()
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

    async def until(self, condition: Callable[[], object], timeout_s: float = 20) -> bool:
        deadline = now() + timeout_s
        while not condition() and now() < deadline:
            await asyncio.sleep(0.02)
        return bool(condition())

    def got(self, kind: str, since: float = 0) -> list[dict[str, Any]]:
        return [event | {"at": at} for at, event in self.events if event["type"] == kind and at >= since]

    def text(self, kind: str, since: float = 0) -> str:
        return " ".join(event["text"] for event in self.got(kind, since))

    async def capture(self) -> Samples:
        await asyncio.sleep(self._captured + PACKET / RATE - now())
        packet, self._ahead = self._ahead[:PACKET], self._ahead[PACKET:]
        self._captured += PACKET / RATE
        return np.pad(packet, (0, PACKET - len(packet)))

    def pick_up(self) -> None:
        self._captured = now()

    def on_audio(self, samples: Samples, paced: bool = False) -> None:
        self.underruns += self._mid_reply and not paced and now() > self.played_to + 0.005
        start = now() if paced else max(now(), self.played_to)
        self.played_to, self._mid_reply = start + len(samples) / RATE, True
        self.heard.append(samples)
        if len(loud := np.flatnonzero(np.abs(samples) > AUDIBLE)):
            self.sounds.append((start + loud[0] / RATE, start + loud[-1] / RATE))
        if self._echo_gain:
            self.mix(samples * np.float32(self._echo_gain), start + self._echo_delay_s)

    def on_event(self, message: str) -> None:
        self.events.append((now(), event := json.loads(message)))
        self._mid_reply = self._mid_reply and event["type"] not in ("face", "clear")


@contextlib.asynccontextmanager
async def running(*work: Awaitable[None]) -> AsyncIterator[None]:
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@contextlib.asynccontextmanager
async def over_pcm(url: str, caller: Caller | None = None, key: str = "none") -> AsyncIterator[Caller]:
    caller = caller or Caller()
    async with websockets.connect(f"ws{url[4:]}/v1/pcm?key={key}", compression=None, close_timeout=1) as socket:
        caller.on_event(str(await socket.recv()))
        assert caller.got("ready"), caller.events
        caller.pick_up()

        async def speak() -> None:
            while True:
                await socket.send(to_pcm16(await caller.capture()))

        async def listen() -> None:
            async for message in socket:
                caller.on_audio(from_pcm16(message)) if isinstance(message, bytes) else caller.on_event(message)

        async with running(speak(), listen()):
            yield caller


class _Microphone(MediaStreamTrack):
    kind = "audio"

    def __init__(self, caller: Caller) -> None:
        super().__init__()
        self._caller, self._sent = caller, 0

    async def recv(self) -> av.AudioFrame:
        if not self._sent:
            self._caller.pick_up()
        pcm = np.frombuffer(to_pcm16(await self._caller.capture()), np.int16)
        frame = av.AudioFrame.from_ndarray(np.repeat(pcm, 2)[None], "s16", "stereo")
        frame.sample_rate, frame.pts, frame.time_base = RATE, self._sent, Fraction(1, RATE)
        self._sent += PACKET
        return frame


@contextlib.asynccontextmanager
async def over_webrtc(url: str, session: dict[str, Any] | None = None, key: str = "none") -> AsyncIterator[Caller]:
    """Through stock aiortc, whose own jitter buffer adds 80 ms to what it hears."""
    client = httpx2.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=10)
    relays = (await client.get("/v1/ice_servers")).raise_for_status().json()["ice_servers"]
    caller, peer = Caller(), RTCPeerConnection(RTCConfiguration([RTCIceServer(**relay) for relay in relays]))
    try:
        peer.addTrack(_Microphone(caller))
        channel = peer.createDataChannel("oai-events")
        caller.peer, caller.channel = peer, channel
        channel.on("message", caller.on_event)
        channel.on("open", lambda: channel.send('{"type": "antiphon.subscribe"}'))
        await peer.setLocalDescription(await peer.createOffer())
        transport = {"type": "webrtc", "sdp": peer.localDescription.sdp}
        offer = {"session": session or {"model": "antiphon"}, "transport": transport}
        answer = (await client.post("/v1/live/sessions", json=offer)).raise_for_status().json()
        await peer.setRemoteDescription(RTCSessionDescription(answer["transport"]["sdp"], "answer"))

        async def listen() -> None:
            resampler, track = av.AudioResampler("flt", "stereo", RATE), peer.getReceivers()[0].track
            while track:
                for frame in resampler.resample(await track.recv()):  # type: ignore[arg-type]
                    caller.on_audio(frame.to_ndarray()[0, ::2], paced=True)

        async with running(listen()):
            assert await caller.until(lambda: caller.got("antiphon.subscribed"), 10), "the call did not connect"
            yield caller
    finally:
        await peer.close()
        await client.aclose()
