"""One call of 200 turns: whether the wait and the cost stay level, and what the agent still knows at its end."""

import asyncio
import itertools
import json
import re
import tempfile
from dataclasses import asdict
from pathlib import Path

import httpx2
import numpy as np
import typer
from matplotlib.figure import Figure

from antiphon.testing.caller import now
from antiphon.testing.clips import VOICES, spoken
from antiphon.testing.lines import over_pcm
from bench import servers
from bench.race import Result, take_turn
from bench.sessions import AGENT, PLANT, RECALL

# What is said, what is asked at the end, and what the answer must hold.
FACTS = [
    ("My dog is called Biscuit.", "What is my dog called?", "biscuit"),
    ("Our budget for the trip is nine hundred dollars.", "What is our budget for the trip?", "900|nine hundred"),
    ("We decided to paint the kitchen yellow.", "Which colour did we choose for the kitchen?", "yellow"),
    ("My sister lives in Denver.", "Where does my sister live?", "denver"),
    ("The dentist appointment is on Thursday.", "When do I see the dentist?", "thursday"),
    ("I parked the car on level seven.", "Where did I leave my car?", "seven|7"),
    ("Our new manager is Patricia.", "Who is our new manager?", "patricia"),
    ("I am allergic to walnuts.", "Which food must I avoid?", "walnut"),
    ("The hotel room number is forty two.", "Which hotel room are we in?", "42|forty.two"),
    ("My son is learning the trumpet.", "Which instrument does my son play?", "trumpet"),
]
# The same five are timed at the start, at turn 40 and at the end, each time about other countries.
COUNTRIES = """
    France Italy Spain Japan Germany Egypt Canada Russia China Ireland Norway Sweden Portugal Poland Kenya
    Finland Denmark Thailand England Austria Belgium Cuba Peru Iceland Argentina
""".split()
CAPITALS = [f"What is the capital of {country}?" for country in COUNTRIES]
ANIMALS = "horse rabbit tiger dolphin penguin monkey camel squirrel spider chicken whale lion".split()
CHATTER = [
    *(f"What does a {animal} eat?" for animal in ANIMALS),
    *(f"How long does a {animal} live?" for animal in ANIMALS),
    *(f"I saw a {animal} on television last night." for animal in ANIMALS),
    *(f"Which language is spoken in {country}?" for country in COUNTRIES),
    *(f"A friend of mine once worked in {country}." for country in COUNTRIES),
    *(f"Name a river in {country}." for country in COUNTRIES),
    *(f"Which money is used in {country}?" for country in COUNTRIES),
    *(f"What is {number} plus {number + 3}?" for number in range(2, 40)),
]


def script(turns: int) -> list[str]:
    chatter = itertools.cycle(np.random.default_rng(1).permutation(CHATTER))
    lines = [str(next(chatter)) for _ in range(turns)]
    for index, (fact, _, _) in enumerate(FACTS):
        lines[8 + index * (turns - 32) // len(FACTS)] = fact
    lines[:6], lines[34:40], lines[-5:] = [PLANT, *CAPITALS[:5]], [*CAPITALS[5:10], RECALL], CAPITALS[10:15]
    lines[-15:-5] = [question for _, question, _ in FACTS]
    return lines


async def converse(server: servers.Running, lines: list[str]) -> list[tuple[Result, float, float]]:
    """Each turn's result, its occupied seconds, and the resident gigabytes after it."""
    clips, turns = [spoken(line, VOICES[3]) for line in lines], []
    async with over_pcm(server.url) as caller:
        for clip in clips:
            began = now()
            turns.append((await take_turn(caller, clip, hear_out=True), now() - began, server.resident_gb))
            caller.heard.clear()
    return turns


def plot(waits: list[float], costs: list[float], path: Path) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, values, label in zip(figure.subplots(1, 2), (waits, costs), ("wait (ms)", "cost (cents)"), strict=True):
        axes.plot(range(1, len(values) + 1), values, ".", markersize=4, label="each turn")
        axes.plot(range(10, len(values) + 1), np.convolve(values, np.ones(10) / 10, "valid"), label="mean of ten")
        axes.set(xlabel="turn", ylabel=label, ylim=(0, None))
    axes.legend()
    figure.savefig(path, dpi=110)


def main(turns: int = 200, out: Path = Path("bench/out/long_call")) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (agent := Path(folder, "agent.py")).write_text(AGENT)
        with servers.antiphon(str(agent)) as server:
            results, seconds, memory = zip(*asyncio.run(converse(server, script(turns))), strict=True)
            [call] = httpx2.get(f"{server.url}/v1/usage").json()
            # The machine's own speed drifts over half an hour, so the first five are timed again in a new call.
            anew = asyncio.run(converse(server, [PLANT, *CAPITALS[15:20]]))[1:]
    waits = [result.wait_ms or np.inf for result in results]
    first = np.mean(waits[1:6])
    for name, five in [("turns 35 to 39", waits[34:39]), ("the last five", waits[-5:])]:
        print(f"{name}: {np.mean(five):.0f} ms, {np.mean(five) / first:.2f} of turns 2 to 6 ({first:.0f} ms)")
    print(f"turns 2 to 6 of a new call just after: {np.mean([turn.wait_ms or np.inf for turn, _, _ in anew]):.0f} ms")
    print("p50 by quarter:", *(f"{np.median(part):.0f}" for part in np.array_split(waits, 4)))
    print(f"p95 {np.percentile(waits, 95):.0f} ms, longest {max(waits):.0f}; {sum(r.cut_in for r in results)} cut-ins")
    print("resident GB, every twenty turns:", *(f"{one:.2f}" for one in memory[19::20]))
    print(f"codename: {results[39].reply!r}")
    asked = list(zip(FACTS, results[-15:-5], strict=True))
    missed = [result for (_, _, answer), result in asked if not re.search(answer, result.reply, re.IGNORECASE)]
    print(f"recalled {len(FACTS) - len(missed)} of {len(FACTS)}", *((one.transcript, one.reply) for one in missed))
    out.parent.mkdir(parents=True, exist_ok=True)
    out.with_suffix(".json").write_text(json.dumps(results, default=asdict, indent=1))
    cents_per_s = float(call["amount"]) * 100 / (call["occupied_ms"] / 1000)
    plot(waits, [one * cents_per_s for one in seconds], out.with_suffix(".png"))


if __name__ == "__main__":
    typer.run(main)
