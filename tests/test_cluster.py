"""Several nodes on one database act as one server."""

import asyncio
import contextlib
import json
import shutil
import time

import httpx2
import psutil
import pytest
import websockets

from antiphon.errors import SetupError
from antiphon.server.books import postings
from antiphon.server.certificate import make_certificate
from antiphon.server.store import seats
from antiphon.settings import load_settings
from antiphon.testing.lines import over_pcm
from bench import servers
from bench.doors import GEMINI
from tests import test_gemini, test_live
from tests.clients import LIVE, REALTIME, connected, history, session_of
from tests.serving import eventually, new_key, serving, usage_of, writing
from tests.test_doors import first_event, offer
from tests.test_resuming import RESULT, dropped_during_a_task, handle_of, resuming, slow_agent
from tests.test_tenants import as_holder

NODE = {"cluster": {"address": "127.0.0.1"}}
PROXY = """{{
    admin off
    log {{
        level FATAL
    }}
}}
{url} {{
    bind 127.0.0.1
    reverse_proxy {nodes} {{
        lb_policy round_robin
        lb_try_duration 3s
        health_uri /readyz
        health_interval 500ms
    }}
}}"""


@contextlib.asynccontextmanager
async def two_nodes(data_dir, agent=None, **settings):
    async with serving(data_dir, agent, **NODE, **settings) as one, serving(data_dir, agent, **NODE, **settings) as two:
        yield one, two


async def test_a_tenants_limit_holds_across_nodes_however_its_calls_race(store, tmp_path):
    async def admitted(server):
        socket = await sockets.enter_async_context(websockets.connect(f"ws{server.url[4:]}/v1/pcm"))
        return "session_id" in await socket.recv()

    async with two_nodes(tmp_path, tenants={"default": {"max_calls": 3}}) as nodes:
        async with contextlib.AsyncExitStack() as sockets:
            assert 1 < sum(await asyncio.gather(*map(admitted, nodes * 3))) <= 3
        await eventually(lambda: not any(node.exchange.keeper.accounts for node in nodes))
        async with contextlib.AsyncExitStack() as sockets:
            assert [await admitted(node) for node in nodes * 2] == [True, True, True, False]


async def test_a_call_overtaken_on_its_way_to_the_store_counts_those_that_passed_it(store, tmp_path, monkeypatch):
    async with two_nodes(tmp_path, tenants={"default": {"max_calls": 2}}) as (one, two):
        database, held, passed = one.exchange.database, asyncio.Event(), asyncio.Event()
        write = database.write

        async def hold_the_first(change, *arguments):
            if change is postings.admit and not held.is_set():
                held.set()
                await passed.wait()
            return await write(change, *arguments)

        monkeypatch.setattr(database, "write", hold_the_first)
        overtaken = asyncio.create_task(first_event(one))
        await held.wait()
        async with over_pcm(one.url), over_pcm(two.url):
            passed.set()
            assert (await overtaken)["type"] == "error"


async def test_a_held_call_cannot_come_back_to_a_place_that_another_node_has_given_away(tmp_path):
    async with two_nodes(tmp_path, tenants={"default": {"max_calls": 1}}) as (one, two):
        async with resuming(one) as client:
            handle = await handle_of(client)
        while (await first_event(two))["type"] != "ready":
            await asyncio.sleep(0.05)
        await eventually(lambda: not two.exchange.slots)
        async with over_pcm(two.url), connected(one, GEMINI) as client:
            _, reason = await test_gemini.closed_with(client, setup={"sessionResumption": {"handle": handle}})

    assert "limit of 1" in reason


async def test_a_call_that_was_resumed_while_its_node_could_not_be_asked_ends_there(store, tmp_path):
    async with serving(tmp_path) as one, serving(tmp_path) as two, resuming(one) as first:
        handle, [account] = await handle_of(first), one.exchange.keeper.accounts.values()
        await one.exchange.keeper.saved(account)
        async with resuming(two, handle):
            await first.socket.wait_closed()
            await eventually(lambda: not one.exchange.keeper.accounts)
            assert len(two.exchange.slots) == 1


async def test_a_full_node_is_not_ready_and_says_when_to_try_again(tmp_path):
    async with serving(tmp_path, max_calls=1) as server, as_holder(server, "any") as http:
        async with over_pcm(server.url):
            body = {"session": {"model": "any"}, "transport": {"type": "webrtc", "sdp": await offer()}}
            refused, readiness = await http.post(LIVE, json=body), await http.get("/readyz")
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
            assert (readiness.status_code, readiness.json()) == (503, {"status": "full"})
        await eventually(lambda: not server.exchange.slots)
        assert (await http.get("/readyz")).status_code == 200


