"""Connects a caller to a server: over /v1/pcm, or over the native API's WebSocket or WebRTC."""

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Sequence
from fractions import Fraction
from typing import Protocol

import av
import httpx2
import numpy as np
import websockets
from aiortc import MediaStreamTrack, RTCConfiguration, RTCIceServer, RTCPeerConnection, RTCSessionDescription

from antiphon.conversation.audio import RATE, Samples, from_pcm16, to_pcm16
from antiphon.testing.caller import PACKET, Caller, Json, now

CONNECT_S = 10
Line = contextlib.AbstractAsyncContextManager[Caller]


class Wire(Protocol):
    """How one protocol is spoken over a WebSocket."""

    path: str
    opening: Sequence[Json]
    ready: str  # the event after which the caller may speak

    def audio(self, samples: Samples) -> Json | bytes: ...

    def read(self, message: str | bytes) -> Samples | Json | None: ...


class Pcm(Wire):
    path, opening, ready = "/v1/pcm", (), "ready"

    def audio(self, samples: Samples) -> bytes:
        return to_pcm16(samples)

    def read(self, message: str | bytes) -> Samples | Json:
        return from_pcm16(message) if isinstance(message, bytes) else dict(json.loads(message))


class Live(Wire):
    path, ready = "/v1/live/sessions", "antiphon.subscribed"

    def __init__(self, session: Json | None = None, text_only: bool = False) -> None:
        usual = {"model": "antiphon", "audio": {"format": {"type": "audio/pcm", "rate": RATE}}}
        start = {"type": "session.start", "session": usual | (session or {}), "text_only": text_only}
        self.opening = [start, {"type": "antiphon.subscribe"}]

    def audio(self, samples: Samples) -> Json:
        return {"type": "session.input_audio.append", "audio": base64.b64encode(to_pcm16(samples)).decode()}

    def read(self, message: str | bytes) -> Samples | Json:
        event: Json = json.loads(message)
        return from_pcm16(base64.b64decode(event["delta"])) if event["type"] == "session.output_audio.delta" else event


def over_pcm(url: str, caller: Caller | None = None, key: str = "none") -> Line:
    return over_socket(Pcm(), url, caller, key)


@contextlib.asynccontextmanager
async def over_socket(wire: Wire, url: str, given: Caller | None = None, key: str = "none") -> AsyncIterator[Caller]:
    caller, address = given or Caller(), f"ws{url.removeprefix('http').rstrip('/')}{wire.path}"
    headers = {"Authorization": f"Bearer {key}"}
    async with websockets.connect(address, additional_headers=headers, compression=None, close_timeout=1) as socket:

        async def send(message: Json | bytes) -> None:
            with contextlib.suppress(websockets.ConnectionClosed):
                await socket.send(message if isinstance(message, bytes) else json.dumps(message))

        async def speak() -> None:
            while True:
                await send(wire.audio(await caller.capture()))

        async def listen() -> None:
            with contextlib.suppress(websockets.ConnectionClosed):
                async for message in socket:
                    if isinstance(read := wire.read(message), dict):
                        caller.on_event(read)
                    elif read is not None:
                        if isinstance(message, str) and not read.any():  # a player that is behind would skip padding
                            caller.played_to = now()
                        caller.on_audio(read)
            caller.disconnected = True

        async def cut() -> None:
            socket.transport.abort()

        caller.send, caller.cut = send, cut
        for message in wire.opening:
            await send(message)
        async with running(listen()):
            await _begun(caller, wire.ready)
            caller.pick_up()
            async with running(speak()):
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
async def over_webrtc(url: str, session: Json | None = None, key: str = "none") -> AsyncIterator[Caller]:
    """Through stock aiortc, whose own jitter buffer adds 80 ms to what it hears."""
    client = httpx2.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=10)
    relays = (await client.get("/v1/ice_servers")).raise_for_status().json()["ice_servers"]
    caller, peer = Caller(), RTCPeerConnection(RTCConfiguration([RTCIceServer(**relay) for relay in relays]))
    try:
        sender = peer.addTrack(_Microphone(caller))
        channel = peer.createDataChannel("oai-events")
        caller.peer, caller.channel = peer, channel
        channel.on("message", lambda message: caller.on_event(json.loads(message)))
        channel.on("open", lambda: channel.send('{"type": "antiphon.subscribe"}'))
        await peer.setLocalDescription(await peer.createOffer())
        transport = {"type": "webrtc", "sdp": peer.localDescription.sdp}
        offer = {"session": session or {"model": "antiphon"}, "transport": transport}
        answer = (await client.post("/v1/live/sessions", json=offer)).raise_for_status().json()
        await peer.setRemoteDescription(RTCSessionDescription(answer["transport"]["sdp"], "answer"))

        caller.cut = sender.transport.transport.stop  # beneath DTLS, which would say goodbye

        async def listen() -> None:
            resampler, track = av.AudioResampler("flt", "stereo", RATE), peer.getReceivers()[0].track
            while track:
                for frame in resampler.resample(await track.recv()):  # type: ignore[arg-type]
                    caller.on_audio(frame.to_ndarray()[0, ::2].astype(np.float32), paced=True)

        async with running(listen()):
            await _begun(caller, "antiphon.subscribed")
            yield caller
    finally:
        await peer.close()
        await client.aclose()


@contextlib.asynccontextmanager
async def running(*work: Awaitable[None]) -> AsyncIterator[None]:
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _begun(caller: Caller, ready: str) -> None:
    await caller.until(lambda: caller.got(ready) or caller.got("error") or caller.disconnected, CONNECT_S, 0.001)
    if not caller.got(ready):
        raise ConnectionRefusedError(caller.errors()[0] if caller.errors() else "The call did not start.")
