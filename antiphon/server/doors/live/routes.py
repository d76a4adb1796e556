from collections.abc import Awaitable, Callable
from dataclasses import replace

from fastapi import APIRouter, Request, Response, WebSocket

from antiphon.errors import ClientError
from antiphon.server import downloads
from antiphon.server.access import Access
from antiphon.server.doors import webrtc, websocket
from antiphon.server.doors.dialect import Json
from antiphon.server.doors.live import shapes
from antiphon.server.doors.live.dialect import Live
from antiphon.server.doors.openai_common import client_event
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.shapes import parse, read_body, read_object, unsupported
from antiphon.server.exchange import Exchange
from antiphon.server.store import contents


def routes(exchange: Exchange, access: Access) -> APIRouter:
    router = APIRouter(prefix="/v1/live/sessions")

    async def begin(tenant: str, given: shapes.Start, cause: str | None = None) -> Live:
        config, overrides = given.session, Overrides(exchange.settings)
        options = replace(await config.options(overrides), speaks=not given.text_only)
        if given.resume:
            return Live(await exchange.resume(tenant, given.resume, options), config, overrides, cause)
        return Live(await exchange.admit(tenant, config.model, options, config.stored), config, overrides, cause)

    async def fork(tenant: str, call_id: str, given: shapes.Fork, cause: str | None = None) -> Live:
        past, overrides = await exchange.database.read(contents.stored, call_id, tenant), Overrides(exchange.settings)
        config = given.applied_to(past.setup or {})
        options = replace(await config.options(overrides), history=past.history)
        return Live(await exchange.admit(tenant, past.agent, options, config.stored, call_id), config, overrides, cause)

    async def over_webrtc(live: Live, transport: shapes.Transport) -> Json:
        answer = await webrtc.answer(exchange, live, transport.sdp)
        return {"session": {"id": live.session.call.id}, "transport": {"type": "webrtc", "sdp": answer}}

    async def over_websocket(socket: WebSocket, start: Callable[[str, Json, str | None], Awaitable[Live]]) -> None:
        async def first(message: str | bytes) -> Live:
            with client_event(message) as (envelope, fields):
                if envelope.type != "session.start":
                    raise ClientError("session_not_started", "Expected session.start first.")
                return await start(tenant, fields, envelope.event_id)

        async with websocket.accepted(socket, Live):
            tenant = await access.tenant(socket)
            await websocket.converse(socket, await websocket.started(socket, Live, first))

    @router.post("")
    async def create(request: Request) -> Json:
        tenant = await access.tenant(request)
        body = parse(shapes.Create, read_object(await read_body(request)))
        if body.session.audio and body.session.audio.format:
            raise ClientError("invalid_value", "WebRTC negotiates its own format.", param="session.audio.format")
        return await over_webrtc(await begin(tenant, body), body.transport)

    @router.websocket("")
    async def connect(socket: WebSocket) -> None:
        await over_websocket(socket, lambda tenant, fields, cause: begin(tenant, parse(shapes.Start, fields), cause))

    @router.websocket("/{call_id}/attach")
    async def attach(socket: WebSocket, call_id: str) -> None:
        async with websocket.accepted(socket, Live):
            slot = await exchange.find(call_id, await access.tenant(socket))
            await websocket.observe(socket, slot.door_as(Live))

    @router.post("/{call_id}/hangup")
    async def hang_up(request: Request, call_id: str) -> Response:
        (await exchange.find(call_id, await access.tenant(request))).session.close()
        return Response()

    @router.websocket("/{call_id}/fork")
    async def connect_fork(socket: WebSocket, call_id: str) -> None:
        await over_websocket(
            socket, lambda tenant, fields, cause: fork(tenant, call_id, parse(shapes.Fork, fields), cause)
        )

    @router.post("/{call_id}/fork")
    async def create_fork(request: Request, call_id: str) -> Json:
        tenant = await access.tenant(request)
        body = parse(shapes.CreateFork, read_object(await read_body(request)))
        return await over_webrtc(await fork(tenant, call_id, body), body.transport)

    @router.get("/{call_id}/content")
    async def recording(request: Request, call_id: str) -> Response:
        await exchange.database.read(contents.stored, call_id, tenant := await access.tenant(request))
        return await downloads.recording(exchange.database, call_id, tenant)

    @router.api_route("/{call_id}/{action}", methods=["GET", "POST"])
    async def lacking(action: str) -> None:
        raise unsupported(f"'{action[:40]}' on a session")

    return router
