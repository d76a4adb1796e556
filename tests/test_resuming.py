"""Calls that outlive a connection or a server, and what is stored of them."""

import asyncio
import io
import threading

import httpx2
import numpy as np
import pytest
import soundfile
from google import genai
from openai import AsyncOpenAI

from antiphon import Agent
from antiphon.conversation import events
from antiphon.server.books import keeper
from antiphon.server.store import contents
from bench.doors import GEMINI
from tests import test_gemini, test_live
from tests.clients import LIVE, connected, history, session_of
from tests.serving import eventually, new_key, serving, usage_of
from tests.test_doors import first_event
from tests.test_ledger import command
from tests.test_stock_clients import serving_tls
from tests.test_tasks import ASK, table_tool
from tests.test_tenants import as_holder

RESULT = "A table is free."


def slow_agent(finished):
    agent = Agent(greeting="Hello.")

    @agent.tool
    async def find_table() -> str:
        """Find a table."""
        while not finished.is_set():
            await asyncio.sleep(0.01)
        return RESULT

    return agent


def resuming(server, handle=None, path=GEMINI):
    return test_gemini.started(server, path, sessionResumption={"handle": handle}, **test_gemini.TRANSCRIBED)


async def handle_of(client):
    return (await client.until("sessionResumptionUpdate"))["sessionResumptionUpdate"]["newHandle"]


async def dropped_during_a_task(server):
    server.models.talker.calls = {"": [("find_table", {})]}
    async with resuming(server) as client:
        handle = await handle_of(client)
        await client.until("turnComplete")
        await client.send(realtimeInput={"text": "Find a table."})
        await eventually(lambda: session_of(server).desk.board.running)
        client.socket.transport.abort()
    [slot] = server.exchange.slots.values()
    await eventually(lambda: slot.held)
    return handle, slot


async def test_a_dropped_client_comes_back_to_its_task_and_the_gap_costs_only_while_that_ran(store, tmp_path):
    async with serving(tmp_path, slow_agent(finished := threading.Event())) as server:
        handle, slot = await dropped_during_a_task(server)
        await asyncio.sleep(0.3)
        finished.set()
        await asyncio.sleep(0.7)
        [(task_start, task_end)] = slot.session.desk.board.spans()
        async with resuming(server, handle) as client:
            assert await test_gemini.status(client) == "IDLE" and test_gemini.said(client) == RESULT
            assert session_of(server) is slot.session and ("user", "Find a table.") in history(server)

    [call], [(start, _), *_, (_, last)] = usage_of(server), slot.meter.tab.spans
    worked_until = start + (task_end - slot.meter.began) * 1000
    assert slot.meter.tab.spans[-2][1] == pytest.approx(worked_until, abs=2) and task_end - task_start >= 0.3
    assert call.occupied_ms == slot.meter.tab.occupied_ms < last - start - 600


@pytest.mark.parametrize(("in_time", "heard"), [(True, RESULT), (False, "I got no answer")])
async def test_after_a_restart_it_has_its_history_and_hears_what_became_of_its_task(store, tmp_path, in_time, heard):
    async with serving(tmp_path, slow_agent(finished := threading.Event())) as server:
        handle, slot = await dropped_during_a_task(server)
        if in_time:
            finished.set()
            await eventually(lambda: not slot.session.desk.board.running)
    async with serving(tmp_path, slow_agent(finished)) as server, resuming(server, handle) as client:
        while heard not in test_gemini.said(client):
            await client.until("outputTranscription")

        assert history(server)[:2] == [("assistant", "Hello."), ("user", "Find a table.")]
        assert "Hello" not in test_gemini.said(client)


@pytest.mark.looptime
@pytest.mark.parametrize(("unheard_s", "times"), [(10, 2), (1, 1)])
async def test_a_result_spoken_to_a_caller_who_had_already_gone_is_spoken_again(call, unheard_s, times):
    table_tool(call, 1, RESULT)
    await call.says(ASK, then_s=10)
    call.session.hold(unheard_s)
    await asyncio.sleep(200)
    assert call.replies.count(RESULT) == 1 and not call.all(events.Closed)

    call.session.resume()
    await call.waits(3)
    assert call.replies.count(RESULT) == times


async def test_googles_sdk_resumes_and_takes_the_call_over_from_a_connection_that_still_seems_alive(tmp_path):
    async with serving_tls(tmp_path) as server:
        sdk = genai.Client(api_key="any", http_options=server.http_options).aio.live
        async with sdk.connect(model="any", config={"session_resumption": {}}) as first:
            await first.send_realtime_input(text="I am Ada.")
            updates = [message.session_resumption_update async for message in first.receive()]
            handle = [update.new_handle for update in updates if update and update.resumable][-1]
            async with sdk.connect(model="any", config={"session_resumption": {"handle": handle}}) as second:
                await second.send_realtime_input(text="Who am I?")
                assert [message async for message in second.receive() if message.data]

    assert "Ada" in str(server.models.talker.prompts[-1]) and len(usage_of(server)) == 1


async def test_a_held_call_ends_in_time_or_gives_way_and_one_that_was_hung_up_stays_so(tmp_path):
    async with serving(tmp_path, max_calls=1, resume_within_s=1) as server, httpx2.AsyncClient() as http:
        async with resuming(server) as client:
            handle = await handle_of(client)
        await eventually(lambda: next(iter(server.exchange.slots.values())).held)
        assert (await first_event(server))["type"] == "ready"
        await eventually(lambda: not server.exchange.keeper.accounts)
        async with resuming(server, handle):
            pass
        await eventually(lambda: not server.exchange.keeper.accounts)
        async with resuming(server, handle):
            await http.post(f"{server.url}{LIVE}/{session_of(server).call.id}/hangup")

        async with connected(server, GEMINI) as client:
            assert (
                "unknown" in (await test_gemini.closed_with(client, setup={"sessionResumption": {"handle": handle}}))[1]
            )


