"""Unmodified vendor SDKs and the frameworks built on them, against a real server with real models."""

import asyncio
import contextlib
import json
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
import soxr
from agents import function_tool, set_tracing_disabled
from agents.realtime import RealtimeAgent, RealtimeRunner
from google import genai
from openai import AsyncOpenAI
from pipecat.frames.frames import LLMContextFrame, TTSAudioRawFrame, TTSTextFrame
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.tests.utils import SleepFrame, run_test

from antiphon.conversation.audio import RATE, silence, to_pcm16
from antiphon.server.certificate import make_certificate
from antiphon.testing.caller import Caller
from antiphon.testing.clips import VOICES, spoken
from antiphon.testing.lines import running
from bench.browser import browser_page
from tests.clients import b64, check_live, check_realtime
from tests.serving import eventually, serving

WEATHER = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
FORECAST = '{"sky": "thunder"}'
set_tracing_disabled(True)


class Heard:
    def __init__(self):
        self.text, self.calls, self.interruptions = "", [], 0


async def converse(send_audio, listen, heard, answer_call):
    """A question, a barge-in, then a slow tool with a follow-up answered meanwhile."""
    caller = Caller()

    async def microphone():
        while True:
            await send_audio(await caller.capture())

    async def say(text, then_hear):
        await caller.say(spoken(text, VOICES[3]))
        heard.text = ""
        assert await caller.until(lambda: then_hear(heard.text), 30), (text, heard.text)

    async with running(microphone(), listen()):
        await say("Tell me about the history of Rome.", lambda text: len(text.split()) > 4)
        await say("Sorry, what is the capital of France?", lambda text: "Paris" in text)
        await say("What is the weather in London?", lambda text: heard.calls)
        await say("What is the capital of Spain?", lambda text: "Madrid" in text)
        [(call_id, arguments)] = heard.calls
        assert arguments == {"city": "London"} and "thunder" not in heard.text
        await answer_call(call_id)
        assert await caller.until(lambda: "thunder" in heard.text, 30), heard.text


def at_24_khz(samples):
    return to_pcm16(soxr.resample(samples, RATE, 24_000))


@contextlib.asynccontextmanager
async def serving_tls(tmp_path, **options):
    certificate, key = make_certificate(tmp_path, [])
    async with serving(tmp_path, tls_cert=certificate, tls_key=key, **options) as server:
        trust = ssl.create_default_context(cafile=certificate)
        server.http_options = {"base_url": server.url, "async_client_args": {"ssl": trust, "verify": trust}}
        yield server


async def test_the_openai_sdk_on_gpt_live(tmp_path, models):
    heard, events = Heard(), []
    async with (
        serving(tmp_path, models=models) as server,
        AsyncOpenAI(base_url=f"{server.url}/v1", api_key="any").live.connect() as live,
    ):

        async def listen():
            async for event in live:
                events.append(event.to_dict())
                if event.type == "session.output_transcript.delta":
                    heard.text += event.delta
                elif event.type == "response.event" and event.event["type"] == "response.output_item.done":
                    item = event.event["item"]
                    heard.calls += [(item["call_id"], json.loads(item["arguments"]))] if "call_id" in item else []

        async def answer(call_id):
            await live.response.item.create(
                item={"type": "function_call_output", "call_id": call_id, "output": FORECAST}
            )
            await live.response.create()

        delegation = {"type": "responses", "responses": {"model": "any", "tools": [{"type": "function", **WEATHER}]}}
        await live.session.start(session={"model": "gpt-live-1.2", "delegation": delegation})
        await converse(
            lambda audio: live.session.input_audio.append(audio=b64(at_24_khz(audio))), listen, heard, answer
        )
        await live.session.close()
        await listen()

    for event in events:
        check_live(event)
    assert events[-1]["type"] == "session.closed" and "error" not in {event["type"] for event in events}


async def test_the_openai_sdk_on_realtime(tmp_path, models):
    heard, events = Heard(), []
    async with serving(tmp_path, models=models) as server:
        async with AsyncOpenAI(base_url=f"{server.url}/v1", api_key="any").realtime.connect(model="any") as realtime:

            async def listen():
                async for event in realtime:
                    events.append(event.to_dict())
                    if event.type == "response.output_audio_transcript.delta":
                        heard.text += event.delta
                    elif event.type == "response.function_call_arguments.done":
                        heard.calls.append((event.call_id, json.loads(event.arguments)))
                    elif event.type == "response.done":
                        heard.interruptions += event.response.status == "cancelled"

            async def answer(call_id):
                item = {"type": "function_call_output", "call_id": call_id, "output": FORECAST}
                await realtime.conversation.item.create(item=item)
                await realtime.response.create()

            await realtime.session.update(session={"type": "realtime", "tools": [{"type": "function", **WEATHER}]})
            await converse(
                lambda audio: realtime.input_audio_buffer.append(audio=b64(at_24_khz(audio))), listen, heard, answer
            )
        await eventually(lambda: not server.exchange.slots)

    for event in events:
        check_realtime(event)
    assert heard.interruptions and "error" not in {event["type"] for event in events}


