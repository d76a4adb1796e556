"""What GPT-Live and Realtime share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, model_validator

from antiphon.conversation.history import Role, new_id
from antiphon.errors import ClientError
from antiphon.server.call.options import Options
from antiphon.server.doors.dialect import Json
from antiphon.server.doors.formats import Encoding, Format
from antiphon.server.doors.overrides import Declared, Overrides, depth
from antiphon.server.doors.shapes import Name, Shape, parse, read_object, unsupported

ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "developer": "note", "system": "note"}


class AudioFormat(Shape):
    type: Encoding = "audio/pcm"
    rate: Literal[8000, 16000, 24000] | None = None

    @model_validator(mode="after")
    def _rate_fits(self) -> AudioFormat:
        if self.rate and (self.rate == 8000) == (self.type == "audio/pcm"):
            raise ValueError("expected a rate of 16000 or 24000 for PCM, and 8000 for G.711")
        return self

    @property
    def format(self) -> Format:
        return Format(self.type, self.rate or (24_000 if self.type == "audio/pcm" else 8000))


class CustomVoice(Shape):
    id: Name


Voice = Name | CustomVoice | None


def voice_name(voice: Voice) -> str | None:
    return voice.id if isinstance(voice, CustomVoice) else voice


class FunctionTool(Shape):
    type: Literal["function"] = "function"
    name: Annotated[Name, Field(min_length=1)]
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_a_function(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("type", "function") != "function":
            raise unsupported(f"tools of type {str(value['type'])[:40]}, only functions that the client runs", "tools")
        return value


class NamedTool(Shape):
    type: Literal["function"]
    name: Name


class Reasoning(Shape):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh"] | None = None
    summary: Name | None = None


class WithTools(Shape):
    tools: list[FunctionTool] | None = None
    tool_choice: Literal["auto", "none", "required"] | NamedTool | None = None
    parallel_tool_calls: bool | None = None
    reasoning: Reasoning | None = None

    async def added_to(self, options: Options, overrides: Overrides) -> Options:
        declared: list[Declared] = [(t.name, t.description, t.parameters, "non_blocking") for t in self.tools or []]
        tools, choice = await overrides.tools(declared), self.tool_choice
        if choice not in (None, "auto"):
            overrides.allow("tools")
        required = [tool for tool in tools if choice in ("required", NamedTool(type="function", name=tool.name))]
        if not required and choice not in (None, "auto", "none"):
            raise ClientError("invalid_value", "tool_choice: expected a tool from tools.", param="tool_choice")
        effort = self.reasoning.effort if self.reasoning else None
        return replace(options, tools=tools, uses_tools=choice != "none", required_tools=required, depth=depth(effort))


class Update(Shape):
    session: Json


class AudioAppend(Shape):
    audio: bytes


class Envelope(BaseModel):
    type: Name
    event_id: str | None = Field(default=None, max_length=512)


@contextmanager
def client_event(message: str | bytes) -> Iterator[tuple[Envelope, Json]]:
    """An event's type and its other fields. An error raised meanwhile is linked to it."""
    fields = read_object(message)
    envelope = parse(Envelope, fields)
    try:
        yield envelope, {name: value for name, value in fields.items() if name not in ("type", "event_id")}
    except ClientError as error:
        error.event_id = envelope.event_id
        raise


def event(kind: str, /, **fields: Any) -> Json:
    return {"type": kind, "event_id": new_id("event")} | present(**fields)


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def error_body(error: ClientError, **more: Any) -> Json:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return present(type=kind, code=error.code, message=str(error), param=error.param, **more)


class StableWords:
    """A delta cannot be taken back, so only the words beyond those already sent go out."""

    def __init__(self) -> None:
        self._turn_id, self._sent = "", 0

    def new(self, turn_id: str, text: str) -> str:
        """With the space before them, after a turn's first."""
        sent = self._sent if turn_id == self._turn_id else 0
        words = text.split()[sent:]
        self._turn_id, self._sent = turn_id, sent + len(words)
        return " " * bool(sent and words) + " ".join(words)
