"""The ledger on both stores: against a client's own clock, under kill -9, and over a million calls."""

import asyncio
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import httpx2
import numpy as np
import typer
import websockets

from antiphon.server.books.keeper import SWEEP_S
from antiphon.server.store import ledger
from antiphon.server.store.database import Database
from antiphon.server.store.tab import DAY_MS, Tab
from antiphon.settings import Rate, Settings
from antiphon.testing.caller import now
from antiphon.testing.lines import over_pcm
from bench import postgres, servers
from bench.doors import DOORS
from bench.telephone import over_sip

SERVER = "tests.stand_in"  # no model has a part in a bill
MONTH = datetime(2026, 12, 1, tzinfo=UTC)
BATCH = 20_000
chance = random.Random(1)


@contextlib.contextmanager
def empty_store(cluster: postgres.Cluster | None) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"ANTIPHON_DATA_DIR": folder, "ANTIPHON_WEBRTC__ADDRESSES": '["127.0.0.1"]'}
        os.environ |= {"ANTIPHON_STORE__URL": cluster.new_database()} if cluster else {}
        yield


def calls_of(url: str) -> list[dict[str, Any]]:
    """Once they have all been settled."""
    while any(call["in_progress"] for call in httpx2.get(f"{url}/v1/usage").json()):
        time.sleep(0.2)
    return list(httpx2.get(f"{url}/v1/usage").json())


async def timed_call(door: contextlib.AbstractAsyncContextManager[Any]) -> float:
    async with door:
        began = now()
        await asyncio.sleep(chance.uniform(0.5, 2.5))
        return (now() - began) * 1000


def against_the_clock() -> None:
    port = servers.free_port()
    doors = DOORS | {"sip": lambda url: over_sip(port)}
    with servers.module(SERVER, ANTIPHON_SIP__PORT=str(port)) as server:
        lasted = [(door, asyncio.run(timed_call(doors[door](server.url)))) for door in doors for _ in range(3)]
        errors = [
            (door, call["occupied_ms"] - ms) for (door, ms), call in zip(lasted, calls_of(server.url), strict=True)
        ]
    for door in doors:
        print(f"  {door}: billed minus the client's clock", *(f"{ms:+.0f}" for one, ms in errors if one == door), "ms")


async def killed(server: servers.Running) -> dict[str, float]:
    """How long each call lasted, from its dialling. One is silent, and one may have only just begun."""
    began: dict[str, float] = {}

    async def call(after_s: float, silent: bool) -> None:
        await asyncio.sleep(after_s)
        dialled = now()
        async with websockets.connect(f"ws{server.url[4:]}/v1/pcm") if silent else over_pcm(server.url) as line:
            ready = json.loads(await line.recv()) if silent else line.got("ready")[0]
            began[ready["session_id"]] = dialled
            await asyncio.Future()

    kill_s = chance.uniform(0.2, 3)
    calls = [
        asyncio.create_task(call(*how)) for how in [(0, False), (0, True), (kill_s - chance.uniform(0, 0.2), False)]
    ]
    await asyncio.sleep(kill_s)
    server.process.kill()
    ended = now()
    for task in calls:
        task.cancel()
    await asyncio.gather(*calls, return_exceptions=True)
    return {call_id: (ended - dialled) * 1000 for call_id, dialled in began.items()}


def under_kills(kills: int) -> None:
    lasted: dict[str, float] = {}
    for _ in range(kills):
        with servers.module(SERVER) as server:
            lasted |= asyncio.run(killed(server))
    with servers.module(SERVER) as server:
        time.sleep(2 * SWEEP_S)  # a call killed before its first heartbeat is not listed until it is settled
        billed = {call["id"]: call["occupied_ms"] for call in calls_of(server.url)}
    lost = [ms - billed.get(call_id, 0) for call_id, ms in lasted.items()]
    print(
        f"  {kills} kills, {len(lasted)} calls: lost p50 {np.median(lost):.0f} ms, at most {max(lost):.0f}; "
        f"{sum(ms < 0 for ms in lost)} overbilled; {len(lasted.keys() - billed.keys())} missing"
    )


def over_a_month(calls: int) -> None:
    """Of 100 tenants with three agents each."""
    rate, start = Rate(), round(MONTH.timestamp() * 1000)
    with contextlib.closing(Database(Settings())) as database:
        for first in range(0, calls, BATCH):
            tabs = [
                Tab(
                    f"sess_{n:024x}",
                    f"tenant{n % 100}",
                    f"agent{n % 3}",
                    start + n * 30 * DAY_MS // calls,
                    rate,
                    [(0, 1000 + n % 400_000)],
                )
                for n in range(first, min(first + BATCH, calls))
            ]
            with database.writing() as connection:
                ledger.append(connection, [charge for tab in tabs for charge in ledger.new_charges(tab)])
    month = f"{MONTH:%Y-%m}"
    with servers.module(SERVER) as server, httpx2.Client(base_url=server.url, timeout=None) as client:
        for path in (
            "usage?by=tenant,agent",
            "usage?by=day",
            "usage?tenant=tenant7&format=csv",
            "usage?format=csv",
            "calls",
        ):
            began, answer = (
                time.monotonic(),
                client.get(f"/v1/{path}" + f"&month={month}" * ("?" in path)).raise_for_status(),
            )
            print(f"  GET /v1/{path}: {time.monotonic() - began:.3f} s, {len(answer.content) / 1e6:.2f} MB")
    began, command = (
        time.monotonic(),
        [sys.executable, "-m", "antiphon", "usage", "--json", "--month", month, "--by", "tenant,agent"],
    )
    counted = sum(row["calls"] for row in json.loads(subprocess.check_output(command)))
    print(f"  antiphon usage --by tenant,agent: {time.monotonic() - began:.2f} s with Python's start, {counted} calls")


def main(kills: int = 25, calls: int = 1_000_000) -> None:
    """KILLS and CALLS are for each store."""
    with postgres.cluster() as running:
        for name, cluster in [("SQLite", None), ("PostgreSQL", running)]:
            print(name)
            for measure in (against_the_clock, lambda: under_kills(kills), lambda: over_a_month(calls)):
                with empty_store(cluster):
                    measure()


if __name__ == "__main__":
    typer.run(main)