async def test_a_token_for_one_use_resumes_its_own_call_and_starts_no_other(tmp_path):
    async with serving(tmp_path) as server, httpx2.AsyncClient() as http:
        token = (await http.post(f"{server.url}/v1alpha/auth_tokens", json={"bidiGenerateContentSetup": {}})).json()
        path = f"{GEMINI}Constrained?access_token={token['name']}"
        async with resuming(server, path=path) as client, resuming(server) as stranger:
            own, foreign = await handle_of(client), await handle_of(stranger)
        async with resuming(server, own, path):
            pass
        for handle in (None, foreign):
            async with connected(server, path) as client:
                assert (
                    "used up"
                    in (await test_gemini.closed_with(client, setup={"sessionResumption": {"handle": handle}}))[1]
                )


async def test_openais_sdk_forks_a_stored_session_after_a_restart_and_downloads_its_recording(store, tmp_path):
    async with serving(tmp_path) as server:
        async with test_live.started(server, store=True, instructions="Be kind.") as client:
            await test_live.say(client, "Hello Ada.")
            await client.until("antiphon.reply_ended")
        async with test_live.started(server) as unstored:
            await test_live.say(unstored, "Hello.")
            await unstored.until("antiphon.transcript")
    async with serving(tmp_path) as server, AsyncOpenAI(base_url=f"{server.url}/v1", api_key="any") as openai:
        async with openai.live.forks.connect(session_id=client.session["id"]) as fork:
            await fork.session.start(session={})
            assert (await fork.recv()).session.instructions == "Be kind."
            assert history(server) == [("user", "Hello Ada."), ("assistant", "Here is my answer.")]
            original = await server.database.read(contents.record_of, client.session["id"], None)
            assert original["continued_by"] == [session_of(server).call.id]
        recording = await openai.live.sessions.download_recording(client.session["id"])
        async with as_holder(server, new_key(tmp_path, "default", "admin")) as http:
            for path in (f"{LIVE}/{{}}/content", "/v1/calls/{}/recording"):
                assert (await http.get(path.format(unstored.session["id"]))).status_code == 404

    audio, rate = soundfile.read(io.BytesIO(recording.content))
    caller, agent = (np.flatnonzero(np.abs(channel) > 0.05) / rate for channel in audio.T)
    assert (len(caller) / rate, len(agent) / rate) == pytest.approx((0.48, 1.2), abs=0.05) and caller[0] < agent[0]


async def test_deleting_a_calls_content_even_as_it_goes_on_leaves_only_its_ledger_entry(store, tmp_path, monkeypatch):
    key = new_key(tmp_path, scope="admin")
    monkeypatch.setattr(contents, "AT_ONCE", 5)
    async with serving(tmp_path) as server, as_holder(server, key) as http:
        for by_command in (False, True):
            async with test_live.started(server, key, store=True) as client:
                path = f"/v1/calls/{client.session['id']}/content"
                await test_live.say(client, "Nightjar?")
                await client.until("antiphon.reply_ended")
                record = (await http.get(path)).json()
                assert record["transcript"][0]["text"] == "Nightjar?" and record["recorded"]
                assert "waited" in [event["type"] for event in record["events"]]
                await (asyncio.to_thread(command, "erase", client.session["id"]) if by_command else http.delete(path))
                await test_live.say(client, "Nightjar!")
                await client.until("antiphon.transcript")
            await eventually(lambda: not server.exchange.keeper.accounts)
            assert (await http.get(path)).status_code == 404
        with server.database.reading() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM entries").scalar() == 0
        assert not any(b"Nightjar" in file.read_bytes() for file in tmp_path.iterdir())

    assert [call.occupied_ms > 1000 for call in usage_of(server)] == [True, True]


async def test_content_expires_and_with_no_days_none_is_kept(store, tmp_path, monkeypatch):
    def kept():
        with server.database.reading() as connection:
            return connection.exec_driver_sql("SELECT count(*) FROM entries").scalar()

    monkeypatch.setattr(keeper, "SWEEP_S", 0.1)
    monkeypatch.setenv("ANTIPHON_STORE__KEEP_DAYS", str(1 / 86_400))
    async with serving(tmp_path) as server:
        await first_event(server)
        await eventually(kept)
        await eventually(lambda: not kept())
    monkeypatch.setenv("ANTIPHON_STORE__KEEP_DAYS", "0")
    async with serving(tmp_path) as server, connected(server, LIVE) as client:
        assert (await client.error("session.start", session={"model": "x", "store": True}))[
            "code"
        ] == "session_storage_failed"
        await first_event(server)
        await eventually(lambda: not server.exchange.keeper.accounts)

        assert not kept() and len(usage_of(server)) == 2


async def test_a_call_that_goes_on_keeps_its_content_however_long_it_is_quiet(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "SWEEP_S", 0.05)
    async with serving(tmp_path, store={"keep_days": 0.1 / 86_400}) as server, test_live.started(server):
        await asyncio.sleep(0.5)
        with server.database.reading() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM contents").scalar() == 1
