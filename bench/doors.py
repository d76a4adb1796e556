"""The same caller through each vendor's protocol, with its events put into /v1/pcm's words."""

import base64
import json
from collections.abc import Callable

import soxr

from antiphon.conversation.audio import RATE, Resampler, Samples, from_pcm16, to_pcm16
from antiphon.testing.caller import Json
from antiphon.testing.lines import Line, Live, over_pcm, over_socket, over_webrtc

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


class Realtime:
    path, ready = "/v1/realtime", "ready"

    def __init__(self, thinks: bool) -> None:
        self._resampler = Resampler(24_000)
        session = {"type": "realtime", "audio": {"input": {"transcription": {}}}, "tools": [THINK] * thinks}
        self.opening = [{"type": "session.update", "session": session}]

    def audio(self, samples: Samples) -> Json:
        return {"type": "input_audio_buffer.append", "audio": _encoded(self._resampler(samples, RATE))}

    def read(self, message: str | bytes) -> Samples | Json | None:
        match (event := json.loads(message))["type"]:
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
    path, ready = GEMINI, "ready"

    def __init__(self, thinks: bool) -> None:
        tools = [{"functionDeclarations": [THINK]}] * thinks
        self.opening = [
            {"setup": {"model": "m", "inputAudioTranscription": {}, "outputAudioTranscription": {}, "tools": tools}}
        ]

    def audio(self, samples: Samples) -> Json:
        return {"realtimeInput": {"audio": {"data": _encoded(samples), "mimeType": f"audio/pcm;rate={RATE}"}}}

    def read(self, message: str | bytes) -> Samples | Json | None:
        event = json.loads(message)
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


def over_live(url: str, thinks: bool = False) -> Line:
    return over_socket(Live({"delegation": {"type": "client"}} if thinks else None), url)


def over_realtime(url: str, thinks: bool = False) -> Line:
    return over_socket(Realtime(thinks), url)


def over_gemini(url: str, thinks: bool = False) -> Line:
    return over_socket(Gemini(thinks), url)


VENDORS = {"live": over_live, "realtime": over_realtime, "gemini": over_gemini}
DOORS: dict[str, Callable[..., Line]] = {"pcm": over_pcm, "webrtc": over_webrtc, **VENDORS}
