"""Audio as it travels inside events: PCM16, or G.711 in either law."""

import base64
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import av
import numpy as np
import soxr

from antiphon.conversation.audio import Samples, from_pcm16, to_pcm16
from antiphon.errors import ClientError

Encoding = Literal["audio/pcm", "audio/pcmu", "audio/pcma"]
_CODECS = {"audio/pcmu": "pcm_mulaw", "audio/pcma": "pcm_alaw"}


@dataclass(frozen=True)
class Format:
    encoding: Encoding = "audio/pcm"
    rate: int = 24_000

    def decode(self, data: bytes) -> Samples:
        if self.encoding != "audio/pcm":
            samples: Samples = _tables(self.encoding)[0][np.frombuffer(data, np.uint8)]
            return samples
        if len(data) % 2:
            problem = f"PCM16 has two bytes a sample, but this frame has an odd count: {len(data)}."
            raise ClientError("invalid_audio", problem)
        return from_pcm16(data)

    def encode(self, samples: Samples, rate: int) -> bytes:
        pcm = to_pcm16(samples if rate == self.rate else soxr.resample(samples, rate, self.rate))
        return pcm if self.encoding == "audio/pcm" else bytes(_tables(self.encoding)[1][np.frombuffer(pcm, "<u2")])

    def base64(self, samples: Samples, rate: int) -> str:
        return base64.b64encode(self.encode(samples, rate)).decode()


@cache
def _tables(encoding: Encoding) -> tuple[Any, Any]:
    """FFmpeg's sample for every byte, and its byte for every sample."""
    decoder: Any = av.CodecContext.create(_CODECS[encoding], "r")
    encoder: Any = av.CodecContext.create(_CODECS[encoding], "w")
    for codec in (decoder, encoder):
        codec.sample_rate, codec.layout, codec.format = 8000, "mono", "s16"
    every_sample = av.AudioFrame.from_ndarray(np.arange(1 << 16, dtype=np.uint16).view(np.int16)[None], "s16", "mono")
    every_sample.sample_rate = 8000
    [decoded], [encoded] = decoder.decode(av.Packet(bytes(range(256)))), encoder.encode(every_sample)
    return from_pcm16(decoded.to_ndarray().tobytes()), np.frombuffer(bytes(encoded), np.uint8)
