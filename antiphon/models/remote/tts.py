"""A voice from any OpenAI-compatible speech server, with a Piper voice to speak when that cannot."""

import contextlib
import io
import wave
from collections.abc import Sequence
from functools import partial

import numpy as np
from openai import OpenAIError

from antiphon.conversation.audio import Speech, from_pcm16
from antiphon.models.protocols import TTS, Unavailable
from antiphon.models.remote.upstream import Refused, Server, Upstream
from antiphon.settings import SpeechServer

AUDIBLE, MARGIN_S = 0.004, 0.02


def speech_upstream(settings: SpeechServer) -> Upstream:
    probe = partial(_speak, voice=next(iter(settings.voices.values())), words=["Hello."], unfinished=False, speed=1)
    return Upstream("tts.server", settings, settings.model, probe)


class RemoteVoice:
    def __init__(self, upstream: Upstream, name: str, stand_in: TTS) -> None:
        self.language = stand_in.language
        self._upstream, self._name, self._stand_in = upstream, name, stand_in

    async def speak(self, words: Sequence[str], unfinished: bool = False, speed: float = 1.0) -> Speech:
        if self._upstream.healthy and any(map(str.isalnum, "".join(words))):
            with contextlib.suppress(Refused, Unavailable):
                request = partial(_speak, voice=self._name, words=words, unfinished=unfinished, speed=speed)
                return await self._upstream.ask(request)
        return await self._stand_in.speak(words, unfinished, speed)


async def _speak(server: Server, voice: str, words: Sequence[str], unfinished: bool, speed: float) -> Speech:
    """WAV, since servers differ in the rate of their raw audio."""
    response = await server.client.audio.speech.create(
        model=server.model, voice=voice, input=" ".join(words), speed=speed, response_format="wav"
    )
    try:
        with wave.open(io.BytesIO(response.content)) as wav:
            if wav.getsampwidth() != 2:
                raise wave.Error("its samples are not of 16 bits")
            samples, rate = from_pcm16(wav.readframes(wav.getnframes()))[:: wav.getnchannels()], wav.getframerate()
        first, last = np.flatnonzero(np.abs(samples) > AUDIBLE)[[0, -1]]
    except (wave.Error, EOFError, ValueError, IndexError) as error:
        raise OpenAIError(f"expected speech as 16-bit WAV: {error}") from error
    start = max(0, first - round(MARGIN_S * rate))
    # No times come with it, so each word gets its share of the letters.
    letters = np.cumsum([len(word) + 1 for word in words])
    word_ends = (letters / letters[-1] * (last - start) / rate).tolist()
    return Speech(samples[start : last + round(MARGIN_S * rate) if unfinished else None], rate, word_ends)
