"""Whether this node should be sent calls, for load balancers, and whether it keeps one, for other nodes."""

import asyncio
from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from antiphon.server.cluster.node import HANDOVER
from antiphon.server.doors.shapes import read_body
from antiphon.server.exchange import Exchange
from antiphon.server.store.database import StoreDown

STORE_S = 2


def routes(exchange: Exchange) -> APIRouter:
    router = APIRouter()

    async def room() -> str:
        try:
            async with asyncio.timeout(STORE_S):
                return "full" if await exchange.is_full() else "ready"
        except StoreDown, TimeoutError:
            return "store_unavailable"

    @router.get("/healthz")
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @router.get("/readyz")
    async def readiness() -> Response:
        """Anyone may ask, so the causes are only in the log."""
        if not (models := exchange.models) or exchange.draining:
            return JSONResponse({"status": "draining" if exchange.draining else "loading"}, 503)
        services = [*models.vital, *models.helpful]
        status, *problems = await asyncio.gather(room(), *(service.problem() for service in services))
        down = [service for service, problem in zip(services, problems, strict=True) if problem]
        status = "models_unavailable" if any(service in models.vital for service in down) else status
        body = {"status": status} | ({"unavailable": [service.setting for service in down]} if down else {})
        return JSONResponse(body, 200 if status == "ready" else 503)

    @router.post(HANDOVER)
    async def hand_over(request: Request) -> Response:
        """The handle is its own key: whoever has it could take the call over anyway."""
        given_up = await exchange.hand_over((await read_body(request)).decode("latin-1"))
        return Response(status_code=HTTPStatus.NO_CONTENT if given_up else HTTPStatus.CONFLICT)

    return router