async def test_a_sideband_the_console_and_a_hang_up_find_a_call_on_another_node_for_its_tenant_only(store, tmp_path):
    acme, globex = (new_key(tmp_path, tenant, "admin") for tenant in ("acme", "globex"))
    async with two_nodes(tmp_path) as (one, two), test_live.started(one, acme) as call:
        path = f"{LIVE}/{call.session['id']}"
        async with as_holder(two, globex) as stranger, connected(two, f"{path}/attach", globex) as intruder:
            assert (await stranger.post(f"{path}/hangup")).status_code == 404
            assert (await stranger.get("/v1/calls/live")).json() == []
            assert (await intruder.until("error"))["error"]["code"] == "session_not_found"
        async with as_holder(two, acme) as owner, connected(two, f"{path}/attach", acme) as sideband:
            await sideband.send("session.input_audio.mute")
            await eventually(lambda: session_of(one).ears.muted)
            assert [live["id"] for live in (await owner.get("/v1/calls/live")).json()] == [call.session["id"]]
            assert (await owner.post(f"{path}/hangup")).status_code == 200
            await sideband.until("session.closed")
            await sideband.socket.wait_closed()

        assert (
            sideband.socket.close_code == 1000 and (await call.until("session.closed"))["reason"] == "close_requested"
        )


async def test_nodes_that_share_a_certificate_reach_each_other(tmp_path):
    certificate, key = make_certificate(tmp_path, [])
    async with two_nodes(tmp_path, tls_cert=certificate, tls_key=key) as (one, two):
        trust = one.exchange.node.trust
        async with connected(one, REALTIME, ssl=trust) as call, httpx2.AsyncClient(verify=trust) as http:
            call_id = (await call.until("session.created"))["session"]["id"]
            async with connected(two, f"{REALTIME}?call_id={call_id}", ssl=trust) as sideband:
                await sideband.send("session.update", session={"type": "realtime"})
                await sideband.until("session.updated")

            assert (await http.post(f"{two.url}{REALTIME}/calls/{call_id}/hangup")).is_success


async def test_a_resume_at_the_wrong_node_keeps_its_task_and_is_billed_to_the_clients_last_sign(store, tmp_path):
    agent = slow_agent(finished := asyncio.Event())
    async with two_nodes(tmp_path, agent, peer_timeout_s=3) as (one, two):
        handle, slot = await dropped_during_a_task(one)
        async with resuming(two, handle) as client:
            finished.set()
            while await test_gemini.status(client) != "IDLE":  # an update may come before the result
                pass
            assert RESULT in test_gemini.said(client)
            await asyncio.sleep(3.2)  # with nothing but pongs
            assert slot.meter.connected and not two.exchange.slots
            client.socket.transport.pause_reading()
            vanished_ms = slot.meter.tab.occupied_ms + slot.meter.silent_s * 1000
            await eventually(lambda: slot.held)
            client.socket.transport.abort()

    [call] = usage_of(one)
    assert call.occupied_ms < vanished_ms + 250


async def test_a_webrtc_resume_at_the_wrong_node_is_answered_by_the_right_one(tmp_path):
    async with two_nodes(tmp_path) as (one, two), test_live.started(one) as call, as_holder(two, "any") as http:
        await call.send("antiphon.resumable")
        handle = (await call.until("antiphon.resumable"))["handle"]
        await one.exchange.keeper.saved(next(iter(one.exchange.keeper.accounts.values())))
        body = {"session": {"model": "any"}, "resume": handle, "transport": {"type": "webrtc", "sdp": await offer()}}

        assert (await http.post(LIVE, json=body)).json()["session"]["id"] == call.session["id"]


async def test_a_short_lived_key_works_on_any_node_and_only_as_often_as_it_may(store, tmp_path):
    async with two_nodes(tmp_path) as (one, two), as_holder(one, "any") as http:
        token = (await http.post("/v1alpha/auth_tokens", json={"bidiGenerateContentSetup": {}})).json()["name"]
        path = f"{GEMINI}Constrained?access_token={token}"
        async with resuming(two, path=path) as client:
            handle = await handle_of(client)
        async with resuming(one, handle, path), connected(one, path) as another:
            assert "used up" in (await test_gemini.closed_with(another, setup={}))[1] and history(two) == []


def test_a_server_that_needs_no_key_opens_no_port_to_other_machines():
    with pytest.raises(SetupError, match=r"cluster\.address"):
        load_settings(cluster={"address": "192.0.2.1"})


class Persistent:
    """A client that comes back whenever it is warned or cut off, and keeps its own count of the time."""

    def __init__(self, proxy, key):
        self.proxy, self.path = proxy, f"{GEMINI}?key={key}"
        self.handle, self.client, self.connected_s, self.gaps, self.said = None, None, 0, [], ""
        self.running = asyncio.create_task(self._stay_connected())

    async def says(self, text, until):
        self.said = ""
        await self.client.send(realtimeInput={"text": text})
        await eventually(lambda: until in self.said)

    async def _stay_connected(self):
        lost = None
        while True:
            with contextlib.suppress(websockets.WebSocketException):
                async with resuming(self.proxy, self.handle, self.path) as self.client:
                    began = time.monotonic()
                    self.gaps += [began - lost] if lost else []
                    try:
                        await self._listen()
                    finally:
                        lost = time.monotonic()
                        self.connected_s += lost - began

    async def _listen(self):
        async for message in self.client.socket:
            event = json.loads(message)
            self.handle = event.get("sessionResumptionUpdate", {}).get("newHandle") or self.handle
            self.said += event.get("serverContent", {}).get("outputTranscription", {}).get("text", "")
            if "goAway" in event:
                return


