"""Both doors over real sockets, with the models stood in for."""

import asyncio
import json
import socket
from dataclasses import replace
from decimal import Decimal

import httpx2
import numpy as np
import pytest
import websockets
from aiortc import RTCConfiguration, RTCPeerConnection
from aiortc.rtp import RtpPacket
from hypothesis import given
from hypothesis import strategies as st
from openai.types.live import ServerEvent
from pydantic import TypeAdapter

from antiphon import Agent
from antiphon.conversation.audio import RATE, Speech
from antiphon.server.doors.media import REORDER, Reorderer
from antiphon.testing.caller import now
from antiphon.testing.clips import clip_of
from antiphon.testing.lines import over_pcm, over_webrtc
from tests.fakes import AnyWords, fake_models, sound_of
from tests.serving import eventually, new_key, serving, usage_of


def pcm_url(server, query=""):
    return f"ws{server.url[4:]}/v1/pcm{query}"


async def first_event(server, query="", **options):
    async with websockets.connect(pcm_url(server, query), **options) as connection:
        return json.loads(await connection.recv())


async def offer():
    peer = RTCPeerConnection(RTCConfiguration([]))
    peer.addTransceiver("audio")
    await peer.setLocalDescription(await peer.createOffer())
    await peer.close()
    return peer.localDescription.sdp


async def post(server, sdp, **options):
    body = {"session": {"model": "any"}, "transport": {"type": "webrtc", "sdp": sdp}}
    async with httpx2.AsyncClient() as client:
        return await client.post(f"{server.url}/v1/live/sessions", **{"json": body} | options)


async def test_a_pcm_call_has_the_documented_events_and_is_billed_for_its_time(tmp_path):
    agent = Agent()

    @agent.tool
    async def find_table() -> str:
        """Find a table."""
        return "nine"

    async with serving(tmp_path, agent, billing={"price_per_minute": "0.60"}) as server:
        server.models.talker.calls = {"": [("find_table", {})]}
        async with over_pcm(server.url) as caller:
            await caller.say(clip_of(sound_of("Find a table.")))
            assert await caller.until(lambda: caller.got("face"))
        await eventually(lambda: not server.exchange.slots)

    assert [event["type"] for _, event in caller.events] == [
        "ready",
        "transcript",
        "job_status",
        "job_status",
        "reply",
        "reply",
        "face",
    ]
    assert [(job["job_kind"], job["state"]) for job in caller.got("job_status")] == [
        ("find_table", "running"),
        ("find_table", "completed"),
    ]
    assert caller.text("reply") == "The result is nine." and sum(map(len, caller.heard)) == 4 * 0.3 * RATE
    [usage] = usage_of(server)
    assert (usage.id, usage.tenant) == (caller.got("ready")[0]["session_id"], "default")
    assert usage.occupied_ms > 1900 and usage.amount == Decimal(usage.occupied_ms) / 100_000


async def test_bad_messages_get_a_clear_error_and_the_call_goes_on(tmp_path):
    async with serving(tmp_path) as server, websockets.connect(pcm_url(server)) as connection:
        await connection.recv()
        for message, cause in [(b"abc", "odd count"), ("hello", "not text"), (bytes(2**20 + 2), "over the limit")]:
            await connection.send(message)
            assert cause in json.loads(await connection.recv())["message"]
        await connection.send((sound_of("Still there?") * 32768).astype("<i2").tobytes())
        assert json.loads(await connection.recv()) == {"type": "transcript", "text": "Still there?"}


async def test_a_flood_ends_that_call_alone(tmp_path):
    async with (
        serving(tmp_path) as server,
        over_pcm(server.url) as caller,
        websockets.connect(pcm_url(server)) as flood,
    ):
        for _ in range(5):
            await flood.send(bytes(32_000 * 10))
        with pytest.raises(websockets.ConnectionClosedError, match="audio_too_fast"):
            while True:
                last = json.loads(await flood.recv())
        await caller.say(clip_of(sound_of("Hello?")))

        assert "ahead of real time" in last["message"] and await caller.until(lambda: caller.got("face"))


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ({"json": None, "content": b"{"}, 400, "Invalid JSON"),
        ({"json": None, "content": b"[" * 100_000}, 400, "Invalid JSON"),
        ({"json": None, "content": b" " * 300_000}, 413, "over the limit"),
        (
            {"json": {"session": {"model": "x", "mood": 1}, "transport": {"type": "webrtc", "sdp": ""}}},
            400,
            "session.mood",
        ),
        ({}, 400, "offer cannot be used"),
    ],
)
async def test_a_malformed_offer_is_refused_and_holds_no_slot(tmp_path, options, status, cause):
    async with serving(tmp_path) as server:
        response = await post(server, "v=0\r\nm=audio x\r\na=rtpmap:1 opus/48000", **options)

        assert response.status_code == status and cause in response.json()["error"]["message"]
        assert not server.exchange.slots


