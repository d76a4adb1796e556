"""Models in other processes: against servers that misbehave on cue, and against real ones."""

import asyncio
import contextlib
import io
import json
import math
import re
import shutil
import threading
from dataclasses import replace

import httpx2
import numpy as np
import pytest
import soundfile
import uvicorn
from aiohttp import web
from faster_whisper.vad import get_vad_model

from antiphon.conversation.audio import FRAME, RATE
from antiphon.conversation.history import Message
from antiphon.models import silero
from antiphon.models.batching import Batched
from antiphon.models.processor import Processor, due_in
from antiphon.models.protocols import Tokens, ToolSpec
from antiphon.models.remote import upstream
from antiphon.models.remote.asr import RemoteASR
from antiphon.models.remote.llm import RemoteLLM
from antiphon.models.remote.tts import RemoteVoice, speech_upstream
from antiphon.models.whisper.ct2_engine import FasterWhisperEngine
from antiphon.models.whisper.recogniser import Whisper
from antiphon.server.call.reply import APOLOGY
from antiphon.server.model_server import create_model_app
from antiphon.server.ports import listen
from antiphon.settings import AsrSettings, LlmEndpoint, SpeechServer
from bench.accuracy import stock_whisper_folder
from bench.recordings import read_clips
from tests import fakes, llama_cpp, test_gemini
from tests.serving import eventually, serving
from tests.test_doors import first_event

HELLO = [Message("user", "Hello.")]
OUT_OF_MEMORY = {"error": {"message": "CUDA out of memory", "type": "InternalServerError", "param": None, "code": 500}}


class Flaky:
    """Answers as vLLM does, or with the named fault."""

    def __init__(self, text):
        self.text, self.fault, self.requests, self.aborted = text, None, [], 0

    async def answer(self, request):
        self.requests.append(body := await request.json() if request.can_read_body else {})
        if self.fault == "restarting":
            request.transport.abort()
        if self.fault == "out of memory" and body:  # its list of models still works
            return web.json_response(OUT_OF_MEMORY, status=500)
        if "voice" in body:
            soundfile.write(wav := io.BytesIO(), np.pad(fakes.tone(0.2, 1), 8000), 8000, format="WAV")
            return web.Response(body=b"not audio" if self.fault else wav.getvalue())
        if not body.get("stream"):
            await asyncio.sleep(60 * (self.fault == "slow"))
            odds = [{"token": text, "logprob": math.log(0.2)} for text in ("?", "<|im_end|>", " and", "...")]
            return web.json_response({"choices": [{"logprobs": {"content": [{"top_logprobs": odds}]}}]})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            await asyncio.sleep(60 * (self.fault == "slow"))
            for delta in ({"role": "assistant", "content": ""}, {"reasoning": "Hmm."}, {"content": self.text}):
                await response.write(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode())
            await asyncio.sleep(60 * (self.fault == "long-winded"))
        except asyncio.CancelledError:
            self.aborted += 1
            raise
        await response.write(f"data: {json.dumps(OUT_OF_MEMORY) if self.fault else '[DONE]'}\n\n".encode())
        return response


