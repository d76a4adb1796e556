import contextlib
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
from antiphon.server.store import passes
from antiphon.server.store.database import StoreDown
from antiphon.server.store.passes import AUTH_TOKEN

VERSIONS = ("v1", "v1beta", "v1alpha")
LONGEST_TOKEN_S = 20 * 3600


def routes(exchange: Exchange, access: Access) -> APIRouter:
    router = APIRouter()

    async def connect(socket: WebSocket) -> None:
        async def start(message: str | bytes) -> Gemini:
            if not (setup := parse(shapes.ClientMessage, read_object(message)).setup):
                raise ClientError("invalid_event", "Expected setup as the first message.")
            setup = parse(shapes.TokenRequest, grant.settings).constrain(setup)
            overrides, tenant = Overrides(exchange.settings), grant.tenant
            options = await setup.options(overrides)
            handle = setup.session_resumption and setup.session_resumption.handle
            async with grant.used(exchange.database, handle or None):
                if handle:
                    slot = await exchange.resume(tenant, handle, options)
                else:
                    slot = await exchange.admit(tenant, setup.model.removeprefix("models/"), options)
            if setup.session_resumption:
                with contextlib.suppress(StoreDown):  # the call goes on, though resuming it will cost a use
                    await grant.may_resume(exchange.database, slot.make_resumable())
            return Gemini(slot, setup, overrides, grant.left_s)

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
        terms = (fields, lasts_s, starts_s, given.uses or None)
        return {"name": await exchange.database.write(passes.issue, AUTH_TOKEN, maker, *terms)}

    for version in VERSIONS:
        service = f"ws/google.ai.generativelanguage.{version}.GenerativeService.BidiGenerateContent"
        for slashes in ("/", "//"):  # the SDKs double it after a base URL that ends in one
            router.add_api_route(f"{slashes}{version}/auth_tokens", mint, methods=["POST"])
            for method in (service, f"{service}Constrained"):
                router.add_api_websocket_route(f"{slashes}{method}", connect)
    return router