async def test_f23_every_ending_returns_its_slot(tmp_path):
    async with serving(tmp_path, max_calls=1, webrtc={"addresses": ["127.0.0.1"], "connect_timeout_s": 0.5}) as server:
        assert (await post(server, await offer())).status_code == 200
        assert "limit of 1" in (await first_event(server))["message"]
        await eventually(lambda: not server.exchange.slots)
        for _ in range(100):
            assert (await first_event(server))["type"] == "ready"

    assert len(usage_of(server)) == 100  # the offer that never connected cost nothing


async def test_f22_a_vanished_caller_is_freed_and_billed_to_their_last_sign(tmp_path):
    async with (
        serving(tmp_path, peer_timeout_s=3) as server,
        websockets.connect(pcm_url(server), close_timeout=0) as vanished,
        websockets.connect(pcm_url(server)),
    ):
        gone = json.loads(await vanished.recv())["session_id"]
        vanished.transport.pause_reading()  # so no more pongs
        await eventually(lambda: gone not in server.exchange.slots)

        assert len(server.exchange.slots) == 1  # a caller who is only silent stays
        vanished.transport.abort()

    billed = {usage.id: usage.occupied_ms for usage in usage_of(server)}
    assert billed.pop(gone) < 1000 < billed.popitem()[1]


async def test_f22_so_is_a_vanished_webrtc_peer(tmp_path):
    async with serving(tmp_path, peer_timeout_s=3) as server, over_webrtc(server.url) as caller:
        for protocol in caller.peer.sctp.transport.transport._connection._protocols:
            protocol.transport.sendto = lambda *_: None
        await eventually(lambda: not server.exchange.slots)

    assert usage_of(server)[0].occupied_ms < 2000


async def test_a_task_that_runs_on_after_a_peer_vanishes_is_billed_until_that_is_noticed(tmp_path):
    agent = Agent()

    @agent.tool
    async def opening_hours() -> None:
        """Find out when we are open on a Sunday."""
        await asyncio.sleep(60)

    models = replace(fake_models(), asr=AnyWords())
    async with serving(tmp_path, agent, models, peer_timeout_s=3) as server, over_webrtc(server.url) as caller:
        await caller.say(clip_of(sound_of("When are you open?")))
        assert await caller.until(lambda: caller.got("antiphon.task_changed"))
        await caller.cut()
        connected_ms = (now() - caller.picked_up) * 1000
        await eventually(lambda: not server.exchange.keeper.accounts)

    assert connected_ms + 2500 < usage_of(server)[0].occupied_ms < connected_ms + 20_000


