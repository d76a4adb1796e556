"""GPT-Live over real sockets, with the models stood in for."""

import asyncio
import base64
import contextlib
import json

import httpx2
import numpy as np
import pytest
import websockets
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from antiphon import Agent
from antiphon.server.doors.formats import Format
from antiphon.testing.lines import over_webrtc
from tests.clients import FIND_TABLE, LIVE, b64, connected, history, pcm, session_of
from tests.serving import new_key, serving


@contextlib.asynccontextmanager
async def started(server, key=None, **session):
    async with connected(server, LIVE, key) as client:
        await client.send("session.start", session={"model": "gpt-live-1", **session}, event_id="start")
        client.session = (await client.until("session.started"))["session"]
        await client.send("antiphon.subscribe")
        yield client


async def say(client, text):
    await client.send("session.input_audio.append", audio=b64(pcm(text, 24_000)))


def transcript(client, side):
    return "".join(event["delta"] for event in client.all(f"session.{side}_transcript.delta"))


@pytest.mark.parametrize(
    ("encoding", "rate"), [("audio/pcm", 16_000), ("audio/pcm", 24_000), ("audio/pcmu", 8000), ("audio/pcma", 8000)]
)
async def test_every_format_is_heard_and_answered_in_one_unbroken_stream(tmp_path, encoding, rate):
    wire = Format(encoding, rate)
    async with (
        serving(tmp_path) as server,
        started(server, audio={"format": {"type": encoding, "rate": rate}}) as client,
    ):
        words = Format(rate=rate).decode(pcm("Open?", rate))
        await client.send("session.input_audio.append", audio=wire.base64(words, rate))
        await client.until("antiphon.reply_ended")
        elapsed_s, heard_s = session_of(server).now_ms() / 1000, server.models.asr.heard_s[-1]
        await client.send("session.close")
        closed = await client.until("session.closed")
        await client.socket.wait_closed()

    audio = wire.decode(b"".join(base64.b64decode(e["delta"]) for e in client.all("session.output_audio.delta")))
    assert heard_s == pytest.approx(0.24, abs=0.02) and transcript(client, "output") == "Here is my answer."
    assert np.count_nonzero(np.abs(audio) > 0.1) / rate == pytest.approx(1.2, abs=0.1)
    assert len(audio) / rate == pytest.approx(elapsed_s, abs=0.3)
    assert (closed["reason"], client.socket.close_code) == ("close_requested", 1000)
    assert closed["usage"]["seconds"] == pytest.approx(elapsed_s, abs=1)
    assert client.all("session.started")[0]["client_event_id"] == "start"


@pytest.mark.parametrize(("encoding", "data"), [("audio/pcmu", b"\xff\x80\x00"), ("audio/pcma", b"\xd5\xaa\x2a")])
def test_g711_has_the_standards_codes_for_silence_and_full_scale(encoding, data):
    wire = Format(encoding, 8000)

    assert wire.encode(np.array([0, 1, -1], "f4"), 8000) == data
    assert wire.decode(data) == pytest.approx([0, 0.98, -0.98], abs=0.01)


async def test_history_is_seeded_and_each_append_does_its_own_job(tmp_path):
    seed = [{"role": "user", "content": [{"type": "input_text", "text": "I am Ada."}]}]
    async with serving(tmp_path) as server, started(server, instructions="Be kind.", input=seed) as client:
        for kind, content in [("thinking", "She is a member."), ("instructions", "Keep answers short.")]:
            await client.send(f"session.{kind}.append", content=content, delegation_id=None, event_id=kind)
            assert (await client.until(f"session.{kind}.appended"))["client_event_id"] == kind
        assert not session_of(server).status.busy

        await client.send("session.commentary.append", content="Your parcel left.", delegation_id=None)
        await client.until("antiphon.reply_ended")
        await client.send("session.instructions.append", content="Greet her by name.", delegation_id=None)
        await client.until("antiphon.reply_ended")

    system, user, *_ = server.models.talker.prompts[-1]
    assert system.text.startswith("Be kind.\nKeep answers short.") and user.text == "I am Ada. [She is a member.]"
    assert transcript(client, "output") == "Your parcel left. Here is my answer."


async def test_client_delegation_follows_the_transcript_and_ends_with_commentary(tmp_path):
    async with serving(tmp_path) as server, started(server, instructions="Help with orders.") as client:
        await say(client, "Where is my order?")
        delegation = (await client.until("session.delegation.created"))["delegation"]
        assert (delegation["target"], transcript(client, "input")) == ("client", "Where is my order?")
        assert "where is your order" in (await client.until("antiphon.reply_ended"))["text"]

        await client.send("session.commentary.append", content="It ships today.", delegation_id=delegation["id"])
        assert (await client.until("antiphon.reply_ended"))["text"] == "It ships today."
        assert client.all("antiphon.task_changed")[-1]["state"] == "completed"
        refused = await client.error("session.thinking.append", content="x", delegation_id="other", event_id="e")
        assert (refused["code"], refused["client_event_id"]) == ("unknown_delegation", "e")


