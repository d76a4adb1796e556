"""What a GPT-Live client sends."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field

from antiphon.conversation.cues import Eagerness
from antiphon.conversation.history import Message
from antiphon.errors import ClientError
from antiphon.server.call.options import Options
from antiphon.server.doors.dialect import Json
from antiphon.server.doors.openai_common import ROLES, AudioFormat, Voice, WithTools, voice_name
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.shapes import Name, Shape, Text, merged, parse, unsupported


class Part(Shape):
    type: Literal["input_text", "output_text", "text", "input_image"] = "input_text"
    text: Text = ""
    image_url: str | None = None
    detail: Name | None = None


class MessageItem(Shape):
    role: Literal["user", "assistant", "developer", "system"]
    content: Text | Annotated[list[Part], Field(max_length=8)]
    type: Literal["message"] = "message"
    id: Name | None = None
    status: Name | None = None

    def message(self, overrides: Overrides) -> Message:
        parts = [Part(text=self.content)] if isinstance(self.content, str) else self.content
        if ROLES[self.role] == "note":
            overrides.allow("instructions")
        pictures = [overrides.picture(part.image_url or "") for part in parts if part.type == "input_image"]
        return Message(ROLES[self.role], " ".join(part.text for part in parts).strip(), pictures=pictures)


class FunctionOutput(Shape):
    type: Literal["function_call_output"]
    call_id: Name
    output: str | list[Part]
    id: Name | None = None
    status: Name | None = None


class Output(Shape):
    voice: Voice = None
    gain_db: float | None = Field(default=None, ge=-12, le=12)


class Audio(Shape):
    format: AudioFormat | None = None
    output: Output | None = None


class Responses(WithTools):
    model: Name
    instructions: str | None = None
    include_input_audio: bool | None = None
    max_output_tokens: int | None = None
    service_tier: Name | None = None
    text: Json | None = None


class Delegation(Shape):
    type: Literal["client", "responses", "decisions"]
    responses: Responses | None = None
    decisions: Json | None = None
    acknowledgement_delay_ms: int | None = Field(default=None, ge=0, le=600_000)


class Selector(Shape):
    type: Name
    response_event: Name | None = None

    def matches(self, event: Json) -> bool:
        return self.type == event["type"] and self.response_event in (None, event.get("event", {}).get("type"))


class DataChannel(Shape):
    allowed_client_events: Literal["all"] | Annotated[list[Name], Field(max_length=100)] | None = None
    allowed_server_events: Literal["all"] | Annotated[list[Selector], Field(max_length=100)] | None = None


class Client(Shape):
    data_channel: DataChannel


class SessionConfig(Shape):
    model: Name
    instructions: str | None = None
    input: Annotated[list[MessageItem], Field(max_length=128)] | None = None
    audio: Audio | None = None
    delegation: Delegation | None = None
    speech_eagerness: Eagerness | None = None
    client: Client | None = None
    safety_identifier: Name | None = None
    store: bool | None = None
    triggers: list[Any] | None = None
    wake_policy: Json | None = None
    idle_timeout_s: float | None = None

    @property
    def format(self) -> AudioFormat:
        return (self.audio and self.audio.format) or AudioFormat(rate=24000)

    @property
    def stored(self) -> Json | None:
        """What a fork inherits, beside the history. Its format is its own."""
        left_out: Any = {"input": True, "audio": {"format"}}
        return self.model_dump(mode="json", exclude_none=True, exclude=left_out) if self.store else None

    async def options(self, overrides: Overrides) -> Options:
        if self.triggers:
            raise unsupported("session.triggers", "session.triggers")
        output = (self.audio and self.audio.output) or Output()
        instructions = overrides.instructions(self.instructions)
        turns: Json = {"eagerness": self.speech_eagerness} if self.speech_eagerness else {}
        options = Options(
            caller_id=self.safety_identifier,
            history=[item.message(overrides) for item in self.input or []],
            instructions=instructions,
            turns=turns | ({"still_there_after_s": 0} if instructions else {}),
            rate=self.format.format.rate,
            voice=overrides.voice(voice_name(output.voice)),
            gain=10 ** ((output.gain_db or 0) / 20),
        )
        # A client with neither instructions nor a delegation of its own is a caller of the server's agent.
        delegation = self.delegation or (Delegation(type="client") if instructions else None)
        return await _delegating(options, delegation, overrides) if delegation else options


async def _delegating(options: Options, delegation: Delegation, overrides: Overrides) -> Options:
    if delegation.type == "decisions":
        raise unsupported("Decisions delegation", "session.delegation.type")
    if delegation.type == "client":
        options = replace(options, tools=[overrides.reasoner()])
    else:
        responses = delegation.responses or Responses(model="")
        options = replace(options, reasoner_instructions=overrides.instructions(responses.instructions) or "")
        options = await responses.added_to(options, overrides)
    for tool in options.tools:
        tool.first_update_s = (delegation.acknowledgement_delay_ms or 0) / 1000
    return options


class Start(Shape):
    session: SessionConfig
    resume: Name | None = None  # our own: a handle from antiphon.resumable
    text_only: bool = False  # our own too


class Transport(Shape):
    type: Literal["webrtc"]
    sdp: str


class Create(Start):
    transport: Transport


class Fork(Shape):
    session: Json = Field(default={})

    def applied_to(self, stored: Json) -> SessionConfig:
        changes = {name: value for name, value in self.session.items() if value is not None}
        if fixed := [name for name in changes if name not in ("store", "audio", "delegation", "client")]:
            raise ClientError("immutable_field_update", f"A fork cannot change {fixed[0][:40]}.", param="session")
        return parse(SessionConfig, merged(stored, changes))


class CreateFork(Fork):
    transport: Transport


class ContextAppend(Shape):
    content: str = Field(min_length=1, max_length=2500)
    delegation_id: Name | None


class Typed(Shape):
    text: str = Field(pattern=r"\S", max_length=2500)


class Key(Shape):
    event: str = Field(max_length=1)


class ItemCreate(Shape):
    item: Json