async def test_f19_no_stun_unless_configured_and_a_dead_server_is_not_waited_out(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as dead:
        dead.bind(("127.0.0.1", 0))
        dead.setblocking(False)
        async with serving(tmp_path) as server, over_webrtc(server.url) as caller:
            assert {
                line.split()[7] for line in caller.peer.remoteDescription.sdp.splitlines() if "a=candidate" in line
            } == {"host"}
        webrtc = {"addresses": ["127.0.0.1"], "ice_servers": [{"url": f"stun:127.0.0.1:{dead.getsockname()[1]}"}]}
        async with serving(tmp_path, webrtc=webrtc) as server:
            candidateless = "".join(line for line in (await offer()).splitlines(True) if "candidate" not in line)
            assert (await post(server, candidateless, timeout=4)).status_code == 200
        assert dead.recv(100)[:2] == b"\x00\x01"  # a binding request


async def test_f20_a_tone_in_uneven_pieces_reaches_a_real_peer_whole(tmp_path):
    made = [0]

    async def speak(words, unfinished, speed):
        at = np.arange(made[0], made[0] + 1111 * len(words[0]))
        made[0] = at[-1] + 1
        return Speech((0.3 * np.sin(2 * np.pi * 400 * at / 24_000)).astype("f4"), 24_000, [0.01])

    async with serving(tmp_path, Agent(greeting="a, bbbbbbbb, ccc, ddddddddddd, ee, fffffff.")) as server:
        server.models.voices["english"].speak = speak
        async with over_webrtc(server.url) as caller:
            assert await caller.until(lambda: caller.got("antiphon.reply_ended"))
            await caller.quiet(0.3)

    heard = np.concatenate(caller.heard)
    loud = np.flatnonzero(np.abs(heard) > 0.1)
    assert (loud[-1] - loud[0]) / RATE == pytest.approx(made[0] / 24_000, abs=0.01)
    middle = heard[loud[0] + 800 : loud[-1] - 800]
    assert np.abs(middle[40:] - middle[:-40]).max() < 0.08  # each period repeats the one before


async def test_data_channel_events_have_the_sdks_shapes(tmp_path):
    async with serving(tmp_path, Agent(greeting="Hello there.")) as server, over_webrtc(server.url) as caller:
        await caller.until(lambda: caller.got("antiphon.reply_ended"))
        for message in (
            '{"type": "session.input_audio.mute", "event_id": "e1"}',
            "{",
            '{"type": "dance"}',
            '{"type": "session.close"}',
        ):
            caller.channel.send(message)
        assert await caller.until(lambda: caller.got("session.closed"))

    standard = [
        TypeAdapter(ServerEvent).validate_python(event)
        for _, event in caller.events
        if "antiphon." not in event["type"]
    ]
    assert [event.type.removeprefix("session.") for event in standard] == [
        *("started", "output_transcript.delta", "output_transcript.delta"),
        *("input_audio.muted", "error", "error", "closed"),
    ]
    assert standard[1].delta + standard[2].delta == "Hello there." and standard[3].client_event_id == "e1"


@given(st.integers(0, 65535), st.lists(st.sampled_from(["lose", "swap", "repeat", "pass"]), max_size=40))
def test_f16_after_loss_or_reordering_packets_leave_in_order_and_at_once_again(first, mishaps):
    numbers = [0]
    for number, mishap in enumerate([*mishaps, *["pass"] * (REORDER + 2)], 1):
        numbers += {"lose": [], "repeat": [number, number]}.get(mishap, [number])
        if mishap == "swap" and len(numbers) > 2:
            numbers[-2:] = numbers[:-3:-1]
    buffer = Reorderer()
    packets = [
        RtpPacket(sequence_number=(first + number) % 65536, timestamp=number, payload=b"x") for number in numbers
    ]
    released = [[frame.timestamp for frame in buffer.add(packet)[1]] for packet in packets]

    in_order = [number for some in released for number in some]
    assert in_order == sorted(set(in_order)) and released[-1] == numbers[-1:]


async def test_another_website_cannot_start_a_call(tmp_path):
    async with serving(tmp_path) as server:
        assert "may not start calls" in (await first_event(server, origin="https://other.example"))["message"]
        assert (await first_event(server, origin=server.url))["type"] == "ready"
        for headers in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Host": "rebound.example"}):
            assert (await post(server, "", headers=headers)).status_code == 403
        assert (await post(server, "", headers={"X-Forwarded-For": "203.0.113.9"})).status_code == 401


async def test_once_a_key_exists_it_is_needed_and_never_stored_or_logged(tmp_path, caplog):
    async with serving(tmp_path) as server:
        key = new_key(tmp_path, "acme")
        assert "needs a key" in (await first_event(server))["message"]
        assert "not valid" in (await first_event(server, "?key=guess"))["message"]
        assert (await first_event(server, f"?key={key}"))["type"] == "ready"
        assert (await post(server, "", headers={"Authorization": f"Bearer {key}"})).status_code == 400

    assert [usage.tenant for usage in usage_of(server)] == ["acme"]
    assert key not in caplog.text and not any(key.encode() in path.read_bytes() for path in tmp_path.iterdir())


async def test_on_another_address_a_key_is_needed_from_the_start(tmp_path):
    async with serving(tmp_path, host="0.0.0.0") as server:
        server.url = server.url.replace("0.0.0.0", "127.0.0.1")
        assert "needs a key" in (await first_event(server))["message"]


async def test_a_side_effect_that_outlives_its_caller_is_occupied_time(tmp_path):
    agent = Agent()

    @agent.tool(side_effects=True)
    async def book_table() -> None:
        """Book a table."""
        await asyncio.sleep(3)

    async with serving(tmp_path, agent) as server:
        server.models.talker.calls = {"": [("book_table", {})]}
        async with over_pcm(server.url) as caller:
            await caller.say(clip_of(sound_of("Book a table.")))
            await caller.until(lambda: caller.got("job_status"))

    assert usage_of(server)[0].occupied_ms > 3700
