"""Every stage hangs, then crashes: it is logged, the caller hears something, and the next turn is answered."""

import asyncio
import gc
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

from antiphon.conversation import events
from antiphon.conversation.audio import FRAME, silence
from antiphon.models.processor import Processor, due_in, each_due_in
from antiphon.models.silero import Silero
from antiphon.server.call.reply import APOLOGY, Reply, record_apology
from antiphon.server.call.session import Session
from antiphon.server.call.turn import Turn
from antiphon.server.call.utterance import Utterance
from antiphon.testing.clips import clip_of
from antiphon.testing.lines import over_pcm, over_webrtc
from bench.doors import over_live
from bench.servers import ROOT, free_port
from tests.fakes import AnyWords, fake_models, sound_of
from tests.serving import eventually, serving

LONGEST_SILENCE_MS = 21_000
ASKED = "Can you find a table?"


class Fault:
    """Makes an async function or generator fail for as long as it is on."""

    def __init__(self, how):
        self.how, self.on, self.struck = how, True, 0

    async def strike(self):
        if self.on:
            self.struck += 1
            if self.how == "hang":
                await asyncio.Future()
            raise RuntimeError("injected")

    def before(self, function):
        async def faulty(*arguments):
            await self.strike()
            return await function(*arguments)

        return faulty

    def within(self, generator, after):
        async def faulty(*arguments):
            for index, piece in enumerate([piece async for piece in generator(*arguments)]):
                if index == after:
                    await self.strike()
                yield piece

        return faulty


@pytest.mark.looptime
@pytest.mark.parametrize("how", ["hang", "crash"])
@pytest.mark.parametrize(
    ("stage", "said", "heard"),
    [
        ("vad", "What is it?", "Here is my answer."),
        ("asr", "What is it?", APOLOGY),
        ("embedder", ASKED, APOLOGY),
        ("router", "Can you find me somewhere with nice cheap food?", APOLOGY),
        ("end of turn", "What is it?", APOLOGY),
        ("first token", "What is it?", APOLOGY),
        ("later token", "What is it?", APOLOGY),
        ("voice", "What is it?", APOLOGY),
        ("reasoner", ASKED, "Sorry, I ran into a problem"),
        ("tool", ASKED, "Sorry"),
    ],
)
async def test_a_stage_that_fails_is_logged_spoken_of_and_recovered_from(call, caplog, how, stage, said, heard):
    models, llm, fault = call.models, call.llm, Fault(how)
    await record_apology(voice := models.voices["english"])
    llm.calls = {"table": [("find_table", {})]}

    @call.agent.tool
    async def find_table(day: str = "") -> str:
        """Find a table."""
        await (fault.strike() if stage == "tool" else asyncio.sleep(0))
        return "One is free."

    if stage == "vad":
        models.vad.detector = lambda detector=models.vad.detector: fault.before(detector())
    elif stage.endswith("token"):
        llm.stream = fault.within(llm.stream, 0 if stage == "first token" else 3)
    elif stage != "tool":
        model, method = {
            "asr": (models.asr, "transcribe"),
            "embedder": (models.embedder, "embed"),
            "router": (llm, "choose"),
            "end of turn": (llm, "completeness"),
            "voice": (voice, "speak"),
            "reasoner": (llm, "call_tools"),
        }[stage]
        setattr(model, method, fault.before(getattr(model, method)))

    ended = await call.says(said, then_s=66 if (stage, how) == ("tool", "hang") else 46 if how == "hang" else 8)

    assert fault.struck and heard in call.replies[-1] and "injected" not in call.spoken
    assert ("TimeoutError" if how == "hang" else "injected") in caplog.text
    sounds = [ended, *call.times(events.Audio)]
    assert max(np.diff(sounds)) < LONGEST_SILENCE_MS

    fault.on = False
    await call.says(ASKED, then_s=8)
    assert call.replies[-1] == "One is free."


async def test_long_work_that_is_overdue_does_not_starve_speech():
    processor, order, held = Processor(), [], threading.Event()

    async def step(name):
        await processor.run(lambda: order.append(name))

    async def plan():
        each_due_in(0.05)
        await asyncio.sleep(0.2)
        await step("plan")

    async def speak():
        await asyncio.sleep(0.1)
        due_in(0)
        await step("speech")

    async def hold():
        due_in(0)
        asyncio.get_running_loop().call_later(0.3, held.set)
        await processor.run(held.wait)

    await asyncio.gather(hold(), plan(), speak())
    assert order == ["speech", "plan"]


async def test_a_crash_in_one_pass_of_the_detector_reaches_every_call_in_it():
    vad = Silero()
    first, second = vad.detector(), vad.detector()
    session, vad._session = vad._session, None
    failures = await asyncio.gather(first(silence(FRAME)), second(silence(FRAME)), return_exceptions=True)
    vad._session = session

    assert [type(failure) for failure in failures] == [AttributeError] * 2 and await first(silence(FRAME)) < 0.1


STUCK = """
import asyncio, pathlib, sys, threading
from antiphon import Agent
from antiphon.models.processor import Processor
from antiphon.server import watchdog
from antiphon.server.serving import Server
from antiphon.settings import Settings
from tests.fakes import fake_models

folder, port, where = pathlib.Path(sys.argv[1]), sys.argv[2], sys.argv[3]
watchdog.STUCK_S, first = 1, not (folder / "antiphon.db").exists()
server = Server(Settings(data_dir=folder, port=port), {"default": Agent()})

async def get_stuck():
    while not server.exchange.models:
        await asyncio.sleep(0.1)
    await asyncio.sleep(0.1)
    if not first:
        print("serving again")
        server.should_exit = True
    elif where == "A model":
        await Processor().run(threading.Event().wait)
    else:
        threading.Event().wait()

async def load():
    load.task = asyncio.create_task(get_stuck())
    return fake_models()

server.start(load)
"""


@pytest.mark.parametrize("where", ["A model", "The event loop"])
def test_native_code_that_never_returns_restarts_the_server_on_its_own_port(tmp_path, where):
    command = [sys.executable, "-c", STUCK, tmp_path, str(free_port()), where]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)

    assert f"{where} has been stuck" in result.stderr and "serving again" in result.stdout


def alive(*kinds):
    gc.collect()
    return sum(type(one) in kinds for one in gc.get_objects())


@pytest.mark.looptime
async def test_f21_a_long_call_keeps_no_turns_sound(call):
    async def after(turns):
        for _ in range(turns):
            await call.says("What is it?", then_s=2.5)
        return alive(Reply, Utterance, Turn), len(asyncio.all_tasks())

    early = await after(3)
    assert await after(20) == early and len(call.replies) == 23


async def test_f21_ended_calls_leave_nothing_behind_however_they_end(tmp_path):
    """The process's resident memory is measured by bench.soak."""

    async def one(door, abrupt):
        async with door(server.url) as caller:
            await caller.say(clip_of(sound_of("What is it?")))
            assert await caller.until(lambda: caller.got("reply"))
            if abrupt:
                await caller.cut()

    async def after_some_calls():
        await asyncio.gather(*(one(door, abrupt) for door in (over_pcm, over_live, over_webrtc) for abrupt in (0, 1)))
        await eventually(lambda: not server.exchange.keeper.accounts and not server.exchange._background)
        await asyncio.sleep(2.5)  # for timers to run out
        return alive(Session), len(asyncio.all_tasks())

    before = alive(Session)
    async with serving(tmp_path, models=replace(fake_models(), asr=AnyWords()), peer_timeout_s=2) as server:
        first = await after_some_calls()
        assert await after_some_calls() == first and first[0] <= before + 1  # the last may be in a loop's variable
