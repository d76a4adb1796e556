import contextlib
import math
import time
from datetime import UTC, datetime

from fastapi import APIRouter, Request, WebSocket

from antiphon.errors import ClientError
from antiphon.server.access import Access
from antiphon.server.doors import websocket
from antiphon.server.doors.dialect import Json
from antiphon.server.doors.gemini import shapes
from antiphon.server.doors.gemini.dialect import Gemini
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.shapes import parse, read_body, read_object
from antiphon.server.exchange import Exchange
from antiphon.server.passes import AUTH_TOKEN, Pass

VERSIONS = ("v1", "v1beta", "v1alpha")
LONGEST_TOKEN_S = 20 * 3600


def routes(exchange: Exchange, access: Access) -> APIRouter:
    router = APIRouter()

    async def connect(socket: WebSocket) -> None:
        async def start(message: str | bytes) -> Gemini:
            if not (setup := parse(shapes.ClientMessage, read_object(message)).setup):
                raise ClientError("invalid_event", "Expected setup as the first message.")
            setup = parse(shapes.TokenRequest, grant.settings).constrain(setup)
            overrides, tenant = Overrides(exchange.settings), grant.maker.tenant
            options, handle = (
                await setup.options(overrides),
                setup.session_resumption and setup.session_resumption.handle,
            )
            with contextlib.nullcontext() if handle in grant.handles else grant.used():
                if handle:
                    slot = await exchange.resume(tenant, handle, options)
                else:
                    slot = await exchange.admit(tenant, setup.model.removeprefix("models/"), options)
            if setup.session_resumption:
                grant.handles.add(slot.make_resumable())
            return Gemini(slot, setup, overrides, grant.expires - time.monotonic())

        async with websocket.accepted(socket, Gemini):
            grant = await access.grant(socket, AUTH_TOKEN)
            await websocket.converse(socket, await websocket.started(socket, Gemini, start))

    async def mint(request: Request) -> Json:
        maker = await access.holder(request, "call")
        given = parse(shapes.TokenRequest, fields := read_object(await read_body(request) or b"{}"))
        starts_s, lasts_s = given.seconds(datetime.now(UTC))
        if not 0 < starts_s <= lasts_s <= LONGEST_TOKEN_S:
            raise ClientError("invalid_value", "Expected a token's times to fall within the next 20 hours.")
        await given.constrain(shapes.Setup()).options(Overrides(exchange.settings))  # its mistakes show now
        now = time.monotonic()
        grant = Pass(maker, fields, now + lasts_s, now + starts_s, given.uses or math.inf)
        return {"name": access.passes.issue(AUTH_TOKEN, grant)}

    for version in VERSIONS:
        service = f"ws/google.ai.generativelanguage.{version}.GenerativeService.BidiGenerateContent"
        for slashes in ("/", "//"):  # the SDKs double it after a base URL that ends in one
            router.add_api_route(f"{slashes}{version}/auth_tokens", mint, methods=["POST"])
            for method in (service, f"{service}Constrained"):
                router.add_api_websocket_route(f"{slashes}{method}", connect)
    return router
