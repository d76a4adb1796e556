"""Usage, calls, keys and the audit log. A key sees its own tenant, unless it was made for all."""

import asyncio
import codecs
import contextlib
from typing import IO, Any, Literal

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field
from pydantic_core import from_json, to_json
from sqlalchemy import Connection

from antiphon.errors import ClientError
from antiphon.server import downloads
from antiphon.server.access import Access
from antiphon.server.cluster.node import RELAYED
from antiphon.server.cluster.relay import pass_request
from antiphon.server.doors.shapes import Shape, parse, read_body, read_object
from antiphon.server.exchange import Exchange
from antiphon.server.ops.metrics import Metrics
from antiphon.server.slot import Slot
from antiphon.server.store import audit, contents, keys, reports, seats
from antiphon.server.store.database import StoreDown
from antiphon.server.store.ledger import Row
from antiphon.settings import Name

CAPTIONS = 6  # of each live call


class Usage(reports.Selection):
    format: Literal["json", "csv"] = "json"


class Page(Shape):
    tenant: Name | None = None
    limit: int = Field(default=50, ge=1, le=1000)


class Calls(Page):
    before: Name | None = None


def routes(exchange: Exchange, access: Access) -> APIRouter:
    router, database, metrics = APIRouter(), exchange.database, Metrics(exchange)

    async def log_when_possible(actor: str, tenant: str, call_id: str) -> None:
        while True:
            with contextlib.suppress(StoreDown):
                return await database.write(audit.record, actor, "call.hung_up", tenant, call_id)
            await asyncio.sleep(1)

    @router.get("/v1/usage")
    async def usage(request: Request) -> Response:
        def fill(connection: Connection, file: IO[bytes]) -> None:
            text: Any = codecs.getwriter("utf-8")(file)
            rows = reports.report(connection, asked)
            reports.write_csv(rows, asked.columns, text) if asked.format == "csv" else reports.write_json(rows, text)

        holder = await access.holder(request, "read")
        asked = parse(Usage, _query(request) | {"by": request.query_params.getlist("by")})
        asked.tenant = holder.within(asked.tenant)
        return await downloads.download(database, fill, "text/csv" if asked.format == "csv" else "application/json")

    @router.get("/v1/calls")
    async def past_calls(request: Request) -> Response:
        holder, asked = await access.holder(request, "read"), parse(Calls, _query(request))
        return _json(await database.read(reports.latest, holder.within(asked.tenant), asked.limit, asked.before))

    @router.get("/v1/calls/live")
    async def live_calls(request: Request) -> Response:
        sees = (await access.holder(request, "admin")).sees
        slots = [slot for slot in exchange.slots.values() if sees in (None, slot.session.call.tenant)]
        calls = [_live(slot) for slot in slots if slot.meter.began is not None]
        if RELAYED not in request.headers:
            others = await database.read(seats.nodes, sees) - {exchange.node.url}
            asking = (pass_request(exchange.node, url, request, answer_s=2) for url in sorted(others))
            for answer in await asyncio.gather(*asking, return_exceptions=True):
                if isinstance(answer, Response) and answer.status_code == 200:
                    calls += from_json(bytes(answer.body))
        return _json(sorted(calls, key=lambda call: call["started_ms"]))

    @router.post("/v1/calls/{call_id}/hangup")
    async def hang_up(request: Request, call_id: str) -> Response:
        holder = await access.holder(request, "admin")
        session = (await exchange.find(call_id, holder.sees)).session
        session.close()
        await asyncio.wait([exchange.spawn(log_when_possible(holder.id, session.call.tenant, call_id))], timeout=1)
        return Response(status_code=204)

    @router.get("/v1/calls/{call_id}/content")
    async def content(request: Request, call_id: str) -> Response:
        return _json(await database.read(contents.record_of, call_id, (await access.holder(request, "admin")).sees))

    @router.get("/v1/calls/{call_id}/recording")
    async def recording(request: Request, call_id: str) -> Response:
        return await downloads.recording(database, call_id, (await access.holder(request, "admin")).sees)

    @router.delete("/v1/calls/{call_id}/content")
    async def erase(request: Request, call_id: str) -> Response:
        holder = await access.holder(request, "admin")
        await contents.erase(database, call_id, holder.sees, holder.id)
        return Response(status_code=204)

    @router.get("/v1/keys")
    async def list_keys(request: Request) -> Response:
        return _json(await database.read(keys.listed, (await access.holder(request, "admin")).sees))

    @router.post("/v1/keys")
    async def create_key(request: Request) -> Response:
        holder, fields = await access.holder(request, "admin"), read_object(await read_body(request) or b"{}")
        wanted = parse(keys.NewKey, {"tenant": holder.tenant} | fields)
        wanted.tenant = holder.within(wanted.tenant)
        return _json(await database.write(keys.create, wanted, holder.id))

    @router.delete("/v1/keys/{key_id}")
    async def revoke_key(request: Request, key_id: str) -> Response:
        holder = await access.holder(request, "admin")
        await database.write(keys.revoke, key_id, holder.sees, holder.id)
        return Response(status_code=204)

    @router.get("/v1/audit")
    async def changes(request: Request) -> Response:
        holder, asked = await access.holder(request, "admin"), parse(Page, _query(request))
        return _json(await database.read(audit.changes, holder.within(asked.tenant), asked.limit))

    @router.get("/metrics")
    async def scrape(request: Request) -> Response:
        if (await access.holder(request, "read")).sees:
            raise ClientError("forbidden_tenant", "Metrics cover every tenant, so they need a key made for all.", 403)
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return router


def _query(request: Request) -> dict[str, Any]:
    return {name: value for name, value in request.query_params.items() if value and name != "key"}


def _json(value: Any) -> Response:
    return Response(to_json(value), headers={"Cache-Control": "no-store"}, media_type="application/json")


def _live(slot: Slot) -> Row:
    call, tab = slot.session.call, slot.meter.tab
    return {
        "id": call.id,
        "tenant": call.tenant,
        "agent": call.agent,
        "started_ms": tab.started_ms,
        "occupied_ms": tab.occupied_ms,
        "connected": slot.meter.connected,
        "tasks": [entry.task.name for entry in slot.session.desk.board.running],
        "captions": [{"role": role, "text": text} for role, text in slot.session.status.captions[-CAPTIONS:]],
    }