@pytest.mark.skipif(not shutil.which("caddy"), reason="Caddy is not installed")
async def test_three_nodes_behind_a_proxy_lose_no_call_to_a_drain_or_a_kill(cluster, tmp_path, monkeypatch):
    def node_of(caller):
        with writing(tmp_path) as connection:
            [url] = {seat.node for seat in seats.with_handle(connection, caller.handle, "acme")}
        port = int(url.rpartition(":")[2])
        return next(node for node in nodes if port in [one.laddr.port for one in node.process.net_connections()])

    settings = {"STORE__URL": cluster.new_database(), "DATA_DIR": str(tmp_path), "CLUSTER__ADDRESS": "127.0.0.1"}
    for name, value in (settings | {"SHUTDOWN_NOTICE_S": "30", "TENANTS": '{"acme": {"max_calls": 3}}'}).items():
        monkeypatch.setenv(f"ANTIPHON_{name}", value)
    key, orders, url = new_key(tmp_path, scope="admin"), tmp_path / "orders", f"http://127.0.0.1:{servers.free_port()}"
    with contextlib.ExitStack() as stack:
        starting = [asyncio.to_thread(stack.enter_context, servers.module("tests.stand_in")) for _ in range(3)]
        nodes = await asyncio.gather(*starting)
        (tmp_path / "Caddyfile").write_text(PROXY.format(url=url, nodes=" ".join(node.url for node in nodes)))
        homes = {"XDG_CONFIG_HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
        proxy = stack.enter_context(
            servers.program(["caddy", "run", "--config", f"{tmp_path}/Caddyfile"], url, **homes)
        )
        callers = [Persistent(proxy, key) for _ in range(3)]
        await eventually(lambda: all(caller.handle for caller in callers))
        await asyncio.gather(*(one.says(f"I am caller {number}.", "answer.") for number, one in enumerate(callers)))

        drained = node_of(callers[0])
        drained.process.terminate()
        await eventually(lambda: drained.process.status() == psutil.STATUS_ZOMBIE)
        nodes.remove(drained)
        await eventually(lambda: callers[0].gaps)
        await callers[0].says("Order a pizza.", "pizza")
        await eventually(orders.exists)
        node_of(callers[0]).process.kill()
        await eventually(lambda: "I got no answer" in callers[0].said)
        assert len(orders.read_text().split()) == 1

        (tmp_path / "baked").touch()
        await callers[0].says("Order a pizza.", "on its way")
        await asyncio.gather(*(caller.says("Still there?", "answer.") for caller in callers[1:]))
        async with as_holder(proxy, key) as http:
            live = (await http.get("/v1/calls/live")).json()
            openings = [(await http.get(f"/v1/calls/{call['id']}/content")).json()["transcript"][0] for call in live]
            for caller in callers:
                caller.running.cancel()
            await asyncio.wait([caller.running for caller in callers])
            await asyncio.sleep(1)
            [bill] = (await http.get("/v1/usage?by=tenant")).json()

    first, second = orders.read_text().split()
    assert first == second and max(gap for caller in callers for gap in caller.gaps) < 5
    assert sorted(opening["text"] for opening in openings) == [f"I am caller {number}." for number in range(3)]
    assert bill["occupied_ms"] / 1000 == pytest.approx(sum(caller.connected_s for caller in callers), abs=2 * 3)


async def test_workers_share_a_port_a_limit_and_metrics_and_one_that_dies_is_replaced(tmp_path):
    settings = {"ANTIPHON_WORKERS": "2", "ANTIPHON_MAX_CALLS": "12", "ANTIPHON_DATA_DIR": str(tmp_path)}
    with servers.module("tests.stand_in", **settings) as server:
        workers = server.process.children()
        await eventually(lambda: all(len(worker.net_connections("tcp")) >= 2 for worker in workers), 60)
        async with contextlib.AsyncExitStack() as stack, as_holder(server, "any") as http:
            calls = [await stack.enter_async_context(connected(server, REALTIME)) for _ in range(12)]
            ids = [(await call.until("session.created"))["session"]["id"] for call in calls]
            assert "limit of 12" in (await first_event(server))["message"]
            with writing(tmp_path) as connection:
                assert len(seats.nodes(connection, None)) == 2
            await asyncio.sleep(0.6)
            assert "antiphon_calls_in_progress 12.0" in (await http.get("/metrics")).text
            assert all([(await http.post(f"{REALTIME}/calls/{one}/hangup")).is_success for one in ids])
        workers[0].kill()
        await eventually(lambda: len(set(server.process.children()) - {workers[0]}) == 2)
        workers = server.process.children()
        server.process.kill()

        await eventually(lambda: not any(map(is_alive, workers)), 60)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
