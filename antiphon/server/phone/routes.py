"""Placing a call, and GPT-Live's and Realtime's control of one."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from antiphon.errors import ClientError
from antiphon.server.access import Access
from antiphon.server.call.options import Options
from antiphon.server.doors.dialect import Dialect, Json
from antiphon.server.doors.live.dialect import Live
from antiphon.server.doors.live.shapes import SessionConfig
from antiphon.server.doors.overrides import Overrides
from antiphon.server.doors.realtime.config import Config
from antiphon.server.doors.realtime.dialect import Realtime
from antiphon.server.doors.shapes import Name, Shape, parse, read_body, read_object, unsupported
from antiphon.server.phone.errand import Errand, Order
from antiphon.server.phone.handover import briefing
from antiphon.server.phone.sip.agent import UserAgent
from antiphon.server.phone.switchboard import Switchboard
from antiphon.server.slot import Slot

LIVE, REALTIME = "/v1/live/sessions/{call_id}", "/v1/realtime/calls/{call_id}"


class _LiveSession(SessionConfig):
    type: Literal["live"] = Field(exclude=True)


class _Accept(Shape):
    session: _LiveSession


class _Reject(Shape):
    status_code: int = Field(default=603, ge=400, le=699)


class _Refer(Shape):
    target_uri: Name


def control(switchboard: Switchboard, access: Access) -> APIRouter:
    router, exchange = APIRouter(), switchboard.exchange

    async def call_and_body(request: Request, call_id: str) -> tuple[Slot, Json]:
        tenant, body = await access.tenant(request), await read_body(request)
        return await exchange.find(call_id, tenant), read_object(body or b"{}")

    def accepted(dialect: Dialect, options: Options) -> Response:
        dialect.has_track = True
        dialect.session.configure(options)
        for message in options.history:
            dialect.session.inbox.add(message)
        switchboard.ringing(dialect.slot).set_result(dialect)
        return Response()

    @router.post(f"{LIVE}/accept")
    async def accept_live(request: Request, call_id: str) -> Response:
        slot, body = await call_and_body(request, call_id)
        config, overrides = parse(_Accept, body).session, Overrides(exchange.settings)
        if config.store:
            raise unsupported("forking a telephone call", "session.store")
        options = await config.options(overrides)
        switchboard.ringing(slot)  # a new dialect would cut off a call that is up
        return accepted(Live(slot, config, overrides, None), options)

    @router.post(f"{REALTIME}/accept")
    async def accept_realtime(request: Request, call_id: str) -> Response:
        slot, body = await call_and_body(request, call_id)
        config = await (await Config.initial({}, Overrides(exchange.settings))).changed(body)
        switchboard.ringing(slot)
        return accepted(Realtime(slot, config), config.options)

    @router.post(f"{LIVE}/reject")
    @router.post(f"{REALTIME}/reject")
    async def reject(request: Request, call_id: str) -> Response:
        slot, body = await call_and_body(request, call_id)
        refusal = ClientError("rejected", "The call was rejected.", parse(_Reject, body).status_code)
        switchboard.ringing(slot).set_exception(refusal)
        return Response()

    @router.post(f"{LIVE}/refer")
    @router.post(f"{REALTIME}/refer")
    async def refer(request: Request, call_id: str) -> Response:
        slot, body = await call_and_body(request, call_id)
        await switchboard.transfer(slot, parse(_Refer, body).target_uri, briefing(slot.session))
        return Response()

    return router


def calling_out(switchboard: Switchboard, sip: UserAgent, access: Access) -> APIRouter:
    router, exchange, settings = APIRouter(), switchboard.exchange, switchboard.settings

    @router.post("/v1/phone/calls")
    async def place(request: Request) -> Json:
        tenant = await access.tenant(request)
        order, overrides = parse(Order, read_object(await read_body(request))), Overrides(exchange.settings)
        if not exchange.settings.sip.trunks:
            raise ClientError("no_trunk", "Calls go out through the first of sip.trunks, and there is none.")
        if ":" in order.to:
            raise ClientError("invalid_target", "Expected a number.", param="to")
        overrides.allow("instructions")
        report = None
        if order.details:
            [report] = await overrides.tools([("report", "Report the outcome of a call.", order.details, "blocking")])
        switchboard.permit(tenant, order.to)
        own = [name for name, number in settings.numbers.items() if number.tenant == tenant and name[-1].isdigit()]
        slot = await exchange.admit(tenant, order.agent, order.options(sender := next(iter(own), None)))
        assert exchange.models
        errand = Errand(order, dialect := switchboard.unattended(slot), report, exchange.models)
        outcome: Json = {"id": slot.session.call.id}

        async def see_through() -> None:
            await sip.dial(dialect, sender, order.to, errand.progress)
            outcome.update(await errand.run(settings.longest_call_out_s))
            await switchboard.tell(slot, "call.outcome", **outcome)

        running = exchange.spawn(see_through())
        if order.wait:
            await asyncio.shield(running)
        return outcome

    return router
