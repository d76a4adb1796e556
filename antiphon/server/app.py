"""The page, the health checks and every door, as one application."""

from collections.abc import Sequence
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from antiphon.errors import ClientError
from antiphon.server.access import Access
from antiphon.server.cluster.node import Elsewhere
from antiphon.server.cluster.relay import pass_request
from antiphon.server.doors import ice, pcm
from antiphon.server.doors.gemini import routes as gemini
from antiphon.server.doors.live import routes as live
from antiphon.server.doors.openai_common import error_body
from antiphon.server.doors.realtime import routes as realtime
from antiphon.server.exchange import Exchange
from antiphon.server.ops import api, health

PAGE = Path(__file__).parent / "page"
PAGE_POLICY = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"


def create_app(exchange: Exchange, access: Access, phones: Sequence[APIRouter]) -> ASGIApp:
    app = FastAPI(openapi_url=None)  # its documentation page loads scripts from other hosts
    app.mount("/page", StaticFiles(directory=PAGE))
    for router in phones:  # first, because the other doors refuse the actions that they lack
        app.include_router(router)
    for door in (live, pcm, realtime, gemini, ice):
        app.include_router(door.routes(exchange, access))
    app.include_router(api.routes(exchange, access))
    app.include_router(health.routes(exchange))
    app.state.node = exchange.node

    @app.exception_handler(ClientError)
    async def refuse(request: Request, error: ClientError) -> Response:
        headers = {"Retry-After": "5"} if error.status == 503 else {}
        return JSONResponse({"error": error_body(error)}, error.status, headers)

    @app.exception_handler(Elsewhere)
    async def relay(request: Request, where: Elsewhere) -> Response:
        try:
            return await pass_request(exchange.node, where.url, request)
        except ClientError as error:
            return await refuse(request, error)

    @app.get("/")
    async def page() -> Response:
        return FileResponse(PAGE / "index.html", headers={"Content-Security-Policy": PAGE_POLICY})

    @app.get("/console")
    async def console() -> Response:
        return FileResponse(PAGE / "console/index.html", headers={"Content-Security-Policy": PAGE_POLICY})

    return _across_sites(app, exchange.settings.allowed_origins)


def _across_sites(app: ASGIApp, origins: list[str]) -> ASGIApp:
    """Any page may offer a Realtime call, since from an unlisted site only a client secret is accepted."""
    listed, anywhere = (
        CORSMiddleware(app, allowed, allow_methods=["GET", "POST"], allow_headers=["*"], expose_headers=["Location"])
        for allowed in (origins, ["*"])
    )

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        await (anywhere if scope.get("path") in (realtime.CALLS, ice.SERVERS) else listed)(scope, receive, send)

    return dispatch