@pytest.fixture
async def flaky(monkeypatch):
    monkeypatch.setattr(upstream, "RECHECK_S", 0.05)
    async with contextlib.AsyncExitStack() as stack:

        async def start(text="First."):
            server = Flaky(text)
            runner = web.ServerRunner(web.Server(server.answer, handler_cancellation=True), shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            server.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
            return server

        yield start


async def said(llm, messages=HELLO, most=20):
    return "".join([text async for text in llm.stream(messages, most, Tokens())])


@pytest.mark.parametrize("fault", ["slow", "restarting", "out of memory"])
async def test_a_faulty_server_is_passed_over_for_the_second_until_it_works_again(flaky, fault):
    first, second = await flaky(), await flaky("Second.")
    fallback = {"base_url": second.url, "model": "small"}
    llm = RemoteLLM(LlmEndpoint(base_url=first.url, timeout_s=1, fallback=fallback), "large")
    first.fault = fault

    assert [await said(llm), await said(llm), await llm.upstream.problem()] == ["Second.", "Second.", ""]
    assert sum("stream" in body for body in first.requests) == 1 and second.requests[0]["model"] == "small"
    first.fault = None
    await eventually(lambda: len(llm.upstream.healthy) == 2)
    assert await said(llm) == "First."


@pytest.mark.parametrize("fault", ["slow", "restarting", "out of memory"])
async def test_with_no_second_the_caller_hears_an_apology_and_readiness_tells_the_truth(flaky, tmp_path, fault):
    async def readiness():
        return (await http.get(f"{server.url}/readyz")).json()

    async def answer():
        client.events.clear()
        await client.send(realtimeInput={"text": "Hello there."})
        await client.until("turnComplete")
        return test_gemini.said(client)

    vllm = await flaky()
    llm = RemoteLLM(LlmEndpoint(base_url=vllm.url, timeout_s=1, server="vllm"), "m")
    models = replace(fakes.fake_models(), talker=llm, vital=[llm.upstream])
    async with (
        serving(tmp_path, models=models, tts={"speed": 2}) as server,
        httpx2.AsyncClient() as http,
        test_gemini.started(server, **test_gemini.TRANSCRIBED) as client,
    ):
        vllm.fault = fault
        assert await answer() == APOLOGY and "model server" in (await first_event(server))["message"]
        assert await readiness() == {"status": "models_unavailable", "unavailable": ["talker"]}
        vllm.fault = None
        await eventually(lambda: llm.upstream.healthy)
        assert (await readiness(), await answer()) == ({"status": "ready"}, "First.")


async def test_a_server_starts_before_its_model_server_and_becomes_ready_with_it(flaky, tmp_path):
    (vllm := await flaky()).fault = "restarting"
    llm = RemoteLLM(LlmEndpoint(base_url=vllm.url, server="vllm"), "m")
    async with serving(tmp_path, models=replace(fakes.fake_models(), talker=llm, vital=[llm.upstream])) as server:
        assert (await first_event(server))["type"] == "error"
        vllm.fault = None
        await eventually(lambda: llm.upstream.healthy)
        assert (await first_event(server))["type"] == "ready"


async def test_readiness_notices_a_server_that_goes_while_idle_and_a_stream_that_breaks(flaky):
    vllm = await flaky()
    idle, streaming = (RemoteLLM(LlmEndpoint(base_url=vllm.url), "m") for _ in range(2))
    vllm.fault = "dies mid-reply"
    with pytest.raises(upstream.Unavailable, match="out of memory"):
        await said(streaming)
    assert not streaming.upstream.healthy and not await idle.upstream.problem()
    vllm.fault = "restarting"
    await asyncio.sleep(0.1)
    assert "failed" in await idle.upstream.problem()


async def test_vllm_gets_its_own_fields_and_a_dropped_draft_aborts_its_request(flaky):
    vllm = await flaky()
    hosted = RemoteLLM(LlmEndpoint(base_url=vllm.url), "m")
    await hosted.warm(HELLO)
    assert await hosted.completeness(HELLO) is None and not vllm.requests

    llm = RemoteLLM(LlmEndpoint(base_url=vllm.url, server="vllm", extra_body={"priority": 10}), "m")
    assert await llm.completeness(HELLO) == pytest.approx(0.4)
    assert vllm.requests[0] == {
        **{"model": "m", "messages": [{"role": "user", "content": "Hello"}], "temperature": 0, "priority": 10},
        **{"continue_final_message": True, "add_generation_prompt": False},
        **{"max_tokens": 1, "logprobs": True, "top_logprobs": 20},
    }
    for count, vllm.fault in enumerate(["slow", "long-winded"], 1):
        draft = asyncio.create_task(said(llm))
        await eventually(lambda count=count: len(vllm.requests) > count)
        await asyncio.sleep(0.1)
        draft.cancel()
        await eventually(lambda count=count: vllm.aborted == count)
    assert llm.upstream.healthy


@pytest.mark.parametrize("fault", ["restarting", "sends no audio"])
async def test_a_speech_server_speaks_and_piper_does_when_it_cannot(flaky, fault):
    server, piper = await flaky(), fakes.FakeTTS()
    voice = RemoteVoice(speech_upstream(SpeechServer(base_url=server.url, model="m", voices={"a": "b"})), "b", piper)
    speech = await voice.speak(["Good", "morning"], unfinished=True)
    assert speech.rate == 8000 and len(speech.samples) / 8000 == pytest.approx(2, abs=0.05) and not piper.said
    assert 0.6 < speech.word_ends[0] < speech.word_ends[1] <= len(speech.samples) / 8000

    server.fault = fault
    await voice.speak(["Sorry."])
    assert piper.said == ["Sorry."]


@contextlib.asynccontextmanager
async def shared(asr, **settings):
    listener = listen("127.0.0.1", 0)
    settings = AsrSettings(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1", **settings)
    server = uvicorn.Server(uvicorn.Config(create_model_app(asr, settings), lifespan="off", log_config=None))
    server.capture_signals = contextlib.nullcontext
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield settings
    finally:
        server.should_exit = True
        await running


async def test_the_shared_recogniser_needs_its_key_refuses_bad_input_and_drops_an_abandoned_turn():
    async with shared(asr := fakes.FakeASR(), api_key="right") as settings:
        remote = RemoteASR(settings)
        assert (await remote.transcribe(fakes.sound_of("Good morning."), ["en"])).text == "Good morning."
        assert not await remote.upstream.problem()
        assert "401" in await RemoteASR(AsrSettings(base_url=settings.base_url, api_key="wrong")).upstream.problem()
        for seconds, language in [(31, "en"), (1, "xx")]:
            with pytest.raises(upstream.Refused):
                await remote.transcribe(np.zeros(seconds * RATE, "f4"), [language])

        asr.delay_s = 60
        draft = asyncio.create_task(remote.transcribe(np.zeros(RATE, "f4"), ["en"]))
        await eventually(lambda: len(asr.heard_s) == 2)
        draft.cancel()
        await eventually(lambda: not any("FakeASR" in repr(task) for task in asyncio.all_tasks()))


async def test_a_batch_takes_what_is_waiting_most_urgent_first_and_nothing_that_was_cancelled():
    def work(items):
        batches.append(sorted(items))
        return [1 / item for item in items]

    async def ask(item):
        due_in(item)
        return await batched(item)

    batches, processor, gate = [], Processor(), threading.Event()
    batched, busy = Batched(work, processor, 3), asyncio.create_task(processor.run(gate.wait))
    await asyncio.sleep(0.05)
    dropped, *asked = (asyncio.create_task(ask(item)) for item in (3, 5, 1, 8, 2, 4))
    await asyncio.sleep(0.01)
    dropped.cancel()
    await asyncio.sleep(0.01)
    gate.set()

    assert await asyncio.gather(*asked) == [1 / 5, 1, 1 / 8, 1 / 2, 1 / 4] and batches == [[1, 2, 4], [5, 8]]
    with pytest.raises(ZeroDivisionError):
        await ask(0)
    assert await busy and await ask(2) == 0.5


async def test_batched_calls_are_each_heard_as_they_would_be_alone(speech):
    folder, clips = stock_whisper_folder(), [clip.samples for clip in read_clips(speech / "command")[:3]]
    clips += [read_clips(speech / "non_english")[0].samples, np.zeros(RATE, "f4")]
    engine, sizes = FasterWhisperEngine(folder, "cpu", 2), []
    engine.decode = lambda prompts, decode=engine.decode: sizes.append(len(prompts)) or decode(prompts)
    async with shared(Whisper(engine, folder, Processor(), batch=8), timeout_s=60) as settings:
        remote, languages = RemoteASR(settings), ["en", "de", "es", "fr", "pt"]
        together = await asyncio.gather(*(remote.transcribe(clip, languages) for clip in clips))
        alone = [await remote.transcribe(clip, languages) for clip in clips]

    assert max(sizes) > 1 and [(one.text, one.language) for one in together] == [
        (one.text, one.language) for one in alone
    ]


async def test_the_vad_gives_each_call_of_a_batch_what_the_shipped_model_gives_it_alone(speech):
    async def heard(frames):
        detector = vad.detector()
        return [await detector(frame) for frame in frames]

    def shipped(frames):
        rows = np.hstack([np.pad(frames[:-1, -silero.CONTEXT :], ((1, 0), (0, 0))), frames])
        return get_vad_model().session.run(None, {"input": rows, "h": fresh, "c": fresh})[0]

    vad, fresh = silero.Silero(), np.zeros((1, 1, 128), "f4")
    calls = [clip.samples[: 60 * FRAME].reshape(-1, FRAME) for clip in read_clips(speech / "command")[:3]]

    assert np.allclose(await asyncio.gather(*map(heard, calls)), list(map(shipped, calls)), atol=1e-3)


@pytest.mark.real
@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp is not installed")
async def test_llama_cpp_streams_reuses_a_warmed_prompt_aborts_a_dropped_draft_and_calls_a_tool(tmp_path):
    def counted(name):
        return float(re.search(rf"(?m)^llamacpp:{name} (.*)", httpx2.get(f"{server.url}/metrics").text)[1])

    with llama_cpp.serve(tmp_path) as server:
        llm = RemoteLLM(LlmEndpoint(base_url=f"{server.url}/v1", server="llama.cpp", timeout_s=30), "any")
        system = Message("system", "You answer questions about geography, briefly and correctly. " * 4)
        await llm.warm([system, Message("user", "What is the capital")])
        warmed = counted("prompt_tokens_total")
        assert "Paris" in await said(llm, [system, Message("user", "What is the capital of France?")], 12)
        assert counted("prompt_tokens_total") - warmed < 15 < warmed

        async with contextlib.aclosing(llm.stream([Message("user", "Write a long story.")], 1500, Tokens())) as draft:
            await anext(draft)
        steps = counted("n_decode_total")
        await eventually(lambda: not counted("requests_processing"))
        assert counted("n_decode_total") - steps < 30

        paris, rome = await llm.choose([Message("user", "Say only the word Paris.")], ["Paris", "Rome"])
        assert paris + rome == pytest.approx(1) and paris >= rome
        schema = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}
        shown = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Lima"}}\n</tool_call>'
        lesson = [Message("user", "Lima?"), Message("assistant", shown)] * 3  # so small a model needs showing
        tools = [ToolSpec("get.weather", "Weather.", schema)]
        calls = await llm.call_tools([*lesson, Message("user", "Oslo?")], tools, True, Tokens())
        assert calls[0].name == "get.weather" and calls[0].arguments["city"] in ("Oslo", "Lima")
