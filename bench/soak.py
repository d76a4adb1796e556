"""An hour with the real models: one call that lasts throughout, beside short ones through every door."""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path

import httpx2
import numpy as np
import typer

from antiphon.server.call.reply import APOLOGY
from antiphon.testing.caller import Caller, now
from antiphon.testing.clips import VOICES, Clip, spoken
from antiphon.testing.lines import Line, over_pcm
from bench import servers
from bench.doors import DOORS
from bench.recordings import read_clips
from bench.telephone import over_sip

ANSWER_S, LONG_CALL_TURN_S = 45, 40
VANISHED_S = 12  # for the server to notice


@dataclass
class Soak:
    clips: Sequence[Clip]
    until: float
    counts: Counter[str] = field(default_factory=Counter)
    calls: list[tuple[float, float, str]] = field(default_factory=list)  # by the client's clock: start, length, kind
    chance: random.Random = field(default_factory=lambda: random.Random(0))

    async def turn(self, caller: Caller, clip: Clip) -> None:
        said = await caller.say(clip)
        self.counts["turns"] += 1
        if not await caller.sound_after(said.end + 0.3, ANSWER_S):
            self.counts["unanswered"] += 1
            print("unanswered:", clip.name, repr(caller.text("transcript", said.began)), flush=True)
        self.counts["apologies"] += APOLOGY[:20] in caller.text("reply", said.began)

    async def long_call(self, url: str) -> None:
        async with over_pcm(url) as caller:
            began = time.time() - (now() - caller.picked_up)
            while now() < self.until:
                await asyncio.gather(self.turn(caller, self.chance.choice(self.clips)), asyncio.sleep(LONG_CALL_TURN_S))
                await caller.quiet(1.5)
                caller.heard.clear()
            self.calls.append((began, time.time() - began, "the long call"))

    async def short_calls(self, doors: dict[str, Callable[[], Line]], slow_request: Clip) -> None:
        for name, door in itertools.takewhile(lambda _: now() < self.until, itertools.cycle(doors.items())):
            await asyncio.sleep(2)
            async with door() as caller:
                began = time.time() - (now() - caller.picked_up)
                for act in self.chance.choices(["questions", "barge-ins", "slow tools"], k=self.chance.randint(1, 3)):
                    await self.turn(caller, slow_request if act == "slow tools" else self.chance.choice(self.clips))
                    if act == "barge-ins":
                        await self.turn(caller, self.chance.choice(self.clips))
                    await caller.quiet(1.5)
                    self.counts[act] += 1
                abrupt = name != "sip" and self.chance.random() < 0.4
                self.calls.append((began, time.time() - began, f"{name}, dropped" if abrupt else name))
                if abrupt:
                    self.counts["drops"] += 1
                    await caller.cut()


async def sample(server: servers.Running, into: list[tuple[float, int, int]]) -> None:
    while True:
        into.append((server.resident_gb, server.process.num_threads(), server.process.num_fds()))
        await asyncio.sleep(5)


async def run(server: servers.Running, sip_port: int, clips: Sequence[Clip], minutes: float) -> None:
    slow_request, samples = spoken("Search the archive for invoices.", VOICES[3]), []
    doors = {name: partial(door, server.url) for name, door in DOORS.items()} | {"sip": partial(over_sip, sip_port)}
    soak, sampling = Soak(clips, now() + minutes * 60), asyncio.create_task(sample(server, samples))
    await asyncio.gather(soak.long_call(server.url), soak.short_calls(doors, slow_request))
    await asyncio.sleep(VANISHED_S)
    sampling.cancel()
    print(len(soak.calls), "calls;", dict(soak.counts), "; still the same process:", server.process.is_running())
    for name, values in zip(("GB", "threads", "descriptors"), np.array(samples).T, strict=True):
        sixths = [round(float(np.median(part)), 2) for part in np.array_split(values, 6)]
        print(
            f"{name}: {values[0]:.3g} at the start, {sixths} by sixths, {values[-1]:.3g} after, {values.max():.3g} most"
        )
    ledger = httpx2.get(f"{server.url}/v1/usage").raise_for_status().json()
    print(len(ledger), "in the ledger, of which still open:", sum(row["in_progress"] for row in ledger))
    differences: dict[str, list[int]] = {}
    for began, length_s, kind in soak.calls:
        row = min(ledger, key=lambda row: abs(datetime.fromisoformat(row["started_at"]).timestamp() - began))
        differences.setdefault(kind, []).append(round(row["occupied_ms"] - length_s * 1000))
    for kind, found in sorted(differences.items()):
        print(f"billed minus the client's clock, {kind}: {min(found)} to {max(found)} ms over {len(found)}")


def main(folder: Path, minutes: float = 60) -> None:
    port = servers.free_port()
    with servers.antiphon("bench/busy_agent.py", "--sip-port", str(port)) as server:
        asyncio.run(run(server, port, read_clips(folder), minutes))


if __name__ == "__main__":
    typer.run(main)
