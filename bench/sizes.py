"""The wait and the memory at a usual size and at ten times that: of a turn, a history, a tool list and a result."""

import asyncio
import json
import tempfile
from pathlib import Path

import numpy as np
import typer

from antiphon.testing.caller import Json, now
from antiphon.testing.clips import VOICES, spoken
from antiphon.testing.lines import Live, over_socket
from bench import servers
from bench.delegation import CAPITALS

AGENT = '''
from antiphon import Agent
agent = Agent("You are a personal concierge.")

@agent.tool
def list_orders() -> list[dict]:
    """List the caller's orders."""
    return [{{"order": number, "state": "shipped"}} for number in range({orders})]

for shelf in range({tools} - 1):
    def count(item: str) -> int:
        return 1
    count.__name__, count.__doc__ = f"count_shelf_{{shelf}}", f"Count the stock on warehouse shelf {{shelf}}."
    agent.tool(count)
'''
AGENTS = {"usual": (5, 5), "tools": (50, 5), "result": (5, 50)}
REMARKS = [f"Last year we travelled to {city} and stayed a week." for city in CAPITALS.values()]
SETTLE_S = 15  # in which the server caches the call's prompts, as it would during a greeting


async def wait_ms(url: str, session: Json, turns: list[str], until: str) -> float:
    """From the end of each turn to the first sound of an answer, or of a result. The median."""
    waits, clips = [], [spoken(turn, VOICES[3], pause_s=0.15) for turn in turns]
    async with over_socket(Live(session), url) as caller:
        await asyncio.sleep(SETTLE_S)
        for clip in clips:
            end = (await caller.say(clip)).end

            def started(end: float = end) -> list[float]:
                return [reply["at"] for reply in caller.got("antiphon.reply_started", end) if reply["kind"] == until]

            sound = await caller.until(started, 90) and await caller.sound_after(started()[0], 60)
            waits.append(((sound or np.inf) - end) * 1000)
            await caller.until(lambda: caller.got("face", now() - 1), 60)
    return float(np.median(waits))


def main() -> None:
    asked = iter(f"What is the capital of {country}?" for country in CAPITALS)

    def questions(remarks: int = 0) -> list[str]:
        return ["|".join([*REMARKS[start : start + remarks], next(asked)]) for start in (0, 10)]

    def history(messages: int) -> Json:
        exchanges = [(("user", REMARKS[index % 20]), ("assistant", "How nice.")) for index in range(messages // 2)]
        said = [message for exchange in exchanges for message in exchange]
        return {"input": [{"role": role, "content": text} for role, text in said]}

    orders = ["List my orders."]
    cases = {
        "a turn of one sentence, 5 tools": ({}, questions(), "answer"),
        "a turn of ten": ({}, questions(9), "answer"),
        "50 tools": ({"model": "tools"}, questions(), "answer"),
        "12 messages of history": (history(12), questions(), "answer"),
        "120 messages": (history(120), questions(), "answer"),
        "a result of 5 records": ({}, orders, "result"),
        "one of 50": ({"model": "result"}, orders, "result"),
    }
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{name}.py") for name in AGENTS}
        for name, (tools, count) in AGENTS.items():
            files[name].write_text(AGENT.format(tools=tools, orders=count))
        with servers.antiphon(str(files.pop("usual")), ANTIPHON_AGENTS=json.dumps(files, default=str)) as server:
            for name, case in cases.items():
                print(
                    f"{name}: {asyncio.run(wait_ms(server.url, *case)):.0f} ms, {server.resident_gb:.2f} GB", flush=True
                )


if __name__ == "__main__":
    typer.run(main)
