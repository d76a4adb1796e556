"""A carrier's media stream, in Twilio's format: the voice webhook, then μ-law over a WebSocket."""

import hmac
import time
from typing import Any, Literal

from fastapi import APIRouter, Request, Response, WebSocket
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json
from starlette.datastructures import QueryParams
from twilio.request_validator import (
    SIGNATURE_HEADER,
    SIGNATURE_SETTINGS_HEADER,
    RequestValidator,
    get_signature_algorithm,
)
from twilio.twiml.voice_response import VoiceResponse

from antiphon.conversation import events
from antiphon.conversation.audio import Resampler
from antiphon.errors import ClientError
from antiphon.server.doors import websocket
from antiphon.server.doors.dialect import Dialect, Json, Send
from antiphon.server.doors.formats import Format
from antiphon.server.doors.shapes import Name, parse, read_body, read_object
from antiphon.server.phone.switchboard import Switchboard
from antiphon.settings import TwilioSettings

VOICE, STREAM = "/v1/twilio/voice", "/v1/twilio/stream"
FORMAT = Format("audio/pcmu", 8000)
CONNECT_S = 30  # from the webhook to its stream


class _Part(BaseModel):
    """The carrier adds fields as it likes."""

    model_config = ConfigDict(val_json_bytes="base64")


class _Ticket(_Part):
    """What the webhook hands to its stream. It is signed, not stored, so the two may reach different nodes."""

    caller: Name
    dialled: Name
    expires: int
    signature: Name = ""

    def signed(self, call_sid: str, token: str) -> str:
        signed = to_json(["stream", call_sid, self.caller, self.dialled, self.expires])
        return hmac.digest(token.encode(), signed, "sha256").hex()


class _MediaFormat(_Part):
    encoding: Literal["audio/x-mulaw"]
    sampleRate: Literal[8000]


class _Start(_Part):
    streamSid: Name
    callSid: Name
    customParameters: _Ticket
    mediaFormat: _MediaFormat


class _Media(_Part):
    payload: bytes


class _Key(_Part):
    digit: str = Field(pattern=r"^[0-9*#A-D]$")


def routes(switchboard: Switchboard, settings: TwilioSettings) -> APIRouter:
    router, token, url = APIRouter(), settings.auth_token.get_secret_value(), str(settings.public_url).rstrip("/")

    @router.post(VOICE)
    async def voice(request: Request) -> Response:
        form, headers = QueryParams(await read_body(request)), request.headers
        signed = url + VOICE + f"?{request.url.query}" * bool(request.url.query)
        algorithm = get_signature_algorithm(headers.get(SIGNATURE_SETTINGS_HEADER))
        if not RequestValidator(token).validate(signed, form, headers.get(SIGNATURE_HEADER, ""), algorithm):
            problem = "The signature does not match. Check twilio.auth_token and twilio.public_url."
            raise ClientError("invalid_signature", problem, 403)
        caller, dialled = (form.get(name, "")[:100] for name in ("From", "To"))
        ticket, answer = _Ticket(caller=caller, dialled=dialled, expires=int(time.time()) + CONNECT_S), VoiceResponse()
        ticket.signature = ticket.signed(form.get("CallSid", ""), token)
        switchboard.number(dialled)
        if await switchboard.exchange.is_full():
            answer.reject(reason="busy")
        else:
            stream = answer.connect().stream(url=url.replace("http", "ws", 1) + STREAM)
            for name, value in ticket:
                stream.parameter(name=name, value=str(value))
        return Response(str(answer), media_type="text/xml")

    @router.websocket(STREAM)
    async def stream(socket: WebSocket) -> None:
        async def first(message: str | bytes) -> Json:
            return read_object(message)

        bare: Any = Dialect  # the format has no error event, so a mistake closes the socket
        async with websocket.accepted(socket, bare):
            await websocket.started(socket, bare, first)  # "connected"
            start = parse(_Start, (await websocket.started(socket, bare, first)).get("start"))
            ticket = start.customParameters
            genuine = hmac.compare_digest(ticket.signature.encode(), ticket.signed(start.callSid, token).encode())
            if not genuine or ticket.expires < time.time():
                raise ClientError("invalid_signature", "This stream did not come from the voice webhook.", 403)
            slot = await switchboard.admit(ticket.caller, [ticket.dialled])
            try:
                headers = [("From", ticket.caller), ("To", ticket.dialled), ("X-Twilio-CallSid", start.callSid)]
                dialect = await switchboard.pick_up(slot, headers, ring=lambda: None)
                await websocket.converse(socket, dialect, lambda send: _Stream(dialect, start.streamSid, send).take)
            finally:
                slot.session.close("connection_lost")

    return router


class _Stream:
    def __init__(self, dialect: Dialect, stream_sid: str, send: Send) -> None:
        self._dialect, self._session = dialect, dialect.session
        self._sid, self._send = stream_sid, send
        self._resampler = Resampler(FORMAT.rate)
        self._reply_id = ""
        self._heard = 0  # words of that reply
        self._session.listeners.append(self._tell)

    async def take(self, message: str | bytes) -> None:
        self._dialect.spend(message)
        match read_object(message):
            case {"event": "media", "media": media}:
                self._session.hear(FORMAT.decode(parse(_Media, media).payload), FORMAT.rate)
            case {"event": "dtmf", "dtmf": key}:
                self._session.inbox.press(parse(_Key, key).digit)
            case {"event": "mark", "mark": {"name": name}}:
                self._heard += name == self._reply_id
            case {"event": "stop"}:
                self._dialect.drop("remote_hangup")

    def _tell(self, event: events.Event) -> None:
        """A mark follows each word, and comes back once the caller has heard it."""
        match event:
            case events.ReplyStarted():
                self._reply_id, self._heard = event.reply_id, 0
            case events.Audio():
                payload = FORMAT.base64(self._resampler(event.samples, event.rate), FORMAT.rate)
                self._post("media", media={"payload": payload})
            case events.WordSpoken():
                self._post("mark", mark={"name": event.reply_id})
            case events.ReplyEnded(interrupted=True):
                self._post("clear")
                if message := self._session.memory.find(event.reply_id):
                    message.truncate(max(message.heard_at_ms[: self._heard], default=-1))

    def _post(self, kind: str, **fields: Json) -> None:
        self._send({"event": kind, "streamSid": self._sid, **fields})
