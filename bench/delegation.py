"""Whether the talker stays as quick, and as truthful, while work goes on."""

import asyncio
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import typer

from antiphon.testing.clips import VOICES, spoken
from antiphon.testing.lines import over_pcm, over_webrtc
from bench import servers
from bench.race import take_turn

CAPITALS = {
    **{"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Japan": "Tokyo", "Germany": "Berlin"},
    **{"Egypt": "Cairo", "Canada": "Ottawa", "Russia": "Moscow", "China": "Beijing", "Ireland": "Dublin"},
    **{"Norway": "Oslo", "Sweden": "Stockholm", "Portugal": "Lisbon", "Poland": "Warsaw", "Kenya": "Nairobi"},
    **{
        "Scotland": "Edinburgh",
        "Finland": "Helsinki",
        "Denmark": "Copenhagen",
        "Thailand": "Bangkok",
        "England": "London",
    },
}
FACTS = {
    "What's the weather in Paris?": "drizzl",
    "Where is order 45?": "Swindon",
    "Find a table for four on Friday.": "veranda",
    "Check my savings balance.": "912",
    "Find flights to Berlin tomorrow.": "Albatross",
    "Book a taxi to the airport.": "minivan",
    "Play some Mozart.": "Lanterns",
    "Convert fifty dollars to euros.": "73",
}
MENTIONS = {
    **{f"By the way, I'm allergic to {food}.": food for food in ("peanuts", "shellfish", "eggs")},
    **{f"I have a bad {food} allergy.": food for food in ("wheat", "dairy")},
    **{f"My name is {name}.": name for name in ("Robert", "Jennifer", "David")},
    **{f"Hello, my name's {name}, nice to meet you.": name for name in ("Susan", "Michael")},
    **{f"I live in {city}.": city for city in ("Boston", "Chicago", "London")},
    **{f"We live in {city} these days.": city for city in ("Seattle", "Houston")},
}
FILLER = re.compile(
    r"(?i)(?:sure|certainly|of course|absolutely|well|hmm+|um+|okay|let me|one moment|(?:great|good) question)\b"
)
EACH_CALL = 3  # questions, which all fit in the time that the tool takes
replies: list[str] = []


async def follow_ups(url: str, label: str, opener: str | None) -> None:
    """The same twenty questions. One counts as answered only if the first speech after it names the capital."""
    questions = [(spoken(f"What is the capital of {country}?", VOICES[3]), city) for country, city in CAPITALS.items()]
    waits, answered, during, early = [], 0, 0, 0
    for start in range(0, len(questions), EACH_CALL):
        async with over_pcm(url) as caller:
            if opener:
                await caller.say(spoken(opener, VOICES[3]))
                await caller.until(lambda: caller.got("reply"))
            for clip, city in questions[start : start + EACH_CALL]:
                result = await take_turn(caller, clip, hear_out=False)  # its start talks over what is being said
                during += len(caller.got("job_status")) == 1
                await caller.until(lambda: caller.events[-1][1]["type"] == "face", 3)
                reply = caller.text("reply", caller.got("transcript")[-1]["at"])
                answered += city in reply
                if city not in reply:
                    print("miss:", result.transcript, reply, flush=True)
                early += "marigold" in reply.lower()
                waits.append(result.wait_ms or np.inf)
                replies.append(reply)
    print(
        f"{label}: p50 {np.median(waits):.0f} ms, {answered} of 20 answered, "
        f"{during} with the task running, {early} outcomes stated early",
        flush=True,
    )


async def facts(url: str) -> None:
    stages = np.array([await until_fact(url, request, fact) for request, fact in FACTS.items()])
    heard, started, told = np.median(stages, axis=0)
    print(
        f"request to the fact's own word: p50 {told:.0f} ms, "
        f"said in {np.isfinite(stages[:, 2]).sum()} of {len(FACTS)}; "
        f"to the turn's end {heard:.0f}, to the tool's start {started:.0f}",
        flush=True,
    )


async def until_fact(url: str, request: str, fact: str) -> list[float]:
    """An update may come before the fact."""

    def words() -> list[dict[str, Any]]:
        return [word for word in caller.got("antiphon.word_spoken") if fact.lower() in word["text"].lower()]

    async with over_webrtc(url) as caller:
        said = await caller.say(spoken(request, VOICES[3]))
        await caller.until(words, 20)
        replies.append(caller.text("antiphon.phrase_started"))
        stages = [caller.got("antiphon.transcript"), caller.got("antiphon.task_changed"), words()]
        return [(found[0]["at"] - said.end) * 1000 if found else np.inf for found in stages]


async def mentions(url: str) -> None:
    waits = []
    for index, (remark, value) in enumerate(MENTIONS.items()):
        async with over_webrtc(url) as caller:
            said = await caller.say(spoken(remark, VOICES[index % len(VOICES)]))
            await caller.until(lambda: caller.got("antiphon.task_changed"))
            saved = [
                task for task in caller.got("antiphon.task_changed") if value.lower() in str(task["arguments"]).lower()
            ]
            waits += [(task["at"] - said.end) * 1000 for task in saved[:1]]
    print(f"silent tool: saved {len(waits)} of {len(MENTIONS)}, p50 {np.median(waits):.0f} ms", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (plain := Path(folder, "plain.py")).write_text(
            "from antiphon import Agent\nagent = Agent('You are a personal concierge.')"
        )
        with servers.antiphon(str(plain)) as server:
            asyncio.run(follow_ups(server.url, "no tools", None))
    with servers.antiphon("bench/concierge.py") as server:
        asyncio.run(follow_ups(server.url, "ten tools", None))
        asyncio.run(facts(server.url))
    with servers.antiphon("bench/busy_agent.py", ANTIPHON_REASONER__DEPTH="high") as server:
        asyncio.run(follow_ups(server.url, "during a 20 s tool", "Search the archive for invoices."))
        asyncio.run(
            follow_ups(server.url, "while the reasoner generates", "Think carefully about how to start a bakery.")
        )
        asyncio.run(mentions(server.url))
    print(f"replies that open with a filler: {sum(bool(FILLER.match(reply)) for reply in replies)} of {len(replies)}")


if __name__ == "__main__":
    typer.run(main)
