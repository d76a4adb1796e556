"""The same caller through each vendor's protocol, with its events put into /v1/pcm's words."""

import base64
import contextlib
import json
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import av
import soxr
import websockets

from antiphon.conversation.audio import RATE, Samples, from_pcm16, to_pcm16
from bench.caller import Caller, now, over_pcm, over_webrtc, running

Json = dict[str, Any]
GEMINI = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
# Where the protocol has the client run slow work, this client offers to, and never finishes.
THINK = {
    "name": "think",
    "description": "Work on a hard question.",
    "parameters": {"type": "object", "properties": {"question": {"type": "string"}}, "required": ["question"]},
}
RUNNING = {"type": "job_status", "state": "running"}


def _encoded(samples: Samples) -> str:
    return base64.b64encode(to_pcm16(samples)).decode()


def _decoded(data: str, rate: int) -> Samples:
    return soxr.resample(from_pcm16(base64.b64decode(data)), rate, RATE)


class Live:
    path = "/v1/live/sessions"

    def opening(self, thinks: bool) -> list[Json]:
        session = {"model": "antiphon", "audio": {"format": {"type": "audio/pcm", "rate": RATE}}}
        delegation = {"delegation": {"type": "client"}} if thinks else {}
        return [{"type": "session.start", "session": session | delegation}, {"type": "antiphon.subscribe"}]

    def audio(self, samples: Samples) -> Json:
        return {"type": "session.input_audio.append", "audio": _encoded(samples)}

    def read(self, event: Json) -> Samples | Json | None:
        match event["type"]:
            case "session.output_audio.delta":
                return _decoded(event["delta"], RATE)
            case "antiphon.transcript" | "antiphon.phrase_started":
                return {"type": "transcript" if "turn_id" in event else "reply", "text": event["text"]}
            case "antiphon.reply_ended":
                return {"type": "clear" if event["interrupted"] else "face"}
        return {"antiphon.subscribed": {"type": "ready"}, "session.delegation.created": RUNNING}.get(event["type"])


class Realtime:
    path = "/v1/realtime"

    def __init__(self) -> None:
        self._resampler = av.AudioResampler("flt", "mono", 24_000)

    def opening(self, thinks: bool) -> list[Json]:
        session = {"type": "realtime", "audio": {"input": {"transcription": {}}}, "tools": [THINK] * thinks}
        return [{"type": "session.update", "session": session}]

    def audio(self, samples: Samples) -> Json:
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = RATE
        [resampled] = self._resampler.resample(frame)
        return {"type": "input_audio_buffer.append", "audio": _encoded(resampled.to_ndarray()[0])}

    def read(self, event: Json) -> Samples | Json | None:
        match event["type"]:
            case "response.output_audio.delta":
                return _decoded(event["delta"], 24_000)
            case "conversation.item.input_audio_transcription.completed":
                return {"type": "transcript", "text": event["transcript"]}
            case "response.output_audio_transcript.delta":
                return {"type": "reply", "text": event["delta"].strip()}
            case "response.done":
                return {"type": "face" if event["response"]["status"] == "completed" else "clear"}
        kinds = {"session.updated": {"type": "ready"}, "response.function_call_arguments.done": RUNNING}
        return kinds.get(event["type"])


class Gemini:
    path = GEMINI

    def opening(self, thinks: bool) -> list[Json]:
        tools = [{"functionDeclarations": [THINK]}] * thinks
        return [
            {"setup": {"model": "m", "inputAudioTranscription": {}, "outputAudioTranscription": {}, "tools": tools}}
        ]

    def audio(self, samples: Samples) -> Json:
        return {"realtimeInput": {"audio": {"data": _encoded(samples), "mimeType": f"audio/pcm;rate={RATE}"}}}

    def read(self, event: Json) -> Samples | Json | None:
        match event.get("serverContent", event):
            case {"modelTurn": {"parts": [{"inlineData": {"data": data}}]}}:
                return _decoded(data, 24_000)
            case {"inputTranscription": {"text": text}}:
                return {"type": "transcript", "text": text}
            case {"outputTranscription": {"text": text}}:
                return {"type": "reply", "text": text.strip()}
            case {"generationComplete": _} | {"interrupted": _} as ending:
                return {"type": "clear" if "interrupted" in ending else "face"}
            case {"toolCall": _} | {"setupComplete": _}:
                return RUNNING if "toolCall" in event else {"type": "ready"}
        return None


@contextlib.asynccontextmanager
async def _over(protocol: Callable[[], Any], url: str, thinks: bool = False) -> AsyncIterator[Caller]:
    caller, wire = Caller(), protocol()
    async with websockets.connect(f"ws{url.removeprefix('http')}{wire.path}", compression=None) as socket:
        for message in wire.opening(thinks):
            await socket.send(json.dumps(message))

        async def speak() -> None:
            caller.pick_up()
            while True:
                await socket.send(json.dumps(wire.audio(await caller.capture())))

        async def listen() -> None:
            async for message in socket:
                if isinstance(read := wire.read(json.loads(message)), dict):
                    caller.on_event(json.dumps(read))
                elif read is not None:
                    if not read.any():  # padding is played, but a player that has fallen behind would skip it
                        caller.played_to = now()
                    caller.on_audio(read)

        async with running(listen()):
            assert await caller.until(lambda: caller.got("ready"), 10), "the call did not start"
            async with running(speak()):
                yield caller


VENDORS = {name: partial(_over, kind) for name, kind in {"live": Live, "realtime": Realtime, "gemini": Gemini}.items()}
DOORS: dict[str, Callable[..., Any]] = {"pcm": over_pcm, "webrtc": over_webrtc, **VENDORS}
