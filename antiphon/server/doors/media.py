"""WebRTC audio: packets put back in order on the way in, and Opus on a steady beat on the way out."""

import asyncio
from fractions import Fraction
from typing import Any

import av
import numpy as np
import soxr
from aiortc import MediaStreamTrack
from aiortc.jitterbuffer import JitterFrame
from aiortc.mediastreams import MediaStreamError
from aiortc.rtp import RtpPacket

from antiphon.conversation.audio import Samples, silence

OUT_RATE = 24_000
PACKET = OUT_RATE // 50
REORDER = 3  # packets to wait for a missing one
RESTART = 1000  # a jump in sequence numbers that can only be a new stream


class Reorderer:
    """Stands in for aiortc's jitter buffer, which holds four packets always and sixteen after a loss.

    A packet that is next in order leaves at once. Nothing here is played, so nothing needs smoothing.
    """

    def __init__(self) -> None:
        self._next: int | None = None
        self._early: dict[int, RtpPacket] = {}

    def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[JitterFrame]]:
        if self._next is None or abs(self._ahead(packet.sequence_number)) > RESTART:
            self._next, self._early = packet.sequence_number, {}
        if self._ahead(packet.sequence_number) >= 0:
            self._early[packet.sequence_number] = packet
        if len(self._early) > REORDER and self._next not in self._early:
            self._next = min(self._early, key=self._ahead)
        released = []
        while self._next in self._early:
            released.append(self._early.pop(self._next))
            self._next = (self._next + 1) & 0xFFFF
        return False, [JitterFrame(packet.payload, packet.timestamp) for packet in released if packet.payload]

    def give_up(self, timestamp: int) -> tuple[bool, list[JitterFrame]]:
        return False, []

    def _ahead(self, number: int) -> int:
        return (number - (self._next or 0) + 0x8000 & 0xFFFF) - 0x8000


class OpusTrack(MediaStreamTrack):
    """One packet every 20 ms, silence included. Encoding here, in mono, costs a fraction of aiortc's stereo."""

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self._unsent = silence(0)
        self._sent = 0
        self._began: float | None = None
        self._encoder = av.CodecContext.create("libopus", "w")
        self._encoder.sample_rate, self._encoder.layout, self._encoder.format = OUT_RATE, "mono", "flt"
        self._encoder.bit_rate = 48_000
        self._encoder.options = {"application": "lowdelay", "compression_level": "5"}

    def play(self, samples: Samples, rate: int) -> None:
        samples = samples if rate == OUT_RATE else soxr.resample(samples, rate, OUT_RATE)
        self._unsent = np.concatenate([self._unsent[-OUT_RATE:], samples])

    async def recv(self) -> av.Packet[Any]:
        if self.readyState != "live":
            raise MediaStreamError
        now = asyncio.get_running_loop().time()
        self._began = self._began or now
        await asyncio.sleep(self._began + self._sent / OUT_RATE - now)
        samples, self._unsent = self._unsent[:PACKET], self._unsent[PACKET:]
        frame = av.AudioFrame.from_ndarray(np.pad(samples, (0, PACKET - len(samples)))[None], "flt", "mono")
        frame.sample_rate, frame.pts = OUT_RATE, self._sent
        [packet] = self._encoder.encode(frame)
        packet.pts, packet.time_base = self._sent, Fraction(1, OUT_RATE)
        self._sent += PACKET
        return packet
