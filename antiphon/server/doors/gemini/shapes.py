"""What a Gemini Live client sends. Every key is taken in camelCase or snake_case."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel, to_snake

from antiphon.errors import ClientError
from antiphon.server.call.options import Options
from antiphon.server.doors.dialect import Json
from antiphon.server.doors.gemini.schema import json_schema
from antiphon.server.doors.overrides import Declared, Overrides, depth
from antiphon.server.doors.shapes import Name, Shape, unsupported


def _choice(value: Any) -> Any:
    """Clients send an enum's name in either case."""
    return (None if value.upper().endswith("UNSPECIFIED") else value.upper()) if isinstance(value, str) else value


Choice = BeforeValidator(_choice)
Scheduling = Annotated[Literal["INTERRUPT", "WHEN_IDLE", "SILENT"] | None, Choice]


class Proto(Shape):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        return {key: one for key, one in value.items() if one is not None} if isinstance(value, dict) else value


class Blob(Proto):
    data: bytes = b""
    mime_type: Name = "audio/pcm"
    display_name: Name | None = None


class Part(Proto):
    text: str | None = None
    inline_data: Blob | None = None
    function_call: Json | None = None
    function_response: Json | None = None
    thought: bool | None = None
    thought_signature: str | None = None


class Content(Proto):
    role: Name = "user"
    parts: list[Part] = Field(default=[], max_length=64)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return {"parts": [{"text": value}]} if isinstance(value, str) else value


class PrebuiltVoice(Proto):
    voice_name: Name | None = None


class VoiceConfig(Proto):
    prebuilt_voice_config: PrebuiltVoice = PrebuiltVoice()


class SpeechConfig(Proto):
    voice_config: VoiceConfig = VoiceConfig()
    language_code: Name | None = None


class ThinkingConfig(Proto):
    thinking_level: Annotated[Literal["MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH"] | None, Choice] = None
    thinking_budget: int | None = None
    include_thoughts: bool | None = None


class GenerationConfig(Proto):
    response_modalities: list[Annotated[Literal["AUDIO", "TEXT"], Choice]] = Field(default=[], max_length=1)
    max_output_tokens: int | None = Field(default=None, ge=1)
    speech_config: SpeechConfig = SpeechConfig()
    thinking_config: ThinkingConfig = ThinkingConfig()
    temperature: float | None = None
    top_p: float | None = None
    top_k: float | None = None
    seed: int | None = None
    candidate_count: Literal[1] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    media_resolution: Name | None = None
    enable_affective_dialog: bool | None = None


class Declaration(Proto):
    name: Annotated[Name, Field(min_length=1)]
    description: str | None = None
    behavior: Annotated[Literal["BLOCKING", "NON_BLOCKING"] | None, Choice] = None
    parameters: Json | None = None
    parameters_json_schema: Json | None = None
    response: Any = None
    response_json_schema: Any = None

    @property
    def declared(self) -> Declared:
        schema = self.parameters_json_schema or json_schema(self.parameters)
        return self.name, self.description, schema, "blocking" if self.behavior == "BLOCKING" else "non_blocking"


class Tool(Proto):
    model_config = ConfigDict(extra="allow")
    function_declarations: list[Declaration] = Field(default=[])


class Detection(Proto):
    disabled: bool = False
    end_of_speech_sensitivity: Annotated[Literal["END_SENSITIVITY_HIGH", "END_SENSITIVITY_LOW"] | None, Choice] = None
    silence_duration_ms: int | None = Field(default=None, ge=0, le=10_000)
    start_of_speech_sensitivity: Name | None = None
    prefix_padding_ms: int | None = None


class RealtimeInputConfig(Proto):
    automatic_activity_detection: Detection = Detection()
    activity_handling: Annotated[Literal["START_OF_ACTIVITY_INTERRUPTS", "NO_INTERRUPTION"] | None, Choice] = None
    turn_coverage: Name | None = None


class Resumption(Proto):
    handle: Name | None = None
    transparent: bool | None = None


class Proactivity(Proto):
    proactive_audio: bool | None = None


class HistoryConfig(Proto):
    initial_history_in_client_content: bool = False