async def test_the_google_sdk_on_gemini_live(tmp_path, models):
    heard = Heard()
    config = {"output_audio_transcription": {}, "tools": [{"function_declarations": [WEATHER]}]}
    async with serving_tls(tmp_path, models=models) as server:
        client = genai.Client(api_key="any", http_options=server.http_options)
        async with client.aio.live.connect(model="gemini-live", config=config) as session:

            async def listen():
                while True:
                    async for message in session.receive():
                        if content := message.server_content:
                            heard.text += content.output_transcription.text if content.output_transcription else ""
                            heard.interruptions += bool(content.interrupted)
                        elif message.tool_call:
                            heard.calls += [(call.id, call.args) for call in message.tool_call.function_calls]

            def send(audio):
                return session.send_realtime_input(audio={"data": to_pcm16(audio), "mime_type": "audio/pcm;rate=16000"})

            def answer(call_id):
                response = {"id": call_id, "name": "get_weather", "response": json.loads(FORECAST)}
                return session.send_tool_response(function_responses=response)

            await converse(send, listen, heard, answer)
        await eventually(lambda: not server.exchange.slots)

    assert heard.interruptions


async def test_the_openai_agents_sdk_runs_a_tool_from_speech(tmp_path, models):
    cities = []

    @function_tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return FORECAST

    runner = RealtimeRunner(RealtimeAgent("Forecaster", instructions="Be brief.", tools=[get_weather]))
    async with serving(tmp_path, models=models) as server:
        config = {"url": f"ws{server.url[4:]}/v1/realtime?model=any", "api_key": "any"}
        async with await runner.run(model_config=config) as session, asyncio.timeout(60):
            await session.send_audio(at_24_khz(spoken("What is the weather in London?", VOICES[3]).samples))
            async for event in session:
                assert event.type != "error", event
                if event.type == "history_updated" and "thunder" in str(event.history[-1:]):
                    break

    assert cities == ["London"]


async def test_pipecats_realtime_service_gets_a_spoken_answer(tmp_path, models):
    context = LLMContext([{"role": "user", "content": "What is the capital of France? Answer in one word."}])
    async with serving(tmp_path, models=models) as server:
        service = OpenAIRealtimeLLMService(api_key="any", base_url=f"ws{server.url[4:]}/v1/realtime")
        down, up = await run_test(service, frames_to_send=[LLMContextFrame(context), SleepFrame(8)], start_timeout=10)

    assert "Paris" in "".join(frame.text for frame in down if isinstance(frame, TTSTextFrame))
    assert any(isinstance(frame, TTSAudioRawFrame) for frame in down)
    assert not [frame for frame in up if "Error" in type(frame).__name__]


@pytest.mark.skipif(not (shutil.which("npm") and shutil.which("chromium")), reason="needs npm and chromium")
async def test_the_javascript_sdks_from_another_sites_page_with_short_lived_keys(tmp_path, models):
    folder = shutil.copytree(Path(__file__).with_name("browser_sdks"), tmp_path / "site")
    for command in (["install", "--no-audit", "--no-fund"], ["run", "bundle"]):
        subprocess.run(["npm", *command], cwd=folder, check=True)
    async with serving_tls(tmp_path, models=models) as server, serving(tmp_path / "other") as other_site:
        google = genai.Client(api_key="any", http_options=server.http_options | {"api_version": "v1alpha"})
        token = (await google.aio.auth_tokens.create(config={"uses": 1})).name
        async with browser_page(f"{other_site.url}/healthz", silence(RATE)) as page:
            secret = (await (await page.request.post(f"{server.url}/v1/realtime/client_secrets")).json())["value"]
            await page.add_script_tag(path=folder / "bundle.js")
            for function, key in [("askOpenAI", secret), ("askOverWebRTC", secret), ("askGemini", token)]:
                given = {"url": server.url, "key": key, "question": "What is the capital of France?"}
                assert "Paris" in await asyncio.wait_for(page.evaluate(f"(given) => {function}(given)", given), 30)
