"""Agents, keys and scopes, and that no route leads from one tenant to another's call."""

import contextlib
import re

import httpx2
import pytest
import websockets

from antiphon import Agent
from antiphon.server.access import Access
from antiphon.server.doors import pcm
from antiphon.server.doors.gemini import routes as gemini
from antiphon.server.doors.live import routes as live
from antiphon.server.doors.realtime import routes as realtime
from antiphon.server.ops import api
from bench.doors import GEMINI
from tests import test_gemini, test_live
from tests.clients import LIVE, REALTIME, connected, session_of
from tests.serving import new_key, serving, usage_of
from tests.test_doors import first_event, offer

SALES = {"named": {"sales": Agent("Sell."), "private": Agent("Whisper.")}, "agents": {"sales": "", "private": ""}}


def as_holder(server, key):
    return httpx2.AsyncClient(base_url=server.url, headers={"Authorization": f"Bearer {key}"})


async def test_each_door_picks_an_agent_by_name_from_those_of_its_tenant(tmp_path):
    tenants, rates = {"default": {"agents": ["default", "sales"]}}, [{"agent": "sales", "price_per_minute": 6}]
    async with serving(tmp_path, tenants=tenants, billing={"rates": rates}, **SALES) as server:
        await first_event(server, "?agent=sales")
        async with test_live.started(server, model="sales"):
            assert server.exchange.slots.copy().popitem()[1].session.instructions == "Sell."
        async with connected(server, f"{REALTIME}?model=sales") as client:
            await client.until("session.created")
        async with test_gemini.started(server, model="models/sales"):
            pass
        for name in ("private", "unheard-of"):
            await first_event(server, f"?agent={name}")

    assert [(call.agent, call.price_per_minute) for call in usage_of(server)] == [("sales", "6")] * 4 + [
        ("default", "0.05")
    ] * 2


async def test_a_client_secret_made_for_one_agent_reaches_no_other(tmp_path):
    async with serving(tmp_path, **SALES) as server, as_holder(server, "any") as http:
        made = await http.post(f"{REALTIME}/client_secrets", json={"session": {"type": "realtime", "model": "sales"}})
        async with connected(server, f"{REALTIME}?model=private", made.json()["value"]) as client:
            await client.until("session.created")

            assert session_of(server).call.agent == "sales"


async def test_no_route_lets_one_tenant_see_join_resume_or_end_anothers_call(store, tmp_path):
    acme, globex = (new_key(tmp_path, tenant, "admin") for tenant in ("acme", "globex"))
    start = {"session": {"model": "any"}}
    async with (
        serving(tmp_path) as server,
        test_live.started(server, acme, store=True) as call,
        connected(server, REALTIME, acme) as second,
        as_holder(server, acme) as owner,
        as_holder(server, globex) as other,
    ):
        await call.send("antiphon.resumable")
        handle = (await call.until("antiphon.resumable"))["handle"]
        await test_live.say(call, "Nightjar?")
        await call.until("antiphon.reply_ended")
        ids = [call.session["id"], (await second.until("session.created"))["session"]["id"]]
        await first_event(server, f"?key={acme}")
        [key] = (await owner.get("/v1/keys")).json()
        assert "Nightjar" in (await owner.get(f"/v1/calls/{ids[0]}/content")).text
        body = {"transport": {"type": "webrtc", "sdp": await offer()}}

        access = Access(server.exchange.settings, server.database)
        routes = [
            route
            for door in (api, gemini, live, pcm, realtime)
            for route in door.routes(server.exchange, access).routes
        ]
        aimed = [route for route in routes if "{" in route.path]
        for route, call_id in [(route, call_id) for route in aimed for call_id in ids]:
            path = route.path.format(call_id=call_id, key_id=key["id"], action="refer")
            for method in getattr(route, "methods", ()):
                status = (await other.request(method, path, json=body)).status_code
                assert status == (400 if "{action}" in route.path else 404), (method, path)
            if not hasattr(route, "methods"):
                async with connected(server, path, globex) as client:
                    with contextlib.suppress(websockets.ConnectionClosed):
                        await client.send("session.start", session={})
                    assert (await client.until("error"))["error"]["code"] == "session_not_found", path
        listings = [route.path for route in routes if route not in aimed and "GET" in getattr(route, "methods", ())]
        for path in listings:
            for query in ("", "?tenant=acme", f"?before={ids[0]}", "?by=tenant&format=csv"):
                assert not re.search(f"acme|sess_|Nightjar|{key['id']}", (await other.get(path + query)).text), path
        assert len(aimed) >= 13 and len(listings) >= 6

        for tenant in ("acme", None):
            made = await other.post("/v1/keys", json={"tenant": tenant, "scopes": ["admin"]})
            assert made.status_code == 403 if tenant else made.json()["id"] in (await other.get("/v1/keys")).text
        assert (await other.post(LIVE, json=start | body | {"resume": handle})).status_code == 404
        async with connected(server, f"{REALTIME}?call_id={ids[1]}", globex) as client:
            assert (await client.until("error"))["error"]["code"] == "session_not_found"
        async with connected(server, LIVE, globex) as client:
            assert (await client.error("session.start", resume=handle, **start))["code"] == "session_not_found"
        async with connected(server, GEMINI, globex) as client:
            assert (
                "unknown" in (await test_gemini.closed_with(client, setup={"sessionResumption": {"handle": handle}}))[1]
            )

        assert [one["id"] for one in (await owner.get("/v1/calls/live")).json() if one["connected"]] == ids
        assert (await owner.get(f"{LIVE}/{ids[0]}/content")).status_code == 200


