"""Transfers, calls out, the vendors' call control, and a carrier's stream."""

import asyncio
import json
import shutil
import socket
import struct
import sys
from xml.etree import ElementTree

import httpx2
import psutil
import pytest
import websockets
from openai import APIStatusError, AsyncOpenAI
from openai.types.live import ConnectServerEvent
from openai.types.webhooks import LiveTransportIncomingWebhookEvent, RealtimeCallIncomingWebhookEvent
from pydantic import TypeAdapter
from twilio.request_validator import RequestValidator

from antiphon import Agent, Task
from antiphon.conversation import events
from antiphon.delegation import intents
from antiphon.server.phone import errand
from bench.servers import free_port
from tests.clients import b64, connected, history, session_of
from tests.phones import line, packets, phone_server, say, voice, webhooks
from tests.serving import eventually, new_key, usage_of

DIALLING = {"allowed_prefixes": ["+1555"], "calls_per_minute": 2}
ORDER = {"to": "+1 555 0199", "goal": "book a table for four"}
TWILIO = {"auth_token": "t" * 32, "public_url": "https://voice.example.com"}


def sdk(server, key="none"):
    return AsyncOpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0)


async def place(server, **order):
    async with httpx2.AsyncClient(timeout=30) as client:
        return await client.post(f"{server.url}/v1/phone/calls", json=ORDER | order)


@pytest.mark.parametrize(
    ("text", "asks"),
    [
        *((text, True) for text in ("Can I speak to a real person?", "Operator.", "Put me through, please.")),
        *(
            (text, False)
            for text in ("Don't transfer me.", "I need someone to fix my sink.", "Transfer me ten pounds.")
        ),
        *((text, False) for text in ("Are you a person?", "I spoke to someone yesterday.")),
    ],
)
def test_asking_for_a_person(text, asks):
    assert intents.asks_for_a_person(text) == asks


async def test_a_failed_transfer_comes_back_and_a_good_one_ends_the_call(tmp_path):
    settings = DIALLING | {"numbers": {"*": {"transfer_to": "+1555 0123"}}}
    async with (
        webhooks("call.transfer") as (hooks, received),
        line(tmp_path, phone=settings, webhooks=hooks) as (server, phone),
    ):
        await phone.invite()
        await say(phone, "My sink leaks.")
        await eventually(server.replies)
        for status in (486, 200):
            await say(phone, "Get me a person.")
            phone.reply(refer := await phone.expect("REFER"), 202)
            assert refer["Refer-To"] == f"<sip:+15550123@127.0.0.1:{phone.port}>"
            assert server.replies()[-1] == "I'm putting you through to a person now."
            for report in (100, status):
                phone.request("NOTIFY", f"SIP/2.0 {report} Reason", "Event: refer")
            if status == 486:
                await eventually(lambda: "you're back with me" in server.replies()[-1])
        phone.reply(await phone.expect("BYE"), 200)
        data = (await received.get())["data"]
        assert (data["from"], data["to"]) == ("+15550100", "+15550123") and "My sink leaks." in data["summary"]
        await eventually(server.idle)
        assert [task.state for task in server.all(events.TaskChanged)] == ["running", "failed", "running", "completed"]


async def test_calls_out_go_only_to_allowed_numbers_at_a_limited_rate(tmp_path):
    async with line(tmp_path, trunk={}, phone=DIALLING | {"ring_s": 0.5}) as (server, trunk):
        for to, status in [("+1900555", 403), ("+1555\r\nRoute: x", 400), ("+1555@else", 400), ("sip:+1555@x", 400)]:
            assert (await place(server, to=to)).status_code == status
        assert not trunk.unread
        busy = asyncio.create_task(place(server))
        trunk.reply(await trunk.expect("INVITE"), 486)
        await trunk.expect("ACK")
        assert (await busy).json()["status"] == "busy"
        unanswered = asyncio.create_task(place(server))
        trunk.reply(invite := await trunk.expect("INVITE"), 180)
        trunk.reply(await trunk.expect("CANCEL"), 200)
        trunk.reply(invite, 487)
        assert (await unanswered).json()["status"] == "no_answer"
        assert (await place(server)).status_code == 429
        await eventually(server.idle)
        assert not usage_of(server)


