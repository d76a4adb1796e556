"""The recogniser that `antiphon models serve` shares between workers and machines."""

import base64
from collections.abc import Sequence
from functools import partial
from typing import Any

from antiphon.conversation.audio import RATE, Samples, silence, to_pcm16
from antiphon.models.processor import time_left
from antiphon.models.protocols import Transcription
from antiphon.models.remote.upstream import Server, Upstream
from antiphon.settings import AsrSettings

LATEST_S = 3600  # stands for no deadline


class RemoteASR:
    def __init__(self, settings: AsrSettings) -> None:
        probe = partial(_transcribe, samples=silence(RATE), languages=settings.languages, guess="")
        self.upstream = Upstream("asr", settings, settings.model, probe)

    async def transcribe(self, samples: Samples, languages: Sequence[str], guess: str = "") -> Transcription:
        return await self.upstream.ask(partial(_transcribe, samples=samples, languages=languages, guess=guess))


async def _transcribe(server: Server, samples: Samples, languages: Sequence[str], guess: str) -> Transcription:
    body = {"audio": base64.b64encode(to_pcm16(samples)).decode(), "languages": list(languages), "guess": guess}
    heard: Any = await server.client.post(
        "/transcribe", cast_to=object, body=body | {"due_s": min(time_left(), LATEST_S)}
    )
    return Transcription(**heard)
