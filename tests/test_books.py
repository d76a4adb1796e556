"""The books of calls in progress: outages, crashes, limits, webhooks and what an operator sees."""

import asyncio
import contextlib
import json
import logging
import resource
import time

import httpx2
import pytest
import websockets
from aiohttp import web
from openai import OpenAI
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from antiphon import Agent, ToolError
from antiphon.server.books import keeper, limits
from antiphon.server.ops.logs import Formatter
from antiphon.server.store import database, seats
from antiphon.settings import Settings
from antiphon.testing.clips import clip_of
from antiphon.testing.lines import over_pcm
from bench import servers
from tests.fakes import sound_of
from tests.serving import eventually, new_key, serving, usage_of, writing
from tests.test_doors import first_event, pcm_url

SECRET = "whsec_c2hhcmVkIHdpdGggdGhlIHJlY2VpdmVy"


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(database, "LOCK_S", 1)
    monkeypatch.setattr(keeper, "SWEEP_S", 0.3)


@contextlib.asynccontextmanager
async def receiving(handle):
    app = web.Application()
    app.router.add_post("/", handle)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


async def answered(caller, text="Hello?"):
    said = await caller.say(clip_of(sound_of(text)))
    return await caller.until(lambda: caller.got("face", said.end))


async def rides_out(server, outage):
    async with websockets.connect(pcm_url(server)) as socket:
        await socket.recv()
        with outage:
            assert "database" in (await first_event(server))["message"]
            await socket.send((sound_of("Hello?") * 32768).astype("<i2").tobytes())
            assert json.loads(await socket.recv()) == {"type": "transcript", "text": "Hello?"}
            await socket.close()
            [account] = [one for one in server.exchange.keeper.accounts.values() if one.meter.began]
            await eventually(lambda: account.ended)
    await eventually(lambda: not server.exchange.keeper.accounts)

    assert [(call.occupied_ms, call.in_progress) for call in usage_of(server)] == [
        (account.meter.tab.occupied_ms, False)
    ]
    assert (await first_event(server))["type"] == "ready"


async def test_with_the_database_locked_calls_go_on_and_are_written_later_and_new_ones_are_refused(store, tmp_path):
    @contextlib.contextmanager
    def locked():
        with writing(tmp_path) as connection:
            if store == "postgresql":
                connection.exec_driver_sql("LOCK TABLE open_calls")
            yield

    async with serving(tmp_path) as server:
        await rides_out(server, locked())


async def test_so_it_is_with_the_database_down(tmp_path, cluster):
    @contextlib.contextmanager
    def down():
        cluster.stop()
        try:
            yield
        finally:
            cluster.start()

    async with serving(tmp_path, store={"url": cluster.new_database()}) as server:
        await rides_out(server, down())


async def test_so_it_is_when_its_file_cannot_grow(tmp_path):
    @contextlib.contextmanager
    def full():
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
        logging.disable()  # the test's captured output is a file too
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
            logging.disable(logging.NOTSET)

    async with serving(tmp_path) as server:
        await rides_out(server, full())


async def test_after_a_kill_the_next_start_closes_the_call_at_its_last_heartbeat_and_old_rate(store, tmp_path):
    with servers.module("tests.stand_in", ANTIPHON_BILLING__PRICE_PER_MINUTE="0.60") as doomed:
        began = time.monotonic()
        async with over_pcm(doomed.url):
            await asyncio.sleep(1.5)
            doomed.process.kill()
            lasted_ms = (time.monotonic() - began) * 1000
    async with serving(tmp_path) as server:
        [beating] = usage_of(server)
        await eventually(lambda: not usage_of(server)[0].in_progress)

    [call] = usage_of(server)
    assert 500 < call.occupied_ms == beating.occupied_ms < lasted_ms and call.amount * 100_000 == call.occupied_ms


async def test_a_call_that_another_server_took_for_dead_is_still_charged_once_and_in_full(store, tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "HEARTBEAT_S", 60)
    async with serving(tmp_path) as server, serving(tmp_path), over_pcm(server.url) as caller:
        await eventually(lambda: [call for call in usage_of(server) if not call.in_progress])
        await answered(caller)
        [slot] = server.exchange.slots.values()

    assert [(row.calls, row.occupied_ms) for row in usage_of(server, by="tenant")] == [(1, slot.meter.tab.occupied_ms)]


@pytest.mark.parametrize("jump_s", [-86_400 * 40, 3600])
async def test_a_jump_of_the_wall_clock_changes_no_bill(tmp_path, monkeypatch, jump_s):
    began, real = time.monotonic(), time.time_ns
    async with serving(tmp_path) as server, over_pcm(server.url):
        await asyncio.sleep(0.3)
        monkeypatch.setattr(time, "time_ns", lambda: real() + jump_s * 10**9)
        monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
        await asyncio.sleep(0.3)

    [call] = usage_of(server)
    assert 500 < call.occupied_ms < (time.monotonic() - began) * 1000
    assert call.started_at.timestamp() == pytest.approx(real() / 1e9, abs=60)


