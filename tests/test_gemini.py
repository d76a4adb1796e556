"""Gemini Live over real sockets, with the models stood in for."""

import asyncio
import base64
import contextlib
from datetime import UTC, datetime, timedelta

import httpx2
import pytest
import websockets

from antiphon.server.doors.gemini.schema import json_schema
from bench.doors import GEMINI
from tests.clients import FIND_TABLE, b64, connected, history, pcm, session_of
from tests.serving import eventually, serving
from tests.test_conversation import COUNTING

TRANSCRIBED = {"inputAudioTranscription": {}, "output_audio_transcription": {}}


@contextlib.asynccontextmanager
async def started(server, path=GEMINI, **setup):
    async with connected(server, path) as client:
        await client.send(setup={"model": "models/gemini-live", **setup})
        await client.until("setupComplete")
        yield client


async def say(client, text, rate=16_000):
    data = base64.urlsafe_b64encode(pcm(text, rate)).decode()
    await client.send(realtime_input={"audio": {"data": data, "mime_type": f"audio/pcm;rate={rate}"}})


def said(client):
    return "".join(event["serverContent"]["outputTranscription"]["text"] for event in client.all("outputTranscription"))


async def status(client):
    return (await client.until("turnComplete"))["serverContent"]["interactionStatus"]


async def closed_with(client, **message):
    await client.send(**message)
    with pytest.raises(websockets.ConnectionClosed) as closed:
        await client.until("nothing")
    return closed.value.rcvd.code, closed.value.rcvd.reason


async def table_call(server, client):
    server.models.talker.calls = {"Friday": [("find_table", {"day": "Friday"})]}
    await client.send(realtimeInput={"text": "Find a table for Friday."})
    [call] = (await client.until("toolCall"))["toolCall"]["functionCalls"]
    assert (call["name"], call["args"]) == ("find_table", {"day": "Friday"})
    return call["id"]


def with_tool(behavior):
    return {"tools": [{"function_declarations": [FIND_TABLE | {"behavior": behavior}]}], **TRANSCRIBED}


@pytest.mark.parametrize(
    ("start", "version", "rate"), [("/", "v1", 16_000), ("//", "v1beta", 48_000), ("/", "v1alpha", 8000)]
)
async def test_a_spoken_turn_on_any_version_at_any_rate(tmp_path, start, version, rate):
    path = start + GEMINI[1:].replace("v1beta", version)
    async with serving(tmp_path) as server, started(server, path, **TRANSCRIBED) as client:
        await say(client, "Open?", rate)
        assert await status(client) == "IDLE"

    assert [kind for kind in dict.fromkeys(client.kinds) if kind != "interimInputTranscription"] == [
        *("setupComplete", "voiceActivity", "inputTranscription", "modelTurn", "outputTranscription"),
        *("generationComplete", "turnComplete"),
    ]
    assert said(client) == "Here is my answer." and client.events[-1]["usageMetadata"]["responseTokenCount"] == 4
    assert server.models.asr.heard_s[-1] == pytest.approx(0.24, abs=0.02)


@pytest.mark.parametrize(("handling", "ending"), [(None, "interrupted"), ("NO_INTERRUPTION", "generationComplete")])
async def test_speech_interrupts_unless_the_client_says_otherwise(tmp_path, handling, ending):
    async with (
        serving(tmp_path) as server,
        started(server, realtimeInputConfig={"activityHandling": handling}) as client,
    ):
        server.models.talker.replies = {"Count": "one two three four five six seven eight."}
        await say(client, "Count to eight.")
        await client.until("modelTurn")
        await say(client, "Stop.")
        await status(client)

        assert client.kinds[-2] == ending


async def test_manual_activity_bounds_the_turn_and_an_empty_one_still_completes(tmp_path):
    manual = {"automatic_activity_detection": {"disabled": True}}
    async with serving(tmp_path) as server, started(server, realtimeInputConfig=manual) as client:
        await say(client, "Outside.")
        await client.send(realtimeInput={"activityStart": {}})
        await say(client, "Inside.")
        await client.send(realtimeInput={"activityEnd": {}})
        assert await status(client) == "IDLE"
        assert history(server) == [("user", "Inside."), ("assistant", "Here is my answer.")]

        await client.send(realtimeInput={"activityStart": {}})
        await client.send(realtimeInput={"activityEnd": {}})
        assert await status(client) == "IDLE"


