"""Carries any dialect over a data channel, with the audio on a media track."""

import asyncio
import contextlib
import logging
import re
from typing import Any

import av
from aiortc import (
    RTCConfiguration,
    RTCDataChannel,
    RTCIceServer,
    RTCPeerConnection,
    RTCRtpSender,
    RTCSessionDescription,
)
from aiortc.mediastreams import MediaStreamError, MediaStreamTrack
from pydantic_core import to_json

from antiphon.conversation.audio import RATE
from antiphon.conversation.events import Audio, Event
from antiphon.errors import ClientError
from antiphon.server.doors.dialect import MOST_UNSENT_BYTES, Dialect, Outgoing
from antiphon.server.doors.ice import gather_our_way
from antiphon.server.doors.media import OpusTrack, Reorderer
from antiphon.server.exchange import Exchange
from antiphon.settings import WebRtcSettings

EARLY_EVENTS = 200
MOST_UNREAD = 200  # messages, of at most 64 KiB each
log = logging.getLogger(__name__)


async def answer(exchange: Exchange, dialect: Dialect, offer: str) -> str:
    """The call then goes on by itself."""
    peer = _Peer(dialect, exchange.settings.webrtc)
    description = await peer.answer(offer)
    exchange.spawn(peer.run())
    return description


class _Peer:
    def __init__(self, dialect: Dialect, settings: WebRtcSettings) -> None:
        self._slot, self._dialect, self._settings = dialect.slot, dialect, settings
        dialect.primary, dialect.has_track = self._send, True
        dialect.session.listeners.append(self._play)
        servers = [
            RTCIceServer(server.url, server.username, server.credential and server.credential.get_secret_value())  # type: ignore[arg-type]
            for server in settings.ice_servers
        ]
        # Without a list, aiortc asks a public STUN server.
        self._connection = RTCPeerConnection(RTCConfiguration(servers))
        self._connection.on("datachannel", self._attach)
        self._connection.on("connectionstatechange", self._state_changed)
        self._settled = asyncio.Event()  # connected, or past connecting
        self._track = OpusTrack()
        self._channel: RTCDataChannel | None = None
        self._early: list[str] = []  # events for a data channel that is not open yet
        self._received: asyncio.Queue[str | bytes] = asyncio.Queue()

    async def answer(self, offer: str) -> str:
        try:
            return await self._negotiate(offer)
        except BaseException as error:
            await self._close()
            if isinstance(error, Exception) and not isinstance(error, ClientError):
                raise ClientError(
                    "invalid_sdp", f"The offer cannot be used: {error or type(error).__name__}"
                ) from error
            raise

    async def run(self) -> None:
        """Until the call ends, or fails to start."""
        tasks: list[asyncio.Task[Any]] = [
            asyncio.create_task(self._dialect.gone.wait()),
            asyncio.create_task(self._settled.wait()),
        ]
        try:
            await asyncio.wait(tasks, timeout=self._settings.connect_timeout_s, return_when=asyncio.FIRST_COMPLETED)
            if self._connection.connectionState != "connected" or self._dialect.gone.is_set():
                advice = "Can the caller reach it over UDP? See webrtc.ports, webrtc.advertise and webrtc.turn."
                log.warning("Call %s never connected to this machine. %s", self._slot.session.call.id, advice)
                return
            self._dialect.connect()
            work = (self._listen(self._audio.receiver.track), self._read(), self._watch(), self._dialect.beat())
            tasks += map(asyncio.create_task, work)
            await self._dialect.gone.wait()
            for task in tasks:
                task.cancel()
            await asyncio.sleep(0.1)  # for the last events to leave
        finally:
            for task in tasks:
                task.cancel()
            await self._close()

    async def _negotiate(self, offer: str) -> str:
        if (
            len(re.findall(r"(?m)^m=", offer)) > 4
            or len(re.findall(r"(?m)^m=audio ", offer)) != 1
            or "opus/48000" not in offer.lower()
        ):
            raise ValueError("expected SDP with one audio section that offers Opus")
        # The caller's own checks reveal its address. Probing those that it lists would let it aim our packets
        # anywhere, and is needed only from behind a NAT. Resolving .local names would multicast them.
        dropped = r"candidate:.*\.local .*" if self._settings.ice_servers else r"candidate:.*"
        offer = re.sub(rf"(?m)^a=(?:{dropped}|end-of-candidates.*)\n?", "", offer)
        self._audio = self._connection.addTransceiver(self._track)
        self._audio.setCodecPreferences(
            [codec for codec in RTCRtpSender.getCapabilities("audio").codecs if codec.name == "opus"]
        )
        self._audio.receiver._RTCRtpReceiver__jitter_buffer = Reorderer()  # type: ignore[attr-defined]
        await self._connection.setRemoteDescription(RTCSessionDescription(offer, "offer"))
        for other in self._connection.getTransceivers():
            if other is not self._audio:
                other.direction = "inactive"  # nobody would read its frames
        transports = [transceiver.receiver.transport for transceiver in self._connection.getTransceivers()]
        for transport in {*transports, *([self._connection.sctp.transport] if self._connection.sctp else [])}:
            gather_our_way(transport.transport.iceGatherer._connection, self._settings)
        await self._connection.setLocalDescription(await self._connection.createAnswer())
        return self._connection.localDescription.sdp

    def _state_changed(self) -> None:
        state = self._connection.connectionState
        if state in ("connected", "failed", "closed"):
            self._settled.set()
        if state == "closed":
            self._dialect.alive()  # the caller said goodbye
        if state in ("failed", "closed"):
            self._dialect.drop("remote_hangup" if state == "closed" else "connection_lost")

    def _attach(self, channel: RTCDataChannel) -> None:
        self._channel = channel
        channel.on("message", self._receive)
        while self._early:
            channel.send(self._early.pop(0))

    def _receive(self, message: str | bytes) -> None:
        if self._received.qsize() < MOST_UNREAD:
            self._received.put_nowait(message)
        elif not self._dialect.gone.is_set():
            self._give_up(ClientError("rate_limit_exceeded", "Events are arriving faster than they can be read.", 429))

    async def _read(self) -> None:
        try:
            while True:
                await self._dialect.take(await self._received.get())
        except ClientError as error:
            self._give_up(error)
        except Exception:
            log.exception("Call %s failed", self._slot.session.call.id)
            self._dialect.drop()

    def _give_up(self, error: ClientError) -> None:
        if refusal := self._dialect.refusal(error):
            self._send(refusal)
        self._dialect.drop()

    def _send(self, message: Outgoing) -> None:
        if not self._channel:
            self._early += [to_json(message).decode()] * (len(self._early) < EARLY_EVENTS)
        elif self._channel.bufferedAmount > MOST_UNSENT_BYTES:  # the client has stopped reading
            self._dialect.drop()
        elif self._channel.readyState == "open":
            self._channel.send(to_json(message).decode())

    def _play(self, event: Event) -> None:
        if isinstance(event, Audio) and self._slot.door is self._dialect:
            self._track.play(event.samples, event.rate)

    async def _listen(self, track: MediaStreamTrack | None) -> None:
        resampler = av.AudioResampler("flt", "mono", RATE)
        try:
            with contextlib.suppress(MediaStreamError):
                while track:
                    frame = await track.recv()
                    assert isinstance(frame, av.AudioFrame)
                    self._dialect.alive()
                    for resampled in resampler.resample(frame):
                        # The downmix adds the decoder's two identical channels at -3 dB each.
                        self._slot.session.hear(resampled.to_ndarray()[0] * 0.5**0.5)
        except ClientError as error:
            self._give_up(error)

    async def _watch(self) -> None:
        """A caller who sends no audio still sends reports."""
        counted = 0
        while True:
            await asyncio.sleep(0.25)
            [stats] = self._audio.receiver.transport._get_stats().values()
            if stats.packetsReceived > counted:
                self._dialect.alive(ago_s=0.25)
            counted = stats.packetsReceived

    async def _close(self) -> None:
        self._dialect.drop()
        self._slot.session.listeners.remove(self._play)
        await self._connection.close()
