"""/v1/pcm: raw 16 kHz audio both ways, with a few JSON events."""

from fastapi import APIRouter, WebSocket

from antiphon.conversation import events
from antiphon.conversation.audio import RATE
from antiphon.errors import ClientError
from antiphon.server.access import Access
from antiphon.server.call.options import Options
from antiphon.server.doors import websocket
from antiphon.server.doors.dialect import NORMAL, Dialect, Outgoing
from antiphon.server.doors.formats import Format
from antiphon.server.exchange import Exchange

FORMAT = Format(rate=RATE)
BUSY = ("models_unavailable", "not_ready", "server_full", "store_unavailable", "too_many_calls")
POLICY_VIOLATION, TRY_AGAIN_LATER = 1008, 1013


def routes(exchange: Exchange, access: Access) -> APIRouter:
    router = APIRouter()

    @router.websocket("/v1/pcm")
    async def pcm(socket: WebSocket) -> None:
        async with websocket.accepted(socket, Pcm):
            query = socket.query_params
            options = Options(query.get("caller_id"), turns={"push_to_talk": False})
            slot = await exchange.admit(await access.tenant(socket), query.get("agent"), options)
            await websocket.converse(socket, Pcm(slot))

    return router


class Pcm(Dialect):
    most_bytes = 1 << 20

    def open(self) -> None:
        self.send({"type": "ready", "session_id": self.session.call.id})

    async def receive(self, message: str | bytes, sideband: bool) -> None:
        if isinstance(message, str):
            raise ClientError("invalid_audio", "Expected binary frames of 16 kHz PCM16 audio, not text.")
        self.session.hear(FORMAT.decode(message))

    def translate(self, event: events.Event) -> None:
        match event:
            case events.Audio(samples=samples, rate=rate):
                self.send(FORMAT.encode(samples, rate))
            case events.Transcript(text=text):
                self.send({"type": "transcript", "text": text})
            case events.PhraseStarted(text=text):
                self.send({"type": "reply", "text": text})
            case events.ReplyEnded(interrupted=interrupted):
                self.send({"type": "clear"} if interrupted else {"type": "face", "state": "idle"})
            case events.TaskChanged(state=state) if state != "running" or not event.detail:
                state = "failed" if state == "cancelled" else state
                self.send({"type": "job_status", "id": event.task_id, "job_kind": event.name, "state": state})
            case events.Failure(message=message) | events.Closed(reason="expired", message=message):
                self.send({"type": "error", "message": message})

    @staticmethod
    def refusal(error: ClientError) -> Outgoing:
        return {"type": "error", "message": str(error)}

    @staticmethod
    def closing(error: ClientError | None) -> tuple[int, str]:
        return (TRY_AGAIN_LATER if error.code in BUSY else POLICY_VIOLATION, error.code) if error else (NORMAL, "")