class Setup(Proto):
    model: Name = ""
    generation_config: GenerationConfig = GenerationConfig()
    system_instruction: Content = Content()
    tools: list[Tool] = Field(default=[])
    realtime_input_config: RealtimeInputConfig = RealtimeInputConfig()
    input_audio_transcription: Json | None = None
    output_audio_transcription: Json | None = None
    session_resumption: Resumption | None = None
    proactivity: Proactivity = Proactivity()
    history_config: HistoryConfig = HistoryConfig()
    context_window_compression: Json | None = None
    explicit_vad_signal: bool | None = None
    labels: Json | None = None

    async def options(self, overrides: Overrides) -> Options:
        if hosted := [name for tool in self.tools for name in tool.model_extra or {}]:
            raise unsupported(f"the {hosted[0][:40]} tool, only functionDeclarations")
        generation, speech = self.generation_config, self.generation_config.speech_config
        declared = [one.declared for tool in self.tools for one in tool.function_declarations]
        return Options(
            instructions=overrides.instructions("\n".join(part.text or "" for part in self.system_instruction.parts)),
            language=overrides.language(speech.language_code),
            turns=self._turns(),
            reply_tokens=generation.max_output_tokens,
            speaks=generation.response_modalities != ["TEXT"],
            rate=24_000,
            voice=overrides.voice(speech.voice_config.prebuilt_voice_config.voice_name),
            tools=await overrides.tools(declared),
            depth=depth(generation.thinking_config.thinking_level),
        )

    def _turns(self) -> Json:
        detection = self.realtime_input_config.automatic_activity_detection
        turns: Json = {"push_to_talk": detection.disabled, "still_there_after_s": 0}
        turns["interruptible"] = self.realtime_input_config.activity_handling != "NO_INTERRUPTION"
        if detection.end_of_speech_sensitivity:
            turns["eagerness"] = "low" if detection.end_of_speech_sensitivity.endswith("LOW") else "high"
        if detection.silence_duration_ms is not None:
            turns["silence_s"] = detection.silence_duration_ms / 1000
        if self.proactivity.proactive_audio is not None:
            turns["ignore_side_speech"] = self.proactivity.proactive_audio
        return turns


class RealtimeInput(Proto):
    audio: Blob | None = None
    video: Blob | None = None
    media_chunks: list[Blob] = Field(default=[], max_length=64)
    text: str | None = None
    audio_stream_end: bool = False
    activity_start: Json | None = None
    activity_end: Json | None = None


class ClientContent(Proto):
    turns: list[Content] = Field(default=[], max_length=1000)
    turn_complete: bool = False


class FunctionResponse(Proto):
    id: Name
    name: Name | None = None
    response: Json = Field(default={})
    will_continue: bool = False
    scheduling: Scheduling = None


class ToolResponse(Proto):
    function_responses: list[FunctionResponse] = Field(default=[], max_length=64)


class ClientMessage(Proto):
    setup: Setup | None = None
    realtime_input: RealtimeInput | None = None
    client_content: ClientContent | None = None
    tool_response: ToolResponse | None = None


class TokenRequest(Proto):
    uses: int = Field(default=1, ge=0)
    expire_time: AwareDatetime | None = None
    new_session_expire_time: AwareDatetime | None = None
    bidi_generate_content_setup: Setup | None = None
    field_mask: str = Field(default="", max_length=4000)

    def seconds(self, now: datetime) -> tuple[float, float]:
        """How long the token can start a call, and how long that call can go on."""
        lasts = (self.expire_time - now).total_seconds() if self.expire_time else 1800
        starts = (self.new_session_expire_time - now).total_seconds() if self.new_session_expire_time else 60
        return min(starts, lasts), lasts

    def constrain(self, setup: Setup) -> Setup:
        """The token's whole setup or, with a mask, its values for those fields."""
        fixed = self.bidi_generate_content_setup
        allowed = setup if self.field_mask else fixed or setup
        for path in filter(None, self.field_mask.split(",")):
            allowed = _with(allowed, fixed or Setup(), [to_snake(name.strip()) for name in path.split(".")])
        # No token can have been made with the handle of a call that it is yet to start.
        return allowed.model_copy(update={"session_resumption": setup.session_resumption or allowed.session_resumption})


def _with(target: Any, source: Any, path: list[str]) -> Any:
    name, *rest = path
    if name not in type(target).model_fields:  # a misspelling would leave the field open
        raise ClientError("invalid_value", f"fieldMask names '{name[:40]}', which is no setting.", param="fieldMask")
    inner, value = getattr(target, name), getattr(source, name)
    if rest and isinstance(inner, Proto) and isinstance(value, Proto):
        value = _with(inner, value, rest)
    return target.model_copy(update={name: value})