async def test_responses_delegation_streams_calls_and_refuses_a_partial_batch(tmp_path):
    responses = {"model": "backend", "instructions": "Prefer Fridays.", "tools": [{"type": "function", **FIND_TABLE}]}
    delegation = {"type": "responses", "responses": responses, "acknowledgement_delay_ms": 60_000}
    async with serving(tmp_path) as server, started(server, delegation=delegation) as client:
        server.models.talker.calls = {"table": [("find_table", {"day": day}) for day in ("Friday", "Monday")]}
        await say(client, "Find a table Friday and Monday.")
        while (await client.until("response.event"))["event"]["type"] != "response.completed":
            pass
        inner = [event["event"] for event in client.all("response.event")]
        calls = [event["item"] for event in inner if event["type"] == "response.output_item.done"]
        assert [json.loads(call["arguments"])["day"] for call in calls] == ["Friday", "Monday"]

        for call in calls:
            item = {"type": "function_call_output", "call_id": call["call_id"], "output": "nine"}
            await client.send("response.item.create", item=item)
            if call is calls[0]:
                assert (await client.error("response.create"))["code"] == "missing_function_call_output"
        await client.send("response.create")
        await client.until("antiphon.reply_ended")
        assert session_of(server).desk.reasoner.instructions == "Prefer Fridays."

    inner = [TypeAdapter(ResponseStreamEvent).validate_python(event["event"]) for event in client.all("response.event")]
    assert [event.text for event in inner if event.type == "response.output_text.done"] == ["The result is nine."]
    assert inner[-1].response.usage.output_tokens == 4 and transcript(client, "output") == "The result is nine."
    [created] = client.all("session.delegation.created")
    assert created["delegation"]["response_id"] == inner[0].response.id


async def test_mistakes_get_the_protocols_errors_and_the_call_goes_on(tmp_path):
    async with serving(tmp_path) as server, connected(server, LIVE) as client:
        assert (await client.error("session.close"))["code"] == "session_not_started"
        for session, code in [
            ({"mood": 1}, "unknown_parameter"),
            ({"triggers": [{}]}, "unsupported_feature"),
            ({"audio": {"format": {"type": "audio/pcm", "rate": 8000}}}, "invalid_value"),
            ({"instructions": "x" * 13_000}, "instructions_too_long"),
        ]:
            assert (await client.error("session.start", session={"model": "m", **session}))["code"] == code
        await client.send("session.start", session={"model": "m"})
        for kind, fields, code in [
            ("session.start", {"session": {"model": "m"}}, "session_already_started"),
            ("session.input_audio.append", {"audio": "AAAA"}, "invalid_audio"),
            ("session.input_audio.append", {"audio": "not base64!"}, "invalid_value"),
            ("session.update", {"session": {"instructions": "x"}}, "immutable_field_update"),
            ("session.update", {"session": {"delegation": {"type": "responses"}}}, "immutable_field_update"),
            ("session.commentary.append", {"content": "x"}, "missing_required_parameter"),
            ("response.create", {}, "unsupported_event"),
            ("decision.create", {}, "unsupported_feature"),
        ]:
            assert (await client.error(kind, **fields))["code"] == code

        await client.send("session.update", session={"delegation": {"type": "client", "acknowledgement_delay_ms": 5}})
        assert (await client.until("session.updated"))["session"]["delegation"]["acknowledgement_delay_ms"] == 5


async def test_a_sideband_observes_and_steers_only_its_own_tenants_call(tmp_path):
    ours, theirs = (new_key(tmp_path, tenant) for tenant in ("ours", "theirs"))
    async with serving(tmp_path) as server, started(server, ours) as client, httpx2.AsyncClient() as http:
        path = f"{LIVE}/{client.session['id']}"
        async with connected(server, f"{path}/attach", theirs) as stranger:
            assert (await stranger.until("error"))["error"]["code"] == "session_not_found"
        hang_up = lambda key: http.post(f"{server.url}{path}/hangup", headers={"Authorization": f"Bearer {key}"})  # noqa: E731
        assert (await hang_up(theirs)).status_code == 404

        async with connected(server, f"{path}/attach", ours) as sideband:
            await sideband.send("session.input_audio.mute")
            await sideband.until("session.input_audio.muted")
            await say(client, "Unheard.")
            assert any(base64.b64decode((await sideband.until("session.input_audio.append"))["audio"]))
            await sideband.send("session.commentary.append", content="Hello.", delegation_id=None)
            assert "end_ms" in await sideband.until("session.output_audio.delta")
            await client.until("antiphon.reply_ended")
            assert history(server) == [("assistant", "Hello.")]

            assert (await hang_up(ours)).status_code == 200
            for observer in (client, sideband):
                assert (await observer.until("session.closed"))["reason"] == "close_requested"


async def test_a_data_channel_is_held_to_the_events_allowed_it(tmp_path):
    limits = {"allowed_client_events": ["antiphon.subscribe"]}
    limits["allowed_server_events"] = [{"type": "error"}, {"type": "antiphon.subscribed"}]
    session = {"model": "m", "client": {"data_channel": limits}}
    async with serving(tmp_path, Agent(greeting="Hi.")) as server, over_webrtc(server.url, session=session) as caller:
        caller.channel.send('{"type": "session.close"}')
        await caller.until(lambda: caller.got("error") and caller.sounds)
        assert [event["type"] for _, event in caller.events] == ["antiphon.subscribed", "error"]
        assert not session_of(server).closed


async def test_a_client_that_stops_reading_is_dropped(tmp_path):
    async with serving(tmp_path) as server, started(server, instructions="x" * 10_000) as client:
        client.socket.transport.pause_reading()
        with contextlib.suppress(websockets.ConnectionClosed):
            for _ in range(5000):
                await client.send("session.update", session={})  # each answer repeats the instructions
                await asyncio.sleep(0)
                if not server.exchange.slots:
                    break
        client.socket.transport.abort()

        assert not server.exchange.slots
