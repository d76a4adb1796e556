"""The routes."""

from pathlib import Path
from typing import TypeVar

from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ValidationError

from antiphon.errors import ClientError, explain
from antiphon.server.access import Access
from antiphon.server.call.options import Options
from antiphon.server.doors import live, websocket
from antiphon.server.doors.dialect import Json
from antiphon.server.doors.media import OUT_RATE
from antiphon.server.doors.pcm import Pcm
from antiphon.server.doors.webrtc import Peer
from antiphon.server.exchange import Exchange

M = TypeVar("M", bound=BaseModel)
PAGE = Path(__file__).parent / "page"
PAGE_POLICY = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
MOST_BODY_BYTES = 256 * 1024


def create_app(exchange: Exchange, access: Access) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its documentation page loads scripts from other hosts
    app.mount("/page", StaticFiles(directory=PAGE))

    @app.exception_handler(ClientError)
    async def refuse(request: Request, error: ClientError) -> Response:
        return JSONResponse(
            {"error": live.error_body(error)}, error.status, {"Retry-After": "5"} if error.status == 503 else {}
        )

    @app.get("/")
    async def page() -> Response:
        return FileResponse(PAGE / "index.html", headers={"Content-Security-Policy": PAGE_POLICY})

    @app.get("/healthz")
    async def health() -> Json:
        return {"status": "ok"}

    @app.get("/readyz")
    async def readiness() -> Response:
        return JSONResponse({"status": "ready"}) if exchange.models else JSONResponse({"status": "loading"}, 503)

    @app.post("/v1/live/sessions")
    async def create_live_session(request: Request) -> Json:
        tenant = await access.tenant(request)
        body = await _body(request, live.CreateSession)
        slot = exchange.admit(tenant, body.session.options(OUT_RATE))
        peer = Peer(slot, live.Live(slot, body.session), exchange.settings.webrtc)
        answer = await peer.answer(body.transport.sdp)
        exchange.spawn(peer.run())
        return {"session": {"id": slot.session.call.id}, "transport": {"type": "webrtc", "sdp": answer}}

    @app.websocket("/v1/pcm")
    async def pcm(socket: WebSocket) -> None:
        await socket.accept()
        try:
            options = Options(caller_id=socket.query_params.get("caller_id"), push_to_talk=False)
            slot = exchange.admit(await access.tenant(socket), options)
            await websocket.converse(socket, slot, Pcm(slot.session))
        except ClientError as error:
            await websocket.refuse(socket, Pcm.refusal(error), error)

    return app


async def _body(request: Request, shape: type[M]) -> M:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MOST_BODY_BYTES:
            raise ClientError("request_too_large", f"The request is over the limit of {MOST_BODY_BYTES} bytes.", 413)
    try:
        return shape.model_validate_json(body)
    except ValidationError as error:
        unknown = any(problem["type"] == "extra_forbidden" for problem in error.errors())
        raise ClientError("unknown_parameter" if unknown else "invalid_request", explain(error)) from error