async def test_initial_history_gets_no_reply_and_text_comes_back_as_text(tmp_path):
    setup = {
        "historyConfig": {"initialHistoryInClientContent": True},
        "systemInstruction": {"parts": [{"text": "Hush."}]},
    }
    setup["generationConfig"] = {"responseModalities": ["TEXT"], "thinkingConfig": {"thinking_level": "high"}}
    async with serving(tmp_path) as server, started(server, **setup) as client:
        for text in ("I am Ada.", "Who am I?"):
            await client.send(
                client_content={"turns": [{"role": "user", "parts": [{"text": text}]}], "turnComplete": True}
            )
        await status(client)
        assert session_of(server).desk.reasoner.depth == "high"

    [[system, user]] = server.models.talker.prompts
    assert system.text.startswith("Hush.") and user.text == "I am Ada. Who am I?"
    parts = [event["serverContent"]["modelTurn"]["parts"][0] for event in client.all("modelTurn")]
    assert "".join(part["text"] for part in parts) == "Here is my answer."


@pytest.mark.parametrize(("scheduling", "cut", "told"), [("INTERRUPT", 1, 1), ("WHEN_IDLE", 0, 1), ("SILENT", 0, 0)])
async def test_a_non_blocking_result_is_scheduled_as_the_client_says(tmp_path, scheduling, cut, told):
    async with serving(tmp_path) as server, started(server, **with_tool("NON_BLOCKING")) as client:
        server.models.talker.replies = {"Count": COUNTING[:28], "that result": "It is nine."}
        call_id = await table_call(server, client)
        await client.send(clientContent={"turns": [{"parts": [{"text": "Count."}]}], "turnComplete": True})
        while "one" not in said(client):
            await client.until("outputTranscription")
        client.events.clear()
        response = {"id": call_id, "response": {"table": "nine"}, "scheduling": scheduling}
        await client.send(toolResponse={"functionResponses": [response]})
        while await status(client) != "IDLE":
            pass

        assert (len(client.all("interrupted")), said(client).count("It is nine.")) == (cut, told)
        assert any("nine" in text for role, text in history(server) if role == "note")


async def test_a_blocking_call_holds_the_next_reply(tmp_path):
    async with serving(tmp_path) as server, started(server, **with_tool("BLOCKING")) as client:
        server.models.talker.replies = {"that result": "Nine.", "meanwhile": "Outside."}
        call_id = await table_call(server, client)
        await client.send(realtimeInput={"text": "Where do I park?"})
        await eventually(lambda: session_of(server).desk._held)
        await client.send(toolResponse={"functionResponses": [{"id": call_id, "response": {"table": 9}}]})
        while await status(client) != "IDLE":
            pass

        assert said(client).endswith("Nine.Outside.")


async def test_will_continue_keeps_the_task_running_and_never_mind_withdraws_it(tmp_path):
    async with serving(tmp_path) as server, started(server, **with_tool("NON_BLOCKING")) as client:
        server.models.talker.replies = {"that result": "Half done."}
        call_id = await table_call(server, client)
        await client.send(
            toolResponse={"functionResponses": [{"id": call_id, "response": {"n": 1}, "willContinue": True}]}
        )
        while "Half done." not in said(client):
            assert await status(client) == "IN_PROGRESS"
        await client.send(realtimeInput={"text": "Never mind."})

        assert (await client.until("toolCallCancellation"))["toolCallCancellation"] == {"ids": [call_id]}


