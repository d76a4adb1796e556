"""Ten times as many callers as the server admits: how soon the rest are refused, and what it costs those let in."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer

from antiphon.testing.caller import now
from antiphon.testing.clips import Clip
from antiphon.testing.lines import over_pcm, running
from bench import servers
from bench.race import summary, take_turn
from bench.recordings import read_clips

REDIAL_S = 5  # as the server's Retry-After asks


async def redial(url: str, after_s: float, refusals: list[float]) -> None:
    await asyncio.sleep(after_s)
    while True:
        began = now()
        with contextlib.suppress(ConnectionRefusedError):
            async with over_pcm(url):
                began = -np.inf  # it was let in
        refusals.append((now() - began) * 1000)
        await asyncio.sleep(REDIAL_S)


async def run(url: str, clips: Sequence[Clip], limit: int) -> None:
    """The admitted callers speak in turn, and every other turn is under siege, so that drift favours neither."""
    results, refusals, excess = {False: [], True: []}, [], 9 * limit
    async with contextlib.AsyncExitStack() as stack:
        callers = [await stack.enter_async_context(over_pcm(url)) for _ in range(limit)]
        for index, clip in enumerate(clips):
            besieged = bool(index % 2)
            others = [redial(url, REDIAL_S * place / excess, refusals) for place in range(excess * besieged)]
            async with running(*others):
                results[besieged].append(await take_turn(callers[index // 2 % limit], clip, hear_out=True))
    for besieged, found in results.items():
        print("besieged" if besieged else "in peace", json.dumps(summary(found)))
        for result in found:
            if result.wait_ms is None:
                print("unanswered:", result)
    print(f"{len(refusals)} refused: p50 {np.median(refusals):.0f} ms, the slowest {max(refusals):.0f}")


def main(folder: Path, limit: int = 4, turns: int = 16) -> None:
    with servers.antiphon(ANTIPHON_MAX_CALLS=str(limit), ANTIPHON_TURNS__STILL_THERE_AFTER_S="0") as server:
        asyncio.run(run(server.url, read_clips(folder)[:turns], limit))


if __name__ == "__main__":
    typer.run(main)