async def test_a_cancelled_call_is_not_dialled_again_when_it_is_challenged(tmp_path):
    account, settings = {"username": "desk", "password": "sesame"}, DIALLING | {"ring_s": 0.3}
    async with line(tmp_path, trunk=account, phone=settings) as (server, trunk):
        await place(server)
        trunk.reply(await trunk.expect("INVITE"), 407, "", 'Proxy-Authenticate: Digest realm="pbx", nonce="n"')
        await eventually(server.idle)
        assert not [one for one in trunk.unread if one["Proxy-Authorization"]]


async def test_a_call_out_waits_for_hello_discloses_itself_and_reports(tmp_path):
    async with line(tmp_path, trunk={"username": "desk", "password": "sesame"}, phone=DIALLING) as (server, trunk):
        server.models.reasoner.calls["Report"] = [("report", {"time": "seven", "name": "Invented"})]
        command = ["call", ORDER["to"], ORDER["goal"], "--find", "time", "--find", "name", "--url", server.url]
        placing = await asyncio.create_subprocess_exec(sys.executable, "-m", "antiphon", *command, stdout=-1)
        trunk.reply(await trunk.expect("INVITE", 60), 407, "", 'Proxy-Authenticate: Digest realm="pbx", nonce="n"')
        invite = await trunk.expect("INVITE")
        assert invite.text.startswith("INVITE sip:+15550199@") and 'username="desk"' in invite["Proxy-Authorization"]
        await say(trunk, "Please leave a message.")  # the carrier's, while it rings
        trunk.reply(invite, 200, trunk.sdp(types="8 0"))
        await asyncio.sleep(1)
        assert not server.all(events.Audio)
        await say(trunk, "Hello?")
        await eventually(server.replies)
        assert server.replies() == ["Hello, this is an automated assistant. I'm calling to book a table for four."]
        await say(trunk, "Are you human?")
        await eventually(lambda: server.replies()[-1] == "I'm an automated assistant, not a person.")
        await say(trunk, "Booked for seven. Goodbye.")
        trunk.reply(await trunk.expect("BYE"), 200)
        outcome = json.loads((await placing.communicate())[0])
    assert (outcome["status"], outcome["achieved"], outcome["details"]) == ("completed", True, {"time": "seven"})
    assert [row.id for row in usage_of(server)] == [outcome["id"]]


@pytest.mark.parametrize("message", ["Please ring back.", None])
async def test_voicemail_gets_the_message_after_its_greeting_or_nothing(tmp_path, monkeypatch, message):
    monkeypatch.setattr(errand, "AFTER_TONE_S", 1)
    async with (
        webhooks("call.outcome") as (hooks, received),
        line(tmp_path, trunk={}, phone=DIALLING, webhooks=hooks) as (server, trunk),
    ):
        call_id = (await place(server, voicemail=message, wait=False)).json()["id"]
        async with connected(server, f"/v1/live/sessions/{call_id}/attach") as sideband:
            sideband._check = TypeAdapter(ConnectServerEvent).validate_python
            await eventually(lambda: server.exchange.slots[call_id].door.sidebands)
            trunk.reply(invite := await trunk.expect("INVITE"), 180)
            await sideband.until("transport.ringing")
            trunk.reply(invite, 200, trunk.sdp())
            await sideband.until("transport.answered")
        await say(trunk, "Please leave a message.")
        trunk.reply(await trunk.expect("BYE"), 200)
        outcome = (await received.get())["data"]
    assert (outcome["status"], outcome["left_message"]) == ("voicemail", bool(message))
    assert server.replies() == [f"Hello, this is an automated assistant. {message}"] * bool(message)


@pytest.fixture
async def ringing(tmp_path):
    settings = DIALLING | {"numbers": {"*": {"wait_for_accept": True}}}
    async with (
        webhooks("live.transport.incoming", "realtime.call.incoming") as (hooks, received),
        line(tmp_path, phone=settings, webhooks=hooks) as (server, phone),
    ):
        phone.request("INVITE", phone.sdp(), "Authorization: Digest x", "X-Ticket: 7")
        await phone.expect("180 INVITE")
        live, realtime = sorted([await received.get(), await received.get()], key=lambda event: event["type"])
        data = LiveTransportIncomingWebhookEvent(**live).data
        assert RealtimeCallIncomingWebhookEvent(**realtime).data.call_id == data.session_id
        assert {"X-Ticket", "Authorization"} & {header.name for header in data.sip_headers} == {"X-Ticket"}
        yield server, phone, data.session_id


