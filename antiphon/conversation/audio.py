"""The units of sound and time. The engine hears 16 kHz mono, in frames of 32 ms."""

import math
from dataclasses import dataclass

import av
import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

RATE = 16_000
FRAME = 512
FRAME_S = FRAME / RATE


def frames(seconds: float) -> int:
    return math.ceil(round(seconds / FRAME_S, 6))


def silence(count: int) -> Samples:
    return np.zeros(count, np.float32)


def loudness(samples: Samples) -> float:
    """Their standard deviation, in a fifth of the time that `std` takes on a frame."""
    count = len(samples)
    return math.sqrt(max(0, float(samples @ samples) / count - (float(samples.sum()) / count) ** 2))


def from_pcm16(data: bytes) -> Samples:
    return np.frombuffer(data, "<i2").astype(np.float32) / np.float32(32768)


def to_pcm16(samples: Samples) -> bytes:
    return (samples * 32768).clip(-32768, 32767).astype("<i2").tobytes()


class Resampler:
    """Brings a stream to another rate, holding back only a millisecond of it."""

    def __init__(self, to: int = RATE) -> None:
        self._rate = self._to = to

    def __call__(self, samples: Samples, rate: int) -> Samples:
        if rate == self._to or not len(samples):
            return samples
        if rate != self._rate:
            self._rate, self._stream = rate, av.AudioResampler("flt", "mono", self._to)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
        frame.sample_rate = rate
        return np.concatenate([silence(0), *(part.to_ndarray()[0] for part in self._stream.resample(frame))])


@dataclass(frozen=True)
class Speech:
    """A synthesised phrase, with the second at which each of its words ends."""

    samples: Samples
    rate: int
    word_ends: list[float]
