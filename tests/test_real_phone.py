"""Telephone calls with the real models."""

import asyncio
import shutil
from pathlib import Path

import numpy as np
import pytest

from antiphon.conversation import events
from antiphon.conversation.audio import RATE
from antiphon.server.agent_file import load_agent
from antiphon.testing.clips import VOICES, spoken
from bench import peers
from bench.recordings import read_clips
from bench.telephone import over_sip
from tests.phones import phone_server


@pytest.mark.skipif(not shutil.which("baresip"), reason="baresip is not installed")
async def test_a_recorded_caller_on_a_softphone_hears_the_reply(tmp_path, models, speech):
    clip = read_clips(speech / "assistant_query")[0]
    async with phone_server(tmp_path, models=models) as server:
        sound = await peers.baresip(tmp_path, server.sip_port, np.pad(clip.samples, (RATE, 7 * RATE)))
        said = {word.text.strip(" .,").lower() for word in server.all(events.WordSpoken)}
        turn = " ".join(event.text for event in server.all(events.Transcript))
    assert len(set(turn.lower().split()) & set(clip.text.lower().split())) >= len(clip.text.split()) / 2
    recorded = (await models.asr.transcribe(sound, ["en"])).text
    assert len(said & {word.strip(".,").lower() for word in recorded.split()}) >= max(2, len(said) / 2), recorded


async def test_the_receptionist_takes_a_spoken_code_and_keeps_it_secret(tmp_path, models):
    agent = load_agent(Path(__file__).parents[1] / "examples/receptionist.py")
    agent.greeting = None
    question, code = (spoken(text, VOICES[3]) for text in ("Has my parcel arrived?", "Seven three zero five."))
    async with phone_server(tmp_path, agent, models=models) as server, over_sip(server.sip_port) as caller:
        await caller.say(question)
        assert await caller.until(lambda: "collection code" in str(server.replies()), 30), server.replies()
        await asyncio.sleep(0.3)
        await caller.say(code)
        assert await caller.until(lambda: "tomorrow morning" in str(server.replies()), 30), server.replies()
        assert len(server.all(events.Transcript)) == 1
