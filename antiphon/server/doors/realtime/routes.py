import email
import email.policy
import time
from typing import Any

from fastapi import APIRouter, Request, Response, WebSocket
from starlette.requests import HTTPConnection

from antiphon.conversation.history import new_id
from antiphon.errors import ClientError
from antiphon.server.access import Access
from antiphon.server.doors import webrtc, websocket
from antiphon.server.doors.dialect import Json
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.realtime import shapes
from antiphon.server.doors.realtime.config import Config
from antiphon.server.doors.realtime.dialect import Realtime
from antiphon.server.doors.shapes import parse, read_body, read_object, unsupported
from antiphon.server.exchange import Exchange
from antiphon.server.store import passes
from antiphon.server.store.passes import CLIENT_SECRET, Pass

CALLS = "/v1/realtime/calls"


def routes(exchange: Exchange, access: Access) -> APIRouter:
    router = APIRouter(prefix="/v1/realtime")

    async def admit(connection: HTTPConnection, grant: Pass, asked: Json) -> Realtime:
        query = connection.query_params
        config = await Config.initial(grant.settings, Overrides(exchange.settings))
        model = config.fixed.get("model") or asked.get("model") or query.get("model") or config.parsed.model
        intent = {"type": "transcription"} if query.get("intent") == "transcription" else {}
        config = await config.changed(intent | asked | {"model": model or "antiphon"})
        return Realtime(await exchange.admit(grant.tenant, config.parsed.model, config.options), config)

    @router.websocket("")
    async def connect(socket: WebSocket, call_id: str | None = None) -> None:
        async with websocket.accepted(socket, Realtime, subprotocol="realtime"):
            if call_id:
                slot = await exchange.find(call_id, await access.tenant(socket))
                await websocket.observe(socket, slot.door_as(Realtime))
            else:
                await websocket.converse(socket, await admit(socket, await access.grant(socket, CLIENT_SECRET), {}))

    @router.post("/calls")
    async def call(request: Request) -> Response:
        grant = await access.grant(request, CLIENT_SECRET)
        parts = _parts(request.headers.get("content-type", ""), await read_body(request))
        realtime = await admit(request, grant, read_object(parts.get("session") or b"{}"))
        answer = await webrtc.answer(exchange, realtime, (parts.get("sdp") or b"").decode(errors="replace"))
        return Response(answer, 201, {"Location": f"{CALLS}/{realtime.session.call.id}"}, "application/sdp")

    @router.post("/calls/{call_id}/hangup")
    async def hang_up(request: Request, call_id: str) -> Response:
        (await exchange.find(call_id, await access.tenant(request))).session.close()
        return Response()

    @router.post("/calls/{call_id}/{action}")
    async def lacking(action: str) -> None:
        raise unsupported(f"'{action[:40]}' on a call")

    @router.post("/client_secrets")
    async def client_secret(request: Request) -> Json:
        maker = await access.holder(request, "call")
        given = parse(shapes.SecretRequest, read_object(await read_body(request) or b"{}"))
        config = await Config.initial(given.session, Overrides(exchange.settings))
        seconds = given.expires_after.seconds
        value = await exchange.database.write(passes.issue, CLIENT_SECRET, maker, given.session, seconds)
        return {"value": value, "expires_at": int(time.time()) + seconds, "session": config.resource(new_id("sess"))}

    return router


def _parts(content_type: str, body: bytes) -> dict[Any, Any]:
    """A bare offer, or a form with the offer and the session."""
    if not content_type.startswith("multipart/"):
        return {"sdp": body}
    if body.lower().count(b"content-type") > 8:
        raise ClientError("invalid_request", "Expected a form with two parts: sdp and session.")
    form: Any = email.message_from_bytes(f"Content-Type: {content_type}\n\n".encode() + body, policy=email.policy.HTTP)
    return {
        part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
        for part in form.iter_parts()
    }