@pytest.mark.parametrize(
    ("limit", "words"), [({"max_call_s": 3}, "time limit"), ({"monthly_spend": "0.03"}, "spending")]
)
async def test_a_caller_who_reaches_a_limit_is_told_before_the_call_ends(store, tmp_path, limit, words):
    billing = {"price_per_minute": "0.40"}
    async with serving(tmp_path, tenants={"default": limit}, billing=billing) as server:
        async with over_pcm(server.url) as caller:
            assert await caller.until(lambda: caller.got("error"))
        await eventually(lambda: not server.exchange.keeper.accounts)
        again = await first_event(server)

    assert words in caller.text("reply") and caller.text("reply").endswith("Goodbye.")
    assert [event["type"] for _, event in caller.events][-2:] == ["face", "error"]
    assert "spending limit" in again["message"] if "monthly_spend" in limit else again["type"] == "ready"


@pytest.mark.looptime
async def test_a_limit_is_announced_ahead_and_holds_against_a_caller_who_talks_on(call):
    call.start()
    watch = limits.Limits(call.session)
    watch.ends["time_limit"] = asyncio.get_running_loop().time() + 40
    while not call.session.closed:
        await (call.waits(0.25) if call.now < 30_000 else call.says("and"))
        watch.check(connected=True)

    assert call.replies == [
        "This call will reach its time limit in about 30 seconds.",
        "This call has reached its time limit. Goodbye.",
    ]
    assert call.now <= 40_300


async def test_a_tenant_at_its_limit_of_calls_keeps_no_other_out(tmp_path):
    acme, globex = (new_key(tmp_path, tenant) for tenant in ("acme", "globex"))
    async with (
        serving(tmp_path, tenants={"acme": {"max_calls": 1}}) as server,
        websockets.connect(pcm_url(server, f"?key={acme}")) as first,
    ):
        await first.recv()
        assert "limit of 1" in (await first_event(server, f"?key={acme}"))["message"]
        assert (await first_event(server, f"?key={globex}"))["type"] == "ready"


async def test_webhooks_are_signed_and_retried_after_a_restart(store, tmp_path):
    tries, accepted, working = [], {}, False

    async def handle(request):
        body = await request.text()
        OpenAI(api_key="unused").webhooks.verify_signature(body, request.headers, secret=SECRET)
        tries.append(event := json.loads(body))
        accepted.update({event["type"]: event} if working else {})
        return web.Response(status=204 if working else 503)

    async with receiving(handle) as url:
        hooks = [{"url": url, "secret": SECRET}, {"url": url, "secret": SECRET, "tenant": "another"}]
        async with serving(tmp_path, webhooks=hooks) as server:
            await first_event(server)
            await eventually(lambda: len({event["id"] for event in tries}) == 2)
            await asyncio.sleep(0.2)
        working, failed = True, len(tries)
        async with serving(tmp_path, webhooks=hooks) as server:
            await eventually(lambda: len(accepted) == 2, 40)

    [call], ended = usage_of(server), accepted["call.ended"]["data"]
    assert (ended["id"], ended["occupied_ms"], ended["amount"]) == (call.id, call.occupied_ms, str(call.amount))
    assert len({event["id"] for event in tries}) == 2 == len(tries) - failed


async def test_a_turn_reaches_the_metrics_and_a_collector_without_its_words(tmp_path):
    bodies = []

    async def handle(request):
        bodies.append(await request.read())
        return web.Response()

    async with (
        receiving(handle) as url,
        serving(tmp_path, traces_url=url) as server,
        httpx2.AsyncClient() as http,
        over_pcm(server.url) as caller,
    ):
        await answered(caller, "Nightjar?")
        metrics = (await http.get(f"{server.url}/metrics")).text

    assert "antiphon_wait_seconds_count 1.0" in metrics and "antiphon_calls_in_progress 1.0" in metrics
    *stages, turn = ExportTraceServiceRequest.FromString(bodies[0]).resource_spans[0].scope_spans[0].spans
    assert turn.name == "turn" and {stage.parent_span_id for stage in stages} == {turn.span_id}
    assert "recognition" in [stage.name for stage in stages] and b"Nightjar" not in bodies[0]


@pytest.mark.looptime
@pytest.mark.parametrize("kind", [LookupError, ToolError])
async def test_a_failures_log_line_names_its_cause_but_no_speech_or_secret(call, caplog, kind):
    call.agent = Agent()

    @call.agent.tool
    async def find_guest(name: str) -> str:
        """Find a guest."""
        raise kind(f"no {name!r} at https://{password}@crm.example with {password}")

    password, call.llm.calls = "opensesame", {"": [("find_guest", {"name": "Nightjar"})]}
    await call.says("Find the guest Nightjar.", then_s=3)

    [record] = caplog.records
    line = json.loads(Formatter(Settings(log_format="json", talker={"api_key": password})).format(record))
    assert (line["tool"], line["call"]) == ("find_guest", "call") and kind.__name__ in line["message"]
    assert "Nightjar" not in str(line) and password not in str(line)


async def test_a_heartbeat_during_a_calls_admission_does_not_deadlock_with_it(tmp_path, store, monkeypatch, caplog):
    keep, delays = seats.keep, [2 * keeper.HEARTBEAT_S]

    def keep_slowly_once(connection, rows):
        keep(connection, rows)
        time.sleep(delays.pop() if delays else 0)

    monkeypatch.setattr(seats, "keep", keep_slowly_once)
    monkeypatch.setattr(database, "LOCK_S", 5)
    async with serving(tmp_path) as server, over_pcm(server.url) as caller:
        assert caller.got("ready") and not delays

    assert "deadlock" not in caplog.text
