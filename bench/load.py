"""The wait against the number of calls at once, each taking a turn every 15 s or as soon as its reply ends."""

import asyncio
import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from matplotlib.figure import Figure

from antiphon.testing.caller import now
from antiphon.testing.clips import Clip
from antiphon.testing.lines import over_pcm
from bench.race import Result, entrant, summary, take_turn
from bench.recordings import read_clips

TURN_S = 15


async def one_call(url: str, key: str, clips: Sequence[Clip], start_s: float) -> list[Result]:
    await asyncio.sleep(start_s)
    results, due = [], now()
    async with over_pcm(url, key=key) as caller:
        for clip in clips:
            await asyncio.sleep(due - now())
            due = now() + TURN_S
            results.append(await take_turn(caller, clip, hear_out=True))
    return results


async def at_once(url: str, key: str, clips: Sequence[Clip], calls: int, turns: int) -> list[Result]:
    chance = random.Random(calls)
    plans = [(chance.choices(clips, k=turns), chance.uniform(0, TURN_S) * (calls > 1)) for _ in range(calls)]
    return [result for call in await asyncio.gather(*(one_call(url, key, *plan) for plan in plans)) for result in call]


def main(
    folder: Path,
    against: Annotated[str, typer.Option(help="A running server's URL, or antiphon or pipecat.")] = "antiphon",
    calls: Annotated[str, typer.Option(help="Comma-separated.")] = "1,4,16,32,64",
    turns: Annotated[int, typer.Option(help="In each call.")] = 8,
    key: Annotated[str, typer.Option(envvar="ANTIPHON_KEY")] = "none",
    out: Path = Path("bench/out/load.png"),
) -> None:
    clips, curve = read_clips(folder), {}
    with entrant(against) as (url, processes):
        for count in map(int, calls.split(",")):
            curve[count] = summary(asyncio.run(at_once(url, key, clips, count, turns)))
            print(
                count,
                "calls",
                json.dumps(curve[count]),
                f"{sum(one.resident_gb for one in processes):.2f} GB",
                flush=True,
            )
    axes = (figure := Figure(figsize=(6, 3.6), layout="constrained")).subplots()
    for share in ("p50", "p95"):
        axes.plot(list(curve), [point[share] for point in curve.values()], "o-", label=share)
    axes.set(xlabel="calls at once", ylabel="wait (ms)", ylim=(0, None))
    axes.legend()
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    typer.run(main)
