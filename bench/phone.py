"""Telephone calls: sipp's stock caller, keys on a lossy line, and the wait and word errors beside /v1/pcm's."""

import asyncio
import contextlib
import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import typer
import websockets

from antiphon.server.store import contents
from antiphon.server.store.database import Database
from antiphon.settings import Settings
from antiphon.testing.clips import Clip
from antiphon.testing.lines import over_pcm
from bench import peers, servers
from bench.accuracy import error_rate
from bench.race import take_turn
from bench.recordings import read_clips
from bench.telephone import Telephone, over_sip


async def in_a_row(server: servers.Running, port: int, calls: int) -> None:
    def held() -> tuple[int, int]:
        return sum(one.type.name == "SOCK_DGRAM" for one in server.process.net_connections()), server.process.num_fds()

    before = held()
    with tempfile.TemporaryDirectory() as folder:
        waits = await peers.sipp(Path(folder), port, calls)
    await asyncio.sleep(2)
    billed = len(httpx2.get(f"{server.url}/v1/usage").json())
    print(f"sipp: {len(waits)} answered and ended, {billed} billed; UDP ports and descriptors {before}, then {held()}")
    print("INVITE to 200, p50 and p95:", *np.percentile(waits, [50, 95]).round(), flush=True)


async def keys(url: str, port: int, count: int) -> None:
    chance, received = random.Random(1), ""
    async with Telephone(port).open() as phone:
        call_id = (await phone.invite())["X-Antiphon-Call"]
        async with websockets.connect(f"ws{url[4:]}/v1/live/sessions/{call_id}/attach", max_queue=None) as sideband:
            await asyncio.sleep(0.3)
            phone.loses = lambda: chance.random() < 0.05
            await phone.press(sent := "".join(chance.choices("0123456789*", k=count)))
            await phone.hang_up()
            async for message in sideband:
                received += event["event"] if (event := json.loads(message))["type"].endswith("dtmf.received") else ""
    print(f"keys at 5% loss: {len(received)} received of {count}, the same in order: {received == sent}", flush=True)


async def turn(door: Any, clip: Clip) -> tuple[float, str]:
    async with door as caller:
        return (await take_turn(caller, clip, hear_out=False)).wait_ms or np.inf, caller.got("ready")[0]["session_id"]


def stored_words(data_dir: str, call_id: str) -> str:
    with contextlib.closing(Database(Settings(data_dir=Path(data_dir)))) as store, store.reading() as connection:
        events = contents.record_of(connection, call_id, None)["events"]
    return " ".join(event["text"] for event in events if event["type"] == "transcript")


def main(folder: Path, limit: int | None = None, calls: int = 200) -> None:
    port, clips = servers.free_port(), read_clips(folder)[:limit]
    with (
        tempfile.TemporaryDirectory() as data_dir,
        # A server each, so that neither door finds the other's turn cached.
        servers.antiphon("--sip-port", str(port), ANTIPHON_DATA_DIR=data_dir) as phones,
        servers.antiphon(ANTIPHON_DATA_DIR=data_dir) as plain,
    ):
        asyncio.run(in_a_row(phones, port, calls))
        asyncio.run(keys(phones.url, port, 200))
        turns = [[asyncio.run(turn(door, clip)) for door in (over_pcm(plain.url), over_sip(port))] for clip in clips]
        time.sleep(1)  # for the last call to be stored
        for name, found in zip(("pcm", "sip"), zip(*turns, strict=True), strict=True):
            errors = error_rate([clip.text or "" for clip in clips], [stored_words(data_dir, one) for _, one in found])
            print(f"{name}: p50 {np.median([wait for wait, _ in found]):.0f} ms; word errors {errors:.1f}%")
    print("more on the same clip, by quartile:", np.percentile([b[0] - a[0] for a, b in turns], [25, 50, 75]).round())


if __name__ == "__main__":
    typer.run(main)
