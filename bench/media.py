"""What an open line costs the event loop through each door, with the models stood in for and nobody speaking."""

import asyncio
import contextlib
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import typer

from antiphon.testing.caller import now
from bench import servers
from bench.doors import DOORS
from bench.sessions import loop_cpu_s
from bench.telephone import over_sip


async def share(server: servers.Running, door: Callable[[], Any], calls: int, seconds: float) -> float:
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(calls):
            await stack.enter_async_context(door())
        began, cpu_s = now(), loop_cpu_s(server.process)
        await asyncio.sleep(seconds)
        return (loop_cpu_s(server.process) - cpu_s) / (now() - began)


def main(seconds: float = 6) -> None:
    port = servers.free_port()
    with (
        tempfile.TemporaryDirectory() as data_dir,
        servers.module("tests.stand_in", ANTIPHON_DATA_DIR=data_dir, ANTIPHON_SIP__PORT=str(port)) as server,
    ):
        doors = {name: partial(DOORS[name], server.url) for name in ("pcm", "live", "realtime", "gemini")}
        for name, door in (doors | {"sip": partial(over_sip, port)}).items():
            one, eight = (asyncio.run(share(server, door, calls, seconds)) / calls for calls in (1, 8))
            print(f"{name}: {one:.1%} of a core for one call, {eight:.1%} each for eight", flush=True)


if __name__ == "__main__":
    typer.run(main)
