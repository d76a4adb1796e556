"""A real server on loopback, inside the test's own event loop."""

import asyncio
import contextlib

from antiphon import Agent
from antiphon.server.serving import Server
from antiphon.settings import Settings
from tests.fakes import fake_models


@contextlib.asynccontextmanager
async def serving(data_dir, agent=None, models=None, **settings):
    settings.setdefault("shutdown_notice_s", 0)
    settings.setdefault("webrtc", {"addresses": ["127.0.0.1"]})
    server = Server(Settings(port=0, data_dir=data_dir, **settings), agent or Agent())
    server.capture_signals = contextlib.nullcontext
    server.models = models or fake_models()
    running = asyncio.create_task(server.run_with(lambda: asyncio.sleep(0, server.models)))
    try:
        while not (server.started and server.exchange.models):
            assert not running.done(), running.result()
            await asyncio.sleep(0.01)
        yield server
    finally:
        server.should_exit = True
        await running


async def eventually(condition, timeout_s=15):
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.02)