def test_geminis_schema_form_loses_nothing():
    assert json_schema(
        {
            "type": "OBJECT",
            "required": ["max_items"],
            "properties": {
                "max_items": {"type": "ARRAY", "max_items": "3", "items": {"ref": "#/defs/Guest"}},
                "size": {"type": "INTEGER", "enum": ["1", "2"], "nullable": True},
                "extra": {"any_of": [{"type": "STRING", "minLength": 1}], "default": {"type": "KEPT"}},
            },
            "defs": {"Guest": {"type": "OBJECT", "additional_properties": True}},
        }
    ) == {
        "type": "object",
        "required": ["max_items"],
        "properties": {
            "max_items": {"type": "array", "maxItems": 3, "items": {"$ref": "#/$defs/Guest"}},
            "size": {"anyOf": [{"type": "integer", "enum": [1, 2]}, {"type": "null"}]},
            "extra": {"anyOf": [{"type": "string", "minLength": 1}], "default": {"type": "KEPT"}},
        },
        "$defs": {"Guest": {"type": "object", "additionalProperties": True}},
    }


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"setup": {}}, "after setup"),
        ({"dance": {}}, "dance: unknown field"),
        ({"realtimeInput": {"audio": {"data": "AAAA", "mimeType": "audio/pcm;rate=96000"}}}, "8000 to 48000"),
        ({"realtimeInput": {"audio": {"data": "!"}}}, "base64"),
        ({"realtimeInput": {"activityStart": {}}}, "automatic detection"),
        ({"realtimeInput": {"video": {"data": "AAAA", "mimeType": "image/jpeg"}}}, "can see"),
        ({"toolResponse": {"functionResponses": [{"id": "x"}]}}, "No function call"),
    ],
)
async def test_a_mistake_closes_the_socket_with_its_cause(tmp_path, message, cause):
    async with serving(tmp_path) as server, started(server) as client:
        code, reason = await closed_with(client, **message)

    assert code == 1007 and cause in reason


async def test_a_hosted_tool_is_refused_before_setup_completes(tmp_path):
    async with serving(tmp_path) as server, connected(server, GEMINI) as client:
        assert "googleSearch" in (await closed_with(client, setup={"tools": [{"googleSearch": {}}]}))[1]


async def test_only_recent_video_frames_are_kept(tmp_path):
    async with serving(tmp_path, reasoner={"vision": True}) as server, started(server) as client:
        for number in range(30):
            await client.send(realtimeInput={"video": {"data": b64(bytes([number])), "mimeType": "image/jpeg"}})
        await client.send(realtimeInput={"text": "What am I holding?"})
        await eventually(lambda: server.models.reasoner.prompts)

    pictures = server.models.reasoner.prompts[0][-1].pictures
    assert len(pictures) <= 3 and pictures[-1] == f"data:image/jpeg;base64,{b64(bytes([29]))}"


@pytest.mark.parametrize(("mask", "speaks"), [("", True), ("systemInstruction.parts", False)])
async def test_a_token_fixes_its_settings_serves_once_and_ends_with_a_warning(tmp_path, mask, speaks):
    request = {"bidiGenerateContentSetup": {"systemInstruction": {"parts": [{"text": "Fixed."}]}}, "fieldMask": mask}
    mine = {"systemInstruction": "Mine.", "generationConfig": {"responseModalities": ["TEXT"]}}
    async with serving(tmp_path) as server, httpx2.AsyncClient() as http:
        request["expireTime"] = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
        token = (await http.post(f"{server.url}/v1alpha/auth_tokens", json=request)).json()["name"]
        path = f"{GEMINI}Constrained?access_token={token}"
        async with started(server, path, **mine) as client, connected(server, path) as second:
            assert (session_of(server).instructions, session_of(server).options.speaks) == ("Fixed.", speaks)
            await second.socket.wait_closed()
            assert "used up" in second.socket.close_reason

            await client.until("goAway")
            await asyncio.wait_for(client.socket.wait_closed(), 10)


@pytest.mark.parametrize(("mask", "status"), [("tools.0,generationConfig.top_k", 200), ("systemInstructions", 400)])
async def test_a_token_is_refused_if_its_mask_would_lock_nothing(tmp_path, mask, status):
    async with serving(tmp_path) as server, httpx2.AsyncClient() as http:
        assert (await http.post(f"{server.url}/v1alpha/auth_tokens", json={"fieldMask": mask})).status_code == status


async def test_a_shutdown_is_announced(tmp_path):
    async with serving(tmp_path, shutdown_notice_s=1) as server, started(server) as client:
        server.should_exit = True

        assert await client.until("goAway") == {"goAway": {"timeLeft": "1s"}}
