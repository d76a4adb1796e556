"""A long session and a follow-up during slow thought, as public voice benchmarks run them, through each door."""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from antiphon.testing.caller import now
from antiphon.testing.clips import VOICES, Clip, clip_of, spoken
from bench import servers
from bench.doors import DOORS, VENDORS
from bench.race import take_turn

AGENT = "from antiphon import Agent\nagent = Agent('Reply in at most eight words. Remember what you are asked to.')"
PLANT = "The project codename is silver harbor.| Please keep that in mind and confirm briefly."
RECALL = "Which project codename did I give you at the start?"
HARD = "Think carefully about whether we should charge our customers by the minute or by the call."
JOIN_S = 0.4


def two_voices() -> Clip:
    first, second = spoken("We are checking the line between our offices."), spoken("Can you hear us both?", VOICES[3])
    gap = np.zeros(round(JOIN_S * 16_000) - 3200, np.float32)  # each clip has 0.1 s of silence at either end
    return clip_of(np.concatenate([first.samples, gap, second.samples]))


async def long_session(server: servers.Running, door: str, turns: int) -> None:
    clips = [spoken(PLANT, VOICES[3]), *[two_voices()] * (turns - 2), spoken(RECALL, VOICES[3])]
    async with DOORS[door](server.url) as caller:
        began, cpu_s = now(), server.loop_cpu_s
        results = [await take_turn(caller, clip, hear_out=True) for clip in clips]
        share = (server.loop_cpu_s - cpu_s) / (now() - began)
    waits = [result.wait_ms or np.inf for result in results]
    print(
        f"{door}: {turns} turns, p50 {np.median(waits):.0f} ms, p95 {np.percentile(waits, 95):.0f}, "
        f"first five {np.mean(waits[:5]):.0f}, last five {np.mean(waits[-5:]):.0f}, "
        f"{sum(result.cut_in for result in results)} cut-ins, event loop {share:.1%} of a core, "
        f"recall: {results[-1].reply!r}",
        flush=True,
    )


async def probe(url: str, door: str) -> None:
    """The sound that is timed must follow the follow-up's own transcript, so an update cannot pass for it."""
    question, follow_up = spoken(HARD, VOICES[3]), spoken("How long will that take?", VOICES[3])
    async with DOORS[door](url, thinks=True) if door in VENDORS else DOORS[door](url) as caller:
        await caller.say(question)
        dispatch = "session.delegation.created" if door == "live" else "job_status"
        assert await caller.until(lambda: caller.got(dispatch)), "nothing was dispatched"
        await asyncio.sleep(0.2)
        said = await caller.say(follow_up)
        assert await caller.until(lambda: caller.got("transcript", said.end)), "the follow-up was not heard"
        heard = caller.got("transcript", said.end)[0]["at"]
        sound = await caller.sound_after(heard) or np.inf
        await caller.until(lambda: caller.got("face", heard))
    print(
        f"{door}: follow-up answered {(sound - said.end) * 1000:.0f} ms after its end, "
        f"{(sound - said.began) * 1000:.0f} ms after its start: {caller.text('reply', heard)!r}",
        flush=True,
    )


def main(
    doors: Annotated[str, typer.Option(help="Comma-separated.")] = "pcm,live,realtime,gemini",
    turns: Annotated[int, typer.Option(min=5)] = 40,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (agent := Path(folder, "agent.py")).write_text(AGENT)
        for door in doors.split(","):
            with servers.antiphon(str(agent)) as server:  # a new one, so that no door finds another's turns cached
                asyncio.run(long_session(server, door, turns))
                asyncio.run(probe(server.url, door))


if __name__ == "__main__":
    typer.run(main)
