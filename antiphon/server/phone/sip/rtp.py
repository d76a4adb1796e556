"""One call's audio and keys: taken only from its own peer, and sent on a steady beat."""

import asyncio
import contextlib
import secrets
import socket
import struct
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import pylibsrtp
from aiortc.rtp import RtpPacket

from antiphon.conversation.audio import Resampler, Samples, silence
from antiphon.delegation.keypad import KEYS
from antiphon.delegation.task import ToolError
from antiphon.server.doors.formats import Format
from antiphon.server.doors.media import Reorderer
from antiphon.server.phone.sip.sdp import KEYS_TYPE, Stream

RATE, PACKET = 8000, 160
FORMATS = {"PCMU": Format("audio/pcmu", RATE), "PCMA": Format("audio/pcma", RATE)}
KEY_PACKETS, END_PACKETS, GAP_PACKETS = 5, 3, 3  # a key lasts 100 ms
MOST_EARLY = 5000  # packets
LONGEST_EVENT = 0xFFFF  # a key held for longer goes on under a new timestamp
_EVENT, _END, _VOLUME = struct.Struct("!BBH"), 0x80, 10


class Media(asyncio.DatagramProtocol):
    def __init__(self, udp: socket.socket, signalling_host: str) -> None:
        self.hear: Callable[[Samples, int], None] = lambda samples, rate: None
        self.press: Callable[[str], None] = lambda key: None
        self.alive: Callable[[], None] = lambda: None
        self.stream: Stream | None = None
        self._socket, self._signalling_host = udp, signalling_host
        self._udp: asyncio.DatagramTransport | None = None
        self._source: tuple[str, int] | None = None
        self._ssrc: int | None = None
        self._codec = "PCMU"  # of the latest audio received
        self._reorderer, self._resampler = Reorderer(), Resampler(RATE)
        self._pressed: deque[int] = deque(maxlen=32)  # the timestamps of recent keys
        self._unsent = silence(0)
        self._events: deque[tuple[bytes, int] | None] = deque()  # each with its number in its key; None is a gap
        self._packet = RtpPacket(0, 1, secrets.randbits(15), 0, secrets.randbits(32))
        self._incoming = self._outgoing = None

    def use(self, stream: Stream, our_key: bytes) -> None:
        before, self.stream = self.stream, stream
        if not before or before.address != stream.address:
            self._source = None
        if not before or before.crypto != stream.crypto:
            self._incoming = stream.crypto and _srtp(stream.crypto[1], pylibsrtp.Policy.SSRC_ANY_INBOUND)
            self._outgoing = stream.crypto and (self._outgoing or _srtp(our_key, pylibsrtp.Policy.SSRC_ANY_OUTBOUND))

    def discard_early(self) -> None:
        """Ringing and the carrier's announcements, which wait in the socket until the answer."""
        with contextlib.suppress(OSError):
            for _ in range(MOST_EARLY):
                self._socket.recv(1, socket.MSG_DONTWAIT)

    async def run(self) -> None:
        """Silence is sent too, because carriers end a call that has no packets."""
        loop = asyncio.get_running_loop()
        self._udp, _ = await loop.create_datagram_endpoint(lambda: self, sock=self._socket)
        due, timestamp = loop.time(), secrets.randbits(31)
        while True:
            self._send(timestamp)
            due, timestamp = max(due + PACKET / RATE, loop.time() - 0.1), timestamp + PACKET
            await asyncio.sleep(due - loop.time())

    def close(self) -> None:
        self._events.clear()
        (self._udp or self._socket).close()

    def play(self, samples: Samples, rate: int) -> None:
        self._unsent = np.concatenate([self._unsent[-RATE:], self._resampler(samples, rate)])

    async def send_keys(self, keys: str) -> None:
        if not self.stream or self.stream.keys_type is None or self.stream.on_hold:
            raise ToolError("The other side is not taking keys.")
        for code in map(KEYS.index, keys):
            held = [_EVENT.pack(code, _VOLUME, count * PACKET) for count in range(1, KEY_PACKETS)]
            ended = [_EVENT.pack(code, _END | _VOLUME, KEY_PACKETS * PACKET)] * END_PACKETS
            self._events += [*((event, at) for at, event in enumerate(held + ended)), *[None] * GAP_PACKETS]
        await asyncio.sleep(len(self._events) * PACKET / RATE)

    def datagram_received(self, data: bytes, address: tuple[Any, ...]) -> None:
        if not (stream := self.stream) or not self._may_come_from(source := address[:2], stream):
            return
        with contextlib.suppress(ValueError, struct.error, pylibsrtp.Error):
            packet = RtpPacket.parse(self._incoming.unprotect(data) if self._incoming else data)
            if stream.codec_of(packet.payload_type) or source in (self._source, stream.address):
                self._source = source
                self.alive()
                self._take(packet, stream)

    def _may_come_from(self, source: tuple[str, int], stream: Stream) -> bool:
        """Behind a NAT a peer cannot name its own address, so the first stream from its host is taken for it."""
        translated = not self._source and source[0] == self._signalling_host != stream.address[0]
        return translated or source in (self._source, stream.address)

    def _take(self, packet: RtpPacket, stream: Stream) -> None:
        if packet.ssrc != self._ssrc:
            self._ssrc, self._reorderer = packet.ssrc, Reorderer()
        codec = stream.codec_of(packet.payload_type)
        self._codec = codec or self._codec
        if not codec and packet.payload_type in (stream.keys_type, KEYS_TYPE) and packet.timestamp not in self._pressed:
            code, _, _ = _EVENT.unpack_from(packet.payload)
            if code < len(KEYS) and packet.timestamp - LONGEST_EVENT not in self._pressed:
                self.press(KEYS[code])
            self._pressed.append(packet.timestamp)
        if not codec:
            packet.payload = b""  # it still has a place in the sequence
        for frame in self._reorderer.add(packet)[1]:
            if not stream.on_hold:  # music is not the caller
                self.hear(FORMATS[self._codec].decode(frame.data), RATE)

    def _send(self, timestamp: int) -> None:
        samples, self._unsent = self._unsent[:PACKET], self._unsent[PACKET:]
        event, packet = self._events.popleft() if self._events else None, self._packet
        if not (stream := self.stream) or stream.on_hold or not self._udp:
            return
        if event and stream.keys_type is not None:
            packet.payload, packet.payload_type, packet.marker = event[0], stream.keys_type, event[1] == 0
            timestamp -= event[1] * PACKET
        else:
            samples = np.concatenate([samples, silence(PACKET - len(samples))])
            packet.payload, packet.payload_type = FORMATS[stream.codec].encode(samples, RATE), stream.audio_type
        packet.sequence_number, packet.timestamp = packet.sequence_number + 1 & 0xFFFF, timestamp & 0xFFFFFFFF
        data, packet.marker = packet.serialize(), 0
        self._udp.sendto(self._outgoing.protect(data) if self._outgoing else data, self._source or stream.address)


def _srtp(key: bytes, direction: int) -> Any:
    return pylibsrtp.Session(pylibsrtp.Policy(key=key, ssrc_type=direction))