async def picked_up(phone):
    phone.remote = (await phone.expect("200 INVITE"))["To"]
    phone.request("ACK")
    await eventually(lambda: phone.packets)


async def test_live_accepts_sends_keys_and_refers(ringing):
    server, phone, call_id = ringing
    sessions = sdk(server).live.sessions
    await sessions.accept(call_id, session={"type": "live", "model": "gpt-live-1.2", "instructions": "Be brief."})
    await picked_up(phone)
    assert session_of(server).instructions == "Be brief."
    async with connected(server, f"/v1/live/sessions/{call_id}/attach") as sideband:
        sideband._check = TypeAdapter(ConnectServerEvent).validate_python
        assert (await sideband.error("transport.dtmf.send", event="x"))["code"] == "dtmf_failed"
        await sideband.send("transport.dtmf.send", event="#")
        await sideband.until("transport.dtmf.sent")
        sent = [(timestamp, *struct.unpack("!BBH", data)) for kind, timestamp, data in phone.packets if kind == 101]
        assert len({one[:2] for one in sent}) == 1 and [one[1:] for one in sent[-3:]] == [(11, 0x8A, 800)] * 3
        await phone.press("5")
        assert (await sideband.until("transport.dtmf.received"))["event"] == "5"
    for forbidden in ("tel:+1900555", "sip:+1555@elsewhere.invalid", "tel:+1555>\r\nRoute: x"):
        with pytest.raises(APIStatusError, match=r"allowed_prefixes|sip\.trunks|Expected a number"):
            await sessions.refer(call_id, target_uri=forbidden)
    referring = asyncio.create_task(sessions.refer(call_id, target_uri="tel:+15550123"))
    phone.reply(refer := await phone.expect("REFER"), 202)
    await phone.hang_up()
    await referring
    assert refer["Refer-To"] == "<tel:+15550123>"


async def test_realtime_accepts_hears_keys_and_hangs_up(ringing, tmp_path):
    server, phone, call_id = ringing
    own, other = (new_key(tmp_path, tenant) for tenant in ("default", "another"))
    for action in ("accept", "reject", "refer"):
        with pytest.raises(APIStatusError, match="no such call"):
            await sdk(server, other).post(f"/realtime/calls/{call_id}/{action}", cast_to=object)
    calls = sdk(server, own).realtime.calls
    await calls.accept(call_id, type="realtime", instructions="Be brief.")
    with pytest.raises(APIStatusError, match="not waiting"):
        await calls.accept(call_id, type="realtime")
    await picked_up(phone)
    async with connected(server, f"/v1/realtime?call_id={call_id}", own) as sideband:
        await sideband.until("session.created")
        await phone.press("7")
        assert (await sideband.until("input_audio_buffer.dtmf_event_received"))["event"] == "7"
    await calls.hangup(call_id)
    phone.reply(await phone.expect("BYE"), 200)


@pytest.mark.parametrize("status", [486, 487])
async def test_a_ringing_call_can_be_rejected_or_cancelled(ringing, status):
    server, phone, call_id = ringing
    if status == 487:
        phone.request("CANCEL")
        await phone.expect("200 CANCEL")
    else:
        await sdk(server).live.sessions.reject(call_id, status_code=status)
    await phone.expect(f"{status} INVITE")
    await eventually(server.idle)
    assert not usage_of(server) and not [one for one in phone.unread if one.kind == "BYE"]


async def twiml(server, token=TWILIO["auth_token"]):
    form = {"CallSid": "CA1", "From": '"/><Dial>+1900</Dial>', "To": "+15550100", "Empty": ""}
    signature = RequestValidator(token).compute_signature(f"{TWILIO['public_url']}/v1/twilio/voice", form)
    async with httpx2.AsyncClient(headers={"X-Twilio-Signature": signature}) as client:
        return await client.post(f"{server.url}/v1/twilio/voice", data=form)


