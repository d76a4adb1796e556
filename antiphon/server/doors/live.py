"""The native API, in GPT-Live's shapes. Events named antiphon.* go only to a client that subscribes."""

import re
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from antiphon.conversation import events
from antiphon.conversation.cues import Eagerness
from antiphon.conversation.history import new_id
from antiphon.errors import ClientError, explain
from antiphon.server.call.options import Options
from antiphon.server.doors.dialect import Json, Outgoing
from antiphon.server.exchange import Slot

YEAR_S = 365 * 24 * 3600  # calls have no length limit, but the protocol wants an expiry
_NOT_MIRRORED = (events.Audio, events.Failure, events.Closed)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class SessionConfig(_Strict):
    model: str = Field(max_length=200)
    speech_eagerness: Eagerness | None = None

    def options(self, rate: int) -> Options:
        return Options(rate=rate, eagerness=self.speech_eagerness)


class Transport(_Strict):
    type: Literal["webrtc"]
    sdp: str


class CreateSession(_Strict):
    session: SessionConfig
    transport: Transport


class ClientEvent(BaseModel):
    type: str = Field(max_length=200)
    event_id: str | None = Field(None, max_length=512)


class Live:
    def __init__(self, slot: Slot, config: SessionConfig) -> None:
        self._slot, self._session = slot, slot.session
        fixed = {"id": slot.session.call.id, "status": "active", "expires_at": int(time.time()) + YEAR_S}
        self._resource = config.model_dump(exclude_none=True) | fixed
        self._subscribed = False
        self._cause: str | None = None  # the client event being answered
        self._words_sent: dict[str, int] = {}
        self._spoken = {"input": False, "output": False}

    def opening(self) -> Iterator[Outgoing]:
        yield _event("session.started", session=self._resource)

    def receive(self, message: str | bytes) -> Iterator[Outgoing]:
        self._cause = None
        try:
            event = ClientEvent.model_validate_json(message)
        except ValidationError as error:
            raise ClientError("invalid_event", f"Expected a JSON event: {explain(error)}") from error
        self._cause = event.event_id
        match event.type:
            case "session.input_audio.mute" | "session.input_audio.unmute":
                self._session.ears.muted = event.type.endswith(".mute")
                yield _event(f"{event.type}d", client_event_id=self._cause)
            case "session.close":
                self._session.close("close_requested")
            case "antiphon.subscribe":
                self._subscribed = True
                yield _event(
                    "antiphon.subscribed", client_event_id=self._cause, push_to_talk=self._session.push_to_talk
                )
            case "antiphon.end_turn":
                self._session.end_turn()
            case _:
                raise ClientError("unsupported_event", f"This server does not take '{event.type}' events.")

    def translate(self, event: events.Event) -> Iterator[Outgoing]:
        match event:
            case events.Partial():
                yield from self._caller_words(event, event.stable)
            case events.Transcript():
                yield from self._caller_words(event, event.text)
                del self._words_sent[event.turn_id]
            case events.WordSpoken():
                yield self._delta("output", event.text.strip(), event.start_ms, event.end_ms)
            case events.Failure():
                yield _event("error", error={"type": "server_error", "code": event.code, "message": event.message})
            case events.Closed():
                seconds = round(self._slot.meter.occupied_ms / 1000) if self._slot.meter else 0
                yield _event("session.closed", reason=event.reason, session=self._resource, usage={"seconds": seconds})
        if self._subscribed and not isinstance(event, _NOT_MIRRORED):
            yield _event("antiphon." + re.sub(r"(?<!^)(?=[A-Z])", "_", type(event).__name__).lower(), **asdict(event))

    def refusal(self, error: ClientError) -> Outgoing:
        return _event("error", error=error_body(error) | ({"client_event_id": self._cause} if self._cause else {}))

    def _caller_words(self, event: events.Partial | events.Transcript, text: str) -> Iterator[Json]:
        """A delta cannot be taken back, so only the words beyond those already sent go out."""
        sent = self._words_sent.setdefault(event.turn_id, 0)
        if new := text.split()[sent:]:
            self._words_sent[event.turn_id] += len(new)
            yield self._delta("input", " ".join(new), event.start_ms, event.end_ms)

    def _delta(self, side: str, text: str, start_ms: int, end_ms: int) -> Json:
        space, self._spoken[side] = " " * self._spoken[side], True
        return _event(f"session.{side}_transcript.delta", delta=space + text, start_ms=start_ms, end_ms=end_ms)


def error_body(error: ClientError) -> Json:
    return {
        "type": "server_error" if error.status >= 500 else "invalid_request_error",
        "code": error.code,
        "message": str(error),
    }


def _event(kind: str, **fields: Any) -> Json:
    return {"type": kind, "event_id": new_id("event")} | {
        name: value for name, value in fields.items() if value is not None
    }
