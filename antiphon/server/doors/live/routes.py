from fastapi import APIRouter, Request, Response, WebSocket

from antiphon.errors import ClientError
from antiphon.server.access import Access
from antiphon.server.doors import webrtc, websocket
from antiphon.server.doors.dialect import Json
from antiphon.server.doors.live import shapes
from antiphon.server.doors.live.dialect import Live
from antiphon.server.doors.openai_common import client_event
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.shapes import parse, read_body, read_object, unsupported
from antiphon.server.exchange import Exchange


def routes(exchange: Exchange, access: Access) -> APIRouter:
    router = APIRouter(prefix="/v1/live/sessions")

    async def admit(tenant: str, config: shapes.SessionConfig, cause: str | None = None) -> Live:
        overrides = Overrides(exchange.settings)
        return Live(exchange.admit(tenant, await config.options(overrides)), config, overrides, cause)

    @router.post("")
    async def create(request: Request) -> Json:
        tenant = await access.tenant(request)
        body = parse(shapes.Create, read_object(await read_body(request)))
        if body.session.audio and body.session.audio.format:
            raise ClientError("invalid_value", "WebRTC negotiates its own format.", param="session.audio.format")
        live = await admit(tenant, body.session)
        answer = await webrtc.answer(exchange, live, body.transport.sdp)
        return {"session": {"id": live.session.call.id}, "transport": {"type": "webrtc", "sdp": answer}}

    @router.websocket("")
    async def connect(socket: WebSocket) -> None:
        async def start(message: str | bytes) -> Live:
            with client_event(message) as (envelope, fields):
                if envelope.type != "session.start":
                    raise ClientError("session_not_started", "Expected session.start first.")
                return await admit(tenant, parse(shapes.Start, fields).session, envelope.event_id)

        async with websocket.accepted(socket, Live):
            tenant = await access.tenant(socket)
            await websocket.converse(socket, await websocket.started(socket, Live, start))

    @router.websocket("/{call_id}/attach")
    async def attach(socket: WebSocket, call_id: str) -> None:
        async with websocket.accepted(socket, Live):
            await websocket.observe(socket, exchange.find(call_id, await access.tenant(socket)).door_as(Live))

    @router.post("/{call_id}/hangup")
    async def hang_up(request: Request, call_id: str) -> Response:
        exchange.find(call_id, await access.tenant(request)).session.close()
        return Response()

    @router.websocket("/{call_id}/fork")
    async def fork(socket: WebSocket) -> None:
        async with websocket.accepted(socket, Live):
            raise unsupported("forking a session")

    @router.api_route("/{call_id}/{action}", methods=["GET", "POST"])
    async def lacking(action: str) -> None:
        raise unsupported(f"'{action[:40]}' on a session")

    return router