async def open_stream(server, ticket):
    socket = await websockets.connect(f"ws{server.url[4:]}/v1/twilio/stream", max_queue=None)
    start = {"streamSid": "MZ1", "callSid": "CA1", "customParameters": ticket, "tracks": ["inbound"]}
    start["mediaFormat"] = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
    for message in ({"event": "connected", "protocol": "Call"}, {"event": "start", "start": start}):
        await socket.send(json.dumps(message))
    return socket


async def test_a_carriers_stream_is_signed_cleared_and_remembered_as_far_as_it_was_heard(tmp_path):
    async def speak(text):
        for packet in packets(voice(text)):
            await socket.send(json.dumps({"event": "media", "media": {"track": "inbound", "payload": b64(packet)}}))
            await asyncio.sleep(0.02)

    async def until(kind):
        while (message := json.loads(await asyncio.wait_for(socket.recv(), 15)))["event"] != kind:
            assert message["streamSid"] == "MZ1"
        return message

    async with phone_server(tmp_path, twilio=TWILIO, max_calls=1) as server:
        server.models.talker.replies["story"] = "Once upon a time " + "far " * 30 + "away."
        assert (await twiml(server, "wrong" * 8)).status_code == 403
        [[stream]] = ElementTree.fromstring((await twiml(server)).text)
        assert stream.get("url") == "wss://voice.example.com/v1/twilio/stream"
        ticket = {parameter.get("name"): parameter.get("value") for parameter in stream}
        forged = await open_stream(server, ticket | {"caller": "+15550001"})
        await forged.wait_closed()
        assert forged.close_reason == "invalid_signature"

        socket = await open_stream(server, ticket)
        await speak("A story please.")
        assert session_of(server).call.caller_id == '"/><Dial>+1900</Dial>'
        assert '<Reject reason="busy"' in (await twiml(server)).text
        await until("media")
        marks = [await until("mark") for _ in range(6)]
        for mark in marks[:3]:  # the line is slow to play
            await socket.send(json.dumps(mark))
        await speak("Stop that right now.")
        await until("clear")
        assert history(server)[1] == ("assistant", "Once upon a")
        await socket.send(json.dumps({"event": "dtmf", "dtmf": {"track": "inbound_track", "digit": "9"}}))
        await socket.send(json.dumps({"event": "stop"}))
        await socket.wait_closed()
        await eventually(server.idle)
        assert server.all(events.KeyPressed) == [events.KeyPressed("9")] and len(usage_of(server)) == 1


@pytest.mark.skipif(not shutil.which("sipp"), reason="sipp is not installed")
async def test_a_call_goes_out_over_tcp_to_sipp(tmp_path):
    trunk = {"host": "127.0.0.1", "port": (port := free_port()), "transport": "tcp"}
    command = f"sipp -sn uas -i 127.0.0.1 -p {port} -t t1 -m 1 -nostdin -timeout 20s -timeout_error".split()
    callee = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, stdout=-1)
    async with phone_server(tmp_path, sip={"trunks": [trunk]}, phone=DIALLING, peer_timeout_s=1) as server:
        await eventually(lambda: psutil.Process(callee.pid).net_connections("tcp"))
        outcome = (await place(server)).json()
        assert (outcome["status"], outcome["sip_status"]) == ("silent", 200)
        await eventually(server.idle)
    await callee.communicate()
    assert callee.returncode == 0


async def test_the_log_says_why_a_silent_trunk_cannot_be_reached(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("antiphon.server.phone.sip.transport.WAIT_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:  # it never joins in the TLS handshake
        trunk = {"host": "127.0.0.1", "port": silent.getsockname()[1], "transport": "tls"}
        trunk |= {"username": "desk", "password": "sesame", "registers": True}
        async with phone_server(tmp_path, sip={"trunks": [trunk]}):
            await eventually(lambda: "Cannot connect" in caplog.text)

    assert "Cannot connect to the trunk 127.0.0.1: it does not answer" in caplog.text


async def test_a_tool_presses_keys(tmp_path):
    agent = Agent()

    @agent.tool
    async def open_gate(task: Task) -> None:
        """Open gate."""
        await task.press("99")

    async with line(tmp_path, agent) as (server, phone):
        await phone.invite()
        await say(phone, "Open gate please.")
        await eventually(lambda: "completed" in [task.state for task in server.all(events.TaskChanged)])
        assert [key for _, key in {(at, data[0]) for kind, at, data in phone.packets if kind == 101}] == [9, 9]
        await phone.hang_up()