@pytest.mark.parametrize(
    ("scope", "allowed"), [("call", {"secrets"}), ("read", {"usage"}), ("admin", {"secrets", "usage", "live", "keys"})]
)
async def test_a_key_does_what_its_scope_allows(tmp_path, scope, allowed):
    requests = {"secrets": f"POST {REALTIME}/client_secrets", "usage": "GET /v1/usage", "live": "GET /v1/calls/live"}
    requests |= {"keys": "POST /v1/keys", "metrics": "GET /metrics"}
    async with serving(tmp_path) as server, as_holder(server, new_key(tmp_path, scope=scope)) as http:
        statuses = {name: (await http.request(*request.split())).status_code for name, request in requests.items()}

    assert statuses == {name: 200 if name in allowed else 403 for name in requests}


async def test_administration_needs_a_key_even_where_calls_do_not(tmp_path):
    async with serving(tmp_path) as server, as_holder(server, "any") as http:
        assert "--scope admin" in (await http.get("/v1/calls/live")).json()["error"]["message"]
        assert (await http.get("/v1/usage")).json() == []
        for query, cause in [
            ("month=2027-13", "month"),
            ("by=colour", "by.0"),
            ("since=2027-02-01&until=2027-01-01", "period"),
        ]:
            assert cause in (await http.get(f"/v1/usage?{query}")).json()["error"]["message"]


async def test_revoking_a_key_refuses_it_and_its_short_lived_ones_and_is_logged(store, tmp_path):
    async with serving(tmp_path) as server, as_holder(server, new_key(tmp_path, None, "admin")) as operator:
        made = (await operator.post("/v1/keys", json={"tenant": "acme"})).json()
        async with as_holder(server, made["key"]) as http:
            secret = (await http.post(f"{REALTIME}/client_secrets")).json()["value"]
        assert (await operator.delete(f"/v1/keys/{made['id']}")).status_code == 204

        assert "not valid" in (await first_event(server, f"?key={made['key']}"))["message"]
        async with connected(server, REALTIME, secret) as client:
            assert "revoked" in (await client.until("error"))["error"]["message"]
        changes = (await operator.get("/v1/audit?tenant=acme")).json()
        assert [change["action"] for change in changes] == ["key.revoked", "key.created"]
        assert changes[0]["actor"] == (await operator.get("/v1/keys")).json()[0]["id"]
