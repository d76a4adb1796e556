"""Media only: how many calls one process carries with the models stood in for, each taking a turn every 15 s."""

import asyncio
import contextlib
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from antiphon.testing.caller import now
from antiphon.testing.clips import clip_of
from antiphon.testing.lines import Line, running
from bench import servers
from bench.doors import DOORS
from bench.load import TURN_S
from tests.fakes import tone


async def carry(server: servers.Running, door: Callable[[str], Line], calls: int, seconds: float, log: Path) -> str:
    question, chance = clip_of(tone(0.1, 3)), random.Random(calls)

    async def converse(caller) -> None:
        await asyncio.sleep(chance.uniform(0, TURN_S))
        while True:
            await caller.say(question)
            await asyncio.sleep(TURN_S - question.end_s)

    idle_gb = server.resident_gb
    async with contextlib.AsyncExitStack() as stack:
        callers = [await stack.enter_async_context(door(server.url)) for _ in range(calls)]
        await stack.enter_async_context(running(*map(converse, callers)))
        await asyncio.sleep(TURN_S / 2)
        began, server_s, own_s = now(), server.loop_cpu_s, time.thread_time()
        await asyncio.sleep(seconds)
        ended, server_s, own_s = now(), server.loop_cpu_s - server_s, time.thread_time() - own_s
        each_mb = (server.resident_gb - idle_gb) * 1000 / calls
    await asyncio.sleep(1)
    at, late_s = np.fromfile(log).reshape(-1, 2).T
    late_ms = late_s[(began < at) & (at < ended)] * 1000
    return (
        f"frames late by p50 {np.median(late_ms):.0f} ms, p99 {np.percentile(late_ms, 99):.0f}; "
        f"{sum(len(caller.got('face', began)) for caller in callers)} replies, "
        f"{sum(caller.underruns for caller in callers)} gaps; the server's loop {server_s / seconds:.0%} of a core, "
        f"the callers' {own_s / seconds:.0%}; {each_mb:.1f} MB a call"
    )


def main(
    runs: Annotated[list[str], typer.Argument(help="Such as pcm:100 webrtc:25.")],
    seconds: float = 15,
) -> None:
    for run in runs:
        door, _, calls = run.partition(":")
        with tempfile.TemporaryDirectory() as folder, servers.module("bench.media_server", folder) as server:
            print(run, asyncio.run(carry(server, DOORS[door], int(calls), seconds, Path(folder, "late"))), flush=True)


if __name__ == "__main__":
    typer.run(main)
