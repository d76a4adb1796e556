"""What a Realtime client sends."""

from typing import Annotated, Any, Literal

from pydantic import Field

from antiphon.server.call.options import Options
from antiphon.server.doors.dialect import Json
from antiphon.server.doors.openai_common import AudioFormat, Voice, WithTools, voice_name
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.shapes import Name, Shape, Text, unsupported

Modalities = Annotated[list[Literal["audio", "text"]], Field(min_length=1, max_length=1)]
MostTokens = Annotated[int, Field(ge=1)] | Literal["inf"]
_PCM = {"type": "audio/pcm", "rate": 24000}
DEFAULTS: Json = {
    "type": "realtime",
    "output_modalities": ["audio"],
    "tools": [],
    "tool_choice": "auto",
    "max_output_tokens": "inf",
    "audio": {
        "input": {
            "format": _PCM,
            "transcription": None,
            "turn_detection": {"type": "server_vad", "create_response": True, "interrupt_response": True},
        },
        "output": {"format": _PCM, "speed": 1.0},
    },
}


class Format(AudioFormat):
    rate: Literal[8000, 24000] | None = None


class TurnDetection(Shape):
    type: Literal["server_vad", "semantic_vad"]
    create_response: bool | None = None
    interrupt_response: bool | None = None
    eagerness: Literal["low", "medium", "high", "auto"] | None = None
    silence_duration_ms: int | None = Field(default=None, ge=0, le=10_000)
    idle_timeout_ms: int | None = Field(default=None, ge=1000, le=3_600_000)
    threshold: float | None = None
    prefix_padding_ms: int | None = None


class Transcription(Shape):
    model: Name | None = None
    language: Name | None = None
    languages: list[Name] | None = None
    prompt: Text | None = None
    keywords: list[Name] | None = None
    delay: Name | None = None


class Input(Shape):
    format: Format | None = None
    transcription: Transcription | None = None
    noise_reduction: Json | None = None
    turn_detection: TurnDetection | None = None


class Output(Shape):
    format: Format | None = None
    voice: Voice = None
    speed: float | None = Field(default=None, ge=0.25, le=1.5)


class Audio(Shape):
    input: Input = Input()
    output: Output = Output()


class SessionConfig(WithTools):
    type: Literal["realtime", "transcription"]
    model: Name | None = None
    instructions: str | None = None
    output_modalities: Modalities | None = None
    max_output_tokens: MostTokens | None = None
    audio: Audio = Audio()
    prompt: Json | None = None
    include: list[Name] | None = None
    tracing: Any = None
    truncation: Any = None

    async def options(self, overrides: Overrides) -> Options:
        for field in ("prompt", "include"):
            if getattr(self, field):
                raise unsupported(f"session.{field}", f"session.{field}")
        heard, spoken, detection = self.audio.input, self.audio.output, self.audio.input.turn_detection
        converses = self.type == "realtime"
        turns: Json = {"push_to_talk": not detection, "interruptible": False, "still_there_after_s": 0}
        if detection:
            turns["interruptible"] = detection.interrupt_response is not False
            turns["still_there_after_s"] = converses * (detection.idle_timeout_ms or 0) / 1000
            if detection.eagerness not in (None, "auto"):
                turns["eagerness"] = detection.eagerness
            if detection.silence_duration_ms is not None:
                turns["silence_s"] = detection.silence_duration_ms / 1000
        options = Options(
            instructions=overrides.instructions(self.instructions),
            language=overrides.language(heard.transcription.language if heard.transcription else None),
            turns=turns if converses else turns | {"ignore_side_speech": False},
            converses=converses,
            answers=converses and detection is not None and detection.create_response is not False,
            greets=False,  # its clients set the format and the voice only after connecting
            reply_tokens=self.max_output_tokens if isinstance(self.max_output_tokens, int) else None,
            speaks=self.output_modalities != ["text"],
            rate=(spoken.format or Format()).format.rate,
            voice=overrides.voice(voice_name(spoken.voice)),
            speed=spoken.speed or 1,
        )
        return await self.added_to(options, overrides)


class Part(Shape):
    type: Literal["input_text", "output_text", "input_audio", "output_audio", "input_image"]
    text: Text | None = None
    transcript: Text | None = None
    audio: bytes | None = Field(default=None, exclude=True)
    image_url: str | None = Field(default=None, exclude=True)
    detail: Name | None = None


class Item(Shape):
    id: Annotated[Name, Field(min_length=1)] | None = None
    object: Name | None = None
    status: Name | None = None


class MessageItem(Item):
    type: Literal["message"]
    role: Literal["user", "assistant", "system"]
    content: list[Part] = Field(max_length=8)


class FunctionCall(Item):
    type: Literal["function_call"]
    name: Name
    arguments: Text
    call_id: Name | None = None


class FunctionOutput(Item):
    type: Literal["function_call_output"]
    call_id: Name
    output: str


class ItemCreate(Shape):
    item: MessageItem | FunctionCall | FunctionOutput = Field(discriminator="type")
    previous_item_id: Name | None = None


class ItemReference(Shape):
    item_id: Name


class Truncate(ItemReference):
    content_index: Literal[0]
    audio_end_ms: int = Field(ge=0)


class ResponseParams(Shape):
    instructions: Text | None = None
    metadata: Annotated[dict[Name, Annotated[str, Field(max_length=512)]], Field(max_length=16)] | None = None
    conversation: Name | None = None
    input: list[Any] | None = None
    # These are checked as the session's fields of the same names, which they replace for one response.
    output_modalities: Any = None
    max_output_tokens: Any = None
    audio: Any = None
    tools: Any = None
    tool_choice: Any = None
    parallel_tool_calls: Any = None
    reasoning: Any = None
    prompt: Any = None

    @property
    def session_changes(self) -> Json:
        return self.model_dump(exclude_none=True, exclude={"instructions", "metadata", "conversation", "input"})


class ResponseCreate(Shape):
    response: ResponseParams | None = None


class ResponseCancel(Shape):
    response_id: Name | None = None


class Expiry(Shape):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=7200)


class SecretRequest(Shape):
    session: Json = {}  # noqa: RUF012
    expires_after: Expiry = Expiry()
